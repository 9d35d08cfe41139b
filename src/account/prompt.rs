//! Terminal prompts for logging in. Runs on the main thread, before the others start.

use std::io::{self, BufRead, IsTerminal, Read, Write};

use rustix::process::Signal;
use rustix::termios::{LocalModes, OptionalActions, SpecialCodeIndex, tcgetattr, tcsetattr};

use super::AccountKind;
use crate::bail;
use crate::error::Error;
use crate::text::strip_bom;

const MAX_INPUT_BYTES: u64 = 16 << 10;

pub fn has_terminal() -> bool {
    io::stdin().is_terminal()
}

/// Writes to stderr, which stays visible when the log is redirected.
pub fn print_message(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

pub fn prompt_line(prompt: &str) -> Result<String, Error> {
    print_message(prompt);
    Ok(read_input(b'\n')?.trim().to_owned())
}

/// Reads a line with echo disabled.
pub fn prompt_password(prompt: &str) -> Result<String, Error> {
    let stdin = io::stdin();
    let Ok(original_modes) = tcgetattr(&stdin) else {
        print_message(prompt);
        return read_input(b'\n').inspect(|_| print_message("\n"));
    };
    // Make Ctrl-C end the line instead of the process, which would leave echo disabled.
    let (mut no_echo_modes, interrupt) =
        (original_modes.clone(), original_modes.special_codes[SpecialCodeIndex::VINTR]);
    no_echo_modes.local_modes = (no_echo_modes.local_modes | LocalModes::ICANON) - LocalModes::ECHO - LocalModes::ISIG;
    no_echo_modes.special_codes[SpecialCodeIndex::VEOL] = interrupt;
    tcsetattr(&stdin, OptionalActions::Now, &no_echo_modes)
        .map_err(|error| Error::io("disable terminal echo", error))?;
    print_message(prompt);
    let is_interrupted = stdin.lock().fill_buf().is_ok_and(|line| line.ends_with(&[interrupt]));
    let input = read_input(if is_interrupted { interrupt } else { b'\n' });
    let _ = tcsetattr(&stdin, OptionalActions::Now, &original_modes);
    print_message("\n");
    if is_interrupted {
        let _ = rustix::process::kill_process(rustix::process::getpid(), Signal::INT);
        bail!(Cancelled, "The login was interrupted.");
    }
    input
}

/// Shows a menu. Accepts an option's number or name. Empty input selects the first option.
pub fn prompt_choice<T: Copy>(prompt: &str, options: &[(&str, T)]) -> Result<T, Error> {
    let menu: String = (1..).zip(options).map(|(number, (name, _))| format!("  {number}  {name}\n")).collect();
    print_message(&format!("{prompt}\n{menu}"));
    loop {
        let input = prompt_line("Your choice [1]: ")?;
        for (number, &(name, value)) in (1usize..).zip(options) {
            if input.is_empty() || input == number.to_string() || input.eq_ignore_ascii_case(name) {
                return Ok(value);
            }
        }
        let hint = format!("Enter a number from 1 to {}.", options.len());
        if !has_terminal() {
            bail!("Invalid choice. {hint}");
        }
        print_message(&format!("{hint}\n"));
    }
}

pub fn prompt_account_kind() -> Result<AccountKind, Error> {
    prompt_choice(
        "Which kind of account do you have?",
        &[("Work", AccountKind::Work), ("Personal", AccountKind::Personal)],
    )
}

fn read_input(delimiter: u8) -> Result<String, Error> {
    let mut line = Vec::new();
    match io::stdin().lock().take(MAX_INPUT_BYTES).read_until(delimiter, &mut line) {
        Ok(0) => bail!("Unexpected end of stdin at a login prompt. Log in at a terminal."),
        Ok(length) if length as u64 == MAX_INPUT_BYTES => bail!(LimitExceeded, "The input line exceeds 16 KiB."),
        Ok(_) => Ok(strip_bom(&String::from_utf8_lossy(&line)).trim_end_matches(['\r', '\n']).into()),
        Err(error) => Err(Error::io("read stdin", error)),
    }
}
