//! Rewrites the constructs that Python's grammar misparses. Runs on the thread that parses the file.

use std::ops::Range;

use super::statements::{get_line_length, get_string_length};

pub fn preprocess(source: &mut [u8]) -> Vec<Range<usize>> {
    blank_comment_lines(source);
    join_outdented_lines(source);
    super::recent_syntax::rewrite_recent_syntax(source);
    if [&b"cdef "[..], b"cpdef ", b"cimport "].iter().any(|keyword| memchr::memmem::find(source, keyword).is_some()) {
        for line in source.split_mut(|&byte| byte == b'\n') {
            rewrite_cython_line(line);
        }
    }
    Vec::new()
}

/// Blanks comment lines, because at each of them the scanner reads ahead to the last, which is quadratic. A line that
/// starts with `#` may be inside a string, so it is kept if it could end the string or contain an interpolation.
fn blank_comment_lines(source: &mut [u8]) {
    const MAX_KEPT_FOR_BRACES: usize = 64;
    let (mut start, mut consecutive_line_count) = (0, 0);
    while let Some(length) = memchr::memchr(b'\n', &source[start..]) {
        let is_continuation = source[..start].ends_with(b"\\\n");
        let line = &mut source[start..start + length];
        match line.trim_ascii_start().first() {
            Some(b'#') if !is_continuation => {
                consecutive_line_count += 1;
                let may_end_string = line.windows(3).any(|three| matches!(three, b"\"\"\"" | b"'''"));
                let may_contain_code =
                    consecutive_line_count <= MAX_KEPT_FOR_BRACES && memchr::memchr2(b'{', b'}', line).is_some();
                if !may_end_string && !may_contain_code {
                    line.fill(b' ');
                }
            }
            Some(_) => consecutive_line_count = 0,
            None => {}
        }
        start += length + 1;
    }
}

/// Joins the lines between brackets if one is indented less than the statement, because the scanner can end a block
/// there. Unclosed brackets are left unchanged.
fn join_outdented_lines(source: &mut [u8]) {
    let (mut offset, mut depth, mut block_indent) = (0, 0usize, 0);
    let (mut breaks, mut is_outdented) = (Vec::<Range<usize>>::new(), false);
    while let Some(&byte) = source.get(offset) {
        let mut length = 1;
        match byte {
            b'\\' => length = 2,
            b'"' | b'\'' => length = get_string_length(&source[offset..]),
            b'(' | b'[' | b'{' => {
                if depth == 0 {
                    breaks.clear();
                    is_outdented = false;
                }
                depth += 1;
            }
            b')' | b']' | b'}' if depth > 0 => {
                depth -= 1;
                if depth == 0 && is_outdented {
                    for range in breaks.drain(..) {
                        source[range].fill(b' ');
                    }
                }
            }
            b'#' => {
                length = get_line_length(&source[offset..]);
                if depth > 0 {
                    breaks.push(offset..offset + length);
                }
            }
            b'\n' => {
                let indent = source[offset + 1..].iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
                length += indent;
                let code = &source[offset + length..];
                if depth == 0 || code.starts_with(b"def ") || code.starts_with(b"class ") {
                    depth = 0;
                    block_indent = indent;
                } else {
                    is_outdented |= indent < block_indent && !code.starts_with(b"\n");
                    breaks.push(offset..offset + 1);
                }
            }
            _ => {}
        }
        offset += length;
    }
}

/// Rewrites `cdef class A`, `cdef int f(int x):` and `cimport m` as Python, with every name at its original offset.
fn rewrite_cython_line(line: &mut [u8]) {
    let indent = line.len() - line.trim_ascii_start().len();
    let code = &mut line[indent..];
    let overwrite = |part: &mut [u8], keyword: &[u8]| {
        part.fill(b' ');
        part[..keyword.len()].copy_from_slice(keyword);
    };
    if code.starts_with(b"cdef class ") {
        overwrite(&mut code[..10], b"class");
    } else if code.starts_with(b"cimport ") || code.starts_with(b"from ") {
        if let Some(start) = memchr::memmem::find(code, b"cimport ")
            && (start == 0 || code[start - 1] == b' ')
        {
            overwrite(&mut code[start..start + 7], b"import");
        }
    } else if (code.starts_with(b"cdef ") || code.starts_with(b"cpdef "))
        && let (Some(open), Some(close)) = (memchr::memchr(b'(', code), memchr::memrchr(b')', code))
        && open < close
        && let Some(colon) = code.trim_ascii_end().strip_suffix(b":").map(<[u8]>::len)
        && let Some(before_name) = code[..open].iter().rposition(|byte| b" *&".contains(byte))
    {
        overwrite(&mut code[..=before_name], b"def");
        code[open + 1..close].fill(b' ');
        code[close + 1..colon].fill(b' ');
    }
}
