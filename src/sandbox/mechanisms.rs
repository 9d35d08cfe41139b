//! The kernel mechanisms that are in use, and the guarantees that follow from them. Pure data.

use serde::{Deserialize, Serialize};

use crate::sys::landlock::{RENAME_ABI, SCOPE_ABI, SOCKET_ABI, TRUNCATE_ABI};
use crate::sys::procfs::read_sysctl;

/// The result of trying each mechanism in the spawner process.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Mechanisms {
    /// The error is the reason why they are not in use.
    pub namespaces: Result<(), String>,
    /// 0 if Landlock is not in use.
    pub landlock_abi: u32,
    pub has_seccomp_filter: bool,
    /// Whether the spawner process decides on the calls that the filter suspends.
    pub has_supervisor: bool,
    pub socket_supervision: SocketSupervision,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum SocketSupervision {
    Off,
    /// The supervisor checks the address and lets the call continue. Another thread can change the address in between.
    CheckOnly,
    /// The supervisor makes the call itself.
    Exact,
}

/// One row of the table that `doctor` prints.
pub struct Guarantee {
    pub description: &'static str,
    /// The mechanism that enforces it, or else the remedy.
    pub enforcement: Result<&'static str, String>,
}

impl Mechanisms {
    pub fn none(reason: String) -> Self {
        Self {
            namespaces: Err(reason),
            landlock_abi: 0,
            has_seccomp_filter: false,
            has_supervisor: false,
            socket_supervision: SocketSupervision::Off,
        }
    }

    pub fn has_namespaces(&self) -> bool {
        self.namespaces.is_ok()
    }

    pub fn confines_files(&self) -> bool {
        self.has_namespaces() || self.landlock_abi > 0
    }

    /// Whether no command can connect to a socket in a directory that it cannot read, such as the Kiwi home.
    pub fn confines_socket_paths(&self) -> bool {
        self.has_namespaces() || self.landlock_abi >= SOCKET_ABI || self.socket_supervision == SocketSupervision::Exact
    }

    /// Returns a list such as "namespaces, Landlock (ABI 4), seccomp".
    pub fn format_names(&self) -> String {
        let mut names = Vec::new();
        names.extend(self.has_namespaces().then(|| "namespaces".to_owned()));
        names.extend((self.landlock_abi > 0).then(|| format!("Landlock (ABI {})", self.landlock_abi)));
        names.extend(self.has_seccomp_filter.then(|| "seccomp".to_owned()));
        names.join(", ")
    }

    pub fn list_guarantees(&self) -> Vec<Guarantee> {
        let namespaces = self.has_namespaces().then_some("namespaces");
        let landlock = |abi| (self.landlock_abi >= abi).then_some("Landlock");
        let seccomp = |is_enforced: bool| is_enforced.then_some("seccomp");
        let supervised_sockets = seccomp(self.socket_supervision == SocketSupervision::Exact);
        let runtime = self.confines_files().then_some("the runtime");
        let namespace_remedy = describe_namespace_remedy();
        let socket_remedy = match self.socket_supervision {
            SocketSupervision::CheckOnly => {
                "a race can defeat the check: allow pidfd_getfd in the container's seccomp profile"
            }
            _ if self.has_supervisor => "run `modprobe unix_diag`, and set kernel.yama.ptrace_scope to at most 1",
            _ => "use Linux 5.7 or later, outside any other seccomp supervisor",
        };
        let row = |description, mechanism: Option<&'static str>, remedy: &str| Guarantee {
            description,
            enforcement: mechanism
                .ok_or_else(|| if self.confines_files() { remedy } else { &namespace_remedy }.to_owned()),
        };
        let truncation = landlock(TRUNCATE_ABI).or(seccomp(self.has_seccomp_filter));
        let signals = namespaces.or(landlock(SCOPE_ABI)).or(seccomp(self.has_supervisor));
        vec![
            row("read or write files outside the scope", namespaces.or(landlock(1)), &namespace_remedy),
            row("truncate files outside the scope", namespaces.or(truncation), &namespace_remedy),
            row("change modes, owners or times outside", namespaces, &namespace_remedy),
            row("read credentials inside a wider grant", namespaces.or(landlock(1)), &namespace_remedy),
            row("read credentials in the environment", runtime, &namespace_remedy),
            row(
                "connect to a socket outside the scope",
                namespaces.or(landlock(SOCKET_ABI)).or(supervised_sockets),
                socket_remedy,
            ),
            row(
                "connect to an outside socket in the scope",
                landlock(SOCKET_ABI).or(supervised_sockets),
                socket_remedy,
            ),
            row("connect to an outside abstract socket", landlock(SCOPE_ABI).or(supervised_sockets), socket_remedy),
            row("send a datagram to a socket outside", namespaces.or(landlock(SOCKET_ABI)), &namespace_remedy),
            row("signal an outside process", signals, &namespace_remedy),
            row("leave a git hook", namespaces.or(runtime), &namespace_remedy),
            row("leave a git setting that runs a program", runtime, &namespace_remedy),
            row("outlive the runtime", namespaces.or(runtime), &namespace_remedy),
        ]
    }

    /// Whether `rename` and `link` between directories fail with EXDEV.
    pub fn denies_renames(&self) -> bool {
        (1..RENAME_ABI).contains(&self.landlock_abi)
    }
}

/// Names the sysctl that prevents user namespaces on this host.
pub fn describe_namespace_remedy() -> String {
    let blocking_values = [
        ("user.max_user_namespaces", 0, 15000),
        ("kernel.unprivileged_userns_clone", 0, 1),
        ("kernel.apparmor_restrict_unprivileged_userns", 1, 0),
    ];
    for (name, blocking_value, required_value) in blocking_values {
        if read_sysctl(name) == Some(blocking_value) {
            return format!("as root, run `sysctl -w {name}={required_value}`");
        }
    }
    "allow user namespaces: the sysctl user.max_user_namespaces must exceed 0, and no container or seccomp profile may \
     deny `unshare` and `mount`"
        .into()
}
