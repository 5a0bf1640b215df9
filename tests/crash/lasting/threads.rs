//! A process that cannot start a thread.

use std::time::Duration;

use diskq::Error;
use diskq::sim::{Condition, Disk};

use super::*;

#[test]
fn open_fails_without_a_thread_and_changes_nothing() {
    let disk = backlog(&options(), 5);
    let files = disk.files();
    disk.impose(Condition::NoThreads);
    assert_names_the_thread(disk.open(&options()).unwrap_err());
    assert!(disk.files() == files);

    disk.lift(Condition::NoThreads);
    assert_eq!(drain(&disk.open(&options()).unwrap()), numbers(0..5));
}

/// A queue that has its timer and one worker, and can start no other thread.
fn without_more_threads() -> (Disk, Queue) {
    let disk = Disk::with_threads(1, Duration::ZERO);
    let queue = disk.open(&options().durability(diskq::Durability::Synced)).unwrap();
    disk.impose(Condition::NoThreads);
    (disk, queue)
}

fn assert_names_the_thread(error: Error) {
    assert!(matches!(error, Error::Io { .. }) && error.to_string().contains("thread"), "{error}");
}

#[test]
fn a_channel_reports_that_it_has_no_thread_and_a_later_one_works() {
    let (disk, queue) = without_more_threads();
    put(&queue, 0..1);
    let buffered = queue.consumer("default").unwrap().read_chan_buffered(4);
    for channel in [&queue.read_chan(), &buffered] {
        assert_names_the_thread(channel.recv().unwrap().unwrap_err());
    }
    disk.lift(Condition::NoThreads);
    assert_eq!(number(&queue.read_chan().recv().unwrap().unwrap()), 0);
}

#[cfg(feature = "async")]
#[test]
fn one_worker_is_enough_for_the_async_calls() {
    let (disk, queue) = without_more_threads();
    let timed = |timeout| queue.get_batch_async(diskq::BatchLimits::new(10).timeout(timeout));
    futures_lite::future::block_on(async {
        for nth in 0..20 {
            queue.put_async(payload(nth)).await.unwrap();
        }
        for nth in 0..20 {
            assert_eq!(number(&queue.get_async().await.unwrap().ack_into_vec().unwrap()), nth);
        }
        queue.sync_async().await.unwrap();
        assert!(timed(SECOND / 100).await.unwrap().is_empty());
        queue.close_async().await.unwrap();
    });
    disk.lift(Condition::NoThreads);
    assert!(!disk.open(&options()).unwrap().recovery().rotated);
}
