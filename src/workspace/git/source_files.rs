//! Reads the files from which ignore rules are derived, and detects later changes to them. Runs on pool threads.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags};

use crate::error::{Error, IoContext};
use crate::fs::change_stamp::{ChangeStamp, StampClock};
use crate::fs::entry::not_regular_error;
use crate::fs::{get_file_type, ignore_unless_fd_exhausted};

/// The paths that were inspected, each with its state at the time.
#[derive(Default)]
pub struct SourceFiles {
    states: Vec<(PathBuf, State)>,
    /// Whether a file was so new that another write could leave its stamp unchanged.
    has_racy_stamp: bool,
}

#[derive(PartialEq, Eq)]
enum State {
    Absent,
    Directory,
    File(ChangeStamp),
}

impl SourceFiles {
    /// Records the state of `path`, and returns its type if it exists. Follows symlinks.
    pub fn record(&mut self, path: &Path) -> Option<FileType> {
        let stat = rustix::fs::stat(path).ok();
        self.states.push((path.to_owned(), State::new(stat.as_ref())));
        stat.as_ref().map(get_file_type)
    }

    /// Records `path` and returns its first `max_bytes`. As in git, a missing or unreadable file is `None`.
    pub fn read(&mut self, path: &Path, max_bytes: u64) -> Result<Option<Vec<u8>>, Error> {
        let clock = StampClock::now();
        if self.record(path) != Some(FileType::RegularFile) {
            return Ok(None);
        }
        let mut read_prefix = || {
            let (file, mut content) = (open_regular_file(path)?, Vec::new());
            self.has_racy_stamp |= clock.is_racy(&rustix::fs::fstat(&file)?);
            file.take(max_bytes).read_to_end(&mut content)?;
            io::Result::Ok(content)
        };
        ignore_unless_fd_exhausted(read_prefix().with_path_context("read", path))
    }

    pub fn is_empty(&self) -> bool {
        self.states.is_empty()
    }

    pub fn may_have_changed(&self) -> bool {
        self.has_racy_stamp
            || self.states.iter().any(|(path, state)| *state != State::new(rustix::fs::stat(path).ok().as_ref()))
    }
}

impl State {
    fn new(stat: Option<&rustix::fs::Stat>) -> Self {
        match stat {
            None => Self::Absent,
            Some(stat) if get_file_type(stat) == FileType::Directory => Self::Directory,
            Some(stat) => Self::File(ChangeStamp::new(stat)),
        }
    }
}

/// Follows symlinks, since people link their git configuration into place. Does not block on a pipe.
pub fn open_regular_file(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let fd = rustix::fs::open(path, flags, Mode::empty())?;
    match get_file_type(&rustix::fs::fstat(&fd)?) {
        FileType::RegularFile => Ok(fd.into()),
        other => Err(not_regular_error(other)),
    }
}
