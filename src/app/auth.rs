//! Resolves the account flags of `connect`, `login` and `logout`. Runs on the main thread, before the others start.

use std::io::Write;

use super::cli::{Backend, Login};
use crate::account::{
    self, Account, AccountKind, Api, CredentialsFile, LoginResult, Server, has_terminal, prompt_account_kind,
};
use crate::bail;
use crate::error::Error;
use crate::util::home::Home;

/// The inputs of an [`Account`], resolved before logging starts.
pub struct AccountConfig {
    api: Api,
    file: CredentialsFile,
    token: Option<String>,
    new_login: Option<LoginResult>,
    /// Describes for the log where the token comes from.
    token_source: String,
}

impl AccountConfig {
    /// Selects the server and the credentials. Logs in at the terminal if there is no token at all.
    pub fn resolve(options: &Login, token: Option<String>, home: &Home) -> Result<Self, Error> {
        // Stored credentials for another address than `--email` are ignored, unless a token is given too.
        let read_stored_claims = |server: &Server| {
            let claims = CredentialsFile::for_server(server, home).read()?.decode_claims();
            if let (Some(stored_email), Some(requested_email), None) = (&claims.email, &options.email, &token)
                && !stored_email.eq_ignore_ascii_case(requested_email)
            {
                return None;
            }
            Some(claims)
        };
        let server =
            select_server(&options.backend, home, |server| token.is_none() && read_stored_claims(server).is_none())?;
        let file = CredentialsFile::for_server(&server, home);
        let stored_claims = read_stored_claims(&server);
        let api = Api::new(server)?;
        let mut new_login = None;
        let token_source = if let Some(claims) = stored_claims {
            let email = claims.email.map_or_default(|email| format!("{email}, "));
            format!("{email}from {}", file.path()?.display())
        } else if token.is_some() {
            "from --token or KIWI_AUTH_TOKEN".into()
        } else if has_terminal() {
            new_login = Some(log_in(&api, options, home)?);
            "interactive".into()
        } else {
            bail!(
                NotFound,
                "No credentials for {}, and no terminal to prompt for them. Run `kiwi-runtime login` first, or pass a \
                 token with --token or KIWI_AUTH_TOKEN.",
                api.server()
            );
        };
        Ok(Self { api, file, token, new_login, token_source })
    }

    /// Logs the configuration, so call it after logging has started.
    pub fn into_account(self) -> Account {
        let proxy = self.api.network.proxy.as_ref();
        let proxy_suffix = proxy.map(|proxy| format!(", through the proxy {} ({})", proxy.address, proxy.variable));
        log::info!("Server: {}{}", self.api.server(), proxy_suffix.unwrap_or_default());
        log::info!("Login: {}", self.token_source);
        Account::open(self.api, self.file, self.token, self.new_login)
    }
}

pub fn run_login(options: &Login, home: &Home) -> Result<(), Error> {
    let api = Api::new(select_server(&options.backend, home, |_| true)?)?;
    let file = CredentialsFile::for_server(api.server(), home);
    let path = file.path()?;
    log_in(&api, options, home)?.save_result?;
    print_line(format!("Logged in to {}. The credentials are stored in {}.", api.server(), path.display()))
}

pub fn run_logout(options: &Backend, home: &Home) -> Result<(), Error> {
    let server = select_server(options, home, |_| false)?;
    if account::log_out(&server, home)? {
        print_line(format!("Logged out of {server}."))
    } else {
        print_line(format!("There was no login for {server}."))
    }
}

fn log_in(api: &Api, options: &Login, home: &Home) -> Result<LoginResult, Error> {
    account::log_in(api, options.method, options.email.as_deref(), home)
}

/// Returns the configured server. Without one, prompts for the account kind if `would_log_in` to the default server.
fn select_server(options: &Backend, home: &Home, would_log_in: impl Fn(&Server) -> bool) -> Result<Server, Error> {
    if let Some(server) = Server::resolve(options.server.as_deref(), options.account, home)? {
        return Ok(server);
    }
    let default_server = Server::for_account(AccountKind::Work);
    Ok(if would_log_in(&default_server) && has_terminal() {
        Server::for_account(prompt_account_kind()?)
    } else {
        default_server
    })
}

fn print_line(line: String) -> Result<(), Error> {
    writeln!(std::io::stdout(), "{line}").map_err(|error| Error::io("write to standard output", error))
}
