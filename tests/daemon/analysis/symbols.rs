//! Language-specific definitions other than plain functions and classes.

use super::{render, start_with_files};

#[track_caller]
fn assert_symbols(name: &str, text: &str, expected: &[&str]) {
    assert_eq!(render::get_symbols(&mut start_with_files(&[(name, text)]), name), expected);
}

#[test]
fn lists_python_symbols() {
    let text = "type Pair = tuple\nclass A:\n    class B:\n        async def f(self):\n            def g(): pass\n";
    assert_symbols(
        "a.py",
        text,
        &["1 type Pair", "2 class A", "3 class A B", "4 method B f (self)", "5 function B g ()"],
    );
    assert_symbols(
        "a.pyx",
        "cdef class A:\n    cpdef int f(self, int n):\n        pass\n",
        &["1 class A", "2 method A f (self, int n)"],
    );
}

#[test]
fn python_string_lines_starting_with_hash_are_not_comments() {
    let text = "def f():\n    '''\n# one\n# two'''\nx = 'a\\\n# b'\ndef g(): pass\n";
    assert_symbols("a.py", text, &["1 function f () \n# one\n# two", "7 function g ()"]);
    let mut daemon = start_with_files(&[("a.py", "def f():\n    return f'''\n# {title()}\n'''\n")]);
    assert_eq!(render::get_calls(&mut daemon, "f", "a.py", 1), ["title"]);
}

#[test]
fn lists_javascript_symbols() {
    let text = "export default function () {}
const Button = memo(forwardRef((props) => <a />));
Old.prototype.run = function (n) {};
const tools = { cut() {}, join: x => x };
class A { #hidden = () => {}; static *each() {} }
list.map(function () {});
";
    let expected = [
        "1 function default ()",
        "2 function Button (props)",
        "3 method Old run (n)",
        "4 method tools cut ()",
        "4 method tools join x",
        "5 class A",
        "5 method A #hidden ()",
        "5 method A each ()",
    ];
    assert_symbols("a.js", text, &expected);
}

#[test]
fn parses_javascript_with_type_annotations() {
    assert_symbols("a.js", "// @flow\nfunction f(n: number): string {}\n", &["2 function f (n: number)"]);
}

#[test]
fn lists_typescript_symbols() {
    let text = "namespace Geo { export type Id = string; }
enum Side { Left }
/** Drawn. */
@sealed
export abstract class A<T> { abstract draw(at: T): void; }
const same = <T>(value: T) => <T>value;
declare function outer(): void;
";
    let expected = [
        "1 module Geo",
        "1 type Id",
        "2 class Side",
        "5 class A Drawn.",
        "5 method A draw (at: T)",
        "6 function same (value: T)",
        "7 function outer ()",
    ];
    assert_symbols("a.ts", text, &expected);
}

#[test]
fn lists_go_symbols() {
    let text = "package a\ntype (\n\t// A count.\n\tN int\n\tList[T any] struct{}\n)\nfunc (l *List[T]) Len() int\nvar hook = func() {}\n";
    assert_symbols("a.go", text, &["4 type N A count.", "5 class List", "7 method List Len ()", "8 function hook ()"]);
}

#[test]
fn lists_rust_symbols() {
    let text = "macro_rules! twice { () => {} }
mod inner { pub enum Side {} }
mod outer;
cfg_net! {
    fn dial() {}
}
/// Kept.
#[cfg(any(
    // A comment within an attribute.
    unix,
))]
type Id = u32;
";
    assert_symbols(
        "a.rs",
        text,
        &["1 function twice", "2 module inner", "2 class Side", "5 function dial ()", "12 type Id Kept."],
    );
}

#[test]
fn lists_cpp_symbols() {
    let text = "namespace geo {
/// Doubles.
int twice(int n);
int twice(int* many);
typedef struct { int x; } Point;
}
int geo::twice(int n) { return n; }
#ifdef WIDE
void draw(long at) {
#else
void draw(int at) {
#endif
}
";
    let expected = [
        "1 module geo",
        "4 function twice (int* many)",
        "5 class Point",
        "7 function twice (int n) Doubles.",
        "9 function draw (long at)",
    ];
    assert_symbols("a.h", text, &expected);
}

#[test]
fn cpp_macros_neither_hide_nor_create_definitions() {
    let text = "#define MAKE(name) /* a class */ \\
  class name { void inside(/* none */); \\
    void further(); };
class GEO_API ALIGN_AS(8) Lock final {
  Lock(Mutex* m) TAKES_LOCK(m) : m_(m) {}
  int run() MUST_USE;
};
#if SMALL
#else
WARNINGS_OFF(4251)
class Large {};
WARNINGS_ON()
#endif
";
    let expected = [
        "1 function MAKE (name)",
        "4 class Lock",
        "5 method Lock Lock (Mutex* m)",
        "6 method Lock run ()",
        "11 class Large",
    ];
    assert_symbols("a.h", text, &expected);
}

#[test]
fn lists_ruby_symbols() {
    let text = "module Geo\n  Point = Struct.new(:x)\n  class << self\n    def make; end\n  end\nend\nclass Geo::Line\n  private def size=(n); end\nend\n";
    assert_symbols(
        "a.rb",
        text,
        &["1 module Geo", "2 class Geo Point", "4 method Geo make", "7 class Geo Line", "8 method Line size= (n)"],
    );
}

#[test]
fn python_lines_within_brackets_may_have_any_indentation() {
    let text = "class A:\n    def g(self):\n        x = (1 + # (\n    2)\n        return x\n    def h(self): pass\ndef z(): pass\n";
    assert_symbols("a.py", text, &["1 class A", "2 method A g (self)", "6 method A h (self)", "7 function z ()"]);
}

#[test]
fn generic_call_signatures_need_no_semicolons() {
    let text = "interface G {\n <T>(a: T): void\n <T>(a: T, b: T): T[] // two\n /** Three. */\n <T extends G>(): void\n after(): void\n}\nexport function z() {}\n";
    for name in ["a.ts", "a.tsx"] {
        assert_symbols(name, text, &["1 interface G", "6 method G after ()", "8 function z ()"]);
    }
}

#[test]
fn lists_k_and_r_c_definitions() {
    let text = "int add(a, b)\nint a;\nchar *b;\n{ return a; }\nstatic char *\nname(f) FILE *f; { }\nmain(n, v) char **v; { }\nint z(void) {}\n";
    assert_symbols(
        "a.c",
        text,
        &["1 function add (a, b)", "6 function name (f)", "7 function main (n, v)", "8 function z (void)"],
    );
}
