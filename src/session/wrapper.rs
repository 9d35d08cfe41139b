//! The shell's side of a tracked command: the private files that it sources, and the lines that are typed to it.
//!
//! The files are written and removed on the session worker. The lines are built on the poll thread.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode};

use super::dialect::{DETECTION_SCRIPT, Dialect};
use super::shell_syntax::sets_errexit;
use crate::text::shell_lexer::quote;
use crate::util::ids::random_name;
use crate::util::private_file::{create_private_directory, private_file_options};
use crate::util::temp_directory::TempDirectory;

/// Set in a shell's environment, and again after its start-up files.
pub const PAGER_VARIABLES: [(&str, &str); 5] =
    [("PAGER", "cat"), ("GIT_PAGER", "cat"), ("MANPAGER", "cat"), ("SYSTEMD_PAGER", "cat"), ("AWS_PAGER", "")];

/// Starts the name of each variable and function in the scripts.
const NAME_PREFIX: &str = "__k";
const NAME_SUFFIX_CHARS: usize = 4;

/// Restores the shell's options, and prints the end marker with the status in `__k_code`.
const REPORT_END: &str = r#"__k_status=$__k_code __k_trace= __k_running= __k=@WRAPPER_PATH@ __k_shell="$$ @DIALECT@"
    case $- in *x*) __k_trace='@BUILTIN@ set -x; ' ;; esac
    case $- in *v*) __k_trace='@BUILTIN@ set -v; '$__k_trace ;; esac
    @UNSHADOW_BUILTIN@
    @BUILTIN@ set +evx
    @BUILTIN@ eval '@BUILTIN@ unset HISTFILE'
    @DISCARD_INPUT@
    @REMOVE_HOOK@
    @BUILTIN@ printf '\036@NONCE@E%s;\037' "$__k_status" >/dev/tty"#;

/// One shell's private directory.
#[derive(Clone)]
pub struct Wrapper {
    pub directory: PathBuf,
    /// Starts each marker, so that no output matches one by accident.
    pub nonce: String,
    /// The variable that contains the wrapper's path. Its name is random, so that no command uses it.
    pub variable_name: String,
}

/// The content of the command file.
pub struct CommandScript<'a> {
    /// Keeps a start line that was typed twice from running the command twice.
    pub sequence_number: u64,
    pub text: &'a str,
    /// The shell blocks after the start marker until a line is written to the handshake FIFO.
    pub awaits_handshake: bool,
    /// The shell changes to this directory first.
    pub directory: Option<&'a Path>,
    /// Shell text that runs before the command.
    pub prelude: &'a str,
}

impl Wrapper {
    /// Also returns the write end of the handshake FIFO, unless the file system has no FIFOs.
    pub fn create(temp_directory: &TempDirectory, discards_unread_input: bool) -> io::Result<(Self, Option<File>)> {
        let variable_name = format!("{NAME_PREFIX}{}", &random_name()[..NAME_SUFFIX_CHARS]);
        let wrapper = Self { directory: temp_directory.allocate_path()?, nonce: random_name(), variable_name };
        create_private_directory(&wrapper.directory)?;
        match wrapper.create_files(discards_unread_input) {
            Ok(handshake) => Ok((wrapper, handshake)),
            Err(error) => {
                wrapper.remove();
                Err(error)
            }
        }
    }

    fn create_files(&self, discards_unread_input: bool) -> io::Result<Option<File>> {
        for dialect in Dialect::ALL {
            overwrite_file(&self.get_script_path(dialect), &self.build_script(dialect, discards_unread_input))?;
        }
        let entry_script = format!(
            "{}\"${name}_builtin\" . {}/\"${name}\"\n",
            self.rename(DETECTION_SCRIPT),
            quote_path(&self.directory),
            name = self.variable_name
        );
        overwrite_file(&self.get_entry_path(), &entry_script)?;
        let handshake_path = self.directory.join("handshake");
        if rustix::fs::mkfifoat(CWD, &handshake_path, Mode::RUSR | Mode::WUSR).is_err() {
            return Ok(None);
        }
        // Opening both ends does not wait for a reader.
        File::options().read(true).write(true).open(handshake_path).map(Some)
    }

    fn build_script(&self, dialect: Dialect, discards_unread_input: bool) -> String {
        let fragments = dialect.fragments();
        let mut script = String::new();
        for line in include_str!("wrapper.sh").lines().map(str::trim_start).filter(|line| !line.starts_with('#')) {
            script.extend([line, "\n"]);
        }
        // `eval` contains the error if a variable is read-only.
        let mut initialize_variables = "@BUILTIN@ eval '@BUILTIN@ unset HISTFILE'".to_owned();
        for (name, value) in PAGER_VARIABLES {
            let _ = write!(initialize_variables, "; @BUILTIN@ eval '@BUILTIN@ export {name}={value}'");
        }
        for (placeholder, text) in [
            ("@REPORT_END@", REPORT_END),
            ("@INITIALIZE_VARIABLES@", &initialize_variables),
            ("@UNSHADOW_BUILTIN@", fragments.unshadow_builtin),
            ("@SUSPEND_ALIASES@", fragments.suspend_aliases),
            ("@RESUME_ALIASES@", fragments.resume_aliases),
            ("@INSTALL_HOOK@", fragments.install_hook),
            ("@REMOVE_HOOK@", fragments.remove_hook),
            ("@DISCARD_INPUT@", if discards_unread_input { fragments.discard_input } else { "" }),
            ("@BUILTIN@", fragments.builtin),
            ("@DIALECT@", &(dialect as i32).to_string()),
            ("@NONCE@", &self.nonce),
        ] {
            script = script.replace(placeholder, text);
        }
        // The paths come last, so that no part of them is replaced.
        self.rename(&script)
            .replace("@WRAPPER_PATH@", &quote_path(&self.get_script_path(dialect)))
            .replace("@COMMAND_PATH@", &quote_path(&self.directory.join("command")))
            .replace("@HANDSHAKE_PATH@", &quote_path(&self.directory.join("handshake")))
    }

    /// Appends this wrapper's suffix to the names in `script`.
    fn rename(&self, script: &str) -> String {
        script.replace(NAME_PREFIX, &self.variable_name)
    }

    /// The script that detects the dialect, and then sources that dialect's script.
    pub fn get_entry_path(&self) -> PathBuf {
        self.directory.join("wrapper")
    }

    fn get_script_path(&self, dialect: Dialect) -> PathBuf {
        self.directory.join((dialect as i32).to_string())
    }

    /// The word that makes a command in the command file bypass functions.
    pub fn get_builtin_prefix(&self) -> String {
        format!("\"${}_builtin\"", self.variable_name)
    }

    /// Aliases are enabled when the shell parses this file, so it has only simple commands with quoted names.
    pub fn write_command(&self, command: &CommandScript<'_>) -> io::Result<()> {
        let name = &self.variable_name;
        let builtin = self.get_builtin_prefix();
        let handshake_flag = u8::from(command.awaits_handshake);
        let mut script = format!("\\{name}_begin {} {handshake_flag} || {builtin} \\return; ", command.sequence_number);
        if let Some(directory) = command.directory {
            let _ = write!(script, "{builtin} \\cd {}; ", quote_path(directory));
        }
        script.push_str(command.prelude);
        let mut text = command.text.to_owned();
        if sets_errexit(&text) {
            // `set -e` ignores some statuses, such as that of `false && true`, but not once `eval` returns them.
            let _ = write!(
                text,
                "\n\n{{ {name}_code=$?; {builtin} \\set +e; \\{name}_return \"${name}_code\"; }} 2>/dev/null"
            );
        }
        // `$?` is the previous command's status.
        let _ = write!(script, "\\{name}_return \"${name}_status\" && {builtin} \\:; ");
        let _ = writeln!(script, "{builtin} \\eval \"${name}_trace\"{}", quote(&text));
        overwrite_file(&self.directory.join("command"), &script)
    }

    /// Returns the line that runs the command file. It is short because a line editor handles each character slowly.
    pub fn build_start_line(&self, dialect: Dialect) -> String {
        format!(" {} \"${}\"\n", dialect.source_command(), self.variable_name)
    }

    /// Like [`Self::build_start_line`], for a shell that has lost the variable.
    pub fn build_recovery_line(&self, dialect: Dialect) -> String {
        format!(" {}={};{}", self.variable_name, quote_path(&self.get_entry_path()), self.build_start_line(dialect))
    }

    /// Returns the line that prints the end marker in a shell of any dialect whose hook is gone.
    pub fn build_end_line(&self) -> String {
        let (name, path, nonce) = (&self.variable_name, quote_path(&self.get_entry_path()), &self.nonce);
        format!(
            " \\set +e; \\unset HISTFILE; {name}_running= {name}={path}; \
             (\\unset -f printf 2>&-; \\printf '\\036{nonce}E0;\\037' >/dev/tty)\n"
        )
    }

    pub fn remove(&self) {
        let _ = std::fs::remove_dir_all(&self.directory);
    }
}

fn quote_path(path: &Path) -> String {
    quote(&path.to_string_lossy())
}

/// Truncating the file first would make ext4 flush it.
fn overwrite_file(path: &Path, text: &str) -> io::Result<()> {
    let mut file = private_file_options().open(path)?;
    file.write_all(text.as_bytes())?;
    file.set_len(text.len() as u64)
}

/// Whether `line` is the echo of a line that the runtime typed. A line editor that highlights or redraws may put
/// escape sequences between its characters.
pub fn is_echo(line: &str) -> bool {
    if line.contains("\"$__k") {
        return true;
    }
    for (index, _) in line.match_indices(" __k") {
        let after_name = line[index + " __k".len()..].get(NAME_SUFFIX_CHARS..).unwrap_or_default();
        if after_name.starts_with('=') || after_name.starts_with("_running=") {
            return true;
        }
    }
    line.contains(['\x1b', '\x08']) && line.replace(|character| !"$_k\"".contains(character), "").contains("\"$__k")
}
