use super::Action::*;
use super::*;

struct FakeTerminal {
    has_shell: bool,
    is_at_prompt: bool,
}

impl TerminalState for FakeTerminal {
    fn has_shell(&self) -> bool {
        self.has_shell
    }

    fn may_be_at_prompt(&self) -> bool {
        self.is_at_prompt
    }

    fn has_unwritten_input(&self) -> bool {
        false
    }

    fn has_unread_input(&self) -> bool {
        false
    }
}

const STARTING: &FakeTerminal = &FakeTerminal { has_shell: false, is_at_prompt: true };
const AT_PROMPT: &FakeTerminal = &FakeTerminal { has_shell: true, is_at_prompt: true };
const BUSY: &FakeTerminal = &FakeTerminal { has_shell: true, is_at_prompt: false };

fn take_actions(tracker: &mut CommandTracker) -> Vec<Action> {
    std::iter::from_fn(|| tracker.pop_action()).collect()
}

fn report_end(command_id: &str, exit_code: i32) -> Action {
    ReportEnd { command_id: command_id.into(), exit_code }
}

/// Returns a tracker that has typed the start line of the command "first".
fn create_typed_tracker(text: &str, now: Instant) -> CommandTracker {
    let mut tracker = CommandTracker::default();
    tracker.enqueue("first".into(), text, RequestMetadata::default(), now);
    tracker.advance(STARTING, now);
    assert_eq!(take_actions(&mut tracker), []);
    tracker.advance(AT_PROMPT, now);
    tracker.handle_written(1, None, now);
    assert_eq!(take_actions(&mut tracker), [WriteCommand, TypeStartLine { attempt: 1 }]);
    tracker
}

fn create_running_tracker(text: &str, now: Instant) -> CommandTracker {
    let mut tracker = create_typed_tracker(text, now);
    tracker.handle_start_marker(now);
    assert_eq!(take_actions(&mut tracker), [ReportStart { was_retyped: false, is_first_input: true }]);
    tracker
}

#[test]
fn commands_run_in_order_and_an_idle_tracker_has_no_deadline() {
    let now = Instant::now();
    let mut tracker = create_running_tracker("true", now);
    assert_eq!(tracker.next_deadline(), None);
    tracker.enqueue("second".into(), "false", RequestMetadata::default(), now);
    tracker.advance(BUSY, now + START_TIMEOUT);
    assert_eq!(take_actions(&mut tracker), [EmitNotice("`false` waits for the end of `true`".into())]);
    tracker.handle_end_marker(7, now);
    tracker.advance(AT_PROMPT, now);
    tracker.handle_written(2, Some("disk full".into()), now);
    let expected = [report_end("first", 7), WriteCommand, EmitNotice("disk full".into()), report_end("second", 1)];
    assert_eq!(take_actions(&mut tracker), expected);
    assert_eq!(tracker.next_deadline(), None);
}

#[test]
fn input_is_deferred_until_the_command_starts() {
    let now = Instant::now();
    let mut tracker = create_typed_tracker("read name", now);
    assert!(tracker.submit_input("Ada\n", AT_PROMPT));
    tracker.handle_end_marker(0, now);
    assert_eq!(take_actions(&mut tracker), []);
    tracker.handle_start_marker(now);
    assert_eq!(take_actions(&mut tracker).pop(), Some(TypeInput("Ada\n".into())));
}

#[test]
fn command_waits_for_a_program_that_plain_input_started() {
    let now = Instant::now();
    let mut tracker = CommandTracker::default();
    tracker.submit_input("python3\n", AT_PROMPT);
    tracker.enqueue("first".into(), "true", RequestMetadata::default(), now);
    tracker.advance(BUSY, now);
    tracker.interrupt(BUSY, now);
    assert_eq!(take_actions(&mut tracker), [TypeInput("python3\n".into()), SendCtrlC]);
    tracker.advance(AT_PROMPT, now + POLL_INTERVAL);
    assert_eq!(take_actions(&mut tracker), [WriteCommand]);
}

#[test]
fn consumed_start_line_is_retyped_a_bounded_number_of_times() {
    let now = Instant::now();
    let mut tracker = create_typed_tracker("true", now);
    for multiple in 1..10 {
        tracker.advance(AT_PROMPT, now + START_TIMEOUT * multiple);
    }
    let mut actions = take_actions(&mut tracker);
    actions.retain(|action| !matches!(action, EmitNotice(_)));
    assert_eq!(actions, [2, 3, 4, 5].map(|attempt| TypeStartLine { attempt }));
}

#[test]
fn interrupts_escalate() {
    let now = Instant::now();
    let mut tracker = create_running_tracker("stubborn", now);
    tracker.interrupt(BUSY, now);
    assert_eq!(take_actions(&mut tracker), [InterruptShell, SendCtrlC]);
    tracker.interrupt(BUSY, now);
    assert_eq!(take_actions(&mut tracker), [InterruptShell, KillForeground]);
    tracker.interrupt(BUSY, now);
    assert_eq!(take_actions(&mut tracker)[1..], [report_end("first", 130), ReplaceShell]);
}

#[test]
fn interrupt_before_the_start_marker_is_delivered_after_it() {
    let now = Instant::now();
    let mut tracker = create_typed_tracker("sleep 9", now);
    tracker.interrupt(AT_PROMPT, now);
    tracker.handle_start_marker(now);
    tracker.advance(BUSY, now + POLL_INTERVAL);
    tracker.handle_end_marker(0, now);
    assert_eq!(take_actions(&mut tracker)[1..], [InterruptShell, SendCtrlC, report_end("first", 130)]);
}

#[test]
fn cancellation_never_interrupts_the_next_command() {
    let now = Instant::now();
    let mut tracker = create_running_tracker("sleep 9", now);
    assert!(tracker.cancel_command("first", now) && !tracker.has_uncancelled_command());
    tracker.enqueue("second".into(), "true", RequestMetadata::default(), now);
    tracker.advance(BUSY, now);
    tracker.handle_end_marker(0, now);
    tracker.advance(AT_PROMPT, now + ESCALATION_INTERVAL);
    assert_eq!(take_actions(&mut tracker), [InterruptShell, SendCtrlC, report_end("first", 130), WriteCommand]);
    assert!(!tracker.cancel_command("first", now));
}

#[test]
fn end_line_is_typed_after_two_consecutive_idle_probes() {
    let now = Instant::now();
    let mut tracker = create_running_tracker("exec bash", now);
    for is_shell_idle in [true, false, true, true] {
        tracker.advance(AT_PROMPT, tracker.next_deadline().unwrap());
        assert_eq!(take_actions(&mut tracker), [ProbeShell { sequence_number: 1 }]);
        tracker.handle_probe(1, is_shell_idle, now);
    }
    assert_eq!(take_actions(&mut tracker), [TypeEndLine]);
}
