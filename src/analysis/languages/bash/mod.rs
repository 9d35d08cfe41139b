//! The definition of the language Bash, which also covers POSIX shell scripts and Bats tests. Immutable; used on any
//! thread.

mod imports;
mod preprocess;
mod rules;

use super::{Language, Visibility, WordSet};
use crate::analysis::collect::Grammar;

static BASH_GRAMMARS: [Grammar; 1] = [Grammar::new(&["sh", "bash", "bats"], || tree_sitter_bash::LANGUAGE.into())];

pub static BASH: Language = Language {
    name: "bash",
    grammars: &BASH_GRAMMARS,
    interpreters: &["bash", "sh", "dash", "ash", "ksh", "bats"],
    rules: &rules::RULES,
    resolve: imports::resolve,
    extract_imports: None,
    strip_qualifier: Some(|symbol| symbol.trim_start_matches('$')),
    find_submodule: None,
    visibility: Visibility::Transitive,
    self_names: &[],
    super_names: &[],
    constructor: None,
    has_implicit_self: false,
    has_class_body_scope: false,
    has_structural_interfaces: false,
    has_function_namespace: true,
    has_explicit_exports: false,
    reopens_types: false,
    index_stems: &[],
    builtins: &BUILTINS,
};

static BUILTINS: WordSet = WordSet::new(
    "alias bg bind break builtin caller cd command compgen complete compopt continue coproc declare dirs disown echo \
     enable eval exec exit export false fc fg getopts hash help history jobs kill let local logout mapfile popd printf \
     pushd pwd read readarray readonly return set shift shopt source suspend test time times trap true type typeset \
     ulimit umask unalias unset wait",
);
