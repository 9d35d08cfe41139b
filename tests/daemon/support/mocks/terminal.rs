//! A pseudo-terminal that a test operates as a user would.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Instant;

use rustix::fs::{Mode, OFlags};
use rustix::pty::OpenptFlags;
use rustix::termios::{self, LocalModes, Winsize};

use crate::support::TEST_TIMEOUT;

/// Both ends of a pseudo-terminal.
pub struct MockTerminal {
    master: File,
    slave: File,
    /// All output read so far.
    pub transcript: String,
    consumed_bytes: usize,
}

impl MockTerminal {
    /// Opens a terminal, and makes it the controlling terminal and the standard streams of `command`.
    pub fn for_command(command: &mut Command) -> Self {
        let master = rustix::pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        rustix::pty::unlockpt(&master).unwrap();
        rustix::io::ioctl_fionbio(&master, true).unwrap();
        let name = rustix::pty::ptsname(&master, Vec::new()).unwrap();
        let slave = rustix::fs::open(name, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty()).unwrap();
        let terminal =
            Self { master: master.into(), slave: slave.into(), transcript: String::new(), consumed_bytes: 0 };
        terminal.resize(100, 30);
        let stream = || terminal.slave.try_clone().unwrap();
        command.stdin(stream()).stdout(stream()).stderr(stream());
        let set_controlling_terminal = || {
            rustix::process::setsid()?;
            Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
        };
        // SAFETY: the closure only makes two async-signal-safe system calls.
        unsafe { command.pre_exec(set_controlling_terminal) };
        terminal
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        termios::tcsetwinsize(&self.master, size).unwrap();
    }

    /// Returns the output since the last call, up to and including `expected`.
    #[track_caller]
    pub fn wait_for_output(&mut self, expected: &str) -> String {
        let deadline = Instant::now() + TEST_TIMEOUT;
        loop {
            let mut bytes = Vec::new();
            let _ = self.master.read_to_end(&mut bytes);
            self.transcript += &String::from_utf8_lossy(&bytes);
            let unconsumed = &self.transcript[self.consumed_bytes..];
            if let Some(end) = unconsumed.find(expected).map(|start| start + expected.len()) {
                self.consumed_bytes += end;
                return unconsumed[..end].into();
            }
            assert!(Instant::now() < deadline, "no {expected:?} in {unconsumed:?}");
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
    }

    pub fn send_input(&mut self, input: &str) {
        self.master.write_all(input.as_bytes()).unwrap();
    }

    #[track_caller]
    pub fn respond_to_prompt(&mut self, prompt: &str, input: &str) {
        self.wait_for_output(prompt);
        self.send_input(&format!("{input}\r"));
    }

    /// Returns whether echo, canonical mode, signals and output processing are enabled, as on a new terminal.
    pub fn has_default_modes(&self) -> bool {
        let modes = termios::tcgetattr(&self.slave).unwrap();
        modes.local_modes.contains(LocalModes::ECHO | LocalModes::ICANON | LocalModes::ISIG)
            && modes.output_modes.contains(termios::OutputModes::OPOST)
    }
}
