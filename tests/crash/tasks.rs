//! The async calls on a disk that is slow, and cancelled at every await.

use std::cell::Cell;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use diskq::crossbeam_channel::unbounded;
use diskq::sim::{Disk, Fault};
use diskq::{BatchLimits, Durability, Error, Options, Queue};
use futures_lite::{StreamExt, future};

use crate::drain;
use crate::flushed::flushed;

/// Every async call, with a roll, a cold read and a wait for room among them.
async fn use_every_call(queue: &Queue) {
    queue.put_async(vec![0; 150 << 10]).await.unwrap();
    let blocked = async { queue.put_batch_async([vec![1; 150 << 10]]).await.unwrap() };
    future::zip(blocked, async { queue.get_async().await.unwrap().ack().unwrap() }).await;
    queue.stream().next().await.unwrap().unwrap().nack();
    queue.get_batch_async(BatchLimits::new(2)).await.unwrap().ack().unwrap();
    queue.sync_async().await.unwrap();
    queue.put_from_async("source", 1, [""; 0]).await.unwrap();
    queue.close_async().await.unwrap();
}

fn assert_other_tasks_run(block_on: impl FnOnce(future::BoxedLocal<u32>) -> u32) {
    let disk = Disk::with_threads(1, Duration::from_millis(200));
    let options = Options::new().durability(Durability::Synced).max_disk_bytes(256 << 10);
    let queue = disk.open(&options).unwrap();
    assert!(disk.has_waited());
    let turns = block_on(Box::pin(async move {
        let turns = Cell::new(0);
        let other_task = async {
            loop {
                turns.set(turns.get() + 1);
                std::thread::sleep(Duration::from_millis(1));
                future::yield_now().await;
            }
        };
        future::or(use_every_call(&queue), other_task).await;
        turns.get()
    }));
    assert!(!disk.has_waited(), "the executor's thread has read or synced");
    assert!(turns >= 10, "{turns} turns");
}

#[test]
fn a_slow_sync_does_not_hold_up_tokio() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    assert_other_tasks_run(|task| runtime.block_on(task));
}

#[test]
fn a_slow_sync_does_not_hold_up_another_executor() {
    assert_other_tasks_run(future::block_on);
}

#[test]
fn a_thousand_tasks_share_syncs_with_no_thread_for_each() {
    let disk = Disk::with_threads(1, Duration::from_millis(50));
    let queue = disk.open(&Options::new().durability(Durability::Synced)).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let put = |queue: Queue| runtime.spawn(async move { queue.put_async("message").await });
    for task in Vec::from_iter(std::iter::repeat_n(queue.clone(), 1000).map(put)) {
        runtime.block_on(task).unwrap().unwrap();
    }
    assert_eq!(queue.depth(), 1000);
    assert!(queue.stats().syncs < 100 && disk.waiters() < 50, "{:?}", queue.stats());
}

#[test]
fn a_stream_goes_on_after_a_failed_read() {
    let disk = Disk::new(1);
    let queue = disk.open(&flushed()).unwrap();
    queue.put("message").unwrap();
    disk.inject(0, Fault::Io);
    let mut stream = futures_lite::stream::block_on(queue.stream());
    assert!(matches!(Iterator::next(&mut stream), Some(Err(Error::Io { operation: "read", .. }))));
    assert_eq!(&Iterator::next(&mut stream).unwrap().unwrap()[..], b"message");
}

/// Drops `call` at its `nth` await. `None` if it got that far.
fn cancel_at<T>(nth: usize, call: impl Future<Output = T>) -> Option<T> {
    let (mut call, mut awaits) = (pin!(call), 0);
    future::block_on(future::poll_fn(|context| match call.as_mut().poll(context) {
        Poll::Pending if awaits < nth => {
            awaits += 1;
            Poll::Pending
        }
        Poll::Pending => Poll::Ready(None),
        Poll::Ready(output) => Poll::Ready(Some(output)),
    }))
}

/// Runs `attempt` for each await in turn, until it says that its call has ended by itself.
fn for_each_await(options: &Options, attempt: impl Fn(usize, &Disk, Queue) -> bool) {
    let has_ended = |nth| {
        let disk = Disk::with_threads(1, Duration::from_millis(5));
        attempt(nth, &disk, disk.open(options).unwrap())
    };
    assert!((0..).position(has_ended) > Some(0), "the call never awaited");
}

#[test]
fn a_cancelled_put_is_queued_whole_with_its_mark_or_not_at_all() {
    let options = Options::new().durability(Durability::Synced).max_disk_bytes(256 << 10);
    let batch = [vec![1; 70 << 10], vec![2; 70 << 10]];
    for_each_await(&options, |nth, disk, queue| {
        // The put must then unset the clean flag, make room, roll and sync.
        queue.put_batch(&batch).unwrap();
        queue.close().unwrap();
        let queue = disk.open(&options).unwrap();
        drain(&queue);
        let has_ended = cancel_at(nth, queue.put_from_async("source", 1, &batch)).is_some();
        queue.put("next").unwrap();
        let is_queued = queue.source_mark("source").is_some();
        let expected = if is_queued { &batch[..] } else { &[] };
        assert_eq!(drain(&queue), [expected, &[b"next".to_vec()]].concat());
        assert!(is_queued || !has_ended);
        has_ended
    });
}

#[test]
fn a_cancelled_get_consumes_nothing_and_counts_no_attempt() {
    let limits = BatchLimits::new(10).linger(Duration::from_millis(20));
    for_each_await(&flushed().segment_bytes(1024), |nth, _, queue| {
        let ids = [0, 1, 2].map(|nth| queue.put([nth; 600]).unwrap());
        let ended = cancel_at(nth, queue.get_batch_async(limits));
        let has_ended = ended.is_some();
        let batch = ended.unwrap_or_else(|| queue.get_batch(limits)).unwrap();
        let seen = Vec::from_iter(batch.iter().map(|message| (message.id(), message.attempts())));
        assert_eq!(seen, ids.map(|id| (id, 1)));
        has_ended
    });
}

#[test]
fn a_cancelled_single_get_or_stream_leaves_its_message() {
    for is_stream in [false, true] {
        for_each_await(&flushed(), |nth, _, queue| {
            queue.put("message").unwrap();
            let ended = match is_stream {
                true => cancel_at(nth, queue.stream().next()).flatten(),
                false => cancel_at(nth, queue.get_async()),
            };
            let has_ended = ended.is_some();
            assert_eq!(ended.unwrap_or_else(|| queue.get()).unwrap().attempts(), 1);
            has_ended
        });
    }
}

#[test]
fn a_cancelled_sync_or_close_leaves_the_queue_sound() {
    for is_close in [false, true] {
        for_each_await(&flushed(), |nth, disk, queue| {
            queue.put("message").unwrap();
            let ended = match is_close {
                true => cancel_at(nth, queue.close_async()),
                false => cancel_at(nth, queue.sync_async()),
            };
            queue.close().unwrap();
            let queue = disk.open(&flushed()).unwrap();
            assert_eq!((queue.recovery().rotated, queue.depth()), (false, 1));
            ended.transpose().unwrap().is_some()
        });
    }
}

#[test]
fn a_put_that_is_cancelled_during_its_sync_does_not_wait_for_the_timer() {
    let disk = Disk::with_threads(1, Duration::ZERO);
    let options = Options::new().durability(Durability::Synced).sync_interval(Duration::MAX);
    let queue = disk.open(&options).unwrap();
    queue.put("first").unwrap();
    drain(&queue);

    let ((begin, begun), (resume, resumed)) = (unbounded(), unbounded::<()>());
    let _hook = disk.during_fsync(move || _ = begin.send(()).map(|()| resumed.recv()));
    let mut written = Box::pin(queue.put_async("written"));
    assert!(cancel_at(0, &mut written).is_none());
    begun.recv().unwrap();
    assert!(cancel_at(0, queue.put_async("still in line")).is_none());
    drop((written, resume));
    assert_eq!(queue.get().unwrap().ack_into_vec().unwrap(), b"written");
    queue.close().unwrap();
    assert_eq!(queue.depth(), 0);
}
