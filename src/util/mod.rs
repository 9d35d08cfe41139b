//! Small helpers that depend on no other part of the runtime. Those that touch the disk never run on the poll thread.

pub mod clock;
pub mod file_lock;
pub mod format;
pub mod home;
pub mod ids;
pub mod memory;
pub mod private_file;
pub mod temp_directory;
