//! Builds Landlock rule sets. Runs on any thread.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, Scope,
};

/// The first ABI that lets a file move between directories.
pub const RENAME_ABI: u32 = 2;
/// The first ABI that governs truncation.
pub const TRUNCATE_ABI: u32 = 3;
/// The first ABI that confines signals and abstract sockets to a domain.
pub const SCOPE_ABI: u32 = 6;
/// The first ABI that governs connections to sockets by path.
pub const SOCKET_ABI: u32 = 9;

/// The last ABI whose rights all concern files. The next one adds the right to connect to a socket.
const FILE_ABI: ABI = ABI::V8;

/// Returns the kernel's Landlock ABI version, or 0 if Landlock is missing or disabled.
pub fn get_abi_version() -> u32 {
    const LANDLOCK_CREATE_RULESET_VERSION: u32 = 1;
    // SAFETY: with this flag the kernel reads no memory.
    let version =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, LANDLOCK_CREATE_RULESET_VERSION) };
    version.try_into().unwrap_or(0)
}

/// A rule set that denies every file access that no rule allows.
pub struct FileRuleset(RulesetCreated);

impl FileRuleset {
    pub fn new() -> io::Result<Self> {
        let ruleset = Ruleset::default().handle_access(AccessFs::from_all(FILE_ABI)).and_then(Ruleset::create);
        ruleset.map(Self).map_err(io::Error::other)
    }

    pub fn allow_read(&mut self, path: impl AsFd) -> io::Result<()> {
        self.allow(path, AccessFs::from_read(FILE_ABI))
    }

    pub fn allow_listing(&mut self, path: impl AsFd) -> io::Result<()> {
        self.allow(path, AccessFs::ReadDir.into())
    }

    /// Excludes the creation of device nodes, through which root could read the disk.
    pub fn allow_write(&mut self, path: impl AsFd) -> io::Result<()> {
        self.allow(path, AccessFs::from_all(FILE_ABI) & !(AccessFs::MakeChar | AccessFs::MakeBlock))
    }

    fn allow(&mut self, path: impl AsFd, rights: BitFlags<AccessFs>) -> io::Result<()> {
        (&mut self.0).add_rule(PathBeneath::new(path, rights)).map(drop).map_err(io::Error::other)
    }

    pub fn into_fd(self) -> io::Result<OwnedFd> {
        Option::from(self.0).ok_or_else(|| io::Error::other("the kernel does not support Landlock"))
    }
}

/// Moves the calling thread to a domain from which no signal or abstract socket connection leaves. With
/// `allowed_sockets`, it can connect by path only to those, and to sockets that were created in the domain.
pub fn restrict_thread_ipc(allowed_sockets: Option<&[OwnedFd]>) -> io::Result<()> {
    let root = super::open_real_path("/".as_ref(), rustix::fs::OFlags::PATH)?;
    let restrict = || {
        let ruleset = Ruleset::default().scope(Scope::Signal | Scope::AbstractUnixSocket)?;
        let Some(allowed_sockets) = allowed_sockets else { return ruleset.create()?.restrict_self() };
        // A domain that handles any file right denies `Refer` unless a rule allows it.
        let mut ruleset = ruleset.handle_access(AccessFs::ResolveUnix | AccessFs::Refer)?.create()?;
        ruleset = ruleset.add_rule(PathBeneath::new(&root, AccessFs::Refer))?;
        for socket in allowed_sockets {
            ruleset = ruleset.add_rule(PathBeneath::new(socket, AccessFs::ResolveUnix))?;
        }
        ruleset.restrict_self()
    };
    restrict().map(drop).map_err(io::Error::other)
}
