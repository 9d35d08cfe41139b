//! Divides a text into nested blocks by its indentation, which a syntax error does not disturb. Runs on the thread that
//! parses the file.

use std::ops::Range;

/// The first words of the lines that close a block or start its next section, at the block's own indentation.
const CLOSERS: [&[u8]; 7] = [b"}", b")", b"]", b"end", b"fi", b"done", b"esac"];
const CONTINUATIONS: [&[u8]; 17] = [
    b"{", b">", b"else", b"elif", b"elsif", b"elseif", b"except", b"finally", b"catch", b"rescue", b"ensure", b"when",
    b"where", b"then", b"do", b"case", b"default",
];

/// A line of code, without its line ending.
#[derive(Clone, Copy)]
pub struct Line {
    pub start: u32,
    pub code_start: u32,
    pub end: u32,
}

impl Line {
    pub fn indent(self) -> u32 {
        self.code_start - self.start
    }

    pub fn code(self, text: &[u8]) -> &[u8] {
        &text[self.code_start as usize..self.end as usize]
    }

    pub fn is_closer(self, text: &[u8]) -> bool {
        CLOSERS.contains(&get_first_token(self.code(text)))
    }
}

fn get_first_token(code: &[u8]) -> &[u8] {
    let word_length = code.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count();
    &code[..word_length.max(1).min(code.len())]
}

/// Returns the lines whose indentation is meaningful. Comments, directives, annotations and labels are omitted.
pub fn list_lines(text: &[u8]) -> Vec<Line> {
    let (mut lines, mut start) = (Vec::new(), 0);
    for line in text.split(|&byte| byte == b'\n') {
        let code = line.trim_ascii();
        let first_token = get_first_token(code);
        let is_label =
            code[first_token.len()..] == *b":" && first_token != b"try" && !CONTINUATIONS.contains(&first_token);
        let is_annotation = code.starts_with(b"@") && !code.contains(&b'{') && !code.contains(&b'=');
        let is_comment = matches!(code, [b'#', ..] | [b'/', b'/' | b'*', ..] | [b'*'] | [b'*', b' ' | b'/', ..]);
        if !(code.is_empty() || is_label || is_annotation || is_comment) {
            let code_start = start + (line.len() - line.trim_ascii_start().len()) as u32;
            lines.push(Line { start, code_start, end: code_start + code.len() as u32 });
        }
        start += line.len() as u32 + 1;
    }
    lines
}

/// Splits `lines[range]` into blocks. A block is a line with the least indentation, the more indented lines that follow
/// it, and the lines that continue or close it.
pub fn split_blocks(text: &[u8], lines: &[Line], range: Range<usize>) -> Vec<Range<usize>> {
    let level = lines[range.clone()].iter().map(|line| line.indent()).min().unwrap_or(0);
    let mut blocks: Vec<Range<usize>> = Vec::new();
    for index in range {
        let line = lines[index];
        let continues_block = |block: &&mut Range<usize>| {
            let previous = lines[block.end - 1];
            let is_closed = previous.indent() == level
                && match previous.code(text) {
                    [.., b'}' | b';'] => true,
                    [.., b'{' | b'(' | b'['] => false,
                    _ => previous.is_closer(text),
                };
            line.indent() > level
                || CONTINUATIONS.contains(&get_first_token(line.code(text)))
                || (line.is_closer(text) && !is_closed)
        };
        match blocks.last_mut().filter(continues_block) {
            Some(block) => block.end = index + 1,
            None => blocks.push(index..index + 1),
        }
    }
    blocks
}

/// Returns the bodies of `block`: its runs of more indented lines, without the continuation lines of a header.
pub fn list_bodies(lines: &[Line], block: Range<usize>) -> Vec<Range<usize>> {
    let level = lines[block.start].indent();
    let (mut bodies, mut start) = (Vec::new(), block.start);
    for run in lines[block].chunk_by(|left, right| (left.indent() > level) == (right.indent() > level)) {
        let least_indented = run.iter().enumerate().min_by_key(|(_, line)| line.indent());
        if let Some((header_length, _)) = least_indented.filter(|(_, line)| line.indent() > level) {
            bodies.push(start + header_length..start + run.len());
        }
        start += run.len();
    }
    bodies
}
