//! What one small message a second writes to the device, which is what wears flash.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::load::{self, Follower, NAME};
use super::{Case, Env, Section};
use crate::contestants::flushed;
use crate::machine::{self, WriteCounter};
use crate::messages::{Check, Source};
use crate::report::{Target, Unit};

pub const SECTION: Section = Section {
    method: |env| {
        let (messages, gap) = sizes(env);
        let counter = match WriteCounter::of(&env.dir)? {
            WriteCounter::Device(path) => format!(
                "The bytes are the sectors written in {}, so they include the file system's own \
                 writes and those of every other process: use a quiet device. What the device \
                 writes in as long a time without a queue is shown beside them, and is not \
                 subtracted",
                path.display()
            ),
            WriteCounter::Process => "The data's file system has no block device with counters. \
                So the bytes are write_bytes in /proc/self/io: the pages that this process made \
                dirty, without the journal, and none at all on tmpfs"
                .into(),
        };
        Ok(format!(
            "A trickle of {messages} messages of {SIZE} B, one every {gap:?}, which is also the \
             sync interval. {counter}."
        ))
    },
    cases: &[Case::new("trickle", run)],
};

const SIZE: usize = 100;
/// What each message costs on ext4 when its data and a checkpoint are both synced.
const MAX_BYTES: f64 = 19_000.0;
/// A message that is acked before its sync should save at least one page.
const MAX_ACKED_BYTES: f64 = MAX_BYTES - 4096.0;

fn sizes(env: &Env) -> (u32, Duration) {
    (env.pick(3, 12), env.millis(30, 1000))
}

fn run(env: &Env) -> Result<Vec<Target>> {
    let idle = Unit::Bytes.show(bytes_per_step(env, || Ok(()))?);
    let target = |with, has_consumer, bound| {
        let bytes = machine::with_scratch(&env.dir, |dir| trickle(env, dir, has_consumer))?;
        let work = format!("written for each message, {with}");
        let target = Target::at_most(work, "", bound, bytes, Unit::Bytes);
        // Some write is unavoidable, so a count of zero means that nothing was measured.
        let target = Target { is_met: target.is_met && bytes > 0.0, ..target };
        Ok(target.with_detail(format!("without a queue, {idle}")))
    };
    [
        target("with no consumer", false, MAX_BYTES),
        target("with a consumer that acks at once", true, MAX_ACKED_BYTES),
    ]
    .into_iter()
    .collect()
}

fn trickle(env: &Env, dir: &Path, has_consumer: bool) -> Result<f64> {
    let (messages, gap) = sizes(env);
    let queue = flushed().sync_interval(gap).open(dir, NAME)?;
    let follower = Follower::start(&queue, Check::full(SIZE, 1), has_consumer);
    let mut source = Source::new(0, SIZE, 1);
    // The first put creates the segment, which is not a cost of each message.
    queue.put(source.next())?;
    queue.sync()?;
    let bytes = bytes_per_step(env, || load::put_each(&queue, &mut source, 1))?;
    follower.finish(u64::from(messages) + 1)?;
    Ok(bytes)
}

fn bytes_per_step(env: &Env, mut step: impl FnMut() -> Result<()>) -> Result<f64> {
    let ((steps, gap), counter) = (sizes(env), WriteCounter::of(&env.dir)?);
    machine::settle(&env.dir)?;
    let (before, start) = (counter.bytes()?, Instant::now());
    for number in 0..steps {
        load::sleep_until(start + gap * number);
        step()?;
    }
    // The last message's timed sync counts too.
    load::sleep_until(start + gap * steps + gap / 2);
    Ok((counter.bytes()? - before) / f64::from(steps))
}
