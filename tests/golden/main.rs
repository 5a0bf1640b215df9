//! Queues that a release has stored open whole in every later one.
//!
//! The directories under `format-N` never change. Each has an `expected.txt` that was written
//! with it: the uid, the marks, and each unacked message's id, time, attempts and payload. From
//! format 2 on it lists these for each consumer, then its scheduled messages, and at the end all the
//! messages that `retain_acked` keeps.

#[path = "../flushed/mod.rs"]
mod flushed;
mod format_1;
mod format_2;
mod format_3;
#[cfg(feature = "sim")]
#[path = "../queue/support/log_capture.rs"]
mod log_capture;
mod record;
#[cfg(feature = "sim")]
mod upgrade;

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use diskq::inspect::Snapshot;
use diskq::{Consumer, Options, Queue, Recovery, Seek, inspect};
use tempfile::TempDir;

const SOURCES: [&str; 2] = ["app.log", "kafka/é:0"];
#[cfg(feature = "encryption")]
const KEYS: [[u8; 32]; 2] =
    [*b"the first key of a golden queue.", *b"the other key of a golden queue."];

fn copy_files(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::write(to.join(entry.file_name()), fs::read(entry.path()).unwrap()).unwrap();
    }
}

fn path_of(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden").join(name)
}

fn copy_of(name: &str) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    copy_files(&path_of(name), dir.path());
    dir
}

fn expected_of(name: &str) -> String {
    fs::read_to_string(path_of(name).join("expected.txt")).unwrap()
}

#[cfg(feature = "encryption")]
fn with_keys() -> Options {
    flushed::flushed().decryption_key(KEYS[0]).encryption_key(KEYS[1])
}

/// Options for a snapshot that can read every golden queue.
fn inspecting() -> inspect::Options {
    let options = inspect::Options::new();
    #[cfg(feature = "encryption")]
    let options = KEYS.into_iter().fold(options, inspect::Options::decryption_key);
    options
}

fn millis(time: SystemTime) -> u128 {
    time.duration_since(UNIX_EPOCH).unwrap().as_millis()
}

/// The text of an `expected.txt`.
struct Description(String);

impl Description {
    fn new(queue: &Queue) -> Self {
        let marks = SOURCES.map(|name| queue.source_mark(name));
        Self(format!("uid {:032x}\nmarks {marks:?}\n", queue.uid()))
    }

    fn consumer(&mut self, name: &str) {
        if name != "default" {
            writeln!(self.0, "consumer {name}").unwrap();
        }
    }

    fn message(&mut self, id: u64, time: SystemTime, attempts: u32, payload: &[u8]) {
        writeln!(self.0, "{id} {} {attempts} [{}]", millis(time), hex::encode(payload)).unwrap();
    }

    fn scheduled(&mut self, id: u64, due: SystemTime, failures: u32) {
        writeln!(self.0, "scheduled {id} {} {failures}", millis(due)).unwrap();
    }

    fn retained(&mut self) {
        self.0 += "retained\n";
    }

    /// Acks and describes the messages that are ready before `end_id`, and returns their number.
    fn drain(&mut self, consumer: &Consumer, end_id: Option<u64>) -> u64 {
        let mut count = 0;
        loop {
            let message = consumer.try_get().unwrap();
            if message.as_ref().map(|message| message.id()) == end_id {
                return count;
            }
            let message = message.expect("the newest message is delivered");
            self.message(message.id(), message.enqueued_at(), message.attempts(), &message);
            message.ack().unwrap();
            count += 1;
        }
    }
}

/// Drains a queue up to `end_id`, and returns the text that its `expected.txt` should have.
fn describe(
    queue: &Queue,
    end_id: Option<u64>,
    take_snapshot: impl Fn(inspect::Options) -> Snapshot,
) -> String {
    let mut found = Description::new(queue);
    for name in queue.consumers() {
        let consumer = queue.consumer(&name).unwrap();
        let (depth, snapshot) = (consumer.depth(), take_snapshot(inspecting().consumer(&name)));
        let ids = Vec::from_iter(snapshot.messages().map(|message| message.unwrap().id()));
        found.consumer(&name);
        let delivered = found.drain(&consumer, end_id);
        for (id, history) in ids.into_iter().map(|id| (id, snapshot.history(id))) {
            history.due.into_iter().for_each(|due| found.scheduled(id, due, history.failures));
        }
        let stats = consumer.stats();
        assert_eq!(
            (stats.depth, stats.damaged),
            (stats.scheduled + u64::from(end_id.is_some()), 0)
        );
        assert_eq!(depth, delivered + stats.depth);
    }
    if !take_snapshot(inspecting()).retain_acked.is_zero() {
        let consumer = queue.consumer(&queue.consumers()[0]).unwrap();
        consumer.seek(Seek::Oldest).unwrap();
        found.retained();
        found.drain(&consumer, end_id);
    }
    found.0
}

fn assert_undamaged(snapshot: &Snapshot) {
    let findings = snapshot.verify(|_, _| ()).unwrap();
    assert!(findings.iter().all(|finding| !finding.kind.is_damage()), "{findings:?}");
}

fn assert_opens_whole(name: &str, options: Options) -> Recovery {
    let dir = copy_of(name);
    let take_snapshot = |options: inspect::Options| options.snapshot(&dir, "q").unwrap();
    let snapshot = take_snapshot(inspecting());
    assert_undamaged(&snapshot);
    assert!(name.starts_with(&format!("format-{}", snapshot.format)));

    let queue = options.open(&dir, "q").unwrap();
    assert_eq!(take_snapshot(inspecting()).format, 3);
    let new_id = queue.put("new").unwrap();
    assert_eq!(describe(&queue, Some(new_id), take_snapshot), expected_of(name));
    if !snapshot.retain_acked.is_zero() {
        let consumer = queue.consumer(&queue.consumers()[0]).unwrap();
        assert!(!consumer.seek(Seek::Oldest).unwrap().has_gap);
    }
    queue.recovery()
}

/// Asserts that a queue's first two messages are suspects, and that eleven others follow.
fn assert_has_two_suspects(queue: &Queue, dead: &Queue) {
    queue.consumer("default").unwrap().dead_letters(dead, 3).unwrap();
    let batch_lengths = [(); 3].map(|()| {
        let batch = queue.get_batch(diskq::BatchLimits::new(100)).unwrap();
        batch.into_iter().map(|message| message.ack().unwrap()).count()
    });
    assert_eq!(batch_lengths, [1, 1, 11]);
}
