//! What a queue reports after a crash, and after a producer has repeated itself.

use crate::support::*;

fn is_clean(spool: &Spool) -> bool {
    diskq::inspect::snapshot(spool.path(), "q").unwrap().clean
}

#[test]
fn a_queue_that_was_never_closed_is_not_clean() {
    for ending in [Ending::Killed, Ending::KilledAfterSync] {
        let (mut spool, mut queue) = filled(untimed(), 3);
        // The later owners put nothing, and are killed too.
        for life in 0..3 {
            let left = ending.leave(&spool, &queue);
            assert!(!is_clean(&left), "{ending:?}, life {life}");
            queue = left.open();
            spool = left;
        }
        queue.close().unwrap();
        assert!(is_clean(&spool));
    }
}

#[test]
fn puts_that_are_skipped_after_a_log_file_is_truncated_are_counted() {
    let (spool, queue) = fresh(untimed());
    let put_at = |offset| queue.put_from("app.log", offset, [message(offset)]).unwrap().is_some();
    assert_eq!([100, 200].map(put_at), [true, true]);
    assert_eq!(queue.stats().skipped_puts, 0);

    assert_eq!([100, 200, 300].map(put_at), [false, false, true]);
    queue.put_batch([""; 0]).unwrap();
    assert_eq!((queue.stats().skipped_puts, queue.stats().puts), (2, 3));

    let queue = spool.reopen(queue);
    assert_eq!(queue.stats().skipped_puts, 0);
    assert_drains(&queue, [100, 200, 300]);
}

#[test]
fn corrupted_bytes_are_copied_although_their_segment_is_removed_first() {
    /// Makes a checkpoint between the report of the corruption and its copy.
    struct SyncsAtErrors(Queue);

    impl log::Log for SyncsAtErrors {
        fn enabled(&self, _: &log::Metadata) -> bool {
            true
        }

        fn log(&self, _: &log::Record) {
            self.0.sync().unwrap();
        }

        fn flush(&self) {}
    }

    alone(|| {
        let dir = tempfile::tempdir().unwrap();
        let queue = ten_per_segment().open(&dir, "q").unwrap();
        log::set_logger(Box::leak(Box::new(SyncsAtErrors(queue.clone())))).unwrap();
        log::set_max_level(log::LevelFilter::Error);
        put(&queue, 0..15);
        let segment = dir.path().join("q.diskq.000000.dat");
        edit(&segment, |bytes| *bytes.last_mut().unwrap() ^= 1);
        assert_eq!(drain(&queue), Vec::from_iter((0..9).chain(10..15)));
        assert!(!segment.exists());
        assert_eq!(len(&segment.with_extension("dat.bad")), FRAME_BYTES as u64);
    });
}
