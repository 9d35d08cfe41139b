//! The tools on the undo history, which only `mcp` offers. They run on the mutation thread.

use super::render;
use super::tool_output::ToolOutput;
use crate::error::Error;
use crate::history;
use crate::protocol::Fields;
use crate::server::{JobContext, Services};

pub fn undo(arguments: Fields<'_>, context: &JobContext, output: &mut ToolOutput<'_>) -> Result<(), Error> {
    let Services { mutations, history, .. } = context.services;
    render::render_mutation(history::undo(arguments.decode_exactly()?, context, mutations, history)?, output);
    Ok(())
}

pub fn redo(arguments: Fields<'_>, context: &JobContext, output: &mut ToolOutput<'_>) -> Result<(), Error> {
    let Services { mutations, history, .. } = context.services;
    render::render_mutation(history::redo(arguments.decode_exactly()?, context, mutations, history)?, output);
    Ok(())
}

pub fn list_checkpoints(arguments: Fields<'_>, context: &JobContext, output: &mut ToolOutput<'_>) -> Result<(), Error> {
    for line in history::list_checkpoints(arguments.decode_exactly()?, context, context.services.history)? {
        output.append_line(line);
    }
    output.append_truncation_notice("The older checkpoints are omitted.");
    Ok(())
}

pub fn get_diff(arguments: Fields<'_>, context: &JobContext, output: &mut ToolOutput<'_>) -> Result<(), Error> {
    history::get_diff(arguments.decode_exactly()?, context, context.services.history, &mut |text| {
        for line in text.lines() {
            output.append_line(line);
        }
    })?;
    output.append_truncation_notice("Narrow the diff with `path` or `since`.");
    Ok(())
}
