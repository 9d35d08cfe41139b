//! Detects changes to a file by comparing its metadata. Used on pool threads.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, SystemTime};

use rustix::fs::Stat;
use serde::{Deserialize, Serialize};

/// The kernel's clock for timestamps advances once per scheduler tick, which is at most 10 ms.
const FINE_GRANULARITY: Duration = Duration::from_millis(20);
/// For file systems that store whole seconds. FAT stores multiples of 2 s.
const COARSE_GRANULARITY: Duration = Duration::from_secs(3);

/// A hash of the metadata that changes with a file's content, identity or permissions. It includes the ctime, which no
/// program can set.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct ChangeStamp(u64);

impl ChangeStamp {
    pub fn new(stat: &Stat) -> Self {
        let mut hasher = DefaultHasher::new();
        (stat.st_dev, stat.st_ino, stat.st_size, stat.st_mode, stat.st_nlink).hash(&mut hasher);
        (stat.st_mtime, stat.st_mtime_nsec, stat.st_ctime, stat.st_ctime_nsec).hash(&mut hasher);
        Self(hasher.finish())
    }

    /// A stamp that changes only if another inode takes the path.
    pub fn for_identity(stat: &Stat) -> Self {
        let mut hasher = DefaultHasher::new();
        (stat.st_dev, stat.st_ino).hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// A time before a `stat` call, as a duration since the epoch.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
pub struct StampClock(Duration);

impl StampClock {
    pub fn now() -> Self {
        Self(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
    }

    /// Whether the file's ctime is so close to this time that another write could get the same timestamp, and so
    /// leave the [`ChangeStamp`] unchanged.
    pub fn is_racy(self, stat: &Stat) -> bool {
        self.is_in_same_tick(stat.st_ctime, stat.st_ctime_nsec as u32)
    }

    /// Whether a write at this time could get the given file time.
    pub fn is_in_same_tick(self, seconds: i64, nanoseconds: u32) -> bool {
        let granularity = if nanoseconds == 0 { COARSE_GRANULARITY } else { FINE_GRANULARITY };
        Duration::new(seconds.max(0) as u64, nanoseconds).abs_diff(self.0) < granularity
    }
}
