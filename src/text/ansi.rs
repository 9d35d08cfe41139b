//! Interprets the escape sequences in a program's output. This is the only ANSI parser; `vte` does the tokenizing.
//! Runs on the calling thread.

use vte::{Params, Parser, Perform};

/// A longer line is emitted in parts, and a later carriage return replaces only the last part.
const MAX_LINE_BYTES: usize = 64 << 10;
const CONTROL_PICTURES_START: u32 = 0x2400;

/// A sequence that indicates a full-screen program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScreenControl {
    EnterAlternateScreen {
        mode: u16,
    },
    LeaveAlternateScreen,
    /// Both are counted from 1.
    MoveCursor {
        row: u16,
        column: u16,
    },
}

impl ScreenControl {
    fn parse(params: &Params, intermediates: &[u8], action: char) -> Option<Self> {
        let mut values = params.iter().map(|param| param[0]);
        match (intermediates, action) {
            (b"?", 'h' | 'l') => {
                let mode = values.find(|mode| matches!(mode, 47 | 1047 | 1049))?;
                Some(if action == 'h' { Self::EnterAlternateScreen { mode } } else { Self::LeaveAlternateScreen })
            }
            (b"", 'H' | 'f' | 'd') => {
                let row = values.next().unwrap_or(1).max(1);
                Some(Self::MoveCursor { row, column: values.next().unwrap_or(1).max(1) })
            }
            _ => None,
        }
    }
}

/// Converts a stream of output to plain text. It removes escape sequences, and keeps only the last state of a line
/// that is redrawn, such as a progress bar.
#[derive(Default)]
pub struct PlainTextRenderer {
    /// Exists from an ESC to the end of its line, so that an unterminated sequence consumes only that line.
    parser: Option<Box<Parser>>,
    line: LineState,
}

#[derive(Default)]
struct LineState {
    text: String,
    /// The cursor has returned to the first column, so the next character replaces the line.
    is_redrawing: bool,
    screen_control: Option<ScreenControl>,
}

impl PlainTextRenderer {
    /// Appends the lines that `input` completes to `output`.
    pub fn push(&mut self, mut input: &str, output: &mut String) {
        while let Some((_, rest)) = self.push_until_screen_control(input, output) {
            input = rest;
        }
    }

    /// Like [`Self::push`], but stops after the first [`ScreenControl`], and returns it with the remaining input.
    pub fn push_until_screen_control<'a>(
        &mut self,
        mut input: &'a str,
        output: &mut String,
    ) -> Option<(ScreenControl, &'a str)> {
        while !input.is_empty() {
            if let Some(parser) = &mut self.parser {
                let line_length = memchr::memchr(b'\n', input.as_bytes()).unwrap_or(input.len());
                let consumed = parser.advance_until_terminated(&mut self.line, &input.as_bytes()[..line_length]);
                input = &input[input.ceil_char_boundary(consumed)..];
                if let Some(control) = self.line.screen_control.take() {
                    self.parser = None;
                    return Some((control, input));
                }
                if input.starts_with('\n') {
                    self.parser = None;
                }
            } else {
                input = self.push_unescaped(input, output);
            }
            if self.line.text.len() > MAX_LINE_BYTES {
                self.flush_line(output);
            }
        }
        None
    }

    /// Consumes `input` up to its first control character other than LF and tab, and then that character.
    fn push_unescaped<'a>(&mut self, input: &'a str, output: &mut String) -> &'a str {
        // 0xC2 starts the encoding of the C1 controls.
        let is_special = |byte: &u8| *byte < b' ' && !matches!(byte, b'\n' | b'\t') || matches!(byte, 0x7f | 0xc2);
        let (plain, rest) = input.split_at(input.as_bytes().iter().position(is_special).unwrap_or(input.len()));
        let (complete_lines, partial_line) = plain.split_at(plain.rfind('\n').map_or(0, |end| end + 1));
        if !complete_lines.is_empty() {
            if self.line.is_redrawing && !complete_lines.starts_with('\n') {
                self.line.text.clear();
            }
            self.flush_line(output);
            output.push_str(complete_lines);
        }
        if !partial_line.is_empty() {
            self.line.append(partial_line);
        }
        let mut characters = rest.chars();
        match characters.next() {
            Some('\x1b') => {
                self.parser = Some(Box::default());
                return rest;
            }
            Some(control) if control.is_control() => self.line.execute(control as u8),
            Some(character) => self.line.print(character),
            None => {}
        }
        characters.as_str()
    }

    /// The unterminated last line, which a redraw can still replace.
    pub fn partial_line(&self) -> &str {
        &self.line.text
    }

    /// Moves the unterminated last line to `output`.
    pub fn flush_line(&mut self, output: &mut String) {
        output.push_str(&self.line.text);
        self.line.text.clear();
        self.line.is_redrawing = false;
    }
}

impl LineState {
    fn append(&mut self, text: &str) {
        if std::mem::take(&mut self.is_redrawing) {
            self.text.clear();
        }
        self.text.push_str(text);
    }
}

impl Perform for LineState {
    fn print(&mut self, character: char) {
        if character != '\x7f' {
            self.append(character.encode_utf8(&mut [0; 4]));
        }
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\r' => self.is_redrawing = true,
            b'\t' => self.print('\t'),
            0x08 => drop(self.text.pop()),
            0x07 | 0x0e | 0x0f | 0x7f.. => {}
            // Other control characters may be data, as in the output of `find -print0`.
            _ => self.print(char::from_u32(CONTROL_PICTURES_START + u32::from(byte)).unwrap_or_default()),
        }
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], _is_truncated: bool, action: char) {
        if action == 'G' && params.iter().all(|param| param[0] <= 1) {
            self.is_redrawing = true;
        }
        self.screen_control = ScreenControl::parse(params, intermediates, action);
    }

    fn terminated(&self) -> bool {
        self.screen_control.is_some()
    }
}

/// Applies a [`PlainTextRenderer`] to a complete text.
pub fn render_plain_text(input: &str) -> String {
    let mut renderer = PlainTextRenderer::default();
    let mut output = String::with_capacity(input.len());
    renderer.push(input, &mut output);
    renderer.flush_line(&mut output);
    output
}

/// Follows a stream of output, to know whether it has left a terminal on the alternate screen.
#[derive(Default)]
pub struct AlternateScreenTracker {
    parser: Parser,
    state: AlternateScreenMode,
}

#[derive(Default)]
struct AlternateScreenMode(Option<u16>);

impl AlternateScreenTracker {
    pub fn push(&mut self, output: &[u8]) {
        self.parser.advance(&mut self.state, output);
    }

    /// The private mode that selected the alternate screen, while that screen is active.
    pub fn active_mode(&self) -> Option<u16> {
        self.state.0
    }
}

impl Perform for AlternateScreenMode {
    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], _is_truncated: bool, action: char) {
        match ScreenControl::parse(params, intermediates, action) {
            Some(ScreenControl::EnterAlternateScreen { mode }) => self.0 = Some(mode),
            Some(ScreenControl::LeaveAlternateScreen) => self.0 = None,
            _ => {}
        }
    }
}

/// Parses one sequence, and records whether it sets a color or erases the rest of the line.
#[derive(Default)]
struct ColorDetector {
    is_color: Option<bool>,
}

impl Perform for ColorDetector {
    fn execute(&mut self, _byte: u8) {
        self.is_color = Some(false);
    }

    fn csi_dispatch(&mut self, _params: &Params, intermediates: &[u8], _is_truncated: bool, action: char) {
        self.is_color = Some(intermediates.is_empty() && matches!(action, 'm' | 'K'));
    }

    fn terminated(&self) -> bool {
        self.is_color.is_some()
    }
}

/// Removes the sequences that set a color or erase the rest of the line, and keeps all others. `grep` puts them inside
/// a match, which may be a secret.
pub fn strip_colors(text: &str) -> String {
    let mut segments = text.split('\x1b');
    let mut plain = segments.next().unwrap_or_default().to_owned();
    for segment in segments {
        let (mut parser, mut detector) = (Parser::new(), ColorDetector::default());
        parser.advance(&mut detector, b"\x1b");
        let length = parser.advance_until_terminated(&mut detector, segment.as_bytes());
        match detector.is_color {
            Some(true) => plain.push_str(&segment[length..]),
            _ => plain.extend(["\x1b", segment]),
        }
    }
    plain
}

/// Appends `characters` to `text`, and escapes those that a terminal would interpret.
pub fn push_escaped(text: &mut String, characters: impl Iterator<Item = char>) {
    for character in characters {
        let is_bidi_control = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() && character != '\t' || is_bidi_control {
            text.extend(character.escape_default());
        } else {
            text.push(character);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rendering_does_not_depend_on_chunk_boundaries() {
        let input =
            "a\r\n10%\r20%\x1b[1G\x1b[32mdone é\x1b[0m\r\n\x1b]0;title\x07x\x08y\0£\u{85}\n\x1b]open\nlast\x1b[2;1H!";
        let expected = "a\ndone é\ny␀£\n\nlast!";
        for (split, _) in input.char_indices() {
            let (mut renderer, mut output) = (PlainTextRenderer::default(), String::new());
            renderer.push(&input[..split], &mut output);
            renderer.push(&input[split..], &mut output);
            renderer.flush_line(&mut output);
            assert_eq!(output, expected, "split at {split}");
        }
    }

    #[test]
    fn only_colors_are_stripped() {
        assert_eq!(strip_colors("a\x1b[01;31m\x1b[Kb\x1b[2Jc\x1b[1\nm\x1b"), "ab\x1b[2Jc\x1b[1\nm\x1b");
    }
}
