//! Writes a new file or symlink under a temporary name, with its final attributes. It runs on the mutation thread.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, Stat};
use rustix::io::Errno;

use super::observer::Effect;
use super::plan::{AttributeSource, FileWrite, SavedAttributes};
use super::resolve::Target;
use super::transaction::{Transaction, build_temporary_name, requires_in_place_write};
use crate::error::{Error, IoContext};
use crate::fs::attributes::Attributes;
use crate::fs::copy::SparseWriter;
use crate::fs::{EntryRef, is_regular_file, write};

pub fn stage_file(
    transaction: &mut Transaction<'_>,
    target: &Target,
    file_write: &FileWrite<'_>,
) -> Result<Effect, Error> {
    let saved = if let AttributeSource::Saved(saved) = &file_write.attributes { Some(saved) } else { None };
    let rewrites_existing = match &file_write.attributes {
        AttributeSource::ReplacedFile => true,
        AttributeSource::OtherFile(_) => false,
        AttributeSource::Saved(saved) => saved.keeps_hard_links,
    };
    if let Some((entry, stat)) = &target.existing
        && is_regular_file(stat)
        && rewrites_existing
    {
        let mode = saved.map_or(stat.st_mode & 0o7777, |saved| saved.attributes.mode);
        return stage_rewrite(
            transaction,
            entry,
            stat,
            file_write,
            set_executable_bits(mode, file_write.is_executable),
        );
    }

    let attributes = match &file_write.attributes {
        AttributeSource::ReplacedFile => None,
        AttributeSource::OtherFile(source) => {
            let (file, stat) = source.open_file()?;
            Some(Attributes::read(file, &stat).with_path_context("read", source)?)
        }
        AttributeSource::Saved(saved) => Some(saved.attributes.clone()),
    };
    let path = &target.path;
    let staged = transaction.allocate_temporary(&target.stable_ancestor)?;
    let initial_mode = if attributes.is_some() { 0o600 } else { set_executable_bits(0o666, file_write.is_executable) };
    let file = write::create_file(&staged, initial_mode).with_path_context("write", path)?;
    write_content(&file, file_write)?;
    if let Some(mut attributes) = attributes {
        attributes.mode = set_executable_bits(attributes.mode, file_write.is_executable);
        attributes.apply_permitted(&file).with_path_context("write", path)?;
    }
    if let Some(time) = saved.and_then(|saved| saved.modified_at) {
        time.apply(&staged).with_path_context("write", path)?;
    }
    Ok(Effect::Install { staged: staged.path() })
}

/// Stages new content for the regular file `entry`, and decides whether a rename can replace that file.
fn stage_rewrite(
    transaction: &mut Transaction<'_>,
    entry: &EntryRef,
    stat: &Stat,
    file_write: &FileWrite<'_>,
    mode: u32,
) -> Result<Effect, Error> {
    let (staged, file) = transaction.create_private_temporary(entry, &build_temporary_name())?;
    write_content(&file, file_write)?;
    // The sandbox grants access to an allowed file by its inode, so a rename would revoke that in open sessions.
    let is_allowed_root = transaction.request.scope.allowed().contains(&entry.path());
    let mut is_in_place = stat.st_nlink > 1 || is_allowed_root || staged.directory().path() != entry.directory().path();
    if !is_in_place && let Err(error) = copy_attributes(entry, mode, &file) {
        if !requires_in_place_write(Errno::from_io_error(&error)) {
            return Err(error).with_path_context("write", entry.path());
        }
        // The staged file must stay readable for the write in place.
        let _ = rustix::fs::fchmod(&file, Mode::RUSR | Mode::WUSR);
        is_in_place = true;
    }
    Ok(Effect::Rewrite { staged: staged.path(), mode, is_in_place })
}

fn copy_attributes(source: &EntryRef, mode: u32, staged: &File) -> io::Result<()> {
    let (file, stat) = source.open_file(OFlags::RDONLY)?;
    let mut attributes = Attributes::read(file, &stat)?;
    attributes.mode = mode;
    attributes.apply_exactly(staged)
}

fn write_content(mut file: &File, file_write: &FileWrite<'_>) -> Result<(), Error> {
    let path = file_write.path.as_ref();
    match &file_write.attributes {
        AttributeSource::Saved(saved) if saved.is_sparse => file_write.content.write_to(&mut SparseWriter(file), path),
        _ => file_write.content.write_to(&mut file, path),
    }
}

pub fn stage_symlink(
    transaction: &mut Transaction<'_>,
    target: &Target,
    symlink_target: &Path,
    saved: Option<&SavedAttributes>,
) -> Result<PathBuf, Error> {
    let staged = transaction.allocate_temporary(&target.stable_ancestor)?;
    write::create_symlink(&staged, symlink_target).with_path_context("create", &target.path)?;
    if let Some(saved) = saved {
        saved.attributes.apply_to_symlink(&staged);
        if let Some(time) = saved.modified_at {
            time.apply(&staged).with_path_context("create", &target.path)?;
        }
    }
    Ok(staged.path())
}

/// Returns `mode` with the execute bits set wherever the read bits are, or cleared. A mode whose owner bit already
/// agrees with `is_executable` is unchanged.
pub fn set_executable_bits(mode: u32, is_executable: Option<bool>) -> u32 {
    match is_executable {
        Some(true) if mode & 0o100 == 0 => mode | 0o100 | (mode & 0o044) >> 2,
        Some(false) if mode & 0o100 != 0 => mode & !0o111,
        _ => mode,
    }
}
