//! What a queue costs in threads, descriptors, memory and reads.
//!
//! These are counted for a whole process, so each test runs itself again in a process of its own.

#![cfg(target_os = "linux")]

#[path = "queue/support/mod.rs"]
#[allow(dead_code, unused_imports, unused_macros, reason = "tests/queue uses the rest")]
mod support;

use std::fs;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::*;

/// Runs the body of the calling test in a new process.
fn alone(test: impl FnOnce()) {
    const ALONE: &str = "DISKQ_TEST_ALONE";
    if std::env::var_os(ALONE).is_some() {
        return test();
    }
    let mut command = rerun(std::thread::current().name().unwrap());
    // Or glibc would keep freed buffers, and they would look like the queue's.
    let output = command.env(ALONE, "1").env("MALLOC_MMAP_THRESHOLD_", "4096").output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains(" 1 passed"), "{text}");
}

fn proc_number(file: &str, key: &str) -> u64 {
    let text = fs::read_to_string(format!("/proc/self/{file}")).unwrap();
    let value = text.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    value.split_whitespace().next().unwrap().parse().unwrap()
}

#[derive(Clone, Copy, Debug)]
struct Usage {
    threads: u64,
    descriptors: u64,
    memory: u64,
    peak_memory: u64,
    bytes_read: u64,
}

impl Usage {
    fn now() -> Self {
        Self {
            threads: proc_number("status", "Threads:"),
            descriptors: fs::read_dir("/proc/self/fd").unwrap().count() as u64,
            memory: proc_number("status", "RssAnon:") * KIB,
            peak_memory: proc_number("status", "VmHWM:") * KIB,
            bytes_read: proc_number("io", "rchar:"),
        }
    }

    /// How much more is in use now.
    fn growth(self) -> Self {
        let now = Self::now();
        Self {
            threads: now.threads.saturating_sub(self.threads),
            descriptors: now.descriptors.saturating_sub(self.descriptors),
            memory: now.memory.saturating_sub(self.memory),
            peak_memory: now.peak_memory.saturating_sub(self.peak_memory),
            bytes_read: now.bytes_read - self.bytes_read,
        }
    }

    /// Waits until the growth is `small`.
    #[track_caller]
    fn settle(self, patience: Duration, small: impl Fn(Self) -> bool) {
        let start = Instant::now();
        while !small(self.growth()) {
            assert!(start.elapsed() < patience, "after {patience:?}: {:?}", self.growth());
            std::thread::sleep(MOMENT);
        }
    }
}

fn put_sized(queue: &Queue, numbers: std::ops::Range<u64>, size: u64) {
    numbers.for_each(|number| _ = queue.put(sized(number, size)).unwrap());
}

const IDLE_WITHIN: Duration = Duration::from_secs(5);

#[test]
fn a_thousand_idle_queues_cost_no_thread_3_descriptors_and_64_kib_each() {
    alone(|| {
        const QUEUES: u64 = 1000;
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
        let spool = Spool::fast(Options::new());
        let start = Usage::now();
        let is_idle = |grown: Usage| {
            grown.threads == 0
                && grown.descriptors <= 3 * QUEUES
                && grown.memory <= 64 * KIB * QUEUES
        };

        let open = |nth| Queue::open(spool.path(), &format!("topic:{nth}")).unwrap();
        let queues: Vec<_> = (0..QUEUES).map(open).collect();
        for queue in &queues {
            put_sized(queue, 0..12, 8 * KIB);
            ack(next(queue));
        }
        start.settle(IDLE_WITHIN, is_idle);

        queues.iter().for_each(|queue| assert_drains(queue, 1..12));
        start.settle(IDLE_WITHIN, is_idle);
        assert!(spool.bytes() <= 64 * KIB * QUEUES, "{} bytes each", spool.bytes() / QUEUES);

        queues.into_iter().for_each(|queue| queue.delete().unwrap());
        start.settle(PATIENCE, |grown| grown.threads + grown.descriptors == 0);
    });
}

#[test]
fn nothing_grows_with_the_backlog() {
    alone(|| {
        let spool = Spool::fast(Options::new().segment_bytes(64 * KIB));
        let start = Usage::now();
        let assert_small = || {
            let grown = start.growth();
            assert!(grown.threads <= 1 && grown.descriptors <= 6, "{grown:?}");
            assert!(grown.peak_memory < 4 * MIB, "{grown:?}");
        };
        let queue = spool.open();
        for first in (0..500_000).step_by(50) {
            queue.put_batch((first..first + 50).map(message)).unwrap();
        }
        assert_small();
        let queue = spool.reopen(queue);
        next(&queue).retry_after(HOUR);
        for nth in 1..500_000 {
            assert_eq!(ack(next(&queue)), nth);
        }
        assert_small();
    });
}

#[test]
fn the_channel_costs_one_thread_and_close_leaves_nothing_behind() {
    alone(|| {
        let start = Usage::now();
        let (_spool, queue) = filled(Options::new(), 3);
        let (_delivery, _channels) = (next(&queue), [(); 5].map(|()| queue.read_chan()));
        start.settle(PATIENCE, |grown| grown.threads == 1);
        queue.close().unwrap();
        start.settle(PATIENCE, |grown| grown.threads + grown.descriptors == 0);
    });
}

#[test]
fn a_message_that_waits_for_its_retry_holds_no_payload() {
    alone(|| {
        let spool = Spool::fast(untimed());
        let (queue, start) = (spool.open(), Usage::now());
        put_sized(&queue, 0..100, 256 * KIB);
        let held = take(&queue, 100);
        assert!(start.growth().memory > 20 * MIB, "memory is not measured");
        held.into_iter().for_each(|delivery| delivery.retry_after(HOUR));
        assert!(start.growth().memory < 2 * MIB, "{:?}", start.growth());
        assert_drains(&spool.reopen(queue), 0..100);
    });
}

#[test]
fn memory_returns_after_one_very_large_message_or_batch() {
    alone(|| {
        let spool = Spool::fast(Options::new().max_message_bytes(1 << 30));
        let (queue, start) = (spool.open(), Usage::now());
        queue.put(sized(0, 40 * MIB)).unwrap();
        next(&queue).nack();
        assert_drains(&queue, [0]);
        start.settle(PATIENCE, |grown| grown.memory < MIB);

        // The queue goes idle with most of the batch unread.
        queue.put_batch((0..20).map(|nth| sized(nth, MIB))).unwrap();
        ack(next(&queue));
        start.settle(PATIENCE, |grown| grown.memory < MIB);
        assert_drains(&queue, 1..20);
    });
}

#[test]
fn a_damaged_length_causes_no_large_allocation() {
    alone(|| {
        let wreck = Wreck::new(untimed(), 3, Ending::Closed);
        let start = (Usage::now(), proc_number("status", "VmPeak:"));
        for top_byte in [0x3F, 0x7F, 0xFF] {
            let damage =
                |spool: &Spool| edit(&spool.segment(0), |bytes| bytes[frame_at(1) + 7] = top_byte);
            wreck.assert_keeps(top_byte, damage, [0, 2]);
        }
        // Memory that is never touched shows only in the address space.
        let address_space = (proc_number("status", "VmPeak:") - start.1) * KIB;
        assert!(start.0.growth().peak_memory < 4 * MIB && address_space < 900 * MIB);
    });
}

#[test]
fn a_reopen_reads_only_headers_and_the_unsynced_tail() {
    alone(|| {
        for ending in Ending::ALL {
            let spool = Spool::fast(untimed().segment_bytes(MIB));
            let queue = spool.open();
            put_sized(&queue, 0..1290, 8 * KIB);
            drop(take(&queue, 300));
            queue.sync().unwrap();
            put_sized(&queue, 1290..1300, 8 * KIB);
            let tail = if ending == Ending::Killed { queue.stats().unsynced_bytes } else { 0 };
            let left = ending.leave(&spool, &queue);

            let start = Usage::now();
            let queue = left.open();
            let read = start.growth().bytes_read;
            // The slack is for the metadata, the headers and the measuring itself.
            assert!((tail..tail + 32 * KIB).contains(&read), "{ending:?}: {read} bytes");
            assert_eq!(queue.depth(), 1300);
        }
    });
}

#[test]
fn a_drained_queue_keeps_under_1_mib_once_it_is_idle_or_closed() {
    for durability in [Durability::Flushed, Durability::Synced] {
        let spool = Spool::fast(Options::new().durability(durability));
        let queue = spool.open();
        let fill_and_drain = || {
            put_sized(&queue, 0..80, 64 * KIB);
            assert_drains(&queue, 0..80);
        };
        fill_and_drain();
        wait_until("the space is back", || spool.bytes() < MIB);
        fill_and_drain();
        queue.close().unwrap();
        assert!(spool.bytes() < MIB, "{} bytes", spool.bytes());
        assert_drains(&spool.open(), []);
    }
}

#[cfg(feature = "async")]
#[test]
fn a_thousand_tasks_that_put_under_synced_need_no_thread_each() {
    alone(|| {
        let (_spool, queue) = fresh(untimed().durability(Durability::Synced));
        let start = Usage::now();
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let tasks = Vec::from_iter((0..1000).map(|nth| {
            let queue = queue.clone();
            runtime.spawn(async move { queue.put_async(message(nth)).await })
        }));
        for task in tasks {
            runtime.block_on(task).unwrap().unwrap();
            assert!(start.growth().threads < 16, "{:?}", start.growth());
        }
        assert!(queue.stats().syncs < 500, "{:?}", queue.stats());
    });
}

#[test]
fn a_queue_stays_in_its_directory_when_the_process_leaves_it() {
    alone(|| {
        let (spool, elsewhere) = (Spool::new(untimed()), Spool::new(untimed()));
        std::env::set_current_dir(spool.path()).unwrap();
        let queue = ten_per_segment().open(".", "q").unwrap();
        put(&queue, 0..15);
        std::env::set_current_dir(elsewhere.path()).unwrap();
        put(&queue, 15..25);
        assert_drains(&queue, 0..25);
        assert!(elsewhere.files().is_empty());
    });
}

#[cfg(feature = "async")]
#[test]
fn async_calls_go_on_when_the_pool_has_fewer_threads_than_they_have_work() {
    alone(|| {
        let (_spool, queue) = fresh(untimed().durability(Durability::Synced));
        let calls = spawn(&queue, |queue| {
            use futures_lite::future::{block_on, poll_once};
            for nth in 0..200 {
                // These are more than the pool runs at once.
                let mut syncs = Vec::from_iter((0..40).map(|_| Box::pin(queue.sync_async())));
                syncs.retain_mut(|sync| block_on(poll_once(sync)).map(Result::unwrap).is_none());
                block_on(queue.put_async(message(nth))).unwrap();
                syncs.into_iter().try_for_each(block_on).unwrap();
            }
        });
        calls.join();
        assert_drains(&queue, 0..200);
    });
}
