//! Replaces the module `analysis` in a build without that feature. Its handlers reject every request.

use std::path::Path;
use std::time::Instant;

pub use self::{
    reject_request as find_similar, reject_request as get_call_graph, reject_request as get_import_graph,
    reject_request as get_outline, reject_request as get_references, reject_request as get_symbols,
    reject_request as get_test_coverage, reject_request as get_type_hierarchy,
};
use crate::bail;
use crate::error::Error;
use crate::search::SearchIndex;
use crate::workspace::RequestContext;

pub struct FactCache;

impl FactCache {
    pub fn new(_max_bytes: usize) -> Self {
        Self
    }
}

pub fn reject_request<Request, Response>(
    _: Request,
    _: &RequestContext,
    _: &FactCache,
    _: &SearchIndex,
) -> Result<Response, Error> {
    bail!(Unsupported, "This build lacks code analysis (the Cargo feature `analysis`). Search the files instead.")
}

pub fn find_syntax_error_lines(_path: &Path, _file_bytes: &[u8], _deadline: Instant) -> Option<Vec<u32>> {
    None
}
