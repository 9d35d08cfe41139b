//! Serializes responses, and truncates them to the message size limit.

use serde::Serialize;
use serde_json::value::RawValue;

use super::MAX_MESSAGE_BYTES;
use super::commands::CommandResult;
use super::uploads::Uploaded;
use crate::error::{Error, ErrorDetail, ErrorKind};

/// Bytes reserved for `type`, `request_id`, `success` and `message`.
const ENVELOPE_BYTES: usize = 128 << 10;
const MAX_MESSAGE_TEXT: usize = 16 << 10;

/// What a handler returns. It serializes as a JSON object.
pub trait Response: Serialize {
    /// A one-line summary, for the response's `message` and the log.
    fn message(&self) -> String;

    fn succeeded(&self) -> bool {
        true
    }
}

/// A serialized response or error, without its envelope.
pub struct SerializedResponse {
    pub success: bool,
    pub message: String,
    /// A JSON object.
    pub fields: String,
}

/// The message type that wraps a response.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Envelope {
    FsResult,
    CommandResult,
    UploadResult,
}

#[derive(Serialize)]
struct EnvelopeFields<'a> {
    #[serde(rename = "type")]
    kind: &'static str,
    request_id: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    success: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<&'a str>,
}

impl SerializedResponse {
    pub fn from_response(response: &impl Response) -> Self {
        Self { success: response.succeeded(), message: response.message(), fields: to_json(response) }
    }

    /// Builds the error response for a request whose message type is `envelope`.
    pub fn from_error(Error { kind, mut message, detail, .. }: Error, envelope: Envelope) -> Self {
        if kind == ErrorKind::NotText {
            message.push_str(" Fetch a binary file with the read_files_from_user_system tool.");
        }
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_TEXT));
        let fields = match (envelope, detail.map(|detail| *detail)) {
            (Envelope::FsResult, Some(detail)) => to_json(&detail),
            (Envelope::FsResult, None) => "{}".into(),
            (Envelope::CommandResult, Some(ErrorDetail::CommandOutput { stdout, mut stderr })) => {
                super::commands::append_line(&mut stderr, &message);
                to_json(&CommandResult { stdout, stderr, exit_code: -1 })
            }
            (Envelope::CommandResult, _) => to_json(&CommandResult::without_output(&message, 1)),
            (Envelope::UploadResult, _) => to_json(&Uploaded { urls: Vec::new(), errors: vec![message.clone()] }),
        };
        Self { success: false, message, fields }
    }

    /// Replaces a response whose fields exceed `max_bytes` with an error. Handlers truncate their lists and texts
    /// while they build them, so this only guards the limit on a message.
    pub fn enforce_limit(self, max_bytes: usize, envelope: Envelope) -> Self {
        if self.fields.len() <= max_bytes {
            return self;
        }
        let size_bytes = self.fields.len();
        let message = format!(
            "{} Its response has {size_bytes} bytes, and the limit is {max_bytes}. Request less.",
            self.message
        );
        Self::from_error(Error::from_kind(ErrorKind::LimitExceeded, message), envelope)
    }

    /// Returns the complete message, which has at most [`MAX_MESSAGE_BYTES`].
    pub fn into_message(mut self, envelope: Envelope, request_id: Option<&RawValue>) -> String {
        self = self.enforce_limit(MAX_MESSAGE_BYTES - ENVELOPE_BYTES, envelope);
        let minimal_fields = |kind| EnvelopeFields { kind, request_id, success: None, message: None };
        let mut message = to_json(&match envelope {
            Envelope::FsResult => EnvelopeFields {
                success: Some(self.success),
                message: Some(&self.message),
                ..minimal_fields("fs_result")
            },
            Envelope::CommandResult => minimal_fields("result"),
            Envelope::UploadResult => minimal_fields("read_files_result"),
        });
        if !self.fields.starts_with('{') || self.fields == "{}" {
            return message;
        }
        // The envelope replaces the opening brace in place, so that a large response exists only once.
        message.pop();
        message.push(',');
        self.fields.reserve_exact(message.len());
        self.fields.replace_range(..1, &message);
        self.fields
    }
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("our own types have string keys and cannot fail to serialize")
}
