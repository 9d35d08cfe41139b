//! Reads and discards the output of background jobs, so that they can keep writing. Runs on the reaper thread.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

/// Beyond this, the oldest pipe is closed, and its job gets SIGPIPE at its next write.
const MAX_PIPE_COUNT: u64 = 256;
/// Each pipe is read at most once in this interval. A job that writes faster blocks, so `yes &` costs no processor time.
const READ_INTERVAL: Duration = Duration::from_millis(20);
const READ_BYTES: usize = 64 << 10;

pub struct BackgroundOutput {
    pipes: VecDeque<OwnedFd>,
    max_pipe_count: usize,
    paused_until: Option<Instant>,
}

impl BackgroundOutput {
    pub fn new() -> Self {
        let max_pipe_count =
            getrlimit(Resource::Nofile).current.map_or(MAX_PIPE_COUNT, |limit| MAX_PIPE_COUNT.min(limit / 4));
        Self { pipes: VecDeque::new(), max_pipe_count: max_pipe_count as usize, paused_until: None }
    }

    pub fn add_pipe(&mut self, pipe: OwnedFd) {
        if rustix::io::ioctl_fionbio(&pipe, true).is_ok() {
            self.pipes.push_front(pipe);
            self.pipes.truncate(self.max_pipe_count);
        }
    }

    /// Adds the descriptors that [`Self::drain`] waits for, or else returns the time at which to call it.
    pub fn add_poll_fds<'a>(&'a self, fds: &mut Vec<PollFd<'a>>) -> Option<Instant> {
        // The end of a pipe is reported even while reading is paused.
        let flags = if self.paused_until.is_some() { PollFlags::empty() } else { PollFlags::IN };
        fds.extend(self.pipes.iter().map(|pipe| PollFd::new(pipe, flags)));
        self.paused_until
    }

    /// `events` are those of the descriptors that [`Self::add_poll_fds`] added.
    pub fn drain(&mut self, events: &[PollFlags]) {
        let now = Instant::now();
        self.paused_until.take_if(|deadline| *deadline <= now);
        let mut events = events.iter().copied();
        self.pipes.retain(|pipe| {
            let event = events.next().unwrap_or(PollFlags::empty());
            if !event.contains(PollFlags::IN) || event.contains(PollFlags::HUP) {
                return event.is_empty();
            }
            self.paused_until = Some(now + READ_INTERVAL);
            let mut buffer = Vec::with_capacity(READ_BYTES);
            matches!(rustix::io::read(pipe, rustix::buffer::spare_capacity(&mut buffer)), Ok(1..) | Err(Errno::AGAIN))
        });
    }
}
