//! A waker may put or panic.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::{Context, Wake, Waker};

use futures_lite::future::block_on;

use crate::frozen::Freezer;
use crate::machine::*;

struct Calls<F>(F);

impl<F: Fn()> Wake for Calls<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

/// A waker that makes `call`, and the number of times that it has begun to.
fn waker(call: impl Fn() + Send + Sync + 'static) -> (Waker, Arc<AtomicU64>) {
    let count = Arc::new(AtomicU64::new(0));
    let shared = count.clone();
    let counted = move || {
        shared.fetch_add(1, SeqCst);
        call();
    };
    (Arc::new(Calls(counted)).into(), count)
}

/// Unlike `panic!`, this prints nothing.
fn unwind() {
    std::panic::resume_unwind(Box::new("a waker panics"));
}

#[test]
fn wakers_that_panic_cost_the_pool_no_thread() {
    let disk = threaded();
    let [queue, other] = ["q", "other"].map(|name| disk.open_named(&Options::new(), name).unwrap());
    let (waker, wakes) = waker(unwind);
    for number in 0..60 {
        let freezer = Freezer::new(&disk, u64::MAX);
        let future = pending(queue.put_async(message(number)), &waker);
        drop(freezer);
        wait_until("the put is answered", || wakes.load(SeqCst) > number);
        block_on(future).unwrap();
    }
    spawn(&other, |other| block_on(other.put_async(message(0))).unwrap()).join();
    assert_drains(&queue, 0..60);
}

#[test]
fn a_waker_that_panics_fails_no_other_put_of_its_group() {
    let (_disk, queue) = started(&Options::new(), 0);
    let (waker, wakes) = waker(unwind);
    let _futures =
        Vec::from_iter((0..60).map(|nth| pending(queue.put_async(message(nth)), &waker)));
    put(&queue, [60]);
    assert_eq!(wakes.load(SeqCst), 60);
    assert_drains(&queue, 0..61);
}

#[test]
fn the_waker_of_a_get_may_panic_in_a_put_a_nack_or_a_close() {
    let (_disk, queue) = started(&plain(), 0);
    let (waker, wakes) = waker(unwind);
    let future = pending(queue.get_async(), &waker);
    put(&queue, [0]);
    drop(future);
    let delivery = next(&queue);
    let future = pending(queue.get_async(), &waker);
    delivery.nack();
    drop(future);
    assert_eq!(ack(next(&queue)), 0);
    let _future = pending(queue.get_async(), &waker);
    queue.close().unwrap();
    assert_eq!(wakes.load(SeqCst), 3);
}

#[test]
fn a_waker_may_put_sync_and_get() {
    let disk = threaded();
    let queue = disk.open(&Options::new()).unwrap();
    let (inner, (sender, receiver)) = (queue.clone(), std::sync::mpsc::channel());
    let (waker, _) = waker(move || {
        put(&inner, [1]);
        inner.sync().unwrap();
        sender.send(drain(&inner)).unwrap();
    });
    let freezer = Freezer::new(&disk, u64::MAX);
    let _future = pending(queue.put_async(message(0)), &waker);
    drop(freezer);
    assert_eq!(receiver.recv_timeout(PATIENCE).unwrap(), [0, 1]);
}

#[test]
fn a_waker_that_the_upkeep_calls_may_put_at_the_cap() {
    let options = Options::new().max_disk_bytes(64 * KIB).when_full(WhenFull::DropOldest);
    let queue = threaded().open(&options).unwrap();
    let (inner, (sender, receiver)) = (queue.clone(), std::sync::mpsc::channel());
    let (waker, _) = waker(move || _ = sender.send(inner.put(sized(0, 4 * KIB))));
    for _ in 0..100 {
        let mut future = Box::pin(queue.put_async(sized(0, 4 * KIB)));
        if future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
            receiver.recv_timeout(PATIENCE).unwrap().unwrap();
        }
    }
    assert!(queue.stats().dropped > 0);
    assert_accounted(&queue);
}

#[test]
fn a_waker_may_close_the_queue() {
    let disk = threaded();
    let queue = disk.open(&Options::new()).unwrap();
    let (inner, (sender, receiver)) = (queue.clone(), std::sync::mpsc::channel());
    let (waker, _) = waker(move || _ = sender.send(inner.close()));
    let freezer = Freezer::new(&disk, u64::MAX);
    let future = pending(queue.put_async(message(0)), &waker);
    drop(freezer);
    receiver.recv_timeout(PATIENCE).unwrap().unwrap();
    block_on(future).unwrap();
    assert_drains(&disk.open(&plain()).unwrap(), [0]);
}

#[test]
fn a_waker_that_blocks_holds_up_no_later_put() {
    let disk = threaded();
    let queue = disk.open(&Options::new()).unwrap();
    let barrier = Arc::new(std::sync::Barrier::new(2));
    let shared = barrier.clone();
    let (waker, wakes) = waker(move || _ = shared.wait());
    let freezer = Freezer::new(&disk, u64::MAX);
    let _future = pending(queue.put_async(message(0)), &waker);
    drop(freezer);
    wait_until("the waker blocks", || wakes.load(SeqCst) == 1);
    spawn(&queue, |queue| block_on(queue.put_async(message(1))).and_then(|_| queue.close()))
        .join()
        .unwrap();
    barrier.wait();
    assert_drains(&disk.open(&plain()).unwrap(), 0..2);
}
