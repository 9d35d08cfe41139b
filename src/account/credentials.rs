//! The credentials file, which is shared with the Kiwi CLI and terminal UI. Blocks the calling thread on I/O.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use jiff::civil::DateTime;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Server;
use crate::cancel::CancellationToken;
use crate::error::{Error, ErrorKind, IoContext};
use crate::protocol::{Fields, to_json};
use crate::text::strip_bom;
use crate::util::clock::LOCAL_ZONE;
use crate::util::file_lock::acquire_lock;
use crate::util::home::Home;
use crate::util::private_file::{Flush, create_private_directory, private_file_options, replace_private_file};

/// The tokens that a login or a refresh returns.
#[derive(Deserialize)]
pub struct TokenResponse {
    pub access_token: String,
    refresh_token: Option<String>,
    token_type: Option<String>,
    expires_in: Option<f64>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Credentials {
    pub access_token: String,
    /// Empty if there is none, because Kiwi's other programs require a string.
    #[serde(default)]
    pub refresh_token: String,
    #[serde(default = "default_token_type")]
    token_type: String,
    expires_at: Option<Expiry>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Expiry {
    Seconds(f64),
    Text(String),
}

/// The unverified claims of an access token that is a JWT.
#[derive(Default, Deserialize)]
pub struct Claims {
    exp: Option<f64>,
    pub email: Option<String>,
}

fn default_token_type() -> String {
    "Bearer".into()
}

/// Decodes a base64url-encoded JSON object.
pub fn decode_base64_json<T: DeserializeOwned>(text: &str) -> Option<T> {
    let json = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok()?).ok()?;
    Fields::parse(&json).ok()?.decode().ok()
}

impl Credentials {
    /// `previous_refresh_token` is kept if `tokens` has none.
    pub fn new(tokens: TokenResponse, previous_refresh_token: &str) -> Self {
        let refresh_token = tokens.refresh_token.filter(|token| !token.is_empty());
        Self {
            access_token: tokens.access_token,
            refresh_token: refresh_token.unwrap_or(previous_refresh_token.into()),
            token_type: tokens.token_type.unwrap_or_else(default_token_type),
            expires_at: tokens.expires_in.and_then(Expiry::from_seconds_from_now),
        }
    }

    pub fn from_access_token(access_token: String) -> Self {
        Self { access_token, refresh_token: String::new(), token_type: default_token_type(), expires_at: None }
    }

    pub fn decode_claims(&self) -> Claims {
        self.access_token.split('.').nth(1).and_then(decode_base64_json).unwrap_or_default()
    }

    pub fn expires_within(&self, margin: Duration) -> bool {
        let expiry_times = [self.expires_at.as_ref().and_then(Expiry::to_unix_seconds), self.decode_claims().exp];
        expiry_times
            .into_iter()
            .flatten()
            .any(|expiry| expiry - margin.as_secs_f64() <= Timestamp::now().as_second() as f64)
    }
}

impl Expiry {
    fn from_seconds_from_now(seconds: f64) -> Option<Self> {
        let timestamp = Timestamp::from_second(Timestamp::now().as_second().saturating_add(seconds as i64)).ok()?;
        // Local time without an offset is the only format that every Kiwi version parses.
        Some(Self::Text(timestamp.to_zoned_datetime(LOCAL_ZONE.clone()).strftime("%Y-%m-%dT%H:%M:%S").to_string()))
    }

    fn to_unix_seconds(&self) -> Option<f64> {
        let text = match self {
            Self::Seconds(seconds) => return Some(*seconds),
            Self::Text(text) => text.trim(),
        };
        if let Ok(seconds) = text.parse() {
            return Some(seconds);
        }
        let timestamp = match text.parse::<Timestamp>() {
            Ok(timestamp) => timestamp,
            Err(_) => LOCAL_ZONE.to_timestamp(text.parse::<DateTime>().ok()?).ok()?,
        };
        Some(timestamp.as_second() as f64)
    }
}

pub struct CredentialsFile {
    /// `None` if there is no home directory.
    path: Option<PathBuf>,
}

/// A guard for the lock that Kiwi's programs share. It holds no lock where locking is impossible, as in a read-only
/// home directory.
pub struct CredentialsLock {
    _file: Option<File>,
}

impl CredentialsFile {
    pub fn for_server(server: &Server, home: &Home) -> Self {
        Self { path: home.dot_kiwi.as_ref().map(|directory| directory.join(server.credentials_file_name())) }
    }

    pub fn path(&self) -> Result<&Path, Error> {
        self.path.as_deref().ok_or_else(|| Error::new("There is no home directory for the credentials file. Set HOME."))
    }

    /// Returns `None` if the file is missing, invalid, or has no access token.
    pub fn read(&self) -> Option<Credentials> {
        let text = fs::read_to_string(self.path.as_ref()?).ok()?;
        let credentials: Credentials = Fields::parse(strip_bom(&text)).ok()?.decode().ok()?;
        (!credentials.access_token.is_empty()).then_some(credentials)
    }

    /// Takes the lock. Fails only if another process still holds it after `timeout`, or at shutdown.
    pub fn lock(&self, timeout: Duration) -> Result<CredentialsLock, Error> {
        let Some(path) = &self.path else { return Ok(CredentialsLock { _file: None }) };
        let path = path.with_extension("lock");
        if let Some(parent) = path.parent() {
            let _ = create_private_directory(parent);
        }
        let Ok(file) = private_file_options().open(&path).or_else(|_| File::open(&path)) else {
            return Ok(CredentialsLock { _file: None });
        };
        match acquire_lock(&file, &path, timeout, &CancellationToken::default()) {
            Ok(()) => Ok(CredentialsLock { _file: Some(file) }),
            Err(error) if matches!(error.kind, ErrorKind::TimedOut | ErrorKind::Cancelled) => Err(error),
            // The file system does not support locks.
            Err(_) => Ok(CredentialsLock { _file: None }),
        }
    }

    pub fn write(&self, credentials: &Credentials, _: &CredentialsLock) -> Result<(), Error> {
        let path = self.path()?;
        // Resolve a symlink, so that readers of its target also get the new refresh token.
        let real_path = path.canonicalize().unwrap_or(path.to_owned());
        replace_private_file(&real_path, to_json(credentials).as_bytes(), Flush::ToDisk)
            .with_path_context("save the credentials to", path)
    }

    /// Deletes the file, and returns whether it existed.
    pub fn remove(&self, _: &CredentialsLock) -> Result<bool, Error> {
        let path = self.path()?;
        match fs::remove_file(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            result => result.map(|()| true).with_path_context("remove", path),
        }
    }
}
