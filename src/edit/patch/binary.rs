//! The `GIT binary patch` of `git diff --binary`: zlib data in base 85, which is either the new content or a delta
//! against the old one. It is applied in constant memory, on the mutation thread.

use std::io::{BufRead, BufReader, Read};

use flate2::bufread::ZlibDecoder;
use ring::digest;

use crate::bail;
use crate::edit::ByteSink;
use crate::error::Error;
use crate::text::{ByteSource, TextError};

const BASE_85_DIGITS: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
const BASE_85_VALUES: [Option<u8>; 256] = {
    let mut values = [None; 256];
    let mut value = 0;
    while value < BASE_85_DIGITS.len() {
        values[BASE_85_DIGITS[value] as usize] = Some(value as u8);
        value += 1;
    }
    values
};
const MAX_RESULT_BYTES: u64 = 512 << 20;

pub struct BinaryPatch {
    is_delta: bool,
    decompressed_bytes: u64,
    compressed: Vec<u8>,
}

impl BinaryPatch {
    /// Parses the forward data, which starts at `lines[header_index]`. Also returns the index of the line after it.
    pub(super) fn parse(lines: &[&str], header_index: usize) -> Result<(Self, usize), Error> {
        let header = lines.get(header_index).and_then(|line| line.split_once(' '));
        let Some((method @ ("literal" | "delta"), Ok(decompressed_bytes))) =
            header.map(|(method, size)| (method, size.parse()))
        else {
            bail!("Line {} of the patch must be `literal SIZE` or `delta SIZE`.", header_index + 1);
        };
        check_result_size(decompressed_bytes)?;
        let mut compressed = Vec::new();
        let mut index = header_index + 1;
        while let Some(line) = lines.get(index).filter(|line| !line.is_empty()) {
            index += 1;
            if !decode_line(line.as_bytes(), &mut compressed) {
                bail!(
                    "Line {index} of the patch is not valid binary data. Generate it again with `git diff --binary`."
                );
            }
        }
        Ok((Self { is_delta: method == "delta", decompressed_bytes, compressed }, index))
    }

    /// Passes the new content to `sink`.
    pub fn write(&self, source: &dyn ByteSource, source_bytes: u64, sink: ByteSink<'_>) -> Result<(), TextError> {
        let mut data = BufReader::new(ZlibDecoder::new(self.compressed.as_slice()).take(self.decompressed_bytes + 1));
        if self.is_delta {
            apply_delta(&mut data, source, source_bytes, sink)?;
        } else {
            copy_data(&mut data, self.decompressed_bytes, sink)?;
        }
        // Reading to the end also verifies the zlib checksum.
        if !data.fill_buf().is_ok_and(|rest| rest.is_empty()) {
            return Err(build_corruption_error().into());
        }
        Ok(())
    }
}

fn check_result_size(size_bytes: u64) -> Result<(), Error> {
    if size_bytes > MAX_RESULT_BYTES {
        bail!(LimitExceeded, "The binary patch produces {size_bytes} bytes, more than the limit of 512 MiB.");
    }
    Ok(())
}

fn build_corruption_error() -> Error {
    Error::new("Its binary patch is corrupt. Generate it again with `git diff --binary`.")
}

/// A line is a letter for its length in bytes, then groups of 5 digits for 4 bytes. Returns whether it is valid.
fn decode_line(line: &[u8], output: &mut Vec<u8>) -> bool {
    let length = usize::from(match line[0] {
        letter @ b'A'..=b'Z' => letter - b'A' + 1,
        letter @ b'a'..=b'z' => letter - b'a' + 27,
        _ => return false,
    });
    if line.len() != 1 + length.div_ceil(4) * 5 {
        return false;
    }
    let end = output.len() + length;
    for group in line[1..].chunks(5) {
        let mut value = 0;
        for &digit in group {
            let Some(digit_value) = BASE_85_VALUES[usize::from(digit)] else { return false };
            value = value * 85 + u64::from(digit_value);
        }
        let Ok(value) = u32::try_from(value) else { return false };
        output.extend(value.to_be_bytes());
    }
    output.truncate(end);
    true
}

fn copy_data(data: &mut impl BufRead, mut remaining_bytes: u64, sink: ByteSink<'_>) -> Result<(), Error> {
    while remaining_bytes > 0 {
        let Ok(block @ [_, ..]) = data.fill_buf() else { return Err(build_corruption_error()) };
        let length = block.len().min(remaining_bytes as usize);
        sink(&block[..length])?;
        data.consume(length);
        remaining_bytes -= length as u64;
    }
    Ok(())
}

fn read_byte(data: &mut impl Read) -> Result<u8, Error> {
    let mut byte = [0];
    data.read_exact(&mut byte).map_err(|_| build_corruption_error())?;
    Ok(byte[0])
}

/// Reads a little-endian integer with 7 bits in each byte.
fn read_size(data: &mut impl Read) -> Result<u64, Error> {
    let mut size = 0;
    for shift in (0..63).step_by(7) {
        let byte = read_byte(data)?;
        size |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Ok(size);
        }
    }
    Err(build_corruption_error())
}

/// Reads a little-endian integer of which only the bytes that `byte_mask` selects are stored.
fn read_sparse_integer(data: &mut impl Read, byte_mask: u8) -> Result<u64, Error> {
    let mut value = 0;
    for byte_index in (0..4).filter(|index| byte_mask >> index & 1 == 1) {
        value |= u64::from(read_byte(data)?) << (8 * byte_index);
    }
    Ok(value)
}

/// A delta has the two sizes, then instructions that insert literal bytes or copy a range of the source.
fn apply_delta(
    data: &mut impl BufRead,
    source: &dyn ByteSource,
    source_bytes: u64,
    sink: ByteSink<'_>,
) -> Result<(), TextError> {
    if read_size(data)? != source_bytes {
        bail!("Its binary patch is for a file of another size than {source_bytes} bytes.");
    }
    let mut remaining_bytes = read_size(data)?;
    check_result_size(remaining_bytes)?;
    while remaining_bytes > 0 {
        let opcode = read_byte(data)?;
        let mut length = u64::from(opcode);
        if opcode & 0x80 == 0 {
            copy_data(data, length, sink)?;
        } else {
            let offset = read_sparse_integer(data, opcode & 0x0f)?;
            length = read_sparse_integer(data, opcode >> 4 & 0x07)?;
            if length == 0 {
                length = 0x10000;
            }
            if offset + length > source_bytes {
                return Err(build_corruption_error().into());
            }
            source.visit_blocks(offset..offset + length, |block| Ok(sink(block)?))?;
        }
        remaining_bytes = remaining_bytes.checked_sub(length).ok_or_else(build_corruption_error)?;
    }
    Ok(())
}

/// Returns whether git's SHA-1 or SHA-256 hash of `source` starts with `blob_id`.
pub fn matches_blob_id(source: &dyn ByteSource, size_bytes: u64, blob_id: &str) -> Result<bool, TextError> {
    for algorithm in [&digest::SHA1_FOR_LEGACY_USE_ONLY, &digest::SHA256] {
        let mut hash = digest::Context::new(algorithm);
        hash.update(format!("blob {size_bytes}\0").as_bytes());
        source.visit_blocks(0..size_bytes, |block| {
            hash.update(block);
            Ok(())
        })?;
        let hex_digest: String = hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        if blob_id.len() >= 4 && hex_digest.starts_with(blob_id) {
            return Ok(true);
        }
    }
    Ok(false)
}
