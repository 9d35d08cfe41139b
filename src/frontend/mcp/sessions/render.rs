//! Renders session reports and lists as text. Runs on the poll thread.

use crate::session::{EndReason, Ownership, SessionReport, SessionStatus, SessionSummary, WaitOutcome};
use crate::util::format::format_duration;

pub const CONTINUE_HINT: &str = "Use session_read, session_type or session_interrupt.";
/// The notice after a reconnect names at most this many sessions.
const MAX_NOTICE_SESSIONS: usize = 8;
const MAX_NOTICE_COMMAND_BYTES: usize = 40;

pub fn render_report(report: &SessionReport) -> String {
    let name = &report.session_name;
    let mut lines = Vec::new();
    if report.is_new_session {
        lines.push(format!("[New session {name:?}, in the workspace.]"));
    }
    if !report.replayed_output.trim().is_empty() {
        lines.push("[Output that was sent to the previous connection:]".into());
        lines.push(trim_blank_lines(&report.replayed_output).into());
        lines.push("[New output:]".into());
    }
    lines.push(trim_blank_lines(&report.output).into());
    if let Some(screen) = &report.screen {
        lines.extend(["[screen]".into(), screen.clone()]);
    }
    lines.push(match (&report.status, report.outcome) {
        (_, WaitOutcome::Superseded) => format!("[Another client is reading the session {name:?}.]"),
        (SessionStatus::Running, WaitOutcome::AwaitingInput) => {
            format!("[Still running in the session {name:?}, and waiting for input. {CONTINUE_HINT}]")
        }
        (SessionStatus::Running, WaitOutcome::PatternMatched) => {
            format!("[Still running in the session {name:?}; wait_for matched.]")
        }
        (SessionStatus::Running, WaitOutcome::Elapsed) => {
            format!("[Still running in the session {name:?}. {CONTINUE_HINT}]")
        }
        (SessionStatus::Idle { exit_code }, _) => format!("[exit {exit_code}]"),
        (SessionStatus::Ended(EndReason::Closed), _) => "[The session is closed.]".into(),
        (SessionStatus::Ended(EndReason::ShellExited { exit_code }), _) => {
            format!("[The shell has ended, with exit {exit_code}.]")
        }
        (SessionStatus::Ended(EndReason::Failed { message }), _) => format!("[{message}]"),
    });
    lines.retain(|line| !line.is_empty());
    lines.join("\n")
}

fn trim_blank_lines(output: &str) -> &str {
    output.trim_start_matches('\n').trim_end()
}

pub fn render_list(summaries: &[SessionSummary]) -> String {
    if summaries.is_empty() {
        return "No sessions.".into();
    }
    let mut lines = Vec::new();
    for summary in summaries {
        let owner = match summary.ownership {
            Ownership::Own => "",
            Ownership::Detached => ", detached",
            Ownership::InactiveClient | Ownership::ActiveClient => ", of another connection",
        };
        let unread = if summary.has_unread_result { ", unread result" } else { "" };
        let SessionSummary { address, status, command, .. } = summary;
        lines.push(format!("{address}: {status}{unread}{owner}, age {}: {command}", format_duration(summary.age)));
    }
    lines.join("\n")
}

/// Returns the notice for a client's first tool result, if earlier connections have left sessions.
pub fn describe_waiting_sessions(summaries: &[SessionSummary]) -> Option<String> {
    let mut descriptions = Vec::new();
    for summary in summaries {
        let is_waiting = match summary.ownership {
            Ownership::Detached => true,
            Ownership::InactiveClient => summary.has_unread_result || summary.status == SessionStatus::Running,
            Ownership::Own | Ownership::ActiveClient => false,
        };
        if is_waiting {
            let command = &summary.command[..summary.command.floor_char_boundary(MAX_NOTICE_COMMAND_BYTES)];
            descriptions.push(format!("{:?} ({}: {command})", summary.address, summary.status));
        }
    }
    if descriptions.is_empty() {
        return None;
    }
    if descriptions.len() > MAX_NOTICE_SESSIONS {
        descriptions.truncate(MAX_NOTICE_SESSIONS);
        descriptions.push("and more in session_list".into());
    }
    let sessions = descriptions.join(", ");
    Some(format!("[Sessions of an earlier connection are waiting: {sessions}. session_read returns their output.]"))
}
