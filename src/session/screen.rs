//! Emulates a terminal's screen for a full-screen program, with `vt100`. Runs on the poll thread.

use std::num::NonZeroU16;

use crate::text::ansi::ScreenControl;

pub const COLUMNS: u16 = 200;
pub const ROWS: u16 = 50;
/// The scrollback is drained after each chunk of this size, so that it cannot overflow by line feeds.
const CHUNK_BYTES: usize = 256;

pub struct Screen {
    emulator: vt100::Parser,
    /// The content has changed since the last snapshot.
    is_dirty: bool,
    last_snapshot: String,
}

impl Screen {
    /// `control` is the sequence that revealed the program.
    pub fn new(control: ScreenControl) -> Self {
        let [rows, columns] = [ROWS, COLUMNS].map(|size| NonZeroU16::new(size).expect("the constants are positive"));
        let mut emulator = vt100::Parser::new(rows, columns, CHUNK_BYTES);
        if let ScreenControl::MoveCursor { row, column } = control {
            emulator.process(format!("\x1b[{row};{column}H").as_bytes());
        }
        Self { emulator, is_dirty: false, last_snapshot: String::new() }
    }

    /// Appends the lines that scroll off the top to `scrolled_lines`.
    pub fn push(&mut self, output: &str, scrolled_lines: &mut String) {
        self.is_dirty |= !output.is_empty();
        for chunk in output.as_bytes().chunks(CHUNK_BYTES) {
            self.emulator.process(chunk);
            let screen = self.emulator.screen_mut();
            if screen.scrollback_len() == 0 {
                continue;
            }
            for offset in (1..=screen.scrollback_len()).rev() {
                screen.set_scrollback(offset);
                scrolled_lines.extend(screen.rows(0, COLUMNS).next());
                if !screen.row_wrapped(0) {
                    scrolled_lines.push('\n');
                }
            }
            screen.set_scrollback(0);
            screen.clear_scrollback();
        }
    }

    /// Returns the rows without trailing blanks.
    pub fn render(&self) -> String {
        let mut text = String::new();
        for row in self.emulator.screen().rows(0, COLUMNS) {
            text.extend([row.trim_end(), "\n"]);
        }
        text.truncate(text.trim_end().len());
        text
    }

    pub fn take_snapshot(&mut self) -> String {
        self.is_dirty = false;
        self.last_snapshot = self.render();
        self.last_snapshot.clone()
    }

    /// Returns the last frame, unless the last snapshot had each of its rows.
    pub fn into_unseen_frame(self) -> Option<String> {
        let frame = self.render();
        let is_seen = |row: &str| row.is_empty() || self.last_snapshot.lines().any(|seen_row| seen_row == row);
        (!frame.lines().all(is_seen)).then_some(frame)
    }

    pub fn is_dirty(&self) -> bool {
        self.is_dirty
    }
}
