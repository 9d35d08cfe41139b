//! Redaction removes every byte of every secret and no other byte, however the output is split into reads.

#![no_main]

use kiwi_runtime::fuzzing::secrets::{Redactor, Secret, list_secret_forms};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((selector, [one, other, script])) = kiwi_fuzz::split_input(input) else { return };
    let forms_by_name = [("ONE", one), ("OTHER", other)].map(|(name, value)| (name, list_secret_forms(value)));
    let secrets = Redactor::new(forms_by_name.iter().flat_map(|(name, forms)| {
        forms.iter().map(|form| Secret { text: form.clone(), label: (*name).into() })
    }));
    let forms: Vec<_> = forms_by_name.iter().flat_map(|(_, forms)| forms).map(String::as_bytes).collect();
    for required in [one, other].into_iter().flat_map(|value| [value, value.split_once(' ').unwrap_or_default().1]) {
        assert!(required.chars().count() < 6 || forms.contains(&required.as_bytes()), "{required:?} is not masked");
    }

    // In `script`, a control character emits a secret, its first half or its second half.
    let mut output = Vec::new();
    for byte in script.bytes() {
        match forms.get(usize::from(byte / 3)).filter(|_| byte < 32 && byte != b'\n') {
            Some(form) => {
                output.extend([&form[..form.len() / 2], form, &form[form.len() / 2..]][usize::from(byte % 3)])
            }
            None => output.push(byte),
        }
    }
    let unsplit = redact(&secrets, &output, std::iter::repeat(output.len()));
    assert_eq!(redact(&secrets, &output, kiwi_fuzz::generate_read_lengths(selector)), unsplit);

    let mut is_secret = vec![false; output.len()];
    for (start, form) in (0..output.len()).flat_map(|start| forms.iter().map(move |form| (start, form))) {
        if output[start..].starts_with(form) {
            is_secret[start..][..form.len()].fill(true);
        }
    }
    let expected = output.iter().zip(is_secret).map(|(&byte, is_secret)| if is_secret { 0 } else { byte });
    let (mut expected, mut unsplit) = (expected.collect::<Vec<_>>(), unsplit);
    for bytes in [&mut expected, &mut unsplit] {
        bytes.dedup_by(|one, other| (*one, *other) == (0, 0));
    }
    // Skip ambiguous cases: a decoded secret with a NUL, or output that contains a placeholder.
    if !output.contains(&0) && !output.windows(2).any(|pair| pair == b"[O") {
        assert_eq!(unsplit, expected);
    }
});

/// Returns the redacted output, with a NUL for each placeholder.
fn redact(secrets: &Redactor, mut output: &[u8], mut lengths: impl Iterator<Item = usize>) -> Vec<u8> {
    let (mut masker, mut emitted) = (secrets.create_masker(), Vec::<u8>::new());
    while !output.is_empty() {
        let read = output.split_off(..lengths.next().unwrap().min(output.len())).unwrap();
        masker.push(read, |bytes| emitted.extend(bytes));
    }
    masker.flush(|bytes| emitted.extend(bytes));
    let (mut redacted, mut rest) = (Vec::new(), &emitted[..]);
    while let Some((&byte, after)) = rest.split_first() {
        let after_name = rest.strip_prefix(b"[ONE]").or(rest.strip_prefix(b"[OTHER]"));
        redacted.push(if after_name.is_some() { 0 } else { byte });
        rest = after_name.unwrap_or(after);
    }
    redacted
}
