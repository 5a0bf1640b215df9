//! Samples in, Markdown tables out.

use crate::contestants::Contestant;
use crate::rows::Row;
use crate::work::{LATENCIES, Work};

pub const MIB: f64 = (1 << 20) as f64;

/// A row's figures: for each contestant that ran, what each round returned.
pub struct Results {
    pub row: &'static Row,
    pub samples: Vec<(Contestant, Vec<Vec<f64>>)>,
}

impl Results {
    pub fn is_rate(&self) -> bool {
        !matches!(self.row.work, Work::Paced { .. })
    }

    pub fn rates(&self) -> impl Iterator<Item = (Contestant, Summary)> {
        self.samples.iter().map(|(contestant, rounds)| (*contestant, column(rounds, 0)))
    }

    /// diskq's rate over `other`'s, round by round: a drift in the machine's speed cancels out.
    fn ratio(&self, other: Contestant) -> Option<Summary> {
        let (_, ours) = self.samples.first()?;
        let (_, theirs) = self.samples.iter().find(|(contestant, _)| *contestant == other)?;
        Some(Summary::of(ours.iter().zip(theirs).map(|(a, b)| a[0] / b[0]).collect()))
    }
}

fn column(rounds: &[Vec<f64>], index: usize) -> Summary {
    Summary::of(rounds.iter().map(|figures| figures[index]).collect())
}

#[derive(Clone, Copy)]
pub struct Summary {
    pub min: f64,
    pub median: f64,
    pub max: f64,
}

impl Summary {
    /// There must be at least one value.
    pub fn of(mut values: Vec<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
        Self { min: values[0], median, max: values[last] }
    }

    pub fn show(self, unit: Unit) -> String {
        let [min, median, max] = [self.min, self.median, self.max].map(|value| unit.show(value));
        if min == max { median } else { format!("{median} ({min} to {max})") }
    }
}

#[derive(Clone, Copy)]
pub enum Unit {
    Rate,
    Time,
    Bytes,
    Ratio,
}

impl Unit {
    /// To three digits.
    pub fn show(self, value: f64) -> String {
        let (mut value, step, names): (_, _, &[_]) = match self {
            Self::Rate => (value, 1000.0, &["/s", "k/s", "M/s"]),
            Self::Time => (value * 1e6, 1000.0, &["µs", "ms", "s"]),
            Self::Bytes => (value, 1024.0, &["B", "KiB", "MiB", "GiB"]),
            Self::Ratio => (value, 1.0, &["×"]),
        };
        let mut name = 0;
        while value >= step && name + 1 < names.len() {
            (value, name) = (value / step, name + 1);
        }
        let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
        format!("{value:.decimals$} {}", names[name])
    }
}

pub struct Target {
    pub work: String,
    pub goal: String,
    pub measured: String,
    pub is_met: bool,
}

impl Target {
    pub fn at_most(work: String, why: &str, bound: f64, measured: f64, unit: Unit) -> Self {
        let goal = format!("at most {}{why}", unit.show(bound));
        Self { work, goal, measured: unit.show(measured), is_met: measured <= bound }
    }

    pub fn at_least(work: String, why: &str, bound: f64, measured: f64, unit: Unit) -> Self {
        let goal = format!("at least {}{why}", unit.show(bound));
        Self { work, goal, measured: unit.show(measured), is_met: measured >= bound }
    }

    /// A measurement that has no goal, and so gets no verdict.
    pub fn figure(work: String, measured: String) -> Self {
        Self { work, goal: String::new(), measured, is_met: false }
    }

    /// Adds the figures that the measured one comes from.
    pub fn with_detail(self, detail: String) -> Self {
        Self { measured: format!("{}: {detail}", self.measured), ..self }
    }
}

pub fn header(titles: &[&str]) {
    println!();
    line(titles);
    println!("|{}", "---|".repeat(titles.len()));
}

pub fn line(cells: &[&str]) {
    println!("| {} |", cells.join(" | "));
}

/// Prints the table of the rows that are rates, and returns their targets.
pub fn rates(all: &[Results]) -> Vec<Target> {
    let mut targets = Vec::new();
    for (index, results) in all.iter().filter(|results| results.is_rate()).enumerate() {
        if index == 0 {
            header(&["Work", "Contestant", "Messages", "Spread", "diskq ÷ this"]);
        }
        let Row { title, contestants, .. } = *results.row;
        for (contestant, rate) in results.rates() {
            let (title, ratio) = match contestant == contestants[0] {
                true => (title, None),
                false => ("", results.ratio(contestant)),
            };
            let ratio = ratio.map(|ratio| ratio.show(Unit::Ratio)).unwrap_or_default();
            let spread = format!("{:.0} %", (rate.max - rate.min) / rate.median * 100.0);
            line(&[title, contestant.name(), &Unit::Rate.show(rate.median), &spread, &ratio]);
        }
        targets.extend(results.row.targets.iter().filter_map(|&(factor, other)| {
            let ratio = results.ratio(other)?;
            Some(Target {
                work: title.into(),
                goal: format!("{factor} × {}", other.name()),
                measured: ratio.show(Unit::Ratio),
                is_met: ratio.median >= factor,
            })
        }));
    }
    targets
}

/// Prints the table of a row of latencies, and returns its target.
pub fn latencies(results: &Results) -> Target {
    let title = results.row.title;
    header(&[&[title][..], &LATENCIES].concat());
    for (contestant, rounds) in &results.samples {
        let cells = (0..LATENCIES.len()).map(|index| column(rounds, index).show(Unit::Time));
        line(&[contestant.name(), &cells.collect::<Vec<_>>().join(" | ")]);
    }
    let (_, ours) = &results.samples[0];
    let tail = Summary::of(ours.iter().map(|figures| figures[2] / figures[0]).collect());
    Target::at_most(format!("{title}: p99.9"), " the median", 10.0, tail.median, Unit::Ratio)
}

pub fn targets(targets: &[Target]) {
    if !targets.is_empty() {
        header(&["Work", "Target", "Measured", "Met"]);
    }
    for Target { work, goal, measured, is_met } in targets {
        let verdict = if *is_met { "yes" } else { "**no**" };
        line(&[work, goal, measured, if goal.is_empty() { "" } else { verdict }]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rows::ROWS;

    #[test]
    fn a_target_is_judged_by_the_median_of_the_ratios_of_the_rounds() {
        let rounds = |rates: [f64; 3]| rates.map(|rate| vec![rate]).to_vec();
        let samples = vec![
            (Contestant::Diskq, rounds([82.0, 410.0, 200.0])),
            (Contestant::Bare, rounds([100.0, 500.0, 400.0])),
            (Contestant::Yaque, rounds([100.0, 500.0, 100.0])),
        ];
        const ROW: Row =
            Row { targets: &[(0.8, Contestant::Bare), (0.85, Contestant::Yaque)], ..ROWS[0] };
        let targets = rates(&[Results { row: &ROW, samples }]);
        let verdicts: Vec<_> = targets.iter().map(|t| (&*t.goal, &*t.measured, t.is_met)).collect();
        let expected = [
            ("0.8 × bare calls", "0.82 × (0.50 × to 0.82 ×)", true),
            ("0.85 × yaque", "0.82 × (0.82 × to 2.00 ×)", false),
        ];
        assert_eq!(verdicts, expected);
    }
}
