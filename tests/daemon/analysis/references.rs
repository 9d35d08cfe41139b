//! Resolution of references. Each source line ends in a marker for its expected result: `TARGET` for the requested
//! definition, `YES` for a confirmed reference, `MAYBE` for an unconfirmed one, and `ALSO` for a related definition.

use serde_json::{Value, json};

use super::{Files, start_with_files};
use crate::support::{Daemon, ResponseExt};

fn request_references(daemon: &mut Daemon, symbol: &str, file: &str, line: usize) -> Value {
    daemon.request("get_references", json!({"symbol": symbol, "definition_file": file, "definition_line": line}))
}

#[track_caller]
fn assert_markers(symbol: &str, files: Files<'_>) {
    let (mut expected, mut target) = (Vec::new(), None);
    for (file, text) in files {
        for (index, line) in text.lines().enumerate() {
            match line.rsplit(' ').next() {
                Some("TARGET") => target = Some((file, index + 1)),
                Some(marker @ ("YES" | "MAYBE" | "ALSO")) => expected.push(format!("{file}:{} {marker}", index + 1)),
                _ => {}
            }
        }
    }
    let (mut daemon, (file, line)) = (start_with_files(files), target.unwrap());
    let response = request_references(&mut daemon, symbol, file, line).expect_success();
    let related_definitions = response["related_definitions"].as_array().into_iter().flatten();
    let mut actual = Vec::new();
    for entry in response.get_array("references").iter().chain(related_definitions) {
        let marker = match (entry.get_str("kind"), entry["unconfirmed"] == true) {
            ("definition", _) => "ALSO",
            (_, true) => "MAYBE",
            (_, false) => "YES",
        };
        let file = entry.get_str("file").strip_prefix(daemon.workspace.to_str().unwrap()).unwrap();
        actual.push(format!("{}:{} {marker}", &file[1..], entry["line"]));
    }
    expected.sort();
    actual.sort();
    assert_eq!(actual, expected);
}

#[test]
fn python_function_is_followed_through_packages_aliases_and_strings() {
    let user = "import pkg, os.path
from pkg import load  # YES
from json import parse as external
from other import parse
load()  # YES
pkg.core.parse()  # YES
parse()
os.path.parse()
def f(parse, unknown):
    parse()
    unknown.parse()  # MAYBE
    ''.parse()
";
    assert_markers(
        "parse",
        &[
            ("pkg/core.py", "def parse(): pass  # TARGET\n__all__ = ['parse']  # YES\nx = 'parse'\n"),
            ("pkg/core.pyi", "def parse() -> None: ...  # ALSO\n"),
            ("pkg/__init__.py", "from .core import parse as load  # YES\n"),
            ("other.py", "def parse(): pass\n"),
            ("user.py", user),
            ("main.rs", "fn main() { parse(); }\n"),
        ],
    );
}

#[test]
fn python_method_is_resolved_by_its_receiver() {
    let text = "from typing import Optional
class Base:
    def run(self): pass  # ALSO
class Job(Base):
    def run(self): pass  # TARGET
    def again(self):
        self.run()  # YES
        super().run()  # MAYBE
class Other:
    def run(self): pass
    def __init__(self, job: 'Job'):
        self.job = job
        self.run()
    @property
    def jobs(self) -> list[Job]: pass
def make() -> Optional[Job]: pass
def f(other: Other, unknown):
    other.job.run()  # YES
    make().run()  # YES
    for job in other.jobs:
        job.run()  # YES
    other.run()
    unknown.run()  # MAYBE
    either = Job()
    if unknown: either = Other()
    either.run()  # MAYBE
";
    assert_markers("run", &[("a.py", text)]);
}

#[test]
fn python_keyword_argument_refers_only_to_a_generated_constructors_field() {
    let data_class = "class A:\n    size: int  # TARGET\nA(size=1)  # YES\nopen(size=1)\n";
    assert_markers("size", &[("a.py", data_class)]);
    let plain_class = "class A:
    __slots__ = ['size']  # YES
    size: int  # TARGET
    def __init__(self, size):
        self.size = size  # YES
    @classmethod
    def create(cls): cls(size=1)
A(size=1)
";
    assert_markers("size", &[("a.py", plain_class)]);
}

#[test]
fn pytest_fixture_rules_out_but_does_not_confirm_a_reference() {
    let classes = "class A:\n    def run(self): pass  # TARGET\nclass B:\n    def run(self): pass\n";
    let fixtures = "import pytest\nfrom lib import A, B\n@pytest.fixture\ndef a():\n    return A()\n\
                    @pytest.fixture(scope='module')\ndef b():\n    yield B()\n";
    let tests = "def test_it(a, b, c):\n    a.run()  # MAYBE\n    b.run()\n    c.run()  # MAYBE\n\
                 def helper(b):\n    b.run()  # MAYBE\n";
    assert_markers("run", &[("lib.py", classes), ("tests/conftest.py", fixtures), ("tests/unit/test_a.py", tests)]);
}

#[test]
fn typescript_function_is_followed_through_reexports_and_default_imports() {
    let user = "import { merge } from './lib' // YES
import { join } from './lib' // YES
import anyName from './lib/merge' // YES
import * as all from './lib/merge'
import { merge as other } from './lib/other'
merge() // YES
join() // YES
anyName() // YES
all.merge() // YES
all.rest()
other()
it('a', () => { const merge = () => 1
  merge() })
";
    let index = "export * from './private'\nexport * from './merge'\nexport { merge as join } from './merge' // YES\n";
    assert_markers(
        "merge",
        &[
            ("lib/merge.ts", "export function merge() {} // TARGET\nexport default merge // YES\n"),
            ("lib/private.ts", "function merge() {}\nmerge()\nexport const x = 1\n"),
            ("lib/other.ts", "export function merge() {}\n"),
            ("lib/index.ts", index),
            ("user.ts", user),
            ("only_default.js", "import renamed from './lib/merge.js' // YES\nrenamed() // YES\n"),
        ],
    );
}

#[test]
fn typescript_type_is_distinct_from_a_value_and_a_type_parameter_of_its_name() {
    let text = "export interface Item {} // TARGET
export const Item = 1
let a: Item // YES
let b = Item
function f<Item>(x: Item) {}
let c: Item[] // YES
";
    let augmentation = "declare module './a' {\n  interface Item {} // ALSO\n}\n";
    assert_markers("Item", &[("a.ts", text), ("b.ts", augmentation)]);
}

#[test]
fn typescript_field_is_found_in_every_position() {
    let text = "interface Options {
  size: number // TARGET
}
interface Other { size: number }
class A { constructor(private options: Options, readonly other: Other) {}
  async f(load: Promise<Options>, unknown) {
    this.options.size // YES
    this.other.size
    ;(await load).size // YES
    const { size } = this.options // YES
    this.options['size'] // YES
    unknown.size // MAYBE
    g({ size: 1 }) // MAYBE
    const other: Other = { size: 1 }
    const own: Options = { size: 1 } // YES
    new Map().size
  }
}
type Size = Options['size'] // YES
";
    assert_markers("size", &[("a.ts", text)]);
}

#[test]
fn jsx_component_is_found_in_both_tags() {
    assert_markers("Box", &[("a.jsx", "function Box() {} // TARGET\nx = (\n<Box // YES\n>\n</Box> // YES\n)\n")]);
}

#[test]
fn go_method_is_resolved_by_its_receiver() {
    let text = "package a
type Closer interface { Close() }
type File struct{}
func (f *File) Close() {} // TARGET
type Pipe struct{ file *File }
func (p Pipe) Close() {}
func Open() (*File, error) {}
func f(p Pipe, c Closer) {
    file, err := Open()
    file.Close() // YES
    p.file.Close() // YES
    p.Close()
    c.Close() // MAYBE
}
";
    assert_markers("Close", &[("a.go", text)]);
}

#[test]
fn rust_items_are_resolved_through_modules_and_impl_blocks() {
    let main = "mod a; mod b; mod extra;
use a::T;
fn f(t: &T, u: b::T, unknown: X) {
    t.run(); // YES
    assert!(t.run()); // YES
    T::run(t); // YES
    u.run();
    b::run();
    unknown.run(); // MAYBE
}
";
    assert_markers(
        "run",
        &[
            ("main.rs", main),
            ("a.rs", "pub struct T;\n"),
            ("extra.rs", "use crate::a::T;\nimpl T {\n    pub fn run(&self) {} // TARGET\n}\n"),
            ("b.rs", "pub struct T;\nimpl T { pub fn run(&self) {} }\npub fn run() {}\n"),
        ],
    );
}

#[test]
fn c_function_is_distinct_from_static_functions_and_fields() {
    assert_markers(
        "flush",
        &[
            ("io.h", "int flush(void); // ALSO\nstruct ops { int (*flush)(void); };\n"),
            ("io.c", "#include \"io.h\"\nint flush(void) { return 0; } // TARGET\n"),
            ("user.c", "#include \"io.h\"\nstruct ops o = {\n.flush =\nflush }; // YES\nvoid f() { o.flush(); }\n"),
            ("own.c", "static int flush(void) { return 1; }\nvoid g() { flush(); }\n"),
        ],
    );
}

#[test]
fn cpp_overload_is_selected_by_argument_count() {
    let text = "namespace n { struct A {
  void put(int a); // TARGET
  void put(int a, int b);
}; }
void n::A::put(int a) {} // ALSO
void f(n::A a) {
  a.put(1); // YES
  a.put(1, 2);
  auto p = &n::A::put; // MAYBE
}
";
    assert_markers("put", &[("a.cpp", text)]);
}

#[test]
fn ruby_method_is_resolved_by_its_receiver() {
    let text = "class A\n  def run; end # TARGET\n  def go = run # YES\nend\nclass B\n  def run; end\n  def go = run\nend\n\
                A.new.run # YES\nB.new.run\nunknown.run # MAYBE\n";
    assert_markers("run", &[("a.rb", text)]);
}

#[test]
fn local_variable_is_distinct_from_others_in_its_function() {
    let text =
        "it('a', () => {\n  const n = 1 // TARGET\n  f(n) // YES\n  g((n) => n)\n})\nit('b', () => { let n; f(n) })\n";
    assert_markers("n", &[("a.js", text)]);
}

#[test]
fn wrong_definition_line_is_corrected_or_rejected() {
    let classes = "class A:\n    def run(self): pass\nclass B:\n    def run(self): pass\n";
    let mut daemon = start_with_files(&[
        ("one.py", "\ndef run(): pass\n"),
        ("two.py", classes),
        ("user.py", "from one import run\nrun()\n"),
    ]);
    for (file, line) in [("one.py", 1), ("one.py", 99), ("user.py", 2)] {
        let response = request_references(&mut daemon, "run", file, line).expect_success();
        assert!(response["definition"].get_str("file").ends_with("/one.py") && response["definition"]["line"] == 2);
        assert_eq!(response["count"], 2);
    }
    let response = request_references(&mut daemon, "run", "two.py", 3);
    assert!(response.expect_error().contains("A.run at line 2, B.run at line 4"));
    assert_eq!(request_references(&mut daemon, "B.run", "two.py", 1).expect_success()["definition"]["line"], 4);

    let response = request_references(&mut daemon, "run", "missing.py", 1).expect_success();
    assert!(response["definition"].is_null() && response.get_str("message").contains("by name only"));
    assert!(
        response["count"] == 2 && response.get_array("references").iter().all(|entry| entry["unconfirmed"] == true)
    );
}

#[test]
fn static_function_is_visible_where_its_file_is_included() {
    let test = "#include \"common.h\"\nvoid f() { parse(); } // YES\n";
    let files = [
        ("lib.c", "static int parse(void) {} // TARGET\n"),
        ("t/common.h", "#include \"../lib.c\"\n"),
        ("t/a.c", test),
    ];
    assert_markers("parse", &files);
}

#[test]
fn c_prototype_is_recognized_with_a_macro_around_its_type() {
    let source =
        "#include \"a.h\"\nAPI(const char *) name(int a) { return 0; } // TARGET\nvoid f() { name(1); } // YES\n";
    assert_markers("name", &[("a.h", "API(const char *) name(int a); // ALSO\n"), ("a.c", source)]);
}

#[test]
fn typescript_namespace_is_distinct_from_a_function_of_its_name() {
    let text = "export namespace load { type Options = 1 } // TARGET\nexport function load() {} // ALSO\nload()\nlet a: load.Options // MAYBE\n";
    assert_markers("load", &[("a.ts", text)]);
}

#[test]
fn definition_line_is_optional() {
    let mut daemon = start_with_files(&[("a.py", "\ndef run(): pass\nrun()\n")]);
    let response =
        daemon.request("get_references", json!({"symbol": "run", "definition_file": "a.py"})).expect_success();
    assert_eq!(response.get_str("message"), "Found 1 reference to run.");
}

#[test]
fn included_prototype_selects_among_c_functions_of_one_name() {
    assert_markers(
        "create",
        &[
            ("include/linux/slab.h", "int create(void); // ALSO\n"),
            ("mm/slab.c", "#include <linux/slab.h>\nint create(void) {} // TARGET\n"),
            ("tools/mock.c", "int create(void) {}\nvoid f() { create(); }\n"),
            ("fs/a.c", "#include <linux/slab.h>\nvoid f() { create(); } // YES\n"),
            ("fs/b.c", "void f() { create(); } // MAYBE\n"),
        ],
    );
}
