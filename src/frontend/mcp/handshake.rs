//! The results of `initialize`, `server/discover` and `tools/list`.

use serde::Serialize;
use serde_json::value::RawValue;

use super::Options;
use super::rpc::Identity;
use crate::protocol::handshake::ScopeMode;
use crate::workspace::Scope;

/// The tools and the revisions do not change while the server runs.
pub const CACHE_POLICY: CachePolicy = CachePolicy { ttl_ms: 3_600_000, cache_scope: "private" };

#[derive(Serialize)]
pub struct EmptyObject {}

#[derive(Serialize)]
struct Capabilities {
    tools: EmptyObject,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CachePolicy {
    ttl_ms: u64,
    cache_scope: &'static str,
}

#[derive(Serialize)]
pub struct InitializeResult {
    #[serde(flatten)]
    negotiation: VersionNegotiation,
    capabilities: Capabilities,
    instructions: String,
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum VersionNegotiation {
    Agreed {
        protocol_version: &'static str,
        server_info: Identity,
    },
    Offered {
        supported_versions: &'static [&'static str],
        #[serde(flatten)]
        cache_policy: CachePolicy,
    },
}

#[derive(Serialize)]
pub struct ToolList<'a> {
    pub tools: &'a RawValue,
    #[serde(flatten)]
    pub cache_policy: Option<CachePolicy>,
}

impl InitializeResult {
    pub fn new(negotiation: VersionNegotiation, scope: &Scope, options: &Options) -> Self {
        let workspace = scope.workspace().display();
        let mut instructions =
            format!("The workspace is {workspace}. Paths are relative to it, absolute, or start with ~.");
        if scope.mode() == ScopeMode::Restricted {
            instructions += &format!(" Tools are confined to: {}.", scope.allowed_dirs().join(", "));
        }
        if options.read_only {
            instructions += " This server is read-only.";
        } else if !options.no_undo {
            instructions +=
                " `undo` reverts file tools, and what commands change outside .git and ignored directories.";
        }
        Self { negotiation, capabilities: Capabilities { tools: EmptyObject {} }, instructions }
    }
}
