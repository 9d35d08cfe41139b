//! Searches of one file: `search_in_file`, and `read_file` in `grep` mode. Runs on pool threads.

use super::Pattern;
use super::lines::{ContentKind, FileSearchResult, LineSearch, OnMatchLimit};
use crate::bail;
use crate::error::Error;
use crate::protocol::reads::{Grep, GrepMatch, Limit, ReadFile, View};
use crate::protocol::search::{FileMatches, SearchInFile, SearchNotes};
use crate::text::{Codec, FileContent, ScanLimits, TextError, TextReader};
use crate::workspace::RequestContext;

pub fn search_in_file(request: SearchInFile, context: &RequestContext) -> Result<FileMatches, Error> {
    let path = context.scope.check_readable(&request.path)?;
    let codec = Codec::from_label(&request.encoding)?;
    let search = LineSearch {
        pattern: &Pattern::new(&request.query, request.is_regex, request.case_sensitive)?,
        lines_before: request.context_lines as usize,
        lines_after: request.context_lines as usize,
        max_matches: request.max_matches as usize,
        max_bytes: context.get_max_payload_bytes(),
        on_match_limit: OnMatchLimit::KeepCounting,
        limits: ScanLimits::default(),
        cancel: &context.cancel,
    };
    let (file, stat) = path.open_file()?;
    let size = stat.st_size as u64;
    let content = FileContent::new(file, size, path.as_ref());
    let run_search = || search.run(TextReader::new(&*content.source, content.size_bytes, codec)?);
    let result = run_search().map_err(|error| error.into_error(&path, size))?;
    Ok(FileMatches {
        path: path.to_string(),
        total_matches: result.match_count,
        truncated: result.is_truncated(),
        notes: collect_notes(&result, search.pattern),
        matches: result.matches,
    })
}

/// Returns the matches, and the limit that truncated them.
pub fn grep(
    request: &ReadFile,
    reader: TextReader<'_>,
    limits: ScanLimits,
    max_chars: usize,
    context: &RequestContext,
) -> Result<(View, Option<Limit>), TextError> {
    let Some(pattern) = &request.pattern else { bail!("`pattern` is required if `mode` is \"grep\".") };
    let search = LineSearch {
        pattern: &Pattern::new(pattern, request.is_regex, request.case_sensitive)?,
        lines_before: request.context_lines_before as usize,
        lines_after: request.context_lines_after as usize,
        max_matches: request.max_matches as usize,
        max_bytes: context.get_max_payload_bytes(),
        on_match_limit: OnMatchLimit::Stop,
        limits,
        cancel: &context.cancel,
    };
    let result = search.run(reader)?;
    let notes = collect_notes(&result, search.pattern);
    let mut limit = result.stopped_by;
    if result.is_truncated() {
        let is_at_match_limit = result.matches.len() as u64 == request.max_matches;
        limit.get_or_insert(if is_at_match_limit { Limit::Matches } else { Limit::Chars });
    }
    let (mut matches, mut char_count) = (Vec::new(), 0);
    for line_match in result.matches {
        for line in line_match.before.iter().chain([&line_match.line]).chain(&line_match.after) {
            char_count += line.chars().count();
        }
        if char_count > max_chars {
            limit.get_or_insert(Limit::Chars);
            break;
        }
        matches.push(GrepMatch {
            line_number: line_match.line_number,
            line_content: line_match.line,
            context_before: line_match.before,
            context_after: line_match.after,
        });
    }
    let grep = Grep {
        pattern: pattern.clone(),
        is_regex: request.is_regex,
        case_sensitive: request.case_sensitive,
        context_lines_before: request.context_lines_before,
        context_lines_after: request.context_lines_after,
        max_matches: request.max_matches,
        total_matches: matches.len() as u64,
        total_lines: result.scan.hit_eof.then_some(result.scan.processed_lines),
        scan: result.scan,
        matches,
        notes,
    };
    Ok((View::Grep(grep), limit))
}

fn collect_notes(result: &FileSearchResult, pattern: &Pattern) -> SearchNotes {
    SearchNotes {
        undecoded_file_count: u64::from(result.content == ContentKind::InvalidText && pattern.depends_on_encoding()),
        pattern_hint: pattern.get_hint(result.match_count),
        ..SearchNotes::default()
    }
}
