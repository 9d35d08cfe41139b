//! A few sessions that print numbered lines, and are interrupted, restarted, closed and killed.

use std::collections::{BTreeSet, VecDeque};

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::send_log::SendLog;
use super::transcript::{self, NOTICE};
use crate::response::Response;
use crate::{Result, ensure, process};

const SESSION_COUNT: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    /// Contains the sequence number of the `pty_start` or `pty_restart`.
    Starting(u64),
    Ready,
    Killed,
}

#[derive(Clone, Copy, Debug)]
enum CommandKind {
    Print { lines: usize },
    Interrupted,
}

struct Session {
    id: String,
    state: State,
    /// Pending commands by sequence number. There are several only if the earlier ones may have been lost.
    commands: VecDeque<(u64, CommandKind)>,
    output: String,
    /// A gap notice is valid only before the first output on the current connection.
    may_have_gap: bool,
    /// The current shell has run a command, so no restart is in flight.
    has_run_command: bool,
}

#[derive(Default)]
pub struct Sessions {
    open: Vec<Session>,
    /// Session ids with the sequence number of their unacknowledged `pty_close`.
    closing: Vec<(String, u64)>,
    /// The commands that reported completion.
    pub completed_commands: BTreeSet<u64>,
    /// The commands whose session was killed or closed before they completed.
    pub aborted_commands: BTreeSet<u64>,
    pub kills: usize,
    pub gaps: usize,
}

impl Sessions {
    /// Describes a session with a pending event, if any.
    pub fn find_pending(&self) -> Option<String> {
        let busy = self.open.iter().find(|session| session.state != State::Ready || !session.commands.is_empty())?;
        let end = &busy.output[busy.output.floor_char_boundary(busy.output.len().saturating_sub(300))..];
        Some(format!("session {}, which is {:?} with {:?} after {end:?}", busy.id, busy.state, busy.commands))
    }

    /// Starts a session, or performs a random action on one.
    pub fn perform_random_action(&mut self, send_log: &mut SendLog, rng: &mut Rng, runtime: Pid) {
        if self.open.len() < SESSION_COUNT {
            self.open.push(Session::start(send_log, rng));
            return;
        }
        let index = rng.usize(..SESSION_COUNT);
        let session = &mut self.open[index];
        match (session.state, rng.u8(..100)) {
            (State::Starting(_) | State::Killed, _) => {}
            (_, 0 | 9) if session.has_run_command => self.kills += usize::from(session.kill(runtime)),
            (_, 1) => self.close(index, send_log),
            _ if !session.commands.is_empty() => {}
            (_, 2) => {
                session.has_run_command = false;
                session.state =
                    State::Starting(send_log.enqueue(&json!({"type": "pty_restart", "session_id": session.id})));
            }
            (_, 3..6) => session.run(send_log, CommandKind::Interrupted),
            (_, 6) => session.run(send_log, CommandKind::Print { lines: rng.usize(10_000..90_000) }),
            _ => session.run(send_log, CommandKind::Print { lines: rng.usize(1..300) }),
        }
    }

    pub fn close_all(&mut self, send_log: &mut SendLog) {
        for index in (0..self.open.len()).rev() {
            self.close(index, send_log);
        }
    }

    fn close(&mut self, index: usize, send_log: &mut SendLog) {
        let id = self.remove_session(index);
        let number = send_log.enqueue(&json!({"type": "pty_close", "session_id": id}));
        self.closing.push((id, number));
    }

    fn remove_session(&mut self, index: usize) -> String {
        let session = self.open.remove(index);
        self.aborted_commands.extend(session.commands.iter().map(|&(number, _)| number));
        session.id
    }

    /// Recovers each session that waits for the effect of a message that may have been lost.
    pub fn on_connected(&mut self, send_log: &mut SendLog, listed: &[String]) -> Result {
        self.closing.retain(|&(_, number)| !send_log.is_acknowledged(number));
        for (id, number) in &mut self.closing {
            *number = send_log.enqueue(&json!({"type": "pty_close", "session_id": id}));
        }
        for index in (0..self.open.len()).rev() {
            let session = &mut self.open[index];
            session.may_have_gap = true;
            let is_listed = listed.contains(&session.id);
            ensure!(is_listed || session.state != State::Ready, "auth does not list session {}", session.id);
            match (session.state, session.commands.back()) {
                (State::Starting(number), _) if !send_log.is_acknowledged(number) => self.close(index, send_log),
                (_, Some(&(number, CommandKind::Interrupted))) if !send_log.is_acknowledged(number + 1) => {
                    self.close(index, send_log)
                }
                (State::Ready, Some(&(number, _))) if !send_log.is_acknowledged(number) => {
                    session.run(send_log, CommandKind::Print { lines: 1 });
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn on_message(&mut self, send_log: &mut SendLog, response: &Response) -> Result {
        let Some(index) = self.open.iter().position(|session| session.id == response.session_id) else { return Ok(()) };
        let session = &mut self.open[index];
        match (response.kind.as_str(), session.state) {
            ("pty_exited", State::Killed) => drop(self.remove_session(index)),
            (_, State::Killed) | ("pty_started", State::Ready) => {}
            // During a restart this may be a retransmission. The restart still precedes the next command.
            ("pty_started", State::Starting(_)) => session.state = State::Ready,
            ("pty_output", _) => {
                let is_gap =
                    response.data.split(NOTICE).skip(1).any(|notice| transcript::parse_gap_bytes(notice).is_some());
                ensure!(!is_gap || session.may_have_gap, "output was dropped while connected");
                session.may_have_gap = is_gap;
                self.gaps += usize::from(is_gap);
                session.output += &response.data;
            }
            ("pty_command_done", _) => self.completed_commands.extend(session.on_done(send_log, response)?),
            _ => return Err(format!("a session failed: {}", response.error).into()),
        }
        Ok(())
    }
}

impl Session {
    fn start(send_log: &mut SendLog, rng: &mut Rng) -> Self {
        let id = format!("s{}", send_log.next_number());
        let has_bash = std::path::Path::new("/bin/bash").exists();
        let shell = if rng.bool() && has_bash { "bash" } else { "sh" };
        let command = format!("SOAK_SESSION={id} exec {shell}");
        let number = send_log.enqueue(&json!({"type": "pty_start", "session_id": id, "command": command}));
        Self {
            id,
            state: State::Starting(number),
            commands: [].into(),
            output: String::new(),
            may_have_gap: false,
            has_run_command: false,
        }
    }

    fn run(&mut self, send_log: &mut SendLog, kind: CommandKind) {
        let number = send_log.next_number();
        let data = match kind {
            CommandKind::Print { lines } => {
                format!("echo {number} >> ledger; {}", transcript::build_print_command(number, lines))
            }
            CommandKind::Interrupted => "sleep 600".into(),
        };
        send_log.enqueue(
            &json!({"type": "pty_input", "session_id": self.id, "data": data, "command_id": number.to_string()}),
        );
        if matches!(kind, CommandKind::Interrupted) {
            send_log.enqueue(&json!({"type": "pty_interrupt", "session_id": self.id}));
        }
        self.commands.push_back((number, kind));
    }

    fn kill(&mut self, runtime: Pid) -> bool {
        let tag = format!("SOAK_SESSION={}\0", self.id);
        let has_tag = |&pid: &Pid| {
            std::fs::read(process::proc_path(pid, "environ"))
                .is_ok_and(|environ| String::from_utf8_lossy(&environ).contains(&tag))
        };
        let is_leader = |&pid: &Pid| rustix::process::getsid(Some(pid)) == Ok(pid);
        let shells = process::list_command_processes(runtime).into_iter().filter(is_leader).filter(has_tag);
        for shell in shells {
            if kill_process(shell, Signal::KILL).is_ok() {
                self.state = State::Killed;
            }
        }
        self.state == State::Killed
    }

    /// Returns the command's number if it has written to the ledger.
    fn on_done(&mut self, send_log: &mut SendLog, response: &Response) -> Result<Option<u64>> {
        let number = response.command_id.parse()?;
        let Some(position) = self.commands.iter().position(|&(pending_number, _)| pending_number == number) else {
            ensure!(
                number < send_log.first_on_current_connection(),
                "pty_command_done was received twice on one connection"
            );
            return Ok(None);
        };
        send_log.acknowledge(number);
        self.has_run_command = true;
        let ((_, kind), output) = (self.commands[position], std::mem::take(&mut self.output));
        for (earlier, _) in self.commands.drain(..=position).take(position) {
            ensure!(
                !send_log.is_acknowledged(earlier),
                "a command ended before command {earlier}, which arrived first"
            );
        }
        let CommandKind::Print { lines } = kind else {
            ensure!(response.exit_code == 130, "an interrupted command did not report 130");
            return Ok(None);
        };
        ensure!(response.exit_code == 0, "a command failed, after {output:.300}");
        transcript::check_output(&output, number, lines)?;
        Ok(Some(number))
    }
}
