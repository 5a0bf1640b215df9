//! A queue with no option set, on a disk that is as awkward as real ones are.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use diskq::sim::{BLOCK_BYTES, BadBlock, Crash, Disk};
use diskq::{Error, Options};

use crate::flushed::flushed;
use crate::{SECOND, drain, idle, segment};

fn payloads(count: usize) -> Vec<Vec<u8>> {
    (0..count).map(|nth| format!("<{nth:06}>").repeat(125).into_bytes()).collect()
}

#[test]
fn every_put_that_has_returned_survives_a_power_cut() {
    for seed in 0..20 {
        let (disk, all) = (Disk::new(seed), payloads(30));
        let queue = disk.open(&Options::new()).unwrap();
        queue.put_batch(&all[..10]).unwrap();
        queue.put_from("source", 7, &all[10..20]).unwrap();
        for payload in &all[20..] {
            queue.put(payload).unwrap();
        }
        disk.restart(Some(queue), Crash::PowerCut);
        let queue = disk.open(&Options::new()).unwrap();
        assert!(drain(&queue) == all, "seed {seed}");
        assert_eq!(queue.source_mark("source"), Some(7));
    }
}

#[test]
fn a_batch_takes_one_fsync() {
    let disk = Disk::new(1);
    let queue = disk.open(&Options::new()).unwrap();
    queue.put("this creates the segment").unwrap();
    let fsyncs = Arc::new(AtomicU64::new(0));
    let counter = fsyncs.clone();
    let _hook = disk.during_fsync(move || _ = counter.fetch_add(1, SeqCst));
    queue.put_batch(payloads(1000)).unwrap();
    assert_eq!((fsyncs.load(SeqCst), queue.stats().unsynced_bytes), (1, 0));
}

#[test]
fn concurrent_puts_share_their_fsyncs() {
    const THREADS: u64 = 16;
    let disk = Disk::with_threads(1, Duration::from_millis(50));
    let queue = disk.open(&Options::new()).unwrap();
    thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                for _ in 0..10 {
                    queue.put("shared").unwrap();
                }
            });
        }
    });
    let stats = queue.stats();
    assert_eq!((stats.puts, stats.unsynced_bytes), (THREADS * 10, 0));
    // About 20 are needed. Each fsync leaves the other threads ample time to get in line.
    assert!(stats.syncs < stats.puts / 2, "{stats:?}");
}

#[test]
fn one_bad_sector_costs_only_its_block_although_the_cache_has_large_pages() {
    // At the start, in the middle and at the end of a page of 16 blocks.
    for block in [16, 23, 31] {
        let (disk, all) = (Disk::new(1), payloads(200));
        let queue = disk.open(&flushed()).unwrap();
        for payload in &all {
            queue.put(payload).unwrap();
        }
        queue.close().unwrap();
        disk.break_block(&segment(0), block, BadBlock::Dead);

        let (queue, mut delivered) = (disk.open(&Options::new()).unwrap(), Vec::new());
        while queue.depth() > 0 {
            assert!(disk.uptime() < 100 * SECOND, "the block is never skipped");
            match queue.try_get() {
                Ok(Some(message)) => delivered.push(message.ack_into_vec().unwrap()),
                Ok(None) | Err(Error::Io { .. }) => disk.wait(SECOND),
                Err(error) => panic!("{error}"),
            }
        }
        let lost = all.len() - delivered.len();
        assert!((1..=BLOCK_BYTES / all[0].len() + 2).contains(&lost), "P3: {lost} are lost");
        assert_eq!(queue.stats().damaged, lost as u64);
        assert!(delivered.is_sorted() && delivered.iter().all(|payload| all.contains(payload)));
    }
}

/// As on FAT, the simulated disk loses a renamed file that was not synced after its rename.
#[test]
fn a_power_cut_after_a_compaction_loses_no_renamed_segment() {
    for seed in 0..10 {
        let (disk, all) = (Disk::new(seed), payloads(20));
        let options = Options::new().segment_bytes(16 << 10);
        let queue = disk.open(&options).unwrap();
        for payload in &all {
            queue.put(payload).unwrap();
        }
        let _stuck = queue.get().unwrap();
        drain(&queue);
        idle(&disk, 5);
        assert_eq!(queue.stats().compactions, 1);
        disk.restart(Some(queue), Crash::PowerCut);
        assert!(drain(&disk.open(&options).unwrap()) == all[..1], "P3: seed {seed}");
    }
}

#[test]
fn a_power_cut_after_an_export_loses_no_renamed_file() {
    for seed in 0..10 {
        let (disk, all) = (Disk::new(seed), payloads(20));
        disk.open(&Options::new()).unwrap().put_batch(&all).unwrap();
        let go = disk.at("go");
        disk.export_go(&go).unwrap();
        disk.restart(None, Crash::PowerCut);
        let queue = disk.at("again").open(&Options::new()).unwrap();
        go.open_go().unwrap().import(&queue, |_, _| ()).unwrap();
        assert!(drain(&queue) == all, "P3: seed {seed}");
    }
}

/// A clone of a virtual machine has the memory of its original, and a fresh source of randomness.
#[cfg(feature = "encryption")]
#[test]
fn no_nonce_is_drawn_before_the_put_that_uses_it() {
    let options = flushed().encryption_key([1; 32]);
    for earlier_puts in 1..20 {
        let [original, clone] = [false, true].map(|is_clone| {
            let disk = Disk::new(1);
            let queue = disk.open(&options).unwrap();
            for _ in 0..earlier_puts {
                queue.put("earlier").unwrap();
            }
            if is_clone {
                // A new queue's uid is drawn from the same source, which moves it on.
                disk.at("elsewhere").open(&flushed()).unwrap();
            }
            let before = disk.files()[&segment(0)].len();
            queue.put([0; 100]).unwrap();
            disk.files()[&segment(0)][before..].to_vec()
        });
        assert_eq!(original.len(), clone.len());
        let differences = original.iter().zip(&clone).filter(|(a, b)| a != b).count();
        assert!(differences > 100, "a nonce repeats after {earlier_puts} puts");
    }
}
