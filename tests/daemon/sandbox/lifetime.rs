//! The lifetime of commands and of the spawner process, and hosts without a mechanism.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use super::*;

#[test]
fn jobs_and_private_files_do_not_outlive_killed_runtime() {
    for_each_host(|mut host| {
        let has_namespaces = host.has_namespaces();
        let daemon = host.start(&[]);
        let session = daemon.open_session(BASH);
        daemon.run_in_session(&session, "nohup sleep 600 > /dev/null 2>&1 &");
        expect_success(daemon, "setsid sh -c \"trap '' HUP TERM; sleep 600\" > /dev/null 2>&1 &");
        let mounts = expect_success(daemon, "cat /proc/self/mountinfo");
        let descendants =
            wait_until("the jobs", || Some(list_descendants(daemon.pid())).filter(|pids| pids.len() >= 4));
        daemon.send_signal(Signal::KILL);
        for pid in descendants {
            wait_for_host_process_exit(pid);
        }
        if has_namespaces {
            let name = mounts.split(['/', ' ']).find(|name| name.starts_with("kiwi-runtime-")).unwrap();
            assert!(["/tmp", "/var/tmp", "/dev/shm"].iter().all(|parent| !Path::new(parent).join(name).exists()));
        }
    });
}

#[test]
fn killed_spawner_process_ends_its_commands_and_is_replaced() {
    for_each_host(|mut host| {
        let daemon = host.start(&[]);
        expect_success(daemon, "setsid sleep 600 > /dev/null 2>&1 &");
        let descendants = list_descendants(daemon.pid());
        kill_process(Pid::from_raw(descendants[0] as i32).unwrap(), Signal::KILL).unwrap();
        daemon.wait_for_log("spawner process has exited");
        for pid in descendants {
            wait_for_host_process_exit(pid);
        }
        daemon.write_file(daemon.outside.join("secret"), SECRET);
        assert_eq!(daemon.run_command("echo started; cat ~/outside/secret")["stdout"], "started\n");
    });
}

#[test]
fn oom_killer_prefers_commands_to_runtime_and_spawner() {
    let read_adjustment = |pid: u32| fs::read_to_string(format!("/proc/{pid}/oom_score_adj")).unwrap();
    let own_adjustment = read_adjustment(std::process::id());
    for flags in [&[][..], &["--scope", "full"]] {
        let mut daemon = Daemon::new().connect(flags);
        let adjustment: i32 = expect_success(&mut daemon, "cat /proc/self/oom_score_adj").trim().parse().unwrap();
        assert!(adjustment >= 500);
        for pid in list_descendants(daemon.pid()).into_iter().chain([daemon.pid()]) {
            assert_eq!(read_adjustment(pid), own_adjustment);
        }
    }
}

#[test]
fn host_without_mechanism_serves_files_and_rejects_commands() {
    let build_command = |environment: &TestEnvironment, arguments: &[&str]| {
        let mut command = environment.build_command(arguments);
        crate::syscalls::fail_syscalls(&mut command, &[libc::SYS_unshare, libc::SYS_landlock_create_ruleset]);
        command
    };
    let mut daemon = Daemon::new();
    let mut command = build_command(&daemon, &["connect", "--server", &daemon.url(), "--token", TOKEN]);
    daemon.spawn(command.stdout(Stdio::null()));
    daemon.accept();
    daemon.request("write_file", serde_json::json!({"path": "a", "content": ""})).expect_success();
    let message = expect_failure(&mut daemon, "touch ran");
    assert!(["sysctl", "--sandbox text", "--scope full"].iter().all(|remedy| message.contains(remedy)), "{message}");
    assert!(!daemon.workspace.join("ran").exists());

    let report = build_command(&daemon, &["doctor"]).output().unwrap();
    assert!(report.status.success() && String::from_utf8_lossy(&report.stdout).contains("rejects commands"));
    for kind in ["landlock", "namespaces"] {
        for arguments in [&["stdio", "--sandbox", kind][..], &["launch", "--sandbox", kind, "touch", "ran"]] {
            let output = build_command(&daemon, arguments).output().unwrap();
            assert!(
                output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains("--scope full")
            );
        }
    }
    assert!(!daemon.workspace.join("ran").exists());
}
