//! A forked child holds copies of its parent's handles, and must not act on them.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::common::*;

#[allow(unsafe_code, reason = "the standard library cannot fork without an exec")]
unsafe extern "C" {
    fn fork() -> i32;
    safe fn _exit(status: i32) -> !;
}

/// Forks, runs `meanwhile` in the parent, and then lets the child run `child` on its copy of
/// `handles`. Returns the parent's copy once the child has passed. Call it only within [`alone`].
#[allow(unsafe_code, reason = "see above")]
fn forked<T>(handles: T, meanwhile: impl FnOnce(&T), child: impl FnOnce(T)) -> T {
    let (mut go_ahead, parent_is_done) = std::io::pipe().unwrap();
    // SAFETY: The process runs only this test, and glibc keeps its allocator usable after a fork.
    let pid = unsafe { fork() };
    assert!(pid >= 0, "cannot fork");
    let Some(pid) = Pid::from_raw(pid) else {
        drop(parent_is_done);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            std::io::copy(&mut go_ahead, &mut std::io::sink()).unwrap();
            child(handles);
        }));
        _exit(i32::from(outcome.is_err()));
    };
    meanwhile(&handles);
    drop(parent_is_done);

    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        if let Some((_, status)) = waitpid(Some(pid), WaitOptions::NOHANG).unwrap() {
            assert_eq!(status.exit_status(), Some(0), "the child ended with {status:?}");
            return handles;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    kill_process(pid, Signal::KILL).unwrap();
    panic!("the child hangs");
}

fn every_way_to_write() -> Vec<Options> {
    vec![
        untimed(),
        untimed().durability(Durability::Synced),
        #[cfg(feature = "mmap")]
        untimed().mapped_appends(true),
        #[cfg(feature = "mmap")]
        untimed().mapped_appends(true).durability(Durability::Synced),
    ]
}

#[test]
fn a_child_that_drops_its_handles_leaves_the_parent_its_messages_and_its_lock() {
    alone(|| {
        for options in every_way_to_write() {
            let (spool, queue) = filled(options, 10);
            let (delivery, batch) = (next(&queue), queue.get_batch(BatchLimits::new(2)).unwrap());
            let (_consumer, delivery, batch, queue) = forked(
                (default(&queue), delivery, batch, queue),
                |(.., queue)| _ = put(queue, 10..20),
                |handles| assert_changes_nothing(&spool, || drop(handles)),
            );
            assert_fails!(spool.try_open(), Locked);
            // These go past the page that was mapped at the fork.
            put(&queue, 20..100);
            assert_drains(&spool.killed().open(), 0..100);
            delivery.ack().unwrap();
            batch.ack().unwrap();
            assert_drains(&spool.reopen(queue), 3..100);
        }
    });
}

#[test]
fn every_call_of_a_child_that_could_write_fails_and_names_the_fork() {
    alone(|| {
        for options in every_way_to_write() {
            let (spool, queue) = filled(options.consumers(["default", "other"]), 10);
            let (_dead_spool, dead) = fresh(untimed());
            let child = |(held, queue): (Vec<Delivery>, Queue)| {
                let [acked, rejected] = held.try_into().unwrap();
                let (consumer, id) = (default(&queue), acked.id());
                let results = [
                    ("put", queue.put("x").map(drop)),
                    ("put_batch", queue.put_batch(["x"]).map(drop)),
                    ("put_from", queue.put_from("source", 1, ["x"]).map(drop)),
                    ("forget_source", queue.forget_source("source")),
                    ("get", queue.get().map(drop)),
                    ("get_batch", queue.get_batch(BatchLimits::new(2)).map(drop)),
                    ("read_chan", queue.read_chan().recv().unwrap().map(drop)),
                    ("ack", acked.ack()),
                    ("reject", rejected.reject()),
                    ("seek", consumer.seek(Seek::Oldest).map(drop)),
                    ("reset_to", consumer.reset_to(Seek::End).map(drop)),
                    ("remove", consumer.remove(id).map(drop)),
                    ("dead_letters", consumer.dead_letters(&dead, 1)),
                    ("remove_consumer", queue.remove_consumer("other")),
                    ("sync", queue.sync()),
                    ("clear", queue.clear().map(drop)),
                    #[cfg(feature = "async")]
                    ("put_async", futures_lite::future::block_on(queue.put_async("x")).map(drop)),
                    #[cfg(feature = "async")]
                    ("sync_async", futures_lite::future::block_on(queue.sync_async())),
                    #[cfg(feature = "async")]
                    ("close_async", futures_lite::future::block_on(queue.close_async())),
                    ("close", queue.close()),
                    ("delete", queue.delete()),
                ];
                for (call, result) in results {
                    let error = result.expect_err(call).to_string();
                    assert!(error.contains("fork"), "{call}: {error}");
                }
            };
            let (held, queue) = forked(
                (take(&queue, 2), queue),
                |_| (),
                |handles| assert_changes_nothing(&spool, || child(handles)),
            );
            drop(held);
            assert_drains(&spool.reopen(queue), 0..10);
        }
    });
}

#[test]
fn a_queue_that_the_child_opens_works_and_has_its_own_timers() {
    alone(|| {
        let (spool, queue) = filled(untimed(), 3);
        let childs = Spool::new(defaults().sync_interval(MOMENT));
        let child = |_parents| {
            assert_fails!(spool.try_open(), Locked);
            let queue = childs.open();
            put(&queue, 0..5);
            ack(next(&queue));
            wait_until("the timer records the ack", || snapshot(&childs).depth == 4);
            queue.close().unwrap();
        };
        assert_drains(&forked(queue, |_| (), child), 0..3);
        assert_drains(&childs.open(), 1..5);
    });
}

#[test]
fn a_child_does_not_keep_a_queue_locked_that_its_parent_has_closed() {
    alone(|| {
        let (spool, queue) = filled(untimed(), 3);
        let reopen = |queue: &Queue| assert_drains(&spool.reopen(queue.clone()), 0..3);
        forked(queue, reopen, drop);
    });
}
