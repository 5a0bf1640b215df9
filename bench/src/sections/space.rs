//! What the floor on free space and compaction under a cap cost.

use anyhow::{Result, ensure};
use diskq::WhenFull;

use super::load::{self, HOUR, NAME, SIZE};
use super::{Case, Env, Section, paired};
use crate::contestants::flushed;
use crate::machine;
use crate::messages::{Check, Source};
use crate::report::{Target, Unit};

pub const SECTION: Section = Section {
    method: |_| {
        Ok(format!(
            "Space. Each put is a Flushed one of {SIZE} B. What compaction writes is taken to be all \
             that the process writes beyond the frames of the puts, so it includes the checkpoints."
        ))
    },
    cases: &[Case::new("space-floor", floor), Case::new("space-compaction", compaction)],
};

const FRAME_HEADER_BYTES: usize = 32;

fn floor(env: &Env) -> Result<Vec<Target>> {
    let messages = env.pick(500, 1_000_000);
    let pairs = paired::run(env, 9, |dir, has_floor| {
        machine::warm_memory(messages * SIZE as u64);
        let options = flushed().min_free_bytes(if has_floor { 1 << 20 } else { 0 });
        load::time_puts(dir, &options.when_full(WhenFull::Reject), messages, |queue| {
            load::put_each(queue, &mut Source::new(0, SIZE, 1), messages)
        })
    })?;
    let work = "put, with min_free_bytes";
    Ok(vec![paired::at_least(work, 0.95, "the rate without it", &pairs, |&rate| rate)])
}

fn compaction(env: &Env) -> Result<Vec<Target>> {
    const STUCK_EVERY: u64 = 500;
    let cap = env.pick(512 << 10, 8 << 20);
    let messages = cap * env.pick(3, 20) / SIZE as u64;
    let queue = flushed().max_disk_bytes(cap).when_full(WhenFull::Reject).open(&env.dir, NAME)?;
    let (mut source, mut check) = (Source::new(0, SIZE, 1), Check::full(SIZE, 1));
    let (before, mut stuck) = (machine::written_bytes()?, Vec::new());
    for number in 0..messages {
        queue.put(source.next())?;
        let message = load::take(&queue, &mut check)?;
        if number % STUCK_EVERY == 0 {
            stuck.push(message.to_vec());
            message.retry_after(HOUR);
        } else {
            message.ack()?;
        }
    }
    queue.sync()?;
    let frames = messages as f64 * (SIZE + FRAME_HEADER_BYTES) as f64;
    let (written, put) =
        (machine::written_bytes()? - before - frames, messages as f64 * SIZE as f64);
    let compactions = queue.stats().compactions;
    ensure!(compactions > 0, "nothing was compacted");

    queue.consumer("default")?.retry_now()?;
    for expected in stuck {
        let message = queue.try_get()?.map(|message| message.ack_into_vec()).transpose()?;
        ensure!(message == Some(expected), "a stuck message did not come back");
    }
    queue.close()?;

    let [cap, written_text, put_text] = [cap as f64, written, put].map(|it| Unit::Bytes.show(it));
    let work = format!(
        "written by compaction, with one message in {STUCK_EVERY} stuck under a cap of {cap}"
    );
    let target = Target::at_most(work, " the bytes put", 0.1, written / put, Unit::Ratio);
    Ok(vec![
        target.with_detail(format!("{written_text} for {put_text}, in {compactions} compactions")),
    ])
}
