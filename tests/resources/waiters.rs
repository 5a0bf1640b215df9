//! Which blocked threads are woken, how often, and in which order.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::{fs, iter};

use crate::support::*;
use crate::usage::number_after;

/// The directories in `/proc` of this process's threads.
fn threads() -> BTreeSet<PathBuf> {
    fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path()).collect()
}

/// Waits until all of `threads` are blocked at once, and returns how often they have blocked.
fn sleeps_of(threads: &[PathBuf]) -> u64 {
    let sleeps_if_blocked = |thread: &PathBuf| {
        let status = fs::read_to_string(thread.join("status")).unwrap();
        status.contains("State:\tS").then(|| number_after("voluntary_ctxt_switches:", &status))
    };
    let mut total = None;
    wait_until("every thread is blocked", || {
        let earlier = std::mem::replace(&mut total, threads.iter().map(sleeps_if_blocked).sum());
        total.is_some() && total == earlier
    });
    total.unwrap()
}

/// Threads that each repeat one call until the queue is closed.
struct Crowd {
    queue: Queue,
    handles: Vec<JoinHandle<()>>,
    /// Each thread adds its own directory in `/proc`.
    threads: Arc<Mutex<Vec<PathBuf>>>,
}

impl Crowd {
    fn new(queue: &Queue) -> Self {
        Self { queue: queue.clone(), handles: Vec::new(), threads: Arc::default() }
    }

    /// Starts a thread. `call` is told how often it has been made before.
    fn add(&mut self, call: impl Fn(&Queue, u64) -> diskq::Result<()> + Send + 'static) {
        let (queue, threads) = (self.queue.clone(), self.threads.clone());
        let repeat = move || {
            let own = fs::read_link("/proc/thread-self").unwrap();
            threads.lock().unwrap().push(Path::new("/proc").join(own));
            assert_fails!((0..).try_for_each(|round| call(&queue, round)), Closed);
        };
        self.handles.push(thread::Builder::new().stack_size(256 << 10).spawn(repeat).unwrap());
    }

    fn sleeps(&self) -> u64 {
        let threads = || self.threads.lock().unwrap();
        wait_until("every thread has started", || threads().len() == self.handles.len());
        sleeps_of(&threads())
    }

    fn close(self) {
        self.queue.close().unwrap();
        self.handles.into_iter().for_each(|handle| handle.join().unwrap());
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
fn consumers_that_sync_in_a_loop_do_not_starve_a_put() {
    let (_spool, queue) = fresh(untimed().max_disk_bytes(MIB).when_full(WhenFull::DropOldest));
    // Each batch fills a segment, so a put at the cap needs a checkpoint to drop one.
    let batch = Vec::from_iter((0..1500).map(message));
    while queue.stats().dropped == 0 {
        queue.put_batch(&batch).unwrap();
    }
    let mut consumers = Crowd::new(&queue);
    let get_sync_and_ack = |queue: &Queue, _| {
        let delivery = queue.get()?;
        queue.sync()?;
        delivery.ack()
    };
    (0..4).for_each(|_| consumers.add(get_sync_and_ack));

    // The consumers never stop, so a put that starves does not return.
    for _ in 0..20 {
        let (acks, batch) = (queue.stats().acks, batch.clone());
        wait_until("the consumers are running", || queue.stats().acks > acks);
        spawn(&queue, |queue| queue.put_batch(batch).unwrap()).join();
    }
    consumers.close();
}

#[test]
fn puts_and_checkpoints_do_not_involve_the_thread_of_a_channel() {
    alone(|| {
        let spool = Spool::fast(untimed());
        let queue = spool.open();
        let (before, channel) = (threads(), queue.read_chan());
        let feeder: [_; 1] = Vec::from_iter(&threads() - &before).try_into().unwrap();
        let sleeps = || sleeps_of(&feeder);
        put(&queue, [0]);

        // A call cannot have waited for a thread that never woke.
        let before = sleeps();
        for nth in 1..=50 {
            put(&queue, [nth]);
            queue.sync().unwrap();
            sleeps();
        }
        let wake_ups = sleeps() - before;
        assert!(wake_ups < 5, "{wake_ups} wake-ups for 50 puts and checkpoints");
        assert_eq!(ack(channel.recv().unwrap().unwrap()), 0);
    });
}
