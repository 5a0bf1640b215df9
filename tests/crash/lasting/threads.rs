//! A process that cannot start a thread.

use std::time::Duration;

use diskq::sim::{Condition, Crash, Disk};
use diskq::{Error, WhenFull};

use super::*;

use crate::flushed::flushed;

#[test]
fn puts_keep_the_sync_interval_without_a_thread_and_background_syncs_resume() {
    let disk = Disk::new(1);
    disk.impose(Condition::NoThreads);
    let queue = disk.open(&flushed()).unwrap();
    for nth in 0..50 {
        put(&queue, nth..nth + 1);
        disk.wait(SECOND / 10);
        assert!(queue.stats().unsynced_bytes <= 11 << 10);
    }
    disk.lift(Condition::NoThreads);
    put(&queue, 50..51);
    idle(&disk, 5);

    let syncs = queue.stats().syncs;
    put(&queue, 51..52);
    assert_eq!(queue.stats().syncs, syncs);
    disk.wait(SECOND);
    assert_eq!(queue.stats().unsynced_bytes, 0);
}

#[test]
fn the_last_put_without_a_thread_does_not_stay_unsynced() {
    for seed in 0..8 {
        let disk = Disk::new(seed);
        disk.impose(Condition::NoThreads);
        let queue = disk.open(&options()).unwrap();
        put(&queue, 0..5);
        disk.lift(Condition::NoThreads);
        idle(&disk, 5);
        disk.restart(Some(queue), Crash::PowerCut);
        assert_eq!(drain(&disk.open(&options()).unwrap()), numbers(0..5));
    }
}

#[test]
fn acks_without_a_thread_are_recorded_by_later_gets() {
    let disk = backlog(&options(), 50);
    disk.wait(10 * SECOND);
    disk.impose(Condition::NoThreads);
    let queue = disk.open(&options()).unwrap();
    for _ in 0..50 {
        queue.get().unwrap().ack().unwrap();
        disk.wait(SECOND / 10);
    }
    disk.restart(Some(queue), Crash::PowerCut);
    assert!(disk.open(&options()).unwrap().depth() <= 12);
}

#[test]
fn a_put_at_the_cap_expires_and_compacts_without_a_thread() {
    let options = options().max_disk_bytes(CAP).when_full(WhenFull::BlockFor(30 * SECOND));
    for options in [options.clone().max_age(2 * SECOND), options.compaction(true)] {
        let disk = Disk::new(1);
        disk.impose(Condition::NoThreads);
        let (queue, mut held) = (disk.open(&options).unwrap(), Vec::new());
        for nth in 0..400 {
            put(&queue, nth..nth + 1);
            let message = queue.get().unwrap();
            if nth % 15 == 0 { held.push(message) } else { message.ack().unwrap() }
        }
        assert!(queue.stats().expired + queue.stats().compactions > 0);
    }
}

fn without_threads() -> (Disk, Queue) {
    let disk = Disk::with_threads(1, Duration::ZERO);
    disk.impose(Condition::NoThreads);
    let queue = disk.open(&options().durability(diskq::Durability::Synced)).unwrap();
    (disk, queue)
}

fn assert_names_the_thread(error: Error) {
    assert!(matches!(error, Error::Io { .. }) && error.to_string().contains("thread"), "{error}");
}

#[test]
fn a_channel_reports_that_it_has_no_thread_and_a_later_one_works() {
    let (disk, queue) = without_threads();
    put(&queue, 0..1);
    let buffered = queue.consumer("default").unwrap().read_chan_buffered(4);
    for channel in [queue.read_chan(), buffered] {
        assert_names_the_thread(channel.recv().unwrap().unwrap_err());
    }
    disk.lift(Condition::NoThreads);
    assert_eq!(number(&queue.read_chan().recv().unwrap().unwrap()), 0);
}

#[cfg(feature = "async")]
#[test]
fn async_calls_do_their_own_io_or_return_an_error() {
    let (disk, queue) = without_threads();
    let timed = |timeout| queue.get_batch_async(diskq::BatchLimits::new(10).timeout(timeout));
    futures_lite::future::block_on(async {
        for nth in 0..20 {
            queue.put_async(payload(nth)).await.unwrap();
        }
        for nth in 0..20 {
            assert_eq!(number(&queue.get_async().await.unwrap().ack_into_vec().unwrap()), nth);
        }
        queue.sync_async().await.unwrap();
        assert_names_the_thread(timed(3600 * SECOND).await.unwrap_err());

        disk.lift(Condition::NoThreads);
        assert!(timed(SECOND / 100).await.unwrap().is_empty());
        queue.close_async().await.unwrap();
    });
}

#[cfg(feature = "async")]
#[test]
fn an_async_close_needs_no_thread() {
    let (disk, queue) = without_threads();
    put(&queue, 0..1);
    futures_lite::future::block_on(queue.close_async()).unwrap();
    assert!(!disk.open(&options()).unwrap().recovery().rotated);
}
