//! The definition of the languages C and C++, which share one grammar. Immutable; used on any thread.

mod declarators;
mod imports;
mod macros;
mod preprocess;
mod prototypes;
mod recent_syntax;
mod rules;

use super::{Language, Visibility, WordSet};
use crate::analysis::collect::Grammar;

static CPP_GRAMMARS: [Grammar; 1] =
    [Grammar::new(&["cpp", "cc", "cxx", "hpp", "h", "hh", "hxx", "c", "cppm", "ixx"], || {
        tree_sitter_cpp::LANGUAGE.into()
    })];

pub static CPP: Language = Language {
    name: "cpp",
    grammars: &CPP_GRAMMARS,
    interpreters: &[],
    rules: &rules::RULES,
    resolve: imports::resolve,
    extract_imports: Some(preprocess::extract_includes),
    strip_qualifier: None,
    find_submodule: None,
    visibility: Visibility::Transitive,
    self_names: &["this"],
    super_names: &[],
    constructor: None,
    has_implicit_self: true,
    has_class_body_scope: false,
    has_explicit_exports: false,
    has_structural_interfaces: false,
    has_function_namespace: false,
    reopens_types: false,
    index_stems: &[],
    builtins: &BUILTINS,
};

/// The casts, and the functions of the C library that compilers build in.
static BUILTINS: WordSet = WordSet::new(
    "abort abs alignof assert calloc const_cast decltype defined dynamic_cast exit fprintf fputs free malloc memchr \
     memcmp memcpy memmove memset offsetof printf putchar puts realloc reinterpret_cast scanf sizeof snprintf \
     sprintf static_assert static_cast strcat strchr strcmp strcpy strlen strncmp strncpy strrchr strstr typeid \
     va_arg va_copy va_end va_start",
);

/// The headers of C, C++ and POSIX.
static STANDARD_HEADERS: WordSet = WordSet::new(
    "aio.h algorithm alloca.h any array assert.h atomic barrier bit bitset cassert ccomplex cctype cerrno cfenv \
     cfloat charconv chrono cinttypes ciso646 climits clocale cmath codecvt compare complex complex.h concepts \
     condition_variable coroutine csetjmp csignal cstdalign cstdarg cstdbool cstddef cstdint cstdio cstdlib cstring \
     ctgmath ctime ctype.h cuchar cwchar cwctype deque dirent.h dlfcn.h endian.h errno.h exception execution \
     expected fcntl.h fenv.h filesystem flat_map flat_set float.h fnmatch.h format forward_list fstream functional \
     future generator getopt.h glob.h grp.h iconv.h initializer_list inttypes.h iomanip ios iosfwd iostream \
     iso646.h istream iterator langinfo.h latch libgen.h limits limits.h list locale locale.h map math.h mdspan \
     memory memory_resource mutex netdb.h new numbers numeric optional ostream poll.h print pthread.h pwd.h queue \
     random ranges ratio regex regex.h sched.h scoped_allocator semaphore semaphore.h set setjmp.h shared_mutex \
     signal.h source_location span spanstream spawn.h sstream stack stacktrace stdalign.h stdarg.h stdatomic.h \
     stdbool.h stddef.h stdexcept stdfloat stdint.h stdio.h stdlib.h stdnoreturn.h stop_token streambuf string \
     string.h string_view strings.h syncstream syslog.h system_error termios.h tgmath.h thread threads.h time.h \
     tuple type_traits typeindex typeinfo uchar.h unistd.h unordered_map unordered_set utility utime.h valarray \
     variant vector version wchar.h wctype.h",
);

static STANDARD_DIRECTORIES: WordSet = WordSet::new("arpa bits linux net netinet sys");
