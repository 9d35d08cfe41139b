//! Selects the access token, and refreshes it. Runs on the dialer and upload threads.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::api::{Api, ApiError};
use super::credentials::{Credentials, CredentialsFile};
use super::login::{LoginResult, Password};
use crate::bail;
use crate::error::{Error, ErrorKind};
use crate::logging;

/// The timeout for the credentials lock. It exceeds the timeout of another runtime's refresh call.
pub const LOCK_TIMEOUT: Duration = Duration::from_secs(20);
/// A token is refreshed this long before it expires.
const EXPIRY_MARGIN: Duration = Duration::from_secs(60);
const MAX_REJECTED_TOKENS: usize = 4;

/// The account that `connect` serves. Its methods may block on the disk, the credentials lock or the server.
pub struct Account {
    pub api: Api,
    file: CredentialsFile,
    /// From `--token` or `KIWI_AUTH_TOKEN`.
    explicit_credentials: Option<Credentials>,
    state: Mutex<TokenState>,
    /// Locked from sending a refresh token until its replacement is saved.
    refresh_guard: Mutex<()>,
}

#[derive(Default)]
struct TokenState {
    password: Option<Password>,
    unsaved: Option<UnsavedCredentials>,
    /// Newest first.
    rejected_tokens: Vec<String>,
    /// The server has accepted an `auth` message at least once.
    has_authenticated: bool,
    /// The last refresh failed without the server rejecting it.
    is_refresh_unavailable: bool,
    /// No refresh is sent before this time, as a `Retry-After` header requested.
    refresh_not_before: Option<Instant>,
    last_warning: String,
}

/// Credentials that could not be written to the file. They override it until its content changes.
struct UnsavedCredentials {
    credentials: Credentials,
    file_content: Option<Credentials>,
}

/// Why a refresh failed.
enum RefreshError {
    /// An outage, a rate limit or a held lock. The same refresh may succeed later.
    Unavailable(Error),
    Rejected(Error),
}

impl Account {
    /// `new_login` is the result of an interactive login during startup.
    pub fn open(
        api: Api,
        file: CredentialsFile,
        explicit_token: Option<String>,
        new_login: Option<LoginResult>,
    ) -> Self {
        let mut state = TokenState::default();
        if let Some(LoginResult { credentials, password, save_result }) = new_login {
            state.password = password;
            if let Err(error) = save_result {
                log::warn!("{error} The credentials are kept in memory until this runtime exits.");
                state.unsaved = Some(UnsavedCredentials { credentials, file_content: file.read() });
            }
        }
        let mut secrets = api.network.proxy.as_ref().map_or_default(|proxy| proxy.list_secrets());
        secrets.extend(state.password.as_ref().map(|password| password.secret.clone()));
        secrets.extend(explicit_token.clone());
        for secret in secrets {
            logging::register_credential(&secret);
        }
        let explicit_credentials = explicit_token.map(Credentials::from_access_token);
        Self { api, file, explicit_credentials, state: Mutex::new(state), refresh_guard: Mutex::new(()) }
    }

    /// Returns the best available access token. Refreshes it first if it is expired or was rejected.
    pub fn get_token(&self, lock_timeout: Duration) -> Result<String, Error> {
        let mut stored = self.load_credentials();
        let mut is_refresh_unavailable = false;
        if stored.as_ref().is_some_and(|credentials| !self.is_usable(credentials, EXPIRY_MARGIN)) {
            if let Err(error) = self.refresh_and_save(lock_timeout) {
                is_refresh_unavailable = matches!(error, RefreshError::Unavailable(_));
                let (RefreshError::Unavailable(error) | RefreshError::Rejected(error)) = error;
                if error.kind == ErrorKind::Cancelled {
                    return Err(error);
                }
                self.warn_once(format!("Cannot refresh the access token. {error}"));
            }
            stored = self.load_credentials();
        }
        self.state.lock().is_refresh_unavailable = is_refresh_unavailable;
        let candidates = || stored.iter().chain(&self.explicit_credentials);
        match candidates().find(|credentials| self.is_usable(credentials, Duration::ZERO)).or(candidates().next()) {
            Some(credentials) => Ok(credentials.access_token.clone()),
            // Another program may be rewriting the file, or there may be no free descriptor.
            None if let Ok(path) = self.file.path()
                && path.exists() =>
            {
                bail!(
                    Io,
                    "Cannot read an access token from {}. If this persists, run `kiwi-runtime login`.",
                    path.display()
                )
            }
            None => {
                bail!(NotFound, "The credentials for {} were removed. Run `kiwi-runtime login`.", self.api.server())
            }
        }
    }

    /// Whether the last [`Account::get_token`] needed a refresh that was unavailable. A rejection of that token then says
    /// nothing about the account.
    pub fn is_refresh_unavailable(&self) -> bool {
        self.state.lock().is_refresh_unavailable
    }

    /// Records that the server rejected `token`, so that the next [`Account::get_token`] replaces it.
    pub fn mark_rejected(&self, token: &str) {
        let rejected_tokens = &mut self.state.lock().rejected_tokens;
        rejected_tokens.retain(|rejected| rejected != token);
        rejected_tokens.insert(0, token.into());
        rejected_tokens.truncate(MAX_REJECTED_TOKENS);
    }

    /// Records that the server accepted `token` in an `auth` message.
    pub fn mark_accepted(&self, token: &str) {
        let mut state = self.state.lock();
        state.rejected_tokens.retain(|rejected| rejected != token);
        state.has_authenticated = true;
    }

    pub fn has_authenticated(&self) -> bool {
        self.state.lock().has_authenticated
    }

    /// Waits up to `timeout` for a refresh in progress, and prevents later ones. Call it before exit: a refresh token
    /// is single-use, so exiting before its replacement is saved would invalidate the login.
    pub fn stop_refreshing(&self, timeout: Duration) {
        std::mem::forget(self.refresh_guard.try_lock_for(timeout));
    }

    fn load_credentials(&self) -> Option<Credentials> {
        let file_content = self.file.read();
        let credentials = match &self.state.lock().unsaved {
            Some(unsaved) if unsaved.file_content == file_content => unsaved.credentials.clone(),
            _ => file_content?,
        };
        logging::register_credential(&credentials.access_token);
        logging::register_credential(&credentials.refresh_token);
        Some(credentials)
    }

    fn is_usable(&self, credentials: &Credentials, margin: Duration) -> bool {
        !credentials.expires_within(margin) && !self.state.lock().rejected_tokens.contains(&credentials.access_token)
    }

    fn refresh_and_save(&self, lock_timeout: Duration) -> Result<(), RefreshError> {
        let lock = self.file.lock(lock_timeout).map_err(RefreshError::Unavailable)?;
        let _refresh_guard = self.refresh_guard.lock();
        // The previous lock holder may have refreshed the token or logged out.
        let Some(old) = self.load_credentials() else { return Ok(()) };
        if self.is_usable(&old, EXPIRY_MARGIN) {
            return Ok(());
        }
        let new = self.obtain_credentials(&old)?;
        self.state.lock().rejected_tokens.retain(|rejected| *rejected != new.access_token);
        self.state.lock().last_warning.clear();
        match self.file.write(&new, &lock) {
            Ok(()) => log::info!("Refreshed the access token."),
            Err(error) => {
                self.warn_once(format!("{error} The new credentials are kept in memory until this runtime exits."));
                let unsaved = UnsavedCredentials { credentials: new, file_content: self.file.read() };
                self.state.lock().unsaved = Some(unsaved);
            }
        }
        Ok(())
    }

    /// Uses the refresh token, or else the password of an interactive login.
    fn obtain_credentials(&self, old: &Credentials) -> Result<Credentials, RefreshError> {
        self.check_retry_after()?;
        let refresh_error = if old.refresh_token.is_empty() {
            RefreshError::Rejected(Error::new("The credentials have no refresh token."))
        } else {
            match self.api.refresh(&old.access_token, &old.refresh_token) {
                Ok(tokens) => return Ok(Credentials::new(tokens, &old.refresh_token)),
                Err(error) => self.record_api_error(error),
            }
        };
        let Some(Password { email, secret }) = self.state.lock().password.clone() else { return Err(refresh_error) };
        self.check_retry_after()?;
        let login_error = match self.api.log_in(&email, &secret) {
            Ok(tokens) => return Ok(Credentials::new(tokens, "")),
            Err(error) => error,
        };
        // Repeating a wrong password could lock the account.
        if login_error.is_unauthorized() || login_error.status == Some(400) {
            self.state.lock().password = None;
        }
        match (refresh_error, self.record_api_error(login_error)) {
            (error @ RefreshError::Unavailable(_), _) | (_, error) => Err(error),
        }
    }

    fn check_retry_after(&self) -> Result<(), RefreshError> {
        if self.state.lock().refresh_not_before.is_some_and(|not_before| Instant::now() < not_before) {
            return Err(RefreshError::Unavailable(Error::new("The server's Retry-After delay has not elapsed.")));
        }
        Ok(())
    }

    fn record_api_error(&self, error: ApiError) -> RefreshError {
        if !error.is_transient() {
            return RefreshError::Rejected(error.into());
        }
        self.state.lock().refresh_not_before = error.retry_after.map(|delay| Instant::now() + delay);
        RefreshError::Unavailable(error.into())
    }

    /// Logs `warning` unless it repeats the previous one, as it does throughout an outage.
    fn warn_once(&self, warning: String) {
        let mut state = self.state.lock();
        if state.last_warning != warning {
            log::warn!("{warning}");
            state.last_warning = warning;
        }
    }
}
