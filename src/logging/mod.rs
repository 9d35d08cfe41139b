//! The back end of the `log` facade. Any thread enqueues entries; the log thread masks secrets in them and writes
//! them, so that a stalled reader blocks no request.

mod bounded_file;
mod format;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

use log::{Level, LevelFilter, Metadata, Record};
use parking_lot::{Condvar, Mutex, MutexGuard};

use self::bounded_file::BoundedFile;
use self::format::{Entry, Formatter, MAX_LINE_BYTES, Style};
use crate::util::format::format_count;
use crate::util::memory::SMALL_STACK_BYTES;

/// The target of a record that reports a success. A terminal shows it in green.
pub const SUCCESS: &str = "kiwi_runtime::success";

const MAX_QUEUED_BYTES: usize = 512 << 10;
/// Session output may use only this much of the queue, which leaves the rest to the lines about requests.
const MAX_QUEUED_OUTPUT_BYTES: usize = 64 << 10;
const MAX_SECRETS: usize = 512;
const MAX_CREDENTIALS: usize = 32;
/// A shorter line of a secret, such as a brace, reveals nothing.
const MIN_SECRET_BYTES: usize = 6;
const MAX_REQUEST_ID_BYTES: usize = 36;
/// The log thread sleeps for this long after a write, so that a burst of requests does not wake it for each.
const BATCH_INTERVAL: Duration = Duration::from_millis(20);

static LOGGER: LazyLock<Logger> = LazyLock::new(Logger::default);

thread_local! {
    static REQUEST_ID: RefCell<String> = const { RefCell::new(String::new()) };
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Destination {
    Stdout,
    #[default]
    Stderr,
    /// Standard error is a regular file, whose size is limited.
    BoundedStderr,
}

#[derive(Default)]
struct State {
    destination: Destination,
    is_terminal: bool,
    queue: Vec<Entry>,
    queued_bytes: usize,
    discarded_bytes: usize,
    secrets: Arc<VecDeque<String>>,
    credentials: Arc<VecDeque<String>>,
    is_paused: bool,
    is_writing: bool,
    is_flushing: bool,
}

#[derive(Default)]
struct Logger {
    state: Mutex<State>,
    entry_queued: Condvar,
    flush_requested: Condvar,
    batch_written: Condvar,
}

/// Installs the logger and starts its thread.
pub fn start(destination: Destination, max_level: LevelFilter) -> io::Result<()> {
    let (stream, is_terminal): (Box<dyn Write + Send>, _) = match destination {
        Destination::Stdout => (Box::new(io::stdout()), io::stdout().is_terminal()),
        Destination::Stderr => (Box::new(io::stderr()), io::stderr().is_terminal()),
        Destination::BoundedStderr => (Box::new(BoundedFile(io::stderr().as_fd().try_clone_to_owned()?.into())), false),
    };
    let mut state = LOGGER.state.lock();
    state.destination = destination;
    state.is_terminal = is_terminal;
    log::set_logger(&*LOGGER).map_err(|error| io::Error::other(error.to_string()))?;
    log::set_max_level(max_level);
    thread::Builder::new()
        .name("log".into())
        .stack_size(SMALL_STACK_BYTES)
        .spawn(move || LOGGER.run_writer(stream, is_terminal))?;
    Ok(())
}

/// Runs `task`, and prefixes `request_id` to the records that it logs on this thread.
pub fn with_request_id<T>(request_id: &str, task: impl FnOnce() -> T) -> T {
    let request_id = request_id.trim_matches('"');
    REQUEST_ID.with_borrow_mut(|current| {
        current.clear();
        current.push_str(&request_id[..request_id.floor_char_boundary(MAX_REQUEST_ID_BYTES)]);
    });
    let result = task();
    REQUEST_ID.with_borrow_mut(String::clear);
    result
}

pub fn is_on_stdout() -> bool {
    LOGGER.state.lock().destination == Destination::Stdout
}

/// Diffs are logged only to a terminal.
pub fn is_diff_enabled() -> bool {
    Level::Info <= log::max_level() && LOGGER.state.lock().is_terminal
}

pub fn log_diff(diff: &str) {
    if is_diff_enabled() {
        LOGGER.enqueue(diff.len(), MAX_QUEUED_BYTES, || Entry::Diff(diff.to_owned()));
    }
}

pub fn log_session_output(session_id: &Arc<str>, text: &str) {
    if Level::Info <= log::max_level() {
        let create_entry = || Entry::Output { session_id: session_id.clone(), text: text.into() };
        LOGGER.enqueue(text.len(), MAX_QUEUED_OUTPUT_BYTES, create_entry);
    }
}

/// Writes the session's unterminated last line.
pub fn end_session_output(session_id: &Arc<str>) {
    LOGGER.enqueue(0, MAX_QUEUED_BYTES, || Entry::EndOfOutput { session_id: session_id.clone() });
}

/// Masks `secret` in every later line.
pub fn register_secret(secret: &str) {
    insert_secret(&mut LOGGER.state.lock().secrets, secret, MAX_SECRETS);
}

/// Like [`register_secret`], for the runtime's own tokens and passwords, which forwarded secrets never evict.
pub fn register_credential(secret: &str) {
    insert_secret(&mut LOGGER.state.lock().credentials, secret, MAX_CREDENTIALS);
}

/// Resumes the log when dropped.
pub struct PauseGuard(());

impl Drop for PauseGuard {
    fn drop(&mut self) {
        LOGGER.state.lock().is_paused = false;
        LOGGER.entry_queued.notify_one();
    }
}

/// Flushes the log, then suspends writing until the guard is dropped.
pub fn pause() -> PauseGuard {
    flush(Duration::from_millis(500));
    LOGGER.state.lock().is_paused = true;
    PauseGuard(())
}

/// Writes the last line of the log, regardless of the level filter and of a full queue.
pub fn log_and_flush(level: Level, text: &str) {
    LOGGER.state.lock().is_paused = false;
    LOGGER.enqueue(0, usize::MAX, || Entry::Line(level.into(), text.into()));
    flush(Duration::from_secs(1));
}

/// Blocks until the queue is written, or `timeout` elapses.
pub fn flush(timeout: Duration) {
    let mut state = LOGGER.state.lock();
    state.is_flushing = true;
    LOGGER.flush_requested.notify_one();
    LOGGER.batch_written.wait_while_for(&mut state, |state| state.is_writing || !state.queue.is_empty(), timeout);
    state.is_flushing = false;
}

impl log::Log for Logger {
    /// Libraries log headers and frames, which contain credentials.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
    }

    fn log(&self, record: &Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let mut text = REQUEST_ID.with_borrow(|request_id| match request_id.as_str() {
            "" => record.args().to_string(),
            _ => format!("[{request_id}] {}", record.args()),
        });
        text.truncate(text.floor_char_boundary(MAX_LINE_BYTES));
        text.shrink_to(MAX_LINE_BYTES);
        let style = if record.target() == SUCCESS { Style::Success } else { record.level().into() };
        self.enqueue(text.len(), MAX_QUEUED_BYTES, || Entry::Line(style, text));
    }

    fn flush(&self) {
        flush(Duration::from_secs(1));
    }
}

impl Logger {
    /// Discards the entry if `max_queued_bytes` are queued already.
    fn enqueue(&self, size_bytes: usize, max_queued_bytes: usize, create_entry: impl FnOnce() -> Entry) {
        let mut state = self.state.lock();
        if state.queued_bytes >= max_queued_bytes {
            state.discarded_bytes += size_bytes;
            return;
        }
        if state.discarded_bytes > 0 {
            let discarded = format_count(std::mem::take(&mut state.discarded_bytes), "byte");
            let text = format!("The log could not keep up, and discarded {discarded}.");
            state.queue.push(Entry::Line(Style::Warning, text));
        }
        state.queued_bytes += size_bytes + size_of::<Entry>();
        state.queue.push(create_entry());
        self.entry_queued.notify_one();
    }

    fn run_writer(&self, mut stream: impl Write, is_terminal: bool) {
        let mut formatter = Formatter::new(is_terminal);
        let mut state = self.state.lock();
        loop {
            self.entry_queued.wait_while(&mut state, |state| state.is_paused || state.queue.is_empty());
            let entries = std::mem::take(&mut state.queue);
            let secret_lists = [state.secrets.clone(), state.credentials.clone()];
            state.queued_bytes = 0;
            state.is_writing = true;
            MutexGuard::unlocked(&mut state, || {
                let secrets = secret_lists.iter().flat_map(|list| list.iter());
                let text = formatter.format_batch(entries, secrets);
                // The runtime keeps serving after the log's reader has exited.
                let _ = stream.write_all(text.as_bytes()).and_then(|()| stream.flush());
            });
            state.is_writing = false;
            self.batch_written.notify_all();
            self.flush_requested.wait_while_for(&mut state, |state| !state.is_flushing, BATCH_INTERVAL);
        }
    }
}

/// Inserts each line of `secret`, because the log is masked line by line. Evicts the oldest beyond `capacity`.
fn insert_secret(secrets: &mut Arc<VecDeque<String>>, secret: &str, capacity: usize) {
    for line in secret.lines().map(str::trim).filter(|line| line.len() >= MIN_SECRET_BYTES) {
        let secrets = Arc::make_mut(secrets);
        secrets.retain(|existing| existing != line);
        secrets.truncate(capacity - 1);
        secrets.push_front(line.to_owned());
    }
}
