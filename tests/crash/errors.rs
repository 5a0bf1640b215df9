//! What each kind of failed call must lead to, where the model allows more than one outcome.

use std::io::ErrorKind;
use std::time::Duration;

use diskq::sim::{Crash, Disk, Fault};
use diskq::{BatchLimits, Durability, Error, Options, Queue};

use crate::drain;
use crate::flushed::flushed;

fn small_segments() -> Options {
    flushed().segment_bytes(1024)
}

fn put_hundreds(queue: &Queue, count: u8) -> Vec<Vec<u8>> {
    let payloads = Vec::from_iter((0..count).map(|nth| vec![nth; 100]));
    payloads.iter().for_each(|payload| _ = queue.put(payload).unwrap());
    payloads
}

fn assert_works_on(queue: &Queue) {
    assert_eq!(put_hundreds(queue, 10), drain(queue));
}

#[test]
fn a_failed_open_or_read_is_an_error_and_then_every_message_comes() {
    for (fault, after, verb) in [(Fault::NoDescriptors, 0, "open"), (Fault::Io, 1, "read")] {
        let disk = Disk::new(1);
        let queue = disk.open(&small_segments()).unwrap();
        let payloads = put_hundreds(&queue, 20);
        (0..6).for_each(|_| queue.get().unwrap().ack().unwrap());

        disk.inject(after, fault);
        let error = queue.get().unwrap_err().to_string();
        assert!(error.starts_with(&format!("cannot {verb} ")), "{error}");
        assert!(error.ends_with(&format!("q.diskq.000001.dat: simulated {fault:?}")), "{error}");
        assert_eq!(drain(&queue), payloads[6..]);
        assert!(disk.files().keys().all(|name| !name.ends_with(".bad")));
        assert_works_on(&queue);
    }
}

#[test]
fn a_full_disk_opens_and_drains_and_its_space_comes_back() {
    for durability in [Durability::Flushed, Durability::Synced] {
        let (disk, options) = (Disk::new(1), flushed().segment_bytes(8192));
        let options = options.durability(durability);
        disk.set_free_bytes(Some(100_000));
        let queue = disk.open(&options).unwrap();
        let payloads = (0..u32::MAX).map(|nth| nth.to_le_bytes().repeat(25));
        let accepted = Vec::from_iter(payloads.take_while(|payload| queue.put(payload).is_ok()));
        let error = std::io::Error::from(queue.put([0; 100]).unwrap_err());
        assert_eq!(error.kind(), ErrorKind::StorageFull);

        disk.restart(Some(queue), Crash::Kill);
        disk.set_free_bytes(Some(0));
        let queue = disk.open(&options).unwrap();
        assert!(accepted.len() > 600);
        assert_eq!(drain(&queue), accepted);
        disk.wait(Duration::from_secs(1));
        assert_eq!((disk.bytes(), queue.stats().checkpoint_errors), (8192 + 123, 0));
        assert_works_on(&queue);
    }
}

#[test]
fn a_put_on_a_full_disk_takes_back_the_space_of_acked_messages() {
    let disk = Disk::new(1);
    let queue = disk.open(&small_segments()).unwrap();
    assert_eq!(put_hundreds(&queue, 20), drain(&queue));
    disk.set_free_bytes(Some(0));
    assert_works_on(&queue);
}

#[test]
fn metadata_that_cannot_grow_holds_up_new_messages_and_records_every_ack() {
    let disk = Disk::new(1);
    let queue = disk.open(&flushed()).unwrap();
    queue.put_batch((0..10_000_u32).map(u32::to_le_bytes)).unwrap();
    disk.set_free_bytes(Some(0));
    let mut held = Vec::from_iter(queue.get_batch(BatchLimits::new(10_000)).unwrap());
    assert!((100..200).contains(&held.len()) && queue.stats().stalled, "{}", held.len());
    assert!(queue.try_get().unwrap().is_none());
    held.remove(1).ack().unwrap();
    held.push(queue.try_get().unwrap().unwrap());
    queue.sync().unwrap();
    assert_eq!(queue.stats().checkpoint_errors, 0);

    disk.restart(Some(queue), Crash::PowerCut);
    let all_but_the_ack = (0..10_000_u32).filter(|&nth| nth != 1).map(u32::to_le_bytes);
    assert_eq!(drain(&disk.open(&flushed()).unwrap()), Vec::from_iter(all_but_the_ack));
}

#[test]
fn metadata_that_has_grown_survives_a_power_cut_at_any_call_and_shrinks_again() {
    for call in 0.. {
        let disk = Disk::new(call);
        let queue = disk.open(&flushed()).unwrap();
        queue.put_batch((0..1000_u32).map(u32::to_le_bytes)).unwrap();
        queue.sync().unwrap();
        disk.inject(call, Fault::Crash(Crash::PowerCut));
        let metadata_len = || disk.files()["q.diskq.meta"].len();
        let lens = queue.get_batch(BatchLimits::new(900)).and_then(|batch| {
            let grown = queue.sync().map(|()| metadata_len())?;
            batch.ack()?;
            queue.sync().map(|()| (grown, metadata_len()))
        });
        if let Ok((grown, shrunk)) = lens {
            return assert!(grown > 900 * 40 && shrunk == 8192, "{grown}, {shrunk}");
        }
        disk.restart(Some(queue), Crash::PowerCut);
        let queue = disk.open(&flushed()).unwrap();
        assert!(!queue.recovery().metadata_rebuilt && [100, 1000].contains(&queue.depth()));
    }
}

#[test]
fn a_sync_after_every_batch_does_not_resize_the_metadata_each_time() {
    let disk = Disk::new(1);
    let queue = disk.open(&flushed()).unwrap();
    queue.put_batch((0..10_000_u32).map(u32::to_le_bytes)).unwrap();
    let calls = Vec::from_iter((0..9).map(|_| {
        let before = disk.calls();
        queue.get_batch(BatchLimits::new(1000)).unwrap().ack().unwrap();
        queue.sync().unwrap();
        disk.calls() - before
    }));
    assert!(calls[2..].iter().all(|&calls| calls == 2), "{calls:?}");
}

#[test]
fn a_failed_sync_ends_the_puts_and_not_the_gets() {
    let disk = Disk::new(1);
    let options = Options::new().durability(Durability::Synced);
    let queue = disk.open(&options).unwrap();
    let payloads = put_hundreds(&queue, 3);
    disk.inject(1, Fault::Io);
    assert!(matches!(queue.put("in doubt"), Err(Error::SyncFailed { operation: "sync", .. })));
    assert!(matches!(queue.put("refused"), Err(Error::SyncFailed { .. })));
    assert!(matches!(queue.clear(), Err(Error::SyncFailed { .. })));
    assert!(matches!(queue.forget_source("source"), Err(Error::SyncFailed { .. })));
    assert!(queue.stats().sync_failed);

    assert_eq!(drain(&queue), payloads);
    assert!(matches!(queue.sync(), Err(Error::SyncFailed { .. })));
    assert!(matches!(queue.close(), Err(Error::SyncFailed { .. })));
    let queue = disk.open(&options).unwrap();
    assert!(queue.recovery().rotated);
    assert!(drain(&queue).iter().all(|payload| payload == b"in doubt"));
    assert_works_on(&queue);
}

#[test]
fn a_failed_write_that_cannot_be_truncated_is_a_failed_sync() {
    let disk = Disk::new(1);
    let queue = disk.open(&flushed()).unwrap();
    queue.put("first").unwrap();
    disk.set_free_bytes(Some(0));
    disk.inject(1, Fault::Io);
    assert!(matches!(queue.put("second"), Err(Error::SyncFailed { operation: "truncate", .. })));
}

#[test]
fn a_failure_in_the_background_shows_in_the_stats_and_the_next_checkpoint_mends_it() {
    let disk = Disk::new(1);
    let queue = disk.open(&flushed()).unwrap();
    put_hundreds(&queue, 2);
    disk.wait(Duration::from_secs(1));
    queue.get().unwrap().ack().unwrap();
    disk.inject(0, Fault::Io);
    disk.wait(Duration::from_secs(2));
    assert_eq!((queue.stats().checkpoint_errors, queue.stats().sync_failed), (1, false));

    disk.restart(Some(queue), Crash::PowerCut);
    assert_eq!(disk.open(&flushed()).unwrap().depth(), 1);
}

#[test]
fn a_seed_replays_a_power_cut_exactly() {
    let leavings = |seed| {
        let disk = Disk::new(seed);
        let queue = disk.open(&flushed()).unwrap();
        put_hundreds(&queue, 50);
        disk.restart(Some(queue), Crash::PowerCut);
        disk.files()
    };
    assert!((0..20).all(|seed| leavings(seed) == leavings(seed)));
    assert_ne!(leavings(1), leavings(2));
}

#[test]
fn a_close_that_has_failed_fails_again() {
    let disk = Disk::new(1);
    let queue = disk.open(&flushed()).unwrap();
    put_hundreds(&queue, 1);
    queue.sync().unwrap();
    drain(&queue);
    disk.inject(0, Fault::Io);
    let [first, second] = [(); 2].map(|()| queue.close().unwrap_err().to_string());
    assert!(first == second && first.contains("q.diskq.meta"), "{first}, {second}");
}

#[test]
fn a_name_that_the_file_system_takes_for_another_is_refused() {
    let disk = Disk::new(1);
    let payloads = put_hundreds(&disk.open(&flushed()).unwrap(), 3);
    assert!(matches!(disk.open_named(&flushed(), "Q"), Err(Error::InvalidOptions { .. })));
    assert_eq!(drain(&disk.open(&flushed()).unwrap()), payloads);
}
