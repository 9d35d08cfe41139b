//! The benchmark: times every request over each transport, and compares with another runtime and ripgrep.

mod case;
mod cases;
mod chart;
mod client;
mod poll_iterations;
mod table;
mod workspace;

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use self::case::{BenchmarkCase, Goal};
use self::client::{RuntimeCommand, Transport, to_milliseconds};
use self::table::{Cell, Cells, Table};
use self::workspace::Workspace;
use crate::environment::resolve_program_path;
use crate::{Result, ensure};

#[derive(clap::Args)]
pub struct Options {
    /// The runtime binary
    binary: String,
    /// Run only the cases whose names contain one of these
    words: Vec<String>,
    /// Run only the base sizes and the headline cases, over the WebSocket
    #[arg(long)]
    quick: bool,
    /// Report the peak memory of each request, in a new runtime, instead of its time
    #[arg(long)]
    memory: bool,
    /// Another runtime to compare with over the WebSocket: its space-separated arguments before `connect`
    #[arg(long, value_name = "COMMAND")]
    other: Option<String>,
    /// The other runtime's name in the table and the chart
    #[arg(long, value_name = "NAME", default_value = "the other runtime")]
    other_name: String,
    /// Write the ratios of the headline cases to this SVG file
    #[arg(long, value_name = "FILE", requires = "other")]
    chart: Option<PathBuf>,
    /// The input of the cases named "the tree". It is only read [default: 1,300 generated files, 22 MB]
    #[arg(long, value_name = "DIR")]
    tree: Option<PathBuf>,
    /// Multiplies the base sizes
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=10))]
    scale: u8,
    /// Flags for the runtime, such as `--sandbox text`
    #[arg(last = true)]
    flags: Vec<String>,
}

struct Bench {
    own: RuntimeCommand,
    other: Option<RuntimeCommand>,
    has_ripgrep: bool,
    is_quick: bool,
    workspace: Workspace,
    failures: usize,
}

pub fn run(options: &Options) -> Result {
    let tree = options.tree.as_ref().map(|tree| tree.canonicalize().map_err(|error| format!("--tree: {error}")));
    let tree = tree.transpose()?.map(|tree| tree.to_string_lossy().into_owned());
    let allow: Vec<_> = tree.iter().flat_map(|tree| ["--allow".into(), tree.clone()]).collect();
    let other = options.other.as_ref().map(|command| -> Result<_> {
        let mut words = command.split_whitespace();
        let program = resolve_program_path(words.next().ok_or("--other is empty")?)?;
        Ok(RuntimeCommand {
            program: [program].into_iter().chain(words.map(Into::into)).collect(),
            flags: allow.clone(),
        })
    });
    let mut bench = Bench {
        other: other.transpose()?,
        own: RuntimeCommand {
            program: vec![resolve_program_path(&options.binary)?],
            flags: [&allow[..], &options.flags].concat(),
        },
        has_ripgrep: Command::new("rg").arg("--version").output().is_ok(),
        is_quick: options.quick,
        workspace: Workspace::new()?,
        failures: 0,
    };
    let mut cases = select_cases(cases::build_all_cases(options.scale.into(), tree), options);
    if options.memory {
        cases =
            cases.into_iter().filter(|case| case.name.starts_with('`')).map(BenchmarkCase::into_memory_case).collect();
    }
    ensure!(!cases.is_empty(), "no case name contains any of {:?}", options.words);

    let (mut table, mut bars) = (Table::start(bench.other.as_ref().map(|_| &*options.other_name)), Vec::new());
    for case in &cases {
        let cells = bench.measure(case);
        table.add(case, &cells);
        bars.extend(case.headline.zip(cells.ratio()));
    }
    println!("\nGoals met: {} of {}.", table.met, table.met + table.missed);
    if let Some(file) = &options.chart {
        std::fs::write(file, chart::render_svg(bars, &options.other_name))?;
    }
    ensure!(bench.failures == 0, "{} measurements failed", bench.failures);
    Ok(())
}

/// Returns the cases that `options` selects, and the cases that their goals refer to.
fn select_cases(cases: Vec<BenchmarkCase>, options: &Options) -> Vec<BenchmarkCase> {
    let is_selected = |case: &BenchmarkCase| {
        let name = case.name.replace('`', "").to_lowercase();
        let is_named = options.words.is_empty() || options.words.iter().any(|word| name.contains(&word.to_lowercase()));
        is_named && (case.is_quick || !options.quick)
    };
    let base =
        |case: &BenchmarkCase| if let Some(Goal::MaxRatio(_, base)) = &case.goal { Some(base.clone()) } else { None };
    let bases: Vec<_> = cases.iter().filter(|case| is_selected(case)).filter_map(base).collect();
    cases.into_iter().filter(|case| is_selected(case) || bases.contains(&case.name)).collect()
}

impl Bench {
    fn measure(&mut self, case: &BenchmarkCase) -> Cells {
        let cell = |column: &str, value: Result<f64>| match value {
            Ok(value) => Cell::Value(value),
            Err(error) => {
                eprintln!("{}, {column}: {error}", case.name);
                Cell::Failed
            }
        };
        let own = |column, transport| {
            if !case.transports.contains(&transport) || (self.is_quick && transport != case.transports[0]) {
                return Cell::Blank;
            }
            cell(column, case.measure(&self.own, transport, &self.workspace))
        };
        let (socket, other) = (own("WebSocket", case.transports[0]), self.other.as_ref().filter(|_| case.is_compared));
        let cells = Cells {
            socket,
            other: other
                .map_or(Cell::Blank, |other| cell("other", case.measure(other, case.transports[0], &self.workspace))),
            ripgrep: (case.ripgrep.as_ref().filter(|_| self.has_ripgrep)).map_or(Cell::Blank, |arguments| {
                cell("ripgrep", arguments(&self.workspace).and_then(|arguments| self.measure_ripgrep(&arguments)))
            }),
            stdio: own("stdio", Transport::Stdio),
            mcp: own("mcp", Transport::Mcp),
        };
        self.failures +=
            [cells.socket, cells.stdio, cells.mcp].iter().filter(|cell| matches!(cell, Cell::Failed)).count();
        cells
    }

    /// Times ripgrep, including process start, with the runtime's default number of search threads.
    fn measure_ripgrep(&self, arguments: &[String]) -> Result<f64> {
        let threads = std::thread::available_parallelism()?.get().clamp(2, 8).to_string();
        let mut command = Command::new("rg");
        command.args(["--no-config", "--no-ignore", "--ignore-case", "--line-number", "--threads", &threads]);
        command.args(arguments).current_dir(self.workspace.path("")).stdin(Stdio::null());
        case::measure_median(|| {
            let (started_at, output) = (Instant::now(), command.output()?);
            ensure!(matches!(output.status.code(), Some(0 | 1)), "{:.300}", String::from_utf8_lossy(&output.stderr));
            Ok(to_milliseconds(started_at.elapsed()))
        })
    }
}
