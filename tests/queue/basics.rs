//! Put, get, peek, ack and clear, as go-diskqueue's users know them.

use std::time::SystemTime;

use crate::support::*;

#[test]
fn any_bytes_come_back_unchanged() {
    let large = (0..3 * MIB).map(|nth| (nth % 251) as u8).collect();
    let payloads = [vec![], vec![0; 4096], (0..=255).collect(), b"a\r\n".to_vec(), large, vec![]];
    let (spool, queue) = fresh(untimed());
    for payload in &payloads {
        queue.put(payload).unwrap();
    }
    queue.put_batch(&payloads).unwrap();

    let queue = spool.reopen(queue);
    for payload in payloads.iter().chain(&payloads) {
        assert!(next(&queue).ack_into_vec().unwrap() == *payload, "{} bytes", payload.len());
    }
    assert_drains(&queue, []);
}

#[test]
fn depth_is_right_after_every_step_across_rolls() {
    let (spool, queue) = fresh(ten_per_segment());
    for nth in 0..25 {
        put(&queue, [nth]);
        assert_eq!(queue.depth(), nth + 1);
    }
    assert_eq!(spool.segments().len(), 3);
    for nth in 0..25 {
        let delivery = next(&queue);
        assert_eq!(queue.depth(), 25 - nth, "a message in flight counts");
        assert_eq!((ack(delivery), queue.depth()), (nth, 24 - nth));
    }
}

#[test]
fn an_id_is_the_segment_number_and_the_index() {
    let (_spool, queue) = fresh(ten_per_segment());
    let ids = put(&queue, 0..25);
    assert_eq!(ids, Vec::from_iter((0..25).map(|nth| ((nth / 10) << 24) + nth % 10)));
    assert_eq!(drain_with_ids(&queue).0, ids);
}

#[test]
fn a_message_keeps_its_id_and_time_for_life() {
    let (spool, queue) = fresh(untimed());
    let before = SystemTime::now() - Duration::from_millis(1);
    let id = queue.put("one").unwrap();
    let time = next(&queue).enqueued_at();
    assert!((before..=SystemTime::now()).contains(&time));

    std::thread::sleep(MOMENT);
    for ending in Ending::ALL.into_iter().rev() {
        let left = ending.leave(&spool, &queue);
        let delivery = next(&left.open());
        assert_eq!((delivery.id(), delivery.enqueued_at()), (id, time), "{ending:?}");
    }
}

#[test]
fn peek_repeats_and_consumes_nothing() {
    let (_spool, queue) = filled(ten_per_segment(), 25);
    for nth in 0..25 {
        let peeked = queue.peek().unwrap().unwrap();
        assert_eq!(queue.peek().unwrap().as_ref(), Some(&peeked));
        assert_eq!((number(&peeked), queue.depth(), queue.stats().in_flight), (nth, 25 - nth, 0));

        let delivery = next(&queue);
        assert_eq!((delivery.id(), delivery.attempts()), (peeked.id(), 1));
        assert_eq!(delivery.ack_into_vec().unwrap(), peeked.into_vec());
    }
    assert_eq!(queue.peek().unwrap(), None);
}

#[test]
fn peek_shows_what_a_get_would_hand_out() {
    let (_spool, queue) = filled(untimed(), 2);
    let peek = || queue.peek().unwrap().map(|message| number(&message));
    let first = next(&queue);
    assert_eq!(peek(), Some(1));
    let _second = next(&queue);
    assert_eq!(peek(), None);
    first.nack();
    assert_eq!(peek(), Some(0));
}

#[test]
fn a_get_waits_for_a_message_or_for_its_timeout() {
    let (_spool, queue) = fresh(untimed());
    assert!(queue.try_get().unwrap().is_none());
    assert!(assert_takes_a_moment(|| queue.get_timeout(MOMENT)).unwrap().is_none());

    let getter = park(&queue, |queue| queue.get());
    put(&queue, [0]);
    assert_eq!(ack(getter.join().unwrap()), 0);

    let getter = park(&queue, |queue| queue.get_timeout(Duration::MAX));
    put(&queue, [1]);
    assert_eq!(getter.join().unwrap().map(ack), Some(1));
}

#[test]
fn acks_in_any_order_hold_after_a_sync_or_a_close() {
    for ending in Ending::RECORDED {
        let (spool, queue) = filled(ten_per_segment(), 30);
        queue.put_batch((30..50).map(message)).unwrap();
        let mut held = take(&queue, 45);
        fastrand::Rng::with_seed(1).shuffle(&mut held);
        let acked = ack_all(held.split_off(15));

        let left = ending.leave(&spool, &queue);
        let queue = left.open();
        assert_eq!(queue.depth(), 20);
        assert_drains(&queue, (0..50).filter(|number| !acked.contains(number)));
    }
}

#[test]
fn clear_in_mid_read_frees_the_files_and_the_queue_works_on() {
    let (spool, queue) = filled(ten_per_segment(), 95);
    ack_all(take(&queue, 13));
    let [acked, nacked, retried] = take(&queue, 3).try_into().unwrap();
    retried.retry_after(Duration::from_millis(1));

    assert_eq!(queue.clear().unwrap(), 82);
    assert_eq!(queue.depth(), 0);
    let lens: Vec<_> = spool.segments().iter().map(|path| len(path)).collect();
    assert!(lens.len() == 1 && lens[0] <= SEGMENT_HEADER_BYTES as u64, "{lens:?}");
    assert_mentions(&spool.log(log::Level::Info).concat(), &[&" 82 "]);
    assert_drains(&spool.killed().open(), []);

    let last_id = acked.id();
    assert!(put(&queue, [100])[0] > last_id);
    acked.ack().unwrap();
    nacked.nack();
    assert_eq!((queue.depth(), queue.stats().in_flight), (1, 0));
    assert_drains(&queue, [100]);
    assert_accounted(&queue);
}

#[test]
fn clear_of_a_new_or_empty_queue_removes_nothing() {
    let (spool, queue) = fresh(untimed());
    assert_eq!(queue.clear().unwrap(), 0);
    assert_drains(&queue, []);
    assert_eq!((queue.clear().unwrap(), queue.clear().unwrap()), (0, 0));
    assert_drains(&spool.reopen(queue), []);
    spool.assert_quiet();
}

#[test]
fn debug_output_leaves_the_payload_out() {
    let (_spool, queue) = fresh(untimed());
    queue.put("secret").unwrap();
    let text = format!("{:?} {:?} {queue:?}", queue.peek().unwrap(), next(&queue));
    assert!(!text.contains("secret") && !text.contains("115, 101"), "{text}");
}
