//! Rewrites the constructs that Bash's grammar misparses or cannot survive. Runs on the thread that parses the file.

use std::ops::Range;

pub fn preprocess(source: &mut [u8]) -> Vec<Range<usize>> {
    // The scanner passes code points to `isdigit`, for which glibc reads outside a table.
    for byte in source.iter_mut().filter(|byte| !byte.is_ascii()) {
        *byte = b'_';
    }
    let mut expects_pattern = false;
    for line in source.split_mut(|&byte| byte == b'\n') {
        let code = line.trim_ascii();
        if !code.is_empty() && !code.starts_with(b"#") {
            let precedes_pattern = code.ends_with(b";;") || (code.starts_with(b"case ") && code.ends_with(b" in"));
            if std::mem::replace(&mut expects_pattern, precedes_pattern) {
                simplify_case_pattern(line);
            }
        }
        // Makes the `@test "title" {` of Bats a command that is followed by a block.
        if line.trim_ascii_start().starts_with(b"@test ")
            && let Some(space) = memchr::memmem::rfind(line, b" {")
        {
            line[space] = b';';
        }
    }
    for offset in 1..source.len().saturating_sub(1) {
        match source[offset - 1..=offset + 1] {
            // The redirection `<>`, and the base in `$((10#$n))`.
            [b'<', b'>', _] => source[offset] = b' ',
            [b'0'..=b'9', b'#', b'$'] if !source[..offset - 1].ends_with(b"{") => source[offset] = b'+',
            _ => {}
        }
    }
    rewrite_nofork_substitutions(source);
    Vec::new()
}

/// Replaces a literal pattern at the start of `line` with one word. The grammar rejects many, such as `--*' '*`.
fn simplify_case_pattern(line: &mut [u8]) {
    let (indent, mut open_quote) = (line.len() - line.trim_ascii_start().len(), None);
    if line[indent..].starts_with(b"esac") {
        return;
    }
    for offset in indent..line.len() {
        match (line[offset], open_quote) {
            (b'$' | b'`' | b'\\', _) | (b'(', None) => return,
            (b')', None) => return line[indent..offset].fill(b'x'),
            (quote @ (b'\'' | b'"'), None) => open_quote = Some(quote),
            (byte, Some(quote)) if byte == quote => open_quote = None,
            _ => {}
        }
    }
}

/// Rewrites `${ command; }` and `${| command; }` of Bash 5.3 as `$( command; )`.
fn rewrite_nofork_substitutions(source: &mut [u8]) {
    // For each unclosed brace, its offset if it starts such a substitution.
    let mut open_braces: Vec<Option<usize>> = Vec::new();
    for offset in 1..source.len().saturating_sub(1) {
        match (source[offset - 1], source[offset], source[offset + 1]) {
            (b'$', b'{', b' ' | b'\t' | b'\n' | b'|') => open_braces.push(Some(offset)),
            (_, b'{', _) if !open_braces.is_empty() => open_braces.push(None),
            (_, b'}', _) if let Some(Some(start)) = open_braces.pop() => {
                source[start..start + 2].copy_from_slice(b"( ");
                source[offset] = b')';
            }
            _ => {}
        }
    }
}
