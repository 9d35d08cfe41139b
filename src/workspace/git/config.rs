//! The settings of git's configuration that affect which files are ignored; see git-config(1). Runs on pool threads.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::SourceFiles;
use super::settings::parse_settings;
use super::wildcard::Wildcard;
use crate::error::Error;
use crate::util::home::Home;

const MAX_CONFIG_BYTES: u64 = 1 << 20;
/// Bounds the work for includes, which can form cycles.
const MAX_CONFIG_FILES: usize = 64;

#[derive(Default)]
pub struct Config {
    /// `core.excludesFile`, or its default.
    pub excludes_file: Option<PathBuf>,
    /// `core.ignoreCase`.
    pub ignores_case: bool,
    /// Whether `extensions.objectFormat` is `sha256`.
    pub uses_sha256: bool,
    /// `extensions.worktreeConfig`.
    has_worktree_config: bool,
}

struct ConfigLoader<'a> {
    config: Config,
    git_directory: &'a Path,
    home: &'a Home,
    source_files: &'a mut SourceFiles,
    file_count: usize,
}

impl Config {
    /// Reads the system's, the user's and the repository's files. A later setting overrides an earlier one.
    pub fn load(
        git_directory: &Path,
        common_directory: &Path,
        home: &Home,
        source_files: &mut SourceFiles,
    ) -> Result<Self, Error> {
        let get_env_path = |name| std::env::var_os(name).map(PathBuf::from);
        let xdg_home = get_env_path("XDG_CONFIG_HOME").filter(|path| path.is_absolute());
        let xdg_home = xdg_home.or_else(|| home.expand("~/.config".as_ref()));
        let get_xdg_path = |name| xdg_home.as_ref().map(|directory| directory.join(name));

        let mut paths = Vec::new();
        if !std::env::var_os("GIT_CONFIG_NOSYSTEM").is_some_and(|value| parse_boolean(value.as_bytes())) {
            paths.push(get_env_path("GIT_CONFIG_SYSTEM").unwrap_or("/etc/gitconfig".into()));
        }
        match get_env_path("GIT_CONFIG_GLOBAL") {
            Some(path) => paths.push(path),
            None => paths.extend(get_xdg_path("git/config").into_iter().chain(home.expand("~/.gitconfig".as_ref()))),
        }
        paths.push(common_directory.join("config"));

        let config = Self { excludes_file: get_xdg_path("git/ignore"), ..Self::default() };
        let mut loader = ConfigLoader { config, git_directory, home, source_files, file_count: 0 };
        for path in paths {
            loader.load_file(&path)?;
        }
        if loader.config.has_worktree_config {
            loader.load_file(&git_directory.join("config.worktree"))?;
        }
        Ok(loader.config)
    }
}

impl ConfigLoader<'_> {
    fn load_file(&mut self, path: &Path) -> Result<(), Error> {
        self.file_count += 1;
        if self.file_count > MAX_CONFIG_FILES {
            return Ok(());
        }
        let Some(content) = self.source_files.read(path, MAX_CONFIG_BYTES)? else { return Ok(()) };
        let directory = path.parent().unwrap_or(path);
        for setting in parse_settings(&content).unwrap_or_default() {
            let (section, name, value) =
                (setting.section.as_bytes(), setting.name.as_bytes(), setting.value.as_bytes());
            let is_include = match (section, &setting.subsection, name) {
                (b"include", None, b"path") => true,
                (b"includeif", Some(condition), b"path") => self.evaluate_condition(condition.as_bytes(), directory)?,
                (_, None, _) => {
                    self.apply_setting(section, name, value);
                    false
                }
                _ => false,
            };
            if is_include && let Some(included) = self.expand_path(value) {
                self.load_file(&directory.join(included))?;
            }
        }
        Ok(())
    }

    fn apply_setting(&mut self, section: &[u8], key: &[u8], value: &[u8]) {
        match (section, key) {
            (b"core", b"excludesfile") => self.config.excludes_file = self.expand_path(value),
            (b"core", b"ignorecase") => self.config.ignores_case = parse_boolean(value),
            (b"extensions", b"objectformat") => self.config.uses_sha256 = value == b"sha256",
            (b"extensions", b"worktreeconfig") => self.config.has_worktree_config = parse_boolean(value),
            _ => {}
        }
    }

    fn expand_path(&self, value: &[u8]) -> Option<PathBuf> {
        self.home.expand(OsStr::from_bytes(value).as_ref())
    }

    /// Evaluates the `gitdir` and `onbranch` conditions of an `includeIf` in a file of `directory`. Others are false.
    fn evaluate_condition(&mut self, condition: &[u8], directory: &Path) -> Result<bool, Error> {
        let Some(colon) = memchr::memchr(b':', condition) else { return Ok(false) };
        let (keyword, argument) = (&condition[..colon], &condition[colon + 1..]);
        let (mut pattern, mut subject) = match keyword {
            b"gitdir" | b"gitdir/i" => {
                let (prefix, rest) = match (argument, &self.home.user) {
                    ([b'~', rest @ ..], Some(user_home)) => (user_home.as_os_str().as_bytes(), rest),
                    ([b'.', b'/', ..], _) => (directory.as_os_str().as_bytes(), &argument[1..]),
                    ([b'/', ..], _) => (&b""[..], argument),
                    _ => (&b"**/"[..], argument),
                };
                ([prefix, rest].concat(), self.git_directory.as_os_str().as_bytes().to_vec())
            }
            b"onbranch" => {
                let head = self.source_files.read(&self.git_directory.join("HEAD"), MAX_CONFIG_BYTES)?;
                let head = head.unwrap_or_default();
                let Some(branch) = head.strip_prefix(b"ref: refs/heads/") else { return Ok(false) };
                (argument.to_vec(), branch.trim_ascii_end().to_vec())
            }
            _ => return Ok(false),
        };
        if pattern.ends_with(b"/") {
            pattern.extend(b"**");
        }
        let ignores_case = keyword == b"gitdir/i";
        if ignores_case {
            subject.make_ascii_lowercase();
        }
        Ok(Wildcard::parse(&pattern, ignores_case).is_some_and(|wildcard| wildcard.matches(&subject)))
    }
}

fn parse_boolean(value: &[u8]) -> bool {
    !matches!(&value.to_ascii_lowercase()[..], b"" | b"0" | b"false" | b"no" | b"off")
}
