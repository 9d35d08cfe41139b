//! Tells whether a file may contain one of some names, much faster than parsing it. Used on any thread.

use std::fs::File;
use std::os::unix::fs::FileExt;

use aho_corasick::AhoCorasick;
use memchr::memmem::Finder;

use super::context::AnalysisContext;
use crate::error::Error;
use crate::search::GramQuery;
use crate::text::Codec;

pub struct WordFilter {
    words: Vec<String>,
    searcher: Searcher,
}

enum Searcher {
    Single(Box<Finder<'static>>),
    /// `None` if the automaton exceeds its limits. Every file matches then.
    Multiple(Option<AhoCorasick>),
}

impl WordFilter {
    pub fn new<'w>(words: impl IntoIterator<Item = &'w str>) -> Self {
        let words: Vec<_> = words.into_iter().filter(|word| !word.is_empty()).map(str::to_owned).collect();
        let searcher = match &words[..] {
            [word] => Searcher::Single(Box::new(Finder::new(word).into_owned())),
            _ => Searcher::Multiple(AhoCorasick::new(&words).ok()),
        };
        Self { words, searcher }
    }

    /// Returns the query with which the search index selects a superset of the files that match.
    pub fn plan_query(&self) -> Option<GramQuery> {
        let alternatives: Vec<_> = self.words.iter().map(|word| regex_syntax::escape(word)).collect();
        GramQuery::plan(&alternatives.join("|"), true)
    }

    /// Returns false only if `content`, which is a file's bytes, has none of the words as a whole word.
    pub fn may_match(&self, content: &[u8]) -> bool {
        !Codec::UTF_8.for_file(content).is_utf_8() || self.contains_word(content)
    }

    fn contains_word(&self, text: &[u8]) -> bool {
        let is_word_byte =
            |offset: usize| text.get(offset).is_some_and(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let is_boundary = |offset: usize| !(is_word_byte(offset.wrapping_sub(1)) && is_word_byte(offset));
        match &self.searcher {
            Searcher::Single(finder) => {
                finder.find_iter(text).any(|start| is_boundary(start) && is_boundary(start + finder.needle().len()))
            }
            Searcher::Multiple(Some(automaton)) => {
                automaton.find_overlapping_iter(text).any(|word| is_boundary(word.start()) && is_boundary(word.end()))
            }
            Searcher::Multiple(None) => true,
        }
    }

    /// Like [`WordFilter::may_match`], for a file that is too large to read at once.
    pub fn may_match_file(&self, file: &File, context: &AnalysisContext) -> Result<bool, Error> {
        const CHUNK_BYTES: usize = 256 << 10;
        let overlap_bytes = self.words.iter().map(String::len).max().unwrap_or(0);
        let (mut buffer, mut offset) = (vec![0; CHUNK_BYTES + overlap_bytes], 0);
        loop {
            context.check_deadline()?;
            let length = file.read_at(&mut buffer, offset).map_err(|error| Error::io("read a source file", error))?;
            let chunk = &buffer[..length];
            if if offset == 0 { self.may_match(chunk) } else { self.contains_word(chunk) } {
                return Ok(true);
            }
            if length <= overlap_bytes {
                return Ok(false);
            }
            offset += (length - overlap_bytes) as u64;
        }
    }
}
