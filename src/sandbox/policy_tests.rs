//! Unit tests of the grant rules, on a temporary home directory.

use std::os::unix::fs::symlink;

use tempfile::TempDir;

use super::*;
use crate::protocol::handshake::ScopeMode;
use crate::sandbox::NamedPath;
use crate::util::home::Home;

struct Fixture {
    root: PathBuf,
    workspace: &'static str,
    variables: Vec<(OsString, OsString)>,
    readable_paths: Vec<PathBuf>,
    private_temp: Option<PrivateTemp>,
    _directory: TempDir,
}

impl Fixture {
    /// Creates `files` in a directory that no table grants, unlike `/tmp`. `~` is its subdirectory `home`.
    fn new(files: &[&str]) -> Self {
        let directory = TempDir::new_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
        let root = directory.path().canonicalize().unwrap();
        let fixture = Self {
            root,
            workspace: "work",
            variables: Vec::new(),
            readable_paths: Vec::new(),
            private_temp: None,
            _directory: directory,
        };
        // An invalid `.git` ends the search for an enclosing repository.
        for name in files.iter().chain(&[".git", "work/file", "home/.kiwi/tokens.json"]) {
            fixture.write_file(name, "");
        }
        fixture
    }

    fn write_file(&self, name: &str, content: &str) {
        fs::create_dir_all(self.root.join(name).parent().unwrap()).unwrap();
        fs::write(self.root.join(name), content).unwrap();
    }

    fn set_path_variable(&mut self, name: &str, path: &str) {
        self.variables.push((name.into(), self.root.join(path).into()));
    }

    fn build(&self) -> FilesystemPolicy {
        let kiwi_home = Some(self.root.join("home/.kiwi"));
        let home = Home { user: Some(self.root.join("home")), dot_kiwi: kiwi_home.clone(), kiwi: kiwi_home };
        let scope = Scope::new(ScopeMode::Restricted, self.root.join(self.workspace), &[], &home).unwrap();
        let options = SandboxOptions {
            readable_paths: NamedPath::resolve_all(&self.readable_paths, &home).unwrap(),
            ..Default::default()
        };
        build_policy(&PolicyInputs {
            scope: &scope,
            options: &options,
            variables: &self.variables,
            private_temp: self.private_temp.as_ref(),
        })
    }

    #[track_caller]
    fn assert_access(&self, expected: Option<Access>, names: &[&str]) {
        let policy = self.build();
        for name in names {
            let actual =
                [Access::Write, Access::Read].into_iter().find(|access| policy.permits(&self.root.join(name), *access));
            assert_eq!(actual, expected, "{name}");
        }
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        self.private_temp.as_ref().inspect(|private_temp| private_temp.remove_all());
    }
}

#[test]
fn patterns_expand_variables_defaults_and_home() {
    let home = Home { user: Some("/home/a".into()), dot_kiwi: None, kiwi: None };
    let variables = [("SET".into(), "/set:/second".into()), ("RELATIVE".into(), "x".into())];
    let expand = |pattern| grants::expand_pattern(pattern, &home, &variables);
    assert_eq!(expand("${SET:-~/x}/bin/"), Some("/set/bin".into()));
    assert_eq!(expand("${RELATIVE:-${UNSET:-~/x}/y}/z"), Some("/home/a/x/y/z".into()));
    assert_eq!(expand("$UNSET/bin"), None);
}

#[test]
fn default_grant_of_home_or_its_parent_excludes_home() {
    let mut fixture = Fixture::new(&["home/notes", "sibling/tool"]);
    fixture.set_path_variable("JAVA_HOME", "");
    fixture.set_path_variable("GOROOT", "home/.kiwi");
    fixture.assert_access(Some(Access::Read), &["sibling/tool"]);
    fixture.assert_access(None, &["home/notes", "home/.kiwi/tokens.json", ""]);
}

#[test]
fn allow_read_of_home_excludes_credentials_until_they_are_named() {
    let mut fixture =
        Fixture::new(&["home/notes", "home/.ssh/id_rsa", "home/.ssh/id_rsa.pub", "home/.aws/credentials"]);
    fixture.readable_paths = vec!["~".into(), "~/.aws".into()];
    fixture.assert_access(Some(Access::Read), &["home/notes", "home/.ssh/id_rsa.pub", "home/.aws/credentials"]);
    fixture.assert_access(None, &["home/.ssh/id_rsa", "home/.kiwi/tokens.json"]);
}

#[test]
fn credential_in_writable_cache_is_denied_with_and_without_mounts() {
    for private_temp in [None, Some(PrivateTemp::default())] {
        let mut fixture = Fixture::new(&["home/.cache/huggingface/token", "home/.cache/huggingface/hub/model"]);
        fixture.private_temp = private_temp;
        fixture.assert_access(None, &["home/.cache/huggingface/token"]);
        fixture.assert_access(Some(Access::Write), &["home/.cache/huggingface/hub/model"]);
        let (policy, cache) = (fixture.build(), fixture.root.join("home/.cache"));
        assert!(policy.can_list(&cache) && !policy.can_read_subtree(&cache));
    }
}

#[test]
fn symlink_or_configuration_that_commands_can_write_grants_nothing() {
    let mut fixture = Fixture::new(&["secret/key"]);
    symlink(fixture.root.join("secret"), fixture.root.join("work/bin")).unwrap();
    fixture.set_path_variable("PATH", "work/bin");
    fixture.set_path_variable("GOCACHE", "work/bin");
    fixture.write_file("work/gitconfig", "[include]\npath = ../secret/key\n");
    fixture.write_file("home/.gitconfig", "[include]\npath = ../work/gitconfig\n");
    fixture.assert_access(None, &["secret/key"]);
}

#[test]
fn enclosing_repository_is_readable_unless_it_is_home() {
    let mut fixture = Fixture::new(&[
        "work/.git/HEAD",
        "work/.git/objects/x",
        "work/api/x",
        "home/.git/HEAD",
        "home/.git/objects/x",
        "home/api/x",
    ]);
    fixture.workspace = "work/api";
    fixture.assert_access(Some(Access::Read), &["work/file"]);
    fixture.assert_access(Some(Access::Write), &["work/.git/HEAD"]);
    fixture.workspace = "home/api";
    fixture.assert_access(None, &["home/.git/HEAD"]);
}

#[test]
fn policy_is_stale_after_credential_appears() {
    let fixture = Fixture::new(&["home/.cache/huggingface/hub/model"]);
    // A policy is also stale while one of its sources is too recent to be trusted.
    let policy = std::iter::repeat_with(|| fixture.build()).find(|policy| !policy.sources.has_changed()).unwrap();
    fixture.write_file("home/.cache/huggingface/token", "");
    assert!(policy.sources.has_changed());
}

#[test]
fn files_and_directories_that_others_cannot_read_are_restricted() {
    use std::os::unix::fs::PermissionsExt;
    let fixture = Fixture::new(&["etc/private/key"]);
    for (name, mode) in [("etc/passwd", 0o644), ("etc/ssh/host_key", 0o600), ("etc/shadow", 0o640)] {
        fixture.write_file(name, "content");
        fs::set_permissions(fixture.root.join(name), fs::Permissions::from_mode(mode)).unwrap();
    }
    for (name, mode) in [("etc/ssh", 0o755), ("etc/private", 0o710)] {
        fs::set_permissions(fixture.root.join(name), fs::Permissions::from_mode(mode)).unwrap();
    }
    let restricted_paths = BTreeSet::from_iter(list_restricted_files(&fixture.root.join("etc")));
    assert_eq!(
        restricted_paths,
        ["etc/private", "etc/shadow", "etc/ssh/host_key"].map(|name| fixture.root.join(name)).into()
    );
}
