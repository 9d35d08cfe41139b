//! Rewrites the constructs of recent Python versions that the grammar lacks. Runs on the thread that parses the file.

use crate::analysis::tokens::{find_group_end, is_word, peek_tokens, rewrite_at_word, tokenize};

pub fn rewrite_recent_syntax(source: &mut [u8]) {
    // The statement must keep its indentation, so its keyword replaces `lazy`.
    rewrite_at_word(source, b"lazy", |before, text| {
        let starts_statement =
            before.iter().rev().find(|byte| !b" \t".contains(byte)).is_none_or(|byte| b"\n;:".contains(byte));
        let keyword =
            [&b"import "[..], b"from "].into_iter().find(|keyword| text[4..].trim_prefix(b" ").starts_with(keyword));
        if let Some(keyword) = keyword.filter(|_| starts_statement) {
            text[..5 + keyword.len()].fill(b' ');
            text[..keyword.len()].copy_from_slice(keyword);
        }
    });
    for keyword in [&b"def"[..], b"class", b"type"] {
        rewrite_at_word(source, keyword, |_, text| rewrite_type_parameter_defaults(text));
    }
    let offsets: Vec<_> = memchr::memmem::find_iter(source, b"{**").collect();
    for offset in offsets {
        if is_comprehension(&source[offset + 1..source.len().min(offset + 400)]) {
            source[offset + 1..offset + 3].fill(b' ');
        }
    }
}

/// Turns the default in `class Box[T = int]` into a bound, or into a part of the existing bound.
fn rewrite_type_parameter_defaults(definition: &mut [u8]) {
    let [_, name, bracket] = peek_tokens(definition);
    if !is_word(name) || bracket != b"[" {
        return;
    }
    let Some(end) = find_group_end(definition) else { return };
    let (mut depth, mut has_bound) = (0, false);
    for byte in &mut definition[..end] {
        match *byte {
            b'[' | b'(' => depth += 1,
            b']' | b')' => depth -= 1,
            b':' | b',' if depth == 1 => has_bound = *byte == b':',
            b'=' if depth == 1 => *byte = if has_bound { b'|' } else { b':' },
            _ => {}
        }
    }
}

/// Whether `for` follows the first element of `content`, which is the text after an opening brace.
fn is_comprehension(content: &[u8]) -> bool {
    let mut depth = 0;
    for token in tokenize(content) {
        match &content[token] {
            b"for" if depth == 0 => return true,
            b"," | b"}" if depth == 0 => break,
            b"(" | b"[" | b"{" => depth += 1,
            b")" | b"]" | b"}" => depth -= 1,
            _ => {}
        }
    }
    false
}
