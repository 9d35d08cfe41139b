//! Edits that replace whole lines: `replace_line_range`, `insert_at_line`, and the hunks of a patch once they are
//! located. Runs on the mutation thread.

use std::borrow::Cow;

use super::line_scanner::LineScanner;
use super::output::{ByteSink, TextOutput};
use super::{Document, EditOperation, Layout, TextEdit};
use crate::bail;
use crate::error::Error;
use crate::text::{LineEnding, TextError, strip_line_ending};
use crate::util::format::format_count;

#[derive(Default)]
pub(super) struct LineEdit<'r> {
    /// In ascending order, without overlap.
    pub changes: Vec<LineChange<'r>>,
    /// Overrides whether the last line has a line ending.
    pub is_terminated: Option<bool>,
    /// Overrides whether a UTF-8 file has a BOM.
    pub has_bom: Option<bool>,
    /// The added text is known to differ from the removed text.
    pub has_known_effect: bool,
}

pub(super) struct LineChange<'r> {
    pub start_index: u64,
    pub removed_count: u64,
    pub added: Vec<AddedLine<'r>>,
}

pub(super) struct AddedLine<'r> {
    pub text: Cow<'r, str>,
    /// `None` selects the ending of the first removed line, or else that of the nearest line.
    pub ending: Option<LineEnding>,
}

pub fn plan_replace_range<'r>(
    document: Document<'_>,
    start_line: u64,
    end_line: u64,
    new_lines: &'r [String],
) -> Result<TextEdit<'r>, TextError> {
    let line_count = document.layout.line_count;
    check_line_number("start_line", start_line, line_count)?;
    if end_line < start_line {
        bail!(
            "`end_line` ({end_line}) is before `start_line` ({start_line}). To add lines and replace none, use \
             insert_at_line."
        );
    }
    let end_line = end_line.min(line_count);
    let added = format_count(new_lines.len(), "line");
    let summary = if start_line > line_count {
        format!("Added {added} at the end of")
    } else {
        format!("Replaced lines {start_line} to {end_line} with {added} in")
    };
    Ok(plan_change(document.layout, start_line - 1, end_line + 1 - start_line, new_lines, summary))
}

pub fn plan_insert<'r>(
    document: Document<'_>,
    line_number: u64,
    new_lines: &'r [String],
) -> Result<TextEdit<'r>, TextError> {
    check_line_number("line_number", line_number, document.layout.line_count)?;
    let summary = format!("Inserted {} at line {line_number} of", format_count(new_lines.len(), "line"));
    Ok(plan_change(document.layout, line_number - 1, 0, new_lines, summary))
}

fn check_line_number(parameter: &str, line_number: u64, line_count: u64) -> Result<(), Error> {
    if !(1..=line_count + 1).contains(&line_number) {
        bail!(
            "`{parameter}` is {line_number}, and must be from 1 to {}: the file has {}.",
            line_count + 1,
            format_count(line_count, "line")
        );
    }
    Ok(())
}

fn plan_change(
    layout: Layout,
    start_index: u64,
    removed_count: u64,
    new_lines: &[String],
    summary: String,
) -> TextEdit<'_> {
    let mut added = Vec::with_capacity(new_lines.len());
    for line in new_lines {
        let mut text = strip_line_ending(line);
        if layout.converts_cr {
            text = text.trim_suffix('\r');
        }
        added.push(AddedLine { text: text.into(), ending: None });
    }
    let edit = LineEdit { changes: vec![LineChange { start_index, removed_count, added }], ..LineEdit::default() };
    TextEdit { layout, operation: EditOperation::Lines(edit), summary }
}

impl LineEdit<'_> {
    pub fn write(&self, document: Document<'_>, sink: ByteSink<'_>) -> Result<(), TextError> {
        let mut layout = document.layout;
        if let Some(has_bom) = self.has_bom {
            layout.codec = layout.codec.with_bom(has_bom);
        }
        let mut scanner = LineScanner::new(&document, 0)?;
        let mut writer = LineWriter {
            output: TextOutput::start(layout, sink)?,
            state: WriterState::Empty,
            last_ending: layout.last_ending,
        };
        for change in &self.changes {
            scanner.copy_to(change.start_index, |text| writer.copy(text))?;
            scanner.skip_to(change.start_index + change.removed_count.min(1))?;
            let nearest_ending = scanner.last_ending().unwrap_or(layout.first_ending);
            scanner.skip_to(change.start_index + change.removed_count)?;
            for line in &change.added {
                writer.add_line(&line.text, line.ending.unwrap_or(nearest_ending))?;
            }
        }
        scanner.copy_to(u64::MAX, |text| writer.copy(text))?;
        Ok(writer.finish(self.is_terminated.unwrap_or(!layout.is_unterminated))?)
    }
}

/// Defers each line ending until more text follows, so that the last one can be omitted.
struct LineWriter<'s> {
    output: TextOutput<'s>,
    state: WriterState,
    /// The ending for the document's unterminated last line, if that needs one.
    last_ending: LineEnding,
}

#[derive(Clone, Copy)]
enum WriterState {
    Empty,
    Deferred(LineEnding),
    InsideLine { ends_in_cr: bool },
}

impl LineWriter<'_> {
    fn copy(&mut self, text: &[u8]) -> Result<(), Error> {
        if let WriterState::Deferred(ending) = self.state {
            self.output.write(ending.as_str().as_bytes())?;
        }
        let (content, ending) = LineEnding::split_off(text);
        self.state = match ending {
            Some(ending) => WriterState::Deferred(ending),
            None => WriterState::InsideLine { ends_in_cr: content.ends_with(b"\r") },
        };
        self.output.write(content)
    }

    /// Line breaks inside `text` become `ending` too.
    fn add_line(&mut self, text: &str, ending: LineEnding) -> Result<(), Error> {
        self.terminate_line()?;
        self.state = WriterState::Deferred(ending);
        if text.contains('\n') {
            return self.output.write(ending.apply(text).as_bytes());
        }
        self.output.write(text.as_bytes())
    }

    fn terminate_line(&mut self) -> Result<(), Error> {
        let ending = match self.state {
            WriterState::Empty => return Ok(()),
            WriterState::Deferred(ending) => ending,
            // That CR is content, and must not become part of the line ending.
            WriterState::InsideLine { ends_in_cr: true } => LineEnding::CrLf,
            WriterState::InsideLine { ends_in_cr: false } => self.last_ending,
        };
        self.output.write(ending.as_str().as_bytes())
    }

    fn finish(mut self, is_terminated: bool) -> Result<(), Error> {
        if is_terminated {
            self.terminate_line()?;
        }
        self.output.finish()
    }
}
