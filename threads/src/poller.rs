//! The poll thread's wait, and the means by which other threads wake it.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

const WAKER_TOKEN: Token = Token(usize::MAX);

/// Waits for descriptors, a deadline or a wake-up.
///
/// Readiness is edge-triggered: a descriptor is reported when it becomes ready, so its owner must
/// remember that it is until a read or write would block.
pub struct Poller {
    poll: Poll,
    events: Events,
    waker: Waker,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let poll = Poll::new()?;
        let mio_waker = mio::Waker::new(poll.registry(), WAKER_TOKEN)?;
        let waker = Waker(Arc::new(WakerState {
            mio_waker,
            is_notified: AtomicBool::new(false),
            is_sleeping: AtomicBool::new(false),
        }));
        Ok(Self { poll, events: Events::with_capacity(128), waker })
    }

    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// Reports `key` whenever `fd` becomes readable or closed, and also writable if `is_writable_reported`.
    /// Closing the descriptor deregisters it.
    pub fn register(&self, fd: BorrowedFd<'_>, key: usize, is_writable_reported: bool) -> io::Result<()> {
        self.poll.registry().register(&mut SourceFd(&fd.as_raw_fd()), Token(key), select_interest(is_writable_reported))
    }

    /// Changes whether a registered descriptor is reported when it becomes writable.
    pub fn reregister(&self, fd: BorrowedFd<'_>, key: usize, is_writable_reported: bool) -> io::Result<()> {
        self.poll.registry().reregister(
            &mut SourceFd(&fd.as_raw_fd()),
            Token(key),
            select_interest(is_writable_reported),
        )
    }

    pub fn deregister(&self, fd: BorrowedFd<'_>) -> io::Result<()> {
        self.poll.registry().deregister(&mut SourceFd(&fd.as_raw_fd()))
    }

    /// Returns the keys that became ready. It returns at once if the waker was notified since the
    /// last wait, so poll every [`WakingReceiver`] after each.
    pub fn wait(&mut self, deadline: Option<Instant>) -> io::Result<impl Iterator<Item = usize> + '_> {
        let state = &self.waker.0;
        state.is_sleeping.store(true, Ordering::SeqCst);
        let timeout = match state.is_notified.load(Ordering::SeqCst) {
            true => Some(Duration::ZERO),
            false => deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())),
        };
        let result = self.poll.poll(&mut self.events, timeout);
        state.is_sleeping.store(false, Ordering::SeqCst);
        state.is_notified.swap(false, Ordering::SeqCst);
        match result {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error),
            _ => {
                Ok(self.events.iter().map(|event| event.token()).filter(|&token| token != WAKER_TOKEN).map(usize::from))
            }
        }
    }
}

fn select_interest(is_writable_reported: bool) -> Interest {
    if is_writable_reported { Interest::READABLE | Interest::WRITABLE } else { Interest::READABLE }
}

/// Ends a [`Poller`]'s wait from any thread. It costs a system call only if the poller sleeps.
#[derive(Clone)]
pub struct Waker(Arc<WakerState>);

struct WakerState {
    mio_waker: mio::Waker,
    is_notified: AtomicBool,
    is_sleeping: AtomicBool,
}

impl Waker {
    pub fn wake(&self) {
        if !self.0.is_notified.swap(true, Ordering::SeqCst) && self.0.is_sleeping.load(Ordering::SeqCst) {
            // Writing to an eventfd that we own cannot fail.
            let _ = self.0.mio_waker.wake();
        }
    }
}

/// The poll thread's end of a channel that wakes it.
pub struct WakingReceiver<T> {
    receiver: Receiver<T>,
    sender: WakingSender<T>,
}

impl<T> WakingReceiver<T> {
    /// For messages whose number the submitted work bounds. Sending never blocks.
    pub fn unbounded(waker: Waker) -> Self {
        Self::from_channel(crossbeam_channel::unbounded(), waker)
    }

    /// For unsolicited messages. Sending blocks while `capacity` messages are unread.
    pub fn bounded(waker: Waker, capacity: usize) -> Self {
        Self::from_channel(crossbeam_channel::bounded(capacity), waker)
    }

    fn from_channel((sender, receiver): (Sender<T>, Receiver<T>), waker: Waker) -> Self {
        Self { receiver, sender: WakingSender { sender, waker } }
    }

    pub fn sender(&self) -> WakingSender<T> {
        self.sender.clone()
    }

    pub fn try_recv(&self) -> Option<T> {
        self.receiver.try_recv().ok()
    }

    pub fn is_empty(&self) -> bool {
        self.receiver.is_empty()
    }
}

/// The sending end of a [`WakingReceiver`].
pub struct WakingSender<T> {
    sender: Sender<T>,
    waker: Waker,
}

impl<T> WakingSender<T> {
    /// Drops `message` if the receiver is gone.
    pub fn send(&self, message: T) {
        if self.sender.send(message).is_ok() {
            self.waker.wake();
        }
    }
}

impl<T> Clone for WakingSender<T> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), waker: self.waker.clone() }
    }
}
