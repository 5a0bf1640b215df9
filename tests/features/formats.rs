//! A queue stays in format 1 until it needs format 2, so that a service can roll back.

use std::collections::BTreeSet;

use crate::common::*;

/// The versions in the two metadata slots and in the newest segment header, read from the bytes.
/// A release that knows only format 1 refuses a queue if any of them is 2.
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
fn calls_and_options_that_need_nothing_new_keep_format_1() {
    let options = small_segments().consumers(["default"]).retain_acked(Duration::ZERO);
    let options = options.compaction(false).max_scheduled(5);
    #[cfg(feature = "compression")]
    let options = options.compression(diskq::Compression::None);
    #[cfg(feature = "encryption")]
    let options = options.decryption_key(key(1));
    let (spool, queue) = fresh(options);
    let (ids, consumer) = (put(&queue, 0..40), default(&queue));
    queue.sync().unwrap();

    next(&queue).retry_after(HOUR);
    assert_fails!(next(&queue).reject(), InvalidOptions);
    next(&queue).back_off(Duration::ZERO);
    assert!(consumer.remove(ids[1]).unwrap() && consumer.remove(ids[2]).unwrap());
    consumer.reset_to(Seek::Id(ids[20])).unwrap();
    consumer.seek(Seek::Oldest).unwrap();
    assert_fails!(consumer.dead_letters(&queue, 3), InvalidOptions);
    assert_format(&spool, 1, "after a seek");
    queue.clear().unwrap();
    put(&queue, 0..3);
    queue.close().unwrap();
    assert_format(&spool, 1, "after close");
    let names =
        Vec::from_iter(spool.files().iter().map(|path| path.extension().unwrap().to_owned()));
    assert_eq!(names, ["dat", "lock", "meta"]);
}

#[test]
fn a_dead_letter_queue_itself_keeps_format_1() {
    let ((_spool, queue), (dead_spool, dead)) = (filled(untimed(), 1), fresh(untimed()));
    default(&queue).dead_letters(&dead, 1).unwrap();
    next(&queue).nack();
    wait_until("it is moved", || queue.depth() == 0);
    assert_format(&dead_spool, 1, "the target");
}

#[test]
fn options_enter_format_2_before_open_returns_and_never_leave_it() {
    let cases = [
        ("consumers", untimed().consumers(["a"])),
        ("retain_acked", untimed().retain_acked(HOUR)),
        ("compaction", untimed().compaction(true)),
        #[cfg(feature = "compression")]
        ("compression", untimed().compression(diskq::Compression::Zstd)),
        #[cfg(feature = "encryption")]
        ("encryption", untimed().encryption_key(key(1))),
    ];
    for (case, options) in cases {
        for messages in [0, 25] {
            let (spool, queue) = filled(small_segments(), messages);
            drop(queue);
            let queue = spool.open_with(options.clone());
            assert_format(&spool, 2, case);
            drop(queue);

            let plain = untimed().retain_acked(Duration::ZERO);
            #[cfg(feature = "encryption")]
            let plain = plain.decryption_key(key(1));
            let queue = spool.open_with(plain);
            assert_eq!(queue.clear().unwrap(), messages);
            queue.close().unwrap();
            assert_format(&spool, 2, case);
        }
    }
}

#[test]
fn calls_enter_format_2_when_they_store_something_new() {
    type Call<'a> = &'a dyn Fn(&Queue, &[u64]);
    let (_dead_spool, dead) = fresh(untimed());
    let cases: [(&str, Call); 4] = [
        ("retry_at and sync", &|queue, _| {
            next(queue).retry_at(in_an_hour());
            queue.sync().unwrap();
        }),
        ("retry_at and close", &|queue, _| {
            next(queue).retry_at(in_an_hour());
            queue.close().unwrap();
        }),
        ("remove", &|queue, ids| assert!(default(queue).remove(ids[20]).unwrap())),
        ("dead_letters", &|queue, _| default(queue).dead_letters(&dead, 3).unwrap()),
    ];
    for (case, call) in cases {
        let (spool, queue) = fresh(small_segments());
        let ids = put(&queue, 0..25);
        queue.sync().unwrap();
        call(&queue, &ids);
        assert_format(&spool, 2, case);
        assert_eq!(spool.killed().open().depth(), queue.depth(), "{case}");
    }
}

/// A queue of format 1 that is filled to `cap` and then given two consumers, and its depth.
fn named_when_full(cap: u64) -> (Spool, Queue, u64) {
    let options = untimed().max_disk_bytes(cap).when_full(WhenFull::Reject);
    let (spool, queue) = fresh(options.clone());
    let fitted = (0..).take_while(|&n| queue.put(message(n)).is_ok()).count() as u64;
    drop(queue);
    let queue = spool.open_with(options.consumers(["a", "b"]));
    assert!(spool.bytes() <= cap);
    (spool, queue, fitted)
}

#[test]
fn at_the_cap_the_new_header_borrows_the_room_that_is_kept_for_acks() {
    let (spool, _queue, fitted) = named_when_full(128 * KIB);
    assert_format(&spool, 2, "at the cap");
    for loss in MetadataLoss::ALL {
        let spool = loss.strike(&spool);
        for consumer in consumers(&spool.open(), ["a", "b"]) {
            assert_eq!(consumer.drain(), range(0..fitted), "{loss:?}");
        }
    }
}

#[test]
fn with_no_room_at_all_only_the_metadata_has_the_names_until_the_next_put() {
    let (spool, queue, fitted) = named_when_full(32 * KIB);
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
