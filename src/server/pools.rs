//! The thread pools that serve requests.

use std::io;

use kiwi_threads::Pool;

/// The threads whose count no flag sets: the other pools, the poll thread, the log and the transports.
const FIXED_THREAD_COUNT: usize = 13;

/// The pool that serves a request. No kind of work can take another's thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolKind {
    Files,
    /// One at a time, in arrival order. A client's other requests wait for its earlier changes.
    Changes,
    Commands,
    Search,
    /// Idle threads of the search pool help with its files, so that a search never waits for an analysis.
    Analysis,
    Uploads,
    /// One at a time, because there is one user.
    Interactive,
}

impl PoolKind {
    /// In the order of the discriminants.
    pub const ALL: [Self; 7] =
        [Self::Files, Self::Changes, Self::Commands, Self::Search, Self::Analysis, Self::Uploads, Self::Interactive];

    /// The pool whose idle threads help with the fan-outs of this one.
    pub fn helper_kind(self) -> Self {
        if self == Self::Analysis { Self::Search } else { self }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Files => "files",
            Self::Changes => "changes",
            Self::Commands => "commands",
            Self::Search => "searches",
            Self::Analysis => "analyses",
            Self::Uploads => "uploads",
            Self::Interactive => "interactive",
        }
    }
}

#[derive(Clone, Copy)]
pub struct PoolSizes {
    pub files: usize,
    pub commands: usize,
    pub search: usize,
}

impl PoolSizes {
    pub fn get_thread_count(&self, kind: PoolKind) -> usize {
        match kind {
            PoolKind::Files => self.files,
            PoolKind::Commands => self.commands,
            PoolKind::Search => self.search,
            PoolKind::Analysis => self.search.min(2),
            PoolKind::Uploads => 2,
            PoolKind::Changes | PoolKind::Interactive => 1,
        }
    }

    pub fn count_process_threads(&self) -> usize {
        self.files + self.commands + self.search + self.get_thread_count(PoolKind::Analysis) + FIXED_THREAD_COUNT
    }
}

/// Indexed by [`PoolKind`]. Each client's admission bounds the queues.
pub struct Pools(Vec<Pool>);

impl Pools {
    pub fn start(sizes: PoolSizes) -> io::Result<Self> {
        let start_pool = |kind: &PoolKind| Pool::start(kind.name(), sizes.get_thread_count(*kind), usize::MAX);
        PoolKind::ALL.iter().map(start_pool).collect::<io::Result<_>>().map(Self)
    }

    pub fn get(&self, kind: PoolKind) -> &Pool {
        &self.0[kind as usize]
    }
}
