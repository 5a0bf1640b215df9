//! What one consumer's dead letters cost it, and the other consumer of its queue.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use diskq::Consumer;

use super::load::{self, NAME, SIZE};
use super::{Case, Env, Section, paired};
use crate::contestants::flushed;
use crate::machine;
use crate::messages::{Check, Source};
use crate::report::{Summary, Target};
use crate::work::rate;

pub const SECTION: Section = Section {
    method: |_| {
        Ok(format!(
            "Dead letters. Two consumers get and ack a backlog of {SIZE} B messages in turn, and \
             the second may have a dead-letter queue. Write calls are those of the getting thread."
        ))
    },
    cases: &[Case::new("dead-letters", run)],
};

const BATCH: usize = 100;

#[derive(Clone, Copy)]
struct Gets {
    rate: f64,
    write_calls: f64,
}

/// The gets of the consumer that never has dead letters, and of the one that may.
struct Sample {
    plain: Gets,
    guarded: Gets,
}

fn run(env: &Env) -> Result<Vec<Target>> {
    let batches = env.pick(5, 10_000);
    let pairs =
        paired::run(env, 5, |dir, has_dead_letters| measure(dir, batches, has_dead_letters))?;
    let of = "the rate in a queue with no dead letters";
    let median = |figure: fn(&Sample) -> f64| {
        Summary::of(pairs.iter().map(|pair| figure(&pair.with)).collect()).median
    };
    let calls = median(|sample| sample.plain.write_calls);
    Ok(vec![
        paired::at_least("get and ack, with dead letters", 0.3, of, &pairs, |it| it.guarded.rate),
        paired::at_least(
            "get and ack, by the consumer without dead letters",
            0.95,
            of,
            &pairs,
            |sample| sample.plain.rate,
        ),
        Target {
            work: format!("write calls in {} gets, by that consumer", batches * BATCH as u64),
            goal: "none".into(),
            measured: format!(
                "{calls}; the consumer with dead letters makes {}",
                median(|sample| sample.guarded.write_calls)
            ),
            is_met: calls == 0.0,
        },
    ])
}

fn measure(dir: &Path, batches: u64, has_dead_letters: bool) -> Result<Sample> {
    let queue = flushed().consumers(["plain", "guarded"]).open(dir, NAME)?;
    let (guarded, dead) = (queue.consumer("guarded")?, flushed().open(dir, "dead")?);
    if has_dead_letters {
        guarded.dead_letters(&dead, 5)?;
    }
    load::put_batches(&queue, SIZE, BATCH, batches)?;
    queue.sync()?;
    let messages = batches * BATCH as u64;
    let plain = time_gets(&queue.consumer("plain")?, messages)?;
    let sample = Sample { plain, guarded: time_gets(&guarded, messages)? };

    if has_dead_letters {
        // This shows that the dead-letter queue was in use.
        queue.put(Source::new(0, SIZE, 1).next())?;
        guarded.get()?.reject()?;
        let letter = dead.get_timeout(Duration::from_secs(30))?;
        Check::full(SIZE, 1).message(&letter.context("a rejected message was not moved")?)?;
    }
    queue.close()?;
    dead.close()?;
    Ok(sample)
}

fn time_gets(consumer: &Consumer, messages: u64) -> Result<Gets> {
    let (before, start) = (machine::thread_write_calls()?, Instant::now());
    load::drain_consumer(consumer, messages)?;
    Ok(Gets { rate: rate(messages, start), write_calls: machine::thread_write_calls()? - before })
}
