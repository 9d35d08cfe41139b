//! Lenient parsing yields the same fields as a strict parser, regardless of formatting. Every error is short, and
//! produces a valid JSON response with the request's id.

#![no_main]

use kiwi_runtime::fuzzing::decode_as_every_request;
use kiwi_runtime::protocol::{Envelope, Fields, SerializedResponse, parse_string};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let message = String::from_utf8_lossy(input);
    let strict = serde_json::from_str::<Map<String, Value>>(&message);
    let fields = match Fields::parse(&message) {
        Ok(fields) => fields,
        Err(error) => return assert!(strict.is_err(), "{error}"),
    };
    let id = fields.get_raw("request_id");
    assert!(
        id.is_none_or(|id| id.get().starts_with('"') == parse_string(id).is_some()),
        "every JSON string must parse"
    );

    let decoded = decode_as_every_request(&fields);
    let accepted: Vec<_> = decoded.iter().map(Result::is_ok).collect();
    if let Some(error) = decoded.into_iter().filter_map(Result::err).max_by_key(|error| error.message.len()) {
        assert!(error.message.chars().count() < 300, "{error}");
        let response = SerializedResponse::from_error(error, Envelope::FsResult).into_message(Envelope::FsResult, id);
        let response = Fields::parse(&response).unwrap_or_else(|error| panic!("{response}: {error}"));
        assert_eq!(response.get_raw("request_id").map(RawValue::get), id.map(RawValue::get));
    }

    let Ok(mut strict) = strict else { return };
    for (name, value) in &strict {
        assert_eq!(fields.get_raw(name).is_none(), value.is_null(), "{name}");
        assert_eq!(fields.get_string(name).as_deref(), value.as_str(), "{name}");
    }
    strict.retain(|_, value| !value.is_null());
    strict.insert("unknown_field".into(), 1.into());
    // A parser rounds a long or fractional number, which may make it an integer or too large.
    if !strict.values().any(Value::is_f64) {
        let reformatted = serde_json::to_string_pretty(&strict).unwrap();
        let redecoded = decode_as_every_request(&Fields::parse(&reformatted).unwrap());
        assert_eq!(redecoded.iter().map(Result::is_ok).collect::<Vec<_>>(), accepted, "{reformatted}");
    }
});
