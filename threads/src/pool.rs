//! A fixed-size thread pool.

use std::panic::{self, AssertUnwindSafe};
use std::{io, thread};

use crossbeam_channel::{Receiver, Sender, select_biased};

use crate::PoolHandle;

const MAX_BACKGROUND_JOBS: usize = 4;

pub(crate) type Job = Box<dyn FnOnce() + Send>;

/// A fixed number of threads behind a bounded queue. A job that panics does not affect its thread.
///
/// The threads exit when the pool is dropped and its queue is empty.
pub struct Pool {
    /// Unbounded, so that its memory grows with its length. `submit` enforces `capacity`.
    job_sender: Sender<Job>,
    capacity: usize,
    /// One for each thread.
    broadcast_senders: Vec<Sender<Job>>,
    handle: PoolHandle,
}

/// The queue was full, and the job was dropped.
#[derive(Debug, PartialEq, Eq)]
pub struct QueueFullError;

impl Pool {
    pub fn start(name: &str, thread_count: usize, capacity: usize) -> io::Result<Self> {
        let (job_sender, jobs) = crossbeam_channel::unbounded();
        let (helper_sender, helper_jobs) = crossbeam_channel::bounded(thread_count);
        let (background_sender, background_jobs) = crossbeam_channel::bounded(MAX_BACKGROUND_JOBS);
        let mut broadcast_senders = Vec::new();
        for _ in 0..thread_count {
            let (broadcast_sender, broadcasts) = crossbeam_channel::bounded(1);
            broadcast_senders.push(broadcast_sender);
            let (jobs, helper_jobs, background_jobs) = (jobs.clone(), helper_jobs.clone(), background_jobs.clone());
            thread::Builder::new().name(name.into()).spawn(move || {
                while let Some(job) = receive_job(&jobs, &helper_jobs, &broadcasts, &background_jobs) {
                    let _ = catch_panic(job);
                }
            })?;
        }
        let handle = PoolHandle { thread_count, helper_sender, background_sender, queue: jobs };
        Ok(Self { job_sender, capacity, broadcast_senders, handle })
    }

    /// Never blocks.
    pub fn submit(&self, job: impl FnOnce() + Send + 'static) -> Result<(), QueueFullError> {
        if self.job_sender.len() >= self.capacity {
            return Err(QueueFullError);
        }
        self.job_sender.send(Box::new(job)).map_err(|_| QueueFullError)
    }

    /// Runs `task` on each thread when it is next idle, unless that thread has not yet run the previous broadcast.
    pub fn broadcast(&self, task: fn()) {
        for sender in &self.broadcast_senders {
            let _ = sender.try_send(Box::new(task));
        }
    }

    pub fn handle(&self) -> PoolHandle {
        self.handle.clone()
    }
}

impl PoolHandle {
    /// Runs `job` when a thread has nothing else to do. It should be short, and submit its own continuation.
    pub fn submit_background(&self, job: impl FnOnce() + Send + 'static) -> Result<(), QueueFullError> {
        self.background_sender.try_send(Box::new(job)).map_err(|_| QueueFullError)
    }

    /// Whether a submitted job is waiting for a thread.
    pub fn has_waiting_job(&self) -> bool {
        !self.queue.is_empty()
    }
}

/// Submitted jobs have priority over helping with another thread's fan-out, and that over background work.
fn receive_job(
    jobs: &Receiver<Job>,
    helper_jobs: &Receiver<Job>,
    broadcasts: &Receiver<Job>,
    background_jobs: &Receiver<Job>,
) -> Option<Job> {
    select_biased! {
        recv(jobs) -> job => job.ok(),
        recv(broadcasts) -> job => job.or_else(|_| jobs.recv()).ok(),
        recv(helper_jobs) -> job => job.or_else(|_| jobs.recv()).ok(),
        recv(background_jobs) -> job => job.or_else(|_| jobs.recv()).ok(),
    }
}

/// Runs `task`, and converts a panic to its message.
pub fn catch_panic<T>(task: impl FnOnce() -> T) -> Result<T, String> {
    panic::catch_unwind(AssertUnwindSafe(task)).map_err(|payload| match payload.downcast::<String>() {
        Ok(message) => *message,
        Err(payload) => payload.downcast_ref::<&str>().unwrap_or(&"a panic with no message").to_string(),
    })
}
