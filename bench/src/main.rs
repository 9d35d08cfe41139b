//! The benchmark and soak test of a built runtime. `bench/README.md` describes the methods.

#![forbid(unsafe_code)]

mod backend;
mod benchmark;
mod environment;
mod process;
mod response;
mod soak;

use std::process::ExitCode;

use clap::Parser;

type Error = Box<dyn std::error::Error + Send + Sync>;
type Result<T = ()> = std::result::Result<T, Error>;

/// Returns an error with a formatted message unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($format:tt)*) => {
        let is_true: bool = $condition;
        if !is_true {
            return Err(format!($($format)*).into());
        }
    };
}

/// Benchmarks or soak-tests a kiwi-runtime binary.
#[derive(Parser)]
enum Cli {
    /// Time every request, and print a table in Markdown
    Run(benchmark::Options),
    /// Send random requests over a failing connection, and check the responses against a model
    Soak(soak::Options),
}

fn main() -> ExitCode {
    let result = match Cli::parse() {
        Cli::Run(options) => benchmark::run(&options),
        Cli::Soak(options) => soak::run(&options),
    };
    if let Err(error) = result {
        eprintln!("kiwi-bench: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
