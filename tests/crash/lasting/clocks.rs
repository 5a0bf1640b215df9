//! A wall clock that is wrong, and is then set.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use diskq::sim::{Crash, Disk};
use diskq::{Seek, WhenFull};

use super::*;
use crate::explained;

const DAY: Duration = Duration::from_secs(86_400);
const MAX_AGE: u32 = 60;

/// Runs `run` with the clock set to `wrong`, and then corrects it.
fn with_clock<T>(disk: &Disk, wrong: SystemTime, run: impl FnOnce() -> T) -> T {
    let (right, start) = (disk.clock(), disk.uptime());
    disk.set_clock(wrong);
    let result = run();
    disk.set_clock(right + (disk.uptime() - start));
    result
}

fn wrong_times() -> [SystemTime; 3] {
    [UNIX_EPOCH + 5 * SECOND, UNIX_EPOCH - DAY, Disk::new(1).clock() + DAY]
}

/// The queue keeps its messages for nearly `seconds`, and has removed them soon afterwards.
fn assert_expires_in(disk: &Disk, queue: &Queue, seconds: u32, messages: u64) {
    idle(disk, seconds - 1);
    assert_eq!((queue.depth(), queue.stats().expired), (messages, 0));
    idle(disk, 3);
    assert_eq!(stored_segments(disk), [""; 0]);
    assert_eq!((queue.depth(), queue.stats().expired), (0, messages));
}

#[test]
fn an_idle_queue_expires_its_messages_on_time() {
    for reopens in [false, true] {
        let (disk, options) = (Disk::new(1), options().max_age(MAX_AGE * SECOND));
        let mut queue = disk.open(&options).unwrap();
        put(&queue, 0..40);
        idle(&disk, 20);
        if reopens {
            queue.close().unwrap();
            queue = disk.open(&options).unwrap();
        }
        assert_expires_in(&disk, &queue, MAX_AGE - 20, 40);
    }
}

#[test]
fn messages_that_are_put_under_a_wrong_clock_age_from_their_put() {
    for wrong in wrong_times() {
        let disk = Disk::new(1);
        let queue = with_clock(&disk, wrong, || {
            let queue = disk.open(&options().max_age(MAX_AGE * SECOND)).unwrap();
            idle(&disk, 100);
            put(&queue, 0..40);
            idle(&disk, 20);
            queue
        });
        explained(wrong, || assert_expires_in(&disk, &queue, MAX_AGE - 20, 40));
    }
}

#[test]
fn stored_messages_with_a_wrong_time_age_from_the_open() {
    for (wrong, crashes) in wrong_times().into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let (disk, options) = (Disk::new(1), options().max_age(MAX_AGE * SECOND));
        with_clock(&disk, wrong, || {
            let queue = disk.open(&options).unwrap();
            put(&queue, 0..40);
            if crashes { disk.restart(Some(queue), Crash::Kill) } else { drop(queue) }
        });
        idle(&disk, 100);
        let queue = disk.open(&options).unwrap();
        explained((wrong, crashes), || assert_expires_in(&disk, &queue, MAX_AGE, 40));
    }
}

#[test]
fn a_boot_in_1970_expires_nothing_then_or_when_the_clock_is_set() {
    let options = options().max_age(7 * DAY);
    let disk = backlog(&options, 20);
    let queue = with_clock(&disk, UNIX_EPOCH, || {
        let queue = disk.open(&options).unwrap();
        put(&queue, 20..40);
        idle(&disk, 30);
        queue
    });
    put(&queue, 40..60);
    idle(&disk, 30);
    queue.close().unwrap();
    assert_eq!(drain(&disk.open(&options).unwrap()), numbers(0..60));
}

#[test]
fn a_message_with_a_wrong_time_does_not_expire_with_its_older_neighbours() {
    for wrong in wrong_times().into_iter().take(2) {
        let disk = Disk::new(1);
        let queue = disk.open(&options().max_age(MAX_AGE * SECOND)).unwrap();
        put(&queue, 0..2);
        idle(&disk, MAX_AGE / 2);
        with_clock(&disk, wrong, || put(&queue, 2..4));
        idle(&disk, MAX_AGE / 2 + 2);
        assert_eq!(drain(&queue), [2, 3]);
    }
}

#[test]
fn one_put_from_the_future_does_not_block_a_queue_at_its_cap() {
    let options = options().max_age(2 * SECOND).max_disk_bytes(CAP);
    let disk = Disk::new(1);
    let queue = disk.open(&options.when_full(WhenFull::BlockFor(4 * SECOND))).unwrap();
    with_clock(&disk, disk.clock() + DAY, || put(&queue, 0..1));
    put(&queue, 1..1000);
    assert!(queue.stats().expired > 700 && disk.uptime() < 20 * SECOND, "{:?}", disk.uptime());
}

#[test]
fn max_age_follows_a_clock_that_is_set_forward() {
    let disk = Disk::new(1);
    let queue = disk.open(&options().max_age(DAY)).unwrap();
    put(&queue, 0..40);
    idle(&disk, 5);
    disk.set_clock(disk.clock() + 2 * DAY);
    idle(&disk, 12);
    assert_eq!((stored_segments(&disk).len(), queue.stats().expired), (0, 40));
}

#[test]
fn acked_messages_from_a_wrong_clock_are_retained_for_their_time_and_no_longer() {
    for wrong in wrong_times() {
        let disk = Disk::new(1);
        let queue = disk.open(&options().retain_acked(MAX_AGE * SECOND)).unwrap();
        with_clock(&disk, wrong, || put(&queue, 0..40));
        assert_eq!(drain(&queue), numbers(0..40));
        idle(&disk, MAX_AGE - 1);
        queue.consumer("default").unwrap().seek(Seek::Oldest).unwrap();
        assert_eq!(drain(&queue), numbers(0..40), "{wrong:?}");
        idle(&disk, 4);
        assert!(stored_segments(&disk).len() <= 1, "{wrong:?}");
    }
}

#[test]
fn a_wrong_clock_lengthens_neither_a_retry_nor_the_sync_interval() {
    for wrong in wrong_times() {
        let disk = Disk::new(1);
        let queue = disk.open(&options()).unwrap();
        put(&queue, 0..1);
        queue.get().unwrap().retry_after(5 * SECOND);
        let seconds = if wrong > disk.clock() { 1 } else { 5 };
        disk.set_clock(wrong);
        disk.wait(SECOND);
        assert_eq!(queue.stats().unsynced_bytes, 0);
        assert_eq!((number(&queue.get().unwrap()), disk.uptime().as_secs()), (0, seconds));
    }
}

#[test]
fn a_retry_at_comes_due_when_the_clock_is_set_past_its_time() {
    let disk = backlog(&options(), 1);
    let queue = disk.open(&options()).unwrap();
    queue.get().unwrap().retry_at(disk.clock() + DAY);
    queue.close().unwrap();
    let queue = with_clock(&disk, UNIX_EPOCH, || {
        let queue = disk.open(&options()).unwrap();
        assert!(queue.get_timeout(60 * SECOND).unwrap().is_none());
        queue
    });
    assert!(queue.try_get().unwrap().is_none());
    disk.set_clock(disk.clock() + DAY);
    assert_eq!(drain(&queue), [0]);
}
