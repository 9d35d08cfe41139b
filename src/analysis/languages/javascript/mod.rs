//! The definition of the languages JavaScript and TypeScript. Immutable; used on any thread.

mod definitions;
mod imports;
mod manifests;
mod modules;
mod preprocess;
mod rules;
mod types;

use super::{Language, Visibility, WordSet};
use crate::analysis::collect::Grammar;

/// The TSX grammar also parses JavaScript and simple Flow annotations. The JavaScript grammar would add 0.4 MB to the
/// binary.
static JAVASCRIPT_GRAMMARS: [Grammar; 1] =
    [Grammar::new(&["js", "jsx", "mjs", "cjs"], || tree_sitter_typescript::LANGUAGE_TSX.into())];

pub static JAVASCRIPT: Language = Language {
    name: "javascript",
    grammars: &JAVASCRIPT_GRAMMARS,
    interpreters: &["node", "nodejs"],
    rules: &rules::RULES,
    resolve: imports::resolve_javascript,
    extract_imports: None,
    strip_qualifier: None,
    find_submodule: None,
    visibility: Visibility::File,
    self_names: &["this"],
    super_names: &["super"],
    constructor: Some("constructor"),
    has_implicit_self: false,
    has_class_body_scope: false,
    has_explicit_exports: true,
    has_structural_interfaces: true,
    has_function_namespace: false,
    reopens_types: false,
    index_stems: &["index"],
    builtins: &BUILTINS,
};

static TYPESCRIPT_GRAMMARS: [Grammar; 2] = [
    Grammar::new(&["ts", "mts", "cts"], || tree_sitter_typescript::LANGUAGE_TYPESCRIPT.into()),
    Grammar::new(&["tsx"], || tree_sitter_typescript::LANGUAGE_TSX.into()),
];

pub static TYPESCRIPT: Language = Language {
    name: "typescript",
    interpreters: &["ts-node", "tsx", "deno", "bun"],
    grammars: &TYPESCRIPT_GRAMMARS,
    resolve: imports::resolve_typescript,
    ..JAVASCRIPT
};

static BUILTINS: WordSet = WordSet::new(
    "AbortController AggregateError Array ArrayBuffer Atomics BigInt BigInt64Array BigUint64Array Boolean Buffer \
     DataView Date Error EvalError Float32Array Float64Array Function Int16Array Int32Array Int8Array Intl JSON Map \
     Math Number Object Promise Proxy RangeError ReferenceError Reflect RegExp Set SharedArrayBuffer String Symbol \
     SyntaxError TextDecoder TextEncoder TypeError URIError URL URLSearchParams Uint16Array Uint32Array Uint8Array \
     Uint8ClampedArray WeakMap WeakRef WeakSet atob btoa clearImmediate clearInterval clearTimeout console \
     decodeURI decodeURIComponent encodeURI encodeURIComponent eval fetch isFinite isNaN parseFloat parseInt \
     process queueMicrotask require setImmediate setInterval setTimeout structuredClone",
);

static NODE_MODULES: WordSet = WordSet::new(
    "assert async_hooks buffer child_process cluster console constants crypto dgram diagnostics_channel dns domain \
     events fs http http2 https inspector module net os path perf_hooks process punycode querystring readline repl \
     stream string_decoder sys timers tls trace_events tty url util v8 vm wasi worker_threads zlib",
);
