//! Parses Codex's patch format, from `*** Begin Patch` to `*** End Patch`. Runs on the mutation thread.

use super::hunk::{Hunk, HunkLine, LineKind, is_blank};
use super::{FileAction, FilePatch, PatchBody};
use crate::bail;
use crate::error::Error;
use crate::util::format::truncate_for_message;

pub(super) const BEGIN_MARKER: &str = "*** Begin Patch";
const END_MARKER: &str = "*** End Patch";
const END_OF_FILE_MARKER: &str = "*** End of File";
const FILE_MARKERS: [(&str, FileAction); 3] = [
    ("*** Add File:", FileAction::Create),
    ("*** Delete File:", FileAction::Delete),
    ("*** Update File:", FileAction::Modify),
];

/// `lines[begin_index]` is the begin marker. Text outside the markers, such as a here-document's, is ignored.
pub(super) fn parse<'p>(lines: &[&'p str], begin_index: usize) -> Result<Vec<FilePatch<'p>>, Error> {
    let end_index = lines.iter().rposition(|line| line.trim() == END_MARKER).filter(|&index| index > begin_index);
    let Some(end_index) = end_index else {
        bail!("The patch has no line `{END_MARKER}`, so it may be truncated. Send the whole patch.");
    };
    let lines = &lines[..end_index];
    let mut files = Vec::new();
    let mut index = begin_index + 1;
    while let Some(line) = lines.get(index).map(|line| line.trim()) {
        index += 1;
        if ["", BEGIN_MARKER, END_MARKER].contains(&line) {
            continue;
        }
        let Some(&(marker, action)) = FILE_MARKERS.iter().find(|(marker, _)| line.starts_with(marker)) else {
            bail!(
                "Line {index} of the patch is {:?}. Expected `*** Add File:`, `*** Delete File:` or `*** Update File:`.",
                truncate_for_message(line)
            );
        };
        let path = line[marker.len()..].trim().into();
        let mut file = FilePatch { action, path, starts_commit: true, ..FilePatch::default() };
        if action == FileAction::Modify
            && let Some(target) = lines.get(index).and_then(|line| line.strip_prefix("*** Move to:"))
        {
            file.action = FileAction::Rename;
            file.source_path = std::mem::replace(&mut file.path, target.trim().into());
            index += 1;
        }
        if action == FileAction::Delete {
            file.body = PatchBody::Omitted;
        } else {
            let is_section_end = |line: &&str| line.starts_with("*** ") && line.trim_end() != END_OF_FILE_MARKER;
            let end = lines[index..].iter().position(is_section_end).map_or(lines.len(), |length| index + length);
            let hunks = parse_hunks(&lines[..end], index, action)?;
            if !hunks.is_empty() {
                file.body = PatchBody::Hunks(hunks);
            }
            index = end;
        }
        files.push(file);
    }
    Ok(files)
}

fn parse_hunks<'p>(mut lines: &[&'p str], start_index: usize, action: FileAction) -> Result<Vec<Hunk<'p>>, Error> {
    while lines.len() > start_index && is_blank(lines[lines.len() - 1]) {
        lines = &lines[..lines.len() - 1];
    }
    let mut hunks = Vec::new();
    let mut hunk = Hunk::default();
    for (index, &line) in lines.iter().enumerate().skip(start_index) {
        if line.trim_end() == END_OF_FILE_MARKER {
            hunk.is_at_end = true;
        } else if line.starts_with("\\ No newline") && !hunk.lines.is_empty() {
            let last_index = hunk.lines.len() - 1;
            hunk.lines[last_index].ending = None;
        } else if action == FileAction::Create {
            match HunkLine::parse(line) {
                Some(parsed) if parsed.kind == LineKind::Added || is_blank(line) => {
                    hunk.lines.push(HunkLine { kind: LineKind::Added, ..parsed });
                }
                _ => return Err(build_line_error(index, line, "`+`")),
            }
        } else if let Some(header) = line.strip_prefix("@@") {
            // Blank lines before a header only separate the hunks.
            let blank_count = lines[start_index..index].iter().rev().take_while(|line| is_blank(line)).count();
            hunk.lines.truncate(hunk.lines.len().saturating_sub(blank_count));
            if !hunk.lines.is_empty() {
                hunks.push(std::mem::take(&mut hunk));
            }
            hunk.anchors.extend(parse_anchor(header));
        } else {
            hunk.lines.push(HunkLine::parse(line).ok_or_else(|| build_line_error(index, line, "a space, `-` or `+`"))?);
        }
    }
    if !hunk.lines.is_empty() {
        hunks.push(hunk);
    }
    if let Some(first) = hunks.first_mut() {
        first.extract_bom();
    }
    Ok(hunks)
}

/// The line numbers of a unified hunk header are no anchor.
fn parse_anchor(header: &str) -> Option<&str> {
    let anchor = header.trim_prefix(' ').trim_suffix('\r');
    let has_line_numbers = anchor.strip_prefix('-').is_some_and(|rest| {
        rest.starts_with(|character: char| character.is_ascii_digit()) && rest.contains(" +") && rest.contains("@@")
    });
    (!has_line_numbers && !matches!(anchor.trim(), "" | "@@")).then_some(anchor)
}

fn build_line_error(index: usize, line: &str, expected_start: &str) -> Error {
    let line = truncate_for_message(line);
    Error::new(format!("Line {} of the patch does not start with {expected_start}: {line:?}.", index + 1))
}
