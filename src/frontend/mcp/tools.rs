//! The tools. Most are a request of the registry, with a renderer for its response.

use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::Options;
use super::history_tools::{get_diff, list_checkpoints, redo, undo};
use super::render::ToolRequest;
use super::sessions::{
    SessionArguments, SessionClose, SessionInterrupt, SessionList, SessionRead, SessionRun, SessionType,
};
use super::tool_output::ToolOutput;
use crate::error::Error;
use crate::protocol::Fields;
use crate::protocol::analysis::*;
use crate::protocol::changes::*;
use crate::protocol::commands::Command;
use crate::protocol::history::{GetDiff, ListCheckpoints, Redo, Undo};
use crate::protocol::reads::*;
use crate::protocol::search::*;
use crate::server::JobContext;
use crate::server::PoolKind;

/// Serves a call on a pool's thread.
pub type Run = fn(Fields<'_>, &JobContext, &mut ToolOutput<'_>) -> Result<(), Error>;

#[derive(Clone, Copy)]
pub enum Handler {
    Pool(PoolKind, Run),
    Session(fn(&Fields<'_>) -> Result<SessionArguments, Error>),
}

/// What a call may do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Reads,
    Analyzes,
    /// Reads the output of a program that another tool started.
    Watches,
    /// Creates or inserts, and removes nothing.
    Adds,
    Changes,
    ReadsHistory,
    Undoes,
    /// Runs a program, which can have any effect.
    Runs,
}

pub struct Tool {
    pub name: &'static str,
    pub effect: Effect,
    pub handler: Handler,
    pub schema: fn(&mut SchemaGenerator) -> Schema,
    pub defaults: &'static str,
    pub notes: &'static [(&'static str, &'static str)],
}

impl Tool {
    pub fn list_enabled(options: &Options) -> impl Iterator<Item = &'static Self> {
        TOOLS.iter().filter(|tool| match tool.effect {
            Effect::Reads => true,
            Effect::Analyzes => cfg!(feature = "analysis-core"),
            Effect::ReadsHistory | Effect::Undoes => !options.read_only && !options.no_undo,
            _ => !options.read_only,
        })
    }

    /// Returns the note on the field `name`, or for an empty `name`, on the tool.
    pub fn find_note(&self, name: &str) -> Option<&'static str> {
        self.notes.iter().find(|(subject, _)| *subject == name).map(|(_, note)| *note)
    }

    const fn from_request<Request: ToolRequest>(effect: Effect) -> Self {
        let run: Run = |arguments, context, output| {
            let request: Request = arguments.with_defaults(Fields::parse(Request::DEFAULTS)?).decode_exactly()?;
            request.execute(context, output)
        };
        let (spec, defaults, notes) = (Request::SPEC, Request::DEFAULTS, Request::NOTES);
        Self {
            name: spec.name,
            effect,
            handler: Handler::Pool(spec.pool_kind, run),
            schema: spec.schema,
            defaults,
            notes,
        }
    }

    const fn from_handler<Request: JsonSchema>(name: &'static str, effect: Effect, handler: Handler) -> Self {
        let schema = |generator: &mut SchemaGenerator| generator.root_schema_for::<Request>();
        Self { name, effect, handler, schema, defaults: "{}", notes: &[] }
    }
}

macro_rules! session_tool {
    ($name:literal, $request:ty, $effect:ident) => {
        Tool::from_handler::<$request>(
            $name,
            Effect::$effect,
            Handler::Session(|arguments| arguments.decode_exactly::<$request>().map(SessionArguments::from)),
        )
    };
}

static TOOLS: &[Tool] = &[
    Tool::from_request::<ReadFile>(Effect::Reads),
    Tool::from_request::<StatFile>(Effect::Reads),
    Tool::from_request::<ListDir>(Effect::Reads),
    Tool::from_request::<SearchInFile>(Effect::Reads),
    Tool::from_request::<SearchInFiles>(Effect::Reads),
    Tool::from_request::<FindFiles>(Effect::Reads),
    Tool::from_request::<WriteFile>(Effect::Changes),
    Tool::from_request::<AppendFile>(Effect::Adds),
    Tool::from_request::<ReplaceInFile>(Effect::Changes),
    Tool::from_request::<ReplaceLineRange>(Effect::Changes),
    Tool::from_request::<InsertAtLine>(Effect::Adds),
    Tool::from_request::<ApplyUnifiedDiff>(Effect::Changes),
    Tool::from_request::<ApplyPatch>(Effect::Changes),
    Tool::from_request::<Mkdir>(Effect::Adds),
    Tool::from_request::<MovePath>(Effect::Changes),
    Tool::from_request::<CopyPath>(Effect::Changes),
    Tool::from_request::<DeletePath>(Effect::Changes),
    Tool::from_handler::<ListCheckpoints>(
        "list_checkpoints",
        Effect::ReadsHistory,
        Handler::Pool(PoolKind::Changes, list_checkpoints),
    ),
    Tool::from_handler::<GetDiff>("get_diff", Effect::ReadsHistory, Handler::Pool(PoolKind::Changes, get_diff)),
    Tool::from_handler::<Undo>("undo", Effect::Undoes, Handler::Pool(PoolKind::Changes, undo)),
    Tool::from_handler::<Redo>("redo", Effect::Undoes, Handler::Pool(PoolKind::Changes, redo)),
    Tool::from_request::<GetSymbols>(Effect::Analyzes),
    Tool::from_request::<GetOutline>(Effect::Analyzes),
    Tool::from_request::<GetReferences>(Effect::Analyzes),
    Tool::from_request::<GetImportGraph>(Effect::Analyzes),
    Tool::from_request::<GetCallGraph>(Effect::Analyzes),
    Tool::from_request::<GetTestCoverage>(Effect::Analyzes),
    Tool::from_request::<GetTypeHierarchy>(Effect::Analyzes),
    Tool::from_request::<FindSimilar>(Effect::Analyzes),
    Tool::from_request::<Command>(Effect::Runs),
    session_tool!("session_run", SessionRun, Runs),
    session_tool!("session_read", SessionRead, Watches),
    session_tool!("session_type", SessionType, Runs),
    session_tool!("session_interrupt", SessionInterrupt, Runs),
    session_tool!("session_close", SessionClose, Runs),
    session_tool!("session_list", SessionList, Watches),
];
