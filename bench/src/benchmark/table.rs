//! Prints the results as a Markdown table, one row at a time.

use std::collections::HashMap;

use super::case::{BenchmarkCase, Goal};

#[derive(Clone, Copy, Default)]
pub enum Cell {
    #[default]
    Blank,
    Failed,
    Value(f64),
}

#[derive(Default)]
pub struct Cells {
    pub socket: Cell,
    pub stdio: Cell,
    pub mcp: Cell,
    pub other: Cell,
    pub ripgrep: Cell,
}

impl Cell {
    pub fn value(self) -> Option<f64> {
        if let Self::Value(value) = self { Some(value) } else { None }
    }
}

impl Cells {
    pub fn ratio(&self) -> Option<f64> {
        Some(self.other.value()? / self.socket.value()?)
    }
}

pub struct Table {
    is_compared: bool,
    /// The WebSocket result of each case, by name.
    values: HashMap<String, Cell>,
    pub met: usize,
    pub missed: usize,
}

/// Formats `value` with three significant digits and at most three decimals.
pub fn format_rounded(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().take_while(|&&bound| value < bound && value != 0.0).count();
    format!("{value:.decimals$}")
}

impl Table {
    /// Prints the heading.
    pub fn start(other: Option<&str>) -> Self {
        let (heading, rule) = other.map_or_default(|name| (format!(" {name} | ratio |"), " --: | --: |"));
        println!("| work | WebSocket | stdio | mcp |{heading} ripgrep | goal | met |");
        println!("| --- | --: | --: | --: |{rule} --: | --- | --- |");
        Self { is_compared: other.is_some(), values: HashMap::new(), met: 0, missed: 0 }
    }

    pub fn add(&mut self, case: &BenchmarkCase, cells: &Cells) {
        let with_unit = |value: String| format!("{value} {}", case.unit).trim().to_owned();
        let format_cell = |cell| match cell {
            Cell::Blank => String::new(),
            Cell::Failed => "failed".into(),
            Cell::Value(value) => with_unit(format_rounded(value)),
        };
        let mut line =
            vec![case.name.clone(), format_cell(cells.socket), format_cell(cells.stdio), format_cell(cells.mcp)];
        if self.is_compared {
            line.extend([format_cell(cells.other), cells.ratio().map_or_default(|ratio| format_rounded(ratio) + "×")]);
        }
        let own = cells.socket.value();
        let (goal, is_met) = match &case.goal {
            None => (String::new(), None),
            &Some(Goal::Under(limit)) => {
                (format!("under {}", with_unit(limit.to_string())), own.map(|own| own < limit))
            }
            Some(Goal::Zero) => ("none".into(), own.map(|own| own == 0.0)),
            Some(Goal::Ripgrep) => {
                ("ripgrep's".into(), own.zip(cells.ripgrep.value()).map(|(own, ripgrep)| own <= ripgrep))
            }
            Some(Goal::MaxRatio(limit, base)) => {
                let growth = self.values.get(base).and_then(|base| Some(own? / base.value()?));
                let prefix = growth.map_or_default(|growth| format!("{growth:.1}× the smaller, "));
                (format!("{prefix}at most {limit}×"), growth.map(|growth| growth <= *limit))
            }
        };
        self.met += usize::from(is_met == Some(true));
        self.missed += usize::from(is_met == Some(false));
        line.extend([
            format_cell(cells.ripgrep),
            goal,
            is_met.map_or("", |is_met| if is_met { "yes" } else { "**no**" }).into(),
        ]);
        println!("| {} |", line.join(" | "));
        self.values.insert(case.name.clone(), cells.socket);
    }
}
