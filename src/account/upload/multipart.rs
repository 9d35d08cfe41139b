//! A `multipart/form-data` body that streams its files. Runs on the upload thread.

use std::fs::File;
use std::io::{self, Cursor, Read};

use super::{Part, ProgressLogger};
use crate::account::api::{RequestBody, wrap_body_error};
use crate::error::{Error, IoContext};
use crate::util::ids::{encode_hex, random_bytes};

/// Media types by extension. Any other file is sent as `application/octet-stream`.
#[rustfmt::skip]
const MEDIA_TYPES: &[(&str, &str)] = &[
    ("png", "image/png"), ("jpg", "image/jpeg"), ("jpeg", "image/jpeg"), ("gif", "image/gif"), ("webp", "image/webp"),
    ("svg", "image/svg+xml"), ("bmp", "image/bmp"), ("tif", "image/tiff"), ("tiff", "image/tiff"),
    ("pdf", "application/pdf"), ("zip", "application/zip"), ("json", "application/json"), ("xml", "text/xml"),
    ("txt", "text/plain"), ("log", "text/plain"), ("md", "text/markdown"), ("csv", "text/csv"), ("html", "text/html"),
    ("mp3", "audio/mpeg"), ("wav", "audio/x-wav"), ("mp4", "video/mp4"), ("webm", "video/webm"), ("mov", "video/quicktime"),
    ("docx", "application/vnd.openxmlformats-officedocument.wordprocessingml.document"),
    ("xlsx", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"),
    ("pptx", "application/vnd.openxmlformats-officedocument.presentationml.presentation"),
];

pub struct Multipart {
    parts: Vec<Part>,
    boundary: String,
}

impl Multipart {
    pub(super) fn new(parts: Vec<Part>) -> Self {
        Self { parts, boundary: encode_hex(&random_bytes::<16>()) }
    }

    /// Returns the delimiter and headers before part `index`, or the closing delimiter after the last part.
    fn format_delimiter(&self, index: usize) -> String {
        let delimiter = format!("{}--{}", if index == 0 { "" } else { "\r\n" }, self.boundary);
        let Some(Part { name, .. }) = self.parts.get(index) else { return format!("{delimiter}--\r\n") };
        let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
        let known = MEDIA_TYPES.iter().find(|(known, _)| known.eq_ignore_ascii_case(extension));
        let media_type = known.map_or("application/octet-stream", |(_, media_type)| media_type);
        let escape = |character: char| match character {
            '"' | '\0'..' ' => format!("%{:02X}", character as u8),
            '\\' => r"\\".into(),
            plain => plain.into(),
        };
        let name: String = name.chars().map(escape).collect();
        format!(
            "{delimiter}\r\nContent-Disposition: form-data; name=\"files\"; filename=\"{name}\"\r\n\
             Content-Type: {media_type}\r\n\r\n"
        )
    }
}

impl RequestBody for Multipart {
    fn media_type(&self) -> String {
        format!("multipart/form-data; boundary={}", self.boundary)
    }

    fn length(&self) -> u64 {
        let framing: usize = (0..=self.parts.len()).map(|index| self.format_delimiter(index).len()).sum();
        framing as u64 + self.parts.iter().map(|part| part.length).sum::<u64>()
    }

    fn open(&self) -> Box<dyn Read + '_> {
        let (framing, progress) = (Cursor::new(self.format_delimiter(0)), ProgressLogger::new());
        Box::new(MultipartReader { body: self, index: 0, framing, file: None, progress, total_bytes: self.length() })
    }
}

struct MultipartReader<'a> {
    body: &'a Multipart,
    index: usize,
    framing: Cursor<String>,
    /// Limited to the length in `Content-Length`, in case the file has grown since.
    file: Option<io::Take<File>>,
    progress: ProgressLogger,
    total_bytes: u64,
}

impl MultipartReader<'_> {
    fn read_next(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        loop {
            let length = self.framing.read(buffer).unwrap_or(0);
            let Some(part) = self.body.parts.get(self.index).filter(|_| length == 0) else { return Ok(length) };
            let file = match &mut self.file {
                Some(file) => file,
                closed => closed.insert(part.open()?.take(part.length)),
            };
            match file.read(buffer).with_path_context("read", &part.name)? {
                0 if file.limit() > 0 => crate::bail!(Conflict, "{} was truncated during the upload.", part.name),
                0 => self.index += 1,
                length => {
                    self.progress.add_bytes(length, "Uploading", &part.name, Some(self.total_bytes));
                    return Ok(length);
                }
            }
            self.framing = Cursor::new(self.body.format_delimiter(self.index));
            self.file = None;
        }
    }
}

impl Read for MultipartReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_next(buffer).map_err(wrap_body_error)
    }
}
