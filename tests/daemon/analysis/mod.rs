//! Code analysis. `render` formats responses as lines of text, which the tests compare.

mod bad_input;
mod bash;
mod cache;
mod imports;
mod java;
mod limits;
mod names;
mod php;
mod recent_syntax;
mod references;
mod render;
mod requests;
mod samples;
mod selection;
mod symbols;

use crate::support::Daemon;

/// Pairs of path and content.
type Files<'a> = &'a [(&'a str, &'a str)];

fn start_with_files(files: Files<'_>) -> Daemon {
    let daemon = Daemon::start();
    for (name, text) in files {
        daemon.write_file(name, text);
    }
    daemon
}
