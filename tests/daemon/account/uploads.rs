//! `read_files`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Cursor, Read, Write};
use std::os::unix::fs::symlink;
use std::process::Stdio;

use memchr::memmem;
use serde_json::{Value, json};

use crate::support::mocks::*;
use crate::support::*;

/// Returns the file name, media type and content of each part of a multipart body.
fn parse_multipart(request: &HttpRequest) -> Vec<(String, String, Vec<u8>)> {
    let delimiter = format!("\r\n--{}", request.header("content-type").split_once("boundary=").unwrap().1);
    let body = [b"\r\n", &request.body[..]].concat();
    assert!(body.ends_with(format!("{delimiter}--\r\n").as_bytes()));
    let starts: Vec<_> = memmem::find_iter(&body, &delimiter).collect();
    let part = |bounds: &[usize]| {
        let part = &body[bounds[0] + delimiter.len()..bounds[1]];
        let (head, content) = part.split_at(memmem::find(part, b"\r\n\r\n").unwrap() + 4);
        let head = str::from_utf8(head).unwrap();
        let named = head.strip_prefix("\r\nContent-Disposition: form-data; name=\"files\"; filename=\"").unwrap();
        let (name, media_type) = named.split_once("\"\r\nContent-Type: ").unwrap();
        (name.into(), media_type.trim().into(), content.into())
    };
    starts.windows(2).map(part).collect()
}

fn respond_with_file_names(request: &HttpRequest) -> MockResponse {
    MockResponse::Json(200, parse_multipart(request).into_iter().map(|(name, ..)| json!({"url": name})).collect())
}

fn unzip(bytes: &[u8]) -> BTreeMap<String, String> {
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).unwrap();
    let entry = |index| {
        let (mut entry, mut content) = (archive.by_index(index).unwrap(), String::new());
        entry.read_to_string(&mut content).unwrap();
        (String::from_utf8(entry.name_raw().to_vec()).unwrap(), content)
    };
    (0..zip::ZipArchive::new(Cursor::new(bytes)).unwrap().len()).map(entry).collect()
}

fn get_errors(response: &Value) -> Vec<&str> {
    response.get_array("errors").iter().map(|error| error.as_str().unwrap()).collect()
}

#[test]
fn valid_paths_upload_in_one_request_and_invalid_paths_get_errors() {
    let mut fixture = AccountFixture::start();
    fixture.http_server.set_route(UPLOAD_ROUTE, respond_with_file_names);
    let (logo, special_name): (Vec<u8>, _) = ((0..=255).collect(), "a\"b\r\nX: é");
    let secret = fixture.write_file(fixture.outside.join("secret"), "secret");
    fixture.write_file("logo.PNG", &logo);
    fixture.write_file(special_name, "");
    symlink(&secret, fixture.workspace.join("link")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, fixture.workspace.join("pipe"), 0o600.into()).unwrap();
    let invalid_paths = ["missing", secret.to_str().unwrap(), "link", "pipe"];
    let response = fixture.request_upload(&[&["logo.PNG"], &invalid_paths[..], &[special_name]].concat());
    assert_eq!((response.get_str("type"), get_errors(&response).len()), ("read_files_result", 4));
    assert!(get_errors(&response).iter().zip(invalid_paths).all(|(error, path)| error.starts_with(path)), "{response}");
    let [request] = &fixture.http_server.received_requests(UPLOAD_ROUTE)[..] else { panic!("one call") };
    let escaped = ("a%22b%0D%0AX: é".into(), "application/octet-stream".into(), Vec::new());
    assert_eq!(
        (request.token(), parse_multipart(request)),
        (TOKEN, vec![("logo.PNG".into(), "image/png".into(), logo), escaped])
    );

    assert_eq!(
        (
            get_errors(&fixture.request_upload(&["missing"])).len(),
            fixture.http_server.received_requests(UPLOAD_ROUTE).len()
        ),
        (1, 1)
    );
    assert!(get_errors(&fixture.request("read_files", json!({"paths": "a"})))[0].contains("paths"));
    assert!(get_errors(&fixture.request_upload(&["logo.PNG"; 1001]))[0].contains("limit is 1000"));
}

#[test]
fn directory_uploads_as_zip_without_symlinks() {
    let mut fixture = AccountFixture::start();
    fixture.http_server.set_route(UPLOAD_ROUTE, respond_with_file_names);
    let secret = fixture.write_file(fixture.outside.join("secret"), "secret");
    fixture.write_file("docs/sub/é.txt", "text".repeat(100_000));
    fixture.write_file("docs/.hidden", "");
    fs::create_dir(fixture.workspace.join("docs/empty")).unwrap();
    symlink(secret, fixture.workspace.join("docs/to-file")).unwrap();
    symlink(&fixture.outside, fixture.workspace.join("docs/to-directory")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, fixture.workspace.join("docs/pipe"), 0o600.into()).unwrap();
    let response = fixture.request_upload(&["docs/"]);
    assert_eq!((&response["urls"], &response["errors"]), (&json!(["docs.zip"]), &json!([])));
    let archive = parse_multipart(&fixture.http_server.received_requests(UPLOAD_ROUTE)[0]).remove(0).2;
    let files = unzip(&archive);
    assert_eq!(Vec::from_iter(files.keys()), [".hidden", "empty/", "sub/", "sub/é.txt"]);
    assert!(files["sub/é.txt"] == "text".repeat(100_000) && archive.len() < 10_000);
    let temp_directory = fixture.home.join(".kiwi/tmp/runtime").read_dir().unwrap().next().unwrap().unwrap();
    assert_eq!(temp_directory.path().read_dir().unwrap().count(), 0);
}

#[test]
fn full_scope_archive_excludes_credentials_and_proc_file_is_read_to_eof() {
    let mut fixture = AccountFixture::new();
    fixture.write_credentials("stored-token", FUTURE_EXPIRY);
    fixture.http_server.set_route(UPLOAD_ROUTE, respond_with_file_names);
    fixture.launch(&["--scope", "full"]).accept();
    fixture.write_file(fixture.home.join("notes"), "mine");
    fixture.request_upload(&["~", "/proc/version"]);
    let sent = parse_multipart(&fixture.http_server.received_requests(UPLOAD_ROUTE)[0]);
    assert_eq!(Vec::from_iter(unzip(&sent[0].2).keys()), ["Autocode/", "notes", "outside/"]);
    assert_eq!(sent[1].2, fs::read("/proc/version").unwrap());
}

#[test]
fn upload_uses_constant_memory_and_few_descriptors() {
    let mut fixture = AccountFixture::new();
    fixture.shell_prelude = Some("ulimit -n 64".into());
    fixture.http_server.set_route(UPLOAD_ROUTE, |_| MockResponse::Json(200, json!([{"url": "u"}])));
    fixture.launch(&["--token", TOKEN]).accept();
    fixture.write_file("small", "x");
    assert_eq!(fixture.request_upload(&["small"; 300])["urls"], json!(["u"]));
    let before = fixture.read_proc_status("VmHWM");
    File::create(fixture.workspace.join("big")).unwrap().set_len(1_000_000_000).unwrap();
    assert_eq!(fixture.request_upload(&["big"])["urls"], json!(["u"]));
    let requests = fixture.http_server.received_requests(UPLOAD_ROUTE);
    assert!(parse_multipart(&requests[0]).len() == 300 && requests[1].body_length > 1_000_000_000);
    assert!(fixture.read_proc_status("VmHWM") < before + 10_000);
    assert_eq!(requests[0].connection, requests[1].connection, "the connection is reused");
}

#[test]
fn rejected_token_is_refreshed_and_upload_retried_once() {
    let mut fixture = AccountFixture::new();
    fixture.write_credentials("stored-token", FUTURE_EXPIRY);
    fixture.http_server.set_route(REFRESH_ROUTE, |_| session_response("fresh-token", "refresh-2"));
    fixture.launch(&[]).accept();
    File::create(fixture.workspace.join("big")).unwrap().set_len(50_000_000).unwrap();
    fixture.http_server.reject_before_body("stored-token");
    fixture.http_server.set_route(UPLOAD_ROUTE, |request| MockResponse::Json(200, json!([{"url": request.token()}])));
    assert_eq!(fixture.request_upload(&["big"])["urls"], json!(["fresh-token"]));

    fixture.write_file("a", "x");
    fixture.http_server.set_route(UPLOAD_ROUTE, |_| error_response(403, "Over quota"));
    let response = fixture.request_upload(&["a"]);
    assert!(
        get_errors(&response)[0].starts_with("a: ") && get_errors(&response)[0].contains("Over quota"),
        "{response}"
    );
    assert_eq!(
        (
            fixture.http_server.received_requests(UPLOAD_ROUTE).len(),
            fixture.http_server.received_requests(REFRESH_ROUTE).len()
        ),
        (3, 2)
    );
}

#[test]
fn file_truncated_during_upload_fails() {
    let mut fixture = AccountFixture::start();
    let file = fixture.write_file("a", "x".repeat(10_000));
    fixture.http_server.set_route(UPLOAD_ROUTE, move |_| {
        fs::write(&file, "short").unwrap();
        MockResponse::Redirect(UPLOAD_ROUTE.into())
    });
    let response = fixture.request_upload(&["a"]);
    assert!(
        response.get_array("urls").is_empty()
            && get_errors(&response)[0].ends_with("failed. a was truncated during the upload."),
        "{response}"
    );
}

#[test]
fn stalled_upload_blocks_nothing_else() {
    let mut fixture = AccountFixture::start();
    fixture.http_server.set_route(UPLOAD_ROUTE, |_| MockResponse::Hang);
    fixture.write_file("a", "x");
    for _ in 0..8 {
        fixture.send_request("read_files", json!({"paths": ["a"]}));
    }
    wait_until("an upload", || fixture.http_server.received_requests(UPLOAD_ROUTE).pop());
    fixture.request("delete_path", json!({"path": "a"})).expect_success();
    fixture.drop_connection();
    fixture.accept();
    fixture.request("stat_file", json!({"path": "."})).expect_success();
    fixture.send_signal(rustix::process::Signal::TERM);
    assert!(fixture.wait_for_exit().success());
}

#[test]
fn upload_without_account_fails_with_reason() {
    let environment = TestEnvironment::new();
    let mut command = environment.build_server_command("stdio", &[]);
    let mut runtime = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    writeln!(runtime.stdin.take().unwrap(), "{}", json!({"type": "read_files", "request_id": 1, "paths": ["."]}))
        .unwrap();
    let response: Value = serde_json::from_slice(&runtime.wait_with_output().unwrap().stdout).unwrap();
    assert!(get_errors(&response)[0].contains("needs an account") && response.get_array("urls").is_empty());
}
