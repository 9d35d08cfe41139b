//! The definition of the language Go. Immutable; used on any thread.

mod imports;
mod preprocess;
mod rules;

use super::{Language, Visibility, WordSet};
use crate::analysis::collect::Grammar;
use crate::analysis::tokens::tokenize;

static GO_GRAMMARS: [Grammar; 1] = [Grammar::new(&["go"], || tree_sitter_go::LANGUAGE.into())];

pub static GO: Language = Language {
    name: "go",
    grammars: &GO_GRAMMARS,
    interpreters: &[],
    rules: &rules::RULES,
    resolve: imports::resolve,
    extract_imports: Some(extract_imports),
    strip_qualifier: None,
    find_submodule: None,
    visibility: Visibility::Package,
    self_names: &[],
    super_names: &[],
    constructor: None,
    has_implicit_self: false,
    has_class_body_scope: false,
    has_explicit_exports: false,
    has_structural_interfaces: true,
    has_function_namespace: false,
    reopens_types: false,
    index_stems: &[],
    builtins: &BUILTINS,
};

/// Returns the text before the first declaration, since all imports precede it.
fn extract_imports(text: &str) -> String {
    let is_declaration = |token: &[u8]| matches!(token, b"func" | b"type" | b"var" | b"const");
    let first = tokenize(text.as_bytes()).find(|token| is_declaration(&text.as_bytes()[token.clone()]));
    first.and_then(|first| text.get(..first.start)).unwrap_or(text).to_owned()
}

static BUILTINS: WordSet = WordSet::new(
    "any append bool byte cap clear close complex complex128 complex64 copy delete error float32 float64 imag int \
     int16 int32 int64 int8 len make max min new panic print println real recover rune string uint uint16 uint32 \
     uint64 uint8 uintptr",
);

/// The first segments of the standard library's import paths.
static STANDARD_LIBRARY: WordSet = WordSet::new(
    "C archive bufio builtin bytes cmp compress container context crypto database debug embed encoding errors \
     expvar flag fmt go hash html image index internal io iter log maps math mime net os path plugin reflect regexp \
     runtime simd slices sort strconv strings structs sync syscall testing text time unicode unique unsafe uuid weak",
);
