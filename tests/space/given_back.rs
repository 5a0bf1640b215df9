//! Preallocated zeros and the room for records are given back.

use diskq::BatchLimits;

use crate::common::*;

#[test]
fn a_crash_loop_does_not_fill_the_cap_with_zeros() {
    for crash in [Crash::Kill, Crash::PowerCut] {
        for (cap, puts, len) in [(256 * KIB, 1, 10), (64 * KIB, 1, 10), (256 * KIB, 3, 400)] {
            let disk = Disk::new(cap + puts);
            let options = capped(cap, WhenFull::DropOldest).durability(Durability::Synced);
            for life in 0..100 {
                let queue = disk.open(&options).unwrap();
                put_each(&queue, life * puts..(life + 1) * puts, len);
                assert_eq!(queue.stats().dropped, 0);
                disk.restart(Some(queue), crash);
            }
            let queue = disk.open(&options).unwrap();
            let one_life = 123 + puts * (len + FRAME_HEADER_BYTES);
            assert!(disk.bytes() <= SMALLEST_METADATA_BYTES + 101 * one_life, "{}", disk.bytes());
            assert_eq!(queue.stats().disk_bytes, disk.bytes());
            assert_drains(&queue, 0..100 * puts);
        }
    }
}

#[test]
fn the_zeros_of_any_crashed_owner_are_cut_off() {
    let all_options = [
        Options::new(),
        flushed(),
        #[cfg(feature = "mmap")]
        flushed().mapped_appends(true),
    ];
    for options in all_options {
        let disk = Disk::new(1);
        for life in 0..10 {
            let queue = disk.open(&options).unwrap();
            put_each(&queue, life * 100..life * 100 + 99, 1000);
            disk.wait(A_WHILE);
            put_each(&queue, life * 100 + 99..life * 100 + 100, 10);
            disk.wait(A_WHILE);
            disk.restart(Some(queue), Crash::Kill);
        }
        let queue = disk.open(&options).unwrap();
        let frames = 10 * (99 * 1000 + 10) + 1000 * FRAME_HEADER_BYTES;
        assert!(disk.bytes() <= SMALLEST_METADATA_BYTES + 11 * 123 + frames, "{}", disk.bytes());
        assert_drains(&queue, 0..1000);
    }
}

/// So many messages wait for their retries.
fn outage(disk: &Disk, options: &Options, messages: u64) -> Queue {
    let queue = disk.open(options).unwrap();
    for first in (0..messages).step_by(1000) {
        queue.put_batch((first..first + 1000).map(|number| message(number, 8))).unwrap();
        queue.get_batch(BatchLimits::new(1000)).unwrap().retry_after(DAY);
    }
    disk.wait(A_WHILE);
    assert_eq!(queue.stats().retrying, messages);
    assert!(metadata_bytes(disk) > messages * 30);
    queue
}

#[test]
fn the_metadata_shrinks_after_an_outage() {
    for (messages, cap, crashes) in
        [(70_000, 8 * MIB, false), (5000, u64::MAX, false), (5000, MIB, true)]
    {
        let (disk, options) = (Disk::new(2), capped(cap, WhenFull::Reject));
        let mut queue = outage(&disk, &options, messages);
        if crashes {
            disk.restart(Some(queue), Crash::PowerCut);
            queue = disk.open(&options).unwrap();
        }
        queue.consumer("default").unwrap().retry_now().unwrap();
        next(&queue).retry_after(DAY);
        (1..messages).for_each(|_| next(&queue).ack().unwrap());
        disk.wait(A_WHILE);
        assert_eq!(metadata_bytes(&disk), SMALLEST_METADATA_BYTES, "{messages}");
        assert_eq!(queue.stats().disk_bytes, disk.bytes());

        disk.restart(Some(queue), Crash::PowerCut);
        assert_drains(&disk.open(&options).unwrap(), 0..1);
    }
}

#[test]
fn the_metadata_shrinks_however_its_records_go() {
    let ways: [fn(&Disk, &Queue); 3] = [
        |_, queue| assert_eq!(queue.clear().unwrap(), 5000),
        |_, queue| _ = queue.consumer("default").unwrap().seek(diskq::Seek::End).unwrap(),
        |disk, _| disk.wait(Duration::from_secs(60)),
    ];
    for way in ways {
        let disk = Disk::new(3);
        let queue = outage(&disk, &flushed().max_age(Duration::from_secs(60)), 5000);
        way(&disk, &queue);
        disk.wait(A_WHILE);
        assert_eq!((queue.depth(), metadata_bytes(&disk)), (0, SMALLEST_METADATA_BYTES));
    }
}

#[test]
fn a_put_gets_the_room_of_the_records_before_anything_is_dropped() {
    let disk = Disk::new(4);
    let queue = outage(&disk, &capped(MIB, WhenFull::DropOldest), 10_000);
    assert_drains(&queue, 0..10_000);
    put_each(&queue, 0..700, 1000);
    assert_drains(&queue, 0..700);
}
