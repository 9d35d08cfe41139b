//! The wrapper of tracked commands in a shell that the user has reconfigured.

use serde_json::json;

use crate::support::*;

const SHELLS: [&str; 4] = [BASH, "dash", "zsh -f", "busybox ash"];

/// Calls `test` with each installed shell of `shells`.
fn for_each_shell(shells: &[&str], test: impl Fn(&mut Daemon, &str)) {
    let mut daemon = Daemon::start();
    for shell in shells {
        if has_program(shell.split(' ').next().unwrap()) {
            test(&mut daemon, shell);
        }
    }
}

/// Runs `setup` in a new session. Asserts that exit codes, output and interrupts work afterwards.
fn assert_session_survives(daemon: &mut Daemon, shell: &str, setup: &str) {
    println!("in {shell}: {setup}");
    let session = daemon.open_session(shell);
    daemon.run_in_session(&session, "kept=yes");
    assert_eq!(daemon.run_in_session(&session, &format!("{setup}\n/bin/sh -c 'exit 41'")).1, 41);
    let (output, exit_code) = daemon.run_in_session(&session, r#"/bin/echo "<$? $kept>"; /bin/sh -c 'exit 42'"#);
    assert_eq!((output.split_once('\n').unwrap().1, exit_code), ("<41 yes>\n", 42));
    let done = daemon.start_in_session(&session, "/bin/sh -c 'echo ready; exec /bin/sleep 600'; /bin/sleep 600");
    daemon.wait_for_output(&session, "ready\n");
    daemon.send_session_control("pty_interrupt", &session);
    assert_eq!(daemon.wait_for_message(done)["exit_code"], 130);
    assert!(daemon.run_in_session(&session, r#"/bin/echo "<$kept>""#).0.ends_with("\n<yes>\n"));
    daemon.send_session_control("pty_close", &session);
}

#[test]
fn functions_do_not_break_the_wrapper() {
    for_each_shell(&SHELLS, |daemon, shell| {
        let setup = "printf() { :; }; read() { :; }; kill() { :; }; test() { :; }; cd() { :; }; command() { :; }";
        assert_session_survives(daemon, shell, setup);
    });
    for_each_shell(&[BASH, "zsh -f"], |daemon, shell| {
        let names = ["eval", "set", "unset", "trap", "return", ".", ":", "shopt", "setopt", "printf", "builtin"];
        let setup = names.map(|name| format!("function {name} {{ /bin/true; }}")).join("\n");
        assert_session_survives(daemon, shell, &setup);
    });
    for_each_shell(&[BASH], |daemon, shell| assert_session_survives(daemon, shell, "unset -f $(compgen -A function)"));
}

#[test]
fn aliases_do_not_break_the_wrapper() {
    for_each_shell(&SHELLS, |daemon, shell| {
        let names = "printf eval set unset trap return read kill command builtin . : [ if case while do esac";
        let setup = names.split(' ').map(|name| format!("\\alias '{name}=/bin/false'\n")).collect::<String>();
        assert_session_survives(daemon, shell, &setup);
    });
    for_each_shell(&[BASH], |daemon, shell| assert_session_survives(daemon, shell, "alias '{=/bin/false'"));
    for_each_shell(&["zsh -f"], |daemon, shell| {
        assert_session_survives(daemon, shell, "alias -g printf=x in=y eval=z")
    });
}

#[test]
fn variables_do_not_break_the_wrapper() {
    for_each_shell(&SHELLS, |daemon, shell| {
        for setup in [
            "IFS=0123456789_k/",
            "BASH_VERSION=; ZSH_VERSION=; unset PWD; set -auf",
            "BASH_VERSION=5; ZSH_VERSION=5",
            "readonly HISTFILE=/dev/null PAGER PROMPT_COMMAND __k=1 __k_status=x",
        ] {
            assert_session_survives(daemon, shell, setup);
        }
    });
    for_each_shell(&[BASH], |daemon, shell| assert_session_survives(daemon, shell, "unset $(compgen -v _)"));
}

#[test]
fn user_functions_and_aliases_remain_defined() {
    for_each_shell(&SHELLS, |daemon, shell| {
        let session = daemon.open_session(shell);
        daemon.run_in_session(&session, "printf() { echo function; }; alias greet='echo alias'");
        assert!(daemon.run_in_session(&session, "printf x; greet").0.ends_with("\nfunction\nalias\n"), "{shell}");
    });
}

#[test]
fn sourced_script_with_errexit_and_exit_trap_keeps_the_session() {
    for_each_shell(&SHELLS, |daemon, shell| {
        daemon.write_file("sub/script.sh", "set -e\ntrap 'echo cleanup' EXIT\n(exit 6)\necho unreached\n");
        let session = daemon.open_session(shell);
        daemon.run_in_session(&session, "cd sub");
        let (output, exit_code) = daemon.run_in_session(&session, ". ./script.sh");
        assert!(exit_code == 6 && !output.contains("unreached"), "{shell}: {exit_code} {output}");
        assert_eq!(daemon.run_in_session(&session, "trap 'echo cleanup' EXIT; [ -e script.sh ]").1, 0, "{shell}");
        daemon.start_in_session(&session, "exit 3");
        assert_eq!(daemon.wait_for_message(json!({"type": "pty_exited", "session_id": session}))["exit_code"], 3);
    });
}

#[test]
fn restart_terminates_the_jobs_of_the_old_shell() {
    for_each_shell(&SHELLS, |daemon, shell| {
        let session = daemon.open_session(shell);
        for is_explicit in [false, true] {
            let lock_name = format!("{session}-{is_explicit}");
            let job = format!("flock {lock_name} sh -c 'echo started; exec sleep 600' &");
            let (output, _) = daemon.run_in_session(&session, &job);
            if !output.contains("started\n") {
                daemon.wait_for_output(&session, "started\n");
            }
            if is_explicit {
                daemon.send_session_control("pty_restart", &session);
            } else {
                assert_eq!(daemon.run_in_session(&session, "set -e; false").1, 1);
            }
            let lock = std::fs::File::open(daemon.workspace.join(lock_name)).unwrap();
            wait_until("the job's exit", || lock.try_lock().ok());
        }
    });
}
