//! Linux-specific calls on a command's terminal and pipes. Those that read `/proc` are not for the poll thread.

use std::fs::{self, File};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};

use libc::c_long;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::Pid;
use rustix::termios::LocalModes;

use super::procfs::list_numeric_entries;

/// The descriptor set of a `select` or `poll` is examined up to this size.
const MAX_WATCHED_DESCRIPTORS: usize = 1024;

#[cfg(target_arch = "x86_64")]
mod syscalls {
    use libc::*;
    pub const SELECT: &[c_long] = &[SYS_select, SYS_pselect6];
    pub const POLL: &[c_long] = &[SYS_poll, SYS_ppoll];
    pub const EPOLL: &[c_long] = &[SYS_epoll_wait, SYS_epoll_pwait, SYS_epoll_pwait2];
}

#[cfg(not(target_arch = "x86_64"))]
mod syscalls {
    use libc::*;
    pub const SELECT: &[c_long] = &[SYS_pselect6];
    pub const POLL: &[c_long] = &[SYS_ppoll];
    /// 441 is `epoll_pwait2` on every architecture.
    pub const EPOLL: &[c_long] = &[SYS_epoll_pwait, 441];
}

/// How an idle process group waits for terminal input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InputWait {
    /// It also waits for other events, so it may continue without input.
    Shared,
    /// A single-threaded process waits for nothing else.
    Exclusive,
}

/// A failure, as when the user's quota of pipe memory is exhausted, costs only speed.
pub fn try_resize_pipe(pipe: BorrowedFd<'_>, size_bytes: usize) {
    let _ = rustix::pipe::fcntl_setpipe_size(pipe, size_bytes);
}

/// Whether a program has switched the terminal from line input to single keys.
pub fn is_noncanonical(terminal: BorrowedFd<'_>) -> bool {
    rustix::termios::tcgetattr(terminal).is_ok_and(|modes| !modes.local_modes.contains(LocalModes::ICANON))
}

/// Returns how `processes` wait for input on the terminal `slave`. Returns `None` if none does, if any of their threads
/// is running, or if the terminal has unread input.
pub fn detect_input_wait(slave: BorrowedFd<'_>, processes: &[Pid]) -> Option<InputWait> {
    if rustix::io::ioctl_fionread(slave) != Ok(0) {
        return None;
    }
    let device = rustix::fs::fstat(slave).ok()?.st_rdev;
    let mut strongest_wait = None;
    for &pid in processes {
        let thread_ids: Vec<_> = list_numeric_entries(&format!("/proc/{pid}/task")).collect();
        for thread_id in &thread_ids {
            let thread = Thread { directory: format!("/proc/{pid}/task/{thread_id}"), slave, device };
            if thread.is_running() {
                return None;
            }
            let mut wait = thread.detect_wait();
            if thread_ids.len() > 1 {
                wait = wait.min(Some(InputWait::Shared));
            }
            strongest_wait = strongest_wait.max(wait);
        }
    }
    strongest_wait
}

struct Thread<'a> {
    directory: String,
    slave: BorrowedFd<'a>,
    device: u64,
}

impl Thread<'_> {
    fn is_running(&self) -> bool {
        let stat = fs::read(format!("{}/stat", self.directory)).unwrap_or_default();
        let state = memchr::memrchr(b')', &stat).and_then(|name_end| stat.get(name_end + 2));
        matches!(state, Some(b'R' | b'D'))
    }

    fn detect_wait(&self) -> Option<InputWait> {
        let read_syscall = || fs::read_to_string(format!("{}/syscall", self.directory)).ok();
        let Some(syscall) = read_syscall() else {
            // The program is set-user-ID, such as `sudo`, or ptrace is restricted.
            if has_blocked_reader(self.slave) {
                return Some(InputWait::Exclusive);
            }
            return is_noncanonical(self.slave).then_some(InputWait::Shared);
        };
        let wait = self.classify_syscall(&syscall)?;
        // The descriptors are meaningful only if the thread has stayed in that call.
        (read_syscall()? == syscall).then_some(wait)
    }

    fn classify_syscall(&self, syscall: &str) -> Option<InputWait> {
        let mut fields = syscall.split_whitespace();
        let number: c_long = fields.next()?.parse().ok()?;
        let mut parse_argument = || u64::from_str_radix(fields.next()?.strip_prefix("0x")?, 16).ok();
        let (first_argument, second_argument) = (parse_argument()?, parse_argument()?);
        let descriptors = if [libc::SYS_read, libc::SYS_readv, libc::SYS_splice].contains(&number) {
            vec![first_argument]
        } else if syscalls::SELECT.contains(&number) {
            self.read_select_set(first_argument as usize, second_argument)?
        } else if syscalls::POLL.contains(&number) {
            self.read_poll_set(second_argument as usize, first_argument)?
        } else if syscalls::EPOLL.contains(&number) {
            let descriptors = self.read_epoll_set(first_argument)?;
            return descriptors.iter().any(|&fd| self.is_terminal(fd)).then_some(InputWait::Shared);
        } else {
            return None;
        };
        match descriptors.iter().filter(|&&fd| self.is_terminal(fd)).count() {
            0 => None,
            count if count == descriptors.len() => Some(InputWait::Exclusive),
            // `ssh host command` polls a canonical terminal while the command runs.
            _ => is_noncanonical(self.slave).then_some(InputWait::Shared),
        }
    }

    fn is_terminal(&self, fd: u64) -> bool {
        let controlling_terminal = rustix::fs::makedev(5, 0);
        fs::metadata(format!("{}/fd/{fd}", self.directory)).is_ok_and(|metadata| {
            metadata.file_type().is_char_device() && [self.device, controlling_terminal].contains(&metadata.rdev())
        })
    }

    fn read_memory(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        File::open(format!("{}/mem", self.directory)).ok()?.read_exact_at(&mut bytes, address).ok()?;
        Some(bytes)
    }

    fn read_select_set(&self, count: usize, address: u64) -> Option<Vec<u64>> {
        let count = count.min(MAX_WATCHED_DESCRIPTORS);
        let bits = self.read_memory(address, count.div_ceil(8))?;
        Some((0..count).filter(|fd| bits[fd / 8] >> (fd % 8) & 1 == 1).map(|fd| fd as u64).collect())
    }

    fn read_poll_set(&self, count: usize, address: u64) -> Option<Vec<u64>> {
        let entries = self.read_memory(address, count.min(MAX_WATCHED_DESCRIPTORS) * size_of::<libc::pollfd>())?;
        let mut descriptors = Vec::new();
        for entry in entries.as_chunks::<{ size_of::<libc::pollfd>() }>().0 {
            let fd = i32::from_ne_bytes(*entry.first_chunk()?);
            if fd >= 0 && i16::from_ne_bytes([entry[4], entry[5]]) & libc::POLLIN != 0 {
                descriptors.push(fd as u64);
            }
        }
        Some(descriptors)
    }

    fn read_epoll_set(&self, epoll_fd: u64) -> Option<Vec<u64>> {
        let info = fs::read_to_string(format!("{}/fdinfo/{epoll_fd}", self.directory)).ok()?;
        let mut descriptors = Vec::new();
        for line in info.lines().take(MAX_WATCHED_DESCRIPTORS) {
            if let ["tfd:", fd, "events:", events, ..] = line.split_whitespace().collect::<Vec<_>>()[..]
                && u32::from_str_radix(events, 16).ok()? & libc::EPOLLIN as u32 != 0
            {
                descriptors.push(fd.parse().ok()?);
            }
        }
        Some(descriptors)
    }
}

/// The line discipline serializes readers with a mutex, so an empty non-blocking read fails only while another process
/// is blocked in `read`. The terminal is reopened because its file status flags are shared with the child.
fn has_blocked_reader(slave: BorrowedFd<'_>) -> bool {
    let path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&slave));
    let flags = OFlags::RDONLY | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    rustix::fs::open(path, flags, Mode::empty())
        .is_ok_and(|fd| rustix::io::read(fd, &mut [0u8; 0]) == Err(Errno::AGAIN))
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use rustix::pty::OpenptFlags;

    use super::*;

    #[test]
    fn blocked_reader_is_detected_without_ptrace_access() {
        let master = rustix::pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        rustix::pty::unlockpt(&master).unwrap();
        let name = rustix::pty::ptsname(&master, Vec::new()).unwrap();
        let slave = rustix::fs::open(name, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty()).unwrap();
        assert!(!has_blocked_reader(slave.as_fd()));
        std::thread::scope(|scope| {
            let reader = scope.spawn(|| rustix::io::read(&slave, &mut [0u8; 8]));
            let is_detected = (0..10_000).any(|_| {
                std::thread::sleep(std::time::Duration::from_millis(1));
                has_blocked_reader(slave.as_fd())
            });
            rustix::io::write(&master, b"x\n").unwrap();
            assert_eq!((is_detected, reader.join().unwrap()), (true, Ok(2)));
        });
    }
}
