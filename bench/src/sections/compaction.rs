//! Compaction and compression, on log text.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use diskq::{Compression, Error, Options, Queue, WhenFull};

use super::load::{HOUR, NAME};
use super::log_text::LogText;
use super::{Case, Env, Section, paired};
use crate::contestants::flushed;
use crate::machine;
use crate::report::{MIB, Target, Unit};
use crate::threads::joined;
use crate::work::rate;

pub const SECTION: Section = Section {
    method: |env| {
        Ok(format!(
            "Compaction and compression. Each message is one line of log text, put alone. The \
             text is repeated as needed, and has {}.",
            LogText::load(env)?.describe()
        ))
    },
    cases: &[
        Case::new("compaction-capacity", |env| capacity(env, "compression", zstd(true))),
        Case::new("compaction-stuck", stuck),
        Case::new("compaction-put", put_rate),
        Case::new("compaction-drain", drain_rate),
        Case::new("compaction-memory", memory),
    ],
};

const COMPACTION_TIMEOUT: Duration = Duration::from_secs(45);

pub fn zstd(is_on: bool) -> Options {
    flushed().compression(if is_on { Compression::Zstd } else { Compression::None })
}

/// Compares the lines that fit under a cap with `options` against those that fit by default.
pub fn capacity(env: &Env, with: &str, options: Options) -> Result<Vec<Target>> {
    let (text, cap) = (LogText::load(env)?, env.pick(128 << 10, 16 << 20));
    let fill = |options: Options| {
        machine::with_scratch(&env.dir, |dir| {
            let queue = capped(options, cap).open(dir, NAME)?;
            let mut lines = 0;
            while try_put(&queue, text.line(lines))? {
                lines += 1;
            }
            text.read_back(&queue, lines)?;
            queue.close()?;
            Ok(lines)
        })
    };
    let (plain, packed) = (fill(flushed())?, fill(options)?);
    let work =
        format!("lines that fit under a cap of {}, with {with}", Unit::Bytes.show(cap as f64));
    let ratio = packed as f64 / plain as f64;
    let target = Target::at_least(work, " as many as without", 3.0, ratio, Unit::Ratio);
    Ok(vec![target.with_detail(format!("{packed} against {plain}"))])
}

fn stuck(env: &Env) -> Result<Vec<Target>> {
    const STUCK_EVERY: u64 = 500;
    let (text, cap) = (LogText::load(env)?, env.pick(256 << 10, 8 << 20));
    let options = capped(flushed(), cap);
    let queue = options.open(&env.dir, NAME)?;
    let (wanted, mut lines) = (text.lines_in(cap * env.pick(2, 10)), 0);
    while lines < wanted && try_put(&queue, text.line(lines))? {
        let message = queue.try_get()?.context("a line did not come back")?;
        text.check(lines, &message)?;
        match lines % STUCK_EVERY {
            0 => message.retry_after(HOUR),
            _ => message.ack()?,
        }
        lines += 1;
    }
    let compactions = queue.stats().compactions;
    queue.close()?;

    let queue = options.open(&env.dir, NAME)?;
    queue.consumer("default")?.retry_now()?;
    for number in (0..lines).step_by(STUCK_EVERY as usize) {
        let message = queue.try_get()?.with_context(|| format!("stuck line {number} is lost"))?;
        text.check(number, &message)?;
        message.ack()?;
    }
    text.read_back(&queue, 0)?;
    queue.close()?;
    Ok(vec![Target {
        work: format!(
            "one line in {STUCK_EVERY} stuck, under a cap of {}",
            Unit::Bytes.show(cap as f64)
        ),
        goal: "the queue never fills".into(),
        measured: format!("{lines} of {wanted} lines went through, with {compactions} compactions"),
        is_met: lines == wanted,
    }])
}

fn put_rate(env: &Env) -> Result<Vec<Target>> {
    let text = LogText::load(env)?;
    let segment_bytes = env.pick(32 << 10, 8 << 20);
    let lines = text.lines_in(segment_bytes * 4);
    let pairs = paired::run(env, 5, |dir, is_on| {
        let queue = zstd(is_on).segment_bytes(segment_bytes).open(dir, NAME)?;
        let (shared, expected) = (queue.clone(), text.clone());
        let consumer = thread::spawn(move || expected.follow(&shared, lines));
        let start = Instant::now();
        text.put(&queue, lines)?;
        let rate = rate(lines, start);
        queue.finish();
        joined(consumer.join())?;
        queue.close()?;
        Ok(rate)
    })?;
    let work = "put, with compression and a consumer that keeps up";
    Ok(vec![paired::at_least(work, 0.95, "the rate without it", &pairs, |&rate| rate)])
}

fn drain_rate(env: &Env) -> Result<Vec<Target>> {
    let text = LogText::load(env)?;
    let segment_bytes = env.pick(32 << 10, 2 << 20);
    let lines = text.lines_in(segment_bytes * env.pick(6, 32));
    let pairs = paired::run(env, 3, |dir, is_on| {
        let queue = zstd(is_on).segment_bytes(segment_bytes).open(dir, NAME)?;
        text.put(&queue, lines)?;
        queue.sync()?;
        if is_on {
            await_compaction(&queue, dir)?;
        }
        let start = Instant::now();
        text.read_back(&queue, lines)?;
        let rate = rate(lines, start);
        queue.close()?;
        Ok(rate)
    })?;
    let work = "get and ack, from a compressed backlog";
    Ok(vec![paired::at_least(work, 0.7, "the plain rate", &pairs, |&rate| rate)])
}

fn memory(env: &Env) -> Result<Vec<Target>> {
    let (text, segment_bytes) = (LogText::load(env)?, env.pick(64 << 10, 64 << 20));
    let queue = zstd(true).segment_bytes(segment_bytes).open(&env.dir, NAME)?;
    let before = machine::resident_bytes()?;
    // Two segments are sealed, because the first may be left alone for the consumer.
    let lines = text.lines_in(segment_bytes * 9 / 4);
    text.put(&queue, lines)?;
    await_compaction(&queue, &env.dir)?;
    let growth = machine::peak_resident_bytes()? - before;
    text.read_back(&queue, lines)?;
    queue.close()?;
    let size = Unit::Bytes.show(segment_bytes as f64);
    let work = format!("more memory while a segment of {size} is compacted");
    Ok(vec![Target::at_most(work, "", 16.0 * MIB, growth, Unit::Bytes)])
}

fn capped(options: Options, cap: u64) -> Options {
    options.max_disk_bytes(cap).when_full(WhenFull::Reject)
}

/// Returns whether there was room.
fn try_put(queue: &Queue, line: &[u8]) -> Result<bool> {
    match queue.put(line) {
        Err(Error::Full) => Ok(false),
        put => Ok(put.map(|_| true)?),
    }
}

/// Waits until every segment is compressed that will be.
fn await_compaction(queue: &Queue, dir: &Path) -> Result<()> {
    /// The one that the consumer would read next, the active one, and one that is prepared.
    const LEFT_ALONE: u64 = 3;
    let segments = diskq::inspect::snapshot(dir, NAME)?.segments;
    let (wanted, start) = (segments.saturating_sub(LEFT_ALONE).max(1), Instant::now());
    loop {
        let done = queue.stats().compactions;
        if done >= wanted {
            return Ok(());
        }
        ensure!(
            start.elapsed() < COMPACTION_TIMEOUT,
            "only {done} of {segments} segments were compacted"
        );
        thread::sleep(Duration::from_millis(5));
    }
}
