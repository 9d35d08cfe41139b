//! One SHA-256 digest for a file, a symlink or a whole tree. It verifies moves, and checkpoints in format 1, so its
//! input must not change. It runs on the pool thread that holds the store's lock.

use std::io;

use ring::digest::{Context, SHA256};
use rustix::fs::{FileType, OFlags};
use serde::{Deserialize, Serialize};

use crate::error::{Error, IoContext};
use crate::fs::content::visit_blocks;
use crate::fs::tree::{self, Visit};
use crate::fs::{EntryRef, is_directory};
use crate::util::ids::encode_hex;

/// How much content a digest covers. A file beyond the limit contributes only its name and its size.
#[derive(Clone, Copy)]
pub enum HashLimit {
    Unlimited,
    /// For a move, which should stay fast. Moving back loses nothing, whatever has changed.
    First32MiB,
}

/// It excludes times, so that undoing one change does not block undoing the previous one.
#[derive(Deserialize, Serialize)]
pub struct TreeDigest {
    digest: String,
    #[serde(rename = "is_folder")]
    pub is_directory: bool,
    /// The permissions of the root. `None` matches any.
    mode: Option<u32>,
}

impl TreeDigest {
    /// Moving back does not set a mode, so the result matches any.
    pub fn for_move(root: &EntryRef) -> Result<Self, Error> {
        Ok(Self { mode: None, ..Self::compute(root, HashLimit::First32MiB)? })
    }

    pub fn compute(root: &EntryRef, limit: HashLimit) -> Result<Self, Error> {
        let stat = root.stat().with_path_context("stat", root.path())?;
        let remaining_bytes = match limit {
            HashLimit::Unlimited => u64::MAX,
            HashLimit::First32MiB => 32 << 20,
        };
        let mut hasher = TreeHasher { context: Context::new(&SHA256), remaining_bytes };
        let mut is_root = true;
        tree::visit(root, |visit| {
            let entry = visit.entry();
            // A copy has another name than its source.
            let name = if std::mem::take(&mut is_root) { &[] } else { entry.name().as_encoded_bytes() };
            match visit {
                Visit::Enter(_) => hasher.add_field(b'd', name),
                Visit::Leave(_) => hasher.add_field(b'.', &[]),
                Visit::Leaf(_, FileType::RegularFile) => {
                    hasher.add_field(b'f', name);
                    hasher.add_content(entry).with_path_context("read", entry.path())?;
                }
                Visit::Leaf(_, FileType::Symlink) => {
                    hasher.add_field(b'l', name);
                    hasher.add_field(b'>', entry.read_symlink().with_path_context("read", entry.path())?.as_bytes());
                }
                // Pipes, sockets and devices have no content, and copies skip them.
                Visit::Leaf(..) => {}
            }
            Ok(())
        })?;
        let digest = encode_hex(hasher.context.finish().as_ref());
        Ok(Self { digest, is_directory: is_directory(&stat), mode: Some(stat.st_mode & 0o777) })
    }

    /// Compares two optional digests, where `None` is an absent entry.
    pub fn matches(actual: Option<&Self>, expected: Option<&Self>) -> bool {
        match (actual, expected) {
            (Some(actual), Some(expected)) => {
                actual.digest == expected.digest && (expected.mode.is_none() || actual.mode == expected.mode)
            }
            _ => actual.is_none() && expected.is_none(),
        }
    }
}

struct TreeHasher {
    context: Context,
    remaining_bytes: u64,
}

impl TreeHasher {
    fn add_field(&mut self, tag: u8, value: &[u8]) {
        for part in [&[tag], value, &[0]] {
            self.context.update(part);
        }
    }

    fn add_content(&mut self, entry: &EntryRef) -> io::Result<()> {
        let size = entry.stat()?.st_size as u64;
        if let Some(remaining_bytes) = self.remaining_bytes.checked_sub(size) {
            self.remaining_bytes = remaining_bytes;
            visit_blocks(&entry.open_file(OFlags::RDONLY)?.0, 0..size, |block, _| {
                self.context.update(block);
                Ok(true)
            })?;
        }
        self.context.update(&size.to_le_bytes());
        Ok(())
    }
}
