//! Faults in the middle of real threads, which the stepped runs cannot interleave.

use std::collections::BTreeSet;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use diskq::sim::{Crash, Disk, Fault};
use diskq::{Durability, Error, Options, Queue};

use crate::drain;
use crate::flushed::flushed;

/// Puts until a put fails, and returns the payloads that were accepted and the error.
fn put_all(queue: &Queue, putter: u8) -> (Vec<Vec<u8>>, Error) {
    let mut accepted = Vec::new();
    loop {
        let payload = format!("{putter} {:050}", accepted.len()).into_bytes();
        match queue.put(&payload) {
            Ok(_) => accepted.push(payload),
            Err(error) => return (accepted, error),
        }
    }
}

/// Acks until the power goes. Returns what it acked, and how much of that a sync has covered.
fn ack_all(queue: &Queue, disk: &Disk) -> (Vec<Vec<u8>>, usize) {
    let (mut acked, mut synced) = (Vec::new(), 0);
    while disk.crashed().is_none() {
        if let Ok(Some(message)) = queue.get_timeout(Duration::from_millis(1)) {
            acked.push(message.ack_into_vec().unwrap());
            if acked.len() % 8 == 0 && queue.sync().is_ok() {
                synced = acked.len();
            }
        }
    }
    (acked, synced)
}

#[test]
fn a_power_cut_among_threads_takes_no_synced_put_and_no_synced_ack() {
    let options = Options::new().durability(Durability::Synced).segment_bytes(2048);
    let options = options.sync_interval(Duration::from_millis(2));
    for seed in 0..60 {
        let disk = Disk::with_threads(seed, Duration::from_micros(20));
        let queue = disk.open(&options).unwrap();
        disk.inject(fastrand::Rng::with_seed(seed).u64(..600), Fault::Crash(Crash::PowerCut));
        let (accepted, (acked, synced)) = thread::scope(|scope| {
            let putters = [0, 1, 2, 3].map(|putter| {
                let queue = &queue;
                scope.spawn(move || put_all(queue, putter).0)
            });
            let acks = ack_all(&queue, &disk);
            (putters.map(|putter| putter.join().unwrap()).concat(), acks)
        });
        disk.restart(Some(queue), Crash::PowerCut);

        let found = BTreeSet::from_iter(drain(&disk.open(&options).unwrap()));
        assert!(accepted.iter().all(|put| found.contains(put) || acked.contains(put)), "{seed}");
        assert!(acked[..synced].iter().all(|ack| !found.contains(ack)), "seed {seed}");
    }
}

#[test]
fn a_failed_sync_wakes_a_putter_that_waits_for_room() {
    let disk = Disk::with_threads(1, Duration::ZERO);
    let options = flushed().max_disk_bytes(256 << 10).sync_interval(Duration::MAX);
    let queue = disk.open(&options).unwrap();
    queue.put(vec![0; 150 << 10]).unwrap();
    thread::scope(|scope| {
        let putter = scope.spawn(|| queue.put(vec![0; 150 << 10]));
        thread::sleep(Duration::from_millis(50));
        disk.inject(0, Fault::Io);
        assert!(matches!(queue.sync(), Err(Error::SyncFailed { .. })));
        assert!(matches!(putter.join().unwrap(), Err(Error::SyncFailed { .. })));
    });
}

#[test]
fn a_finish_during_the_fsync_of_the_last_put_leaves_no_getter_asleep() {
    let disk = Disk::with_threads(1, Duration::ZERO);
    let queue = disk.open(&Options::new().durability(Durability::Synced)).unwrap();
    queue.put("first").unwrap();
    let (getter, (sender, received)) = (queue.clone(), mpsc::channel());
    thread::spawn(move || {
        let payloads = std::iter::from_fn(|| getter.get().ok()?.ack_into_vec().ok());
        sender.send(payloads.collect::<Vec<_>>())
    });
    let (finisher, putter) = (queue.clone(), thread::current().id());
    let _hook = disk.during_fsync(move || {
        if thread::current().id() == putter {
            thread::scope(|scope| _ = scope.spawn(|| finisher.finish()));
            thread::sleep(Duration::from_millis(50));
        }
    });
    queue.put("last!").unwrap();
    assert_eq!(received.recv_timeout(Duration::from_secs(60)).unwrap(), [b"first", b"last!"]);
}
