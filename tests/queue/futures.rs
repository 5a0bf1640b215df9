//! The async calls, on tokio and on futures-lite.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use futures_lite::future::{block_on, poll_once, zip};
use futures_lite::{Stream, StreamExt};

use crate::support::*;

fn tokio_runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap()
}

/// Runs `test` on one thread of each executor, with a new queue.
fn on_each_executor<F>(options: Options, test: impl Fn(Queue) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    for run in [block_on::<()> as fn(F), |future| tokio_runtime().block_on(future)] {
        let (_spool, queue) = fresh(options.clone());
        let future = test(queue.clone());
        spawn(&queue, move |_| run(future)).join();
    }
}

/// Polls `future` for a while and then drops it. It must not end, and must not spin.
fn cancel(future: impl Future) {
    let (mut future, mut polls) = (pin!(future), 0);
    let counted = poll_fn(|context| {
        polls += 1;
        future.as_mut().poll(context)
    });
    let outcome =
        tokio_runtime().block_on(async { tokio::time::timeout(4 * MOMENT, counted).await });
    assert!(outcome.is_err(), "the call did not wait");
    assert!(polls < 20, "it was polled {polls} times");
}

#[test]
fn every_async_call_does_what_its_blocking_twin_does() {
    on_each_executor(ten_per_segment(), async |queue| {
        let first = queue.put_async(message(0)).await.unwrap();
        let ids = queue.put_batch_async((1..25).map(message)).await.unwrap();
        assert_eq!(ids.count(), 24);
        assert!(queue.put_from_async("source", 7, [message(25)]).await.unwrap().is_some());
        assert!(queue.put_from_async("source", 7, [message(25)]).await.unwrap().is_none());
        assert_fails!(queue.put_async(sized(0, 17 * MIB)).await, MessageSize);
        queue.sync_async().await.unwrap();
        assert_eq!(queue.stats().unsynced_bytes, 0);

        let delivery = queue.get_async().await.unwrap();
        assert_eq!((delivery.id(), ack(delivery)), (first, 0));
        let batch = queue.get_batch_async(BatchLimits::new(99).linger(MOMENT)).await.unwrap();
        assert_eq!(ack_all(batch), Vec::from_iter(1..26));
        let batch = queue.get_batch_async(BatchLimits::new(1).timeout(MOMENT)).await.unwrap();
        assert!(batch.is_empty());

        let (waiting, closed) = zip(queue.get_async(), queue.close_async()).await;
        closed.unwrap();
        assert_fails!(waiting, Closed);
        assert_fails!(queue.put_async("late").await, Closed);
        assert_fails!(queue.sync_async().await, Closed);
    });
}

#[test]
fn futures_are_send_whatever_is_put_and_the_stream_is_unpin_and_static() {
    fn stream<S: Stream<Item = diskq::Result<Delivery>> + Send + Unpin + 'static>(stream: S) -> S {
        stream
    }
    on_each_executor(untimed(), async |queue| {
        let local = || Rc::<[u8]>::from(message(0));
        let puts = (
            queue.put_async(local()),
            queue.put_batch_async([local()]),
            queue.put_from_async("source", 1, [local()]),
        );
        assert!(puts.0.await.is_ok() && puts.1.await.is_ok() && puts.2.await.is_ok());
        let deliveries: diskq::Deliveries = stream(queue.stream());
        assert_eq!(deliveries.take(3).map(|next| ack(next.unwrap())).count().await, 3);
    });
}

#[test]
fn a_producer_and_a_stream_share_one_thread_under_a_cap() {
    for durability in [Durability::Flushed, Durability::Synced] {
        let options = untimed().max_disk_bytes(256 * KIB).durability(durability);
        on_each_executor(options, async |queue| {
            let producer = async {
                for nth in 0..100 {
                    queue.put_async(sized(nth, 8 * KIB)).await.unwrap();
                }
                queue.finish();
            };
            let consumer = queue.stream().map(|next| ack(next.unwrap())).collect::<Vec<_>>();
            assert_eq!(zip(producer, consumer).await.1, Vec::from_iter(0..100));
        });
    }
}

#[test]
fn a_retry_wakes_an_async_getter_when_it_is_due() {
    on_each_executor(untimed(), async |queue| {
        put(&queue, [0]);
        let (delivery, start) = (next(&queue), Instant::now());
        let (again, ()) = zip(queue.get_async(), async { delivery.retry_after(MOMENT) }).await;
        assert!(again.unwrap().attempts() == 2 && start.elapsed() >= MOMENT);
    });
}

#[test]
fn a_stream_takes_nothing_unpolled_and_does_not_keep_the_queue_open() {
    let (spool, queue) = fresh(untimed());
    let mut stream = queue.stream();
    assert!(block_on(poll_once(stream.next())).is_none());
    put(&queue, 0..2);
    assert_eq!(ack(next(&queue)), 0);
    drop(queue);

    let queue = spool.open();
    assert!(block_on(stream.next()).is_none());
    assert_eq!(next(&queue).attempts(), 1);
}

#[test]
fn a_thousand_tasks_share_their_syncs() {
    async fn join_all<F: Future>(futures: impl Iterator<Item = F>) -> Vec<F::Output> {
        let (mut pending, mut outputs) = (Vec::from_iter(futures.map(Box::pin)), Vec::new());
        poll_fn(|context| {
            pending.retain_mut(|future| {
                future.as_mut().poll(context).map(|output| outputs.push(output)).is_pending()
            });
            if pending.is_empty() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        outputs
    }
    on_each_executor(untimed().durability(Durability::Synced), async |queue| {
        let puts = (0..1000).map(|nth| queue.put_async(message(nth)));
        let mut ids: Vec<_> = join_all(puts).await.into_iter().map(Result::unwrap).collect();
        let stats = queue.stats();
        assert!(stats.syncs < 500 && stats.unsynced_bytes == 0, "{stats:?}");
        ids.sort();
        assert_eq!(drain_with_ids(&queue).0, ids);
    });
}

#[test]
fn spawned_tasks_and_threads_share_a_queue_on_many_threads() {
    let (_spool, queue) = fresh(untimed().durability(Durability::Synced).max_disk_bytes(64 * KIB));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(3).build().unwrap();
    for nth in 0..1000 {
        let queue = queue.clone();
        runtime.spawn(async move { queue.put_async(message(nth)).await.unwrap() });
    }
    let getters = spawn_many(&queue, 4, |queue, getter| {
        let get = || if getter < 2 { queue.get() } else { block_on(queue.get_async()) };
        (0..250).map(|_| ack(get().unwrap())).collect()
    });
    assert_eq!(gather(getters), Vec::from_iter(0..1000));
}

#[test]
fn a_batch_get_that_is_dropped_in_its_linger_consumes_nothing() {
    let (_spool, queue) = filled(untimed(), 3);
    cancel(queue.get_batch_async(BatchLimits::new(9).linger(HOUR)));
    let stats = queue.stats();
    assert_eq!((stats.depth, stats.in_flight), (3, 0));
    assert!(take(&queue, 3).iter().all(|delivery| delivery.attempts() == 1));
    assert_drains(&queue, 0..3);
}

#[test]
fn a_put_that_is_dropped_while_it_waits_for_room_queues_nothing() {
    let (_spool, queue) = fresh(untimed().max_disk_bytes(256 * KIB));
    queue.put(sized(0, 150 * KIB)).unwrap();
    cancel(queue.put_from_async("source", 1, [sized(1, 150 * KIB)]));
    assert_drains(&queue, [0]);
    assert_eq!(queue.source_mark("source"), None);
}

#[test]
fn a_dropped_get_passes_its_wake_up_on() {
    let (_spool, queue) = fresh(untimed());
    let mut dropped = Box::pin(queue.get_async());
    assert!(block_on(poll_once(&mut dropped)).is_none());
    let getter = park(&queue, |queue| block_on(queue.get_async()));
    put(&queue, [0]);
    drop(dropped);
    assert_eq!(getter.join().unwrap().attempts(), 1);
}

#[test]
fn a_call_that_is_polled_once_and_forgotten_holds_nobody_up() {
    let (spool, queue) = fresh(untimed().durability(Durability::Synced));
    {
        let mut stalled = pin!(queue.put_async(message(0)));
        let _ = block_on(poll_once(&mut stalled));
        spawn(&queue, |queue| put(&queue, [1])).join();
        let mut stalled = pin!(queue.get_async());
        drop(block_on(poll_once(&mut stalled)));
        spawn(&queue, |queue| queue.close()).join().unwrap();
    }
    assert_eq!(drain(&spool.open()).last(), Some(&1));
}

#[test]
fn a_dropped_put_gives_up_its_turn_for_room() {
    let (_spool, queue) = fresh(untimed().max_disk_bytes(256 * KIB));
    queue.put(sized(0, 150 * KIB)).unwrap();
    let mut large = Box::pin(queue.put_async(sized(1, 150 * KIB)));
    cancel(&mut large);
    let small = park(&queue, |queue| put(&queue, [2]));
    drop(large);
    small.join();
    assert_drains(&queue, [0, 2]);
}
