//! Copies a file or a tree with its attributes, times, hard links and holes. It runs on pool threads.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{FileType, OFlags, Stat};

use super::attributes::{Attributes, copy_times};
use super::content::{find_data_range, is_sparse};
use super::tree::{self, Visit};
use super::{Dir, EntryRef, is_same_file, write};
use crate::bail;
use crate::cancel::CancellationToken;
use crate::error::{Error, IoContext};

/// The smallest hole that common file systems can store.
const HOLE_BYTES: usize = 4096;

#[derive(Clone, Copy)]
pub enum CopyMode<'a> {
    /// Skips pipes, sockets and devices.
    Copy,
    /// Like `Copy`, and replaces each symlink with the entry that the function returns for its path.
    FollowSymlinks(&'a dyn Fn(&Path) -> Result<EntryRef, Error>),
    /// The source will be removed, so an entry that cannot be copied is an error.
    Move,
}

/// What a copy could not reproduce.
#[derive(Default)]
pub struct CopyReport {
    /// Pipes, sockets and devices.
    pub skipped_count: usize,
    /// Entries that lost an ACL or a user attribute.
    pub lost_xattr_count: usize,
}

/// Copies `source` to `target`, which must not exist.
pub fn copy_tree(
    source: &EntryRef,
    target: &EntryRef,
    mode: CopyMode<'_>,
    cancel: &CancellationToken,
) -> Result<CopyReport, Error> {
    let mut copier =
        Copier { mode, cancel, ancestors: Vec::new(), linked_copies: HashMap::new(), report: CopyReport::default() };
    copier.copy(source, target)?;
    Ok(copier.report)
}

struct Copier<'a> {
    mode: CopyMode<'a>,
    cancel: &'a CancellationToken,
    /// The directories that are being copied, outermost first: the metadata of each source, and its copy.
    ancestors: Vec<(Stat, Arc<Dir>)>,
    /// The first copy of each file that has several hard links, by device and inode.
    linked_copies: HashMap<(u64, u64), PathBuf>,
    report: CopyReport,
}

impl Copier<'_> {
    fn copy(&mut self, source_root: &EntryRef, target_root: &EntryRef) -> Result<(), Error> {
        let root_depth = self.ancestors.len();
        tree::visit(source_root, |visit| {
            self.cancel.check()?;
            let source = visit.entry();
            let left_directory = if matches!(visit, Visit::Leave(_)) { self.ancestors.pop() } else { None };
            let target = match self.ancestors[root_depth..].last() {
                Some((_, parent)) => parent.entry(source.name()),
                None => target_root.clone(),
            };
            let result = match (visit, left_directory, self.mode) {
                (_, Some((stat, copy)), _) => self.finish_directory(source, &stat, &copy, &target),
                (Visit::Enter(_), ..) => self.enter_directory(source, &target),
                (Visit::Leaf(_, FileType::RegularFile), ..) => self.copy_file(source, &target),
                (Visit::Leaf(_, FileType::Symlink), _, CopyMode::FollowSymlinks(resolve)) => {
                    return self.copy(&resolve(&source.path())?, &target);
                }
                (Visit::Leaf(_, FileType::Symlink), ..) => copy_symlink(source, &target),
                _ if matches!(self.mode, CopyMode::Move) || self.ancestors.is_empty() => {
                    bail!(Unsupported, "Cannot copy {}: it is a pipe, socket or device.", source.path().display())
                }
                _ => {
                    self.report.skipped_count += 1;
                    Ok(())
                }
            };
            result.with_path_context("copy", source.path())
        })
    }

    fn enter_directory(&mut self, source: &EntryRef, target: &EntryRef) -> io::Result<()> {
        let stat = source.stat()?;
        for (ancestor, copy) in &self.ancestors {
            if is_same_file(ancestor, &stat) || copy.path() == source.path() {
                return Err(io::Error::other("a symlink leads back into a directory that is being copied"));
            }
        }
        write::create_directory(target, 0o700)?;
        self.ancestors.push((stat, target.open_directory()?));
        Ok(())
    }

    fn finish_directory(&mut self, source: &EntryRef, stat: &Stat, copy: &Dir, target: &EntryRef) -> io::Result<()> {
        self.set_attributes(&Attributes::read_entry(source, stat)?, copy)?;
        copy_times(stat, target)
    }

    fn copy_file(&mut self, source: &EntryRef, target: &EntryRef) -> io::Result<()> {
        let (file, stat) = source.open_file(OFlags::RDONLY)?;
        if stat.st_nlink > 1 {
            let first_copy = self.linked_copies.insert((stat.st_dev, stat.st_ino), target.path());
            // If the target's file system has no hard links, each name gets its own copy.
            if let Some(path) = first_copy
                && EntryRef::open_unchecked(&path).and_then(|first| write::create_hard_link(&first, target)).is_ok()
            {
                return Ok(());
            }
        }
        let copy = write::create_file(target, 0o600)?;
        copy_content(&file, &stat, &copy)?;
        self.set_attributes(&Attributes::read(&file, &stat)?, &copy)?;
        copy_times(&stat, target)
    }

    fn set_attributes(&mut self, attributes: &Attributes, copy: impl AsFd) -> io::Result<()> {
        if !attributes.apply_permitted(copy)? {
            self.report.lost_xattr_count += 1;
        }
        Ok(())
    }
}

fn copy_symlink(source: &EntryRef, target: &EntryRef) -> io::Result<()> {
    let stat = source.stat()?;
    write::create_symlink(target, &source.read_symlink_path()?)?;
    Attributes::from_stat(&stat).apply_to_symlink(target);
    copy_times(&stat, target)
}

/// Copies the content of `source`, whose metadata is `stat`, into the empty file `target`. Holes stay holes.
pub fn copy_content(mut source: &File, stat: &Stat, mut target: &File) -> io::Result<()> {
    if !is_sparse(stat) {
        source.rewind()?;
        return io::copy(&mut source, &mut target).map(drop);
    }
    let mut offset = 0;
    while let Some(range) = find_data_range(source, offset)? {
        source.seek(SeekFrom::Start(range.start))?;
        target.seek(SeekFrom::Start(range.start))?;
        io::copy(&mut source.take(range.end - range.start), &mut target)?;
        offset = range.end;
    }
    target.set_len(source.metadata()?.len())
}

/// Writes to an empty file, and leaves a hole for each block of zeros. [`Write::flush`] sets the final size.
pub struct SparseWriter<'a>(pub &'a File);

impl Write for SparseWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let is_zero = |block: &[u8]| block == [0; HOLE_BYTES];
        let starts_with_hole = bytes.get(..HOLE_BYTES).is_some_and(is_zero);
        let run = bytes.chunks(HOLE_BYTES).take_while(|block| is_zero(block) == starts_with_hole);
        let length = run.map(<[u8]>::len).sum();
        if starts_with_hole {
            self.0.seek_relative(length as i64)?;
        } else {
            self.0.write_all(&bytes[..length])?;
        }
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        let size = self.0.stream_position()?;
        self.0.set_len(size)
    }
}
