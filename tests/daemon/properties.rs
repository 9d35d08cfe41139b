//! Property tests over random texts and mutation sequences, with fixed seeds.

use std::process::Command;

use fastrand::Rng;
use serde_json::json;

use crate::history::UiRun;
use crate::support::*;

/// Line contents, including some that resemble diff syntax.
const LINES: [&str; 14] = [
    "",
    " ",
    "a",
    "b",
    "c",
    "}",
    "-- x",
    "++ y",
    "--- a",
    "+++ b",
    "@@ -1 +1 @@",
    "\\ z",
    "é\u{c}€\u{2028}",
    "diff --git a b",
];

/// The BOM and line endings of a file.
struct FileFormat {
    bom: &'static str,
    line_endings: &'static [&'static str],
}

impl FileFormat {
    fn random(random: &mut Rng) -> Self {
        let line_endings = [&["\n"][..], &["\r\n"], &["\n", "\r\n"]][random.usize(..3)];
        Self { bom: ["", "", "\u{feff}"][random.usize(..3)], line_endings }
    }

    fn generate_lines(&self, random: &mut Rng, max_count: usize) -> Vec<String> {
        let count = random.usize(..=max_count);
        (0..count)
            .map(|_| [random.choice(LINES).unwrap(), random.choice(self.line_endings).unwrap()].concat())
            .collect()
    }

    fn join_lines(&self, lines: &[String], random: &mut Rng) -> String {
        let text = lines.concat();
        let omit_final_newline = random.u8(..3) == 0 && lines.last().is_some_and(|last| !last.trim_end().is_empty());
        [self.bom, if omit_final_newline { text.trim_end_matches(['\r', '\n']) } else { &text }].concat()
    }
}

#[test]
fn diff_from_diff_or_git_reproduces_edited_text() {
    let tools = [&["diff"][..], &["git", "diff", "--no-index"]].into_iter().filter(|tool| has_program(tool[0]));
    let mut daemon = Daemon::start();
    for (tool, seed) in tools.flat_map(|tool| (0..200).map(move |seed| (tool, seed))) {
        let random = &mut Rng::with_seed(seed * tool.len() as u64);
        let format = FileFormat::random(random);
        let mut lines = format.generate_lines(random, 30);
        let before = format.join_lines(&lines, random);
        for _ in 0..random.usize(1..4) {
            let start = random.usize(..=lines.len());
            lines.splice(start..lines.len().min(start + random.usize(..4)), format.generate_lines(random, 3));
        }
        let after = format.join_lines(&lines, random);
        let files = [daemon.write_file("file", &before), daemon.write_file("edited", &after)];
        let mut command = Command::new(tool[0]);
        command.args(&tool[1..]).arg(format!("-U{}", random.u8(..10))).args(files);
        let diff = command.env_clear().envs(&daemon.env_vars).current_dir("/").output().unwrap().stdout;
        if before != after {
            let diff = String::from_utf8(diff).unwrap();
            let response = daemon.request("apply_unified_diff", json!({"path": "file", "diff_text": diff}));
            // A diff without any CR may be handwritten, so its added lines use the file's line endings.
            let normalize = |text: String| {
                if diff.contains('\r') || !before.contains('\r') { text } else { text.replace('\r', "") }
            };
            assert_eq!(
                normalize(daemon.read_file("file")),
                normalize(after),
                "seed {seed}: {before:?} {diff:?} {}",
                response["message"]
            );
        }
    }
}

#[test]
fn bytes_outside_edit_never_change() {
    let mut daemon = Daemon::start();
    for seed in 0..300 {
        let random = &mut Rng::with_seed(seed);
        let format = FileFormat::random(random);
        let [above, below] = [(); 2].map(|()| format.generate_lines(random, 8));
        let target = ["old 1", "old 2"].map(|line| [line, random.choice(format.line_endings).unwrap()].concat());
        let before = format.join_lines(&[&above[..], &target, &below].concat(), random);
        let (start, end) = (before.find("old 1").unwrap(), before.find("old 2").unwrap() + 5);
        let (line, new_lines) = (above.len() + 1, ["new 1", "new 2", "new 3"]);
        // The byte range that the new lines replace. The edit may choose the last line's ending.
        let whole_lines = start..before.len().min(end + target[1].len() - 5);
        let (kind, mut fields, replaced) = match random.u8(..3) {
            0 => ("replace_in_file", json!({"old_text": "old 1\nold 2", "new_text": new_lines.join("\n")}), start..end),
            1 => ("insert_at_line", json!({"line_number": line, "lines": new_lines}), start..start),
            _ => {
                let fields = json!({"start_line": line, "end_line": line + 1, "new_lines": new_lines});
                ("replace_line_range", fields, whole_lines)
            }
        };
        fields["path"] = json!(daemon.write_file("file", &before));
        daemon.request(kind, fields).expect_success();
        let after = daemon.read_file("file");
        let middle = after.strip_prefix(&before[..start]).and_then(|rest| rest.strip_suffix(&before[replaced.end..]));
        let middle = middle.unwrap_or_else(|| panic!("seed {seed}: {kind} made {before:?} into {after:?}"));
        assert_eq!(middle.lines().collect::<Vec<_>>(), new_lines, "seed {seed}");
        assert_eq!(after.ends_with('\n'), before.ends_with('\n'), "seed {seed}");
        let has_file_line_ending = |line: &str| format.line_endings.contains(&&line[5..]) || line.len() == 5;
        assert!(
            middle.split_inclusive('\n').all(has_file_line_ending) || !before.contains('\n'),
            "seed {seed}: {after:?}"
        );
    }
}

#[test]
fn rewind_restores_tree_after_any_mutations() {
    let mut daemon = Daemon::start();
    let mut success_count = 0;
    for seed in 0..25 {
        let random = &mut Rng::with_seed(seed);
        let path = |random: &mut Rng| {
            let parts = (0..random.usize(1..4)).map(|_| random.choice(["a", "b", "c.txt"]).unwrap());
            format!("{seed}/{}", parts.collect::<Vec<_>>().join("/"))
        };
        for number in 0..8 {
            let file = daemon.workspace.join(path(random));
            let _ = std::fs::create_dir_all(file.parent().unwrap());
            let _ = std::fs::write(file, format!("line {number}\n"));
        }
        let (before, run) = (daemon.read_all_files(), UiRun::open(&mut daemon, &format!("run-{seed}")));
        for step in 0..20 {
            let kinds =
                ["write_file", "append_file", "replace_in_file", "mkdir", "delete_path", "move_path", "copy_path"];
            let fields = json!({
                "path": path(random), "src_path": path(random), "dst_path": path(random), "overwrite": true,
                "recursive": true, "content": format!("step {step}\n"), "old_text": "line", "new_text": "edit",
            });
            success_count += u32::from(daemon.request(random.choice(kinds).unwrap(), fields)["success"] == true);
        }
        run.rewind();
        assert_eq!(daemon.read_all_files(), before, "seed {seed}");
    }
    assert!(success_count > 100, "only {success_count} mutations succeeded");
}
