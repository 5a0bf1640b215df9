//! The system's limits on memory and on the size of a file.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::common::*;

/// Runs `call` under a limit. Call it only within [`alone`].
fn limited<T>(resource: Resource, bytes: u64, call: impl FnOnce() -> T) -> T {
    let old = getrlimit(resource);
    setrlimit(resource, Rlimit { current: Some(bytes), ..old }).unwrap();
    let result = call();
    setrlimit(resource, old).unwrap();
    result
}

fn with_spare_memory<T>(bytes: u64, call: impl FnOnce() -> T) -> T {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let size = status.lines().find_map(|line| line.strip_prefix("VmSize:")).unwrap();
    let kibibytes: u64 = size.trim_end_matches("kB").trim().parse().unwrap();
    limited(Resource::As, kibibytes * KIB + bytes, call)
}

/// Gets a message of 12 MiB with more and more memory to spare, so that each allocation fails in
/// its turn.
fn assert_a_lack_of_memory_skips_nothing(spool: &Spool) {
    let mut failures = 0;
    for spare in (2..=40).step_by(3) {
        let queue = spool.open();
        match with_spare_memory(spare * MIB, || queue.try_get()) {
            Ok(delivery) => assert_eq!(number(&delivery.expect("it was skipped")), 0),
            Err(error) => {
                assert_eq!(std::io::Error::from(error).kind(), std::io::ErrorKind::OutOfMemory);
                failures += 1;
            }
        }
        assert_eq!(number(&next(&queue)), 0, "after a get with {spare} MiB to spare");
        assert_eq!((queue.depth(), queue.stats().damaged), (2, 0));
    }
    assert!(failures >= 3, "the limit was met only {failures} times");
    assert_eq!(spool.files_ending("bad"), Vec::<std::path::PathBuf>::new());
    assert_drains(&spool.open(), 0..2);
}

fn with_a_large_message(options: Options) -> (Spool, Queue) {
    let (spool, queue) = fresh(options.segment_bytes(MIB));
    queue.put(sized(0, 12 * MIB)).unwrap();
    put(&queue, [1]);
    (spool, queue)
}

#[test]
fn a_lack_of_memory_leaves_a_plain_message_queued() {
    alone(|| {
        let (spool, queue) = with_a_large_message(untimed());
        queue.close().unwrap();
        assert_a_lack_of_memory_skips_nothing(&spool);
    });
}

#[cfg(feature = "encryption")]
#[test]
fn a_lack_of_memory_leaves_an_encrypted_message_queued() {
    alone(|| {
        let (spool, queue) = with_a_large_message(untimed().encryption_key(key(1)));
        queue.close().unwrap();
        assert_a_lack_of_memory_skips_nothing(&spool);
    });
}

#[cfg(feature = "compression")]
#[test]
fn a_lack_of_memory_leaves_a_compressed_message_queued() {
    alone(|| {
        let options = defaults().sync_interval(MOMENT).compression(diskq::Compression::Zstd);
        let (spool, queue) = fresh(options.segment_bytes(MIB));
        // The segment that the consumer is in is not compressed, so another comes first.
        let first = queue.put(sized(9, MIB)).unwrap();
        queue.put(sized(0, 12 * MIB)).unwrap();
        put(&queue, [1]);
        wait_until("it is compressed", || queue.stats().disk_bytes < 4 * MIB);
        assert!(default(&queue).remove(first).unwrap());
        queue.close().unwrap();
        assert_a_lack_of_memory_skips_nothing(&spool);
    });
}

#[test]
fn an_endless_batch_is_refused_without_much_memory() {
    alone(|| {
        let (_spool, queue) = fresh(untimed().max_disk_bytes(MIB));
        for message in [&[][..], &[7; 10], &[7; 1000], &[7; 500_000]] {
            let results = with_spare_memory(32 * MIB, || {
                let without_a_hint = std::iter::from_fn(|| Some(message));
                [queue.put_batch(std::iter::repeat(message)), queue.put_batch(without_a_hint)]
            });
            for result in results {
                assert_fails!(result, MessageSize);
            }
        }
        assert_drains(&queue, []);
    });
}

/// Without this, the system kills a process that writes past its limit.
#[allow(unsafe_code, reason = "the standard library cannot ignore a signal")]
fn ignore_sigxfsz() {
    const SIG_IGN: usize = 1;
    unsafe extern "C" {
        fn signal(number: i32, handler: usize) -> usize;
    }
    // SAFETY: It installs no handler.
    unsafe { signal(rustix::process::Signal::XFSZ.as_raw(), SIG_IGN) };
}

#[test]
fn a_limit_on_the_size_of_a_file_starts_a_new_segment() {
    alone(|| {
        ignore_sigxfsz();
        for options in [
            untimed(),
            untimed().durability(Durability::Synced),
            #[cfg(feature = "mmap")]
            untimed().mapped_appends(true),
        ] {
            let spool = Spool::fast(options);
            limited(Resource::Fsize, MIB, || {
                let queue = spool.open();
                put_sized(&queue, 0..300, 10_000);
                // No file could hold this one.
                assert_fails!(queue.put(sized(999, 2 * MIB)), Io);
                put_sized(&queue, 300..400, 10_000);
                assert!((4..=6).contains(&spool.segments().len()), "{:?}", spool.segments());
                assert_drains(&spool.killed().open(), 0..400);
                assert_drains(&spool.reopen(queue), 0..400);
            });
        }
    });
}
