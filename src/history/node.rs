//! The recorded state of one directory entry. It is captured on the pool thread that holds the store's lock.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{FileType, OFlags, Stat};
use serde::{Deserialize, Serialize};

use super::store::blob::{Blob, ObjectSink, hash_only};
use super::store::objects::Digest;
use crate::error::{Error, IoContext};
use crate::fs::attributes::{Attributes, FileTime};
use crate::fs::content::is_sparse;
use crate::fs::tree::{self, Visit, replace_root};
use crate::fs::{EntryRef, get_file_type, stored_path};

#[derive(Clone, Deserialize, Serialize)]
pub struct Node {
    pub kind: NodeKind,
    pub attributes: Arc<Attributes>,
    pub modified_at: FileTime,
}

#[derive(Clone, Deserialize, Serialize)]
pub enum NodeKind {
    File(FileNode),
    Directory,
    Symlink(#[serde(with = "stored_path")] PathBuf),
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct FileNode {
    /// `None` if the content was not read. Otherwise the content may still be absent from the store.
    pub digest: Option<Digest>,
    pub size: u64,
    /// The inode number, if the file has several hard links.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link_group: Option<u64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_sparse: bool,
}

impl FileNode {
    pub fn from_stat(stat: &Stat, digest: Option<Digest>) -> Self {
        let link_group = (stat.st_nlink > 1).then_some(stat.st_ino);
        Self { digest, size: stat.st_size as u64, link_group, is_sparse: is_sparse(stat) }
    }
}

impl Node {
    /// Stands for a directory that does not exist yet.
    pub fn for_new_directory() -> Self {
        Self { kind: NodeKind::Directory, attributes: Arc::default(), modified_at: FileTime(0, 0) }
    }

    pub fn new(kind: NodeKind, attributes: Attributes, stat: &Stat) -> Self {
        Self { kind, attributes: Arc::new(attributes), modified_at: FileTime::from_mtime(stat) }
    }

    /// Passes a file's content to `sink`. Returns `None` for a pipe, a socket or a device, which have no content.
    pub fn capture(entry: &EntryRef, file_type: FileType, sink: &mut ObjectSink<'_>) -> Result<Option<Self>, Error> {
        let path = entry.path();
        let kind = match file_type {
            FileType::RegularFile => {
                let (file, stat) = entry.open_file(OFlags::RDONLY).with_path_context("read", &path)?;
                let attributes = Attributes::read(&file, &stat).with_path_context("read", &path)?;
                let blob = Blob::from_file(&file, 0..stat.st_size as u64, &path, sink)?;
                return Ok(Some(Self::new(
                    NodeKind::File(FileNode::from_stat(&stat, Some(blob.digest))),
                    attributes,
                    &stat,
                )));
            }
            FileType::Directory => NodeKind::Directory,
            FileType::Symlink => NodeKind::Symlink(entry.read_symlink_path().with_path_context("read", &path)?),
            _ => return Ok(None),
        };
        let stat = entry.stat().with_path_context("stat", &path)?;
        Ok(Some(Self::new(kind, Attributes::read_entry(entry, &stat).with_path_context("read", &path)?, &stat)))
    }

    /// Captures `root` and its descendants, by the paths that they have if `root` is at `path`.
    pub fn capture_tree(
        root: &EntryRef,
        path: &Path,
        sink: &mut ObjectSink<'_>,
    ) -> Result<BTreeMap<PathBuf, Self>, Error> {
        let root_path = root.path();
        let mut nodes = BTreeMap::new();
        tree::visit(root, |visit| {
            let node = match visit {
                Visit::Enter(entry) => Self::capture(entry, FileType::Directory, sink)?,
                Visit::Leaf(entry, file_type) => Self::capture(entry, file_type, sink)?,
                Visit::Leave(_) => None,
            };
            nodes.extend(node.map(|node| (replace_root(&visit.entry().path(), &root_path, path), node)));
            Ok(())
        })?;
        Ok(nodes)
    }

    pub fn is_directory(&self) -> bool {
        matches!(self.kind, NodeKind::Directory)
    }

    pub fn as_file(&self) -> Option<&FileNode> {
        if let NodeKind::File(file) = &self.kind { Some(file) } else { None }
    }

    pub fn blob(&self) -> Option<Blob> {
        let file = self.as_file()?;
        Some(Blob { digest: file.digest?, size: file.size })
    }

    /// Returns whether both have the same type and content. A file that was not read is compared by its time.
    pub fn has_same_content(&self, other: &Self) -> bool {
        match (&self.kind, &other.kind) {
            (NodeKind::File(own), NodeKind::File(other_file)) if own.size == other_file.size => {
                match own.digest.zip(other_file.digest) {
                    Some((own_digest, other_digest)) => own_digest == other_digest,
                    None => self.modified_at == other.modified_at,
                }
            }
            (NodeKind::Directory, NodeKind::Directory) => true,
            (NodeKind::Symlink(own), NodeKind::Symlink(other)) => own == other,
            _ => false,
        }
    }

    /// Returns whether `entry`, whose metadata is `stat`, has the type and the content of this node.
    pub fn matches_content(&self, entry: &EntryRef, stat: &Stat) -> Result<bool, Error> {
        let file_type = get_file_type(stat);
        match &self.kind {
            NodeKind::File(file) if file_type != FileType::RegularFile || file.size != stat.st_size as u64 => Ok(false),
            NodeKind::File(FileNode { digest: None, .. }) => Ok(self.modified_at == FileTime::from_mtime(stat)),
            NodeKind::Directory => Ok(file_type == FileType::Directory),
            NodeKind::Symlink(_) if file_type != FileType::Symlink => Ok(false),
            _ => Ok(Self::capture(entry, file_type, &mut hash_only)?.is_some_and(|node| self.has_same_content(&node))),
        }
    }
}
