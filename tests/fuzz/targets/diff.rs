//! Applying the diff of two texts to the first yields the second, in git's format and in Codex's, with any BOM or line
//! ending. No other patch adds a line that is in neither the text nor the patch.

#![no_main]

use kiwi_runtime::fuzzing::apply_patch;
use similar::{Algorithm, ChangeTag};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((selector, [old, other])) = kiwi_fuzz::split_input(input) else { return };
    assert_no_unknown_lines(old, other);
    assert_no_unknown_lines(old, &format!("*** Begin Patch\n*** Update File: f\n{other}\n*** End Patch\n"));
    // An edit rejects a text that has a NUL.
    if old != other && !old.contains('\0') {
        assert_generated_diff_applies(old, other, selector);
        assert_codex_patch_applies(old, other);
    }
});

fn assert_no_unknown_lines(old: &str, patch: &str) {
    let Ok(results) = apply_patch(old.as_bytes(), patch) else { return };
    if patch.contains("GIT binary patch") {
        return;
    }
    // A CR may be a line ending in one text and content in another, so both split lines here. Codex's format
    // adapts indentation.
    let split = |text: &str| text.replace('\u{feff}', "").split(['\r', '\n']).map(|line| line.trim_start().to_owned()).collect::<Vec<_>>();
    let mut known = split(old);
    for line in split(patch) {
        known.extend([line.get(1..).unwrap_or_default().trim_start().to_owned(), line]);
    }
    for result in results {
        let new = String::from_utf8(result).unwrap();
        assert!(split(&new).iter().all(|line| line.is_empty() || known.contains(line)), "{old:?} became {new:?}");
    }
}

#[track_caller]
fn apply_to_one_file(old: &str, patch: &str) -> String {
    let results = apply_patch(old.as_bytes(), patch).unwrap_or_else(|error| panic!("{patch:?} on {old:?}: {error}"));
    assert_eq!(results.len(), 1, "{patch:?}");
    String::from_utf8(results.concat()).unwrap()
}

fn assert_generated_diff_applies(old: &str, new: &str, selector: u8) {
    let header = if selector & 4 == 0 { "" } else { "diff --git a/f b/f\n--- a/f\n+++ b/f\n" };
    // Without context, an insertion at the start of a file that has CR line endings, or a BOM, is ambiguous.
    let needs_context = old.contains('\r') && !old.contains('\n') || old.starts_with('\u{feff}');
    let diff = header.to_owned() + &format_hunks(old, new, usize::from(selector & 3).max(needs_context.into()));
    let with_bom_and_crlf = format!("\u{feff}{}", diff.replace('\n', "\r\n"));
    for diff in [&diff, &with_bom_and_crlf, &format!("```diff\n{diff}```\n"), &format!("{diff}\n")] {
        // In a CRLF file, the added lines of a diff without CR take the line ending of the adjacent lines.
        let normalize = |text: &str| if old.contains("\r\n") { text.replace('\r', "") } else { text.to_owned() };
        assert_eq!(normalize(&apply_to_one_file(old, diff)), normalize(new), "{diff:?} on {old:?}");
    }
}

/// Codex's format has no positions, so the hunk has the whole file as its context.
fn assert_codex_patch_applies(old: &str, new: &str) {
    if [old, new].iter().any(|text| !text.ends_with('\n') || text.contains('\r')) {
        return;
    }
    let hunk = format_hunks(old, new, old.len() + new.len());
    let lines = hunk.split_once('\n').unwrap().1;
    let patch = format!("*** Begin Patch\n*** Update File: f\n@@\n{lines}*** End Patch\n");
    assert_eq!(apply_to_one_file(old, &patch), new, "{patch:?} on {old:?}");
}

/// Formats the hunks as `diff -U` does.
fn format_hunks(old: &str, new: &str, context: usize) -> String {
    let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let range = |start: usize, length: usize| format!("{},{length}", start + usize::from(length > 0));
    let (mut diff, mut line_offset) = (String::new(), 0);
    for group in similar::group_diff_ops(similar::capture_diff_slices(Algorithm::Myers, &old, &new), context) {
        let changes: Vec<_> = group.iter().flat_map(|op| op.iter_changes(&old, &new)).collect();
        let count_without = |tag| changes.iter().filter(|change| change.tag() != tag).count();
        let (old_count, new_count) = (count_without(ChangeTag::Insert), count_without(ChangeTag::Delete));
        let new_start = || changes[0].new_index().unwrap_or(0).saturating_add_signed(-line_offset);
        let start = changes.iter().find_map(|change| change.old_index()).unwrap_or_else(new_start);
        diff += &format!(
            "@@ -{} +{} @@\n",
            range(start, old_count),
            range(start.saturating_add_signed(line_offset), new_count)
        );
        line_offset += new_count as isize - old_count as isize;
        for change in changes {
            let end = if change.value().ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" };
            diff += &format!("{}{}{end}", change.tag(), change.value());
        }
    }
    diff
}
