//! The kernel's reports of changes to files and mounts: inotify, leases and `/proc/self/mountinfo`. Runs on the
//! calling thread.

use std::ffi::{OsStr, OsString, c_int};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

/// The size of `struct inotify_event` without its name, which is padded to a multiple of it.
const EVENT_HEADER_BYTES: usize = 16;
/// The same on every architecture that we build for. The libc crate lacks it.
const F_SETSIG: c_int = 10;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct WatchId(i32);

#[derive(Clone, Copy)]
pub enum WatchKind {
    /// Changes to a directory and to its entries.
    Directory,
    /// Also each open and close of an entry.
    DirectoryWithOpens,
    /// The first change to a file's attributes. These include its link count, which no directory watch reports.
    FileAttributes,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileEventKind {
    /// Created, or moved here.
    Added,
    /// Deleted, or moved away.
    Removed,
    /// Written to, closed after being open for writing, or given other attributes.
    Modified,
    Opened,
    ClosedUnmodified,
    WatchRemoved,
    /// The kernel's queue was full, and events were lost.
    Overflow,
}

pub struct FileEvent<'a> {
    pub watch: WatchId,
    pub kind: FileEventKind,
    /// `None` if the event concerns the watched file or directory itself.
    pub name: Option<&'a OsStr>,
}

pub struct Inotify(OwnedFd);

impl Inotify {
    pub fn new() -> io::Result<Self> {
        Ok(Self(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?))
    }

    /// Watches the inode that `target` has open. If it is watched already, extends that watch and returns its id.
    pub fn add_watch(&self, target: impl AsFd, kind: WatchKind) -> io::Result<WatchId> {
        let changes = WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::MOVE
            | WatchFlags::MODIFY
            | WatchFlags::CLOSE_WRITE
            | WatchFlags::ATTRIB
            | WatchFlags::EXCL_UNLINK;
        let flags = match kind {
            WatchKind::Directory => changes,
            WatchKind::DirectoryWithOpens => changes | WatchFlags::OPEN | WatchFlags::CLOSE_NOWRITE,
            WatchKind::FileAttributes => WatchFlags::ATTRIB | WatchFlags::ONESHOT,
        };
        let path = format!("/proc/self/fd/{}", target.as_fd().as_raw_fd());
        Ok(WatchId(inotify::add_watch(&self.0, path, flags | WatchFlags::MASK_ADD)?))
    }

    /// Does nothing if the kernel has removed the watch already.
    pub fn remove_watch(&self, watch: WatchId) {
        let _ = inotify::remove_watch(&self.0, watch.0);
    }

    /// Reads at least the events that were queued before this call, without blocking. Returns whether there were any.
    pub fn read_events(&self, mut handle_event: impl FnMut(FileEvent<'_>)) -> io::Result<bool> {
        let (queued_bytes, mut read_bytes) = (rustix::io::ioctl_fionread(&self.0)? as usize, 0);
        let mut buffer = [MaybeUninit::uninit(); 32 << 10];
        let mut reader = inotify::Reader::new(&self.0, &mut buffer);
        while read_bytes < queued_bytes || !reader.is_buffer_empty() {
            let event = reader.next()?;
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
            read_bytes +=
                EVENT_HEADER_BYTES + name.map_or(0, |name| (name.len() + 1).next_multiple_of(EVENT_HEADER_BYTES));
            if let Some(kind) = classify_event(event.events()) {
                handle_event(FileEvent { watch: WatchId(event.wd()), kind, name });
            }
        }
        Ok(queued_bytes > 0)
    }
}

impl AsFd for Inotify {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Returns `None` for the open or close of a directory.
fn classify_event(flags: ReadFlags) -> Option<FileEventKind> {
    if flags.intersects(ReadFlags::OPEN | ReadFlags::CLOSE_NOWRITE) {
        let kind =
            if flags.contains(ReadFlags::OPEN) { FileEventKind::Opened } else { FileEventKind::ClosedUnmodified };
        return (!flags.contains(ReadFlags::ISDIR)).then_some(kind);
    }
    Some(if flags.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO) {
        FileEventKind::Added
    } else if flags.intersects(ReadFlags::DELETE | ReadFlags::MOVED_FROM) {
        FileEventKind::Removed
    } else if flags.contains(ReadFlags::IGNORED) {
        FileEventKind::WatchRemoved
    } else if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
        FileEventKind::Overflow
    } else {
        FileEventKind::Modified
    })
}

/// Returns the number of watches that all of this user's processes may have.
pub fn get_user_watch_limit() -> usize {
    const DEFAULT_BEFORE_LINUX_5_11: usize = 8192;
    let paths = ["/proc/sys/fs/inotify/max_user_watches", "/proc/sys/user/max_inotify_watches"];
    let limits = paths.into_iter().filter_map(|path| std::fs::read_to_string(path).ok()?.trim().parse().ok());
    limits.min().unwrap_or(DEFAULT_BEFORE_LINUX_5_11)
}

/// Whether `directory` is on a file system that only this kernel changes, and that reports every change to inotify.
pub fn is_on_local_file_system(directory: impl AsFd) -> bool {
    let Ok(statfs) = rustix::fs::fstatfs(directory) else { return false };
    match statfs.f_type as u32 {
        // ext2 to ext4, XFS, Btrfs, tmpfs, ramfs, F2FS, ZFS, bcachefs, JFS, ReiserFS, UBIFS, SquashFS and EROFS.
        0xef53 | 0x5846_5342 | 0x9123_683e | 0x0102_1994 | 0x8584_58f6 | 0xf2f5_2010 | 0x2fc1_2fc1 | 0xca45_1a4e
        | 0x3153_464a | 0x5265_4973 | 0x2405_1905 | 0x7371_7368 | 0xe0f5_e1e2 => true,
        // OverlayFS has had file operations of its own, and so events, since Linux 4.19.
        0x794c_7630 => {
            let uname = rustix::system::uname();
            let release = uname.release().to_string_lossy();
            let mut numbers = release.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
            (numbers.next(), numbers.next()) >= (Some(4), Some(19))
        }
        _ => false,
    }
}

/// Returns whether any process has `file` open or mapped for writing, or `None` if this user may not ask. `file` must
/// be open read-only. The kernel refuses a read lease exactly if there is such a writer.
pub fn has_writer(file: &File) -> Option<bool> {
    let fd = file.as_raw_fd();
    // SAFETY: these commands take an integer, and `fd` is open.
    unsafe {
        // A writer that arrives before the lease is released raises a signal. SIGURG is ignored by default.
        if libc::fcntl(fd, F_SETSIG, libc::SIGURG) != 0 {
            return None;
        }
        if libc::fcntl(fd, libc::F_SETLEASE, libc::F_RDLCK) == 0 {
            libc::fcntl(fd, libc::F_SETLEASE, libc::F_UNLCK);
            return Some(false);
        }
    }
    (io::Error::last_os_error().raw_os_error() == Some(libc::EAGAIN)).then_some(true)
}

/// Tracks the mounts below a directory. Inotify does not report a new mount.
pub struct MountMonitor {
    mountinfo: File,
    root: PathBuf,
    /// Each mount's id, and its mount point relative to `root`.
    mounts: Vec<(Vec<u8>, PathBuf)>,
}

impl MountMonitor {
    pub fn new(root: &Path) -> io::Result<Self> {
        let mountinfo = File::open("/proc/self/mountinfo")?;
        let mut monitor = Self { mountinfo, root: root.to_owned(), mounts: Vec::new() };
        monitor.mounts = monitor.read_mounts()?;
        Ok(monitor)
    }

    /// Returns whether the mounts below the root may have changed since the previous call.
    pub fn refresh(&mut self) -> bool {
        let mut poll_fds = [PollFd::new(&self.mountinfo, PollFlags::PRI)];
        if rustix::event::poll(&mut poll_fds, Some(&Timespec::default())) == Ok(0) {
            return false;
        }
        let Ok(mounts) = self.read_mounts() else { return true };
        std::mem::replace(&mut self.mounts, mounts) != self.mounts
    }

    /// Whether the entry `name` of `directory`, which is relative to the root, is a mount point.
    pub fn is_mount_point(&self, directory: &Path, name: &OsStr) -> bool {
        self.mounts.iter().any(|(_, path)| path.file_name() == Some(name) && path.parent() == Some(directory))
    }

    fn read_mounts(&mut self) -> io::Result<Vec<(Vec<u8>, PathBuf)>> {
        let (mut content, mut mounts) = (Vec::new(), Vec::new());
        self.mountinfo.rewind()?;
        self.mountinfo.read_to_end(&mut content)?;
        for line in content.split(|&byte| byte == b'\n') {
            let mut fields = line.split(|&byte| byte == b' ');
            if let (Some(id), Some(mount_point)) = (fields.next(), fields.nth(3))
                && let Ok(relative_path) = decode_octal_escapes(mount_point).strip_prefix(&self.root)
            {
                mounts.push((id.to_vec(), relative_path.to_owned()));
            }
        }
        Ok(mounts)
    }
}

fn decode_octal_escapes(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::new();
    while let Some(&byte) = field.split_off_first() {
        if byte == b'\\'
            && let Some(digits) = field.split_off(..3)
        {
            bytes.push(digits.iter().fold(0, |value: u8, digit| value << 3 | digit & 7));
        } else {
            bytes.push(byte);
        }
    }
    OsString::from_vec(bytes).into()
}
