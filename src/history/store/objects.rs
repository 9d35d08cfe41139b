//! The compressed, content-addressed objects of an undo store. The caller holds the store's lock.
//!
//! Objects are appended to pack files named `N.pack`. `objects.index` has one fixed-size record for each object; a later
//! record overrides an earlier one. Nothing is flushed, so each read verifies the digest.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::bail;
use crate::error::{Error, IoContext};
use crate::fs::content::{read_range, visit_blocks};
use crate::util::private_file::{Flush, private_file_options, replace_private_file};

const INDEX_NAME: &str = "objects.index";
const RECORD_BYTES: usize = 32;
/// Garbage collection rewrites one pack at a time, so this bounds the extra space that it needs.
const MAX_PACK_BYTES: u64 = 4 << 20;
/// LZ4 cannot compress by more than this factor.
const MAX_COMPRESSION_RATIO: usize = 256;

/// The first 128 bits of a BLAKE3 hash.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Digest(pub [u8; 16]);

impl Digest {
    pub fn compute(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).as_bytes().as_chunks().0[0])
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = u128::from_str_radix(<&str>::deserialize(deserializer)?, 16).map_err(serde::de::Error::custom)?;
        Ok(Self(number.to_be_bytes()))
    }
}

#[derive(Clone, Copy)]
struct Location {
    pack_number: u32,
    offset: u32,
    /// An object that does not compress is stored as it is, and then this equals `size`.
    stored_size: u32,
    size: u32,
}

struct OpenPack {
    number: u32,
    file: File,
    size: u64,
}

/// The end of the store before the first write under the current lock.
struct Savepoint {
    index_size: u64,
    pack_number: u32,
    pack_size: u64,
}

#[derive(Default)]
pub struct ObjectStore {
    directory: PathBuf,
    locations: HashMap<Digest, Location>,
    /// It stays open, so that a replaced index cannot have the same inode number.
    index: Option<File>,
    /// The number of bytes of `index` that `locations` reflects.
    index_size: u64,
    /// Whether `locations` has been brought up to date under the current lock.
    is_current: bool,
    unwritten_records: Vec<u8>,
    write_pack: Option<OpenPack>,
    read_pack: Option<(u32, File)>,
    savepoint: Option<Savepoint>,
    compression_buffer: Vec<u8>,
    /// The number of bytes that this process has added to packs.
    pub written_bytes: u64,
}

impl ObjectStore {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, ..Self::default() }
    }

    /// Prepares for the release of the lock, after which another process may change the files.
    pub fn release(&mut self) {
        if self.flush().is_err() {
            self.roll_back();
        }
        self.is_current = false;
        self.write_pack = None;
        self.read_pack = None;
        self.savepoint = None;
        self.compression_buffer = Vec::new();
    }

    pub fn contains(&mut self, digest: Digest) -> bool {
        self.load_index().is_ok() && self.locations.contains_key(&digest)
    }

    pub fn sum_stored_sizes(&mut self, digests: &HashSet<Digest>) -> Result<u64, Error> {
        self.load_index()?;
        let locations = digests.iter().filter_map(|digest| self.locations.get(digest));
        Ok(locations.map(|location| u64::from(location.stored_size)).sum())
    }

    /// Stores `bytes`, unless an intact copy is stored already.
    pub fn put(&mut self, bytes: &[u8]) -> Result<Digest, Error> {
        self.load_index()?;
        let digest = Digest::compute(bytes);
        if let Some(&location) = self.locations.get(&digest)
            && self.read_object(location).is_ok_and(|stored| stored == bytes)
        {
            return Ok(digest);
        }
        let mut buffer = std::mem::take(&mut self.compression_buffer);
        buffer.resize(buffer.len().max(lz4_flex::block::get_maximum_output_size(bytes.len())), 0);
        let stored = match lz4_flex::block::compress_into(bytes, &mut buffer) {
            Ok(size) if size < bytes.len() => &buffer[..size],
            _ => bytes,
        };
        let result = self.append(digest, stored, bytes.len() as u32);
        self.compression_buffer = buffer;
        result.with_path_context("write in", &self.directory)?;
        Ok(digest)
    }

    pub fn get(&mut self, digest: Digest) -> Result<Vec<u8>, Error> {
        self.load_index()?;
        match self.locations.get(&digest).copied().map(|location| self.read_object(location)) {
            Some(Ok(bytes)) if Digest::compute(&bytes) == digest => return Ok(bytes),
            Some(Err(error)) if error.raw_os_error().is_some() && error.kind() != io::ErrorKind::NotFound => {
                return Err(error).with_path_context("read in", &self.directory);
            }
            _ => {}
        }
        bail!(Io, "The saved content in {} is damaged: object {digest} cannot be read.", self.directory.display())
    }

    /// Writes the index records of the objects that were stored.
    pub fn flush(&mut self) -> Result<(), Error> {
        if let Some(index) = &self.index
            && !self.unwritten_records.is_empty()
        {
            index
                .write_all_at(&self.unwritten_records, self.index_size)
                .with_path_context("write in", &self.directory)?;
            self.index_size += std::mem::take(&mut self.unwritten_records).len() as u64;
        }
        Ok(())
    }

    /// Makes the objects that were stored so far immune to [`ObjectStore::roll_back`].
    pub fn keep_written(&mut self) -> Result<(), Error> {
        self.flush()?;
        self.savepoint = None;
        Ok(())
    }

    /// Removes the objects that were stored under the current lock.
    pub fn roll_back(&mut self) {
        let Some(savepoint) = self.savepoint.take() else { return };
        if let Some(index) = &self.index {
            let _ = index.set_len(savepoint.index_size);
        }
        for (number, _) in self.list_packs().split_off(&savepoint.pack_number) {
            let path = self.get_pack_path(number);
            let _ = match savepoint.pack_size {
                size @ 1.. if number == savepoint.pack_number => {
                    open_for_update(&path).and_then(|file| file.set_len(size))
                }
                _ => fs::remove_file(path),
            };
        }
        *self = Self { written_bytes: self.written_bytes, ..Self::new(self.directory.clone()) };
    }

    /// Removes the objects that are not `live`. A pack is rewritten if more than `1 / waste_divisor` of it is garbage.
    pub fn collect_garbage(&mut self, live: &HashSet<Digest>, waste_divisor: u64) -> Result<(), Error> {
        self.load_index()?;
        self.locations.retain(|digest, _| live.contains(digest));
        self.locations.shrink_to_fit();
        let mut objects_by_pack: HashMap<u32, Vec<(Digest, Location)>> = HashMap::new();
        for (&digest, &location) in &self.locations {
            objects_by_pack.entry(location.pack_number).or_default().push((digest, location));
        }
        let mut packs = self.list_packs();
        let next_pack_number = packs.last_key_value().map_or(0, |(number, _)| number.wrapping_add(1));
        self.write_pack = None;
        self.read_pack = None;
        // Deleting comes first, since it works on a full disk.
        packs.retain(|number, _| {
            objects_by_pack.contains_key(number) || fs::remove_file(self.get_pack_path(*number)).is_err()
        });
        self.rewrite_index()?;
        for (number, pack_size) in packs {
            let objects = objects_by_pack.remove(&number).unwrap_or_default();
            let live_size: u64 = objects.iter().map(|(_, location)| u64::from(location.stored_size)).sum();
            if pack_size.saturating_sub(live_size) > pack_size / waste_divisor {
                self.move_objects(&objects, next_pack_number).with_path_context("write in", &self.directory)?;
                self.flush()?;
                let _ = fs::remove_file(self.get_pack_path(number));
            }
            self.savepoint = None;
        }
        Ok(())
    }

    fn move_objects(&mut self, objects: &[(Digest, Location)], first_pack_number: u32) -> io::Result<()> {
        // The moved objects must not be added to a pack that is itself about to be deleted.
        self.savepoint = None;
        if self.write_pack.is_none() {
            self.write_pack = Some(self.open_pack(first_pack_number)?);
        }
        for &(digest, location) in objects {
            match self.read_stored(location) {
                Ok(stored) => self.append(digest, &stored, location.size)?,
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => _ = self.locations.remove(&digest),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn rewrite_index(&mut self) -> Result<(), Error> {
        let records: Vec<u8> =
            self.locations.iter().flat_map(|(&digest, &location)| encode_record(digest, location)).collect();
        let path = self.directory.join(INDEX_NAME);
        replace_private_file(&path, &records, Flush::No).with_path_context("write", &path)?;
        self.index = Some(open_for_update(&path).with_path_context("open", &path)?);
        self.index_size = records.len() as u64;
        self.unwritten_records.clear();
        Ok(())
    }

    /// Reads the records that other processes have added.
    fn load_index(&mut self) -> Result<(), Error> {
        if self.is_current {
            return Ok(());
        }
        let path = self.directory.join(INDEX_NAME);
        let index = open_for_update(&path).with_path_context("open", &path)?;
        let metadata = index.metadata().with_path_context("read", &path)?;
        let previous_inode =
            self.index.take().and_then(|previous| previous.metadata().ok()).map(|previous| previous.ino());
        if previous_inode != Some(metadata.ino()) || metadata.len() < self.index_size {
            self.locations.clear();
            self.index_size = 0;
        }
        // An incomplete last record is overwritten by the next one.
        let end = metadata.len() - metadata.len() % RECORD_BYTES as u64;
        let add_records = |block: &[u8], _| {
            self.locations.extend(block.as_chunks().0.iter().map(decode_record));
            Ok(true)
        };
        visit_blocks(&index, self.index_size..end, add_records).with_path_context("read", &path)?;
        self.index = Some(index);
        self.index_size = end;
        self.is_current = true;
        Ok(())
    }

    fn append(&mut self, digest: Digest, stored: &[u8], size: u32) -> io::Result<()> {
        let mut pack = match self.write_pack.take() {
            Some(pack) => pack,
            None => self.open_pack(self.list_packs().last_key_value().map_or(0, |(&number, _)| number))?,
        };
        let index_size = self.index_size;
        self.savepoint.get_or_insert(Savepoint { index_size, pack_number: pack.number, pack_size: pack.size });
        // After a failure the object gets a new pack, since the file size limit (`ulimit -f`) may be the cause.
        if pack.size + stored.len() as u64 > MAX_PACK_BYTES || pack.file.write_all_at(stored, pack.size).is_err() {
            pack.file.set_len(pack.size)?;
            pack = self.open_pack(pack.number.wrapping_add(1))?;
            pack.file.write_all_at(stored, pack.size)?;
        }
        let location =
            Location { pack_number: pack.number, offset: pack.size as u32, stored_size: stored.len() as u32, size };
        self.locations.insert(digest, location);
        self.unwritten_records.extend(encode_record(digest, location));
        self.written_bytes += (stored.len() + RECORD_BYTES) as u64;
        pack.size += stored.len() as u64;
        self.write_pack = Some(pack);
        Ok(())
    }

    fn open_pack(&self, number: u32) -> io::Result<OpenPack> {
        let file = open_for_update(&self.get_pack_path(number))?;
        Ok(OpenPack { number, size: file.metadata()?.len(), file })
    }

    fn read_object(&mut self, location: Location) -> io::Result<Vec<u8>> {
        let stored = self.read_stored(location)?;
        if location.stored_size == location.size {
            return Ok(stored);
        }
        decompress(&stored, location.size as usize)
    }

    fn read_stored(&mut self, location: Location) -> io::Result<Vec<u8>> {
        let file = match self.read_pack.take() {
            Some((number, file)) if number == location.pack_number => file,
            _ => File::open(self.get_pack_path(location.pack_number))?,
        };
        let (_, file) = self.read_pack.insert((location.pack_number, file));
        let end = u64::from(location.offset) + u64::from(location.stored_size);
        if u64::from(location.stored_size) > MAX_PACK_BYTES && end > file.metadata()?.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        read_range(file, location.offset.into(), end)
    }

    /// Returns the size of each pack by its number.
    fn list_packs(&self) -> BTreeMap<u32, u64> {
        let mut packs = BTreeMap::new();
        for entry in fs::read_dir(&self.directory).into_iter().flatten().flatten() {
            if let Some(Ok(number)) = entry.file_name().to_string_lossy().strip_suffix(".pack").map(str::parse)
                && let Ok(metadata) = entry.metadata()
            {
                packs.insert(number, metadata.len());
            }
        }
        packs
    }

    fn get_pack_path(&self, number: u32) -> PathBuf {
        self.directory.join(format!("{number}.pack"))
    }
}

/// Decompresses an LZ4 block whose content has `size` bytes. A corrupt `size` causes no large allocation.
pub fn decompress(compressed: &[u8], size: usize) -> io::Result<Vec<u8>> {
    if size > compressed.len().saturating_mul(MAX_COMPRESSION_RATIO) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    lz4_flex::block::decompress(compressed, size).map_err(io::Error::other)
}

fn open_for_update(path: &Path) -> io::Result<File> {
    private_file_options().read(true).open(path)
}

fn encode_record(digest: Digest, location: Location) -> [u8; RECORD_BYTES] {
    let fields = [location.pack_number, location.offset, location.stored_size, location.size].map(u32::to_le_bytes);
    let mut record = [0; RECORD_BYTES];
    record[..16].copy_from_slice(&digest.0);
    record[16..].copy_from_slice(fields.as_flattened());
    record
}

fn decode_record(record: &[u8; RECORD_BYTES]) -> (Digest, Location) {
    let read_field = |index: usize| u32::from_le_bytes(record.as_chunks().0[4 + index]);
    let [pack_number, offset, stored_size, size] = std::array::from_fn(read_field);
    (Digest(record.as_chunks().0[0]), Location { pack_number, offset, stored_size, size })
}
