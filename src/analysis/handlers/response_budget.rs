//! Bounds a response while a handler builds it. Used on the thread that serves the request.

use std::io;

use serde::Serialize;

use crate::protocol::analysis::Truncation;
use crate::util::memory::{self, Reservation};
use crate::workspace::RequestContext;

/// A response exists as structs, as JSON and as a message at the same time.
const MEMORY_BYTES_PER_JSON_BYTE: usize = 4;

/// For the fields of a response that are not lists of results.
const FIXED_FIELD_BYTES: usize = 12 << 10;

pub struct ResponseBudget {
    used_bytes: usize,
    max_bytes: usize,
    reservation: Reservation,
    /// Set by the first item that does not fit. No item is accepted after it, so that the response has no hole.
    pub truncation: Option<Truncation>,
}

impl ResponseBudget {
    pub fn new(context: &RequestContext) -> Self {
        Self::with_max_bytes(context.get_max_payload_bytes().saturating_sub(FIXED_FIELD_BYTES))
    }

    /// Moves `1 / divisor` of this budget into a separate one.
    pub fn split_off(&mut self, divisor: usize) -> Self {
        let part = Self::with_max_bytes(self.max_bytes / divisor);
        self.max_bytes -= part.max_bytes;
        part
    }

    fn with_max_bytes(max_bytes: usize) -> Self {
        Self { used_bytes: 0, max_bytes, reservation: Reservation::default(), truncation: None }
    }

    /// Charges the JSON of `item` and a separator. Returns whether it fits.
    pub fn try_add(&mut self, item: &impl Serialize) -> bool {
        if self.truncation.is_some() {
            return false;
        }
        let mut counter = ByteCounter(1);
        serde_json::to_writer(&mut counter, item).is_ok() && self.try_add_bytes(counter.0)
    }

    fn try_add_bytes(&mut self, size_bytes: usize) -> bool {
        let used_bytes = self.used_bytes + size_bytes;
        let memory_bytes = used_bytes * MEMORY_BYTES_PER_JSON_BYTE;
        if self.truncation.is_some() {
            return false;
        } else if used_bytes > self.max_bytes {
            self.truncation = Some(Truncation::MessageSize);
        } else if memory_bytes > memory::get_limit() / 2 {
            // The other half is for parsing, and for the cache.
            self.truncation = Some(Truncation::Memory);
        } else if self.reservation.try_resize(memory_bytes) {
            self.used_bytes = used_bytes;
        } else {
            self.truncation = Some(Truncation::Memory);
        }
        self.truncation.is_none()
    }
}

struct ByteCounter(usize);

impl io::Write for ByteCounter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
