//! Which files a queue makes, keeps and leaves alone.

use std::fs;

use crate::support::*;

#[test]
fn open_creates_the_directory_and_the_first_put_creates_a_segment() {
    let spool = Spool::new(untimed());
    assert_drains(&Queue::open(spool.path().join("a/b/c"), "q").unwrap(), []);
    fs::remove_dir_all(spool.path().join("a")).unwrap();

    let queue = spool.open();
    assert!(spool.segments().is_empty());
    put(&queue, [0]);
    assert_eq!(spool.files(), [spool.segment(0), spool.lock(), spool.metadata()]);
    let written = written_bytes(&spool.segment(0));
    assert!(written.ends_with(&message(0)));
    assert_eq!(written.len(), frame_at(1));
    spool.assert_quiet();
}

#[cfg(unix)]
#[test]
fn every_file_is_private_to_its_owner() {
    use std::os::unix::fs::PermissionsExt;

    let (spool, queue) = filled(ten_per_segment(), 15);
    edit(&spool.segment(0), |bytes| bytes[frame_at(0)] ^= 1);
    next(&queue).nack();
    assert_eq!(spool.files().len(), 5, "two segments, a .bad file, the lock and the metadata");
    for path in spool.files() {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{path:?}");
    }
}

#[cfg(unix)]
#[test]
fn queues_with_odd_names_share_a_directory() {
    let longest = "n".repeat(200);
    let lookalikes = ["q", "q.a", "q.diskq", "q.diskq.meta", "q.diskq.000000.dat", "q.diskq.1"];
    let odd = ["topic:channel#ephemeral", "100%s", ".", "..", " ", "-", "очередь", &longest];
    let names = || lookalikes.into_iter().chain(odd).zip((0..).step_by(100));
    let spool = Spool::fast(untimed());
    let open = |name| ten_per_segment().open(spool.path(), name).unwrap();
    for (name, first) in names() {
        put(&open(name), first..first + 15);
    }
    for (name, first) in names() {
        let queue = open(name);
        assert_drains(&queue, first..first + 15);
        queue.delete().unwrap();
    }
    assert!(spool.files().is_empty(), "{:?}", spool.files());
    spool.assert_quiet();
}

#[test]
fn foreign_files_are_ignored_and_outlive_clear_and_delete() {
    let (spool, queue) = filled(ten_per_segment(), 25);
    queue.close().unwrap();
    let ours = spool.files();
    let suffixes = ["000000.dat.tmp", "000001.dat.bak", "meta.tmp", "7.dat", "+00009.dat", "x.dat"];
    for suffix in suffixes.into_iter().chain(["0000001.dat", "99999999999999999999999.dat"]) {
        fs::copy(spool.segment(0), spool.path().join(format!("q.diskq.{suffix}"))).unwrap();
    }
    fs::create_dir(spool.path().join("lost+found")).unwrap();
    #[cfg(target_os = "linux")]
    {
        use std::os::unix::ffi::OsStrExt;
        let name = std::ffi::OsStr::from_bytes(b"q.diskq.\xFF.dat");
        fs::write(spool.path().join(name), "not UTF-8").unwrap();
    }
    put(&Queue::open(spool.path(), "q.a").unwrap(), 100..105);
    let mut foreign = spool.contents();
    foreign.retain(|path, _| !ours.contains(path));

    let queue = spool.open();
    assert_drains(&queue, 0..25);
    put(&queue, 0..25);
    queue.clear().unwrap();
    spool.assert_quiet();
    queue.delete().unwrap();
    assert_eq!(spool.contents(), foreign);
    assert!(spool.path().join("lost+found").is_dir());
    assert_drains(&Queue::open(spool.path(), "q.a").unwrap(), 100..105);
}

#[test]
fn alternating_puts_and_gets_over_many_rolls_leave_nothing_behind() {
    let whole_segment = (frame_at(10) - SEGMENT_HEADER_BYTES - FRAME_HEADER_BYTES) as u64;
    for durability in [Durability::Flushed, Durability::Synced] {
        for size in [68, 69, whole_segment - 1, whole_segment, whole_segment + 1, 5000] {
            let spool = Spool::fast(ten_per_segment().durability(durability));
            let queue = spool.open();
            for nth in 0..100 {
                queue.put(sized(nth, size)).unwrap();
                assert_eq!((drain(&queue), queue.depth()), (vec![nth], 0));
            }
            assert_drains(&queue, []);
            queue.close().unwrap();
            assert_eq!(spool.segments().len(), 1, "{durability:?}, {size} bytes");
            spool.assert_quiet();
        }
    }
}

#[test]
fn a_frame_that_is_larger_than_a_segment_gets_its_own() {
    let (spool, queue) = filled(ten_per_segment(), 1);
    queue.put(sized(1, 5000)).unwrap();
    put(&queue, [2]);
    let lens = Vec::from_iter(spool.segments().iter().map(|path| len(path) as usize));
    assert_eq!(lens, [frame_at(1), frame_at(0) + FRAME_HEADER_BYTES + 5000, frame_at(1)]);
    assert_drains(&queue, 0..3);
}

#[test]
fn one_stuck_message_pins_one_segment() {
    let (spool, queue) = filled(ten_per_segment(), 55);
    ack_all(take(&queue, 15));
    let _stuck = next(&queue);
    drain(&queue);
    put(&queue, [55]);
    queue.sync().unwrap();
    assert_eq!(spool.segments(), [spool.segment(1), spool.segment(5)]);

    let left = spool.killed();
    let queue = left.open();
    assert_eq!((queue.depth(), queue.stats().damaged), (2, 0));
    assert_drains(&queue, [15, 55]);
}

#[test]
fn a_backlog_drains_under_any_other_options() {
    let changes = [
        untimed().segment_bytes(2 * KIB),
        untimed().segment_bytes(8 * KIB),
        untimed().max_message_bytes(68),
        untimed().min_message_bytes(68),
        untimed().durability(Durability::Synced).max_in_flight(1),
    ];
    for ending in Ending::ALL {
        let wreck = Wreck::of(untimed().segment_bytes(4 * KIB), ending, |queue| {
            (0..50).map(|nth| queue.put(sized(nth, 8 + 20 * nth)).unwrap()).collect()
        });
        for options in &changes {
            let spool = wreck.damaged(|_| {});
            let queue = spool.open_with(options.clone());
            put(&queue, 50..100);
            assert_eq!(queue.depth(), 100);
            assert_drains(&queue, 0..100);
        }
    }
}

#[test]
fn a_drained_queue_opens_empty_and_uses_no_id_again() {
    for size in [100, 100 * KIB] {
        let (spool, mut queue) = fresh(untimed());
        let mut last_id = None;
        for _ in 0..3 {
            let ids = queue.put_batch((0..30).map(|nth| sized(nth, size))).unwrap();
            assert!(Some(ids.start) > last_id);
            last_id = ids.last();
            assert_eq!(drain(&queue).len(), 30);
            queue = spool.reopen(queue);
            assert_eq!((queue.depth(), queue.peek().unwrap()), (0, None));
        }
        assert_drains(&queue, []);
        spool.assert_quiet();
    }
}

#[test]
fn segment_numbers_outgrow_six_digits() {
    let spool = Spool::new(ten_per_segment());
    fs::write(spool.segment(999_997), "").unwrap();
    let queue = spool.open();
    assert_eq!(put(&queue, 0..45).last(), Some(&((1_000_002 << 24) + 4)));
    assert!(spool.segment(1_000_000).exists());
    assert_drains(&spool.killed().open(), 0..45);
    assert_drains(&spool.reopen(queue), 0..45);
}

#[cfg(unix)]
#[test]
fn a_directory_that_is_away_for_a_while_costs_no_message() {
    let (spool, queue) = filled(ten_per_segment(), 25);
    let away = spool.path().with_extension("away");
    std::fs::rename(spool.path(), &away).unwrap();
    assert_fails!(queue.try_get(), Io);
    // As a mount point is, once its file system has gone.
    std::fs::create_dir(spool.path()).unwrap();
    assert_fails!(queue.try_get(), Io);

    std::fs::rename(&away, spool.path()).unwrap();
    assert_drains(&queue, 0..25);
}
