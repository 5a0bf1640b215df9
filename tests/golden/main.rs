//! Queues that a release has stored open whole in every later one.
//!
//! The directories under `format-N` never change. Each has an `expected.txt` that was written
//! with it: the uid, the marks, and each unacked message's id, time, attempts and payload. In
//! format 2 it lists these for each consumer, then its scheduled messages, and at the end all the
//! messages that `retain_acked` keeps.

#[path = "../flushed/mod.rs"]
mod flushed;
mod format_1;
mod format_2;
mod record;

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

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

fn copy_of(name: &str) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    copy_files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden").join(name), dir.path());
    dir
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

    /// Acks and describes the messages before `end_id`, and returns how many there were.
    fn drain(&mut self, consumer: &Consumer, end_id: u64) -> u64 {
        let deliveries = std::iter::repeat_with(|| consumer.try_get().unwrap().unwrap());
        let described = deliveries.take_while(|message| message.id() != end_id).map(|message| {
            self.message(message.id(), message.enqueued_at(), message.attempts(), &message);
            message.ack().unwrap();
        });
        described.count() as u64
    }
}

fn assert_opens_whole(name: &str, options: Options) -> Recovery {
    let dir = copy_of(name);
    let expected = fs::read_to_string(dir.path().join("expected.txt")).unwrap();
    let snapshot = inspecting().snapshot(&dir, "q").unwrap();
    let findings = snapshot.verify(|_, _| ()).unwrap();
    assert!(findings.iter().all(|finding| !finding.kind.is_damage()), "{findings:?}");
    assert!(name.starts_with(&format!("format-{}", snapshot.format)));

    let queue = options.open(&dir, "q").unwrap();
    let (new_id, mut found) = (queue.put("new").unwrap(), Description::new(&queue));
    for name in queue.consumers() {
        let consumer = queue.consumer(&name).unwrap();
        let (depth, snapshot) =
            (consumer.depth(), inspecting().consumer(&name).snapshot(&dir, "q"));
        let snapshot = snapshot.unwrap();
        let ids = Vec::from_iter(snapshot.messages().map(|message| message.unwrap().id()));
        found.consumer(&name);
        let delivered = found.drain(&consumer, new_id);
        for (id, history) in ids.into_iter().map(|id| (id, snapshot.history(id))) {
            history.due.into_iter().for_each(|due| found.scheduled(id, due, history.failures));
        }
        let stats = consumer.stats();
        assert_eq!((stats.depth, stats.damaged), (stats.scheduled + 1, 0));
        assert_eq!(depth, delivered + stats.depth);
    }
    if !snapshot.retain_acked.is_zero() {
        let consumer = queue.consumer(&queue.consumers()[0]).unwrap();
        assert!(!consumer.seek(Seek::Oldest).unwrap().has_gap);
        found.retained();
        found.drain(&consumer, new_id);
    }
    assert_eq!(found.0, expected);
    queue.recovery()
}
