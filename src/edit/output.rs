//! Buffers and encodes the text that an edit produces. Runs on the mutation thread.

use super::Layout;
use crate::error::Error;
use crate::text::{Codec, Encoder};

const BUFFER_BYTES: usize = 128 << 10;

/// Receives the bytes of a new file, in order.
pub type ByteSink<'s> = &'s mut dyn FnMut(&[u8]) -> Result<(), Error>;

pub(super) struct TextOutput<'s> {
    sink: ByteSink<'s>,
    /// `None` for UTF-8.
    encoder: Option<Encoder>,
    converts_cr: bool,
    buffer: Vec<u8>,
}

impl<'s> TextOutput<'s> {
    /// Writes the BOM of `layout.codec`.
    pub fn start(layout: Layout, sink: ByteSink<'s>) -> Result<Self, Error> {
        sink(layout.codec.bom())?;
        let encoder = (!layout.codec.is_utf_8()).then(|| layout.codec.encoder());
        Ok(Self { sink, encoder, converts_cr: layout.converts_cr, buffer: Vec::new() })
    }

    /// `text` is UTF-8, and ends at a character boundary.
    pub fn write(&mut self, text: &[u8]) -> Result<(), Error> {
        if text.len() >= BUFFER_BYTES / 2 && self.encoder.is_none() && !self.converts_cr {
            self.flush(false)?;
            return (self.sink)(text);
        }
        self.buffer.extend_from_slice(text);
        if self.buffer.len() >= BUFFER_BYTES {
            self.flush(false)?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<(), Error> {
        self.flush(true)
    }

    fn flush(&mut self, is_last: bool) -> Result<(), Error> {
        if self.converts_cr {
            convert_line_feeds(&mut self.buffer);
        }
        match &mut self.encoder {
            None => (self.sink)(&self.buffer)?,
            Some(encoder) => {
                let text = Codec::UTF_8.decode(&self.buffer);
                let text = text.unwrap_or_else(|_| String::from_utf8_lossy(&self.buffer));
                (self.sink)(&encoder.encode(&text, is_last)?)?;
            }
        }
        self.buffer.clear();
        Ok(())
    }
}

/// Replaces each LF with CR.
pub(super) fn convert_line_feeds(bytes: &mut [u8]) {
    for byte in bytes {
        *byte = if *byte == b'\n' { b'\r' } else { *byte };
    }
}
