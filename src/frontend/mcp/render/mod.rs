//! Renders each request's response as compact text for a model. Runs on pool threads.

mod analysis;
mod commands;
mod reads;
mod search;

use super::tool_output::ToolOutput;
use crate::error::Error;
use crate::protocol::changes::*;
use crate::server::JobContext;
use crate::server::registry::Request;

/// The default of a limit that is off. The largest number that JavaScript holds exactly.
pub const NO_LIMIT: u64 = 9_007_199_254_740_991;

/// A request that is offered as a tool.
pub trait ToolRequest: Request {
    /// The defaults that differ from the backend's, as a JSON object.
    const DEFAULTS: &'static str = "{}";
    /// Pairs of a field's name and its description under MCP. An empty name appends to the tool's description.
    const NOTES: &'static [(&'static str, &'static str)] = &[];

    /// Serves the request, and renders its response.
    fn execute(self, context: &JobContext, output: &mut ToolOutput<'_>) -> Result<(), Error>;
}

macro_rules! impl_mutation_tool {
    ($($request:ty),*) => {$(
        impl ToolRequest for $request {
            fn execute(self, context: &JobContext, output: &mut ToolOutput<'_>) -> Result<(), Error> {
                self.serve(context).map(|response| render_mutation(response, output))
            }
        }
    )*};
}

impl_mutation_tool!(WriteFile, AppendFile, ReplaceInFile, ReplaceLineRange, InsertAtLine, ApplyUnifiedDiff);
impl_mutation_tool!(ApplyPatch, Mkdir, MovePath, CopyPath, DeletePath);

pub fn render_mutation(response: MutationResponse, output: &mut ToolOutput<'_>) {
    let MutationResponse { diff, .. } = output.record_outcome(response);
    output.append_summary();
    for line in diff.as_deref().unwrap_or_default().lines() {
        output.append_line(line);
    }
    output.append_truncation_notice("The whole change was made. Read the file for the rest.");
}
