//! `retain_acked`: acked messages stay for a while, but never at the expense of a put.

use std::fs;

use crate::common::*;
use crate::flushed::flushed;

/// A queue that has retained the acked messages `0..count`.
fn retained(options: Options, count: u64) -> (Spool, Queue) {
    let (spool, queue) = filled(options, count);
    assert_eq!(drain(&queue), range(0..count));
    queue.sync().unwrap();
    (spool, queue)
}

fn replay(queue: &Queue) -> Vec<u64> {
    default(queue).seek(Seek::Oldest).unwrap();
    drain(queue)
}

#[test]
fn acked_messages_stay_but_are_not_delivered_again_until_a_seek() {
    for ending in Ending::ALL {
        let (spool, queue) = retained(small_segments().retain_acked(HOUR), 50);
        let spool = ending.leave(&spool, &queue);
        let queue = spool.open();
        assert_eq!((queue.depth(), drain(&queue)), (0, vec![]));
        queue.sync().unwrap();
        assert_eq!(replay(&queue), range(0..50));
    }
}

#[test]
fn a_large_drained_active_segment_is_retained_too() {
    let (spool, queue) = retained(untimed().retain_acked(Duration::MAX), 2000);
    assert_eq!(replay(&spool.reopen(queue)), range(0..2000));
}

#[test]
fn the_stored_value_holds_until_zero_turns_it_off() {
    let (spool, queue) = retained(small_segments().retain_acked(HOUR), 50);
    queue.close().unwrap();
    for loss in MetadataLoss::ALL {
        let spool = loss.strike(&spool);
        let queue = spool.open_with(flushed());
        drain(&queue);
        queue.sync().unwrap();
        assert_eq!((snapshot(&spool).retain_acked, replay(&queue)), (HOUR, range(0..50)));
    }

    spool.open_with(small_segments().retain_acked(Duration::ZERO)).close().unwrap();
    assert_eq!(snapshot(&spool).retain_acked, Duration::ZERO);
    assert_eq!(replay(&spool.open_with(flushed())), []);
}

#[test]
fn an_idle_queue_removes_them_when_their_time_is_over() {
    let time = Duration::from_millis(700);
    for restarts in [false, true] {
        let start = Instant::now();
        let (spool, mut queue) = retained(small_segments().retain_acked(time), 50);
        if restarts {
            queue = spool.reopen(queue);
        }
        wait_until("the sealed segments go", || spool.segments().len() == 1);
        assert!(start.elapsed() >= time);
        assert_eq!((queue.stats().expired, queue.stats().dropped), (0, 0));
    }
}

#[test]
fn unacked_messages_outlast_the_time() {
    let (spool, queue) = filled(small_segments().retain_acked(Duration::from_millis(1)), 50);
    std::thread::sleep(MOMENT);
    queue.sync().unwrap();
    assert_drains(&spool.reopen(queue), 0..50);
}

#[test]
fn under_the_cap_the_oldest_acked_messages_go_first() {
    for when_full in [WhenFull::Block, WhenFull::Reject, WhenFull::DropOldest] {
        let options = untimed().max_disk_bytes(64 * KIB).when_full(when_full);
        let spool = Spool::fast(options.retain_acked(HOUR));
        let queue = spool.open();
        for n in 0..2000 {
            put(&queue, [n]);
            assert_eq!(ack(next(&queue)), n);
        }
        assert!(spool.bytes() <= 64 * KIB);
        let kept = replay(&queue);
        assert!(kept.len() > 300, "{when_full:?} keeps only {}", kept.len());
        assert_eq!((&kept, queue.stats().dropped), (&range(kept[0]..2000), 0));
        spool.assert_quiet();
    }
}

#[test]
fn as_many_unacked_messages_fit_as_without_retention() {
    let options = untimed().max_disk_bytes(64 * KIB).when_full(WhenFull::Reject);
    let [without, with] = [Duration::ZERO, HOUR].map(|time| {
        let (_spool, queue) =
            retained(options.clone().consumers(["default"]).retain_acked(time), 300);
        (0..).take_while(|&n| queue.put(message(n)).is_ok()).count()
    });
    // The newest acked messages share their segment with unacked ones.
    assert!(with + 8 * KIB as usize / FRAME_BYTES >= without, "{with} and {without}");
}

#[test]
fn clear_removes_them_even_if_a_file_survives_a_crash() {
    let (spool, queue) = retained(small_segments().retain_acked(HOUR), 50);
    let before = spool.contents();
    assert_eq!(queue.clear().unwrap(), 0);
    let killed = spool.killed();
    assert_eq!(replay(&queue), []);

    for (path, bytes) in before.iter().filter(|(path, _)| path.extension().unwrap() == "dat") {
        fs::write(killed.path().join(path.file_name().unwrap()), bytes).unwrap();
    }
    let queue = killed.open();
    assert_eq!(replay(&queue), []);
    assert_drains(&queue, []);
}

#[test]
fn max_age_removes_them_and_counts_no_loss() {
    let options = small_segments().retain_acked(HOUR);
    let (spool, queue) = retained(options.clone(), 50);
    drop(queue);
    let queue = spool.open_with(options.max_age(Duration::from_millis(300)));
    wait_until("the sealed segments go", || spool.segments().len() == 1);
    wait_until("the last ones expire", || default(&queue).seek(Seek::Oldest).unwrap().depth == 0);
    assert_eq!(drain(&queue), []);
    default(&queue).assert_accounted(0);
}
