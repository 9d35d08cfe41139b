//! Rewrites the constructs of C++20 and later, and of C23, that the grammar lacks. Runs on the thread that parses the
//! file.

use std::ops::Range;

use crate::analysis::tokens::{
    blank_except_newlines, find_group_end, is_word, overwrite_all, peek_tokens, rewrite_at_word, tokenize,
};

/// Returns the blanked ranges that contained names.
pub fn rewrite_recent_syntax(source: &mut [u8]) -> Vec<Range<usize>> {
    rewrite_modules(source);
    // An explicit object parameter.
    rewrite_at_word(source, b"this", |before, text| {
        if before.ends_with(b"(") && text[4..].starts_with(b" ") && is_word(peek_tokens::<2>(text)[1]) {
            text[..4].fill(b' ');
        }
    });
    rewrite_at_word(source, b"consteval", |before, text| {
        if peek_tokens::<2>(text)[1] == b"{" {
            let is_condition = before.trim_ascii_end().ends_with(b"if");
            text[..9].copy_from_slice(if is_condition { b"(true)   " } else { b"         " });
        }
    });
    rewrite_at_word(source, b"template", |_, text| {
        if peek_tokens::<2>(text)[1] == b"for" {
            text[..8].fill(b' ');
        }
    });
    rewrite_operators(source);
    blank_contracts(source)
}

fn is_line_start(before: &[u8]) -> bool {
    before.iter().rev().find(|byte| !matches!(byte, b' ' | b'\t')).is_none_or(|&byte| byte == b'\n')
}

/// Whether the line that `text` starts with is `keyword name;`, where the name is that of a module or a header.
fn is_module_directive(text: &[u8]) -> bool {
    let line = text.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let mut tokens = tokenize(line).skip(1).map(|token| &line[token]);
    let is_name_part = |token: &[u8]| is_word(token) || b".:<>/\"".contains(&token[0]);
    tokens.find(|token| !is_name_part(token)) == Some(b";")
}

/// Removes `export`, and turns `module` and `import` into directives, which the grammar accepts by any name.
pub fn rewrite_modules(source: &mut [u8]) {
    let mut block_offsets = Vec::new();
    rewrite_at_word(source, b"export", |before, text| {
        let [_, next, following] = peek_tokens(text);
        let is_keyword = next == b"{" || next == b"[" || (is_word(next) && !matches!(following, b";" | b"="));
        if is_keyword && (is_line_start(before) || matches!(before, [.., b';' | b'{' | b'}', b' '])) {
            block_offsets.extend((next == b"{").then_some(before.len()));
            text[..6].fill(b' ');
        }
    });
    let mut searched_end = 0;
    for offset in block_offsets {
        if offset < searched_end {
            continue;
        }
        let Some(length) = find_group_end(&source[offset..]) else { break };
        searched_end = offset + length;
        let open = tokenize(&source[offset..]).next().map_or(0, |brace| brace.start);
        source[offset + open] = b' ';
        source[searched_end - 1] = b' ';
    }
    for keyword in [b"module", b"import"] {
        rewrite_at_word(source, keyword, |before, text| {
            if is_line_start(before) && matches!(text[6..], [b' ' | b';', ..]) && is_module_directive(text) {
                text[0] = b'#';
            }
        });
    }
}

/// Removes the operators of reflection and of pack indexing, and `#embed`.
fn rewrite_operators(source: &mut [u8]) {
    if memchr::memmem::find(source, b"^^").is_some() {
        // A fundamental type is not an expression, so it becomes part of a name.
        for keyword in ["bool", "char", "double", "float", "int", "long", "short", "unsigned", "void"] {
            overwrite_all(source, format!("^^{keyword}").as_bytes(), b"__");
        }
        overwrite_all(source, b"^^", b"  ");
    }
    overwrite_all(source, b"[...", b"[   ");
    overwrite_all(source, b"...[", b"   ");
    overwrite_all(source, b"#embed ", b"0   //");
}

/// Blanks the `pre(…)` and `post(…)` after a function's parameters.
fn blank_contracts(source: &mut [u8]) -> Vec<Range<usize>> {
    let mut blanked_ranges = Vec::new();
    for keyword in [&b"post"[..], b"pre"] {
        rewrite_at_word(source, keyword, |before, text| {
            let follows_declarator = [&b")"[..], b"const", b"noexcept", b"override"]
                .iter()
                .any(|end| before.trim_ascii_end().ends_with(end));
            // After `if (…)`, it is a call.
            if follows_declarator
                && peek_tokens::<2>(text)[1] == b"("
                && let Some(end) = find_group_end(text)
                && (peek_tokens::<1>(&text[end..]) != [b";"] || !follows_condition(before))
            {
                blank_except_newlines(&mut text[..end]);
                blanked_ranges.push(before.len()..before.len() + end);
            }
        });
    }
    blanked_ranges
}

/// Whether the last statement in `before` starts with a keyword that has a condition.
fn follows_condition(before: &[u8]) -> bool {
    const MAX_BYTES: usize = 400;
    let recent = &before[before.len().saturating_sub(MAX_BYTES)..];
    let statement = recent.rsplit(|byte| b";{}".contains(byte)).next().unwrap_or_default();
    let [first] = peek_tokens(statement);
    matches!(first, b"if" | b"else" | b"while" | b"(")
        || statement.iter().filter(|&&byte| byte == b')').count()
            > statement.iter().filter(|&&byte| byte == b'(').count()
}
