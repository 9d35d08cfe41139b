//! Rewrites the constructs that the TypeScript grammar misparses. Runs on the thread that parses the file.

use std::ops::Range;

use crate::analysis::tokens::{blank_except_newlines, is_word, peek_tokens, rewrite_at_word, tokenize};

pub fn preprocess(source: &mut [u8]) -> Vec<Range<usize>> {
    let mut offset = 0;
    let from = memchr::memmem::Finder::new(b"from");
    while let Some(index) = from.find(&source[offset..]) {
        offset += index + from.needle().len();
        let rest = &mut source[offset..];
        if let Some(attributes) = find_import_attributes(rest) {
            blank_except_newlines(&mut rest[attributes]);
        }
    }
    separate_call_signatures(source);
    blank_recent_modifiers(source);
    Vec::new()
}

/// Blanks the modifiers of recent JavaScript and TypeScript versions that the grammar lacks.
fn blank_recent_modifiers(source: &mut [u8]) {
    for modifier in [&b"defer"[..], b"source", b"type", b"accessor", b"using", b"out", b"in"] {
        rewrite_at_word(source, modifier, |before, text| {
            let before = before.trim_ascii_end();
            let starts_type_parameter = before.ends_with(b"<") || before.ends_with(b",");
            let is_in_context = match modifier {
                b"defer" | b"source" => before.ends_with(b"import"),
                b"type" => before.ends_with(b"export"),
                b"accessor" => before.ends_with(b"static"),
                b"using" => before.ends_with(b"("),
                b"out" => starts_type_parameter || before.ends_with(b"in"),
                _ => starts_type_parameter,
            };
            if !is_in_context || text.get(modifier.len()) != Some(&b' ') {
                return;
            }
            let [_, next, following] = peek_tokens(text);
            let is_modifier = match modifier {
                b"defer" | b"type" => next == b"*",
                b"source" => following == b"from",
                b"accessor" => is_word(next) || next == b"#",
                b"using" => following == b"of",
                _ => {
                    next.first().is_some_and(u8::is_ascii_uppercase)
                        && matches!(following, b"," | b">" | b"=" | b"extends")
                }
            };
            if is_modifier {
                text[..modifier.len()].fill(b' ');
            }
        });
    }
}

/// Finds `with { type: "json" }`, which the grammar rejects on an export. `rest` is the text after `from`.
fn find_import_attributes(rest: &[u8]) -> Option<Range<usize>> {
    const MAX_BYTES: usize = 400;
    let near = &rest[..rest.len().min(MAX_BYTES)];
    let mut parts = tokenize(near);
    parts.next().filter(|module| matches!(near[module.start], b'"' | b'\''))?;
    let keyword = parts.next().filter(|word| matches!(&near[word.clone()], b"with" | b"assert"))?;
    parts.next().filter(|open| near[open.start] == b'{')?;
    let is_attribute = |part: &[u8]| is_word(part) || b":,'\"".contains(&part[0]);
    let close = parts.find(|part| !is_attribute(&near[part.clone()])).filter(|close| near[close.start] == b'}')?;
    Some(keyword.start..close.end)
}

/// Inserts a semicolon into the indentation of a call signature that starts with `<T>`, which the grammar would parse
/// as type arguments of the previous line.
fn separate_call_signatures(source: &mut [u8]) {
    let mut follows_type = false;
    for line in source.split_mut(|&byte| byte == b'\n') {
        let indent = line.len() - line.trim_ascii_start().len();
        let code = &line[indent..];
        if matches!(code, [] | [b'*', ..] | [b'/', b'/' | b'*', ..]) {
            continue;
        }
        let needs_semicolon = follows_type && indent > 0 && code.strip_prefix(b"<").is_some_and(are_type_parameters);
        follows_type = may_end_in_type(code);
        if needs_semicolon {
            line[indent - 1] = b';';
        }
    }
}

fn are_type_parameters(text: &[u8]) -> bool {
    let mut parts = tokenize(text).map(|part| &text[part]).skip_while(|&word| word == b"const");
    parts.next().is_none_or(|name| {
        is_word(name)
            && matches!((parts.next(), parts.next()), (Some(b"," | b"=" | b"extends"), _) | (Some(b">"), Some(b"(")))
    })
}

fn may_end_in_type(line: &[u8]) -> bool {
    (line.contains(&b':') || b"}>])|".contains(&line[0]))
        && tokenize(line)
            .last()
            .is_some_and(|last| !b"=:?,;({[<|&".contains(&line[last.start]) && !line[..last.end].ends_with(b"=>"))
}
