//! Confines the thread from which all commands start, with every mechanism that works. Runs once, on that thread of the
//! spawner process.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use rustix::fs::OFlags;
use rustix::process::getpid;
use serde::{Deserialize, Serialize};

use super::change_detector::get_file_id;
use super::mechanisms::{Mechanisms, SocketSupervision};
use super::supervisor::{AllowedSockets, Supervisor};
use super::syscall_filter::build_filter;
use super::{SandboxKind, grants};
use crate::sys::landlock::{self, RENAME_ABI, SCOPE_ABI, SOCKET_ABI};
use crate::sys::{namespaces, open_real_path, seccomp, seccomp_listener, socket_diag};

/// The part of the policy that is fixed when the spawner process starts.
#[derive(Clone, Serialize, Deserialize)]
pub struct ConfinementConfig {
    pub uses_namespaces: bool,
    /// 0 disables Landlock.
    pub max_landlock_abi: u32,
    /// Real paths.
    pub allowed_sockets: Vec<OsString>,
    pub agent_socket: Option<OsString>,
}

impl ConfinementConfig {
    pub fn new(kind: SandboxKind) -> Self {
        let mut max_landlock_abi = if kind == SandboxKind::Namespaces { 0 } else { u32::MAX };
        // Lets the tests exercise on a new kernel what older ones need.
        if cfg!(debug_assertions)
            && let Some(abi) = std::env::var("KIWI_TEST_LANDLOCK_ABI").ok().and_then(|abi| abi.parse().ok())
        {
            max_landlock_abi = max_landlock_abi.min(abi);
        }
        let name_services = grants::NAME_SERVICES.iter().filter_map(|path| std::fs::canonicalize(path).ok());
        Self {
            uses_namespaces: kind != SandboxKind::Landlock,
            max_landlock_abi,
            allowed_sockets: name_services.map(Into::into).collect(),
            agent_socket: None,
        }
    }
}

/// `view_root` is the root of the mount view, or the reason why there are no namespaces.
pub fn confine_thread(
    config: &ConfinementConfig,
    view_root: Result<BorrowedFd<'_>, String>,
) -> io::Result<(Mechanisms, Option<Supervisor>)> {
    let mut mechanisms = Mechanisms::none(String::new());
    mechanisms.namespaces = view_root.clone().map(drop);
    mechanisms.landlock_abi = landlock::get_abi_version().min(config.max_landlock_abi);
    // The first ABI denies every rename between directories, so it is only used if nothing else confines files.
    if mechanisms.has_namespaces() && mechanisms.landlock_abi < RENAME_ABI {
        mechanisms.landlock_abi = 0;
    }
    if !mechanisms.confines_files() {
        return Ok((mechanisms, None));
    }

    let is_socket = |path: &PathBuf| path.symlink_metadata().is_ok_and(|metadata| metadata.file_type().is_socket());
    let agent_socket = config.agent_socket.clone().map(PathBuf::from).filter(is_socket);
    let allowed_sockets = AllowedSockets {
        paths: config.allowed_sockets.iter().map(PathBuf::from).collect(),
        agent_id: agent_socket.as_deref().and_then(get_file_id),
    };
    let socket_paths = allowed_sockets.paths.iter().chain(&agent_socket);
    let socket_fds: Vec<OwnedFd> = socket_paths.filter_map(|path| open_real_path(path, OFlags::PATH).ok()).collect();
    let landlock_governs_sockets = mechanisms.landlock_abi >= SOCKET_ABI;
    if seccomp::supports_listener() {
        if !landlock_governs_sockets {
            mechanisms.socket_supervision = probe_socket_supervision();
        }
        mechanisms.has_supervisor = !mechanisms.has_namespaces() || !landlock_governs_sockets;
    }

    if let Ok(root) = view_root {
        namespaces::change_thread_root(root)?;
    }
    namespaces::restrict_child_privileges()?;
    if mechanisms.landlock_abi >= SCOPE_ABI {
        landlock::restrict_thread_ipc(landlock_governs_sockets.then_some(&socket_fds))?;
    }
    let spawner_ids = [getpid(), rustix::thread::gettid()];
    let mut installed = build_filter(&mechanisms, spawner_ids).install();
    if installed.is_err() && mechanisms.has_supervisor {
        // A process tree can have only one listener, and a container runtime can have taken it.
        mechanisms.has_supervisor = false;
        mechanisms.socket_supervision = SocketSupervision::Off;
        installed = build_filter(&mechanisms, spawner_ids).install();
    }
    mechanisms.has_seccomp_filter = installed.is_ok();
    let supervisor = installed.ok().flatten().map(|listener| Supervisor::new(listener, &mechanisms, allowed_sockets));
    Ok((mechanisms, supervisor))
}

fn probe_socket_supervision() -> SocketSupervision {
    use std::os::fd::AsRawFd;
    if socket_diag::list_bound_sockets().is_err() || !namespaces::can_trace_descendants() {
        return SocketSupervision::Off;
    }
    match seccomp_listener::duplicate_remote_fd(getpid(), io::stdin().as_fd().as_raw_fd()) {
        Ok(_) => SocketSupervision::Exact,
        Err(_) => SocketSupervision::CheckOnly,
    }
}
