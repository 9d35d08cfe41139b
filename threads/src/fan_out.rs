//! Distributes the units of one job over the idle threads of its pool, and delivers their results in order.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::{Condvar, Mutex};

use crate::catch_panic;
use crate::pool::Job;

/// How far the units that were dispatched may be ahead of the sink, for each thread. It bounds the
/// results that wait for an earlier one.
const MAX_PENDING_RESULTS_PER_THREAD: usize = 16;

/// Takes the results of a fan-out, in the order of their units.
pub trait Sink<R> {
    /// A sink that keeps every result saves no memory by blocking threads, so for it none waits
    /// behind a slow unit.
    const KEEPS_ALL: bool = false;

    /// After `Break`, no unit is started and no result is delivered.
    fn accept(&mut self, result: R) -> ControlFlow<()>;
}

impl<R> Sink<R> for Vec<R> {
    fn accept(&mut self, result: R) -> ControlFlow<()> {
        self.push(result);
        ControlFlow::Continue(())
    }
}

/// The threads of a [`Pool`](crate::Pool), as helpers for one job.
#[derive(Clone)]
pub struct PoolHandle {
    pub(crate) thread_count: usize,
    pub(crate) helper_sender: Sender<Job>,
    pub(crate) background_sender: Sender<Job>,
    pub(crate) queue: Receiver<Job>,
}

impl PoolHandle {
    /// Works through `units` on the calling thread, helped by the pool's idle threads. Each thread
    /// that joins gets a function of its own from `create_worker`.
    ///
    /// A helper leaves between units when a job waits in the pool's queue, and the caller never
    /// waits for a unit that has not started. A panic on any thread is raised again here.
    pub fn fan_out<U, R, W, S>(
        &self,
        units: impl Iterator<Item = U> + Send + 'static,
        create_worker: impl Fn() -> W + Send + Sync + 'static,
        sink: S,
    ) -> S
    where
        U: 'static,
        R: Send + 'static,
        W: FnMut(U) -> R,
        S: Sink<R> + Send + 'static,
    {
        let state = Arc::new(FanOutState {
            source: Mutex::new(Source { units: Some(Box::new(units)), taken: 0 }),
            order: Mutex::new(ResultOrder {
                sink: Some(sink),
                delivered: 0,
                pending_results: VecDeque::new(),
                stop_reason: None,
            }),
            progress: Condvar::new(),
            max_pending_results: if S::KEEPS_ALL {
                usize::MAX
            } else {
                self.thread_count * MAX_PENDING_RESULTS_PER_THREAD
            },
        });
        let create_worker = Arc::new(create_worker);
        let request_helper = || {
            // The caller counts as one of the threads.
            if Arc::weak_count(&state) + 1 < self.thread_count && self.queue.is_empty() {
                let (state, create_worker, queue) = (Arc::downgrade(&state), create_worker.clone(), self.queue.clone());
                let _ = self.helper_sender.try_send(Box::new(move || {
                    if let Some(state) = state.upgrade() {
                        state.run_worker(&*create_worker, || queue.is_empty());
                    }
                }));
            }
            true
        };
        state.run_worker(&*create_worker, request_helper);
        state.finish()
    }
}

struct FanOutState<U, R, S> {
    source: Mutex<Source<U>>,
    order: Mutex<ResultOrder<R, S>>,
    progress: Condvar,
    max_pending_results: usize,
}

struct Source<U> {
    units: Option<Box<dyn Iterator<Item = U> + Send>>,
    taken: usize,
}

struct ResultOrder<R, S> {
    sink: Option<S>,
    delivered: usize,
    /// The results from number `delivered` on.
    pending_results: VecDeque<Option<R>>,
    stop_reason: Option<StopReason>,
}

enum StopReason {
    Finished,
    Panicked(String),
}

impl<U, R, S: Sink<R>> FanOutState<U, R, S> {
    fn run_worker<W: FnMut(U) -> R>(
        &self,
        create_worker: impl FnOnce() -> W,
        mut should_continue: impl FnMut() -> bool,
    ) {
        let result = catch_panic(|| {
            let mut worker = create_worker();
            while let Some((number, unit)) = should_continue().then(|| self.take_unit()).flatten() {
                if self.deliver_result(number, worker(unit)).is_break() {
                    break;
                }
            }
        });
        if let Err(message) = result {
            self.order.lock().stop_reason = Some(StopReason::Panicked(message));
            self.progress.notify_all();
        }
    }

    fn take_unit(&self) -> Option<(usize, U)> {
        let mut source = self.source.lock();
        let Some(unit) = source.units.as_mut()?.next() else {
            source.units = None;
            return None;
        };
        source.taken += 1;
        Some((source.taken - 1, unit))
    }

    fn deliver_result(&self, number: usize, result: R) -> ControlFlow<()> {
        let mut guard = self.order.lock();
        let order = &mut *guard;
        let (Some(sink), None) = (&mut order.sink, &order.stop_reason) else { return ControlFlow::Break(()) };
        let slot = number - order.delivered;
        if order.pending_results.len() <= slot {
            order.pending_results.resize_with(slot + 1, || None);
        }
        order.pending_results[slot] = Some(result);
        while order.stop_reason.is_none()
            && let Some(Some(result)) = order.pending_results.pop_front_if(|result| result.is_some())
        {
            order.delivered += 1;
            if sink.accept(result).is_break() {
                order.stop_reason = Some(StopReason::Finished);
            }
        }
        if slot == 0 {
            self.progress.notify_all();
        }
        self.progress.wait_while(&mut guard, |order| {
            order.stop_reason.is_none() && order.pending_results.len() > self.max_pending_results
        });
        if guard.stop_reason.is_none() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }

    fn finish(&self) -> S {
        let taken = {
            let mut source = self.source.lock();
            source.units = None;
            source.taken
        };
        let mut order = self.order.lock();
        self.progress.wait_while(&mut order, |order| order.stop_reason.is_none() && order.delivered < taken);
        if let Some(StopReason::Panicked(message)) = order.stop_reason.replace(StopReason::Finished) {
            std::panic::resume_unwind(Box::new(message));
        }
        order.sink.take().expect("only the caller takes the sink, once")
    }
}
