//! A benchmark case, which is one row of the table: its workload, sampling and goal.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::cases::read_memory_mb;
use super::client::{RuntimeClient, RuntimeCommand, Transport};
use super::workspace::Workspace;
use crate::{Result, ensure};

/// The maximum time ratio for ten times the input size that counts as linear growth.
const MAX_GROWTH_AT_10X: f64 = 12.0;

type Measure = Box<dyn Fn(&mut RuntimeClient, &Workspace) -> Result<f64>>;
type Arguments = Box<dyn Fn(&Workspace) -> Result<Vec<String>>>;

pub struct BenchmarkCase {
    pub name: String,
    pub unit: &'static str,
    pub measure: Measure,
    /// The first is a WebSocket transport. Goals and ratios apply to it.
    pub transports: Vec<Transport>,
    pub sampling: Sampling,
    pub ripgrep: Option<Arguments>,
    pub goal: Option<Goal>,
    pub is_quick: bool,
    pub is_compared: bool,
    pub headline: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sampling {
    /// All samples in one runtime, after one warm-up iteration.
    Warm,
    /// Each sample in a new runtime.
    Cold,
    Single,
}

pub enum Goal {
    Under(f64),
    Zero,
    Ripgrep,
    /// At most this multiple of the named case's result.
    MaxRatio(f64, String),
}

/// A request to time, and the check that it succeeded.
pub struct BenchmarkRequest {
    pub fields: Value,
    pub request_count: usize,
    pub expected: ExpectedResult,
}

pub enum ExpectedResult {
    Success,
    ResponseContains(String),
    /// A path, and a substring that the file must contain afterwards.
    FileContains(String, String),
    PathAbsent(String),
}

pub fn single_request(fields: Value, expected: ExpectedResult) -> Result<BenchmarkRequest> {
    Ok(BenchmarkRequest { fields, request_count: 1, expected })
}

pub fn expect_text(substring: impl Into<String>) -> ExpectedResult {
    ExpectedResult::ResponseContains(substring.into())
}

/// Formats 13000 as "13,000".
pub fn format_thousands(number: usize) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", format_thousands(number / 1000), number % 1000) }
}

impl BenchmarkCase {
    pub fn new(
        name: impl Into<String>,
        measure: impl Fn(&mut RuntimeClient, &Workspace) -> Result<f64> + 'static,
    ) -> Self {
        Self {
            name: name.into(),
            unit: "ms",
            measure: Box::new(measure),
            transports: vec![Transport::WebSocket, Transport::Stdio, Transport::Mcp],
            sampling: Sampling::Warm,
            ripgrep: None,
            goal: None,
            is_quick: false,
            is_compared: true,
            headline: None,
        }
    }

    /// Times a request of this type.
    pub fn request(
        kind: &'static str,
        description: &str,
        prepare: impl Fn(&Workspace) -> Result<BenchmarkRequest> + 'static,
    ) -> Self {
        Self::new(format!("`{kind}`, {description}"), move |client, workspace| {
            let BenchmarkRequest { fields, request_count, expected } = prepare(workspace)?;
            let (elapsed, response) = client.time_requests(kind, &fields, request_count)?;
            let is_expected = match expected {
                ExpectedResult::Success => true,
                ExpectedResult::ResponseContains(substring) => response.contains(&substring),
                ExpectedResult::FileContains(path, substring) => {
                    std::fs::read_to_string(workspace.path(&path))?.contains(&substring)
                }
                ExpectedResult::PathAbsent(path) => !workspace.path(&path).exists(),
            };
            ensure!(is_expected, "unexpected result: {:.300}", response.trim());
            Ok(elapsed)
        })
    }

    /// Returns a case at `base_size`, and one at ten times that size with a linear growth goal.
    pub fn at_1x_and_10x(base_size: usize, case: impl Fn(usize) -> Self) -> [Self; 2] {
        let small = case(base_size).in_quick_run();
        let large = case(base_size * 10).with_goal(Goal::MaxRatio(MAX_GROWTH_AT_10X, small.name.clone()));
        [small, large]
    }

    pub fn with_linear_growth_goal(self, small_case: &Self) -> Self {
        self.with_goal(Goal::MaxRatio(MAX_GROWTH_AT_10X, small_case.name.clone()))
    }

    pub fn with_transports(self, transports: &[Transport]) -> Self {
        Self { transports: transports.into(), ..self }
    }

    pub fn without_mcp(self) -> Self {
        self.with_transports(&[Transport::WebSocket, Transport::Stdio])
    }

    pub fn with_unit(self, unit: &'static str) -> Self {
        Self { unit, ..self }
    }

    pub fn with_sampling(self, sampling: Sampling) -> Self {
        Self { sampling, ..self }
    }

    pub fn with_goal(self, goal: Goal) -> Self {
        Self { goal: Some(goal), ..self }
    }

    pub fn in_quick_run(self) -> Self {
        Self { is_quick: true, ..self }
    }

    /// Excludes the other runtime, which might take minutes.
    pub fn without_comparison(self) -> Self {
        Self { is_compared: false, ..self }
    }

    /// Includes the case in the chart, under `label`.
    pub fn with_headline(self, label: &'static str) -> Self {
        Self { headline: Some(label), ..self.in_quick_run() }
    }

    /// Runs the workload once in a new runtime, and measures that runtime's peak resident memory.
    pub fn into_memory_case(self) -> Self {
        let run_workload = self.measure;
        let measure: Measure = Box::new(move |client, workspace| {
            run_workload(client, workspace)?;
            read_memory_mb(client, "VmHWM")
        });
        Self { unit: "MB", measure, sampling: Sampling::Single, ripgrep: None, goal: None, ..self }
    }

    pub fn measure(&self, runtime: &RuntimeCommand, transport: Transport, workspace: &Workspace) -> Result<f64> {
        let start = || RuntimeClient::start(runtime, transport, &workspace.path(""));
        match self.sampling {
            Sampling::Single => (self.measure)(&mut start()?, workspace),
            Sampling::Cold => measure_median(|| (self.measure)(&mut start()?, workspace)),
            Sampling::Warm => {
                let mut client = start()?;
                (self.measure)(&mut client, workspace)?;
                measure_median(|| (self.measure)(&mut client, workspace))
            }
        }
    }
}

/// Returns the median of at least five samples, or of as many as start within 500 ms.
pub fn measure_median(mut take_sample: impl FnMut() -> Result<f64>) -> Result<f64> {
    // The first sample may create the case's files, so it does not count against the time budget.
    let first = take_sample()?;
    let (mut values, started_at) = (vec![first], Instant::now());
    let budget = |sample_count| Duration::from_millis(if sample_count < 5 { 500 } else { 60 });
    while first < 500.0 && values.len() < 300 && started_at.elapsed() < budget(values.len()) {
        values.push(take_sample()?);
    }
    Ok(percentile(values, 50).unwrap_or(first))
}

pub fn percentile(mut values: Vec<f64>, percent: usize) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get((values.len() * percent).div_ceil(100).checked_sub(1)?).copied()
}
