//! Blocks that cannot be read. They cost the messages in them, and nothing else.

use std::time::Duration;

use diskq::inspect::FindingKind;
use diskq::sim::{BLOCK_BYTES, BadBlock, Crash, Disk};
use diskq::{Durability, Error, Options, Queue, Seek};

use super::*;
use crate::explained;
use crate::flushed::flushed;

const KINDS: [BadBlock; 2] = [BadBlock::Checksum, BadBlock::Dead];
/// The default of `skip_unreadable_after`.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Every block of every file.
fn blocks(disk: &Disk) -> Vec<(String, usize)> {
    let of_file = |(name, bytes): (String, Vec<u8>)| {
        (0..bytes.len().div_ceil(BLOCK_BYTES)).map(move |nth| (name.clone(), nth))
    };
    disk.files().into_iter().flat_map(of_file).collect()
}

/// Those of `messages` whose frames have no byte in the block.
fn spared(disk: &Disk, (name, block): (&str, usize), messages: Range<usize>) -> Vec<usize> {
    let (file, block) = (&disk.files()[name], block * BLOCK_BYTES..(block + 1) * BLOCK_BYTES);
    let is_touched = |nth: usize| {
        let payload = payload(nth);
        let start = file.windows(8).position(|bytes| bytes == &payload[..8]);
        start.is_some_and(|start| start - 32 < block.end && block.start < start + payload.len())
    };
    messages.filter(|&nth| !is_touched(nth)).collect()
}

/// The queue takes new messages and gives its space back, also after another open.
fn assert_recovers(disk: &Disk, queue: Queue, options: &Options) {
    put(&queue, 100..120);
    assert_eq!(drain(&queue), numbers(100..120));
    queue.close().unwrap();
    let queue = disk.open(options).unwrap();
    // With a dead metadata slot the last checkpoint may be lost, and with it the last acks.
    assert!(drain_through_errors(disk, &queue).iter().all(|&nth| nth >= 100));
    put(&queue, 200..220);
    assert_eq!(drain(&queue), numbers(200..220));
    queue.sync().unwrap();
    assert!(stored_segments(disk).len() <= 1, "{:?}", stored_segments(disk));
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Owner {
    Running,
    Closed,
    /// No checkpoint describes the messages, so all of them are in the tail.
    Killed,
}

fn lose_one_block(options: &Options, owner: Owner, kind: BadBlock, (name, block): (&str, usize)) {
    let disk = Disk::new(block as u64);
    let mut queue = disk.open(options).unwrap();
    let mut ids = put(&queue, 0..40);
    match owner {
        Owner::Running => queue.sync().unwrap(),
        Owner::Closed => queue.close().unwrap(),
        Owner::Killed => disk.restart(Some(queue.clone()), Crash::Kill),
    }
    disk.break_block(name, block, kind);
    if owner != Owner::Running {
        queue = disk.open(options).unwrap();
    }
    // The put that meets the block may fail, but the next one must not.
    ids.push(queue.put(payload(40)).or_else(|_| queue.put(payload(40))).unwrap());
    ids.extend(put(&queue, 41..50));
    assert!(ids.is_sorted_by(|a, b| a < b));

    let spared = spared(&disk, (name, block), 0..50);
    assert_eq!(drain_through_errors(&disk, &queue), spared);
    let stats = queue.stats();
    assert_eq!(stats.depth, 0);
    // In the tail, corruption cannot be told from a write that a crash has torn.
    assert!(stats.damaged == 50 - spared.len() as u64 || owner == Owner::Killed, "{stats:?}");
    queue.sync().unwrap();
    assert_recovers(&disk, queue, options);
}

fn lose_each_block(owner: Owner) {
    for options in [options(), options().compaction(false)] {
        for (name, block) in blocks(&backlog(&options, 40)) {
            for kind in KINDS {
                let run = || lose_one_block(&options, owner, kind, (&name, block));
                explained((&options, kind, &name, block), run);
            }
        }
    }
}

#[test]
fn any_block_of_an_open_queue_costs_only_its_messages() {
    lose_each_block(Owner::Running);
}

#[test]
fn any_block_of_a_closed_queue_costs_only_its_messages() {
    lose_each_block(Owner::Closed);
}

#[test]
fn any_block_after_a_kill_costs_only_its_messages() {
    lose_each_block(Owner::Killed);
}

/// An open queue of 40 messages, of which 18 to 22 are in a bad block.
fn with_bad_block(options: &Options) -> (Disk, Queue) {
    let disk = backlog(options, 40);
    disk.break_block(&segment(1), 1, BadBlock::Checksum);
    let queue = disk.open(options).unwrap();
    (disk, queue)
}

fn all_but_the_bad_block() -> Vec<usize> {
    (0..18).chain(23..40).collect()
}

#[test]
fn gets_deliver_what_comes_before_the_block_and_fail_until_the_timeout() {
    let (disk, queue) = with_bad_block(&options());
    let (delivered, error) = drain_to_error(&queue);
    assert_eq!(delivered, numbers(0..18));
    let error = error.unwrap().to_string();
    assert!(error.starts_with("cannot read ") && error.contains(&segment(1)), "{error}");

    disk.wait(TIMEOUT - Duration::from_millis(1));
    assert!(queue.try_get().is_err() && queue.peek().is_err());
    assert_eq!((queue.depth(), queue.stats().damaged), (22, 0));
    disk.wait(Duration::from_millis(1));
    assert_eq!((drain(&queue), queue.stats().damaged), (numbers(23..40), 5));
}

#[test]
fn no_put_goes_into_a_block_that_has_been_given_up() {
    for kind in KINDS {
        let disk = backlog(&options(), 5);
        disk.break_block(&segment(0), 1, kind);
        let queue = disk.open(&options()).unwrap();
        assert_eq!(drain_through_errors(&disk, &queue), numbers(0..3));
        assert_recovers(&disk, queue, &options());
    }
}

#[test]
fn a_run_of_blocks_takes_one_timeout() {
    let options = flushed();
    let disk = backlog(&options, 400);
    (10..90).for_each(|nth| disk.break_block(&segment(0), nth, BadBlock::Checksum));
    let (queue, start) = (disk.open(&options).unwrap(), disk.uptime());
    assert_eq!(drain_through_errors(&disk, &queue), Vec::from_iter((0..39).chain(360..400)));
    assert_eq!(disk.uptime() - start, TIMEOUT);
}

#[test]
fn a_block_that_becomes_readable_costs_nothing() {
    for (timeout, failing_for) in [(TIMEOUT, 9), (Duration::MAX, 1000)] {
        let (disk, queue) = with_bad_block(&options().skip_unreadable_after(timeout));
        assert_eq!(drain_to_error(&queue).0, numbers(0..18));
        for _ in 0..failing_for {
            disk.wait(SECOND);
            assert!(queue.try_get().is_err());
        }
        disk.repair_blocks(&segment(1));
        disk.wait(TIMEOUT);
        assert_eq!((drain(&queue), queue.stats().damaged), (numbers(18..40), 0));
    }
}

#[test]
fn a_block_that_fails_a_second_time_gets_the_whole_timeout_again() {
    let (disk, queue) = with_bad_block(&options());
    drain_to_error(&queue);
    disk.repair_blocks(&segment(1));
    let held = Vec::from_iter((18..40).map(|_| queue.get().unwrap()));
    idle(&disk, 60);
    disk.break_block(&segment(1), 1, BadBlock::Checksum);
    drop(held);
    assert!(queue.try_get().is_err());
    assert_eq!(queue.stats().damaged, 0);
}

#[test]
fn open_waits_for_the_timeout_or_fails_and_changes_nothing() {
    let places = [(METADATA.into(), 0), (METADATA.into(), 1), (segment(0), 0), (segment(2), 1)];
    for (name, block) in places {
        let disk = Disk::new(1);
        let queue = disk.open(&options()).unwrap();
        put(&queue, 0..40);
        disk.restart(Some(queue), Crash::Kill);
        disk.break_block(&name, block, BadBlock::Checksum);

        let files = disk.files();
        let error = disk.open(&options().skip_unreadable_after(Duration::MAX)).unwrap_err();
        assert!(matches!(error, Error::Io { .. }) && error.to_string().contains(&name), "{error}");
        assert!(disk.files() == files && disk.uptime().is_zero());
        disk.open(&options()).unwrap();
        assert_eq!(disk.uptime(), TIMEOUT, "{name}, block {block}");
    }
}

#[test]
fn without_both_metadata_slots_every_stored_message_comes() {
    for kind in KINDS {
        let disk = backlog(&options(), 40);
        (0..2).for_each(|slot| disk.break_block(METADATA, slot, kind));
        let queue = disk.open(&options()).unwrap();
        assert!(queue.recovery().metadata_rebuilt);
        assert_eq!(drain(&queue), numbers(0..40));
        queue.sync().unwrap();
        put(&queue, 40..45);
        drop(queue);
        let found = drain(&disk.open(&options()).unwrap());
        assert!(found.ends_with(&numbers(40..45)) && (found.len() == 5 || kind == BadBlock::Dead));
    }
}

#[test]
fn a_block_under_pending_retries_costs_only_those() {
    for (reopens, is_batch) in [(false, false), (true, false), (false, true), (true, true)] {
        let disk = Disk::new(1);
        let mut queue = disk.open(&options()).unwrap();
        for five in numbers(0..40).chunks(if is_batch { 5 } else { 1 }) {
            queue.put_batch(five.iter().copied().map(payload)).unwrap();
        }
        (0..35).for_each(|_| queue.get().unwrap().retry_after(5 * SECOND));
        idle(&disk, 5);
        disk.break_block(&segment(1), 1, BadBlock::Checksum);
        if reopens {
            queue.close().unwrap();
            queue = disk.open(&options()).unwrap();
        }
        let delivered = drain_through_errors(&disk, &queue);
        let lost = Vec::from_iter((0..40).filter(|nth| !delivered.contains(nth)));
        let frames = if is_batch { 15..25 } else { 18..23 };
        assert!(lost.contains(&20) && lost.iter().all(|nth| frames.contains(nth)), "{lost:?}");
        assert_eq!((queue.stats().damaged, queue.depth()), (lost.len() as u64, 0));
        assert_recovers(&disk, queue, &options());
    }
}

/// In any block, an error costs what zeros would, and the loss is counted.
fn assert_costs_as_much_as_zeros(options: &Options, stored: impl Fn() -> Disk) {
    let all = drain(&stored().open(options).unwrap()).len();
    let mut most_lost = 0;
    for (name, block) in blocks(&stored()) {
        let [unreadable, zeroed] = [stored(), stored()];
        unreadable.break_block(&name, block, BadBlock::Checksum);
        zeroed.corrupt(&name, |file| file.chunks_mut(BLOCK_BYTES).nth(block).unwrap().fill(0));
        explained((&name, block), || {
            let queue = unreadable.open(options).unwrap();
            let delivered = drain_through_errors(&unreadable, &queue);
            assert_eq!(delivered, drain(&zeroed.open(options).unwrap()));
            assert_eq!(delivered.len() + queue.stats().damaged as usize, all);
            most_lost = most_lost.max(all - delivered.len());
            assert_recovers(&unreadable, queue, options);
        });
    }
    assert!((1..all).contains(&most_lost));
}

#[test]
fn a_block_of_a_compacted_segment_costs_its_frames() {
    assert_costs_as_much_as_zeros(&options(), || compacted(&options()).0);
}

#[cfg(feature = "compression")]
#[test]
fn a_block_of_a_compressed_segment_costs_its_frames() {
    assert_costs_as_much_as_zeros(&options(), || {
        let disk = Disk::new(1);
        let queue = disk.open(&options().compression(diskq::Compression::Zstd)).unwrap();
        put(&queue, 0..40);
        idle(&disk, 3);
        assert_eq!(queue.stats().compactions, 2);
        disk
    });
}

#[cfg(feature = "encryption")]
#[test]
fn a_block_of_an_encrypted_queue_costs_its_frames() {
    let options = options().encryption_key([7; 32]);
    assert_costs_as_much_as_zeros(&options, || backlog(&options, 40));
}

#[test]
fn a_compaction_leaves_a_segment_with_a_bad_block_as_it_is() {
    let (disk, options) = (Disk::new(1), options().compaction(true));
    let queue = disk.open(&options).unwrap();
    put(&queue, 0..20);
    let mut held = Vec::from_iter((0..20).map(|_| queue.get().unwrap()));
    held.extract_if(.., |it| ![5, 13].contains(&number(it))).for_each(|it| it.ack().unwrap());
    disk.break_block(&segment(0), 1, BadBlock::Checksum);
    let before = disk.files()[&segment(0)].clone();
    idle(&disk, 60);
    assert!(disk.files()[&segment(0)] == before && queue.stats().compactions == 0);

    disk.repair_blocks(&segment(0));
    drop(held);
    assert_eq!(drain(&queue), [5, 13]);
}

#[test]
fn a_compaction_that_keeps_failing_is_tried_less_often_and_holds_up_no_other() {
    let (disk, options) = (Disk::new(1), options().compaction(true));
    let queue = disk.open(&options).unwrap();
    put(&queue, 0..50);
    let mut held = Vec::from_iter((0..50).map(|_| queue.get().unwrap()));
    held.extract_if(.., |it| number(it) % 15 != 9).for_each(|it| it.ack().unwrap());
    assert_backs_off_from_the_first_of_three_segments(&disk, &queue);
}

#[cfg(feature = "compression")]
#[test]
fn a_compression_that_keeps_failing_is_tried_less_often_and_holds_up_no_other() {
    let disk = backlog(&options(), 46);
    let queue = disk.open(&options().compression(diskq::Compression::Zstd)).unwrap();
    assert_backs_off_from_the_first_of_three_segments(&disk, &queue);
}

fn assert_backs_off_from_the_first_of_three_segments(disk: &Disk, queue: &Queue) {
    disk.break_block(&segment(0), 2, BadBlock::Checksum);
    idle(disk, 200);
    let stats = queue.stats();
    assert!(stats.compactions == 2 && (2..=10).contains(&stats.housekeeping_errors), "{stats:?}");

    disk.repair_blocks(&segment(0));
    idle(disk, 200);
    assert_eq!(queue.stats().compactions, 3);
}

#[test]
fn a_bad_block_in_a_bad_file_stops_nothing() {
    let (disk, bad_file) = (backlog(&options(), 40), segment(0) + ".bad");
    disk.corrupt(&bad_file, |file| file.resize(100, 1));
    disk.break_block(&bad_file, 0, BadBlock::Checksum);
    disk.corrupt(&segment(0), |file| file[2000] ^= 1);
    let queue = disk.open(&options()).unwrap();
    assert_eq!(drain(&queue), Vec::from_iter((0..40).filter(|&nth| nth != 1)));
    assert_eq!((queue.stats().housekeeping_errors, disk.uptime()), (1, Duration::ZERO));
    assert_recovers(&disk, queue, &options());
}

#[test]
fn a_block_is_skipped_on_a_full_disk_too() {
    let (disk, queue) = with_bad_block(&options().sync_interval(Duration::MAX));
    disk.set_free_bytes(Some(0));
    assert_eq!(drain_through_errors(&disk, &queue), all_but_the_bad_block());
}

#[test]
fn a_drained_newest_segment_with_a_bad_header_block_gives_its_space_back() {
    let options = options().max_disk_bytes(CAP).when_full(diskq::WhenFull::Reject);
    let disk = Disk::new(1);
    let queue = disk.open(&options).unwrap();
    let first = queue.put(vec![1; 150 << 10]).unwrap();
    queue.get().unwrap().ack().unwrap();
    disk.break_block(&segment(0), 0, BadBlock::Checksum);
    queue.sync().unwrap();
    assert_eq!(stored_segments(&disk), [""; 0]);

    disk.restart(Some(queue), Crash::PowerCut);
    disk.remove(METADATA);
    assert!(disk.open(&options).unwrap().put(vec![2; 150 << 10]).unwrap() > first);
}

#[test]
fn clear_and_delete_need_no_block() {
    for (name, block) in blocks(&backlog(&options(), 40)) {
        let disk = backlog(&options(), 40);
        let queue = disk.open(&options()).unwrap();
        disk.break_block(&name, block, BadBlock::Checksum);
        explained((&name, block), || {
            assert_eq!((queue.clear().unwrap(), disk.uptime()), (40, Duration::ZERO));
            assert_recovers(&disk, queue, &options());
            disk.open(&options()).unwrap().delete().unwrap();
            assert!(disk.files().is_empty());
        });
    }
}

#[test]
fn a_synced_put_goes_on_behind_a_bad_block_in_the_preallocated_zeros() {
    let (disk, options) = (Disk::new(1), options().durability(Durability::Synced));
    let queue = disk.open(&options).unwrap();
    put(&queue, 0..6);
    disk.break_block(&segment(0), 2, BadBlock::Checksum);
    let accepted = Vec::from_iter((6..20).filter(|&nth| queue.put(payload(nth)).is_ok()));
    assert_eq!(accepted.len(), 13);
    assert_eq!(drain(&queue), [numbers(0..6), accepted].concat());
}

#[test]
fn each_consumer_skips_the_block_and_counts_its_loss() {
    let (disk, queue) = with_bad_block(&options().consumers(["default", "other"]));
    let delivered = drain_through_errors(&disk, &queue);
    let other = queue.consumer("other").unwrap();
    let messages = std::iter::from_fn(|| other.try_get().unwrap());
    let others = Vec::from_iter(messages.map(|it| number(&it.ack_into_vec().unwrap())));
    assert_eq!(others, delivered);
    assert!(!delivered.contains(&20) && delivered.len() == 35);
    assert_eq!([queue.stats().damaged, other.stats().damaged], [5, 5]);
}

#[test]
fn a_seek_past_the_block_succeeds_after_the_timeout_at_the_latest() {
    let (disk, queue) = with_bad_block(&options());
    let (consumer, target) = (queue.consumer("default").unwrap(), Seek::Id((1 << 24) + 8));
    let sought = consumer.reset_to(target).or_else(|_| {
        assert_eq!(queue.depth(), 40);
        disk.wait(TIMEOUT);
        consumer.reset_to(target)
    });
    assert_eq!((sought.unwrap().depth, drain(&queue)), (17, numbers(23..40)));
}

#[test]
fn verify_and_messages_report_any_block_and_continue() {
    for (name, block) in blocks(&backlog(&options(), 40)) {
        let disk = backlog(&options(), 40);
        disk.break_block(&name, block, BadBlock::Checksum);
        let (files, spared) = (disk.files(), spared(&disk, (&name, block), 0..40));
        let (listed, findings) = disk
            .observe(|snapshot| {
                let listed = snapshot.messages().map(|message| number(&message.unwrap()));
                Ok((Vec::from_iter(listed), snapshot.verify(|_, _| ())?))
            })
            .unwrap();
        explained((&name, block, &findings), || {
            assert_eq!(listed, spared);
            assert_eq!(findings.iter().map(|it| it.lost).sum::<u64>(), 40 - spared.len() as u64);
            assert!(!findings.is_empty());
            assert!(findings.iter().all(|it| it.kind == FindingKind::Unreadable));
            assert!(findings.iter().all(|it| it.path.ends_with(&name)));
            assert!(disk.files() == files && disk.uptime().is_zero());
        });
    }
}

/// Checks what a stream or a channel has yielded for the messages of [`with_bad_block`].
fn assert_pauses(disk: &Disk, items: impl Iterator<Item = diskq::Result<diskq::Delivery>>) {
    let start = disk.uptime();
    let items = items.map(|item| Some(number(&item.ok()?.ack_into_vec().unwrap())));
    let items = Vec::from_iter(items.take(1000));
    assert_eq!(Vec::from_iter(items.iter().copied().flatten()), all_but_the_bad_block());
    let errors = items.iter().filter(|item| item.is_none()).count() as u128;
    let pauses = (disk.uptime() - start).as_millis() / 50;
    assert!((1..=pauses).contains(&errors), "{errors} errors");
}

#[cfg(feature = "async")]
#[test]
fn a_stream_pauses_between_errors() {
    let (disk, queue) = with_bad_block(&options());
    queue.finish();
    assert_pauses(&disk, futures_lite::stream::block_on(queue.stream()));
}

#[test]
fn a_channel_pauses_between_errors() {
    for capacity in [0, 4] {
        let disk = Disk::with_threads(1, Duration::ZERO);
        let queue = disk.open(&options().skip_unreadable_after(SECOND)).unwrap();
        put(&queue, 0..40);
        queue.finish();
        disk.break_block(&segment(1), 1, BadBlock::Checksum);
        let consumer = queue.consumer("default").unwrap();
        assert_pauses(&disk, consumer.read_chan_buffered(capacity).into_iter());
    }
}
