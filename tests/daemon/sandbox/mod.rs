//! The confinement of commands, with each mechanism alone and all together, as root and as an ordinary user. Every
//! socket, process and file that a command aims at is created by the test.

mod git;
mod ipc;
mod lifetime;
mod ordinary_work;
mod secrets;

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use crate::support::*;

const UNPRIVILEGED_ID: u32 = 65534;
const SECRET: &str = "fake-secret-value";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mechanism {
    All,
    Namespaces,
    Landlock,
    /// Landlock as on Linux 6.1, where seccomp has to confine sockets, signals and truncation.
    OldLandlock,
}

/// A runtime that has not been started yet.
struct Host {
    daemon: Daemon,
    mechanism: Mechanism,
    /// Set if the tests run as root and the runtime does not.
    user_id: Option<u32>,
    /// The output of `doctor`.
    report: String,
}

/// Runs `test` once for each mechanism that this kernel offers, and as root for each kind of user.
fn for_each_host(test: impl Fn(Host)) {
    let user_ids = if rustix::process::geteuid().is_root() { vec![None, Some(UNPRIVILEGED_ID)] } else { vec![None] };
    for user_id in user_ids {
        let report =
            String::from_utf8(create_environment(user_id).build_command(&["doctor"]).output().unwrap().stdout).unwrap();
        let (has_namespaces, has_landlock) = (report.contains("namespaces  yes"), kernel_has_landlock());
        let mechanisms = [
            (Mechanism::All, has_namespaces && has_landlock),
            (Mechanism::Namespaces, has_namespaces),
            (Mechanism::Landlock, has_landlock),
            (Mechanism::OldLandlock, has_landlock),
        ];
        for (mechanism, is_offered) in mechanisms {
            if !is_offered {
                report_skip(&format!("this host does not offer {mechanism:?} to user {user_id:?}"));
                continue;
            }
            eprintln!("{mechanism:?}, user {user_id:?}");
            let mut environment = create_environment(user_id);
            // The build directory can be inside a repository, which git must not find.
            environment.env_vars.insert("GIT_CEILING_DIRECTORIES", environment.root.clone().into());
            let daemon = Daemon::from_environment(environment);
            daemon.write_file(daemon.home.join(".gitconfig"), "[user]\nname = A\nemail = a@example.com\n");
            test(Host { daemon, mechanism, user_id, report: report.clone() });
        }
    }
}

fn create_environment(user_id: Option<u32>) -> TestEnvironment {
    let Some(id) = user_id else { return TestEnvironment::new() };
    // That user may be unable to reach the build directory, so the binary is executed through a descriptor.
    let mut environment = TestEnvironment::new_in("/var/lib".as_ref());
    environment.shell_prelude = Some(format!(
        "chown -hR {id}:{id} {}; exec setpriv --reuid={id} --regid={id} --clear-groups /proc/self/fd/9 \"$@\" 9<\"$0\"",
        environment.root.display()
    ));
    environment
}

impl Host {
    fn has_namespaces(&self) -> bool {
        matches!(self.mechanism, Mechanism::All | Mechanism::Namespaces)
    }

    fn start(&mut self, flags: &[&str]) -> &mut Daemon {
        let kind = match self.mechanism {
            Mechanism::All => "auto",
            Mechanism::Namespaces => "namespaces",
            Mechanism::Landlock | Mechanism::OldLandlock => "landlock",
        };
        if self.mechanism == Mechanism::OldLandlock {
            self.daemon.env_vars.insert("KIWI_TEST_LANDLOCK_ABI", "2".into());
        }
        let mut command = self.daemon.build_connect_command(&[&["--token", TOKEN, "--sandbox", kind], flags].concat());
        self.daemon.spawn(&mut command);
        self.daemon.accept();
        &mut self.daemon
    }

    /// Makes the runtime's user the owner of `path` and of everything below it.
    fn give_to_user(&self, path: &Path) {
        if let Some(id) = self.user_id {
            assert!(Command::new("chown").args(["-hR", &format!("{id}:{id}")]).arg(path).status().unwrap().success());
        }
    }

    /// Starts `script` outside the sandbox, as the runtime's user, in the workspace.
    fn spawn_outside(&self, script: &str) -> OutsideProcess {
        self.give_to_user(&self.daemon.root);
        let mut command = Command::new("/bin/sh");
        command.args(["-ec", script]).env_clear().envs(&self.daemon.env_vars).current_dir(&self.daemon.workspace);
        if let Some(id) = self.user_id {
            command.uid(id).gid(id);
        }
        OutsideProcess(command.stdin(Stdio::null()).spawn().unwrap())
    }

    #[track_caller]
    fn run_outside(&self, script: &str) {
        assert!(self.spawn_outside(script).0.wait().unwrap().success(), "{script}");
    }
}

/// Killed when it is dropped.
struct OutsideProcess(Child);

impl Drop for OutsideProcess {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Returns the standard output of `command`.
#[track_caller]
fn expect_success(daemon: &mut Daemon, command: &str) -> String {
    let result = daemon.run_command(command);
    assert_eq!(result["exit_code"], 0, "{command}: {result}");
    result.get_str("stdout").to_owned()
}

/// Returns the standard error of `command`.
#[track_caller]
fn expect_failure(daemon: &mut Daemon, command: &str) -> String {
    let result = daemon.run_command(command);
    assert_ne!(result["exit_code"], 0, "{command}: {result}");
    result.get_str("stderr").to_owned()
}
