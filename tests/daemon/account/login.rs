//! Logging in and out.

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;

use super::tokens::build_jwt;
use crate::support::mocks::*;
use crate::support::*;

const PASSWORD: &str = " p&ss wörd=1";
const LOGIN_FORM: &str = "username=ada%2Bk%40example.test&password=%20p%26ss%20w%C3%B6rd%3D1";
const EMAIL: &str = "ada+k@example.test";

fn create_password_fixture() -> AccountFixture {
    let fixture = AccountFixture::new();
    fixture.http_server.set_route(LOGIN_ROUTE, |request| match request.text() {
        LOGIN_FORM => session_response("first-token", "refresh-1"),
        _ => error_response(401, "Invalid login credentials"),
    });
    fixture
}

#[test]
fn connect_prompts_for_login_and_reuses_password_after_rejection() {
    let mut fixture = create_password_fixture();
    let mut terminal = fixture.spawn_on_terminal("connect", &[]);
    terminal.respond_to_prompt("Your choice", "7");
    terminal.respond_to_prompt("Your choice", "");
    terminal.respond_to_prompt("Email: ", EMAIL);
    terminal.respond_to_prompt("Password: ", PASSWORD);
    wait_until("the login", || fixture.credentials_path().exists().then_some(()));
    fixture.http_server.set_route(LOGIN_ROUTE, |_| session_response("second-token", "refresh-2"));
    assert_eq!([fixture.reject(), fixture.accept()], ["first-token", "second-token"]);
    assert_eq!(
        (
            fixture.http_server.received_requests(REFRESH_ROUTE).len(),
            fixture.http_server.received_requests(LOGIN_ROUTE)[1].text()
        ),
        (1, LOGIN_FORM)
    );
    assert!(!fixture.run_command("env").get_str("stdout").contains("wörd"));
    terminal.wait_for_output("exit 0");
    assert!(terminal.has_default_modes() && !terminal.transcript.contains("wörd"), "{}", terminal.transcript);
    assert!(
        !fixture.read_credentials().to_string().contains("wörd")
            && fixture.read_credentials()["access_token"] == "second-token"
    );
}

#[test]
fn wrong_password_is_reported_and_keeps_stored_credentials() {
    let mut fixture = create_password_fixture();
    fixture.write_credentials("stored-token", FUTURE_EXPIRY);
    let mut terminal = fixture.spawn_on_terminal("login", &["--email", EMAIL]);
    terminal.respond_to_prompt("Password: ", "not-the-password");
    terminal.wait_for_output("Invalid login credentials");
    assert_eq!(
        (fixture.wait_for_exit().code(), fixture.read_credentials().get_str("access_token")),
        (Some(1), "stored-token")
    );
    assert!(terminal.has_default_modes() && !terminal.transcript.contains("not-the"));
}

#[test]
fn ctrl_c_at_password_prompt_restores_echo() {
    let mut fixture = create_password_fixture();
    let mut terminal = fixture.spawn_on_terminal("login", &["--email", EMAIL]);
    terminal.wait_for_output("Password: ");
    terminal.send_input("half\x03");
    let exit = fixture.wait_for_exit();
    assert!(exit.signal() == Some(libc::SIGINT) || exit.code() == Some(1));
    assert!(terminal.has_default_modes() && fixture.http_server.received_requests(LOGIN_ROUTE).is_empty());
}

#[test]
fn login_reads_piped_password_and_logout_removes_credentials() {
    let mut fixture = AccountFixture::new();
    fixture
        .http_server
        .set_route("/v1/auth/token", |_| MockResponse::Json(200, json!({"access_token": "plain-token"})));
    std::fs::remove_dir(fixture.home.join(".kiwi")).unwrap();
    let mut login = fixture.build_command(&["login", "--server", &fixture.url, "--email", EMAIL]);
    let mut login = login.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    write!(login.stdin.take().unwrap(), "{PASSWORD}\r\n").unwrap();
    assert!(login.wait().unwrap().success());
    assert_eq!(fixture.http_server.received_requests("/v1/auth/token")[0].text(), LOGIN_FORM);
    assert_eq!(
        (fixture.read_credentials().get_str("refresh_token"), &fixture.read_file(fixture.home.join(".kiwi/server"))),
        ("", &fixture.url)
    );

    assert_eq!(fixture.launch(&[]).accept(), "plain-token");
    for expected in ["Logged out", "no login"] {
        let logout = fixture.build_command(&["logout", "--server", &fixture.url]).output().unwrap();
        assert!(logout.status.success() && String::from_utf8_lossy(&logout.stdout).contains(expected));
    }
    fixture.drop_connection();
    assert!(fixture.wait_for_exit().code() == Some(1) && !fixture.credentials_path().exists());
}

#[test]
fn oauth_login_exchanges_pasted_code() {
    for (method, provider) in [("google", "google"), ("outlook", "azure")] {
        let mut fixture = AccountFixture::new();
        let authorization_url = format!("{}/page?a=1&b=$(x)", fixture.url);
        let url_response = json!({"url": authorization_url, "verifier": "the-verifier"});
        fixture.http_server.set_route("/v1/auth/oauth/url", move |_| MockResponse::Json(200, url_response.clone()));
        fixture.http_server.set_route("/v1/auth/oauth/exchange", |_| session_response("browser-token", "refresh-1"));
        let browser = fixture.write_file_with_mode("browser", "#!/bin/sh\necho \"$1\" > opened\n", 0o755);
        fixture.env_vars.insert("BROWSER", browser.into());
        let mut terminal = fixture.spawn_on_terminal("connect", &["--login", method]);
        terminal.wait_for_output(&authorization_url);
        terminal.respond_to_prompt("Paste", &BASE64_URL_SAFE_NO_PAD.encode(r#"{"code": "the-code???>>"}"#));
        assert_eq!(
            (fixture.accept(), fixture.wait_for_line("opened")),
            ("browser-token".into(), authorization_url + "\n")
        );
        let callback =
            format!("http%3A%2F%2F127.0.0.1%3A{}%2Fv1%2Fauth%2Foauth%2Fcli-callback", fixture.http_server.port);
        let request_target = &fixture.http_server.received_requests("/v1/auth/oauth/url")[0].target;
        assert!(request_target.ends_with(&format!("?provider={provider}&redirect_to={callback}")), "{request_target}");
        let exchange = &fixture.http_server.received_requests("/v1/auth/oauth/exchange")[0];
        assert_eq!(exchange.text(), r#"{"code":"the-code???>>","verifier":"the-verifier"}"#);
    }
}

#[test]
fn connect_without_credentials_or_terminal_gives_hint() {
    let mut fixture = AccountFixture::new();
    assert_eq!(fixture.launch(&[]).wait_for_exit().code(), Some(1));
    assert!(fixture.read_log().contains("no terminal") && fixture.read_log().contains("kiwi-runtime login"));
}

#[test]
fn stored_credentials_of_another_email_are_not_used() {
    let (mut fixture, token) = (AccountFixture::new(), build_jwt(json!({"email": EMAIL})));
    fixture.write_credentials(&token, FUTURE_EXPIRY);
    assert_eq!(fixture.launch(&["--email", "bob@example.test"]).wait_for_exit().code(), Some(1));
    assert_eq!(fixture.launch(&["--email", &EMAIL.to_uppercase()]).accept(), token);
}
