//! The tracked paths in git's index; see gitformat-index(5). Reads versions 2 to 4, split and sparse indexes, with
//! SHA-1 or SHA-256 object ids. It streams the file, and reads no git object. Runs on pool threads.

use std::fmt::Write;
use std::io::{self, BufRead, Read};

use rustix::fs::Stat;

use crate::util::memory::Reservation;

/// Prefix compression lets a small file describe a large number of long paths.
const MAX_PATH_TABLE_BYTES: usize = 256 << 20;
const MAX_PATH_BYTES: u64 = 64 << 10;
/// Ten 32-bit fields precede an entry's object id.
const STAT_BYTES: usize = 40;
const EXTENDED_FLAG: u16 = 0x4000;
const TYPE_MASK: u32 = 0o170_000;
const GITLINK_TYPE: u32 = 0o160_000;

#[derive(Default)]
pub struct GitIndex {
    /// The concatenated paths. That of a submodule or of a sparse directory ends in a slash.
    paths: Vec<u8>,
    entries: Vec<IndexEntry>,
    reservation: Reservation,
}

#[derive(Clone, Copy)]
struct IndexEntry {
    path_start: u32,
    path_end: u32,
    /// The file's mtime and size when git last hashed it, each truncated to 32 bits.
    mtime: (u32, u32),
    size: u32,
}

impl GitIndex {
    /// Parses an index of `size` bytes. For a split index, `open_shared_index` receives the file name of its base.
    /// If `ignores_case`, the paths are converted to lower case.
    pub fn parse<R: BufRead>(
        (reader, size): (R, u64),
        hash_bytes: usize,
        ignores_case: bool,
        open_shared_index: impl FnOnce(&str) -> io::Result<(R, u64)>,
    ) -> io::Result<Self> {
        let mut index = Self::default();
        let mut reader = reader.take(size.saturating_sub(hash_bytes as u64));
        index.read_entries(&mut reader, hash_bytes)?;
        if let Some(link) = read_link_extension(&mut reader)? {
            index.merge_shared_index(&link, hash_bytes, open_shared_index)?;
        }
        if ignores_case {
            index.paths.make_ascii_lowercase();
        }
        index.entries.sort_by_key(|entry| entry.get_path(&index.paths));
        Ok(index)
    }

    /// Whether `path` is tracked. If it ends in a slash: whether it is a submodule or contains a tracked path.
    pub fn contains(&self, path: &[u8]) -> bool {
        let Some(entry) = self.find_lower_bound(path) else { return false };
        let tracked_path = entry.get_path(&self.paths);
        if path.ends_with(b"/") { tracked_path.starts_with(path) } else { tracked_path == path }
    }

    /// Whether `path` is tracked with the size and mtime in `stat`.
    pub fn matches_stat(&self, path: &[u8], stat: &Stat) -> bool {
        self.find_lower_bound(path).is_some_and(|entry| {
            entry.get_path(&self.paths) == path
                && entry.size == stat.st_size as u32
                && entry.mtime == (stat.st_mtime as u32, stat.st_mtime_nsec as u32)
        })
    }

    fn find_lower_bound(&self, path: &[u8]) -> Option<&IndexEntry> {
        self.entries.get(self.entries.partition_point(|entry| entry.get_path(&self.paths) < path))
    }

    /// Reads the header, and appends the entries in file order.
    fn read_entries(&mut self, reader: &mut impl BufRead, hash_bytes: usize) -> io::Result<()> {
        if read_bytes(reader)? != *b"DIRC" {
            return Err(io::Error::other("it lacks the signature of a git index"));
        }
        let version = read_u32(reader)?;
        if !(2..=4).contains(&version) {
            return Err(io::Error::other(format!("index version {version} is not supported")));
        }
        let (mut fixed_fields, mut path) = (vec![0; STAT_BYTES + hash_bytes], Vec::new());
        for _ in 0..read_u32(reader)? {
            reader.read_exact(&mut fixed_fields)?;
            let mut header_bytes = fixed_fields.len() + 2;
            if u16::from_be_bytes(read_bytes(reader)?) & EXTENDED_FLAG != 0 {
                header_bytes += read_bytes::<2>(reader)?.len();
            }
            if version == 4 {
                let kept_length = path.len().saturating_sub(read_varint(reader)?);
                path.truncate(kept_length);
                read_until_nul(reader, &mut path)?;
            } else {
                path.clear();
                read_until_nul(reader, &mut path)?;
                // One to eight NULs, of which one has been read, pad the entry to a multiple of eight bytes.
                reader.read_exact(&mut [0; 7][(header_bytes + path.len()) % 8..])?;
            }
            let get_field = |index: usize| u32::from_be_bytes(fixed_fields.as_chunks().0[index]);
            let path_start = self.paths.len() as u32;
            self.paths.extend(&path);
            if get_field(6) & TYPE_MASK == GITLINK_TYPE && !path.is_empty() {
                self.paths.push(b'/');
            }
            let (path_end, mtime) = (self.paths.len() as u32, (get_field(2), get_field(3)));
            self.entries.push(IndexEntry { path_start, path_end, mtime, size: get_field(9) });
            self.reserve_memory()?;
        }
        Ok(())
    }

    fn reserve_memory(&mut self) -> io::Result<()> {
        let size_bytes = self.paths.len() + self.entries.len() * size_of::<IndexEntry>();
        if size_bytes > MAX_PATH_TABLE_BYTES || !self.reservation.try_resize(size_bytes) {
            return Err(io::Error::other("its paths exceed 256 MiB or the free part of --max-memory-mb"));
        }
        Ok(())
    }

    /// Adds the entries of the shared index that `link` names. The entries read so far start with one replacement,
    /// which has an empty path, for each bit of the second bitmap in `link`.
    fn merge_shared_index<R: BufRead>(
        &mut self,
        mut link: &[u8],
        hash_bytes: usize,
        open_shared_index: impl FnOnce(&str) -> io::Result<(R, u64)>,
    ) -> io::Result<()> {
        let hash = link.split_off(..hash_bytes).ok_or(io::ErrorKind::UnexpectedEof)?;
        if hash.iter().all(|&byte| byte == 0) {
            return Ok(());
        }
        let mut file_name = String::from("sharedindex.");
        for byte in hash {
            let _ = write!(file_name, "{byte:02x}");
        }
        let own_count = self.entries.len();
        self.read_entries(&mut open_shared_index(&file_name)?.0, hash_bytes)?;
        if link.is_empty() {
            return Ok(());
        }
        let (own_entries, shared_entries) = self.entries.split_at_mut(own_count);
        for position in read_bitmap(&mut link, shared_entries.len())? {
            shared_entries[position].path_end = shared_entries[position].path_start;
        }
        for (position, replacement) in read_bitmap(&mut link, shared_entries.len())?.into_iter().zip(own_entries) {
            shared_entries[position].mtime = replacement.mtime;
            shared_entries[position].size = replacement.size;
        }
        self.entries.retain(|entry| entry.path_start < entry.path_end);
        Ok(())
    }
}

impl IndexEntry {
    fn get_path<'p>(&self, paths: &'p [u8]) -> &'p [u8] {
        &paths[self.path_start as usize..self.path_end as usize]
    }
}

/// Reads the extensions that follow the entries, and returns the data of `link`, which marks a split index.
fn read_link_extension(reader: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    while !reader.fill_buf()?.is_empty() {
        let signature: [u8; 4] = read_bytes(reader)?;
        let size = u64::from(read_u32(reader)?);
        if signature == *b"link" {
            let mut data = Vec::new();
            reader.take(size.min(MAX_PATH_TABLE_BYTES as u64 / 8)).read_to_end(&mut data)?;
            return Ok(Some(data));
        }
        // A reader may skip only the extensions that start with a capital. `sdir` marks a sparse index.
        if !signature[0].is_ascii_uppercase() && signature != *b"sdir" {
            return Err(io::Error::other(format!("index extension `{}` is not supported", signature.escape_ascii())));
        }
        io::copy(&mut reader.take(size), &mut io::sink())?;
    }
    Ok(None)
}

/// Reads an EWAH bitmap, and returns the positions of its set bits that are less than `entry_count`. A marker word has
/// a bit value, a 32-bit count of words that are filled with it, and a 31-bit count of literal words that follow.
fn read_bitmap(reader: &mut &[u8], entry_count: usize) -> io::Result<Vec<usize>> {
    let (_bit_count, word_count) = (read_u32(reader)?, read_u32(reader)?);
    let (mut positions, mut position, mut literal_count) = (Vec::new(), 0usize, 0);
    for _ in 0..word_count {
        let word = u64::from_be_bytes(read_bytes(reader)?);
        let bit_count = if literal_count > 0 { 64 } else { (word >> 1) as u32 as usize * 64 };
        let end = position.saturating_add(bit_count).min(entry_count);
        if literal_count > 0 {
            positions.extend((position..end).filter(|bit| word >> (bit - position) & 1 == 1));
            literal_count -= 1;
        } else {
            if word & 1 == 1 {
                positions.extend(position..end);
            }
            literal_count = word >> 33;
        }
        position = end;
    }
    let _last_marker_index = read_u32(reader)?;
    Ok(positions)
}

/// Reads git's offset encoding: seven bits per byte, most significant first, plus one for each continuation.
fn read_varint(reader: &mut impl Read) -> io::Result<usize> {
    let mut value = 0usize;
    loop {
        let [byte] = read_bytes(reader)?;
        value = value.saturating_mul(128).saturating_add(usize::from(byte & 0x7f));
        if byte & 0x80 == 0 {
            return Ok(value);
        }
        value = value.saturating_add(1);
    }
}

fn read_until_nul(reader: &mut impl BufRead, path: &mut Vec<u8>) -> io::Result<()> {
    reader.take(MAX_PATH_BYTES.saturating_sub(path.len() as u64)).read_until(0, path)?;
    if path.pop() != Some(0) {
        return Err(io::Error::other("a path in it is not terminated"));
    }
    Ok(())
}

fn read_u32(reader: &mut impl Read) -> io::Result<u32> {
    read_bytes(reader).map(u32::from_be_bytes)
}

fn read_bytes<const LENGTH: usize>(reader: &mut impl Read) -> io::Result<[u8; LENGTH]> {
    let mut bytes = [0; LENGTH];
    reader.read_exact(&mut bytes)?;
    Ok(bytes)
}
