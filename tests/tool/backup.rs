//! The manual's recipe for a backup, run as it is printed.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use diskq::{Options, Queue};

use crate::sandbox::*;

const HOUR: Duration = Duration::from_secs(3600);

fn recipe() -> &'static str {
    let (_, section) = include_str!("../../docs/tool.md").split_once("### Backing up").unwrap();
    section.split("```").nth(1).unwrap().strip_prefix("sh").unwrap()
}

/// It holds both delimiters.
fn job(number: u64) -> Vec<u8> {
    [&number.to_be_bytes()[..], &b"\n\0".repeat(50)].concat()
}

fn number_of(job: &[u8]) -> u64 {
    u64::from_be_bytes(*job.first_chunk().unwrap())
}

#[test]
fn a_backup_among_puts_acks_and_compactions_has_every_message_that_stays_unacked() {
    let sandbox = Sandbox::new();
    let options = Options::new().segment_bytes(16 << 10).sync_interval(Duration::from_millis(5));
    let owner = options.open(sandbox.path("spool"), "jobs").unwrap();
    // Each round puts 50 jobs, and handles the oldest 50. One in ten waits for a retry.
    let put = |round: u64| owner.put_batch((50 * round..50 * round + 50).map(job)).unwrap();
    (0..100).for_each(|round| _ = put(round));
    let is_done = AtomicBool::new(false);
    let (put_before, run) = thread::scope(|scope| {
        scope.spawn(|| {
            for round in (100..10_000).take_while(|_| !is_done.load(SeqCst)) {
                put(round);
                for message in (0..50).map(|_| owner.get().unwrap()) {
                    match number_of(&message) % 10 {
                        0 => message.retry_after(HOUR),
                        _ => message.ack().unwrap(),
                    }
                }
            }
        });
        wait_until(|| owner.stats().compactions > 0);
        let put_before = owner.stats().puts;
        let run = sandbox.shell(&format!(r#"set -e; diskq() {{ "$DISKQ" "$@"; }}{}"#, recipe()));
        is_done.store(true, SeqCst);
        (put_before, run)
    });
    run.text();

    owner.consumer("default").unwrap().retry_now().unwrap();
    let drain = |queue: &Queue| {
        let jobs = std::iter::from_fn(|| queue.try_get().unwrap());
        Vec::from_iter(jobs.map(|job| job.ack_into_vec().unwrap()))
    };
    let restored = Queue::open(sandbox.path("restored"), "jobs").unwrap();
    let copied = drain(&restored);
    assert!(copied.iter().all(|copy| *copy == job(number_of(copy))));
    assert!(copied.is_sorted_by(|a, b| a < b) && restored.uid() != owner.uid());
    let copied = BTreeSet::from_iter(copied);
    let unacked = Vec::from_iter(drain(&owner).into_iter().filter(|it| number_of(it) < put_before));
    assert!(unacked.len() >= 500 && unacked.iter().all(|job| copied.contains(job)));
}
