use std::io::Write;
use std::process::ExitCode;

use kiwi_runtime::app::Fatal;

#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // SAFETY: no other thread has started.
    match unsafe { kiwi_runtime::app::run() } {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Fatal::Unreported(error)) => drop(writeln!(std::io::stderr(), "kiwi-runtime: {error}")),
        Err(Fatal::Logged | Fatal::LoggedAtStartup) => {}
    }
    ExitCode::FAILURE
}
