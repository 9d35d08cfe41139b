//! Splits a byte stream into messages, one per line. Runs on the thread that reads the stream.

use std::collections::VecDeque;

use crate::error::{Error, ErrorKind};
use crate::protocol::MAX_MESSAGE_BYTES;
use crate::server::{IncomingMessage, Input};
use crate::text::strip_bom;

/// How much of each end of a rejected line is kept.
const REJECTED_END_BYTES: usize = 512;

#[derive(Default)]
pub struct LineDecoder {
    line: Vec<u8>,
    line_count: u64,
    /// The line exceeds the limit, so `line` contains only its two ends.
    is_oversized: bool,
}

impl LineDecoder {
    pub fn decode(&mut self, mut bytes: &[u8], inputs: &mut VecDeque<Input>) {
        while let Some(newline_index) = memchr::memchr(b'\n', bytes) {
            self.append_bytes(&bytes[..newline_index]);
            inputs.extend(self.finish_line());
            bytes = &bytes[newline_index + 1..];
        }
        self.append_bytes(bytes);
    }

    /// Handles the end of the stream. The last line needs no line ending.
    pub fn finish(&mut self, inputs: &mut VecDeque<Input>) {
        inputs.extend(self.finish_line());
        inputs.push_back(Input::End);
    }

    fn append_bytes(&mut self, bytes: &[u8]) {
        self.line.extend_from_slice(bytes);
        self.is_oversized |= self.line.len() - usize::from(self.line.ends_with(b"\r")) > MAX_MESSAGE_BYTES;
        if self.is_oversized {
            self.line.drain(REJECTED_END_BYTES..self.line.len() - REJECTED_END_BYTES);
        }
    }

    /// Returns `None` for a blank line.
    fn finish_line(&mut self) -> Option<Input> {
        self.line_count += 1;
        let line_number = Some(self.line_count);
        let line = std::mem::take(&mut self.line);
        let (line, error) = if std::mem::take(&mut self.is_oversized) {
            let message = "The line has more than 10 MiB, which is the limit for a message.";
            (line, Error::from_kind(ErrorKind::LimitExceeded, message))
        } else {
            match String::from_utf8(line) {
                Ok(mut text) => {
                    text.drain(..text.len() - strip_bom(&text).len());
                    if text.trim_start().is_empty() {
                        return None;
                    }
                    return Some(Input::Message(IncomingMessage {
                        line_number,
                        text: Ok(text.into()),
                        rejected_ends: None,
                    }));
                }
                Err(error) => (error.into_bytes(), Error::new("The line is not UTF-8. Save the input as UTF-8.")),
            }
        };
        let end_bytes = line.len().min(REJECTED_END_BYTES);
        let ends = [&line[..end_bytes], &line[line.len() - end_bytes..]];
        let rejected_ends = Some(Box::new(ends.map(|end| String::from_utf8_lossy(end).into_owned())));
        Some(Input::Message(IncomingMessage { line_number, text: Err(error), rejected_ends }))
    }
}
