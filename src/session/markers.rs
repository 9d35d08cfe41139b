//! Extracts the wrapper's markers from a terminal's output. Runs on the poll thread.
//!
//! A marker is RS, the shell's nonce, a letter, a number, `;`, a text and US. The echo of a typed line cannot produce
//! one, because a terminal echoes control characters in caret notation.

const START: char = '\x1e';
const END: char = '\x1f';
const MAX_BODY_BYTES: usize = 8 << 10;

#[derive(Debug, PartialEq, Eq)]
pub enum Token<'a> {
    Text(&'a str),
    CommandStarted {
        dialect_number: i32,
    },
    CommandEnded {
        exit_code: i32,
    },
    /// The shell is exiting, and `set -e` is on.
    ExitingUnderErrexit {
        exit_code: i32,
        directory: &'a str,
    },
    /// The shell is exiting, and `set -e` is off.
    Exiting,
}

pub struct MarkerParser {
    /// RS and the nonce.
    prefix: String,
    /// The end of the previous text, if it may be the start of a marker.
    partial_marker: String,
}

impl MarkerParser {
    pub fn new(nonce: &str) -> Self {
        Self { prefix: format!("{START}{nonce}"), partial_marker: String::new() }
    }

    /// Uses `text` as its buffer. The tokens do not depend on how the output is divided among calls.
    pub fn tokenize<'a>(&mut self, text: &'a mut String) -> Vec<Token<'a>> {
        text.insert_str(0, &std::mem::take(&mut self.partial_marker));
        let text = text.as_str();
        let mut tokens = Vec::new();
        let mut text_start = 0;
        for start in memchr::memchr_iter(START as u8, text.as_bytes()) {
            let rest = &text[start..];
            let Some(body) = rest.strip_prefix(&self.prefix) else {
                if self.prefix.starts_with(rest) {
                    self.partial_marker = rest.into();
                }
                continue;
            };
            match body.bytes().take(MAX_BODY_BYTES).position(|byte| matches!(byte as char, END | START | '\n')) {
                Some(length) if body[length..].starts_with(END) => {
                    tokens.push(Token::Text(&text[text_start..start]));
                    tokens.extend(parse_marker(&body[..length]));
                    text_start = start + self.prefix.len() + length + 1;
                }
                None if body.len() < MAX_BODY_BYTES => self.partial_marker = rest.into(),
                // A Ctrl-C has truncated the marker.
                _ => {}
            }
        }
        tokens.push(Token::Text(&text[text_start..text.len() - self.partial_marker.len()]));
        tokens.retain(|token| *token != Token::Text(""));
        tokens
    }
}

fn parse_marker(body: &str) -> Option<Token<'_>> {
    let (header, directory) = body.split_once(';')?;
    let (kind, number) = header.split_at_checked(1)?;
    let number = number.parse().ok()?;
    match kind {
        "S" => Some(Token::CommandStarted { dialect_number: number }),
        "E" => Some(Token::CommandEnded { exit_code: number }),
        "X" => Some(Token::ExitingUnderErrexit { exit_code: number, directory }),
        "Q" => Some(Token::Exiting),
        _ => None,
    }
}
