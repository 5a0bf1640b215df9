//! Puts from tokio tasks, on a runtime with one thread for each core.

use std::time::{Duration, Instant};

use anyhow::Result;
use diskq::Queue;

use crate::contestants::{Setup, read_back_diskq};
use crate::messages::{Check, Source};
use crate::work::rate;

/// Returns the messages a second.
pub fn put(setup: &Setup, tasks: usize, time: Duration) -> Result<f64> {
    let queue = diskq::Options::new().durability(setup.durability).open(&setup.dir, "bench")?;
    let runtime = tokio::runtime::Builder::new_multi_thread().build()?;
    let mut sources = Vec::from_iter((0..tasks).map(|task| Source::new(task, setup.size, 1)));
    queue.put(sources[0].next())?;

    let start = Instant::now();
    let spawn = |source| runtime.spawn(put_until(queue.clone(), source, start + time));
    let mut put = 0;
    for task in Vec::from_iter(sources.into_iter().map(spawn)) {
        put += runtime.block_on(task)??;
    }
    let rate = rate(put, start);

    let mut check = Check::full(setup.size, tasks);
    read_back_diskq(&queue, setup.clone(), &mut check)?;
    check.finish(put + 1).map(|()| rate)
}

async fn put_until(queue: Queue, mut source: Source, deadline: Instant) -> Result<u64> {
    let mut put = 0;
    while Instant::now() < deadline {
        queue.put_async(source.next()).await?;
        put += 1;
    }
    Ok(put)
}
