//! The machine id and the workspace id of the `auth` message. Runs on the dialer thread.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::util::home::Home;
use crate::util::ids::{compute_fingerprint, encode_hex, random_bytes};
use crate::util::private_file::{Flush, create_private_directory, create_private_file, replace_private_file};

/// Returns an id for `workspace` on this machine, or `None` if the machine id cannot be stored.
pub fn compute_workspace_id(home: &Home, workspace: &Path) -> Option<String> {
    let machine_id = load_or_create_machine_id(home.dot_kiwi.as_ref()?).ok()?;
    Some(compute_fingerprint(&[machine_id.as_bytes(), b"\0", workspace.as_os_str().as_bytes()].concat()))
}

fn load_or_create_machine_id(directory: &Path) -> io::Result<String> {
    let path = directory.join("machine_id");
    let read = || std::fs::read_to_string(&path).map(|text| text.trim().to_owned());
    let generate_id = || encode_hex(&random_bytes::<16>());
    match read() {
        Ok(id) if !id.is_empty() => return Ok(id),
        // A crash can leave it empty.
        Ok(_) => replace_private_file(&path, generate_id().as_bytes(), Flush::No)?,
        // If two runtimes start concurrently, one fails to create the file and reads the other's id.
        Err(_) => drop(
            create_private_directory(directory).and_then(|()| create_private_file(&path, generate_id().as_bytes())),
        ),
    }
    read()
}
