//! Normalizes a tool's arguments as real clients send them, guided by the tool's schema.
//!
//! Gemini CLI adds `wait_for_previous` to every call. Claude Code can send booleans, arrays and objects as strings.
//! OpenAI's strict mode makes a model fill each optional field, with `""`, `0` or `[]` if it has no value for it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::protocol::{Fields, parse_string};

const CLIENT_FIELD: &str = "wait_for_previous";
/// The optional numbers for which 0 is a value, though not the default.
const FIELDS_WITH_MEANINGFUL_ZERO: &[&str] =
    &["context_lines_before", "context_lines_after", "max_pruned_dirs", "wait_sec"];

/// The parts of an input schema that normalization needs.
#[derive(Deserialize)]
pub struct ArgumentTypes {
    #[serde(default)]
    properties: BTreeMap<String, Property>,
    #[serde(default)]
    required: Vec<String>,
}

#[derive(Deserialize)]
struct Property {
    #[serde(rename = "type")]
    json_type: Option<JsonType>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum JsonType {
    String,
    Integer,
    Number,
    Boolean,
    Array,
    Object,
}

/// Arguments whose values either borrow from the request, or were decoded from strings in it.
pub struct Arguments<'a>(Vec<(&'a str, Cow<'a, RawValue>)>);

impl<'a> Arguments<'a> {
    /// Keeps a field that `types` lacks, so that decoding rejects it.
    pub fn normalize(fields: &'a Fields<'_>, types: &ArgumentTypes) -> Self {
        let mut arguments = Vec::new();
        for (name, value) in fields.iter() {
            let Some(json_type) = types.properties.get(name).and_then(|property| property.json_type) else {
                if name != CLIENT_FIELD {
                    arguments.push((name, Cow::Borrowed(value)));
                }
                continue;
            };
            let value = unquote_value(value, json_type).map_or(Cow::Borrowed(value), Cow::Owned);
            let is_required = types.required.iter().any(|required| required == name);
            if is_required || !is_placeholder(name, value.get(), json_type) {
                arguments.push((name, value));
            }
        }
        Self(arguments)
    }

    pub fn as_fields(&self) -> Fields<'_> {
        self.0.iter().map(|(name, value)| (*name, &**value)).collect()
    }
}

/// Returns the JSON inside a string, if `json_type` is not a string and the content has that type.
fn unquote_value(value: &RawValue, json_type: JsonType) -> Option<Box<RawValue>> {
    let first_bytes: &[u8] = match json_type {
        JsonType::String => return None,
        JsonType::Integer | JsonType::Number => b"0123456789",
        JsonType::Boolean => b"tf",
        JsonType::Array => b"[",
        JsonType::Object => b"{",
    };
    let mut text = parse_string(value)?;
    if json_type == JsonType::Boolean {
        text.make_ascii_lowercase();
    }
    RawValue::from_string(text).ok().filter(|content| first_bytes.contains(&content.get().as_bytes()[0]))
}

/// Whether `json`, in the optional field `name`, can only mean that the field is omitted.
fn is_placeholder(name: &str, json: &str, json_type: JsonType) -> bool {
    match json_type {
        _ if json == r#""""# => true,
        JsonType::Integer | JsonType::Number => json.parse() == Ok(0.0) && !FIELDS_WITH_MEANINGFUL_ZERO.contains(&name),
        JsonType::Array => serde_json::from_str::<[(); 0]>(json).is_ok(),
        JsonType::String | JsonType::Boolean | JsonType::Object => false,
    }
}
