//! Import resolution in each language. The first file of each project is the importer.

use serde_json::json;

use super::{Files, render, start_with_files};
use crate::support::ResponseExt;

#[track_caller]
fn assert_imports(files: Files<'_>, expected: &[&str]) {
    assert_eq!(render::get_imports(&mut start_with_files(files), files[0].0), expected);
}

#[test]
fn resolves_python_imports() {
    assert_imports(
        &[
            (
                "app/src/geo/a/b.py",
                "from .. import util\nimport geo.util\nimport geo.gone\nimport json\nimport shared\n",
            ),
            ("app/src/geo/__init__.py", ""),
            ("app/src/geo/util.py", ""),
            ("app/src/geo/a/json.py", ""),
            ("common/pyproject.toml", ""),
            ("common/src/shared/__init__.py", ""),
        ],
        &[
            ".. names=util local /app/src/geo/util.py",
            "geo.util local /app/src/geo/util.py",
            "geo.gone unresolved",
            "json stdlib",
            "shared local /common/src/shared/__init__.py",
        ],
    );
}

#[test]
fn resolves_javascript_and_typescript_imports() {
    assert_imports(
        &[
            (
                "app/src/a.ts",
                "import './b.js';\nimport '$lib/c';\nimport '@geo/ui';\nimport '#own';\nimport '@/b';\nimport(name);\n",
            ),
            ("app/src/b.ts", ""),
            ("app/lib/c/index.tsx", ""),
            ("app/tsconfig.json", r#"{"extends": "./base", /* comment */ }"#),
            ("app/base.json", r#"{"compilerOptions": {"paths": {"$lib/*": ["lib/*"]}}}"#),
            ("app/package.json", r##"{"imports": {"#own": "./src/b.js"}}"##),
            ("ui/package.json", r#"{"name": "@geo/ui", "main": "dist/main.js"}"#),
            ("ui/src/main.ts", ""),
        ],
        &[
            "./b.js local /app/src/b.ts",
            "$lib/c local /app/lib/c/index.tsx",
            "@geo/ui local /ui/src/main.ts",
            "#own local /app/src/b.ts",
            "@/b local /app/src/b.ts",
            "name unresolved",
        ],
    );
}

#[test]
fn resolves_go_imports() {
    assert_imports(
        &[
            ("app/main.go", "package main\nimport (\n\"old.org/lib\"\n\"geo.org/tool/text\"\n\"net/http\"\n)\n"),
            ("app/go.mod", "module geo.org/app\nreplace old.org/lib v1.0.0 => ../fork\n"),
            ("fork/lib.go", ""),
            ("tool/go.mod", "module geo.org/tool\n"),
            ("tool/text/doc.go", ""),
            ("tool/text/text.go", ""),
        ],
        &["old.org/lib local /fork/lib.go", "geo.org/tool/text local /tool/text/text.go", "net/http stdlib"],
    );
}

#[test]
fn resolves_rust_imports() {
    let text = r#"mod child;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(any(
    // A comment within an attribute.
    windows,
), path = "windows.rs")]
mod sys;
use super::top::Thing;
use geo_text::wrap;
macro_rules! note { () => {} }
pub(crate) use note;
"#;
    assert_imports(
        &[
            ("app/src/a.rs", text),
            ("app/Cargo.toml", "[package]\nedition = \"2021\"\n[dependencies]\ngeo-text = { path = \"../text\" }\n"),
            ("app/src/main.rs", "mod a;\nmod top;\n"),
            ("app/src/a/child.rs", ""),
            ("app/src/top/mod.rs", ""),
            ("app/src/unix.rs", ""),
            ("app/src/windows.rs", ""),
            ("text/Cargo.toml", "[package]\nname = \"geo-text\"\n"),
            ("text/src/lib.rs", "pub fn wrap() {}\n"),
        ],
        &[
            "child local /app/src/a/child.rs",
            "unix.rs local /app/src/unix.rs",
            "windows.rs local /app/src/windows.rs",
            "super::top names=Thing local /app/src/top/mod.rs",
            "geo_text names=wrap local /text/src/lib.rs",
            "note local /app/src/a.rs",
        ],
    );
}

#[test]
fn resolves_cpp_imports() {
    assert_imports(
        &[
            (
                "src/a.c",
                "#include \"time.h\"\n#include <time.h>\n#include <zip/zip.h>\n#include <config.h>\n#include \"gone.h\"\n",
            ),
            ("src/time.h", ""),
            ("vendor/zip/zip.h", ""),
            ("vendor/zip/config.h", ""),
        ],
        &[
            "time.h local /src/time.h",
            "time.h stdlib",
            "zip/zip.h local /vendor/zip/zip.h",
            "config.h third_party",
            "gone.h unresolved",
        ],
    );
}

#[test]
fn nearest_of_same_name_headers_is_selected() {
    let mut daemon = start_with_files(&[("m500/a.c", "#include \"config.h\"\n")]);
    for n in 0..600 {
        daemon.write_file(format!("m{n}/x/config.h"), "");
    }
    assert_eq!(render::get_imports(&mut daemon, "m500/a.c"), ["config.h local /m500/x/config.h"]);
}

#[test]
fn resolves_ruby_imports() {
    assert_imports(
        &[
            (
                "app/spec/a.rb",
                "require 'geo/b'\nautoload :C, 'c'\nrequire File.expand_path('d', __dir__)\nrequire name\n",
            ),
            ("app/lib/geo/b.rb", ""),
            ("other/lib/c.rb", ""),
            ("app/spec/d.rb", ""),
        ],
        &["geo/b local /app/lib/geo/b.rb", "c local /other/lib/c.rb", "d local /app/spec/d.rb", "name unresolved"],
    );
}

/// The graph parses only the imports of some languages, and `get_symbols` the whole file.
#[test]
fn import_only_parse_matches_full_parse() {
    let python = r#"""" \"""
import no
"""
import one; import two  # import no
from three import (  # ) it's
    a,
    b as c,
)
text = 'import no \
import no'; import four
important = {'#': 1}
if text: import five
def f():
    x = (yield
        from g())
    from .\
        six import d
"#;
    let cpp =
        "/*\n#include <no> */ #include <one>\nauto s = R\"x(\n)\"\n#include <no>\n)x\";\n#  include \"two\" // it's\n";
    let go = "/*\nconst int no;\n*/\npackage a\nimport \"one\"\nimport (\n\tb \"func\"\n)\nvar s = `\nimport \"no\"`\n";
    let files = [("a.py", python), ("a.pyx", "cimport one\nfrom two cimport a\n"), ("a.cpp", cpp), ("a.go", go)];
    let expected: [&[&str]; 4] = [
        &["4 one", "4 two", "5 three names=a,b", "10 four", "12 five", "16 .six names=d"],
        &["1 one", "2 two names=a"],
        &["2 one", "7 two"],
        &["5 one", "7 func"],
    ];
    let mut daemon = start_with_files(&files);
    let graph = daemon.request("get_import_graph", json!({})).expect_success();
    for ((name, _), expected) in files.into_iter().zip(expected) {
        assert_eq!(
            render::format_rows(&daemon, graph["imports"].get_array(name), &["line", "imported", "names"]),
            expected
        );
        let full_parse = daemon.request("get_symbols", json!({"path": name})).expect_success();
        assert_eq!(
            render::format_rows(&daemon, full_parse.get_array("imports"), &["line", "module", "names"]),
            expected
        );
    }
}

#[test]
fn only_workspace_and_path_dependencies_are_local() {
    let root = r#"{"workspaces": ["packages/*"], "dependencies": {"express": "^4", "ui": "^1", "own": "file:own"}}"#;
    assert_imports(
        &[
            ("a.js", "require('express'); require('ui'); require('own');\n"),
            ("package.json", root),
            ("examples/express/package.json", r#"{"name": "express"}"#),
            ("examples/express/index.js", ""),
            ("examples/ui/package.json", r#"{"name": "ui"}"#),
            ("packages/ui/package.json", r#"{"name": "ui"}"#),
            ("packages/ui/index.js", ""),
            ("own/package.json", r#"{"name": "own"}"#),
            ("own/index.js", ""),
        ],
        &["express third_party", "ui local /packages/ui/index.js", "own local /own/index.js"],
    );
}

#[test]
fn directory_of_python_modules_is_namespace_package() {
    assert_imports(
        &[("flask/a.py", "import utils, redis, flask\n"), ("utils/helpers.py", ""), ("redis/redis.conf", "")],
        &["utils local", "redis third_party", "flask third_party"],
    );
}

#[test]
fn alias_takes_precedence_over_node_builtin() {
    assert_imports(
        &[
            ("src/path.ts", "import 'constants';\nimport 'path';\nimport 'node:constants';\n"),
            ("src/constants.ts", ""),
            ("tsconfig.json", r#"{"compilerOptions": {"baseUrl": "src"}}"#),
        ],
        &["constants local /src/constants.ts", "path stdlib", "node:constants stdlib"],
    );
}

#[test]
fn reexport_with_attributes_is_import() {
    assert_imports(
        &[
            (
                "a.ts",
                "export { y } from './y.json' with { type: 'json' }\nexport * from './y.json' assert {\n type: 'json' };\n",
            ),
            ("y.json", ""),
        ],
        &["./y.json names=y local /y.json", "./y.json names=* local /y.json"],
    );
}
