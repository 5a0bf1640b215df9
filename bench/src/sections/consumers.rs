//! Several consumers on one log.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use diskq::{Queue, Seek};

use super::load::{self, HOUR, NAME, SIZE};
use super::{Case, Env, Section, paired};
use crate::contestants::flushed;
use crate::machine;
use crate::messages::{Check, Source};
use crate::report::{MIB, Target, Unit};
use crate::threads::Threads;
use crate::work::rate;

pub const SECTION: Section = Section {
    method: |_| {
        Ok(format!(
            "Named consumers. Each has a thread, and gets and acks a backlog of single puts of \
             {SIZE} B from the page cache."
        ))
    },
    cases: &[
        Case::new("consumers-rate", total_rate),
        Case::new("consumers-footprint", footprint),
        Case::new("consumers-seek", seek),
    ],
};

const CONSUMERS: usize = 8;

fn total_rate(env: &Env) -> Result<Vec<Target>> {
    let messages = env.pick(500, 500_000);
    let pairs = paired::run(env, 3, |dir, has_many| {
        drain(&fill(dir, if has_many { CONSUMERS } else { 1 }, messages)?, messages)
    })?;
    let work = format!("get and ack, {CONSUMERS} consumers together");
    Ok(vec![paired::at_least(&work, 1.0, "one consumer alone", &pairs, |&rate| rate)])
}

fn footprint(env: &Env) -> Result<Vec<Target>> {
    let [short, long] = env.pick([200, 2000], [100_000, 1_000_000]);
    let disk_bytes = |consumers, messages| {
        machine::with_scratch(&env.dir, |dir| {
            let queue = fill(dir, consumers, messages)?;
            let bytes = diskq::inspect::snapshot(dir, NAME)?.disk_bytes;
            drain(&queue, messages)?;
            Ok(bytes as f64)
        })
    };
    // A peak never falls, so the short backlog goes first.
    let (one, many) = (disk_bytes(1, short)?, disk_bytes(CONSUMERS, short)?);
    let short_peak = machine::peak_resident_bytes()?;
    disk_bytes(CONSUMERS, long)?;
    let long_peak = machine::peak_resident_bytes()?;

    let stored = format!("disk use of {short} messages, with {CONSUMERS} consumers");
    let memory = format!("peak memory, with {CONSUMERS} consumers and {long} messages");
    let as_short = format!(": as with {short} messages, and 4 MiB");
    Ok(vec![
        Target::at_most(stored, ": as with one, and 1 MiB", one + MIB, many, Unit::Bytes),
        Target::at_most(memory, &as_short, short_peak + 4.0 * MIB, long_peak, Unit::Bytes),
    ])
}

fn seek(env: &Env) -> Result<Vec<Target>> {
    let (segment_bytes, messages) = env.pick((64 << 10, 2000), (8 << 20, 300_000));
    let options = flushed().segment_bytes(segment_bytes).retain_acked(HOUR);
    let queue = options.open(&env.dir, NAME)?;
    load::put_each(&queue, &mut Source::new(0, SIZE, 1), messages)?;
    let (consumer, mut check) = (queue.consumer("default")?, Check::full(SIZE, 1));
    let mut put = Vec::new();
    for _ in 0..messages {
        let message = load::take(&queue, &mut check)?;
        put.push((message.id(), message.enqueued_at()));
        message.ack()?;
    }

    let (mut random, mut most_read) = (fastrand::Rng::with_seed(1), 0.0);
    for _ in 0..env.pick(2, 20) {
        let place = random.usize(..put.len());
        let (id, time) = put[place];
        let first_at_time = put.iter().position(|&(_, other)| other >= time).unwrap_or(place);
        for (to, place) in [(Seek::Id(id), place), (Seek::Time(time), first_at_time)] {
            let before = machine::read_bytes()?;
            let depth = consumer.reset_to(to)?.depth;
            let message = consumer.try_get()?.context("no message came after a seek")?;
            most_read = (machine::read_bytes()? - before).max(most_read);
            let mut check = Check::full(SIZE, 1);
            check.skip(place as u64);
            check.message(&message)?;
            let is_right = message.id() == put[place].0 && depth == messages - place as u64;
            ensure!(
                is_right,
                "a seek to message {place} gave id {} and depth {depth}",
                message.id()
            );
            message.ack()?;
        }
    }
    queue.close()?;
    // The get counts too, in case a seek leaves its search to it.
    let work = "the most read by a seek to an id or a time, and the get after it".into();
    let (why, bound) =
        (": one segment, and the get's read-ahead", segment_bytes as f64 + MIB / 2.0);
    Ok(vec![Target::at_most(work, why, bound, most_read, Unit::Bytes)])
}

fn fill(dir: &Path, consumers: usize, messages: u64) -> Result<Queue> {
    let names = (0..consumers).map(|number| format!("sink-{number}"));
    let queue = flushed().consumers(names).open(dir, NAME)?;
    load::put_each(&queue, &mut Source::new(0, SIZE, 1), messages)?;
    queue.sync()?;
    Ok(queue)
}

/// Drains all consumers at once, closes the queue, and returns their total rate.
fn drain(queue: &Queue, messages: u64) -> Result<f64> {
    let (names, shared, start) = (queue.consumers(), queue.clone(), Instant::now());
    let counts = Threads::spawn(names.len(), move |number| {
        load::drain_consumer(&shared.consumer(&names[number])?, messages).map(|()| messages)
    });
    let rate = rate(counts.join()?.iter().sum(), start);
    queue.close()?;
    Ok(rate)
}
