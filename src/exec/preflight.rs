//! Rejects a command on the basis of its text, before it runs. Runs on pool threads and the session worker.

use std::path::{Path, PathBuf};

use crate::bail;
use crate::error::Error;
use crate::process::Spawner;
use crate::text::shell_lexer::{find_program, split_simple_commands};
use crate::util::home::Home;

/// A longer command is not examined for termination.
const MAX_EXAMINED_BYTES: usize = 4096;

/// Rejects only a command that certainly needs a terminal or does not terminate.
pub fn reject_non_terminating_command(command: &str) -> Result<(), Error> {
    if command.len() > MAX_EXAMINED_BYTES || command.trim_end().ends_with('&') {
        return Ok(());
    }
    let commands = split_simple_commands(command);
    let [words] = &commands[..] else { return Ok(()) };
    let Some((name, arguments)) = find_program(words) else { return Ok(()) };
    let has_long_option =
        |names: &[&str]| arguments.iter().any(|word| names.contains(&word.split('=').next().unwrap_or_default()));
    let has_short_option = |letters: &[char]| {
        arguments.iter().any(|word| word.starts_with('-') && !word.starts_with("--") && word.contains(letters))
    };
    let is_non_terminating = match name {
        // A relative path is the project's own program of the same name.
        _ if words[0].contains('/') && !words[0].starts_with('/') && !name.starts_with("python") => false,
        _ if has_long_option(&["--version", "--help", "-h", "-V", "<", "<<", "<<-"]) => false,
        "vim" | "vi" => {
            !has_short_option(&['c', 'e', 'E', 's', 'S'])
                && !arguments.iter().any(|word| word.starts_with('+') && word.contains(['q', 'x']))
        }
        "nano" | "htop" => true,
        "watch" => {
            !has_short_option(&['g', 'e', 'q', 'v']) && !has_long_option(&["--chgexit", "--errexit", "--equexit"])
        }
        "top" => !has_short_option(&['b']) && !has_long_option(&["--batch", "--batch-mode"]),
        "tail" => (has_short_option(&['f', 'F']) || has_long_option(&["--follow"])) && !has_long_option(&["--pid"]),
        "ping" => !arguments.is_empty() && !has_short_option(&['c', 'w']),
        "python" | "python3" | "node" | "psql" | "mysql" | "redis-cli" => arguments.is_empty(),
        _ => false,
    };
    if is_non_terminating {
        bail!(
            NonTerminatingCommand,
            "Command rejected: `{name}` with these arguments is interactive or does not terminate."
        );
    }
    Ok(())
}

/// With `--sandbox text`, rejects a command that names a path outside the scope.
pub fn check_command_text(spawner: &Spawner, command: &str, working_directory: &Path) -> Result<(), Error> {
    spawner.sandbox.check_command_paths(spawner.scope, working_directory, || {
        split_simple_commands(command).iter().flat_map(|words| extract_paths(words, spawner.scope.home())).collect()
    })
}

fn extract_paths(words: &[String], home: &Home) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for (index, word) in words.iter().enumerate() {
        // A lone slash among other words is more often a division or a separator than the root.
        let is_operand = index + 1 == words.len() || words[0] == "find" || words[0] == "rm";
        if word.chars().all(|character| character == '/') && !is_operand {
            continue;
        }
        // A quoted script, or an option with a value, contains paths too.
        let parts = word
            .split([' ', '\n', '=', ';', '(', ')', '\'', '"'])
            .filter(|part| part.len() < word.len() && part.len() > 2);
        for part in parts.chain([word.as_str()]) {
            let with_tilde = part.replacen("${HOME}", "~", 1).replacen("$HOME", "~", 1);
            // For a glob, the directory before its first wildcard.
            let literal_length = with_tilde.find(['*', '?', '[']).map_or(with_tilde.len(), |wildcard_index| {
                with_tilde[..wildcard_index].rfind('/').map_or(0, |slash| slash + 1)
            });
            if literal_length > 1 || literal_length == with_tilde.len() || with_tilde == "/*" {
                paths.extend(home.expand(with_tilde[..literal_length].as_ref()));
            }
        }
    }
    if words == ["cd"] {
        paths.extend(home.user.clone());
    }
    paths
}
