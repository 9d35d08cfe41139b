//! The state of one analysis request. Shared by the thread that serves it and the threads that help.

use std::ops::Deref;
use std::time::{Duration, Instant};

use super::cache::FactCache;
use crate::bail;
use crate::error::Error;
use crate::search::SearchIndex;
use crate::workspace::RequestContext;

/// Shorter than the 60 s after which common MCP clients abandon a call.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(55);

#[derive(Clone)]
pub struct AnalysisContext {
    request: RequestContext,
    pub fact_cache: &'static FactCache,
    pub search_index: &'static SearchIndex,
    deadline: Instant,
}

impl AnalysisContext {
    pub fn new(request: &RequestContext, fact_cache: &'static FactCache, search_index: &'static SearchIndex) -> Self {
        fact_cache.start_generation();
        Self { request: request.clone(), fact_cache, search_index, deadline: Instant::now() + REQUEST_TIMEOUT }
    }

    /// Fails if the request is cancelled or past its deadline. Call it between units of work.
    pub fn check_deadline(&self) -> Result<(), Error> {
        self.cancel.check()?;
        if Instant::now() >= self.deadline {
            bail!(
                TimedOut,
                "The analysis did not finish within {} s. Set `root_path` to a subdirectory, or repeat the request, \
                 which reuses the files that are cached.",
                REQUEST_TIMEOUT.as_secs()
            );
        }
        Ok(())
    }
}

impl Deref for AnalysisContext {
    type Target = RequestContext;

    fn deref(&self) -> &RequestContext {
        &self.request
    }
}
