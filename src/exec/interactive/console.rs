//! Relays an interactive command to the terminal on which the runtime was started. Runs on the command's thread.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::termios::{self, OptionalActions, QueueSelector, Termios};

use super::InteractiveFrontend;
use crate::error::Error;
use crate::logging;
use crate::logging::PauseGuard;
use crate::process::terminal::Terminal;
use crate::text::ansi::{AlternateScreenTracker, push_escaped};

/// Resets what a killed full-screen program leaves: a partial control sequence, a scrolling
/// region, colors, the line-drawing set, insert mode, no wrapping, a hidden cursor, application keys,
/// and reports of the mouse, the focus and pastes.
const RESET: &str = "\x18\x1b7\x1b[r\x1b8\x1b[0m\x1b(B\x0f\x1b[4l\x1b[?7h\x1b[?25h\x1b[?1l\x1b>\
                     \x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?1004l\x1b[?2004l";
const FINAL_WRITE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Console {
    /// Non-blocking.
    terminal: OwnedFd,
    original_modes: Termios,
    pending_output: Vec<u8>,
    screen_tracker: AlternateScreenTracker,
    _log_pause: PauseGuard,
}

impl Console {
    /// Reopens the terminal on standard input, so that its non-blocking mode affects no other process.
    pub fn open_terminal() -> Option<OwnedFd> {
        // Standard input belongs to the user only if standard output belongs to the log.
        if !logging::is_on_stdout() || !io::stdin().is_terminal() {
            return None;
        }
        let path = match termios::tcgetpgrp(io::stdin()) {
            Ok(foreground) if foreground == rustix::process::getpgrp() => "/dev/tty",
            // In a background job, accessing the terminal would stop the whole runtime with SIGTTOU.
            Ok(_) => return None,
            Err(_) => "/dev/stdin",
        };
        rustix::fs::open(path, OFlags::RDWR | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).ok()
    }

    pub fn acquire(terminal: OwnedFd, command: &str) -> Result<Self, Error> {
        let paused = logging::pause();
        let make_raw = || {
            let original = termios::tcgetattr(&terminal)?;
            let mut raw = original.clone();
            raw.make_raw();
            termios::tcsetattr(&terminal, OptionalActions::Now, &raw).map(|()| original)
        };
        let original_modes = make_raw().map_err(|error| Error::io("set the terminal to raw mode", error))?;
        // Input that was typed before the prompt must not reach the command.
        let _ = termios::tcflush(&terminal, QueueSelector::IFlush);
        let mut banner = String::from("\r\nThe agent asks you to answer this command. What you type stays here.\r\n$ ");
        push_escaped(&mut banner, command.chars());
        banner.push_str("\r\n");
        Ok(Self {
            terminal,
            original_modes,
            pending_output: banner.into(),
            screen_tracker: AlternateScreenTracker::default(),
            _log_pause: paused,
        })
    }
}

impl InteractiveFrontend for Console {
    fn copy_control_characters(&self, terminal: &Terminal) {
        if let Ok(mut modes) = termios::tcgetattr(&terminal.slave) {
            modes.special_codes = self.original_modes.special_codes.clone();
            let _ = termios::tcsetattr(&terminal.slave, OptionalActions::Now, &modes);
        }
    }

    fn copy_window_size(&mut self, terminal: &Terminal) {
        // The kernel signals the command only if the size differs.
        if let Some(size) = termios::tcgetwinsize(&self.terminal).ok().filter(|size| size.ws_col > 0) {
            let _ = termios::tcsetwinsize(&terminal.master, size);
        }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.terminal.as_fd())
    }

    fn read_input(&mut self, input: &mut Vec<u8>) -> bool {
        let mut buffer = [0; 4096];
        match rustix::io::read(&self.terminal, &mut buffer) {
            Ok(length @ 1..) => input.extend_from_slice(&buffer[..length]),
            Err(Errno::AGAIN | Errno::INTR) => {}
            Ok(_) | Err(_) => return false,
        }
        true
    }

    fn write_output(&mut self, output: &[u8]) {
        self.screen_tracker.push(output);
        self.pending_output.extend_from_slice(output);
    }

    fn flush_output(&mut self) -> bool {
        while !self.pending_output.is_empty() {
            match rustix::io::write(&self.terminal, &self.pending_output) {
                Ok(length @ 1..) => drop(self.pending_output.drain(..length)),
                Err(Errno::AGAIN | Errno::INTR) => return false,
                Ok(_) | Err(_) => self.pending_output.clear(),
            }
        }
        true
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        // Leaving the alternate screen moves the cursor, so it is done only if that screen is active.
        let leave_screen = self.screen_tracker.active_mode().map_or_default(|mode| format!("\x1b[?{mode}l"));
        self.pending_output.extend(format!("{RESET}{leave_screen}\r\n").bytes());
        let deadline = Instant::now() + FINAL_WRITE_TIMEOUT;
        while !self.flush_output()
            && let Some(timeout) = deadline.checked_duration_since(Instant::now())
        {
            let mut poll_fds = [PollFd::new(&self.terminal, PollFlags::OUT)];
            let _ = rustix::event::poll(&mut poll_fds, Timespec::try_from(timeout).ok().as_ref());
        }
        // A partially typed password must not reach the user's shell.
        let _ = termios::tcflush(&self.terminal, QueueSelector::IFlush);
        let _ = termios::tcsetattr(&self.terminal, OptionalActions::Now, &self.original_modes);
    }
}
