//! Threads and descriptors.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::flushed::flushed;
use crate::support::*;
use crate::usage::{Usage, proc_number};

const IDLE_WITHIN: Duration = Duration::from_secs(5);

/// Raises the descriptor limit, and returns how many queues it allows, up to a thousand.
pub fn allow_many_queues() -> u64 {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    maximum.map_or(1000, |descriptors| (descriptors / 4).min(1000))
}

#[test]
fn a_thousand_idle_queues_share_2_threads_and_cost_3_descriptors_and_64_kib_each() {
    alone(|| {
        let count = allow_many_queues();
        let spool = Spool::fast(flushed());
        let start = Usage::now();
        let is_idle = |grown: Usage| {
            grown.threads == 2 && grown.descriptors <= 3 * count && grown.memory <= 64 * KIB * count
        };

        let open = |nth| flushed().open(spool.path(), &format!("topic:{nth}")).unwrap();
        let queues: Vec<_> = (0..count).map(open).collect();
        for queue in &queues {
            put_sized(queue, 0..12, 8 * KIB);
            ack(next(queue));
        }
        start.settle(IDLE_WITHIN, is_idle);

        queues.iter().for_each(|queue| assert_drains(queue, 1..12));
        wait_until("the space is back", || spool.bytes() <= 64 * KIB * count);
        start.settle(IDLE_WITHIN, is_idle);

        queues.into_iter().for_each(|queue| queue.delete().unwrap());
        start.settle(PATIENCE, |grown| grown.threads + grown.descriptors == 0);
    });
}

#[test]
fn a_thousand_busy_queues_share_at_most_32_threads() {
    alone(|| {
        let (count, spool) = (allow_many_queues(), Spool::fast(flushed()));
        let threads = || proc_number("status", "Threads:");
        let (at_start, mut most) = (threads(), 0);
        let options = flushed().sync_interval(MOMENT);
        let open = |nth| options.open(spool.path(), &format!("q{nth}")).unwrap();
        let queues: Vec<_> = (0..count).map(open).collect();
        for round in 0..2 {
            for queue in &queues {
                put(queue, [round]);
                most = most.max(threads() - at_start);
            }
            wait_until("every queue is synced", || {
                most = most.max(threads() - at_start);
                queues.iter().all(|queue| queue.stats().unsynced_bytes == 0)
            });
        }
        assert!((1..=32).contains(&most), "{most} threads");
    });
}

#[test]
fn the_channel_costs_one_thread_and_close_leaves_nothing_behind() {
    alone(|| {
        let start = Usage::now();
        let (_spool, queue) = filled(flushed(), 3);
        let (_delivery, _channels) = (next(&queue), [(); 5].map(|()| queue.read_chan()));
        // The other two are the timer and a worker.
        start.settle(PATIENCE, |grown| grown.threads == 3);
        queue.close().unwrap();
        start.settle(PATIENCE, |grown| grown.threads + grown.descriptors == 0);
    });
}

#[cfg(feature = "async")]
#[test]
fn a_thousand_tasks_that_put_under_synced_need_no_thread_each() {
    alone(|| {
        let (_spool, queue) = fresh(untimed().durability(Durability::Synced));
        let start = Usage::now();
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let tasks = Vec::from_iter((0..1000).map(|nth| {
            let queue = queue.clone();
            runtime.spawn(async move { queue.put_async(message(nth)).await })
        }));
        for task in tasks {
            runtime.block_on(task).unwrap().unwrap();
            assert!(start.growth().threads < 16, "{:?}", start.growth());
        }
        assert!(queue.stats().syncs < 500, "{:?}", queue.stats());
    });
}

#[cfg(feature = "async")]
#[test]
fn async_calls_go_on_when_the_pool_has_fewer_threads_than_they_have_work() {
    alone(|| {
        let (_spool, queue) = fresh(untimed().durability(Durability::Synced));
        let calls = spawn(&queue, |queue| {
            use futures_lite::future::{block_on, poll_once};
            for nth in 0..200 {
                // These are more than the pool runs at once.
                let mut syncs = Vec::from_iter((0..40).map(|_| Box::pin(queue.sync_async())));
                syncs.retain_mut(|sync| block_on(poll_once(sync)).map(Result::unwrap).is_none());
                block_on(queue.put_async(message(nth))).unwrap();
                syncs.into_iter().try_for_each(block_on).unwrap();
            }
        });
        calls.join();
        assert_drains(&queue, 0..200);
    });
}
