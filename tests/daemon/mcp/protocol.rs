//! JSON-RPC framing, version negotiation and tool schemas.

use serde_json::{Value, json};

use super::client::{McpClient, assert_contains};
use crate::support::{ResponseExt, TestEnvironment};

fn build_meta(revision: &str) -> Value {
    json!({"io.modelcontextprotocol/protocolVersion": revision, "io.modelcontextprotocol/clientCapabilities": {}})
}

#[test]
fn handshake_accepts_requested_revision_or_offers_latest() {
    let environment = TestEnvironment::new();
    let known = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"].map(|revision| (revision, revision));
    for (requested, negotiated) in known.into_iter().chain([("2026-07-28", "2025-11-25"), ("1999-01-01", "2025-11-25")])
    {
        let mut client = McpClient::spawn(&environment, &[]);
        let result = client.initialize(requested);
        assert_eq!(result["protocolVersion"], negotiated);
        assert_eq!(result["serverInfo"], json!({"name": "kiwi-runtime", "version": env!("CARGO_PKG_VERSION")}));
        assert_eq!(result["capabilities"], json!({"tools": {}}));
        assert_contains(result.get_str("instructions"), environment.workspace.to_str().unwrap());
        assert_eq!(client.request("ping", json!({}))["result"], json!({}));
    }
}

#[test]
fn stateless_revision_needs_no_handshake() {
    let environment = TestEnvironment::new();
    environment.write_file("a", "text\n");
    let mut client = McpClient::spawn(&environment, &[]);
    let request_meta = build_meta("2026-07-28");
    let call =
        client.request("tools/call", json!({"_meta": request_meta, "name": "read_file", "arguments": {"path": "a"}}));
    let [discovery, list] =
        ["server/discover", "tools/list"].map(|method| client.request(method, json!({"_meta": request_meta})));
    assert_eq!(call["result"]["content"], json!([{"type": "text", "text": "1│text"}]));
    assert_eq!(discovery["result"]["supportedVersions"][0], "2026-07-28");
    for response in [&call, &discovery, &list] {
        assert_eq!(response["result"]["resultType"], "complete");
        assert_eq!(response["result"]["_meta"]["io.modelcontextprotocol/serverInfo"]["name"], "kiwi-runtime");
    }
    for cacheable in [discovery, list] {
        assert!(cacheable["result"]["ttlMs"].is_u64() && cacheable["result"]["cacheScope"] == "private");
    }

    let error = &client.request("tools/list", json!({"_meta": build_meta("2099-01-01")}))["error"];
    assert_eq!((&error["code"], &error["data"]["requested"]), (&json!(-32022), &json!("2099-01-01")));
    assert_eq!(error["data"]["supported"][0], "2026-07-28");
    let without_capabilities = json!({"_meta": {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}});
    assert_eq!(client.request("tools/list", without_capabilities)["error"]["code"], -32602);
    assert_eq!(client.request("server/discover", json!({}))["error"]["code"], -32602);
    // A client whose probe timed out falls back to this.
    assert_eq!(client.initialize("2025-06-18")["protocolVersion"], "2025-06-18");
}

#[test]
fn protocol_errors_have_json_rpc_codes_and_no_side_effects() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &[]);
    let call = |params: &str| format!(r#"{{"jsonrpc":"2.0","id":"x","method":"tools/call","params":{params}}}"#);
    for (line, code, id) in [
        ("{nonsense".into(), -32700, json!(null)),
        ("7".into(), -32600, json!(null)),
        (r#"[{"jsonrpc":"2.0","id":1,"method":"ping"}]"#.into(), -32600, json!(null)),
        (r#"{"id":5,"method":"ping"}"#.into(), -32600, json!(5)),
        (r#"{"jsonrpc":"2.0","id":5}"#.into(), -32600, json!(5)),
        (r#"{"jsonrpc":"2.0","id":null,"method":"ping"}"#.into(), -32600, json!(null)),
        (r#"{"jsonrpc":"2.0","id":[1],"method":"ping"}"#.into(), -32600, json!(null)),
        (r#"{"jsonrpc":"2.0","id":0,"method":"resources/list"}"#.into(), -32601, json!(0)),
        (r#"{"jsonrpc":"2.0","id":0,"method":"initialize"}"#.into(), -32602, json!(0)),
        (r#"{"jsonrpc":"2.0","id":0,"method":"tools/list","params":{"cursor":"a"}}"#.into(), -32602, json!(0)),
        (call("[]"), -32602, json!("x")),
        (call("{}"), -32602, json!("x")),
        (call(r#"{"name":"file_write_start"}"#), -32602, json!("x")),
        (call(r#"{"name":"read_file","arguments":"a"}"#), -32602, json!("x")),
    ] {
        client.send(&line);
        let response = client.receive().unwrap();
        assert_eq!((&response["error"]["code"], &response["id"]), (&json!(code), &id), "{line}");
        assert_eq!(response["jsonrpc"], "2.0");
    }
    client.send(r#"{"jsonrpc":"2.0","method":"notifications/unheard_of"}"#);
    client.send(r#"{"jsonrpc":"2.0","method":"tools/call","params":{"name":"mkdir","arguments":{"path":"d"}}}"#);
    client.send(r#"{"jsonrpc":"2.0","id":9,"result":{}}"#);
    client.cancel(12345);
    client.send("\u{feff}{\"jsonrpc\":\"2.0\",\"id\":77,\"method\":\"ping\"}\r\n\r");
    let (status, rest) = client.finish();
    assert!(status.success() && !environment.workspace.join("d").exists());
    assert_eq!(rest, [json!({"jsonrpc": "2.0", "id": 77, "result": {}})]);
}

#[test]
fn oversized_or_non_utf8_line_is_rejected_with_its_id() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &[]);
    let params =
        format!(r#"{{"name":"write_file","arguments":{{"id":1,"content":"{}","id":2}}}}"#, "x".repeat(11 << 20));
    client.send(format!(r#"{{"jsonrpc":"2.0","id":41,"method":"tools/call","params":{params}}}"#));
    client.send(format!(r#"{{"method":"tools/call","params":{params},"jsonrpc":"2.0","id":42}}"#));
    client.send(b"{\"jsonrpc\":\"2.0\",\"id\":43,\"method\":\"\xff\"}");
    for (id, cause) in [(41, "10 MiB"), (42, "10 MiB"), (43, "not UTF-8")] {
        assert_contains(client.wait_for_response(id)["error"].get_str("message"), cause);
    }
    assert_eq!(client.request("ping", json!({}))["result"], json!({}));
}

#[test]
fn batch_gets_single_response_in_revisions_that_support_batches() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::spawn(&environment, &[]);
    client.initialize("2025-03-26");
    let command = |id: u64, text: &str| json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": "command", "arguments": {"command": text}}});
    let notification = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
    client.send(json!([notification]).to_string());
    let ping = json!({"jsonrpc": "2.0", "id": 12, "method": "ping"});
    client.send(json!([command(10, "echo hi"), command(11, "sleep 1000"), ping, notification, 5]).to_string());
    client.cancel(11);
    let responses = client.receive().unwrap();
    let mut ids: Vec<_> = responses.as_array().unwrap().iter().map(|response| response["id"].as_u64()).collect();
    ids.sort();
    assert_eq!(ids, [None, Some(10), Some(12)]);
    client.send("[]");
    assert_eq!(client.receive().unwrap()["error"]["code"], -32600);
}

#[test]
fn every_tool_has_flat_schema_descriptions_and_annotations() {
    let environment = TestEnvironment::new();
    let tools = McpClient::start(&environment, &[]).list_tools();
    assert_eq!(tools.len(), if cfg!(feature = "analysis") { 36 } else { 28 });
    for tool in &tools {
        let (schema, hints) = (&tool["inputSchema"], &tool["annotations"]);
        assert!(tool.get_str("description").ends_with('.') && schema["type"] == "object", "{tool}");
        let is_additive = ["mkdir", "append_file", "insert_at_line"].contains(&tool.get_str("name"));
        let is_destructive = !hints["readOnlyHint"].as_bool().unwrap() && !is_additive;
        assert_eq!(hints["destructiveHint"], is_destructive, "{tool}");
        for (name, field) in schema["properties"].as_object().unwrap() {
            assert!(field["type"].is_string() && !field.get_str("description").is_empty(), "{name} of {tool}");
            let is_required = schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
            assert!(!is_required || field.get("default").is_none(), "{name} of {tool}");
        }
        assert!(!schema.to_string().contains("$ref"));
    }
    let find_tool = |name: &str| tools.iter().find(|tool| tool["name"] == name).unwrap();
    assert_contains(find_tool("undo").get_str("description"), "a file tool or a command");
    let search = &find_tool("search_in_files")["inputSchema"];
    assert_eq!(search["required"], json!(["query"]));
    assert_eq!(search["properties"]["respect_gitignore"]["default"], true);
    assert_eq!(search["properties"]["max_files"].get("default"), None);
}

#[test]
fn read_only_mode_hides_and_rejects_mutating_tools() {
    let environment = TestEnvironment::new();
    environment.write_file("a", "text\n");
    let all = McpClient::start(&environment, &[]).list_tools();
    let mut client = McpClient::start(&environment, &["--read-only"]);
    let offered = client.list_tools();
    assert_eq!(offered.len(), if cfg!(feature = "analysis") { 14 } else { 6 });
    assert!(offered.iter().all(|tool| tool["annotations"]["readOnlyHint"] == true));
    for tool in all.iter().filter(|tool| !offered.contains(tool)) {
        let error = &client.request("tools/call", json!({"name": tool["name"], "arguments": {"path": "a"}}))["error"];
        assert_contains(error.get_str("message"), "read-only");
    }
    assert_eq!(client.call_ok("read_file", json!({"path": "a"})), "1│text");
    assert_eq!(environment.home.join(".kiwi").read_dir().unwrap().count(), 0);
}

#[test]
fn manual_lists_every_tool_and_its_example_runs() {
    let (environment, manual) = (TestEnvironment::new(), include_str!("../../../docs/mcp.md"));
    let mut client = McpClient::spawn(&environment, &[]);
    let example = manual.lines().find_map(|line| line.strip_prefix("echo '")?.split_once('\'')).unwrap().0;
    environment.write_file("README.md", "TODO: write\n");
    client.send(example);
    assert_contains(&client.wait_for_result(1).unwrap(), "README.md:1: TODO: write");
    for tool in client.list_tools().iter() {
        assert_contains(manual, &format!("`{}`", tool.get_str("name")));
    }
}
