//! The one file filter: decides whether git ignores an entry. Runs on pool threads.
//!
//! An entry is ignored if `git ls-files -co --exclude-standard` lists neither it nor anything inside it. Beyond git:
//! - `.gitignore` files also apply outside a repository, from the workspace down.
//! - A nested repository is entered, with its own rules only.
//! - No outer rule applies inside an ignored directory, which is entered only if a request names it.
//! - A directory that a sparse index collapses counts as tracked, and the patterns decide on the files in it.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{OFlags, Stat};

use super::Scope;
use super::git::{MAX_IGNORE_FILE_BYTES, PatternList, Repository, SourceFiles};
use crate::error::{Error, IoContext};
use crate::fs::{EntryRef, ignore_unless_fd_exhausted};

pub const GIT_DIRECTORY_NAME: &str = ".git";
pub const GITIGNORE_NAME: &str = ".gitignore";

/// The rules for the entries of one directory.
#[derive(Clone, Default)]
pub struct IgnoreRules {
    repository: Option<Arc<Repository>>,
    /// The innermost `.gitignore` that applies.
    gitignore: Option<Arc<Gitignore>>,
    /// The directory's path from the outermost directory whose rules apply, with a slash after each component.
    prefix: Vec<u8>,
    /// Whether a pattern excludes this directory or a parent, so that only tracked entries count.
    is_excluded: bool,
}

struct Gitignore {
    patterns: PatternList,
    /// The length of [`IgnoreRules::prefix`] for the directory that contains this file.
    prefix_length: usize,
    outer: Option<Arc<Gitignore>>,
}

impl IgnoreRules {
    /// Loads the rules for the real path `directory`, and records in `source_files` every file that they depend on.
    pub(super) fn load(directory: &Path, scope: &Scope, source_files: &mut SourceFiles) -> Result<Self, Error> {
        let allowed_root = scope.allowed().iter().find(|root| directory.starts_with(root));
        let (mut rules, mut path) = (Self::default(), allowed_root.cloned().unwrap_or("/".into()));
        for ancestor in directory.ancestors() {
            if let Some(repository) = Repository::open(ancestor, scope.home(), source_files)? {
                (rules.repository, path) = (Some(Arc::new(repository)), ancestor.to_owned());
                break;
            }
        }
        let mut names = directory.iter().skip(path.iter().count());
        loop {
            let gitignore_path = path.join(GITIGNORE_NAME);
            // As in git, a `.gitignore` that is a symlink does not apply.
            if gitignore_path.is_symlink() {
                source_files.record(&gitignore_path);
            } else if let Some(content) = source_files.read(&gitignore_path, MAX_IGNORE_FILE_BYTES)? {
                rules.push_gitignore(&content);
            }
            let Some(name) = names.next() else { return Ok(rules) };
            rules = rules.inherit(name)?;
            path.push(name);
        }
    }

    /// Returns the rules for the subdirectory `name`, before its own files are applied.
    pub(super) fn inherit(&self, name: &OsStr) -> Result<Self, Error> {
        if self.is_ignored(name, true)? {
            return Ok(Self::default());
        }
        let mut prefix = self.build_path(name);
        let is_excluded = self.is_path_excluded(&prefix, true);
        prefix.push(b'/');
        Ok(Self { repository: self.repository.clone(), gitignore: self.gitignore.clone(), prefix, is_excluded })
    }

    /// If `directory` is the top level of a checkout, replaces the inherited rules with those of its repository.
    pub(super) fn apply_repository(
        &mut self,
        directory: &Path,
        scope: &Scope,
        source_files: &mut SourceFiles,
    ) -> Result<(), Error> {
        if let Some(repository) = Repository::open(directory, scope.home(), source_files)? {
            *self = Self { repository: Some(Arc::new(repository)), ..Self::default() };
        }
        Ok(())
    }

    /// Adds the patterns of the directory's own `.gitignore`. As in git, an unreadable one has no effect.
    pub(super) fn apply_gitignore(&mut self, entry: &EntryRef) -> Result<(), Error> {
        let read_content = || {
            let mut content = Vec::new();
            entry.open_file(OFlags::RDONLY)?.0.take(MAX_IGNORE_FILE_BYTES).read_to_end(&mut content)?;
            io::Result::Ok(content)
        };
        if let Some(content) = ignore_unless_fd_exhausted(read_content().with_path_context("read", entry.path()))? {
            self.push_gitignore(&content);
        }
        Ok(())
    }

    /// Whether the entry `name` of this directory is ignored. Fails only if no file descriptor is free.
    pub fn is_ignored(&self, name: &OsStr, is_directory: bool) -> Result<bool, Error> {
        if name == GIT_DIRECTORY_NAME {
            return Ok(true);
        }
        if self.repository.is_none() && self.gitignore.is_none() {
            return Ok(false);
        }
        let mut path = self.build_path(name);
        if !self.is_path_excluded(&path, is_directory) {
            return Ok(false);
        }
        let Some(repository) = &self.repository else { return Ok(true) };
        if is_directory {
            path.push(b'/');
        }
        Ok(!repository.load_index()?.is_some_and(|index| index.contains(&path)))
    }

    /// Whether git's index has the file `name` of this directory, with the size and mtime in `stat`.
    pub fn matches_git_index(&self, name: &OsStr, stat: &Stat) -> bool {
        let Some(repository) = &self.repository else { return false };
        matches!(repository.load_index(), Ok(Some(index)) if index.matches_stat(&self.build_path(name), stat))
    }

    /// Returns a sentence for the response if git's index was needed and is unreadable.
    pub fn get_warning(&self) -> Option<String> {
        let error = self.repository.as_ref()?.get_index_error()?;
        Some(format!("{error} Tracked files that match an ignore pattern were skipped."))
    }

    fn ignores_case(&self) -> bool {
        self.repository.as_ref().is_some_and(|repository| repository.ignores_case)
    }

    fn push_gitignore(&mut self, content: &[u8]) {
        let patterns = PatternList::parse(content, self.ignores_case());
        let outer = self.gitignore.take();
        self.gitignore = Some(Arc::new(Gitignore { patterns, prefix_length: self.prefix.len(), outer }));
    }

    fn build_path(&self, name: &OsStr) -> Vec<u8> {
        let mut path = [&self.prefix, name.as_bytes()].concat();
        if self.ignores_case() {
            path.make_ascii_lowercase();
        }
        path
    }

    /// Whether the patterns exclude `path`, whether or not it is tracked.
    fn is_path_excluded(&self, path: &[u8], is_directory: bool) -> bool {
        if self.is_excluded {
            return true;
        }
        let name = &path[self.prefix.len()..];
        for gitignore in std::iter::successors(self.gitignore.as_ref(), |gitignore| gitignore.outer.as_ref()) {
            let relative_path = &path[gitignore.prefix_length..];
            if let Some(is_excluded) = gitignore.patterns.find_exclusion(relative_path, name, is_directory) {
                return is_excluded;
            }
        }
        let Some(repository) = &self.repository else { return false };
        repository.exclude_lists.iter().find_map(|list| list.find_exclusion(path, name, is_directory)) == Some(true)
    }
}
