//! The handlers that read without searching: `read_file` in its six modes, `stat_file` and `list_dir`. They run on
//! the file pool.

mod chunk;
mod excerpt;
mod forward;
mod image;
mod list;
mod tail;

use std::io;

pub use image::{Image, read_image};
use kiwi_threads::PoolHandle;
pub use list::{list_dir, stat_file};

use crate::bail;
use crate::error::{Error, ErrorDetail, ErrorKind};
use crate::protocol::reads::{FileText, Limit, ReadFile, ReadMode, View};
use crate::search::grep;
use crate::text::{Codec, FileContent, ScanLimits, TextError, TextReader};
use crate::workspace::RequestContext;

const DEFAULT_MAX_CHARS: u64 = 200_000;
const MAX_CHARS_LIMIT: u64 = 1_000_000;
/// A file in `/proc` or `/sys` reports a size of 0 or one page, whatever its content.
const MAX_UNRELIABLE_SIZE_BYTES: u64 = 4096;
/// The subject of the error that an exhausted memory budget causes.
const MEMORY_PURPOSE: &str = "Reading with this `max_chars`";

/// One `read_file` request and its open file.
struct ReadOperation<'a> {
    request: &'a ReadFile,
    content: &'a FileContent,
    codec: Codec,
    max_chars: usize,
    max_payload_bytes: usize,
    pool: &'a PoolHandle,
}

/// The content that a mode returns, and the limit that truncated it.
type ViewResult = Result<(View, Option<Limit>), TextError>;

pub fn read_file(request: ReadFile, context: &RequestContext) -> Result<FileText, Error> {
    let path = context.scope.check_readable(&request.path)?;
    let requested_codec = Codec::from_label(&request.encoding)?;
    let (file, stat) = path.open_file()?;
    let size_bytes = stat.st_size as u64;
    if request.mode == ReadMode::Full
        && let Some(max_bytes_limit) = request.max_bytes_limit
        && size_bytes > max_bytes_limit
    {
        let message = format!(
            "{path} has {size_bytes} bytes, more than `max_bytes_limit` ({max_bytes_limit}). Set `mode` to range, head \
             or tail."
        );
        let detail = ErrorDetail::OverByteLimit { path: path.to_string(), size_bytes, max_bytes_limit };
        return Err(Error::from_kind(ErrorKind::LimitExceeded, message).with_detail(detail));
    }
    let content = FileContent::new(file, size_bytes, path.as_ref());
    let add_path = |error: TextError| error.into_error(&path, size_bytes);
    let reader = TextReader::new(&*content.source, content.size_bytes, requested_codec)
        .map_err(|error| add_path(error.into()))?;
    let codec = reader.codec();
    let max_chars = if request.max_chars == 0 { DEFAULT_MAX_CHARS } else { request.max_chars.min(MAX_CHARS_LIMIT) };
    let operation = ReadOperation {
        request: &request,
        content: &content,
        codec,
        max_chars: max_chars as usize,
        max_payload_bytes: context.get_max_payload_bytes(),
        pool: &context.pool,
    };
    let result = match request.mode {
        ReadMode::Full => operation.read_full(reader),
        ReadMode::Range => operation.read_range(reader),
        ReadMode::Head => operation.read_head(reader),
        ReadMode::Tail => operation.read_tail(reader),
        ReadMode::Chunk => operation.read_chunk(),
        ReadMode::Grep => grep(&request, reader, operation.get_scan_limits(), operation.max_chars, context),
    };
    let (view, limit) = result.map_err(add_path)?;
    Ok(FileText {
        path: path.to_string(),
        encoding: if codec.has_scheme_of(requested_codec) { request.encoding.clone() } else { codec.to_string() },
        mode: request.mode,
        is_binary: false,
        size_bytes,
        truncated: limit.is_some(),
        truncation_reason: limit,
        view,
    })
}

impl ReadOperation<'_> {
    fn get_scan_limits(&self) -> ScanLimits {
        let has_line_limit = matches!(self.request.mode, ReadMode::Range | ReadMode::Grep);
        let lines = if has_line_limit { self.request.max_lines_limit } else { None };
        ScanLimits { bytes: self.request.max_bytes_limit, lines }
    }

    fn require_num_lines(&self) -> Result<u64, Error> {
        match self.request.num_lines {
            Some(line_count @ 1..) => Ok(line_count),
            _ => bail!("The modes head and tail need `num_lines`. Set it to 1 or more."),
        }
    }

    /// Returns the size of the content, by reading it if the reported size is unknown or unreliable.
    fn measure_size(&self) -> io::Result<u64> {
        if self.content.size_bytes > MAX_UNRELIABLE_SIZE_BYTES {
            return Ok(self.content.size_bytes);
        }
        let mut buffer = [0; 32 << 10];
        let mut size_bytes = 0;
        loop {
            match self.content.source.read_at_offset(&mut buffer, size_bytes)? {
                0 => return Ok(size_bytes),
                length => size_bytes += length as u64,
            }
        }
    }
}
