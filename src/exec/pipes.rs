//! Reads the standard output and standard error of a one-off command. Runs on the command's thread.

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::pipe::PipeFlags;

use super::sinks::OutputSink;
use crate::process::{ExitWatcher, ProcessManager};
use crate::sys;
use crate::text::secrets::{Masker, Redactor};

const READ_BYTES: usize = 64 << 10;
/// A pipe that has carried this much is enlarged to this size, which reduces context switches.
const LARGE_PIPE_BYTES: usize = 1 << 20;

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_BYTES]);
}

pub struct OutputPipe<'a> {
    /// `None` after the end of the stream.
    reader: Option<OwnedFd>,
    masker: Masker,
    sink: &'a mut dyn OutputSink,
    total_bytes: usize,
}

impl<'a> OutputPipe<'a> {
    /// Also returns the write end, for the child.
    pub fn open(redactor: &Redactor, sink: &'a mut dyn OutputSink) -> io::Result<(Self, OwnedFd)> {
        let (reader, writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
        Ok((Self { reader: Some(reader), masker: redactor.create_masker(), sink, total_bytes: 0 }, writer))
    }

    fn read(&mut self, buffer: &mut [u8]) {
        let Some(reader) = &self.reader else { return };
        let Ok(length @ 1..) = rustix::io::read(reader, &mut *buffer) else {
            self.reader = None;
            return;
        };
        self.masker.push(&buffer[..length], |masked| self.sink.push(masked));
        if self.total_bytes <= LARGE_PIPE_BYTES {
            self.total_bytes += length;
            if self.total_bytes > LARGE_PIPE_BYTES {
                sys::terminal_io::try_resize_pipe(reader.as_fd(), LARGE_PIPE_BYTES);
            }
        }
    }
}

/// Waits up to `timeout` for output or the exit, and reads once from each ready pipe. Returns whether any was ready.
pub fn read_ready_pipes(pipes: &mut [OutputPipe<'_>; 2], exit: Option<&ExitWatcher>, timeout: Duration) -> bool {
    let readers = pipes.iter().filter_map(|pipe| Some(pipe.reader.as_ref()?.as_fd()));
    let descriptors = readers.chain(exit.map(ExitWatcher::as_fd));
    let mut poll_fds: Vec<_> = descriptors.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    let _ = rustix::event::poll(&mut poll_fds, Timespec::try_from(timeout).ok().as_ref());
    let readiness: Vec<_> = poll_fds.iter().map(|fd| !fd.revents().is_empty()).collect();
    let mut has_read = false;
    for (pipe, is_ready) in pipes.iter_mut().filter(|pipe| pipe.reader.is_some()).zip(readiness) {
        if is_ready {
            BUFFER.with_borrow_mut(|buffer| pipe.read(buffer));
            has_read = true;
        }
    }
    has_read
}

/// Reads what the command wrote before its exit. A pipe that a background job keeps open passes to `processes`.
pub fn drain_pipes(mut pipes: [OutputPipe<'_>; 2], processes: &ProcessManager) {
    // The bound is for a background job that keeps writing.
    for _ in 0..=LARGE_PIPE_BYTES / READ_BYTES {
        if !read_ready_pipes(&mut pipes, None, Duration::ZERO) {
            break;
        }
    }
    for mut pipe in pipes {
        if let Some(reader) = pipe.reader {
            processes.discard_output(reader);
        }
        pipe.masker.flush(|masked| pipe.sink.push(masked));
    }
}
