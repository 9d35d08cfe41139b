//! The requests that change files, and the one path by which they do. Everything runs on the mutation thread.
//!
//! A handler describes its change as a [`ChangePlan`]. [`MutationContext::apply`] checks and stages the plan, lets each
//! [`ChangeObserver`] prepare, and applies it as a transaction: completely or not at all, also if the process is killed.

mod checks;
mod chunked;
mod content;
mod context;
mod edited_content;
mod in_place;
mod journal;
mod observer;
mod patch;
mod paths;
mod plan;
mod resolve;
mod staging;
mod step;
mod text_edits;
mod text_writes;
mod transaction;

pub use checks::capture_fingerprint;
use checks::{check_writable, open_writable_file};
pub use chunked::{ChunkedWrites, file_write_abort, file_write_chunk, file_write_finish, file_write_start};
use content::write_content;
pub use context::{MutationContext, MutationServices};
pub use journal::recover_interrupted_changes;
pub use observer::{ChangeObserver, Effect, PlannedChange, RequestObserver};
pub use patch::{apply_patch, apply_unified_diff};
pub use paths::{copy_path, delete_path, mkdir, move_path};
pub use plan::{AttributeSource, ChangePlan, Content, Expected, FileWrite, Operation, SavedAttributes, Transfer};
pub use text_edits::{insert_at_line, replace_in_file, replace_line_range};
pub use text_writes::{append_file, write_file};
pub use transaction::is_temporary_name;
