//! One small project per language, with the expected result of each request.
//!
//! `base` defines the abstract `Shape` and the function `scale`. `app` imports them, and defines `Square`, `total` and
//! its duplicate `twin`. `test` uses `total`.

use super::Files;

type Lines = &'static [&'static str];

pub struct Sample {
    pub language: &'static str,
    pub base: (&'static str, &'static str),
    pub app: (&'static str, &'static str),
    pub test: (&'static str, &'static str),
    pub others: Files<'static>,
    pub scale_line: u64,
    pub total_line: u64,
    /// The symbols of `base`, followed by those of `app`.
    pub symbols: Lines,
    pub references: Lines,
    pub imports: Lines,
    pub calls: Lines,
    pub types: Lines,
}

impl Sample {
    pub fn files(&self) -> Vec<(&'static str, &'static str)> {
        [&[self.base, self.app, self.test], self.others].concat()
    }
}

pub const SAMPLES: [Sample; 7] = [PYTHON, JAVASCRIPT, TYPESCRIPT, GO, RUST, CPP, RUBY];

const PYTHON: Sample = Sample {
    language: "python",
    base: (
        "src/geo/base.py",
        r#"class Shape:
    @abstractmethod
    def area(self): ...
def scale(n, by=2):
    """Makes it larger."""
    return n * by
"#,
    ),
    app: (
        "src/geo/app.py",
        r#"import os
import numpy
from .base import Shape, scale
from .gone import thing
class Square(Shape):
    def area(self):
        return "scale"  # scale
def total(n):
    if n > 1:
        return scale(twin(len(n))) + os.getpid()
    return scale
def twin(m):
    if m > 2:
        return first(second(third(m))) + other.fourth()
    return m
"#,
    ),
    test: ("tests/test_app.py", "from geo.app import total, twin\ndef test_it():\n    total(1)\n"),
    others: &[("src/geo/__init__.py", "")],
    scale_line: 4,
    total_line: 8,
    symbols: &[
        "1 class Shape",
        "3 method Shape area (self)",
        "4 function scale (n, by=2) Makes it larger.",
        "5 class Square",
        "6 method Square area (self)",
        "8 function total (n)",
        "12 function twin (m)",
    ],
    references: &["/src/geo/app.py 3 import", "/src/geo/app.py 10 call", "/src/geo/app.py 11 attribute"],
    imports: &[
        "os stdlib",
        "numpy third_party",
        ".base names=Shape,scale local /src/geo/base.py",
        ".gone names=thing relative",
    ],
    calls: &["scale /src/geo/base.py 4 .base", "twin <same_file> 12", "os.getpid os"],
    types: &["Shape: 1 subclasses=Square is_abstract root", "Square: 5 bases=Shape"],
};

const JAVASCRIPT: Sample = Sample {
    language: "javascript",
    base: (
        "src/base.js",
        "class Shape {}
/** Makes it larger. */
const scale = (n, by = 2) => n * by;
module.exports = { Shape, scale };
",
    ),
    app: (
        "src/app.jsx",
        "const os = require('node:os');
import React from 'react';
const { Shape, scale } = require('./base');
import './gone';
class Square extends Shape {
  area() { return <b>scale</b>; } // scale
}
export function total(n) {
  if (n > 1) { return scale(twin(parseInt(n))) + os.uptime(); }
  return scale;
}
function twin(m) {
  if (m > 2) { return first(second(third(m))) + other.fourth(); }
  return m;
}
",
    ),
    test: ("src/__tests__/app.js", "import { total, twin } from '../app';\nit('works', () => total(1));\n"),
    others: &[],
    scale_line: 3,
    total_line: 8,
    symbols: &[
        "1 class Shape",
        "3 function scale (n, by = 2) Makes it larger.",
        "5 class Square",
        "6 method Square area ()",
        "8 function total (n)",
        "12 function twin (m)",
    ],
    references: &[
        "/src/app.jsx 3 import",
        "/src/app.jsx 9 call",
        "/src/app.jsx 10 attribute",
        "/src/base.js 4 attribute",
    ],
    imports: &[
        "node:os stdlib",
        "react names=React third_party",
        "./base names=Shape,scale local /src/base.js",
        "./gone relative",
    ],
    calls: &["scale /src/base.js 3 ./base", "twin <same_file> 12", "os.uptime node:os"],
    types: &["Shape: 1 subclasses=Square root", "Square: 5 bases=Shape"],
};

const TYPESCRIPT: Sample = Sample {
    language: "typescript",
    base: (
        "src/base/index.ts",
        "export interface Shape { area(): number }
/** Makes it larger. */
export function scale<T>(n: T): number { return <number>n * 2; }
",
    ),
    app: (
        "src/app.tsx",
        "import * as os from 'os';
import React from 'react';
import { type Shape, scale } from './base';
import './gone';
class Square implements Shape {
  area() { return <b>scale</b>; } // scale
}
export function total(n: string) {
  if (n > 1) { return scale(twin(parseInt(n))) + os.uptime(); }
  return scale;
}
function twin(m: number) {
  if (m > 2) { return first(second(third(m))) + other.fourth(); }
  return m;
}
",
    ),
    test: ("src/app.spec.ts", "import { total, twin } from './app.js';\nit('works', () => total('1'));\n"),
    others: &[],
    scale_line: 3,
    total_line: 8,
    symbols: &[
        "1 interface Shape",
        "1 method Shape area ()",
        "3 function scale (n: T) Makes it larger.",
        "5 class Square",
        "6 method Square area ()",
        "8 function total (n: string)",
        "12 function twin (m: number)",
    ],
    references: &["/src/app.tsx 3 import", "/src/app.tsx 9 call", "/src/app.tsx 10 attribute"],
    imports: &[
        "os stdlib",
        "react names=React third_party",
        "./base names=Shape,scale local /src/base/index.ts",
        "./gone relative",
    ],
    calls: &["scale /src/base/index.ts 3 ./base", "twin <same_file> 12", "os.uptime os"],
    types: &["Shape: 1 subclasses=Square is_abstract root", "Square: 5 bases=Shape"],
};

const GO: Sample = Sample {
    language: "go",
    base: (
        "base/base.go",
        "package base
type Shape interface{ area() string }
// Makes it larger.
func scale(n int) int { return n * 2 }
",
    ),
    app: (
        "app.go",
        r#"package app
import (
	"os"
	"example.org/numbers"
	"example.com/geo/base"
	"example.com/geo/gone"
)
type Square struct{ base.Shape }
func (s *Square) area() string { return "scale" } // scale
func total(n string) any {
	if n > 1 { return base.scale(twin(len(n))) + os.Getpid() }
	return base.scale
}
func twin(m int) any {
	if m > 2 { return one.first(second(third(m))) + other.fourth() }
	return one.m
}
"#,
    ),
    test: ("app_test.go", "package app\nfunc TestIt(t *testing.T) { total(1) }\n"),
    others: &[("go.mod", "module example.com/geo\n\ngo 1.22\n")],
    scale_line: 4,
    total_line: 10,
    symbols: &[
        "2 interface Shape",
        "2 method Shape area ()",
        "4 function scale (n int) Makes it larger.",
        "8 class Square",
        "9 method Square area ()",
        "10 function total (n string)",
        "14 function twin (m int)",
    ],
    references: &["/app.go 11 call", "/app.go 12 attribute"],
    imports: &[
        "os stdlib",
        "example.org/numbers third_party",
        "example.com/geo/base local /base/base.go",
        "example.com/geo/gone unresolved",
    ],
    calls: &["base.scale /base/base.go 4 example.com/geo/base", "twin <same_file> 14", "os.Getpid os"],
    types: &["Shape: 2 subclasses=Square is_abstract root", "Square: 8 bases=Shape"],
};

const RUST: Sample = Sample {
    language: "rust",
    base: (
        "src/base.rs",
        "pub trait Shape { fn area(&self) -> &str; }
/// Makes it larger.
#[inline]
pub fn scale(n: u32) -> u32 { n * 2 }
",
    ),
    app: (
        "src/app/mod.rs",
        r#"use std::process;
use numbers::One;
use crate::base::{Shape, scale};
use super::gone::Thing;
struct Square;
impl Shape for Square {
    fn area(&self) -> &str { "scale" } // scale
}
pub fn total(n: u32) -> u32 {
    if n > 1 { return scale(twin(Some(n))) + process::id(); }
    scale
}
fn twin(m: u32) -> u32 {
    if m > 2 { return first(second(third(m))) + other::fourth(); }
    m
}
"#,
    ),
    test: ("tests/app.rs", "use geo::app::{total, twin};\n#[test]\nfn works() { assert_eq!(total(1), 1); }\n"),
    others: &[
        ("Cargo.toml", "[package]\nname = \"geo\"\nedition = \"2024\"\n"),
        ("src/lib.rs", "pub mod app;\nmod base;\n"),
    ],
    scale_line: 4,
    total_line: 9,
    symbols: &[
        "1 type Shape",
        "1 method Shape area (&self)",
        "4 function scale (n: u32) Makes it larger.",
        "5 class Square",
        "7 method Square area (&self)",
        "9 function total (n: u32)",
        "13 function twin (m: u32)",
    ],
    references: &["/src/app/mod.rs 3 import", "/src/app/mod.rs 10 call", "/src/app/mod.rs 11 attribute"],
    imports: &[
        "std names=process stdlib",
        "numbers names=One third_party",
        "crate::base names=Shape,scale local /src/base.rs",
        "super::gone names=Thing relative",
    ],
    calls: &["scale /src/base.rs 4 crate::base", "twin <same_file> 13", "process::id std"],
    types: &["Shape: 1 subclasses=Square is_abstract root", "Square: 5 bases=Shape"],
};

const CPP: Sample = Sample {
    language: "cpp",
    base: (
        "include/geo/base.h",
        "class GEO_API Shape { virtual const char* area() const = 0; };
// Makes it larger.
inline int scale(int n) { return n * 2; }
",
    ),
    app: (
        "src/app.cpp",
        r#"#include <unistd.h>
#include <numbers/one.h>
#include "geo/base.h"
#include "../gone.h"
class Square : public Shape { const char* area() const override; };
const char* Square::area() const { return "scale"; } // scale
int total(char* n) {
  if (n > 1) { return scale(twin(strlen(n))) + getpid(); }
  return scale;
}
int twin(char* m) {
  if (m > 2) { return first(second(third(m))) + fourth(); }
  return m;
}
"#,
    ),
    test: ("test/app_test.cc", "TEST(App, Works) { EXPECT_EQ(total(0), 1); }\n"),
    others: &[],
    scale_line: 3,
    total_line: 7,
    symbols: &[
        "1 class Shape",
        "1 method Shape area ()",
        "3 function scale (int n) Makes it larger.",
        "5 class Square",
        "6 method Square area ()",
        "7 function total (char* n)",
        "11 function twin (char* m)",
    ],
    references: &["/src/app.cpp 8 call", "/src/app.cpp 9 attribute"],
    imports: &[
        "unistd.h stdlib",
        "numbers/one.h third_party",
        "geo/base.h local /include/geo/base.h",
        "../gone.h relative",
    ],
    calls: &["scale /include/geo/base.h 3", "twin <same_file> 11", "getpid"],
    types: &["Shape: 1 subclasses=Square is_abstract root", "Square: 5 bases=Shape"],
};

const RUBY: Sample = Sample {
    language: "ruby",
    base: (
        "lib/base.rb",
        "class Shape
  def area
    raise NotImplementedError
  end
end
# Makes it larger.
def scale(n, by: 2) = n * by
",
    ),
    app: (
        "lib/app.rb",
        "require 'json'
require 'numbers'
require_relative 'base'
require_relative 'gone'
class Square < Shape
  def area() = 'scale' # scale
end
def total(n)
  return scale(twin(Integer(n))) + JSON.dump(n) if n > 1
  n.map(&:scale)
end
def twin(m)
  return first(second(Third(m))) + Other.fourth(m) if m > 2
  m.each(&:fifth)
end
",
    ),
    test: ("spec/app_spec.rb", "require 'app'\ndescribe 'it' do\n  it('works') { total(1) }\nend\n"),
    others: &[],
    scale_line: 7,
    total_line: 8,
    symbols: &[
        "1 class Shape",
        "2 method Shape area",
        "7 function scale (n, by: 2) Makes it larger.",
        "5 class Square",
        "6 method Square area ()",
        "8 function total (n)",
        "12 function twin (m)",
    ],
    references: &["/lib/app.rb 9 call", "/lib/app.rb 10 attribute"],
    imports: &["json stdlib", "numbers third_party", "base local /lib/base.rb", "gone relative"],
    calls: &["scale /lib/base.rb 7", "twin <same_file> 12", "JSON.dump", "n.map"],
    types: &["Shape: 1 subclasses=Square is_abstract root", "Square: 5 bases=Shape"],
};
