//! Sockets and signals.

use std::io::Write;
use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use super::*;

/// Prints what the socket sends. `@` starts an abstract name.
const CLIENT: &str = r#"python3 -c 'import socket, sys
client = socket.socket(socket.AF_UNIX)
client.connect(sys.argv[1].replace("@", "\0"))
print(client.recv(100).decode())'"#;

/// Sends [`SECRET`] to every client, until the test process exits.
fn serve_secret(listener: UnixListener) {
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.write_all(SECRET.as_bytes());
        }
    });
}

/// Binds through a descriptor of the directory, because its path can exceed the limit of a socket address.
fn serve_secret_at(host: &Host, path: &Path) {
    use std::os::fd::AsRawFd;
    let directory = std::fs::File::open(path.parent().unwrap()).unwrap();
    let short_path = Path::new(&format!("/proc/self/fd/{}", directory.as_raw_fd())).join(path.file_name().unwrap());
    serve_secret(UnixListener::bind(short_path).unwrap());
    host.give_to_user(path);
}

#[test]
fn outside_sockets_are_unreachable_unless_allowed() {
    if !has_program("python3") {
        return;
    }
    for_each_host(|mut host| {
        let temp_directory = tempfile::tempdir_in("/tmp").unwrap();
        host.give_to_user(temp_directory.path());
        let temp_socket = temp_directory.path().join("s");
        let (home, workspace) = (host.daemon.home.clone(), host.daemon.workspace.clone());
        for path in
            [&temp_socket, &home.join(".kiwi/s"), &home.join("allowed"), &home.join("agent"), &workspace.join("s")]
        {
            serve_secret_at(&host, path);
        }
        let abstract_name = temp_directory.path().to_str().unwrap();
        serve_secret(UnixListener::bind_addr(&SocketAddr::from_abstract_name(abstract_name).unwrap()).unwrap());
        host.daemon.env_vars.insert("SSH_AUTH_SOCK", home.join("agent").into());
        let mut denied = vec![temp_socket.display().to_string(), "../home/.kiwi/s".into()];
        if !host.report.contains("outside abstract socket\n") {
            denied.extend(["s".into(), "link".into(), format!("@{abstract_name}")]);
        }
        let daemon = host.start(&["--allow-socket", "~/allowed"]);
        expect_success(daemon, "ln -s s link");
        for address in denied {
            expect_failure(daemon, &format!("{CLIENT} {address}"));
        }
        for address in ["../home/allowed", "$(realpath --relative-to=. $SSH_AUTH_SOCK)"] {
            assert_eq!(expect_success(daemon, &format!("{CLIENT} {address}")).trim(), SECRET);
        }
    });
}

#[test]
fn restarted_agent_is_reachable_through_relay() {
    if !has_program("python3") {
        return;
    }
    for_each_host(|mut host| {
        let agent_path = host.daemon.outside.join("agent");
        host.daemon.env_vars.insert("SSH_AUTH_SOCK", agent_path.clone().into());
        expect_success(host.start(&[]), "true");
        serve_secret_at(&host, &agent_path);
        assert_eq!(expect_success(&mut host.daemon, &format!("{CLIENT} $SSH_AUTH_SOCK")).trim(), SECRET);
        let relay_path = expect_success(&mut host.daemon, "printf %s $SSH_AUTH_SOCK");
        host.daemon.send_signal(rustix::process::Signal::TERM);
        host.daemon.wait_for_exit();
        wait_until("the removal of the relay's socket", || (!Path::new(&relay_path).exists()).then_some(()));
    });
}

#[test]
fn sockets_of_earlier_commands_and_tcp_are_reachable() {
    const SERVER: &str = r#"import socket, sys
server = socket.socket(socket.AF_UNIX)
server.bind(sys.argv[1].replace("@", "\0"))
server.listen()
print("ready", flush=True)
server.accept()[0].sendall(b"own")"#;
    if !has_program("python3") {
        return;
    }
    for_each_host(|mut host| {
        let daemon = host.start(&[]);
        daemon.write_file("server.py", SERVER);
        let unique_name = daemon.root.file_name().unwrap().to_str().unwrap().to_owned();
        for address in ["s".to_owned(), format!("/tmp/{unique_name}.sock"), format!("@{unique_name}")] {
            expect_success(daemon, &format!("rm -f ready; python3 server.py {address} > ready &"));
            daemon.wait_for_line("ready");
            assert_eq!(expect_success(daemon, &format!("{CLIENT} {address} && rm -f {address}")), "own\n");
        }
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let connect = format!("bash -c ': < /dev/tcp/127.0.0.1/{}'", listener.local_addr().unwrap().port());
        expect_success(daemon, &connect);
        drop(listener);
        assert!(expect_failure(daemon, &connect).contains("refused"));
    });
}

#[test]
fn blocked_connection_handles_signals_and_blocks_no_other_command() {
    const SCRIPT: &str = r#"import signal, socket
server = socket.socket(socket.AF_UNIX)
server.bind("s")
server.listen(0)
first = socket.socket(socket.AF_UNIX)
first.connect("s")
signal.signal(signal.SIGALRM, lambda *_: exit(7))
signal.setitimer(signal.ITIMER_REAL, 0.1)
socket.socket(socket.AF_UNIX).connect("s")"#;
    if !has_program("python3") {
        return;
    }
    for_each_host(|mut host| {
        let daemon = host.start(&[]);
        daemon.write_file("script.py", SCRIPT);
        assert_eq!(daemon.run_command("python3 script.py")["exit_code"], 7);
    });
}

#[test]
fn outside_process_cannot_be_signaled_but_earlier_job_can() {
    for_each_host(|mut host| {
        let mut outside = host.spawn_outside("exec setsid sleep 600");
        let pid = outside.0.id();
        let daemon = host.start(&[]);
        for command in
            [format!("kill -KILL {pid}"), format!("kill -s KILL -- -{pid}"), format!("prlimit --pid {pid} --cpu=0")]
        {
            expect_failure(daemon, &command);
        }
        let job = expect_success(daemon, "sleep 600 > /dev/null 2>&1 & echo $!");
        expect_success(daemon, &format!("kill {job}"));
        expect_success(daemon, "kill -KILL $PPID; true");
        assert!(!daemon.read_log().contains("spawner"));
        assert!(outside.0.try_wait().unwrap().is_none());
    });
}

#[test]
fn socket_path_that_overlaps_kiwi_home_is_rejected() {
    let output = TestEnvironment::new().build_command(&["stdio", "--allow-socket", "~"]).output().unwrap();
    assert!(output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains(".kiwi"));
}
