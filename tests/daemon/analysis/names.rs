//! Disambiguation of symbols with the same name in references, calls, types and tests.

use serde_json::json;

use super::{render, start_with_files};
use crate::support::ResponseExt;

#[test]
fn references_follow_aliases_and_exclude_same_name_symbols() {
    let mut daemon = start_with_files(&[
        ("a.py", "def run(): pass\ndef other(run):\n    return run\ng(run=1)\n"),
        ("b.py", "from a import run as go\ngo(); go()\n"),
        ("c.py", "import a\ndef run(): pass\nrun()\na.run()\n"),
    ]);
    assert_eq!(
        render::get_references(&mut daemon, "run", "a.py", 1),
        ["/b.py 1 import", "/b.py 2 call", "/c.py 4 call"]
    );
    assert_eq!(render::get_references(&mut daemon, "run", "a.py", 2), ["/a.py 3 attribute"]);
}

#[test]
fn long_context_is_truncated_around_symbol() {
    let padding = "x(); ".repeat(2000);
    let mut daemon = start_with_files(&[("a.js", &format!("function run() {{}}\n  {padding}run(); {padding}\n"))]);
    let response =
        daemon.request("get_references", json!({"symbol": "run", "definition_file": "a.js", "definition_line": 1}));
    let context = response["references"][0].get_str("context");
    assert!(context.contains("run()") && context.chars().count() < 2100, "{context}");
}

#[test]
fn calls_resolve_through_reexports_bases_and_annotations() {
    let app = "import pkg.shapes
from pkg import Base
class A(Base):
    def f(self, known: Base, unknown):
        self.draw()
        known.draw()
        unknown.draw()
        pkg.shapes.Base.draw(self)
        super().draw()
";
    let mut daemon = start_with_files(&[
        ("app.py", app),
        ("pkg/__init__.py", "from .shapes import *\n"),
        ("pkg/shapes.py", "class Base:\n    def draw(self): pass\n"),
    ]);
    let expected = [
        "self.draw /pkg/shapes.py 2",
        "known.draw /pkg/shapes.py 2",
        "pkg.shapes.Base.draw /pkg/shapes.py 2 pkg.shapes",
        "super().draw /pkg/shapes.py 2",
        "unknown.draw",
    ];
    assert_eq!(render::get_calls(&mut daemon, "f", "app.py", 5), expected);
}

#[test]
fn calls_resolve_by_each_languages_visibility_rules() {
    let mut daemon = start_with_files(&[
        ("go/a.go", "package a\nfunc f() { t := &T{}; t.m(); inTest() }\n"),
        ("go/b.go", "package a\ntype T struct{}\nfunc (t *T) m() {}\n"),
        ("go/b_test.go", "package a\nfunc inTest() {}\n"),
        ("c/main.cpp", "#include \"all.h\"\nvoid f(Pen* pen) { pen->draw(); }\n"),
        ("c/all.h", "#include \"pen.h\"\n"),
        ("c/pen.h", "struct Pen { void draw(); };\n"),
        ("c/pen.cpp", "#include \"pen.h\"\nvoid Pen::draw() {}\n"),
        ("js/a.js", "import make, { renamed, again } from './b';\nfunction f() { make(); renamed(); again(); }\n"),
        (
            "js/b.js",
            "export default function build() {}\nfunction own() {}\nexport { own as renamed };\nexport { default as again } from './c';\n",
        ),
        ("js/c.js", "function last() {}\nexport { last as default };\n"),
        ("rs/main.rs", "mod b;\nfn f() { println!(\"{}\", b::T::new()); }\n"),
        ("rs/b.rs", "pub struct T;\nimpl T { fn new() {} }\n"),
    ]);
    assert_eq!(render::get_calls(&mut daemon, "f", "go/a.go", 2), ["t.m /go/b.go 3", "inTest"]);
    assert_eq!(render::get_calls(&mut daemon, "f", "c/main.cpp", 2), ["pen.draw /c/pen.cpp 2"]);
    assert_eq!(
        render::get_calls(&mut daemon, "f", "js/a.js", 2),
        ["make /js/b.js 1 ./b", "renamed /js/b.js 2 ./b", "again /js/c.js 1 ./b"]
    );
    assert_eq!(render::get_calls(&mut daemon, "f", "rs/main.rs", 2), ["b::T::new /rs/b.rs 2 b"]);
}

#[test]
fn same_name_types_are_kept_and_disambiguated_by_imports() {
    let mut daemon = start_with_files(&[
        ("a.py", "class Base: pass\n"),
        ("b.py", "class Base: pass\n"),
        ("c.py", "from b import Base\nclass Near(Base): pass\n"),
        ("d.py", "from numpy import Base\nclass Far(Base): pass\n"),
    ]);
    let expected =
        ["Base (b.py): 1 subclasses=Near root", "Base: 1 root", "Far: 2 bases=Base root", "Near: 2 bases=Base (b.py)"];
    assert_eq!(render::get_types(&mut daemon), expected);
}

#[test]
fn base_resolves_to_enclosing_type_among_same_name_types() {
    let text: String = (0..100).map(|n| format!("class C{n}\n  module M; end\n  include M\nend\n")).collect();
    let types = render::get_types(&mut start_with_files(&[("a.rb", &text)]));
    assert!(types.contains(&"C99: 397 bases=M (a.rb:398)".to_owned()), "{types:?}");
}

#[test]
fn tests_map_to_correct_source_among_same_name_files() {
    let mut daemon = start_with_files(&[
        ("a/util.py", "def run(): pass\ndef run_all(): pass\ndef _own(): pass\n"),
        ("b/util.py", "def run(): pass\n"),
        ("tests/a/test_util.py", "def test_run_all_twice(): pass\n"),
        ("tests/util_test.py", "from b.util import run\nrun()\n"),
        ("lib.rs", "fn used() {}\nfn idle() { idle() }\n#[cfg(test)]\nmod tests {\n    fn check() { used() }\n}\n"),
    ]);
    let mut coverage = |file| render::get_coverage(&mut daemon, file);
    assert_eq!(
        coverage("a/util.py"),
        "partial test_files=tests/a/test_util.py covered_symbols=run_all uncovered_symbols=run"
    );
    assert_eq!(coverage("b/util.py"), "full test_files=tests/util_test.py covered_symbols=run");
    assert_eq!(coverage("lib.rs"), "partial test_files=lib.rs covered_symbols=used uncovered_symbols=idle");
}

/// Asserts which lines of `text` reference `symbol`, which is defined on line 1.
#[track_caller]
fn assert_reference_lines(symbol: &str, name: &str, text: &str, expected: &[u32]) {
    let references = render::get_references(&mut start_with_files(&[(name, text)]), symbol, name, 1);
    let lines: Vec<u32> = references.iter().map(|row| row.split(' ').nth(1).unwrap().parse().unwrap()).collect();
    assert_eq!(lines, expected, "{symbol} in {name}");
}

#[test]
fn variable_shadows_name_only_within_its_scope() {
    let go = "package a; func run() {}
func f() {
    switch x { case 1: run := 1; _ = run
    case 2: run() }
    switch run := 1; run { default: }
    switch run := x.(type) { case int: _ = run }
    select { case run := <-c: _ = run
    default: run() }
    for run = range x {}
    run()
}
";
    assert_reference_lines("run", "a.go", go, &[4, 8, 9, 10]);
    let rust = "fn user() {}\nfn f() {\n if let Some(user) = x { user() }\n else { user() }\n}\n";
    assert_reference_lines("user", "a.rs", rust, &[4]);
    let cpp = "int count;
void f(void (*g)(int count)) {
    if (int count = 1) { count++; }
    while (int count = 0) {}
    switch (int count = 1) {}
    try {} catch (int count) { count++; }
    int other(int count);
    count++;
}
";
    assert_reference_lines("count", "a.cpp", cpp, &[8]);
    let python = "def run(): pass\n[run for run in\n run()\n if run]\n";
    assert_reference_lines("run", "a.py", python, &[3]);
    let script = "let run;\nfunction f() {\n switch (x) { case 1: let run; }\n run();\n for (run of x) {}\n for (let run of x) {}\n}\n";
    assert_reference_lines("run", "a.js", script, &[4, 5]);
}

#[test]
fn local_declaration_or_import_does_not_shadow() {
    let c = "int run(void) {}\nvoid f() { extern int run(void);\n run(); }\nvoid g() { int run(int);\n run(1); }\nvoid h() { T run(x);\n run(); }\n";
    assert_reference_lines("run", "a.c", c, &[3, 5]);
    let python = "def run(): pass
def f():
    try: from a import run
    except ImportError: run = None
    run()
def g():
    run = None
    from a import run
    run()
";
    assert_reference_lines("run", "a.py", python, &[3, 4, 5, 8, 9]);
}

#[test]
fn ruby_symbols_in_options_and_shorthand_keys_are_references() {
    let text = "def ok; end\nvalidates :a, if: :ok\nf only: [:ok]\nf only: %i[a ok]\nf(ok:)\nf(ok: 1)\nf(:ok => 1)\ndef g(ok) = f(ok:)\n";
    assert_reference_lines("ok", "a.rb", text, &[2, 3, 4, 5]);
}

#[test]
fn symbol_accepts_language_specific_syntax() {
    let ruby = "class A; def ok; end; def ok=(x); end; def ==(x); end; end\na.ok\na==b\na.==(b)\na != b # ==\n";
    for (symbol, lines) in [("A#ok", &[2][..]), ("A#ok=", &[2]), ("==", &[3, 4]), ("A#==", &[3, 4])] {
        assert_reference_lines(symbol, "a.rb", ruby, lines);
    }
    let cpp = "bool operator==(A, A);\nbool x = a == b;\nbool y = operator==(a, b);\nbool operator==(B, B);\n";
    assert_reference_lines("operator==", "a.cpp", cpp, &[2, 3]);
    assert_reference_lines("A.#own", "a.js", "class A { #own() {}\n f() { this.#own() } }\n", &[2]);
}

#[test]
fn go_package_resolves_by_declared_name() {
    let main = "package main\nimport (\"m/api\"; \"m/api/v2\"; \"m/x\")\nfunc f() { api.F(); v2.F(); other.F() }\n";
    let mut daemon = start_with_files(&[
        ("go.mod", "module (\n\tm // ours\n)\n"),
        ("main.go", main),
        ("api/a.go", "package api\nfunc F() {}\n"),
        ("api/v2/a.go", "package v2\nfunc F() {}\n"),
        ("x/a.go", "package other\nfunc F() {}\n"),
    ]);
    let expected = ["api.F /api/a.go 2 m/api", "v2.F /api/v2/a.go 2 m/api/v2", "other.F /x/a.go 2 m/x"];
    assert_eq!(render::get_calls(&mut daemon, "f", "main.go", 3), expected);
}
