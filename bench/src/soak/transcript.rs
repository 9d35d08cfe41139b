//! Checks a tracked command's output: in order, without duplicates, and missing no more than the reported gaps.

use crate::{Result, ensure};

/// The prefix of a notice that the runtime inserts.
pub const NOTICE: &str = "\r\n[kiwi-runtime: ";
/// The prefix of each printed line. It occurs in no prompt, and is multi-byte so that reads can split it.
const LINE_PREFIX: char = '→';

pub fn build_print_command(number: u64, lines: usize) -> String {
    format!("seq -f '{LINE_PREFIX}{number}:%g' {lines}")
}

/// Returns the number of missing bytes if `notice` reports a gap.
pub fn parse_gap_bytes(notice: &str) -> Option<usize> {
    notice.lines().next().filter(|line| line.contains("missing"))?.split(' ').find_map(|word| word.parse().ok())
}

pub fn check_output(output: &str, number: u64, lines: usize) -> Result {
    let line = |index| format!("{LINE_PREFIX}{number}:{index}\r\n");
    let expected: String = (1..=lines).map(line).collect();
    let (mut rest, mut allowed_gap_bytes) = (expected.as_str(), 0);
    for (index, mut segment) in output.split(NOTICE).enumerate() {
        if index > 0 {
            allowed_gap_bytes += parse_gap_bytes(segment).unwrap_or(0);
            segment = segment.split_once("]\r\n").ok_or("a notice has no end")?.1;
        }
        // A prompt and a line break may come first. After a gap, so may the end of a line.
        if rest.len() == expected.len() {
            let start = segment.find(LINE_PREFIX).unwrap_or(segment.len());
            allowed_gap_bytes += if allowed_gap_bytes > 0 { start.min(line(lines).len()) } else { 0 };
            segment = &segment[start..];
        }
        let Some(skipped) = rest.find(segment).filter(|&skipped| skipped <= allowed_gap_bytes) else {
            let common_length = segment.chars().zip(rest.chars()).take_while(|(one, other)| one == other).count();
            let [actual_excerpt, expected_excerpt] =
                [segment, rest].map(|text| text.chars().skip(common_length).take(80).collect::<String>());
            return Err(format!("command {number} printed {actual_excerpt:?} instead of {expected_excerpt:?}").into());
        };
        rest = &rest[skipped + segment.len()..];
        allowed_gap_bytes -= skipped;
    }
    ensure!(rest.len() <= allowed_gap_bytes, "the last {} bytes of command {number} are missing", rest.len());
    Ok(())
}

#[test]
fn only_reported_gaps_are_allowed() {
    let gap = |bytes| format!("{NOTICE}{bytes} bytes of output may be missing here]\r\n");
    let passes = |output: &str| check_output(output, 7, 3).is_ok();
    assert!(passes("$ \r\n→7:1\r\n→7:2\r\n→7:3\r\n"));
    assert!(passes(&format!("\r\n→7:1\r\n{}→7:3\r\n", gap(8))));
    assert!(passes(&format!("{}:2\r\n→7:3\r\n", gap(14))));
    assert!(!passes(&format!("\r\n→7:1\r\n{}→7:3\r\n", gap(7))));
    assert!(!passes(&format!("\r\n→7:1\r\n→7:2\r\n{}→7:2\r\n→7:3\r\n", gap(8))));
    assert!(!passes("\r\n→7:1\r\n→7:3\r\n"));
    assert!(!passes("\r\n→7:1\r\n→7:2\r\n"));
}
