//! Marker parsing does not depend on how the output is split into reads. A marker is found in any context, and output
//! without the nonce passes through unchanged.

#![no_main]

use kiwi_runtime::fuzzing::markers::{MarkerParser, Token};

const NONCE: &str = "n0nce";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((selector, [before, after])) = kiwi_fuzz::split_input(input) else { return };
    // Reaches the limit on a marker's length with a short input.
    let before = before.replacen('\x01', &"x".repeat(8170), 1);
    let stream = format!("{before}\x1e{NONCE}E{selector};\x1f{after}\n");
    let unsplit = render_stream(&stream, std::iter::repeat(stream.len()));
    let scale = if stream.len() > 8000 { 61 } else { 1 };
    assert_eq!(
        render_stream(&stream, kiwi_fuzz::generate_read_lengths(selector).map(|length| length * scale)),
        unsplit
    );
    let end_marker = format!("\0{:?}\0", Token::CommandEnded { exit_code: selector.into() });
    assert!(unsplit.contains(&end_marker), "{unsplit:?}");
    if !before.contains(NONCE) && !after.contains(NONCE) {
        assert_eq!(unsplit, format!("{before}{end_marker}{after}\n"));
    }
});

/// Returns the text, with each marker's debug representation between NULs.
fn render_stream(mut stream: &str, mut lengths: impl Iterator<Item = usize>) -> String {
    let (mut markers, mut rendered) = (MarkerParser::new(NONCE), String::new());
    while !stream.is_empty() {
        let (read, rest) = stream.split_at(stream.ceil_char_boundary(lengths.next().unwrap()));
        stream = rest;
        for token in markers.tokenize(&mut read.to_owned()) {
            match token {
                Token::Text(text) => rendered += text,
                marker => rendered += &format!("\0{marker:?}\0"),
            }
        }
    }
    rendered
}
