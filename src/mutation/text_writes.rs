//! `write_file` and `append_file`: the handlers that encode a text and write it. They run on the mutation thread.

use std::fs::File;

use super::{Content, MutationContext, MutationServices, Operation, open_writable_file, write_content};
use crate::bail;
use crate::cancel::CancellationToken;
use crate::error::{Error, ErrorKind, IoContext};
use crate::protocol::changes::{AppendFile, MutationResponse, WriteFile, WriteMode};
use crate::text::{ByteSource, Codec, LineEnding, TextError, TextReader, contains_line_feed, is_gzip_file, strip_bom};
use crate::util::format::format_count;
use crate::workspace::{CheckedPath, RequestContext};

/// How far back an append looks for the file's last line ending. A multiple of every code unit size.
const TAIL_WINDOW_BYTES: u64 = 64 << 10;

pub fn write_file(
    request: WriteFile,
    context: &RequestContext,
    services: &MutationServices,
) -> Result<MutationResponse, Error> {
    let context = &MutationContext::new(context, services)?;
    let path = context.scope.check(&request.path)?;
    let codec = select_write_codec(&path, request.encoding.as_deref())?;
    write_content(context, &path, encode_file(codec, &request.content)?, codec, request.mode, request.make_parents)
}

/// Returns the codec that `encoding` names. Without one, it is the codec that the BOM of the existing file names, or
/// else UTF-8.
pub(super) fn select_write_codec(path: &CheckedPath, encoding: Option<&str>) -> Result<Codec, Error> {
    let mut codec = Codec::UTF_8;
    // The write itself reports why the path cannot be opened.
    if let Ok((file, _)) = path.open_file() {
        reject_gzip_file(&file, path)?;
        codec = codec.for_file(&file.read_range(0, Codec::MAX_BOM_BYTES).with_path_context("read", path)?);
    }
    match encoding {
        None | Some("") => Ok(codec),
        Some(label) => Codec::from_label(label),
    }
}

/// `read_file` returns the text of such a file, and writing text back would leave it uncompressed under its name.
fn reject_gzip_file(file: &File, path: &CheckedPath) -> Result<(), Error> {
    if is_gzip_file(file, path.as_ref()) {
        bail!(
            "{path} is compressed with gzip, and text is written uncompressed. Use gzip in a command, or another `path`."
        );
    }
    Ok(())
}

/// Removes a BOM from the start of a file's text if `codec` writes one.
pub(super) fn strip_redundant_bom(codec: Codec, text: &str) -> &str {
    if codec.bom().is_empty() { text } else { strip_bom(text) }
}

fn encode_file(codec: Codec, text: &str) -> Result<Content<'_>, Error> {
    Ok(Content::Parts(vec![codec.bom().into(), codec.encode(strip_redundant_bom(codec, text))?]))
}

pub fn append_file(
    request: AppendFile,
    context: &RequestContext,
    services: &MutationServices,
) -> Result<MutationResponse, Error> {
    let context = &MutationContext::new(context, services)?;
    let path = context.scope.check(&request.path)?;
    let requested_codec = Codec::from_label(&request.encoding)?;
    let Some((file, stat)) = open_writable_file(&path)? else {
        if !request.create_if_missing {
            let message = format!("{path} does not exist. Set `create_if_missing` to create it.");
            return Err(Error::from_kind(ErrorKind::NotFound, message).with_missing_path(path));
        }
        let content = encode_file(requested_codec, &request.content)?;
        return write_content(context, &path, content, requested_codec, WriteMode::CreateOnly, true);
    };
    reject_gzip_file(&file, &path)?;
    let size_bytes = stat.st_size as u64;
    let codec = requested_codec.for_file(&file.read_range(0, Codec::MAX_BOM_BYTES).with_path_context("read", &path)?);
    let target = AppendTarget { file: &file, path: &path, size_bytes, codec, cancel: &context.cancel };
    let ending = target.check_and_find_ending(&request.content).map_err(|error| error.into_error(&path, size_bytes))?;
    let text = if ending == LineEnding::Lf { request.content.as_str().into() } else { ending.apply(&request.content) };
    let bytes = codec.encode(&text)?;
    let content = Content::from_slices(&[if size_bytes == 0 { codec.bom() } else { &[] }, &bytes]);
    let message = format!("Appended {} to {path}.", format_count(bytes.len(), "byte"));
    context.apply(Operation::Append { path, content, codec: requested_codec }.into(), message)
}

struct AppendTarget<'a> {
    file: &'a File,
    path: &'a CheckedPath,
    size_bytes: u64,
    codec: Codec,
    cancel: &'a CancellationToken,
}

impl AppendTarget<'_> {
    /// Rejects `text` if it would give the file two encodings. Returns the line ending for `text`.
    fn check_and_find_ending(&self, text: &str) -> Result<LineEnding, TextError> {
        let tail = self.read_tail()?;
        // ASCII has the same bytes in every encoding with 1-byte code units, so it can mix only with UTF-16 or UTF-32.
        let is_same_in_most_encodings = text.is_ascii() && self.codec.unit_bytes() == 1;
        let ends_in_wide_unit = tail.chars().rev().take(2).any(|character| character == '\0');
        if ends_in_wide_unit || !is_same_in_most_encodings && !self.is_in_requested_encoding()? {
            bail!(
                NotText,
                "{} is not {} text, so the append would mix two encodings. Set `encoding` to the file's encoding, or \
                 use a command.",
                self.path,
                self.codec
            );
        }
        if let Some(ending) = LineEnding::find_last(tail.as_bytes()) {
            return Ok(ending);
        }
        if tail.contains('\r') && !contains_line_feed(self.file, self.size_bytes, self.codec)? {
            return Ok(LineEnding::Cr);
        }
        Ok(LineEnding::Lf)
    }

    fn read_tail(&self) -> Result<String, TextError> {
        let offset = self.size_bytes.saturating_sub(TAIL_WINDOW_BYTES);
        let window = self.file.read_range(offset, (self.size_bytes - offset) as usize)?;
        let start = if offset > 0 { self.codec.find_next_boundary(&window, 1) } else { 0 };
        let mut tail = String::new();
        self.codec.decoder().decode(&window[start..], true, &mut tail);
        Ok(tail)
    }

    fn is_in_requested_encoding(&self) -> Result<bool, TextError> {
        let codec = self.codec;
        // These encodings decode almost any bytes. Valid UTF-8 is far stronger evidence.
        let is_wide = codec.unit_bytes() > 1;
        if self.size_bytes > 0
            && codec.bom().is_empty()
            && (is_wide || codec.is_single_byte())
            && let Some(summary) = self.scan(Codec::UTF_8)?
            && !summary.has_nul
            && (if is_wide { summary.has_line_feed || summary.is_ascii } else { !summary.is_ascii })
        {
            return Ok(false);
        }
        Ok(self.scan(codec)?.is_some())
    }

    /// Returns `None` if the file does not decode in `codec`.
    fn scan(&self, codec: Codec) -> Result<Option<TextSummary>, TextError> {
        let mut reader = TextReader::new(self.file, self.size_bytes, codec)?;
        reader.keep_carriage_returns();
        let mut summary = TextSummary { is_ascii: true, has_nul: false, has_line_feed: false };
        loop {
            self.cancel.check()?;
            let (block, is_last) = reader.peek(0)?;
            let is_valid = simdutf8::basic::from_utf8(block).is_ok();
            summary.is_ascii = summary.is_ascii && block.is_ascii();
            summary.has_nul |= memchr::memchr(0, block).is_some();
            summary.has_line_feed |= memchr::memchr(b'\n', block).is_some();
            let length = block.len();
            reader.advance(length);
            if !is_valid || !reader.decoded_cleanly() {
                return Ok(None);
            }
            if is_last {
                return Ok(Some(summary));
            }
        }
    }
}

struct TextSummary {
    is_ascii: bool,
    has_nul: bool,
    has_line_feed: bool,
}
