//! The session tools: decodes their arguments, and renders their reports. `crate::session` does the waiting. Runs on
//! the poll thread.

mod arguments;
mod render;

use std::time::Duration;

pub use self::arguments::*;
pub use self::render::{describe_waiting_sessions, render_list};
use super::rpc::Reply;
use crate::error::{Error, ErrorKind};
use crate::server::ClientHandle;
use crate::session::{SessionCall, SessionOperation, SessionReport, WaitPattern};
use crate::workspace::RequestMetadata;

const MAX_WAIT_SECONDS: f64 = 86_400.0;

/// Unless it fails, the response is sent through `reply`.
pub fn submit_call(
    client: &mut ClientHandle<'_>,
    arguments: SessionArguments,
    metadata: RequestMetadata,
    reply: Reply,
) -> Result<(), Error> {
    let SessionArguments::Call { session_id, action, wait_sec, wait_for } = arguments else {
        let text = render::render_list(&client.list_sessions());
        if let Some(response) = reply.into_tool_result(&text, false) {
            client.send(response);
        }
        return Ok(());
    };
    let tool_name = metadata.operation;
    let call = SessionCall {
        session_name: session_id,
        action,
        timeout: Duration::from_secs_f64(wait_sec.clamp(0.0, MAX_WAIT_SECONDS)),
        pattern: wait_for.filter(|pattern| !pattern.is_empty()).as_deref().map(WaitPattern::new).transpose()?,
        cancel: reply.cancel.clone(),
        respond: Box::new(move |result| create_response(tool_name, result, reply)),
    };
    client.submit_session_operation(SessionOperation::Call(Box::new(call)), metadata);
    Ok(())
}

fn create_response(tool_name: &str, result: Result<SessionReport, Error>, reply: Reply) -> Option<String> {
    let error = match result {
        Ok(report) => return reply.into_tool_result(&render::render_report(&report), report.is_error),
        Err(error) => error,
    };
    let error = match error.kind {
        ErrorKind::Cancelled => return reply.into_no_response(),
        ErrorKind::Conflict => error.with_hint(format_args!("{} Or choose another session_id.", render::CONTINUE_HINT)),
        ErrorKind::NotFound => error.with_hint("session_run starts a command."),
        _ => error,
    };
    log::warn!("{tool_name}: {error}");
    reply.into_tool_result(&error.message, true)
}
