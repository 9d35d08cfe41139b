//! Latency under load, and wake-ups while idle.

use std::fs::File;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::TreeSource;
use super::searches::NO_LITERAL;
use super::shells::{self, KEY};
use crate::benchmark::case::{BenchmarkCase, Goal, Sampling, percentile};
use crate::benchmark::client::{RuntimeClient, Transport, to_milliseconds};
use crate::benchmark::poll_iterations::measure_longest_iteration;
use crate::benchmark::workspace::{LINE_BYTES, Workspace, generate_text};
use crate::environment::write_file;
use crate::{Result, ensure, process};

/// The runtime's default session limit, and the maximum default size of its search pool.
const SESSION_COUNT: usize = 16;
const THREAD_COUNT: usize = 8;
const PROBE_COUNT: usize = 300;
/// Shorter than the 20 s until the first keep-alive ping.
const IDLE_TIME: Duration = Duration::from_secs(10);

pub fn build_cases(tree: &TreeSource) -> Vec<BenchmarkCase> {
    let root = tree.clone();
    let mut cases = vec![
        build_iteration_case("eight regex searches", move |client, workspace| {
            let search = NO_LITERAL.build_tree_request(root.path(workspace)?);
            measure_longest_iteration(client, |client| {
                client.time_requests("search_in_files", &search, THREAD_COUNT).map(drop)
            })
        }),
        build_iteration_case("16 flooding sessions", measure_session_flood),
        build_iteration_case("a command that prints 200 MB", |client, _| {
            measure_longest_iteration(client, |client| {
                client.time_requests("command", &json!({"command": "head -c 200000000 /dev/zero"}), 1).map(drop)
            })
        }),
        build_iteration_case("a stalled log", |client, _| {
            measure_longest_iteration(client, |client| stat_sequentially(client, 3_000))
        })
        .with_transports(&[Transport::StalledLog]),
        build_iteration_case("a held token lock", measure_with_token_lock_held).with_sampling(Sampling::Cold),
    ];
    for (transport, description) in
        [(Transport::WebSocket, "a message of 9 MB"), (Transport::Tls, "a message of 9 MB, TLS")]
    {
        let case = build_iteration_case(description, |client, workspace| {
            let content = generate_text(9_000_000 / LINE_BYTES, "compute(text, 'plain')");
            let write = json!({"path": workspace.create_mutable_text_file(1)?, "content": content});
            measure_longest_iteration(client, |client| client.time_requests("write_file", &write, 1).map(drop))
        });
        cases.push(BenchmarkCase {
            is_compared: true,
            ..case.with_transports(&[transport]).with_goal(Goal::Under(15.0))
        });
    }
    for (command, activity) in [("sleep 600", "wait"), ("while :; do :; done", "compute")] {
        for (is_keystroke, probe) in [(false, "`stat_file`"), (true, "a keystroke's echo")] {
            let name = format!("99th percentile of {probe}, during eight searches and eight commands that {activity}");
            let root = tree.clone();
            let case = BenchmarkCase::new(name, move |client, workspace| {
                measure_latency_under_load(
                    client,
                    &NO_LITERAL.build_tree_request(root.path(workspace)?),
                    command,
                    is_keystroke,
                )
            });
            cases.push(
                case.with_transports(&[Transport::WebSocket])
                    .with_sampling(Sampling::Single)
                    .without_comparison()
                    .with_goal(Goal::Under(5.0)),
            );
        }
    }
    let idle = BenchmarkCase::new("wake-ups in 10 s, idle with 16 sessions", |client, _| count_idle_wakeups(client));
    cases.push(
        idle.with_unit("")
            .with_transports(&[Transport::WebSocket])
            .with_sampling(Sampling::Single)
            .without_comparison()
            .with_goal(Goal::Zero),
    );
    cases
}

fn build_iteration_case(
    during: &str,
    measure: impl Fn(&mut RuntimeClient, &Workspace) -> Result<f64> + 'static,
) -> BenchmarkCase {
    let case = BenchmarkCase::new(format!("the poll thread's longest iteration, during {during}"), measure);
    case.with_transports(&[Transport::WebSocket]).without_comparison().with_goal(Goal::Under(1.0))
}

fn stat_sequentially(client: &mut RuntimeClient, count: usize) -> Result {
    for _ in 0..count {
        client.time_requests("stat_file", &json!({"path": "."}), 1)?;
    }
    Ok(())
}

fn measure_session_flood(client: &mut RuntimeClient, workspace: &Workspace) -> Result<f64> {
    let command = format!("cat {}", workspace.create_text_file(2_000_000 / LINE_BYTES)?);
    let sessions = (0..SESSION_COUNT).map(|_| shells::open_session(client)).collect::<Result<Vec<_>>>()?;
    let commands =
        sessions.iter().map(|session| shells::build_tracked_command(client, session, &command).to_string()).collect();
    let longest = measure_longest_iteration(client, |client| {
        client.send(commands)?;
        for _ in 0..SESSION_COUNT {
            client.receive_containing("\"pty_command_done\"")?;
        }
        Ok(())
    })?;
    for session in &sessions {
        shells::close_session(client, session)?;
    }
    Ok(longest)
}

/// An upload finds the token expired, and waits for the credentials lock to refresh it.
fn measure_with_token_lock_held(client: &mut RuntimeClient, workspace: &Workspace) -> Result<f64> {
    let credentials_path = client
        .home
        .path(&format!(".kiwi/tokens-127.0.0.1-{}.json", client.port().ok_or("the transport has no backend")?));
    write_file(&credentials_path, json!({"access_token": "old", "refresh_token": "old", "expires_at": 1}).to_string())?;
    let (lock, file) = (File::create(credentials_path.with_extension("lock"))?, workspace.create_text_file(100)?);
    lock.lock()?;
    measure_longest_iteration(client, |client| {
        client.send_requests("read_files", &json!({"paths": [file]}), 1)?;
        let early = client.receive_within(Duration::from_millis(50))?;
        ensure!(early.is_none(), "the upload did not wait for the lock: {:.300}", early.unwrap_or_default());
        stat_sequentially(client, 300)
    })
}

fn measure_latency_under_load(
    client: &mut RuntimeClient,
    search: &Value,
    command: &str,
    is_keystroke: bool,
) -> Result<f64> {
    let session = shells::open_session(client)?;
    client.send_json(shells::build_keystroke(&session))?;
    client.receive_containing(KEY)?;
    client.send_requests("command", &json!({"command": command, "timeout_sec": 120}), THREAD_COUNT)?;
    client.send_requests("search_in_files", search, THREAD_COUNT)?;
    let mut delays = Vec::new();
    for _ in 0..PROBE_COUNT {
        std::thread::sleep(Duration::from_millis(10));
        let (probe, expected) = if is_keystroke {
            (shells::build_keystroke(&session).to_string(), "\"pty_output\"")
        } else {
            (client.encode("stat_file", &json!({"path": "."})), "\"is_dir\"")
        };
        let (started_at, mut finished) = (Instant::now(), 0);
        client.send(vec![probe])?;
        while let message = client.receive()?
            && !message.contains(expected)
        {
            finished += usize::from(message.contains("\"files_scanned\""));
        }
        delays.push(to_milliseconds(started_at.elapsed()));
        client.send_requests("search_in_files", search, finished)?;
    }
    Ok(percentile(delays, 99).ok_or("no probe was sent")?)
}

/// Counts the voluntary context switches of all threads.
fn count_idle_wakeups(client: &mut RuntimeClient) -> Result<f64> {
    for _ in 0..SESSION_COUNT {
        shells::open_session(client)?;
    }
    while client.receive_within(Duration::from_secs(1))?.is_some() {}
    let switches = |client: &RuntimeClient| {
        let statuses =
            process::list_proc_entries(client.process.pid(), "task").into_iter().map(|task| task.join("status"));
        statuses.map(|status| process::read_proc_value(status, "voluntary_ctxt_switches")).sum::<Result<u64>>()
    };
    let before = switches(client)?;
    client.receive_within(IDLE_TIME)?;
    Ok(switches(client)?.saturating_sub(before) as f64)
}
