//! The handlers that edit the text of one existing file: `replace_in_file`, `replace_line_range` and
//! `insert_at_line`. They run on the mutation thread.

use std::rc::Rc;

use super::edited_content::{ContentCache, EditedContent, StoredContent, Transform};
use super::{
    Expected, FileWrite, MutationContext, MutationServices, Operation, capture_fingerprint, open_writable_file,
};
use crate::edit::{Document, TextEdit, Validation, lines, replace};
use crate::error::{Error, ErrorKind};
use crate::protocol::changes::{InsertAtLine, MutationResponse, ReplaceInFile, ReplaceLineRange};
use crate::text::{Codec, TextError};
use crate::workspace::{CheckedPath, RequestContext};

pub fn replace_in_file(
    request: ReplaceInFile,
    context: &RequestContext,
    services: &MutationServices,
) -> Result<MutationResponse, Error> {
    let context = &MutationContext::new(context, services)?;
    edit_text(context, &request.path, &request.encoding, |document| replace::plan_replace(document, &request))
}

pub fn replace_line_range(
    request: ReplaceLineRange,
    context: &RequestContext,
    services: &MutationServices,
) -> Result<MutationResponse, Error> {
    let context = &MutationContext::new(context, services)?;
    edit_text(context, &request.path, &request.encoding, |document| {
        lines::plan_replace_range(document, request.start_line, request.end_line, &request.new_lines)
    })
}

pub fn insert_at_line(
    request: InsertAtLine,
    context: &RequestContext,
    services: &MutationServices,
) -> Result<MutationResponse, Error> {
    let context = &MutationContext::new(context, services)?;
    edit_text(context, &request.path, &request.encoding, |document| {
        lines::plan_insert(document, request.line_number, &request.lines)
    })
}

/// Plans an edit of the file at `path`, and writes the result in the file's encoding.
fn edit_text<'r>(
    context: &MutationContext<'_>,
    path: &str,
    encoding: &str,
    plan: impl FnOnce(Document<'_>) -> Result<TextEdit<'r>, TextError>,
) -> Result<MutationResponse, Error> {
    let path = context.scope.check(path)?;
    let codec = Codec::from_label(encoding)?;
    if open_writable_file(&path)?.is_none() {
        let message = format!("{path} does not exist. Check `path`, or create the file with write_file.");
        return Err(Error::from_kind(ErrorKind::NotFound, message).with_missing_path(path));
    }
    let fingerprint = capture_fingerprint(&path)?;
    // The size is read after the fingerprint, like the content.
    let size_bytes = path.open_file()?.1.st_size as u64;
    let original = Rc::new(StoredContent::load(&path, size_bytes, &ContentCache::default())?);
    let edit = original.plan_edit(path.as_ref(), codec, Validation::ValidText, &context.cancel, plan)?;
    let message = format!("{} {path}.", edit.summary);
    let content = EditedContent::new(original.clone(), Some(Transform::Text(edit)));
    if content.equals(&original, path.as_ref(), &context.cancel)? {
        return Ok(describe_unchanged_file(&path).into());
    }
    let content = content.into_stream(path.as_ref(), &context.cancel);
    context
        .apply(Operation::Write(FileWrite::new(path, content, Expected::Unchanged(fingerprint), codec)).into(), message)
}

pub(super) fn describe_unchanged_file(path: &CheckedPath) -> String {
    format!("{path} already has this content, and was not changed.")
}
