//! Finds the import statements of a Python file without parsing it. Runs on the thread that parses the file.

use std::ops::Range;

use crate::analysis::languages::retain_ranges;

pub fn extract_imports(text: &str) -> String {
    let source = text.as_bytes();
    let imports = split_statements(source).filter_map(|Range { start, end }| {
        let code = source[start..end].trim_ascii_start();
        let word = code.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_' && byte.is_ascii()).next()?;
        let start = end - code.len();
        match word {
            b"import" | b"from" | b"lazy"
                if word != b"lazy" || code[4..].starts_with(b" import ") || code[4..].starts_with(b" from ") =>
            {
                Some(start..find_import_end(source, start))
            }
            // `cimport` is a keyword in Cython, and an ordinary name in Python.
            b"cimport" if code[word.len()..].starts_with(b" ") => Some(start..end),
            _ => None,
        }
    });
    // A line of `yield from` or `raise … from` can start with the keyword too.
    retain_ranges(text, imports.filter(|part| memchr::memmem::find(&source[part.clone()], b"import").is_some()), ";")
}

/// Returns the ranges between newlines, semicolons and colons, without comments. Brackets are not tracked, so an
/// unclosed one hides no import.
fn split_statements(source: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut offset = 0;
    std::iter::from_fn(move || {
        let start = offset;
        loop {
            offset += source.get(offset..)?.iter().position(|&byte| IS_DELIMITER[usize::from(byte)])?;
            let end = offset;
            match source[offset] {
                b'\\' => offset += 2,
                b'"' | b'\'' => offset += get_string_length(&source[offset..]),
                byte => {
                    offset += if byte == b'#' { get_line_length(&source[offset..]) } else { 1 };
                    return Some(start..end);
                }
            }
        }
    })
}

static IS_DELIMITER: [bool; 256] = {
    let (mut table, mut bytes): (_, &[u8]) = ([false; 256], b"\n;:#\\\"'");
    while let [byte, rest @ ..] = bytes {
        (table[*byte as usize], bytes) = (true, rest);
    }
    table
};

pub fn get_line_length(text: &[u8]) -> usize {
    memchr::memchr(b'\n', text).unwrap_or(text.len())
}

/// Returns the length of the string literal that `text` starts with. An unterminated single-line string ends with its
/// line.
pub fn get_string_length(text: &[u8]) -> usize {
    let quote = text[0];
    let delimiter = if text.starts_with(&[quote; 3]) { &text[..3] } else { &text[..1] };
    let line_end = if delimiter.len() == 1 { b'\n' } else { quote };
    let mut offset = delimiter.len();
    while let Some(result) = text.get(offset..).and_then(|rest| memchr::memchr3(quote, line_end, b'\\', rest)) {
        offset += result;
        match text[offset] {
            b'\n' => return offset,
            b'\\' => offset += 2,
            _ if text[offset..].starts_with(delimiter) => return offset + delimiter.len(),
            _ => offset += 1,
        }
    }
    text.len()
}

/// Returns the end of the import at `start`, including a parenthesized list of names.
fn find_import_end(source: &[u8], start: usize) -> usize {
    let mut parts = split_statements(&source[start..]).map(|part| start + part.start..start + part.end);
    let first = parts.next().unwrap_or(start..start);
    let contains = |part: &Range<usize>, byte| source[part.clone()].contains(&byte);
    if !contains(&first, b'(') || contains(&first, b')') {
        return first.end;
    }
    let is_more = |part: &Range<usize>| !contains(part, b'(');
    parts.take_while(is_more).find(|part| contains(part, b')')).unwrap_or(first).end
}
