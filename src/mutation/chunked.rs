//! Writes that arrive in chunks. They are staged in the runtime's temporary directory, so the workspace does not
//! change before `file_write_finish`. The handlers run on the mutation thread.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::text_writes::{select_write_codec, strip_redundant_bom};
use super::{Content, MutationContext, MutationServices, check_writable, write_content};
use crate::bail;
use crate::error::{Error, IoContext};
use crate::protocol::changes::{
    FileWriteAbort, FileWriteChunk, FileWriteFinish, FileWriteStart, MutationResponse, WriteStarted,
};
use crate::text::Codec;
use crate::util::format::{format_count, truncate_for_message};
use crate::util::ids::random_uuid;
use crate::util::private_file::private_file_options;
use crate::workspace::RequestContext;

const MAX_OPEN_WRITES: usize = 256;
const IDLE_TIMEOUT: Duration = Duration::from_secs(60 * 60);

/// The open writes, by `upload_id`.
#[derive(Default)]
pub struct ChunkedWrites(Mutex<HashMap<String, PendingWrite>>);

struct PendingWrite {
    request: FileWriteStart,
    codec: Codec,
    staging_path: PathBuf,
    size_bytes: u64,
    last_used_at: Instant,
}

impl Drop for PendingWrite {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.staging_path);
    }
}

impl ChunkedWrites {
    pub fn drop_idle(&self) {
        self.0.lock().retain(|_, pending| pending.last_used_at.elapsed() < IDLE_TIMEOUT);
    }

    /// Calls `operation` with an open write. The write stays open if that fails, so the request can be retried.
    fn with_pending_write<T>(
        &self,
        upload_id: &str,
        operation: impl FnOnce(&mut PendingWrite) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.drop_idle();
        let mut writes = self.0.lock();
        let Some(pending) = writes.get_mut(upload_id) else {
            bail!(
                NotFound,
                "No chunked write has the `upload_id` \"{}\": it was finished, aborted or idle for an hour. Start again \
                 with file_write_start.",
                truncate_for_message(upload_id)
            );
        };
        pending.last_used_at = Instant::now();
        operation(pending)
    }
}

impl PendingWrite {
    fn append_bytes(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let opened = private_file_options().create(self.size_bytes == 0).open(&self.staging_path);
        let file = opened.with_path_context("store a chunk for", &self.request.path)?;
        if let Err(error) = file.write_all_at(bytes, self.size_bytes) {
            let _ = file.set_len(self.size_bytes);
            return Err(error).with_path_context("store a chunk for", &self.request.path);
        }
        self.size_bytes += bytes.len() as u64;
        Ok(())
    }
}

pub fn file_write_start(
    request: FileWriteStart,
    context: &RequestContext,
    services: &MutationServices,
) -> Result<WriteStarted, Error> {
    let path = context.scope.check(&request.path)?;
    let codec = select_write_codec(&path, request.encoding.as_deref())?;
    check_writable(&path, request.mode, request.make_parents)?;
    services.chunked_writes.drop_idle();
    let mut writes = services.chunked_writes.0.lock();
    if writes.len() == MAX_OPEN_WRITES {
        bail!(LimitExceeded, "{MAX_OPEN_WRITES} chunked writes are open, which is the limit. Finish or abort one.");
    }
    let staging_path = services.temp_directory.allocate_path().with_path_context("store chunks for", &path)?;
    let mut pending = PendingWrite { request, codec, staging_path, size_bytes: 0, last_used_at: Instant::now() };
    pending.append_bytes(codec.bom())?;
    let upload_id = random_uuid();
    writes.insert(upload_id.clone(), pending);
    Ok(WriteStarted { upload_id, path: path.to_string() })
}

pub fn file_write_chunk(
    request: FileWriteChunk,
    _context: &RequestContext,
    services: &MutationServices,
) -> Result<MutationResponse, Error> {
    services.chunked_writes.with_pending_write(&request.upload_id, |pending| {
        let codec = pending.codec;
        let is_first_chunk = pending.size_bytes == codec.bom().len() as u64;
        let text = if is_first_chunk { strip_redundant_bom(codec, &request.chunk) } else { &request.chunk };
        pending.append_bytes(&codec.encode(text)?)?;
        let size = format_count(pending.size_bytes, "byte");
        Ok(format!("The write to {} has {size} so far.", pending.request.path).into())
    })
}

pub fn file_write_finish(
    request: FileWriteFinish,
    context: &RequestContext,
    services: &MutationServices,
) -> Result<MutationResponse, Error> {
    let context = &MutationContext::new(context, services)?;
    let response = services.chunked_writes.with_pending_write(&request.upload_id, |pending| {
        let FileWriteStart { ref path, mode, make_parents, .. } = pending.request;
        let path = context.scope.check(path)?;
        let staged_file = File::open(&pending.staging_path).with_path_context("read the chunks for", &path)?;
        write_content(context, &path, Content::File(&staged_file), pending.codec, mode, make_parents)
    })?;
    services.chunked_writes.0.lock().remove(&request.upload_id);
    Ok(response)
}

pub fn file_write_abort(
    request: FileWriteAbort,
    _context: &RequestContext,
    services: &MutationServices,
) -> Result<MutationResponse, Error> {
    Ok(MutationResponse::from(match services.chunked_writes.0.lock().remove(&request.upload_id) {
        Some(pending) => format!("Aborted the chunked write to {}.", pending.request.path),
        None => "No chunked write has this `upload_id`, so there was nothing to abort.".into(),
    }))
}
