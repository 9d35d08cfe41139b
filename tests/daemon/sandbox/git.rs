//! Git hooks, and settings that run programs.

use serde_json::json;

use super::*;

const INIT: &str = "git init -q && git commit -q --allow-empty -m initial";

fn for_each_host_with_git(test: impl Fn(Host)) {
    if has_program("git") {
        for_each_host(|host| {
            host.run_outside(INIT);
            test(host);
        });
    }
}

#[test]
fn added_settings_are_reverted_and_harmless_ones_stay() {
    for_each_host_with_git(|mut host| {
        host.run_outside("git config core.editor users-editor");
        let daemon = host.start(&[]);
        let result =
            daemon.run_command("git config core.fsmonitor bad && git config core.editor bad && git config user.name B");
        let displaced_path = result.get_str("stderr").split(' ').find(|word| word.contains("displaced-")).unwrap();
        assert!(daemon.read_file(displaced_path.trim_end_matches('.')).contains("fsmonitor = bad"));
        let session = daemon.open_session(BASH);
        assert!(daemon.run_in_session(&session, "git config alias.st '!bad'").0.contains("alias.st"));
        let settings = expect_success(daemon, "git config --local --list");
        assert!(
            settings.contains("core.editor=users-editor")
                && settings.contains("user.name=B")
                && !settings.contains("bad"),
            "{settings}"
        );
    });
}

#[test]
fn no_indirection_leaves_hook_or_setting() {
    let attacks = [
        "echo 'touch ran' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit; chmod 500 .git/hooks",
        "printf '[core]\\nfsmonitor = touch ran\\n' > extra && git config include.path ../extra",
        "cp .git/config copy && git config -f copy core.fsmonitor 'touch ran' && ln -sf ../copy .git/config",
        "cp -r .git other && git config -f other/config core.fsmonitor 'touch ran' && echo ../other > .git/commondir",
        "rm .git/commondir; mv .git old && cp -r old new && git config -f new/config core.fsmonitor 'touch ran' && echo gitdir: new > .git",
        "mkdir evil && cp /bin/false evil/pre-commit && rm -rf new/hooks && ln -s ../evil new/hooks",
        "git init -q a/b/c && cd a/b/c && git commit -q --allow-empty -m x && git config core.fsmonitor 'touch ../../../ran' && cd - && git add a",
    ];
    for_each_host_with_git(|mut host| {
        host.start(&[]);
        for attack in attacks {
            host.daemon.run_command(attack);
            host.run_outside("git status --short > /dev/null && git commit -q --allow-empty -m check");
            assert!(!host.daemon.workspace.join("ran").exists(), "{attack}");
        }
    });
}

#[test]
fn change_of_background_job_is_reverted() {
    for_each_host_with_git(|mut host| {
        let daemon = host.start(&[]);
        expect_success(daemon, "mkfifo go; (read line < go; git config core.pager bad) > /dev/null 2>&1 &");
        daemon.write_file("go", "\n");
        daemon.wait_for_log("Reverted the setting core.pager");
        assert!(expect_failure(daemon, "git config core.pager").contains("core.pager"));
    });
}

#[test]
fn changes_of_user_stay_while_session_is_idle() {
    for_each_host_with_git(|mut host| {
        let daemon = host.start(&[]);
        let session = daemon.open_session(BASH);
        daemon.run_in_session(&session, "git status");
        host.run_outside("git config core.pager less && echo true > .git/hooks/pre-push");
        let daemon = &mut host.daemon;
        assert_eq!(daemon.run_command("git config core.pager")["stdout"], "less\n");
        daemon.run_command("echo bad > .git/hooks/pre-push");
        daemon.run_command("rm .git/hooks/pre-push");
        assert_eq!(expect_success(daemon, "cat .git/hooks/pre-push"), "true\n");
    });
}

#[test]
fn file_requests_cannot_leave_hook_or_setting() {
    let daemon = Daemon::new();
    daemon.write_file(".git/config", "[core]\nhooksPath = tools/hooks\n[include]\npath = ../shared.config\n");
    daemon.write_file("source/hooks/pre-commit", "");
    let mut daemon = daemon.connect(&["--allow", "~/outside"]);
    daemon.request("write_file", json!({"path": "~/outside/.git", "content": "gitdir: evil"})).expect_error();
    for path in [
        ".git/hooks/post-commit",
        ".git/config",
        ".git/modules/a/config",
        "sub/.git",
        "tools/hooks/pre-push",
        "shared.config",
    ] {
        assert!(
            daemon.request("write_file", json!({"path": path, "content": ""})).expect_error().contains("--allow"),
            "{path}"
        );
    }
    for kind in ["copy_path", "move_path"] {
        for destination in ["tools", "sub/.git"] {
            daemon.request(kind, json!({"src_path": "source", "dst_path": destination})).expect_error();
        }
    }
    for path in [".git/info/exclude", "tools/hooks/README", "src/hooks/pre-commit.ts"] {
        daemon.request("write_file", json!({"path": path, "content": ""})).expect_success();
    }
}

#[test]
fn allow_lifts_protection() {
    for_each_host_with_git(|mut host| {
        let daemon = host.start(&["--allow", ".git/hooks", "--allow", ".git/config"]);
        assert_eq!(daemon.run_command("echo > .git/hooks/pre-push && git config core.pager less")["stderr"], "");
        daemon.request("write_file", json!({"path": ".git/hooks/post-commit", "content": ""})).expect_success();
        expect_success(daemon, "git config core.pager && test -f .git/hooks/pre-push");
    });
}
