//! The interpreter and the environment variables of a command. Runs on pool threads and the session worker.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use rustix::fs::Access;

use crate::bail;
use crate::error::Error;
use crate::logging;
use crate::process::POSIX_SHELL;
use crate::protocol::commands::Environment;
use crate::protocol::parse_string;
use crate::sandbox::Sandbox;
use crate::text::secrets::{ANONYMOUS_LABEL, Redactor, Secret, is_credential, list_secret_forms};
use crate::util::format::truncate_for_message;
use crate::workspace::RequestMetadata;

const MAX_VARIABLE_COUNT: usize = 64;
const MAX_VALUE_CHARS: usize = 16_384;
pub const DEFAULT_TERM: (&str, &str) = ("TERM", "xterm-256color");

/// Makes git accept a message unchanged, unless the command itself selects an editor with `git -c` or a variable. A
/// plain `true` would make `git -c sequence.editor=… rebase -i` succeed without its edits.
const GIT_EDITORS: [(&str, &str); 2] = [
    (
        "GIT_EDITOR",
        r#"f() { case $GIT_CONFIG_PARAMETERS in *core.editor*) e=$(git config core.editor);; *) e=${VISUAL:-${EDITOR:-:}};; esac; eval "$e \"\$@\""; }; f"#,
    ),
    (
        "GIT_SEQUENCE_EDITOR",
        r#"f() { case $GIT_CONFIG_PARAMETERS in *sequence.editor*) e=$(git config sequence.editor);; *) e=$(git var GIT_EDITOR);; esac; eval "$e \"\$@\""; }; f"#,
    ),
];

static BASH_PATH: LazyLock<Option<String>> = LazyLock::new(|| {
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let directories = [PathBuf::from("/bin")].into_iter().chain(std::env::split_paths(&search_path));
    let is_executable = |path: &Path| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok();
    let path =
        directories.map(|directory| directory.join("bash")).find(|path| path.is_absolute() && is_executable(path));
    path?.into_os_string().into_string().ok()
});

pub fn find_bash() -> Option<&'static str> {
    BASH_PATH.as_deref()
}

/// Returns the arguments that precede a command's text: bash if the host has it, otherwise `/bin/sh`.
pub fn get_interpreter() -> Vec<&'static str> {
    match find_bash() {
        // Without `--norc`, bash reads `~/.bashrc` if it finds sshd's variables.
        Some(bash_path) => vec![bash_path, "--norc", "-c", "--"],
        None => POSIX_SHELL.to_vec(),
    }
}

/// The environment that a client's commands inherit. `None` means the runtime's own.
pub type BaseEnvironment<'a> = Option<&'a [(OsString, OsString)]>;

pub fn get_base_environment(metadata: &RequestMetadata) -> BaseEnvironment<'_> {
    metadata.client.as_ref()?.environment.as_deref()
}

/// Whether `name` has a non-empty value in `base`.
pub fn is_inherited(base: BaseEnvironment<'_>, name: &str) -> bool {
    match base {
        Some(variables) => variables.iter().any(|(key, value)| key == name && !value.is_empty()),
        None => std::env::var_os(name).is_some_and(|value| !value.is_empty()),
    }
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

pub struct CommandEnvironment<'a> {
    pub base: BaseEnvironment<'a>,
    /// These override `base`.
    variables: Vec<(String, String)>,
    pub redactor: Redactor,
}

impl<'a> CommandEnvironment<'a> {
    /// Treats every entry as a credential, and ignores invalid entries, as the Kiwi protocol specifies.
    pub fn from_credentials(entries: &Environment, metadata: &'a RequestMetadata, sandbox: &Sandbox) -> Self {
        let mut variables = Vec::new();
        for (name, value) in entries {
            if let Some(value) = parse_string(value)
                && variables.len() < MAX_VARIABLE_COUNT
                && validate_variable(name, &value).is_ok()
            {
                variables.push((name.clone(), value));
            }
        }
        Self::new(variables, |_, _| true, metadata, sandbox)
    }

    /// Accepts numbers and booleans, masks only credentials, and rejects invalid entries.
    pub fn from_variables(
        entries: &Environment,
        metadata: &'a RequestMetadata,
        sandbox: &Sandbox,
    ) -> Result<Self, Error> {
        if entries.len() > MAX_VARIABLE_COUNT {
            bail!(LimitExceeded, "`env` has {} entries, and the limit is {MAX_VARIABLE_COUNT}.", entries.len());
        }
        let mut variables = Vec::new();
        for (name, raw_value) in entries {
            let value = match raw_value.get().as_bytes() {
                [b'n', ..] => continue,
                [b'[' | b'{', ..] => {
                    bail!("`env.{}` must be a string, a number or a boolean.", truncate_for_message(name))
                }
                _ => parse_string(raw_value).unwrap_or_else(|| raw_value.get().to_owned()),
            };
            validate_variable(name, &value)?;
            variables.push((name.clone(), value));
        }
        Ok(Self::new(variables, is_credential, metadata, sandbox))
    }

    /// Also registers the secrets with the logger.
    fn new(
        variables: Vec<(String, String)>,
        is_secret: fn(&str, &str) -> bool,
        metadata: &'a RequestMetadata,
        sandbox: &Sandbox,
    ) -> Self {
        let mut secrets = Vec::new();
        for (name, value) in variables.iter().filter(|(name, value)| is_secret(name, value)) {
            let label: Arc<str> = name.as_str().into();
            for text in list_secret_forms(value) {
                logging::register_secret(&text);
                secrets.push(Secret { text, label: label.clone() });
            }
        }
        let base = get_base_environment(metadata);
        for text in sandbox.list_masked_texts(base) {
            logging::register_secret(&text);
            secrets.push(Secret { text, label: ANONYMOUS_LABEL.into() });
        }
        Self { base, variables, redactor: Redactor::new(secrets) }
    }

    /// Sets a variable, unless the request has set it.
    pub fn set_default(&mut self, (name, value): (&str, &str)) {
        if !self.variables.iter().any(|(existing, _)| existing == name) {
            self.variables.push((name.into(), value.into()));
        }
    }

    /// Replaces the user's editors, which would wait for input that a one-off command never gets.
    pub fn disable_editors(&mut self) {
        for variable in GIT_EDITORS {
            self.set_default(variable);
        }
        for name in ["VISUAL", "EDITOR"] {
            if is_inherited(self.base, name) {
                // An empty `VISUAL` lets the command's own `EDITOR` apply.
                self.set_default((name, if name == "EDITOR" { "true" } else { "" }));
            }
        }
    }

    pub fn list_variables(&self) -> Vec<(&str, &OsStr)> {
        self.variables.iter().map(|(name, value)| (name.as_str(), value.as_ref())).collect()
    }
}

fn validate_variable(name: &str, value: &str) -> Result<(), Error> {
    let quoted_name = truncate_for_message(name);
    if !is_variable_name(name) {
        bail!("`env` has the invalid name {quoted_name:?}. Use letters, digits and `_`, and no leading digit.");
    }
    if value.contains('\0') {
        bail!("`env.{quoted_name}` contains a NUL character. Remove it.");
    }
    if value.chars().count() > MAX_VALUE_CHARS {
        bail!(LimitExceeded, "`env.{quoted_name}` exceeds {MAX_VALUE_CHARS} characters. Pass the value in a file.");
    }
    Ok(())
}
