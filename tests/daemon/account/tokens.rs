//! The credentials file and token refresh.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Barrier};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::tz::{TimeZone, offset};
use jiff::{SignedDuration, Timestamp};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::mocks::*;
use crate::support::*;

pub fn build_jwt(claims: Value) -> String {
    format!("e30.{}.signature", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()))
}

fn create_refreshable_fixture(access_token: &str, expires_at: impl Into<Value>) -> AccountFixture {
    let fixture = AccountFixture::new();
    fixture.write_credentials(access_token, expires_at);
    fixture.http_server.set_route(REFRESH_ROUTE, |_| session_response("fresh-token", "refresh-2"));
    fixture
}

/// Waits until process `pid` has the lock file open, as it does while waiting for the lock.
fn wait_for_lock_attempt(fixture: &AccountFixture, pid: u32) {
    let lock = fixture.credentials_path().with_extension("lock");
    let descriptors = || fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    wait_until("a wait for the lock", || descriptors().find(|fd| fd.path().read_link().is_ok_and(|path| path == lock)));
}

#[test]
fn every_expiry_format_is_parsed() {
    for (seconds, token) in [(7200, "stored-token"), (30, "fresh-token"), (-7200, "fresh-token")] {
        let expiry = Timestamp::now() + SignedDuration::from_secs(seconds);
        let in_zone = |hours, format| {
            json!(expiry.to_zoned_datetime(TimeZone::fixed(offset(hours))).strftime(format).to_string())
        };
        for expires_at in [
            json!(expiry.as_second()),
            json!(expiry.as_second() as f64 + 0.5),
            json!(expiry.as_second().to_string()),
            json!(expiry.to_string()),
            in_zone(-5, "%Y-%m-%dT%H:%M:%S%:z"),
            in_zone(-5, "%Y-%m-%d %H:%M:%S%.6f%z"),
            in_zone(9, "%Y-%m-%dT%H:%M:%S%.6f"),
            in_zone(9, "%Y-%m-%d %H:%M:%S"),
        ] {
            let mut fixture = create_refreshable_fixture("stored-token", expires_at.clone());
            fixture.env_vars.insert("TZ", "JST-9".into());
            assert_eq!(fixture.launch(&[]).accept(), token, "{expires_at}");
        }
    }
}

#[test]
fn earlier_of_jwt_and_stored_expiry_applies() {
    let (expired, valid) = (build_jwt(json!({"exp": PAST_EXPIRY})), build_jwt(json!({"exp": FUTURE_EXPIRY})));
    assert_eq!(create_refreshable_fixture(&expired, FUTURE_EXPIRY).launch(&[]).accept(), "fresh-token");
    assert_eq!(create_refreshable_fixture(&valid, PAST_EXPIRY).launch(&[]).accept(), "fresh-token");
    assert_eq!(create_refreshable_fixture(&valid, Value::Null).launch(&[]).accept(), valid);
    assert_eq!(
        create_refreshable_fixture("stored-token", Value::Null).launch(&["--token", TOKEN]).accept(),
        "stored-token"
    );
}

#[test]
fn credentials_with_bom_are_read_and_corrupt_file_is_ignored() {
    for (content, token) in
        [("\u{feff}{\r\n\"access_token\": \"stored-token\"\r\n}", "stored-token"), ("{\"acc", TOKEN)]
    {
        let mut fixture = AccountFixture::new();
        fixture.write_file(fixture.credentials_path(), content);
        assert_eq!(fixture.launch(&["--token", TOKEN]).accept(), token);
    }
}

#[test]
fn refreshed_credentials_are_private_in_local_time_and_keep_refresh_token() {
    let mut fixture = create_refreshable_fixture("stored-token", PAST_EXPIRY);
    let partial = json!({"session": {"access_token": "fresh-token", "refresh_token": null, "expires_in": 3600}});
    fixture.http_server.set_route(REFRESH_ROUTE, move |_| MockResponse::Json(200, partial.clone()));
    fixture.env_vars.insert("TZ", "JST-9".into());
    fixture.launch(&[]).accept();
    let (request, stored) = (&fixture.http_server.received_requests(REFRESH_ROUTE)[0], fixture.read_credentials());
    assert_eq!(
        (&*request.target, request.token()),
        (&*format!("{REFRESH_ROUTE}?refresh_token=refresh-1"), "stored-token")
    );
    assert_eq!((stored.get_str("access_token"), stored.get_str("refresh_token")), ("fresh-token", "refresh-1"));
    let expiry: Timestamp = format!("{}+09:00", stored.get_str("expires_at")).parse().unwrap();
    assert!((3400..=3600).contains(&(expiry.as_second() - Timestamp::now().as_second())));
    assert_eq!(fixture.credentials_path().metadata().unwrap().permissions().mode() & 0o777, 0o600);
    fixture.run_command("echo stored-token fresh-token refresh-1");
    assert!(fixture.wait_for_log("exit 0").contains("$ echo [secret] [secret] [secret]"));
}

#[test]
fn concurrent_runtimes_refresh_only_once() {
    let (mut first, mut second) = (create_refreshable_fixture("stored-token", PAST_EXPIRY), Daemon::new());
    let lock = first.lock_credentials();
    first.launch(&[]);
    wait_for_lock_attempt(&first, first.pid());
    second.spawn(&mut first.build_connect_command(&[]));
    wait_for_lock_attempt(&first, second.pid());
    drop(lock);
    assert_eq!([first.accept(), first.accept()], ["fresh-token"; 2]);
    assert_eq!(first.http_server.received_requests(REFRESH_ROUTE).len(), 1);
}

#[test]
fn held_lock_blocks_upload_but_not_reconnect_or_shutdown() {
    let mut fixture = AccountFixture::start();
    fixture.write_credentials("stored-token", PAST_EXPIRY);
    let _lock = fixture.lock_credentials();
    let file = fixture.write_file("a.txt", "x");
    fixture.send_request("read_files", json!({"paths": [file]}));
    wait_for_lock_attempt(&fixture, fixture.pid());
    fixture.request("write_file", json!({"path": "b", "content": ""})).expect_success();
    assert_eq!(fixture.run_command("true")["exit_code"], 0);
    fixture.drop_connection();
    assert_eq!(fixture.accept(), TOKEN);
    fixture.send_signal(Signal::TERM);
    fixture.wait_for_message(json!({"type": "goodbye"}));
    assert!(fixture.wait_for_exit().success());
    assert!(
        fixture.http_server.received_requests(REFRESH_ROUTE).is_empty()
            && fixture.http_server.received_requests(UPLOAD_ROUTE).is_empty()
    );
}

#[test]
fn lock_held_at_startup_does_not_block_shutdown() {
    let mut fixture = create_refreshable_fixture("stored-token", PAST_EXPIRY);
    let _lock = fixture.lock_credentials();
    fixture.launch(&[]);
    wait_for_lock_attempt(&fixture, fixture.pid());
    fixture.send_signal(Signal::TERM);
    assert!(fixture.wait_for_exit().success() && !fixture.read_log().contains("has held"));
}

#[test]
fn shutdown_waits_for_in_flight_refresh() {
    let mut fixture = create_refreshable_fixture("stored-token", PAST_EXPIRY);
    let barrier = Arc::new(Barrier::new(2));
    let server_barrier = barrier.clone();
    fixture.http_server.set_route(REFRESH_ROUTE, move |_| {
        for _ in 0..2 {
            server_barrier.wait();
        }
        session_response("fresh-token", "refresh-2")
    });
    fixture.launch(&[]);
    barrier.wait();
    fixture.send_signal(Signal::TERM);
    barrier.wait();
    assert!(fixture.wait_for_exit().success());
    assert_eq!(fixture.read_credentials()["refresh_token"], "refresh-2");
}

#[test]
fn rejected_token_is_refreshed_before_expiry() {
    let mut fixture = create_refreshable_fixture("stored-token", FUTURE_EXPIRY);
    assert_eq!([fixture.launch(&[]).reject(), fixture.accept()], ["stored-token", "fresh-token"]);
}

#[test]
fn five_consecutive_rejections_are_fatal() {
    let mut fixture = AccountFixture::new();
    let long_token = "t0".repeat(200);
    fixture.launch(&["--token", &long_token]);
    for _ in 0..5 {
        fixture.respond_to_auth(json!({"type": "error", "message": format!("The token {long_token} is invalid")}));
    }
    assert_eq!(fixture.wait_for_exit().code(), Some(1));
    assert!(
        fixture.read_log().contains("kiwi-runtime login") && !fixture.read_log().contains("t0t0"),
        "{}",
        fixture.read_log()
    );
}

#[test]
fn failed_refresh_falls_back_to_available_token() {
    for (flags, token) in [(&["--token", TOKEN][..], TOKEN), (&[], "stored-token")] {
        let mut fixture = create_refreshable_fixture("stored-token", PAST_EXPIRY);
        fixture.http_server.set_route(REFRESH_ROUTE, |_| error_response(400, "refresh-1 was already used"));
        assert_eq!(fixture.launch(flags).accept(), token);
        fixture.wait_for_log("[secret] was already used");
        assert_eq!(fixture.read_credentials()["refresh_token"], "refresh-1");
    }
}

#[test]
fn unsaved_credentials_are_kept_in_memory() {
    let mut fixture = create_refreshable_fixture("stored-token", PAST_EXPIRY);
    fixture.shell_prelude = Some("ulimit -f 0".into());
    assert_eq!(fixture.launch(&[]).accept(), "fresh-token");
    fixture.drop_connection();
    assert_eq!(fixture.accept(), "fresh-token");
    assert_eq!(
        (
            fixture.http_server.received_requests(REFRESH_ROUTE).len(),
            fixture.read_credentials().get_str("access_token")
        ),
        (1, "stored-token")
    );
}

#[test]
fn token_works_without_usable_home_directory() {
    for home in ["/dev/null/home", "relative"] {
        let mut fixture = AccountFixture::new();
        fixture.env_vars.extend([("HOME", home.into()), ("KIWI_AUTH_TOKEN", format!("{TOKEN}\n").into())]);
        fixture.http_server.set_route(UPLOAD_ROUTE, |_| MockResponse::Json(200, json!([{"url": "u"}])));
        assert_eq!(fixture.launch(&[]).accept(), TOKEN);
        fixture.write_file("directory/a", "x");
        assert_eq!(fixture.request_upload(&["directory"])["urls"], json!(["u"]));
        assert!(!fixture.run_command("env").get_str("stdout").contains(TOKEN));
    }
}
