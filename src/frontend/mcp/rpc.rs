//! JSON-RPC, and what the protocol's revisions add to it.

use std::borrow::Cow;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::cancel::CancellationToken;
use crate::protocol::{Fields, parse_string, to_json};
use crate::util::format::truncate_for_message;

/// Newest first. With the first there is no handshake: each request names the revision.
pub const REVISIONS: [&str; 5] = ["2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
pub const HANDSHAKE_REVISIONS: &[&str] = REVISIONS.split_at(1).1;
pub const BATCH_REVISIONS: &[&str] = REVISIONS.split_at(3).1;

pub const FIRST_REVISION_WITHOUT_NULL_ID: &str = "2025-11-25";

pub const CLIENT_INFO_KEY: &str = "io.modelcontextprotocol/clientInfo";
const REVISION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
/// Gemini CLI truncates a result at 40,000 characters.
const MAX_RESULT_BYTES: usize = 38_000;
/// Claude Code keeps only the first and last 5,000 characters of an error result.
const MAX_ERROR_BYTES: usize = 10_000;
/// An id is kept while its call waits.
const MAX_ID_BYTES: usize = 4096;

#[derive(Clone, Copy, Serialize)]
pub struct Identity {
    name: &'static str,
    version: &'static str,
}

pub const IDENTITY: Identity = Identity { name: env!("CARGO_PKG_NAME"), version: env!("CARGO_PKG_VERSION") };

/// An error of the protocol. A tool's own error is a result.
#[derive(Serialize)]
pub struct RpcError {
    code: i32,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<VersionMismatch>,
}

#[derive(Serialize)]
struct VersionMismatch {
    supported: &'static [&'static str],
    requested: String,
}

impl RpcError {
    fn new(code: i32, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }

    pub fn parse_error(error: &serde_json::Error) -> Self {
        Self::new(-32700, format!("The line is not JSON: {error}."))
    }

    pub fn invalid_request(message: impl Into<String>) -> Self {
        Self::new(-32600, message)
    }

    pub fn unknown_method(method: &str) -> Self {
        Self::new(-32601, format!("Unknown method \"{}\". This server has only tools.", truncate_for_message(method)))
    }

    pub fn invalid_params(message: impl Into<String>) -> Self {
        Self::new(-32602, message)
    }

    pub fn missing_meta(key: Option<&str>) -> Self {
        Self::invalid_params(format!("`params._meta` lacks a valid \"{}\".", key.unwrap_or(REVISION_KEY)))
    }
}

/// The members that distinguish a request from a notification and a response. `null` counts as a value.
#[derive(Deserialize)]
pub struct Message<'a> {
    #[serde(borrow)]
    pub jsonrpc: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "deserialize_present")]
    pub id: Option<&'a RawValue>,
    #[serde(borrow)]
    pub method: Option<&'a RawValue>,
    #[serde(borrow)]
    pub params: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "deserialize_present")]
    pub result: Option<&'a RawValue>,
    #[serde(borrow)]
    pub error: Option<&'a RawValue>,
}

fn deserialize_present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

impl<'a> Message<'a> {
    pub fn parse(text: &'a str) -> Result<Self, RpcError> {
        let not_a_request = || match serde_json::from_str::<&RawValue>(text) {
            Ok(_) => RpcError::invalid_request("A message is a JSON object, with each member once."),
            Err(error) => RpcError::parse_error(&error),
        };
        text.trim_start().starts_with('{').then(|| serde_json::from_str(text).ok()).flatten().ok_or_else(not_a_request)
    }
}

/// The members of an object that can be omitted.
pub fn parse_optional_object<'a>(name: &str, object: Option<&'a RawValue>) -> Result<Fields<'a>, RpcError> {
    Fields::parse(object.map_or("{}", RawValue::get))
        .map_err(|error| RpcError::invalid_params(format!("Bad `{name}`. {error}")))
}

/// Whether a request follows the revision without a handshake.
pub fn is_stateless(meta: &Fields<'_>) -> Result<bool, RpcError> {
    let Some(revision) = meta.get_raw(REVISION_KEY) else { return Ok(false) };
    let revision = parse_string(revision).ok_or_else(|| RpcError::missing_meta(None))?;
    if !REVISIONS.contains(&revision.as_str()) {
        let data = Some(VersionMismatch { supported: &REVISIONS, requested: truncate_for_message(&revision) });
        return Err(RpcError { data, ..RpcError::new(-32022, "Unsupported protocol version.") });
    }
    match meta.get_raw(CAPABILITIES_KEY) {
        _ if HANDSHAKE_REVISIONS.contains(&revision.as_str()) => Ok(false),
        Some(capabilities) if capabilities.get().starts_with('{') => Ok(true),
        _ => Err(RpcError::missing_meta(Some(CAPABILITIES_KEY))),
    }
}

/// A request's id, as the client wrote it.
#[derive(Clone, Serialize)]
pub struct Id(Box<RawValue>);

impl Id {
    /// `None` unless it is a string or a number, of at most `MAX_ID_BYTES`.
    pub fn new(raw: &RawValue) -> Option<Self> {
        let is_valid = matches!(raw.get().as_bytes(), [b'"' | b'-' | b'0'..=b'9', ..]);
        (is_valid && raw.get().len() <= MAX_ID_BYTES).then(|| Self(raw.to_owned()))
    }

    pub fn as_json(&self) -> &str {
        self.0.get()
    }

    /// Finds the id in the start or the end of a message that could not be read whole. Only a member of
    /// the message itself is one brace away from making an object.
    pub fn find_in_fragments([start, end]: &[String; 2]) -> Option<Self> {
        let starts = start.match_indices(',').map(|(at, _)| format!("{}}}", &start[..at]));
        let ends = end.match_indices(',').map(|(at, _)| format!("{{{}", &end[at + 1..]));
        starts.chain(ends).find_map(|object| Self::new(Fields::parse(&object).ok()?.get_raw("id")?))
    }
}

impl PartialEq for Id {
    fn eq(&self, other: &Self) -> bool {
        let is_escaped = |id: &Self| id.0.get().contains('\\');
        self.0.get() == other.0.get()
            || (is_escaped(self) || is_escaped(other)) && parse_string(&self.0) == parse_string(&other.0)
    }
}

/// Collects the responses to a batch, which are sent together.
#[derive(Clone, Default)]
pub struct Batch(Arc<Mutex<Vec<String>>>);

impl Batch {
    /// Adds `response`. For the last member, returns the response to the whole batch.
    pub fn finish_member(self, response: Option<String>) -> Option<String> {
        self.0.lock().extend(response);
        let responses = Arc::into_inner(self.0)?.into_inner();
        (!responses.is_empty()).then(|| format!("[{}]", responses.join(",")))
    }
}

/// The destination of a request's response. Each `into_*` method returns the serialized response, or `None` while
/// its batch is incomplete.
#[derive(Clone)]
pub struct Reply {
    /// `None` if it could not be read.
    pub id: Option<Id>,
    pub is_stateless: bool,
    /// The call counts as in flight while this token lives.
    pub cancel: CancellationToken,
    /// A line that precedes the text of a tool result.
    pub notice: Option<String>,
    omits_unknown_id: bool,
    batch: Option<Batch>,
}

#[derive(Serialize)]
struct Response<'a, T> {
    jsonrpc: &'static str,
    /// `Some(None)` is `null`.
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a Option<Id>>,
    #[serde(flatten)]
    body: Body<T>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Body<T> {
    Result {
        #[serde(flatten)]
        result: T,
        #[serde(flatten)]
        metadata: Option<ResultMetadata>,
    },
    Error(RpcError),
}

/// What the stateless revision adds to every result.
#[derive(Serialize)]
struct ResultMetadata {
    #[serde(rename = "resultType")]
    kind: &'static str,
    #[serde(rename = "_meta")]
    meta: Meta,
}

#[derive(Serialize)]
struct Meta {
    #[serde(rename = "io.modelcontextprotocol/serverInfo")]
    server: Identity,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ToolResult<'a> {
    content: Vec<Content<'a>>,
    is_error: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Content<'a> {
    Text {
        text: &'a str,
    },
    #[serde(rename_all = "camelCase")]
    Image {
        data: &'a str,
        mime_type: &'a str,
    },
}

#[derive(Serialize)]
struct Notification<T> {
    jsonrpc: &'static str,
    method: &'static str,
    params: T,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Progress<'a> {
    progress_token: &'a Id,
    progress: u64,
}

pub fn create_progress_notification(progress_token: &Id, progress: u64) -> String {
    to_json(&Notification {
        jsonrpc: "2.0",
        method: "notifications/progress",
        params: Progress { progress_token, progress },
    })
}

impl Reply {
    pub fn new(id: Option<Id>, omits_unknown_id: bool) -> Self {
        Self {
            id,
            is_stateless: false,
            cancel: CancellationToken::default(),
            notice: None,
            omits_unknown_id,
            batch: None,
        }
    }

    pub fn into_batch_member(self, batch: &Batch) -> Self {
        Self { batch: Some(batch.clone()), ..self }
    }

    pub fn into_result(self, result: impl Serialize) -> Option<String> {
        let metadata =
            self.is_stateless.then_some(ResultMetadata { kind: "complete", meta: Meta { server: IDENTITY } });
        self.into_response(Body::Result { result, metadata })
    }

    pub fn into_tool_result(self, text: &str, is_error: bool) -> Option<String> {
        let text = self.prepend_notice(text);
        let text = &truncate_middle(&text, if is_error { MAX_ERROR_BYTES } else { MAX_RESULT_BYTES });
        self.into_result(ToolResult { content: vec![Content::Text { text }], is_error })
    }

    fn prepend_notice<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match &self.notice {
            Some(notice) => format!("{notice}\n{text}").into(),
            None => text.into(),
        }
    }

    /// `data` is base64.
    pub fn into_image_result(self, text: &str, mime_type: &str, data: &str) -> Option<String> {
        let text = &self.prepend_notice(text);
        let content = vec![Content::Text { text }, Content::Image { data, mime_type }];
        self.into_result(ToolResult { content, is_error: false })
    }

    pub fn into_error(self, error: RpcError) -> Option<String> {
        self.into_response(Body::<()>::Error(error))
    }

    /// A cancelled request gets no response.
    pub fn into_no_response(self) -> Option<String> {
        self.batch?.finish_member(None)
    }

    fn into_response(self, body: Body<impl Serialize>) -> Option<String> {
        let id = (self.id.is_some() || !self.omits_unknown_id).then_some(&self.id);
        let response = Some(to_json(&Response { jsonrpc: "2.0", id, body }));
        match self.batch {
            Some(batch) => batch.finish_member(response),
            None => response,
        }
    }
}

/// Enforces `max_bytes` where a tool has not. Keeps the end, which holds the status and the notices.
fn truncate_middle(text: &str, max_bytes: usize) -> Cow<'_, str> {
    const SEPARATOR: &str = "\n[… truncated …]\n";
    if text.len() <= max_bytes {
        return text.into();
    }
    let part_bytes = (max_bytes - SEPARATOR.len()) / 2;
    let (head_end, tail_start) =
        (text.floor_char_boundary(part_bytes), text.ceil_char_boundary(text.len() - part_bytes));
    [&text[..head_end], SEPARATOR, &text[tail_start..]].concat().into()
}
