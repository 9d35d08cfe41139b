//! Integration tests. Each runs the real binary as a backend, an MCP client or a script would.

mod account;
#[cfg(feature = "analysis")]
mod analysis;
mod commands;
mod data_safety;
mod edits;
mod faults;
mod fuzz_findings;
mod git_filter;
mod history;
mod host;
mod large_edits;
mod layers;
mod limits;
mod manual;
mod mcp;
mod patches;
mod paths;
mod properties;
mod reads;
mod repeated_requests;
mod sandbox;
mod saved_text;
mod scope;
mod search;
mod search_index;
mod session_wrapper;
mod sessions;
mod special_reads;
mod stdio;
mod support;
mod syscalls;
mod websocket;
