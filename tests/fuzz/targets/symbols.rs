//! No source file crashes a grammar's scanner or the collector, and each symbol is on a line of the file. The variable
//! `FUZZ_EXTENSION` selects the language.

#![no_main]

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use kiwi_runtime::fuzzing::list_symbol_lines;

const PARSE_TIMEOUT: Duration = Duration::from_millis(200);

static EXTENSION: LazyLock<String> = LazyLock::new(|| std::env::var("FUZZ_EXTENSION").expect("FUZZ_EXTENSION is set"));

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (source, deadline) = (expand_repetitions(input), Instant::now() + PARSE_TIMEOUT);
    let symbol_lines = list_symbol_lines(&EXTENSION, &source, &mut |_| Instant::now() > deadline).unwrap_or_default();
    let line_count = source.iter().filter(|byte| matches!(byte, b'\n' | b'\r')).count() as u32 + 1;
    assert!(symbol_lines.iter().all(|line| (1..=line_count).contains(line)), "{symbol_lines:?}");
});

/// Splits `input` at NUL, and repeats every second part as often as its first byte says. A short input can then fill a
/// scanner's buffer.
fn expand_repetitions(input: &[u8]) -> Vec<u8> {
    let mut source = if *EXTENSION == "php" { b"<?php ".to_vec() } else { Vec::new() };
    for (index, part) in input.split(|&byte| byte == 0).enumerate() {
        match part {
            [count, text @ ..] if index % 2 == 1 => {
                source.extend(text[..text.len().min(16)].repeat(usize::from(*count) * 2))
            }
            _ => source.extend(part),
        }
    }
    source
}
