//! Readers of git's files: ignore patterns, configuration and the index. They need no `git` program, never write, and
//! run on pool threads.

mod config;
mod index;
mod patterns;
pub mod protection;
mod repository;
pub mod settings;
mod source_files;
mod wildcard;

#[cfg(fuzzing)]
pub use index::GitIndex;
pub use patterns::{MAX_IGNORE_FILE_BYTES, PatternList};
pub use repository::Repository;
pub use source_files::SourceFiles;
