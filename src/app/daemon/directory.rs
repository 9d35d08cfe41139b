//! The private directory `daemons` in the Kiwi home. It contains a socket and a log for each daemon, the lock that
//! serializes their start, and the token that authenticates their clients.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::app::cli::ServerArgs;
use crate::cancel::CancellationToken;
use crate::error::{Error, IoContext};
use crate::util::file_lock::acquire_lock;
use crate::util::home::Home;
use crate::util::ids::{compute_fingerprint, encode_hex, random_bytes};
use crate::util::private_file::{create_private_directory, create_private_file, private_file_options};
use crate::workspace::canonicalize_existing;
use crate::{bail, sys};

const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_LOG_AGE: Duration = Duration::from_secs(7 * 24 * 60 * 60);

pub struct DaemonDirectory {
    path: PathBuf,
    handle: File,
}

/// Returns the start of the names of `workspace`'s daemons on this host. Hosts can share a home directory.
pub fn compute_name_prefix(workspace: &Path) -> String {
    let system = rustix::system::uname();
    let key = [system.nodename().to_bytes_with_nul(), workspace.as_os_str().as_encoded_bytes()].concat();
    format!("{}-", compute_fingerprint(&key))
}

/// Clients share a daemon only if they agree on the workspace, the version, and everything that decides what they may do.
pub fn compute_daemon_name(args: &ServerArgs, workspace: &Path, home: &Home) -> Result<String, Error> {
    let resolve_paths = |paths: &[PathBuf]| -> Result<BTreeSet<_>, Error> {
        paths.iter().map(|path| canonicalize_existing(path, home)).collect()
    };
    let paths = [resolve_paths(&args.allow)?, resolve_paths(&args.allow_read)?, resolve_paths(&args.allow_socket)?];
    let variables: BTreeSet<_> = args.allow_env.iter().collect();
    let switches = (args.scope as u8, args.sandbox as u8, args.no_undo);
    let key = format!("{:?}", (env!("CARGO_PKG_VERSION"), &home.user, switches, paths, variables));
    Ok(compute_name_prefix(workspace) + &compute_fingerprint(key.as_bytes()))
}

impl DaemonDirectory {
    pub fn get_path(home: &Home) -> Option<PathBuf> {
        Some(home.kiwi.as_ref()?.join("daemons"))
    }

    /// Creates the directory if it is missing.
    pub fn open(home: &Home) -> Result<Self, Error> {
        let Some(path) = Self::get_path(home) else { bail!(NotFound, "Neither HOME nor KIWI_HOME_DIR is set.") };
        let handle =
            create_private_directory(&path).and_then(|()| File::open(&path)).with_path_context("open", &path)?;
        let metadata = handle.metadata().with_path_context("inspect", &path)?;
        if metadata.uid() != rustix::process::geteuid().as_raw() || metadata.mode() & 0o077 != 0 {
            bail!(OutOfScope, "{} must belong to this user and have mode 0700.", path.display());
        }
        Ok(Self { path, handle })
    }

    /// Dropping the returned file releases the lock.
    pub fn lock(&self) -> Result<File, Error> {
        let path = self.path.join("lock");
        let file = private_file_options().open(&path).with_path_context("open", &path)?;
        acquire_lock(&file, &path, LOCK_TIMEOUT, &CancellationToken::default())?;
        Ok(file)
    }

    /// Creates the token if it is missing.
    pub fn read_token(&self) -> Result<String, Error> {
        let path = self.path.join("token");
        if !path.exists()
            && let Err(error) = create_private_file(&path, encode_hex(&random_bytes::<32>()).as_bytes())
            && error.kind() != io::ErrorKind::AlreadyExists
        {
            return Err(error).with_path_context("create", &path);
        }
        let token = fs::read_to_string(&path).with_path_context("read", &path)?;
        if token.is_empty() {
            bail!("{} is empty. Delete it.", path.display());
        }
        Ok(token)
    }

    /// Returns `None` if the socket is missing or stale.
    pub fn connect(&self, name: &str) -> Result<Option<UnixStream>, Error> {
        match UnixStream::connect(self.get_socket_address(name)) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => {
                Ok(None)
            }
            result => result.map(Some).with_path_context("connect to a socket in", &self.path),
        }
    }

    /// Replaces a stale socket. The caller must have the lock.
    pub fn bind(&self, name: &str) -> Result<UnixListener, Error> {
        self.remove_socket(name);
        UnixListener::bind(self.get_socket_address(name)).with_path_context("create a socket in", &self.path)
    }

    pub fn remove_socket(&self, name: &str) {
        let _ = fs::remove_file(self.get_socket_address(name));
    }

    pub fn get_log_path(&self, name: &str) -> PathBuf {
        self.path.join(format!("{name}.log"))
    }

    /// Lists the daemons that have a socket, which may be stale.
    pub fn list_daemon_names(&self) -> Vec<String> {
        self.list_stems(".sock")
    }

    /// Removes the logs that no daemon has written for `MAX_LOG_AGE`, unless their daemon has a socket.
    pub fn remove_old_logs(&self) {
        let daemon_names = self.list_daemon_names();
        for name in self.list_stems(".log") {
            let path = self.get_log_path(&name);
            let age = path.metadata().and_then(|metadata| metadata.modified()).map(|time| time.elapsed());
            if matches!(age, Ok(Ok(age)) if age > MAX_LOG_AGE) && !daemon_names.contains(&name) {
                let _ = fs::remove_file(path);
            }
        }
    }

    fn list_stems(&self, suffix: &str) -> Vec<String> {
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        let mut stems: Vec<_> =
            entries.filter_map(|entry| Some(entry.file_name().to_str()?.strip_suffix(suffix)?.to_owned())).collect();
        stems.sort();
        stems
    }

    /// A socket address has at most 107 bytes, so it names the directory through its descriptor.
    fn get_socket_address(&self, name: &str) -> PathBuf {
        sys::procfs::get_fd_path(&self.handle).join(format!("{name}.sock"))
    }
}
