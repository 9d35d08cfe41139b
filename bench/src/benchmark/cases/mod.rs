//! The list of benchmark cases.

mod analysis;
mod load;
mod mutations;
mod reads;
mod searches;
mod shells;

pub use self::searches::read_memory_mb;
use super::case::BenchmarkCase;
use super::workspace::{TreeSize, Workspace};
use crate::Result;

/// The input sizes at 1x.
#[derive(Clone, Copy)]
struct BaseSizes {
    lines: usize,
    files: usize,
    /// The multiplier for sizes that are neither lines nor files.
    scale: usize,
}

#[derive(Clone)]
enum TreeSource {
    Generated(TreeSize),
    UserProvided(String),
}

impl TreeSource {
    fn path(&self, workspace: &Workspace) -> Result<String> {
        match self {
            &Self::Generated(tree) => workspace.create_tree(tree),
            Self::UserProvided(path) => Ok(path.clone()),
        }
    }
}

fn small_tree(files: usize) -> TreeSize {
    TreeSize { files, functions: 8 }
}

pub fn build_all_cases(scale: usize, given_tree: Option<String>) -> Vec<BenchmarkCase> {
    let base_sizes = BaseSizes { lines: 2_000 * scale, files: 50 * scale, scale };
    let tree =
        given_tree.map_or(TreeSource::Generated(TreeSize { files: 1_300, functions: 64 }), TreeSource::UserProvided);
    [
        reads::build_cases(base_sizes, &tree),
        searches::build_cases(base_sizes, &tree),
        mutations::build_cases(base_sizes),
        shells::build_cases(base_sizes),
        analysis::build_cases(base_sizes, &tree),
        load::build_cases(&tree),
    ]
    .into_iter()
    .flatten()
    .collect()
}
