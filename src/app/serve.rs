//! The serving subcommands. Each pairs a transport with a protocol.

use std::path::PathBuf;
use std::time::Duration;

use super::Fatal;
use super::auth::AccountConfig;
use super::bootstrap::{ServerBootstrap, convert_start_error};
use super::cli::{Connect, Mcp, Stdio};
use super::daemon::relay::{attach_to_daemon, relay_streams};
use crate::error::Error;
use crate::frontend::kiwi::KiwiProtocol;
use crate::frontend::line_io::StdioTransport;
use crate::frontend::mcp::McpProtocol;
use crate::frontend::websocket::{Dialer, WebSocketClient};
use crate::logging::Destination;
use crate::server::{EventLoop, Protocol, Transport};
use crate::util::home::Home;

/// Codex kills its servers 2 s after SIGTERM, so children must be gone before that.
const MCP_GRACE_PERIOD: Duration = Duration::from_secs(1);

pub fn serve_backend(args: Connect, env_token: Option<String>, workspace: PathBuf, home: &Home) -> Result<(), Fatal> {
    let tokens = args.token.into_iter().chain(env_token);
    let token = tokens.map(|token| token.trim().to_owned()).find(|token| !token.is_empty());
    let account_config = AccountConfig::resolve(&args.login, token, home)?;
    let notes_directory = home.user.as_ref().map(|home| home.join("Autocode"));
    let notes_directory = notes_directory.filter(|path| std::fs::create_dir(path).is_ok() || path.is_dir());
    let bootstrap = ServerBootstrap::start(&args.server_args, workspace, notes_directory, home, Destination::Stdout)?;
    let account = bootstrap.services.account.get_or_init(|| account_config.into_account());
    let protocol = KiwiProtocol::for_backend(args.run_id.as_deref());
    let dialer = Dialer::new(bootstrap.services, account, args.run_id);
    let transport = WebSocketClient::start(dialer, &bootstrap.poller).map_err(convert_start_error)?;
    match bootstrap.serve(|event_loop| serve_client(event_loop, Box::new(transport), Box::new(protocol))) {
        Err(Fatal::Logged) if !account.has_authenticated() => Err(Fatal::LoggedAtStartup),
        result => result,
    }
}

pub fn serve_stdio(args: &Stdio, workspace: PathBuf, home: &Home) -> Result<(), Fatal> {
    let bootstrap = ServerBootstrap::start(&args.server_args, workspace, None, home, Destination::Stderr)?;
    serve_standard_streams(bootstrap, Box::new(KiwiProtocol::for_stdio(args.in_order)))
}

pub fn serve_mcp(args: &Mcp, workspace: PathBuf, home: &Home) -> Result<(), Fatal> {
    let mut attach_error = None;
    if args.get_linger_seconds() > 0 {
        match attach_to_daemon(args, &workspace, home) {
            Ok(stream) => return Ok(relay_streams(stream)?),
            Err(error) => attach_error = Some(error),
        }
    }
    let mut bootstrap = ServerBootstrap::start(&args.server_args, workspace, None, home, Destination::Stderr)?;
    if let Some(error) = attach_error {
        log::warn!("Sessions will end with this connection, because no daemon is available. {error}");
    }
    bootstrap.grace_period = MCP_GRACE_PERIOD;
    serve_standard_streams(bootstrap, Box::new(McpProtocol::new(args.get_options())))
}

fn serve_standard_streams(bootstrap: ServerBootstrap, protocol: Box<dyn Protocol>) -> Result<(), Fatal> {
    let transport = StdioTransport::start(&bootstrap.poller).map_err(convert_start_error)?;
    bootstrap.serve(|event_loop| serve_client(event_loop, Box::new(transport), protocol))
}

fn serve_client(
    mut event_loop: EventLoop<'_>,
    transport: Box<dyn Transport>,
    protocol: Box<dyn Protocol>,
) -> Result<(), Error> {
    event_loop.add_client(transport, protocol);
    event_loop.run()
}
