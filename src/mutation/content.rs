//! The write of one whole file, which several handlers share. It runs on the mutation thread.

use super::{Content, Expected, FileWrite, MutationContext, Operation, check_writable};
use crate::error::{Error, IoContext};
use crate::protocol::changes::{MutationResponse, WriteMode};
use crate::text::Codec;
use crate::util::format::format_count;
use crate::workspace::CheckedPath;

/// Creates or replaces the file at `path`. The response states its size, unless `content` is a stream.
pub fn write_content(
    context: &MutationContext<'_>,
    path: &CheckedPath,
    content: Content<'_>,
    codec: Codec,
    mode: WriteMode,
    make_parents: bool,
) -> Result<MutationResponse, Error> {
    check_writable(path, mode, make_parents)?;
    let verb = if path.stat()?.is_some() { "Overwrote" } else { "Created" };
    let size = match &content {
        Content::Parts(parts) => Some(parts.iter().map(|part| part.len() as u64).sum()),
        Content::File(file) => Some(file.metadata().with_path_context("write", path)?.len()),
        Content::Stream(_) => None,
    };
    let message = match size {
        Some(size) => format!("{verb} {path} with {}.", format_count(size, "byte")),
        None => format!("{verb} {path}."),
    };
    let expected = if mode == WriteMode::CreateOnly { Expected::Absent } else { Expected::Any };
    let file_write = FileWrite { make_parents, ..FileWrite::new(path.clone(), content, expected, codec) };
    context.apply(Operation::Write(file_write).into(), message)
}
