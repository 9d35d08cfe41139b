//! Updates a shell's environment when a client with a different one takes it over. Runs on the worker.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fmt::Write;

use super::wrapper::PAGER_VARIABLES;
use crate::exec::environment::is_variable_name;
use crate::text::shell_lexer::quote;

/// The shell or the runtime maintains these.
const MANAGED_VARIABLES: [&str; 9] = ["PWD", "OLDPWD", "SHLVL", "_", "TERM", "TMPDIR", "HISTFILE", "PS1", "PS2"];

/// Returns shell text that applies the differences between `previous` and `current`. A variable that a command has
/// changed keeps its value. `builtin` is the prefix that bypasses functions.
pub fn build_environment_update(
    previous: &[(OsString, OsString)],
    current: &[(OsString, OsString)],
    is_withheld: impl Fn(&OsStr, &OsStr) -> bool,
    builtin: &str,
) -> String {
    let names: BTreeSet<_> = previous.iter().chain(current).filter_map(|(name, _)| name.to_str()).collect();
    let mut script = String::new();
    for name in names {
        let is_managed = MANAGED_VARIABLES.contains(&name) || PAGER_VARIABLES.iter().any(|(pager, _)| *pager == name);
        let (old_value, new_value) = (find_value(previous, name), find_value(current, name));
        if old_value == new_value || is_managed || !is_variable_name(name) {
            continue;
        }
        let new_value = new_value.filter(|value| !is_withheld(name.as_ref(), value.as_ref()));
        let _ = write!(script, "{builtin} \\test \"${{{name}-}}\" = {} && ", quote(old_value.unwrap_or_default()));
        let _ = match new_value {
            Some(value) => write!(script, "{builtin} \\export {}; ", quote(&format!("{name}={value}"))),
            None => write!(script, "{builtin} \\unset '{name}'; "),
        };
    }
    script
}

fn find_value<'a>(variables: &'a [(OsString, OsString)], name: &str) -> Option<&'a str> {
    variables.iter().find(|(candidate, _)| candidate == name)?.1.to_str()
}
