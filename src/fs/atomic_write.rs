//! Replaces an entry so that its previous version can be restored. It runs on pool threads.

use std::fs::File;
use std::io::{self, Seek};

use rustix::fs::{Mode, OFlags, RenameFlags};

use super::content::{read_range, visit_blocks};
use super::{EntryRef, is_directory, write};

/// Renames `source` over the existing `target`, whose previous version becomes `backup`. If neither is a directory,
/// and the file system has hard links, `target` exists at every instant.
pub fn replace_with_backup(source: &EntryRef, target: &EntryRef, backup: &EntryRef) -> io::Result<()> {
    if !is_directory(&source.stat()?) && write::create_hard_link(target, backup).is_ok() {
        return write::rename(source, target);
    }
    write::rename(target, backup)?;
    write::rename_no_replace(source, target)
}

/// Exchanges two entries atomically. Returns `false` if the kernel or the file system cannot.
pub fn try_exchange(source: &EntryRef, target: &EntryRef) -> io::Result<bool> {
    write::try_rename_with(source, target, RenameFlags::EXCHANGE)
}

/// Writes the content of `source` over that of `target`, sets `mode`, and flushes. It is for a file that a rename would
/// separate from its other hard links, its mount or its owner.
pub fn overwrite_in_place(target: &EntryRef, mut source: &File, mode: u32) -> io::Result<()> {
    let (mut file, _) = write::open_file(target, OFlags::WRONLY)?;
    source.rewind()?;
    let size = io::copy(&mut source, &mut file)?;
    file.set_len(size)?;
    // A write clears the set-user-id bit, and only the owner may set it again.
    let _ = rustix::fs::fchmod(&file, Mode::from(mode));
    file.sync_all()
}

/// Returns whether an interrupted [`overwrite_in_place`] between the two `versions` explains the content of `file`:
/// its size is between theirs, and each byte is that of one version.
pub fn is_partial_overwrite(file: &File, versions: [&File; 2]) -> io::Result<bool> {
    let size = file.metadata()?.len();
    let sizes = [versions[0].metadata()?.len(), versions[1].metadata()?.len()];
    if size < sizes[0].min(sizes[1]) || size > sizes[0].max(sizes[1]) {
        return Ok(false);
    }
    visit_blocks(file, 0..size, |block, offset| {
        let end = offset + block.len() as u64;
        let read_version = |index: usize| read_range(versions[index], offset.min(sizes[index]), end.min(sizes[index]));
        let (first, second) = (read_version(0)?, read_version(1)?);
        let is_explained = |(index, byte)| first.get(index) == Some(byte) || second.get(index) == Some(byte);
        Ok(block == first || block == second || block.iter().enumerate().all(is_explained))
    })
}
