//! The hooks and settings that the user has put in each repository. Reverts what commands add to them, and keeps the
//! displaced files. Runs under the lock of the git guard.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{Mode, OFlags};

use super::change_detector::{ChangeDetector, FileId, get_file_id};
use super::policy::{Access, FilesystemPolicy};
use crate::sys::open_real_path;
use crate::sys::procfs::get_fd_path;
use crate::util::ids::{encode_hex, random_bytes};
use crate::workspace::Scope;
use crate::workspace::git::protection::{CONFIG_NAMES, GitLayout, is_hook_name, is_protection_lifted, read_file};
use crate::workspace::git::settings::{Setting, parse_settings};

/// Beyond this number of recorded files, those that no longer exist are forgotten.
const MAX_FILE_COUNT: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Author {
    User,
    Command,
}

#[derive(Clone, PartialEq)]
enum Content {
    File {
        bytes: Vec<u8>,
        mode: u32,
    },
    Symlink(PathBuf),
    /// Too large, unreadable or not a regular file. It cannot be restored.
    Opaque {
        id: FileId,
        ctime: (i64, i64),
    },
}

#[derive(Default)]
pub struct GitSnapshot {
    /// The approved content by real path. It outlives its repository, which a command can move away and back.
    files: BTreeMap<PathBuf, Content>,
    /// The creation time and identity of each `hooks` directory, which distinguish it from that of a new repository.
    hook_directories: BTreeMap<PathBuf, (Option<SystemTime>, u64)>,
    /// The hook directories that have been mounted read-only since before the previous check.
    pub read_only_directories: BTreeMap<PathBuf, Option<FileId>>,
}

/// One check of one checkout.
struct Check<'a> {
    snapshot: &'a mut GitSnapshot,
    scope: &'a Scope,
    policy: &'a FilesystemPolicy,
    /// Receives the displaced files.
    git_directory: PathBuf,
    author: Author,
    /// A new checkout can be a moved or copied one, so it may contain whatever is approved in another.
    is_new: bool,
    sources: ChangeDetector,
    notices: Vec<String>,
}

impl GitSnapshot {
    /// Approves the user's changes, or reverts those of commands. Returns a detector of further changes, and notices.
    pub fn check_checkout(
        &mut self,
        scope: &Scope,
        policy: &FilesystemPolicy,
        checkout: &Path,
        author: Author,
        is_new: bool,
    ) -> (ChangeDetector, Vec<String>) {
        if self.files.len() > MAX_FILE_COUNT {
            self.files.retain(|path, _| fs::symlink_metadata(path).is_ok());
            self.hook_directories.retain(|path, _| path.exists());
        }
        let mut sources = ChangeDetector::default();
        sources.watch_content(&checkout.join(".git"));
        let Some(layout) = GitLayout::open(checkout) else {
            // `.git` points to a directory that can appear at any time.
            sources.invalidate();
            return (sources, Vec::new());
        };
        let git_directory = layout.git_directory.clone();
        let mut check =
            Check { snapshot: self, scope, policy, git_directory, author, is_new, sources, notices: Vec::new() };
        check.check_repository(&layout);
        (check.sources, check.notices)
    }
}

impl Check<'_> {
    fn check_repository(&mut self, layout: &GitLayout) {
        self.sources.watch_content(&layout.git_directory.join("commondir"));
        let mut pending = BTreeSet::from([layout.git_directory.clone(), layout.common_directory.clone()]);
        while let Some(directory) = pending.pop_first() {
            self.sources.watch_content(&directory);
            let is_git_directory = directory == layout.common_directory || directory.join("HEAD").exists();
            for entry in fs::read_dir(&directory).into_iter().flatten().flatten() {
                let name = entry.file_name();
                if is_git_directory && CONFIG_NAMES.iter().any(|config_name| name == *config_name) {
                    self.check_config(&entry.path());
                } else if is_git_directory && name == "hooks" {
                    self.check_hook_directory(&entry.path(), true);
                } else if entry.file_type().is_ok_and(|file_type| file_type.is_dir())
                    && (!is_git_directory || name == "modules" || name == "worktrees")
                {
                    pending.insert(entry.path());
                }
            }
            if is_git_directory {
                self.restore_deleted_hooks(&directory.join("hooks"));
            }
        }
        // An include is checked before the paths that it names are used.
        let mut checked_includes = BTreeSet::new();
        loop {
            let paths = layout.list_configured_paths(self.scope);
            match paths.includes.into_iter().find(|path| checked_includes.insert(path.clone())) {
                Some(include) => self.check_config(&include),
                None => {
                    for directory in paths.hook_directories {
                        self.check_hook_directory(&directory, false);
                    }
                    return;
                }
            }
        }
    }

    /// Returns the author of a change to `path`, or `None` if the path needs no protection.
    fn get_author(&self, path: &Path) -> Option<Author> {
        if !self.policy.permits(path, Access::Write) || is_protection_lifted(self.scope, path) {
            return None;
        }
        let mut read_only = self.snapshot.read_only_directories.iter();
        let is_read_only =
            read_only.any(|(directory, id)| path.starts_with(directory) && get_file_id(directory) == *id);
        Some(if is_read_only { Author::User } else { self.author })
    }

    /// Returns the content of `path` if a command has changed it. Approves it if the user has.
    fn read_unapproved(&mut self, path: &Path) -> Option<Content> {
        let author = self.get_author(path)?;
        self.sources.watch_content(path);
        let Some(content) = read_content(path) else {
            self.snapshot.files.remove(path);
            return None;
        };
        let mut approved_files = self.snapshot.files.iter();
        let is_copy = self.is_new
            && approved_files.any(|(other, known)| other.file_name() == path.file_name() && *known == content);
        if author == Author::User || is_copy {
            self.snapshot.files.insert(path.to_owned(), content);
            return None;
        }
        (self.snapshot.files.get(path) != Some(&content)).then_some(content)
    }

    fn check_config(&mut self, path: &Path) {
        if let Some(content) = self.read_unapproved(path) {
            self.revert_settings(path, content);
        }
        if path.is_symlink()
            && let Ok(target) = path.canonicalize()
            && let Some(content) = self.read_unapproved(&target)
        {
            self.revert_settings(&target, content);
        }
    }

    /// Reverts the settings that run a program, and keeps the others.
    fn revert_settings(&mut self, path: &Path, content: Content) {
        let approved_content = self.snapshot.files.get(path).cloned();
        let (Content::File { bytes, mode }, Some(settings)) = (&content, parse_content(&content)) else {
            return self.displace(path, approved_content, "the change to");
        };
        let approved_settings = approved_content.as_ref().and_then(parse_content).unwrap_or_default();
        let mut allowed_settings = approved_settings.clone();
        if self.is_new {
            let configs = self.snapshot.files.iter().filter(|(other, _)| other.file_name() == path.file_name());
            allowed_settings.extend(configs.filter_map(|(_, known)| parse_content(known)).flatten());
        }
        let is_in = |list: &[Setting], setting: &Setting| {
            list.iter().any(|other| other.format_key() == setting.format_key() && other.value == setting.value)
        };
        let added: Vec<_> =
            settings.iter().filter(|setting| setting.can_run_program() && !is_in(&allowed_settings, setting)).collect();
        if added.is_empty() {
            self.snapshot.files.insert(path.to_owned(), content);
            return;
        }
        let mut reverted = Vec::new();
        let mut copied_offset = 0;
        for setting in &added {
            reverted.extend(bytes[copied_offset..setting.span.start].trim_ascii_end());
            copied_offset = setting.span.end;
        }
        reverted.extend(&bytes[copied_offset..]);
        let added_keys: BTreeSet<_> = added.iter().map(|setting| setting.format_key()).collect();
        if let Some(Content::File { bytes: approved_bytes, .. }) = &approved_content {
            for setting in approved_settings {
                if added_keys.contains(&setting.format_key()) && !is_in(&settings, &setting) {
                    reverted.extend(reverted.last().filter(|&&byte| byte != b'\n').map(|_| b'\n'));
                    reverted.extend(
                        [&approved_bytes[setting.header_span], b"\n\t", &approved_bytes[setting.span], b"\n"].concat(),
                    );
                }
            }
        }
        // Removing a setting can join the lines around it, so the result is checked again.
        let is_clean = parse_settings(&reverted).is_some_and(|left| {
            left.iter().all(|setting| !setting.can_run_program() || is_in(&allowed_settings, setting))
        });
        let replacement =
            if is_clean { Some(Content::File { bytes: reverted, mode: *mode }) } else { approved_content };
        let keys = added_keys.into_iter().take(8).collect::<Vec<_>>().join(", ");
        self.displace(path, replacement, &format!("the setting {keys} in"));
    }

    /// `is_dedicated` is false for a directory that can also contain other files of the project.
    fn check_hook_directory(&mut self, directory: &Path, is_dedicated: bool) {
        if !directory.is_dir() || directory.is_symlink() {
            self.check_hook(directory);
            if let Ok(target) = directory.canonicalize().map_err(|_| self.sources.invalidate())
                && target != directory
            {
                self.check_hook_directory(&target, false);
            }
            return;
        }
        let mut pending = vec![directory.to_owned()];
        while let Some(current) = pending.pop() {
            self.sources.watch_content(&current);
            for entry in fs::read_dir(&current).into_iter().flatten().flatten() {
                let name = entry.file_name();
                if name.as_encoded_bytes().ends_with(b".sample")
                    || !is_dedicated && current == directory && !is_hook_name(&name)
                {
                    continue;
                }
                match entry.file_type() {
                    Ok(file_type) if file_type.is_dir() => pending.push(entry.path()),
                    _ => self.check_hook(&entry.path()),
                }
            }
        }
    }

    fn check_hook(&mut self, path: &Path) {
        if self.read_unapproved(path).is_some() {
            let approved_content = self.snapshot.files.get(path).cloned();
            self.displace(path, approved_content, "the git hook");
        }
    }

    fn restore_deleted_hooks(&mut self, directory: &Path) {
        let Ok(metadata) = fs::symlink_metadata(directory) else { return };
        let identity = (metadata.created().ok(), metadata.ino());
        let is_same_directory = self.snapshot.hook_directories.insert(directory.to_owned(), identity) == Some(identity);
        let is_deleted =
            |path: &PathBuf, _: &mut Content| path.starts_with(directory) && fs::symlink_metadata(path).is_err();
        for (path, content) in self.snapshot.files.extract_if(.., is_deleted).collect::<Vec<_>>() {
            if is_same_directory
                && self.get_author(&path) == Some(Author::Command)
                && write_content(&path, &content).is_ok()
            {
                self.notices.push(format!("Restored the git hook {}, which a command deleted.", path.display()));
                self.snapshot.files.insert(path, content);
            }
        }
    }

    /// Moves `path` into the git directory, and writes `replacement` in its place.
    fn displace(&mut self, path: &Path, replacement: Option<Content>, subject: &str) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let displaced_name = format!("displaced-{}-{:.64}", encode_hex(&random_bytes::<4>()), name);
        let mut displaced_path = self.git_directory.join(&displaced_name);
        let mut result = rename_real_path(path, &displaced_path);
        if result.is_err() {
            displaced_path = path.with_file_name(displaced_name + ".sample");
            result = rename_real_path(path, &displaced_path);
        }
        self.snapshot.files.remove(path);
        if let Some(content) = replacement {
            result = result.and_then(|()| write_content(path, &content));
            self.snapshot.files.insert(path.to_owned(), content);
        }
        let (path, displaced_path) = (path.display(), displaced_path.display());
        self.notices.push(match result {
            Ok(()) => format!(
                "Reverted {subject} {path}, because git would run it outside the sandbox. The displaced version is \
                 {displaced_path}. The user can restart the runtime with --allow {path}."
            ),
            Err(error) => format!("Cannot revert {subject} {path}: {error}. Review it before running git."),
        });
    }
}

fn read_content(path: &Path) -> Option<Content> {
    let metadata = fs::symlink_metadata(path).ok()?;
    if metadata.is_symlink() {
        return path.read_link().ok().map(Content::Symlink);
    }
    Some(match read_file(path) {
        Some(bytes) => Content::File { bytes, mode: metadata.mode() & 0o777 },
        None => {
            Content::Opaque { id: (metadata.dev(), metadata.ino()), ctime: (metadata.ctime(), metadata.ctime_nsec()) }
        }
    })
}

fn parse_content(content: &Content) -> Option<Vec<Setting>> {
    match content {
        Content::File { bytes, .. } => parse_settings(bytes),
        Content::Symlink(_) | Content::Opaque { .. } => None,
    }
}

/// Opens the parent of `path`, and undoes a command's `chmod` that would prevent changes in it.
fn open_writable_parent(path: &Path) -> io::Result<(OwnedFd, &std::ffi::OsStr)> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let directory = open_real_path(parent, OFlags::PATH | OFlags::DIRECTORY)?;
    let mode = rustix::fs::fstat(&directory)?.st_mode & 0o7777;
    if mode & 0o700 != 0o700 {
        let _ = fs::set_permissions(get_fd_path(&directory), fs::Permissions::from_mode(mode | 0o700));
    }
    Ok((directory, name))
}

fn rename_real_path(source: &Path, destination: &Path) -> io::Result<()> {
    let (source_directory, source_name) = open_writable_parent(source)?;
    let (destination_directory, destination_name) = open_writable_parent(destination)?;
    Ok(rustix::fs::renameat(source_directory, source_name, destination_directory, destination_name)?)
}

fn write_content(path: &Path, content: &Content) -> io::Result<()> {
    let (directory, name) = open_writable_parent(path)?;
    match content {
        Content::Symlink(target) => Ok(rustix::fs::symlinkat(target, directory, name)?),
        Content::File { bytes, mode } => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut file = File::from(rustix::fs::openat(directory, name, flags, Mode::RUSR | Mode::WUSR)?);
            file.write_all(bytes)?;
            file.set_permissions(fs::Permissions::from_mode(*mode))
        }
        Content::Opaque { .. } => Err(io::Error::other("its previous version was too large to keep")),
    }
}
