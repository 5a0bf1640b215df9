//! What encryption costs.

use anyhow::Result;
use diskq::Queue;

use super::load::{self, SIZE, time_puts};
use super::log_text::LogText;
use super::{Case, Env, Section, compaction, paired};
use crate::contestants::flushed;
use crate::machine;
use crate::messages::Source;
use crate::report::{Summary, Target};

pub const SECTION: Section = Section {
    method: |env| {
        Ok(format!(
            "Encryption. The rates are those of Flushed puts of {SIZE} B, whose content does not \
             matter to a cipher. The log text has {}.",
            LogText::load(env)?.describe()
        ))
    },
    cases: &[
        Case::new("encryption-capacity", capacity),
        Case::new("encryption-put", put_rate),
        Case::new("encryption-batch", batch_rate),
    ],
};

const KEY: [u8; 32] = [7; 32];
const BATCH: usize = 100;
const MIN_MEGABYTES_A_SECOND: f64 = 400.0;

fn capacity(env: &Env) -> Result<Vec<Target>> {
    let options = compaction::zstd(true).encryption_key(KEY);
    compaction::capacity(env, "compression and encryption", options)
}

fn put_rate(env: &Env) -> Result<Vec<Target>> {
    let messages = env.pick(200, 400_000);
    let pairs = paired::run(env, 5, |dir, is_encrypted| {
        let options = if is_encrypted { flushed().encryption_key(KEY) } else { flushed() };
        time_puts(dir, &options, messages, |queue| {
            load::put_each(queue, &mut Source::new(0, SIZE, 1), messages)
        })
    })?;
    Ok(vec![paired::at_least("put, encrypted", 0.45, "the plain rate", &pairs, |&rate| rate)])
}

fn batch_rate(env: &Env) -> Result<Vec<Target>> {
    let (options, batches) = (flushed().encryption_key(KEY), env.pick(2, 10_000));
    let round = |_| {
        machine::with_scratch(&env.dir, |dir| {
            machine::warm_memory(batches * (BATCH * SIZE) as u64);
            let put = |queue: &Queue| load::put_batches(queue, SIZE, BATCH, batches);
            Ok(time_puts(dir, &options, batches * BATCH as u64, put)? * SIZE as f64 / 1e6)
        })
    };
    let Summary { min, median, max } =
        Summary::of((0..env.pick(1, 5)).map(round).collect::<Result<_>>()?);
    Ok(vec![Target {
        work: format!("put_batch of {BATCH}, encrypted"),
        goal: format!("at least {MIN_MEGABYTES_A_SECOND} MB/s"),
        measured: format!("{median:.0} MB/s ({min:.0} to {max:.0})"),
        is_met: median >= MIN_MEGABYTES_A_SECOND,
    }])
}
