//! The process cannot start a thread. `open` needs two, and an open queue needs no more.

use std::thread;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::*;

/// Runs `work` while no thread can be started.
fn without_threads<T>(work: impl FnOnce() -> T) -> T {
    // A call that spins then kills the process, instead of hanging the test.
    setrlimit(Resource::Cpu, Rlimit { current: Some(20), maximum: Some(20) }).unwrap();
    let limit = getrlimit(Resource::Nproc);
    setrlimit(Resource::Nproc, Rlimit { current: Some(0), ..limit }).unwrap();
    assert!(thread::Builder::new().spawn(|| ()).is_err(), "the limit has no effect");
    let result = work();
    setrlimit(Resource::Nproc, limit).unwrap();
    result
}

#[test]
fn open_fails_and_changes_nothing_until_it_can_start_its_threads() {
    alone_without_root(|| {
        let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
        let (spool, at_start) = (Spool::new(untimed()), threads());
        // The second round finds a queue whose threads have ended.
        for round in 0..2 {
            let before = spool.contents();
            let error = without_threads(|| assert_fails!(spool.try_open(), Io));
            assert_mentions(&error, &[&"start a thread", &spool.path().display()]);
            assert_eq!(spool.contents(), before);

            put(&spool.open(), [round]);
            wait_until("the threads have ended", || threads() == at_start);
        }
        assert_drains(&spool.open(), 0..2);
    });
}

#[test]
fn the_threads_of_one_queue_sync_it_and_those_that_are_opened_later() {
    alone_without_root(|| {
        let spools = [(); 3].map(|()| Spool::new(defaults().sync_interval(MOMENT)));
        let first = spools[0].open();
        // Longer than a spare worker stays.
        thread::sleep(10 * MOMENT);
        without_threads(|| {
            let queues = [first, spools[1].open(), spools[2].open()];
            queues.iter().for_each(|queue| _ = put(queue, 0..10));
            for (spool, queue) in spools.iter().zip(queues) {
                wait_until("the puts are synced", || queue.stats().unsynced_bytes == 0);
                ack_all(take(&queue, 3));
                let stored_depth = || diskq::inspect::snapshot(spool.path(), "q").unwrap().depth;
                wait_until("the acks are recorded", || stored_depth() == 7);
                spool.assert_quiet();
            }
        });
    });
}

#[test]
fn blocking_calls_need_no_further_thread() {
    alone_without_root(|| {
        let options = untimed().max_disk_bytes(64 * KIB).when_full(WhenFull::BlockFor(MOMENT));
        let spool = Spool::new(options.durability(Durability::Synced));
        let queue = spool.open();
        without_threads(|| {
            assert!(assert_takes_a_moment(|| queue.get_timeout(MOMENT)).unwrap().is_none());
            let count = (0..).take_while(|&nth| queue.put(sized(nth, 4 * KIB)).is_ok()).count();
            assert_fails!(assert_takes_a_moment(|| queue.put(sized(0, 4 * KIB))), Full);
            next(&queue).retry_after(MOMENT);
            assert_eq!(ack_all(take(&queue, count - 1)).len(), count - 1);
            queue.get().unwrap().ack().unwrap();
            queue.close().unwrap();
        });
        assert_drains(&spool.open(), []);
    });
}

#[test]
fn a_channel_reports_the_error_and_works_once_a_thread_can_start() {
    alone_without_root(|| {
        let (_spool, queue) = filled(untimed(), 1);
        without_threads(|| {
            let buffered = queue.consumer("default").unwrap().read_chan_buffered(8);
            for channel in [&queue.read_chan(), &*buffered] {
                assert_mentions(&assert_fails!(channel.recv().unwrap(), Io), &[&"thread"]);
                assert!(channel.recv().is_err(), "the channel is still connected");
            }
        });
        assert_eq!(ack(queue.read_chan().recv().unwrap().unwrap()), 0);
    });
}

#[cfg(feature = "async")]
mod tasks {
    use std::pin::pin;

    use futures_lite::future::{self, poll_once};

    use super::*;

    /// Runs a future that must not wake itself over and over.
    fn block_on<T>(call: impl Future<Output = T>) -> T {
        let (mut call, mut polls) = (pin!(call), 0);
        future::block_on(future::poll_fn(|context| {
            polls += 1;
            assert!(polls < 20, "the call spins");
            call.as_mut().poll(context)
        }))
    }

    #[test]
    fn async_calls_need_no_further_thread() {
        alone_without_root(|| {
            let spool = Spool::new(ten_per_segment().durability(Durability::Synced));
            let queue = spool.open();
            without_threads(|| {
                (0..25).for_each(|nth| _ = block_on(queue.put_async(message(nth))).unwrap());
                let got = (0..15).map(|_| block_on(queue.get_async()).unwrap());
                assert_eq!(ack_all(got), Vec::from_iter(0..15));
                block_on(queue.sync_async()).unwrap();
                block_on(queue.close_async()).unwrap();
            });
            assert_drains(&spool.open(), 15..25);
        });
    }

    #[test]
    fn an_async_get_waits_for_a_put() {
        alone_without_root(|| {
            let spool = Spool::new(untimed());
            let queue = spool.open();
            without_threads(|| {
                let mut get = pin!(queue.get_async());
                assert!(block_on(poll_once(&mut get)).is_none());
                put(&queue, [7]);
                assert_eq!(ack(block_on(get).unwrap()), 7);
            });
        });
    }

    #[test]
    fn async_calls_time_out() {
        alone_without_root(|| {
            let options = untimed().max_disk_bytes(64 * KIB);
            let spool = Spool::new(options.when_full(WhenFull::BlockFor(MOMENT)));
            let (limits, large) = (BatchLimits::new(1).timeout(MOMENT), sized(0, 30 * KIB));
            let queue = spool.open();
            without_threads(|| {
                let batch = assert_takes_a_moment(|| block_on(queue.get_batch_async(limits)));
                assert!(batch.unwrap().is_empty());
                queue.put(&large).unwrap();
                assert_fails!(assert_takes_a_moment(|| block_on(queue.put_async(&large))), Full);
                assert_eq!(drain(&queue), [0]);
            });
        });
    }
}
