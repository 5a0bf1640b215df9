//! Each named consumer gets every message, at its own pace.

use std::thread;

use crate::common::*;

fn two() -> Options {
    small_segments().consumers(["a", "b"])
}

#[test]
fn every_way_of_getting_delivers_every_message() {
    type Get = fn(&Consumer) -> Vec<u64>;
    let ways: &[(&str, Get)] = &[
        ("get", |it| ack_all(std::iter::from_fn(|| it.get().ok()))),
        ("get_timeout", |it| ack_all(std::iter::from_fn(|| it.get_timeout(PATIENCE).ok()?))),
        ("try_get", |it| {
            ack_all(std::iter::repeat_with(|| it.try_get()).map_while(Result::ok).flatten())
        }),
        ("get_batch", |it| {
            ack_all(std::iter::from_fn(|| it.get_batch(BatchLimits::new(7)).ok()).flatten())
        }),
        ("read_chan", |it| ack_all(it.read_chan().into_iter().map(Result::unwrap))),
        ("buffered", |it| ack_all(it.read_chan_buffered(16).into_iter().map(Result::unwrap))),
        ("unbuffered", |it| ack_all(it.read_chan_buffered(0).into_iter().map(Result::unwrap))),
        #[cfg(feature = "async")]
        ("get_async", |it| {
            ack_all(std::iter::from_fn(|| futures_lite::future::block_on(it.get_async()).ok()))
        }),
        #[cfg(feature = "async")]
        ("get_batch_async", |it| {
            let get = || futures_lite::future::block_on(it.get_batch_async(BatchLimits::new(7)));
            ack_all(std::iter::from_fn(|| get().ok()).flatten())
        }),
        #[cfg(feature = "async")]
        ("stream", |it| ack_all(futures_lite::stream::block_on(it.stream()).map(Result::unwrap))),
    ];
    let spool = Spool::fast(small_segments().consumers(ways.iter().map(|(name, _)| name)));
    let queue = spool.open();
    put(&queue, 0..50);
    let start = |&(name, get): &(&'static str, Get)| {
        (name, spawn(&queue, move |queue| get(&queue.consumer(name).unwrap())))
    };
    let tasks: Vec<_> = ways.iter().map(start).collect();
    put(&queue, 50..200);
    queue.finish();
    for (name, task) in tasks {
        assert_eq!(task.join(), range(0..200), "{name}");
        let stats = queue.consumer(name).unwrap().stats();
        assert_eq!((stats.puts, stats.acks, stats.depth, stats.redeliveries), (200, 200, 0, 0));
    }
    spool.assert_quiet();
}

#[test]
fn a_handle_has_a_name_is_shared_by_its_clones_and_keeps_the_queue_open() {
    fn shareable<T: Clone + Send + Sync + std::fmt::Debug>(handle: T) -> T {
        handle
    }
    let (spool, queue) = filled(two(), 4);
    let a = shareable(queue.consumer("a").unwrap());
    let (clone, again) = (a.clone(), queue.consumer("a").unwrap());
    drop(queue);
    assert_eq!(a.name(), "a");
    assert_mentions(&format!("{a:?}"), &[&r#""a""#]);
    assert_eq!(ack_all([a.ready(), clone.ready(), again.ready()]), [0, 1, 2]);
    assert_fails!(spool.try_open(), Locked);

    drop((a, clone, again));
    let queue = spool.open();
    assert!(!queue.recovery().rotated);
    assert_eq!(consumers(&queue, ["a", "b"]).map(|it| it.depth()), [1, 4]);
}

#[test]
fn positions_acks_and_attempts_are_separate_and_survive_a_restart() {
    for ending in Ending::RECORDED {
        let (spool, queue) = filled(two(), 30);
        let [a, b] = consumers(&queue, ["a", "b"]);
        let mut held = a.hold(25);
        let kept = held.remove(3);
        ack_all(held);
        b.ready().nack();
        b.ready().nack();
        assert_eq!(a.peek().unwrap().map(|it| number(&it)), Some(25));
        assert_eq!(b.peek().unwrap().map(|it| number(&it)), Some(0));
        let counters = |it: Stats| (it.depth, it.in_flight, it.acks, it.redeliveries);
        assert_eq!([a.stats(), b.stats()].map(counters), [(6, 1, 24, 0), (30, 0, 0, 1)]);

        let spool = ending.leave(&spool, &queue);
        drop(kept);
        let [a, b] = consumers(&spool.open(), ["a", "b"]);
        assert_eq!([a.ready().attempts(), b.ready().attempts()], [2, 3], "{ending:?}");
        assert_eq!((a.drain(), b.drain()), (vec![3, 25, 26, 27, 28, 29], range(0..30)));
    }
}

#[test]
fn a_kill_loses_no_put_for_any_consumer() {
    let (spool, queue) = filled(two(), 15);
    assert_eq!(queue.consumer("a").unwrap().drain(), range(0..15));
    queue.sync().unwrap();
    put(&queue, 15..40);
    let spool = spool.killed();
    let [a, b] = consumers(&spool.open(), ["a", "b"]);
    assert_eq!((a.depth(), b.depth()), (25, 40));
    assert_eq!((a.drain(), b.drain()), (range(15..40), range(0..40)));
}

#[test]
fn a_message_is_stored_once_and_stays_until_every_consumer_has_acked_it() {
    let names = Vec::from_iter((0..8).map(|nth| nth.to_string()));
    let (spool, queue) = filled(untimed().segment_bytes(16 * KIB).consumers(&names), 2000);
    let frames = 2000 * FRAME_BYTES as u64;
    for name in &names {
        queue.sync().unwrap();
        assert!((frames..frames + 32 * KIB).contains(&spool.bytes()), "{}", spool.bytes());
        assert_eq!(queue.consumer(name).unwrap().drain(), range(0..2000));
    }
    queue.sync().unwrap();
    assert!(spool.bytes() < 32 * KIB);
}

#[test]
fn max_in_flight_stalls_one_consumer_and_not_the_others() {
    let (_spool, queue) = filled(two().max_in_flight(3), 20);
    let [a, b] = consumers(&queue, ["a", "b"]);
    assert!(!a.stats().stalled);
    let mut held = a.hold(3);
    a.assert_nothing_is_ready();
    assert_eq!((a.stats().stalled, b.stats().stalled), (true, false));
    assert_eq!(b.drain(), range(0..20));
    ack(held.remove(1));
    assert!(!a.stats().stalled);
    assert_eq!(ack(a.ready()), 3);
}

#[test]
fn a_consumer_at_its_limit_with_nothing_unread_is_not_stalled() {
    let (_spool, queue) = filled(untimed().max_in_flight(3), 3);
    let _held = take(&queue, 3);
    assert!(!queue.stats().stalled);
    put(&queue, [3]);
    assert!(queue.stats().stalled);
}

#[test]
fn each_consumer_has_its_own_end_after_finish() {
    let (_spool, queue) = filled(two(), 3);
    let [a, b] = consumers(&queue, ["a", "b"]);
    assert_eq!(a.drain(), [0, 1, 2]);
    let waiting = park(&queue, |queue| queue.consumer("a").unwrap().get());
    queue.finish();
    assert_fails!(waiting.join(), Closed);
    assert_eq!(ack_all(b.hold(3)), [0, 1, 2]);
    assert_fails!(b.get(), Closed);
}

#[test]
fn close_wakes_the_getters_of_every_consumer() {
    let (_spool, queue) = fresh(two());
    let tasks = ["a", "b"].map(|name| park(&queue, move |it| it.consumer(name).unwrap().get()));
    queue.close().unwrap();
    tasks.into_iter().for_each(|task| _ = assert_fails!(task.join(), Closed));
}

#[test]
fn at_the_cap_the_log_names_the_consumer_that_holds_the_space() {
    let options = untimed().consumers(["quick", "stuck"]).max_disk_bytes(32 * KIB);
    let (spool, queue) = fresh(options.when_full(WhenFull::Reject));
    let [quick, stuck] = consumers(&queue, ["quick", "stuck"]);
    let fitted = (0..).take_while(|&n| queue.put(message(n)).is_ok());
    let fitted = fitted.inspect(|&n| assert_eq!(quick.drain(), [n])).count() as u64;
    assert_fails!(queue.put(message(0)), Full);
    assert!(fitted > 100 && spool.bytes() <= 32 * KIB);
    assert_mentions(&spool.only_warning(), &[&"stuck", &fitted]);

    assert_eq!(stuck.drain(), range(0..fitted));
    put(&queue, 0..100);
}

#[test]
fn drop_oldest_counts_a_loss_only_for_the_consumers_that_suffer_it() {
    let options = two().max_disk_bytes(32 * KIB).when_full(WhenFull::DropOldest);
    let spool = Spool::fast(options);
    let queue = spool.open();
    let [a, b] = consumers(&queue, ["a", "b"]);
    for n in 0..600 {
        put(&queue, [n]);
        assert_eq!(a.drain(), [n]);
    }
    let dropped = b.stats().dropped;
    assert!(dropped > 300);
    assert_eq!((a.stats().dropped, b.drain()), (0, range(dropped..600)));
    [a, b].iter().for_each(|consumer| consumer.assert_accounted(0));
}

#[test]
fn clear_empties_every_consumer() {
    let (spool, queue) = filled(two(), 25);
    let [a, b] = consumers(&queue, ["a", "b"]);
    ack_all(a.hold(5));
    let in_flight = b.ready();
    assert_eq!(queue.clear().unwrap(), 25);
    in_flight.nack();
    assert_eq!([a.stats().cleared, b.stats().cleared], [20, 25]);
    put(&queue, [25]);
    let killed = spool.killed();
    for consumer in [[a, b], consumers(&killed.open(), ["a", "b"])].concat() {
        assert_eq!(consumer.drain(), [25]);
    }
}

#[test]
fn corruption_is_counted_by_each_consumer_that_had_not_acked_the_message() {
    let (spool, queue) = filled(untimed().consumers(["a", "b", "done"]), 21);
    queue.consumer("done").unwrap().drain();
    queue.close().unwrap();
    corrupt(spool.segments().last().unwrap());
    let [a, b, done] = consumers(&spool.open(), ["a", "b", "done"]);
    let survivors = a.drain();
    assert_eq!((survivors.len(), b.drain(), done.drain()), (20, survivors, vec![]));
    assert_eq!([a, b, done].map(|it| (it.stats().damaged, it.depth())), [(1, 0), (1, 0), (0, 0)]);
}

#[test]
fn a_buffered_channel_holds_its_messages_in_flight() {
    let (_spool, queue) = filled(two(), 30);
    let [a, b] = consumers(&queue, ["a", "b"]);
    let channel = a.read_chan_buffered(8);
    wait_until("the buffer is full", || channel.len() == 8);
    thread::sleep(MOMENT);
    let in_flight = a.stats().in_flight;
    assert!((8..=16).contains(&in_flight), "{in_flight}");
    assert_eq!((ack(a.ready()), b.stats().in_flight), (in_flight, 0));
    assert_eq!(ack(channel.recv().unwrap().unwrap()), 0);
}

#[test]
fn a_buffered_channel_keeps_to_max_in_flight_and_disconnects_at_close() {
    let (spool, queue) = filled(two().max_in_flight(4), 30);
    let channel = queue.consumer("a").unwrap().read_chan_buffered(usize::MAX);
    wait_until("the buffer is full", || channel.len() == 4);
    queue.close().unwrap();
    let left = spawn(&queue, move |_| channel.into_iter().map(|it| it?.ack()).collect::<Vec<_>>());
    left.join().into_iter().for_each(|acked| _ = assert_fails!(acked, Closed));
    assert_eq!(spool.open().consumer("a").unwrap().drain(), range(0..30));
}

#[test]
fn the_gets_of_a_queue_are_those_of_its_default_consumer() {
    let (_spool, queue) = filled(untimed().consumers(["default", "other"]), 5);
    assert_eq!(ack_all([next(&queue), default(&queue).ready()]), [0, 1]);
    assert_eq!((queue.depth(), queue.stats()), (3, default(&queue).stats()));
    assert!(queue.read_chan().same_channel(&default(&queue).read_chan()));
    assert_eq!(queue.consumer("other").unwrap().depth(), 5);
}

#[test]
fn without_a_default_consumer_the_gets_fail_and_the_stats_are_the_largest() {
    let (_spool, queue) = filled(untimed().consumers(["left", "right"]), 5);
    let errors = [
        assert_fails!(queue.get(), InvalidOptions),
        assert_fails!(queue.try_get(), InvalidOptions),
        assert_fails!(queue.get_timeout(HOUR), InvalidOptions),
        assert_fails!(queue.get_batch(BatchLimits::new(2)), InvalidOptions),
        assert_fails!(queue.peek(), InvalidOptions),
        assert_fails!(queue.read_chan().recv().unwrap(), InvalidOptions),
        #[cfg(feature = "async")]
        assert_fails!(futures_lite::future::block_on(queue.get_async()), InvalidOptions),
        #[cfg(feature = "async")]
        assert_fails!(
            futures_lite::stream::block_on(queue.stream()).next().unwrap(),
            InvalidOptions
        ),
    ];
    errors.iter().for_each(|error| assert_mentions(error, &[&"default", &"left", &"right"]));

    let [left, right] = consumers(&queue, ["left", "right"]);
    ack_all(left.hold(2));
    let mut expected = right.stats();
    expected.acks = 2;
    assert_eq!((queue.depth(), queue.stats()), (5, expected));
    ack_all(right.hold(4));
    let mut expected = left.stats();
    expected.acks = 4;
    assert_eq!((queue.depth(), queue.stats()), (3, expected));
}
