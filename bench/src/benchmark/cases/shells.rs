//! Command and session cases.

use std::time::Instant;

use serde_json::{Value, json};

use super::BaseSizes;
use crate::benchmark::case::{
    BenchmarkCase, BenchmarkRequest, ExpectedResult, Goal, expect_text, format_thousands, single_request,
};
use crate::benchmark::client::{RuntimeClient, Transport, to_milliseconds};
use crate::benchmark::workspace::{LINE_BYTES, Workspace};
use crate::{Result, ensure};

pub fn build_cases(base_sizes: BaseSizes) -> Vec<BenchmarkCase> {
    let command = |description: &str, text: String, expected_text: &'static str| {
        BenchmarkCase::request("command", description, move |_| {
            single_request(json!({"command": text}), expect_text(expected_text))
        })
    };
    let sleeps = BenchmarkCase::request("command", "four `sleep 0.5` at once", |_| {
        Ok(BenchmarkRequest {
            fields: json!({"command": "sleep 0.5"}),
            request_count: 4,
            expected: ExpectedResult::Success,
        })
    });
    let interactive = BenchmarkCase::request("interactive", "`true`", |_| {
        single_request(json!({"command": "true"}), ExpectedResult::Success)
    });
    let mut cases = vec![command("`echo`", "echo $((6 * 7))nd".into(), "42nd").with_headline("run a command")];
    cases.extend(BenchmarkCase::at_1x_and_10x(base_sizes.scale * 20, |megabytes| {
        command(
            &format!("printing {megabytes} MB"),
            format!("head -c {megabytes}000000 /dev/zero && echo done"),
            "done",
        )
    }));
    cases.extend([
        sleeps.with_goal(Goal::Under(510.0)).in_quick_run(),
        interactive.with_transports(&[Transport::Managed]),
    ]);

    let session_case = |name: &str, measure: fn(&mut RuntimeClient, &str) -> Result<f64>| {
        BenchmarkCase::new(name, move |client, _| measure_in_session(client, measure)).without_mcp().in_quick_run()
    };
    cases.extend(BenchmarkCase::at_1x_and_10x(1, |count| {
        BenchmarkCase::new(format!("`pty_start`, {count} at once"), move |client, _| {
            measure_session_start(client, count)
        })
        .without_mcp()
    }));
    cases.extend([
        BenchmarkCase::new("`pty_input`, a tracked `echo`", |client, _| measure_echo(client)).in_quick_run(),
        session_case("`pty_input`, a keystroke's echo", measure_keystroke),
        session_case("`pty_interrupt`", measure_interrupt).without_comparison(),
        session_case("`pty_restart`", |client, session| {
            time_until(client, json!({"type": "pty_restart", "session_id": session}), "\"pty_started\"")
        }),
    ]);
    let output_case = |megabytes: usize, suffix| {
        let name = format!("`pty_input`, printing {} MB{suffix}", format_thousands(megabytes));
        BenchmarkCase::new(name, move |client, workspace| measure_output(client, workspace, megabytes * 1_000_000))
            .without_mcp()
    };
    let [small, large] = BenchmarkCase::at_1x_and_10x(base_sizes.scale * 2, |megabytes| output_case(megabytes, ""));
    cases.extend([
        small,
        large.with_headline("output of a shell"),
        output_case(20, ", TLS").with_transports(&[Transport::Tls]),
    ]);
    cases
}

fn send_pty_start(client: &mut RuntimeClient) -> Result<String> {
    let session = client.new_id();
    client.send_json(json!({"type": "pty_start", "session_id": session, "command": "bash --norc --noprofile"}))?;
    Ok(session)
}

/// Opens a session, and runs one command in it so that its shell is initialized.
pub fn open_session(client: &mut RuntimeClient) -> Result<String> {
    let session = send_pty_start(client)?;
    client.receive_containing("\"pty_started\"")?;
    run_tracked_command(client, &session, "true").map(|_| session)
}

pub fn close_session(client: &mut RuntimeClient, session: &str) -> Result {
    client.send_json(json!({"type": "pty_close", "session_id": session}))?;
    client.ping()
}

fn measure_in_session(
    client: &mut RuntimeClient,
    measure: impl FnOnce(&mut RuntimeClient, &str) -> Result<f64>,
) -> Result<f64> {
    let session = open_session(client)?;
    let value = measure(client, &session)?;
    close_session(client, &session)?;
    Ok(value)
}

fn measure_echo(client: &mut RuntimeClient) -> Result<f64> {
    if client.transport != Transport::Mcp {
        return measure_in_session(client, |client, session| Ok(run_tracked_command(client, session, "echo x")?.0));
    }
    let (elapsed, response) = client.time_requests("session_run", &json!({"command": "echo $((6 * 7))nd"}), 1)?;
    ensure!(response.contains("42nd"), "the command did not run: {response:.300}");
    Ok(elapsed)
}

fn measure_session_start(client: &mut RuntimeClient, count: usize) -> Result<f64> {
    let started_at = Instant::now();
    let sessions = (0..count).map(|_| send_pty_start(client)).collect::<Result<Vec<_>>>()?;
    for _ in 0..count {
        client.receive_containing("\"pty_started\"")?;
    }
    let elapsed = to_milliseconds(started_at.elapsed());
    for session in &sessions {
        close_session(client, session)?;
    }
    Ok(elapsed)
}

pub fn build_tracked_command(client: &mut RuntimeClient, session: &str, command: &str) -> Value {
    json!({"type": "pty_input", "session_id": session, "data": command, "command_id": client.new_id()})
}

/// Runs a tracked command. Returns the milliseconds until it completes, and the bytes received meanwhile.
pub fn run_tracked_command(client: &mut RuntimeClient, session: &str, command: &str) -> Result<(f64, usize)> {
    let (message, mut bytes, started_at) = (build_tracked_command(client, session, command), 0, Instant::now());
    client.send_json(message)?;
    loop {
        match client.receive()? {
            done if done.contains("\"pty_command_done\"") => {
                let elapsed = to_milliseconds(started_at.elapsed());
                client.check_success(&done)?;
                return Ok((elapsed, bytes));
            }
            output => bytes += output.len(),
        }
    }
}

fn measure_output(client: &mut RuntimeClient, workspace: &Workspace, bytes: usize) -> Result<f64> {
    let command = format!("cat {}", workspace.create_text_file(bytes / LINE_BYTES)?);
    measure_in_session(client, |client, session| {
        let (elapsed, received_bytes) = run_tracked_command(client, session, &command)?;
        ensure!(received_bytes >= bytes, "only {received_bytes} bytes arrived");
        Ok(elapsed)
    })
}

fn time_until(client: &mut RuntimeClient, message: Value, substring: &str) -> Result<f64> {
    let started_at = Instant::now();
    client.send_json(message)?;
    client.receive_containing(substring).map(|_| to_milliseconds(started_at.elapsed()))
}

/// No prompt or message has this character.
pub const KEY: &str = "%";

pub fn build_keystroke(session: &str) -> Value {
    json!({"type": "pty_input", "session_id": session, "data": KEY})
}

/// The first keystroke waits for the prompt and may be echoed twice, so the second is timed, after a typical typing
/// delay.
fn measure_keystroke(client: &mut RuntimeClient, session: &str) -> Result<f64> {
    time_until(client, build_keystroke(session), KEY)?;
    std::thread::sleep(std::time::Duration::from_millis(20));
    time_until(client, json!({"type": "pty_input", "session_id": session, "data": "&"}), "&")
}

fn measure_interrupt(client: &mut RuntimeClient, session: &str) -> Result<f64> {
    let message = build_tracked_command(client, session, "sh -c 'echo $((6 * 7))nd; exec sleep 600'");
    time_until(client, message, "42nd")?;
    time_until(client, json!({"type": "pty_interrupt", "session_id": session}), "\"pty_command_done\"")
}
