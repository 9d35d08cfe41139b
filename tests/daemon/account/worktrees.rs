//! `--worktree`.

use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use crate::support::mocks::*;
use crate::support::*;

/// Creates a workspace that is a clone of `../origin` and one commit behind it.
fn create_clone() -> Option<AccountFixture> {
    let mut fixture = has_program("git").then(AccountFixture::new)?;
    fixture.write_file(fixture.home.join(".gitconfig"), "[user]\nname = A\nemail = a@example.test\n");
    let root = fixture.root.clone();
    fixture.env_vars.insert("GIT_CEILING_DIRECTORIES", root.into());
    run_script(
        &fixture,
        "git init -q ../origin; cd ../origin; git commit -q --allow-empty -m first; git branch theirs",
    );
    run_script(
        &fixture,
        "git clone -q ../origin .; git branch mine; git -C ../origin commit -q --allow-empty -m second",
    );
    Some(fixture)
}

#[track_caller]
fn run_script(environment: &TestEnvironment, script: &str) -> String {
    let mut command = Command::new("/bin/sh");
    let output = command
        .args(["-ec", script])
        .current_dir(&environment.workspace)
        .env_clear()
        .envs(&environment.env_vars)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// Starts a runtime with `flags`. Returns its workspace, or its log if it fails to start.
fn start_and_get_workspace(environment: &TestEnvironment, flags: &[&str]) -> Result<PathBuf, String> {
    let output = environment.build_command(&[flags, &["stdio", "--scope", "full"]].concat()).output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    match output.status.code() {
        Some(0) => Ok(log.lines().next().unwrap().split_once(" in ").unwrap().1.into()),
        code => {
            assert_eq!(code, Some(1), "{log}");
            Err(log)
        }
    }
}

/// Opens worktree `name`, and returns its branch, upstream and last commit subject.
fn describe_worktree(environment: &TestEnvironment, name: &str) -> String {
    let path = start_and_get_workspace(environment, &["-w", name]).unwrap();
    assert_eq!(path, environment.workspace.join(".kiwi/worktrees").join(name));
    let format = "%(refname:short) <%(upstream:short)> %(subject)";
    run_script(
        environment,
        &format!("cd '{}'; git for-each-ref --format '{format}' $(git symbolic-ref HEAD)", path.display()),
    )
}

#[test]
fn new_worktree_prefers_local_then_remote_then_new_branch() {
    let Some(fixture) = create_clone() else { return };
    assert_eq!(describe_worktree(&fixture, "mine"), "mine <> first");
    assert_eq!(describe_worktree(&fixture, "theirs"), "theirs <origin/theirs> first");
    assert_eq!(describe_worktree(&fixture, "fix/new"), "fix/new <> second");
    run_script(&fixture, "git -C ../origin branch pushed-since");
    assert_eq!(describe_worktree(&fixture, "pushed-since"), "pushed-since <origin/pushed-since> second");
    run_script(&fixture, "rm -rf ../origin .kiwi/worktrees/mine; git commit -q --allow-empty -m local");
    assert_eq!(describe_worktree(&fixture, "offline"), "offline <> local");
    assert_eq!(describe_worktree(&fixture, "mine"), "mine <> first");
    assert_eq!(run_script(&fixture, "git status --porcelain"), "");
}

#[test]
fn worktree_name_is_generated_and_worktree_is_reused() {
    let Some(fixture) = create_clone() else { return };
    let created = start_and_get_workspace(&fixture, &["-w"]).unwrap();
    assert_eq!(created.parent().unwrap(), fixture.workspace.join(".kiwi/worktrees"));
    let (name, draft) =
        (created.file_name().unwrap().to_str().unwrap(), fixture.write_file(created.join("sub/draft"), "kept"));
    for flags in [
        &["--worktree", name][..],
        &["-worktree", name],
        &["-C", draft.parent().unwrap().to_str().unwrap(), "-w", name],
    ] {
        assert_eq!(start_and_get_workspace(&fixture, flags).unwrap(), created);
    }
    assert_eq!(fixture.read_file(draft), "kept");
}

#[test]
fn sandboxed_command_can_commit_in_worktree() {
    let Some(mut fixture) = create_clone() else { return };
    fixture.launch(&["--token", TOKEN, "-w", "job"]).accept();
    assert_eq!(fixture.auth["allowed_dirs"][0].as_str(), fixture.workspace.join(".kiwi/worktrees/job").to_str());
    assert_eq!(fixture.run_command("echo x > a && git add a && git commit -qm third")["exit_code"], 0);
    assert_eq!(run_script(&fixture, "git log -1 --format=%s job"), "third");
}

#[test]
fn invalid_worktree_requests_have_clear_errors() {
    let Some(fixture) = create_clone() else { return };
    let expect_error = |flags: &[&str]| start_and_get_workspace(&fixture, flags).unwrap_err();
    for name in ["../out", "/abs", "a/../../b", "--force", "a b", ""] {
        assert!(expect_error(&[&format!("--worktree={name}")]).contains("Invalid worktree name"), "{name}");
    }
    assert!(
        expect_error(&["-w", &run_script(&fixture, "git symbolic-ref --short HEAD")]).contains("already checked out")
    );
    fixture.write_file(".kiwi/worktrees/stray/file", "kept");
    assert!(expect_error(&["-w", "stray"]).contains("is not a worktree of this repository"));
    run_script(
        &fixture,
        "git worktree add -q .kiwi/worktrees/other mine; ln -s \"$HOME\" .kiwi/worktrees/link; git init -q ../new",
    );
    assert!(expect_error(&["-w", "other"]).contains("is on mine"));
    assert!(expect_error(&["-w", "link/x"]).contains("symbolic link"));
    assert!(expect_error(&["-C", "../new", "-w", "x"]).contains("no commit"));
    assert!(expect_error(&["-C", "~/outside", "-w", "x"]).contains("needs a git repository"));
}

/// Returns the repository's worktrees, branches and branch configuration.
fn describe_repository(environment: &TestEnvironment) -> String {
    run_script(environment, "git worktree list; git branch; git config --get-regexp ^branch; ls -A")
}

#[test]
fn failed_start_removes_new_worktree_and_new_branch() {
    let Some(mut fixture) = create_clone() else { return };
    let before = describe_repository(&fixture);
    // A new branch, a tracking branch, and an existing branch that must survive.
    for name in ["fix/new", "theirs", "mine"] {
        for subcommand in [&["stdio", "--allow", "missing"][..], &["launch", "no-such-ui"]] {
            let output = fixture.build_command(&[&["-w", name], subcommand].concat()).output().unwrap();
            assert_eq!(output.status.code(), Some(1));
            assert_eq!(describe_repository(&fixture), before, "{name} {subcommand:?}");
        }
    }
    fixture.launch(&["--token", TOKEN, "-w", "rejected"]);
    fixture.respond_to_auth(json!({"type": "error", "message": "Account suspended"}));
    assert_eq!(fixture.wait_for_exit().code(), Some(1));
    assert_eq!(describe_repository(&fixture), before);

    fixture.write_file_with_mode(".git/hooks/post-checkout", "#!/bin/sh\ntouch generated; exit 1\n", 0o755);
    assert!(start_and_get_workspace(&fixture, &["-w", "hooked"]).unwrap_err().contains("Cannot create the worktree"));
    assert_eq!(describe_repository(&fixture), before);
}

#[test]
fn failure_keeps_worktree_that_existed_changed_or_served() {
    let Some(mut fixture) = create_clone() else { return };
    let existing = start_and_get_workspace(&fixture, &["-w", "existing"]).unwrap();
    let output = fixture.build_command(&["-w", "existing", "stdio", "--allow", "missing"]).output().unwrap();
    assert!(!output.status.success() && existing.exists());

    fixture.write_file(".git/info/exclude", "ignored\n");
    for (name, script) in [("a", "touch untracked"), ("b", "touch ignored"), ("c", "git commit -q --allow-empty -m x")]
    {
        fixture.launch(&["--token", TOKEN, "-w", name]).wait_for_log(&format!("worktrees/{name}"));
        run_script(&fixture, &format!("cd .kiwi/worktrees/{name}; {script}"));
        fixture.respond_to_auth(json!({"type": "error", "message": "Account suspended"}));
        assert_eq!(fixture.wait_for_exit().code(), Some(1));
        assert!(existing.with_file_name(name).exists(), "{script}");
    }

    fixture.write_credentials("stored-token", FUTURE_EXPIRY);
    fixture.launch(&["-w", "served"]).accept();
    std::fs::remove_file(fixture.credentials_path()).unwrap();
    fixture.ping();
    fixture.drop_connection();
    assert_eq!(fixture.wait_for_exit().code(), Some(1));
    assert!(existing.with_file_name("served").exists());
}
