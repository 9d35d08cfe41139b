//! `find_files`. Runs on one search thread.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use globset::GlobSet;
use memchr::memmem::Finder;
use rustix::fs::FileType;

use super::counters::MAX_NAMED_SYMLINKS;
use super::index::{IndexedWalk, SearchIndex};
use super::selector::{create_glob_builder, describe_glob_error};
use super::symlink::SymlinkTarget;
use crate::bail;
use crate::error::Error;
use crate::fs::ignore_unless_fd_exhausted;
use crate::protocol::json_len;
use crate::protocol::search::{FindFiles, FoundFiles};
use crate::workspace::{GIT_DIRECTORY_NAME, RequestContext, WalkStep};

const MAX_PATTERN_BYTES: usize = 4096;
const WILDCARDS: [char; 5] = ['*', '?', '[', '{', '\\'];

pub fn find_files(
    request: FindFiles,
    context: &RequestContext,
    index: &'static SearchIndex,
) -> Result<FoundFiles, Error> {
    let root = context.scope.check_listable(&request.root_path)?;
    let glob = FileGlob::new(&request.pattern, root.as_ref())?;
    let mut walk = IndexedWalk::new(&root, request.respect_gitignore, None, index, context)?;
    let mut response = FoundFiles { root_path: root.to_string(), pattern: request.pattern, ..FoundFiles::default() };
    let mut response_bytes = 0;
    loop {
        match walk.advance()? {
            WalkStep::Entry => {}
            WalkStep::LeftTableDirectory => continue,
            WalkStep::Finished => return Ok(response),
        }
        if let Some(warning) = walk.take_warning() {
            response.notes.warning = Some(warning);
        }
        let (kind, is_ignored) = (walk.kind(), walk.is_ignored());
        if matches!(kind, FileType::Directory | FileType::Symlink) && glob.can_match_below(walk.path()) {
            context.cancel.check()?;
            if kind == FileType::Symlink {
                let target = SymlinkTarget::resolve(&walk, walk.resolve_symlink(), context.scope)?;
                if matches!(target, SymlinkTarget::Directory) && !is_ignored {
                    let notes = &mut response.notes;
                    notes.directory_symlink_count += 1;
                    notes.directory_symlinks.push(walk.path().to_string_lossy().into());
                    notes.directory_symlinks.truncate(MAX_NAMED_SYMLINKS);
                }
            } else if walk.name() == GIT_DIRECTORY_NAME {
                continue;
            } else if is_ignored {
                response.ignored_directory_count += 1;
            } else if ignore_unless_fd_exhausted(walk.enter())?.is_none() {
                response.unreadable_directory_count += 1;
            }
        }
        if kind == FileType::Directory || !glob.matches(if glob.has_slash { walk.path() } else { walk.name().as_ref() })
        {
            continue;
        }
        if is_ignored {
            response.ignored_match_count += 1;
            continue;
        }
        let path = walk.absolute_path().to_string_lossy().into_owned();
        response_bytes += json_len(&path) + 3;
        if response.paths.len() as u64 == request.max_results || response_bytes > context.get_max_payload_bytes() {
            response.truncated = true;
            return Ok(response);
        }
        response.paths.push(path);
    }
}

/// A glob in which only `**` crosses a slash.
struct FileGlob {
    matcher: GlobSet,
    has_slash: bool,
    /// The text before the first wildcard, if the glob applies to paths.
    literal_prefix: Vec<u8>,
    /// Every match contains one of these texts. Finding them is several times faster than `matcher`.
    prefilters: Vec<Finder<'static>>,
}

impl FileGlob {
    fn new(pattern: &str, root: &Path) -> Result<Self, Error> {
        if pattern.is_empty() || pattern.len() > MAX_PATTERN_BYTES {
            bail!(
                "`pattern` has {} bytes. Give a glob of 1 to {MAX_PATTERN_BYTES} bytes, such as *.rs.",
                pattern.len()
            );
        }
        let has_slash = pattern.contains('/');
        let below_root = root.to_str().and_then(|root| pattern.strip_prefix(root)).filter(|rest| rest.starts_with('/'));
        let mut glob = below_root.unwrap_or(pattern).trim_prefix('/').trim_prefix("./").to_owned();
        if glob.starts_with("../") || glob.starts_with("~/") {
            bail!("`pattern` {pattern:?} is matched below `root_path`. Put the directory in `root_path` instead.");
        }
        if glob.is_empty() || glob.ends_with('/') {
            glob.push_str("**");
        }
        let to_error = |error| describe_glob_error("pattern", &error);
        let compiled = create_glob_builder(&glob).literal_separator(true).build().map_err(to_error)?;
        let prefix = if has_slash { glob.split(WILDCARDS).next().unwrap_or_default() } else { "" };
        Ok(Self {
            matcher: GlobSet::new([compiled]).map_err(to_error)?,
            has_slash,
            literal_prefix: prefix.into(),
            prefilters: expand_first_alternation(&glob)
                .iter()
                .map(|glob| Finder::new(find_required_text(glob)).into_owned())
                .collect(),
        })
    }

    fn matches(&self, path: &Path) -> bool {
        let bytes = path.as_os_str().as_bytes();
        self.prefilters.iter().any(|finder| finder.find(bytes).is_some()) && self.matcher.is_match(path)
    }

    fn can_match_below(&self, directory: &Path) -> bool {
        let directory = directory.as_os_str().as_bytes().iter().chain(b"/");
        directory.zip(&self.literal_prefix).all(|(byte, expected)| byte == expected)
    }
}

/// Returns a glob for each branch of the first `{a,b}`, or else `glob` itself.
fn expand_first_alternation(glob: &str) -> Vec<String> {
    if let Some((head, suffix)) = glob.split_once('}')
        && let Some((prefix, branches)) = head.split_once('{')
        && !head.contains(['[', '\\'])
        && !branches.contains('{')
    {
        return branches.split(',').map(|branch| format!("{prefix}{branch}{suffix}")).collect();
    }
    vec![glob.into()]
}

/// Returns the longest literal part of `glob` before its first class, alternation or escape. It has no slash, since
/// the one beside `**` is optional.
fn find_required_text(glob: &str) -> &str {
    let simple_part = glob.split(['[', '{', '\\']).next().unwrap_or_default();
    simple_part.split(['*', '?', '/']).max_by_key(|part| part.len()).unwrap_or_default()
}
