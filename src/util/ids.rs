//! Random and derived names.

use ring::digest::{SHA256, digest};
use ring::rand::{SecureRandom, SystemRandom};

pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the kernel gives random bytes, through getrandom or /dev/urandom");
    bytes
}

pub fn encode_hex(bytes: &[u8]) -> String {
    bytes
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .map(|digit| b"0123456789abcdef"[digit as usize] as char)
        .collect()
}

/// 16 hex digits.
pub fn random_name() -> String {
    encode_hex(&random_bytes::<8>())
}

/// A version 4 UUID.
pub fn random_uuid() -> String {
    let mut bytes = random_bytes::<16>();
    bytes[6] = bytes[6] & 0x0f | 0x40;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    [&bytes[..4], &bytes[4..6], &bytes[6..8], &bytes[8..10], &bytes[10..]].map(encode_hex).join("-")
}

/// The first 32 hex digits of the SHA-256.
pub fn compute_fingerprint(bytes: &[u8]) -> String {
    encode_hex(&digest(&SHA256, bytes).as_ref()[..16])
}
