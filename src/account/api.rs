//! The client of the backend's HTTP API. Each call blocks the calling thread.

use std::io::{self, Read};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use ureq::http::{Method, Request, StatusCode, header};
use ureq::{Agent, SendBody};

use super::Server;
use super::credentials::TokenResponse;
use crate::error::{Error, ErrorKind};
use crate::net::{Network, build_http_agent, parse_retry_after};
use crate::protocol::{Fields, to_json};
use crate::text::secrets::redact;
use crate::util::format::truncate_for_message;

/// The total timeout of every call except an upload, which may continue while it makes progress.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
/// The timeout for the response to an upload, plus one second per megabyte sent.
const UPLOAD_RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESPONSE_BYTES: u64 = 4 << 20;
const MAX_REDIRECTS: usize = 3;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub struct Api {
    server: Server,
    pub network: Arc<Network>,
    agent: OnceLock<Agent>,
}

pub struct ApiError {
    /// The HTTP status. `None` if there was no response, or its body was invalid.
    pub status: Option<u16>,
    /// The delay that the response's `Retry-After` header requests.
    pub retry_after: Option<Duration>,
    /// One or more complete sentences.
    pub message: String,
}

impl ApiError {
    fn new(message: impl Into<String>) -> Self {
        Self { status: None, retry_after: None, message: message.into() }
    }

    pub fn is_unauthorized(&self) -> bool {
        matches!(self.status, Some(401 | 403))
    }

    /// Whether the call failed because of an outage or a rate limit, and not because the server rejected it.
    pub fn is_transient(&self) -> bool {
        matches!(self.status, None | Some(408 | 429 | 500..))
    }
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        Self::from_kind(if error.is_transient() { ErrorKind::Io } else { ErrorKind::InvalidInput }, error.message)
    }
}

/// A request body that can be sent more than once.
pub trait RequestBody {
    fn media_type(&self) -> String;
    fn length(&self) -> u64;
    fn open(&self) -> Box<dyn Read + '_>;
}

struct TextBody {
    media_type: &'static str,
    text: String,
}

impl RequestBody for TextBody {
    fn media_type(&self) -> String {
        self.media_type.into()
    }

    fn length(&self) -> u64 {
        self.text.len() as u64
    }

    fn open(&self) -> Box<dyn Read + '_> {
        Box::new(self.text.as_bytes())
    }
}

#[derive(Default)]
struct ApiCall<'a> {
    /// The path and query.
    route: &'a str,
    token: Option<&'a str>,
    /// `None` for a GET request.
    body: Option<&'a dyn RequestBody>,
    /// A value to redact from errors, in addition to `token`.
    secret: Option<&'a str>,
    is_upload: bool,
}

#[derive(Default)]
struct HttpResponse {
    status: u16,
    location: Option<String>,
    retry_after: Option<Duration>,
    body: String,
}

#[derive(Deserialize)]
pub struct OAuthAuthorization {
    pub url: String,
    pub verifier: String,
}

fn encode_form(pairs: &[(&str, &str)]) -> TextBody {
    let pairs = pairs.iter().map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, RESERVED)));
    TextBody { media_type: "application/x-www-form-urlencoded", text: pairs.collect::<Vec<_>>().join("&") }
}

impl Api {
    pub fn new(server: Server) -> Result<Self, Error> {
        Ok(Self { network: Arc::new(Network::new(server.url.clone())?), server, agent: OnceLock::new() })
    }

    pub fn server(&self) -> &Server {
        &self.server
    }

    /// Tries both password routes, since a server may have only one of them.
    pub fn log_in(&self, email: &str, password: &str) -> Result<TokenResponse, ApiError> {
        let body = encode_form(&[("username", email), ("password", password)]);
        let post = |route| {
            self.request_tokens(ApiCall { route, body: Some(&body), secret: Some(password), ..ApiCall::default() })
        };
        let first_error = match post("/v1/auth/") {
            Err(error) if error.status.is_some() && error.retry_after.is_none() => error,
            result => return result,
        };
        match post("/v1/auth/token") {
            Err(error) if matches!(error.status, Some(404 | 405)) => Err(first_error),
            result => result,
        }
    }

    pub fn refresh(&self, token: &str, refresh_token: &str) -> Result<TokenResponse, ApiError> {
        self.request_tokens(ApiCall {
            route: &format!("/v1/auth/session/refresh?{}", encode_form(&[("refresh_token", refresh_token)]).text),
            token: Some(token),
            body: Some(&encode_form(&[])),
            secret: Some(refresh_token),
            is_upload: false,
        })
    }

    pub fn start_oauth_login(&self, provider: &str) -> Result<OAuthAuthorization, ApiError> {
        let callback = format!("{}/v1/auth/oauth/cli-callback", self.server());
        let query = encode_form(&[("provider", provider), ("redirect_to", &callback)]).text;
        self.request_json(&ApiCall { route: &format!("/v1/auth/oauth/url?{query}"), ..ApiCall::default() })
    }

    pub fn exchange_oauth_code(&self, code: &str, verifier: &str) -> Result<TokenResponse, ApiError> {
        #[derive(Serialize)]
        struct Exchange<'a> {
            code: &'a str,
            verifier: &'a str,
        }
        let body = TextBody { media_type: "application/json", text: to_json(&Exchange { code, verifier }) };
        self.request_tokens(ApiCall { route: "/v1/auth/oauth/exchange", body: Some(&body), ..ApiCall::default() })
    }

    /// Returns the files' URLs.
    pub fn upload(&self, token: &str, files: &dyn RequestBody) -> Result<Vec<String>, ApiError> {
        #[derive(Deserialize)]
        struct UploadedFile {
            url: String,
        }
        let call = ApiCall {
            route: "/v1/files/public/",
            token: Some(token),
            body: Some(files),
            secret: None,
            is_upload: true,
        };
        Ok(self.request_json::<Vec<UploadedFile>>(&call)?.into_iter().map(|file| file.url).collect())
    }

    /// Accepts the tokens at the top level of the response, or inside its `session` object.
    fn request_tokens(&self, call: ApiCall<'_>) -> Result<TokenResponse, ApiError> {
        let body = self.send(&call)?;
        let session = Fields::parse(&body).ok().and_then(|fields| fields.get_raw("session"));
        let json = session.map_or(body.as_str(), |session| session.get());
        match Fields::parse(json).and_then(|fields| fields.decode::<TokenResponse>()) {
            Ok(tokens) if !tokens.access_token.is_empty() => Ok(tokens),
            _ => Err(ApiError::new(format!("The response from {} has no access_token. Check --server.", self.server))),
        }
    }

    fn request_json<T: DeserializeOwned>(&self, call: &ApiCall<'_>) -> Result<T, ApiError> {
        // serde's message may quote the response, so only its position is reported.
        serde_json::from_str(&self.send(call)?).map_err(|error| {
            let route = call.route.split('?').next().unwrap_or_default();
            let (server, line, column) = (&self.server, error.line(), error.column());
            ApiError::new(format!(
                "Invalid JSON response from {server}{route} at line {line}, column {column}. Check --server."
            ))
        })
    }

    /// Returns the body of a successful response. Follows redirects only within the server's origin.
    fn send(&self, call: &ApiCall<'_>) -> Result<String, ApiError> {
        let origin = self.server.url.origin();
        let mut url = format!("{}{}", self.server, call.route);
        for _ in 0..=MAX_REDIRECTS {
            let response = match self.send_once(&url, call) {
                Ok(response) => response,
                Err(ureq::Error::StatusCode(status)) => HttpResponse { status, ..HttpResponse::default() },
                Err(error) => return Err(ApiError::new(self.describe_error(error))),
            };
            let location = match (response.status, &response.location) {
                (200..300, _) => return Ok(response.body),
                (307 | 308, Some(location)) => location,
                (300..400, Some(location)) if call.body.is_none() => location,
                _ => return Err(build_status_error(&response, call)),
            };
            let path = location.trim_prefix(&origin);
            if !path.starts_with('/') || path.starts_with("//") {
                let target = truncate_for_message(location.split('?').next().unwrap_or_default());
                return Err(ApiError::new(format!(
                    "The server redirects to another origin, {target}. Credentials are sent only to {origin}. Check --server."
                )));
            }
            url = format!("{origin}{path}");
        }
        Err(ApiError::new(format!("The server redirected more than {MAX_REDIRECTS} times. Check --server.")))
    }

    fn send_once(&self, url: &str, call: &ApiCall<'_>) -> Result<HttpResponse, ureq::Error> {
        let agent = self.agent.get_or_init(|| build_http_agent(self.network.clone()));
        let mut request = Request::get(url);
        if let Some(token) = call.token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        if let Some(body) = call.body {
            request = (request.method(Method::POST))
                .header(header::CONTENT_TYPE, body.media_type())
                .header(header::CONTENT_LENGTH, body.length());
        }
        let config = agent.configure_request(request.body(())?);
        let config = match call.body.filter(|_| call.is_upload) {
            Some(files) => config
                .timeout_recv_response(Some(UPLOAD_RESPONSE_TIMEOUT + Duration::from_secs(files.length() / 1_000_000)))
                .timeout_recv_body(Some(CALL_TIMEOUT)),
            None => config.timeout_global(Some(CALL_TIMEOUT)),
        };
        let request = config.build();
        let mut response = match call.body.map(RequestBody::open).as_mut() {
            Some(reader) => agent.run(request.map(|()| SendBody::from_reader(reader)))?,
            None => agent.run(request)?,
        };
        let location = response.headers().get(header::LOCATION).and_then(|value| Some(value.to_str().ok()?.to_owned()));
        let bytes = response.body_mut().with_config().limit(MAX_RESPONSE_BYTES).read_to_vec()?;
        Ok(HttpResponse {
            status: response.status().as_u16(),
            location,
            retry_after: parse_retry_after(response.headers()),
            body: String::from_utf8_lossy_owned(bytes),
        })
    }

    fn describe_error(&self, error: ureq::Error) -> String {
        match error {
            ureq::Error::Other(message) => message.to_string(),
            ureq::Error::Timeout(_) => self.network.describe_error(&io::ErrorKind::TimedOut.into()),
            other => self.network.describe_error(&other.into_io()),
        }
    }
}

/// Wraps an error of reading a [`RequestBody`], so that the call fails with exactly its message.
pub fn wrap_body_error(error: Error) -> io::Error {
    ureq::Error::Other(error.message.into()).into_io()
}

fn build_status_error(response: &HttpResponse, call: &ApiCall<'_>) -> ApiError {
    let HttpResponse { status, retry_after, .. } = *response;
    let reason = StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason()).unwrap_or_default();
    let detail =
        Fields::parse(&response.body).ok().and_then(|fields| fields.get_string("detail")).unwrap_or(reason.into());
    // Redacting a very short password would also match ordinary words, and so reveal it.
    let detail = redact(&detail, [call.token, call.secret].into_iter().flatten().filter(|secret| secret.len() >= 4));
    let detail = truncate_for_message(detail.trim_end_matches('.')).replace(char::is_control, " ");
    ApiError { status: Some(status), retry_after, message: format!("The server returned HTTP {status}: {detail}.") }
}
