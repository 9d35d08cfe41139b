//! Recognizes the sandbox's denials in a command's output, and names the flag that lifts each. Runs on pool threads.

use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use super::policy::{Access, FilesystemPolicy};
use crate::fs::canonicalize::{FinalSymlink, resolve_from};

/// Error messages are short, and a command prints the relevant ones last.
const MAX_LINE_BYTES: usize = 1024;
const MAX_PATH_LOOKUPS: usize = 32;

/// The last part of a command's output.
pub struct CommandOutput<'a> {
    pub stdout: &'a str,
    pub stderr: &'a str,
    pub has_failed: bool,
    pub working_directory: &'a Path,
}

const DENIED_PHRASES: [&str; 4] = ["permission denied", "read-only file system", "eacces", "erofs"];
/// In a mount namespace, a denied path does not exist.
const MISSING_PHRASES: [&str; 9] = [
    "no such file",
    "not found",
    "enoent",
    "does not exist",
    "nonexistent",
    "can't cd",
    "can't open",
    "cannot open",
    "cannot find",
];

pub fn find_hint(policy: &FilesystemPolicy, output: &CommandOutput<'_>) -> Option<String> {
    let mut remaining_lookups = MAX_PATH_LOOKUPS;
    let mut general_hint = None;
    // A successful command can print such phrases as data, so on its standard output only a denied path counts.
    for (text, is_error_stream) in [(output.stderr, true), (output.stdout, output.has_failed)] {
        for line in text.lines().rev().filter(|line| line.len() <= MAX_LINE_BYTES) {
            let lowercase_line = line.to_ascii_lowercase();
            let contains = |phrase: &str| lowercase_line.contains(phrase);
            let is_denied = DENIED_PHRASES.into_iter().any(contains);
            if is_error_stream {
                if contains("permission denied (publickey") || is_denied && contains("load key") {
                    return Some("keys in ~/.ssh cannot be read. The user can load the key into ssh-agent, or restart the runtime with --allow-read PATH".into());
                }
                if contains("\"no new privileges\"") || contains("sudo") && contains("must be owned by uid 0") {
                    return Some("sudo does not work in it. The user can restart the runtime with --scope full".into());
                }
                if contains("cannot connect to the docker daemon")
                    || contains("failed to connect to") && contains("bus")
                {
                    return Some(SOCKET_HINT.into());
                }
                general_hint = general_hint.or(is_denied.then_some(GENERAL_HINT));
            }
            if !is_denied && !MISSING_PHRASES.into_iter().any(contains) {
                continue;
            }
            let words = line.split(|character: char| character.is_whitespace() || "'\"`‘’:,()[]".contains(character));
            for word in words.filter(|word| word.contains('/')).take(remaining_lookups) {
                remaining_lookups -= 1;
                // A message starts with the path of the program that prints it.
                if line.starts_with(word) && line[word.len()..].contains('/') {
                    continue;
                }
                if let Some(hint) = explain_path(policy, &output.working_directory.join(word), is_denied) {
                    return Some(hint);
                }
            }
        }
    }
    general_hint.map(Into::into)
}

const GENERAL_HINT: &str = "commands may use only the allowed directories, the system and toolchains. The user can \
                            restart the runtime with --allow PATH, --allow-read PATH or --allow-socket PATH";
const SOCKET_HINT: &str = "commands cannot connect to the sockets of outside processes. The user can restart the runtime with --allow-socket PATH";

/// `is_denied` is false if the command found `path` missing.
fn explain_path(policy: &FilesystemPolicy, path: &Path, is_denied: bool) -> Option<String> {
    // The target of a symlink can be readable although the symlink itself is not in the mount view.
    let mut hidden_symlink = None;
    let resolved = resolve_from("/".as_ref(), path, FinalSymlink::Follow, |symlink| {
        if !is_denied && hidden_symlink.is_none() && !policy.can_list(symlink) && !policy.symlinks.contains_key(symlink)
        {
            hidden_symlink = Some(symlink.to_owned());
        }
    });
    let resolved = hidden_symlink.or(resolved.ok())?;
    // The path of a file that was to be created does not exist, but its directory does.
    let exists = resolved.symlink_metadata().is_ok();
    let real_path =
        if exists { resolved.clone() } else { resolved.parent().filter(|parent| parent.exists())?.to_owned() };
    let displayed_path = resolved.display();
    if real_path.starts_with("/proc") || !exists && !is_denied && real_path.components().count() <= 2 {
        return None;
    }
    if real_path.metadata().is_ok_and(|metadata| metadata.file_type().is_socket()) {
        return Some(SOCKET_HINT.replace("PATH", &displayed_path.to_string()));
    }
    if let Some(hooks) =
        policy.mounts.read_only_directories.keys().find(|hooks| is_denied && real_path.starts_with(hooks))
    {
        return Some(format!(
            "git hooks are read-only. The user can restart the runtime with --allow {}",
            hooks.display()
        ));
    }
    if policy.to_host_path(&real_path).is_some() {
        let is_host_file = exists && !policy.mounts.private_directories.contains_key(&real_path);
        return is_host_file.then(|| {
            format!("commands have private temporary directories, so they do not see {displayed_path}. The user can restart the runtime with --allow PATH")
        });
    }
    if !policy.can_list(&real_path) {
        // A missing file in a partly visible directory, such as the home directory, is just missing.
        let is_visible = !exists && !is_denied && policy.grants.keys().any(|granted| granted.starts_with(&real_path));
        return (!is_visible).then(|| {
            format!("{displayed_path} is outside it. The user can restart the runtime with --allow PATH or --allow-read PATH")
        });
    }
    (is_denied && !policy.permits(&real_path, Access::Write))
        .then(|| format!("{displayed_path} is read-only in it. The user can restart the runtime with --allow PATH"))
}
