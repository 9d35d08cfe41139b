//! Translates Python's regex syntax to that of the Rust engines. Runs on pool threads.

use super::pattern::PatternHint;

/// Matches nothing, since no text that is searched has a NUL. It replaces a line feed, which no line
/// has either, and which grep-regex rejects.
const UNMATCHABLE: char = '\0';
/// Replaces `$` in a block of lines. It also matches before a CR that ends no line.
const MULTI_LINE_END: &str = "(?R:$)";

#[derive(Default)]
pub struct Translation {
    /// Runs in linear time over many lines. It matches wherever `exact` does, and in a line with no CR
    /// is equivalent to it unless `needs_backtracking`.
    pub linear: String,
    /// For one line without its ending.
    pub exact: String,
    pub needs_backtracking: bool,
    pub hint: Option<PatternHint>,
}

impl Translation {
    /// Returns the variant of `linear` for one line without its line ending, if it differs.
    pub fn get_single_line_pattern(&self) -> Option<String> {
        self.linear.contains(MULTI_LINE_END).then(|| self.linear.replace(MULTI_LINE_END, "$"))
    }
}

#[derive(Clone, Copy, Default)]
struct Flags {
    verbose: bool,
    ascii: bool,
}

enum Group {
    Plain,
    /// Omitted from the linear pattern, which had this length before it.
    LookAround(usize),
    Conditional,
}

#[derive(Default)]
struct Translator<'p> {
    rest: &'p str,
    output: Translation,
    flags: Flags,
    open_groups: Vec<(Group, Flags)>,
    /// The name, or "", of each capturing group.
    captures: Vec<&'p str>,
    /// Whether a quantifier may follow. The two engines interpret one without an operand differently.
    is_repeatable: bool,
}

/// The meaning of an escape sequence.
enum Item {
    Char(char),
    Class(String),
}

pub fn translate_literal(text: &str) -> Translation {
    let mut translator = Translator::default();
    for character in text.chars() {
        translator.emit_char(character);
    }
    if text.contains(r"\n") {
        translator.output.hint.get_or_insert(PatternHint::EscapedLineBreakInLiteral);
    }
    translator.output
}

/// An error says what is wrong with the pattern.
pub fn translate_regex(pattern: &str) -> Result<Translation, String> {
    let mut translator = Translator { rest: pattern, ..Translator::default() };
    while let Some(character) = translator.next_char() {
        translator.translate_char(character)?;
    }
    if translator.open_groups.is_empty() { Ok(translator.output) } else { Err("a `(` is never closed".into()) }
}

fn escape_char(character: char) -> String {
    if character.is_alphanumeric() || character == '_' {
        character.into()
    } else {
        format!("\\x{{{:x}}}", u32::from(character))
    }
}

fn starts_with_posix_class(text: &str) -> bool {
    let Some(rest) = text.strip_prefix("[:") else { return false };
    let after_name = rest.trim_start_matches(|character: char| character.is_ascii_lowercase());
    after_name.len() < rest.len() && after_name.starts_with(":]")
}

impl<'p> Translator<'p> {
    fn next_char(&mut self) -> Option<char> {
        let character = self.rest.chars().next()?;
        self.rest = &self.rest[character.len_utf8()..];
        Some(character)
    }

    fn consume_prefix(&mut self, prefix: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(prefix) else { return false };
        self.rest = rest;
        true
    }

    fn take_until(&mut self, end: char) -> Result<&'p str, String> {
        let (taken, rest) = self.rest.split_once(end).ok_or_else(|| format!("a `{end}` is missing"))?;
        self.rest = rest;
        Ok(taken)
    }

    fn take_digits(&mut self, max_length: usize, radix: u32) -> &'p str {
        let length = self.rest.chars().take(max_length).take_while(|digit| digit.is_digit(radix)).count();
        let (digits, rest) = self.rest.split_at(length);
        self.rest = rest;
        digits
    }

    fn emit(&mut self, pattern: &str) {
        self.is_repeatable = false;
        self.output.linear.push_str(pattern);
        self.output.exact.push_str(pattern);
    }

    fn emit_backtracking(&mut self, linear: &str, exact: &str) {
        self.output.needs_backtracking = true;
        self.is_repeatable = false;
        self.output.linear.push_str(linear);
        self.output.exact.push_str(exact);
    }

    fn emit_item(&mut self, pattern: &str) {
        self.emit(pattern);
        self.is_repeatable = true;
    }

    fn emit_line_end(&mut self) {
        self.is_repeatable = false;
        self.output.linear.push_str(MULTI_LINE_END);
        self.output.exact.push('$');
    }

    fn emit_char(&mut self, character: char) {
        if character == '\n' {
            self.output.hint.get_or_insert(PatternHint::LineBreak);
        }
        self.emit_item(&escape_char(if character == '\n' { UNMATCHABLE } else { character }));
    }

    fn translate_char(&mut self, character: char) -> Result<(), String> {
        match character {
            '#' if self.flags.verbose => self.rest = self.rest.split_once('\n').map_or("", |(_, rest)| rest),
            _ if self.flags.verbose && character.is_ascii_whitespace() => {}
            '\\' => self.translate_escape()?,
            '[' => self.translate_class()?,
            '(' => self.open_group()?,
            ')' => self.close_group()?,
            '$' => self.emit_line_end(),
            '.' => self.emit_item("."),
            '^' | '|' => self.emit(&character.to_string()),
            '*' | '+' | '?' => self.emit_quantifier(&character.to_string())?,
            '{' => self.translate_brace()?,
            _ => self.emit_char(character),
        }
        Ok(())
    }

    fn emit_quantifier(&mut self, quantifier: &str) -> Result<(), String> {
        if !self.is_repeatable {
            return Err(format!("`{quantifier}` follows nothing that can be repeated"));
        }
        self.emit(quantifier);
        if self.consume_prefix("?") {
            self.emit("?");
        } else if self.consume_prefix("+") {
            self.emit_backtracking("", "+");
        }
        Ok(())
    }

    /// A brace that starts no quantifier is literal.
    fn translate_brace(&mut self) -> Result<(), String> {
        let after_brace = self.rest;
        let min = self.take_digits(usize::MAX, 10);
        let max = self.consume_prefix(",").then(|| self.take_digits(usize::MAX, 10));
        match (self.consume_prefix("}"), max) {
            (true, Some(max)) => self.emit_quantifier(&format!("{{{min:0>1},{max}}}")),
            (true, None) if !min.is_empty() => self.emit_quantifier(&format!("{{{min}}}")),
            _ => {
                self.rest = after_brace;
                self.emit_char('{');
                Ok(())
            }
        }
    }

    fn translate_escape(&mut self) -> Result<(), String> {
        if self.rest.starts_with('|') {
            self.output.hint.get_or_insert(PatternHint::EscapedAlternation);
        } else if self.rest.starts_with(['<', '>']) {
            self.output.hint.get_or_insert(PatternHint::EscapedWordBoundary);
        }
        let is_octal = self.rest.bytes().take(3).filter(|digit| matches!(digit, b'0'..=b'7')).count() == 3;
        if self.consume_prefix("A") {
            self.emit("^");
        } else if self.consume_prefix("Z") || self.consume_prefix("z") {
            self.emit_line_end();
        } else if self.consume_prefix("b") {
            self.emit_word_boundary(r"\b");
        } else if self.consume_prefix("B") {
            self.emit_word_boundary(r"\B");
        } else if !is_octal && self.rest.starts_with(|digit| matches!(digit, '1'..='9')) {
            let number = self.take_digits(2, 10);
            self.emit_back_reference(number)?;
        } else {
            match self.parse_escape()? {
                Item::Char(character) => self.emit_char(character),
                Item::Class(class) => self.emit_item(&class),
            }
        }
        Ok(())
    }

    fn emit_word_boundary(&mut self, assertion: &str) {
        if !self.flags.ascii {
            return self.emit(assertion);
        }
        // The backtracking engine has no ASCII word boundary, so look-around replaces it.
        let (word, [after_word, after_other]) =
            ("(?-i:[0-9A-Z_a-z])", if assertion == r"\b" { ['!', '='] } else { ['=', '!'] });
        // The linear engine also matches `\B` between the bytes of a character.
        self.output.needs_backtracking |= assertion == r"\B";
        self.output.linear += &format!("(?-u:{assertion})");
        self.output.exact += &format!("(?:(?<={word})(?{after_word}{word})|(?<!{word})(?{after_other}{word}))");
        self.is_repeatable = false;
    }

    fn find_group_number(&self, name: &str) -> Result<usize, String> {
        let number = name.parse().ok().or_else(|| Some(self.captures.iter().position(|capture| *capture == name)? + 1));
        number
            .filter(|number| (1..=self.captures.len()).contains(number))
            .ok_or_else(|| format!("there is no group `{name}`"))
    }

    fn emit_back_reference(&mut self, name: &str) -> Result<(), String> {
        let number = self.find_group_number(name)?;
        self.emit_backtracking("(?:.*)", &format!(r"(?:\{number})"));
        self.is_repeatable = true;
        Ok(())
    }

    /// Parses an escape sequence that means the same inside and outside a class.
    fn parse_escape(&mut self) -> Result<Item, String> {
        if self.rest.starts_with(|digit: char| digit.is_digit(8)) {
            return self.parse_code_point(3, 8);
        }
        let letter = self.next_char().ok_or("it ends in a lone backslash")?;
        Ok(match letter {
            'd' | 's' | 'w' | 'D' | 'S' | 'W' if self.flags.ascii => {
                let name = match letter.to_ascii_lowercase() {
                    'd' => "digit",
                    's' => "space",
                    _ => "word",
                };
                Item::Class(format!("[[:{}{name}:]]", if letter.is_uppercase() { "^" } else { "" }))
            }
            'd' | 's' | 'w' | 'D' | 'S' | 'W' => Item::Class(format!("\\{letter}")),
            'p' | 'P' if self.consume_prefix("{") => Item::Class(format!("\\{letter}{{{}}}", self.take_until('}')?)),
            'x' => self.parse_code_point(2, 16)?,
            'u' => self.parse_code_point(4, 16)?,
            'U' => self.parse_code_point(8, 16)?,
            'a' => Item::Char('\x07'),
            'b' => Item::Char('\x08'),
            'f' => Item::Char('\x0c'),
            'n' => Item::Char('\n'),
            'r' => Item::Char('\r'),
            't' => Item::Char('\t'),
            'v' => Item::Char('\x0b'),
            _ if letter.is_ascii_alphanumeric() => return Err(format!("`\\{letter}` is not a valid escape sequence")),
            _ => Item::Char(letter),
        })
    }

    fn parse_code_point(&mut self, length: usize, radix: u32) -> Result<Item, String> {
        let digits = self.take_digits(length, radix);
        let number = u32::from_str_radix(digits, radix).ok().filter(|_| radix == 8 || digits.len() == length);
        number
            .and_then(char::from_u32)
            .map(Item::Char)
            .ok_or_else(|| format!("the character code `{digits}` is incomplete or invalid"))
    }

    fn parse_class_item(&mut self) -> Result<Item, String> {
        match self.next_char().ok_or("a `[` is never closed")? {
            '\\' => self.parse_escape(),
            character => Ok(Item::Char(character)),
        }
    }

    /// Every character is escaped, so that `[`, `&&` and `--` are literal, as in Python.
    fn translate_class(&mut self) -> Result<(), String> {
        // With UNMATCHABLE in it, a class is not empty after grep-regex removes the line feed.
        let mut class = if self.consume_prefix("^") { "[^".into() } else { format!("[{}", escape_char(UNMATCHABLE)) };
        let empty_length = class.len();
        while class.len() == empty_length || !self.consume_prefix("]") {
            if starts_with_posix_class(self.rest) {
                self.output.hint = Some(PatternHint::PosixClass);
            }
            match self.parse_class_item()? {
                Item::Class(named) => class.push_str(&named),
                Item::Char(first) if !self.rest.starts_with("-]") && self.consume_prefix("-") => {
                    match self.parse_class_item()? {
                        Item::Char(last) if first <= last => {
                            class.extend([escape_char(first), "-".into(), escape_char(last)])
                        }
                        _ => return Err(format!("the range that starts with `{first}` is invalid")),
                    }
                }
                Item::Char(character) => class.push_str(&escape_char(character)),
            }
        }
        self.emit_item(&(class + "]"));
        Ok(())
    }

    fn open_group(&mut self) -> Result<(), String> {
        let outer_flags = self.flags;
        let group = if !self.consume_prefix("?") {
            self.open_capture("")
        } else if let Some(look) = ["=", "!", "<=", "<!"].into_iter().find(|look| self.consume_prefix(look)) {
            self.emit_backtracking("", &format!("(?{look}"));
            Group::LookAround(self.output.linear.len())
        } else if self.consume_prefix("P<") || self.consume_prefix("<") {
            let name = self.take_until('>')?;
            self.open_capture(name)
        } else if self.consume_prefix("P=") {
            return self.take_until(')').and_then(|name| self.emit_back_reference(name));
        } else if self.consume_prefix("#") {
            return self.take_until(')').map(drop);
        } else if self.consume_prefix(">") {
            self.emit_backtracking("(?:", "(?>");
            Group::Plain
        } else if self.consume_prefix("(") {
            let number = self.take_until(')').and_then(|name| self.find_group_number(name))?;
            self.emit_backtracking("(?:", &format!("(?({number})"));
            Group::Conditional
        } else if self.set_flags()? {
            Group::Plain
        } else {
            return Ok(());
        };
        self.open_groups.push((group, outer_flags));
        Ok(())
    }

    fn open_capture(&mut self, name: &'p str) -> Group {
        self.captures.push(name);
        self.is_repeatable = false;
        self.output.linear.push_str("(?:");
        self.output.exact.push('(');
        Group::Plain
    }

    /// Reads the flags of `(?i)` or `(?i:`, and returns whether they open a group.
    fn set_flags(&mut self) -> Result<bool, String> {
        let (mut is_enabled, mut case) = (true, "");
        loop {
            match self.next_char() {
                Some('-') => is_enabled = false,
                Some('i') => case = if is_enabled { "i" } else { "-i" },
                Some('x') => self.flags.verbose = is_enabled,
                Some('a') => self.flags.ascii = is_enabled,
                // Within one line of Unicode text, these change nothing.
                Some('m' | 's' | 'u') => {}
                Some(':') => {
                    self.emit(&format!("(?{case}:"));
                    return Ok(true);
                }
                Some(')') if case.is_empty() => return Ok(false),
                Some(')') => {
                    self.emit(&format!("(?{case})"));
                    return Ok(false);
                }
                _ => return Err("`(?` is followed by no known flag or kind of group".into()),
            }
        }
    }

    fn close_group(&mut self) -> Result<(), String> {
        let (group, outer_flags) = self.open_groups.pop().ok_or("a `)` closes nothing")?;
        self.flags = outer_flags;
        match group {
            Group::Plain => {}
            Group::LookAround(length) => self.output.linear.replace_range(length.., "(?:"),
            Group::Conditional => self.output.linear.push('|'),
        }
        self.emit_item(")");
        Ok(())
    }
}
