//! The errors of reading a file as text, before its path is known. Used on pool threads.

use std::fmt::Display;
use std::io;

use super::Codec;
use crate::error::{Error, ErrorDetail, ErrorKind};

#[derive(Debug)]
pub enum TextError {
    Io(io::Error),
    HasNul,
    Undecodable(Codec),
    /// An error that is complete without the path, such as a cancellation or an invalid parameter.
    Stopped(Error),
}

impl TextError {
    pub fn into_error(self, path: impl Display, size_bytes: u64) -> Error {
        let message = match self {
            Self::Io(error) => {
                return error.downcast().unwrap_or_else(|error| Error::io(format_args!("read {path}"), error));
            }
            Self::Stopped(error) => return error,
            Self::HasNul => format!("{path} is a binary file: it contains a NUL byte."),
            Self::Undecodable(codec) => format!(
                "{path} is not valid {codec}. If it is text, set `encoding`, for example to latin-1, cp1252 or \
                 shift_jis."
            ),
        };
        let detail = ErrorDetail::NotText { path: path.to_string(), is_binary: true, size_bytes };
        Error::from_kind(ErrorKind::NotText, message).with_detail(detail)
    }
}

impl From<io::Error> for TextError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<Error> for TextError {
    fn from(error: Error) -> Self {
        Self::Stopped(error)
    }
}
