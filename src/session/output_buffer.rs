//! Masks secrets in a terminal's output, removes prompts and echoed start lines, and batches the rest. Runs on the poll
//! thread.

use std::time::{Duration, Instant};

use super::wrapper::is_echo;
use crate::text::secrets::{Masker, Redactor};

/// Output is emitted when this much has accumulated, or after `BATCH_INTERVAL`.
const BATCH_BYTES: usize = 64 << 10;
const BATCH_INTERVAL: Duration = Duration::from_millis(1);
/// Text that may start a secret waits this long for the rest of it.
const MASKER_TIMEOUT: Duration = Duration::from_millis(20);

pub struct OutputBuffer {
    redactor: Redactor,
    masker: Masker,
    flush_masker_at: Option<Instant>,
    ready: String,
    last_emitted_at: Instant,
    /// The output around a typed line, in which a prompt and an echo are mixed with the output of background jobs.
    withheld: String,
    withhold_until: Option<Instant>,
}

impl OutputBuffer {
    pub fn new(now: Instant) -> Self {
        Self {
            redactor: Redactor::default(),
            masker: Masker::default(),
            flush_masker_at: None,
            ready: String::new(),
            last_emitted_at: now,
            withheld: String::new(),
            withhold_until: None,
        }
    }

    pub fn redactor(&self) -> &Redactor {
        &self.redactor
    }

    pub fn set_redactor(&mut self, redactor: Redactor) {
        self.flush_masker();
        self.masker = redactor.create_masker();
        self.redactor = redactor;
    }

    pub fn push(&mut self, text: &str, now: Instant) {
        if self.redactor.is_empty() {
            return self.push_masked(text);
        }
        let mut masked = String::new();
        self.masker.push_text(text, &mut masked);
        self.flush_masker_at = Some(now + MASKER_TIMEOUT);
        self.push_masked(&masked);
    }

    /// Call it where no secret can continue: at a marker, and at the end of the output.
    pub fn flush_masker(&mut self) {
        if self.flush_masker_at.take().is_some() {
            let mut masked = String::new();
            self.masker.flush_text(&mut masked);
            self.push_masked(&masked);
        }
    }

    /// Ends the masker's wait if it is due. Call it only while the terminal has no unread output.
    pub fn flush_masker_if_due(&mut self, now: Instant) {
        if self.flush_masker_at.is_some_and(|due_at| due_at <= now) {
            self.flush_masker();
        }
    }

    pub fn masker_deadline(&self) -> Option<Instant> {
        self.flush_masker_at
    }

    fn push_masked(&mut self, text: &str) {
        if self.withhold_until.is_none() {
            return self.ready.push_str(text);
        }
        self.withheld.push_str(text);
        if self.withheld.len() > BATCH_BYTES {
            self.filter_complete_lines();
            if self.withheld.len() > BATCH_BYTES {
                self.ready.push_str(&std::mem::take(&mut self.withheld));
            }
        }
    }

    /// Appends the runtime's own text, which is never withheld.
    pub fn push_unfiltered(&mut self, text: &str, now: Instant) {
        self.ready.push_str(text);
        self.last_emitted_at = now;
    }

    pub fn withhold(&mut self, until: Instant) {
        self.withhold_until = Some(until);
    }

    /// Stops withholding. Keeps the unterminated last line, which may be a program's prompt.
    pub fn release(&mut self) {
        self.filter_complete_lines();
        self.ready.push_str(&std::mem::take(&mut self.withheld));
        self.withhold_until = None;
    }

    /// Stops withholding at a marker. Discards the unterminated last line, which the line editor printed.
    pub fn release_complete_lines(&mut self) {
        self.filter_complete_lines();
        self.discard_withheld();
    }

    pub fn discard_withheld(&mut self) {
        self.withheld.clear();
        self.withhold_until = None;
    }

    fn filter_complete_lines(&mut self) {
        let length = self.withheld.rfind('\n').map_or(0, |end| end + 1);
        self.ready.extend(self.withheld[..length].split_inclusive('\n').filter(|line| !is_echo(line)));
        self.withheld.drain(..length);
    }

    pub fn take_due(&mut self, now: Instant) -> Option<String> {
        if self.withhold_until.is_some_and(|until| until <= now) {
            self.release();
        }
        if self.ready.len() < BATCH_BYTES && now < self.last_emitted_at + BATCH_INTERVAL {
            return None;
        }
        self.take_ready(now)
    }

    pub fn take_ready(&mut self, now: Instant) -> Option<String> {
        if self.ready.is_empty() {
            return None;
        }
        self.last_emitted_at = now;
        Some(std::mem::take(&mut self.ready))
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let batch_deadline = (!self.ready.is_empty()).then_some(self.last_emitted_at + BATCH_INTERVAL);
        batch_deadline.into_iter().chain(self.withhold_until).min()
    }
}
