//! Renders `read_file` and `stat_file` as tool results. Runs on the file pool.

use super::ToolRequest;
use super::search::MatchLines;
use crate::bail;
use crate::error::{Error, ErrorKind};
use crate::frontend::mcp::tool_output::{MAX_OUTPUT_BYTES, ToolOutput};
use crate::protocol::reads::*;
use crate::read::read_image;
use crate::server::JobContext;
use crate::server::registry::Request;
use crate::text::push_numbered_line;

const MAX_UTF_8_CHAR_BYTES: usize = 4;

impl ToolRequest for ReadFile {
    const DEFAULTS: &'static str = r#"{"max_chars":36000}"#;
    const NOTES: &'static [(&'static str, &'static str)] = &[
        ("", "Also .gz files, and PNG, JPEG, GIF or WebP images up to 3.5 MB."),
        ("mode", "Inferred from the other fields if omitted."),
        ("max_chars", "At most 36,000."),
    ];

    fn execute(mut self, context: &JobContext, output: &mut ToolOutput<'_>) -> Result<(), Error> {
        infer_mode(&mut self)?;
        let bytes_per_char = if self.mode == ReadMode::Chunk { MAX_UTF_8_CHAR_BYTES } else { 1 };
        let max_chars = (MAX_OUTPUT_BYTES / bytes_per_char) as u64;
        self.max_chars = if self.max_chars == 0 { max_chars } else { self.max_chars.min(max_chars) };
        let is_numbered = std::mem::take(&mut self.line_numbers);
        let path = self.path.clone();
        match self.serve(context) {
            Ok(response) => render_text(output.record_outcome(response), is_numbered, output),
            Err(error) if error.kind == ErrorKind::NotText => {
                let image = read_image(&path, context)?.ok_or(error)?;
                output.summary = format!("Read the image {} ({} bytes).", image.path, image.size_bytes);
                output.append_summary();
                output.image = Some(image);
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

fn infer_mode(request: &mut ReadFile) -> Result<(), Error> {
    let has_range = request.start_line != 1 || request.end_line.is_some();
    if request.mode == ReadMode::Full && request.pattern.is_some() && has_range {
        bail!("`pattern` searches the whole file. Omit `start_line` and `end_line`, or omit `pattern`.");
    }
    request.mode = match request.mode {
        ReadMode::Full if request.pattern.is_some() => ReadMode::Grep,
        ReadMode::Full if has_range => ReadMode::Range,
        ReadMode::Full if request.num_lines.is_some() => ReadMode::Head,
        ReadMode::Full if request.start_byte > 0 || request.max_bytes != DEFAULT_CHUNK_BYTES => ReadMode::Chunk,
        mode => mode,
    };
    if let (ReadMode::Range, None, Some(line_count @ 1..)) = (request.mode, request.end_line, request.num_lines) {
        request.end_line = Some(request.start_line.saturating_add(line_count - 1));
    }
    Ok(())
}

fn render_text(response: FileText, is_numbered: bool, output: &mut ToolOutput<'_>) {
    let FileText { view, mode, size_bytes, truncation_reason: limit, .. } = response;
    match view {
        // A file in `/proc` has content although its size is 0.
        View::Lines { lines, .. } if size_bytes == 0 && limit.is_none() && lines.content.is_empty() => {
            output.append_unchecked("[The file is empty.]");
        }
        View::Lines { lines, .. }
            if !is_numbered && limit.is_none() && (1..=MAX_OUTPUT_BYTES).contains(&lines.content.len()) =>
        {
            output.append_unchecked(lines.content);
        }
        View::Lines { mut lines, extent: Extent::Full { has_cr_line_endings: true } } => {
            lines.content = lines.content.replace('\r', "\n");
            render_first_lines(&lines, is_numbered, limit, output);
        }
        View::Lines { lines, .. } if mode == ReadMode::Tail => render_last_lines(&lines, is_numbered, limit, output),
        View::Lines { lines, .. } => render_first_lines(&lines, is_numbered, limit, output),
        View::Chunk(Chunk { start_byte, end_byte, total_bytes, out_of_range, content, .. }) => {
            output.append_unchecked(content);
            let hint = if out_of_range { String::new() } else { format!(" Continue with start_byte={end_byte}.") };
            output.append_unchecked(format_args!("[Bytes {start_byte} to {end_byte} of {total_bytes}.{hint}]"));
        }
        View::Grep(grep) => {
            output.append_summary();
            let mut match_lines = MatchLines::default();
            for GrepMatch { line_number, line_content, context_before, context_after } in &grep.matches {
                match_lines.add(*line_number, line_content, context_before, context_after);
            }
            match_lines.render("", output);
            output.append_truncation_notice("Narrow the pattern, or request less context.");
        }
    }
}

/// Returns each line without its ending, and with its number if that is known.
fn split_lines(lines: &Lines) -> Vec<(Option<u64>, &str)> {
    let line_count = match lines.returned_start_line.zip(lines.returned_end_line) {
        Some((first_line, last_line)) => (last_line + 1).saturating_sub(first_line) as usize,
        None if lines.content.is_empty() => 0,
        None => usize::MAX,
    };
    let content = &lines.content;
    let mut numbered_lines = Vec::new();
    let mut start = 0;
    for end in memchr::memchr_iter(b'\n', content.as_bytes()).chain([content.len()]).take(line_count) {
        let line_number = lines.returned_start_line.map(|first_line| first_line + numbered_lines.len() as u64);
        numbered_lines.push((line_number, content[start..end].trim_suffix('\r')));
        start = end + 1;
    }
    numbered_lines
}

fn push_line(text: &mut String, (line_number, line): (Option<u64>, &str), is_numbered: bool) {
    match line_number {
        Some(line_number) if is_numbered => push_numbered_line(text, line_number, 0, line),
        _ => text.push_str(line),
    }
    text.push('\n');
}

fn render_first_lines(lines: &Lines, is_numbered: bool, limit: Option<Limit>, output: &mut ToolOutput<'_>) {
    let all_lines = split_lines(lines);
    let (Some(first_line), false) = (lines.returned_start_line, all_lines.is_empty()) else {
        return output.append_summary();
    };
    // The last line of a truncated read may be partial.
    let whole_count = all_lines.len() - usize::from(limit.is_some());
    let mut text = String::with_capacity(2 * lines.content.len());
    let mut rendered_count = 0;
    for &line in &all_lines[..whole_count.max(1)] {
        let previous_length = text.len();
        push_line(&mut text, line, is_numbered);
        if text.len() > MAX_OUTPUT_BYTES {
            text.truncate(if rendered_count == 0 {
                text.floor_char_boundary(MAX_OUTPUT_BYTES)
            } else {
                previous_length
            });
            break;
        }
        rendered_count += 1;
    }
    output.append_unchecked(text.trim_suffix('\n'));
    let parameter = limit.unwrap_or(Limit::Chars).field();
    let total = lines.total_lines.map_or_default(|total_lines| format!(" of {total_lines}"));
    let next_line = first_line + rendered_count.min(whole_count) as u64;
    if next_line == first_line {
        output.append_unchecked(format_args!(
            "[Truncated by {parameter} in line {first_line}{total}. The mode chunk reads a long line in parts, and \
             start_line={} continues after it.]",
            first_line + 1
        ));
    } else if next_line < first_line + all_lines.len() as u64 {
        output.append_unchecked(format_args!(
            "[Truncated by {parameter} after line {}{total}. Continue with start_line={next_line}.]",
            next_line - 1
        ));
    }
}

fn render_last_lines(lines: &Lines, is_numbered: bool, limit: Option<Limit>, output: &mut ToolOutput<'_>) {
    let mut text = String::new();
    for line in split_lines(lines) {
        push_line(&mut text, line, is_numbered);
    }
    let Some(text) = text.strip_suffix('\n') else { return output.append_summary() };
    let mut suffix = &text[text.ceil_char_boundary(text.len().saturating_sub(MAX_OUTPUT_BYTES))..];
    if limit.is_some() || suffix.len() < text.len() {
        suffix = suffix.split_once('\n').map_or(suffix, |(_partial_line, whole_lines)| whole_lines);
        let parameter = limit.unwrap_or(Limit::Chars).field();
        output.append_unchecked(format_args!(
            "[Truncated by {parameter} at the start. The modes range and chunk read the earlier lines.]"
        ));
    }
    output.append_unchecked(suffix);
}

impl ToolRequest for StatFile {
    fn execute(self, context: &JobContext, output: &mut ToolOutput<'_>) -> Result<(), Error> {
        let metadata = output.record_outcome(self.serve(context)?);
        output.append_summary();
        for (label, seconds) in [("Modified", metadata.mtime), ("Status changed", metadata.ctime)] {
            if let Some(time) = seconds.and_then(|seconds| jiff::Timestamp::from_second(seconds as i64).ok()) {
                output.append_unchecked(format_args!("{label}: {time}"));
            }
        }
        Ok(())
    }
}
