//! Log formatting and redaction.

use serde_json::json;

use crate::support::mocks::*;
use crate::support::*;

#[test]
fn terminal_log_has_diffs_and_color_unless_no_color_is_set() {
    for (no_color, added_line) in [("", "\x1b[0;32m     +new\x1b[0m"), ("1", "     +new\r\n")] {
        let mut fixture = AccountFixture::new();
        fixture.env_vars.insert("NO_COLOR", no_color.into());
        let mut terminal = fixture.spawn_on_terminal("connect", &["--token", TOKEN]);
        fixture.accept();
        fixture.write_file("a", "old\n");
        fixture.request("replace_in_file", json!({"path": "a", "old_text": "old", "new_text": "new"})).expect_success();
        let output = terminal.wait_for_output("✓ replace_in_file (");
        for expected in [&format!("Server: {}", fixture.url), "Scope: restricted", "Allowed: ", "Login: ", added_line] {
            assert!(output.contains(expected), "{expected:?} in {output:?}");
        }
        assert_eq!(output.contains('\x1b'), no_color.is_empty());
    }
}

#[test]
fn token_is_redacted_after_many_secrets_and_inside_colored_output() {
    let mut daemon = Daemon::start();
    let lines: String = (0..600).map(|number| format!("secret-{number}\n")).collect();
    daemon.request("command", json!({"command": "true", "env": {"KEY": lines}}));
    let session = daemon.open_session(BASH);
    let (start, rest) = TOKEN.split_at(8);
    daemon.run_in_session(&session, &format!(r"printf '<%s\033[01;31m\033[K%s\033[m>\033[2J\n' {start} {rest}"));
    daemon.wait_for_log(r"│ <[secret]>\u{1b}[2J");
}
