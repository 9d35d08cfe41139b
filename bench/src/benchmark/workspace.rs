//! The benchmark's input files. Each is created on first use, outside the timed section.

use std::cell::Cell;
use std::fs;
use std::path::PathBuf;

use fastrand::Rng;
use tempfile::TempDir;

use crate::Result;
use crate::environment::{create_temp_directory, write_file};

/// Occurs in the middle line of each text file, and in the last file of each tree.
pub const RARE_MARKER: &str = "kiwi_rare_marker";
/// The approximate length of a generated line.
pub const LINE_BYTES: usize = 40;
const FILES_PER_DIRECTORY: usize = 25;

/// The size of a generated tree of Python modules that import one another.
#[derive(Clone, Copy)]
pub struct TreeSize {
    pub files: usize,
    /// Functions per file, of about 250 bytes each.
    pub functions: usize,
}

pub struct Workspace {
    directory: TempDir,
    last_name: Cell<u64>,
}

impl Workspace {
    pub fn new() -> Result<Self> {
        Ok(Self { directory: create_temp_directory()?, last_name: Cell::new(0) })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Returns a name that no file has and no text contains.
    pub fn generate_name(&self) -> String {
        self.last_name.set(self.last_name.get() + 1);
        format!("fresh{}_", self.last_name.get())
    }

    fn create_once(&self, name: String, create: impl FnOnce(PathBuf) -> std::io::Result<()>) -> Result<String> {
        if !self.path(&name).exists() {
            create(self.path(&name))?;
            // Otherwise the first timed `fsync` would also flush these files.
            rustix::fs::syncfs(fs::File::open(self.directory.path())?)?;
        }
        Ok(name)
    }

    pub fn create_text_file(&self, lines: usize) -> Result<String> {
        self.create_once(format!("text-{lines}.txt"), |path| {
            write_file(path, generate_text(lines, "compute(text, 'plain')"))
        })
    }

    pub fn create_russian_text_file(&self, lines: usize) -> Result<String> {
        self.create_once(format!("russian-{lines}.txt"), |path| {
            write_file(path, generate_text(lines, "вычислить(я)") + "Редкое Слово: a rare word\n")
        })
    }

    /// Creates a text file that a case may modify. It replaces the previous one.
    pub fn create_mutable_text_file(&self, lines: usize) -> Result<&'static str> {
        let (source, copy) = (self.path(&self.create_text_file(lines)?), self.path("spare.txt"));
        // A runtime may have linked the old file into a checkpoint.
        let _ = fs::remove_file(&copy);
        fs::copy(source, &copy)?;
        fs::File::open(copy)?.sync_all()?;
        Ok("spare.txt")
    }

    pub fn create_module(&self, functions: usize) -> Result<String> {
        let tests: String = (0..functions / 2).map(|n| format!("def test_{n}():\n    work_0_{n}(1, 2)\n")).collect();
        self.create_once(format!("module-{functions}"), |directory| {
            write_file(directory.join("test_module_0.py"), format!("from module_0 import *\n{tests}"))?;
            let calls: String = (0..functions).map(|number| format!("    work_0_{number}(1, 2)\n")).collect();
            write_file(
                directory.join("module_0.py"),
                format!("def main():\n{calls}\n{}", generate_module(0, functions)),
            )
        })
    }

    pub fn create_tree(&self, tree: TreeSize) -> Result<String> {
        self.create_once(format!("tree-{}-{}", tree.files, tree.functions), |root| write_tree(root, tree))
    }

    /// Creates a tree that a case may move or delete.
    pub fn create_mutable_tree(&self, tree: TreeSize) -> Result<String> {
        self.create_once(self.generate_name(), |root| write_tree(root, tree))
    }

    pub fn create_flat_directory(&self, entries: usize) -> Result<String> {
        self.create_once(format!("flat-{entries}"), |directory| {
            fs::create_dir(&directory)?;
            for number in 0..entries {
                fs::write(directory.join(number.to_string()), "")?;
            }
            Ok(())
        })
    }
}

pub fn generate_text(lines: usize, value: &str) -> String {
    let block: Vec<_> = (0..lines.min(50_000)).map(|number| format!("value_{number:<8} = {value}\n")).collect();
    let rare = format!("{RARE_MARKER}(1)\n");
    (0..lines).map(|index| if index == lines / 2 { &rare } else { &block[index % block.len()] }.as_str()).collect()
}

fn format_package_name(module: usize) -> String {
    let directory = module / FILES_PER_DIRECTORY;
    format!("part_{}.package_{directory}", directory / FILES_PER_DIRECTORY)
}

fn write_tree(root: PathBuf, TreeSize { files, functions }: TreeSize) -> std::io::Result<()> {
    for number in 0..files {
        let directory = root.join(format_package_name(number).replace('.', "/"));
        write_file(directory.join(format!("module_{number}.py")), generate_module(number, functions))?;
    }
    write_file(root.join("zz.py"), format!("def first(items, limit):\n    return {RARE_MARKER}(1)\n"))
}

fn generate_module(number: usize, functions: usize) -> String {
    const WORDS: [&str; 12] =
        ["count", "index", "marker", "buffer", "kind", "result", "width", "cursor", "token", "range", "key", "window"];
    let (mut rng, parent) = (Rng::with_seed(number as u64), number / 2);
    let mut source = match number {
        0 => "import os\n\nclass Shape0:\n    pass\n".into(),
        _ => format!(
            "import os\nfrom {}.module_{parent} import Shape{parent}\n\nclass Shape{number}(Shape{parent}):\n    pass\n",
            format_package_name(parent)
        ),
    };
    for function in 0..functions {
        let [one, two, three] = [(); 3].map(|()| WORDS[rng.usize(..WORDS.len())]);
        source += &format!(
            "\ndef work_{number}_{function}(items, limit):\n    \"\"\"Return the {one} of each {two}.\"\"\"\n    \
            {one}_{two} = []\n    for {three} in items:\n        if {three}.size < limit + {}:\n            \
            {one}_{two}.append(os.path.join({three}, '{two}'))\n    return {one}_{two}\n",
            rng.u16(..)
        );
    }
    source
}
