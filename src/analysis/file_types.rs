//! Classifies a file as supported source code, unsupported source code, or neither. Used on any thread.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

use super::languages::Dialect;

/// The extensions of programming languages. Those of a language that this build supports are recognized first.
const SOURCE_EXTENSIONS: &[&str] = &[
    "ada", "adb", "ads", "asm", "astro", "awk", "bas", "bash", "bat", "c", "c++", "cbl", "cc", "cjs", "clj", "cljc",
    "cljs", "cob", "coffee", "cpp", "cppm", "cr", "cs", "cts", "cu", "cuh", "cxx", "dart", "el", "elm", "erb", "erl",
    "ex", "exs", "f", "f03", "f90", "f95", "fish", "fs", "fsx", "gd", "gleam", "go", "groovy", "h", "h++", "hh", "hpp",
    "hrl", "hs", "hx", "hxx", "inl", "ipp", "ipynb", "ixx", "java", "jl", "js", "jsp", "jsx", "ksh", "kt", "kts",
    "lhs", "lisp", "lua", "m", "mjs", "ml", "mli", "mm", "mts", "nim", "pas", "php", "pl", "pm", "ps1", "purs", "py",
    "pyi", "pyw", "pyx", "r", "rb", "rkt", "rs", "s", "scala", "scm", "sh", "sol", "sv", "svelte", "swift", "tcl",
    "tpp", "ts", "tsx", "v", "vb", "vue", "zig", "zsh",
];

#[derive(Clone)]
pub enum FileClass {
    Supported(Dialect),
    /// Source code of the given type: an extension such as `.hs`, or an interpreter such as `#!perl`.
    Unsupported(Arc<str>),
    /// Only a shebang line can tell.
    PossibleScript,
    Other,
}

pub fn classify_path(path: &Path) -> FileClass {
    let Some(extension) = path.extension().and_then(OsStr::to_str) else { return FileClass::PossibleScript };
    if let Some(dialect) = Dialect::from_extension(extension) {
        return FileClass::Supported(dialect);
    }
    match extension.to_ascii_lowercase().as_str() {
        "cgi" | "fcgi" | "wsgi" => FileClass::PossibleScript,
        extension if SOURCE_EXTENSIONS.binary_search(&extension).is_ok() => {
            FileClass::Unsupported(format!(".{extension}").into())
        }
        _ => FileClass::Other,
    }
}

/// Classifies a file by the interpreter in its shebang line, if it has one.
pub fn classify_interpreter(interpreter: Option<&str>) -> FileClass {
    let Some(interpreter) = interpreter else { return FileClass::Other };
    match Dialect::from_shebang(format!("#!{interpreter}").as_bytes()) {
        Some(dialect) => FileClass::Supported(dialect),
        None => FileClass::Unsupported(format!("#!{interpreter}").into()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn source_extensions_are_sorted() {
        assert!(super::SOURCE_EXTENSIONS.is_sorted());
    }
}
