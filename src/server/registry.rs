//! Every request that a pool serves: its name, its types, its handler, the services that the handler receives, and its pool.

use schemars::{Schema, SchemaGenerator};
use serde::de::DeserializeOwned;

use super::batch;
use super::pools::PoolKind;
use crate::analysis;
use crate::error::Error;
use crate::protocol::analysis::*;
use crate::protocol::changes::*;
use crate::protocol::commands::*;
use crate::protocol::reads::*;
use crate::protocol::search::*;
use crate::protocol::uploads::*;
use crate::protocol::{Envelope, Fields, Response, SerializedResponse};
use crate::server::JobContext;
use crate::workspace::add_lookalike_hint;
use crate::{account, exec, mutation, read, search};

/// A request with a row in the registry.
pub trait Request: DeserializeOwned + schemars::JsonSchema {
    type Response: Response;
    const SPEC: RequestSpec;

    fn serve(self, context: &JobContext) -> Result<Self::Response, Error>;
}

pub struct RequestSpec {
    pub name: &'static str,
    pub pool_kind: PoolKind,
    pub run: fn(&Fields<'_>, &JobContext) -> Result<SerializedResponse, Error>,
    pub schema: fn(&mut SchemaGenerator) -> Schema,
}

impl RequestSpec {
    pub fn find(name: &str) -> Option<&'static Self> {
        REQUESTS.iter().find(|spec| spec.name == name)
    }

    pub fn envelope(&self) -> Envelope {
        match self.pool_kind {
            PoolKind::Files | PoolKind::Changes | PoolKind::Search | PoolKind::Analysis => Envelope::FsResult,
            PoolKind::Commands | PoolKind::Interactive => Envelope::CommandResult,
            PoolKind::Uploads => Envelope::UploadResult,
        }
    }
}

macro_rules! register_requests {
    ($($name:literal: $request:ty => $response:ty, $handler:path [$($service:ident),*], $pool_kind:ident;)*) => {
        $(impl Request for $request {
            type Response = $response;
            const SPEC: RequestSpec = RequestSpec {
                name: $name,
                pool_kind: PoolKind::$pool_kind,
                run: |fields, context| Ok(SerializedResponse::from_response(&fields.decode::<Self>()?.serve(context)?)),
                schema: |generator| generator.root_schema_for::<Self>(),
            };

            fn serve(self, context: &JobContext) -> Result<$response, Error> {
                $handler(self, context, $(&context.services.$service),*).map_err(|error| add_lookalike_hint(error, context.scope))
            }
        })*

        pub static REQUESTS: &[RequestSpec] = &[$(<$request>::SPEC),*];
    };
}

register_requests! {
    "command":            Command          => CommandResult, exec::run_command [spawner, commands],          Commands;
    "interactive":        Interactive      => CommandResult, exec::run_interactive [spawner, commands],      Interactive;
    "read_files":         ReadFiles        => Uploaded,      account::read_files [account, temp_directory],  Uploads;

    "read_file":          ReadFile         => FileText,      read::read_file [],                             Files;
    "stat_file":          StatFile         => FileMetadata,    read::stat_file [],                             Files;
    "list_dir":           ListDir          => Listing,       read::list_dir [],                              Files;
    "search_in_file":     SearchInFile     => FileMatches,   search::search_in_file [],                      Search;
    "search_in_files":    SearchInFiles    => TreeMatches,   search::search_in_files [search_index],         Search;
    "find_files":         FindFiles        => FoundFiles,    search::find_files [search_index],              Search;

    "write_file":         WriteFile        => MutationResponse,          mutation::write_file [mutations],               Changes;
    "append_file":        AppendFile       => MutationResponse,          mutation::append_file [mutations],              Changes;
    "replace_in_file":    ReplaceInFile    => MutationResponse,          mutation::replace_in_file [mutations],          Changes;
    "replace_line_range": ReplaceLineRange => MutationResponse,          mutation::replace_line_range [mutations],       Changes;
    "insert_at_line":     InsertAtLine     => MutationResponse,          mutation::insert_at_line [mutations],           Changes;
    "apply_unified_diff": ApplyUnifiedDiff => MutationResponse,          mutation::apply_unified_diff [mutations],       Changes;
    "apply_patch":        ApplyPatch       => MutationResponse,          mutation::apply_patch [mutations],              Changes;
    "file_write_start":   FileWriteStart   => WriteStarted,  mutation::file_write_start [mutations],         Changes;
    "file_write_chunk":   FileWriteChunk   => MutationResponse,          mutation::file_write_chunk [mutations],         Changes;
    "file_write_finish":  FileWriteFinish  => MutationResponse,          mutation::file_write_finish [mutations],        Changes;
    "file_write_abort":   FileWriteAbort   => MutationResponse,          mutation::file_write_abort [mutations],         Changes;
    "mkdir":              Mkdir            => MutationResponse,          mutation::mkdir [mutations],                    Changes;
    "move_path":          MovePath         => MutationResponse,          mutation::move_path [mutations],                Changes;
    "copy_path":          CopyPath         => MutationResponse,          mutation::copy_path [mutations],                Changes;
    "delete_path":        DeletePath       => MutationResponse,          mutation::delete_path [mutations],              Changes;
    "batch":              Batch            => BatchResults,  batch::run_batch [],                                  Changes;

    "get_symbols":        GetSymbols       => Symbols,       analysis::get_symbols [fact_cache, search_index], Analysis;
    "get_outline":        GetOutline       => Outline,       analysis::get_outline [fact_cache, search_index], Analysis;
    "get_references":     GetReferences    => References,    analysis::get_references [fact_cache, search_index], Analysis;
    "get_import_graph":   GetImportGraph   => ImportGraph,   analysis::get_import_graph [fact_cache, search_index], Analysis;
    "get_call_graph":     GetCallGraph     => CallGraph,     analysis::get_call_graph [fact_cache, search_index], Analysis;
    "get_test_coverage":  GetTestCoverage  => TestCoverage,  analysis::get_test_coverage [fact_cache, search_index], Analysis;
    "get_type_hierarchy": GetTypeHierarchy => TypeHierarchy, analysis::get_type_hierarchy [fact_cache, search_index], Analysis;
    "find_similar":       FindSimilar      => Similar,       analysis::find_similar [fact_cache, search_index], Analysis;
}
