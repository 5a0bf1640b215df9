//! A message is handed out only if its record fits, so a checkpoint always does.

use crate::machine::*;

fn capped(cap: u64) -> Options {
    plain().max_disk_bytes(cap).when_full(WhenFull::Reject)
}

fn metadata_bytes(disk: &Disk) -> u64 {
    disk.files()["q.diskq.meta"].len() as u64
}

fn drain_ids(queue: &Queue) -> Vec<u64> {
    default(queue).drain_records().into_iter().map(|(id, ..)| id).collect()
}

/// Removes every second message for as long as that is allowed. Returns the others.
fn remove_every_second(queue: &Queue, ids: &[u64], check: impl Fn()) -> Vec<u64> {
    let mut kept = Vec::new();
    for (nth, &id) in ids.iter().enumerate() {
        match (nth % 2 == 1).then(|| default(queue).remove(id)) {
            Some(Ok(was_unacked)) => assert!(was_unacked),
            Some(refused) => {
                assert_mentions(&assert_fails!(refused, InvalidOptions), &[&id, &"no room"]);
                kept.push(id);
            }
            None => kept.push(id),
        }
        check();
    }
    kept
}

#[test]
fn removals_never_outgrow_the_cap() {
    for compaction in [true, false] {
        let options = capped(64 * KIB).max_in_flight(4).compaction(compaction);
        let (disk, queue) = started(&options, 0);
        let ids = fill(&queue, 0);
        let kept = remove_every_second(&queue, &ids, || assert!(disk.bytes() <= 64 * KIB));
        assert!((ids.len() / 2 + 1..ids.len() - 100).contains(&kept.len()), "{}", kept.len());
        assert_eq!(queue.stats().checkpoint_errors, 0);
        disk.restart(Some(queue), Crash::PowerCut);

        let queue = disk.open(&options).unwrap();
        assert!(!queue.recovery().metadata_rebuilt && disk.bytes() <= 64 * KIB);
        assert_eq!(drain_ids(&queue), kept);
    }
}

#[test]
fn remove_leaves_the_last_record_for_a_get_on_a_full_disk() {
    let (disk, queue) = started(&plain(), 0);
    let ids = put(&queue, 0..600);
    disk.set_free_bytes(Some(0));
    let kept = remove_every_second(&queue, &ids, || assert_eq!(metadata_bytes(&disk), 8 * KIB));
    assert!((301..500).contains(&kept.len()), "{}", kept.len());
    assert_eq!(next(&queue).id(), ids[0]);
    queue.sync().unwrap();
    disk.restart(Some(queue), Crash::PowerCut);

    let queue = disk.open(&plain()).unwrap();
    assert!(!queue.recovery().metadata_rebuilt);
    assert_eq!(drain_ids(&queue), kept);
}

/// Takes all that is handed out.
fn take_all(consumer: &Consumer) -> Vec<Delivery> {
    std::iter::from_fn(|| consumer.try_get().unwrap()).collect()
}

#[test]
fn a_consumer_whose_metadata_cannot_grow_is_stalled_until_an_ack() {
    let (disk, queue) = started(&plain(), 1000);
    disk.set_free_bytes(Some(0));
    let mut held = take_all(&default(&queue));
    let count = held.len() as u64;
    assert!((100..200).contains(&count), "{count}");
    assert!(queue.stats().stalled);
    disk.wait(MINUTE);
    assert!(queue.stats().stalled, "a checkpoint has made no room");

    held.pop().unwrap().nack();
    let again = next(&queue);
    assert_eq!((number(&again), again.attempts()), (count - 1, 2));
    default(&queue).assert_nothing_is_ready();
    again.ack().unwrap();
    assert!(!queue.stats().stalled);
    held.push(next(&queue));
    default(&queue).assert_nothing_is_ready();

    // The checkpoint is whole, even with every record in its largest state.
    for (nth, delivery) in (1..).zip(held) {
        delivery.retry_after(nth * HOUR);
    }
    queue.sync().unwrap();
    assert_eq!(queue.stats().checkpoint_errors, 0);
    disk.restart(Some(queue), Crash::PowerCut);
    let queue = disk.open(&plain()).unwrap();
    assert_eq!((queue.stats().retrying, queue.depth()), (count, 999));
}

#[test]
fn a_stalled_get_goes_on_when_the_disk_has_room_again() {
    let (disk, queue) = started(&plain(), 1000);
    disk.set_free_bytes(Some(0));
    let held = take_all(&default(&queue));
    disk.wait(MINUTE);
    assert!(queue.get_timeout(MINUTE).unwrap().is_none());
    disk.set_free_bytes(None);
    assert_eq!(ack(queue.get_timeout(2 * SECOND).unwrap().unwrap()), held.len() as u64);
    assert!(!queue.stats().stalled);
}

#[test]
fn one_consumer_cannot_take_the_last_record_of_another() {
    let (disk, queue) = started(&plain().consumers(["greedy", "modest"]), 1000);
    let [greedy, modest] = consumers(&queue, ["greedy", "modest"]);
    disk.set_free_bytes(Some(0));
    let _held = take_all(&greedy);
    assert!(greedy.stats().stalled);
    assert_eq!(modest.drain(), range(0..1000));
    queue.sync().unwrap();
}

#[test]
fn retry_times_at_the_cap_survive_a_restart() {
    for (cap, size) in [(2 * MIB, 200), (256 * KIB, 8)] {
        let (disk, queue) = started(&capped(cap), 0);
        let count = fill(&queue, size).len() as u64;
        let start = disk.clock();
        let due = |number: u64| start + HOUR + SECOND * (count - number) as u32;
        let mut waiting = Vec::new();
        while let Some(delivery) = queue.try_get().unwrap() {
            let due = due(number(&delivery));
            waiting.push((delivery.id(), due));
            delivery.retry_at(due);
        }
        assert_eq!(queue.stats().stalled, (waiting.len() as u64) < count);
        assert!(
            waiting.len() as u64 >= count.min(cap / 6 / 40 - 200),
            "{} of {count}",
            waiting.len()
        );
        let queue = reopened(&disk, queue, &capped(cap));
        assert!(disk.bytes() <= cap);

        assert_eq!(queue.stats().retrying, waiting.len() as u64);
        let snapshot = disk.observe(Ok).unwrap();
        for (id, due) in waiting {
            assert_eq!(snapshot.history(id).due, Some(due));
        }
        disk.wait(2 * HOUR + SECOND * count as u32);
        assert_drains(&queue, 0..count);
    }
}

#[test]
fn a_checkpoint_needs_no_space_however_many_messages_are_held() {
    let (disk, queue) = started(&plain().sync_interval(HOUR), 3000);
    let held = take(&queue, 3000);
    disk.set_free_bytes(Some(0));
    for delivery in held {
        delivery.retry_after(HOUR);
    }
    let queue = reopened(&disk, queue, &plain());
    assert_eq!(queue.stats().retrying, 3000);
}

#[test]
fn a_batch_ends_where_the_records_do() {
    let (disk, queue) = started(&plain(), 1000);
    disk.set_free_bytes(Some(0));
    let limits = BatchLimits::new(1000).linger(SECOND);
    let batch = queue.get_batch(limits).unwrap();
    assert!((100..200).contains(&batch.len()) && queue.stats().stalled, "{}", batch.len());
    let count = batch.len() as u64;
    batch.ack().unwrap();
    assert_eq!(numbers(&queue.get_batch(limits).unwrap()), range(count..2 * count));
}

#[test]
fn finish_does_not_wait_for_the_late_retries_that_stall_a_consumer() {
    let (disk, queue) = started(&plain(), 1000);
    disk.set_free_bytes(Some(0));
    for delivery in take_all(&default(&queue)) {
        delivery.retry_after(HOUR);
    }
    queue.finish();
    assert_fails!(queue.get_timeout(MINUTE), Closed);
    assert!(queue.stats().stalled);
    let queue = reopened(&disk, queue, &plain());
    default(&queue).retry_now().unwrap();
    assert_eq!(drain(&queue), range(0..1000));
}

#[test]
fn a_consumer_whose_metadata_cannot_grow_takes_the_spare_records_of_another() {
    let (disk, queue) = started(&plain().consumers(["busy", "idle"]), 1000);
    disk.set_free_bytes(Some(0));
    let held = take_all(&queue.consumer("busy").unwrap());
    assert!((120..137).contains(&held.len()), "{}", held.len());
}

#[test]
fn on_a_full_disk_retained_segments_make_room_for_records() {
    let (disk, queue) = started(&plain().segment_bytes(16 * KIB).retain_acked(HOUR), 1000);
    assert_eq!(drain(&queue), range(0..1000));
    put(&queue, 1000..2000);
    disk.set_free_bytes(Some(0));
    assert_eq!(take_all(&default(&queue)).len(), 1000);
}

#[test]
fn the_metadata_doubles_until_the_disk_has_room_only_for_less() {
    let (disk, queue) = started(&plain(), 5000);
    disk.set_free_bytes(Some(80 << 10));
    let (mut held, mut lens) = (Vec::new(), Vec::new());
    while let Some(delivery) = queue.try_get().unwrap() {
        held.push(delivery);
        lens.push(queue.stats().disk_bytes);
    }
    lens.dedup();
    let steps = Vec::from_iter(lens.windows(2).map(|lens| (lens[1] - lens[0]) / KIB));
    assert_eq!(steps, [8, 16, 32, 8, 8, 8]);
}

/// A queue whose metadata has grown for 3,000 retries, and in which so many of them still wait.
fn after_outage(left: usize) -> (Disk, Queue, u64) {
    let (disk, queue) = started(&plain().compaction(false), 3000);
    let mut held = take(&queue, 3000);
    let grown = metadata_bytes(&disk);
    held.drain(left..).for_each(|delivery| delivery.ack().unwrap());
    held.into_iter().for_each(|delivery| delivery.retry_after(HOUR));
    disk.wait(MINUTE);
    (disk, queue, grown)
}

#[test]
fn the_metadata_shrinks_once_half_of_it_would_hold_twice_the_records() {
    let (disk, _queue, grown) = after_outage(1000);
    assert_eq!(metadata_bytes(&disk), grown);
    let (disk, _queue, _) = after_outage(500);
    assert_eq!(metadata_bytes(&disk), 48 * KIB);
}

#[test]
fn the_metadata_gives_up_its_margin_to_a_full_disk_or_a_smaller_cap() {
    let (disk, queue, _) = after_outage(1000);
    disk.set_free_bytes(Some(0));
    queue.put(sized(3000, 10 * KIB)).unwrap();
    assert_eq!(metadata_bytes(&disk), 48 * KIB);

    let (disk, queue, _) = after_outage(1000);
    let queue = reopened(&disk, queue, &capped(disk.bytes() - KIB).compaction(false));
    assert_eq!((metadata_bytes(&disk), queue.stats().retrying), (48 * KIB, 1000));
}
