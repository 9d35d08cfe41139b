//! File content of any size, as objects. The caller holds the store's lock.
//!
//! Content of at most one chunk is one object. Longer content is an object that lists the digests of its chunks, so
//! memory use is bounded, and a file that grows shares its earlier chunks with its previous version.

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::objects::{Digest, ObjectStore};
use crate::bail;
use crate::error::{Error, IoContext};
use crate::fs::content::{find_data_range, read_range};

const CHUNK_BYTES: u64 = 256 << 10;
/// Only a sparse file can be this large and still fit into a store. Its list of chunks has 16 MiB.
const MAX_BLOB_BYTES: u64 = 256 << 30;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
pub struct Blob {
    pub digest: Digest,
    pub size: u64,
}

/// Returns the digest of an object, and may store the object.
pub type ObjectSink<'a> = dyn FnMut(&[u8]) -> Result<Digest, Error> + 'a;

/// The [`ObjectSink`] that stores nothing.
pub fn hash_only(bytes: &[u8]) -> Result<Digest, Error> {
    Ok(Digest::compute(bytes))
}

impl Blob {
    /// Passes `range` of `file` to `sink`. Errors name `path`.
    pub fn from_file(file: &File, range: Range<u64>, path: &Path, sink: &mut ObjectSink<'_>) -> Result<Self, Error> {
        let size = range.end - range.start;
        if size > MAX_BLOB_BYTES {
            bail!(LimitExceeded, "{} has {size} bytes, and undo covers files of at most 256 GiB.", path.display());
        }
        if size <= CHUNK_BYTES {
            let bytes = read_range(file, range.start, range.end).with_path_context("read", path)?;
            return Ok(Self { digest: sink(&bytes)?, size });
        }
        let mut chunk_list = Vec::new();
        let mut data_range = 0..0;
        let mut hole_digest = None;
        for start in range.clone().step_by(CHUNK_BYTES as usize) {
            let end = range.end.min(start + CHUNK_BYTES);
            if data_range.end <= start {
                let next_range = find_data_range(file, start).with_path_context("read", path)?;
                data_range = next_range.unwrap_or(u64::MAX..u64::MAX);
            }
            let is_hole = data_range.start >= start + CHUNK_BYTES && end < range.end;
            let digest = match hole_digest {
                Some(digest) if is_hole => digest,
                _ => sink(&read_range(file, start, end).with_path_context("read", path)?)?,
            };
            if is_hole {
                hole_digest = Some(digest);
            }
            chunk_list.extend(digest.0);
        }
        Ok(Self { digest: sink(&chunk_list)?, size })
    }

    pub fn matches(self, bytes: &[u8]) -> bool {
        Self::from_bytes(bytes, &mut hash_only).is_ok_and(|blob| blob == self)
    }

    pub fn from_bytes(bytes: &[u8], sink: &mut ObjectSink<'_>) -> Result<Self, Error> {
        let size = bytes.len() as u64;
        if size <= CHUNK_BYTES {
            return Ok(Self { digest: sink(bytes)?, size });
        }
        let mut chunk_list = Vec::new();
        for chunk in bytes.chunks(CHUNK_BYTES as usize) {
            chunk_list.extend(sink(chunk)?.0);
        }
        Ok(Self { digest: sink(&chunk_list)?, size })
    }
}

impl ObjectStore {
    /// Writes the content of `blob` to `output`. Errors of `output` name `path`.
    pub fn write_blob(&mut self, blob: Blob, output: &mut dyn Write, path: &Path) -> Result<(), Error> {
        let mut previous: Option<(Digest, Vec<u8>)> = None;
        for digest in self.list_chunks(blob)? {
            // The chunks of a hole are all equal.
            let chunk = match previous {
                Some((previous_digest, chunk)) if previous_digest == digest => chunk,
                _ => self.get(digest)?,
            };
            output.write_all(&chunk).with_path_context("restore", path)?;
            previous = Some((digest, chunk));
        }
        Ok(())
    }

    pub fn read_blob(&mut self, blob: Blob) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        for digest in self.list_chunks(blob)? {
            bytes.extend(self.get(digest)?);
        }
        Ok(bytes)
    }

    pub fn contains_blob(&mut self, blob: Blob) -> bool {
        self.list_chunks(blob).is_ok_and(|chunks| chunks.into_iter().all(|digest| self.contains(digest)))
    }

    pub fn list_objects(&mut self, blob: Blob) -> Result<HashSet<Digest>, Error> {
        Ok(self.list_chunks(blob)?.into_iter().chain([blob.digest]).collect())
    }

    fn list_chunks(&mut self, blob: Blob) -> Result<Vec<Digest>, Error> {
        if blob.size <= CHUNK_BYTES {
            return Ok(vec![blob.digest]);
        }
        Ok(self.get(blob.digest)?.as_chunks().0.iter().copied().map(Digest).collect())
    }
}
