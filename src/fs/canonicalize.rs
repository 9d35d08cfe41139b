//! Computes real paths, also of entries that do not exist yet. Runs on pool threads.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

/// The kernel's own limit.
const MAX_SYMLINKS: usize = 40;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FinalSymlink {
    Follow,
    Keep,
}

pub fn resolve(absolute: &Path, final_symlink: FinalSymlink) -> io::Result<PathBuf> {
    resolve_from(Path::new("/"), absolute, final_symlink, |_| ())
}

/// Returns the part of `real` below `root`. Both must be real paths, so their bytes can be compared, which is
/// several times faster than `Path::strip_prefix`.
pub fn strip_root<'p>(real: &'p Path, root: &Path) -> Option<&'p Path> {
    let root = root.as_os_str().as_bytes();
    let rest = real.as_os_str().as_bytes().strip_prefix(root)?;
    let rest = if rest.is_empty() || root == b"/" { rest } else { rest.strip_prefix(b"/")? };
    Some(OsStr::from_bytes(rest).as_ref())
}

/// Resolves `path` from the real directory `start`, and calls `on_symlink` for each symlink that it follows.
pub fn resolve_from(
    start: &Path,
    path: &Path,
    final_symlink: FinalSymlink,
    mut on_symlink: impl FnMut(&Path),
) -> io::Result<PathBuf> {
    let reverse_components = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let (mut real, mut components, mut symlink_count) = (start.to_owned(), reverse_components(path), 0);
    while let Some(component) = components.pop() {
        if component == ".." {
            real.pop();
        } else if component != "." {
            // The component "/" starts over at the root.
            real.push(component);
            if (final_symlink == FinalSymlink::Follow || !components.is_empty())
                && let Ok(target) = real.read_link()
            {
                symlink_count += 1;
                if symlink_count > MAX_SYMLINKS {
                    return Err(Errno::LOOP.into());
                }
                on_symlink(&real);
                real.pop();
                components.extend(reverse_components(&target));
            }
        }
    }
    Ok(real)
}
