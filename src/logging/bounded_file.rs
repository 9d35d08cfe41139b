//! A log file that discards its older half when it exceeds a size limit. Runs on the log thread.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The file must be open for reading and appending.
pub struct BoundedFile(pub File);

impl Write for BoundedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        let size_bytes = self.0.metadata()?.len();
        if size_bytes <= MAX_FILE_BYTES {
            return Ok(());
        }
        let mut tail = vec![0; MAX_FILE_BYTES as usize / 2];
        self.0.read_exact_at(&mut tail, size_bytes - MAX_FILE_BYTES / 2)?;
        let first_line_start = memchr::memchr(b'\n', &tail).map_or(0, |index| index + 1);
        self.0.set_len(0)?;
        self.0.write_all(&tail[first_line_start..])
    }
}
