use super::*;
use crate::protocol::sessions::SessionEvent;

fn create_output(session_id: &str, data: impl Into<String>) -> Outgoing {
    let event = SessionEvent::Output { data: data.into() };
    Outgoing::Session { session_id: session_id.into(), event, _delivery_token: None }
}

fn push_response(outbox: &mut Outbox, text: &str) {
    outbox.push(Outgoing::Response(outbox.create_message(text.into())));
}

fn describe_message(message: Outgoing) -> String {
    match &message {
        Outgoing::Session { session_id, .. } => format!("{session_id}:{}", message.output_len().unwrap()),
        Outgoing::Gap { session_id, size_bytes, is_certain } => format!("{session_id}:gap {size_bytes} {is_certain}"),
        _ => String::from_utf8(message.to_json().into()).unwrap(),
    }
}

fn drain_messages(outbox: &mut Outbox) -> Vec<String> {
    std::iter::from_fn(|| outbox.pop()).map(describe_message).collect()
}

#[test]
fn small_messages_leave_in_arrival_order() {
    let mut outbox = Outbox::new(MAX_BYTES);
    outbox.push(create_output("a", "1"));
    push_response(&mut outbox, "response");
    outbox.push(create_output("b", "22"));
    outbox.push(create_output("a", "333"));
    assert_eq!(drain_messages(&mut outbox), ["a:1", "response", "b:2", "a:3"]);
    assert_eq!(outbox.get_total_bytes(), 0);
}

#[test]
fn responses_overtake_large_output_and_sessions_alternate() {
    let mut outbox = Outbox::new(MAX_BYTES);
    for session_id in ["a", "a", "b", "b"] {
        outbox.push(create_output(session_id, "x".repeat(200_000)));
    }
    push_response(&mut outbox, "response");
    assert_eq!(drain_messages(&mut outbox), ["response", "a:200000", "b:200000", "a:200000", "b:200000"]);
}

#[test]
fn backpressure_applies_per_session_and_only_while_connected() {
    let mut outbox = Outbox::new(MAX_BYTES);
    outbox.push(create_output("a", "x".repeat(MAX_SESSION_BYTES)));
    assert!(!outbox.has_capacity_for("a") && outbox.has_capacity_for("b"));
    outbox.mark_disconnected(std::iter::empty());
    assert!(outbox.has_capacity_for("a"));
}

#[test]
fn disconnected_outbox_replaces_oldest_output_with_one_gap() {
    let mut outbox = Outbox::new(3_000);
    outbox.mark_disconnected(std::iter::empty());
    push_response(&mut outbox, "response");
    for _ in 0..5 {
        outbox.push(create_output("a", "x".repeat(1_000)));
    }
    assert_eq!(drain_messages(&mut outbox), ["response", "a:gap 3000 true", "a:1000", "a:1000"]);
}

#[test]
fn unacknowledged_messages_are_requeued_first() {
    let mut outbox = Outbox::new(MAX_BYTES);
    push_response(&mut outbox, "sent");
    outbox.push(create_output("a", "12"));
    outbox.push(create_output("a", "345"));
    let unacknowledged: Vec<_> = std::iter::from_fn(|| outbox.pop()?.into_retransmission()).collect();
    outbox.push(Outgoing::Ephemeral(outbox.create_message("pong".into())));
    push_response(&mut outbox, "unsent");
    outbox.mark_disconnected(unacknowledged.into_iter());
    assert_eq!(drain_messages(&mut outbox), ["sent", "a:gap 5 false", "unsent"]);
}

#[test]
fn response_counts_until_it_is_acknowledged() {
    let mut outbox = Outbox::new(1_000);
    let token = DeliveryToken::default();
    let weak_token = token.downgrade();
    outbox.push(Outgoing::Response(SerializedMessage::new("x".repeat(1_000), outbox.budget(), Some(token))));
    let unacknowledged = outbox.pop();
    assert!(!outbox.budget().has_capacity() && !weak_token.is_delivered());
    drop(unacknowledged);
    assert!(outbox.budget().has_capacity() && weak_token.is_delivered());
}
