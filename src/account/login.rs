//! Interactive login and logout. Runs on the main thread, before logging and the other threads start.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use serde::Deserialize;

use super::api::{Api, ApiError, OAuthAuthorization};
use super::credentials::{Credentials, CredentialsFile, TokenResponse, decode_base64_json};
use super::prompt::{has_terminal, print_message, prompt_choice, prompt_line, prompt_password};
use super::{LOCK_TIMEOUT, LoginMethod, Server};
use crate::bail;
use crate::error::Error;
use crate::util::home::Home;

#[derive(Clone)]
pub struct Password {
    pub email: String,
    pub secret: String,
}

/// The result of an interactive login.
pub struct LoginResult {
    pub(super) credentials: Credentials,
    pub(super) password: Option<Password>,
    /// Whether the credentials were saved. They are usable in either case.
    pub save_result: Result<(), Error>,
}

pub fn log_in(api: &Api, method: Option<LoginMethod>, email: Option<&str>, home: &Home) -> Result<LoginResult, Error> {
    use LoginMethod::*;
    let server = api.server();
    if !server.supports_oauth() && matches!(method, Some(Google | Outlook)) {
        bail!("A work account supports only --login password. For Google or Outlook, add --account personal.");
    }
    print_message(&format!("Logging in to {server}\n"));
    let method = match method {
        Some(method) => method,
        None if email.is_some() || !server.supports_oauth() || !has_terminal() => Password,
        None => {
            prompt_choice("How do you log in?", &[("Password", Password), ("Google", Google), ("Outlook", Outlook)])?
        }
    };
    let (tokens, password) = match method {
        Password => log_in_with_password(api, email).map(|(tokens, password)| (tokens, Some(password)))?,
        Google => (log_in_with_oauth(api, "google")?, None),
        Outlook => (log_in_with_oauth(api, "azure")?, None),
    };
    let (credentials, file) = (Credentials::new(tokens, ""), CredentialsFile::for_server(server, home));
    let save_result = file.lock(LOCK_TIMEOUT).and_then(|lock| file.write(&credentials, &lock));
    let save_result = save_result
        .and_then(|()| server.save_as_default(home).map_err(|error| Error::io("save the default server", error)));
    Ok(LoginResult { credentials, password, save_result })
}

/// Deletes the credentials file, and returns whether it existed.
pub fn log_out(server: &Server, home: &Home) -> Result<bool, Error> {
    let file = CredentialsFile::for_server(server, home);
    file.remove(&file.lock(LOCK_TIMEOUT)?)
}

fn to_login_error(error: ApiError) -> Error {
    Error::from(error).with_prefix("The login failed.")
}

fn log_in_with_password(api: &Api, email: Option<&str>) -> Result<(TokenResponse, Password), Error> {
    let email = match email {
        Some(email) => email.to_owned(),
        None => prompt_line("Email: ")?,
    };
    if email.is_empty() {
        bail!("No email address was given.");
    }
    let secret = prompt_password("Password: ")?;
    if secret.is_empty() {
        bail!("No password was given.");
    }
    Ok((api.log_in(&email, &secret).map_err(to_login_error)?, Password { email, secret }))
}

fn log_in_with_oauth(api: &Api, provider: &str) -> Result<TokenResponse, Error> {
    #[derive(Deserialize)]
    struct PastedCode {
        code: String,
    }
    let OAuthAuthorization { url, verifier } = api.start_oauth_login(provider).map_err(to_login_error)?;
    if !(url.starts_with("https://") || url.starts_with("http://")) || url.contains(char::is_control) {
        bail!("The login failed. The server's response has no valid http or https `url`.");
    }
    print_message(&format!("Open this URL in a browser, and log in there:\n\n  {url}\n\n"));
    open_browser(&url);
    // A code copied from a narrow window may contain spaces.
    let Some(PastedCode { code }) =
        decode_base64_json(&prompt_line("Paste the code that the page shows: ")?.replace(' ', ""))
    else {
        bail!("The pasted code is invalid. Log in again, and paste the complete code from the page.");
    };
    api.exchange_oauth_code(&code, &verifier).map_err(to_login_error)
}

/// Opens `url` in a browser if one is configured. Errors are ignored, because the URL has been printed.
fn open_browser(url: &str) {
    let read_env_var = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let find_desktop_opener = || read_env_var("DISPLAY").or(read_env_var("WAYLAND_DISPLAY")).map(|_| "xdg-open".into());
    if let Some(browser) = read_env_var("BROWSER").or_else(find_desktop_opener) {
        let mut command = Command::new(browser);
        let _ =
            command.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn();
    }
}
