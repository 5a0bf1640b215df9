//! A backlog is compressed in the background.

use diskq::Compression;

use crate::common::*;
use crate::flushed::flushed;

const SEGMENT_BYTES: u64 = 256 * KIB;
const LINES: u64 = 6000;

fn compressing() -> Options {
    let options = flushed().sync_interval(Duration::from_millis(20));
    options.segment_bytes(SEGMENT_BYTES).compression(Compression::Zstd)
}

fn put_lines(queue: &Queue, numbers: std::ops::Range<u64>) {
    numbers.for_each(|n| _ = queue.put(log_line(n)).unwrap());
}

#[track_caller]
fn await_compression(spool: &Spool) {
    wait_until("every sealed segment is compressed", || {
        segment_lens(spool).skip(2).all(|len| len < SEGMENT_BYTES / 3)
    });
}

/// A closed queue whose first segments are compressed, and its messages as they were before that.
fn compressed() -> (Spool, Vec<Record>) {
    let (spool, queue) = fresh(untimed().segment_bytes(SEGMENT_BYTES));
    put_lines(&queue, 0..LINES / 2);
    for first in (LINES / 2..LINES).step_by(100) {
        queue.put_batch((first..first + 100).map(log_line)).unwrap();
    }
    drop(queue);
    let all = records(&snapshot(&spool));
    let queue = spool.open_with(compressing());
    let sealed = spool.segments().len() as u64 - 1;
    wait_until("every sealed segment is compressed", || queue.stats().compactions == sealed);
    queue.close().unwrap();
    assert!(sealed >= 3 && segment_lens(&spool).skip(1).all(|len| len < SEGMENT_BYTES / 3));
    (spool, all)
}

/// Puts lines one at a time until the cap is reached, reads them back, and returns their number.
fn lines_that_fit(options: Options) -> u64 {
    let spool = Spool::fast(options.max_disk_bytes(MIB));
    let queue = spool.open();
    let fitted = (0..).take_while(|&n| queue.put(log_line(n)).is_ok()).count() as u64;
    assert!(listed_bytes(&spool) <= MIB);
    let found = default(&spool.reopen(queue)).drain_records();
    assert!(found.into_iter().map(|record| record.2).eq((0..fitted).map(log_line)));
    fitted
}

#[test]
fn at_least_three_times_as_many_log_lines_fit_under_a_cap() {
    let plain = untimed().when_full(WhenFull::Reject);
    let (without, zstd) = (lines_that_fit(plain.clone()), plain.compression(Compression::Zstd));
    let cases = [
        zstd.clone().when_full(WhenFull::BlockFor(Duration::from_secs(2))),
        #[cfg(feature = "encryption")]
        zstd.clone().encryption_key(key(1)),
        zstd,
    ];
    for options in cases {
        let with = lines_that_fit(options.clone());
        assert!(with >= 3 * without, "{with} lines and {without}, with {options:?}");
    }
}

#[test]
fn drop_oldest_compresses_before_it_drops() {
    let options = untimed().max_disk_bytes(MIB).when_full(WhenFull::DropOldest);
    let spool = Spool::fast(options.compression(Compression::Zstd));
    let queue = spool.open();
    put_lines(&queue, 0..18_000);
    assert_eq!((queue.depth(), queue.stats().dropped), (18_000, 0));
}

#[test]
fn ids_times_and_payloads_stay_and_a_queue_without_the_option_reads_them() {
    let (spool, all) = compressed();
    let snapshot = snapshot(&spool);
    assert!(records(&snapshot) == all);
    assert_eq!(snapshot.verify(|_, _| ()).unwrap(), []);
    assert!(snapshot.compressed_bytes > 0);
    assert!(snapshot.uncompressed_bytes > 3 * snapshot.compressed_bytes);

    let queue = spool.open_with(untimed());
    assert_eq!(queue.stats().oldest, Some(all[0].1));
    assert!(default(&queue).drain_records() == all);
    spool.assert_quiet();
}

#[test]
fn acks_and_retries_within_a_packed_frame_survive_restarts() {
    let (mut spool, mut all) = compressed();
    for ending in [Ending::RECORDED; 2].concat() {
        let queue = spool.open_with(compressing());
        let mut held = take(&queue, 700);
        held.remove(333).nack();
        assert_eq!(next(&queue).to_vec(), all[333].2);
        held.into_iter().for_each(|job| job.ack().unwrap());
        all = [&all[333..334], &all[700..]].concat();
        spool = ending.leave(&spool, &queue);
    }
    assert!(default(&spool.open()).drain_records() == all);
}

#[test]
fn a_seek_lands_on_any_message_of_a_packed_frame() {
    let (spool, all) = compressed();
    let consumer = default(&spool.open_with(untimed().retain_acked(HOUR)));
    for nth in (0..all.len()).rev().step_by(397) {
        let (id, time, _) = all[nth];
        let first_at_that_time = all.partition_point(|record| record.1 < time);
        for (to, first) in [(Seek::Id(id), nth), (Seek::Time(time), first_at_that_time)] {
            let sought = consumer.reset_to(to).unwrap();
            assert_eq!(
                (sought.depth, sought.has_gap),
                ((all.len() - first) as u64, false),
                "{to:?}"
            );
            assert_eq!(consumer.ready().id(), all[first].0, "{to:?}");
        }
    }
}

#[test]
fn it_leaves_alone_what_does_not_shrink_and_what_a_consumer_keeps_up_with() {
    let (random_spool, random) = fresh(compressing());
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        random.put(Vec::from_iter((0..4096).map(|_| rng.u8(..)))).unwrap();
    }
    let (_spool, flowing) = fresh(compressing());
    for n in 0..LINES {
        put_lines(&flowing, n..n + 1);
        next(&flowing).ack().unwrap();
    }
    // Segments are tried in order, so by the time these are compressed, the others have been tried.
    let untouched = random_spool.segments()[..3].to_vec();
    put_lines(&random, 0..LINES);
    wait_until("the lines are compressed", || random.stats().compactions > 0);
    assert!(untouched.iter().all(|path| len(path) > SEGMENT_BYTES - 8 * KIB));
    assert_eq!(flowing.stats().compactions, 0);
}

#[test]
fn it_leaves_alone_a_segment_that_is_being_read() {
    let (spool, queue) = fresh(compressing());
    put_lines(&queue, 0..10);
    let (being_read, _in_flight) = (spool.segments().pop().unwrap(), next(&queue));
    put_lines(&queue, 10..LINES);
    wait_until("the later segments are compressed", || queue.stats().compactions >= 2);
    assert!(len(&being_read) > SEGMENT_BYTES - KIB);
}

#[test]
fn a_slow_consumer_and_a_quick_one_get_every_line_while_segments_are_rewritten() {
    let spool = Spool::fast(compressing().segment_bytes(16 * KIB).consumers(["quick", "slow"]));
    let queue = spool.open();
    let read = |name: &'static str| {
        spawn(&queue, move |queue| {
            let consumer = queue.consumer(name).unwrap();
            let lines = std::iter::from_fn(|| consumer.get().ok()?.ack_into_vec().ok());
            lines.eq((0..LINES).map(log_line))
        })
    };
    let quick = read("quick");
    put_lines(&queue, 0..LINES / 2);
    wait_until("a segment is compressed", || queue.stats().compactions > 0);
    let slow = read("slow");
    put_lines(&queue, LINES / 2..LINES);
    queue.finish();
    assert!(quick.join() && slow.join());
    spool.assert_quiet();
}

#[test]
fn empty_and_very_long_messages_are_packed_too() {
    let (spool, queue) = fresh(compressing());
    let payloads = [0, 0, 70_000, 0, 65_536, 1, 65_535, 3 << 20, 0, 300_000, 300_000, 300_000];
    let payloads = payloads.map(|len| vec![b'x'; len]);
    payloads.iter().for_each(|payload| _ = queue.put(payload).unwrap());
    await_compression(&spool);
    let found = default(&spool.reopen(queue)).drain_records();
    assert!(found.into_iter().map(|record| record.2).eq(payloads));
}

#[test]
fn corruption_of_a_packed_frame_costs_that_frame_and_is_counted() {
    let (spool, all) = compressed();
    corrupt(&spool.segments()[1]);
    let findings = snapshot(&spool).verify(|_, _| ()).unwrap();
    let queue = spool.open_with(untimed());
    let found = default(&queue).drain_records();

    let first_lost = found.iter().zip(&all).position(|(found, put)| found != put).unwrap();
    let lost = &all[first_lost..][..all.len() - found.len()];
    assert!(found[first_lost..] == all[first_lost + lost.len()..]);
    let lost_bytes: usize = lost.iter().map(|record| record.2.len()).sum();
    assert!((1..=64 << 10).contains(&lost_bytes), "{lost_bytes}");
    assert_eq!((queue.stats().damaged, queue.depth()), (lost.len() as u64, 0));
    assert_eq!(Vec::from_iter(findings.iter().map(|it| it.lost)), [lost.len() as u64]);
    assert_eq!(spool.files_ending("bad").len(), 1);
}

#[test]
fn a_truncated_compressed_segment_costs_its_tail_and_is_counted() {
    let (spool, all) = compressed();
    edit(&spool.segments()[1], |bytes| bytes.truncate(bytes.len() / 2));
    let queue = spool.open_with(untimed());
    let (found, damaged) = (default(&queue).drain_records().len(), queue.stats().damaged as usize);
    assert!((1..1400).contains(&damaged), "{damaged}");
    assert_eq!((found + damaged, queue.depth()), (all.len(), 0));
}

#[test]
fn a_compressed_segment_needs_neither_its_header_nor_the_metadata() {
    let (spool, all) = compressed();
    for loss in [MetadataLoss::Nothing, MetadataLoss::File] {
        for headers in [0..0, 0..1, 1..3] {
            let (case, spool) = (format!("{loss:?}, headers {headers:?}"), loss.strike(&spool));
            for path in &spool.segments()[headers] {
                edit(path, |bytes| bytes[..64].fill(0));
            }
            let queue = spool.open_with(untimed());
            assert_eq!(queue.depth(), LINES, "{case}");
            assert!(default(&queue).drain_records() == all, "{case}");
            assert_eq!(queue.stats().damaged, 0, "{case}");
        }
    }
}
