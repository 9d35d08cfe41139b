//! The modes of `read_file` that scan from the start of the file: `full`, `head` and `range`. Runs on the file pool.

use std::ops::ControlFlow;

use super::excerpt::{Excerpt, LineEndings, PrefixCollector, RetainedPart};
use super::{ReadOperation, ViewResult};
use crate::bail;
use crate::protocol::reads::{Extent, Limit, Lines, View};
use crate::text::{LineCursor, TextError, TextReader};

impl ReadOperation<'_> {
    pub(super) fn read_full(&self, reader: TextReader<'_>) -> ViewResult {
        let mut cursor = LineCursor::new(reader, self.get_scan_limits(), self.pool);
        let (mut lines, limit) = self.collect_lines(&mut cursor, 1, u64::MAX, LineEndings::Preserved)?;
        if matches!(limit, None | Some(Limit::Chars)) {
            lines.total_lines = Some(cursor.progress().processed_lines);
        }
        let has_cr_line_endings = cursor.has_cr_line_endings();
        if has_cr_line_endings {
            lines.content = lines.content.replace('\n', "\r");
        }
        Ok((View::Lines { lines, extent: Extent::Full { has_cr_line_endings } }, limit))
    }

    pub(super) fn read_head(&self, reader: TextReader<'_>) -> ViewResult {
        let num_lines = self.require_num_lines()?;
        let mut cursor = LineCursor::new(reader, self.get_scan_limits(), self.pool);
        let (mut lines, limit) = self.collect_lines(&mut cursor, 1, num_lines, LineEndings::Normalized)?;
        lines.out_of_range = cursor.progress().hit_eof;
        Ok((View::Lines { lines, extent: Extent::Head { num_lines, scan: cursor.progress() } }, limit))
    }

    pub(super) fn read_range(&self, reader: TextReader<'_>) -> ViewResult {
        let first_line = self.request.start_line;
        let requested_end_line = self.request.end_line;
        let last_line = requested_end_line.unwrap_or(u64::MAX);
        if first_line == 0 {
            bail!("`start_line` is 0. Line numbers start at 1.");
        }
        if last_line < first_line {
            bail!("`end_line` ({last_line}) is before `start_line` ({first_line}). Set it to {first_line} or more.");
        }
        let mut cursor = LineCursor::new(reader, self.get_scan_limits(), self.pool);
        cursor.advance_past(first_line - 1, |_| ControlFlow::Break(()))?;
        let (mut lines, limit) = self.collect_lines(&mut cursor, first_line, last_line, LineEndings::Normalized)?;
        cursor.advance_past(last_line.saturating_add(1), |_| ControlFlow::Break(()))?;
        let scan = cursor.progress();
        lines.total_lines = scan.hit_eof.then_some(scan.processed_lines);
        lines.out_of_range = scan.hit_eof && requested_end_line.is_some_and(|end| scan.processed_lines < end);
        if lines.returned_end_line < Some(first_line) {
            lines.returned_start_line = None;
            lines.returned_end_line = None;
            lines.out_of_range = true;
        }
        let extent = Extent::Range { requested_start_line: first_line, requested_end_line, scan };
        Ok((View::Lines { lines, extent }, limit))
    }

    fn collect_lines(
        &self,
        cursor: &mut LineCursor<'_>,
        first_line: u64,
        last_line: u64,
        endings: LineEndings,
    ) -> Result<(Lines, Option<Limit>), TextError> {
        let mut collector = PrefixCollector::new(self.max_chars, endings);
        cursor.advance_past(last_line, |block| collector.collect(block))?;
        let (text, _reservation) = collector.finish()?;
        let excerpt = Excerpt::new(text, endings, self.max_chars, self.max_payload_bytes, RetainedPart::Start);
        let limit = cursor.reached_limit().or(excerpt.is_truncated.then_some(Limit::Chars));
        let lines = Lines {
            total_lines: None,
            returned_start_line: Some(first_line),
            returned_end_line: Some(first_line - 1 + excerpt.line_count),
            out_of_range: false,
            content: excerpt.into_content(self.request.line_numbers.then_some(first_line))?,
        };
        Ok((lines, limit))
    }
}
