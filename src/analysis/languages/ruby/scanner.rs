//! Keeps the state of Ruby's C scanner within what it can deserialize. Runs on the thread that parses the file.

use std::sync::OnceLock;

use crate::sys::scanner_guard::{GuardedGrammar, GuardedLanguage};

const BYTES_PER_LITERAL: usize = 5;

/// The scanner overruns the buffer by one byte, and truncates the length of a heredoc's name to one byte.
pub struct RubyGrammar;

impl GuardedGrammar for RubyGrammar {
    fn get_slot() -> &'static OnceLock<GuardedLanguage> {
        static SLOT: OnceLock<GuardedLanguage> = OnceLock::new();
        &SLOT
    }

    fn is_valid_state(state: &[u8]) -> bool {
        skip_state(state).is_some_and(<[u8]>::is_empty)
    }
}

/// Reads `state` as the scanner does, and returns the remaining bytes.
fn skip_state(state: &[u8]) -> Option<&[u8]> {
    let (&literal_count, rest) = state.split_first()?;
    let (&heredoc_count, mut rest) = rest.get(usize::from(literal_count) * BYTES_PER_LITERAL..)?.split_first()?;
    for _ in 0..heredoc_count {
        let &[_, _, _, name_length @ 1..=u8::MAX, ref name_and_rest @ ..] = rest else { return None };
        rest = name_and_rest.get(name_length.into()..)?;
    }
    Some(rest)
}
