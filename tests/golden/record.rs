//! Makes the golden directories of a new format version.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use diskq::{BatchLimits, Durability, Options, Queue, inspect};

use crate::{SOURCES, copy_files, describe_message, describe_queue};

/// A queue, and what it should hold by the calls that were made on it.
struct Recorder {
    dir: tempfile::TempDir,
    queue: Queue,
    /// By id: the time, the attempts of its next delivery, and the payload.
    unacked: BTreeMap<u64, (SystemTime, u32, Vec<u8>)>,
}

impl Recorder {
    fn new(options: Options) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let queue = options.sync_interval(Duration::MAX).open(&dir, "q").unwrap();
        Self { dir, queue, unacked: BTreeMap::new() }
    }

    /// Eight messages: one alone, an empty one, and a batch from each source.
    fn put_round(&mut self, round: u8) {
        let payloads = [200, 0, 1, 30, 0, 5, 400, 7].map(|len| vec![round; len]);
        let mut ids = Vec::from_iter(payloads[..2].iter().map(|p| self.queue.put(p).unwrap()));
        for (source, batch) in SOURCES.into_iter().zip(payloads[2..].chunks(3)) {
            ids.extend(self.queue.put_from(source, round.into(), batch).unwrap().unwrap());
        }
        let snapshot = inspect::snapshot(&self.dir, "q").unwrap();
        for (id, payload) in ids.into_iter().zip(payloads) {
            let mut stored = snapshot.messages().map(Result::unwrap);
            let time = stored.find(|message| message.id() == id).unwrap().enqueued_at();
            self.unacked.insert(id, (time, 1, payload));
        }
        std::thread::sleep(Duration::from_millis(3));
    }

    /// Gets so many, acks those that `is_acked` picks by their place, and nacks the others.
    fn consume(&mut self, messages: usize, is_acked: impl Fn(usize) -> bool) {
        let batch = self.queue.get_batch(BatchLimits::new(messages)).unwrap();
        for (nth, message) in batch.into_iter().enumerate() {
            self.unacked.get_mut(&message.id()).unwrap().1 += 1;
            if is_acked(nth) {
                self.unacked.remove(&message.id());
                message.ack().unwrap();
            }
        }
    }

    fn save(&self, to: &Path) {
        let mut expected = describe_queue(&self.queue);
        for (&id, (time, attempts, payload)) in &self.unacked {
            describe_message(&mut expected, id, *time, *attempts, payload);
        }
        copy_files(self.dir.path(), to);
        fs::write(to.join("expected.txt"), expected).unwrap();
    }
}

#[test]
#[ignore = "run it once for a new format version, and copy what it makes to format-N"]
fn record() {
    let out = tempfile::tempdir().unwrap().keep();
    let mut closed = Recorder::new(Options::new().segment_bytes(1024));
    (1..=5).for_each(|round| closed.put_round(round));
    closed.consume(11, |_| true);
    closed.queue.close().unwrap();
    closed.save(&out.join("closed"));

    // A copy of an open queue is what a kill leaves: here a tail of two rounds, and zeros.
    let mut killed = Recorder::new(Options::new().durability(Durability::Synced));
    killed.put_round(1);
    killed.consume(3, |_| true);
    killed.queue.sync().unwrap();
    (2..=3).for_each(|round| killed.put_round(round));
    killed.save(&out.join("killed"));

    let mut acked = Recorder::new(Options::new().segment_bytes(1024));
    (1..=6).for_each(|round| acked.put_round(round));
    acked.consume(36, |nth| nth % 3 == 1 || (6..24).contains(&nth));
    acked.consume(4, |nth| nth == 1);
    acked.queue.close().unwrap();
    acked.save(&out.join("acks-and-marks"));

    assert_eq!(fs::read_dir(&out).unwrap().count(), 3);
    println!("recorded in {}", out.display());
}
