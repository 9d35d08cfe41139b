//! Reads of images, of gzip files, and of what commands can read outside the allowed directories.

use std::io::Write;

use base64::Engine;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;

use crate::mcp::client::{McpClient, assert_contains};
use crate::support::*;

fn compress(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn image_is_returned_by_its_content_up_to_size_limit() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &[]);
    for (bytes, mime_type) in [
        (&b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0"[..], "image/png"),
        (b"\xff\xd8\xff\xe0\0\x10JFIF", "image/jpeg"),
        (b"GIF89a\x01\0\x01\0", "image/gif"),
        (b"RIFF\x20\0\0\0WEBPVP8L", "image/webp"),
    ] {
        environment.write_file("picture.dat", bytes);
        let id = client.start_call("read_file", json!({"path": "picture.dat"}));
        let data = base64::engine::general_purpose::STANDARD.encode(bytes);
        let expected = json!({"type": "image", "data": data, "mimeType": mime_type});
        assert_eq!(client.wait_for_response(id)["result"]["content"][1], expected);
    }
    environment.write_file("large.gif", [&b"GIF89a"[..], &vec![0; 3_500_000]].concat());
    assert_contains(&client.call_err("read_file", json!({"path": "large.gif"})), "3500000");
    environment.write_file("other.png", b"\0\x01");
    assert_contains(&client.call_err("read_file", json!({"path": "other.png"})), "binary");
}

#[test]
fn gzip_file_reads_like_its_content_in_every_mode() {
    let mut daemon = Daemon::start();
    let text: String = (1..=150_000).map(|number| format!("entrée {number}\r\n")).collect();
    let (first_member, second_member) = text.as_bytes().split_at(1_000_001);
    daemon.write_file("log", &text);
    daemon.write_file("log.gz", [compress(first_member), compress(second_member)].concat());
    for (operation, mut fields) in [
        ("read_file", json!({})),
        ("read_file", json!({"mode": "range", "start_line": 100_000, "end_line": 100_002})),
        ("read_file", json!({"mode": "tail", "num_lines": 3})),
        ("read_file", json!({"mode": "chunk", "start_byte": 2_000_000})),
        ("read_file", json!({"mode": "grep", "pattern": "e 9999.$"})),
        ("search_in_file", json!({"query": "e 14999"})),
    ] {
        let [plain, compressed] = ["log", "log.gz"].map(|path| {
            fields["path"] = json!(path);
            let response = daemon.request(operation, fields.clone()).expect_success();
            ["content", "matches", "total_lines", "end_byte"].map(|field| response[field].clone())
        });
        assert!(plain == compressed, "{fields}");
    }
}

#[test]
fn damaged_gzip_file_is_an_error_and_text_does_not_replace_gzip_file() {
    let mut daemon = Daemon::start();
    let compressed = compress(b"first\nsecond\n");
    daemon.write_file("log.gz", &compressed[..compressed.len() - 6]);
    assert_contains(daemon.request("read_file", json!({"path": "log.gz"})).expect_error(), "truncated or corrupt");
    daemon.write_file("log.gz", &compressed);
    for operation in ["write_file", "append_file"] {
        assert_contains(daemon.request(operation, json!({"path": "log.gz", "content": "x"})).expect_error(), "gzip");
    }
    daemon.write_file("plain.gz", "not compressed");
    assert_contains(daemon.request("read_file", json!({"path": "plain.gz"})).get_str("content"), "not compressed");
}

#[test]
fn requests_read_what_commands_can_read_and_change_none_of_it() {
    let environment = TestEnvironment::new();
    let log_path = environment.write_file(environment.outside.join("logs/app.log"), "outside line\n");
    let log_directory = environment.outside.join("logs");
    let mut client = McpClient::start(&environment, &["--allow-read", log_directory.to_str().unwrap()]);
    assert_contains(&client.call_ok("read_file", json!({"path": log_path})), "outside line");
    assert_contains(&client.call_ok("list_dir", json!({"path": log_directory})), "app.log");
    let search = json!({"root_path": log_directory, "query": "outside"});
    assert_contains(&client.call_ok("search_in_files", search), "outside line");
    client.call_ok("copy_path", json!({"src_path": log_path, "dst_path": "copy"}));
    assert_contains(&client.call_ok("read_file", json!({"path": "/etc/passwd"})), "root:");
    let output = client.call_ok("command", json!({"command": "f=$(mktemp) && echo saved > $f && echo $f"}));
    let temporary_path = output.lines().next().unwrap();
    assert_contains(&client.call_ok("read_file", json!({"path": temporary_path})), "saved");
    client.call_ok("command", json!({"command": format!("rm {temporary_path}")}));

    let patch_text = format!("*** Begin Patch\n*** Delete File: {}\n*** End Patch", log_path.display());
    for (tool, arguments) in [
        ("write_file", json!({"path": log_path, "content": ""})),
        ("move_path", json!({"src_path": log_path, "dst_path": "moved"})),
        ("apply_patch", json!({"patch_text": patch_text})),
    ] {
        assert_contains(&client.call_err(tool, arguments), "--allow");
    }
}

#[test]
fn requests_cannot_read_kernel_directories_credentials_or_kiwi_home() {
    let environment = TestEnvironment::new();
    let secret_paths = [".ssh/id_ed25519", ".kiwi/tokens.json", ".cache/huggingface/token", "outside/notes"]
        .map(|name| environment.write_file(environment.home.join(name), "SECRET"));
    environment.write_file(environment.home.join(".cache/tool/data"), "PUBLIC");
    std::os::unix::fs::symlink("/proc/self/environ", environment.workspace.join("environ")).unwrap();
    let mut client = McpClient::start(&environment, &[]);
    let kernel_paths = ["/proc/self/environ", "/sys/kernel/uevent_seqnum", "/dev/null", "environ", "/etc/../proc/stat"];
    for path in secret_paths.iter().map(|path| path.to_str().unwrap()).chain(kernel_paths) {
        assert_contains(&client.call_err("read_file", json!({"path": path})), "--allow");
    }
    let result = client.call_ok("search_in_files", json!({"root_path": "~/.cache", "query": "C"}));
    assert!(result.contains("PUBLIC") && !result.contains("SECRET"), "{result}");
    assert_contains(&client.call_err("copy_path", json!({"src_path": "~/.cache", "dst_path": "copy"})), "--allow");
}
