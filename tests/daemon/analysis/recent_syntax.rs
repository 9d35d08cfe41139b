//! The syntax of the languages' latest versions, and the confinement of a syntax error to its declaration.

use serde_json::json;

use super::{render, start_with_files};
use crate::support::{Daemon, ResponseExt};

/// Returns the qualified names of the symbols in `text`, and the response's message.
fn list_symbol_names(daemon: &mut Daemon, file: &str, text: &str) -> (Vec<String>, String) {
    daemon.write_file(file, text);
    let response = daemon.request("get_symbols", json!({"path": file})).expect_success();
    (
        render::format_rows(daemon, response.get_array("symbols"), &["parent", "name"]),
        response.get_str("message").into(),
    )
}

#[test]
fn recent_syntax_parses_without_errors() {
    let samples: &[(&str, &str, &[&str])] = &[
        (
            "a.go",
            "package a\nfunc (l *List[T]) Map[U any](f func(T) U) U { return f() }\n\
             func Create() { _, _, _, _ = new(f()), new(1), new([]int), new([]int{1}) }\n",
            &["List Map", "Create"],
        ),
        (
            "a.cppm",
            "module;\nexport module a;\nimport std;\nexport import :part;\nexport struct Point {\n  \
             int length(this Point& self) { if consteval { return 1; } return 0; }\n};\n\
             export {\n  int half(int n) pre(n > 0) post(r: r < n) { template for (auto a : b) {} }\n}\n\
             export template <class... T> auto first(T... a) { auto r = ^^int; return a...[0]; }\n",
            &["Point", "Point length", "half", "first"],
        ),
        (
            "a.py",
            "lazy import json\nlazy from a import b\nclass Box[T = int, U: A = B]:\n    \
             def merge(self): return {**a for a in b}, [*a for a in b], t'{a}'\n",
            &["Box", "Box merge"],
        ),
        (
            "a.rs",
            "unsafe extern \"C\" {\n    pub safe fn sqrt();\n    pub unsafe static A: u8;\n}\nconst trait Zero {}\n\
             impl const Zero for u8 {}\nfn zero<T: [const] Zero>() -> impl Sized + use<T> {}\n",
            &["sqrt", "Zero", "zero"],
        ),
        (
            "a.ts",
            "import defer * as a from 'a';\nimport source b from 'b';\nexport type * from 'c';\n\
             class Box<in out T, out U> {\n  static accessor size = 1;\n  close() { for (using c of d) {} }\n}\n",
            &["Box", "Box close"],
        ),
        ("a.rb", "def ready?\n  a = b\n    || c\nend\n", &["ready?"]),
        (
            "A.java",
            "import module java.base;\nclass A {\n  A(String @Nullable ... names) { check(); super(); }\n}\n\
             void main() { switch (a) { case B _, C _ -> {} case D.E(F.G(var h), _) when h.isOpen() -> {} } }\n",
            &["A", "A A", "main"],
        ),
        (
            "a.php",
            "<?php\nclass A {\n  public private(set) int $a { get => 1; }\n  \
             function run() { (void) ($a |> f(...)); return clone($this, ['a' => 1]); }\n}\n",
            &["A", "A run"],
        ),
        (
            "a.sh",
            "run() {\n  a=${ date; } b=$((10#$a))\n  exec 3<>file\n  case $a in\n    --*' '*) ;;\n  esac\n}\n",
            &["run"],
        ),
    ];
    let daemon = &mut Daemon::start();
    let (_, error_message) = list_symbol_names(daemon, "broken.py", "def f(:\n");
    assert!(error_message.contains("syntax error"), "{error_message}");
    for &(file, text, expected) in samples {
        let (names, message) = list_symbol_names(daemon, file, text);
        assert_eq!(names, expected, "{file}");
        assert!(!message.contains("syntax error"), "{file}: {message}");
    }
}

#[test]
fn recent_syntax_yields_calls_and_imports() {
    let daemon = &mut start_with_files(&[
        ("a.go", "package a\nfunc f() int { return 1 }\nfunc g() *int { return new(f()) }\n"),
        ("main.cpp", "import std;\nimport shapes;\nimport <vector>;\n"),
        ("shapes.cppm", "export module shapes;\n/// A point.\nexport struct Point {};\n"),
        ("a.py", "lazy import json\nlazy from b import c\n"),
        ("b.py", ""),
    ]);
    assert_eq!(render::get_calls(daemon, "g", "a.go", 3), ["f <same_file> 2"]);
    assert_eq!(render::get_symbols(daemon, "shapes.cppm"), ["3 class Point A point."]);
    assert_eq!(render::get_imports(daemon, "main.cpp"), ["std stdlib", "shapes local /shapes.cppm", "vector stdlib"]);
    assert_eq!(render::get_imports(daemon, "a.py"), ["json stdlib", "b names=c local /b.py"]);
}

#[test]
fn syntax_error_costs_only_its_declaration() {
    // The file, its first line, its last line, and a declaration whose statement is `BODY`.
    let languages = [
        ("a.py", "class A:\n", "", "    def NAME(self):\n        BODY\n"),
        ("a.js", "class A {\n", "}\n", "  NAME() {\n    BODY;\n  }\n"),
        ("a.ts", "", "", "export function NAME() {\n  BODY;\n}\n"),
        ("a.go", "package a\n", "", "func NAME() {\n\tBODY\n}\n"),
        ("a.rs", "impl A {\n", "}\n", "    fn NAME() {\n        BODY;\n    }\n"),
        ("a.cpp", "namespace n {\nclass A {\npublic:\n", "};\n}\n", "  void NAME() {\n    BODY;\n  }\n"),
        ("a.c", "", "", "void NAME(void)\n{\n\tBODY;\n}\n"),
        ("a.rb", "class A\n", "end\n", "  def NAME\n    BODY\n  end\n"),
        ("A.java", "class A {\n", "}\n", "  @Override\n  void NAME() {\n    BODY;\n  }\n"),
        ("a.php", "<?php\nclass A {\n", "}\n", "  function NAME() {\n    BODY;\n  }\n"),
        ("a.sh", "", "", "NAME() {\n  BODY\n}\n"),
    ];
    let errors = ["f(1,", "if (x) {", "x = [1,", "f(\"a)", "f(`a)", "}", "x = = )", "if x", "x = y."];
    let (daemon, mut failures) = (&mut Daemon::start(), Vec::new());
    for (file, header, footer, declaration) in languages {
        let mut list_others = |body: &str| {
            let declare = |name, body| declaration.replace("NAME", name).replace("BODY", body);
            let valid_body = if file == "a.sh" { "f \"a\"" } else { "f(\"a\")" };
            let declarations = [declare("first", valid_body), declare("broken", body), declare("third", valid_body)];
            let text = [header, &declarations.concat(), &declare("last", valid_body), footer].concat();
            let (mut names, _) = list_symbol_names(daemon, file, &text);
            names.retain(|name| !name.ends_with("broken"));
            names
        };
        let expected = list_others("f");
        assert!(expected.len() >= 3, "{file}: {expected:?}");
        for error in errors {
            let names = list_others(error);
            if names != expected {
                failures.push(format!("{file} with {error:?}: {names:?}"));
            }
        }
    }
    assert_eq!(failures, [""; 0]);
}

#[test]
fn names_in_broken_statement_are_references() {
    let text = "package a\nfunc f() {}\nfunc g() {\n\tif f(x) {\n}\nfunc h() {\n\tf()\n}\n";
    let references = render::get_references(&mut start_with_files(&[("a.go", text)]), "f", "a.go", 2);
    assert_eq!(references, ["/a.go 4 call", "/a.go 7 call"]);
}

#[test]
fn scanner_limits_do_not_crash() {
    let daemon = &mut Daemon::start();
    let mut assert_first_symbol = |file: &str, text: String| {
        let (names, _) = list_symbol_names(daemon, file, &text);
        assert_eq!(names.first().map(String::as_str), Some("f"), "{file}");
    };
    // One of these fills the scanner's buffer to exactly one byte past its end.
    for name_length in (15..25).chain(254..259) {
        let heredoc = format!("<<{}\n", "A".repeat(name_length));
        assert_first_symbol("a.rb", format!("def f() = 1\nx = {}{heredoc}", "\"#{".repeat(200)));
        assert_first_symbol("b.rb", format!("def f() = 1\nx = {heredoc}"));
    }
    let indented: String = (0..600).map(|depth| format!("{}if x:\n", " ".repeat(depth))).collect();
    assert_first_symbol("a.py", format!("def f(): pass\n{indented}{}'a'\n", " ".repeat(600)));
    assert_first_symbol("a.sh", "f() { :; }\necho {\u{10ffff}..1} {1..\u{10ffff}} {1\u{e0000}}\n".into());
    assert_first_symbol("b.sh", format!("f() {{ :; }}\ncat {}\n", "<<A ".repeat(400)));
    assert_first_symbol("c.sh", format!("f() {{ :; }}\ncat <<{}\n", "A".repeat(2000)));
    assert_first_symbol("a.php", format!("<?php function f() {{}}\n$a = {}", "<<<A\n{$a[".repeat(400)));
    assert_first_symbol("b.php", format!("<?php function f() {{}}\n$a = <<<{}\n", "A".repeat(2000)));
}
