//! `doctor`: tries the sandbox's mechanisms, and prints what they enforce on this host. Runs on the main thread.

use std::fmt::Write;

use crate::error::Error;
use crate::process::spawner_process::client::probe_mechanisms;
use crate::sandbox::SandboxKind;
use crate::sandbox::confine::ConfinementConfig;
use crate::sandbox::mechanisms::{Mechanisms, describe_namespace_remedy};
use crate::sys::landlock;

/// Starts a spawner process as a server with `--sandbox KIND` would, and returns the mechanisms that it uses.
pub fn try_mechanisms(kind: SandboxKind) -> Result<Mechanisms, Error> {
    probe_mechanisms(&ConfinementConfig::new(kind))
        .map_err(|error| Error::from_spawn_error("start the sandbox's spawner process from /proc/self/exe", error))
}

pub fn build_report() -> Result<String, Error> {
    let mechanisms = try_mechanisms(SandboxKind::Auto)?;
    let mut report = String::new();
    write_report(&mut report, &mechanisms).expect("writing to a string does not fail");
    Ok(report)
}

fn write_report(report: &mut String, mechanisms: &Mechanisms) -> std::fmt::Result {
    let system = rustix::system::uname();
    let (release, machine) = (system.release().to_string_lossy(), system.machine().to_string_lossy());
    let user_id = rustix::process::geteuid().as_raw();
    writeln!(report, "kiwi-runtime {} on Linux {release} ({machine}), as user {user_id}", env!("CARGO_PKG_VERSION"))?;

    writeln!(report, "\nThis host offers")?;
    match &mechanisms.namespaces {
        Ok(()) => writeln!(report, "  namespaces  yes")?,
        Err(reason) => writeln!(report, "  namespaces  no ({reason})")?,
    }
    match (landlock::get_abi_version(), mechanisms.landlock_abi) {
        (0, _) => writeln!(report, "  Landlock    no")?,
        (offered_abi, 0) => {
            writeln!(report, "  Landlock    ABI {offered_abi}, not used: it denies renames between directories")?
        }
        (_, abi) => writeln!(report, "  Landlock    ABI {abi}")?,
    }
    match (mechanisms.has_seccomp_filter, mechanisms.has_supervisor) {
        (true, true) => writeln!(report, "  seccomp     yes, with a supervisor")?,
        (true, false) => writeln!(report, "  seccomp     yes")?,
        (false, _) if mechanisms.confines_files() => writeln!(report, "  seccomp     no")?,
        (false, _) => writeln!(report, "  seccomp     not tried: it cannot confine files")?,
    }

    if let Err(error) = SandboxKind::Auto.check_mechanisms(mechanisms) {
        return writeln!(report, "\nRestricted scope confines file requests, and rejects commands.\n{error}");
    }
    let guarantees = mechanisms.list_guarantees();
    writeln!(report, "\nEnforced: in restricted scope, a command cannot")?;
    for guarantee in &guarantees {
        if let Ok(mechanism) = guarantee.enforcement {
            writeln!(report, "  {:<44}{mechanism}", guarantee.description)?;
        }
    }
    if guarantees.iter().any(|guarantee| guarantee.enforcement.is_err()) {
        writeln!(report, "\nNot enforced: a command can")?;
    }
    for guarantee in &guarantees {
        if let Err(remedy) = &guarantee.enforcement {
            writeln!(report, "  {}\n    to close it: {remedy}", guarantee.description)?;
        }
    }
    if mechanisms.denies_renames() {
        let remedy = describe_namespace_remedy();
        writeln!(
            report,
            "\nLandlock ABI 1 makes renames between directories fail with EXDEV.\n    to avoid it: {remedy}"
        )?;
    }
    Ok(())
}
