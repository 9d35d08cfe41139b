//! Finds the files that may define a name, where neither an import nor a file name says which. It reads the files
//! without parsing them. Runs on the thread that serves the request.

use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64;

use crate::analysis::project::{Project, get_path_distance, get_path_window};

pub struct DefinedNameIndex {
    files: Vec<PathBuf>,
    /// Sorted pairs of a name's hash and an index into `files`.
    entries: Vec<(u32, u32)>,
}

fn hash_name(name: &str) -> u32 {
    xxh3_64(name.as_bytes()) as u32
}

impl DefinedNameIndex {
    /// Indexes each word of `files`, which must be in path order, that follows a keyword. `is_keyword` receives the
    /// last and the second last word before it.
    pub fn build(project: &Project, files: Vec<PathBuf>, is_keyword: fn(&str, &str) -> bool) -> Self {
        let is_separator =
            |character: char| character.is_ascii() && !character.is_ascii_alphanumeric() && character != '_';
        let mut entries = Vec::new();
        for (file_index, file) in (0..).zip(&files) {
            let text = project.read_text(file).unwrap_or_default();
            let (mut last, mut second_last) = ("", "");
            for word in text.split(is_separator).filter(|word| !word.is_empty()) {
                if is_keyword(last, second_last) {
                    entries.push((hash_name(word), file_index));
                }
                second_last = std::mem::replace(&mut last, word);
            }
        }
        entries.sort_unstable();
        entries.dedup();
        Self { files, entries }
    }

    /// Returns the files in which `name` may follow a keyword, nearest to `from` first.
    pub fn find_files(&self, name: &str, from: &Path) -> Vec<&Path> {
        let hash = hash_name(name);
        let start = self.entries.partition_point(|entry| entry.0 < hash);
        let end = self.entries.partition_point(|entry| entry.0 <= hash);
        let get_file = |entry: &(u32, u32)| self.files[entry.1 as usize].as_path();
        let matches: Vec<_> = self.entries[start..end].iter().map(get_file).collect();
        let mut files = get_path_window(&matches, |file| file, from).to_vec();
        files.sort_by_cached_key(|file| get_path_distance(file, from));
        files
    }
}
