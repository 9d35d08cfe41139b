//! The bytes that a reader decodes: a file, a decompressed file or a buffer. Used on pool threads.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::TextError;
use super::gzip::{GzipSource, is_gzip_file};

const BLOCK_BYTES: usize = 128 << 10;

/// Bytes that can be read at any offset.
pub trait ByteSource {
    /// Like `pread`: returns 0 only at the end.
    fn read_at_offset(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;

    /// Returns the file that stores the bytes as they are, if there is one.
    fn as_file(&self) -> Option<&File> {
        None
    }

    /// Reads `length` bytes from `offset`, or fewer at the end.
    fn read_range(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let mut filled = 0;
        while filled < length {
            match self.read_at_offset(&mut bytes[filled..], offset + filled as u64)? {
                0 => break,
                count => filled += count,
            }
        }
        bytes.truncate(filled);
        Ok(bytes)
    }
}

impl dyn ByteSource + '_ {
    /// Passes the bytes of `range` to `visit`, in blocks.
    pub fn visit_blocks(
        &self,
        range: Range<u64>,
        mut visit: impl FnMut(&[u8]) -> Result<(), TextError>,
    ) -> Result<(), TextError> {
        for offset in range.clone().step_by(BLOCK_BYTES) {
            visit(&self.read_range(offset, BLOCK_BYTES.min((range.end - offset) as usize))?)?;
        }
        Ok(())
    }
}

impl ByteSource for File {
    fn read_at_offset(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.read_at(buffer, offset)
    }

    fn as_file(&self) -> Option<&File> {
        Some(self)
    }
}

impl ByteSource for Vec<u8> {
    fn read_at_offset(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        io::Read::read(&mut self.get(offset as usize..).unwrap_or_default(), buffer)
    }
}

/// The content of the one file that a read or a search names. A `.gz` file is decompressed.
pub struct FileContent {
    pub source: Box<dyn ByteSource>,
    /// 0 if the size is unknown.
    pub size_bytes: u64,
    pub is_decompressed: bool,
}

impl FileContent {
    pub fn new(file: File, size_bytes: u64, path: &Path) -> Self {
        if is_gzip_file(&file, path) {
            return Self { source: Box::new(GzipSource::new(file, path)), size_bytes: 0, is_decompressed: true };
        }
        Self { source: Box::new(file), size_bytes, is_decompressed: false }
    }
}
