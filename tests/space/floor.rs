//! The floor on the file system's free space, beside a neighbour that takes and frees space.

use crate::common::*;

const FLOOR: u64 = 10 * MIB;
const LEN: u64 = 1000;

fn floored(when_full: WhenFull) -> Options {
    flushed().min_free_bytes(FLOOR).when_full(when_full)
}

/// A new queue, with so much room above the floor.
fn with_room(room: u64, options: &Options) -> (Disk, Queue) {
    let disk = Disk::new(room);
    leave_free(&disk, FLOOR + room);
    let queue = disk.open(options).unwrap();
    (disk, queue)
}

#[test]
fn puts_are_refused_at_the_floor_and_resume_after_acks_or_when_the_neighbour_goes() {
    for when_full in [WhenFull::Reject, WhenFull::BlockFor(A_WHILE)] {
        for durability in [Durability::Flushed, Durability::Synced] {
            let (disk, queue) = with_room(MIB, &floored(when_full).durability(durability));
            let first = fill(&queue, 0, LEN);
            assert!((MIB - 2 * LEN..=MIB).contains(&disk.bytes()), "{}", disk.bytes());

            (0..first / 2).for_each(|_| next(&queue).ack().unwrap());
            let second = fill(&queue, first, LEN);
            assert!(second - first > first / 3 && disk.bytes() <= MIB + 64 * KIB);

            leave_free(&disk, FLOOR + 100 * KIB);
            let third = fill(&queue, second, LEN);
            assert!((90..=100).contains(&(third - second)), "{}", third - second);
            assert_drains(&queue, first / 2..third);
        }
    }
}

#[test]
fn a_put_with_a_timeout_waits_for_just_that_long() {
    let (disk, queue) = with_room(0, &floored(WhenFull::BlockFor(A_WHILE)));
    let start = disk.uptime();
    assert!(matches!(queue.put("a"), Err(Error::Full)));
    assert!((A_WHILE..A_WHILE * 11 / 10).contains(&(disk.uptime() - start)));
}

#[cfg(feature = "async")]
#[test]
fn a_blocked_put_goes_on_within_two_seconds_of_the_neighbour_freeing_space() {
    use futures_lite::future::{block_on, poll_once};

    for when_full in [WhenFull::Block, WhenFull::BlockFor(DAY), WhenFull::BlockFor(Duration::MAX)] {
        for blocked_for in [Duration::ZERO, Duration::from_millis(3300), 100 * A_WHILE] {
            let (disk, queue) = with_room(0, &floored(when_full));
            let mut put = std::pin::pin!(queue.put_async(message(0, LEN)));
            assert!(block_on(poll_once(&mut put)).is_none());
            disk.wait(blocked_for);
            assert!(block_on(poll_once(&mut put)).is_none());

            leave_free(&disk, FLOOR + MIB);
            disk.wait(Duration::from_secs(2));
            let done = block_on(poll_once(&mut put));
            assert!(matches!(done, Some(Ok(_))), "{done:?}: {when_full:?}, {blocked_for:?}");
            assert_drains(&queue, 0..1);
        }
    }
}

#[cfg(feature = "async")]
#[test]
fn a_blocked_put_goes_on_after_acks() {
    use futures_lite::future::{block_on, poll_once};

    let (disk, queue) = with_room(MIB, &floored(WhenFull::Block));
    put_each(&queue, 0..900, LEN);
    let mut put = std::pin::pin!(queue.put_async(message(900, 200 * KIB)));
    assert!(block_on(poll_once(&mut put)).is_none());
    disk.wait(A_WHILE);
    assert!(block_on(poll_once(&mut put)).is_none());
    (0..400).for_each(|_| next(&queue).ack().unwrap());
    disk.wait(Duration::from_millis(200));
    assert!(matches!(block_on(poll_once(&mut put)), Some(Ok(_))));
    assert_drains(&queue, 400..901);
}

#[test]
fn dropping_keeps_the_floor_and_most_of_the_room_in_use() {
    for room in [256 * KIB, 2 * MIB] {
        for durability in [Durability::Flushed, Durability::Synced] {
            let (disk, queue) =
                with_room(room, &floored(WhenFull::DropOldest).durability(durability));
            let count = 3 * room / LEN;
            for number in 0..count {
                put_each(&queue, number..number + 1, LEN);
                let stats = queue.stats();
                assert!(disk.bytes() <= room);
                assert!(stats.dropped == 0 || stats.depth * LEN > room * 3 / 4, "{stats:?}");
            }
            assert_drains(&queue, queue.stats().dropped..count);
        }
    }
}

#[test]
fn dropping_gives_a_growing_neighbour_about_what_it_takes() {
    let (disk, queue) = with_room(4 * MIB, &floored(WhenFull::DropOldest));
    put_each(&queue, 0..3000, LEN);
    let room = disk.bytes() - MIB;
    leave_free(&disk, FLOOR - MIB);
    put_each(&queue, 3000..3100, LEN);
    assert!((room - 600 * KIB..=room).contains(&disk.bytes()), "{} of {room}", disk.bytes());
    assert_drains(&queue, queue.stats().dropped..3100);
}

#[test]
fn nothing_is_dropped_if_the_whole_backlog_would_not_restore_the_floor() {
    for reopens in [false, true] {
        let (disk, mut queue) = with_room(4 * MIB, &floored(WhenFull::DropOldest));
        put_each(&queue, 0..1000, LEN);
        leave_free(&disk, FLOOR - 2 * MIB);
        if reopens {
            queue.close().unwrap();
            queue = disk.open(&floored(WhenFull::DropOldest)).unwrap();
        }
        let refused = fill(&queue, 1000, LEN);
        disk.wait(A_WHILE);
        assert!(refused <= 1064 && fill(&queue, refused, LEN) == refused);

        leave_free(&disk, FLOOR + MIB);
        put_each(&queue, refused..refused + 10, LEN);
        assert_drains(&queue, 0..refused + 10);
    }
}

#[test]
fn a_put_at_the_floor_either_is_stored_or_drops_nothing() {
    let (disk, queue) = with_room(MIB, &floored(WhenFull::DropOldest));
    put_each(&queue, 0..40, LEN);
    let most = disk.bytes() - SMALLEST_METADATA_BYTES;
    let (mut stored, mut refused) = (0, 0);
    for missing in (most - 1600..most - 800).step_by(13) {
        let (disk, queue) = with_room(MIB, &floored(WhenFull::DropOldest));
        put_each(&queue, 0..40, LEN);
        queue.close().unwrap();
        leave_free(&disk, FLOOR - missing);
        let queue = disk.open(&floored(WhenFull::DropOldest)).unwrap();
        match queue.put(message(40, LEN)) {
            Ok(_) => stored += 1,
            Err(error) => {
                assert!(matches!(error, Error::Full), "{error}");
                assert_eq!(queue.stats().dropped, 0, "{missing} of {most} were missing");
                refused += 1;
            }
        }
    }
    assert!(stored > 0 && refused > 0);
}

#[test]
fn nothing_is_dropped_on_a_measurement_from_before_the_neighbour_left() {
    let (disk, queue) = with_room(MIB, &floored(WhenFull::DropOldest));
    put_each(&queue, 0..1000, LEN);
    leave_free(&disk, FLOOR + 10 * MIB);
    put_each(&queue, 1000..3000, LEN);
    assert_drains(&queue, 0..3000);
}

#[test]
fn nothing_is_dropped_without_a_put() {
    let (disk, queue) = with_room(4 * MIB, &floored(WhenFull::DropOldest));
    put_each(&queue, 0..2000, LEN);
    leave_free(&disk, FLOOR - MIB);
    disk.wait(A_WHILE);
    queue.close().unwrap();
    assert_drains(&disk.open(&floored(WhenFull::DropOldest)).unwrap(), 0..2000);
}

#[test]
fn retained_and_compactable_bytes_go_before_any_message() {
    for when_full in [WhenFull::DropOldest, WhenFull::Reject] {
        for retain_acked in [Duration::ZERO, DAY] {
            let (disk, queue) = with_room(MIB, &floored(when_full).retain_acked(retain_acked));
            for number in 0..5000 {
                put_each(&queue, number..number + 1, LEN);
                let message = next(&queue);
                if number % 50 == 0 { message.retry_after(DAY) } else { message.ack().unwrap() }
            }
            assert!(disk.bytes() <= MIB + 16 * KIB);
            assert_drains(&queue, (0..5000).step_by(50));
        }
    }
}

#[test]
fn below_the_floor_a_backlog_still_drains_and_its_acks_are_recorded() {
    let (disk, queue) = with_room(4 * MIB, &floored(WhenFull::Reject));
    put_each(&queue, 0..2000, LEN);
    leave_free(&disk, MIB);
    for number in 0..2000 {
        let message = next(&queue);
        if number % 4 == 0 { message.retry_after(DAY) } else { message.ack().unwrap() }
    }
    disk.wait(A_WHILE);
    let stats = queue.stats();
    assert!(stats.compactions > 0 && stats.checkpoint_errors == 0 && disk.bytes() < MIB);
    disk.restart(Some(queue), Crash::PowerCut);
    assert_drains(&disk.open(&floored(WhenFull::Reject)).unwrap(), (0..2000).step_by(4));
}

#[test]
fn eight_queues_together_keep_the_floor_to_within_1_mib() {
    for durability in [Durability::Flushed, Durability::Synced] {
        for (seed, max_len) in [(1, 2000), (2, 30 * KIB), (3, 600 * KIB)] {
            let (disk, room) = (Disk::new(seed), 6 * MIB);
            let mut rng = fastrand::Rng::with_seed(seed);
            leave_free(&disk, FLOOR + room);
            let policies = [WhenFull::Reject, WhenFull::DropOldest];
            let queues = Vec::from_iter((0..8).map(|nth| {
                let options = floored(policies[nth % 2]).durability(durability);
                disk.open_named(&options, &format!("q{nth}")).unwrap()
            }));
            let mut stored = [0; 8];
            for number in 0..3 * room / max_len {
                let nth = rng.usize(..8);
                match queues[nth].put(message(number, rng.u64(8..max_len))) {
                    Ok(_) => stored[nth] += 1,
                    Err(error) => assert!(matches!(error, Error::Full), "{error}"),
                }
                assert!(disk.bytes() <= room + MIB, "{} over", disk.bytes() - room);
            }
            assert!(disk.bytes() > room / 2);
            for (queue, stored) in queues.iter().zip(stored) {
                assert_eq!(drain(queue).len() as u64 + queue.stats().dropped, stored);
            }
        }
    }
}

#[test]
fn a_queue_that_was_idle_notices_a_neighbour_before_it_has_written_1_mib() {
    for durability in [Durability::Flushed, Durability::Synced] {
        for len in [100, 50 * KIB, 2 * MIB] {
            let (disk, queue) =
                with_room(100 * MIB, &floored(WhenFull::Reject).durability(durability));
            put_each(&queue, 0..3, len);
            disk.wait(A_WHILE);
            let before = disk.bytes();
            leave_free(&disk, FLOOR);
            fill(&queue, 3, len);
            assert!(disk.bytes() - before <= MIB / 8);
        }
    }
}

#[test]
fn the_tighter_of_a_cap_and_a_floor_applies() {
    for (cap, room) in [(MIB, 256 * KIB), (256 * KIB, MIB)] {
        for when_full in [WhenFull::Reject, WhenFull::DropOldest] {
            let (disk, queue) = with_room(room, &floored(when_full).max_disk_bytes(cap));
            let stored =
                (0..1000).filter(|&number| queue.put(message(number, LEN)).is_ok()).count();
            assert!((170 * KIB..=256 * KIB).contains(&disk.bytes()), "{}", disk.bytes());
            assert_eq!(drain(&queue).len() as u64 + queue.stats().dropped, stored as u64);
        }
    }
}

#[test]
fn the_limits_are_recorded_at_open_and_the_options_always_override_them() {
    let recorded = |disk: &Disk| disk.observe(|snapshot| Ok(snapshot.limits.unwrap())).unwrap();
    let options = floored(WhenFull::BlockFor(DAY)).max_disk_bytes(MIB).segment_bytes(5000);
    let (disk, queue) = with_room(MIB, &options.max_message_bytes(777));
    disk.restart(Some(queue), Crash::PowerCut);
    let limits = recorded(&disk);
    assert_eq!((limits.max_disk_bytes, limits.min_free_bytes), (Some(MIB), FLOOR));
    assert_eq!((limits.segment_bytes, limits.max_message_bytes), (5000, 777));
    assert_eq!(limits.when_full, WhenFull::BlockFor(DAY));

    let queue = disk.open(&flushed()).unwrap();
    assert_eq!((recorded(&disk).max_disk_bytes, recorded(&disk).min_free_bytes), (None, 0));
    put_each(&queue, 0..2, MIB);
}
