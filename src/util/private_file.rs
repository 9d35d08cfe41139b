//! Writes the runtime's own files, which only the user can read.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use super::ids::random_name;

/// Creates a directory and its missing parents with mode 0700.
pub fn create_private_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Opens for writing, and creates with mode 0600.
pub fn private_file_options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(false).mode(0o600);
    options
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flush {
    ToDisk,
    No,
}

/// Replaces one of the runtime's own files atomically, with mode 0600 from the start.
pub fn replace_private_file(path: &Path, content: &[u8], flush: Flush) -> io::Result<()> {
    write_and_commit(path, content, flush, |temp_path| fs::rename(temp_path, path))?;
    if flush == Flush::ToDisk
        && let Some(parent) = path.parent()
    {
        // Makes the rename durable. The file is replaced already, and some file systems cannot sync a directory.
        let _ = fs::File::open(parent).and_then(|directory| directory.sync_all());
    }
    Ok(())
}

/// Like [`replace_private_file`], but fails with `AlreadyExists` if another process created the file first.
pub fn create_private_file(path: &Path, content: &[u8]) -> io::Result<()> {
    write_and_commit(path, content, Flush::No, |temp_path| {
        fs::hard_link(temp_path, path).and_then(|()| fs::remove_file(temp_path))
    })
}

fn write_and_commit(
    path: &Path,
    content: &[u8],
    flush: Flush,
    commit: impl FnOnce(&Path) -> io::Result<()>,
) -> io::Result<()> {
    let temp_path = path.with_file_name(format!(".{}.tmp", random_name()));
    let mut file = private_file_options().create_new(true).open(&temp_path)?;
    file.write_all(content)
        .and_then(|()| if flush == Flush::ToDisk { file.sync_all() } else { Ok(()) })
        .and_then(|()| commit(&temp_path))
        .inspect_err(|_| _ = fs::remove_file(&temp_path))
}
