//! The handlers of the eight analysis requests. They run on the analysis pool.

mod call_graph;
mod hierarchy;
mod import_graph;
mod outline;
mod references;
mod response_budget;
mod similar;
mod symbols;
mod target;
mod test_coverage;
mod test_files;

pub use call_graph::get_call_graph;
pub use hierarchy::get_type_hierarchy;
pub use import_graph::get_import_graph;
pub use outline::get_outline;
pub use references::get_references;
pub use similar::find_similar;
pub use symbols::get_symbols;
pub use test_coverage::get_test_coverage;
