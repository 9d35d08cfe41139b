//! The strings of a file's facts, concatenated in one allocation. Plain data, shared between threads.

use std::num::NonZeroU32;
use std::ops::Index;

/// Identifies a string in a [`StringTable`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct StringId(pub(super) NonZeroU32);

#[derive(Default)]
pub struct StringTable {
    buffer: String,
    end_offsets: Vec<u32>,
}

impl StringTable {
    pub fn add(&mut self, text: &str) -> StringId {
        let id = StringId(NonZeroU32::MIN.saturating_add(self.end_offsets.len() as u32));
        self.buffer.push_str(text);
        self.end_offsets.push(self.buffer.len() as u32);
        id
    }

    pub fn get(&self, id: Option<StringId>) -> Option<&str> {
        id.map(|id| &self[id])
    }

    pub fn shrink_to_fit(&mut self) {
        self.buffer.shrink_to_fit();
        self.end_offsets.shrink_to_fit();
    }

    pub fn heap_size(&self) -> usize {
        self.buffer.capacity() + self.end_offsets.capacity() * size_of::<u32>()
    }
}

impl Index<StringId> for StringTable {
    type Output = str;

    fn index(&self, StringId(id): StringId) -> &str {
        let index = id.get() as usize - 1;
        let start = index.checked_sub(1).map_or(0, |previous| self.end_offsets[previous]);
        &self.buffer[start as usize..self.end_offsets[index] as usize]
    }
}

/// Estimates the size of the block that the allocator uses for `text`.
pub(super) fn get_string_heap_size(text: &str) -> usize {
    (text.len() + 8).next_multiple_of(16).max(32)
}
