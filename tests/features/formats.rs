//! Format 3 is the only format that is written.

use std::collections::BTreeSet;

use crate::common::*;

/// The versions in the two metadata slots and in the newest segment header, read from the bytes.
/// An older release refuses a queue if any of them is 3.
fn versions(spool: &Spool) -> BTreeSet<u8> {
    let files = spool.contents();
    let (metadata, newest) = (&files[&spool.metadata()], &files[spool.segments().last().unwrap()]);
    let envelopes = [&metadata[..], &metadata[4096..], newest].into_iter();
    envelopes.filter(|bytes| bytes.starts_with(b"diskq")).map(|bytes| bytes[8]).collect()
}

#[track_caller]
fn assert_format(spool: &Spool, format: u8, case: &str) {
    let spool = spool.killed();
    assert_eq!(versions(&spool), [format].into(), "{case}");
    assert_eq!(snapshot(&spool).format, format.into(), "{case}");
}

#[test]
fn a_new_queue_has_format_3_whatever_its_options() {
    let cases = [
        ("no feature", small_segments().compaction(false)),
        ("consumers", small_segments().consumers(["a"])),
        ("retain_acked", small_segments().retain_acked(HOUR)),
        #[cfg(feature = "compression")]
        ("compression", small_segments().compression(diskq::Compression::Zstd)),
        #[cfg(feature = "encryption")]
        ("encryption", small_segments().encryption_key(key(1))),
    ];
    for (case, options) in cases {
        let (spool, queue) = filled(options, 25);
        assert_format(&spool, 3, case);
        assert_eq!(queue.clear().unwrap(), 25);
        queue.close().unwrap();
        assert_format(&spool, 3, case);
        let extensions = spool.files().into_iter().map(|it| it.extension().unwrap().to_owned());
        assert_eq!(Vec::from_iter(extensions), ["dat", "lock", "meta"], "{case}");
    }
}

#[test]
fn the_first_open_moves_an_older_queue_to_format_3_and_rewrites_no_segment() {
    for (format, case) in [(1, "closed"), (1, "killed"), (2, "killed")] {
        let (spool, case) = (Spool::new(untimed()), format!("format-{format}/{case}"));
        let golden = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden");
        for file in std::fs::read_dir(golden.join(&case)).unwrap().map(Result::unwrap) {
            std::fs::copy(file.path(), spool.path().join(file.file_name())).unwrap();
        }
        let (before, segments) = (spool.contents(), spool.segments());
        assert_eq!(snapshot(&spool).format, format, "{case}");

        let _queue = spool.open();
        assert_format(&spool, 3, &case);
        let after = spool.contents();
        for path in &segments {
            // Preallocated zeros are given back.
            let rest = before[path].strip_prefix(&after[path][..]);
            assert!(rest.is_some_and(|rest| rest.iter().all(|&byte| byte == 0)), "{case}");
        }
    }
}

/// A queue that is filled to a cap of 32 KiB and then opened with `cap` and two consumers, and its
/// depth.
fn named_when_full(cap: u64) -> (Spool, Queue, u64) {
    let options = untimed().max_disk_bytes(32 * KIB).when_full(WhenFull::Reject);
    let (spool, queue) = fresh(options.clone());
    let fitted = (0..).take_while(|&n| queue.put(message(n)).is_ok()).count() as u64;
    drop(queue);
    let before = spool.bytes();
    let queue = spool.open_with(options.max_disk_bytes(cap).consumers(["a", "b"]));
    assert!(spool.bytes() <= cap.max(before));
    (spool, queue, fitted)
}

#[test]
fn at_the_cap_the_new_header_borrows_the_room_that_puts_leave_free() {
    let (spool, _queue, fitted) = named_when_full(32 * KIB);
    assert_format(&spool, 3, "at the cap");
    for loss in MetadataLoss::ALL {
        let spool = loss.strike(&spool);
        for consumer in consumers(&spool.open(), ["a", "b"]) {
            assert_eq!(consumer.drain(), range(0..fitted), "{loss:?}");
        }
    }
}

#[test]
fn with_no_room_at_all_only_the_metadata_has_the_names_until_the_next_put() {
    let (spool, queue, fitted) = named_when_full(24 * KIB);
    for loss in MetadataLoss::ALL {
        let spool = loss.strike(&spool);
        let queue = spool.open();
        let names = if loss == MetadataLoss::File { &["default"][..] } else { &["a", "b"] };
        assert_eq!(queue.consumers(), names);
        for name in names {
            assert_eq!(queue.consumer(name).unwrap().drain(), range(0..fitted), "{loss:?}");
        }
    }
    consumers(&queue, ["a", "b"]).iter().for_each(|consumer| _ = consumer.drain());
    put(&queue, [0]);
    assert_eq!(MetadataLoss::File.strike(&spool).open().consumers(), ["a", "b"]);
}
