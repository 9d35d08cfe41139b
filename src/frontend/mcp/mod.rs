//! The Model Context Protocol: the registry's requests as tools. Messages are routed on the poll thread; tools decode
//! their arguments and render their results on pool threads.

mod arguments;
mod calls;
mod handshake;
mod history_tools;
mod protocol;
mod render;
mod rpc;
mod schema;
mod sessions;
mod syntax_check;
mod tool_output;
mod tools;

pub use self::protocol::McpProtocol;
pub use self::sessions::render_list as render_session_list;
pub use self::syntax_check::SyntaxCheck;

#[derive(Clone, Copy)]
pub struct Options {
    pub read_only: bool,
    pub no_undo: bool,
    /// Commands and sessions outlive the end of input.
    pub is_lingering: bool,
    pub command_threads: usize,
}
