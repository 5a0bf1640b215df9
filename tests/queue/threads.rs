//! Many threads on one queue: nothing lost, nothing acked twice, no hang, no lost wake-up.

use std::collections::BTreeSet;
use std::thread;

use diskq::crossbeam_channel::bounded;
use fastrand::Rng;

use crate::support::*;

/// `None` once the queue is closed. Any other error fails the test.
fn unless_closed<T>(result: diskq::Result<T>) -> Option<T> {
    (!matches!(result, Err(Error::Closed))).then(|| result.unwrap())
}

/// Puts until the queue is closed, and returns the ids.
fn put_until_closed(queue: Queue, putter: u64) -> Vec<u64> {
    let mut rng = Rng::with_seed(putter);
    let batches = std::iter::from_fn(|| {
        let batch = vec![sized(putter, rng.u64(8..300)); rng.usize(1..4)];
        unless_closed(queue.put_batch(batch))
    });
    batches.flatten().collect()
}

/// Gets in every way, and acks, nacks or retries, until the queue is closed. Returns the ids acked.
fn get_until_closed(queue: Queue, getter: u64) -> Vec<u64> {
    let (mut rng, mut acked) = (Rng::with_seed(getter), Vec::new());
    let brief = Duration::from_micros(200);
    loop {
        let deliveries = match rng.u8(..5) {
            0 => queue.get().map(|delivery| vec![delivery]),
            1 => queue.get_timeout(brief).map(Vec::from_iter),
            2 => queue.get_batch(BatchLimits::new(8).linger(brief)).map(Vec::from_iter),
            3 => queue.read_chan().recv().unwrap_or(Err(Error::Closed)).map(|one| vec![one]),
            _ => queue.peek().map(|_| Vec::new()),
        };
        let Some(deliveries) = unless_closed(deliveries) else { return acked };
        for delivery in deliveries {
            let id = delivery.id();
            number(&delivery);
            match rng.u8(..10) {
                0 => delivery.nack(),
                1 => delivery.retry_after(brief),
                _ => acked.extend(unless_closed(delivery.ack()).map(|()| id)),
            }
        }
    }
}

/// Options that differ from seed to seed in all that makes threads wait for each other.
fn varied_options(rng: &mut Rng) -> Options {
    let options = defaults()
        .segment_bytes(KIB << rng.u8(1..8))
        .sync_interval(Duration::from_millis(rng.u64(1..20)))
        .max_in_flight(1 << rng.u8(2..12))
        .durability([Durability::Flushed, Durability::Synced][rng.usize(..2)]);
    if rng.bool() { options.max_disk_bytes(64 * KIB) } else { options }
}

#[test]
fn four_putters_closed_in_mid_run_and_four_getters_after_a_reopen_agree() {
    let (spool, queue) = fresh(defaults().segment_bytes(64 * KIB));
    let putters = spawn_many(&queue, 4, put_until_closed);
    wait_until("the putters are under way", || queue.depth() > 3000);
    let queue = spool.reopen(queue);
    let ids = gather(putters);
    assert_eq!(queue.depth(), ids.len() as u64);

    queue.finish();
    assert!(gather(spawn_many(&queue, 4, get_until_closed)) == ids);
    spool.assert_quiet();
}

#[test]
fn every_getter_sees_each_putter_in_order() {
    let (_spool, queue) = fresh(defaults().segment_bytes(16 * KIB));
    let getters = spawn_many(&queue, 4, |queue, _| {
        let deliveries = std::iter::from_fn(|| unless_closed(queue.get()));
        let acked: Vec<_> = deliveries.map(|delivery| (delivery.id(), ack(delivery))).collect();
        assert!(acked.is_sorted());
        acked
    });
    let putters = spawn_many(&queue, 4, |queue, putter| {
        let numbers = putter * 1000..(putter + 1) * 1000;
        let ids = put(&queue, numbers.clone());
        assert!(ids.is_sorted());
        ids.into_iter().zip(numbers).collect()
    });
    let put = gather(putters);
    queue.finish();
    assert!(gather(getters) == put);
}

#[test]
fn putters_and_getters_with_clear_sync_and_close_at_random_lose_nothing() {
    for seed in 0..24 {
        let mut rng = Rng::with_seed(seed);
        let spool = Spool::new(varied_options(&mut rng));
        let queue = spool.open();
        let putters = spawn_many(&queue, 4, put_until_closed);
        let getters = spawn_many(&queue, 4, get_until_closed);
        let meddler = spawn(&queue, move |queue| {
            let mut cleared = 0;
            for _ in 0..10 {
                let goal = queue.stats().acks + rng.u64(1..100);
                wait_until("more is acked", || queue.stats().acks >= goal);
                match rng.u8(..3) {
                    0 if seed % 2 == 0 => cleared += queue.clear().unwrap(),
                    _ => queue.sync().unwrap(),
                }
                assert_accounted(&queue);
            }
            queue.close().unwrap();
            cleared
        });
        let (cleared, ids, acked) = (meddler.join(), gather(putters), gather(getters));
        let stats = queue.stats();
        assert_eq!((stats.puts, stats.cleared), (ids.len() as u64, cleared), "seed {seed}");
        assert_accounted(&queue);

        let queue = spool.open();
        assert_eq!(queue.depth(), stats.depth, "seed {seed}");
        // The wait for a retry outlasts a restart.
        queue.consumer("default").unwrap().retry_now().unwrap();
        let out = [acked, drain_with_ids(&queue).0].concat();
        let (ids, distinct) = (BTreeSet::from_iter(ids), BTreeSet::from_iter(out.clone()));
        assert_eq!(distinct.len(), out.len(), "seed {seed}: a message is acked twice");
        assert!(distinct.is_subset(&ids), "seed {seed}: a failed put is delivered");
        // A message that is cleared in flight is both acked and counted as cleared.
        let lost = ((ids.len() - out.len()) as u64).saturating_sub(cleared);
        assert_eq!(lost, 0, "seed {seed}: {stats:?}, and then {:?}", queue.stats());
        assert_drains(&queue, []);
        spool.assert_quiet();
    }
}

#[test]
fn a_parked_getter_wakes_for_every_single_message() {
    let gets: [fn(&Queue) -> Delivery; 3] = [
        |queue| queue.get().unwrap(),
        |queue| queue.get_batch(BatchLimits::new(9)).unwrap().into_iter().next().unwrap(),
        |queue| queue.read_chan().recv().unwrap().unwrap(),
    ];
    for durability in [Durability::Flushed, Durability::Synced] {
        let spool = Spool::fast(ten_per_segment().durability(durability));
        let queue = spool.open();
        let (sender, arrivals) = bounded(1);
        let getter = spawn(&queue, move |queue| {
            (0..1500).for_each(|nth| sender.send(ack(gets[nth / 500](&queue))).unwrap());
        });
        let mut rng = Rng::with_seed(5);
        for nth in 0..1500 {
            match rng.u8(..3) {
                0 => thread::sleep(Duration::from_micros(rng.u64(..100))),
                _ => (0..rng.u32(..300)).for_each(|_| std::hint::spin_loop()),
            }
            put(&queue, [nth]);
            assert_eq!(arrivals.recv_timeout(PATIENCE), Ok(nth));
        }
        getter.join();
    }
}

#[test]
fn one_batch_wakes_as_many_getters_as_it_has_messages() {
    let (_spool, queue) = fresh(untimed());
    let getters = spawn_many(&queue, 8, |queue, _| queue.get().unwrap());
    thread::sleep(MOMENT);
    queue.put_batch((0..8).map(message)).unwrap();
    let mut held: Vec<_> = getters.into_iter().map(Task::join).collect();
    held.sort_by_key(Delivery::id);
    assert_eq!(numbers(&held), Vec::from_iter(0..8));
}
