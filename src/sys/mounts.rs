//! Assembles a root directory from bind mounts, in the mount namespace of the spawner process. Runs on its main thread.
//!
//! The new root is mounted on top of `/`. This thread's root directory stays the covered one, so it can still bind host
//! paths, while a thread that changes its root to the new one has no path back. Unlike `pivot_root`, this also works
//! on an initramfs.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{AtFlags, Mode, OFlags, StatVfsMountFlags};
use rustix::io::Errno;
use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_bind, mount_bind_recursive};

use super::procfs::{ProcFs, get_fd_path};
use super::{open_below, open_real_path};

/// The procfs of the new PID namespace. The path is relative to the working directory, which is the new root.
pub const SANDBOX_PROCFS: ProcFs = ProcFs("proc");

#[derive(Clone, Copy)]
pub enum Node<'a> {
    Directory,
    File,
    Symlink(&'a Path),
}

pub struct MountTree {
    /// The new root, a read-only tmpfs.
    root: OwnedFd,
    /// A writable mount of the same tmpfs, which `root` covers. It has no other mounts.
    skeleton: OwnedFd,
}

impl MountTree {
    /// Creates a root that contains only `/proc` and `/dev/pts`, and makes it the working directory.
    pub fn create() -> io::Result<Self> {
        rustix::mount::mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
        let open_directory = |path| rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        // A mount on `/` cannot be opened by path, so both are made elsewhere and then moved.
        mount("tmpfs", "/dev", "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=755")?;
        let skeleton = open_directory("/dev")?;
        rustix::mount::mount_move("/dev", "/")?;
        mount_bind(get_fd_path(&skeleton), "/dev")?;
        let root = open_directory("/dev")?;
        rustix::mount::mount_move("/dev", "/")?;
        remount_read_only(root.as_fd(), MountFlags::empty())?;
        rustix::process::fchdir(&root)?;

        let tree = Self { root, skeleton };
        let flags = MountFlags::NOSUID | MountFlags::NOEXEC;
        let proc_directory = tree.create_node("/proc".as_ref(), Node::Directory)?;
        mount("proc", get_fd_path(&proc_directory), "proc", flags | MountFlags::NODEV, None)?;
        remount_read_only(tree.open("/proc".as_ref())?.as_fd(), MountFlags::empty())?;
        let pts_directory = tree.create_node("/dev/pts".as_ref(), Node::Directory)?;
        if mount("devpts", get_fd_path(&pts_directory), "devpts", flags, c"newinstance,ptmxmode=666,mode=600").is_ok() {
            tree.create_node("/dev/ptmx".as_ref(), Node::Symlink("pts/ptmx".as_ref()))?;
        } else if Path::new("/dev/pts").exists() {
            // Before Linux 4.7, a user namespace in which root is unmapped cannot mount devpts.
            for path in ["/dev/pts", "/dev/ptmx"] {
                tree.bind(open_real_path(path.as_ref(), OFlags::PATH)?.as_fd(), path.as_ref())?;
            }
        }
        Ok(tree)
    }

    pub fn root(&self) -> BorrowedFd<'_> {
        self.root.as_fd()
    }

    pub fn open(&self, path: &Path) -> io::Result<OwnedFd> {
        open_below(self.root(), path, OFlags::PATH)
    }

    /// Opens `path` in the new root. Creates it and its parents if they are missing.
    pub fn create_node(&self, path: &Path, node: Node<'_>) -> io::Result<OwnedFd> {
        match create_below(self.root(), path, node) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::ROFS) => {
                create_below(self.skeleton.as_fd(), path, node)?;
                self.open(path)
            }
            result => result,
        }
    }

    /// Creates `path` in the tmpfs, even if a mount covers it, as the source of a bind mount.
    pub fn create_skeleton_node(&self, path: &Path, node: Node<'_>) -> io::Result<OwnedFd> {
        create_below(self.skeleton.as_fd(), path, node)
    }

    /// Removes `path` from the tmpfs, unless it is a directory with entries.
    pub fn remove_skeleton_node(&self, path: &Path) {
        if let (Some(parent), Some(name)) = (path.parent(), path.file_name())
            && let Ok(parent) = open_below(self.skeleton.as_fd(), parent, OFlags::PATH)
            && rustix::fs::unlinkat(&parent, name, AtFlags::empty()).is_err()
        {
            let _ = rustix::fs::unlinkat(&parent, name, AtFlags::REMOVEDIR);
        }
    }

    /// Mounts `source`, and the mounts below it, at `path`. Returns the root of the new mount.
    pub fn bind(&self, source: BorrowedFd<'_>, path: &Path) -> io::Result<OwnedFd> {
        let is_directory = rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(source)?.st_mode).is_dir();
        let target = self.create_node(path, if is_directory { Node::Directory } else { Node::File })?;
        mount_bind_recursive(get_fd_path(source), get_fd_path(&target))?;
        self.open(path)
    }

    /// Like [`Self::bind`], and makes read-only the new mount and those of `mount_points` that are below `path`.
    pub fn bind_read_only(&self, source: BorrowedFd<'_>, path: &Path, mount_points: &[PathBuf]) -> io::Result<OwnedFd> {
        let mount_root = self.bind(source, path)?;
        remount_read_only(mount_root.as_fd(), MountFlags::empty()).inspect_err(|_| detach(mount_root.as_fd()))?;
        for mount_point in mount_points {
            if mount_point != path
                && mount_point.starts_with(path)
                && let Ok(submount) = self.open(mount_point)
                && let Err(error) = remount_read_only(submount.as_fd(), MountFlags::empty())
                // EINVAL: another mount covers it. EACCES: it is another user's FUSE mount.
                && !matches!(error, Errno::INVAL | Errno::ACCESS)
            {
                detach(mount_root.as_fd());
                return Err(error.into());
            }
        }
        Ok(mount_root)
    }

    /// Covers the file at `path` with a device that cannot be opened, not even by root.
    pub fn hide_file(&self, path: &Path) -> io::Result<OwnedFd> {
        let mount_root = self.bind(open_real_path("/dev/null".as_ref(), OFlags::PATH)?.as_fd(), path)?;
        remount_read_only(mount_root.as_fd(), MountFlags::NODEV)?;
        Ok(mount_root)
    }

    pub fn mount_tmpfs(&self, path: &Path) -> io::Result<OwnedFd> {
        let target = self.create_node(path, Node::Directory)?;
        mount("tmpfs", get_fd_path(&target), "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=1777")?;
        self.open(path)
    }
}

/// Unmounts the mount whose root is `mount_root`, and those below it. Does nothing if it is no such root.
pub fn detach(mount_root: BorrowedFd<'_>) {
    let _ = rustix::mount::unmount(get_fd_path(mount_root), UnmountFlags::DETACH);
}

/// Lists the mount points of this mount namespace.
pub fn list_mount_points() -> io::Result<Vec<PathBuf>> {
    let mut mount_points = Vec::new();
    for line in fs::read("/proc/self/mountinfo")?.split(|&byte| byte == b'\n') {
        let Some(field) = line.split(|&byte| byte == b' ').nth(4) else { continue };
        // Each backslash starts an escape of three octal digits.
        let mut parts = field.split(|&byte| byte == b'\\');
        let mut path = parts.next().unwrap_or_default().to_vec();
        for part in parts {
            let (digits, rest) = part.split_at(part.len().min(3));
            path.extend(u8::from_str_radix(&String::from_utf8_lossy(digits), 8));
            path.extend(rest);
        }
        mount_points.push(OsString::from_vec(path).into());
    }
    mount_points.sort();
    mount_points.dedup();
    Ok(mount_points)
}

fn remount_read_only(mount_root: BorrowedFd<'_>, extra_flags: MountFlags) -> rustix::io::Result<()> {
    // A user namespace cannot clear these flags. They have the same values in both types.
    let locked = StatVfsMountFlags::NOSUID | StatVfsMountFlags::NODEV | StatVfsMountFlags::NOEXEC;
    let kept_flags = MountFlags::from_bits_retain((rustix::fs::fstatvfs(mount_root)?.f_flag & locked).bits() as u32);
    let flags = MountFlags::BIND | MountFlags::RDONLY | kept_flags | extra_flags;
    rustix::mount::mount_remount(get_fd_path(mount_root), flags, "")
}

fn create_below(root: BorrowedFd<'_>, path: &Path, node: Node<'_>) -> io::Result<OwnedFd> {
    let missing_error = match open_below(root, path, OFlags::PATH) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => error,
        result => return result,
    };
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Err(missing_error) };
    let parent = create_below(root, parent, Node::Directory)?;
    match node {
        Node::Directory => rustix::fs::mkdirat(&parent, name, Mode::from(0o755))?,
        Node::File => {
            let flags = OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            rustix::fs::openat(&parent, name, flags, Mode::from(0o644))?;
        }
        Node::Symlink(target) => rustix::fs::symlinkat(target, &parent, name)?,
    }
    open_below(parent.as_fd(), name.as_ref(), OFlags::PATH)
}
