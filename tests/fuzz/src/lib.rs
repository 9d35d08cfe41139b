//! Splits a fuzzer input into the parameters of a target.

/// Returns the first byte, which selects a variant, and `N` NUL-separated strings. No text that the runtime edits or
/// searches contains a NUL.
pub fn split_input<const N: usize>(input: &[u8]) -> Option<(u8, [&str; N])> {
    let (&selector, rest) = input.split_first()?;
    let texts: Vec<_> = str::from_utf8(rest).ok()?.split('\0').collect();
    Some((selector, texts.try_into().ok()?))
}

/// Returns an infinite sequence of non-zero read lengths, for splitting a stream.
pub fn generate_read_lengths(selector: u8) -> impl Iterator<Item = usize> {
    let (step, max_length) = (usize::from(selector & 15), usize::from(selector >> 4) * 3 + 1);
    (1..).map(move |read| read * step % max_length + 1)
}
