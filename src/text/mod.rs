//! Text processing that has no policy: encodings, line endings, bounded readers, diffs, escape sequences, shell
//! words and redaction. Runs on the caller's thread. The readers block on I/O, so only pool threads use them.

pub mod ansi;
mod codec;
mod cursor;
pub mod diff;
mod error;
mod gzip;
mod leap;
mod lines;
pub mod lookalike;
mod reader;
pub mod secrets;
pub mod shell_lexer;
mod source;

pub use codec::{Codec, Decoder, Encoder, strip_bom, strip_bom_bytes};
pub use cursor::{LineCursor, ScanLimits};
pub use error::TextError;
pub use gzip::is_gzip_file;
pub use lines::{
    LineEnding, count_line_feeds, count_lines, normalize_line_endings, push_numbered_line, strip_line_ending,
};
pub use reader::{TextReader, contains_line_feed};
pub use source::{ByteSource, FileContent};

/// Returns the length in bytes of the first `char_count` characters, or of `text` if it has fewer.
pub fn measure_prefix(text: &str, mut char_count: usize) -> usize {
    let mut length = 0;
    while char_count < text.len() - length {
        if char_count == 0 {
            return length;
        }
        // At most `char_count` characters start in `char_count` bytes, and counting is far faster than decoding.
        let end = text.ceil_char_boundary(length + char_count);
        char_count -= bytecount::num_chars(&text.as_bytes()[length..end]);
        length = end;
    }
    text.len()
}

/// Returns the byte offset of the last `char_count` characters, or 0 if `text` has fewer.
pub fn find_suffix_start(text: &str, char_count: usize) -> usize {
    if char_count == 0 {
        return text.len();
    }
    text.char_indices().nth_back(char_count - 1).map_or(0, |(offset, _)| offset)
}
