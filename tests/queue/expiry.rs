//! `max_age`.

use std::thread::sleep;

use crate::support::*;

const AGE: Duration = Duration::from_millis(300);

/// A queue with the messages `0..count`, which it opens before they are too old, as a rule.
fn ageing(options: Options, count: u64) -> (Spool, Queue) {
    let (spool, queue) = filled(options.clone(), count);
    drop(queue);
    let queue = spool.open_with(options.max_age(AGE));
    (spool, queue)
}

fn outlive_the_limit() {
    sleep(AGE + MOMENT);
}

#[test]
fn young_messages_stay() {
    let (spool, queue) = filled(ten_per_segment().max_age(HOUR), 25);
    let queue = spool.reopen(queue);
    assert_drains(&queue, 0..25);
    assert_eq!(queue.stats().expired, 0);
}

#[test]
fn each_message_is_checked_as_it_is_handed_out() {
    let (spool, queue) = filled(untimed(), 5);
    outlive_the_limit();
    let start = Instant::now();
    put(&queue, 5..8);
    drop(queue);

    let queue = spool.open_with(untimed().max_age(AGE));
    let peeked = queue.peek().unwrap().map(|message| number(&message));
    let delivered = drain(&queue);
    // On a crowded machine the young ones may have grown old too.
    let is_late = start.elapsed() >= AGE - MOMENT;
    assert!((peeked, &delivered[..]) == (Some(5), &[5, 6, 7]) || is_late, "{delivered:?}");
    assert!(delivered.iter().chain(&peeked).all(|&number| number >= 5));
    let expired = 8 - delivered.len() as u64;
    assert_eq!((queue.stats().expired, queue.depth()), (expired, 0));

    let queue = spool.reopen(queue);
    assert_eq!(logged_total(&spool.warnings(), "expired"), expired);
    assert_drains(&queue, []);
}

#[test]
fn expired_segments_are_gone_after_a_put_a_get_or_an_open() {
    let [at_put, at_get] = [(); 2].map(|()| ageing(ten_per_segment(), 30));
    let at_open = at_put.0.killed();
    outlive_the_limit();

    put(&at_put.1, [30]);
    assert!(at_get.1.try_get().unwrap().is_none());
    let opened = at_open.open_with(ten_per_segment().max_age(AGE));
    let expired = [at_put.1.stats().expired, at_get.1.stats().expired, 30 - opened.depth()];
    assert!(expired.iter().all(|&count| count >= 30), "{expired:?}");
    for (spool, queue) in [at_put, at_get, (at_open, opened)] {
        queue.sync().unwrap();
        assert_eq!(spool.segments().len(), 1);
    }
}

#[test]
fn a_message_that_grows_old_while_it_is_nacked_or_on_offer_is_not_delivered() {
    let (_spool, queue) = fresh(untimed().max_age(AGE));
    put(&queue, 0..3);
    let held = queue.get_batch(BatchLimits::new(2).timeout(Duration::ZERO)).unwrap();
    let channel = queue.read_chan();
    outlive_the_limit();
    held.nack();
    assert!(channel.recv_timeout(MOMENT).is_err());
    assert!(queue.try_get().unwrap().is_none());
    assert_eq!((queue.stats().expired, queue.depth()), (3, 0));
}

#[test]
fn an_ack_of_an_expired_message_is_ok() {
    let (_spool, queue) = ageing(untimed(), 3);
    let held = queue.get_batch(BatchLimits::new(2).timeout(Duration::ZERO)).unwrap();
    outlive_the_limit();
    assert!(queue.try_get().unwrap().is_none());
    held.ack().unwrap();
    let stats = queue.stats();
    assert_eq!((stats.acks + stats.expired, stats.depth, stats.in_flight), (3, 0, 0));
}

#[test]
fn a_blocked_put_returns_once_expiry_makes_room() {
    let (_spool, queue) = fresh(untimed().max_disk_bytes(256 * KIB).max_age(AGE));
    spawn(&queue, |queue| (0..20).try_for_each(|nth| queue.put(sized(nth, 16 * KIB)).map(drop)))
        .join()
        .unwrap();
    assert!(queue.stats().expired > 0);
    assert_accounted(&queue);
}
