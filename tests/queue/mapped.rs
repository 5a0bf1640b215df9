//! Mapped appends: that they are used, and that they leave the same files as `write`.

use crate::flushed::flushed;
use crate::support::*;

fn mapped() -> Options {
    untimed().mapped_appends(true)
}

/// Puts messages on both sides of each size at which a put takes another path.
fn put_mixed(queue: &Queue) {
    let mut rng = fastrand::Rng::with_seed(1);
    for nth in 0..MIXED {
        let longest = [100, 100, 5 * KIB, 70 * KIB][nth as usize % 4];
        queue.put(sized(nth, rng.u64(8..longest))).unwrap();
    }
}

const MIXED: u64 = 400;

#[cfg(target_os = "linux")]
#[test]
fn on_tmpfs_most_puts_make_no_write_call() {
    let write_calls = || {
        let text = std::fs::read_to_string("/proc/thread-self/io").unwrap();
        text.lines().find_map(|line| line.strip_prefix("syscw: ")?.parse::<u64>().ok()).unwrap()
    };
    // The last shows that the other tests run the way that the environment asks for.
    let cases = [(mapped(), true), (flushed(), false), (untimed(), is_mapped_run())];
    for (options, is_mapped) in cases {
        let spool = Spool::fast(options);
        let (queue, before) = (spool.open(), write_calls());
        put(&queue, 0..5000);
        let calls = write_calls() - before;
        assert_eq!((queue.stats().mapped_appends, calls < 500), (is_mapped, is_mapped), "{calls}");
        assert_drains(&queue, 0..5000);
        spool.assert_quiet();
    }
}

#[test]
fn a_fallback_to_write_is_logged_once() {
    let (spool, queue) = filled(mapped().segment_bytes(16 * KIB), 500);
    let is_mapped = queue.stats().mapped_appends;
    assert!(cfg!(target_os = "linux") || !is_mapped);
    assert_drains(&queue, 0..500);
    assert_eq!(spool.warnings().len(), usize::from(!is_mapped));
}

#[test]
fn closed_files_have_the_same_lengths_as_without_it() {
    // From 1 MiB on, the next segment is prepared in the background.
    for segment_bytes in [100 * KIB + 1, MIB, 64 * MIB] {
        let lengths = |is_mapped| {
            let spool =
                Spool::fast(mapped().mapped_appends(is_mapped).segment_bytes(segment_bytes));
            let queue = spool.open();
            put_mixed(&queue);
            queue.close().unwrap();
            let lengths = Vec::from_iter(spool.files().iter().map(|path| len(path)));
            assert_drains(&spool.open_with(flushed()), 0..MIXED);
            lengths
        };
        assert_eq!(lengths(true), lengths(false), "segments of {segment_bytes} bytes");
    }
}

#[test]
fn the_zeros_that_a_kill_leaves_are_not_corruption() {
    for ending in Ending::ALL {
        let spool = Spool::fast(mapped().segment_bytes(MIB));
        let queue = spool.open();
        put_mixed(&queue);
        put(&queue, [MIXED]);
        let left = ending.leave(&spool, &queue);
        let snapshot = diskq::inspect::snapshot(left.path(), "q").unwrap();
        assert!(snapshot.verify(|_, _| ()).unwrap().is_empty(), "{ending:?}");
        let queue = left.open();
        assert_drains(&queue, 0..=MIXED);
        assert_eq!((queue.stats().damaged, left.files_ending("bad")), (0, vec![]), "{ending:?}");
    }
}

#[test]
fn the_zeros_stay_within_the_cap_and_the_segment_size_and_cost_no_message() {
    const CAP: u64 = 512 * KIB;
    let capacity = |is_mapped| {
        let options = mapped().mapped_appends(is_mapped).max_disk_bytes(CAP);
        let spool = Spool::fast(options.when_full(WhenFull::Reject));
        let queue = spool.open();
        while queue.put(sized(0, 500)).is_ok() {
            assert!(spool.bytes() <= CAP, "{} bytes", spool.bytes());
            assert!(spool.segments().iter().all(|path| len(path) <= CAP / 8));
        }
        assert_fails!(queue.put(sized(0, 500)), Full);
        queue.depth()
    };
    assert_eq!(capacity(true), capacity(false));
}
