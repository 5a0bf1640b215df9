//! The engine on the simulated disk. Each file says what it shows.

#![cfg(feature = "sim")]

mod checkpoints;
mod coincidences;
mod compaction;
mod defaults;
mod directories;
mod errors;
#[path = "../flushed/mod.rs"]
mod flushed;
mod go;
mod lasting;
mod lost_summaries;
#[cfg(feature = "mmap")]
mod mapped;
mod properties;
mod reading;
mod recovery;
mod redrive;
mod regressions;
mod spare;
mod stalls;
mod suspects;
mod sweep;
#[cfg(feature = "async")]
mod tasks;
mod threads;

use std::sync::Once;
use std::thread;
use std::time::Duration;

use diskq::sim::{Crash, Disk, Fault};

const SECOND: Duration = Duration::from_secs(1);
const CRASHES: [Fault; 2] = [Fault::Crash(Crash::Kill), Fault::Crash(Crash::PowerCut)];

fn segment(number: u64) -> String {
    format!("q.diskq.{number:06}.dat")
}

/// Gets and acks whatever is ready.
fn drain(queue: &diskq::Queue) -> Vec<Vec<u8>> {
    let deliveries = std::iter::from_fn(|| queue.try_get().unwrap());
    deliveries.map(|delivery| delivery.ack_into_vec().unwrap()).collect()
}

/// Lets the background work run when it is due, and not only at the end.
fn idle(disk: &Disk, seconds: u32) {
    (0..seconds).for_each(|_| disk.wait(SECOND));
}

/// Syncs `queue`, and runs `meanwhile` on another thread during the first fsync of that.
fn sync_during(disk: &Disk, queue: &diskq::Queue, meanwhile: fn(&diskq::Queue)) {
    let (other, once) = (queue.clone(), Once::new());
    let _hook = disk.during_fsync(move || {
        once.call_once(|| thread::scope(|scope| _ = scope.spawn(|| meanwhile(&other))));
    });
    queue.sync().unwrap();
}

/// Runs `run`, and says which input it failed on.
fn explained<T>(input: impl std::fmt::Debug, run: impl FnOnce() -> T) -> T {
    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run));
    result.unwrap_or_else(|_| panic!("failed on {input:?}"))
}
