//! Builds the services and the server that every frontend shares, and runs the event loop on the main thread.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use kiwi_threads::Poller;
use log::Level;
use rustix::process::Signal;

use super::Fatal;
use super::cli::ServerArgs;
use crate::analysis::FactCache;
use crate::error::Error;
use crate::exec::{CommandServices, OutputStore, wait_for_interactive_exit};
use crate::frontend::mcp::SyntaxCheck;
use crate::history::{EditRecords, History, RewindCheckpoints};
use crate::logging::{self, Destination};
use crate::mutation::{MutationServices, recover_interrupted_changes};
use crate::process::{ProcessManager, Spawner};
use crate::protocol::handshake::ScopeMode;
use crate::sandbox::{NamedPath, Sandbox, SandboxKind, SandboxOptions};
use crate::search::SearchIndex;
use crate::server::{EventLoop, Server, ServerLimits, Services, ShutdownSignal};
use crate::sys;
use crate::util::home::Home;
use crate::util::memory;
use crate::util::temp_directory::TempDirectory;
use crate::workspace::{FileTable, Scope};

/// What a transport needs in order to start. The pools start later, concurrently with the transport's connection.
pub struct ServerBootstrap {
    pub services: &'static Services,
    pub poller: Poller,
    /// How long children have between SIGTERM and SIGKILL at shutdown.
    pub grace_period: Duration,
    shutdown: ShutdownSignal,
    limits: ServerLimits,
}

impl ServerBootstrap {
    /// `notes_directory` is allowed in addition to the directories of `--allow`.
    pub fn start(
        args: &ServerArgs,
        workspace: PathBuf,
        notes_directory: Option<PathBuf>,
        home: &Home,
        log_destination: Destination,
    ) -> Result<Self, Error> {
        if sys::host_memory::get_mapped_memory_limit().is_some() {
            sys::allocator::enable_commit_on_demand();
        }
        memory::set_limit(args.get_memory_limit());
        let (scope, sandbox) = create_sandbox(args, workspace, notes_directory, home)?;

        sys::seal_inherited_descriptors();
        // A write beyond RLIMIT_FSIZE then fails with EFBIG instead of killing the process.
        sys::ignore_signal(Signal::XFSZ);
        let child_exits = sys::open_child_exit_fd().map_err(convert_start_error)?;
        logging::start(log_destination, args.log_level.into()).map_err(convert_start_error)?;
        install_panic_hook();
        log_configuration(scope, sandbox, args);
        let processes = ProcessManager::start(child_exits, sandbox).map_err(convert_start_error)?;
        if args.sandbox != SandboxKind::Auto
            && let Some(mechanisms) = sandbox.wait_for_mechanisms()
        {
            args.sandbox.check_mechanisms(mechanisms)?;
        }
        let temp_directory = &*Box::leak(Box::new(TempDirectory::new(home)));
        recover_interrupted_changes(scope);
        let edit_records = &*Box::leak(Box::new(EditRecords::default()));
        let poller = Poller::new().map_err(convert_start_error)?;
        let file_table = &*Box::leak(Box::new(FileTable::new(scope, poller.waker())));
        let history =
            &*Box::leak(Box::new(History::new(scope, file_table, !args.no_undo).map_err(convert_start_error)?));
        let services = &*Box::leak(Box::new(Services {
            scope,
            file_table,
            search_index: SearchIndex::new(file_table, args.search_index_mb.saturating_mul(memory::BYTES_PER_MB)),
            temp_directory,
            spawner: Spawner { scope, sandbox, temp_directory, processes },
            commands: CommandServices { output_store: OutputStore::new(scope, temp_directory), history },
            mutations: MutationServices::new(
                temp_directory,
                vec![history, &RewindCheckpoints, edit_records, &SyntaxCheck],
            ),
            history,
            account: Default::default(),
            fact_cache: FactCache::new(args.analysis_cache_mb.saturating_mul(memory::BYTES_PER_MB)),
        }));
        let shutdown = ShutdownSignal::install(services, poller.waker())?;
        Ok(Self {
            services,
            poller,
            grace_period: crate::process::tree::GRACE_PERIOD,
            shutdown,
            limits: args.get_limits(),
        })
    }

    /// Starts the pools, passes an empty event loop to `run_event_loop`, and shuts down when that returns.
    pub fn serve(self, run_event_loop: impl FnOnce(EventLoop<'_>) -> Result<(), Error>) -> Result<(), Fatal> {
        let mut server =
            Server::start(self.services, self.poller, self.shutdown, self.limits).map_err(convert_start_error)?;
        let result = run_event_loop(EventLoop::new(&mut server));
        server.shut_down(self.grace_period);
        wait_for_interactive_exit();
        self.services.history.finish_all_commands();
        match &result {
            Ok(()) => logging::log_and_flush(Level::Info, ShutdownSignal::LAST_LINE),
            Err(error) => logging::log_and_flush(Level::Error, &error.message),
        }
        result.map_err(|_| Fatal::Logged)
    }
}

/// Validates the scope's flags. `notes_directory` is allowed in addition to the directories of `--allow`.
pub fn create_sandbox(
    args: &ServerArgs,
    workspace: PathBuf,
    notes_directory: Option<PathBuf>,
    home: &Home,
) -> Result<(&'static Scope, &'static Sandbox), Error> {
    let allowed: Vec<_> = notes_directory.into_iter().chain(args.allow.iter().cloned()).collect();
    let scope = &*Box::leak(Box::new(Scope::new(args.scope, workspace, &allowed, home)?));
    let options = SandboxOptions {
        kind: args.sandbox,
        writable_paths: NamedPath::resolve_all(&args.allow, home)?,
        readable_paths: NamedPath::resolve_all(&args.allow_read, home)?,
        allowed_sockets: NamedPath::resolve_all(&args.allow_socket, home)?,
        allowed_variables: args.allow_env.clone(),
    };
    let sandbox = &*Box::leak(Box::new(Sandbox::new(scope, options)?));
    if sandbox.kind().is_some() {
        scope.set_read_policy(Box::new(sandbox));
    }
    Ok((scope, sandbox))
}

pub fn convert_start_error(error: io::Error) -> Error {
    Error::from_spawn_error("start", error)
}

/// The default hook writes to standard error, which blocks if that is a pipe that nobody reads.
fn install_panic_hook() {
    std::panic::set_hook(Box::new(|panic| {
        log::error!("Bug: {panic}");
        if std::thread::current().name() == Some("main") {
            logging::flush(Duration::from_secs(1));
        }
    }));
}

fn log_configuration(scope: &Scope, sandbox: &Sandbox, args: &ServerArgs) {
    log::info!("kiwi-runtime {} in {}", env!("CARGO_PKG_VERSION"), scope.workspace().display());
    log::debug!("Memory budget: {} MB.", memory::get_limit() / memory::BYTES_PER_MB);
    match (scope.mode(), args.sandbox) {
        (ScopeMode::Full, _) => return log::warn!("Scope: full. Nothing is confined."),
        (ScopeMode::Restricted, SandboxKind::Auto | SandboxKind::Namespaces | SandboxKind::Landlock) => {
            log::info!("Scope: restricted.")
        }
        (ScopeMode::Restricted, SandboxKind::Text) => {
            log::warn!(
                "Scope: restricted, with --sandbox text. Commands are checked by their words: that catches accidents, not intent."
            )
        }
    }
    log::info!("Allowed: {}", scope.allowed_dirs().join(", "));
    for path in &args.allow_read {
        log::info!("Readable by commands: {}", path.display());
    }
    for path in &args.allow_socket {
        log::info!("Commands may connect to: {}", path.display());
    }
    let withheld_names = sandbox.list_withheld_variables();
    if !withheld_names.is_empty() {
        log::info!("Withheld from commands (--allow-env NAME passes one): {}", withheld_names.join(", "));
    }
}
