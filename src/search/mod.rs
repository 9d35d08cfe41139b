//! Finds lines and files: `read_file` in `grep` mode, `search_in_file`, `search_in_files` and `find_files`.
//! Runs on pool threads.

mod backtracking;
mod block_search;
mod counters;
mod file;
mod find;
mod index;
mod inner_literal;
pub mod lines;
mod pattern;
mod selection;
mod selector;
mod summaries;
mod symlink;
mod translate;
mod tree;

pub use file::{grep, search_in_file};
pub use find::find_files;
pub use index::SearchIndex;
#[cfg(fuzzing)]
pub use index::fuzzing::is_block_selected;
#[cfg(feature = "analysis-core")]
pub use index::{GramQuery, IndexedFile, IndexedWalk};
pub use pattern::Pattern;
#[cfg(fuzzing)]
pub use translate::translate_regex;
pub use tree::search_in_files;
