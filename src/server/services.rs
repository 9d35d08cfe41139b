//! The services that live as long as the process, and a job's view of them.

use std::ops::Deref;
use std::sync::OnceLock;

use crate::account::Account;
use crate::analysis::FactCache;
use crate::exec::CommandServices;
use crate::history::History;
use crate::mutation::MutationServices;
use crate::process::Spawner;
use crate::search::SearchIndex;
use crate::util::temp_directory::TempDirectory;
use crate::workspace::{FileTable, RequestContext, Scope};

/// A row of the registry names the fields that its handler receives.
pub struct Services {
    pub scope: &'static Scope,
    pub file_table: &'static FileTable,
    pub search_index: SearchIndex,
    pub temp_directory: &'static TempDirectory,
    pub spawner: Spawner,
    pub commands: CommandServices,
    pub mutations: MutationServices,
    pub history: &'static History,
    /// Set only under `connect`.
    pub account: OnceLock<Account>,
    pub fact_cache: FactCache,
}

/// What a job on a pool thread needs to call any handler.
#[derive(Clone)]
pub struct JobContext {
    pub services: &'static Services,
    pub request: RequestContext,
}

impl Deref for JobContext {
    type Target = RequestContext;

    fn deref(&self) -> &RequestContext {
        &self.request
    }
}
