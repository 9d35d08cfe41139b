//! Reads and compares the content of open files, by offset. It runs on pool threads.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{SeekFrom, Stat};
use rustix::io::Errno;

const BLOCK_BYTES: u64 = 128 << 10;

/// Reads the bytes from offset `start` to offset `end`. Fails if the file is shorter.
pub fn read_range(file: &File, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (end - start) as usize];
    file.read_exact_at(&mut bytes, start)?;
    Ok(bytes)
}

/// Calls `visitor` with consecutive blocks of `range` and their offsets, until it returns `false`. Returns whether it
/// accepted all blocks. Fails if the file is shorter than `range`.
pub fn visit_blocks(
    file: &File,
    range: Range<u64>,
    mut visitor: impl FnMut(&[u8], u64) -> io::Result<bool>,
) -> io::Result<bool> {
    let mut buffer = vec![0; (range.end - range.start).min(BLOCK_BYTES) as usize];
    for offset in range.clone().step_by(BLOCK_BYTES as usize) {
        let block = &mut buffer[..(range.end - offset).min(BLOCK_BYTES) as usize];
        file.read_exact_at(block, offset)?;
        if !visitor(block, offset)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Returns the number of bytes that the file occupies on disk, at most its size.
pub fn get_allocated_bytes(stat: &Stat) -> u64 {
    (stat.st_blocks as u64 * 512).min(stat.st_size as u64)
}

/// Returns whether the file may have holes.
pub fn is_sparse(stat: &Stat) -> bool {
    get_allocated_bytes(stat) < stat.st_size as u64
}

/// Returns the first range at or after `offset` that is not a hole, or `None` if there is none. It moves the file's
/// position.
pub fn find_data_range(file: &File, offset: u64) -> io::Result<Option<Range<u64>>> {
    match rustix::fs::seek(file, SeekFrom::Data(offset)) {
        Ok(start) => Ok(Some(start..rustix::fs::seek(file, SeekFrom::Hole(start))?)),
        Err(Errno::NXIO) => Ok(None),
        // The file system does not report holes.
        Err(Errno::INVAL) => Ok(Some(offset..file.metadata()?.len()).filter(|range| !range.is_empty())),
        Err(errno) => Err(errno.into()),
    }
}
