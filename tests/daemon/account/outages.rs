//! Backend outages: an unavailable refresh route, `Retry-After`, close frames and backoff.

use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;
use serde_json::json;
use tungstenite::Message;
use tungstenite::protocol::CloseFrame;

use crate::support::mocks::*;
use crate::support::*;

fn send_close(daemon: &mut Daemon, code: u16, reason: &str) {
    daemon.socket().close(Some(CloseFrame { code: code.into(), reason: reason.into() })).unwrap();
}

fn wait_for_close_code(daemon: &mut Daemon) -> u16 {
    loop {
        if let Message::Close(frame) = daemon.socket().read().unwrap() {
            return frame.expect("a close code").code.into();
        }
    }
}

/// Waits until the log announces `count` retries, and returns their delays in seconds.
fn wait_for_retry_delays(daemon: &Daemon, count: usize) -> Vec<f64> {
    wait_until("the retry delays", || {
        let log = daemon.read_log();
        let announcements = log.split("Trying again in ").skip(1);
        let delays: Vec<_> = announcements.filter_map(|text| text.split_once(" s.")?.0.parse().ok()).collect();
        (delays.len() >= count).then_some(delays)
    })
}

#[test]
fn rejections_during_refresh_outage_are_not_counted() {
    let mut fixtures = [503, 429, 400].map(|status| {
        let mut fixture = AccountFixture::new();
        fixture.write_credentials("expired-token", PAST_EXPIRY);
        fixture.http_server.set_route(REFRESH_ROUTE, move |_| error_response(status, "refresh failed"));
        fixture.launch(&[]);
        fixture
    });
    for _ in 0..5 {
        for fixture in &mut fixtures {
            assert_eq!(fixture.reject(), "expired-token");
        }
    }
    let [unavailable, rate_limited, rejected] = &mut fixtures;
    assert_eq!(rejected.wait_for_exit().code(), Some(1));
    for fixture in [unavailable, rate_limited] {
        wait_for_retry_delays(fixture, 5);
        fixture.assert_running();
    }
}

#[test]
fn refresh_recovers_after_outage() {
    let mut fixture = AccountFixture::new();
    fixture.write_credentials("expired-token", PAST_EXPIRY);
    fixture.http_server.set_route(REFRESH_ROUTE, |_| error_response(502, "bad gateway"));
    fixture.launch(&[]).wait_for_log("HTTP 502");
    fixture.http_server.set_route(REFRESH_ROUTE, |_| session_response("fresh-token", "refresh-2"));
    assert_eq!([fixture.reject(), fixture.accept()], ["expired-token", "fresh-token"]);
}

#[test]
fn refresh_is_not_repeated_before_retry_after() {
    for retry_after in ["600", "Fri, 31 Dec 2100 23:59:59 GMT"] {
        let mut fixture = AccountFixture::new();
        fixture.write_credentials("expired-token", PAST_EXPIRY);
        fixture.http_server.set_route(REFRESH_ROUTE, move |_| MockResponse::RetryAfter(429, retry_after));
        fixture.launch(&[]).reject();
        fixture.reject();
        assert_eq!(fixture.http_server.received_requests(REFRESH_ROUTE).len(), 1, "{retry_after}");
    }
}

#[test]
fn upgrade_honors_retry_after() {
    let mut fixture = AccountFixture::new();
    fixture.http_server.set_route(WEBSOCKET_ROUTE, |_| MockResponse::RetryAfter(503, "77"));
    fixture.launch(&["--token", TOKEN]);
    assert!((77.0..78.0).contains(&wait_for_retry_delays(&fixture, 1)[0]));
    assert!(fixture.read_log().contains("HTTP 503"));
}

#[test]
fn upload_waits_for_short_retry_after_and_reports_long_one() {
    let mut fixture = AccountFixture::start();
    fixture.write_file("a", "x");
    let is_first_request = AtomicBool::new(true);
    fixture.http_server.set_route(UPLOAD_ROUTE, move |_| {
        if is_first_request.swap(false, Ordering::SeqCst) {
            return MockResponse::RetryAfter(429, "1");
        }
        MockResponse::Json(200, json!([{"url": "u"}]))
    });
    assert_eq!(fixture.request_upload(&["a"])["urls"], json!(["u"]));
    fixture.http_server.set_route(UPLOAD_ROUTE, |_| MockResponse::RetryAfter(503, "600"));
    assert!(fixture.request_upload(&["a"])["errors"][0].to_string().contains("Retry after 600 s"));
    assert_eq!(fixture.http_server.received_requests(UPLOAD_ROUTE).len(), 3);
}

#[test]
fn close_reason_is_logged_and_only_token_expiry_triggers_refresh() {
    let mut fixture = AccountFixture::new();
    fixture.write_credentials("stored-token", FUTURE_EXPIRY);
    fixture.http_server.set_route(REFRESH_ROUTE, |_| session_response("fresh-token", "refresh-2"));
    fixture.launch(&[]).accept();
    for (code, reason, next_token) in [(1012, "Invalid state", "stored-token"), (4001, "Token EXPIRED", "fresh-token")]
    {
        fixture.ping();
        send_close(&mut fixture, code, reason);
        fixture.wait_for_log(&format!("code {code}: {reason}."));
        assert_eq!(fixture.accept(), next_token);
    }
}

#[test]
fn close_during_auth_is_logged_and_triggers_refresh() {
    let mut fixture = AccountFixture::new();
    fixture.write_credentials("stored-token", FUTURE_EXPIRY);
    fixture.http_server.set_route(REFRESH_ROUTE, |_| session_response("fresh-token", "refresh-2"));
    fixture.launch(&[]);
    let (transport, _tcp) = wait_until("a WebSocket", || fixture.http_server.take_upgrade());
    let mut socket = tungstenite::accept(transport).map_err(|error| error.to_string()).unwrap();
    socket.read().unwrap();
    socket.close(Some(CloseFrame { code: 1008.into(), reason: "invalid token".into() })).unwrap();
    fixture.wait_for_log("code 1008: invalid token.");
    assert_eq!(fixture.accept(), "fresh-token");
}

#[test]
fn backoff_grows_while_connections_close_immediately() {
    let mut fixture = AccountFixture::start();
    // Each connection closes right after `auth_ok`, before it serves a request.
    send_close(&mut fixture, 1011, "");
    fixture.accept();
    send_close(&mut fixture, 1011, "");
    fixture.accept();
    fixture.ping();
    send_close(&mut fixture, 1011, "");
    let delays = wait_for_retry_delays(&fixture, 3);
    assert!(delays[0] < 3.0 && delays[1] >= 3.0 && delays[2] < 3.0, "{delays:?}");
}

#[test]
fn auth_error_after_earlier_connection_is_retried_and_keeps_sessions() {
    let mut fixture = AccountFixture::start();
    let session = fixture.open_session(BASH);
    fixture.drop_connection();
    fixture.respond_to_auth(json!({"type": "error", "message": "Database unavailable"}));
    fixture.accept();
    assert_eq!(fixture.auth["pty_sessions"], json!([session]));
    assert!(fixture.read_log().contains("Database unavailable"));
}

#[test]
fn unreadable_credentials_file_is_retried() {
    let mut fixture = AccountFixture::new();
    fixture.write_credentials("stored-token", FUTURE_EXPIRY);
    fixture.launch(&[]).accept();
    fixture.write_file(fixture.credentials_path(), "{\"acc");
    fixture.drop_connection();
    fixture.wait_for_log("Cannot read an access token");
    fixture.write_credentials("rewritten-token", FUTURE_EXPIRY);
    assert_eq!(fixture.accept(), "rewritten-token");
}

#[test]
fn sends_user_agent_and_close_codes() {
    let mut fixture = AccountFixture::start();
    let upgrade = &fixture.http_server.received_requests(WEBSOCKET_ROUTE)[0];
    assert_eq!(upgrade.header("user-agent"), concat!("kiwi-runtime/", env!("CARGO_PKG_VERSION")));
    // The header of a 4 GiB text frame.
    fixture.socket().get_mut().write_all(b"\x81\x7f\0\0\0\x01\0\0\0\0").unwrap();
    assert_eq!(wait_for_close_code(&mut fixture), 1009);
    fixture.accept();
    fixture.send_signal(Signal::TERM);
    assert_eq!(wait_for_close_code(&mut fixture), 1000);
}
