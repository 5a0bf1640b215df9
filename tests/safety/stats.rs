//! `Queue::stats` of a queue that has only named consumers.

use crate::common::*;

#[test]
fn a_loss_stays_counted_when_the_consumer_that_had_it_catches_up() {
    let options = untimed().consumers(["fast", "slow"]).max_disk_bytes(64 * KIB);
    let (_spool, queue) = fresh(options.when_full(WhenFull::DropOldest));
    let [fast, slow] = consumers(&queue, ["fast", "slow"]);
    for nth in 0..200 {
        put_sized(&queue, [nth], 1000);
        assert_eq!(fast.drain(), [nth]);
    }
    let dropped = slow.stats().dropped;
    assert!(dropped > 100);
    slow.drain();
    put(&queue, [200]);
    assert_eq!(slow.drain(), [200]);

    let stats = queue.stats();
    assert_eq!((stats.dropped, stats.acks, stats.depth), (dropped, 200, 1));
}

#[test]
fn each_figure_is_the_largest_and_oldest_is_the_oldest() {
    let (_spool, queue) = filled(untimed().consumers(["a", "b"]), 1);
    std::thread::sleep(Duration::from_millis(3));
    put(&queue, 1..10);
    let [a, b] = consumers(&queue, ["a", "b"]);
    let held = a.hold(2);
    a.drain();
    ack(b.ready());

    let stats = queue.stats();
    assert_eq!((stats.depth, queue.depth(), stats.in_flight, stats.acks), (9, 9, 2, 8));
    assert_eq!(stats.oldest, Some(held[0].enqueued_at()));
    assert!(stats.oldest < b.stats().oldest);
}
