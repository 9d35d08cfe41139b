//! Conclusions that a session draws from the text of a command. Pure functions; used on any thread.

use super::dialect::Dialect;
use crate::text::shell_lexer::{find_program, split_simple_commands};

/// The start command of a session, if it starts a POSIX shell that reads commands from its terminal.
pub struct PosixShell {
    pub script: String,
    /// Inferred from the program's name. A start-up file may `exec` another shell.
    pub dialect: Dialect,
    /// The shell replaces the `/bin/sh` that starts it, and so has the child's process id.
    pub is_session_leader: bool,
    /// Other commands precede the shell, and may depend on starting in the workspace.
    pub has_preamble: bool,
}

impl PosixShell {
    pub fn parse(command: &str) -> Option<Self> {
        let commands = split_simple_commands(command);
        let words = commands.last()?;
        let (name, arguments) = match find_program(words)? {
            ("busybox", [applet, arguments @ ..]) => (applet.as_str(), arguments),
            (variable @ ("$SHELL" | "${SHELL}"), _) if command.contains(variable) => {
                let login_shell = std::env::var("SHELL").ok().filter(|shell| !shell.contains('$'))?;
                return Self::parse(&command.replace(variable, &login_shell));
            }
            other => other,
        };
        let dialect = Dialect::from_program_name(name)?;
        if !are_interactive_options(arguments) {
            return None;
        }
        let is_simple = commands.len() == 1 && !command.contains(['#', ';', '&', '\n']);
        let is_session_leader = is_simple && !words[0].contains('=');
        let exec = if is_session_leader && words[0] != "exec" { "exec " } else { "" };
        // zsh may save a line to the history before it runs it, so the option must be set at its start.
        let option = if dialect == Dialect::Zsh && is_simple { " -o histignorespace" } else { "" };
        let script = format!("{exec}{command}{option}");
        Some(Self { script, dialect, is_session_leader, has_preamble: commands.len() > 1 })
    }
}

/// Whether `arguments` has neither a script nor `-c`.
fn are_interactive_options(arguments: &[String]) -> bool {
    let mut arguments = arguments.iter();
    while let Some(argument) = arguments.next() {
        let runs_command = !argument.starts_with("--") && argument.contains('c');
        if !argument.starts_with(['-', '+']) || runs_command {
            return false;
        }
        if matches!(argument.as_str(), "-o" | "+o" | "-O" | "+O" | "--rcfile" | "--init-file") {
            arguments.next();
        }
    }
    true
}

/// Whether `command` contains `set -e`.
pub fn sets_errexit(command: &str) -> bool {
    let is_errexit = |word: &String| word.starts_with('-') && word.contains('e') || word == "errexit";
    command.contains("set")
        && split_simple_commands(command).iter().any(|words| words[0] == "set" && words.iter().any(is_errexit))
}

/// Whether `command` ends by replacing the shell with another, which has none of the wrapper's hooks.
pub fn ends_in_new_shell(command: &str) -> bool {
    if !command.contains("exec") {
        return false;
    }
    let last_command = split_simple_commands(command).pop();
    last_command.is_some_and(|words| words[0] == "exec" && PosixShell::parse(&words.join(" ")).is_some())
}

/// Whether `command` ends with `exit STATUS`.
pub fn ends_in_exit(command: &str, status: i32) -> bool {
    command.trim_end().ends_with(&format!("exit {status}"))
}

/// Whether `set -e` probably terminated a shell that exited during `command` without running the wrapper's EXIT trap.
/// That happens if the user's trap has replaced it, and in a zsh function.
pub fn implies_errexit(command: &str, exit_code: i32) -> bool {
    if exit_code > 0 && sets_errexit(command) {
        return true;
    }
    let mut sources_script = false;
    for words in split_simple_commands(command) {
        for (index, word) in words.iter().enumerate() {
            let is_command_name = index == 0 || matches!(words[index - 1].as_str(), "{" | "then" | "else" | "do");
            let has_program = || words.get(index + 1).is_some_and(|next| !next.starts_with(is_redirection_start));
            match word.as_str() {
                _ if !is_command_name => {}
                "exit" | "logout" => return false,
                "exec" if has_program() => return false,
                "." | "source" => sources_script = true,
                _ => {}
            }
        }
    }
    // The script's trap may replace the status with 0.
    exit_code > 0 || exit_code == 0 && sources_script
}

fn is_redirection_start(character: char) -> bool {
    matches!(character, '<' | '>' | '0'..='9')
}
