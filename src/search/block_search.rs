//! Runs the line search on only the blocks of a file that the index has selected. Runs on search threads.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::index::Block;
use super::lines::{FileSearchResult, LineSearch};
use crate::text::{ByteSource, Codec, TextError, TextReader};

/// Returns what `search` finds in the whole of `file`, given that `blocks` contain every match. Returns `None` if
/// there is a match and `search` asks for context, which may lie outside the blocks.
pub fn search_blocks(
    search: &LineSearch<'_>,
    file: &File,
    blocks: &[Block],
) -> Result<Option<FileSearchResult>, TextError> {
    let source = BlockSource::new(file, blocks);
    let mut result = search.run(TextReader::new(&source, source.size_bytes, Codec::UTF_8)?)?;
    if result.match_count > 0 && search.lines_before + search.lines_after > 0 {
        return Ok(None);
    }
    let (mut remaining_blocks, mut lines_before_block) = (blocks, 1);
    for line_match in &mut result.matches {
        while let [block, later_blocks @ ..] = remaining_blocks
            && !later_blocks.is_empty()
            && line_match.line_number > lines_before_block + u64::from(block.line_count)
        {
            lines_before_block += u64::from(block.line_count);
            remaining_blocks = later_blocks;
        }
        // The first line is empty, and a pattern with a required literal does not match it.
        line_match.line_number += u64::from(remaining_blocks[0].preceding_line_count);
        line_match.line_number -= lines_before_block;
    }
    Ok(Some(result))
}

/// The concatenation of a line feed and the blocks. The line feed keeps the reader from taking the start of a block
/// for a BOM, or its CRs for line endings.
struct BlockSource<'a> {
    file: &'a File,
    blocks: &'a [Block],
    /// The offset of each block in the concatenation.
    start_offsets: Vec<u64>,
    size_bytes: u64,
}

impl<'a> BlockSource<'a> {
    fn new(file: &'a File, blocks: &'a [Block]) -> Self {
        let mut source = Self { file, blocks, start_offsets: Vec::with_capacity(blocks.len()), size_bytes: 1 };
        for block in blocks {
            source.start_offsets.push(source.size_bytes);
            source.size_bytes += u64::from(block.length);
        }
        source
    }
}

impl ByteSource for BlockSource<'_> {
    fn read_at_offset(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let Some(index) = self.start_offsets.partition_point(|&start| start <= offset).checked_sub(1) else {
            return io::Read::read(&mut &b"\n"[..], buffer);
        };
        let (block, offset_in_block) = (self.blocks[index], offset - self.start_offsets[index]);
        let length = buffer.len().min(u64::from(block.length).saturating_sub(offset_in_block) as usize);
        self.file.read_at(&mut buffer[..length], u64::from(block.offset) + offset_in_block)
    }
}
