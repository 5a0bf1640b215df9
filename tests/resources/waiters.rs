//! Which blocked threads are woken, how often, and in which order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::{fs, iter};

use crate::support::*;
use crate::usage::number_after;

const SLEEPS: &str = "voluntary_ctxt_switches:";

/// Threads that each repeat one call until the queue is closed.
struct Crowd {
    queue: Queue,
    threads: Vec<JoinHandle<()>>,
}

impl Crowd {
    const NAME: &str = "crowd";

    fn new(queue: &Queue) -> Self {
        Self { queue: queue.clone(), threads: Vec::new() }
    }

    /// Starts a thread. `call` is told how often it has been made before.
    fn add(&mut self, call: impl Fn(&Queue, u64) -> diskq::Result<()> + Send + 'static) {
        let queue = self.queue.clone();
        let repeat = move || {
            assert_fails!((0..).try_for_each(|round| call(&queue, round)), Closed);
        };
        let builder = thread::Builder::new().name(Self::NAME.into()).stack_size(256 << 10);
        self.threads.push(builder.spawn(repeat).unwrap());
    }

    /// Waits until all are blocked at once, and returns how often they have blocked so far.
    fn sleeps(&self) -> u64 {
        let mut sleepers = BTreeMap::new();
        wait_until("every thread is blocked", || {
            let earlier = std::mem::replace(&mut sleepers, Self::sleepers());
            sleepers.len() == self.threads.len() && sleepers == earlier
        });
        sleepers.values().sum()
    }

    /// How often each thread that is blocked now has blocked, by its id.
    fn sleepers() -> BTreeMap<u64, u64> {
        let tasks = fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
        let name = format!("Name:\t{}\n", Self::NAME);
        tasks
            .filter_map(|task| fs::read_to_string(task.join("status")).ok())
            .filter(|status| status.starts_with(&name) && status.contains("State:\tS"))
            .map(|status| (number_after("Pid:", &status), number_after(SLEEPS, &status)))
            .collect()
    }

    fn close(self) {
        self.queue.close().unwrap();
        self.threads.into_iter().for_each(|thread| thread.join().unwrap());
    }
}

/// Puts the message 0 until the cap refuses it, and opens the queue again so that puts block.
fn full(spool: &Spool, options: Options, size: u64) -> Queue {
    let queue = spool.open_with(options.clone().when_full(WhenFull::Reject));
    assert_fails!(iter::repeat(sized(0, size)).try_for_each(|it| queue.put(it).map(drop)), Full);
    queue.close().unwrap();
    spool.open_with(options)
}

#[test]
fn a_message_wakes_one_of_a_thousand_getters() {
    alone(|| {
        let spool = Spool::fast(untimed());
        let queue = spool.open();
        let mut getters = Crowd::new(&queue);
        (0..1000).for_each(|_| getters.add(|queue, _| queue.get()?.ack()));
        let before = getters.sleeps();
        for nth in 0..100 {
            put(&queue, [nth]);
            wait_until("the message is acked", || queue.depth() == 0);
        }
        let wake_ups = getters.sleeps() - before;
        assert!((1..=5 * 100).contains(&wake_ups), "{wake_ups} wake-ups for 100 messages");
        getters.close();
    });
}

#[test]
fn room_wakes_only_those_of_a_thousand_putters_that_it_admits() {
    alone(|| {
        let spool = Spool::fast(untimed());
        let queue = full(&spool, untimed().max_disk_bytes(128 * KIB), KIB);
        let mut putters = Crowd::new(&queue);
        (0..1000).for_each(|_| putters.add(|queue, _| queue.put(sized(1, KIB)).map(drop)));
        let before = putters.sleeps();
        (0..200).for_each(|_| _ = ack(queue.get().unwrap()));
        let wake_ups = putters.sleeps() - before;
        assert!((1..=10 * 200).contains(&wake_ups), "{wake_ups} wake-ups for 200 acks");
        putters.close();
    });
}

#[test]
fn putters_at_the_cap_are_served_in_the_order_of_their_arrival() {
    const PUTTERS: u64 = 100;
    const SIZE: u64 = 4 * KIB;
    alone(|| {
        let spool = Spool::fast(untimed());
        let queue = full(&spool, untimed().max_disk_bytes(MIB), SIZE);
        let mut putters = Crowd::new(&queue);
        for nth in 1..=PUTTERS {
            // A thread whose put has returned is a newcomer, and is already running.
            let number = move |round| round * PUTTERS + nth;
            putters.add(move |queue, round| queue.put(sized(number(round), SIZE)).map(drop));
            putters.sleeps();
        }
        // Room comes back a segment at a time, and a segment is an eighth of the cap.
        ack_all(take(&queue, (PUTTERS + MIB / 8 / SIZE) as usize));
        queue.sync().unwrap();
        wait_until("the room is used", || queue.stats().puts >= PUTTERS);
        putters.sleeps();
        putters.close();

        let mut first_puts = drain(&spool.open());
        first_puts.retain(|number| (1..=PUTTERS).contains(number));
        assert_eq!(first_puts, Vec::from_iter(1..=PUTTERS));
    });
}

#[test]
fn a_consumer_that_syncs_in_a_loop_does_not_starve_a_put() {
    let (_spool, queue) = fresh(untimed().max_disk_bytes(MIB).when_full(WhenFull::DropOldest));
    // Each batch fills a segment, so a put at the cap needs a checkpoint to drop one.
    let batch = Vec::from_iter((0..1500).map(message));
    while queue.stats().dropped == 0 {
        queue.put_batch(&batch).unwrap();
    }
    let syncs = Arc::new(AtomicU64::new(0));
    let counter = syncs.clone();
    let mut consumer = Crowd::new(&queue);
    consumer.add(move |queue, _| {
        let delivery = queue.get()?;
        queue.sync()?;
        counter.fetch_add(1, SeqCst);
        delivery.ack()
    });

    let syncs_during_a_put = |_| {
        let earlier = syncs.load(SeqCst);
        wait_until("the consumer is running", || syncs.load(SeqCst) > earlier);
        let before = syncs.load(SeqCst);
        queue.put_batch(&batch).unwrap();
        syncs.load(SeqCst) - before
    };
    let mut counts = Vec::from_iter((0..21).map(syncs_during_a_put));
    consumer.close();
    // The median, because the consumer also runs while the putter is merely preempted.
    counts.sort_unstable();
    assert!(counts[counts.len() / 2] <= 20, "{counts:?}");
}

#[test]
fn puts_and_checkpoints_never_wait_for_the_thread_of_a_channel() {
    const ROUNDS: u64 = 500;
    alone(|| {
        let spool = Spool::fast(untimed());
        let queue = spool.open();
        let sleeps =
            || number_after(SLEEPS, &fs::read_to_string("/proc/thread-self/status").unwrap());
        let sleeps_while_putting = || {
            let before = sleeps();
            for nth in 0..ROUNDS {
                put(&queue, [nth]);
                queue.sync().unwrap();
            }
            sleeps() - before
        };
        let without = sleeps_while_putting();
        let channel = queue.read_chan();
        assert_eq!(ack(channel.recv().unwrap().unwrap()), 0);
        thread::sleep(MOMENT);
        let with = sleeps_while_putting();
        assert!(with <= without + ROUNDS / 10, "it blocked {with} times, and {without} without");
        assert_eq!(ack(channel.recv().unwrap().unwrap()), 1);
    });
}
