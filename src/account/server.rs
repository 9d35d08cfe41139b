//! Selects the backend from flags, presets and the saved default. Runs on the main thread during startup.

use std::fmt;
use std::io;

use crate::error::Error;
use crate::net::BaseUrl;
use crate::text::strip_bom;
use crate::util::home::Home;
use crate::util::private_file::{Flush, replace_private_file};

struct Preset {
    name: &'static str,
    url: &'static str,
    credentials_file: &'static str,
}

const PRESETS: [Preset; 4] = [
    Preset { name: "work", url: "https://api.meetkiwi.ai", credentials_file: "tokens-work.json" },
    Preset { name: "personal", url: "https://api.runkai.ai", credentials_file: "tokens.json" },
    Preset { name: "dev", url: "https://dev.api.myautobots.com", credentials_file: "tokens-dev.json" },
    Preset { name: "local", url: "http://localhost:8000", credentials_file: "tokens-localhost-8000.json" },
];

/// The file in `~/.kiwi` that contains the server of the last login.
const DEFAULT_SERVER_FILE: &str = "server";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum AccountKind {
    Work,
    Personal,
}

/// A backend. It is displayed as its base URL.
#[derive(Clone)]
pub struct Server {
    pub url: BaseUrl,
}

impl Server {
    /// Returns the server that `--server` (`name`) and `--account` select, or else that of the last login.
    pub fn resolve(name: Option<&str>, account: Option<AccountKind>, home: &Home) -> Result<Option<Self>, Error> {
        match (name, account) {
            (None | Some("app"), Some(account)) => Ok(Some(Self::for_account(account))),
            (Some(name), _) => Ok(Some(Self::parse(name)?)),
            (None, None) => Self::read_default(home),
        }
    }

    pub fn for_account(account: AccountKind) -> Self {
        Self::parse(PRESETS[account as usize].url).expect("the presets are valid")
    }

    /// Parses a preset name, a URL or a bare host.
    fn parse(text: &str) -> Result<Self, Error> {
        let name = if text == "app" { "work" } else { text.trim() };
        let url = PRESETS.iter().find(|preset| preset.name == name).map_or(name, |preset| preset.url);
        Ok(Self { url: BaseUrl::parse(url)? })
    }

    fn read_default(home: &Home) -> Result<Option<Self>, Error> {
        let Some(directory) = &home.dot_kiwi else { return Ok(None) };
        let path = directory.join(DEFAULT_SERVER_FILE);
        let content = std::fs::read_to_string(&path).unwrap_or_default();
        let name = strip_bom(&content).trim();
        if name.is_empty() {
            return Ok(None);
        }
        match Self::parse(name) {
            Ok(server) => Ok(Some(server)),
            Err(error) => Err(error.with_hint(format_args!("The value is from {}.", path.display()))),
        }
    }

    /// Makes this the server that is used when no flag selects one.
    pub fn save_as_default(&self, home: &Home) -> io::Result<()> {
        let directory = home.dot_kiwi.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let name = self.find_preset().map_or_else(|| self.to_string(), |preset| preset.name.into());
        replace_private_file(&directory.join(DEFAULT_SERVER_FILE), name.as_bytes(), Flush::No)
    }

    pub fn supports_oauth(&self) -> bool {
        self.find_preset().is_none_or(|preset| preset.name != "work")
    }

    pub fn credentials_file_name(&self) -> String {
        if let Some(preset) = self.find_preset() {
            return preset.credentials_file.into();
        }
        let mut name = String::new();
        for character in self.url.authority.chars() {
            if character.is_ascii_alphanumeric() || character == '.' {
                name.push(character);
            } else if !name.ends_with('-') {
                name.push('-');
            }
        }
        format!("tokens-{name}.json")
    }

    pub fn websocket_url(&self) -> String {
        format!("{}/v1/terminal/ws/connect", self.to_string().replacen("http", "ws", 1))
    }

    fn find_preset(&self) -> Option<&'static Preset> {
        let url = self.to_string();
        PRESETS.iter().find(|preset| preset.url == url)
    }
}

impl fmt::Display for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.url.fmt(formatter)
    }
}

/// Unit tests, because the presets are real hosts to which no test may connect.
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn server_of_last_login_is_default() {
        let directory = tempfile::tempdir().unwrap();
        let home = Home { user: None, dot_kiwi: Some(directory.path().into()), kiwi: None };
        let resolve_url = |account| Server::resolve(None, account, &home).unwrap().unwrap().to_string();
        Server::for_account(AccountKind::Personal).save_as_default(&home).unwrap();
        assert_eq!(std::fs::read(directory.path().join(DEFAULT_SERVER_FILE)).unwrap(), b"personal");
        assert_eq!([resolve_url(None), resolve_url(Some(AccountKind::Work))], [PRESETS[1].url, PRESETS[0].url]);
        std::fs::write(directory.path().join(DEFAULT_SERVER_FILE), "\u{feff}ws://host.test:81/\r\n").unwrap();
        assert_eq!(resolve_url(None), "http://host.test:81");
    }

    #[test]
    fn flags_select_server_and_credentials_file() {
        use AccountKind::*;
        let no_home = Home { user: None, dot_kiwi: None, kiwi: None };
        for (name, account, base, file) in [
            (Some("app"), None, "https://api.meetkiwi.ai", "tokens-work.json"),
            (Some("app"), Some(Personal), "https://api.runkai.ai", "tokens.json"),
            (None, Some(Work), "https://api.meetkiwi.ai", "tokens-work.json"),
            (Some("dev"), Some(Personal), "https://dev.api.myautobots.com", "tokens-dev.json"),
            (Some("local"), None, "http://localhost:8000", "tokens-localhost-8000.json"),
            (Some("wss://API.runkai.ai/"), None, "https://api.runkai.ai", "tokens.json"),
            (Some("http://api.runkai.ai"), None, "http://api.runkai.ai", "tokens-api.runkai.ai.json"),
            (
                Some("My--Host.test:8443/kiwi/"),
                None,
                "https://my--host.test:8443/kiwi",
                "tokens-my-host.test-8443.json",
            ),
        ] {
            let server = Server::resolve(name, account, &no_home).unwrap().unwrap();
            assert_eq!((server.to_string().as_str(), server.credentials_file_name().as_str()), (base, file));
        }
        assert!(Server::resolve(None, None, &no_home).unwrap().is_none());
        assert_eq!(Server::parse("[::1]:9").unwrap().websocket_url(), "wss://[::1]:9/v1/terminal/ws/connect");
        for invalid in ["", "ftp://host", "host:port", "host:99999", "http://", "http://me:secret@host", "host/a?b"] {
            assert!(Server::parse(invalid).is_err_and(|error| !error.message.contains("secret")), "{invalid}");
        }
    }
}
