//! Serializes a path to JSON as Python does: each byte that is not valid UTF-8 becomes a lone surrogate from `\udc80` to
//! `\udcff`. Use it with `#[serde(with)]`, on any thread.

use std::ffi::OsString;
use std::fmt;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use serde::de::{Deserializer, Visitor};
use serde::ser::{Error, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::protocol::to_json;

pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    if let Some(text) = path.to_str() {
        return serializer.serialize_str(text);
    }
    let mut json = String::from('"');
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        let quoted = to_json(&chunk.valid());
        json.push_str(&quoted[1..quoted.len() - 1]);
        json.extend(chunk.invalid().iter().map(|byte| format!("\\udc{byte:02x}")));
    }
    RawValue::from_string(json + "\"").map_err(S::Error::custom)?.serialize(serializer)
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
    deserializer.deserialize_bytes(PathVisitor)
}

struct PathVisitor;

impl Visitor<'_> for PathVisitor {
    type Value = PathBuf;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a path")
    }

    /// serde_json passes a lone surrogate as its three-byte WTF-8 encoding.
    fn visit_bytes<E>(self, mut rest: &[u8]) -> Result<PathBuf, E> {
        let next = || {
            let byte;
            (byte, rest) = match rest {
                [0xed, high @ (0xb2 | 0xb3), low, rest @ ..] => (high << 6 | low & 0x3f, rest),
                [byte, rest @ ..] => (*byte, rest),
                [] => return None,
            };
            Some(byte)
        };
        Ok(OsString::from_vec(std::iter::from_fn(next).collect()).into())
    }
}
