//! Enforces the layers of `docs/architecture.md` on the source.

use std::fs;
use std::path::{Path, PathBuf};

/// A top-level module may use only those before it. `fuzzing` re-exports from any.
const MODULE_ORDER: &[&str] = &[
    "sys",
    "error",
    "cancel",
    "util",
    "protocol",
    "text",
    "logging",
    "fs",
    "net",
    "edit",
    "workspace",
    "sandbox",
    "mutation",
    "search",
    "read",
    "process",
    "history",
    "account",
    "analysis",
    "exec",
    "session",
    "server",
    "frontend",
    "app",
    "fuzzing",
    "lib",
    "main",
];

fn list_sources(directory: &Path) -> Vec<PathBuf> {
    let mut sources = Vec::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            sources.extend(list_sources(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            sources.push(path);
        }
    }
    sources
}

/// Returns each source file's path relative to `src`, with its code without comments.
fn read_sources() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let read_source = |path: PathBuf| {
        let text = fs::read_to_string(&path).unwrap();
        let lines: Vec<_> = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        (path.strip_prefix(&root).unwrap().to_owned(), lines.join("\n"))
    };
    list_sources(&root).into_iter().map(read_source).collect()
}

fn get_top_level_module(path: &Path) -> &str {
    path.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs")
}

/// Returns the first segment of each path that starts at the crate root, through `crate::` or enough `super::`.
fn find_used_modules<'a>(path: &Path, code: &'a str) -> Vec<&'a str> {
    let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
    let mut modules = Vec::new();
    for prefix in ["crate::".to_owned(), "super::".repeat(depth)] {
        for rest in code.split(&prefix).skip(1) {
            let paths = match rest.strip_prefix('{') {
                Some(group) => group.split(';').next().unwrap().split(',').collect(),
                None => vec![rest],
            };
            for path in paths {
                modules.extend(path.trim_start().split(|next: char| !next.is_alphanumeric() && next != '_').next());
            }
        }
    }
    modules
}

fn find_violations(path: &Path, code: &str) -> Vec<String> {
    let module = get_top_level_module(path);
    let index = MODULE_ORDER.iter().position(|name| *name == module).expect("every module is in MODULE_ORDER");
    let mut used_modules = find_used_modules(path, code);
    used_modules.retain(|name| MODULE_ORDER[index + 1..].contains(name));
    used_modules.iter().map(|name| format!("{} uses {name}", path.display())).collect()
}

#[test]
fn modules_use_only_lower_layers() {
    let violations: Vec<_> = read_sources().iter().flat_map(|(path, code)| find_violations(path, code)).collect();
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn every_form_of_upward_import_is_detected() {
    for code in ["use crate::server::Job;", "use crate::{bail, server};", "super::super::server::run()"] {
        assert_eq!(find_violations(Path::new("text/codec.rs"), code), ["text/codec.rs uses server"], "{code}");
    }
}

#[test]
fn only_sys_makes_linux_specific_calls() {
    let mut violations = Vec::new();
    for (path, code) in read_sources() {
        for pattern in ["libc::", "use landlock", "rustix::fs::inotify"] {
            if get_top_level_module(&path) != "sys"
                && code.rsplit(pattern).skip(1).any(|before| !before.ends_with("::"))
            {
                violations.push(format!("{} contains {pattern}", path.display()));
            }
        }
    }
    assert!(violations.is_empty(), "{violations:#?}");
}
