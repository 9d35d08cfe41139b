//! Rewrites the constructs of recent Go versions that the grammar lacks. Runs on the thread that parses the file.

use std::ops::Range;

use crate::analysis::tokens::{find_group_end, is_word, peek_tokens, rewrite_at_word, tokenize};

pub fn preprocess(source: &mut [u8]) -> Vec<Range<usize>> {
    let mut blanked_ranges = Vec::new();
    rewrite_at_word(source, b"func", |before, text| {
        if (before.is_empty() || before.ends_with(b"\n"))
            && let Some(parameters) = find_method_type_parameters(text)
        {
            blanked_ranges.push(before.len() + parameters.start..before.len() + parameters.end);
            text[parameters].fill(b' ');
        }
    });
    // The grammar accepts only a type as the argument of `new`, so it must see another name.
    rewrite_at_word(source, b"new", |_, text| {
        if peek_tokens::<2>(text)[1] == b"("
            && !is_type(&text[4..find_group_end(text).map_or(text.len(), |end| end - 1)])
        {
            text[0] = b'N';
        }
    });
    blanked_ranges
}

/// Finds the `[U any]` in `func (l List) Map[U any]()`, which `text` starts with.
fn find_method_type_parameters(text: &[u8]) -> Option<Range<usize>> {
    let receiver_end = find_group_end(text).filter(|_| peek_tokens::<2>(text)[1] == b"(")?;
    let rest = &text[receiver_end..];
    let mut tokens = tokenize(rest);
    let (name, bracket) = (tokens.next()?, tokens.next()?);
    if !is_word(&rest[name]) || rest[bracket.start] != b'[' {
        return None;
    }
    Some(receiver_end + bracket.start..receiver_end + find_group_end(rest)?)
}

/// Whether the grammar should parse `argument` as a type. A named type, such as `*list.List[T]`, is also an expression.
fn is_type(argument: &[u8]) -> bool {
    let mut tokens = tokenize(argument).map(|token| &argument[token]).skip_while(|&token| token == b"*").peekable();
    if tokens.peek().is_some_and(|&first| first == b"[" || first == b"map") && !argument.contains(&b'{') {
        return true;
    }
    let mut is_name = true;
    for token in tokens {
        if matches!(token, b"struct" | b"interface" | b"chan" | b"func") {
            // The rest is a composite literal or a call.
            return !argument.windows(2).any(|pair| matches!(pair, b"}{" | b"}("));
        }
        is_name &= is_word(token) || token == b".";
    }
    is_name
}
