//! Opens pseudo-terminals. Runs on the thread that starts the child.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::termios::{InputModes, OptionalActions, Winsize};

pub struct Terminal {
    /// The runtime's side, in non-blocking mode.
    pub master: OwnedFd,
    /// The child's side. While the runtime keeps it open, the master reports no hang-up.
    pub slave: OwnedFd,
}

impl Terminal {
    /// `root` is the root directory of the child, if that is not the runtime's.
    pub(super) fn open(root: Option<BorrowedFd<'_>>, columns: u16, rows: u16) -> io::Result<Self> {
        let open_device = |path: &[u8]| {
            let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
            match root {
                Some(root) => rustix::fs::openat(root, &path[1..], flags, Mode::empty()),
                None => rustix::fs::open(path, flags, Mode::empty()),
            }
        };
        let master = open_device(b"/dev/ptmx").map_err(|errno| match errno {
            Errno::NOSPC => {
                io::Error::other("the limit on pseudo-terminals (kernel.pty.max) is reached. Close a session")
            }
            other => other.into(),
        })?;
        rustix::pty::unlockpt(&master)?;
        rustix::io::ioctl_fionbio(&master, true)?;
        // By name, since TIOCGPTPEER needs Linux 4.13.
        let slave = open_device(rustix::pty::ptsname(&master, Vec::new())?.as_bytes())?;
        rustix::termios::tcsetwinsize(&slave, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })?;
        // Older releases of qemu-user cannot read the modes, so the defaults stay.
        let Ok(mut modes) = rustix::termios::tcgetattr(&slave) else { return Ok(Self { master, slave }) };
        // With IXON, a Ctrl-S in the input would suspend all output.
        modes.input_modes = (modes.input_modes | InputModes::IUTF8) - InputModes::IXON;
        rustix::termios::tcsetattr(&slave, OptionalActions::Now, &modes)?;
        Ok(Self { master, slave })
    }
}
