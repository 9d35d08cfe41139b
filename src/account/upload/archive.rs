//! Writes a directory as a zip archive of its directories and regular files, without following symlinks. Runs on the
//! upload thread.

use std::fs::File;
use std::io::{BufWriter, Read, Write};

use jiff::Timestamp;
use rustix::fs::{FileType, OFlags, Stat};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::ProgressLogger;
use crate::bail;
use crate::error::{Error, IoContext};
use crate::fs::walk::Walk;
use crate::util::clock::LOCAL_ZONE;
use crate::workspace::{CheckedPath, RequestContext};

/// Bounds the zip central directory, which stays in memory until the archive is complete.
const MAX_ENTRIES: usize = 200_000;
const MAX_REPORTED_SKIPS: usize = 20;
/// Achieves most of the compression of the highest level in a fraction of the time.
const COMPRESSION_LEVEL: i64 = 3;

pub fn write_zip(
    directory: &CheckedPath,
    spool: &mut File,
    context: &RequestContext,
    report_skipped: &mut dyn FnMut(Error),
) -> Result<(), Error> {
    let mut walk = Walk::new(directory.open_directory()?).with_path_context("list", directory)?;
    let (mut zip, mut buffer) = (ZipWriter::new(BufWriter::new(spool)), vec![0; 64 << 10]);
    let (mut progress, mut entry_count, mut skipped_count) = (ProgressLogger::new(), 0, 0);
    let mut skip_entry = |error: Error| {
        skipped_count += 1;
        if skipped_count <= MAX_REPORTED_SKIPS {
            report_skipped(error.with_prefix("The archive is incomplete."));
        }
    };
    // The upload's URL is public, and the Kiwi home contains credentials.
    let excludes_kiwi_home = !context.scope.is_in_kiwi_home(directory.as_ref());
    while let Some(entry) = walk.next() {
        let path = entry.entry.path();
        if !matches!(entry.kind, FileType::Directory | FileType::RegularFile)
            || excludes_kiwi_home && context.scope.is_in_kiwi_home(&path)
        {
            continue;
        }
        entry_count += 1;
        if entry_count > MAX_ENTRIES {
            bail!(
                LimitExceeded,
                "The directory has more than {MAX_ENTRIES} entries. Upload its subdirectories separately."
            );
        }
        let name = walk.relative_path(&path).to_string_lossy();
        let opened = if entry.is_directory() {
            let stat = walk.enter(&entry).map(drop).and_then(|()| entry.entry.stat());
            stat.and_then(|stat| Ok(zip.add_directory(&*name, build_entry_options(&stat))?)).map(|()| None)
        } else {
            entry.entry.open_file(OFlags::RDONLY).and_then(|(file, stat)| {
                zip.start_file(&name, build_entry_options(&stat))?;
                Ok(Some(file.take(stat.st_size as u64)))
            })
        };
        match opened.with_path_context("archive", &path) {
            Ok(Some(mut file)) => {
                while let length @ 1.. = file.read(&mut buffer).with_path_context("read", &path)? {
                    zip.write_all(&buffer[..length]).with_path_context("write the archive of", directory)?;
                    progress.add_bytes(length, "Archiving", &name, None);
                }
            }
            Ok(None) => {}
            Err(error) => skip_entry(error),
        }
    }
    if skipped_count > MAX_REPORTED_SKIPS {
        report_skipped(Error::new(format!("The archive omits {skipped_count} entries in total.")));
    }
    zip.finish().and_then(|mut spool| Ok(spool.flush()?)).with_path_context("write the archive of", directory)
}

fn build_entry_options(stat: &Stat) -> SimpleFileOptions {
    let modified = Timestamp::from_second(stat.st_mtime).ok().and_then(|time| {
        let time = time.to_zoned_datetime(LOCAL_ZONE.clone());
        let [month, day, hour, minute, second] =
            [time.month(), time.day(), time.hour(), time.minute(), time.second()].map(|field| field as u8);
        zip::DateTime::from_date_and_time(time.year() as u16, month, day, hour, minute, second).ok()
    });
    SimpleFileOptions::default()
        .compression_method(CompressionMethod::Deflated)
        .compression_level(Some(COMPRESSION_LEVEL))
        .unix_permissions(stat.st_mode)
        .last_modified_time(modified.unwrap_or_default())
        // Deflate can slightly enlarge a file, so enable ZIP64 well below the 4 GiB limit.
        .large_file(stat.st_size >= 1 << 31)
}
