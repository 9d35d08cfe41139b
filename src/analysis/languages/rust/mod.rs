//! The definition of the language Rust. Immutable; used on any thread.

mod imports;
mod manifest;
mod preprocess;
mod rules;
mod token_tree;
mod toml;
mod types;
mod use_tree;

use super::{Language, Visibility, WordSet};
use crate::analysis::collect::Grammar;

static RUST_GRAMMARS: [Grammar; 1] = [Grammar::new(&["rs"], || tree_sitter_rust::LANGUAGE.into())];

pub static RUST: Language = Language {
    name: "rust",
    grammars: &RUST_GRAMMARS,
    interpreters: &[],
    rules: &rules::RULES,
    resolve: imports::resolve,
    extract_imports: None,
    strip_qualifier: None,
    find_submodule: None,
    visibility: Visibility::Path,
    self_names: &["self", "Self"],
    super_names: &[],
    constructor: None,
    has_implicit_self: false,
    has_class_body_scope: false,
    has_explicit_exports: false,
    has_structural_interfaces: false,
    has_function_namespace: false,
    reopens_types: false,
    index_stems: &["mod", "lib"],
    builtins: &BUILTINS,
};

static BUILTINS: WordSet = WordSet::new(
    "Box Clone Default Err From Into Iterator Ok Option Result Some String ToString Vec align_of assert! assert_eq! \
     assert_ne! bool cfg! char column! compile_error! concat! dbg! debug_assert! debug_assert_eq! debug_assert_ne! \
     drop env! eprint! eprintln! f32 f64 file! format! format_args! i128 i16 i32 i64 i8 include! include_bytes! \
     include_str! isize line! matches! module_path! option_env! panic! print! println! size_of size_of_val str \
     stringify! thread_local! todo! u128 u16 u32 u64 u8 unimplemented! unreachable! usize vec! write! writeln!",
);
