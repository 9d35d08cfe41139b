//! `read_files`: uploads files in constant memory. Runs on the upload thread.

mod archive;
mod multipart;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustix::fs::FileType;

use self::multipart::Multipart;
use super::{Account, LOCK_TIMEOUT};
use crate::bail;
use crate::error::{Error, IoContext};
use crate::fs::get_file_type;
use crate::protocol::uploads::{ReadFiles, Uploaded};
use crate::util::format::truncate_for_message;
use crate::util::private_file::private_file_options;
use crate::util::temp_directory::TempDirectory;
use crate::workspace::{CheckedPath, RequestContext, add_lookalike_hint};

const MAX_PATHS: usize = 1_000;
/// The limit for a file in `/proc` or `/sys`, whose size is known only after reading it.
const MAX_UNSIZED_BYTES: u64 = 64 << 20;
/// The longest `Retry-After` for which an upload waits. After a longer one it fails and reports the delay.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(3);

/// One file of an upload. It is open only while it is sent, so that an upload needs few descriptors.
struct Part {
    name: String,
    length: u64,
    source: Source,
}

enum Source {
    InScope(CheckedPath),
    Spooled(SpoolFile),
}

/// A temporary file that is deleted on drop.
struct SpoolFile(PathBuf);

pub fn read_files(
    ReadFiles { paths }: ReadFiles,
    context: &RequestContext,
    account: &OnceLock<Account>,
    temp_directory: &TempDirectory,
) -> Result<Uploaded, Error> {
    if paths.len() > MAX_PATHS {
        bail!(
            LimitExceeded,
            "`paths` has {} entries, and the limit is {MAX_PATHS}. Upload their directory, or split the request.",
            paths.len()
        );
    }
    let format_path_error = |path: &str, error: &Error| format!("{}: {error}", &path[..path.floor_char_boundary(4096)]);
    let Some(account) = account.get() else {
        let error = Error::new("An upload needs an account, which only `kiwi-runtime connect` has.");
        return Ok(Uploaded {
            urls: Vec::new(),
            errors: paths.iter().map(|path| format_path_error(path, &error)).collect(),
        });
    };
    let (mut response, mut parts, mut included_paths) = (Uploaded::default(), Vec::new(), Vec::new());
    for path in &paths {
        match Part::from_path(path, context, temp_directory, &mut |error| {
            response.errors.push(format_path_error(path, &error))
        }) {
            Ok(part) => {
                parts.push(part);
                included_paths.push(path);
            }
            Err(error) => response.errors.push(format_path_error(path, &error)),
        }
    }
    if parts.is_empty() {
        return Ok(response);
    }
    let error = match upload_with_retry(account, &Multipart::new(parts)) {
        Ok(urls) => {
            response.urls = urls;
            Error::new("The server returned no URL for this file.")
        }
        Err(error) => error.with_prefix("The upload failed."),
    };
    response.errors.extend(included_paths.iter().skip(response.urls.len()).map(|path| format_path_error(path, &error)));
    Ok(response)
}

/// Retries once: with a refreshed token after 401 or 403, or after the delay of a short `Retry-After`.
fn upload_with_retry(account: &Account, files: &Multipart) -> Result<Vec<String>, Error> {
    let token = account.get_token(LOCK_TIMEOUT)?;
    let error = match account.api.upload(&token, files) {
        Ok(urls) => return Ok(urls),
        Err(error) => error,
    };
    match error.retry_after {
        _ if error.is_unauthorized() => account.mark_rejected(&token),
        Some(delay) if delay <= MAX_RETRY_DELAY => std::thread::sleep(delay),
        Some(delay) => return Err(Error::from(error).with_hint(format_args!("Retry after {} s.", delay.as_secs()))),
        None => return Err(error.into()),
    }
    Ok(account.api.upload(&account.get_token(LOCK_TIMEOUT)?, files)?)
}

impl Part {
    /// Prepares `path` for upload. Calls `report_skipped` for each unreadable entry of a directory.
    fn from_path(
        path: &str,
        context: &RequestContext,
        temp_directory: &TempDirectory,
        report_skipped: &mut dyn FnMut(Error),
    ) -> Result<Self, Error> {
        let path = context.scope.check_readable(path)?;
        let name = path.as_ref().file_name().map_or("root".into(), |name| name.to_string_lossy().into_owned());
        if path.stat()?.is_some_and(|stat| get_file_type(&stat) == FileType::Directory) {
            return Self::from_temp_file(format!("{name}.zip"), temp_directory, |spool| {
                archive::write_zip(&path, spool, context, report_skipped)
            });
        }
        let (file, stat) = path.open_file().map_err(|error| add_lookalike_hint(error, context.scope))?;
        let has_unknown_size = stat.st_blocks == 0 && stat.st_size <= 4096;
        if !has_unknown_size {
            return Ok(Self { name, length: stat.st_size as u64, source: Source::InScope(path) });
        }
        Self::from_temp_file(name, temp_directory, |spool| {
            let length = io::copy(&mut file.take(MAX_UNSIZED_BYTES + 1), spool).with_path_context("read", &path)?;
            if length > MAX_UNSIZED_BYTES {
                bail!(
                    LimitExceeded,
                    "The file's size is unknown, and its content exceeds the 64 MiB limit for such files."
                );
            }
            Ok(())
        })
    }

    fn from_temp_file(
        name: String,
        temp_directory: &TempDirectory,
        write_content: impl FnOnce(&mut File) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let spool =
            SpoolFile(temp_directory.allocate_path().map_err(|error| Error::io("create a temporary file", error))?);
        let mut file = private_file_options().create_new(true).open(&spool).with_path_context("create", &spool)?;
        write_content(&mut file)?;
        Ok(Self {
            name,
            length: file.metadata().with_path_context("stat", &spool)?.len(),
            source: Source::Spooled(spool),
        })
    }

    fn open(&self) -> Result<File, Error> {
        match &self.source {
            Source::InScope(path) => Ok(path.open_file()?.0),
            Source::Spooled(spool) => File::open(spool).with_path_context("read", spool),
        }
    }
}

impl AsRef<Path> for SpoolFile {
    fn as_ref(&self) -> &Path {
        &self.0
    }
}

impl Drop for SpoolFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Logs the progress of a long transfer.
struct ProgressLogger {
    next_log_at: Instant,
    bytes: u64,
}

impl ProgressLogger {
    fn new() -> Self {
        Self { next_log_at: Instant::now() + PROGRESS_INTERVAL, bytes: 0 }
    }

    fn add_bytes(&mut self, bytes: usize, verb: &str, name: &str, total: Option<u64>) {
        self.bytes += bytes as u64;
        if Instant::now() >= self.next_log_at {
            self.next_log_at = Instant::now() + PROGRESS_INTERVAL;
            let format_megabytes = |bytes: u64| format!("{}.{} MB", bytes / 1_000_000, bytes / 100_000 % 10);
            let of_total = total.map_or_default(|total| format!(" of {}", format_megabytes(total)));
            log::info!("{verb} {}: {}{of_total}", truncate_for_message(name), format_megabytes(self.bytes));
        }
    }
}
