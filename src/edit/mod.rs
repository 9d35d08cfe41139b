//! Text edits: replacement, line ranges and patches. They run on the mutation thread, and open no file.
//!
//! An edit has two phases, which both stream a [`Document`] in constant memory. Planning validates the request against
//! the text and returns a [`TextEdit`]. [`TextEdit::write`] then produces the new bytes, as often as it is called.

mod document;
mod line_scanner;
pub mod lines;
mod mismatch;
mod output;
pub mod patch;
pub mod replace;

pub use document::{Document, Layout, Validation};
pub use output::ByteSink;

use crate::text::TextError;

pub struct TextEdit<'r> {
    /// How the document was read during planning.
    layout: Layout,
    operation: EditOperation<'r>,
    /// A phrase that the path completes, such as "Replaced lines 2 to 3 with 1 line in".
    pub summary: String,
}

enum EditOperation<'r> {
    Lines(lines::LineEdit<'r>),
    Replace(replace::Replacement),
}

impl TextEdit<'_> {
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// Returns false if it is clear, without reading the document, that the edit changes it.
    pub fn may_have_no_effect(&self) -> bool {
        match &self.operation {
            EditOperation::Lines(edit) => !edit.has_known_effect,
            EditOperation::Replace(replacement) => replacement.may_have_no_effect(),
        }
    }

    /// Passes the whole new file to `sink`. `document` has the bytes and the [`TextEdit::layout`] of the planning phase.
    pub fn write(&self, document: Document<'_>, sink: ByteSink<'_>) -> Result<(), TextError> {
        match &self.operation {
            EditOperation::Lines(edit) => edit.write(document, sink),
            EditOperation::Replace(replacement) => replacement.write(document, sink),
        }
    }
}
