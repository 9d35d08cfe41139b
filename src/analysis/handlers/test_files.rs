//! Recognizes test files by their paths, and pairs them with source files. Runs on the analysis pool.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use foldhash::HashSet;

use crate::analysis::facts::ImportStyle;
use crate::analysis::languages::{Module, Resolution};
use crate::analysis::project::Project;
use crate::analysis::resolver::{Resolver, SourceUnit};

const TEST_DIRECTORIES: [&str; 7] = ["tests", "test", "__tests__", "spec", "Tests", "androidTest", "integrationTest"];

/// The prefixes and suffixes that turn the stem of a source file into the stem of its test.
const AFFIXES: [(&str, &str); 19] = [
    ("test_", ""),
    ("test-", ""),
    ("test", ""),
    ("Test", ""),
    ("", "_test"),
    ("", "_tests"),
    ("", "_internal_test"),
    ("", "_unittest"),
    ("", "_spec"),
    ("", ".test"),
    ("", ".spec"),
    ("", "-test"),
    ("", "-spec"),
    ("", "Test"),
    ("", "Tests"),
    ("", "TestCase"),
    ("", "IT"),
    ("", "Spec"),
    ("", "Cest"),
];

/// Returns the files below the project's root whose names pair them with `source`, sorted.
pub fn find_paired_tests(source: &SourceUnit, resolver: &Resolver<'_>) -> Vec<PathBuf> {
    let project = resolver.project();
    let mut matcher = TestFileMatcher { source, project, resolver, same_stem_sources: Vec::new() };
    let own_stem = get_stem(&source.file);
    let is_other_source = |file: &&PathBuf| file.parent() != source.file.parent() && !matcher.is_under_tests(file);
    matcher.same_stem_sources =
        matcher.find_files_by_stem(own_stem.to_owned()).filter(is_other_source).cloned().collect();
    matcher.same_stem_sources.sort();
    let directory = project.get_parent_directory(&source.file);
    let directory_stem = source.language.index_stems.contains(&own_stem).then(|| directory.name());
    let mut files: Vec<_> =
        directory_stem.into_iter().chain([own_stem]).flat_map(|stem| matcher.find_tests_by_stem(stem)).collect();
    for (index, _) in
        source.declarations.imports.iter().enumerate().filter(|(_, import)| import.style == ImportStyle::TestSubmodule)
    {
        if let Resolution::Local(module) = source.resolution(project, index) {
            files.extend(module.files.iter().cloned());
        }
    }
    files.sort();
    files.dedup();
    files
}

/// Whether the directories or the name of `relative_path` mark it as a test file.
pub fn is_test_path(relative_path: &Path) -> bool {
    let words = split_words(get_stem(relative_path));
    let is_marker = |word: Option<&String>| {
        word.is_some_and(|word| matches!(word.as_str(), "test" | "tests" | "spec" | "unittest" | "conftest"))
    };
    let mut directories = relative_path.parent().into_iter().flatten();
    directories.any(|directory| TEST_DIRECTORIES.iter().any(|name| directory == *name))
        || is_marker(words.last().filter(|word| words.len() > 1 || *word != "spec"))
        || is_marker(words.first().filter(|word| *word != "spec"))
}

/// Returns the first words of a name in `snake_case` or `CamelCase`, or of a sentence, in lower case.
pub fn split_words(name: &str) -> Vec<String> {
    const MAX_WORDS: usize = 16;
    let mut words: Vec<String> = Vec::new();
    let mut previous = ' ';
    for character in name.chars() {
        let starts_word = !previous.is_alphanumeric() || (character.is_uppercase() && !previous.is_uppercase());
        if character.is_alphanumeric() {
            match words.last_mut().filter(|_| !starts_word) {
                Some(word) => word.extend(character.to_lowercase()),
                None => words.push(character.to_lowercase().collect()),
            }
        }
        previous = character;
    }
    words.truncate(MAX_WORDS);
    words
}

fn get_stem(file: &Path) -> &str {
    file.file_stem().and_then(OsStr::to_str).unwrap_or_default()
}

struct TestFileMatcher<'a> {
    source: &'a SourceUnit,
    project: &'a Project,
    resolver: &'a Resolver<'a>,
    /// The other source files with the same stem, in path order.
    same_stem_sources: Vec<PathBuf>,
}

impl TestFileMatcher<'_> {
    /// Returns the files with `stem` in the languages that interoperate with the source's.
    fn find_files_by_stem(&self, stem: String) -> impl Iterator<Item = &PathBuf> {
        self.source
            .language
            .extensions()
            .flat_map(move |extension| self.project.find_files_by_name(format!("{stem}.{extension}")))
    }

    /// Returns the names of the directories from the root, inclusive, down to `file`.
    fn list_directory_names<'f>(&self, file: &'f Path) -> impl Iterator<Item = &'f OsStr> + use<'f> {
        let root = self.project.root();
        file.parent()
            .map(|directory| directory.strip_prefix(root.path().parent().unwrap_or(root.path())).unwrap_or(directory))
            .into_iter()
            .flatten()
    }

    fn is_under_tests(&self, file: &Path) -> bool {
        self.list_directory_names(file).skip(1).any(|directory| TEST_DIRECTORIES.iter().any(|name| directory == *name))
            || TEST_DIRECTORIES.contains(&self.project.root().name())
    }

    fn find_tests_by_stem(&self, stem: &str) -> Vec<PathBuf> {
        let is_sibling = |test: &Path| test.parent() == self.source.file.parent();
        let affixed =
            AFFIXES.iter().flat_map(|(prefix, suffix)| self.find_files_by_stem([prefix, stem, suffix].concat()));
        let is_plain_test = |test: &&PathBuf| {
            test.extension().is_some_and(|extension| extension == "bats")
                || (!is_sibling(test) && !test.ends_with("__init__.py"))
        };
        let plain =
            self.find_files_by_stem(stem.to_owned()).filter(is_plain_test).filter(|test| **test != self.source.file);
        let tests = affixed
            .chain(plain)
            .filter(|test| is_sibling(test) || (self.is_under_tests(test) && self.belongs_to_source(test)));
        tests.cloned().collect()
    }

    /// Among source files with the same stem, a test belongs to the one that it imports, or else to those whose
    /// directories best match its own.
    fn belongs_to_source(&self, test: &Path) -> bool {
        let Some(unit) = self.same_stem_sources.first().and_then(|_| self.resolver.load_unit(test)) else {
            return true;
        };
        let imported: HashSet<_> = unit.local_modules(self.project).flat_map(Module::all_files).collect();
        let test_directories: HashSet<_> = self.list_directory_names(test).collect();
        let get_score = |file: &Path| {
            (
                imported.contains(file),
                self.list_directory_names(file).filter(|directory| test_directories.contains(directory)).count(),
            )
        };
        // A higher score ends the search, and is most likely near the test.
        let near = test.ancestors().nth(2).unwrap_or(test);
        let (before, after) =
            self.same_stem_sources.split_at(self.same_stem_sources.partition_point(|other_source| other_source < near));
        let source_score = get_score(&self.source.file);
        after.iter().chain(before).all(|other_source| get_score(other_source) <= source_score)
    }
}
