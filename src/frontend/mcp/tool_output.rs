//! The text of a tool's result. Its size is limited, and it reports what it omits. Runs on pool threads.

use std::borrow::Cow;
use std::fmt::{Display, Write};

use super::rpc::Reply;
use crate::error::Error;
use crate::protocol::Response;
use crate::read::Image;
use crate::util::format::format_count;
use crate::workspace::Scope;

/// The limit for the lines of a result. The rest of `rpc::MAX_RESULT_BYTES` is for notices.
pub const MAX_OUTPUT_BYTES: usize = 36_000;

pub struct ToolOutput<'a> {
    text: String,
    workspace: Cow<'a, str>,
    /// After the first omitted line, every later one is omitted too, so that the text has no gap.
    omitted_line_count: usize,
    pub is_error: bool,
    /// For the log.
    pub summary: String,
    /// Sent after the text.
    pub image: Option<Image>,
}

impl<'a> ToolOutput<'a> {
    pub fn new(scope: &'a Scope) -> Self {
        let workspace = scope.workspace().to_string_lossy();
        Self {
            text: String::new(),
            workspace,
            omitted_line_count: 0,
            is_error: false,
            summary: String::new(),
            image: None,
        }
    }

    /// Records the response's success and message, and renders nothing yet.
    pub fn record_outcome<R: Response>(&mut self, response: R) -> R {
        (self.is_error, self.summary) = (!response.succeeded(), response.message());
        response
    }

    /// Appends the response's message, with its paths relative to the workspace.
    pub fn append_summary(&mut self) {
        let relative = format!(" {}", self.summary).replace(&format!(" {}/", self.workspace), " ");
        self.append_unchecked(&relative[1..]);
    }

    /// Replaces all content with `error`.
    pub fn set_error(&mut self, error: Error) {
        (self.text, self.omitted_line_count, self.is_error) = (String::new(), 0, true);
        self.append_unchecked(&error.message);
        self.summary = error.message;
    }

    /// Adds a line if it fits, and returns whether it did.
    pub fn append_line(&mut self, line: impl Display) -> bool {
        let before = self.text.len();
        if self.omitted_line_count == 0 {
            self.append_unchecked(line);
        }
        if self.omitted_line_count > 0 || self.text.len() > MAX_OUTPUT_BYTES {
            self.text.truncate(before);
            self.omitted_line_count += 1;
        }
        self.omitted_line_count == 0
    }

    /// Adds a line even beyond the limit.
    pub fn append_unchecked(&mut self, line: impl Display) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
        let _ = write!(self.text, "{line}");
    }

    /// If lines were omitted, appends their count and `advice`.
    pub fn append_truncation_notice(&mut self, advice: &str) {
        if self.omitted_line_count > 0 {
            let lines = format_count(self.omitted_line_count, "more line");
            self.append_unchecked(format_args!(
                "[Cut: {lines} would pass the limit of {MAX_OUTPUT_BYTES} bytes. {advice}]"
            ));
        }
    }

    /// Returns a real path relative to the workspace, as a later call can use it.
    pub fn format_path<'p>(&self, path: &'p str) -> Cow<'p, str> {
        escape_control_characters(match path.strip_prefix(&*self.workspace) {
            Some("") => ".",
            Some(below) => below.strip_prefix('/').unwrap_or(path),
            None => path,
        })
    }

    pub fn into_response(self, reply: Reply) -> Option<String> {
        if let Some(image) = &self.image {
            return reply.into_image_result(&self.text, image.mime_type, &image.base64_data);
        }
        reply.into_tool_result(&self.text, self.is_error)
    }
}

/// A file's name can contain a line break, and must not look like two entries.
pub fn escape_control_characters(name: &str) -> Cow<'_, str> {
    match name.bytes().any(|byte| byte.is_ascii_control()) {
        true => format!("{name:?}").into(),
        false => name.into(),
    }
}
