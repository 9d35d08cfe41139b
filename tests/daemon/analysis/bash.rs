//! The analysis requests on shell scripts that source each other.

use super::{Files, render, start_with_files};

const PROJECT: Files<'_> = &[
    (
        "lib/log.sh",
        "LEVEL=1\n# Prints a message.\nlog::info() {\n  echo \"$LEVEL $1\"\n}\nfunction clean-up {\n  local LEVEL=2\n  \
         echo $LEVEL\n}\n",
    ),
    ("other/log.sh", "log::info() { :; }\nlog::info other\n"),
    (
        "bin/deploy",
        "#!/usr/bin/env bash
source \"$(dirname \"$0\")/../lib/log.sh\"
. /etc/no-such-profile
. \"$PLUGIN\"
main() {
  trap 'clean-up; exit' EXIT
  x=$(log::info \"$LEVEL\") && rsync a b
  retry 3 clean-up
}
",
    ),
    ("test/log.bats", "load ../lib/log.sh\n@test \"prints\" {\n  run log::info a\n}\n"),
];

#[test]
fn lists_bash_symbols_and_sourced_files() {
    let daemon = &mut start_with_files(PROJECT);
    assert_eq!(
        render::get_symbols(daemon, "lib/log.sh"),
        ["3 function log::info Prints a message.", "6 function clean-up"]
    );
    assert_eq!(
        render::get_imports(daemon, "bin/deploy"),
        ["$(dirname \"$0\")/../lib/log.sh local /lib/log.sh", "/etc/no-such-profile third_party", "$PLUGIN unresolved"]
    );
}

#[test]
fn bash_references_follow_source_and_exclude_local_variables() {
    let daemon = &mut start_with_files(PROJECT);
    assert_eq!(
        render::get_marked_references(daemon, "log::info", "lib/log.sh", 3),
        ["/bin/deploy 7 call", "/test/log.bats 3 call"]
    );
    assert_eq!(
        render::get_marked_references(daemon, "clean-up", "lib/log.sh", 6),
        ["/bin/deploy 6 call", "/bin/deploy 8 attribute unconfirmed"]
    );
    assert_eq!(
        render::get_marked_references(daemon, "$LEVEL", "lib/log.sh", 1),
        ["/bin/deploy 7 attribute", "/lib/log.sh 4 attribute"]
    );
}

#[test]
fn reports_bash_calls_and_coverage() {
    let daemon = &mut start_with_files(PROJECT);
    assert_eq!(
        render::get_calls(daemon, "main", "bin/deploy", 5),
        ["clean-up /lib/log.sh 6", "log::info /lib/log.sh 3", "rsync", "retry"]
    );
    assert_eq!(
        render::get_coverage(daemon, "lib/log.sh"),
        "partial test_files=test/log.bats covered_symbols=log::info uncovered_symbols=clean-up"
    );
}
