//! Matches patterns with look-around or back-references, within step and time limits. Runs on pool threads.

use std::ops::Range;
use std::time::{Duration, Instant};

use fancy_regex::{Regex, RegexBuilder, RegexInput};

use crate::bail;
use crate::error::Error;

const MAX_STEPS_PER_LINE: usize = 1_000_000;
/// One step may scan the rest of its line, so on a longer line the step limit does not bound the time.
const SHORT_LINE_BYTES: usize = 8 << 10;
const MAX_STEPS_PER_START: usize = 20_000;
const LINE_TIMEOUT: Duration = Duration::from_secs(3);
const SEARCH_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct BacktrackingMatcher {
    short_line_regex: Regex,
    long_line_regex: Regex,
    deadline: Instant,
}

impl BacktrackingMatcher {
    pub fn new(pattern: &str, case_sensitive: bool) -> Result<Self, fancy_regex::Error> {
        let build_regex =
            |max_steps| RegexBuilder::new(pattern).case_insensitive(!case_sensitive).backtrack_limit(max_steps).build();
        Ok(Self {
            short_line_regex: build_regex(MAX_STEPS_PER_LINE)?,
            long_line_regex: build_regex(MAX_STEPS_PER_START)?,
            deadline: Instant::now() + SEARCH_TIMEOUT,
        })
    }

    /// Returns the first match in `line`. It starts at one of the ascending offsets in `starts`.
    pub fn find(&self, line: &str, starts: impl Iterator<Item = usize>) -> Result<Option<Range<usize>>, Error> {
        let is_long = line.len() > SHORT_LINE_BYTES;
        let regex = if is_long { &self.long_line_regex } else { &self.short_line_regex };
        let deadline = self.deadline.min(Instant::now() + LINE_TIMEOUT);
        for start in starts {
            let result = regex.find_input(RegexInput::new(line).from_pos(start).anchored(is_long));
            let (Ok(first_match), true) = (result, Instant::now() < deadline) else {
                bail!(
                    LimitExceeded,
                    "The pattern backtracks too far. Without look-around and back-references, it would run in linear time."
                );
            };
            if first_match.is_some() || !is_long {
                return Ok(first_match.map(|first_match| first_match.range()));
            }
        }
        Ok(None)
    }
}
