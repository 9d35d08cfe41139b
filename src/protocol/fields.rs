//! Lenient request decoding. Accepts `null` for a default, `"2"` or `2.0` for 2, and lone surrogates in strings.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Error as _, MapAccess, Visitor};
use serde_json::Error as JsonError;
use serde_json::value::RawValue;

use crate::error::Error;
use crate::util::format::truncate_for_message;

/// Counts unknown, repeated and null fields too, because each takes time on the poll thread.
const MAX_FIELDS: usize = 1_000;

/// The members of a JSON object, with their values still unparsed.
#[derive(Default)]
pub struct Fields<'a>(Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'a> Fields<'a> {
    pub fn parse(json: &'a str) -> Result<Self, Error> {
        serde_json::from_str(json)
            .map_err(|error| Error::new(format!("Not a JSON object: {}.", truncate_for_message(&error.to_string()))))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &'a RawValue)> {
        self.0.iter().map(|(name, value)| (&**name, *value))
    }

    pub fn get_raw(&self, name: &str) -> Option<&'a RawValue> {
        self.0.iter().find(|(key, _)| key == name).map(|&(_, value)| value)
    }

    /// Returns the field `name` if it is a string.
    pub fn get_string(&self, name: &str) -> Option<String> {
        parse_string(self.get_raw(name)?)
    }

    /// Adds each field of `defaults` that is missing from `self`.
    pub fn with_defaults(mut self, defaults: Fields<'a>) -> Self {
        for (name, value) in defaults.0 {
            if self.get_raw(&name).is_none() {
                self.0.push((name, value));
            }
        }
        self
    }

    /// Like [`Fields::decode`], but rejects a field that `T` lacks, since it may be a misspelled safety option.
    pub fn decode_exactly<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let mut known = FieldNames(&[]);
        let _ = T::deserialize(&mut known);
        match self.0.iter().find(|(name, _)| !known.0.contains(&&**name)) {
            Some((name, _)) => Err(Error::new(format!(
                "Invalid request: unknown field `{}`. The fields are: {}.",
                truncate_for_message(name),
                known.0.join(", ")
            ))),
            None => self.decode(),
        }
    }

    fn collect_members(&self, prepare: fn(&str) -> Cow<'_, str>) -> Vec<Member<'_>> {
        self.0.iter().map(|(name, value)| (&**name, prepare(value.get()))).collect()
    }

    /// Deserializes the fields as `T`. An error names the invalid field.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let try_decode = |members: &[Member<'_>]| {
            T::deserialize(de::value::MapAccessDeserializer::new(Members { rest: members.iter(), current: ("", "") }))
        };
        try_decode(&self.collect_members(|value| value.into()))
            .or_else(|_| try_decode(&self.collect_members(replace_lone_surrogates)))
            .map_err(|error| Error::new(format!("Invalid request: {}.", truncate_for_message(&error.to_string()))))
    }
}

/// Returns `value` if it is a JSON string.
pub fn parse_string(value: &RawValue) -> Option<String> {
    serde_json::from_str(&replace_lone_surrogates(value.get())).ok()
}

impl<'a> FromIterator<(&'a str, &'a RawValue)> for Fields<'a> {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a RawValue)>>(members: I) -> Self {
        Self(members.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }
}

impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Fields::default())
    }
}

impl<'de> Visitor<'de> for Fields<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        let mut member_count = 0;
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            member_count += 1;
            if member_count > MAX_FIELDS {
                return Err(A::Error::custom(format_args!("more than {MAX_FIELDS} fields")));
            }
            let key = match serde_json::from_str(key.get()) {
                Ok(unescaped) => Cow::Borrowed(unescaped),
                Err(_) => Cow::Owned(parse_string(key).unwrap_or_default()),
            };
            self.0.retain(|(earlier, _)| *earlier != key);
            if value.get() != "null" {
                self.0.push((key, value));
            }
        }
        Ok(self)
    }
}

/// A deserializer that only records the field names that a struct passes to `deserialize_struct`.
struct FieldNames(&'static [&'static str]);

impl<'de> Deserializer<'de> for &mut FieldNames {
    type Error = de::value::Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        self.0 = fields;
        self.deserialize_any(visitor)
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(Self::Error::custom(""))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct newtype_struct
        seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// A name, and a value as JSON text.
type Member<'de> = (&'de str, Cow<'de, str>);

struct Members<'de> {
    rest: std::slice::Iter<'de, Member<'de>>,
    current: (&'de str, &'de str),
}

impl<'de> MapAccess<'de> for Members<'de> {
    type Error = JsonError;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, JsonError> {
        let Some(member) = self.rest.next() else { return Ok(None) };
        self.current = (member.0, &member.1);
        seed.deserialize(StrDeserializer::new(member.0)).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, JsonError> {
        let (name, value) = self.current;
        seed.deserialize(LenientValue(value)).map_err(|error| add_field_context(name, error))
    }
}

fn add_field_context(name: &str, error: JsonError) -> JsonError {
    // Strip the line and column, which are relative to the value and not to the message.
    let cause = error.to_string();
    JsonError::custom(format_args!(
        "field `{name}`: {}",
        cause.rsplit_once(" at line ").map_or(&*cause, |parts| parts.0)
    ))
}

/// Deserializes one value from its JSON text, with lenient number parsing.
struct LenientValue<'de>(&'de str);

impl LenientValue<'_> {
    fn unquote(&self) -> Cow<'_, str> {
        let quoted = self.0.starts_with('"').then(|| serde_json::from_str::<String>(self.0).ok()).flatten();
        quoted.map_or(self.0.into(), |text| text.trim().to_owned().into())
    }

    fn parse_number(&self, expected: &str, is_valid: fn(f64) -> bool) -> Result<f64, JsonError> {
        let number = self.unquote().parse().ok().filter(|&number: &f64| number >= 0.0 && is_valid(number));
        number.ok_or_else(|| {
            JsonError::custom(format_args!("expected {expected}, 0 or more, not {}", truncate_for_message(self.0)))
        })
    }
}

macro_rules! forward_to_json_deserializer {
    ($($method:ident($($argument:ident: $type:ty),*);)*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, JsonError> {
            serde_json::Deserializer::from_str(self.0).$method($($argument,)* visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for LenientValue<'de> {
    type Error = JsonError;

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, JsonError> {
        let parse_as_float =
            |_| self.parse_number("an integer", |number| number.fract() == 0.0).map(|number| number as u64);
        // Below 2^63, adding one to a count or two counts together cannot overflow.
        match self.unquote().parse().or_else(parse_as_float)? {
            number if number < 1 << 63 => visitor.visit_u64(number),
            _ => Err(JsonError::custom(format_args!(
                "{} is too large: the limit is 2^63 - 1",
                truncate_for_message(self.0)
            ))),
        }
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, JsonError> {
        visitor.visit_f64(self.parse_number("a number", f64::is_finite)?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, JsonError> {
        visitor.visit_some(self)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, JsonError> {
        visitor.visit_unit()
    }

    forward_to_json_deserializer! {
        deserialize_any();
        deserialize_newtype_struct(name: &'static str);
        deserialize_enum(name: &'static str, variants: &'static [&'static str]);
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 f32 char str string bytes byte_buf unit unit_struct seq tuple tuple_struct map struct
        identifier
    }
}

/// Replaces each unpaired `\uD800` to `\uDFFF` escape with `\uFFFD`.
fn replace_lone_surrogates(json: &str) -> Cow<'_, str> {
    let code_unit_at = |offset: usize| u16::from_str_radix(json.get(offset..offset + 6)?.strip_prefix("\\u")?, 16).ok();
    let (mut repaired, mut offset) = (Cow::Borrowed(json), 0);
    while let Some(distance) = json.as_bytes().get(offset..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        offset += distance;
        offset += match code_unit_at(offset) {
            Some(0xD800..=0xDBFF) if matches!(code_unit_at(offset + 6), Some(0xDC00..=0xDFFF)) => 12,
            Some(0xD800..=0xDFFF) => {
                repaired.to_mut().replace_range(offset..offset + 6, "\\uFFFD");
                6
            }
            _ => 2,
        };
    }
    repaired
}
