//! Decides when git's hooks and settings are checked, and whether a change was made by the user or by a command. Runs
//! on the thread of a command, before and after it, and on the reaper thread.
//!
//! A change counts as the user's only if no process in the sandbox can have made it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::change_detector::ChangeDetector;
use super::checkout_finder::{CheckoutFinder, ScanDepth};
use super::git_snapshot::{Author, GitSnapshot};
use super::policy::FilesystemPolicy;
use crate::workspace::Scope;
use crate::workspace::git::protection::GitLayout;

/// The delay of the full scan after a command, and its interval while background jobs run.
const FULL_SCAN_DELAY: Duration = Duration::from_secs(1);
const MAX_NOTICE_COUNT: usize = 20;

/// The processes in the sandbox, apart from running commands.
#[derive(Default)]
pub struct Activity {
    /// Whether there is any process but the shells of sessions.
    pub has_jobs: bool,
    /// By the pid of each such shell: counters that grow when it runs a program or writes a file.
    pub shell_counters: BTreeMap<i32, [u64; 2]>,
}

pub struct GitGuard {
    scope: &'static Scope,
    state: Mutex<State>,
    /// Separate from `state`, so that the reaper never waits for a scan in order to read it.
    full_scan_at: Mutex<Option<Instant>>,
}

struct State {
    running_count: usize,
    previous_activity: Activity,
    /// The policy that the mechanisms enforce. `None` before the first command.
    policy: Option<Arc<FilesystemPolicy>>,
    finder: CheckoutFinder,
    /// The checkouts around allowed directories.
    enclosing_checkouts: BTreeSet<PathBuf>,
    checkouts: BTreeMap<PathBuf, ChangeDetector>,
    snapshot: GitSnapshot,
    notices: Vec<String>,
}

impl GitGuard {
    pub fn new(scope: &'static Scope) -> Self {
        let state = State {
            running_count: 0,
            previous_activity: Activity::default(),
            policy: None,
            finder: CheckoutFinder::new(scope.allowed()),
            enclosing_checkouts: BTreeSet::new(),
            checkouts: BTreeMap::new(),
            snapshot: GitSnapshot::default(),
            notices: Vec::new(),
        };
        Self { scope, state: Mutex::new(state), full_scan_at: Mutex::new(None) }
    }

    /// Records the user's changes before a command starts under `policy`.
    pub fn begin_command(&self, policy: Arc<FilesystemPolicy>, read_activity: impl FnOnce() -> Activity) {
        let mut state = self.state.lock();
        if !state.policy.as_ref().is_some_and(|previous| Arc::ptr_eq(previous, &policy)) {
            let layout = GitLayout::find_enclosing(self.scope.workspace(), self.scope);
            state.enclosing_checkouts.extend(layout.map(|layout| layout.checkout));
            state.policy = Some(policy);
        }
        state.running_count += 1;
        if state.running_count == 1 {
            let author = state.update_activity(read_activity());
            let is_full_scan_due = self.full_scan_at.lock().is_some();
            state.check(
                self.scope,
                if is_full_scan_due { ScanDepth::Shallow } else { ScanDepth::Full },
                author,
                author,
            );
        }
    }

    /// Reverts what commands have changed, and returns the notices about that which have not been delivered.
    pub fn finish_command(&self, read_activity: impl FnOnce() -> Activity) -> Vec<String> {
        let mut state = self.state.lock();
        state.running_count -= 1;
        if state.running_count == 0 {
            state.update_activity(read_activity());
        }
        state.check(self.scope, ScanDepth::Shallow, Author::Command, Author::Command);
        self.full_scan_at.lock().get_or_insert_with(|| Instant::now() + FULL_SCAN_DELAY);
        std::mem::take(&mut state.notices)
    }

    /// Keeps `notices` for the next command.
    pub fn defer_notices(&self, notices: Vec<String>) {
        self.state.lock().notices.extend(notices);
    }

    pub fn get_full_scan_deadline(&self) -> Option<Instant> {
        *self.full_scan_at.lock()
    }

    /// Call it at the deadline, and with `is_final` once every process has exited.
    pub fn run_full_scan(&self, is_final: bool, read_activity: impl FnOnce() -> Activity) {
        let mut state = self.state.lock();
        let was_due = self.full_scan_at.lock().is_some();
        let mut author = Author::Command;
        if state.running_count == 0 {
            author = state.update_activity(read_activity());
        } else if !is_final {
            // A running command can rely on a setting until it ends.
            *self.full_scan_at.lock() = Some(Instant::now() + FULL_SCAN_DELAY);
            return;
        }
        if was_due || author == Author::Command {
            state.check(self.scope, ScanDepth::Full, author, Author::Command);
        }
        *self.full_scan_at.lock() = state.previous_activity.has_jobs.then(|| Instant::now() + FULL_SCAN_DELAY);
    }
}

impl State {
    /// Returns the author of the changes since the previous call.
    fn update_activity(&mut self, activity: Activity) -> Author {
        let previous = std::mem::replace(&mut self.previous_activity, activity);
        let current = &self.previous_activity;
        let has_active_shell =
            current.shell_counters.iter().any(|(pid, counters)| previous.shell_counters.get(pid) != Some(counters));
        if previous.has_jobs || current.has_jobs || has_active_shell { Author::Command } else { Author::User }
    }

    fn check(&mut self, scope: &Scope, scan_depth: ScanDepth, author: Author, new_checkout_author: Author) {
        let Some(policy) = self.policy.clone() else { return };
        self.finder.scan(scan_depth);
        self.checkouts
            .retain(|path, _| self.finder.checkouts.contains(path) || self.enclosing_checkouts.contains(path));
        for path in self.finder.checkouts.union(&self.enclosing_checkouts) {
            let known_sources = self.checkouts.get(path);
            if known_sources.is_some_and(|sources| !sources.has_changed()) {
                continue;
            }
            let is_new = known_sources.is_none();
            let author = if is_new { new_checkout_author } else { author };
            let (sources, notices) = self.snapshot.check_checkout(scope, &policy, path, author, is_new);
            self.checkouts.insert(path.clone(), sources);
            for notice in notices {
                log::warn!("{notice}");
                self.notices.push(notice);
            }
        }
        self.notices.truncate(MAX_NOTICE_COUNT);
        self.snapshot.read_only_directories.clone_from(&policy.mounts.read_only_directories);
    }
}
