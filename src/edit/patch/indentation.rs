//! Adapts the added lines of a hunk that matches the file only if indentation is ignored. Runs on the mutation thread.

use std::borrow::Cow;

use super::hunk::{Hunk, LineKind};

/// Converts the indentation of a hunk to that of the file. At most one of the prefixes is not empty.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct IndentationShift {
    removed_prefix: String,
    added_prefix: String,
}

impl IndentationShift {
    /// `file_indentations` has one element for each old line of `hunk`. Returns `None` if they do not determine the
    /// indentation of the added lines.
    pub fn infer(hunk: &Hunk<'_>, file_indentations: &[String]) -> Option<Self> {
        let mut added_lines = hunk.lines.iter().filter(|it| it.kind == LineKind::Added && !it.text.trim().is_empty());
        if added_lines.clone().next().is_none() {
            return Some(Self::default());
        }
        let mut removed_shifts = Vec::new();
        let mut context_shifts = Vec::new();
        for (line, file_indentation) in hunk.old_lines().zip(file_indentations) {
            if !line.text.trim().is_empty() {
                let shifts = if line.kind == LineKind::Removed { &mut removed_shifts } else { &mut context_shifts };
                shifts.push(Self::between(get_indentation(line.text), file_indentation));
            }
        }
        // Exact removed lines show that only the context is indented wrongly.
        if !removed_shifts.is_empty() && removed_shifts.iter().all(|shift| *shift == Some(Self::default())) {
            return Some(Self::default());
        }
        let mut shifts = removed_shifts.iter().chain(&context_shifts);
        let shift = shifts.next().map_or(Some(Self::default()), Option::clone)?;
        // Context that lacks one space may only lack its marker, and then the added lines need no shift.
        let is_ambiguous = removed_shifts.is_empty() && shift.added_prefix == " ";
        let is_uniform = shifts.all(|other| other.as_ref() == Some(&shift));
        let is_applicable = added_lines.all(|line| line.text.starts_with(&shift.removed_prefix));
        (is_uniform && is_applicable && !is_ambiguous).then_some(shift)
    }

    fn between(hunk_indentation: &str, file_indentation: &str) -> Option<Self> {
        if let Some(prefix) = file_indentation.strip_suffix(hunk_indentation) {
            return Some(Self { added_prefix: prefix.into(), ..Self::default() });
        }
        Some(Self { removed_prefix: hunk_indentation.strip_suffix(file_indentation)?.into(), ..Self::default() })
    }

    pub fn apply<'t>(&self, line: &'t str) -> Cow<'t, str> {
        let text = line.trim_prefix(&self.removed_prefix);
        if self.added_prefix.is_empty() || text.trim().is_empty() {
            return text.into();
        }
        format!("{}{text}", self.added_prefix).into()
    }
}

pub(super) fn get_indentation(line: &str) -> &str {
    &line[..line.len() - line.trim_start().len()]
}
