//! Compression is not tried again on what it has already seen.

use diskq::{Compression, Seek};

use crate::common::*;

#[test]
fn removals_and_seeks_do_not_have_a_backlog_compressed_again() {
    let payloads: [fn(u64) -> Vec<u8>; 2] = [|number| message(number, 1000), |_| vec![b'a'; 1000]];
    for payload in payloads {
        let disk = Disk::new(1);
        let options = flushed().segment_bytes(32 * KIB).compression(Compression::Zstd);
        let queue = disk.open(&options.consumers(["default", "other"])).unwrap();
        let ids = Vec::from_iter((0..3000).map(|number| queue.put(payload(number)).unwrap()));
        disk.wait(A_WHILE);
        let (segments, compactions) = (segments(&disk).len() as u64, queue.stats().compactions);

        let consumer = queue.consumer("default").unwrap();
        let changes: [&dyn Fn(); 5] = [
            &|| assert!(consumer.remove(ids[0]).unwrap()),
            &|| assert!(consumer.remove(ids[100]).unwrap()),
            &|| assert!(consumer.remove(ids[2000]).unwrap()),
            &|| _ = consumer.seek(Seek::Oldest).unwrap(),
            &|| queue.remove_consumer("other").unwrap(),
        ];
        for (nth, change) in changes.iter().enumerate() {
            let before = disk.calls();
            change();
            disk.wait(A_WHILE);
            let calls = disk.calls() - before;
            assert!(calls < segments, "change {nth} took {calls} calls, for {segments} segments");
        }
        // The removal of a consumer seals the newest segment.
        assert!(queue.depth() == 3000 && queue.stats().compactions <= compactions + 1);
    }
}

#[test]
fn a_backlog_that_fits_a_new_cap_once_it_is_compressed_loses_nothing() {
    for segment_bytes in [64 * KIB, 64 * MIB] {
        let disk = Disk::new(2);
        let queue = disk.open(&flushed().segment_bytes(segment_bytes)).unwrap();
        (0..1000).for_each(|_| _ = queue.put([b'a'; 1000]).unwrap());
        queue.close().unwrap();
        let options = capped(500 * KIB, WhenFull::DropOldest).compression(Compression::Zstd);
        let queue = disk.open(&options).unwrap();
        assert!(disk.bytes() <= 500 * KIB);
        assert_eq!(queue.depth(), 1000, "with segments of {segment_bytes}");
    }
}
