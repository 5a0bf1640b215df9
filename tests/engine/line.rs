//! Puts keep their order, and none depends on a poll of another.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use diskq::sim::Fault;
use futures_lite::future::block_on;

use crate::machine::*;

const CAP: u64 = 64 * KIB;

fn poll<F: Future>(future: &mut Pin<Box<F>>) -> Option<F::Output> {
    match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

fn kept<F: Future>(future: F) -> Pin<Box<F>> {
    pending(future, Waker::noop())
}

/// The outcome of a put that needs no more time. It may still yield to the executor once.
#[track_caller]
fn outcome<F: Future>(disk: &Disk, mut future: Pin<Box<F>>) -> F::Output {
    disk.wait(Duration::ZERO);
    poll(&mut future).or_else(|| poll(&mut future)).expect("the put still waits")
}

/// Keeps 32 futures going, as a buffered stream does. Only their first polls are in order.
fn buffered<F: Future>(mut futures: impl Iterator<Item = F>, pause: impl Fn()) -> Vec<F::Output> {
    let (mut window, mut outputs) = (VecDeque::new(), Vec::new());
    let mut rng = fastrand::Rng::with_seed(1);
    loop {
        for mut future in futures.by_ref().take(32 - window.len()).map(Box::pin) {
            let output = poll(&mut future);
            window.push_back((future, output));
        }
        if window.is_empty() {
            return outputs;
        }
        pause();
        for (future, output) in window.iter_mut().rev() {
            if output.is_none() && rng.bool() {
                *output = poll(future);
            }
        }
        while let Some(output) = window.front_mut().and_then(|(_, output)| output.take()) {
            window.pop_front();
            outputs.push(output);
        }
    }
}

fn both_durabilities() -> [Options; 2] {
    [plain(), Options::new()].map(|options| options.segment_bytes(32 * KIB))
}

#[test]
fn buffered_puts_of_a_source_skip_nothing() {
    for options in both_durabilities() {
        let queue = threaded().open(&options).unwrap();
        let puts = (1..=10_000).map(|mark| queue.put_from_async("log", mark, [message(mark)]));
        let results = buffered(puts, std::thread::yield_now);
        assert!(results.into_iter().all(|result| result.unwrap().is_some()));
        assert_eq!((queue.stats().skipped_puts, queue.source_mark("log")), (0, Some(10_000)));
        assert_drains(&queue, 1..=10_000);
    }
}

#[test]
fn buffered_puts_keep_their_order() {
    for options in both_durabilities() {
        let (disk, queue) = started(&options, 0);
        let puts = (0..3000).map(|number| queue.put_async(message(number)));
        let results = buffered(puts, || disk.wait(Duration::ZERO));
        let ids = Vec::from_iter(results.into_iter().map(Result::unwrap));
        assert_eq!(drain_with_ids(&queue), (ids, range(0..3000)));
    }
}

#[test]
fn buffered_puts_keep_their_order_at_a_cap() {
    for options in both_durabilities() {
        let queue = threaded().open(&options.max_disk_bytes(CAP)).unwrap();
        let reader = spawn(&queue, |queue| {
            Vec::from_iter((0..3000).map(|_| ack(default(&queue).awaited())))
        });
        let puts = (0..3000).map(|mark| queue.put_from_async("log", mark, [message(mark)]));
        let results = buffered(puts, std::thread::yield_now);
        assert!(results.into_iter().all(|result| result.unwrap().is_some()));
        assert_eq!(reader.join(), range(0..3000));
    }
}

#[test]
fn a_blocking_put_comes_after_the_futures_that_were_polled() {
    let (disk, queue) = started(&Options::new(), 0);
    let futures = Vec::from_iter((0..5).map(|number| kept(queue.put_async(message(number)))));
    put(&queue, [5]);
    assert_eq!(queue.stats().syncs, 1);
    disk.restart(Some(queue.clone()), Crash::PowerCut);
    drop(futures);
    assert_drains(&disk.open(&plain()).unwrap(), 0..6);
}

#[test]
fn a_put_that_is_never_polled_is_not_queued() {
    let (disk, queue) = started(&Options::new(), 0);
    let _unpolled = queue.put_async(message(0));
    put(&queue, [1]);
    disk.wait(MINUTE);
    assert_drains(&queue, [1]);
}

/// A queue that has no room for a message of 1 KiB, and how many it holds.
fn full(when_full: WhenFull) -> (Disk, Queue, u64) {
    let options = plain().max_disk_bytes(CAP);
    let (disk, queue) = started(&options.clone().when_full(WhenFull::Reject), 0);
    let count = fill(&queue, KIB).len() as u64;
    let queue = reopened(&disk, queue, &options.when_full(when_full));
    (disk, queue, count)
}

#[test]
fn a_kept_put_is_stored_without_another_poll() {
    let (disk, queue, count) = full(WhenFull::Block);
    let future = kept(queue.put_async(sized(count, KIB)));
    disk.wait(MINUTE);
    assert_eq!(ack_all(take(&queue, count as usize)), range(0..count));
    let later = put(&queue, [count + 1]);
    let (ids, numbers) = drain_with_ids(&queue);
    assert_eq!(numbers, [count, count + 1]);
    assert_eq!(ids, [outcome(&disk, future).unwrap(), later[0]]);
}

#[test]
fn a_kept_put_reaches_a_getter_with_no_other_call() {
    let queue = threaded().open(&Options::new()).unwrap();
    let mut future = Box::pin(queue.put_async(message(0)));
    let answer = poll(&mut future);
    assert_eq!(ack(default(&queue).awaited()), 0);
    answer.unwrap_or_else(|| block_on(future)).unwrap();
}

#[test]
fn a_kept_get_holds_up_no_other_get() {
    let (_disk, queue) = started(&plain(), 0);
    let _future = kept(queue.get_async());
    put(&queue, [0]);
    next(&queue).retry_after(MINUTE);
    assert_eq!(ack(queue.get_timeout(MINUTE + SECOND).unwrap().unwrap()), 0);
}

#[test]
fn a_kept_put_times_out_without_another_poll() {
    let (disk, queue, count) = full(WhenFull::BlockFor(SECOND));
    let future = kept(queue.put_async(sized(count, KIB)));
    disk.wait(SECOND);
    assert_drains(&queue, 0..count);
    assert_fails!(outcome(&disk, future), Full);
}

#[test]
fn a_dropped_put_fails_the_later_puts_of_its_source_and_no_others() {
    let (disk, queue, count) = full(WhenFull::Block);
    let puts = [("log", 1), ("log", 2), ("other", 3), ("log", 4)];
    let [earlier, dropped, other, later] = puts
        .map(|(source, mark)| kept(queue.put_from_async(source, mark, [sized(100 + mark, KIB)])));
    let unmarked = kept(queue.put_async(message(105)));
    disk.wait(SECOND);
    drop(dropped);
    assert_mentions(&assert_fails!(outcome(&disk, later), Io), &[&"same source"]);

    assert_eq!(ack_all(take(&queue, count as usize)), range(0..count));
    assert!(outcome(&disk, earlier).unwrap().is_some() && outcome(&disk, other).unwrap().is_some());
    outcome(&disk, unmarked).unwrap();
    assert_eq!(queue.source_mark("log"), Some(1));
    assert!(queue.put_from("log", 2, [message(102)]).unwrap().is_some());
    assert_drains(&queue, [101, 103, 105, 102]);
}

#[test]
fn a_put_that_times_out_fails_the_later_puts_of_its_source() {
    let (disk, queue, count) = full(WhenFull::BlockFor(2 * SECOND));
    let first = kept(queue.put_from_async("log", 1, [sized(101, KIB)]));
    disk.wait(SECOND);
    let second = kept(queue.put_from_async("log", 2, [sized(102, 8)]));
    disk.wait(SECOND);
    assert_drains(&queue, 0..count);
    assert_fails!(outcome(&disk, first), Full);
    assert_fails!(outcome(&disk, second), Full);
    assert_eq!(queue.source_mark("log"), None);
}

#[test]
fn a_refused_put_fails_the_later_puts_of_its_source_although_they_would_fit() {
    let (disk, queue) = started(&plain().max_disk_bytes(CAP).when_full(WhenFull::Reject), 300);
    let large = kept(queue.put_from_async("log", 1, [sized(1001, 30 * KIB)]));
    let small = kept(queue.put_from_async("log", 2, [message(1002)]));
    let other = kept(queue.put_from_async("other", 3, [message(1003)]));
    assert_fails!(outcome(&disk, large), Full);
    assert_fails!(outcome(&disk, small), Full);
    assert!(outcome(&disk, other).unwrap().is_some());
    assert_eq!(queue.source_mark("log"), None);
    assert_drains(&queue, (0..300).chain([1003]));
}

#[test]
fn a_put_that_can_never_fit_fails_the_later_puts_of_its_source() {
    let (disk, queue) = started(&Options::new().max_disk_bytes(CAP), 0);
    let puts = [(1, 8), (2, 60 * KIB), (3, 8)];
    let [first, large, later] =
        puts.map(|(mark, size)| kept(queue.put_from_async("log", mark, [sized(mark, size)])));
    outcome(&disk, first).unwrap();
    assert_fails!(outcome(&disk, large), MessageSize);
    assert!(outcome(&disk, later).is_err());
    assert_eq!(queue.source_mark("log"), Some(1));
}

#[test]
fn no_error_lets_a_mark_pass_a_missing_line() {
    for (fault, calls) in Fault::ERRORS.into_iter().flat_map(|it| (0..40).map(move |n| (it, n))) {
        let options = Options::new().segment_bytes(KIB);
        let (disk, queue) = started(&options, 0);
        let start = |mark| kept(queue.put_from_async("log", mark, [message(mark)]));
        let puts = Vec::from_iter((1..=25).map(start));
        disk.inject(calls, fault);
        let results = Vec::from_iter(puts.into_iter().map(|put| outcome(&disk, put).is_ok()));
        disk.heal();
        disk.restart(Some(queue.clone()), Crash::Kill);

        let queue = disk.open(&options).unwrap();
        let (mark, case) = (queue.source_mark("log").unwrap_or(0), format!("{fault:?} at {calls}"));
        assert_eq!(drain(&queue), range(1..mark + 1), "{case}");
        assert!(!results[mark as usize..].contains(&true), "{case}: {results:?}");
    }
}

#[test]
fn a_put_that_lacks_room_gets_what_acks_have_freed_under_every_policy() {
    for when_full in [WhenFull::Reject, WhenFull::BlockFor(Duration::ZERO), WhenFull::DropOldest] {
        let (disk, queue, count) = full(when_full);
        // Every segment keeps a message, so only a compaction makes room.
        for delivery in take(&queue, count as usize) {
            match number(&delivery) % 5 {
                0 => delivery.retry_after(HOUR),
                _ => delivery.ack().unwrap(),
            }
        }
        put_sized(&queue, 100..110, KIB);
        assert!(queue.stats().compactions > 0 && disk.bytes() <= CAP, "{when_full:?}");
        default(&queue).retry_now().unwrap();
        assert_drains(&queue, (0..count).step_by(5).chain(100..110));
    }
}

#[test]
fn a_group_takes_as_many_calls_as_one_put() {
    let calls = |count: u64| {
        let (disk, queue) = started(&Options::new(), 2);
        let (before, syncs) = (disk.calls(), queue.stats().syncs);
        let puts = Vec::from_iter((0..count).map(|nth| kept(queue.put_async(message(nth)))));
        disk.wait(SECOND / 10);
        assert_eq!((queue.depth(), queue.stats().syncs), (2 + count, syncs + 1));
        drop(puts);
        disk.calls() - before
    };
    assert_eq!(calls(20), calls(1));
}

#[test]
fn a_flushed_put_with_nobody_ahead_needs_no_job() {
    let (_disk, queue) = started(&plain(), 1);
    let id = poll(&mut Box::pin(queue.put_async(message(1)))).unwrap().unwrap();
    assert_eq!(drain_with_ids(&queue).0[1], id);
}

#[test]
fn finish_and_close_answer_every_put_in_line() {
    for end in [Queue::finish, |queue: &Queue| queue.close().unwrap()] {
        let (disk, queue) = started(&Options::new(), 0);
        let puts = Vec::from_iter((0..5).map(|nth| kept(queue.put_async(message(nth)))));
        end(&queue);
        let results = Vec::from_iter(puts.into_iter().map(|put| outcome(&disk, put)));
        assert!(results.iter().all(|it| matches!(it, Ok(_) | Err(Error::Closed))), "{results:?}");
        let stored = Vec::from_iter(results.into_iter().map_while(Result::ok));
        assert_eq!(drain_with_ids(&reopened(&disk, queue, &plain())).0, stored);
    }
}
