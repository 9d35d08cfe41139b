//! The handler of `list_checkpoints`. It runs on a pool thread, or on the main thread of a subcommand.

use super::History;
use super::checkpoint::Header;
use crate::error::Error;
use crate::protocol::history::ListCheckpoints;
use crate::util::clock::LOCAL_ZONE;
use crate::util::format::format_count;
use crate::workspace::RequestContext;

/// Returns one line for each checkpoint, newest first.
pub fn list_checkpoints(
    request: ListCheckpoints,
    context: &RequestContext,
    history: &History,
) -> Result<Vec<String>, Error> {
    let mut lines = Vec::new();
    if let Some(store) = history.lock_existing_store(&context.cancel)? {
        let names = store.list_records()?;
        let listed_count = names.len().min(request.max_results.try_into().unwrap_or(usize::MAX));
        for &name in names.iter().rev().take(listed_count) {
            let state = if name.is_redo() { " (undone)" } else { "" };
            lines.push(match store.load_header(name) {
                Ok(header) => {
                    let client = describe_client(history, &header, context, store.directory);
                    let (origin, remarks) = (header.describe_origin(), header.describe_remarks());
                    format!(
                        "{}{state} {} {origin} by {client}: {}{remarks}",
                        name.id,
                        format_time(&header),
                        header.summary
                    )
                }
                Err(error) => format!("{}{state} is damaged. {error}", name.id),
            });
        }
        if listed_count < names.len() {
            let omitted = format_count(names.len() - listed_count, "older checkpoint");
            lines.push(format!("[{omitted} omitted. Raise `max_results`.]"));
        }
    }
    if lines.is_empty() {
        lines.push(format!("There are no checkpoints in {}.", context.scope.workspace().display()));
    }
    Ok(lines)
}

fn describe_client(
    history: &History,
    header: &Header,
    context: &RequestContext,
    store_directory: &std::path::Path,
) -> String {
    let Some(client) = &header.client else { return "an earlier client".into() };
    let runtime = history.runtime.lock();
    let relation = if runtime.is_requester(client, &context.metadata) {
        "this client"
    } else if runtime.is_connected(store_directory, client) {
        "a running client"
    } else {
        "an earlier client"
    };
    match &client.name {
        Some(name) => format!("{relation} ({name})"),
        None => relation.into(),
    }
}

fn format_time(header: &Header) -> String {
    let time = jiff::Timestamp::from_microsecond(header.recorded_at).unwrap_or_default();
    time.to_zoned_datetime(LOCAL_ZONE.clone()).strftime("%m-%d %H:%M:%S").to_string()
}
