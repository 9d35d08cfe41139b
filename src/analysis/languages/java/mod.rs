//! The definition of the language Java. Immutable; used on any thread.

mod definitions;
mod imports;
mod preprocess;
mod rules;
mod types;

use super::{Language, Visibility, WordSet};
use crate::analysis::collect::Grammar;
use crate::analysis::tokens::tokenize;

static JAVA_GRAMMARS: [Grammar; 1] = [Grammar::new(&["java"], || tree_sitter_java::LANGUAGE.into())];

pub static JAVA: Language = Language {
    name: "java",
    grammars: &JAVA_GRAMMARS,
    interpreters: &["java"],
    rules: &rules::RULES,
    resolve: imports::resolve,
    extract_imports: Some(extract_imports),
    strip_qualifier: None,
    find_submodule: None,
    visibility: Visibility::Qualified,
    self_names: &["this"],
    super_names: &["super"],
    constructor: None,
    has_implicit_self: true,
    has_class_body_scope: false,
    has_structural_interfaces: false,
    has_function_namespace: true,
    has_explicit_exports: false,
    reopens_types: false,
    index_stems: &[],
    builtins: &BUILTINS,
};

/// Returns the statements before the first brace, since the package and all imports precede it.
fn extract_imports(text: &str) -> String {
    let source = text.as_bytes();
    let header = tokenize(source).take_while(|token| source[token.start] != b'{');
    let end = header.filter(|token| source[token.start] == b';').last().map_or(0, |semicolon| semicolon.end);
    text[..end].to_owned()
}

/// The commonly used types of `java.lang`.
static BUILTINS: WordSet = WordSet::new(
    "Appendable ArithmeticException ArrayIndexOutOfBoundsException AssertionError AutoCloseable Boolean Byte \
     CharSequence Character Class ClassCastException ClassLoader ClassNotFoundException CloneNotSupportedException \
     Cloneable Comparable Deprecated Double Enum Error Exception Float FunctionalInterface IO IllegalAccessException \
     IllegalArgumentException IllegalStateException IndexOutOfBoundsException Integer InterruptedException Iterable \
     Long Math Module NoSuchFieldException NoSuchMethodException NullPointerException Number NumberFormatException \
     Object OutOfMemoryError Override Package Process ProcessBuilder Readable Record ReflectiveOperationException \
     Runnable Runtime RuntimeException SafeVarargs ScopedValue SecurityException Short StackOverflowError \
     StackTraceElement StrictMath String StringBuffer StringBuilder SuppressWarnings System Thread ThreadLocal \
     Throwable UnsupportedOperationException Void",
);

/// The packages below `javax` that the JDK contains. The others are libraries.
static JDK_JAVAX_PACKAGES: WordSet = WordSet::new(
    "accessibility crypto imageio lang management naming net print rmi script security smartcardio sound sql swing \
     tools xml",
);
