//! The one line reader: decodes a file of any size into blocks of whole UTF-8 lines, in a bounded buffer. Runs on
//! pool threads.

use std::cell::Cell;
use std::io;

use kiwi_threads::PoolHandle;

use super::leap::{SkippedPrefix, skip_in_parallel};
use super::{ByteSource, Codec, Decoder, TextError};
use crate::util::memory::Reservation;

/// Small enough to stay in the CPU cache between the read and the scan.
const BUFFER_BYTES: usize = 128 << 10;
/// The length of the longest BOM, and of the longest UTF-8 character.
const MAX_CHAR_BYTES: usize = 4;

thread_local! {
    static SPARE_BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// How the reader treats a CR that no LF follows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum CarriageReturns {
    /// Neither a CR nor an LF has been read yet.
    Undetermined,
    Content,
    /// The file has no LF. Each CR is returned as LF.
    LineEndings,
}

/// Skips the BOM, and converts other encodings to UTF-8. The bytes of a UTF-8 file are not validated. In a file that
/// has no LF, each CR is returned as LF, so callers handle only LF and CRLF.
pub struct TextReader<'s> {
    source: &'s dyn ByteSource,
    /// 0 if the size is unknown.
    size_bytes: u64,
    read_offset: u64,
    codec: Codec,
    decoder: Option<Decoder>,
    decoded_cleanly: bool,
    carriage_returns: CarriageReturns,
    buffer: Vec<u8>,
    /// Covers the growth of `buffer` for a long line.
    reservation: Reservation,
    start: usize,
    /// The end of the last whole line in `buffer`, if it is greater than `start`.
    lines_end: usize,
    end: usize,
    is_at_eof: bool,
    consumed_bytes: u64,
}

impl<'s> TextReader<'s> {
    /// A BOM overrides `requested_codec`.
    pub fn new(source: &'s dyn ByteSource, size_bytes: u64, requested_codec: Codec) -> io::Result<Self> {
        let mut buffer = SPARE_BUFFER.take();
        if buffer.is_empty() {
            buffer = vec![0; BUFFER_BYTES];
        }
        let mut reader = Self {
            source,
            size_bytes,
            read_offset: 0,
            codec: requested_codec,
            decoder: None,
            decoded_cleanly: true,
            carriage_returns: CarriageReturns::Undetermined,
            buffer,
            reservation: Reservation::default(),
            start: 0,
            lines_end: 0,
            end: 0,
            is_at_eof: false,
            consumed_bytes: 0,
        };
        while reader.end < MAX_CHAR_BYTES && !reader.is_at_eof {
            reader.fill_buffer()?;
        }
        reader.codec = requested_codec.for_file(&reader.buffer[..reader.end]);
        reader.start = reader.codec.bom().len().min(reader.end);
        reader.consumed_bytes = reader.start as u64;
        if !reader.codec.is_utf_8() {
            reader.decoder = Some(reader.codec.decoder());
            reader.decode_from(reader.start);
        }
        Ok(reader)
    }

    /// Disables the conversion of CR to LF. Call it before the first [`TextReader::peek`].
    pub fn keep_carriage_returns(&mut self) {
        self.carriage_returns = CarriageReturns::Content;
    }

    /// Whether the line feeds returned so far are CRs in the file.
    pub fn has_cr_line_endings(&self) -> bool {
        self.carriage_returns == CarriageReturns::LineEndings
    }

    pub fn codec(&self) -> Codec {
        self.codec
    }

    /// False once a byte in an encoding other than UTF-8 did not decode.
    pub fn decoded_cleanly(&self) -> bool {
        self.decoded_cleanly
    }

    /// The file offset that [`TextReader::consume`] has reached.
    pub fn bytes_consumed(&self) -> u64 {
        self.consumed_bytes
    }

    /// Returns the next lines, and whether the file ends with them. They are empty only at the end of the file.
    ///
    /// The buffer grows for a line of up to `max_line_bytes`. A longer line is returned in parts, which split neither
    /// a character nor a CRLF.
    pub fn peek(&mut self, max_line_bytes: usize) -> Result<(&[u8], bool), TextError> {
        let mut searched_bytes = 0;
        let length = loop {
            if self.carriage_returns == CarriageReturns::Undetermined {
                self.classify_carriage_returns(self.start + searched_bytes)?;
            }
            let pending = &self.buffer[self.start..self.end];
            if self.is_at_eof {
                break pending.len();
            }
            if self.lines_end > self.start {
                break self.lines_end - self.start;
            }
            if let Some(index) = memchr::memrchr(b'\n', &pending[searched_bytes..]) {
                self.lines_end = self.start + searched_bytes + index + 1;
                break self.lines_end - self.start;
            }
            if pending.len() >= max_line_bytes.max(BUFFER_BYTES) {
                break Codec::UTF_8.find_next_boundary(pending, pending.len() - MAX_CHAR_BYTES);
            }
            searched_bytes = pending.len();
            self.buffer.copy_within(self.start..self.end, 0);
            self.set_buffered_length(searched_bytes);
            if self.end == self.buffer.len() {
                self.reservation.resize(self.end * 2, "Reading a long line")?;
                self.buffer.resize(self.end * 2, 0);
            }
            self.fill_buffer()?;
        };
        Ok((&self.buffer[self.start..][..length], self.is_at_eof))
    }

    pub fn consume(&mut self, length: usize) {
        self.consumed_bytes += self.codec.measure_source_bytes(&self.buffer[self.start..][..length]) as u64;
        self.start += length;
    }

    /// Like [`TextReader::consume`], but does not update [`TextReader::bytes_consumed`], which re-encodes the text.
    pub fn advance(&mut self, length: usize) {
        self.start += length;
    }

    /// Consumes fewer than `max_line_feeds` lines before `end_offset`, if several threads can do that faster.
    pub(super) fn skip_lines(
        &mut self,
        max_line_feeds: u64,
        end_offset: u64,
        pool: &PoolHandle,
    ) -> Option<SkippedPrefix> {
        if !self.codec.is_utf_8() || self.carriage_returns != CarriageReturns::Content {
            return None;
        }
        let span = self.consumed_bytes..end_offset.min(self.size_bytes);
        let skipped = skip_in_parallel(self.source.as_file()?, span, max_line_feeds, pool)?;
        self.consumed_bytes += skipped.size_bytes;
        self.read_offset = self.consumed_bytes;
        self.is_at_eof = false;
        self.set_buffered_length(0);
        Some(skipped)
    }

    fn set_buffered_length(&mut self, length: usize) {
        self.start = 0;
        self.lines_end = 0;
        self.end = length;
    }

    /// Determines `carriage_returns`, if the buffer has a CR or an LF at or after `offset`.
    fn classify_carriage_returns(&mut self, offset: usize) -> Result<(), TextError> {
        let pending = &self.buffer[offset..self.end];
        if memchr::memchr(b'\n', pending).is_some() {
            self.carriage_returns = CarriageReturns::Content;
        } else if memchr::memchr(b'\r', pending).is_some() {
            if !self.is_at_eof && contains_line_feed(self.source, self.size_bytes, self.codec)? {
                self.carriage_returns = CarriageReturns::Content;
            } else {
                self.carriage_returns = CarriageReturns::LineEndings;
                self.convert_carriage_returns(offset);
            }
        }
        Ok(())
    }

    fn convert_carriage_returns(&mut self, offset: usize) {
        for byte in &mut self.buffer[offset..self.end] {
            *byte = if *byte == b'\r' { b'\n' } else { *byte };
        }
    }

    fn fill_buffer(&mut self) -> io::Result<()> {
        let old_end = self.end;
        let requested_bytes = (self.buffer.len() - old_end).min(BUFFER_BYTES);
        let length = self.source.read_at_offset(&mut self.buffer[old_end..][..requested_bytes], self.read_offset)?;
        self.read_offset += length as u64;
        // A short read that reaches the known size saves the system call that would return 0.
        self.is_at_eof = length == 0 || length < requested_bytes && self.read_offset == self.size_bytes;
        self.end += length;
        self.decode_from(old_end);
        if self.has_cr_line_endings() {
            self.convert_carriage_returns(old_end);
        }
        Ok(())
    }

    /// Converts the buffered bytes from `offset` on to UTF-8.
    fn decode_from(&mut self, offset: usize) {
        let Some(decoder) = &mut self.decoder else { return };
        let mut text = String::new();
        self.decoded_cleanly &= decoder.decode(&self.buffer[offset..self.end], self.is_at_eof, &mut text);
        self.end = offset + text.len();
        self.buffer.resize(self.buffer.len().max(self.end), 0);
        self.buffer[offset..self.end].copy_from_slice(text.as_bytes());
    }
}

impl Drop for TextReader<'_> {
    fn drop(&mut self) {
        if self.buffer.len() == BUFFER_BYTES {
            SPARE_BUFFER.set(std::mem::take(&mut self.buffer));
        }
    }
}

/// Scans `source` up to its first LF. If it has none, its CRs are line endings.
pub fn contains_line_feed(source: &dyn ByteSource, size_bytes: u64, codec: Codec) -> Result<bool, TextError> {
    let mut reader = TextReader::new(source, size_bytes, codec)?;
    reader.keep_carriage_returns();
    loop {
        let (block, is_last) = reader.peek(0)?;
        let has_line_feed = memchr::memchr(b'\n', block).is_some();
        if has_line_feed || is_last {
            return Ok(has_line_feed);
        }
        let length = block.len();
        reader.advance(length);
    }
}
