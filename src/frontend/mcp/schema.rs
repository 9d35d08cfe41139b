//! Builds the tool list from the request types and their doc comments.
//!
//! Clients put the list in every prompt, so it omits whatever a model would assume anyway.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use schemars::generate::SchemaSettings;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};

use super::arguments::ArgumentTypes;
use super::render::NO_LIMIT;
use super::tools::{Effect, Tool};

/// A JSON Schema, in the untyped form that schemars produces.
type Schema = Map<String, Value>;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ToolDefinition {
    name: &'static str,
    description: String,
    input_schema: Schema,
    annotations: Annotations,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Annotations {
    read_only_hint: bool,
    destructive_hint: bool,
    open_world_hint: bool,
}

pub fn serialize_tool_list(tools: impl Iterator<Item = &'static Tool>) -> Box<RawValue> {
    to_raw_value(&tools.map(build_definition).collect::<Vec<_>>()).expect("a schema is JSON")
}

/// Derives the types at a tool's first call, and caches them for the life of the process.
pub fn get_argument_types(tool: &Tool) -> &'static ArgumentTypes {
    static CACHE: Mutex<BTreeMap<&str, &ArgumentTypes>> = Mutex::new(BTreeMap::new());
    CACHE.lock().entry(tool.name).or_insert_with(|| {
        let types = serde_json::from_value(build_input_schema(tool).into()).expect("each field has one type");
        Box::leak(Box::new(types))
    })
}

fn build_definition(tool: &Tool) -> ToolDefinition {
    let mut input_schema = build_input_schema(tool);
    let mut description = take_description(&mut input_schema);
    if let Some(note) = tool.find_note("") {
        description = format!("{description} {note}");
    }
    let annotations = Annotations {
        read_only_hint: matches!(
            tool.effect,
            Effect::Reads | Effect::ReadsHistory | Effect::Analyzes | Effect::Watches
        ),
        destructive_hint: matches!(tool.effect, Effect::Changes | Effect::Undoes | Effect::Runs),
        open_world_hint: matches!(tool.effect, Effect::Runs | Effect::Watches),
    };
    ToolDefinition { name: tool.name, description, input_schema, annotations }
}

fn build_input_schema(tool: &Tool) -> Schema {
    // Many clients pass a schema to a model's API, and those accept neither `$ref` nor a list of types.
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = std::mem::take((tool.schema)(&mut settings.into_generator()).ensure_object());
    let defaults: Map<String, Value> = serde_json::from_str(tool.defaults).expect("the defaults are an object");
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        for (name, property) in properties {
            if let Value::Object(property) = property {
                simplify_property(property, tool.find_note(name), defaults.get(name));
            }
        }
    }
    if let Some(Value::Array(required)) = schema.get_mut("required") {
        required.retain(|name| name.as_str().is_some_and(|name| !defaults.contains_key(name)));
    }
    schema.retain(|keyword, value| keyword != "title" && value.as_array().is_none_or(|list| !list.is_empty()));
    schema.insert("additionalProperties".into(), false.into());
    schema
}

/// `description` and `default` override those of the request type.
fn simplify_property(property: &mut Schema, description: Option<&str>, default: Option<&Value>) {
    property.retain(|keyword, _| keyword != "format" && keyword != "minimum");
    // An `Option<T>` has the types `[T, "null"]`.
    if let Some(non_null_type) = property.get("type").and_then(|types| types.get(0)) {
        property.insert("type".into(), non_null_type.clone());
    }
    let own_description = take_description(property);
    let description = description.unwrap_or(&own_description);
    if !description.is_empty() {
        property.insert("description".into(), description.into());
    }
    if let Some(default) = default {
        property.insert("default".into(), default.clone());
    }
    if property.get("default").is_some_and(is_implied_default) {
        property.remove("default");
    }
}

fn is_implied_default(default: &Value) -> bool {
    match default {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(_) => *default == 0 || *default == NO_LIMIT,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
    }
}

/// Removes the description from `schema`, and returns it without the doc comment's line breaks.
fn take_description(schema: &mut Schema) -> String {
    schema.remove("description").as_ref().and_then(Value::as_str).unwrap_or_default().replace('\n', " ")
}
