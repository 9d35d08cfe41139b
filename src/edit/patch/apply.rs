//! Converts the located hunks of one file into a line edit. Runs on the mutation thread.

use super::PatchFormat;
use super::hunk::{Hunk, LineKind};
use super::locate::locate_hunks;
use crate::bail;
use crate::edit::lines::{AddedLine, LineChange, LineEdit};
use crate::edit::{Document, EditOperation, TextEdit};
use crate::text::{LineEnding, TextError};
use crate::util::format::format_count;

pub fn plan_hunks<'p>(
    mut document: Document<'_>,
    hunks: &[Hunk<'p>],
    format: PatchFormat,
) -> Result<TextEdit<'p>, TextError> {
    // `diff` sees a file with CR line endings as one line.
    if hunks.iter().flat_map(Hunk::old_lines).any(|line| line.text.contains('\r')) {
        document = document.without_cr_conversion();
    }
    let layout = document.layout;
    let placements = locate_hunks(document, hunks, format)?;
    // A diff that a tool generated from this file specifies each line's ending. A typed one does not.
    let specifies_endings = !layout.converts_cr
        && hunks.iter().flat_map(|hunk| &hunk.lines).any(|line| line.ending == Some(LineEnding::CrLf))
        && placements.iter().all(|placement| placement.has_same_endings);

    let mut hunk_order: Vec<_> = (0..hunks.len()).collect();
    hunk_order.sort_by_key(|&index| (placements[index].start_index, hunks[index].old_lines().next().is_some()));
    let get_texts =
        |kind| hunks.iter().flat_map(|hunk| &hunk.lines).filter(move |it| it.kind == kind).map(|it| it.text);
    let has_known_effect = get_texts(LineKind::Removed).ne(get_texts(LineKind::Added));
    let mut edit = LineEdit { has_known_effect, ..LineEdit::default() };
    let mut changed_end_index = 0;
    for hunk_index in hunk_order {
        let (hunk_number, hunk) = (hunk_index + 1, &hunks[hunk_index]);
        let mut line_index = placements[hunk_index].start_index;
        if line_index == 0 && layout.codec.is_utf_8() {
            edit.has_bom = hunk.has_bom.or(edit.has_bom);
        }
        for run in
            hunk.lines.chunk_by(|left, right| (left.kind == LineKind::Context) == (right.kind == LineKind::Context))
        {
            let old_line_count = run.iter().filter(|line| line.kind != LineKind::Added).count() as u64;
            if run[0].kind != LineKind::Context {
                if line_index < changed_end_index {
                    bail!(
                        "Hunk {hunk_number} changes line {}, which another hunk also changes. Merge them.",
                        line_index + 1
                    );
                }
                let mut added = Vec::new();
                for line in run.iter().filter(|line| line.kind == LineKind::Added) {
                    let text = placements[hunk_index].indentation_shift.apply(line.text);
                    added.push(AddedLine { text, ending: line.ending.filter(|_| specifies_endings) });
                }
                edit.changes.push(LineChange { start_index: line_index, removed_count: old_line_count, added });
                changed_end_index = line_index + old_line_count;
            }
            line_index += old_line_count;
        }
        let last_new_line = hunk.lines.iter().rposition(|line| line.kind != LineKind::Removed);
        let unterminated_new_line =
            hunk.lines.iter().position(|line| line.kind != LineKind::Removed && line.ending.is_none());
        if unterminated_new_line.is_some() && (unterminated_new_line != last_new_line || line_index < layout.line_count)
        {
            bail!("Hunk {hunk_number} has \"No newline at end of file\" after a line that is not the file's last.");
        }
        if hunk.lines.iter().any(|line| line.ending.is_none()) {
            edit.is_terminated = Some(unterminated_new_line.is_none());
        }
    }
    let summary = format!("Applied {} to", format_count(hunks.len(), "hunk"));
    Ok(TextEdit { layout, operation: EditOperation::Lines(edit), summary })
}
