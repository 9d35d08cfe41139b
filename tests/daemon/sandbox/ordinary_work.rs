//! Work that the sandbox must not prevent.

use serde_json::json;

use super::*;

#[test]
fn git_commits_and_pushes_from_subdirectory() {
    if !has_program("git") {
        return;
    }
    for_each_host(|mut host| {
        host.run_outside("git init -q && git init -q --bare ~/remote.git && mkdir api && touch api/a top && git add -A && git commit -qm 1");
        let daemon = host.start(&["-C", "api", "--allow", "~/remote.git"]);
        let script = "cat ../top && echo > a && git commit -qam 2 && git remote add origin ~/remote.git && git push -qu origin HEAD";
        assert_eq!(daemon.run_command(script)["stderr"], "");
        expect_failure(daemon, "echo > ../top");
    });
}

#[test]
fn commands_and_sessions_can_open_terminals() {
    if !has_program("python3") {
        return;
    }
    for_each_host(|mut host| {
        let daemon = host.start(&[]);
        let script = "python3 -c 'import os, pty; master, slave = pty.openpty(); os.write(slave, b\"ok\"); print(os.read(master, 2))'";
        assert_eq!(expect_success(daemon, script), "b'ok'\n");
        let session = daemon.open_session(BASH);
        assert_eq!(daemon.run_in_session(&session, &format!("{script} > $(tty)")).1, 0);
    });
}

#[test]
fn configuration_of_tools_and_manifests_of_ancestors_are_readable() {
    for_each_host(|mut host| {
        let paths = [
            "../package.json",
            "../home/.config/uv/uv.toml",
            "../home/.config/pip/pip.conf",
            "../home/.ssh/hosts/work",
        ];
        for path in paths {
            host.daemon.write_file(path, "");
        }
        host.daemon.write_file("../home/.ssh/config", "Include hosts/*\n");
        let daemon = host.start(&[]);
        expect_success(daemon, &format!("cat {}", paths.join(" ")));
        if can_run_command("ssh -G -F none localhost") {
            // It only prints the configuration, after checking the owner of each included file.
            expect_success(daemon, "ssh -G localhost");
        }
    });
}

#[test]
fn allowed_file_stays_usable_in_open_session_after_edit() {
    for_each_host(|mut host| {
        let path = host.daemon.write_file(host.daemon.outside.join("notes"), "one\n");
        let has_namespaces = host.has_namespaces();
        let daemon = host.start(&["--allow", "~/outside/notes"]);
        let session = daemon.open_session(BASH);
        daemon.request("write_file", json!({"path": path, "content": "two\n"})).expect_success();
        assert_eq!(daemon.run_in_session(&session, "echo three >> ~/outside/notes").1, 0);
        assert_eq!(daemon.read_file(&path), "two\nthree\n");
        if has_namespaces {
            host.run_outside("cd ~/outside && echo four > draft && mv draft notes");
            assert_eq!(host.daemon.run_in_session(&session, "echo five >> ~/outside/notes").1, 0);
            assert_eq!(host.daemon.read_file(&path), "four\nfive\n");
        }
    });
}

#[test]
fn temporary_files_are_readable_by_file_requests_and_shared_by_allow() {
    for_each_host(|mut host| {
        let has_namespaces = host.has_namespaces();
        let daemon = host.start(&[]);
        let path = expect_success(daemon, "f=$(mktemp) && echo content > $f && printf %s $f");
        assert_eq!(Path::new(&path).exists(), !has_namespaces);
        assert!(daemon.request("read_file", json!({"path": path})).expect_success().to_string().contains("content"));
        expect_success(daemon, &format!("rm {path}"));
    });
    for_each_host(|mut host| {
        let path = expect_success(host.start(&["--allow", "/tmp"]), "printf %s $(mktemp)");
        std::fs::remove_file(path).unwrap();
    });
}

#[test]
fn recreated_workspace_and_symlinked_home_are_usable() {
    for_each_host(|mut host| {
        host.run_outside("ln -s home ../alias && echo settings > ~/.bashrc");
        let alias = host.daemon.root.join("alias");
        host.daemon.env_vars.insert("HOME", alias.into());
        expect_success(host.start(&[]), "grep settings ~/.bashrc");
        host.run_outside("cd .. && rm -r work && mkdir work && touch work/new");
        assert_eq!(expect_success(&mut host.daemon, "ls"), "new\n");
    });
}
