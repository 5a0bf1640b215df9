//! Queues that a release has stored open whole in every later one.
//!
//! The directories under `format-N` never change. Each has an `expected.txt` that was written
//! with it: the uid, the marks, and each unacked message's id, time, attempts and payload.

mod record;

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use diskq::{Queue, Recovery, inspect};

const SOURCES: [&str; 2] = ["app.log", "kafka/é:0"];

fn copy_files(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::write(to.join(entry.file_name()), fs::read(entry.path()).unwrap()).unwrap();
    }
}

fn describe_queue(queue: &Queue) -> String {
    format!("uid {:032x}\nmarks {:?}\n", queue.uid(), SOURCES.map(|name| queue.source_mark(name)))
}

fn describe_message(text: &mut String, id: u64, time: SystemTime, attempts: u32, payload: &[u8]) {
    let millis = time.duration_since(UNIX_EPOCH).unwrap().as_millis();
    writeln!(text, "{id} {millis} {attempts} [{}]", hex::encode(payload)).unwrap();
}

fn assert_opens_whole(name: &str) -> Recovery {
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden").join(name);
    let expected = fs::read_to_string(golden.join("expected.txt")).unwrap();
    let dir = tempfile::tempdir().unwrap();
    copy_files(&golden, dir.path());
    let findings = inspect::snapshot(&dir, "q").unwrap().verify(|_, _| ()).unwrap();
    assert!(findings.iter().all(|finding| !finding.kind.is_damage()), "{findings:?}");

    let queue = Queue::open(&dir, "q").unwrap();
    assert_eq!(queue.depth() as usize, expected.lines().count() - 2);
    let (new_id, mut found) = (queue.put("new").unwrap(), describe_queue(&queue));
    let deliveries = std::iter::repeat_with(|| queue.try_get().unwrap().unwrap());
    for message in deliveries.take_while(|message| message.id() != new_id) {
        let (id, time) = (message.id(), message.enqueued_at());
        describe_message(&mut found, id, time, message.attempts(), &message);
        message.ack().unwrap();
    }
    assert_eq!(found, expected);
    assert_eq!((queue.depth(), queue.stats().damaged), (1, 0));
    queue.recovery()
}

#[test]
fn a_closed_queue_of_format_1_opens_whole() {
    assert_eq!(assert_opens_whole("format-1/closed"), Recovery::default());
}

#[test]
fn a_killed_queue_of_format_1_opens_whole() {
    let found = assert_opens_whole("format-1/killed");
    assert_eq!((found.rotated, found.salvaged, found.metadata_rebuilt), (true, 16, false));
}

#[test]
fn acks_out_of_order_and_source_marks_of_format_1_are_kept() {
    assert_eq!(assert_opens_whole("format-1/acks-and-marks"), Recovery::default());
}
