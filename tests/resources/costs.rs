//! Work whose cost could grow much faster than its size.

use std::time::SystemTime;

use crate::allocations::counting_allocations;
use crate::support::*;
use crate::threads::allow_many_queues;
use crate::usage::Usage;

#[track_caller]
fn assert_within(cost: u64, limits: std::ops::Range<u64>) {
    println!("cost: {cost}");
    assert!(limits.contains(&cost), "{cost} is not within {limits:?}");
}

fn default_consumer(queue: &Queue) -> diskq::Consumer {
    queue.consumer("default").unwrap()
}

fn put_batch_of_1_kb_each(queue: &Queue, numbers: std::ops::Range<u64>) {
    queue.put_batch(numbers.map(|nth| sized(nth, 1000))).unwrap();
}

#[test]
fn rejecting_a_batch_reads_under_four_times_its_size() {
    const BYTES: u64 = 2000 * 1000;
    alone(|| {
        // After a restart, nothing tells where in the batch each dead message lies.
        for is_restarted in [false, true] {
            let (spool, dead_spool) = (Spool::fast(untimed()), Spool::fast(untimed()));
            let (mut queue, mut dead) = (spool.open(), dead_spool.open());
            default_consumer(&queue).dead_letters(&dead, 3).unwrap();
            put_batch_of_1_kb_each(&queue, 0..2000);
            if is_restarted {
                dead.close().unwrap();
            }
            let start = Usage::now();
            let batch = queue.get_batch(BatchLimits::new(2000)).unwrap();
            assert_eq!(batch.len(), 2000);
            batch.reject().unwrap();
            if is_restarted {
                (queue, dead) = (spool.reopen(queue), dead_spool.open());
                default_consumer(&queue).dead_letters(&dead, 3).unwrap();
            }
            wait_until("the batch has moved", || queue.stats().dead_lettered == 2000);
            assert_within(start.growth().bytes_read, BYTES..4 * BYTES);
            assert_drains(&dead, 0..2000);
        }
    });
}

#[cfg(feature = "encryption")]
#[test]
fn retrying_encrypted_batches_in_a_mixed_order_reads_under_ten_times_their_size() {
    const COUNT: u64 = 16_000;
    alone(|| {
        let spool = Spool::fast(untimed().encryption_key([7; 32]));
        let queue = spool.open();
        for first in (0..COUNT).step_by(1000) {
            put_batch_of_1_kb_each(&queue, first..first + 1000);
        }
        let start = Usage::now();
        let mut held = take(&queue, COUNT as usize);
        fastrand::Rng::with_seed(1).shuffle(&mut held);
        for delivery in held {
            let expected = number(&delivery);
            delivery.nack();
            assert_eq!(ack(next(&queue)), expected);
        }
        assert_within(start.growth().bytes_read, COUNT * 1000..10 * COUNT * 1000);
    });
}

/// Only the ids outlast a restart, so each batch has to be searched for.
#[cfg(feature = "encryption")]
#[test]
fn retrying_a_segment_of_batches_after_a_restart_reads_under_ten_times_their_size() {
    const COUNT: u64 = 64_000;
    alone(|| {
        let spool = Spool::fast(untimed().encryption_key([7; 32]).compaction(false));
        let queue = spool.open();
        for first in (0..COUNT).step_by(1000) {
            put_batch_of_1_kb_each(&queue, first..first + 1000);
        }
        let (start, mut held) = (Usage::now(), Vec::new());
        for nth in 0..COUNT {
            match nth % 250 {
                100 => held.push(next(&queue)),
                _ => next(&queue).ack().unwrap(),
            }
        }
        fastrand::Rng::with_seed(1).shuffle(&mut held);
        let (mut expected, now) = (numbers(&held), SystemTime::now());
        for (nth, delivery) in (20..).zip(held) {
            delivery.retry_at(now + nth * MOMENT);
        }
        let queue = spool.reopen(queue);
        let mut found = ack_all(expected.iter().map(|_| queue.get().unwrap()));
        assert_within(start.growth().bytes_read, COUNT * 1000..10 * COUNT * 1000);
        found.sort_unstable();
        expected.sort_unstable();
        assert_eq!(found, expected);
    });
}

#[cfg(feature = "sim")]
#[test]
fn five_gets_three_seconds_apart_read_a_large_batch_once() {
    const BYTES: u64 = 4000 * 1000;
    let disk = diskq::sim::Disk::new(1);
    let queue = disk.open(&Options::new()).unwrap();
    put_batch_of_1_kb_each(&queue, 0..4000);
    let (read_before, _) = disk.io_bytes();
    for nth in 0..5 {
        assert_eq!(ack(next(&queue)), nth);
        disk.wait(Duration::from_secs(3));
    }
    assert_within(disk.io_bytes().0 - read_before, BYTES..BYTES + 64 * KIB);
}

#[test]
fn a_checkpoint_writes_under_64_kib_while_130_000_retries_wait() {
    const COUNT: u64 = 130_000;
    alone(|| {
        let spool = Spool::fast(untimed());
        let (queue, due) = (spool.open(), SystemTime::now() + HOUR);
        let retry = |delivery: Delivery| {
            let delay = Duration::from_millis(number(&delivery));
            delivery.retry_at(due + delay);
        };
        for first in (0..COUNT).step_by(1000) {
            queue.put_batch((first..first + 1000).map(|nth| sized(nth, 8))).unwrap();
            take(&queue, 1000).into_iter().for_each(retry);
        }
        let (consumer, mut most) = (default_consumer(&queue), 0);
        // The first two rounds fill the slots. Each takes one record away and adds another.
        for round in 0..8 {
            queue.put_from(&format!("source {round}"), 1, [message(COUNT + round)]).unwrap();
            retry(next(&queue));
            let start = Usage::now();
            assert!(consumer.remove(round * 15_000).unwrap());
            queue.sync().unwrap();
            most = if round < 2 { 0 } else { most.max(start.growth().bytes_written) };
        }
        assert_within(most, 4 * KIB..64 * KIB);
        assert_eq!(spool.killed().open().stats().scheduled, COUNT);
    });
}

#[cfg(feature = "sim")]
#[test]
fn a_thousand_dead_letters_into_a_synced_queue_take_under_50_fsyncs() {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    // Its clock moves only when it is told to, so the count does not depend on the test's speed.
    let disk = diskq::sim::Disk::new(1);
    let [queue, dead] = ["q", "dead"].map(|name| disk.open_named(&Options::new(), name).unwrap());
    default_consumer(&queue).dead_letters(&dead, 3).unwrap();
    queue.put_batch((0..1000).map(message)).unwrap();

    let fsyncs = Arc::new(AtomicU64::new(0));
    let counter = fsyncs.clone();
    let counting = disk.during_fsync(move || _ = counter.fetch_add(1, Relaxed));
    for _ in 0..1000 {
        next(&queue).reject().unwrap();
        disk.wait(Duration::from_millis(1));
    }
    disk.wait(Duration::from_secs(5));
    drop(counting);
    assert_within(fsyncs.load(Relaxed), 1..50);
    assert_eq!((queue.depth(), drain(&dead)), (0, Vec::from_iter(0..1000)));
}

#[test]
fn the_allocations_of_an_open_do_not_grow_with_the_other_queues_in_its_directory() {
    alone(|| {
        let (count, spool) = (allow_many_queues(), Spool::fast(untimed()));
        let open = |nth: u64| untimed().open(spool.path(), &format!("q{nth:04}")).unwrap();
        // Creating a queue, and then opening it again.
        let costs = (0..count).map(|nth| {
            let (queue, first) = counting_allocations(|| open(nth));
            put(&queue, [nth]);
            drop(queue);
            let (queue, second) = counting_allocations(|| open(nth));
            (queue, first + second)
        });
        let (_queues, costs): (Vec<_>, Vec<_>) = costs.unzip();
        let [first_ten, last_ten] =
            [&costs[..10], &costs[costs.len() - 10..]].map(|costs| costs.iter().sum::<u64>());
        println!("cost at first: {first_ten}");
        assert_within(last_ten, 1..first_ten + first_ten / 4);
    });
}

#[test]
fn the_check_for_a_cycle_of_dead_letter_queues_is_linear() {
    let spool = Spool::fast(untimed());
    let open =
        |nth| untimed().consumers(["a", "b"]).open(spool.path(), &format!("q{nth}")).unwrap();
    // Both consumers of each queue lead to the one before it, so each doubles the number of paths.
    let (mut chain, mut costs) = (vec![open(0)], vec![0]);
    for nth in 1..=16 {
        let queue = open(nth);
        for name in ["a", "b"] {
            queue.consumer(name).unwrap().dead_letters(&chain[nth - 1], 3).unwrap();
        }
        let consumer = queue.consumer("a").unwrap();
        costs.push(counting_allocations(|| consumer.dead_letters(&chain[nth - 1], 3).unwrap()).1);
        chain.push(queue);
    }
    println!("cost at half: {}", costs[8]);
    assert_within(costs[16], costs[8] + 1..3 * costs[8]);
    let closing = chain[0].consumer("a").unwrap().dead_letters(&chain[16], 3);
    assert_mentions(&closing.unwrap_err().to_string(), &[&"come back"]);
}

#[cfg(feature = "encryption")]
mod long_messages {
    use super::*;

    const BYTES: u64 = 128 * MIB;

    fn options() -> Options {
        untimed().max_message_bytes(BYTES as usize).encryption_key([7; 32])
    }

    /// Only its start can be compressed, so the result is nearly as long.
    fn long_message() -> Vec<u8> {
        let mut bytes = vec![0; BYTES as usize];
        let mut noise = vec![0; 5 * MIB as usize];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        // The copies lie further apart than zstd looks.
        for chunk in bytes[23 * MIB as usize..].chunks_mut(noise.len()) {
            chunk.copy_from_slice(&noise);
        }
        bytes
    }

    fn closed_with_long_message() -> Spool {
        let spool = Spool::new(options());
        let queue = spool.open();
        queue.put(long_message()).unwrap();
        put(&queue, [1]);
        queue.close().unwrap();
        spool
    }

    #[test]
    fn a_get_of_an_encrypted_message_takes_its_size_once() {
        alone(|| {
            let spool = closed_with_long_message();
            let (queue, start) = (spool.open(), Usage::with_new_peak());
            next(&queue).nack();
            let payload = next(&queue).ack_into_vec().unwrap();
            assert_within(start.growth().peak_memory, BYTES - 8 * MIB..BYTES + 8 * MIB);
            assert!(payload == long_message());
        });
    }

    #[cfg(feature = "compression")]
    #[test]
    fn compressing_an_encrypted_message_takes_its_size_once() {
        alone(|| {
            let (spool, start) = (closed_with_long_message(), Usage::with_new_peak());
            let queue = spool.open_with(options().compression(diskq::Compression::Zstd));
            wait_until("the message is compressed", || queue.stats().compactions > 0);
            assert_within(start.growth().peak_memory, BYTES - 8 * MIB..BYTES + 16 * MIB);
            assert!(spool.bytes() < BYTES - 16 * MIB, "{} bytes", spool.bytes());
            assert!(next(&queue).ack_into_vec().unwrap() == long_message());
        });
    }
}
