//! Relays an interactive command to the terminal UI, which displays one file and appends the user's input to another.
//! Runs on the command's thread.

use std::fs::{File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use serde::Serialize;
use serde_json::value::RawValue;

use super::{ExitReason, InteractiveFrontend};
use crate::error::{Error, IoContext};
use crate::protocol::{Fields, to_json};
use crate::text::strip_bom;
use crate::util::clock::local_now;
use crate::util::private_file::{Flush, create_private_directory, private_file_options, replace_private_file};

const MAX_OUTPUT_BYTES: usize = 64 << 20;
const TRUNCATION_NOTICE: &str = "\r\n[kiwi-runtime: the output exceeds 64 MiB, and the rest is not shown.]\r\n";
/// A longer line of input is dropped.
const MAX_LINE_BYTES: usize = 1 << 20;
const READ_BYTES: u64 = 64 << 10;
const CTRL_C: u8 = 3;

pub struct Bridge {
    output: File,
    output_bytes: usize,
    input: File,
    partial_line: Vec<u8>,
    status: Status,
    status_path: PathBuf,
}

#[derive(Serialize)]
struct Status {
    active: bool,
    request_id: Option<Box<RawValue>>,
    command: String,
    output_path: String,
    input_path: String,
    started_at: String,
    ended_at: Option<String>,
    exit_code: Option<i32>,
    error: Option<String>,
}

fn format_current_time() -> String {
    local_now().strftime("%Y-%m-%dT%H:%M:%S%.6f").to_string()
}

fn open_truncated(path: &Path) -> Result<File, Error> {
    let file = private_file_options().read(true).truncate(true).custom_flags(OFlags::NOFOLLOW.bits() as i32).open(path);
    // The UI may have created it with another mode.
    file.and_then(|file| file.set_permissions(Permissions::from_mode(0o600)).map(|()| file))
        .with_path_context("write", path)
}

impl Bridge {
    /// Returns `None` unless the terminal UI has started the runtime.
    pub fn find_directory() -> Option<PathBuf> {
        let is_managed =
            ["1", "true", "yes", "on"].contains(&&*std::env::var("KIWI_TUI_MANAGED").ok()?.trim().to_lowercase());
        let control_directory = std::env::var_os("KIWI_RUNTIME_CONTROL_DIR").filter(|_| is_managed)?;
        Some(std::path::absolute(control_directory).ok()?.join("interactive"))
    }

    pub fn open(directory: PathBuf, command: String, request_id: Option<Box<RawValue>>) -> Result<Self, Error> {
        create_private_directory(&directory).with_path_context("create", &directory)?;
        let [output_path, input_path, status_path] =
            ["output.log", "input.jsonl", "status.json"].map(|name| directory.join(name));
        let heading = format!("$ {command}\r\n");
        let mut bridge = Self {
            output: open_truncated(&output_path)?,
            output_bytes: 0,
            input: open_truncated(&input_path)?,
            partial_line: Vec::new(),
            status: Status {
                active: true,
                request_id,
                command,
                output_path: output_path.to_string_lossy().into(),
                input_path: input_path.to_string_lossy().into(),
                started_at: format_current_time(),
                ended_at: None,
                exit_code: None,
                error: None,
            },
            status_path,
        };
        bridge.write_output(heading.as_bytes());
        bridge.write_status().map(|()| bridge)
    }

    fn write_status(&self) -> Result<(), Error> {
        replace_private_file(&self.status_path, to_json(&self.status).as_bytes(), Flush::No)
            .with_path_context("write", &self.status_path)
    }
}

impl InteractiveFrontend for Bridge {
    fn read_input(&mut self, input: &mut Vec<u8>) -> bool {
        let mut new_bytes = Vec::new();
        let _ = (&self.input).take(READ_BYTES).read_to_end(&mut new_bytes);
        for fragment in new_bytes.split_inclusive(|&byte| byte == b'\n') {
            self.partial_line.extend(fragment.iter().take(MAX_LINE_BYTES - self.partial_line.len()));
            if !fragment.ends_with(b"\n") {
                break;
            }
            let line = std::mem::take(&mut self.partial_line);
            let line = String::from_utf8_lossy(&line);
            let event = Fields::parse(strip_bom(&line)).unwrap_or_default();
            match event.get_string("type").as_deref() {
                Some("input") => input.extend(event.get_string("data").unwrap_or_default().bytes()),
                Some("interrupt") => input.push(CTRL_C),
                Some("close") => return false,
                _ => {}
            }
        }
        true
    }

    /// On a full disk the output is not displayed, and the command continues.
    fn write_output(&mut self, output: &[u8]) {
        if self.output_bytes < MAX_OUTPUT_BYTES {
            self.output_bytes += output.len();
            let _ = self.output.write_all(output);
            if self.output_bytes >= MAX_OUTPUT_BYTES {
                let _ = self.output.write_all(TRUNCATION_NOTICE.as_bytes());
            }
        }
    }

    fn finish(&mut self, reason: &ExitReason) {
        // It contains passwords.
        let _ = self.input.set_len(0);
        let (exit_code, error) = match reason {
            ExitReason::Exited(code) => (*code, None),
            ExitReason::TimedOut(timeout) => (-1, Some(format!("timeout_after_{}s", timeout.as_secs_f64()))),
            ExitReason::Failed(error) => (-1, Some(error.message.clone())),
        };
        self.status.active = false;
        self.status.ended_at = Some(format_current_time());
        self.status.exit_code = Some(exit_code);
        self.status.error = error;
        let _ = self.write_status();
    }
}
