//! Compares a rate with a feature against the same rate without it.

use std::path::Path;

use anyhow::Result;

use super::Env;
use crate::machine;
use crate::report::{Summary, Target, Unit};

/// What one round measured.
pub struct Pair<T> {
    without: T,
    pub with: T,
}

/// Calls `measure` without and with the feature in each round. Each takes its turn at going first.
pub fn run<T>(
    env: &Env,
    rounds: usize,
    measure: impl Fn(&Path, bool) -> Result<T>,
) -> Result<Vec<Pair<T>>> {
    let sample = |has_feature| machine::with_scratch(&env.dir, |dir| measure(dir, has_feature));
    let round = |number: usize| match number % 2 {
        0 => Ok(Pair { without: sample(false)?, with: sample(true)? }),
        _ => Ok(Pair { with: sample(true)?, without: sample(false)? }),
    };
    (0..env.pick(1, rounds)).map(round).collect()
}

/// Judges the median of the ratios of the rounds.
pub fn at_least<T>(
    work: &str,
    bound: f64,
    of: &str,
    pairs: &[Pair<T>],
    rate: impl Fn(&T) -> f64,
) -> Target {
    let summary =
        |figure: &dyn Fn(&Pair<T>) -> f64| Summary::of(pairs.iter().map(figure).collect());
    let ratio = summary(&|pair| rate(&pair.with) / rate(&pair.without));
    let with = Unit::Rate.show(summary(&|pair| rate(&pair.with)).median);
    let without = Unit::Rate.show(summary(&|pair| rate(&pair.without)).median);
    Target {
        work: work.into(),
        goal: format!("at least {bound} × {of}"),
        measured: format!("{}: {with} against {without}", ratio.show(Unit::Ratio)),
        is_met: ratio.median >= bound,
    }
}
