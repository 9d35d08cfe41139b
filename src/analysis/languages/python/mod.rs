//! The definition of the language Python. Immutable; used on any thread.

mod imports;
mod preprocess;
mod quoted_names;
mod recent_syntax;
mod rules;
mod statements;
mod types;

use std::sync::OnceLock;

use super::{Language, Visibility, WordSet};
use crate::analysis::collect::Grammar;
use crate::sys::scanner_guard::{GuardedGrammar, GuardedLanguage, guard_scanner};

static PYTHON_GRAMMARS: [Grammar; 1] =
    [Grammar::new(&["py", "pyi", "pyx"], || guard_scanner::<PythonGrammar>(tree_sitter_python::LANGUAGE.into()))];

/// With hundreds of indentation levels, the scanner overruns the buffer by one byte.
struct PythonGrammar;

impl GuardedGrammar for PythonGrammar {
    fn get_slot() -> &'static OnceLock<GuardedLanguage> {
        static SLOT: OnceLock<GuardedLanguage> = OnceLock::new();
        &SLOT
    }
}

pub static PYTHON: Language = Language {
    name: "python",
    grammars: &PYTHON_GRAMMARS,
    interpreters: &["python", "pypy"],
    rules: &rules::RULES,
    resolve: imports::resolve,
    extract_imports: Some(statements::extract_imports),
    strip_qualifier: None,
    find_submodule: Some(imports::find_submodule),
    visibility: Visibility::File,
    self_names: &[types::SELF],
    super_names: &["super()"],
    constructor: Some("__init__"),
    has_implicit_self: false,
    has_class_body_scope: true,
    has_explicit_exports: false,
    has_structural_interfaces: false,
    has_function_namespace: false,
    reopens_types: false,
    index_stems: &["__init__"],
    builtins: &BUILTINS,
};

static BUILTINS: WordSet = WordSet::new(
    "ArithmeticError AssertionError AttributeError BaseException BaseExceptionGroup BlockingIOError BrokenPipeError \
     BufferError BytesWarning ChildProcessError ConnectionAbortedError ConnectionError ConnectionRefusedError \
     ConnectionResetError DeprecationWarning EOFError EncodingWarning EnvironmentError Exception ExceptionGroup \
     FileExistsError FileNotFoundError FloatingPointError FutureWarning GeneratorExit IOError ImportError \
     ImportWarning IndentationError IndexError InterruptedError IsADirectoryError KeyError KeyboardInterrupt \
     LookupError MemoryError ModuleNotFoundError NameError NotADirectoryError NotImplemented NotImplementedError \
     OSError OverflowError PendingDeprecationWarning PermissionError ProcessLookupError RecursionError \
     ReferenceError ResourceWarning RuntimeError RuntimeWarning StopAsyncIteration StopIteration SyntaxError \
     SyntaxWarning SystemError SystemExit TabError TimeoutError TypeError UnboundLocalError UnicodeDecodeError \
     UnicodeEncodeError UnicodeError UnicodeTranslateError UnicodeWarning UserWarning ValueError Warning \
     ZeroDivisionError __import__ abs aiter all anext any ascii bin bool breakpoint bytearray bytes callable chr \
     classmethod compile complex delattr dict dir divmod enumerate eval exec exit filter float format frozenset \
     getattr globals hasattr hash help hex id input int isinstance issubclass iter len list locals map max \
     memoryview min next object oct open ord pow print property quit range repr reversed round set setattr slice \
     sorted staticmethod str sum super tuple type vars zip",
);

static STANDARD_LIBRARY: WordSet = WordSet::new(
    "__future__ __main__ _abc _aix_support _ast _asyncio _bisect _blake2 _bootsubprocess _bz2 _codecs _codecs_cn \
     _codecs_hk _codecs_iso2022 _codecs_jp _codecs_kr _codecs_tw _collections _collections_abc _compat_pickle \
     _compression _contextvars _crypt _csv _ctypes _curses _curses_panel _datetime _dbm _decimal _elementtree \
     _frozen_importlib _frozen_importlib_external _functools _gdbm _hashlib _heapq _imp _io _json _locale _lsprof \
     _lzma _markupbase _md5 _msi _multibytecodec _multiprocessing _opcode _operator _osx_support _overlapped \
     _pickle _posixshmem _posixsubprocess _py_abc _pydecimal _pyio _queue _random _scproxy _sha1 _sha256 _sha3 \
     _sha512 _signal _sitebuiltins _socket _sqlite3 _sre _ssl _stat _statistics _string _strptime _struct _symtable \
     _thread _threading_local _tkinter _tokenize _tracemalloc _typing _uuid _warnings _weakref _weakrefset _winapi \
     _zoneinfo abc aifc annotationlib antigravity argparse array ast asynchat asyncio asyncore atexit audioop \
     base64 bdb binascii bisect builtins bz2 cProfile calendar cgi cgitb chunk cmath cmd code codecs codeop \
     collections colorsys compileall compression concurrent configparser contextlib contextvars copy copyreg crypt \
     csv ctypes curses dataclasses datetime dbm decimal difflib dis distutils doctest email encodings ensurepip \
     enum errno faulthandler fcntl filecmp fileinput fnmatch fractions ftplib functools gc genericpath getopt \
     getpass gettext glob graphlib grp gzip hashlib heapq hmac html http idlelib imaplib imghdr imp importlib \
     inspect io ipaddress itertools json keyword lib2to3 linecache locale logging lzma mailbox mailcap marshal math \
     mimetypes mmap modulefinder msilib msvcrt multiprocessing netrc nis nntplib nt ntpath nturl2path numbers \
     opcode operator optparse os ossaudiodev pathlib pdb pickle pickletools pipes pkgutil platform plistlib poplib \
     posix posixpath pprint profile pstats pty pwd py_compile pyclbr pydoc pydoc_data pyexpat queue quopri random \
     re readline reprlib resource rlcompleter runpy sched secrets select selectors shelve shlex shutil signal site \
     smtpd smtplib sndhdr socket socketserver spwd sqlite3 sre_compile sre_constants sre_parse ssl stat statistics \
     string stringprep struct subprocess sunau symtable sys sysconfig syslog tabnanny tarfile telnetlib tempfile \
     termios textwrap this threading time timeit tkinter token tokenize tomllib trace traceback tracemalloc tty \
     turtle turtledemo types typing unicodedata unittest urllib uu uuid venv warnings wave weakref webbrowser \
     winreg winsound wsgiref xdrlib xml xmlrpc zipapp zipfile zipimport zlib zoneinfo",
);
