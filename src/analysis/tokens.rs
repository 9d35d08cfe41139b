//! A tokenizer for C-like syntax, for the preprocessors and for code that has no syntax tree. Runs on the thread that
//! parses the file.

use std::ops::Range;

/// Returns the byte ranges of the words and punctuation in `source`, without comments. A literal is one token.
pub fn tokenize(source: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut offset = 0;
    std::iter::from_fn(move || {
        loop {
            let rest = source.get(offset..).filter(|rest| !rest.is_empty())?;
            let find_end = |end: &[u8], from: usize| {
                memchr::memmem::find(&rest[from..], end).map_or(rest.len(), |index| from + index + end.len())
            };
            let (length, is_token) = match rest {
                [b'/', b'/', ..] => (find_end(b"\n", 2), false),
                [b'/', b'*', ..] => (find_end(b"*/", 2), false),
                [b'R', b'"', after @ ..] if let Some(length) = after.iter().take(17).position(|&byte| byte == b'(') => {
                    (find_end(&[b")", &after[..length], b"\""].concat(), length + 3), true)
                }
                [quote @ (b'"' | b'\''), ..] => (get_literal_length(rest, *quote), true),
                [first, ..] if is_word_byte(*first) => {
                    (rest.iter().take_while(|&&byte| is_word_byte(byte)).count(), true)
                }
                _ => (1, !rest[0].is_ascii_whitespace()),
            };
            offset += length;
            if is_token {
                return Some(offset - length..offset);
            }
        }
    })
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

pub fn is_word(token: &[u8]) -> bool {
    token.first().is_some_and(|&first| is_word_byte(first) && !first.is_ascii_digit()) && !token.contains(&b'"')
}

fn get_literal_length(text: &[u8], quote: u8) -> usize {
    let mut offset = 1;
    while offset < text.len() && text[offset] != quote && text[offset] != b'\n' {
        offset += if text[offset] == b'\\' { 2 } else { 1 };
    }
    text.len().min(offset + 1)
}

pub fn is_macro_name(name: impl AsRef<[u8]>) -> bool {
    let name = name.as_ref();
    name.len() > 2 && is_word(name) && name.iter().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'))
}

pub fn blank_except_newlines(text: &mut [u8]) {
    for byte in text.iter_mut().filter(|byte| **byte != b'\n') {
        *byte = b' ';
    }
}

/// Calls `rewrite` for each occurrence of `word` as a whole word, with the text before it and a bounded part of the text
/// that starts with it. It does not recognize strings and comments.
pub fn rewrite_at_word(source: &mut [u8], word: &[u8], mut rewrite: impl FnMut(&[u8], &mut [u8])) {
    const MAX_BYTES: usize = 400;
    let (finder, mut offset) = (memchr::memmem::Finder::new(word), 0);
    while let Some(gap) = finder.find(&source[offset..]) {
        let (before, rest) = source.split_at_mut(offset + gap);
        offset += gap + word.len();
        if !before.last().is_some_and(|&byte| is_word_byte(byte))
            && !rest.get(word.len()).is_some_and(|&byte| is_word_byte(byte))
        {
            let length = rest.len().min(MAX_BYTES);
            rewrite(before, &mut rest[..length]);
        }
    }
}

/// Returns the texts of the first `N` tokens of `source`. Those that do not exist are empty.
pub fn peek_tokens<const N: usize>(source: &[u8]) -> [&[u8]; N] {
    let mut tokens = tokenize(source);
    std::array::from_fn(|_| tokens.next().map_or(&[][..], |token| &source[token]))
}

/// Returns the offset after the bracket that closes the first bracket in `source`.
pub fn find_group_end(source: &[u8]) -> Option<usize> {
    let mut depth = 0usize;
    for token in tokenize(source) {
        match source[token.start] {
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' if depth == 1 => return Some(token.end),
            b')' | b']' | b'}' => depth = depth.checked_sub(1)?,
            _ => {}
        }
    }
    None
}

/// Overwrites the start of each occurrence of `pattern` with `replacement`, which must not be longer.
pub fn overwrite_all(source: &mut [u8], pattern: &[u8], replacement: &[u8]) {
    let (finder, mut offset) = (memchr::memmem::Finder::new(pattern), 0);
    while let Some(gap) = finder.find(&source[offset..]) {
        source[offset + gap..][..replacement.len()].copy_from_slice(replacement);
        offset += gap + pattern.len();
    }
}
