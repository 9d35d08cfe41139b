//! `stat_file` and `list_dir`. Runs on file threads.

use std::ops::ControlFlow;

use kiwi_threads::Sink;
use rustix::fs::FileType;

use crate::error::Error;
use crate::fs::walk::into_batches;
use crate::fs::{get_file_type, ignore_unless_fd_exhausted};
use crate::protocol::json_len;
use crate::protocol::reads::{FileMetadata, ListDir, ListEntry, Listing, StatFile};
use crate::workspace::{FilteredEntry, FilteredWalk, RequestContext, Scope, explain_missing_path};

const ENTRIES_PER_UNIT: usize = 128;
/// The size of an entry in JSON, apart from its path and name.
const ENTRY_OVERHEAD_BYTES: usize = 96;

pub fn stat_file(request: StatFile, context: &RequestContext) -> Result<FileMetadata, Error> {
    let path = context.scope.check_listable(&request.path)?;
    let missing = FileMetadata { path: path.to_string(), ..FileMetadata::default() };
    let Some(stat) = path.stat()? else {
        return Ok(FileMetadata { hint: explain_missing_path(context.scope, path.as_ref()), ..missing });
    };
    Ok(FileMetadata {
        exists: true,
        is_file: get_file_type(&stat) == FileType::RegularFile,
        is_dir: get_file_type(&stat) == FileType::Directory,
        size: Some(stat.st_size as u64),
        mtime: Some(stat.st_mtime as f64 + stat.st_mtime_nsec as f64 / 1e9),
        ctime: Some(stat.st_ctime as f64 + stat.st_ctime_nsec as f64 / 1e9),
        ..missing
    })
}

pub fn list_dir(request: ListDir, context: &RequestContext) -> Result<Listing, Error> {
    let (scope, max_entries) = (context.scope, request.max_entries as usize);
    let path = scope.check_listable(&request.path)?;
    let mut walk = FilteredWalk::new(&path, scope, request.recursive && request.respect_gitignore)?;
    let entries = std::iter::from_fn(move || find_next_entry(&mut walk, &request).transpose());
    let units =
        into_batches(entries.take(max_entries + 1), ENTRIES_PER_UNIT, |entry| Some(&entry.as_ref().ok()?.entry.entry));
    let describe_unit = move |unit: Vec<Result<FilteredEntry, Error>>| {
        unit.into_iter().map(|entry| describe_entry(&entry?, scope)).collect()
    };
    let listing = Listing { path: path.to_string(), truncated: false, entries: Vec::new() };
    let collector = ListingCollector {
        listing,
        max_entries,
        max_bytes: context.get_max_payload_bytes(),
        size_bytes: 0,
        error: None,
    };
    let collector = context.pool.fan_out(units, move || describe_unit, collector);
    collector.error.map_or(Ok(collector.listing), Err)
}

fn find_next_entry(walk: &mut FilteredWalk, request: &ListDir) -> Result<Option<FilteredEntry>, Error> {
    while let Some(filtered) = walk.next_entry()? {
        if filtered.entry.is_hidden() && !request.include_hidden {
            continue;
        }
        if request.recursive && filtered.entry.is_directory() && !filtered.is_ignored {
            walk.enter_later(filtered.entry.clone());
        }
        return Ok(Some(filtered));
    }
    Ok(None)
}

fn describe_entry(FilteredEntry { entry, is_ignored }: &FilteredEntry, scope: &Scope) -> Result<ListEntry, Error> {
    let path = entry.entry.path();
    let stat = match entry.kind {
        FileType::Directory => None,
        // A symlink that leaves the scope reveals nothing about its target, like a dangling one.
        FileType::Symlink => {
            ignore_unless_fd_exhausted(scope.check_listable(&path).and_then(|target| target.stat()))?.flatten()
        }
        _ => entry.entry.stat().ok(),
    };
    let kind = stat.as_ref().map_or(entry.kind, get_file_type);
    Ok(ListEntry {
        path: path.into_string().unwrap_or_else(|path| path.to_string_lossy().into_owned()),
        name: entry.entry.name().to_string_lossy().into_owned(),
        is_file: kind == FileType::RegularFile,
        is_dir: kind == FileType::Directory,
        size: stat.filter(|_| kind != FileType::Directory).map(|stat| stat.st_size as u64),
        is_ignored: *is_ignored,
        is_symlink: entry.kind == FileType::Symlink,
    })
}

struct ListingCollector {
    listing: Listing,
    max_entries: usize,
    max_bytes: usize,
    size_bytes: usize,
    error: Option<Error>,
}

impl Sink<Vec<Result<ListEntry, Error>>> for ListingCollector {
    fn accept(&mut self, entries: Vec<Result<ListEntry, Error>>) -> ControlFlow<()> {
        for result in entries {
            let entry = match result {
                Ok(entry) => entry,
                Err(error) => {
                    self.error = Some(error);
                    return ControlFlow::Break(());
                }
            };
            self.size_bytes += ENTRY_OVERHEAD_BYTES + json_len(&entry.path) + json_len(&entry.name);
            if self.listing.entries.len() == self.max_entries || self.size_bytes > self.max_bytes {
                self.listing.truncated = true;
                return ControlFlow::Break(());
            }
            self.listing.entries.push(entry);
        }
        ControlFlow::Continue(())
    }
}
