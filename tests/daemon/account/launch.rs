//! `launch`, with a short Python script as a mock of the terminal UI.

use std::fs;

use crate::support::mocks::*;
use crate::support::*;

const MOCK_UI_SCRIPT: &str = "
import os, sys
assert os.environ['USERS_HOOK'] == 'ran'
os.execv(sys.executable, [sys.executable, '-u', '-m', 'kiwi_runtime.main', *sys.argv[1:]])
";

fn has_python() -> bool {
    let environment = TestEnvironment::new();
    if !has_program("python3") {
        return false;
    }
    let output = environment.build_command(&["launch", "python3", "-c", "import sys; sys.orig_argv"]).output().unwrap();
    if String::from_utf8_lossy(&output.stderr).contains("no attribute 'orig_argv'") {
        report_skip("Python is older than the terminal UI needs");
        return false;
    }
    true
}

#[test]
fn terminal_ui_starts_this_binary_and_commands_get_user_environment() {
    if !has_python() {
        return;
    }
    let mut fixture = AccountFixture::new();
    let hook_path = fixture.write_file("python/sitecustomize.py", "import os\nos.environ['USERS_HOOK'] = 'ran'\n");
    let hook_path = hook_path.parent().unwrap();
    fixture.env_vars.extend([
        ("PYTHONPATH", hook_path.into()),
        ("KIWI_AUTH_TOKEN", TOKEN.into()),
        ("MY_TOKEN", "passed".into()),
    ]);
    let mut launch = fixture.build_command(&[
        "launch",
        "--allow-env",
        "MY_TOKEN",
        "--scope=restricted",
        "python3",
        "-c",
        MOCK_UI_SCRIPT,
    ]);
    launch.args(fixture.build_connect_command(&["--scope", "full"]).get_args()).stdout(std::process::Stdio::null());
    fixture.spawn(&mut launch);
    assert_eq!(fixture.accept(), TOKEN);
    let command_line = fs::read_to_string(format!("/proc/{}/cmdline", fixture.pid())).unwrap();
    assert!(command_line.starts_with("kiwi_runtime.main\0connect\0"), "{command_line:?}");
    let variables = fixture.run_command("env | grep -e ^KIWI -e ^PYTHON");
    assert_eq!(variables.get_str("stdout"), format!("PYTHONPATH={}\n", hook_path.display()));
    assert_eq!(fixture.run_command("echo $MY_TOKEN; touch ~/outside/new")["stdout"], "passed\n");
    assert!(!fixture.outside.join("new").exists());
}

#[test]
fn launch_forwards_arguments_and_exit_code() {
    let environment = TestEnvironment::new();
    let script = "echo \"$@\"; exit 3";
    let output = environment
        .build_command(&["launch", "sh", "-c", script, "sh", "-w", "-worktree", "--help", "-C", "--"])
        .output()
        .unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(3), &b"-w -worktree --help -C --\n"[..]));
    let direct = environment.build_command(&["launch", "echo", "-w", "x", "-h"]).output().unwrap();
    assert_eq!(direct.stdout, b"-w x -h\n");
    let missing = environment.build_command(&["launch", "no-such-ui"]).output().unwrap();
    assert!(missing.status.code() == Some(1) && String::from_utf8_lossy(&missing.stderr).contains("no-such-ui"));
    for options in [["--allow", "missing"], ["-C", "~"]] {
        let rejected =
            environment.build_command(&[&["launch"], &options[..], &["echo", "ran"]].concat()).output().unwrap();
        assert!(rejected.status.code() == Some(1) && rejected.stdout.is_empty() && !rejected.stderr.is_empty());
    }
}
