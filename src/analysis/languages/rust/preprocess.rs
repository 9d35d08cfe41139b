//! Rewrites the constructs that Rust's grammar lacks, and unwraps macros that contain ordinary items. Runs on the thread
//! that parses the file.

use std::ops::Range;

use crate::analysis::tokens::{overwrite_all, peek_tokens, rewrite_at_word};

pub fn preprocess(source: &mut [u8]) -> Vec<Range<usize>> {
    unwrap_cfg_macros(source);
    for qualifier in [&b"safe"[..], b"unsafe", b"const"] {
        rewrite_at_word(source, qualifier, |before, text| {
            let is_unsupported = match (qualifier, peek_tokens::<2>(text)[1]) {
                (b"safe", b"fn" | b"static") | (b"unsafe", b"static") | (b"const", b"trait" | b"impl") => true,
                (b"const", _) => before.ends_with(b"impl "),
                _ => false,
            };
            if is_unsupported {
                text[..qualifier.len()].fill(b' ');
            }
        });
    }
    overwrite_all(source, b"[const]", b"       ");
    Vec::new()
}

/// Blanks the first and last line of each `cfg_…! {` block, so that the grammar parses its content as items. The last
/// line is the closing brace with the same indentation.
fn unwrap_cfg_macros(source: &mut [u8]) {
    if memchr::memmem::find(source, b"! {\n").is_none() {
        return;
    }
    let mut open: Vec<(usize, &mut [u8])> = Vec::new();
    for line in source.split_mut(|&byte| byte == b'\n') {
        let code = line.trim_ascii_start();
        let indent = line.len() - code.len();
        let name = code.strip_circumfix(b"cfg_", b"! {");
        // `cfg_if!` and `cfg_select!` contain branches, which are not items.
        if name.is_some_and(|name| name != b"if" && name != b"select" && !name.contains(&b' ')) {
            open.push((indent, line));
        } else if code == b"}"
            && let Some((_, first)) = open.pop_if(|(opened_at, _)| *opened_at == indent)
        {
            first.fill(b' ');
            line.fill(b' ');
        }
    }
}
