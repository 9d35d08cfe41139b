//! Renders the result of the `command` tool. Runs on a thread of the command pool.

use super::ToolRequest;
use crate::error::{Error, ErrorKind};
use crate::exec::{RenderedResult, run_rendered_command};
use crate::frontend::mcp::tool_output::ToolOutput;
use crate::protocol::commands::{Command, append_line};
use crate::server::JobContext;

impl ToolRequest for Command {
    const NOTES: &'static [(&'static str, &'static str)] = &[
        ("", "Long output is saved to a file. For state, servers and prompts, use session_run."),
        ("env", "Extra variables. Credentials are masked in the output."),
    ];

    fn execute(self, context: &JobContext, output: &mut ToolOutput<'_>) -> Result<(), Error> {
        let services = context.services;
        let RenderedResult { mut result, error, notices } =
            run_rendered_command(self, context, &services.spawner, &services.commands).map_err(add_hint)?;
        if let Some(error) = error {
            append_line(&mut result.stderr, &add_hint(error).message);
        }
        let result = output.record_outcome(result);
        if !result.stdout.trim_end().is_empty() {
            output.append_unchecked(result.stdout.trim_end());
        }
        if !result.stderr.trim_end().is_empty() {
            output.append_unchecked(format_args!("[stderr]\n{}", result.stderr.trim_end()));
        }
        for notice in notices {
            output.append_unchecked(format_args!("[kiwi-runtime: {notice}]"));
        }
        output.append_unchecked(format_args!("[exit {}]", result.exit_code));
        Ok(())
    }
}

fn add_hint(error: Error) -> Error {
    match error.kind {
        ErrorKind::NonTerminatingCommand | ErrorKind::TimedOut => {
            error.with_hint("session_run can leave a command running, and session_type can send it input.")
        }
        _ => error,
    }
}
