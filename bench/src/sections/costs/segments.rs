//! What a rejected put and a checkpoint cost in a queue of many segments.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use diskq::{Error, WhenFull};

use super::within;
use crate::contestants::flushed;
use crate::machine;
use crate::messages::Check;
use crate::report::{Summary, Target};
use crate::sections::Env;
use crate::sections::load::{self, HOUR, NAME, timed};

/// One batch fills a segment of the smallest size.
const BATCH: usize = 8;
const SIZE: usize = 128;
const SAMPLES: usize = 63;

/// Medians, in seconds.
struct Times {
    rejected_put: f64,
    checkpoint: f64,
}

pub fn run(env: &Env) -> Result<Vec<Target>> {
    let [few, many] = env.pick([20, 40], [1000, 100_000]);
    let small = machine::with_scratch(&env.dir, |dir| measure(dir, few))?;
    let large = machine::with_scratch(&env.dir, |dir| measure(dir, many))?;
    let work = |call| format!("{call}, with {few} and {many} segments");
    Ok(vec![
        within(work("a rejected put"), 3.0, [small.rejected_put, large.rejected_put]),
        within(work("a checkpoint"), 3.0, [small.checkpoint, large.checkpoint]),
    ])
}

fn measure(dir: &Path, segments: u64) -> Result<Times> {
    let options = flushed().segment_bytes((BATCH * SIZE) as u64).sync_interval(HOUR);
    let queue = options.open(dir, NAME)?;
    load::put_batches(&queue, SIZE, BATCH, segments)?;
    queue.close()?;
    let snapshot = diskq::inspect::snapshot(dir, NAME)?;
    ensure!(snapshot.segments >= segments, "the queue has only {} segments", snapshot.segments);

    let options = options.max_disk_bytes(snapshot.disk_bytes).when_full(WhenFull::Reject);
    let queue = options.open(dir, NAME)?;
    let rejected_put = median(|| {
        let reject = || match queue.put([0; BATCH * SIZE]) {
            Err(Error::Full) => Ok(()),
            other => bail!("a put at the cap returned {other:?}"),
        };
        Ok(timed(reject)?.0.as_secs_f64())
    })?;
    let mut check = Check::full(SIZE, 1);
    let checkpoint = median(|| {
        // Without a change, there would be nothing to record.
        load::take(&queue, &mut check)?.ack()?;
        Ok(timed(|| queue.sync())?.0.as_secs_f64())
    })?;
    load::read_back(&queue, check, segments * BATCH as u64)?;
    Ok(Times { rejected_put, checkpoint })
}

fn median(sample: impl FnMut() -> Result<f64>) -> Result<f64> {
    Ok(Summary::of(std::iter::repeat_with(sample).take(SAMPLES).collect::<Result<_>>()?).median)
}
