//! What a snapshot says, and that taking one leaves no trace.

use std::fs;
use std::io::{self, ErrorKind};

use diskq::{Queue, inspect};

use crate::fixture::*;

#[test]
fn a_snapshot_has_the_figures_of_the_queue() {
    let f = Fixture::partly_acked(30, 22, &[3, 19]);
    let (snapshot, queue) = (f.snapshot(), f.reopen());
    assert_eq!((snapshot.depth, snapshot.pending, snapshot.segments), (10, 2, 3));
    assert_eq!((snapshot.uid, snapshot.clean), (Some(queue.uid()), true));
    assert_eq!(snapshot.oldest, queue.peek().unwrap().map(|message| message.enqueued_at()));
    assert_eq!(snapshot.disk_bytes, f.files().values().map(|bytes| bytes.len() as u64).sum());
    assert_eq!((snapshot.read.segment, snapshot.read.offset), (f.ids[22] >> 24, f.frame(22).start));
    assert_eq!((snapshot.write.segment, snapshot.write.offset), (f.ids[29] >> 24, f.frame(29).end));
}

#[test]
fn messages_that_were_acked_out_of_order_are_left_out() {
    let f = Fixture::partly_acked(30, 25, &[0, 8, 20, 24]);
    assert_eq!((f.flaws(), f.delivered()), (vec![], vec![0, 8, 20, 24, 25, 26, 27, 28, 29]));
}

#[test]
fn a_new_a_drained_and_a_cleared_queue_are_empty_and_sound() {
    let (cleared, queue) = Fixture::open(20);
    queue.clear().unwrap();
    for f in [Fixture::closed(0), Fixture::partly_acked(20, 20, &[]), cleared] {
        let snapshot = f.snapshot();
        assert_eq!((snapshot.depth, snapshot.oldest, snapshot.read), (0, None, snapshot.write));
        assert_eq!((f.flaws(), snapshot.messages().count()), (vec![], 0));
    }
}

#[test]
fn puts_and_marks_show_at_once_and_acks_after_a_checkpoint() {
    let (f, queue) = Fixture::open(3);
    queue.put_from("log", u64::MAX, ["x"]).unwrap();
    queue.get().unwrap().ack().unwrap();
    let snapshot = f.snapshot();
    assert_eq!((snapshot.depth, snapshot.clean), (4, false));
    assert_eq!(snapshot.source_marks, [("log".to_owned(), u64::MAX)].into());
    queue.sync().unwrap();
    assert_eq!(f.snapshot().depth, 3);
}

#[test]
fn queues_are_listed_once_in_order_without_foreign_files() {
    let dir = tempfile::tempdir().unwrap();
    for name in ["b", "a.diskq.x", "a"] {
        Queue::open(&dir, name).unwrap().put("x").unwrap();
    }
    for foreign in ["c.diskq.meta.bak", "d.diskq.1.dat", "e.diskqueue.meta.dat"] {
        fs::write(dir.path().join(foreign), "x").unwrap();
    }
    assert_eq!(inspect::queues(&dir).unwrap(), ["a", "a.diskq.x", "b"]);
}

#[test]
fn a_queue_that_is_not_there_is_not_found_and_not_created() {
    let f = Fixture::closed(1);
    let (before, missing) = (f.files(), f.dir.path().join("missing"));
    let errors = [
        inspect::snapshot(&f.dir, "other").unwrap_err(),
        inspect::snapshot(&missing, NAME).unwrap_err(),
        inspect::queues(&missing).unwrap_err(),
    ];
    assert_eq!(errors.map(|error| io::Error::from(error).kind()), [ErrorKind::NotFound; 3]);
    assert_eq!(f.files(), before);
}

#[test]
fn a_read_only_copy_of_a_crashed_and_damaged_queue_is_read_and_left_as_it_is() {
    let f = Fixture::killed(3, 3);
    f.spoil(1);
    fs::remove_file(f.dir.path().join("q.diskq.lock")).unwrap();
    let mut paths: Vec<_> = f.files().keys().map(|name| f.dir.path().join(name)).collect();
    paths.push(f.dir.path().into());
    let set_read_only = |is_read_only| {
        for path in &paths {
            let mut permissions = fs::metadata(path).unwrap().permissions();
            permissions.set_readonly(is_read_only);
            fs::set_permissions(path, permissions).unwrap();
        }
    };
    // Root may write regardless, so the times of the last change are the proof.
    let times = || paths.iter().map(|path| fs::metadata(path).unwrap().modified().unwrap());
    set_read_only(true);
    let before = (f.files(), times().collect::<Vec<_>>());
    assert_eq!(f.delivered(), all_but(0..6, [1]));
    assert_eq!((f.files(), times().collect()), before);
    set_read_only(false);
}

#[test]
fn a_segment_that_goes_after_the_snapshot_is_passed_over() {
    let (f, queue) = Fixture::open(21);
    let snapshot = f.snapshot();
    (0..PER_SEGMENT + 1).for_each(|_| queue.get().unwrap().ack().unwrap());
    queue.close().unwrap();
    assert!(!f.segment(0).exists());
    let ids: Vec<_> = snapshot.messages().map(|message| message.unwrap().id()).collect();
    assert_eq!(ids, f.ids[PER_SEGMENT..]);
    assert_eq!(snapshot.verify(|_, _| ()).unwrap(), []);
}

#[test]
fn an_unreadable_segment_is_an_error_and_ends_the_messages() {
    let f = Fixture::closed(21);
    let snapshot = f.snapshot();
    fs::remove_file(f.segment(9)).unwrap();
    fs::create_dir(f.segment(9)).unwrap();
    let results: Vec<_> = snapshot.messages().map(|message| message.is_ok()).collect();
    assert_eq!(results, [vec![true; PER_SEGMENT], vec![false]].concat());
    assert!(snapshot.verify(|_, _| ()).is_err());
}

#[cfg(target_os = "linux")]
#[test]
fn a_snapshot_does_not_read_the_backlog() {
    fn bytes_read() -> u64 {
        let counters = fs::read_to_string("/proc/thread-self/io").unwrap();
        counters.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse().unwrap()
    }
    let dir = tempfile::tempdir().unwrap();
    let queue = options().segment_bytes(1 << 20).open(&dir, NAME).unwrap();
    (0..800).for_each(|_| _ = queue.put([7; 10_000]).unwrap());
    queue.get().unwrap().ack().unwrap();
    queue.sync().unwrap();

    let start = bytes_read();
    let snapshot = inspect::snapshot(&dir, NAME).unwrap();
    let after_snapshot = bytes_read();
    assert_eq!((snapshot.depth, snapshot.messages().count()), (799, 799));
    assert!(after_snapshot - start < 16 << 10, "it read {} bytes", after_snapshot - start);
    assert!(bytes_read() - after_snapshot >= 7_990_000, "the counter does not see reads");
}
