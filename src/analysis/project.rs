//! The directories and files of the analyzed project, as one request sees them. Used on the thread that serves it.
//!
//! Everything is read through the scope on first use, and cached until the request ends. A directory outside the scope
//! appears empty.

use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell};
use std::ffi::{OsStr, OsString};
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use rustix::fs::FileType;

use super::facts::{Declarations, Facts};
use super::source::Source;
use super::walk::SourceWalk;
use crate::analysis::context::AnalysisContext;
use crate::error::{Error, ErrorKind, IoContext};
use crate::fs::get_file_type;
use crate::fs::walk::DirectoryListing;
use crate::util::memory::Reservation;
use crate::workspace::CheckedPath;

/// An estimate for one name in a table.
const BYTES_PER_ENTRY: usize = 80;

/// Returns the facts of a file. It is a parameter because parsing depends on the languages, which depend on this module.
pub type FactLoader = fn(&AnalysisContext, &CheckedPath) -> Result<Arc<Facts>, Error>;

pub struct Project {
    load_facts: FactLoader,
    context: AnalysisContext,
    root: CheckedPath,
    /// The highest directory in which a search path is guessed.
    search_ceiling: PathBuf,
    /// The first is `/`.
    directories: RefCell<Vec<Rc<DirectoryData>>>,
    files_by_name: OnceCell<HashMap<OsString, Vec<PathBuf>>>,
    declarations: RefCell<HashMap<PathBuf, Option<Arc<Declarations>>>>,
    /// The first error that makes the request's result unreliable.
    error: RefCell<Option<Error>>,
    charged_bytes: Cell<usize>,
    reservation: RefCell<Reservation>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DirectoryId(usize);

#[derive(Default)]
struct DirectoryData {
    path: PathBuf,
    parent: Option<DirectoryId>,
    subdirectories: RefCell<HashMap<OsString, DirectoryId>>,
    entries: OnceCell<HashMap<OsString, FileType>>,
    memos: RefCell<Vec<Rc<dyn Any>>>,
}

impl Project {
    pub fn new(context: &AnalysisContext, root: &CheckedPath, load_facts: FactLoader) -> Self {
        Self {
            load_facts,
            context: context.clone(),
            root: root.clone(),
            search_ceiling: find_allowed_directory(context, root.as_ref()).unwrap_or(root.as_ref()).to_owned(),
            directories: RefCell::new(vec![Rc::new(DirectoryData { path: "/".into(), ..DirectoryData::default() })]),
            files_by_name: OnceCell::new(),
            declarations: RefCell::default(),
            error: RefCell::default(),
            charged_bytes: Cell::new(0),
            reservation: RefCell::default(),
        }
    }

    /// Returns the root for a request that has none: the allowed directory that contains `file`, or else its parent.
    pub fn find_root(context: &AnalysisContext, file: &CheckedPath) -> CheckedPath {
        let root = find_allowed_directory(context, file.as_ref()).or(file.as_ref().parent());
        root.and_then(|root| context.scope.check_readable(root).ok()).unwrap_or_else(|| file.clone())
    }

    /// Fails if the request is cancelled or past its deadline, or if a lookup has lacked memory or a file descriptor.
    pub fn check(&self) -> Result<(), Error> {
        self.context.check_deadline()?;
        self.error.take().map_or(Ok(()), Err)
    }

    /// Charges `size_bytes`, which stay allocated until the request ends, to the memory budget.
    pub fn charge_memory(&self, size_bytes: usize) {
        self.charged_bytes.update(|charged_bytes| charged_bytes + size_bytes);
        let (mut reservation, total_bytes) = (self.reservation.borrow_mut(), self.charged_bytes.get());
        while !reservation.try_resize(total_bytes) && self.context.fact_cache.evict_half() {}
        if let Err(error) = reservation.resize(total_bytes, "Resolving the imports below `root_path`") {
            self.error.replace(Some(error));
        }
    }

    /// Treats a failure as a missing file, and records it for [`Project::check`] if the file may well exist.
    fn record_error<T>(&self, result: Result<T, Error>) -> Option<T> {
        match result {
            Err(error) if error.kind == ErrorKind::FdExhausted => {
                self.error.replace(Some(error));
                None
            }
            result => result.ok(),
        }
    }

    pub fn get_directory(&self, path: &Path) -> Directory<'_> {
        let names = path.components().filter(|part| matches!(part, Component::Normal(_)));
        names.fold(self.get_directory_by_id(DirectoryId(0)), |directory, name| directory.get_child(name.as_os_str()))
    }

    pub fn get_parent_directory(&self, file: &Path) -> Directory<'_> {
        self.get_directory(file.parent().unwrap_or(file))
    }

    pub fn get_directory_by_id(&self, id: DirectoryId) -> Directory<'_> {
        Directory { project: self, id, data: self.directories.borrow()[id.0].clone() }
    }

    pub fn root(&self) -> Directory<'_> {
        self.get_directory(self.root.as_ref())
    }

    fn get_files_by_name(&self) -> &HashMap<OsString, Vec<PathBuf>> {
        self.files_by_name.get_or_init(|| self.record_error(self.index_files()).unwrap_or_default())
    }

    /// Returns the files below the root that are called `name`, in path order.
    pub fn find_files_by_name(&self, name: impl AsRef<OsStr>) -> &[PathBuf] {
        self.get_files_by_name().get(name.as_ref()).map_or(&[], Vec::as_slice)
    }

    /// Returns the files below the root that have one of `extensions`, in path order.
    pub fn list_files_by_extension(&self, extensions: &[&str]) -> Vec<PathBuf> {
        let is_match = |file: &&PathBuf| {
            file.extension().is_some_and(|own| extensions.iter().any(|extension| own.eq_ignore_ascii_case(extension)))
        };
        let mut files: Vec<_> = self.get_files_by_name().values().flatten().filter(is_match).cloned().collect();
        self.charge_memory(files.iter().map(|file| file.as_os_str().len() + BYTES_PER_ENTRY).sum());
        files.sort();
        files
    }

    /// Returns `None` if `file` cannot be read, or the request has failed.
    pub fn read_text(&self, file: &Path) -> Option<String> {
        self.context.check_deadline().ok()?;
        let source = self.record_error(self.context.scope.check_readable(file).and_then(|file| Source::open(&file)))?;
        Some(source.decode().ok()?.into_owned())
    }

    fn index_files(&self) -> Result<HashMap<OsString, Vec<PathBuf>>, Error> {
        let mut walk = SourceWalk::new(&self.context, &self.root, None)?;
        let mut by_name = HashMap::<_, Vec<_>>::default();
        while walk.advance()? && self.error.borrow().is_none() {
            self.context.check_deadline()?;
            if matches!(walk.kind(), FileType::RegularFile | FileType::Symlink) {
                let path = walk.absolute_path();
                self.charge_memory(path.as_os_str().len() + 2 * BYTES_PER_ENTRY);
                by_name.entry(walk.name().to_owned()).or_insert_with(|| Vec::with_capacity(1)).push(path);
            }
        }
        Ok(by_name)
    }

    /// Returns the file nearest to `from` whose path ends in `suffix` and that `predicate` accepts.
    pub fn find_nearest_by_suffix(
        &self,
        suffix: &str,
        from: &Path,
        predicate: impl Fn(&Path) -> bool,
    ) -> Option<PathBuf> {
        let suffix = Path::new(suffix);
        let candidates = self.find_files_by_name(suffix.file_name()?);
        find_nearest(candidates, PathBuf::as_path, from, |path| path.ends_with(suffix) && predicate(path)).cloned()
    }

    pub fn load_declarations(&self, file: &Path) -> Option<Arc<Declarations>> {
        if let Some(cached) = self.declarations.borrow().get(file) {
            return cached.clone();
        }
        self.context.check_deadline().ok()?;
        let facts = self.context.scope.check_readable(file).and_then(|file| (self.load_facts)(&self.context, &file));
        self.charge_memory(file.as_os_str().len() + BYTES_PER_ENTRY);
        let declarations = self.record_error(facts).map(|facts| facts.declarations.clone());
        self.declarations.borrow_mut().insert(file.to_owned(), declarations.clone());
        declarations
    }

    /// Caches the declarations of a file that the request has read already.
    pub fn insert_declarations(&self, file: &Path, declarations: &Arc<Declarations>) {
        self.declarations.borrow_mut().insert(file.to_owned(), Some(declarations.clone()));
    }
}

fn find_allowed_directory<'c>(context: &'c AnalysisContext, path: &Path) -> Option<&'c Path> {
    context.scope.allowed().iter().map(PathBuf::as_path).find(|directory| path.starts_with(directory))
}

/// Returns the element of `items` nearest to `from` that `predicate` accepts, within [`get_path_window`].
pub fn find_nearest<'a, T>(
    items: &'a [T],
    get_path: impl Fn(&T) -> &Path,
    from: &Path,
    predicate: impl Fn(&T) -> bool,
) -> Option<&'a T> {
    let window = get_path_window(items, &get_path, from);
    window.iter().filter(|item| predicate(item)).min_by_key(|item| get_path_distance(get_path(item), from))
}

/// Returns the elements of `items`, which must be in path order, that are within a fixed distance of `center`.
pub fn get_path_window<'a, T>(items: &'a [T], get_path: impl Fn(&T) -> &Path, center: &Path) -> &'a [T] {
    const WINDOW_RADIUS: usize = 128;
    let middle = items.partition_point(|item| get_path(item) < center);
    &items[middle.saturating_sub(WINDOW_RADIUS)..items.len().min(middle + WINDOW_RADIUS)]
}

/// Returns the number of steps up from `from`, and then down, that lead to `path`.
pub fn get_path_distance(path: &Path, from: &Path) -> (usize, usize) {
    let common_length = path.iter().zip(from).take_while(|(left, right)| left == right).count();
    (from.iter().count() - common_length, path.iter().count() - common_length)
}

#[derive(Clone)]
pub struct Directory<'p> {
    pub project: &'p Project,
    pub id: DirectoryId,
    data: Rc<DirectoryData>,
}

impl<'p> Directory<'p> {
    pub fn path(&self) -> &Path {
        &self.data.path
    }

    pub fn name(&self) -> &str {
        self.path().file_name().and_then(OsStr::to_str).unwrap_or_default()
    }

    pub fn parent(&self) -> Option<Self> {
        self.data.parent.map(|id| self.project.get_directory_by_id(id))
    }

    /// This directory and its ancestors.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<'p> {
        std::iter::successors(Some(self.clone()), Self::parent)
    }

    /// This directory and its ancestors within the project.
    pub fn ancestors_in_project(&self) -> impl Iterator<Item = Self> + use<'p> {
        let ancestors = self
            .ancestors()
            .skip(1)
            .take_while(|directory| directory.path().starts_with(&directory.project.search_ceiling));
        std::iter::once(self.clone()).chain(ancestors)
    }

    fn get_child(&self, name: &OsStr) -> Self {
        let cached = self.data.subdirectories.borrow().get(name).copied();
        self.project.get_directory_by_id(cached.unwrap_or_else(|| {
            let mut directories = self.project.directories.borrow_mut();
            let id = DirectoryId(directories.len());
            let path = self.path().join(name);
            directories.push(Rc::new(DirectoryData { path, parent: Some(self.id), ..DirectoryData::default() }));
            self.data.subdirectories.borrow_mut().insert(name.to_owned(), id);
            id
        }))
    }

    fn entries(&self) -> &HashMap<OsString, FileType> {
        self.data.entries.get_or_init(|| self.project.record_error(self.read_entries()).unwrap_or_default())
    }

    fn read_entries(&self) -> Result<HashMap<OsString, FileType>, Error> {
        let directory = self.project.context.scope.check_readable(self.path())?.open_directory()?;
        let mut entries = HashMap::default();
        for (name, mut kind) in DirectoryListing::read(&directory).with_path_context("list", self.path())?.iter() {
            // Some file systems report no type in a listing.
            if kind == FileType::Unknown
                && let Ok(stat) = directory.entry(name).stat()
            {
                kind = get_file_type(&stat);
            }
            entries.insert(name.to_owned(), kind);
        }
        self.project.charge_memory(entries.len() * BYTES_PER_ENTRY);
        Ok(entries)
    }

    /// Returns the target of the symlink `name`, if it has `expected_type` and is within the scope.
    fn resolve_symlink(&self, name: &str, expected_type: FileType) -> Option<PathBuf> {
        let target = self.project.record_error(self.project.context.scope.check_readable(self.path().join(name)))?;
        (get_file_type(&self.project.record_error(target.stat())??) == expected_type)
            .then(|| target.as_ref().to_owned())
    }

    /// Returns the directory at a relative path such as `../a/b`.
    pub fn find_directory(&self, relative: &str) -> Option<Self> {
        relative.split('/').try_fold(self.clone(), |directory, name| match name {
            "" | "." => Some(directory),
            ".." => directory.parent(),
            _ => match directory.entries().get(OsStr::new(name))? {
                FileType::Directory => Some(directory.get_child(name.as_ref())),
                FileType::Symlink => {
                    Some(self.project.get_directory(&directory.resolve_symlink(name, FileType::Directory)?))
                }
                _ => None,
            },
        })
    }

    /// Returns the regular file at a relative path.
    pub fn find_file(&self, relative: &str) -> Option<PathBuf> {
        if let Some((directory, name)) = relative.rsplit_once('/') {
            return self.find_directory(directory)?.find_file(name);
        }
        match self.entries().get(OsStr::new(relative))? {
            FileType::RegularFile => Some(self.path().join(relative)),
            FileType::Symlink => self.resolve_symlink(relative, FileType::RegularFile),
            _ => None,
        }
    }

    /// Returns the first existing file whose relative path is `stem` followed by one of `suffixes`.
    pub fn find_file_with_suffix(&self, stem: &str, suffixes: &[&str]) -> Option<PathBuf> {
        suffixes.iter().find_map(|suffix| self.find_file(&[stem, suffix].concat()))
    }

    /// Returns the files whose names end in `suffix`, sorted.
    pub fn list_files_with_suffix(&self, suffix: &str) -> Vec<PathBuf> {
        let names = self.entries().keys().filter_map(|name| name.to_str());
        let mut files: Vec<_> =
            names.filter(|name| name.ends_with(suffix)).filter_map(|name| self.find_file(name)).collect();
        files.sort();
        files
    }

    /// Returns the text of a manifest.
    pub fn read_text(&self, relative: &str) -> Option<String> {
        self.project.read_text(&self.find_file(relative)?)
    }

    /// Calls `compute` once for this directory. The type `T` is the cache key.
    pub fn memoize<T: 'static>(&self, compute: impl FnOnce() -> T) -> Rc<T> {
        let cached = self.data.memos.borrow().iter().find_map(|memo| memo.clone().downcast().ok());
        cached.unwrap_or_else(|| {
            let memo = Rc::new(compute());
            self.data.memos.borrow_mut().push(memo.clone());
            memo
        })
    }
}
