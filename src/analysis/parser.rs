//! Parses one text within the time limit and the memory budget. Runs on the thread that needs the file's facts.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use rustix::time::{ClockId, clock_gettime};

use super::cache::ParseOutcome;
use super::collect::collect_facts;
use super::context::AnalysisContext;
use super::languages::Dialect;
use super::source::decode_source;
use super::syntax::parse_raw;
use crate::error::{Error, ErrorKind};
use crate::sys::{allocator, parser_allocator};
use crate::util::memory::{self, Reservation};

/// In CPU time, so that the load of the host does not change a result.
pub const PARSE_TIMEOUT: Duration = Duration::from_secs(5);

/// The file's bytes, its text and its preprocessed text.
const TEXT_COPY_COUNT: usize = 3;
/// A preprocessor cannot be interrupted, so its worst case is reserved first: a 16-byte token for each byte of the
/// text, in a vector of twice that capacity.
const PREPROCESSOR_BYTES_PER_BYTE: usize = 32;
/// A reservation grows in steps, so that most checks touch no shared state.
const RESERVATION_STEP_BYTES: usize = 128 << 10;

/// Every parse holds it shared, except the retry of one that ran out of memory while others were running.
static PARSE_LOCK: RwLock<()> = RwLock::new(());
static STARTED_PARSE_COUNT: AtomicUsize = AtomicUsize::new(0);
static FINISHED_PARSE_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Charges a parse on the current thread to the memory budget.
struct ParseMemory {
    reservation: Reservation,
    reserved_bytes: usize,
    text_bytes: usize,
}

impl ParseMemory {
    fn new(text: &str) -> Self {
        parser_allocator::install();
        Self { reservation: Reservation::default(), reserved_bytes: 0, text_bytes: TEXT_COPY_COUNT * text.len() }
    }

    /// Reserves tree-sitter's allocations and `other_bytes`, with a margin for the growth until the next call.
    fn update(&mut self, other_bytes: usize, path: &Path) -> Result<(), Error> {
        let used_bytes = parser_allocator::get_allocated_bytes() + self.text_bytes + other_bytes;
        let needed_bytes = (used_bytes + used_bytes / 8).next_multiple_of(RESERVATION_STEP_BYTES);
        if needed_bytes > self.reserved_bytes {
            if !self.reservation.try_resize(needed_bytes) {
                self.reservation.resize(needed_bytes, &format!("Parsing {}", path.display()))?;
            }
            self.reserved_bytes = needed_bytes;
        }
        Ok(())
    }
}

impl Drop for ParseMemory {
    fn drop(&mut self) {
        // Otherwise each thread's arena would keep its own peak, and their sum could exceed the budget.
        if self.reserved_bytes > memory::get_limit() / 8 {
            allocator::release_free_memory();
        }
    }
}

/// Parses `text`, which is the content of `path`. Whether it fits in the budget depends neither on the cache nor on
/// concurrent parses.
pub fn parse(context: &AnalysisContext, dialect: Dialect, path: &Path, text: &str) -> Result<ParseOutcome, Error> {
    let shared_guard = PARSE_LOCK.read();
    let sequence_number = STARTED_PARSE_COUNT.fetch_add(1, Ordering::SeqCst);
    let started_alone = FINISHED_PARSE_COUNT.load(Ordering::SeqCst) == sequence_number;
    let result = try_parse(context, dialect, path, text);
    let was_alone = started_alone && STARTED_PARSE_COUNT.load(Ordering::SeqCst) == sequence_number + 1;
    FINISHED_PARSE_COUNT.fetch_add(1, Ordering::SeqCst);
    drop(shared_guard);
    match result {
        Err(error) if error.kind == ErrorKind::LimitExceeded && !was_alone => {
            let _exclusive_guard = PARSE_LOCK.write();
            try_parse(context, dialect, path, text)
        }
        result => result,
    }
}

fn try_parse(context: &AnalysisContext, dialect: Dialect, path: &Path, text: &str) -> Result<ParseOutcome, Error> {
    let (started_at, initial_cpu_time) = (Instant::now(), get_thread_cpu_time());
    let (mut memory, mut error) = (ParseMemory::new(text), None);
    let mut should_abort = |other_bytes| {
        let mut result = memory.update(other_bytes, path);
        while result.is_err() && context.fact_cache.evict_half() {
            result = memory.update(other_bytes, path);
        }
        error = result.and_then(|()| context.check_deadline()).err();
        // Reading the CPU clock is a system call, so the wall clock is checked first.
        error.is_some()
            || (started_at.elapsed() > PARSE_TIMEOUT && get_thread_cpu_time() - initial_cpu_time > PARSE_TIMEOUT)
    };
    let facts = if should_abort(PREPROCESSOR_BYTES_PER_BYTE * text.len()) {
        None
    } else {
        collect_facts(dialect.compile(), text, &mut should_abort)
    };
    match (facts, error) {
        (Some(facts), _) => Ok(ParseOutcome::Facts(Arc::new(facts))),
        (None, Some(error)) => Err(error),
        (None, None) => Ok(ParseOutcome::TimedOut),
    }
}

fn get_thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// Returns the sorted 1-based lines of the syntax errors in `file_bytes`, the content of `path`. Returns `None` if the
/// language is unsupported, or if the parse exceeds `deadline` or the memory budget.
pub fn find_syntax_error_lines(path: &Path, file_bytes: &[u8], deadline: Instant) -> Option<Vec<u32>> {
    /// No larger file parses within an interactive deadline, and preprocessing cannot be interrupted.
    const MAX_BYTES: usize = 256 << 10;
    let dialect = Dialect::from_path(path).or_else(|| Dialect::from_shebang(file_bytes))?;
    if file_bytes.len() > MAX_BYTES {
        return None;
    }
    let text = decode_source(path, file_bytes).ok()?;
    let mut memory = ParseMemory::new(&text);
    memory.update(PREPROCESSOR_BYTES_PER_BYTE * text.len(), path).ok()?;
    let grammar = dialect.compile();
    let mut should_abort = |_| Instant::now() >= deadline || memory.update(0, path).is_err();
    let tree = parse_raw(&grammar.kind_table, &grammar.preprocess(&text).0, &mut should_abort)?;
    // A preprocessor may join lines, so they are counted in `text`.
    let (mut lines, mut line, mut counted_end) = (Vec::new(), 1, 0);
    for offset in list_error_offsets(&tree) {
        let offset = offset.clamp(counted_end, text.len().saturating_sub(1).max(counted_end));
        line += bytecount::count(&text.as_bytes()[counted_end..offset], b'\n') as u32;
        counted_end = offset;
        lines.push(line);
    }
    lines.dedup();
    Some(lines)
}

/// Returns the start offsets of the innermost error nodes and of the missing nodes, in source order.
fn list_error_offsets(tree: &tree_sitter::Tree) -> Vec<usize> {
    let (mut offsets, mut cursor) = (Vec::new(), tree.walk());
    loop {
        let node = cursor.node();
        if node.has_error() || node.is_error() {
            if node.children(&mut node.walk()).any(|child| child.has_error()) {
                cursor.goto_first_child();
                continue;
            }
            offsets.push(node.start_byte());
        }
        while !cursor.goto_next_sibling() {
            if !cursor.goto_parent() {
                return offsets;
            }
        }
    }
}
