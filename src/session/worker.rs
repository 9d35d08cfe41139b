//! The session work that may block: starting and terminating shells, writing files and reading `/proc`. The poll
//! thread submits it to one worker thread, which runs it in order and sends back a [`WorkerEvent`].

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use kiwi_threads::{Poller, Pool, Timers, WakingReceiver, catch_panic};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::collector::Delivery;
use super::environment::build_environment_update;
use super::hooks::CommandHooks;
use super::shell::{Shell, ShellSpec, create_session_redactor};
use super::tracker::TrackedCommand;
use super::wrapper::CommandScript;
use crate::error::{Error, ErrorKind};
use crate::exec::environment::get_base_environment;
use crate::exec::preflight::check_command_text;
use crate::exec::{CommandServices, RunningCommand};
use crate::process::Spawner;
use crate::process::tree::{GRACE_PERIOD, KILL, TERMINATION_SIGNALS, list_group_members, signal_session};
use crate::sys::procfs::{get_working_directory, list_processes};
use crate::sys::terminal_io::{InputWait, detect_input_wait};
use crate::text::secrets::Redactor;
use crate::workspace::RequestMetadata;

/// Beyond this many queued tasks, no shell starts. The limits of a session bound its other tasks.
const MAX_QUEUED_TASKS: usize = 1024;

pub struct WrittenCommand {
    /// The shell's working directory.
    pub directory: Option<PathBuf>,
    /// Set if the command updates the shell's environment.
    pub redactor: Option<Redactor>,
}

pub enum WorkerEvent {
    /// For the [`super::shell::ShellChannel`] with this key.
    Shell(usize, ShellEvent),
    /// For the session with this number.
    Session(u64, SessionWorkEvent),
}

pub enum ShellEvent {
    Started(Result<Box<Shell>, Error>),
    CommandWritten { sequence_number: u64, result: Result<WrittenCommand, Error> },
    Probed { sequence_number: u64, is_shell_idle: bool },
    Exited(i32),
}

pub enum SessionWorkEvent {
    HooksFinished { notices: Vec<String> },
    InputWaitProbed(Option<InputWait>),
    NoJobsFound { probed_at: Instant },
    OutputSaved,
    PatternFound { waiter_id: u64 },
    Collected(Box<Delivery>),
}

pub struct SessionWorker {
    pub spawner: &'static Spawner,
    pub services: &'static CommandServices,
    pool: Pool,
    queued_task_count: Arc<AtomicUsize>,
    events: WakingReceiver<WorkerEvent>,
    /// The leaders of terminated sessions, which get SIGKILL after the grace period.
    kill_timers: Timers<Pid>,
}

impl SessionWorker {
    pub fn start(spawner: &'static Spawner, services: &'static CommandServices, poller: &Poller) -> io::Result<Self> {
        Ok(Self {
            spawner,
            services,
            pool: Pool::start("shells", 1, usize::MAX)?,
            queued_task_count: Arc::default(),
            events: WakingReceiver::unbounded(poller.waker()),
            kill_timers: Timers::default(),
        })
    }

    pub fn try_receive_event(&self) -> Option<WorkerEvent> {
        self.events.try_recv()
    }

    /// Runs `task` on the worker, and sends the event that `create_event` makes of its result, also if it panics.
    pub fn submit<T>(
        &self,
        task: impl FnOnce() -> Result<T, Error> + Send + 'static,
        create_event: impl FnOnce(Result<T, Error>) -> Option<WorkerEvent> + Send + 'static,
    ) {
        let (sender, queued_task_count) = (self.events.sender(), self.queued_task_count.clone());
        queued_task_count.fetch_add(1, Ordering::Relaxed);
        let _ = self.pool.submit(move || {
            let result = catch_panic(task).unwrap_or_else(|panic| Err(Error::from_kind(ErrorKind::Internal, panic)));
            queued_task_count.fetch_sub(1, Ordering::Relaxed);
            if let Some(event) = create_event(result) {
                sender.send(event);
            }
        });
    }

    fn submit_without_event(&self, task: impl FnOnce() + Send + 'static) {
        let run_task = move || {
            task();
            Ok(())
        };
        self.submit(run_task, |_| None);
    }

    /// Starts a shell in `directory`, or else in the working directory of `previous`, which it then terminates.
    pub fn start_shell(&mut self, key: usize, spec: ShellSpec, previous: Option<Shell>, directory: Option<PathBuf>) {
        let (spawner, sender) = (self.spawner, self.events.sender());
        if self.queued_task_count.load(Ordering::Relaxed) >= MAX_QUEUED_TASKS {
            let error = Error::from_kind(ErrorKind::Busy, "The runtime is busy with other sessions. Retry later.");
            sender.send(WorkerEvent::Shell(key, ShellEvent::Started(Err(error))));
        } else {
            let previous_pid = previous.as_ref().map(|shell| shell.pid.unwrap_or(shell.leader));
            let start = move || {
                let mut candidates = directory.into_iter().chain(previous_pid.and_then(get_working_directory));
                let on_exit = move |exit_code| sender.send(WorkerEvent::Shell(key, ShellEvent::Exited(exit_code)));
                Shell::start(spawner, &spec, candidates.find(|path| path.is_dir()), on_exit).map(Box::new)
            };
            self.submit(start, move |result| Some(WorkerEvent::Shell(key, ShellEvent::Started(result))));
        }
        if let Some(previous) = previous {
            self.terminate_shell(previous);
        }
    }

    /// Checks `command`, stores it for the shell, and begins its hooks. `shell_metadata` has the shell's environment.
    pub fn write_command(
        &self,
        key: usize,
        shell: &Shell,
        command: &TrackedCommand,
        shell_metadata: &RequestMetadata,
        hooks: &CommandHooks,
    ) {
        let Some(integration) = &shell.integration else { return };
        let (spawner, services, pid) = (self.spawner, self.services, shell.pid.unwrap_or(shell.leader));
        let (wrapper, initial_directory) = (integration.wrapper.clone(), integration.initial_directory.clone());
        let awaits_handshake = integration.handshake.is_some();
        let (sequence_number, text, metadata) =
            (command.sequence_number, command.text.clone(), command.metadata.clone());
        let shell_metadata = shell_metadata.clone();
        let running = hooks.running.clone();
        let write = move || {
            let directory = initial_directory.clone().or_else(|| get_working_directory(pid));
            check_command_text(spawner, &text, directory.as_deref().unwrap_or(spawner.scope.workspace()))?;
            let prelude = match (get_base_environment(&shell_metadata), get_base_environment(&metadata)) {
                (Some(previous), Some(current)) if previous != current => build_environment_update(
                    previous,
                    current,
                    |name, value| spawner.sandbox.withholds_variable(name, value),
                    &wrapper.get_builtin_prefix(),
                ),
                _ => String::new(),
            };
            let script = CommandScript {
                prelude: &prelude,
                sequence_number,
                text: &text,
                awaits_handshake,
                directory: initial_directory.as_deref(),
            };
            wrapper.write_command(&script).map_err(|error| Error::io("store the command for the shell", error))?;
            *running.lock() = Some(RunningCommand::begin(services, spawner, &text, &metadata));
            let redactor = (!prelude.is_empty()).then(|| create_session_redactor(spawner, &metadata));
            Ok(WrittenCommand { directory, redactor })
        };
        self.submit(write, move |result| {
            Some(WorkerEvent::Shell(key, ShellEvent::CommandWritten { sequence_number, result }))
        });
    }

    /// Tests whether the shell is the only process in its group.
    pub fn probe_shell(&self, key: usize, shell: &Shell, sequence_number: u64) {
        let pid = shell.pid;
        let probe = move || Ok(pid.is_some_and(|pid| list_group_members(pid).next().is_none()));
        self.submit(probe, move |result| {
            let is_shell_idle = result.unwrap_or(false);
            Some(WorkerEvent::Shell(key, ShellEvent::Probed { sequence_number, is_shell_idle }))
        });
    }

    /// Sends an event only if the shell is the only process in its session.
    pub fn probe_jobs(&self, session_number: u64, shell: &Shell, now: Instant) {
        let leader = shell.leader;
        let has_jobs = move || {
            Ok(list_processes()
                .iter()
                .any(|process| process.session_id == leader.as_raw_pid() && process.pid != leader))
        };
        let event = WorkerEvent::Session(session_number, SessionWorkEvent::NoJobsFound { probed_at: now });
        self.submit(has_jobs, |result| matches!(result, Ok(false)).then_some(event));
    }

    /// Tests whether the foreground process group is blocked on the terminal's input.
    pub fn probe_input_wait(&self, session_number: u64, shell: &Shell) {
        let (terminal, group) = (shell.terminal.clone(), shell.get_foreground_group());
        let probe = move || {
            let Some(group) = group else { return Ok(None) };
            let processes: Vec<_> = list_group_members(group).chain([group]).collect();
            let input_wait = detect_input_wait(terminal.slave.as_fd(), &processes);
            // Unread output may contain the end marker, in which case the shell is blocked at its prompt.
            let mut poll_fds = [PollFd::new(&terminal.master, PollFlags::IN)];
            let has_unread_output = rustix::event::poll(&mut poll_fds, Some(&Timespec::default())) != Ok(0);
            Ok(input_wait.filter(|_| !has_unread_output))
        };
        self.submit(probe, move |result| {
            Some(WorkerEvent::Session(session_number, SessionWorkEvent::InputWaitProbed(result.unwrap_or_default())))
        });
    }

    /// Kills the foreground program. Inside `$(…)` it shares the shell's process group.
    pub fn kill_foreground(&self, shell: &Shell) {
        let Some(group) = shell.get_foreground_group() else { return };
        if Some(group) != shell.pid {
            let _ = kill_process_group(group, Signal::KILL);
            return;
        }
        self.submit_without_event(move || {
            for pid in list_group_members(group) {
                let _ = kill_process(pid, Signal::KILL);
            }
        });
    }

    /// Sends the termination signals to a shell and its jobs, and SIGKILL after the grace period.
    pub fn terminate_shell(&mut self, shell: Shell) {
        self.kill_timers.set(Instant::now() + GRACE_PERIOD, shell.leader);
        self.submit_without_event(move || {
            signal_session(shell.leader, TERMINATION_SIGNALS);
            shell.remove_files();
        });
    }

    /// Cleans up after a shell that has exited. Its jobs continue.
    pub fn release_shell(&self, shell: Shell) {
        self.submit_without_event(move || shell.remove_files());
    }

    pub fn kill_overdue_shells(&mut self, now: Instant) {
        while let Some(leader) = self.kill_timers.pop_due(now) {
            self.submit_without_event(move || signal_session(leader, KILL));
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.kill_timers.next_deadline()
    }
}
