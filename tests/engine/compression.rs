//! Compression is not starved, and does not change what a snapshot lists.

use diskq::Compression;

use crate::machine::*;

fn compressing() -> Options {
    plain().compression(Compression::Zstd).segment_bytes(32 * KIB)
}

#[test]
fn frequent_calls_do_not_starve_compression() {
    let calls: [fn(&Queue); 3] = [
        |queue| queue.sync().unwrap(),
        |queue| assert!(!default(queue).remove(u64::MAX).unwrap()),
        |queue| queue.forget_source("log").unwrap(),
    ];
    for call in calls {
        let (disk, queue) = started(&compressing(), 0);
        for number in 0..300 {
            put_sized(&queue, [number], KIB);
            call(&queue);
            disk.wait(100 * MILLISECOND);
        }
        assert!(disk.bytes() < 150 * KIB, "{} bytes, {:?}", disk.bytes(), queue.stats());
        assert_drains(&queue, 0..300);
    }
}

#[test]
fn a_snapshot_lists_no_later_message_after_its_segment_is_compressed() {
    for listed_first in [0, 3] {
        let (disk, queue) = started(&compressing(), 10);
        let snapshot = disk.observe(Ok).unwrap();
        let mut messages = snapshot.messages().map(|message| number(&message.unwrap()));
        let mut numbers = Vec::from_iter(messages.by_ref().take(listed_first));
        put(&queue, 10..2000);
        disk.wait(10 * MINUTE);
        assert!(disk.files()["q.diskq.000000.dat"].len() < 16 << 10);
        numbers.extend(messages);
        assert_eq!((snapshot.depth, numbers), (10, range(0..10)));
        assert_eq!(snapshot.verify(|_, _| ()).unwrap(), []);
    }
}

#[test]
fn messages_expire_from_inside_a_packed_frame() {
    let (disk, queue) = started(&compressing().max_age(10 * SECOND), 0);
    for count in 1..=300 {
        put_sized(&queue, [count - 1], KIB);
        disk.wait(100 * MILLISECOND);
        // The floor moves every twentieth of `max_age`.
        let depth = queue.depth();
        assert!((count.min(100)..=106).contains(&depth), "{depth} of {count}");
        if count % 7 == 0 {
            queue.sync().unwrap();
            assert_eq!(listed(&disk.observe(Ok).unwrap()), range(count - depth..count));
        }
    }
    assert!(queue.stats().compactions >= 8);
    assert_drains(&queue, 200..300);
    assert_eq!((queue.stats().expired, queue.stats().damaged), (200, 0));
}
