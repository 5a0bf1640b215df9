//! Costs that must not grow with the number of waiters, retries, segments or queues.

mod fairness;
mod listing;
mod queues;
mod retries;
mod segments;
mod wakeups;

use super::{Case, Section, TMPFS};
use crate::report::{Target, Unit};

pub const SECTION: Section = Section {
    method: |_| {
        Ok(format!(
            "Costs at scale. Processor time, threads and bytes read are the counts of a process \
             that runs one case alone. A slow disk is a simulated one. Where an fsync would hide \
             the cost, a full run keeps its files in {TMPFS}."
        ))
    },
    cases: &[
        Case::new("costs-getters", wakeups::getters),
        Case::new("costs-putters", wakeups::putters).on_tmpfs(),
        Case::new("costs-arrival-order", fairness::arrival_order),
        Case::new("slow-disk-starvation", fairness::starvation),
        Case::new("costs-redelivery", retries::in_order),
        Case::new("costs-random-retries", retries::at_random),
        Case::new("costs-segments", segments::run).on_tmpfs(),
        Case::new("costs-clear", retries::clear).on_tmpfs(),
        Case::new("costs-stat", listing::run).on_tmpfs(),
        Case::new("costs-threads", queues::threads),
        Case::new("slow-disk-neighbours", queues::slow_neighbours),
        Case::new("costs-channel", fairness::channel).on_tmpfs(),
    ],
};

/// The second of two times, in seconds, should be at most `bound` times the first.
fn within(work: String, bound: f64, [first, second]: [f64; 2]) -> Target {
    let detail = format!("{} and {}", Unit::Time.show(first), Unit::Time.show(second));
    Target::at_most(work, "", bound, second / first, Unit::Ratio).with_detail(detail)
}

/// The time should grow as the size does. Half as much again allows for caches and noise.
fn linear(work: String, [small, large]: [u64; 2], times: [f64; 2]) -> Target {
    let target = within(work, 1.5 * large as f64 / small as f64, times);
    Target { goal: format!("linear: {}", target.goal), ..target }
}
