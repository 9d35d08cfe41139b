//! Credentials, and files outside the scope.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::json;

use super::*;

#[test]
fn credentials_in_environment_are_withheld_and_proxy_password_is_masked() {
    for_each_host(|mut host| {
        host.daemon.env_vars.extend([
            ("AWS_SECRET_ACCESS_KEY", SECRET.into()),
            ("NPM_TOKEN", "allowed-value".into()),
            ("ftp_proxy", format!("http://user:{SECRET}@127.0.0.1:1").into()),
        ]);
        let daemon = host.start(&["--allow-env", "NPM_TOKEN"]);
        let script = format!("env; cat /proc/$PPID/environ /proc/{}/environ; echo ${{#ftp_proxy}}", daemon.pid());
        let output = expect_success(daemon, &script);
        assert!(output.contains("NPM_TOKEN=allowed-value") && output.contains("41\n"), "{output}");
        assert!(!output.contains(SECRET) && !output.contains("AWS_SECRET"), "{output}");
        let session = daemon.open_session(BASH);
        assert!(!daemon.run_in_session(&session, &script).0.contains("AWS_SECRET"));
        assert!(daemon.wait_for_log("Withheld").contains("AWS_SECRET_ACCESS_KEY"));
    });
}

#[test]
fn credentials_inside_grants_are_unreadable_also_if_created_later() {
    for_each_host(|mut host| {
        let home = host.daemon.home.clone();
        host.daemon.write_file(home.join(".local/share/pypoetry/auth.toml"), SECRET);
        host.daemon.write_file(home.join(".cache/huggingface/hub/model"), "model");
        expect_success(host.start(&[]), "true");
        host.run_outside(&format!("echo {SECRET} > ~/.cache/huggingface/token"));
        let daemon = &mut host.daemon;
        for path in ["~/.cache/huggingface/token", "~/.local/share/pypoetry/auth.toml"] {
            expect_failure(daemon, &format!("cat {path}"));
            daemon.request("read_file", json!({"path": path})).expect_error();
        }
        for command in
            ["mv ~/.cache/huggingface ~/.cache/moved", "ln ~/.cache/huggingface/token ~/.cache/huggingface/hub"]
        {
            expect_failure(daemon, command);
        }
        expect_success(daemon, "ls /etc; cat /etc/passwd ~/.cache/huggingface/hub/model");
        expect_success(
            daemon,
            "cd ${XDG_CACHE_HOME:-~/.cache} && mkdir new && echo > new/entry && cat new/entry huggingface/hub/model",
        );
    });
}

#[test]
fn outside_files_keep_content_and_with_mounts_their_metadata() {
    for_each_host(|mut host| {
        let path = host.daemon.write_file(host.daemon.outside.join("readable"), SECRET);
        let has_namespaces = host.has_namespaces();
        let daemon = host.start(&["--allow-read", "~/outside"]);
        let before = fs::metadata(&path).unwrap();
        let mut commands = vec!["rm -f @", "echo >> @", "mv @ here", "perl -e 'truncate $ARGV[0], 0 or die' @"];
        commands.push("perl -MFcntl -e 'sysopen F, $ARGV[0], O_RDONLY | O_TRUNC or die' @");
        if has_namespaces {
            commands.extend(["chmod 777 @", "touch -d 2001-01-01 @", "mount -o remount,rw,bind ~/outside"]);
        }
        for command in commands {
            expect_failure(daemon, &command.replace('@', "~/outside/readable"));
        }
        let after = fs::metadata(&path).unwrap();
        assert_eq!(
            (after.mode(), after.mtime(), daemon.read_file(&path)),
            (before.mode(), before.mtime(), SECRET.into())
        );
    });
}

#[test]
fn nested_namespace_does_not_uncover_host() {
    for_each_host(|mut host| {
        let path = host.daemon.write_file(host.daemon.outside.join("secret"), SECRET);
        let script = format!(
            "umount -l /; perl -e 'chroot \"/tmp\"; chdir \"..\" for 1..20; chroot \".\"; exec \"cat\", $ARGV[0]' {0}; \
             cat {0} /proc/1/root{0} /proc/$PPID/root{0}",
            path.display()
        );
        host.daemon.write_file("escape.sh", script);
        let result = host
            .start(&[])
            .run_command("unshare --user --map-root-user --mount sh escape.sh; tail -n 1 escape.sh | sh");
        assert!(!result.to_string().contains(SECRET), "{result}");
    });
}

#[test]
fn hint_names_denied_path_whatever_the_exit_status() {
    for_each_host(|mut host| {
        host.daemon.write_file(host.daemon.outside.join("notes"), "");
        let daemon = host.start(&[]);
        for command in ["cat ~/outside/notes; true", "cat ~/outside/notes 2>&1 | cat", "touch ~/new"] {
            assert!(daemon.run_command(command).get_str("stderr").contains("--allow"), "{command}");
        }
        for command in ["cat missing/file", "cat /tmp/missing/file", "echo 'Permission denied'"] {
            assert!(!daemon.run_command(command).get_str("stderr").contains("--allow"), "{command}");
        }
    });
}

#[test]
fn hint_names_hidden_symlink_and_not_program_that_reports_denial() {
    for_each_host(|mut host| {
        let temp_directory = tempfile::tempdir_in("/tmp").unwrap();
        let program = temp_directory.path().join("python");
        std::os::unix::fs::symlink("/bin/sh", &program).unwrap();
        host.give_to_user(temp_directory.path());
        let has_namespaces = host.has_namespaces();
        let daemon = host.start(&[]);
        let result = daemon.run_command(&format!("{} -c true", program.display()));
        assert_eq!(result.get_str("stderr").contains(&format!("do not see {}", program.display())), has_namespaces);
        let message = expect_failure(daemon, "/bin/touch ~/new");
        assert!(message.lines().last().unwrap().contains("/home/new is outside"), "{message}");
    });
}
