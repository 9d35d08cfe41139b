//! Why a WebSocket connection ended. Used on the poll thread and the dialer thread.

use std::fmt;

use tungstenite::Error;
use tungstenite::error::ProtocolError;
use tungstenite::protocol::CloseFrame;
use tungstenite::protocol::frame::coding::CloseCode;

pub enum Disconnect {
    /// The server sent a close frame, with an optional code and reason.
    CloseFrame(Option<CloseFrame>),
    Error(Error),
}

impl Disconnect {
    /// Whether the server's close reason states that the token is expired or invalid.
    pub fn is_token_rejection(&self) -> bool {
        let Self::CloseFrame(Some(frame)) = self else { return false };
        let reason = frame.reason.to_lowercase();
        reason.contains("expired") || (reason.contains("invalid") && reason.contains("token"))
    }

    /// Returns the close frame that reports this error to the server, if the server caused it.
    pub fn to_close_frame(&self) -> Option<CloseFrame> {
        let (code, reason) = match self {
            Self::Error(Error::Capacity(_)) => (CloseCode::Size, "message too large"),
            Self::Error(Error::Utf8(_)) => (CloseCode::Invalid, "invalid UTF-8"),
            Self::Error(Error::Protocol(ProtocolError::ResetWithoutClosingHandshake)) => return None,
            Self::Error(Error::Protocol(_)) => (CloseCode::Protocol, "protocol error"),
            _ => return None,
        };
        Some(CloseFrame { code, reason: reason.into() })
    }
}

impl<E: Into<Error>> From<E> for Disconnect {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

impl fmt::Display for Disconnect {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CloseFrame(Some(CloseFrame { code, reason })) => {
                write!(formatter, "The server closed the connection with code {code}")?;
                if !reason.is_empty() {
                    write!(formatter, ": {}", reason.trim_end_matches('.'))?;
                }
                formatter.write_str(".")
            }
            Self::CloseFrame(None) => formatter.write_str("The server closed the connection without a close code."),
            Self::Error(Error::Protocol(ProtocolError::ResetWithoutClosingHandshake)) => {
                formatter.write_str("The server closed the connection without a close frame.")
            }
            Self::Error(error) => write!(formatter, "The connection was lost: {error}."),
        }
    }
}
