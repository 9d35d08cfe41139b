//! Proxies, certificates, redirects and deadlines.

use std::net::TcpListener;

use rustix::process::Signal;
use serde_json::json;

use crate::support::mocks::*;
use crate::support::*;

/// A host name that is sent only to the mock proxy and is never resolved.
const PROXIED_HOST: &str = "backend.invalid";

/// Creates a TLS fixture. Also returns the CA certificate's path, which the runtime does not trust yet.
fn create_tls_fixture(adjust: impl FnOnce(&mut rcgen::CertificateParams)) -> (AccountFixture, std::path::PathBuf) {
    let (ca_certificate, config) = tls::create_private_ca_with(adjust);
    let fixture = AccountFixture::from_http_server(MockHttpServer::start(Some(config)));
    let file = fixture.write_file(
        fixture.root.join("authorities/company.pem"),
        format!("\u{feff}{}", ca_certificate.replace('\n', "\r\n")),
    );
    fixture.write_credentials("stored-token", PAST_EXPIRY);
    fixture.http_server.set_route(REFRESH_ROUTE, |_| session_response("fresh-token", "refresh-2"));
    (fixture, file)
}

fn set_proxied_host_name(certificate: &mut rcgen::CertificateParams) {
    certificate.subject_alt_names = vec![rcgen::SanType::DnsName(PROXIED_HOST.try_into().unwrap())];
}

#[test]
fn websocket_and_http_use_authenticated_proxy_and_private_ca() {
    let (mut fixture, ca_certificate) = create_tls_fixture(set_proxied_host_name);
    let proxy = MockProxy::start(fixture.http_server.port, Some("me@corp:p@ss/sesame"));
    fixture.url = fixture.http_server.url(PROXIED_HOST);
    fixture.write_credentials("stored-token", PAST_EXPIRY);
    fixture.env_vars.insert("SSL_CERT_DIR", ca_certificate.parent().unwrap().into());
    fixture
        .env_vars
        .insert("HTTPS_PROXY", format!("http://me%40corp:p%40ss%2Fsesame@127.0.0.1:{}/", proxy.port).into());
    fixture
        .http_server
        .set_route(UPLOAD_ROUTE, |request| MockResponse::Json(200, json!([{"url": request.body_length.to_string()}])));
    assert_eq!(fixture.launch(&[]).accept(), "fresh-token");
    fixture.write_file("big", vec![7; 3_000_000]);
    assert!(fixture.request_upload(&["big"]).get_array("urls")[0].as_str().unwrap().starts_with("3000"));
    assert!(proxy.targets().len() >= 2);
    assert!(proxy.targets().iter().all(|target| *target == format!("{PROXIED_HOST}:{}", fixture.http_server.port)));
    assert_eq!(fixture.http_server.received_requests(UPLOAD_ROUTE)[0].header("proxy-authorization"), "");
    let session = fixture.open_session(BASH);
    fixture.run_in_session(&session, "echo $HTTPS_PROXY shown$((1+1))");
    let log = fixture.wait_for_log("shown2");
    assert!(log.contains("through the proxy") && !log.contains("sesame"), "{log}");
}

#[test]
fn environment_variables_select_proxy() {
    for (variables, no_proxy, is_used) in [
        (&["http_proxy"][..], "other.invalid", true),
        (&["ALL_PROXY"], "", true),
        (&["HTTPS_PROXY"], "", false),
        (&["HTTP_PROXY", "ALL_PROXY"], "other.invalid, 127.0.0.0/8", false),
    ] {
        let mut fixture = AccountFixture::new();
        let proxy = MockProxy::start(fixture.http_server.port, None);
        fixture.env_vars.extend(variables.iter().map(|&name| (name, format!("127.0.0.1:{}", proxy.port).into())));
        fixture.env_vars.insert("NO_PROXY", no_proxy.into());
        fixture.launch(&["--token", TOKEN]).accept();
        assert_eq!(proxy.targets().len(), usize::from(is_used), "{variables:?}");
    }
}

#[test]
fn proxy_auth_error_names_variable_and_redacts_password() {
    for (credentials, expected_hint) in
        [("", "requires authentication"), ("me:wrong-one@", "rejected the user and password")]
    {
        let mut fixture = AccountFixture::new();
        let proxy = MockProxy::start(fixture.http_server.port, Some("me:right"));
        fixture.env_vars.insert("HTTP_PROXY", format!("http://{credentials}127.0.0.1:{}", proxy.port).into());
        let log = fixture.launch(&["--token", TOKEN]).wait_for_log(expected_hint);
        assert!(log.contains("HTTP_PROXY") && !log.contains("wrong-one"), "{log}");
    }
}

#[test]
fn untrusted_certificate_is_rejected_with_hint() {
    let expired: fn(&mut rcgen::CertificateParams) =
        |certificate| certificate.not_after = rcgen::date_time_ymd(2001, 1, 1);
    for (adjust, ca_file_name, expected_hint) in [
        ((|_| ()) as fn(&mut rcgen::CertificateParams), None, "set SSL_CERT_FILE to its certificate"),
        (|_| (), Some("missing.pem"), "No PEM certificate can be read from"),
        (expired, Some("company.pem"), "clock"),
        (set_proxied_host_name, Some("company.pem"), "another host name"),
    ] {
        let (mut fixture, ca_certificate) = create_tls_fixture(adjust);
        fixture.env_vars.extend(ca_file_name.map(|name| ("SSL_CERT_FILE", ca_certificate.with_file_name(name).into())));
        let log = fixture.launch(&[]).wait_for_log("Trying again");
        assert_eq!(log.matches(expected_hint).count(), 2, "once for HTTP and once for the WebSocket: {log}");
        assert!(
            fixture.http_server.received_requests(REFRESH_ROUTE).is_empty()
                && fixture.http_server.take_upgrade().is_none()
        );
    }
}

#[test]
fn server_host_name_is_resolved() {
    let mut fixture = AccountFixture::new();
    fixture.url = fixture.http_server.url("LocalHost").replace("http", "ws");
    assert_eq!(fixture.launch(&["--token", TOKEN]).accept(), TOKEN);
}

#[test]
fn redirect_is_followed_only_to_same_origin() {
    let (mut fixture, other) = (AccountFixture::start(), MockHttpServer::start(None));
    fixture.write_file("a", "x");
    fixture.http_server.set_route(UPLOAD_ROUTE, |_| MockResponse::Redirect("/moved".into()));
    fixture.http_server.set_route("/moved", |request| MockResponse::Json(200, json!([{"url": request.token()}])));
    assert_eq!(fixture.request_upload(&["a"])["urls"], json!([TOKEN]));
    for other_origin in [other.url("127.0.0.1"), format!("//127.0.0.1:{}", other.port)] {
        fixture.http_server.set_route(UPLOAD_ROUTE, move |_| MockResponse::Redirect(format!("{other_origin}/moved")));
        assert!(fixture.request_upload(&["a"]).get_array("errors")[0].to_string().contains("another origin"));
    }
    assert!(other.received_requests("/moved").is_empty());
}

#[test]
fn unresponsive_server_times_out() {
    let unresponsive_listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let [mut plain, mut encrypted, mut refreshing] = [(); 3].map(|()| AccountFixture::new());
    let mut uploading = AccountFixture::start();
    uploading.http_server.set_route(UPLOAD_ROUTE, |_| MockResponse::Hang);
    let file = uploading.write_file("a", "x");
    let upload = uploading.send_request("read_files", json!({"paths": [file]}));
    for (fixture, scheme) in [(&mut plain, "http"), (&mut encrypted, "https")] {
        fixture.url = format!("{scheme}://{}", unresponsive_listener.local_addr().unwrap());
        fixture.launch(&["--token", TOKEN]);
    }
    refreshing.write_credentials("stored-token", PAST_EXPIRY);
    refreshing.http_server.set_route(REFRESH_ROUTE, |_| MockResponse::Hang);
    assert_eq!(refreshing.launch(&[]).accept(), "stored-token");
    for fixture in [&mut plain, &mut encrypted, &mut refreshing] {
        fixture.wait_for_log("failed: timed out");
        fixture.send_signal(Signal::TERM);
        assert!(fixture.wait_for_exit().success());
    }
    assert!(uploading.wait_for_message(upload).get_array("errors")[0].to_string().contains("failed: timed out"));
}
