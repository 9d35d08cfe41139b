use std::io::Write;
use std::ops::ControlFlow;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{bounded, unbounded};
use kiwi_threads::{
    Access, ByteBudget, OrderedQueue, Poller, Pool, QueueFullError, Sink, Timers, WakingReceiver, catch_panic,
};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn poller_reports_a_descriptor_by_its_key() {
    let mut poller = Poller::new().unwrap();
    let (local, mut peer) = UnixStream::pair().unwrap();
    poller.register(local.as_fd(), 7, false).unwrap();
    peer.write_all(b"x").unwrap();
    assert_eq!(poller.wait(None).unwrap().collect::<Vec<_>>(), [7]);
}

#[test]
fn sleeping_poller_misses_no_message() {
    let mut poller = Poller::new().unwrap();
    let receiver = WakingReceiver::bounded(poller.waker(), 2);
    for _ in 0..4 {
        let sender = receiver.sender();
        thread::spawn(move || (0..5_000).for_each(|n| sender.send(n)));
    }
    let mut received = 0;
    while received < 20_000 {
        assert_eq!(poller.wait(None).unwrap().count(), 0);
        received += std::iter::from_fn(|| receiver.try_recv()).count();
    }
}

#[test]
fn timers_fire_in_order_unless_cancelled() {
    let (mut timers, now) = (Timers::default(), Instant::now());
    timers.set(now + 3 * SECOND, "late");
    let cancelled = timers.set(now + SECOND, "cancelled");
    timers.set(now + SECOND, "early");
    timers.cancel(cancelled);
    assert_eq!((timers.next_deadline(), timers.pop_due(now)), (Some(now + SECOND), None));
    assert_eq!(std::iter::from_fn(|| timers.pop_due(now + 3 * SECOND)).collect::<Vec<_>>(), ["early", "late"]);
}

#[test]
fn full_queue_rejects_immediately_and_thread_survives_panic() {
    let pool = Pool::start("test", 1, 1).unwrap();
    let ((started, has_started), (release, released)) = (bounded(0), bounded::<()>(0));
    pool.submit(move || {
        started.send(()).unwrap();
        let _ = released.recv();
        panic!("on purpose");
    })
    .unwrap();
    has_started.recv().unwrap();
    let (done, is_done) = bounded(1);
    pool.submit(move || done.send("ran").unwrap()).unwrap();
    assert_eq!(pool.submit(|| ()), Err(QueueFullError));
    drop(release);
    assert_eq!(is_done.recv(), Ok("ran"));
}

#[test]
fn every_thread_of_a_pool_takes_a_job() {
    let pool = Pool::start("test", 4, 16).unwrap();
    for _ in 0..500 {
        let barrier = Arc::new(Barrier::new(5));
        for _ in 0..4 {
            let barrier = barrier.clone();
            pool.submit(move || _ = barrier.wait()).unwrap();
        }
        barrier.wait();
    }
}

#[test]
fn reads_wait_for_earlier_exclusive_work_only() {
    let (mut queue, now) = (OrderedQueue::new(2 * SECOND), Instant::now());
    for (access, name) in
        [(Access::Exclusive, "a"), (Access::AfterWrites, "b"), (Access::Exclusive, "c"), (Access::AfterWrites, "d")]
    {
        queue.push(access, name);
    }
    assert_eq!([queue.pop_ready(now), queue.pop_ready(now)], [Some("a"), None]);
    let later = queue.next_deadline().unwrap();
    assert_eq!(later, now + 2 * SECOND);
    assert_eq!([queue.pop_ready(later), queue.pop_ready(later)], [Some("b"), None]);
    queue.finish_exclusive();
    assert_eq!([queue.pop_ready(later), queue.pop_ready(later)], [Some("c"), None]);
    queue.finish_exclusive();
    assert_eq!(queue.pop_ready(later), Some("d"));
}

#[test]
fn byte_budget_regains_capacity_after_release() {
    let budget = ByteBudget::new(10);
    budget.acquire(12);
    budget.release(2);
    assert!(!budget.has_capacity());
    budget.release(4);
    assert!(budget.has_capacity() && budget.used_bytes() == 6);
}

#[test]
fn broadcast_runs_on_every_thread() {
    static BARRIER: std::sync::LazyLock<Barrier> = std::sync::LazyLock::new(|| Barrier::new(4));
    let pool = Pool::start("test", 3, 1).unwrap();
    pool.broadcast(|| _ = BARRIER.wait());
    BARRIER.wait();
}

#[test]
fn results_of_a_fan_out_come_in_order_and_idle_threads_help() {
    let pool = Pool::start("test", 3, 4).unwrap();
    // The first two units end only when two threads hold one each.
    let barrier = Arc::new(Barrier::new(2));
    let create_worker = move || {
        let barrier = barrier.clone();
        move |n: usize| {
            if n < 2 {
                barrier.wait();
            }
            n * 2
        }
    };
    let doubled = pool.handle().fan_out(0..10_000, create_worker, Vec::new());
    assert!(doubled.into_iter().eq((0..10_000).map(|n| n * 2)));
}

#[test]
fn sink_break_stops_the_fan_out() {
    struct TenResults(usize);
    impl Sink<usize> for TenResults {
        fn accept(&mut self, _: usize) -> ControlFlow<()> {
            self.0 += 1;
            if self.0 == 10 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        }
    }
    let pool = Pool::start("test", 4, 4).unwrap();
    let started = Arc::new(AtomicUsize::new(0));
    let counter = started.clone();
    let endless = std::iter::repeat_with(move || counter.fetch_add(1, Ordering::SeqCst));
    assert_eq!(pool.handle().fan_out(endless, || |n| n, TenResults(0)).0, 10);
    assert!(started.load(Ordering::SeqCst) < 100);
}

#[test]
fn helper_leaves_for_a_waiting_job() {
    let pool = Pool::start("test", 2, 4).unwrap();
    let ((served, was_served), (helping, is_helping), (ended, has_ended)) = (bounded(1), unbounded(), bounded(1));
    let handle = pool.handle();
    pool.submit(move || {
        let until_served = std::iter::repeat(()).take_while(move |()| was_served.is_empty());
        let create_worker = move || {
            let _ = helping.send(());
            |()| ()
        };
        handle.fan_out(until_served, create_worker, Vec::new());
        ended.send(()).unwrap();
    })
    .unwrap();
    assert_eq!(is_helping.iter().take(2).count(), 2);
    pool.submit(move || served.send(()).unwrap()).unwrap();
    has_ended.recv().unwrap();
}

#[test]
fn panic_in_any_unit_reaches_the_caller() {
    let pool = Pool::start("test", 4, 4).unwrap();
    let result = catch_panic(|| pool.handle().fan_out(0..1_000, || |n: u32| assert!(n != 700, "unit 700"), Vec::new()));
    assert_eq!(result.unwrap_err(), "unit 700");
}
