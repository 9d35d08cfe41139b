//! Git's wildcard syntax, matched bytewise in at most quadratic time. Braces are literal. Runs on pool threads.

/// A pattern for a path, split at its slashes.
pub struct Wildcard {
    segments: Vec<Segment>,
    /// The byte that every match ends in. It rejects most paths with one comparison.
    last_byte: Option<u8>,
}

enum Segment {
    /// `**`: any number of path components.
    AnyComponents,
    Component(Vec<Token>),
}

enum Token {
    Byte(u8),
    AnyByte,
    AnyBytes,
    Class(Box<[bool; 256]>),
}

impl Wildcard {
    /// Returns `None` for a malformed pattern, which matches nothing in git. If `ignores_case`, the pattern matches
    /// paths that the caller has converted to lower case.
    pub fn parse(pattern: &[u8], ignores_case: bool) -> Option<Self> {
        let (mut segments, mut tokens, mut rest) = (Vec::new(), Vec::new(), pattern);
        while let Some(&byte) = rest.split_off_first() {
            let token = match byte {
                b'*' => Token::AnyBytes,
                b'?' => Token::AnyByte,
                b'[' => Token::Class(parse_class(&mut rest, ignores_case)?),
                b'\\' => Token::Byte(*rest.split_off_first()?),
                _ => Token::Byte(byte),
            };
            match token {
                Token::Byte(b'/') => segments.push(Segment::new(std::mem::take(&mut tokens))),
                Token::Byte(byte) if ignores_case => tokens.push(Token::Byte(byte.to_ascii_lowercase())),
                _ => tokens.push(token),
            }
        }
        let last_byte = if let Some(&Token::Byte(byte)) = tokens.last() { Some(byte) } else { None };
        // A trailing `**` matches what is inside a directory, but not the directory.
        if matches!(segments.push_mut(Segment::new(tokens)), Segment::AnyComponents) {
            segments.push(Segment::Component(vec![Token::AnyBytes]));
        }
        Some(Self { segments, last_byte })
    }

    #[inline]
    pub fn matches(&self, path: &[u8]) -> bool {
        (self.last_byte.is_none() || self.last_byte.as_ref() == path.last()) && self.matches_components(path)
    }

    fn matches_components(&self, path: &[u8]) -> bool {
        match_sequence(
            &self.segments,
            path.split(|&byte| byte == b'/'),
            |segment| matches!(segment, Segment::AnyComponents),
            |segment, name| matches!(segment, Segment::Component(tokens) if match_name(tokens, name)),
        )
    }
}

impl Segment {
    fn new(tokens: Vec<Token>) -> Self {
        if tokens.len() >= 2 && tokens.iter().all(|token| matches!(token, Token::AnyBytes)) {
            return Self::AnyComponents;
        }
        Self::Component(tokens)
    }
}

fn match_name(tokens: &[Token], name: &[u8]) -> bool {
    let matches_byte = |token: &Token, &byte: &u8| match token {
        Token::Byte(expected) => *expected == byte,
        Token::Class(members) => members[usize::from(byte)],
        Token::AnyByte | Token::AnyBytes => true,
    };
    match_sequence(tokens, name.iter(), |token| matches!(token, Token::AnyBytes), matches_byte)
}

/// Matches `items` against `pattern`, in which a star matches any number of items and every other element matches one.
/// After a mismatch, only the latest star needs to take another item.
fn match_sequence<P, I: Iterator + Clone>(
    mut pattern: &[P],
    mut items: I,
    is_star: impl Fn(&P) -> bool,
    matches_item: impl Fn(&P, I::Item) -> bool,
) -> bool {
    let mut after_star = None;
    loop {
        let element = pattern.split_off_first();
        if element.is_some_and(&is_star) {
            after_star = Some((pattern, items.clone()));
            continue;
        }
        let is_match = match (element, items.next()) {
            (None, None) => return true,
            (Some(element), Some(item)) => matches_item(element, item),
            _ => false,
        };
        if !is_match {
            let Some((resumed_pattern, resumed_items)) = &mut after_star else { return false };
            if resumed_items.next().is_none() {
                return false;
            }
            (pattern, items) = (resumed_pattern, resumed_items.clone());
        }
    }
}

/// Parses a bracket expression. `rest` starts after the `[`, and is advanced past the `]`.
fn parse_class(rest: &mut &[u8], ignores_case: bool) -> Option<Box<[bool; 256]>> {
    let is_negated = matches!(rest.first(), Some(b'!' | b'^'));
    *rest = &rest[usize::from(is_negated)..];
    let (mut members, mut range_start, initial_length) = (Box::new([false; 256]), None, rest.len());
    while rest.len() == initial_length || rest.first() != Some(&b']') {
        if let Some(name) = split_off_class_name(rest) {
            let is_member = find_named_class(name)?;
            for byte in (0..=u8::MAX).filter(is_member) {
                members[usize::from(byte)] = true;
            }
            range_start = None;
        } else if let (Some(start), [b'-', end, ..]) = (range_start, *rest)
            && *end != b']'
        {
            *rest = &rest[1..];
            for byte in start..=split_off_escaped_byte(rest)? {
                members[usize::from(byte)] = true;
            }
            range_start = None;
        } else {
            let byte = split_off_escaped_byte(rest)?;
            members[usize::from(byte)] = true;
            range_start = Some(byte);
        }
    }
    *rest = &rest[1..];
    if ignores_case {
        for upper in b'A'..=b'Z' {
            members[usize::from(upper.to_ascii_lowercase())] |= members[usize::from(upper)];
        }
    }
    for is_member in members.iter_mut() {
        *is_member ^= is_negated;
    }
    Some(members)
}

fn split_off_escaped_byte(rest: &mut &[u8]) -> Option<u8> {
    match *rest.split_off_first()? {
        b'\\' => rest.split_off_first().copied(),
        byte => Some(byte),
    }
}

/// If `rest` starts with `[:name:]`, advances past it and returns the name.
fn split_off_class_name<'p>(rest: &mut &'p [u8]) -> Option<&'p [u8]> {
    let inner = rest.strip_prefix(b"[:")?;
    let end = memchr::memchr(b']', inner)?;
    let name = inner[..end].strip_suffix(b":")?;
    *rest = &inner[end + 1..];
    Some(name)
}

fn find_named_class(name: &[u8]) -> Option<fn(&u8) -> bool> {
    Some(match name {
        b"alnum" => u8::is_ascii_alphanumeric,
        b"alpha" => u8::is_ascii_alphabetic,
        b"blank" => |byte| matches!(byte, b' ' | b'\t'),
        b"cntrl" => u8::is_ascii_control,
        b"digit" => u8::is_ascii_digit,
        b"graph" => u8::is_ascii_graphic,
        b"lower" => u8::is_ascii_lowercase,
        b"print" => |byte| matches!(byte, b' '..=b'~'),
        b"punct" => u8::is_ascii_punctuation,
        b"space" => |byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r'),
        b"upper" => u8::is_ascii_uppercase,
        b"xdigit" => u8::is_ascii_hexdigit,
        _ => return None,
    })
}
