//! The rendered output of a buffered session since its last report. It lives on the poll thread, and passes long output
//! to the worker, which saves it.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use parking_lot::Mutex;

use super::screen::Screen;
use super::types::WaitPattern;
use crate::exec::{OutputCapture, OutputStore};
use crate::text::ansi::{PlainTextRenderer, ScreenControl};

/// Text beyond this size is saved.
const SAVE_THRESHOLD_BYTES: usize = 64 << 10;
/// At this size the terminal is not read, until the worker has caught up.
const MAX_UNSAVED_BYTES: usize = 256 << 10;
/// A match can start this far before the new text.
const SEARCH_CONTEXT_BYTES: usize = 4 << 10;

/// The older part of a transcript. Only the worker locks it.
pub type SavedOutput = Arc<Mutex<OutputCapture>>;

#[derive(Default)]
pub struct Transcript {
    renderer: PlainTextRenderer,
    /// While it exists, it receives the output, and the renderer only detects its end.
    screen: Option<Box<Screen>>,
    text: String,
    /// The offset of `text` in all the output of the session.
    text_offset: u64,
    saved: Option<SavedOutput>,
}

/// What a report takes from a transcript.
#[derive(Default)]
pub struct CollectedOutput {
    pub saved: Option<SavedOutput>,
    pub text: String,
    pub screen: Option<String>,
}

impl Transcript {
    /// `is_noncanonical` tells whether the program reads single keys.
    pub fn push(&mut self, mut output: &str, is_noncanonical: impl Fn() -> bool) {
        while !output.is_empty() {
            let mut discarded = String::new();
            let lines = if self.screen.is_some() { &mut discarded } else { &mut self.text };
            let (control, rest) = self.renderer.push_until_screen_control(output, lines).unzip();
            let rest = rest.unwrap_or_default();
            if let Some(screen) = &mut self.screen {
                self.renderer.flush_line(&mut discarded);
                // The emulator stays on its primary screen, so that the last frame survives the switch back.
                let segment = &output[..output.len() - rest.len()];
                let is_switch = matches!(control, Some(ScreenControl::LeaveAlternateScreen));
                screen.push(if is_switch { &segment[..segment.len() - 1] } else { segment }, &mut self.text);
            }
            match control {
                Some(ScreenControl::LeaveAlternateScreen) => self.close_screen(),
                // `clear` moves the cursor home too, and ordinary lines follow it.
                Some(ScreenControl::MoveCursor { row: 1, .. }) if self.screen.is_none() && !is_noncanonical() => {}
                Some(control) if self.screen.is_none() => self.open_screen(control),
                _ => {}
            }
            output = rest;
        }
    }

    fn open_screen(&mut self, control: ScreenControl) {
        self.end_line();
        self.screen = Some(Box::new(Screen::new(control)));
    }

    /// Appends the last frame, unless a report has had it.
    fn close_screen(&mut self) {
        if let Some(frame) = self.screen.take().and_then(|screen| screen.into_unseen_frame()) {
            self.text.extend([frame.as_str(), "\n"]);
        }
    }

    fn end_line(&mut self) {
        if !self.renderer.partial_line().is_empty() {
            self.renderer.flush_line(&mut self.text);
            self.text.push('\n');
        }
    }

    pub fn end_command(&mut self) {
        self.close_screen();
        self.end_line();
        self.renderer = PlainTextRenderer::default();
    }

    /// Discards the unterminated line that arrived between commands, which is the shell's prompt.
    pub fn discard_prompt(&mut self) {
        self.renderer = PlainTextRenderer::default();
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty() && self.saved.is_none() && self.screen.as_ref().is_none_or(|screen| !screen.is_dirty())
    }

    pub fn has_capacity(&self) -> bool {
        self.text.len() < MAX_UNSAVED_BYTES
    }

    pub fn saved(&self) -> Option<&SavedOutput> {
        self.saved.as_ref()
    }

    pub fn start_offset(&self) -> u64 {
        self.text_offset
    }

    pub fn end_offset(&self) -> u64 {
        self.text_offset + self.text.len() as u64
    }

    /// Whether `pattern` matches the screen, or the text after `start_offset`. The text before `searched_offset` is
    /// known not to match by itself.
    pub fn is_match(&self, pattern: &WaitPattern, start_offset: u64, searched_offset: u64) -> bool {
        let to_index = |offset: u64| offset.saturating_sub(self.text_offset) as usize;
        let start = find_context_start(self.text.as_bytes(), to_index(searched_offset)).max(to_index(start_offset));
        pattern.is_match(&[&self.text.as_bytes()[start..], self.renderer.partial_line().as_bytes()].concat())
            || self.screen.as_ref().is_some_and(|screen| pattern.is_match(screen.render().as_bytes()))
    }

    /// Returns text that the worker must append to the saved output, if enough has accumulated.
    pub fn take_text_to_save(&mut self, store: &'static OutputStore) -> Option<(SavedOutput, String)> {
        if self.text.len() < SAVE_THRESHOLD_BYTES {
            return None;
        }
        let length = self.text.floor_char_boundary(find_context_start(self.text.as_bytes(), self.text.len()));
        let context = self.text.split_off(length);
        self.text_offset += length as u64;
        let saved = self.saved.get_or_insert_with(|| Arc::new(Mutex::new(OutputCapture::new(store))));
        Some((saved.clone(), std::mem::replace(&mut self.text, context)))
    }

    /// While a command runs, the unterminated last line is included, because it may be a prompt for input.
    pub fn collect(&mut self, is_command_running: bool) -> CollectedOutput {
        if is_command_running {
            self.renderer.flush_line(&mut self.text);
        }
        self.text_offset += self.text.len() as u64;
        let screen = self.screen.as_mut().map(|screen| screen.take_snapshot());
        CollectedOutput { saved: self.saved.take(), text: std::mem::take(&mut self.text), screen }
    }
}

/// Returns an index at most `SEARCH_CONTEXT_BYTES` before `end`, at the start of a line if there is one.
fn find_context_start(text: &[u8], end: usize) -> usize {
    let Some(start) = end.checked_sub(SEARCH_CONTEXT_BYTES) else { return 0 };
    memchr::memchr(b'\n', &text[start..end]).map_or(start, |offset| start + offset + 1)
}

/// Whether `pattern` matches `saved`. It reads the file, so it runs on the worker.
pub fn search_saved_output(saved: &SavedOutput, pattern: &WaitPattern) -> bool {
    let capture = saved.lock();
    if pattern.is_match(capture.tail().as_bytes()) {
        return true;
    }
    let Some(Ok(file)) = capture.file_path().map(File::open) else { return false };
    let mut window = Vec::new();
    while let Ok(1..) = (&file).take(SAVE_THRESHOLD_BYTES as u64).read_to_end(&mut window) {
        let end = memchr::memrchr(b'\n', &window).map_or(window.len(), |index| index + 1);
        if pattern.is_match(&window[..end]) {
            return true;
        }
        window.drain(..find_context_start(&window, window.len()));
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A panic in the emulator would terminate the poll thread.
    #[test]
    fn random_control_sequences_never_panic() {
        let texts = [
            "x", "界", "e\u{301}", "😀", "\r", "\n", "\t", "\x08", "\x1bM", "\x1b7", "\x1b8", "\x1bc", "\x1b]0;",
            "\x1b",
        ];
        let numbers = [0, 1, 2, 6, 47, 49, 50, 51, 199, 200, 201, 1049];
        let mut random = fastrand::Rng::with_seed(1);
        let mut transcript = Transcript::default();
        for _ in 0..30_000 {
            let [first, second] = [(); 2].map(|()| random.choice(numbers).unwrap());
            let output = match random.u8(..8) {
                0 => format!("\x1b[?{first}{}", random.choice(['h', 'l']).unwrap()),
                1..=3 => format!("\x1b[{first};{second}{}", random.choice(*b"@ABCDEFGHHJKLMPSTXbdr").unwrap() as char),
                _ => random.choice(texts).unwrap().to_owned(),
            };
            transcript.push(&output, || true);
            if random.u16(..500) == 0 {
                assert!(!transcript.collect(true).text.contains('\x1b'));
            }
        }
    }
}
