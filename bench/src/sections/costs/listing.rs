//! What it costs to look at every queue in a directory, as `diskq stat DIR` does.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use diskq::inspect;

use super::linear;
use crate::contestants::flushed;
use crate::machine;
use crate::messages::{Check, Source};
use crate::report::{Summary, Target};
use crate::sections::Env;
use crate::sections::load::{SIZE, timed};

pub fn run(env: &Env) -> Result<Vec<Target>> {
    let sizes = env.pick([2, 8], [1000, 10_000]);
    let time = |queues| machine::with_scratch(&env.dir, |dir| measure(dir, queues));
    let [few, many] = sizes;
    let work = format!("a snapshot of each queue in a directory, with {few} and {many} queues");
    Ok(vec![linear(work, sizes, [time(few)?, time(many)?])])
}

fn measure(dir: &Path, queues: u64) -> Result<f64> {
    let (staging, all) = (dir.join("staging"), dir.join("all"));
    fs::create_dir(&all)?;
    let mut source = Source::new(0, SIZE, 1);
    for number in 0..queues {
        // Each open lists its directory, so making the queues in place would take quadratic time.
        let queue = flushed().open(&staging, &name(number))?;
        queue.put(source.next())?;
        queue.close()?;
        for entry in fs::read_dir(&staging)?.collect::<Result<Vec<_>, _>>()? {
            fs::rename(entry.path(), all.join(entry.file_name()))?;
        }
    }

    let depth =
        || inspect::snapshots(&all)?.map(|(_, snapshot)| Ok(snapshot?.depth)).sum::<Result<u64>>();
    let round = |_| {
        let (time, depth) = timed(depth)?;
        ensure!(depth == queues, "{queues} messages were put, but the depths add up to {depth}");
        Ok(time.as_secs_f64())
    };
    let times = Summary::of((0..3).map(round).collect::<Result<_>>()?);

    // Queue number n holds message number n.
    let snapshots: BTreeMap<_, _> = inspect::snapshots(&all)?.collect();
    let mut check = Check::full(SIZE, 1);
    for snapshot in snapshots.into_values() {
        snapshot?.messages().try_for_each(|message| check.message(&message?))?;
    }
    check.finish(queues).map(|()| times.median)
}

/// The names sort as their numbers do.
fn name(number: u64) -> String {
    format!("queue-{number:05}")
}
