//! The input that waits to be written to a terminal. Runs on the poll thread.

use std::collections::VecDeque;

use rustix::termios::{LocalModes, SpecialCodeIndex};

use crate::process::terminal::Terminal;

/// In canonical mode, the kernel discards the part of a line beyond 4,095 bytes.
const MAX_LINE_BYTES: usize = 4_000;
const RETAINED_CAPACITY_BYTES: usize = 1024;

#[derive(Default)]
pub struct InputQueue {
    pending: VecDeque<u8>,
    /// The number of bytes written since the last line ending.
    line_length: usize,
}

impl InputQueue {
    pub fn push(&mut self, input: &str) {
        self.pending.extend(input.as_bytes());
    }

    pub fn len(&self) -> usize {
        self.pending.len()
    }

    /// Writes as much as `terminal` accepts, and returns whether the queue is empty.
    pub fn write_to(&mut self, terminal: &Terminal) -> bool {
        while !self.pending.is_empty() {
            if self.line_length == MAX_LINE_BYTES {
                // The EOF character passes the partial line to the reader, and adds nothing to it.
                if let Ok(modes) = rustix::termios::tcgetattr(&terminal.slave)
                    && modes.local_modes.contains(LocalModes::ICANON)
                    && rustix::io::write(&terminal.master, &[modes.special_codes[SpecialCodeIndex::VEOF]]).is_err()
                {
                    return false;
                }
                self.line_length = 0;
            }
            let chunk = self.pending.as_slices().0;
            let chunk = &chunk[..chunk.len().min(MAX_LINE_BYTES - self.line_length)];
            let Ok(written_bytes @ 1..) = rustix::io::write(&terminal.master, chunk) else { return false };
            self.line_length = match memchr::memrchr2(b'\n', b'\r', &chunk[..written_bytes]) {
                Some(line_end) => written_bytes - line_end - 1,
                None => self.line_length + written_bytes,
            };
            self.pending.drain(..written_bytes);
        }
        self.pending.shrink_to(RETAINED_CAPACITY_BYTES);
        true
    }
}
