//! Splits a unified diff into files, and parses their headers: `---` and `+++`, and git's extended headers for
//! creations, deletions, renames, copies, modes and binary data. Runs on the mutation thread.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::hunk::parse_hunk;
use super::{BinaryPatch, FileAction, FileMode, FilePatch, PatchBody};
use crate::bail;
use crate::error::Error;
use crate::util::format::truncate_for_message;

const GIT_HEADER: &str = "diff --git ";
const NULL_DEVICE: &[u8] = b"/dev/null";
/// A path has at most 4,096 bytes, and quoting makes a byte at most 4.
const MAX_GIT_HEADER_BYTES: usize = 2 * 4 * 4096;

pub(super) fn is_file_header(lines: &[&str]) -> bool {
    matches!(lines, [old, new, next, ..] if old.starts_with("--- ") && new.starts_with("+++ ") && next.starts_with("@@"))
}

/// Returns whether `line` starts a commit in the output of `git format-patch` or `git log`.
pub(super) fn is_commit_header(line: &str) -> bool {
    let Some(rest) = line.strip_prefix("From ").or_else(|| line.strip_prefix("commit ")) else { return false };
    rest.bytes().take_while(u8::is_ascii_hexdigit).count() >= 40
}

pub(super) fn parse<'p>(lines: &[&'p str]) -> Result<Vec<FilePatch<'p>>, Error> {
    let mut files = Vec::<FilePatch<'p>>::new();
    let mut is_in_commit_message = false;
    let mut index = 0;
    while let Some(&line) = lines.get(index) {
        if line.starts_with(GIT_HEADER) {
            let (file, next_index) = parse_git_header(lines, index)?;
            files.push(FilePatch { starts_commit: is_in_commit_message, ..file });
            is_in_commit_message = false;
            index = next_index;
        } else if is_file_header(&lines[index..]) && !is_in_commit_message {
            files.push(parse_plain_header(&line[4..], &lines[index + 1][4..], lines[index + 2]));
            index += 2;
        } else if line.starts_with("@@") && !is_in_commit_message {
            if line.starts_with("@@@ -") {
                bail!("Line {} starts a combined diff of a merge. Send a diff against one parent.", index + 1);
            }
            let (hunk, next_index) = parse_hunk(lines, index)?;
            if files.is_empty() {
                files.push(FilePatch::default());
            }
            match files.last_mut().map(|file| &mut file.body) {
                Some(PatchBody::Hunks(hunks)) => hunks.push(hunk),
                Some(body @ PatchBody::Empty) => *body = PatchBody::Hunks(vec![hunk]),
                _ => bail!("Line {} starts a hunk for a binary file. Add the header of its own file.", index + 1),
            }
            index = next_index;
        } else if is_binary_notice(line) && !is_in_commit_message {
            bail!(
                "Line {} has no data for a binary file: {:?}. Use `git diff --binary`.",
                index + 1,
                truncate_for_message(line)
            );
        } else {
            // The message of a commit may contain anything, up to the first git header.
            if is_commit_header(line) && !is_in_commit_message {
                is_in_commit_message = lines[index..].iter().any(|line| line.starts_with(GIT_HEADER));
            }
            index += 1;
        }
    }
    Ok(files)
}

fn is_binary_notice(line: &str) -> bool {
    line.starts_with("Binary files ") && line.ends_with(" differ")
}

/// Also returns the index of the line that follows the header and any binary data.
fn parse_git_header<'p>(lines: &[&'p str], header_index: usize) -> Result<(FilePatch<'p>, usize), Error> {
    let mut file = FilePatch::default();
    if let Some(path) = parse_git_header_path(&lines[header_index][GIT_HEADER.len()..]) {
        file.path = path;
    }
    let mut index = header_index + 1;
    while let Some(&line) = lines.get(index) {
        if is_file_header(&lines[index..]) {
            let plain = parse_plain_header(&line[4..], &lines[index + 1][4..], lines[index + 2]);
            if file.action == FileAction::Modify {
                file.action = plain.action;
            }
            if file.path.as_os_str().is_empty() {
                file.path = plain.path;
            }
            return Ok((file, index + 2));
        }
        if line == "GIT binary patch" {
            let (patch, next_index) = BinaryPatch::parse(lines, index + 1)?;
            return Ok((FilePatch { body: PatchBody::Binary(patch), ..file }, next_index));
        }
        if is_binary_notice(line) {
            return Ok((FilePatch { body: PatchBody::Omitted, ..file }, index + 1));
        }
        if !parse_extended_header(line, &mut file)? {
            break;
        }
        index += 1;
    }
    Ok((file, index))
}

/// Returns false if `line` is not an extended header.
fn parse_extended_header<'p>(line: &'p str, file: &mut FilePatch<'p>) -> Result<bool, Error> {
    let strip_any = |prefixes: &[&str]| prefixes.iter().find_map(|prefix| line.strip_prefix(prefix));
    if let Some(mode) = line.strip_prefix("old mode ") {
        file.old_mode = Some(parse_mode(mode)?);
    } else if let Some(mode) = line.strip_prefix("new mode ") {
        file.new_mode = Some(parse_mode(mode)?);
    } else if let Some(mode) = line.strip_prefix("deleted file mode ") {
        file.action = FileAction::Delete;
        file.old_mode = Some(parse_mode(mode)?);
    } else if let Some(mode) = line.strip_prefix("new file mode ") {
        file.action = FileAction::Create;
        file.new_mode = Some(parse_mode(mode)?);
    } else if let Some(name) = strip_any(&["rename from ", "rename old ", "copy from "]) {
        file.action = if line.starts_with("copy") { FileAction::Copy } else { FileAction::Rename };
        file.source_path = to_path(&parse_name(name).0);
    } else if let Some(name) = strip_any(&["rename to ", "rename new ", "copy to "]) {
        file.action = if line.starts_with("copy") { FileAction::Copy } else { FileAction::Rename };
        file.path = to_path(&parse_name(name).0);
    } else if let Some(fields) = line.strip_prefix("index ") {
        file.old_blob_id = fields.split_once("..").map(|(old_id, _)| old_id);
        if let Some((_, mode)) = fields.trim_end().split_once(' ') {
            file.old_mode = parse_mode(mode).ok();
        }
    } else {
        return Ok(strip_any(&["similarity index ", "dissimilarity index "]).is_some());
    }
    Ok(true)
}

fn parse_mode(text: &str) -> Result<FileMode, Error> {
    Ok(match u32::from_str_radix(text.trim(), 8) {
        Ok(0o120000) => FileMode::Symlink,
        Ok(0o160000) => FileMode::Submodule,
        Ok(mode @ 0o100000..=0o107777) if mode & 0o100 != 0 => FileMode::Executable,
        Ok(0o100000..=0o107777) => FileMode::Regular,
        _ => bail!("The patch has the invalid mode {:?}. Use 100644, 100755 or 120000.", truncate_for_message(text)),
    })
}

/// Parses `a/NAME b/NAME`, where NAME may contain spaces. Returns `None` if the names differ, as in a rename.
fn parse_git_header_path(names: &str) -> Option<PathBuf> {
    if names.len() > MAX_GIT_HEADER_BYTES {
        return None;
    }
    if names.starts_with('"') {
        let (old_name, rest) = parse_name(names);
        return find_common_name(&old_name, &parse_name(rest.trim_start()).0).map(to_path);
    }
    for (offset, _) in names.match_indices(' ') {
        if let Some(name) = find_common_name(&names.as_bytes()[..offset], &names.as_bytes()[offset + 1..]) {
            return Some(to_path(name));
        }
    }
    None
}

/// Returns the name that both sides have, either as it is or below different top-level directories.
fn find_common_name<'n>(old_name: &'n [u8], new_name: &'n [u8]) -> Option<&'n [u8]> {
    if old_name == new_name {
        return Some(new_name);
    }
    let strip_prefix = |name: &'n [u8]| Some(&name[memchr::memchr(b'/', name)? + 1..]);
    strip_prefix(new_name).filter(|&name| Some(name) == strip_prefix(old_name))
}

/// Parses the text after `--- ` and `+++ `.
fn parse_plain_header<'p>(old_side: &str, new_side: &str, hunk_header: &str) -> FilePatch<'p> {
    let (old_name, old_timestamp) = parse_name(old_side);
    let (new_name, new_timestamp) = parse_name(new_side);
    // `diff -N` gives an absent file the time of the Unix epoch, in the local time zone.
    let is_epoch =
        |timestamp: &str| ["1970-01-01 ", "1969-12-31 "].iter().any(|date| timestamp.trim().starts_with(date));
    let mut action = FileAction::Modify;
    if old_name == NULL_DEVICE || is_epoch(old_timestamp) && hunk_header.starts_with("@@ -0,0 ") {
        action = FileAction::Create;
    } else if new_name == NULL_DEVICE || is_epoch(new_timestamp) && hunk_header.contains(" +0,0 @@") {
        action = FileAction::Delete;
    }
    let name = match find_common_name(&old_name, &new_name) {
        Some(name) if old_name != NULL_DEVICE && new_name != NULL_DEVICE => name,
        // The second condition holds for `diff -u file file.new`.
        _ if new_name == NULL_DEVICE || new_name.starts_with(&old_name) => old_name.trim_prefix(b"a/"),
        _ => new_name.trim_prefix(b"b/"),
    };
    FilePatch { action, path: to_path(name), ..FilePatch::default() }
}

/// Parses a name that is quoted as in C, or that ends at a tab or a timestamp. Also returns the text after it.
fn parse_name(text: &str) -> (Vec<u8>, &str) {
    if let Some(parsed) = text.strip_prefix('"').and_then(parse_quoted_name) {
        return parsed;
    }
    // An editor or a terminal may have expanded the tab before a timestamp.
    let starts_timestamp = |offset: &usize| {
        let rest = &text.as_bytes()[offset + 1..];
        matches!(rest, [b'1' | b'2', _, _, _, b'-', _, _, b'-', _, _, b' ', _, _, b':', _, _, b':', ..])
    };
    match text.find('\t') {
        Some(offset) => (text[..offset].into(), &text[offset..]),
        None => match text.match_indices(' ').map(|(offset, _)| offset).find(starts_timestamp) {
            Some(offset) => (text[..offset].trim_end().into(), &text[offset..]),
            None => (text.into(), ""),
        },
    }
}

/// `text` starts after the opening quote.
fn parse_quoted_name(text: &str) -> Option<(Vec<u8>, &str)> {
    let bytes = text.as_bytes();
    let mut name = Vec::new();
    let mut offset = 0;
    loop {
        let (byte, length) = match *bytes.get(offset..)? {
            [] => return None,
            [b'"', ..] => return Some((name, &text[offset + 1..])),
            [b'\\', b'0'..=b'3', ..] => (u8::from_str_radix(text.get(offset + 1..offset + 4)?, 8).ok()?, 4),
            // `\a` to `\r` are the consecutive codes 7 to 13.
            [b'\\', letter, ..] => (memchr::memchr(letter, b"abtnvfr").map_or(letter, |index| 7 + index as u8), 2),
            [byte, ..] => (byte, 1),
        };
        name.push(byte);
        offset += length;
    }
}

fn to_path(name: &[u8]) -> PathBuf {
    OsStr::from_bytes(name).into()
}
