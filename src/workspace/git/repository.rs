//! The state of one git checkout that its ignore rules depend on. Runs on pool threads.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustix::fs::FileType;

use super::config::Config;
use super::index::GitIndex;
use super::source_files::open_regular_file;
use super::{MAX_IGNORE_FILE_BYTES, PatternList, SourceFiles};
use crate::error::{Error, ErrorKind, IoContext};
use crate::util::home::Home;

const MAX_POINTER_FILE_BYTES: u64 = 8 << 10;

/// A main worktree, a linked worktree or a submodule.
pub struct Repository {
    pub ignores_case: bool,
    /// `info/exclude`, then the global ignore file: in order of precedence.
    pub exclude_lists: Vec<PatternList>,
    git_directory: PathBuf,
    hash_bytes: usize,
    /// Read on first use, since it matters only for a path that a pattern excludes.
    index: OnceLock<Result<GitIndex, Error>>,
}

impl Repository {
    /// Returns `None` unless `directory` is the top level of a checkout.
    pub fn open(directory: &Path, home: &Home, source_files: &mut SourceFiles) -> Result<Option<Self>, Error> {
        let dot_git = directory.join(".git");
        let git_directory = match source_files.record(&dot_git) {
            Some(FileType::Directory) => Some(dot_git),
            Some(_) => read_pointer_file(&dot_git, b"gitdir: ", source_files)?,
            None => None,
        };
        let Some(git_directory) = git_directory else { return Ok(None) };
        if source_files.record(&git_directory.join("HEAD")).is_none() {
            return Ok(None);
        }
        source_files.record(&git_directory.join("index"));
        let common_directory = read_pointer_file(&git_directory.join("commondir"), b"", source_files)?;
        let common_directory = common_directory.as_ref().unwrap_or(&git_directory);
        let config = Config::load(&git_directory, common_directory, home, source_files)?;

        let mut exclude_lists = Vec::new();
        let global_ignore_file = config.excludes_file.map(|path| directory.join(path));
        for path in [common_directory.join("info/exclude")].into_iter().chain(global_ignore_file) {
            if let Some(content) = source_files.read(&path, MAX_IGNORE_FILE_BYTES)? {
                exclude_lists.push(PatternList::parse(&content, config.ignores_case));
            }
        }
        let hash_bytes = if config.uses_sha256 { 32 } else { 20 };
        let ignores_case = config.ignores_case;
        Ok(Some(Self { ignores_case, exclude_lists, git_directory, hash_bytes, index: OnceLock::new() }))
    }

    /// Returns `None` if the index is unreadable; [`Repository::get_index_error`] then has the cause. Fails only if no
    /// file descriptor is free.
    pub fn load_index(&self) -> Result<Option<&GitIndex>, Error> {
        if let Some(result) = self.index.get() {
            return Ok(result.as_ref().ok());
        }
        match self.read_index().with_path_context("read", self.git_directory.join("index")) {
            Err(error) if error.kind == ErrorKind::FdExhausted => Err(error),
            result => Ok(self.index.get_or_init(|| result).as_ref().ok()),
        }
    }

    pub fn get_index_error(&self) -> Option<&Error> {
        self.index.get()?.as_ref().err()
    }

    fn read_index(&self) -> io::Result<GitIndex> {
        let open_index = |name: &str| -> io::Result<(BufReader<File>, u64)> {
            let file = open_regular_file(&self.git_directory.join(name))?;
            let size = file.metadata()?.len();
            Ok((BufReader::with_capacity(64 << 10, file), size))
        };
        match open_index("index") {
            // A new repository has no index until the first `git add`.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(GitIndex::default()),
            opened => GitIndex::parse(opened?, self.hash_bytes, self.ignores_case, open_index),
        }
    }
}

/// Reads a file that consists of `prefix` and the path of a directory, which may be relative to the file's directory.
fn read_pointer_file(path: &Path, prefix: &[u8], source_files: &mut SourceFiles) -> Result<Option<PathBuf>, Error> {
    let Some(content) = source_files.read(path, MAX_POINTER_FILE_BYTES)? else { return Ok(None) };
    let Some(target) = content.strip_prefix(prefix) else { return Ok(None) };
    let target = path.parent().unwrap_or(path).join(OsStr::from_bytes(target.trim_ascii_end()));
    Ok(Some(target.canonicalize().unwrap_or(target)))
}
