//! Reads and decodes one source file. Runs on any pool thread.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::Stat;

use crate::error::{Error, ErrorDetail, ErrorKind, IoContext};
use crate::text::{Codec, TextError, normalize_line_endings};
use crate::workspace::CheckedPath;

const MAX_SOURCE_BYTES: u64 = 2_000_000;

pub struct Source {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
}

impl Source {
    pub fn open(path: &CheckedPath) -> Result<Self, Error> {
        Self::read(path.open_file()?, path.as_ref().to_owned())
    }

    pub fn read((file, stat): (File, Stat), path: PathBuf) -> Result<Self, Error> {
        let size_bytes = stat.st_size as u64;
        let mut bytes = Vec::new();
        if size_bytes <= MAX_SOURCE_BYTES {
            bytes.reserve_exact(size_bytes as usize + 1);
            file.take(MAX_SOURCE_BYTES + 1).read_to_end(&mut bytes).with_path_context("read", &path)?;
        }
        if size_bytes.max(bytes.len() as u64) > MAX_SOURCE_BYTES {
            let path = display_path(&path);
            let message = format!(
                "{path} is over {MAX_SOURCE_BYTES} bytes, too large to analyze. Search it, or read it in ranges."
            );
            let detail = ErrorDetail::OverByteLimit { path, size_bytes, max_bytes_limit: MAX_SOURCE_BYTES };
            return Err(Error::from_kind(ErrorKind::LimitExceeded, message).with_detail(detail));
        }
        Ok(Self { path, bytes })
    }

    pub fn is_too_large(stat: &Stat) -> bool {
        stat.st_size as u64 > MAX_SOURCE_BYTES
    }

    pub fn decode(&self) -> Result<Cow<'_, str>, Error> {
        decode_source(&self.path, &self.bytes)
    }
}

/// Returns the text of `bytes` with LF after every line. Bytes that do not decode become U+FFFD, so that one invalid
/// byte in a comment does not hide the file's code.
pub fn decode_source<'b>(path: &Path, bytes: &'b [u8]) -> Result<Cow<'b, str>, Error> {
    let codec = Codec::UTF_8.for_file(bytes);
    let content = &bytes[codec.bom().len()..];
    let text = codec.decode(content).unwrap_or_else(|_| {
        let mut lossy_text = String::new();
        codec.decoder().decode(content, true, &mut lossy_text);
        lossy_text.into()
    });
    if text.contains('\0') {
        return Err(TextError::HasNul.into_error(path.display(), bytes.len() as u64));
    }
    let mut text = normalize_line_endings(text);
    if !text.is_empty() && !text.ends_with('\n') {
        text.to_mut().push('\n');
    }
    Ok(text)
}

/// Formats a path for a response.
pub fn display_path(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

/// Reads enough of `file` for a shebang line, without changing its offset.
pub fn read_head(file: &File, path: &Path) -> Result<Vec<u8>, Error> {
    const MAX_SHEBANG_BYTES: usize = 256;
    let mut head = vec![0; MAX_SHEBANG_BYTES];
    let length = file.read_at(&mut head, 0).with_path_context("read", path)?;
    head.truncate(length);
    Ok(head)
}
