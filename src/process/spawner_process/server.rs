//! The start of the spawner process, and its confined thread, which starts the commands.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::exit;
use std::thread;

use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::process::{Pid, Signal};

use super::ARGUMENT;
use super::messages::{Greeting, SpawnRequest, SpawnResponse};
use super::monitor::Monitor;
use crate::sandbox::agent_relay::create_socket;
use crate::sandbox::confine::{ConfinementConfig, confine_thread};
use crate::sandbox::mount_plan::MountView;
use crate::sys::channel::{Channel, Received};
use crate::sys::namespaces::{fork, unshare_namespaces};
use crate::sys::{self, Exec, OomAdjustment};

/// The children whose exit the runtime awaits. It is locked from the start of a child until its pid is sent, so that
/// the child is not reaped before.
pub(super) static AWAITED_CHILDREN: Mutex<Option<HashSet<Pid>>> = Mutex::new(None);

/// Becomes the spawner process, and does not return, if the command line requests that.
///
/// # Safety
///
/// No other thread may exist, because this forks.
#[expect(unsafe_code)]
pub unsafe fn run_if_requested() {
    if std::env::args_os().nth(1).is_none_or(|argument| argument != ARGUMENT) {
        return;
    }
    let run = || -> io::Result<()> {
        let control = Channel::from(io::stdin().as_fd().try_clone_to_owned()?);
        let config: ConfinementConfig = control.receive()?.message;
        let _ = rustix::thread::set_name(c"kiwi-spawner");
        let view = match config.uses_namespaces {
            // SAFETY: the caller guarantees that no other thread exists.
            true => unsafe { enter_namespaces() }.unwrap_or_else(|error| Err(error.to_string())),
            false => Err("--sandbox landlock disables them".into()),
        };
        if let Err(error) = serve(&control, &config, view) {
            control.send(&Greeting::Err(error.to_string()), &[], None)?;
        }
        Ok(())
    };
    exit(run().is_err().into())
}

/// Tries namespaces in a grandchild, because they cannot be left. If they work, this returns in the grandchild, which
/// is PID 1, and its two ancestors exit. Otherwise it returns the reason in the original process.
///
/// # Safety
///
/// No other thread may exist.
#[expect(unsafe_code)]
unsafe fn enter_namespaces() -> io::Result<Result<MountView, String>> {
    const SUCCESS: &str = "ok";
    let (mut result_reader, mut result_writer) = io::pipe()?;
    // SAFETY: guaranteed by the caller.
    if unsafe { fork() }?.is_some() {
        drop(result_writer);
        let mut result = String::new();
        result_reader.read_to_string(&mut result)?;
        let _ = rustix::process::wait(rustix::process::WaitOptions::empty());
        if result == SUCCESS {
            exit(0);
        }
        return Ok(Err(if result.is_empty() { "the attempt was killed".into() } else { result }));
    }
    let set_up = || {
        unshare_namespaces().map_err(|error| format!("unshare: {error}"))?;
        // SAFETY: a forked child has one thread.
        if unsafe { fork() }.map_err(|error| format!("fork: {error}"))?.is_some() {
            exit(0);
        }
        MountView::create().map_err(|error| format!("mount: {error}"))
    };
    let view = set_up();
    let _ = result_writer.write_all(view.as_ref().err().map_or(SUCCESS, String::as_str).as_bytes());
    if view.is_err() {
        exit(1);
    }
    Ok(view)
}

fn serve(control: &Channel, config: &ConfinementConfig, view: Result<MountView, String>) -> io::Result<()> {
    // A service manager signals every process of a unit, but this one has to outlive the commands.
    for signal in [Signal::HUP, Signal::INT, Signal::TERM] {
        sys::ignore_signal(signal);
    }
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    // A stopped process would not notice that the runtime has exited.
    rustix::process::set_parent_process_death_signal(Some(Signal::CONT))?;
    let child_exits = sys::open_child_exit_fd()?;
    let (runtime_spawn_channel, spawn_channel) = Channel::create_pair()?;
    let (runtime_exit_channel, exit_channel) = std::os::unix::net::UnixStream::pair()?;

    let view_root = match &view {
        Ok(view) => Ok(view.root().try_clone_to_owned()?),
        Err(reason) => Err(reason.clone()),
    };
    let (result_sender, result_receiver) = std::sync::mpsc::channel();
    let (config, oom_adjustment) = (config.clone(), OomAdjustment::new());
    thread::Builder::new().name("kiwi-spawner".into()).spawn(move || {
        let result = confine_thread(&config, view_root.as_ref().map(AsFd::as_fd).map_err(String::clone));
        let is_confined = result.as_ref().is_ok_and(|(mechanisms, _)| mechanisms.confines_files());
        let _ = result_sender.send(result);
        if is_confined {
            // The main thread cleans up when the runtime is gone.
            let _ = serve_spawn_requests(&spawn_channel.into(), view_root.is_ok(), oom_adjustment.as_ref());
        }
    })?;
    let (mechanisms, supervisor) = result_receiver.recv().map_err(io::Error::other)??;

    let mut fds = vec![runtime_spawn_channel.as_fd(), runtime_exit_channel.as_fd()];
    fds.extend(view.as_ref().ok().map(MountView::root));
    control.send(&Greeting::Ok(mechanisms), &fds, None)?;
    drop((runtime_spawn_channel, runtime_exit_channel));
    sys::release_executable_pages();
    Monitor::new(control, OwnedFd::from(exit_channel).into(), child_exits, view.ok(), supervisor).run();
    Ok(())
}

fn serve_spawn_requests(
    channel: &Channel,
    has_pid_namespace: bool,
    oom_adjustment: Option<&OomAdjustment>,
) -> io::Result<()> {
    let to_response = |error: io::Error| SpawnResponse::Err(error.raw_os_error().unwrap_or(Errno::IO.raw_os_error()));
    loop {
        let Received { message, fds, .. } = channel.receive()?;
        let SpawnRequest::Spawn { program, has_ruleset } = message else {
            match create_socket() {
                Ok(socket) => channel.send(&SpawnResponse::Ok(0), &[socket.as_fd()], None)?,
                Err(error) => channel.send(&to_response(error), &[], None)?,
            }
            continue;
        };
        let borrowed_fds: Vec<BorrowedFd<'_>> = fds.iter().map(AsFd::as_fd).collect();
        let mut awaited_children = AWAITED_CHILDREN.lock();
        let result = match borrowed_fds.first_chunk() {
            Some(&stdio) if fds.len() == 3 + usize::from(has_ruleset) => sys::spawn(&Exec {
                program: &program,
                stdio,
                landlock_ruleset: borrowed_fds.get(3).copied(),
                oom_adjustment,
            }),
            _ => Err(Errno::MFILE.into()),
        };
        // The runtime can wait for the end of a pipe as soon as it has the response.
        drop(fds);
        match result {
            Ok(pid) => {
                awaited_children.get_or_insert_default().insert(pid);
                channel.send(&SpawnResponse::Ok(pid.as_raw_pid()), &[], has_pid_namespace.then_some(pid))?;
            }
            Err(error) => channel.send(&to_response(error), &[], None)?,
        }
    }
}
