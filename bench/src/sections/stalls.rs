//! Whether a `Flushed` put waits for a slow fsync.

use std::time::Duration;

use anyhow::Result;

use super::load::{self, Follower, timed};
use super::{Case, Env, Section};
use crate::contestants::flushed;
use crate::messages::{Check, Source};
use crate::report::{Target, Unit};

pub const SECTION: Section = Section {
    method: |env| {
        let Sizes { fsync, segment_bytes, time } = Sizes::of(env);
        Ok(format!(
            "Stalls. Flushed puts of {SIZE} B arrive at 4 MB/s for {time:?}, into segments of {}, \
             on a simulated disk where each fsync takes {fsync:?}. The first put is not counted. A \
             put counts as waiting if it takes more than a quarter of an fsync.",
            Unit::Bytes.show(segment_bytes as f64)
        ))
    },
    cases: &[
        Case::new("slow-disk-backlog", |env| run(env, false)),
        Case::new("slow-disk-consumer", |env| run(env, true)),
    ],
};

const SIZE: usize = 1000;
const GAP: Duration = Duration::from_micros(250);

struct Sizes {
    fsync: Duration,
    segment_bytes: u64,
    time: Duration,
}

impl Sizes {
    fn of(env: &Env) -> Self {
        let segment_bytes = env.pick(256 << 10, 8 << 20);
        Self { fsync: env.millis(8, 200), segment_bytes, time: env.millis(150, 10_000) }
    }
}

fn run(env: &Env, has_consumer: bool) -> Result<Vec<Target>> {
    let Sizes { fsync, segment_bytes, time } = Sizes::of(env);
    let queue = load::on_slow_disk(&flushed().segment_bytes(segment_bytes), fsync)?;
    let (mut source, puts) = (Source::new(0, SIZE, 1), time.div_duration_f64(GAP) as u64);
    let follower = Follower::start(&queue, Check::full(SIZE, 1), has_consumer);
    queue.put(source.next())?;
    let (elapsed, times) = timed(|| load::paced_puts(&queue, &mut source, GAP, puts))?;
    follower.finish(puts + 1)?;

    let threshold = fsync / 4;
    let longest = times.iter().max().map_or(0.0, Duration::as_secs_f64);
    let waits: Vec<_> = times.into_iter().filter(|&time| time > threshold).collect();
    let share = waits.iter().sum::<Duration>().div_duration_f64(elapsed);
    let with = if has_consumer { "with a consumer that keeps up" } else { "with no consumer" };
    Ok(vec![
        Target::at_most(
            format!("the longest put, {with}"),
            "",
            threshold.as_secs_f64(),
            longest,
            Unit::Time,
        ),
        Target {
            work: format!("the share of time spent waiting, {with}"),
            goal: "no put waits".into(),
            measured: format!("{:.1} %, in {} puts", share * 100.0, waits.len()),
            is_met: waits.is_empty(),
        },
    ])
}
