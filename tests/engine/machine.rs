//! The simulated machine that each test starts from.

use std::path::Path;

pub use diskq::sim::{Crash, Disk};

pub use crate::common::*;

pub const MILLISECOND: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);

/// Each test has a directory of its own, so that it can find its lines in the log.
fn directory() -> String {
    format!("{}.spool", std::thread::current().name().unwrap().replace("::", "."))
}

/// A machine whose time passes only while the test waits.
pub fn stepped() -> Disk {
    log_capture::start();
    Disk::new(1).at(&directory())
}

/// A machine with real time and threads.
pub fn threaded() -> Disk {
    Disk::with_threads(1, Duration::ZERO).at(&directory())
}

/// The warnings and errors about this test's [`stepped`] machine since the last look.
pub fn warnings() -> Vec<String> {
    log_capture::take(Path::new(&directory()), log::Level::Warn)
}

/// The `Flushed` options, without mapped appends.
pub fn plain() -> Options {
    crate::flushed::flushed()
}

/// A new queue on a [`stepped`] machine, which holds the messages `0..count`.
pub fn started(options: &Options, count: u64) -> (Disk, Queue) {
    let disk = stepped();
    let queue = disk.open(options).unwrap();
    put(&queue, 0..count);
    (disk, queue)
}

#[track_caller]
pub fn reopened(disk: &Disk, queue: Queue, options: &Options) -> Queue {
    queue.close().unwrap();
    disk.open(options).unwrap()
}

/// Opens the queue `dead`, and sends the dead letters of the default consumer there.
pub fn route(disk: &Disk, queue: &Queue, options: &Options, max_failures: u32) -> Queue {
    let dead = disk.open_named(options, "dead").unwrap();
    default(queue).dead_letters(&dead, max_failures).unwrap();
    dead
}

/// Puts messages of `size` bytes until the queue refuses one, and returns their ids.
pub fn fill(queue: &Queue, size: u64) -> Vec<u64> {
    let payload = |number| if size == 0 { Vec::new() } else { sized(number, size) };
    let put = |number| match queue.put(payload(number)) {
        Err(Error::Full) => None,
        result => Some(result.unwrap()),
    };
    (0..).map_while(put).collect()
}

/// Asserts that the next message is ready after `wait`, and no sooner.
#[track_caller]
pub fn next_after(disk: &Disk, queue: &Queue, wait: Duration) -> Delivery {
    let start = disk.uptime();
    let delivery = queue.get_timeout(wait + MINUTE).unwrap().expect("no message became ready");
    let waited = disk.uptime() - start;
    assert!((wait..=wait + 2 * MILLISECOND).contains(&waited), "it took {waited:?}, not {wait:?}");
    delivery
}

/// The name of the newest segment of the queue `q`.
pub fn newest_segment(disk: &Disk) -> String {
    disk.files().into_keys().rfind(|name| name.starts_with("q.") && name.ends_with(".dat")).unwrap()
}

/// The numbers of the messages that a snapshot lists.
pub fn listed(snapshot: &inspect::Snapshot) -> Vec<u64> {
    snapshot.messages().map(|message| number(&message.unwrap())).collect()
}

/// Polls a future once, and keeps it.
#[cfg(feature = "async")]
#[track_caller]
pub fn pending<F: Future>(future: F, waker: &std::task::Waker) -> std::pin::Pin<Box<F>> {
    let mut future = Box::pin(future);
    let polled = future.as_mut().poll(&mut std::task::Context::from_waker(waker));
    assert!(polled.is_pending(), "the call did not wait");
    future
}
