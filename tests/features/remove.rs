//! `Consumer::remove`.

use crate::common::*;

#[test]
fn any_unacked_message_can_be_removed_durably_from_one_consumer() {
    let (spool, queue) = fresh(small_segments().consumers(["a", "b"]));
    let mut ids = put(&queue, 0..20);
    ids.extend(queue.put_batch((20..30).map(message)).unwrap());
    let [a, b] = consumers(&queue, ["a", "b"]);
    let [in_flight, nacked, delayed, scheduled] = a.hold(4).try_into().unwrap();
    nacked.nack();
    delayed.retry_after(HOUR);
    scheduled.retry_at(in_an_hour());

    let mut left = range(0..30);
    for nth in [25, 0, 1, 2, 3, 4, 15, 29] {
        assert!(a.remove(ids[nth]).unwrap(), "message {nth}");
        assert!(!a.remove(ids[nth]).unwrap(), "message {nth}, again");
        left.retain(|&number| number != nth as u64);
        let killed = spool.killed();
        assert_eq!(
            [a.depth(), killed.open().consumer("a").unwrap().depth()],
            [left.len() as u64; 2]
        );
    }
    in_flight.nack();
    assert_eq!(spool.killed().open().consumer("a").unwrap().drain(), left);
    let stats = a.stats();
    assert_eq!((stats.cleared, stats.pending, stats.retrying, stats.scheduled), (8, 0, 0, 0));
    assert_eq!((a.drain(), a.depth(), b.drain()), (left, 0, range(0..30)));
    a.assert_accounted(0);
}

#[test]
fn an_id_that_is_acked_or_belongs_to_no_message_is_not_removed() {
    let (_spool, queue) = fresh(small_segments());
    let (ids, consumer) = (put(&queue, 0..30), default(&queue));
    ack(next(&queue));
    let after_a_segment = ids.windows(2).find(|pair| pair[1] > pair[0] + 1).unwrap()[0] + 1;
    for id in [ids[0], after_a_segment, ids[29] + 1, ids[29] + (1 << 40), u64::MAX] {
        assert!(!consumer.remove(id).unwrap(), "id {id}");
    }
    assert_drains(&queue, 1..30);
}

#[test]
fn at_most_1024_unread_messages_can_be_removed() {
    let spool = Spool::fast(untimed());
    let queue = spool.open();
    let (ids, consumer) = (put(&queue, 0..2100), default(&queue));
    let mut odd = ids.iter().copied().skip(1).step_by(2);
    assert!(odd.by_ref().take(1024).all(|id| consumer.remove(id).unwrap()));
    let one_more = odd.next().unwrap();
    let refused = assert_changes_nothing(&spool, || consumer.remove(one_more));
    assert_mentions(&assert_fails!(refused, InvalidOptions), &[&1024]);
    assert_eq!(queue.depth(), 2100 - 1024);

    // Reading past a removed message frees its place.
    assert_eq!(ack_all(take(&queue, 2)), [0, 2]);
    assert!(consumer.remove(one_more).unwrap());
    assert_drains(&spool.reopen(queue), (4..2100).filter(|n| n % 2 == 0 || *n > 2049));
}

#[test]
fn removing_the_only_message_frees_a_slot_and_ends_a_finished_queue() {
    let (_spool, queue) = filled(untimed().max_in_flight(1), 2);
    let (consumer, first) = (default(&queue), next(&queue));
    let get = park(&queue, |queue| queue.get());
    assert!(consumer.remove(first.id()).unwrap());
    let second = get.join().unwrap();
    queue.finish();
    let get = park(&queue, |queue| queue.get());
    assert!(consumer.remove(second.id()).unwrap());
    assert_fails!(get.join(), Closed);
    assert_eq!((ack(first), ack(second), queue.stats().acks), (0, 1, 0));
}

#[test]
fn a_message_that_a_channel_is_offering_can_be_removed() {
    let (_spool, queue) = fresh(untimed());
    let (ids, channel) = (put(&queue, 0..2), queue.read_chan());
    std::thread::sleep(MOMENT);
    assert!(default(&queue).remove(ids[0]).unwrap());
    assert_eq!(ack(channel.recv_timeout(PATIENCE).unwrap().unwrap()), 1);
}

#[test]
fn removed_messages_are_not_counted_again_by_clear_or_a_seek() {
    let ends: [fn(&Queue); 2] =
        [|it| _ = it.clear().unwrap(), |it| _ = default(it).seek(Seek::End).unwrap()];
    for end in ends {
        let (spool, queue) = fresh(small_segments());
        let ids = put(&queue, 0..30);
        assert!([5, 17, 29].iter().all(|&nth| default(&queue).remove(ids[nth]).unwrap()));
        end(&queue);
        default(&queue).assert_accounted(0);
        assert_drains(&spool.reopen(queue), []);
    }
}
