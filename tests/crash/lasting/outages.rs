//! A disk that is unavailable, and a lack of descriptors or permission. They never cost a message.

use std::collections::BTreeSet;
use std::time::Duration;

use diskq::sim::{BadBlock, Condition, Crash, Disk};
use diskq::{Durability, Error, Options, Queue, WhenFull};

use super::*;
use crate::explained;

/// A service that keeps trying: it opens a killed queue, puts, and gets with some retries.
struct Service<'a> {
    disk: &'a Disk,
    options: &'a Options,
    queue: Option<Queue>,
    accepted: BTreeSet<usize>,
    acked: BTreeSet<usize>,
    next: usize,
}

impl Service<'_> {
    fn attempt(&mut self) -> diskq::Result<()> {
        let queue = match self.queue.take() {
            Some(queue) if !queue.stats().sync_failed => queue,
            failed => {
                drop(failed);
                self.disk.open(self.options)?
            }
        };
        let queue = self.queue.insert(queue);
        assert_eq!((queue.stats().damaged, queue.recovery().metadata_rebuilt), (0, false));
        while let Some(message) = queue.try_get()? {
            let nth = number(&message);
            if nth.is_multiple_of(8) && message.attempts() == 1 {
                message.retry_after(3 * SECOND);
            } else {
                message.ack()?;
                self.acked.insert(nth);
            }
        }
        while self.accepted.len() < 24 {
            self.next += 1;
            queue.put(payload(self.next))?;
            self.accepted.insert(self.next);
        }
        queue.sync()
    }
}

/// Returns how many calls the service has made, and whether it has met an error.
fn serve(options: &Options, outage: impl FnOnce(&Disk)) -> (u64, bool) {
    let disk = Disk::new(1);
    let queue = disk.open(options).unwrap();
    put(&queue, 0..20);
    disk.restart(Some(queue), Crash::Kill);
    let start = disk.calls();
    outage(&disk);

    let (accepted, acked) = ((0..20).collect(), BTreeSet::new());
    let mut service = Service { disk: &disk, options, queue: None, accepted, acked, next: 20 };
    let mut has_failed = false;
    for _ in 0..40 {
        match service.attempt() {
            Ok(()) if service.queue.as_ref().unwrap().depth() == 0 => {
                assert!(service.accepted.is_subset(&service.acked));
                assert_eq!(service.queue.as_ref().unwrap().stats().damaged, 0);
                assert!(disk.files().keys().all(|name| !name.ends_with(".bad")));
                return (disk.calls() - start, has_failed);
            }
            Ok(()) => {}
            Err(Error::Io { .. } | Error::SyncFailed { .. }) => has_failed = true,
            Err(error) => panic!("{error}"),
        }
        disk.wait(4 * SECOND);
    }
    panic!("the queue does not resume: {:?}", service.attempt());
}

#[test]
fn an_outage_that_begins_at_any_call_costs_no_message() {
    let options = options().durability(Durability::Synced).segment_bytes(8 << 10);
    // With no timeout, only the test of the disk stands between an outage and a loss.
    for options in [options.clone(), options.skip_unreadable_after(Duration::ZERO)] {
        let (calls, _) = serve(&options, |_| ());
        for condition in Condition::OUTAGES {
            let is_noticed = |&call: &u64| {
                let outage = |disk: &Disk| disk.impose_after(call, condition, 30 * SECOND);
                explained((&options, condition, call), || serve(&options, outage).1)
            };
            assert!((0..calls).filter(is_noticed).count() as u64 > calls / 2);
        }
    }
}

#[test]
fn an_open_queue_waits_out_an_outage_of_a_week() {
    for condition in Condition::OUTAGES {
        let disk = backlog(&options(), 40);
        let queue = disk.open(&options()).unwrap();
        queue.get().unwrap().ack().unwrap();
        disk.impose(condition);
        let mut delivered = Vec::new();
        for _ in 0..7 * 24 {
            let (more, error) = drain_to_error(&queue);
            assert!(matches!(error, Some(Error::Io { .. })), "{condition:?}: {error:?}");
            delivered.extend(more);
            disk.advance(3600 * SECOND);
            disk.wait(SECOND);
        }
        disk.lift(condition);
        delivered.extend(drain(&queue));
        assert_eq!((delivered, queue.stats().damaged), (numbers(1..40), 0), "{condition:?}");
        // No put was waiting for an fsync, so there is no need to open the queue again.
        put(&queue, 40..60);
        assert_eq!(drain(&queue), numbers(40..60));
        queue.close().unwrap();
    }
}

#[test]
fn a_failing_block_is_not_skipped_until_the_disk_has_shown_that_it_is_there() {
    for condition in [Condition::Unavailable, Condition::NoDevice] {
        let disk = backlog(&options(), 10);
        let queue = disk.open(&options()).unwrap();
        disk.break_block(&segment(0), 1, BadBlock::Checksum);
        assert_eq!(drain_to_error(&queue).0, numbers(0..3));
        disk.impose(condition);
        idle(&disk, 60);
        assert!(queue.try_get().is_err());

        disk.lift(condition);
        disk.repair_blocks(&segment(0));
        assert_eq!(drain(&queue), numbers(3..10));
    }
}

#[test]
fn puts_that_need_a_new_file_fail_and_resume_without_another_open() {
    for condition in [Condition::NoDescriptors, Condition::NoPermission] {
        let disk = Disk::new(1);
        let queue = disk.open(&options()).unwrap();
        put(&queue, 0..1);
        disk.impose(condition);
        put(&queue, 1..15);
        for _ in 0..30 {
            let error = queue.put(payload(15)).unwrap_err();
            assert!(matches!(error, Error::Io { .. }), "{condition:?}: {error}");
            disk.wait(SECOND);
        }
        disk.lift(condition);
        put(&queue, 15..20);
        assert_eq!(drain(&queue), numbers(0..20));
    }
}

#[test]
fn a_consumer_that_a_failed_call_has_removed_is_stored_as_removed_after_the_outage() {
    let disk = backlog(&options().consumers(["default", "other"]), 5);
    let queue = disk.open(&options()).unwrap();
    disk.impose(Condition::NoDescriptors);
    queue.remove_consumer("other").unwrap_err();
    disk.lift(Condition::NoDescriptors);
    idle(&disk, 2);
    let consumers = queue.consumers();
    disk.restart(Some(queue), Crash::PowerCut);
    assert_eq!(disk.open(&options()).unwrap().consumers(), consumers);
}

#[test]
fn puts_that_fail_in_an_outage_do_not_drop_the_backlog() {
    let options = options().max_disk_bytes(CAP).when_full(WhenFull::DropOldest);
    for condition in Condition::OUTAGES {
        let disk = backlog(&options, 400);
        let queue = disk.open(&options).unwrap();
        let depth = queue.depth();
        disk.impose(condition);
        for nth in 400..500 {
            _ = queue.put(payload(nth));
            disk.wait(SECOND);
        }
        disk.lift(condition);
        // A put may have dropped one segment before it found that it cannot remove the file.
        assert!(queue.depth() + 15 >= depth, "{condition:?}: {:?}", queue.stats());
    }
}
