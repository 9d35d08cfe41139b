//! File system primitives: descriptor-relative paths and the tree walk. They apply no policy, and run on pool threads.

pub mod atomic_write;
pub mod attributes;
pub mod canonicalize;
pub mod change_stamp;
pub mod content;
pub mod copy;
pub mod entry;
mod fd_exhaustion;
mod fingerprint;
pub mod stored_path;
pub mod tree;
pub mod walk;
pub mod write;

pub use entry::{Dir, EntryCache, EntryRef, get_file_type, is_directory, is_regular_file, is_same_file};
pub use fd_exhaustion::ignore_unless_fd_exhausted;
pub use fingerprint::Fingerprint;
