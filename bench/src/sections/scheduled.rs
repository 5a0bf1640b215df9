//! What messages cost while they wait for `retry_at`.

use std::path::Path;
use std::thread;
use std::time::{Instant, SystemTime};

use anyhow::{Result, ensure};
use diskq::{Options, Queue};

use super::load::{self, HOUR, NAME, SIZE};
use super::{Case, Env, Section, paired};
use crate::contestants::drain;
use crate::contestants::flushed;
use crate::machine;
use crate::messages::{Check, Source};
use crate::report::{MIB, Target, Unit};
use crate::work::rate;

pub const SECTION: Section = Section {
    method: |env| {
        Ok(format!(
            "Scheduled retries. {} messages of {SIZE} B wait for a retry_at an hour away, while \
             others are put and got behind them.",
            scheduled(env)
        ))
    },
    cases: &[Case::new("scheduled-rates", rates), Case::new("scheduled-footprint", footprint)],
};

fn scheduled(env: &Env) -> u64 {
    env.pick(500, 100_000)
}

struct Rates {
    put: f64,
    get: f64,
}

fn rates(env: &Env) -> Result<Vec<Target>> {
    let pairs = paired::run(env, 3, |dir, has_scheduled| {
        let waiting = if has_scheduled { scheduled(env) } else { 0 };
        let queue = schedule(dir, flushed(), waiting)?;
        let rates = flow(&queue, env.pick(1000, 1_500_000))?;
        read_back(queue, dir, waiting).map(|()| rates)
    })?;
    let of = "the rate with none scheduled";
    Ok(vec![
        paired::at_least("put", 0.8, of, &pairs, |rates| rates.put),
        paired::at_least("get and ack", 0.8, of, &pairs, |rates| rates.get),
    ])
}

fn footprint(env: &Env) -> Result<Vec<Target>> {
    let interval = env.millis(20, 1000);
    let queue = schedule(&env.dir, flushed().sync_interval(interval), scheduled(env))?;
    flow(&queue, env.pick(500, 200_000))?;
    queue.sync()?;
    // One more checkpoint may follow the last change, to bring the other metadata slot up to date.
    thread::sleep(interval * 2);
    let before = machine::written_bytes()?;
    thread::sleep(interval * 3);
    let (written, peak) = (machine::written_bytes()? - before, machine::peak_resident_bytes()?);
    read_back(queue, &env.dir, scheduled(env))?;
    let idle = "written by the idle queue in three sync intervals";
    Ok(vec![
        Target::at_most("peak memory".into(), "", 32.0 * MIB, peak, Unit::Bytes),
        Target::at_most(idle.into(), "", 0.0, written, Unit::Bytes),
    ])
}

fn schedule(dir: &Path, options: Options, messages: u64) -> Result<Queue> {
    let queue = options.open(dir, NAME)?;
    load::put_each(&queue, &mut Source::new(0, SIZE, 1), messages)?;
    let (mut check, mut random) = (Check::full(SIZE, 1), fastrand::Rng::with_seed(1));
    for _ in 0..messages {
        // Due times differ, as they do with jitter, so that they cannot be stored as one.
        let due = SystemTime::now() + HOUR.mul_f64(1.0 + random.f64());
        load::take(&queue, &mut check)?.retry_at(due);
    }
    queue.sync()?;
    Ok(queue)
}

/// Each rate includes a final sync, so even a short run pays for storing what is scheduled.
fn flow(queue: &Queue, messages: u64) -> Result<Rates> {
    let (mut source, start) = (Source::new(0, SIZE, 1), Instant::now());
    load::put_each(queue, &mut source, messages)?;
    queue.sync()?;
    let put = rate(messages, start);

    let (mut check, start) = (Check::cheap(SIZE), Instant::now());
    drain(queue, &mut check)?;
    queue.sync()?;
    let get = rate(messages, start);
    check.finish(messages).map(|()| Rates { put, get })
}

/// The scheduled messages are not due, so they are read from the files.
fn read_back(queue: Queue, dir: &Path, messages: u64) -> Result<()> {
    let scheduled = queue.stats().scheduled;
    ensure!(scheduled == messages, "{messages} messages should be scheduled, but {scheduled} are");
    queue.close()?;
    let mut check = Check::full(SIZE, 1);
    let snapshot = diskq::inspect::snapshot(dir, NAME)?;
    snapshot.messages().try_for_each(|message| check.message(&message?))?;
    check.finish(messages)
}
