//! The text that an edit reads: validated once, then streamed in any number of passes. Runs on the mutation thread.

use std::ops::ControlFlow;

use crate::bail;
use crate::cancel::CancellationToken;
use crate::text::{ByteSource, Codec, Encoder, LineEnding, TextError, TextReader, count_line_feeds};
use crate::util::memory::reserve;

/// Which bytes a UTF-8 document may contain.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Validation {
    ValidText,
    /// Invalid sequences are preserved. This is safe for an edit that adds only ASCII.
    AnyBytesExceptNul,
}

/// The properties of a text that only a whole pass can determine.
#[derive(Clone, Copy)]
pub struct Layout {
    pub codec: Codec,
    /// The file's line endings are CRs. They are read as LF, and each LF is written as CR.
    pub(super) converts_cr: bool,
    pub(super) has_crlf: bool,
    pub(super) line_count: u64,
    /// The last line has no line ending.
    pub(super) is_unterminated: bool,
    pub(super) first_ending: LineEnding,
    pub(super) last_ending: LineEnding,
}

#[derive(Clone, Copy)]
pub struct Document<'s> {
    pub source: &'s dyn ByteSource,
    pub size_bytes: u64,
    pub layout: Layout,
    pub cancel: &'s CancellationToken,
}

impl<'s> Document<'s> {
    /// Verifies that `source` is text that encodes back to the same bytes, and determines its layout.
    pub fn scan(
        source: &'s dyn ByteSource,
        size_bytes: u64,
        requested_codec: Codec,
        validation: Validation,
        cancel: &'s CancellationToken,
    ) -> Result<Self, TextError> {
        let mut reader = TextReader::new(source, size_bytes, requested_codec)?;
        let codec = reader.codec();
        let mut round_trip = RoundTripCheck { source, encoder: codec.encoder(), offset: codec.bom().len() as u64 };
        let mut is_reversible = true;
        let mut line_feed_count = 0;
        let mut has_crlf = false;
        let mut is_unterminated = false;
        let mut first_ending = None;
        let mut last_ending = None;
        let mut converted_block = Vec::new();
        loop {
            cancel.check()?;
            let (block, is_last) = reader.peek(0)?;
            let length = block.len();
            match Codec::UTF_8.decode(block) {
                Err(TextError::Undecodable(_)) if validation == Validation::AnyBytesExceptNul => {}
                decoded => drop(decoded?),
            }
            line_feed_count += count_line_feeds(block);
            has_crlf = has_crlf || memchr::memmem::find(block, b"\r\n").is_some();
            is_unterminated = block.last().map_or(is_unterminated, |&byte| byte != b'\n');
            first_ending = first_ending.or_else(|| LineEnding::find_first(block));
            last_ending = LineEnding::find_last(block).or(last_ending);
            if !codec.is_utf_8() {
                block.clone_into(&mut converted_block);
                if reader.has_cr_line_endings() {
                    super::output::convert_line_feeds(&mut converted_block);
                }
                is_reversible = is_reversible && round_trip.verify(&converted_block, is_last)?;
            }
            if !reader.decoded_cleanly() {
                return Err(TextError::Undecodable(codec));
            }
            reader.advance(length);
            if is_last {
                break;
            }
        }
        if !codec.is_utf_8() && size_bytes > 0 && (!is_reversible || round_trip.offset != size_bytes) {
            bail!("It has bytes that `encoding` {codec} would write back differently. Change it with a command.");
        }
        let layout = Layout {
            codec,
            converts_cr: reader.has_cr_line_endings(),
            has_crlf,
            line_count: line_feed_count + u64::from(is_unterminated),
            is_unterminated,
            first_ending: first_ending.unwrap_or(LineEnding::Lf),
            last_ending: last_ending.unwrap_or(LineEnding::Lf),
        };
        Ok(Self { source, size_bytes, layout, cancel })
    }

    /// Returns the document with its CRs as content. A file with CR line endings is then one unterminated line.
    pub(super) fn without_cr_conversion(mut self) -> Self {
        if self.layout.converts_cr {
            self.layout = Layout { converts_cr: false, line_count: 1, is_unterminated: true, ..self.layout };
        }
        self
    }

    pub(super) fn open_reader(&self) -> Result<TextReader<'s>, TextError> {
        let mut reader = TextReader::new(self.source, self.size_bytes, self.layout.codec)?;
        if !self.layout.converts_cr {
            reader.keep_carriage_returns();
        }
        Ok(reader)
    }

    /// Passes the text to `visit` in windows that overlap, so that each range of up to `overlap_bytes` is whole in one
    /// of them. A window splits neither a character nor a CRLF. `visit` returns how many bytes it has consumed: at
    /// least [`Window::overlap_start`]. The next window starts there.
    pub(super) fn visit_windows(
        &self,
        overlap_bytes: usize,
        mut visit: impl FnMut(&Window<'_>) -> Result<ControlFlow<(), usize>, TextError>,
    ) -> Result<(), TextError> {
        // The window, and the copy of it that a visitor normalizes.
        let _reservation = reserve(4 * overlap_bytes, "Searching for a text of this length")?;
        let mut reader = self.open_reader()?;
        let mut bytes = Vec::new();
        let mut first_line = 1;
        loop {
            self.cancel.check()?;
            let (block, is_last) = reader.peek(0)?;
            bytes.extend_from_slice(block);
            let length = block.len();
            reader.advance(length);
            if !is_last && bytes.len() <= 2 * overlap_bytes {
                continue;
            }
            let mut overlap_start = bytes.len();
            if !is_last {
                overlap_start = Codec::UTF_8.find_next_boundary(&bytes, bytes.len() - overlap_bytes);
                overlap_start -= usize::from(bytes[overlap_start - 1..].starts_with(b"\r\n"));
            }
            let flow = visit(&Window { bytes: &bytes, first_line, overlap_start })?;
            let (ControlFlow::Continue(consumed_bytes), false) = (flow, is_last) else { return Ok(()) };
            first_line += count_line_feeds(&bytes[..consumed_bytes]);
            bytes.drain(..consumed_bytes);
        }
    }
}

pub(super) struct Window<'w> {
    pub bytes: &'w [u8],
    first_line: u64,
    pub overlap_start: usize,
}

impl Window<'_> {
    /// Returns the number, from 1, of the line that contains byte `offset`.
    pub fn get_line_number(&self, offset: usize) -> u64 {
        self.first_line + count_line_feeds(&self.bytes[..offset])
    }
}

/// Compares re-encoded text with its source. Some legacy encodings have several byte sequences for one character.
struct RoundTripCheck<'s> {
    source: &'s dyn ByteSource,
    encoder: Encoder,
    offset: u64,
}

impl RoundTripCheck<'_> {
    fn verify(&mut self, block: &[u8], is_last: bool) -> Result<bool, TextError> {
        let text = Codec::UTF_8.decode(block)?;
        let Some(encoded) = self.encoder.try_encode(&text, is_last) else { return Ok(false) };
        let original = self.source.read_range(self.offset, encoded.len())?;
        self.offset += encoded.len() as u64;
        Ok(original == *encoded)
    }
}
