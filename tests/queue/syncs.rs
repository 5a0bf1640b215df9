//! When puts and acks reach the disk.

use crate::support::*;

#[test]
fn a_flushed_put_waits_for_no_sync_and_sync_covers_it() {
    let (spool, queue) = filled(untimed(), 20);
    let stats = queue.stats();
    assert_eq!((stats.syncs, stats.unsynced_bytes), (0, 20 * FRAME_BYTES as u64));
    for _ in 0..2 {
        queue.sync().unwrap();
        let stats = queue.stats();
        assert_eq!((stats.syncs, stats.unsynced_bytes), (1, 0));
    }
    assert_eq!(spool.killed().open().recovery().salvaged, 0);
}

#[test]
fn a_synced_put_returns_with_nothing_unsynced() {
    let (_spool, queue) = fresh(ten_per_segment().durability(Durability::Synced));
    for nth in 0..25 {
        let before = queue.stats().syncs;
        put(&queue, [nth]);
        let stats = queue.stats();
        assert!(stats.unsynced_bytes == 0 && stats.syncs > before, "{stats:?}");
    }
}

#[test]
fn concurrent_synced_puts_share_syncs() {
    let (_spool, queue) = fresh(untimed().durability(Durability::Synced));
    let putters = spawn_many(&queue, 32, |queue, nth| put(&queue, nth * 50..(nth + 1) * 50));
    let ids = gather(putters);
    let stats = queue.stats();
    assert!(stats.syncs < stats.puts && stats.unsynced_bytes == 0, "{stats:?}");
    assert_eq!(drain_with_ids(&queue).0, ids);
}

#[test]
fn sync_every_bounds_the_unsynced_puts() {
    let (_spool, queue) = fresh(untimed().sync_every(5));
    let assert_bounded = || assert!(queue.stats().unsynced_bytes <= 5 * FRAME_BYTES as u64);
    for nth in 0..50 {
        put(&queue, [nth]);
        assert_bounded();
    }
    assert_eq!(queue.stats().syncs, 10);
    queue.put_batch((50..60).map(message)).unwrap();
    assert_bounded();
}

#[test]
fn the_timer_syncs_puts_with_no_further_call() {
    let (spool, queue) = fresh(defaults().sync_interval(MOMENT));
    for round in 0..3 {
        put(&queue, [round]);
        wait_until("the put is synced", || queue.stats().unsynced_bytes == 0);
        wait_until("the put is recorded", || spool.killed().open().recovery().salvaged == 0);
    }
}

#[test]
fn the_timer_records_the_acks_of_an_owner_that_only_consumes() {
    let (spool, queue) = filled(defaults().sync_interval(MOMENT), 30);
    let queue = spool.reopen(queue);
    let late = next(&queue);
    ack_all(take(&queue, 19));
    wait_until("the acks are recorded", || spool.killed().open().depth() == 11);

    // By now the worker has gone, and one ack must bring it back.
    std::thread::sleep(Duration::from_millis(2500));
    ack(late);
    wait_until("the last ack is recorded", || spool.killed().open().depth() == 10);
    assert_drains(&spool.killed().open(), 20..30);
}

#[test]
fn the_timer_removes_acked_segments() {
    let (spool, queue) = filled(ten_per_segment().sync_interval(MOMENT), 45);
    ack_all(take(&queue, 42));
    wait_until("the segments are gone", || spool.segments() == [spool.segment(4)]);
}

#[test]
fn under_synced_a_getter_sees_a_message_only_once_it_is_synced() {
    let (_spool, queue) = fresh(untimed().durability(Durability::Synced));
    for nth in 0..50 {
        let getter =
            spawn(&queue, |queue| (ack(queue.get().unwrap()), queue.stats().unsynced_bytes));
        put(&queue, [nth]);
        assert_eq!(getter.join(), (nth, 0));
    }
}
