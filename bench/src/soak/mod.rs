//! The soak test: random requests over a failing connection, checked against a model. One thread per runtime.

mod clients;
mod driver;
mod file_model;
mod proxy;
mod requests;
mod resource_usage;
mod send_log;
mod sessions;
mod transcript;
mod workspace;

use std::thread;
use std::time::Duration;

use fastrand::Rng;

use self::driver::Driver;
use crate::environment::resolve_program_path;
use crate::{Result, ensure};

#[derive(clap::Args)]
pub struct Options {
    /// The runtime binary
    binary: String,
    /// Duration of fault injection
    #[arg(long, default_value_t = 10)]
    seconds: u32,
    /// Seeds the requests and the faults, but not their timing
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Number of concurrent runtimes. Each waits about 2 s before it reconnects
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..))]
    runtimes: u8,
    /// Flags for the runtime, such as `--sandbox text`
    #[arg(last = true)]
    flags: Vec<String>,
}

struct SoakStats {
    requests: usize,
    reconnects: usize,
    lost: usize,
    retransmissions: usize,
    kills: usize,
    gaps: usize,
}

pub fn run(options: &Options) -> Result {
    let (program, mut rng) = ([resolve_program_path(&options.binary)?], Rng::with_seed(options.seed));
    let soak = |number: u8, rng: Rng| {
        let driver = Driver::start(format!("runtime {number}"), &program, &options.flags, rng);
        let stats = driver.and_then(|driver| driver.run(Duration::from_secs(options.seconds.into())));
        stats.map_err(|violation| eprintln!("{violation}")).ok()
    };
    let all_stats: Vec<_> = thread::scope(|scope| {
        let seeded = (1..=options.runtimes).map(|number| (number, Rng::with_seed(rng.u64(..))));
        let threads: Vec<_> = seeded.map(|(number, rng)| scope.spawn(move || soak(number, rng))).collect();
        threads.into_iter().filter_map(|thread| thread.join().ok()?).collect()
    });
    let failed = usize::from(options.runtimes) - all_stats.len();
    ensure!(failed == 0, "{failed} of {} runtimes failed the soak with seed {}", options.runtimes, options.seed);
    let sum = |field: fn(&SoakStats) -> usize| all_stats.iter().map(field).sum::<usize>();
    println!(
        "No violation in {} requests and {} reconnects.",
        sum(|stats| stats.requests),
        sum(|stats| stats.reconnects)
    );
    println!(
        "{} requests were lost in transit, {} responses were retransmitted, {} gaps in output were reported, {} shells were killed.",
        sum(|stats| stats.lost),
        sum(|stats| stats.retransmissions),
        sum(|stats| stats.gaps),
        sum(|stats| stats.kills)
    );
    let duration = Duration::from_secs(options.seconds.into());
    let dropped_count = clients::soak_daemon(&program, &options.flags, duration, options.seed)?;
    println!("No output was lost with {dropped_count} dropped MCP clients.");
    Ok(())
}
