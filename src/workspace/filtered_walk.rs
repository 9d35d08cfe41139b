//! A [`Walk`] that knows which entries git ignores. Runs on pool threads.

use std::sync::Arc;

use super::git::SourceFiles;
use super::ignore_rules::{GIT_DIRECTORY_NAME, GITIGNORE_NAME};
use super::{CheckedPath, IgnoreRules, Scope};
use crate::error::{Error, IoContext};
use crate::fs::Dir;
use crate::fs::walk::{Walk, WalkEntry};

/// Yields every entry, in the order of [`Walk`]. The caller decides what to do with the ignored ones.
pub struct FilteredWalk {
    walk: Walk,
    scope: &'static Scope,
    /// The open directories and their rules, outermost first. Empty if nothing is ignored.
    levels: Vec<(Arc<Dir>, IgnoreRules)>,
    warning: Option<String>,
    /// The root is outside the allowed directories, and requests may read only part of it.
    has_denied_entries: bool,
}

pub struct FilteredEntry {
    pub entry: WalkEntry,
    pub is_ignored: bool,
}

impl FilteredWalk {
    /// Unless `respects_gitignore`, no entry is ignored and no rule is read.
    pub fn new(root: &CheckedPath, scope: &'static Scope, respects_gitignore: bool) -> Result<Self, Error> {
        Self::from_directory(root.open_directory()?, scope, respects_gitignore, None)
    }

    /// `inherited_rules` saves reading the rules of the directories above `root`.
    pub(super) fn from_directory(
        root: Arc<Dir>,
        scope: &'static Scope,
        respects_gitignore: bool,
        inherited_rules: Option<IgnoreRules>,
    ) -> Result<Self, Error> {
        let walk = Walk::new(root.clone()).with_path_context("list", root.path())?;
        let has_denied_entries = !scope.is_tree_readable(root.path());
        let mut filtered_walk = Self { walk, scope, levels: Vec::new(), warning: None, has_denied_entries };
        if let Some(rules) = inherited_rules {
            filtered_walk.push_level(&root, rules)?;
        } else if respects_gitignore {
            let rules = IgnoreRules::load(root.path(), scope, &mut SourceFiles::default())?;
            filtered_walk.levels.push((root, rules));
        }
        Ok(filtered_walk)
    }

    /// Returns the next entry. Fails only if no file descriptor is free.
    pub fn next_entry(&mut self) -> Result<Option<FilteredEntry>, Error> {
        let entry = loop {
            let Some(entry) = self.walk.try_next()? else { return Ok(None) };
            if !self.has_denied_entries || self.scope.is_listable(&entry.entry.path()) {
                break entry;
            }
        };
        if self.levels.is_empty() {
            return Ok(Some(FilteredEntry { entry, is_ignored: false }));
        }
        let directory = entry.entry.directory();
        if !self.levels.get(entry.depth).is_some_and(|(known, _)| Arc::ptr_eq(known, directory)) {
            self.levels.truncate(entry.depth);
            let inherited = self.levels[entry.depth - 1].1.inherit(directory.path().file_name().unwrap_or_default())?;
            self.push_level(directory, inherited)?;
        }
        self.levels.truncate(entry.depth + 1);
        let rules = &self.levels[entry.depth].1;
        let is_ignored = rules.is_ignored(entry.entry.name(), entry.is_directory())?;
        if is_ignored && self.warning.is_none() {
            self.warning = rules.get_warning();
        }
        Ok(Some(FilteredEntry { entry, is_ignored }))
    }

    /// See [`Walk::enter`].
    pub fn enter(&mut self, directory: &WalkEntry) -> Result<(), Error> {
        match self.walk.enter(directory) {
            Ok(_) => Ok(()),
            Err(error) => Err(error).with_path_context("list", directory.entry.path()),
        }
    }

    /// See [`Walk::enter_later`].
    pub fn enter_later(&mut self, directory: WalkEntry) {
        self.walk.enter_later(directory);
    }

    /// See [`IgnoreRules::get_warning`].
    pub fn take_warning(&mut self) -> Option<String> {
        self.warning.take()
    }

    /// Adds the rules of `directory`, which the walk has just entered.
    fn push_level(&mut self, directory: &Arc<Dir>, mut rules: IgnoreRules) -> Result<(), Error> {
        if self.walk.current_directory_contains(GIT_DIRECTORY_NAME) {
            rules.apply_repository(directory.path(), self.scope, &mut SourceFiles::default())?;
        }
        if self.walk.current_directory_contains(GITIGNORE_NAME) {
            rules.apply_gitignore(&directory.entry(GITIGNORE_NAME))?;
        }
        self.levels.push((directory.clone(), rules));
        Ok(())
    }
}
