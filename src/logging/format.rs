//! Renders log entries as lines, with timestamps, colors and masked secrets. Runs on the log thread.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;

use log::Level;

use crate::text::ansi::{push_escaped, strip_colors};
use crate::text::secrets::redact;
use crate::util::clock::local_now;

const MAX_LINE_CHARS: usize = 500;
/// The part of a line that is kept until it is masked. It far exceeds `MAX_LINE_CHARS`, so that a secret that starts
/// in the displayed part is complete.
pub const MAX_LINE_BYTES: usize = 72 << 10;
const MAX_SESSION_PREFIX_BYTES: usize = 12;

/// Each discriminant is the ANSI SGR code of the style.
#[derive(Clone, Copy)]
pub enum Style {
    Plain = 0,
    Dim = 2,
    Error = 31,
    Success = 32,
    Warning = 33,
}

impl From<Level> for Style {
    fn from(level: Level) -> Self {
        match level {
            Level::Error => Self::Error,
            Level::Warn => Self::Warning,
            Level::Info => Self::Plain,
            Level::Debug | Level::Trace => Self::Dim,
        }
    }
}

pub enum Entry {
    Line(Style, String),
    Diff(String),
    Output { session_id: Arc<str>, text: String },
    EndOfOutput { session_id: Arc<str> },
}

pub struct Formatter {
    is_terminal: bool,
    has_color: bool,
    /// The unterminated last line of each session's output.
    partial_lines: HashMap<Arc<str>, String>,
}

/// The text of one write.
struct Batch<'a> {
    text: String,
    timestamp: String,
    has_color: bool,
    secrets: Vec<&'a String>,
}

impl Formatter {
    pub fn new(is_terminal: bool) -> Self {
        let has_color = is_terminal && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Self { is_terminal, has_color, partial_lines: HashMap::new() }
    }

    pub fn format_batch<'a>(&mut self, entries: Vec<Entry>, secrets: impl Iterator<Item = &'a String>) -> String {
        let secrets = secrets.collect();
        let timestamp_format = if self.is_terminal { "%H:%M:%S" } else { "%Y-%m-%d %H:%M:%S" };
        let timestamp = local_now().strftime(timestamp_format).to_string();
        let mut batch = Batch { text: String::new(), timestamp, has_color: self.has_color, secrets };
        for entry in entries {
            match entry {
                Entry::Line(style, text) => batch.append_line(style, "", &strip_colors(&text)),
                Entry::Diff(diff) => batch.append_diff(&diff),
                Entry::Output { session_id, text } => {
                    let partial_line = self.partial_lines.entry(session_id.clone()).or_default();
                    for fragment in text.split_inclusive('\n') {
                        let remaining_bytes = MAX_LINE_BYTES.saturating_sub(partial_line.len());
                        partial_line.push_str(&fragment[..fragment.floor_char_boundary(remaining_bytes)]);
                        if fragment.ends_with('\n') {
                            batch.append_output_line(&session_id, partial_line);
                            partial_line.clear();
                        }
                    }
                }
                Entry::EndOfOutput { session_id } => {
                    batch.append_output_line(&session_id, &self.partial_lines.remove(&session_id).unwrap_or_default());
                }
            }
        }
        batch.text
    }
}

impl Batch<'_> {
    fn append_diff(&mut self, diff: &str) {
        for line in diff.lines() {
            let style = match line.bytes().next() {
                Some(b'+') => Style::Success,
                Some(b'-') => Style::Error,
                _ => Style::Dim,
            };
            self.append_line(style, "    ", line);
        }
    }

    fn append_output_line(&mut self, session_id: &str, line: &str) {
        let line = strip_colors(line);
        if !line.trim().is_empty() {
            let prefix = format!("  {} │ ", &session_id[..session_id.floor_char_boundary(MAX_SESSION_PREFIX_BYTES)]);
            self.append_line(Style::Dim, &prefix, line.trim_end().trim_start_matches('\r'));
        }
    }

    fn append_line(&mut self, style: Style, prefix: &str, text: &str) {
        let text = redact(text, self.secrets.iter().map(|secret| secret.as_str()));
        if self.has_color {
            let _ = write!(self.text, "\x1b[2m{}\x1b[0;{}m ", self.timestamp, style as u8);
        } else {
            let _ = write!(self.text, "{} ", self.timestamp);
        }
        let mut characters = prefix.chars().chain(text.chars());
        push_escaped(&mut self.text, characters.by_ref().take(MAX_LINE_CHARS));
        if characters.next().is_some() {
            self.text.push('…');
        }
        self.text.push_str(if self.has_color { "\x1b[0m\n" } else { "\n" });
    }
}
