use super::*;

const TIMEOUT: Duration = Duration::from_secs(30);

fn create_running_collector(now: Instant) -> Collector {
    let mut collector = Collector::new(now);
    collector.handle_command_submitted("1".into(), now);
    collector
}

fn add_waiter(collector: &mut Collector, client: u32, kind: WaitKind, pattern: Option<&str>, now: Instant) {
    let searches_unread_output = kind == WaitKind::CommandEnd;
    let waiter = Waiter {
        client_id: ClientId(client),
        session_name: "main".into(),
        kind,
        deadline: now + TIMEOUT,
        pattern: pattern.map(|pattern| WaitPattern::new(pattern).unwrap()),
        cancel: CancellationToken::default(),
        respond: Box::new(|_| None),
    };
    collector.add_waiter(waiter, searches_unread_output, now);
}

fn push_output(collector: &mut Collector, data: &str, now: Instant) {
    collector.handle_event(SessionEvent::Output { data: data.into() }, || false, now);
}

fn end_command(collector: &mut Collector, command_id: &str, exit_code: i32, now: Instant) {
    collector.handle_event(SessionEvent::CommandDone { command_id: command_id.into(), exit_code }, || false, now);
}

fn pop_result(collector: &mut Collector, now: Instant) -> Option<(String, WaitOutcome)> {
    collector.pop_due(now).map(|(delivery, output)| (output.text, delivery.report.outcome))
}

fn run_probe(collector: &mut Collector, input_wait: InputWait, now: Instant) -> Option<WaitOutcome> {
    collector.handle_probe_started(now);
    collector.handle_probe_result(Some(input_wait), now);
    pop_result(collector, now).map(|(_, outcome)| outcome)
}

#[test]
fn wait_ends_at_the_deadline_or_with_the_command() {
    let now = Instant::now();
    let mut collector = create_running_collector(now);
    add_waiter(&mut collector, 1, WaitKind::OwnCommand("1".into()), None, now);
    push_output(&mut collector, "one\r\nName: ", now);
    assert!(collector.pop_due(now).is_none());
    assert_eq!(pop_result(&mut collector, now + TIMEOUT), Some(("one\nName: ".into(), WaitOutcome::Elapsed)));
    add_waiter(&mut collector, 1, WaitKind::CommandEnd, None, now);
    push_output(&mut collector, "two", now);
    end_command(&mut collector, "1", 3, now);
    push_output(&mut collector, "prompt> ", now);
    let (delivery, output) = collector.pop_due(now).unwrap();
    assert_eq!((output.text.as_str(), delivery.report.status), ("two\n", SessionStatus::Idle { exit_code: 3 }));
    assert!(delivery.report.is_error && !collector.has_unread_result());
}

#[test]
fn pattern_matches_across_events_and_ignores_output_before_a_new_command() {
    let now = Instant::now();
    let mut collector = create_running_collector(now);
    push_output(&mut collector, "port 80\r\n", now);
    add_waiter(&mut collector, 1, WaitKind::OwnCommand("1".into()), Some(r"^port \d+"), now);
    push_output(&mut collector, "\x1b[1mport", now);
    assert!(collector.pop_due(now).is_none());
    push_output(&mut collector, "\x1b[0m 81", now);
    assert_eq!(pop_result(&mut collector, now), Some(("port 80\nport 81".into(), WaitOutcome::PatternMatched)));
}

#[test]
fn response_to_input_ends_at_a_pause_after_new_output() {
    let now = Instant::now();
    let mut collector = create_running_collector(now);
    push_output(&mut collector, "old\n", now);
    add_waiter(&mut collector, 1, WaitKind::ResponseToInput, None, now);
    assert_eq!(collector.next_deadline(), Some(now + TIMEOUT));
    push_output(&mut collector, "new\n", now + OUTPUT_PAUSE);
    assert_eq!(collector.next_deadline(), Some(now + 2 * OUTPUT_PAUSE));
}

#[test]
fn shared_input_wait_is_reported_once_and_a_stale_probe_never() {
    let now = Instant::now();
    let mut collector = create_running_collector(now);
    add_waiter(&mut collector, 1, WaitKind::CommandEnd, None, now);
    collector.handle_probe_started(now);
    push_output(&mut collector, "> ", now);
    collector.handle_probe_result(Some(InputWait::Exclusive), now);
    collector.handle_probe_started(now);
    collector.handle_probe_result(Some(InputWait::Exclusive), now + MIN_PROBE_INTERVAL);
    assert_eq!(run_probe(&mut collector, InputWait::Shared, now + MIN_PROBE_INTERVAL), None);
    assert_eq!(run_probe(&mut collector, InputWait::Shared, now + OUTPUT_PAUSE), Some(WaitOutcome::AwaitingInput));
    add_waiter(&mut collector, 1, WaitKind::CommandEnd, None, now);
    assert_eq!(run_probe(&mut collector, InputWait::Shared, now + OUTPUT_PAUSE), None);
    assert_eq!(run_probe(&mut collector, InputWait::Exclusive, now + OUTPUT_PAUSE), Some(WaitOutcome::AwaitingInput));
}

#[test]
fn output_of_a_cancelled_command_is_discarded() {
    let now = Instant::now();
    let mut collector = create_running_collector(now);
    collector.handle_command_cancelled("1");
    collector.handle_command_submitted("2".into(), now);
    add_waiter(&mut collector, 1, WaitKind::OwnCommand("2".into()), None, now);
    push_output(&mut collector, "cancelled\n", now);
    end_command(&mut collector, "1", 130, now);
    assert!(collector.pop_due(now).is_none());
    push_output(&mut collector, "kept\n", now);
    end_command(&mut collector, "2", 0, now);
    assert_eq!(pop_result(&mut collector, now).unwrap().0, "kept\n");
}

#[test]
fn newer_client_receives_the_output() {
    let now = Instant::now();
    let mut collector = create_running_collector(now);
    add_waiter(&mut collector, 1, WaitKind::CommandEnd, None, now);
    push_output(&mut collector, "missed\n", now);
    add_waiter(&mut collector, 2, WaitKind::CommandEnd, Some("missed"), now);
    assert_eq!(pop_result(&mut collector, now), Some((String::new(), WaitOutcome::Superseded)));
    assert_eq!(pop_result(&mut collector, now), Some(("missed\n".into(), WaitOutcome::PatternMatched)));
}
