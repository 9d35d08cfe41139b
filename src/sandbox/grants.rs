//! The paths that a confined command may use besides the allowed directories, as data.
//!
//! A pattern can start with `~`, `$NAME` or `${NAME:-default}`. A path that does not exist grants nothing.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::environment::get_variable;
use crate::util::home::Home;

/// Readable and writable. With a mount namespace they are private.
pub const TEMP_DIRECTORIES: &[&str] = &["/tmp", "/var/tmp", "/dev/shm", "$TMPDIR"];

/// Readable and writable.
pub const DEVICES: &[&str] =
    &["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx"];

pub const UV_TOOL_DIRECTORY: &str = "${UV_TOOL_DIR:-${XDG_DATA_HOME:-~/.local/share}/uv/tools}";
pub const PNPM_STORE: &str = "${PNPM_HOME:-${XDG_DATA_HOME:-~/.local/share}/pnpm}/store/";
pub const CACHE_HOME: &str = "${XDG_CACHE_HOME:-~/.cache}/";

/// Readable and writable, and created if the tool is on `PATH`. A trailing `/` marks a directory. They are listed
/// individually where a tool keeps its credentials beside them.
pub const CACHES: &[(&str, &[&str])] = &[
    ("sh", &[CACHE_HOME]),
    (
        "cargo",
        &[
            "${CARGO_HOME:-~/.cargo}/registry/",
            "${CARGO_HOME:-~/.cargo}/git/",
            "${CARGO_HOME:-~/.cargo}/.package-cache",
            "${CARGO_HOME:-~/.cargo}/.package-cache-mutate",
            "${CARGO_HOME:-~/.cargo}/.global-cache",
        ],
    ),
    ("npm", &["${npm_config_cache:-~/.npm}/"]),
    ("pnpm", &[PNPM_STORE]),
    ("yarn", &["~/.yarn/berry/"]),
    ("bun", &["~/.bun/install/cache/"]),
    ("go", &["${GOPATH:-~/go}/pkg/", "$GOMODCACHE/", "$GOCACHE/"]),
    ("mvn", &["~/.m2/repository/", "~/.m2/wrapper/"]),
    (
        "gradle",
        &[
            "${GRADLE_USER_HOME:-~/.gradle}/caches/",
            "${GRADLE_USER_HOME:-~/.gradle}/wrapper/",
            "${GRADLE_USER_HOME:-~/.gradle}/daemon/",
            "${GRADLE_USER_HOME:-~/.gradle}/native/",
            "${GRADLE_USER_HOME:-~/.gradle}/jdks/",
            "${GRADLE_USER_HOME:-~/.gradle}/workers/",
            "${GRADLE_USER_HOME:-~/.gradle}/notifications/",
            "${GRADLE_USER_HOME:-~/.gradle}/.tmp/",
        ],
    ),
    ("corepack", &["$COREPACK_HOME/"]),
    ("ccache", &["$CCACHE_DIR/"]),
    ("pip", &["$PIP_CACHE_DIR/"]),
    ("uv", &["$UV_CACHE_DIR/"]),
];

/// Readable and executable, like every list below up to [`ANCESTOR_FILES`], and the directories on `PATH`.
#[rustfmt::skip]
pub const SYSTEM: &[&str] = &[
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/proc", "/sys",
    "/nix", "/gnu", "/snap", "/home/linuxbrew/.linuxbrew",
    "/etc/resolv.conf", "/run/current-system", "/run/opengl-driver", "/run/systemd/resolve", "/run/utmp",
    "/var/cache", "/var/lib/apt", "/var/lib/dpkg", "/var/lib/rpm", "/var/lib/pacman", "/var/lib/snapd",
    "/var/lib/gems", "/var/lib/ca-certificates", "/var/lib/sss/mc", "/var/lib/texmf",
    "$SSL_CERT_FILE", "$SSL_CERT_DIR", "$NODE_EXTRA_CA_CERTS", "$REQUESTS_CA_BUNDLE", "$CURL_CA_BUNDLE",
];

#[rustfmt::skip]
pub const TOOLCHAINS: &[&str] = &[
    "${RUSTUP_HOME:-~/.rustup}", "${CARGO_HOME:-~/.cargo}/bin", "${CARGO_HOME:-~/.cargo}/env",
    "${CARGO_HOME:-~/.cargo}/config", "${CARGO_HOME:-~/.cargo}/config.toml",
    "${PYENV_ROOT:-~/.pyenv}", "$VIRTUAL_ENV", "$CONDA_PREFIX", "~/miniconda3", "~/anaconda3", "~/miniforge3",
    "~/mambaforge", "~/micromamba", "~/.conda/envs",
    "${UV_PYTHON_INSTALL_DIR:-${XDG_DATA_HOME:-~/.local/share}/uv/python}",
    UV_TOOL_DIRECTORY,
    "~/.local/pipx", "~/.local/share/pipx", "~/.local/share/pypoetry",
    "${NVM_DIR:-~/.nvm}", "~/.volta", "~/.fnm", "~/.local/share/fnm", "~/.local/share/pnpm", "~/.bun/bin", "~/.deno/bin",
    "$GOROOT", "${GOPATH:-~/go}/bin", "~/sdk", "~/.config/go/env",
    "$JAVA_HOME", "~/.sdkman", "~/.jdks", "~/.rbenv", "~/.rvm", "~/.gem/ruby", "~/.local/share/gem/ruby",
    "~/.asdf", "~/.local/share/mise", "~/.tool-versions", "~/.ghcup", "~/.opam", "~/.nix-profile", "~/.linuxbrew",
    "~/.local/bin", "~/.local/lib",
];

#[rustfmt::skip]
pub const SHELL_CONFIGURATION: &[&str] = &[
    "~/.profile", "~/.bashrc", "~/.bash_profile", "~/.bash_login", "~/.bash_logout", "~/.bash_aliases",
    "~/.bash_completion", "~/.bashrc.d", "~/.shrc", "~/.ashrc", "~/.kshrc", "~/.aliases", "$ENV", "$BASH_ENV",
    "${ZDOTDIR:-~}/.zshrc", "${ZDOTDIR:-~}/.zshenv", "${ZDOTDIR:-~}/.zprofile", "${ZDOTDIR:-~}/.zlogin",
    "${ZDOTDIR:-~}/.zlogout", "~/.oh-my-zsh", "~/.p10k.zsh", "~/.fzf", "~/.fzf.bash", "~/.fzf.zsh",
    "~/.inputrc", "~/.dircolors", "~/.terminfo", "~/.config/starship.toml",
];

/// A tool ignores these silently if it cannot read them, and then uses another package index.
#[rustfmt::skip]
pub const TOOL_CONFIGURATION: &[&str] = &[
    "${XDG_CONFIG_HOME:-~/.config}/uv/uv.toml", "$UV_CONFIG_FILE", "/etc/uv/uv.toml",
    "${XDG_CONFIG_HOME:-~/.config}/pip/pip.conf", "~/.pip/pip.conf", "$PIP_CONFIG_FILE", "/etc/pip.conf",
    "${XDG_CONFIG_HOME:-~/.config}/pypoetry/config.toml",
    "${XDG_CONFIG_HOME:-~/.config}/git/ignore", "${XDG_CONFIG_HOME:-~/.config}/git/attributes",
    "~/.ssh/known_hosts", "~/.ssh/known_hosts2",
];

/// Git fails on a file that it cannot read, so the files that these name are granted too.
pub const GIT_CONFIGURATION: &[&str] =
    &["/etc/gitconfig", "~/.gitconfig", "${XDG_CONFIG_HOME:-~/.config}/git/config", "$GIT_CONFIG_GLOBAL"];

/// The names of the git settings whose values are such files.
pub const GIT_PATH_KEYS: &[&str] =
    &["path", "excludesfile", "attributesfile", "template", "templatedir", "hookspath", "allowedsignersfile"];

/// The files that these include are granted too, and the public keys in `~/.ssh`.
pub const SSH_CONFIGURATION: &[&str] = &["~/.ssh/config", "/etc/ssh/ssh_config"];

/// The entries that a toolchain keeps beside a `bin` directory that is on `PATH`.
pub const BESIDE_BIN: &[&str] = &["lib", "lib64", "libexec", "include", "pyvenv.cfg"];

/// The manifests that tools look up in every ancestor of the working directory. They fail on one that they cannot read.
#[rustfmt::skip]
pub const ANCESTOR_FILES: &[&str] = &[
    "package.json", "tsconfig.json", "pnpm-workspace.yaml", ".nvmrc", ".node-version", ".browserslistrc",
    "Cargo.toml", "rust-toolchain", "rust-toolchain.toml", "rustfmt.toml", ".rustfmt.toml", "clippy.toml",
    ".cargo/config.toml", "pyproject.toml", "uv.toml", "pytest.ini", "setup.cfg", "tox.ini", "ruff.toml",
    ".python-version", "go.mod", "go.work", ".ruby-version", ".tool-versions", ".editorconfig", ".clang-format",
];

/// The sockets through which the C library resolves hosts, users and groups.
#[rustfmt::skip]
pub const NAME_SERVICES: &[&str] = &[
    "/var/run/nscd", "/var/run/nslcd", "/run/systemd/resolve", "/run/systemd/userdb", "/var/lib/sss/pipes/nss",
    "/var/run/avahi-daemon/socket", "/run/samba/winbindd",
];

/// Denied inside a wider grant. A grant of the path itself, or of one below it, applies. For root, so is everything in
/// `/etc` that other users cannot read.
#[rustfmt::skip]
pub const CREDENTIALS: &[&str] = &[
    // Inside a default grant.
    "${HF_HOME:-${XDG_CACHE_HOME:-~/.cache}/huggingface}/token", "~/.cache/huggingface/token", "$HF_TOKEN_PATH",
    "${HF_HOME:-${XDG_CACHE_HOME:-~/.cache}/huggingface}/stored_tokens", "~/.cache/huggingface/stored_tokens",
    "~/.local/share/pypoetry/auth.toml", "${XDG_CACHE_HOME:-~/.cache}/composer/auth.json",
    "~/.cache/git/credential", "~/.cache/keyring", "~/.cache/rclone", "~/.cache/snowflake", "~/.cache/doctl",
    "~/.cache/mozilla", "~/.cache/google-chrome", "~/.cache/chromium", "~/.cache/thunderbird", "~/.cache/evolution",
    "~/.local/share/pnpm/config", "~/.local/share/gem/credentials", "${NVM_DIR:-~/.nvm}/.npmrc",
    "/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssl/private", "/etc/pki/tls/private",
    "/etc/krb5.keytab", "/etc/apt/auth.conf", "/etc/apt/auth.conf.d", "/etc/nix/netrc",
    "/var/cache/debconf/passwords.dat", "/var/cache/private", "/var/lib/snapd/state.json", "/var/lib/snapd/device",
    // Inside `--allow-read ~`, or a directory that a variable names.
    "~/.ssh", "~/.gnupg", "~/.aws", "~/.azure", "~/.kube", "~/.docker", "~/.netrc", "~/.npmrc", "~/.pypirc",
    "~/.pgpass", "~/.git-credentials", "~/.config/git/credentials", "~/.config/gh", "~/.config/gcloud",
    "~/.config/pypoetry/auth.toml", "~/.local/share/keyrings", "~/.local/share/uv/credentials", "~/.gem/credentials",
    "~/.m2/settings.xml", "${GRADLE_USER_HOME:-~/.gradle}/gradle.properties",
    "${CARGO_HOME:-~/.cargo}/credentials", "${CARGO_HOME:-~/.cargo}/credentials.toml",
];

/// Returns `None` if `pattern` needs a home directory or a variable that has no absolute path, and there is none.
pub fn expand_pattern(pattern: &str, home: &Home, variables: &[(OsString, OsString)]) -> Option<PathBuf> {
    let get_path =
        |name| std::env::split_paths(get_variable(variables, name)?).next().filter(|path| path.is_absolute());
    let (base, rest) = if let Some(braced) = pattern.strip_prefix("${") {
        let (choice, rest) = braced.rsplit_once('}')?;
        let (name, default) = choice.split_once(":-")?;
        (get_path(name).or_else(|| expand_pattern(default, home, variables))?, rest)
    } else if let Some(named) = pattern.strip_prefix('$') {
        let (name, rest) = named.split_once('/').unwrap_or((named, ""));
        (get_path(name)?, rest)
    } else {
        (home.expand(Path::new(pattern))?, "")
    };
    Some(base.join(rest.trim_start_matches('/')).components().collect())
}
