//! Approximates the C preprocessor by blanking the constructs that the grammar misparses. Runs on the thread that
//! parses the file.

use std::ops::Range;

use crate::analysis::languages::retain_ranges;
use crate::analysis::tokens::{blank_except_newlines, is_macro_name, is_word, tokenize};

pub fn preprocess(source: &mut [u8]) -> Vec<Range<usize>> {
    blank_comments_in_macros(source);
    let mut blanked_ranges = super::recent_syntax::rewrite_recent_syntax(source);
    blanked_ranges.extend(blank_ranges(find_attribute_macros(source), source));
    blanked_ranges.extend(blank_ranges(find_unbalanced_conditionals(source), source));
    blanked_ranges
}

pub fn extract_includes(text: &str) -> String {
    let mut source = text.as_bytes().to_vec();
    super::recent_syntax::rewrite_modules(&mut source);
    let source = &source[..];
    let is_include = |token_range: &[u8]| {
        token_range.starts_with(b"#mport")
            || token_range.strip_prefix(b"#").is_some_and(|rest| rest.trim_ascii_start().starts_with(b"include"))
    };
    retain_ranges(
        text,
        tokenize_with_directives(source).filter(|token_range| is_include(&source[token_range.clone()])),
        "",
    )
}

/// Blanks the comments in directives, because the grammar ends a macro at `/*` and parses the rest of its body as code.
fn blank_comments_in_macros(source: &mut [u8]) {
    let mut gaps = Vec::new();
    for token_range in tokenize_with_directives(source).filter(|token_range| source[token_range.start] == b'#') {
        let mut end = token_range.start;
        for token in tokenize(&source[token_range.clone()]) {
            gaps.extend(Some(end..token_range.start + token.start).filter(|gap| source[gap.clone()].contains(&b'/')));
            end = token_range.start + token.end;
        }
    }
    for offset in gaps.into_iter().flatten() {
        if !source[offset..].starts_with(b"\n") && !source[offset..].starts_with(b"\\\n") {
            source[offset] = b' ';
        }
    }
}

/// Blanks `ranges` in `source`, and returns them sorted and without overlaps.
fn blank_ranges(mut ranges: Vec<Range<usize>>, source: &mut [u8]) -> Vec<Range<usize>> {
    ranges.sort_by_key(|range| range.start);
    let mut blanked_end = 0;
    for range in &mut ranges {
        *range = range.start.max(blanked_end)..range.end.max(blanked_end);
        blank_except_newlines(&mut source[range.clone()]);
        blanked_end = range.end;
    }
    ranges
}

/// Returns the tokens of `source`. Each directive is one token.
fn tokenize_with_directives(source: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    tokenize(source).filter_map(move |token| {
        if token.start < end {
            return None;
        }
        end = token.end;
        if source[token.start] == b'#' {
            let mut newlines = memchr::memchr_iter(b'\n', &source[token.start..]).map(|newline| token.start + newline);
            end = newlines.find(|&newline| source[newline - 1] != b'\\').unwrap_or(source.len());
            // A comment that starts on this line may continue on the next.
            let last = tokenize(&source[token.start..end]).last();
            end = token.start + last.map_or(1, |last| last.end);
        }
        Some(token.start..end)
    })
}

/// An `#if` whose `#endif` has not been reached.
struct Conditional {
    directives: Vec<Range<usize>>,
    depth_before: isize,
    depth_after_first_branch: Option<isize>,
    is_balanced: bool,
}

/// The grammar accepts an `#if` only around whole statements. For any other, returns the ranges of its directives and
/// of all branches except the first.
fn find_unbalanced_conditionals(source: &[u8]) -> Vec<Range<usize>> {
    let (mut blanks, mut open) = (Vec::new(), Vec::<Conditional>::new());
    let (mut depth, mut is_between_statements) = (0, true);
    for token_range in tokenize_with_directives(source) {
        let text = &source[token_range.clone()];
        let Some(directive) = text.strip_prefix(b"#").map(<[u8]>::trim_ascii_start) else {
            depth += isize::from(matches!(text, b"{" | b"(")) - isize::from(matches!(text, b"}" | b")"));
            is_between_statements = matches!(text, b";" | b"{" | b"}" | b":") || is_macro_name(text);
            continue;
        };
        if directive.starts_with(b"if") {
            let is_balanced = is_between_statements;
            open.push(Conditional {
                directives: vec![token_range],
                depth_before: depth,
                depth_after_first_branch: None,
                is_balanced,
            });
        } else if (directive.starts_with(b"el") || directive.starts_with(b"endif"))
            && let Some(mut conditional) = open.pop()
        {
            conditional.is_balanced &= is_between_statements && depth == conditional.depth_before;
            conditional.directives.push(token_range.clone());
            let depth_after = *conditional.depth_after_first_branch.get_or_insert(depth);
            if directive.starts_with(b"el") {
                depth = conditional.depth_before;
                open.push(conditional);
                continue;
            }
            depth = depth_after;
            if !conditional.is_balanced {
                blanks.extend([conditional.directives[0].clone(), conditional.directives[1].start..token_range.end]);
            }
        }
    }
    blanks
}

/// Returns the macros at positions where the grammar allows no name: `class API Name`, `API int f();`, `void f()
/// NO_THROW {`, and `BEGIN_NAMESPACE` on its own line. Also returns K&R parameter declarations.
fn find_attribute_macros(source: &[u8]) -> Vec<Range<usize>> {
    let code = TokenList {
        tokens: tokenize_with_directives(source).filter(|token_range| source[token_range.start] != b'#').collect(),
        source,
    };
    let mut blanks = Vec::new();
    let (mut index, mut previous) = (0, None);
    while index < code.tokens.len() {
        if let Some(close) = code.match_return_type_macro(index) {
            blanks.extend([index, index + 1, close].map(|index| code.tokens[index].clone()));
            previous = Some(close - 1);
            index = close + 1;
            continue;
        }
        match code.match_kr_parameters(index).or_else(|| code.match_attribute_macro(index, previous)) {
            Some(next) => {
                blanks.extend_from_slice(&code.tokens[index..next]);
                index = next;
            }
            None => {
                previous = Some(index);
                index += 1;
            }
        }
    }
    blanks
}

struct TokenList<'s> {
    source: &'s [u8],
    tokens: Vec<Range<usize>>,
}

/// A macro with longer arguments is assumed to contain code, which must be parsed.
const MAX_ARGUMENT_TOKENS: usize = 24;

impl TokenList<'_> {
    fn text(&self, index: usize) -> &[u8] {
        self.tokens.get(index).map_or(&[], |token| &self.source[token.clone()])
    }

    fn starts_line(&self, index: usize) -> bool {
        let (Some(before), Some(token)) = (self.tokens.get(index.wrapping_sub(1)), self.tokens.get(index)) else {
            return true;
        };
        self.source[before.end..token.start].contains(&b'\n')
    }

    /// Returns the index of the token after the name at `index` and its optional arguments.
    fn skip_arguments(&self, index: usize) -> Option<usize> {
        let mut depth = 0;
        for next in index + 1..index + MAX_ARGUMENT_TOKENS {
            match self.text(next) {
                b"(" => depth += 1,
                b")" if depth == 1 => return Some(next + 1),
                _ if depth == 0 => return Some(next),
                b")" => depth -= 1,
                _ => {}
            }
        }
        None
    }

    /// Whether the tokens from `index` are a type and then a name, so that no other type can precede them.
    fn is_typed_name(&self, index: usize) -> bool {
        let is_qualifier = matches!(self.text(index), b"const" | b"volatile");
        let first = index + usize::from(is_qualifier);
        let is_qualified_type =
            self.text(first + 1) == b":" && is_word(self.text(first + 3)) && self.text(first + 4) != b"(";
        let follows = self.text(first + 1);
        is_word(self.text(first))
            && self.text(first) != b"operator"
            && (is_word(follows) || matches!(follows, b"*" | b"&" | b"<") || is_qualified_type)
    }

    /// Whether the `)` at `index` ends `name(…)`, and not a cast or a condition.
    fn closes_parameters(&self, index: usize) -> bool {
        let mut depth = 0;
        let open = (1..=index).rev().take(MAX_ARGUMENT_TOKENS).find(|&offset| {
            depth += isize::from(self.text(offset) == b")") - isize::from(self.text(offset) == b"(");
            depth == 0
        });
        open.map(|open| self.text(open - 1)).is_some_and(|name| {
            let is_keyword = matches!(name, b"if" | b"while" | b"for" | b"return" | b"case" | b"else" | b"throw");
            is_word(name) && !is_keyword && !is_macro_name(name)
        })
    }

    fn follows_class_name(&self, index: usize) -> bool {
        let mut earlier = (0..index.saturating_sub(1)).rev().take(2).map(|offset| self.text(offset));
        !is_macro_name(self.text(index - 1))
            && earlier.find(|word| !is_macro_name(word)).is_some_and(|word| matches!(word, b"class" | b"struct"))
    }

    /// If the `int a; char *b;` of `f(a, b) int a; char *b; {` starts at `index`, returns the index after it.
    fn match_kr_parameters(&self, index: usize) -> Option<usize> {
        const MAX_TOKENS: usize = 160;
        let close = index.checked_sub(1).filter(|&close| self.text(close) == b")" && is_word(self.text(index)))?;
        let mut before_names = (1..close).rev().skip(1).step_by(2).take(MAX_ARGUMENT_TOKENS);
        let open =
            before_names.find(|&offset| self.text(offset) != b",").filter(|&offset| self.text(offset) == b"(")?;
        let name = self.text(open - 1);
        if !is_word(name) || is_macro_name(name) || matches!(name, b"if" | b"while" | b"switch" | b"return") {
            return None;
        }
        let mut names_parameter = false;
        for offset in index..index + MAX_TOKENS {
            match self.text(offset) {
                b";" if names_parameter && self.text(offset + 1) == b"{" => return Some(offset + 1),
                b";" if names_parameter => names_parameter = false,
                b";" | b"{" | b"}" | b"=" | b"" => break,
                word => names_parameter |= (open + 1..close).step_by(2).any(|listed| self.text(listed) == word),
            }
        }
        None
    }

    /// If `API(type) name(` starts at `index`, in the first column, returns the index of the `)` after the type.
    fn match_return_type_macro(&self, index: usize) -> Option<usize> {
        let start = self.tokens[index].start;
        if (start > 0 && self.source[start - 1] != b'\n') || !is_macro_name(self.text(index)) {
            return None;
        }
        let name = self.skip_arguments(index).filter(|&name| name > index + 3)?;
        let is_type = (index + 2..name - 1).all(|part| is_word(self.text(part)) || self.text(part) == b"*");
        let is_function = is_word(self.text(name))
            && !is_macro_name(self.text(name))
            && self.text(name + 1) == b"("
            && !self.starts_line(name);
        (is_type && is_function).then_some(name - 1)
    }

    /// If an attribute macro starts at `index`, returns the index after it.
    fn match_attribute_macro(&self, index: usize, previous: Option<usize>) -> Option<usize> {
        let name = self.text(index);
        if !is_macro_name(name) {
            return None;
        }
        let next = self.skip_arguments(index)?;
        let (after, has_arguments) = (self.text(next), next > index + 1);
        let before = previous.map_or(&b";"[..], |previous| self.text(previous));
        let is_attribute = match before {
            b"class" | b"struct" | b"union" => {
                let rest = self.text(next + 1);
                let is_second_macro = is_macro_name(after) && rest == b"(";
                is_word(after)
                    && after != b"final"
                    && (matches!(rest, b"{" | b":" | b"<") || is_word(rest) || is_second_macro)
            }
            b")" | b"const" | b"noexcept" | b"override" if name.contains(&b'_') => {
                let is_tail = matches!(after, b"{" | b"const" | b"override");
                let may_end = match before {
                    b")" => previous.is_some_and(|offset| self.closes_parameters(offset)),
                    _ => after != b":" && (has_arguments || after == b";"),
                };
                is_tail || (matches!(after, b";" | b"=" | b":") && may_end)
            }
            // As in `class Name FINAL : Base`.
            _ if is_word(before) && matches!(after, b"{" | b":") && !has_arguments => self.follows_class_name(index),
            b";" | b"{" | b"}" | b":" | b">" | b"static" | b"inline" | b"extern" | b"virtual" | b"explicit" => {
                let is_alone = self.starts_line(index) && self.starts_line(next) && name.contains(&b'_');
                let is_statement = is_alone && (is_word(after) || after.is_empty() || after == b"~");
                let is_scope_operator =
                    before == b":" && previous.is_some_and(|offset| self.text(offset.wrapping_sub(1)) == b":");
                !is_scope_operator && (is_statement || self.is_typed_name(next))
            }
            _ => false,
        };
        is_attribute.then_some(next)
    }
}
