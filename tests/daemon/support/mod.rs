//! Shared test support: a temporary environment, mock servers and wait functions. Runs on the test's thread.

mod daemon;
mod environment;
pub mod mocks;
pub mod tls;

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

pub use daemon::{Daemon, Transport};
pub use environment::TestEnvironment;
use serde_json::Value;

/// Upper bound of every wait. Only a failing test reaches it, so it allows for a heavily loaded machine.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(120);
pub const TOKEN: &str = "test-token-0123456789";
pub const BASH: &str = "bash --norc --noprofile";

/// Calls `poll` until it returns `Some`. Panics with `description` after [`TEST_TIMEOUT`]. Use it only for a state
/// change that emits no event.
#[track_caller]
pub fn wait_until<T>(description: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + TEST_TIMEOUT;
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(Instant::now() < deadline, "timed out waiting for {description}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Reports a skipped test or assertion on stderr, bypassing the test runner's output capture.
pub fn report_skip(reason: &str) {
    let test_name = std::thread::current().name().unwrap_or_default().to_owned();
    let _ = writeln!(std::io::stderr(), "SKIPPED in {test_name}: {reason}");
}

/// Returns whether `name` is on the tests' `PATH`, and reports a skip if it is not.
pub fn has_program(name: &str) -> bool {
    let is_found = std::env::split_paths(environment::PATH).any(|directory| directory.join(name).exists());
    if !is_found {
        report_skip(&format!("{name} is not installed"));
    }
    is_found
}

/// Returns whether `command` succeeds outside the runtime, and reports a skip if it does not. A program that is linked
/// to a recent OpenSSL cannot start on the simulated old kernel, which lacks `getrandom`.
pub fn can_run_command(command: &str) -> bool {
    let output = std::process::Command::new("sh").args(["-c", command]).env("PATH", environment::PATH).output();
    let is_success = output.is_ok_and(|output| output.status.success());
    if !is_success {
        report_skip(&format!("`{command}` fails on this host"));
    }
    is_success
}

pub fn kernel_has_landlock() -> bool {
    use landlock::{ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr};
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(ABI::V2))
        .is_ok()
}

/// Lists the host pids of the descendants of `ancestor`, parents first.
pub fn list_descendants(ancestor: u32) -> Vec<u32> {
    let mut descendants = Vec::new();
    for thread in std::fs::read_dir(format!("/proc/{ancestor}/task")).into_iter().flatten().flatten() {
        for child in std::fs::read_to_string(thread.path().join("children")).unwrap_or_default().split_whitespace() {
            descendants.push(child.parse().unwrap());
            descendants.extend(list_descendants(child.parse().unwrap()));
        }
    }
    descendants
}

/// Whether the process that a command of this test knows as `pid` runs. The command can be in a PID namespace.
pub fn is_alive(pid: &str) -> bool {
    let is_match = |directory: &Path| {
        let status = std::fs::read_to_string(directory.join("status")).unwrap_or_default();
        let innermost_pid =
            status.lines().find(|line| line.starts_with("NSpid:")).and_then(|line| line.rsplit('\t').next());
        innermost_pid == Some(pid.trim()) && environment::is_test_process(directory)
    };
    std::fs::read_dir("/proc").unwrap().flatten().any(|entry| is_match(&entry.path()))
}

/// Waits until the process that a command knows as `pid` has exited or is a zombie.
#[track_caller]
pub fn wait_for_process_exit(pid: &str) {
    wait_until(&format!("the exit of process {}", pid.trim()), || (!is_alive(pid)).then_some(()));
}

/// Like [`wait_for_process_exit`], for a pid from [`list_descendants`].
#[track_caller]
pub fn wait_for_host_process_exit(pid: u32) {
    let is_running = || std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "));
    wait_until(&format!("the exit of process {pid}"), || (!is_running()).then_some(()));
}

/// Accessors for a JSON response that panic if it has another shape.
pub trait ResponseExt {
    fn get_str(&self, field: &str) -> &str;
    fn get_array(&self, field: &str) -> &[Value];
    /// Asserts that `success` is true, and returns the response.
    fn expect_success(self) -> Self;
    /// Asserts that `success` is false, and returns `message`.
    fn expect_error(&self) -> &str;
}

impl ResponseExt for Value {
    #[track_caller]
    fn get_str(&self, field: &str) -> &str {
        self[field].as_str().unwrap_or_else(|| panic!("`{field}` is not a string in {self:.500}"))
    }

    #[track_caller]
    fn get_array(&self, field: &str) -> &[Value] {
        self[field].as_array().unwrap_or_else(|| panic!("`{field}` is not an array in {self:.500}"))
    }

    #[track_caller]
    fn expect_success(self) -> Self {
        assert_eq!(self["success"], true, "{}", self["message"]);
        self
    }

    #[track_caller]
    fn expect_error(&self) -> &str {
        assert_eq!(self["success"], false, "expected an error response: {}", self["message"]);
        self.get_str("message")
    }
}
