//! Access control in restricted scope.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::support::*;

/// Returns `rw`, `r-` or `--` for each of `names` under the home directory. Asserts that a command and a session have
/// the same access.
#[track_caller]
fn probe_access(daemon: &mut Daemon, names: &[&str]) -> Vec<String> {
    let probe = format!(
        r#"for name in {}; do (exec < ~/"$name") && printf r || printf -; (exec >> ~/"$name") && echo w || echo -; done 2>/dev/null"#,
        names.join(" ")
    );
    let (command_result, session) = (daemon.run_command(&probe), daemon.open_session(BASH));
    assert!(daemon.run_in_session(&session, &probe).0.ends_with(command_result.get_str("stdout")));
    command_result.get_str("stdout").lines().map(String::from).collect()
}

#[test]
fn home_directory_files_have_expected_access() {
    let cases = [
        ("rw", "Autocode/notes allowed/file .cache/pip/x .cargo/registry/x .cargo/git/x .cargo/.package-cache .npm/x"),
        ("rw", "go/pkg/mod/x .m2/repository/x .gradle/caches/x"),
        ("r-", "readable/file on-path/tool .rustup/x .cargo/bin/x .cargo/config.toml .pyenv/x .nvm/x miniconda3/x"),
        ("r-", ".local/bin/x .local/lib/x .bashrc .profile .zshrc .gitconfig .config/git/ignore included .ssh/config"),
        ("r-", ".ssh/known_hosts"),
        (
            "--",
            "other-project/file .ssh/id_ed25519 .aws/credentials .config/gcloud/x .kube/config .netrc .bash_history",
        ),
        ("--", ".cargo/credentials.toml .npmrc .m2/settings.xml .gradle/gradle.properties .pypirc .git-credentials"),
        ("--", ".config/git/credentials .local/share/keyrings/x .kiwi/tokens.json .kiwi/runs/x elsewhere/runs/x"),
    ];
    let mut daemon = Daemon::new();
    let home = daemon.home.clone();
    for name in cases.iter().flat_map(|(_, names)| names.split(' ')) {
        daemon.write_file(home.join(name), "");
    }
    fs::create_dir(home.join("tmp")).unwrap();
    daemon.write_file(home.join(".gitconfig"), "[include]\n  path = ~/included\n");
    daemon.env_vars.extend([
        ("PATH", format!("{}/on-path:/usr/bin:/bin", home.display()).into()),
        ("TMPDIR", home.join("tmp").into()),
        ("KIWI_HOME_DIR", home.join("elsewhere").into()),
    ]);
    let mut daemon = daemon.connect(&["--allow", "~/allowed", "--allow-read", "~/readable"]);
    for (expected, names) in cases {
        let names: Vec<_> = names.split(' ').collect();
        assert_eq!(probe_access(&mut daemon, &names), vec![expected; names.len()], "{names:?}");
    }
    assert_eq!(daemon.run_command("mktemp | grep /home/tmp/")["exit_code"], 0);
    assert!(!daemon.run_command("ls -a ~").get_str("stdout").contains("other-project"));
}

#[test]
fn system_files_are_readable_and_safe_devices_usable() {
    let mut daemon = Daemon::new().connect(&[]);
    let allowed = "/usr/bin/env true && cat /etc/passwd /proc/self/status >/dev/null && ls /sys && head -c 1 /dev/urandom \
                    && f=$(mktemp) && rm $f && f=$(mktemp -p /dev/shm) && rm $f && mkdir a b && touch a/f && ln a/f b/g \
                    && mv a/f b && mkfifo a/p && ln -s p a/l && rm -r a b";
    assert_eq!(daemon.run_command(allowed)["stderr"], "");
    for denied in ["mknod null c 1 3", "cat /proc/$PPID/environ", ": < /proc/$PPID/mem"] {
        assert_ne!(daemon.run_command(denied)["exit_code"], 0, "{denied}");
    }
}

#[test]
fn files_outside_scope_cannot_be_moved_linked_truncated_or_removed() {
    let mut daemon = Daemon::new().connect(&[]);
    let secret = daemon.write_file(daemon.outside.join("secret"), "protected");
    daemon.write_file("own", "");
    for command in ["mv @ here", "ln @ here", "mv own @", ": > @", "rm @", "ln -s @ soft && cat soft", "mkdir @.new"] {
        let result = daemon.run_command(&command.replace('@', "~/outside/secret"));
        assert_ne!(result["exit_code"], 0, "{command}");
        assert_eq!(daemon.read_file(&secret), "protected", "{command}");
    }
    assert!(daemon.run_command("cat ~/outside/secret").get_str("stderr").lines().last().unwrap().contains("--allow"));
}

#[test]
fn session_can_open_its_own_terminal_and_none_outside() {
    let mut daemon = Daemon::new().connect(&[]);
    let one = daemon.open_session(BASH);
    assert_eq!(daemon.run_in_session(&one, "tty > name && echo > $(cat name) && echo > /dev/tty").1, 0);
    let master = rustix::pty::openpt(rustix::pty::OpenptFlags::RDWR | rustix::pty::OpenptFlags::NOCTTY).unwrap();
    rustix::pty::unlockpt(&master).unwrap();
    let outside_terminal = rustix::pty::ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
    daemon.run_command(&format!("echo leaked > {outside_terminal}"));
    assert_eq!(rustix::io::ioctl_fionread(&master).unwrap(), 0);
    daemon.run_in_session(&one, "sleep 600 & echo $! > job");
    assert_eq!(daemon.run_command("kill $(cat job)")["exit_code"], 0);
}

#[test]
fn grant_follows_replaced_file_but_not_symlink_created_by_command() {
    let mut daemon = Daemon::new();
    let home = daemon.home.clone();
    daemon.write_file(home.join("outside/secret"), "");
    let path = format!("{}/bin:/usr/bin:/bin", daemon.workspace.display());
    daemon.env_vars.insert("PATH", path.into());
    let mut daemon = daemon.connect(&[]);
    for _ in 0..3 {
        fs::rename(daemon.write_file(home.join("draft"), ""), home.join(".gitconfig")).unwrap();
        assert_eq!(probe_access(&mut daemon, &[".gitconfig"]), ["r-"]);
    }
    assert_eq!(daemon.run_command("ln -s ~/outside bin")["exit_code"], 0);
    assert_eq!(probe_access(&mut daemon, &["outside/secret"]), ["--"]);
}

#[test]
fn missing_cache_directory_is_created_if_tool_is_installed() {
    let mut daemon = Daemon::new();
    let tools = daemon.write_file(daemon.home.join("tools/npm"), "").with_file_name("");
    daemon.env_vars.insert("PATH", tools.into());
    let mut daemon = daemon.connect(&[]);
    assert_eq!(daemon.run_command(": > ~/.npm/entry")["exit_code"], 0);
    assert!(!daemon.home.join(".m2").exists());
}

#[test]
fn home_under_tmp_stays_private() {
    let mut daemon = Daemon::from_environment(TestEnvironment::new_in(Path::new("/tmp"))).connect(&[]);
    daemon.write_file(daemon.home.join(".kiwi/tokens.json"), "");
    assert_eq!(probe_access(&mut daemon, &[".kiwi/tokens.json"]), ["--"]);
    assert_eq!(daemon.run_command("rm $(mktemp)")["stderr"], "");
}

#[test]
fn worktree_can_commit_and_forged_gitdir_grants_nothing() {
    let daemon = Daemon::new();
    if !has_program("git") {
        return;
    }
    daemon.write_file(daemon.home.join(".gitconfig"), "[user]\nname = A\nemail = a@example.com\n");
    let setup_script = "for r in main other; do git init -q $r && git -C $r commit -q --allow-empty -m 1; done; \
                  git -C main worktree add -q ../../work";
    let mut shell = Command::new("sh");
    assert!(
        shell
            .args(["-c", setup_script])
            .env_clear()
            .envs(&daemon.env_vars)
            .current_dir(&daemon.home)
            .status()
            .unwrap()
            .success()
    );
    let mut daemon = daemon.connect(&[]);
    assert_eq!(daemon.run_command("touch file && git add file && git commit -qm 2")["stderr"], "");
    daemon.run_command("echo gitdir: ~/other/.git > .git");
    // A change in the home directory makes the runtime recompute the grants.
    daemon.write_file(daemon.home.join("news"), "");
    assert_eq!(probe_access(&mut daemon, &["other/.git/HEAD"]), ["--"]);
}

#[test]
fn file_requests_cannot_escape_allowed_directories() {
    let mut daemon = Daemon::start();
    let secret = daemon.write_file(daemon.outside.join("secret"), "protected");
    daemon.write_file(daemon.root.join("work-sibling/secret"), "protected");
    daemon.write_file("own", "own");
    symlink(&daemon.outside, daemon.workspace.join("link")).unwrap();
    for path in
        ["~/outside/secret", "../home/outside/secret", "link/secret", "../work-sibling/secret", "~/.kiwi/machine_id"]
    {
        let fields = json!({"path": path, "root_path": path, "query": "p", "content": "", "src_path": "own",
                            "dst_path": path, "overwrite": true});
        for kind in
            "read_file stat_file list_dir search_in_files write_file append_file delete_path copy_path move_path"
                .split(' ')
        {
            assert!(daemon.request(kind, fields.clone()).expect_error().contains("outside"), "{kind} {path}");
        }
    }
    assert_eq!(daemon.read_file(secret), "protected");
}

#[test]
fn directory_to_symlink_race_cannot_escape_scope() {
    let mut daemon = Daemon::start();
    let (workspace, secret) =
        (daemon.workspace.clone(), daemon.write_file(daemon.outside.join("file.md"), "protected"));
    daemon.write_file("real/file.md", "plain");
    symlink(&daemon.outside, workspace.join("link")).unwrap();
    let client_thread = std::thread::spawn(move || {
        for _ in 0..400 {
            let fields = json!({"path": "door/file.md", "root_path": ".", "query": "prot", "content": "plain",
                                "make_parents": false});
            for kind in ["read_file", "search_in_files", "write_file"] {
                assert!(!daemon.request(kind, fields.clone()).to_string().contains("protected"));
            }
        }
        assert_eq!(daemon.read_file(secret), "protected");
    });
    while !client_thread.is_finished() {
        for (from, to) in [("real", "door"), ("door", "real"), ("link", "door"), ("door", "link")] {
            let _ = fs::rename(workspace.join(from), workspace.join(to));
        }
    }
    client_thread.join().unwrap();
}

#[test]
fn restricted_runtime_fails_to_start_if_scope_is_unenforceable() {
    let environment = TestEnvironment::new();
    let expect_startup_error = |mut command: Command| {
        let output = command.output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        String::from_utf8(output.stderr).unwrap()
    };
    for flags in [["-C", "~"], ["--allow", "/"], ["--allow", "~/.kiwi"]] {
        assert!(expect_startup_error(environment.build_server_command("stdio", &flags)).contains("--scope full"));
    }
    assert!(
        expect_startup_error(environment.build_server_command("stdio", &["--allow", "missing"])).contains("missing")
    );
}

#[test]
fn text_sandbox_rejects_outside_paths_and_allows_other_commands() {
    let mut daemon = Daemon::new().connect(&["--sandbox", "text"]);
    daemon.write_file(daemon.outside.join("secret"), "protected");
    let session = daemon.open_session(BASH);
    for command in ["cat ~/outside/secret", "cat \"$HOME/outside/secret\"", "cat ../home/outside/*"] {
        assert!(daemon.run_command(command).get_str("stderr").contains("--allow"), "{command}");
        assert_eq!(daemon.run_in_session(&session, command).1, 1, "{command}");
    }
    assert_eq!(
        daemon.run_command("/usr/bin/env true >/dev/null && echo $((4 / 2)) https://example.com/a")["exit_code"],
        0
    );
    daemon.wait_for_log("accidents");
}

#[test]
fn token_is_absent_from_cmdline_environment_and_log() {
    let mut daemon = Daemon::new();
    daemon.env_vars.insert("KIWI_AUTH_TOKEN", TOKEN.into());
    let mut daemon = daemon.connect(&["--scope", "full"]);
    let result = daemon.run_command("env; cat /proc/$PPID/cmdline /proc/$PPID/environ");
    assert!(result.get_str("stdout").contains("--token") && !result.get_str("stdout").contains(TOKEN));
    daemon.run_command(&format!("echo {TOKEN} logged"));
    assert!(!daemon.wait_for_log("logged").contains(TOKEN));
}
