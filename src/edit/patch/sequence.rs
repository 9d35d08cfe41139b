//! Finds sequences of lines in a document, in one pass whatever their number. Runs on the mutation thread.
//!
//! Each distinct line of the sequences gets an id, and an Aho-Corasick automaton runs on the ids of the file's lines.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::ControlFlow;

use aho_corasick::Anchored;
use aho_corasick::automaton::Automaton;
use aho_corasick::nfa::noncontiguous::NFA;

use crate::edit::line_scanner::LineScanner;
use crate::error::{Error, ErrorKind};
use crate::text::{TextError, lookalike};
use crate::util::memory::{Reservation, reserve};

const ID_BYTES: usize = 4;
/// An estimate of the memory of the automaton and the id table, for each line.
const BYTES_PER_LINE: usize = 200;

/// The differences between two lines that a comparison ignores. Each includes the ones before it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tolerance {
    Exact,
    TrailingWhitespace,
    Indentation,
    Lookalikes,
}

impl Tolerance {
    pub const ALL: [Self; 4] = [Self::Exact, Self::TrailingWhitespace, Self::Indentation, Self::Lookalikes];

    fn normalize(self, line: &[u8]) -> Cow<'_, [u8]> {
        match self {
            Self::Exact => line.into(),
            Self::TrailingWhitespace => line.trim_ascii_end().into(),
            Self::Lookalikes if !line.is_ascii() => {
                lookalike::fold(&String::from_utf8_lossy(line)).trim().as_bytes().to_vec().into()
            }
            Self::Indentation | Self::Lookalikes => line.trim_ascii().into(),
        }
    }
}

pub(super) struct SequenceMatcher<'p> {
    automaton: NFA,
    line_ids: HashMap<Cow<'p, [u8]>, [u8; ID_BYTES]>,
    tolerance: Tolerance,
    _reservation: Reservation,
}

impl<'p> SequenceMatcher<'p> {
    /// No sequence is empty.
    pub fn new(sequences: &[&[&'p str]], tolerance: Tolerance) -> Result<Self, Error> {
        let line_count: usize = sequences.iter().map(|sequence| sequence.len()).sum();
        let reservation = reserve(line_count * BYTES_PER_LINE, "Locating the hunks of this patch")?;
        let mut line_ids = HashMap::new();
        let mut patterns = Vec::new();
        for &sequence in sequences {
            let mut pattern = Vec::with_capacity(sequence.len() * ID_BYTES);
            for line in sequence {
                let next_id = encode_id(line_ids.len());
                pattern.extend(*line_ids.entry(tolerance.normalize(line.as_bytes())).or_insert(next_id));
            }
            patterns.push(pattern);
        }
        let automaton = NFA::builder().prefilter(false).dense_depth(1).build(patterns).map_err(build_internal_error)?;
        Ok(Self { automaton, line_ids, tolerance, _reservation: reservation })
    }

    /// Reads lines from `scanner`, and calls `visit` with the index of each sequence that matches and of its first line.
    pub fn find(
        &self,
        scanner: &mut LineScanner<'_>,
        mut visit: impl FnMut(usize, u64) -> ControlFlow<()>,
    ) -> Result<(), TextError> {
        let start_state = self.automaton.start_state(Anchored::No).map_err(build_internal_error)?;
        let mut state = start_state;
        while let Some(line) = scanner.read_line()? {
            let Some(&id) = self.line_ids.get(&*self.tolerance.normalize(line.content)) else {
                state = start_state;
                continue;
            };
            for byte in id {
                state = self.automaton.next_state(Anchored::No, state, byte);
            }
            if !self.automaton.is_match(state) {
                continue;
            }
            for match_index in 0..self.automaton.match_len(state) {
                let pattern = self.automaton.match_pattern(state, match_index);
                let line_count = (self.automaton.pattern_len(pattern) / ID_BYTES) as u64;
                if visit(pattern.as_usize(), scanner.index() - line_count).is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

/// Only the first byte has its high bit set, so a match starts at a whole id.
fn encode_id(id: usize) -> [u8; ID_BYTES] {
    [0x80 | id as u8, (id >> 7) as u8 & 0x7f, (id >> 14) as u8 & 0x7f, (id >> 21) as u8 & 0x7f]
}

fn build_internal_error(cause: impl std::fmt::Display) -> Error {
    Error::from_kind(ErrorKind::Internal, format!("Cannot search for the hunks of the patch: {cause}."))
}
