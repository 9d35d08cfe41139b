//! The file table and the search index: a search that uses them returns exactly what a scan returns.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use fastrand::Rng;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::git_filter::run_script;
use crate::support::*;

const SENTINEL_BYTES: u64 = 300_000;
const WORDS: [&str; 12] = [
    "alpha_beta",
    "Gamma",
    "\u{212a}elvin",
    "kelvin",
    "STRAßE",
    "ſtraße",
    "Привет",
    "ΟΔΟΣ",
    "fn_x_unlock(",
    "0x1f",
    "ab",
    "日本語",
];

/// Two daemons in one workspace, of which only the first has an index.
struct DaemonPair {
    indexed: Daemon,
    scanning: Daemon,
}

impl DaemonPair {
    fn start(shell_prelude: Option<&str>, flags: &[&str]) -> Self {
        let (mut indexed, mut scanning) = (Daemon::new(), Daemon::new());
        indexed.shell_prelude = shell_prelude.map(String::from);
        scanning.workspace = indexed.workspace.clone();
        // Without a repository of its own, the workspace would depend on the one that contains the test directory.
        indexed.write_file(".git/HEAD", "ref: refs/heads/main\n");
        indexed.write_file("zz/sentinel.md", "filler line\n".repeat(SENTINEL_BYTES as usize / 12));
        Self { indexed: indexed.connect(flags), scanning: scanning.connect(&["--search-index-mb", "0"]) }
    }

    /// Returns the response, which must be the same from both daemons.
    #[track_caller]
    fn compare(&mut self, kind: &str, fields: Value, description: &str) -> Value {
        let [mut actual, mut expected] =
            [&mut self.indexed, &mut self.scanning].map(|daemon| daemon.request(kind, fields.clone()));
        actual["request_id"].take();
        expected["request_id"].take();
        assert!(actual == expected, "{description}: {fields}\nindexed: {actual}\nscanned: {expected}");
        actual
    }

    #[track_caller]
    fn assert_found(&mut self, query: &str, match_count: u64) {
        assert_eq!(
            self.compare("search_in_files", build_search(query), query)["total_matches"],
            match_count,
            "{query}"
        );
    }

    /// Waits until the index has caught up with a new version of the last file in path order.
    fn wait_for_index(&mut self) {
        let sentinel = fs::File::options().write(true).open(self.indexed.workspace.join("zz/sentinel.md"));
        sentinel.unwrap().write_all(b"f").unwrap();
        let mut is_table_refreshed = false;
        wait_until("a search that reads no large file", || {
            let bytes_before = count_bytes_read(&self.indexed);
            self.indexed.request("search_in_files", build_search("absent_from_every_file")).expect_success();
            let is_indexed = count_bytes_read(&self.indexed) - bytes_before < SENTINEL_BYTES / 6;
            (std::mem::replace(&mut is_table_refreshed, true) && is_indexed).then_some(())
        });
    }
}

fn build_search(query: &str) -> Value {
    json!({"root_path": ".", "query": query, "include_globs": ["*"], "max_files": 1_000_000})
}

fn count_bytes_read(daemon: &Daemon) -> u64 {
    let io = fs::read_to_string(format!("/proc/{}/io", daemon.pid())).unwrap();
    io.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse().unwrap()
}

fn count_watches(daemon: &Daemon) -> usize {
    let entries = fs::read_dir(format!("/proc/{}/fdinfo", daemon.pid())).unwrap();
    let infos = entries.filter_map(|entry| fs::read_to_string(entry.unwrap().path()).ok());
    infos.map(|info| info.matches("inotify wd:").count()).sum()
}

/// Returns a prelude that runs `setup` and then the daemon in new user and mount namespaces, if the host allows that.
fn build_namespace_prelude(setup: &str) -> Option<String> {
    let status = Command::new("unshare").args(["-Urm", "sh", "-c", setup]).stderr(Stdio::null()).status();
    if !status.is_ok_and(|status| status.success()) {
        report_skip("user namespaces are unavailable");
        return None;
    }
    Some(format!("exec unshare -Urm sh -c '{setup}; exec \"$0\" \"$@\"' \"$0\" \"$@\""))
}

fn generate_path(random: &mut Rng, workspace: &Path, is_directory: bool) -> PathBuf {
    let mut path = workspace.to_owned();
    for _ in 0..random.usize(usize::from(is_directory)..3) {
        path.push(["a", "b", "build", ".h"][random.usize(..4)]);
    }
    if !is_directory {
        path.push(["x.py", "y.rs", "z.log", ".w.py", "v"][random.usize(..5)]);
    }
    path
}

fn generate_content(random: &mut Rng) -> Vec<u8> {
    let mut text = String::new();
    for _ in 0..random.usize(..4) {
        text += &"0123456789 padding\n".repeat([0, 0, 0, 0, 0, 0, 0, 4000][random.usize(..8)]);
        text += &format!("{} {}\n", WORDS[random.usize(..12)], WORDS[random.usize(..12)]);
    }
    match random.usize(..12) {
        0 => format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        1 => format!("\u{feff}{text}").into(),
        2 => text.replace('\n', "\r").into(),
        3 => text.replace('\n', "\r\n").into(),
        4 => [text.as_bytes(), b"\0"].concat(),
        5 => [b"caf\xe9 ", text.as_bytes()].concat(),
        _ => text.into(),
    }
}

/// Many operations fail, for example because their source does not exist. That is as good a test as any other.
fn apply_random_operation(random: &mut Rng, daemon: &Daemon) {
    let [file, other_file] = [0; 2].map(|_| generate_path(random, &daemon.workspace, false));
    let [directory, other_directory] = [0; 2].map(|_| generate_path(random, &daemon.workspace, true));
    let content = generate_content(random);
    let _ = match random.usize(..20) {
        0..6 => fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(file, content)),
        6 => fs::File::options().append(true).open(file).and_then(|mut file| file.write_all(&content)),
        7 => fs::remove_file(file),
        8 => fs::rename(file, other_file),
        9 => fs::rename(directory, other_directory),
        10 => fs::remove_dir_all(&directory).and_then(|()| fs::create_dir(directory)),
        11 => fs::hard_link(file, other_file),
        12 => symlink(["x.py", "../y.rs", "a", "../b/v", "absent"][random.usize(..5)], file),
        13 => fs::rename(directory, daemon.outside.join("moved")),
        14 => fs::write(daemon.outside.join("moved/x.py"), content)
            .and_then(|()| fs::rename(daemon.outside.join("moved"), directory)),
        15 => fs::write(file.with_file_name(".gitignore"), ["*.log", "build/", "a\n!x.py", ""][random.usize(..4)]),
        16 => fs::create_dir_all(daemon.workspace.join(".git/info")).and_then(|()| {
            fs::write(daemon.workspace.join(".git/info/exclude"), ["b/", "*.rs", ""][random.usize(..3)])
        }),
        17 => fs::create_dir(directory.join(".git")).and_then(|()| fs::write(directory.join(".git/HEAD"), "")),
        18 => {
            fs::write(daemon.outside.join("new"), content).and_then(|()| fs::rename(daemon.outside.join("new"), file))
        }
        _ => overwrite_keeping_size_and_mtime(&file, WORDS[random.usize(..12)]),
    };
}

fn overwrite_keeping_size_and_mtime(path: &Path, text: &str) -> std::io::Result<()> {
    let file = fs::File::options().write(true).open(path)?;
    let metadata = file.metadata()?;
    file.write_all_at(&text.as_bytes()[..text.len().min(metadata.len() as usize)], 0)?;
    file.set_modified(metadata.modified()?)
}

fn generate_search(random: &mut Rng) -> Value {
    const REGEXES: [&str; 10] = [
        r"fn_\w+_unlock\(",
        "(gamma|KELVIN) ",
        "^(alpha_)?beta",
        "οδος$",
        "a[bl]p?ha",
        r"0x[0-9a-f]{2}",
        "(?<!a)привет",
        r"(ab) \1",
        "caf. ",
        "(?i:STRA)ße",
    ];
    let is_regex = random.bool();
    let mut fields = json!({
        "root_path": ([".", ".", ".", "a", "build"][random.usize(..5)]),
        "query": if is_regex { REGEXES[random.usize(..10)] } else { WORDS[random.usize(..12)] },
        "is_regex": is_regex, "case_sensitive": random.bool(), "respect_gitignore": random.bool(),
    });
    if random.bool() {
        fields["include_globs"] = json!(["*"]);
        fields["include_hidden"] = json!(true);
        fields["exclude_dir_names"] = json!([]);
    }
    match random.usize(..12) {
        0 => fields["max_files"] = json!(random.usize(..12)),
        1 => fields["max_total_bytes"] = json!(random.usize(..200_000)),
        2 => fields["max_matches"] = json!(random.usize(..4)),
        3 => fields["max_file_size_bytes"] = json!(30),
        4 => fields["encoding"] = json!("latin-1"),
        5 => fields["max_pruned_dirs"] = json!(1),
        _ => {}
    }
    fields
}

/// `run_operations` receives a function that applies some random operations.
fn check_random_history(pair: &mut DaemonPair, seed: u64, mut run_operations: impl FnMut(&Daemon, &mut dyn FnMut())) {
    let mut random = Rng::with_seed(seed);
    let mut match_count = 0;
    for iteration in 0..150 {
        run_operations(&pair.indexed, &mut || {
            for _ in 0..random.usize(1..6) {
                apply_random_operation(&mut random, &pair.indexed);
            }
        });
        let description = format!("seed {seed}, iteration {iteration}");
        for _ in 0..4 {
            let response = pair.compare("search_in_files", generate_search(&mut random), &description);
            match_count += response["total_matches"].as_u64().unwrap_or_default();
        }
        let fields = json!({"pattern": (["*", "a/**", "*.py"][random.usize(..3)]), "respect_gitignore": random.bool()});
        pair.compare("find_files", fields, &description);
        if iteration % 10 == 0 {
            pair.wait_for_index();
        }
    }
    assert!(match_count > 100, "only {match_count} matches");
}

#[test]
fn random_changes_and_queries_agree_with_a_scan() {
    let seeds = std::env::var("KIWI_TEST_SEEDS").map_or(1, |count| count.parse().unwrap());
    for seed in 0..seeds {
        check_random_history(&mut DaemonPair::start(None, &[]), seed, |_, apply| apply());
    }
}

#[test]
fn random_changes_agree_with_a_scan_when_watches_are_exhausted() {
    let Some(prelude) = build_namespace_prelude("echo 8 > /proc/sys/user/max_inotify_watches") else { return };
    let mut pair = DaemonPair::start(Some(&prelude), &[]);
    check_random_history(&mut pair, 100, |daemon, apply| {
        assert!(count_watches(daemon) <= 4, "more than half of the limit");
        apply();
    });
}

#[test]
fn random_changes_agree_with_a_scan_when_the_event_queue_overflows() {
    let mut pair = DaemonPair::start(None, &["--log-level", "debug"]);
    let queue_length: usize =
        fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap().trim().parse().unwrap();
    if queue_length > 100_000 {
        return report_skip("the inotify queue is too long to fill");
    }
    let noise_files = ["one", "two"].map(|name| fs::File::create(pair.indexed.workspace.join(name)).unwrap());
    let mut iteration = 0;
    check_random_history(&mut pair, 200, |daemon, apply| {
        iteration += 1;
        if iteration % 5 != 2 {
            return apply();
        }
        daemon.send_signal(Signal::STOP);
        // The kernel merges consecutive events for one file.
        for index in 0..2 * queue_length {
            noise_files[index % 2].write_all_at(b"x", 0).unwrap();
        }
        apply();
        daemon.send_signal(Signal::CONT);
    });
    pair.indexed.wait_for_log("File events were lost");
}

#[test]
fn write_through_a_hard_link_is_found() {
    let mut pair = DaemonPair::start(None, &[]);
    let [early, late] = ["early", "late"].map(|name| pair.indexed.write_file(format!("a/{name}"), "original\n"));
    let [early_link, late_link] = ["early", "late"].map(|name| pair.indexed.outside.join(name));
    fs::hard_link(early, &early_link).unwrap();
    pair.wait_for_index();
    fs::hard_link(late, &late_link).unwrap();
    for iteration in 0..4 {
        let token = format!("token_{iteration}_end");
        for link in [&early_link, &late_link] {
            fs::write(link, &token).unwrap();
        }
        pair.assert_found(&token, 2);
        pair.wait_for_index();
    }
}

#[test]
fn write_through_a_live_mapping_is_found() {
    if !has_program("python3") {
        return;
    }
    const SCRIPT: &str = "import mmap, sys\nfile = open(sys.argv[1], 'r+b'); memory = mmap.mmap(file.fileno(), 0)\n\
                          for line in sys.stdin.buffer: memory[:len(line)] = line; print(flush=True)";
    for is_mapped_before_indexing in [false, true] {
        let mut pair = DaemonPair::start(None, &[]);
        let path = pair.indexed.write_file("a/mapped", " ".repeat(100));
        if !is_mapped_before_indexing {
            pair.wait_for_index();
        }
        let mut command = Command::new("python3");
        let mut writer =
            command.args(["-c", SCRIPT]).arg(path).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        for iteration in 0..3 {
            let token = format!("token_{iteration}_end");
            writeln!(writer.stdin.as_mut().unwrap(), "{token}").unwrap();
            std::io::Read::read_exact(writer.stdout.as_mut().unwrap(), &mut [0]).unwrap();
            pair.assert_found(&token, 1);
            pair.wait_for_index();
        }
        assert!(writer.wait().unwrap().success());
    }
}

#[test]
fn new_mount_and_replaced_workspace_are_noticed() {
    let Some(prelude) = build_namespace_prelude("true") else { return };
    let mut pair = DaemonPair::start(Some(&prelude), &["--scope", "full"]);
    pair.indexed.write_file("mount point/old", "old_content");
    pair.indexed.write_file("bound", "old_content");
    let outside_file = pair.indexed.write_file(pair.indexed.outside.join("source"), "old_content");
    pair.wait_for_index();
    let script = format!(
        "mount -t tmpfs none 'mount point' && echo new_content > 'mount point/new' && mount --bind {} bound",
        outside_file.display()
    );
    assert_eq!(pair.indexed.run_command(&script)["exit_code"], 0);
    assert_eq!(pair.indexed.request("search_in_files", build_search("new_content"))["total_matches"], 1);
    pair.wait_for_index();
    fs::write(outside_file, "new_content").unwrap();
    assert_eq!(pair.indexed.request("search_in_files", build_search("new_content"))["total_matches"], 2);

    fs::rename(&pair.indexed.workspace, pair.indexed.outside.join("old workspace")).unwrap();
    pair.indexed.write_file("only", "new_content");
    pair.assert_found("new_content", 1);
}

#[test]
fn change_to_the_git_index_changes_the_selection() {
    if !has_program("git") {
        return;
    }
    let mut pair = DaemonPair::start(None, &[]);
    run_script(
        &pair.indexed,
        "git init -q; echo out/ > .gitignore; mkdir -p a/out; echo needle | tee a/out/one a/out/two",
    );
    let fields = json!({"root_path": ".", "query": "needle", "include_globs": ["*"], "exclude_dir_names": [], "respect_gitignore": true});
    for (script, match_count) in
        [("true", 0), ("git add -f a/out/one", 1), ("git rm -q --cached a/out/one", 0), (": > .gitignore", 2)]
    {
        pair.wait_for_index();
        run_script(&pair.indexed, script);
        assert_eq!(pair.compare("search_in_files", fields.clone(), script)["total_matches"], match_count, "{script}");
    }
}

#[test]
fn nothing_is_watched_until_a_search_needs_it() {
    let mut pair = DaemonPair::start(None, &[]);
    pair.indexed.write_file(".gitignore", "node_modules/");
    for number in 0..50 {
        pair.indexed.write_file(format!("node_modules/{number}/index.js"), "needle");
    }
    pair.indexed.request("list_dir", json!({"path": ".", "recursive": true})).expect_success();
    assert_eq!(count_watches(&pair.indexed), 0);
    pair.wait_for_index();
    assert!((2..10).contains(&count_watches(&pair.indexed)));
    let fields = json!({"root_path": ".", "query": "needle", "exclude_dir_names": []});
    assert_eq!(pair.compare("search_in_files", fields, "ignored directory")["total_matches"], 50);
    wait_until("the watches of node_modules", || (count_watches(&pair.indexed) > 50).then_some(()));
    assert_eq!(count_watches(&pair.scanning), 0);
}

#[test]
fn index_stays_within_its_limit_and_reclaims_removed_files() {
    let mut pair = DaemonPair::start(None, &["--search-index-mb", "1", "--log-level", "debug"]);
    let mut random = Rng::with_seed(3);
    // Each round needs most of the limit.
    for round in 0..3 {
        for number in 0..350 {
            let words: Vec<_> = (0..150).map(|_| format!("{:x}", random.u64(..))).collect();
            pair.indexed.write_file(
                format!("{}/{number}", number % 7),
                format!("{}\nround_{round}_file_{number}_\n", words.join("\n")),
            );
        }
        pair.wait_for_index();
        for number in (0..350).step_by(70) {
            pair.assert_found(&format!("round_{round}_file_{number}_"), 1);
        }
    }
    let log = pair.indexed.wait_for_log("The search index is up to date");
    for line in log.lines().filter_map(|line| line.split_once("up to date, in ")) {
        assert!(line.1.split(' ').next().unwrap().parse::<usize>().unwrap() <= 1_000_000, "{line:?}");
    }
}
