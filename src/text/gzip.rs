//! Reads a gzip file as its decompressed bytes, in constant memory. Runs on the pool thread of the request.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use flate2::read::MultiGzDecoder;

use super::ByteSource;
use crate::error::{Error, ErrorKind};

const MAGIC: [u8; 2] = [0x1f, 0x8b];
const MAX_DECOMPRESSED_BYTES: u64 = 1 << 30;

/// Returns whether `path` ends in `.gz` and `file` starts with the gzip signature.
pub fn is_gzip_file(file: &File, path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"))
        && file.read_range(0, MAGIC.len()).is_ok_and(|bytes| bytes == MAGIC)
}

/// Sequential reads continue the decompression. A read at an earlier offset restarts it.
pub(super) struct GzipSource {
    file: Rc<File>,
    path: PathBuf,
    stream: RefCell<Option<GzipStream>>,
}

struct GzipStream {
    decoder: MultiGzDecoder<SharedFile>,
    offset: u64,
}

struct SharedFile(Rc<File>);

impl Read for SharedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(buffer)
    }
}

impl GzipSource {
    pub fn new(file: File, path: &Path) -> Self {
        Self { file: Rc::new(file), path: path.to_owned(), stream: RefCell::new(None) }
    }

    /// Returns up to one byte beyond the limit, so that the caller can detect the excess.
    fn decompress_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<(usize, u64)> {
        let mut slot = self.stream.borrow_mut();
        let stream = match &mut *slot {
            Some(stream) if stream.offset <= offset => stream,
            slot => {
                (&*self.file).rewind()?;
                slot.insert(GzipStream { decoder: MultiGzDecoder::new(SharedFile(self.file.clone())), offset: 0 })
            }
        };
        let skipped_bytes = offset.min(MAX_DECOMPRESSED_BYTES + 1).saturating_sub(stream.offset);
        stream.offset += io::copy(&mut (&mut stream.decoder).take(skipped_bytes), &mut io::sink())?;
        let length = stream.decoder.read(buffer)?;
        stream.offset += length as u64;
        Ok((length, stream.offset))
    }
}

impl ByteSource for GzipSource {
    fn read_at_offset(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let path = self.path.display();
        let error = match self.decompress_at(buffer, offset) {
            Ok((length, ..=MAX_DECOMPRESSED_BYTES)) => return Ok(length),
            Ok(_) => Error::from_kind(
                ErrorKind::LimitExceeded,
                format!("{path} decompresses to more than the limit of 1 GiB. Use zcat or zgrep in a command."),
            ),
            Err(error) if error.raw_os_error().is_some() => return Err(error),
            Err(error) => Error::new(format!(
                "Cannot decompress {path}: its gzip data is truncated or corrupt ({error}). Use zcat in a command to \
                 read the intact part."
            )),
        };
        Err(io::Error::other(error))
    }
}
