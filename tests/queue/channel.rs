//! `read_chan`.

use diskq::crossbeam_channel::{Receiver, RecvTimeoutError, after, bounded, select};

use crate::support::*;

type Channel = Receiver<diskq::Result<Delivery>>;

/// The queue's channel, once its thread has had the time to make an offer.
fn offering(queue: &Queue) -> Channel {
    let channel = queue.read_chan();
    std::thread::sleep(MOMENT);
    channel
}

#[track_caller]
fn receive(channel: &Channel) -> Delivery {
    channel.recv_timeout(PATIENCE).unwrap().unwrap()
}

#[track_caller]
fn assert_disconnects(channel: &Channel) {
    assert_eq!(channel.recv_timeout(PATIENCE).unwrap_err(), RecvTimeoutError::Disconnected);
}

#[test]
fn every_call_returns_the_same_channel_of_no_capacity() {
    let (_spool, queue) = filled(ten_per_segment(), 25);
    assert!(queue.read_chan().same_channel(&queue.clone().read_chan()));
    assert_eq!(queue.read_chan().capacity(), Some(0));
    let held: Vec<_> = (0..25).map(|_| receive(&queue.read_chan())).collect();
    assert_eq!(queue.depth(), 25, "a receive does not ack");
    assert_eq!(ack_all(held), Vec::from_iter(0..25));
}

#[test]
fn a_select_loop_serves_the_queue_and_a_shutdown_channel() {
    let (_spool, queue) = fresh(untimed());
    let (stop, stopped) = bounded::<()>(0);
    let worker = park(&queue, move |queue| {
        let mut done = Vec::new();
        loop {
            select! {
                recv(queue.read_chan()) -> job => done.push(ack(job.unwrap().unwrap())),
                recv(after(Duration::from_micros(100))) -> _ => {}
                recv(stopped) -> _ => return done,
            }
        }
    });
    put(&queue, 0..200);
    wait_until("all is acked", || queue.depth() == 0);
    drop(stop);
    assert_eq!(worker.join(), Vec::from_iter(0..200));
    assert_eq!(queue.stats().redeliveries, 0);
}

#[test]
fn the_message_on_offer_is_not_in_flight_and_counts_no_attempt() {
    let (spool, queue) = filled(untimed(), 1);
    let _channel = offering(&queue);
    assert_eq!(queue.stats().in_flight, 0);
    let queue = spool.reopen(queue);
    assert_eq!(receive(&offering(&queue)).attempts(), 1);
}

#[test]
fn get_and_peek_take_the_offer_back() {
    let (_spool, queue) = filled(untimed(), 300);
    let channel = offering(&queue);
    for nth in 0..300 {
        let delivery = match nth % 3 {
            0 => next(&queue),
            1 => receive(&channel),
            _ => {
                assert_eq!(number(&queue.peek().unwrap().unwrap()), nth);
                receive(&channel)
            }
        };
        assert_eq!((delivery.attempts(), ack(delivery)), (1, nth));
    }
}

#[test]
fn a_nack_goes_ahead_of_the_message_on_offer() {
    let (_spool, queue) = filled(untimed(), 2);
    let channel = queue.read_chan();
    for attempt in 1..200 {
        let delivery = receive(&channel);
        assert_eq!((number(&delivery), delivery.attempts()), (0, attempt));
        std::thread::yield_now();
    }
}

#[test]
fn a_retry_comes_through_the_channel_when_it_is_due() {
    let (_spool, queue) = filled(untimed(), 1);
    let channel = queue.read_chan();
    let delivery = assert_takes_a_moment(|| {
        receive(&channel).retry_after(MOMENT);
        receive(&channel)
    });
    assert_eq!(delivery.attempts(), 2);
}

#[test]
fn clear_and_the_cap_take_the_offer_back() {
    let options = untimed().max_disk_bytes(256 * KIB).when_full(WhenFull::DropOldest);
    let (_spool, queue) = filled(options, 3);
    let channel = offering(&queue);
    assert_eq!(queue.clear().unwrap(), 3);
    assert_eq!(channel.recv_timeout(MOMENT).unwrap_err(), RecvTimeoutError::Timeout);

    for nth in 0..100 {
        queue.put(sized(nth, 4 * KIB)).unwrap();
    }
    assert_eq!(ack(receive(&channel)), queue.stats().dropped);
}

#[test]
fn the_channel_obeys_max_in_flight() {
    let (_spool, queue) = filled(untimed().max_in_flight(1), 2);
    let channel = queue.read_chan();
    let first = receive(&channel);
    assert!(channel.recv_timeout(MOMENT).is_err());
    assert_eq!((ack(first), ack(receive(&channel))), (0, 1));
}

#[test]
fn the_channel_disconnects_at_close_delete_and_drop() {
    for end in [|queue: Queue| queue.close().unwrap(), |queue: Queue| queue.delete().unwrap(), drop]
    {
        for count in [0, 2] {
            let (_spool, queue) = filled(untimed(), count);
            let channel = offering(&queue);
            end(queue);
            assert_disconnects(&channel);
        }
    }
    let (_spool, queue) = filled(untimed(), 1);
    queue.close().unwrap();
    assert_disconnects(&queue.read_chan());
}

#[test]
fn the_channel_of_a_finished_queue_disconnects_once_all_is_acked() {
    let (_spool, queue) = filled(untimed(), 1);
    let channel = queue.read_chan();
    queue.finish();
    receive(&channel).nack();
    ack(receive(&channel));
    assert_disconnects(&channel);
}
