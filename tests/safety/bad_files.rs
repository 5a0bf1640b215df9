//! A `.bad` file holds the text of messages, so it goes when they are discarded.

use crate::common::*;

/// A queue whose reader has passed a corrupted message, and has more to read.
fn with_a_bad_file() -> (Spool, Queue) {
    let (spool, queue) = fresh(untimed());
    put_sized(&queue, 0..5, 1000);
    queue.close().unwrap();
    corrupt(&spool.segment(0));
    let queue = spool.open();
    assert_eq!(ack_all(take(&queue, 3)), [0, 1, 3]);
    assert_eq!(spool.files_ending("bad").len(), 1);
    (spool, queue)
}

#[test]
fn clear_removes_the_bad_files() {
    for (is_drained, is_reopened) in [(false, false), (false, true), (true, false), (true, true)] {
        let (spool, mut queue) = with_a_bad_file();
        if is_drained {
            drain(&queue);
            queue.sync().unwrap();
        }
        if is_reopened {
            queue = spool.reopen(queue);
        }
        queue.clear().unwrap();
        let left = spool.files_ending("bad");
        assert!(left.is_empty(), "drained: {is_drained}, reopened: {is_reopened}");
        assert_drains(&queue, []);
    }
}

#[test]
fn expiry_removes_the_bad_files() {
    for is_drained in [false, true] {
        let (spool, queue) = with_a_bad_file();
        if is_drained {
            drain(&queue);
        }
        queue.close().unwrap();
        let queue = spool.open_with(defaults().sync_interval(MOMENT).max_age(MOMENT));
        wait_until("the .bad file is gone", || spool.files_ending("bad").is_empty());
        assert_eq!(queue.depth(), 0);
    }
}
