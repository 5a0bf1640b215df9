//! Makes the golden directories of a new format version.

#![cfg(all(feature = "compression", feature = "encryption"))]

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use diskq::{BatchLimits, Compression, Options, Queue, Stats, WhenFull};

use crate::flushed::flushed;
use crate::{Description, KEYS, SOURCES, copy_files, inspecting};

/// A queue, and what it should hold by the calls that were made on it.
struct Recorder {
    dir: tempfile::TempDir,
    queue: Queue,
    /// By id: the time and the payload.
    put: BTreeMap<u64, (SystemTime, Vec<u8>)>,
    /// By consumer and id.
    unacked: BTreeMap<String, BTreeMap<u64, Unacked>>,
}

#[derive(Default)]
struct Unacked {
    failures: u32,
    due: Option<SystemTime>,
}

impl Recorder {
    fn new(options: Options) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let queue = options.sync_interval(Duration::MAX).open(&dir, "q").unwrap();
        Self { dir, queue, put: BTreeMap::new(), unacked: BTreeMap::new() }
    }

    fn reopen(&mut self, options: Options) {
        self.queue.close().unwrap();
        self.queue = options.sync_interval(Duration::MAX).open(&self.dir, "q").unwrap();
    }

    /// Eight messages: one alone, an empty one, and a batch from each source.
    fn put_round(&mut self, round: u8) {
        let payloads = [200, 0, 1, 30, 0, 5, 400, 7].map(|len| vec![round; len]);
        let mut ids = Vec::from_iter(payloads[..2].iter().map(|p| self.queue.put(p).unwrap()));
        for (source, batch) in SOURCES.into_iter().zip(payloads[2..].chunks(3)) {
            ids.extend(self.queue.put_from(source, round.into(), batch).unwrap().unwrap());
        }
        let snapshot = inspecting().snapshot(&self.dir, "q").unwrap();
        for (id, payload) in ids.into_iter().zip(payloads) {
            let mut stored = snapshot.messages().map(Result::unwrap);
            let time = stored.find(|message| message.id() == id).unwrap().enqueued_at();
            self.put.insert(id, (time, payload));
            for consumer in self.queue.consumers() {
                self.unacked.entry(consumer).or_default().insert(id, Unacked::default());
            }
        }
        std::thread::sleep(Duration::from_millis(3));
    }

    /// Gets so many, acks those that `is_acked` picks by their place, and nacks the others.
    fn consume(&mut self, consumer: &str, messages: usize, is_acked: impl Fn(usize) -> bool) {
        let unacked = self.unacked.get_mut(consumer).unwrap();
        let batch = self.queue.consumer(consumer).unwrap().get_batch(BatchLimits::new(messages));
        for (nth, message) in batch.unwrap().into_iter().enumerate() {
            unacked.get_mut(&message.id()).unwrap().failures += 1;
            if is_acked(nth) {
                unacked.remove(&message.id());
                message.ack().unwrap();
            } else {
                message.nack();
            }
        }
    }

    /// Makes the next message wait until some time in the 23rd century.
    fn schedule(&mut self, consumer: &str) {
        let message = self.queue.consumer(consumer).unwrap().get().unwrap();
        let due = UNIX_EPOCH + Duration::from_millis(7_300_000_000_000 - message.id() % 1000);
        let unacked = self.unacked.get_mut(consumer).unwrap().get_mut(&message.id()).unwrap();
        (unacked.failures, unacked.due) = (unacked.failures + 1, Some(due));
        message.retry_at(due);
    }

    fn reject(&mut self, consumer: &str) {
        let message = self.queue.consumer(consumer).unwrap().get().unwrap();
        self.unacked.get_mut(consumer).unwrap().get_mut(&message.id()).unwrap().failures += 1;
        message.reject().unwrap();
    }

    /// Removes the `nth` of the messages that were put.
    fn remove(&mut self, consumer: &str, nth: usize) {
        let id = *self.put.keys().nth(nth).unwrap();
        assert!(self.queue.consumer(consumer).unwrap().remove(id).unwrap());
        self.unacked.get_mut(consumer).unwrap().remove(&id);
    }

    fn wait_until(&self, condition: impl Fn(Stats) -> bool) {
        let start = Instant::now();
        while !condition(self.queue.stats()) {
            assert!(start.elapsed() < Duration::from_secs(60), "{:?}", self.queue.stats());
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// A copy of an open queue is what a kill leaves.
    fn save_as_killed(&self, to: &Path) {
        let mut expected = Description::new(&self.queue);
        for (consumer, unacked) in &self.unacked {
            expected.consumer(consumer);
            for (&id, state) in unacked.iter().filter(|(_, state)| state.due.is_none()) {
                expected.message(id, self.put[&id].0, state.failures + 1, &self.put[&id].1);
            }
            for (&id, state) in unacked {
                state.due.into_iter().for_each(|due| expected.scheduled(id, due, state.failures));
            }
        }
        if !inspecting().snapshot(&self.dir, "q").unwrap().retain_acked.is_zero() {
            expected.retained();
            self.put.iter().for_each(|(&id, (time, bytes))| expected.message(id, *time, 1, bytes));
        }
        copy_files(self.dir.path(), to);
        fs::write(to.join("expected.txt"), expected.0).unwrap();
    }

    fn save(&self, to: &Path) {
        self.queue.close().unwrap();
        self.save_as_killed(to);
    }
}

fn record_into(out: &Path) {
    let small = || flushed().segment_bytes(2048).compaction(false);

    let mut consumers = Recorder::new(small().consumers(["a", "é"]).retain_acked(Duration::MAX));
    (1..=3).for_each(|round| consumers.put_round(round));
    consumers.consume("a", 20, |nth| ![9, 10, 17].contains(&nth));
    (0..2).for_each(|_| consumers.schedule("a"));
    consumers.consume("é", 11, |nth| nth != 10);
    [13, 14, 22].into_iter().for_each(|nth| consumers.remove("é", nth));
    consumers.save(&out.join("consumers"));

    // A tail of one round, zeros, and a note that two messages are in flight.
    let (mut killed, dead) = (Recorder::new(Options::new()), Recorder::new(flushed()));
    killed.queue.consumer("default").unwrap().dead_letters(&dead.queue, 3).unwrap();
    killed.put_round(1);
    killed.consume("default", 3, |_| true);
    killed.queue.sync().unwrap();
    killed.put_round(2);
    let _in_flight = killed.queue.get_batch(BatchLimits::new(2)).unwrap();
    killed.save_as_killed(&out.join("killed"));

    // Two messages stay dead, because their dead-letter queue is closed.
    dead.queue.close().unwrap();
    let limited = small().max_disk_bytes(1 << 20).min_free_bytes(4096).max_message_bytes(500);
    let mut rejected =
        Recorder::new(limited.when_full(WhenFull::BlockFor(Duration::from_millis(1500))));
    rejected.queue.consumer("default").unwrap().dead_letters(&dead.queue, 100).unwrap();
    rejected.put_round(1);
    rejected.consume("default", 2, |_| true);
    (0..2).for_each(|_| rejected.reject("default"));
    rejected.save(&out.join("dead"));

    // The first of two rounds in one segment has expired.
    let mut expired = Recorder::new(flushed().max_age(Duration::from_secs(4)));
    expired.put_round(1);
    std::thread::sleep(Duration::from_secs(2));
    expired.put_round(2);
    expired.wait_until(|stats| stats.expired == 8);
    expired.unacked.get_mut("default").unwrap().retain(|&id, _| id >= 8);
    expired.save(&out.join("expired"));

    // The payloads that are left are short.
    let mut many = Recorder::new(flushed());
    (1..=30).for_each(|round| many.put_round(round));
    many.consume("default", 239, |nth| [0, 3, 6].contains(&(nth % 8)));
    many.save(&out.join("many-unacked"));

    let mut compacted = Recorder::new(small());
    (1..=5).for_each(|round| compacted.put_round(round));
    compacted.consume("default", 39, |nth| ![1, 3, 4, 15, 21, 29].contains(&nth));
    compacted.reopen(small().compaction(true));
    compacted.wait_until(|stats| stats.compactions >= 2);
    compacted.save(&out.join("compacted"));

    let with_key = small().encryption_key(KEYS[1]);
    let mut compressed = Recorder::new(with_key.clone());
    (1..=5).for_each(|round| compressed.put_round(round));
    compressed.reopen(with_key.compression(Compression::Zstd));
    compressed.wait_until(|stats| stats.compactions >= 2);
    compressed.consume("default", 6, |nth| nth != 3);
    compressed.save(&out.join("compressed-and-encrypted"));
}

#[test]
#[ignore = "run it once for a new format version, and copy the directory here"]
fn record() {
    let out = tempfile::tempdir().unwrap().keep();
    record_into(&out);
    assert_eq!(fs::read_dir(&out).unwrap().count(), 7);
    println!("recorded in {}", out.display());
}
