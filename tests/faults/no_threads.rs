//! The process cannot start a thread.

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
fn puts_sync_themselves_and_log_once_until_background_syncs_resume() {
    alone_without_root(|| {
        let spool = Spool::new(defaults().sync_interval(MOMENT));
        let queue = without_threads(|| {
            let queue = spool.open();
            put(&queue, 0..100);
            let syncs = queue.stats().syncs;
            for nth in [100, 101] {
                thread::sleep(MOMENT);
                put(&queue, [nth]);
            }
            assert!(queue.stats().syncs > syncs, "{:?}", queue.stats());
            queue
        });
        assert_mentions(&spool.only_warning(), &[&"cannot start a thread"]);

        put(&queue, [102]);
        wait_until("the put is synced", || queue.stats().unsynced_bytes == 0);
        ack_all(take(&queue, 3));
        let stored_depth = || diskq::inspect::snapshot(spool.path(), "q").unwrap().depth;
        wait_until("the acks are recorded", || stored_depth() == 100);
        spool.assert_quiet();
    });
}

#[test]
fn blocking_calls_need_no_thread() {
    alone_without_root(|| {
        let options = untimed().max_disk_bytes(64 * KIB).when_full(WhenFull::BlockFor(MOMENT));
        let spool = Spool::new(options.durability(Durability::Synced));
        without_threads(|| {
            let queue = spool.open();
            assert!(assert_takes_a_moment(|| queue.get_timeout(MOMENT)).unwrap().is_none());
            let count = (0..).take_while(|&nth| queue.put(sized(nth, 4 * KIB)).is_ok()).count();
            assert_fails!(assert_takes_a_moment(|| queue.put(sized(0, 4 * KIB))), Full);
            next(&queue).retry_after(MOMENT);
            assert_eq!(ack_all(take(&queue, count - 1)).len(), count - 1);
            queue.get().unwrap().ack().unwrap();
            assert_drains(&spool.reopen(queue), []);
        });
    });
}

#[test]
fn a_channel_reports_the_error_and_works_once_a_thread_can_start() {
    alone_without_root(|| {
        let spool = Spool::new(untimed());
        let queue = without_threads(|| {
            let queue = spool.open();
            put(&queue, [0]);
            let buffered = queue.consumer("default").unwrap().read_chan_buffered(8);
            for channel in [queue.read_chan(), buffered] {
                assert_mentions(&assert_fails!(channel.recv().unwrap(), Io), &[&"thread"]);
                assert!(channel.recv().is_err(), "the channel is still connected");
            }
            queue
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
    fn async_calls_do_their_own_io() {
        alone_without_root(|| {
            let spool = Spool::new(ten_per_segment().durability(Durability::Synced));
            without_threads(|| {
                let queue = spool.open();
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
            without_threads(|| {
                let queue = spool.open();
                let mut get = pin!(queue.get_async());
                assert!(block_on(poll_once(&mut get)).is_none());
                put(&queue, [7]);
                assert_eq!(ack(block_on(get).unwrap()), 7);
            });
        });
    }

    #[test]
    fn an_async_call_that_needs_a_timer_fails_and_works_once_a_thread_can_start() {
        alone_without_root(|| {
            let options = untimed().max_disk_bytes(64 * KIB);
            let spool = Spool::new(options.when_full(WhenFull::BlockFor(MOMENT)));
            let (limits, large) = (BatchLimits::new(1).timeout(MOMENT), sized(0, 30 * KIB));
            let queue = without_threads(|| {
                let queue = spool.open();
                let get_error = assert_fails!(block_on(queue.get_batch_async(limits)), Io);
                queue.put(&large).unwrap();
                let put_error = assert_fails!(block_on(queue.put_async(&large)), Io);
                [get_error, put_error].iter().for_each(|it| assert_mentions(it, &[&"thread"]));
                queue
            });
            assert_fails!(block_on(queue.put_async(&large)), Full);
            assert_eq!(drain(&queue), [0]);
            assert!(block_on(queue.get_batch_async(limits)).unwrap().is_empty());
        });
    }
}
