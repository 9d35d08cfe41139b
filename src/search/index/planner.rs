//! Derives from a pattern a condition on literals that every matching line satisfies. Whatever it cannot prove, it
//! leaves out of the condition. Runs on search threads.

use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, Hir, HirKind, Repetition};

use super::grams::{GramId, GramSet, MIN_GRAM_BYTES, extract_literal_grams, fold_case};

/// The most strings that adjacent classes, options and alternations are expanded to.
const MAX_EXPANSIONS: usize = 16;
/// A longer string is split, which bounds the cost of an expansion.
const MAX_STRING_BYTES: usize = 64;
const MAX_UNROLLED_REPETITIONS: u32 = 4;

/// A condition on the case-folded literals that a line contains.
pub type GramQuery = Query<String>;

pub enum Query<L> {
    Literal(L),
    /// True if empty.
    All(Vec<Query<L>>),
    Any(Vec<Query<L>>),
}

impl<L> Query<L> {
    /// Evaluates the query for up to 64 blocks at once, one per bit. It and `filter` return a subset of `candidates`.
    pub(super) fn evaluate(&self, mut candidates: u64, filter: &impl Fn(&L, u64) -> u64) -> u64 {
        match self {
            Self::Literal(literal) => filter(literal, candidates),
            Self::All(parts) => {
                for part in parts {
                    candidates = part.evaluate(candidates, filter);
                }
                candidates
            }
            Self::Any(parts) => {
                let mut matched = 0;
                for part in parts {
                    matched |= part.evaluate(candidates & !matched, filter);
                }
                matched
            }
        }
    }
}

impl GramQuery {
    /// Plans `regex`, which has the syntax of regex-syntax. Returns `None` if any line could match.
    pub fn plan(regex: &str, case_sensitive: bool) -> Option<Self> {
        let mut parser = ParserBuilder::new().multi_line(true).utf8(false).case_insensitive(!case_sensitive).build();
        let query = analyze(&parser.parse(regex).ok()?).into_query();
        (!query.is_always_true()).then_some(query)
    }

    /// Replaces each literal with its n-grams.
    pub(super) fn compile(&self, common_grams: &GramSet) -> Query<Vec<GramId>> {
        let compile_parts = |parts: &[Self]| parts.iter().map(|part| part.compile(common_grams)).collect();
        match self {
            Self::Literal(literal) => Query::Literal(extract_literal_grams(literal, common_grams)),
            Self::All(parts) => Query::All(compile_parts(parts)),
            Self::Any(parts) => Query::Any(compile_parts(parts)),
        }
    }

    fn for_string(string: String) -> Self {
        if string.len() < MIN_GRAM_BYTES { Self::All(Vec::new()) } else { Self::Literal(string) }
    }

    fn for_all(mut parts: Vec<Self>) -> Self {
        parts.retain(|part| !part.is_always_true());
        Self::All(parts)
    }

    fn for_any(parts: Vec<Self>) -> Self {
        if parts.iter().any(Self::is_always_true) { Self::All(Vec::new()) } else { Self::Any(parts) }
    }

    fn is_always_true(&self) -> bool {
        matches!(self, Self::All(parts) if parts.is_empty())
    }
}

/// What is known about the case-folded text that a subexpression matches.
enum Analysis {
    /// It is one of these strings.
    Exact(Vec<String>),
    /// It satisfies this query.
    Inexact(GramQuery),
}

impl Analysis {
    fn unknown() -> Self {
        Self::Inexact(GramQuery::All(Vec::new()))
    }

    fn from_strings(mut strings: Vec<String>) -> Self {
        strings.sort_unstable();
        strings.dedup();
        let is_small = strings.len() <= MAX_EXPANSIONS;
        let analysis = Self::Exact(strings);
        if is_small { analysis } else { Self::Inexact(analysis.into_query()) }
    }

    fn into_query(self) -> GramQuery {
        match self {
            Self::Exact(strings) => GramQuery::for_any(strings.into_iter().map(GramQuery::for_string).collect()),
            Self::Inexact(query) => query,
        }
    }
}

/// Accumulates the parts of a concatenation.
struct Concatenation {
    /// The possible texts since the last split.
    suffixes: Vec<String>,
    /// The conditions from before the last split. Empty if there was none.
    conditions: Vec<GramQuery>,
}

impl Concatenation {
    fn new() -> Self {
        Self { suffixes: vec![String::new()], conditions: Vec::new() }
    }

    /// The parser has limited the depth of `hir`.
    fn append(&mut self, hir: &Hir) {
        match hir.kind() {
            HirKind::Empty | HirKind::Look(_) => {}
            HirKind::Literal(literal) => match str::from_utf8(&literal.0) {
                Ok(text) => {
                    for character in text.chars() {
                        self.append_strings(&[fold_case(character).into()]);
                    }
                }
                Err(_) => self.split(),
            },
            HirKind::Class(class) => self.append_analysis(analyze_class(class)),
            HirKind::Capture(group) => self.append(&group.sub),
            HirKind::Concat(parts) => {
                for part in parts {
                    self.append(part);
                }
            }
            HirKind::Alternation(branches) => self.append_analysis(analyze_alternation(branches)),
            HirKind::Repetition(repetition) => self.append_repetition(repetition),
        }
    }

    fn append_repetition(&mut self, &Repetition { min, max, ref sub, .. }: &Repetition) {
        match analyze(sub) {
            Analysis::Exact(mut strings) if min == 0 && max == Some(1) => {
                strings.push(String::new());
                self.append_analysis(Analysis::from_strings(strings));
            }
            _ if min == 0 => self.split(),
            Analysis::Exact(strings) => {
                // The text both starts and ends with the required repetitions.
                let is_unrolled = max == Some(min) && min <= MAX_UNROLLED_REPETITIONS;
                for _ in 0..min.min(MAX_UNROLLED_REPETITIONS) {
                    self.append_strings(&strings);
                }
                if !is_unrolled {
                    self.split();
                    self.append_strings(&strings);
                }
            }
            inexact => self.append_analysis(inexact),
        }
    }

    fn append_analysis(&mut self, analysis: Analysis) {
        match analysis {
            Analysis::Exact(strings) => self.append_strings(&strings),
            Analysis::Inexact(query) => {
                self.split();
                self.conditions.push(query);
            }
        }
    }

    fn append_strings(&mut self, strings: &[String]) {
        let is_too_long = self.suffixes.iter().any(|suffix| suffix.len() > MAX_STRING_BYTES);
        if is_too_long || self.suffixes.len() * strings.len() > MAX_EXPANSIONS {
            self.split();
        }
        let mut extended = Vec::new();
        for suffix in &self.suffixes {
            extended.extend(strings.iter().map(|string| format!("{suffix}{string}")));
        }
        self.suffixes = extended;
    }

    /// Turns the suffixes into a condition, since unknown text may follow them.
    fn split(&mut self) {
        let suffixes = std::mem::replace(&mut self.suffixes, vec![String::new()]);
        self.conditions.push(Analysis::Exact(suffixes).into_query());
    }

    fn finish(mut self) -> Analysis {
        if self.conditions.is_empty() {
            return Analysis::from_strings(self.suffixes);
        }
        self.split();
        Analysis::Inexact(GramQuery::for_all(self.conditions))
    }
}

fn analyze(hir: &Hir) -> Analysis {
    let mut concatenation = Concatenation::new();
    concatenation.append(hir);
    concatenation.finish()
}

fn analyze_alternation(branches: &[Hir]) -> Analysis {
    let (mut strings, mut queries) = (Vec::new(), Vec::new());
    for branch in branches {
        match analyze(branch) {
            Analysis::Exact(branch_strings) => strings.extend(branch_strings),
            Analysis::Inexact(query) => queries.push(query),
        }
    }
    if queries.is_empty() {
        return Analysis::from_strings(strings);
    }
    queries.push(Analysis::Exact(strings).into_query());
    Analysis::Inexact(GramQuery::for_any(queries))
}

fn analyze_class(class: &Class) -> Analysis {
    let Class::Unicode(class) = class else { return Analysis::unknown() };
    let members = class.iter().flat_map(|range| range.start()..=range.end());
    // Searched text has no NUL. Folding merges at most four characters.
    let members: Vec<_> = members.filter(|&member| member != '\0').take(4 * MAX_EXPANSIONS + 1).collect();
    if members.len() > 4 * MAX_EXPANSIONS {
        return Analysis::unknown();
    }
    Analysis::from_strings(members.into_iter().map(|member| fold_case(member).into()).collect())
}
