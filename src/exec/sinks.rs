//! The two destinations of a one-off command's output stream. Both use constant memory, and run on the command's
//! thread.

use std::collections::VecDeque;

use super::capture::OutputCapture;
use super::output_store::OutputStore;
use crate::text::ansi::PlainTextRenderer;
use crate::text::secrets::{Masker, Redactor};
use crate::text::{Codec, Decoder};

const HEAD_BYTES: usize = 10_240;
const TAIL_BYTES: usize = 40_960;

pub trait OutputSink {
    fn push(&mut self, bytes: &[u8]);
}

/// Keeps the start and the end of a stream, unmodified.
#[derive(Default)]
pub struct RawSink {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    total_bytes: u64,
}

impl OutputSink for RawSink {
    fn push(&mut self, bytes: &[u8]) {
        self.total_bytes += bytes.len() as u64;
        let (head_part, rest) = bytes.split_at(bytes.len().min(HEAD_BYTES - self.head.len()));
        let tail_part = &rest[rest.len().saturating_sub(TAIL_BYTES)..];
        self.head.extend_from_slice(head_part);
        self.tail.drain(..(self.tail.len() + tail_part.len()).saturating_sub(TAIL_BYTES));
        self.tail.extend(tail_part);
    }
}

impl RawSink {
    pub fn into_text(mut self) -> String {
        let tail = self.tail.make_contiguous();
        if self.total_bytes <= (HEAD_BYTES + TAIL_BYTES) as u64 {
            return String::from_utf8_lossy_owned([&self.head, &*tail].concat());
        }
        let partial_character_bytes = self.head.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        let head = &self.head[..HEAD_BYTES - partial_character_bytes];
        let tail = &tail[Codec::UTF_8.find_next_boundary(tail, 0)..];
        let omitted_bytes = self.total_bytes - (head.len() + tail.len()) as u64;
        let [head, tail] = [head, tail].map(String::from_utf8_lossy);
        format!("{head}\n... [{omitted_bytes} bytes of output omitted] ...\n{tail}")
    }
}

/// Renders a stream as plain text, and captures all of it.
pub struct RenderingSink {
    decoder: Decoder,
    renderer: PlainTextRenderer,
    /// Removing escape sequences can join the parts of a secret, so the rendered text is masked again.
    masker: Masker,
    capture: OutputCapture,
}

impl OutputSink for RenderingSink {
    fn push(&mut self, bytes: &[u8]) {
        self.process(bytes, false);
    }
}

impl RenderingSink {
    pub fn new(store: &'static OutputStore, redactor: &Redactor) -> Self {
        Self {
            decoder: Codec::UTF_8.decoder(),
            renderer: PlainTextRenderer::default(),
            masker: redactor.create_masker(),
            capture: OutputCapture::new(store),
        }
    }

    pub fn into_capture(mut self) -> OutputCapture {
        self.process(&[], true);
        self.capture
    }

    fn process(&mut self, bytes: &[u8], is_last: bool) {
        let [mut decoded, mut rendered, mut masked] = [const { String::new() }; 3];
        self.decoder.decode(bytes, is_last, &mut decoded);
        self.renderer.push(&decoded, &mut rendered);
        if is_last {
            self.renderer.flush_line(&mut rendered);
        }
        self.masker.push_text(&rendered, &mut masked);
        if is_last {
            self.masker.flush_text(&mut masked);
        }
        self.capture.push(&masked);
    }
}
