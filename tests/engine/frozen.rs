//! A disk that does not answer holds up only its own queues.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use crate::machine::*;

/// Makes the next fsyncs hang until it is dropped. Those after them are a healthy disk's.
pub struct Freezer {
    disk: Disk,
    fsyncs: Arc<AtomicU64>,
    is_thawed: Arc<AtomicBool>,
    _hook: Box<dyn Send>,
}

impl Freezer {
    pub fn new(disk: &Disk, count: u64) -> Self {
        let (fsyncs, is_thawed) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicBool::new(false)));
        let shared = (fsyncs.clone(), is_thawed.clone());
        let hook = disk.during_fsync(move || {
            let (fsyncs, is_thawed) = &shared;
            if fsyncs.fetch_add(1, SeqCst) < count {
                while !is_thawed.load(SeqCst) {
                    std::thread::sleep(5 * MILLISECOND);
                }
            }
        });
        Self { disk: disk.clone(), fsyncs, is_thawed, _hook: Box::new(hook) }
    }

    fn wait_for_fsyncs(&self, count: u64) {
        wait_until("the fsyncs hang", || self.fsyncs.load(SeqCst) >= count);
    }

    /// Asserts that a new queue's timers work: the checkpoint, a retry, and expiry.
    fn assert_others_work(&self) {
        let options = soon().max_age(SECOND);
        let queue = self.disk.open_named(&options, "healthy").unwrap();
        put(&queue, [0]);
        wait_until("a healthy queue syncs", || queue.stats().unsynced_bytes == 0);
        wait_until("its message expires", || queue.depth() == 0);
        let queue = self.disk.open_named(&Options::new(), "synced").unwrap();
        #[cfg(feature = "async")]
        spawn(&queue, |queue| futures_lite::future::block_on(queue.put_async(message(0))))
            .join()
            .unwrap();
        put(&queue, [1]);
        for delivery in take(&queue, queue.depth() as usize) {
            delivery.retry_after(MOMENT);
        }
        assert_eq!(default(&queue).awaited().attempts(), 2);
    }
}

impl Drop for Freezer {
    fn drop(&mut self) {
        self.is_thawed.store(true, SeqCst);
    }
}

fn soon() -> Options {
    plain().sync_interval(10 * MILLISECOND)
}

/// A queue that has had its first put, so that the next one needs no checkpoint.
fn used(disk: &Disk, options: &Options, name: &str) -> Queue {
    let queue = disk.open_named(options, name).unwrap();
    put(&queue, [0]);
    queue.sync().unwrap();
    queue
}

#[test]
fn any_number_of_frozen_queues_hold_up_no_other() {
    for count in [16, 40] {
        let disk = threaded();
        let queues = Vec::from_iter((0..count).map(|nth| used(&disk, &soon(), &format!("q{nth}"))));
        let freezer = Freezer::new(&disk, count);
        for queue in &queues {
            put(queue, [1]);
        }
        freezer.wait_for_fsyncs(count);
        freezer.assert_others_work();
        assert!(queues.iter().all(|queue| queue.stats().unsynced_bytes > 0));
        drop(freezer);
        wait_until("all sync", || queues.iter().all(|queue| queue.stats().unsynced_bytes == 0));
    }
}

#[cfg(feature = "async")]
#[test]
fn cancelled_syncs_of_a_frozen_queue_hold_up_no_other() {
    let disk = threaded();
    let queue = used(&disk, &plain().sync_interval(HOUR), "q");
    let freezer = Freezer::new(&disk, 1);
    put(&queue, [1]);
    for _ in 0..100 {
        drop(pending(queue.sync_async(), std::task::Waker::noop()));
    }
    freezer.wait_for_fsyncs(1);
    freezer.assert_others_work();
    drop(freezer);
    wait_until("it syncs", || queue.stats().unsynced_bytes == 0);
}

#[test]
fn stats_gets_and_acks_do_not_wait_for_a_put_that_hangs() {
    let disk = threaded();
    let queue = used(&disk, &Options::new().sync_interval(HOUR), "q");
    let freezer = Freezer::new(&disk, u64::MAX);
    let putter = spawn(&queue, |queue| put(&queue, [1]));
    freezer.wait_for_fsyncs(1);
    let seen = spawn(&queue, |queue| (queue.stats().depth, drain(&queue), queue.depth())).join();
    assert_eq!((seen, putter.is_finished()), ((1, vec![0], 0), false));
    drop(freezer);
    putter.join();
    assert_drains(&queue, [1]);
}

#[test]
fn a_frozen_dead_letter_queue_does_not_hold_up_the_checkpoints_of_its_source() {
    let disk = threaded();
    let queue = used(&disk, &soon(), "q");
    let dead = used(&disk, &Options::new().sync_interval(HOUR), "dead");
    default(&queue).dead_letters(&dead, 1).unwrap();
    let delivery = next(&queue);
    queue.sync().unwrap();
    let freezer = Freezer::new(&disk, 1);
    let putter = spawn(&dead, |dead| put(&dead, [1]));
    freezer.wait_for_fsyncs(1);
    delivery.reject().unwrap();
    for number in 2..5 {
        put(&queue, [number]);
        wait_until("the source syncs", || queue.stats().unsynced_bytes == 0);
    }
    assert_eq!((drain(&queue), queue.stats().scheduled), (vec![2, 3, 4], 1));
    drop(freezer);
    putter.join();
    wait_until("the dead letter has moved", || queue.depth() == 0);
    assert_drains(&dead, [0, 1, 0]);
}
