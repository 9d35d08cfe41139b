//! The handlers of `mkdir`, `delete_path`, `move_path` and `copy_path`. They run on the mutation thread.

use rustix::fs::FileType;

use super::{Expected, MutationContext, MutationServices, Operation, Transfer};
use crate::bail;
use crate::error::{Error, ErrorKind};
use crate::fs::{get_file_type, is_directory};
use crate::protocol::changes::{CopyPath, DeletePath, Mkdir, MovePath, MutationResponse};
use crate::protocol::handshake::ScopeMode;
use crate::workspace::{CheckedPath, RequestContext, explain_missing_path};

pub fn mkdir(request: Mkdir, context: &RequestContext, services: &MutationServices) -> Result<MutationResponse, Error> {
    let context = MutationContext::new(context, services)?;
    let path = context.scope.check(&request.path)?;
    match path.stat()? {
        Some(stat) if !is_directory(&stat) => bail!(Conflict, "{path} exists, and is not a directory."),
        Some(_) if request.exist_ok => return Ok(format!("Directory {path} already exists.").into()),
        Some(_) => bail!(Conflict, "Directory {path} already exists. Set `exist_ok` to accept that."),
        None => {}
    }
    let message = format!("Created directory {path}.");
    context.apply(Operation::CreateDirectory { path, make_parents: request.parents, saved: None }.into(), message)
}

pub fn delete_path(
    request: DeletePath,
    context: &RequestContext,
    services: &MutationServices,
) -> Result<MutationResponse, Error> {
    let context = MutationContext::new(context, services)?;
    let path = context.scope.check_unfollowed(&request.path)?;
    context.scope.check_removable(&path)?;
    match path.stat()? {
        Some(stat) if is_directory(&stat) && !request.recursive => {
            bail!("{path} is a directory. Set `recursive` to delete it with all its entries.")
        }
        Some(_) => {}
        None if request.missing_ok => {
            let mut response = MutationResponse::from(format!("{path} does not exist, so nothing was deleted."));
            if let Some(hint) = explain_missing_path(context.scope, path.as_ref()) {
                response.add_notice(hint);
            }
            return Ok(response);
        }
        None => {
            let message = format!("{path} does not exist. Set `missing_ok` to accept that.");
            return Err(Error::from_kind(ErrorKind::NotFound, message).with_missing_path(&path));
        }
    }
    let message = format!("Deleted {path}.");
    context.apply(Operation::Delete { path, expected: Expected::Any }.into(), message)
}

pub fn move_path(
    request: MovePath,
    context: &RequestContext,
    services: &MutationServices,
) -> Result<MutationResponse, Error> {
    let context = MutationContext::new(context, services)?;
    let source = context.scope.check_unfollowed(&request.src_path)?;
    let target = context.scope.check_unfollowed(&request.dst_path)?;
    let message = format!("Moved {source} to {target}.");
    let transfer = Transfer { source, target, overwrite: request.overwrite, make_parents: request.make_parents };
    context.apply(Operation::Move(transfer).into(), message)
}

pub fn copy_path(
    request: CopyPath,
    context: &RequestContext,
    services: &MutationServices,
) -> Result<MutationResponse, Error> {
    let context = MutationContext::new(context, services)?;
    let scope = context.scope;
    let source = match (request.follow_symlinks, scope.mode()) {
        (true, ScopeMode::Restricted) => {
            bail!(
                OutOfScope,
                "`follow_symlinks` is rejected in restricted scope. Copy the symlink's target by its path."
            )
        }
        (true, ScopeMode::Full) => scope.check(&request.src_path)?,
        (false, _) => scope.check_readable_unfollowed(&request.src_path)?,
    };
    let source_type = find_file_type(&source)?;
    if !request.recursive && source_type == Some(FileType::Directory) {
        bail!("{source} is a directory. Set `recursive` to copy it.");
    }
    let mut target = scope.check_unfollowed(&request.dst_path)?;
    // Like any other write of a file's content, the copy follows a symlink.
    if request.overwrite
        && source_type == Some(FileType::RegularFile)
        && find_file_type(&target)? == Some(FileType::Symlink)
    {
        target = scope.check(&request.dst_path)?;
    }
    let message = format!("Copied {source} to {target}.");
    let transfer = Transfer { source, target, overwrite: request.overwrite, make_parents: request.make_parents };
    context.apply(Operation::Copy { transfer, follows_symlinks: request.follow_symlinks }.into(), message)
}

fn find_file_type(path: &CheckedPath) -> Result<Option<FileType>, Error> {
    Ok(path.stat()?.as_ref().map(get_file_type))
}
