//! Bad input gets a clear error, and leaves the queue as it was.

use std::{fs, io};

use crate::support::*;

#[test]
fn a_message_outside_the_limits_is_refused_with_its_whole_batch() {
    let (spool, queue) = fresh(untimed().min_message_bytes(10).max_message_bytes(200));
    for (len, limit) in [(9, 10), (201, 200)] {
        let before = spool.contents();
        let batch = [message(0), sized(1, len), message(2)];
        for error in [
            assert_fails!(queue.put(&batch[1]), MessageSize),
            assert_fails!(queue.put_batch(&batch), MessageSize),
            assert_fails!(queue.put_from("source", 1, &batch), MessageSize),
        ] {
            assert_mentions(&error, &[&len, &limit]);
        }
        assert_eq!((spool.contents(), queue.source_mark("source")), (before, None));
    }
    for len in [10, 11, 199, 200] {
        queue.put(sized(len, len)).unwrap();
        queue.put_batch([sized(len, len), sized(len, len)]).unwrap();
    }
    assert_drains(&queue, [10, 11, 199, 200].into_iter().flat_map(|len| [len; 3]));
}

#[test]
fn the_default_limit_is_16_mib() {
    let (_spool, queue) = fresh(defaults());
    assert_fails!(queue.put(sized(0, 16 * MIB + 1)), MessageSize);
    queue.put(sized(1, 16 * MIB)).unwrap();
    assert_drains(&queue, [1]);
}

#[test]
fn a_batch_holds_at_most_2_to_the_20_messages() {
    let (_spool, queue) = fresh(untimed());
    assert_fails!(queue.put_batch(std::iter::repeat_n("", (1 << 20) + 1)), MessageSize);
    assert_fails!(queue.put_batch(std::iter::repeat("")), MessageSize);
    assert_eq!(queue.put_batch(std::iter::repeat_n("", 1 << 20)).unwrap().count(), 1 << 20);
    assert_eq!(queue.clear().unwrap(), 1 << 20);
}

#[test]
fn a_bad_name_is_refused_and_creates_nothing() {
    let spool = Spool::new(untimed());
    for name in ["", "a/b", "../q", "/q", "a\\b", "a\0b", &"n".repeat(201), &"é".repeat(101)] {
        let error = assert_fails!(Queue::open(spool.path().join("new"), name), InvalidOptions);
        assert_mentions(&error, &[&"name"]);
    }
    assert!(spool.files().is_empty());
}

#[test]
fn impossible_options_are_refused_by_name_and_create_nothing() {
    let spool = Spool::new(untimed());
    for (name, options) in [
        ("segment_bytes", untimed().segment_bytes(1023)),
        ("max_message_bytes", untimed().max_message_bytes((1 << 30) + 1)),
        ("min_message_bytes", untimed().min_message_bytes(11).max_message_bytes(10)),
        ("max_disk_bytes", untimed().max_disk_bytes(0)),
        ("max_in_flight", untimed().max_in_flight(0)),
        ("max_age", untimed().max_age(Duration::ZERO)),
        ("sync_every", untimed().sync_every(0)),
        ("sync_interval", untimed().sync_interval(Duration::ZERO)),
    ] {
        let error = assert_fails!(options.open(spool.path().join("new"), "q"), InvalidOptions);
        assert_mentions(&error, &[&name]);
    }
    assert!(spool.files().is_empty());
}

#[test]
fn the_most_extreme_options_work() {
    let largest = defaults()
        .segment_bytes(u64::MAX)
        .max_message_bytes(1 << 30)
        .sync_interval(Duration::MAX)
        .sync_every(u64::MAX)
        .max_in_flight(usize::MAX)
        .max_disk_bytes(u64::MAX)
        .when_full(WhenFull::BlockFor(Duration::MAX))
        .max_age(Duration::MAX);
    let smallest = defaults()
        .segment_bytes(KIB)
        .sync_interval(Duration::from_nanos(1))
        .sync_every(1)
        .max_in_flight(1)
        .max_disk_bytes(16 * KIB);
    for options in [largest, smallest] {
        for durability in [Durability::Flushed, Durability::Synced] {
            let (spool, queue) = filled(options.clone().durability(durability), 15);
            assert_drains(&spool.reopen(queue), 0..15);
            spool.assert_quiet();
        }
    }
}

#[test]
fn a_file_in_place_of_the_directory_is_an_error_that_names_it() {
    let spool = Spool::new(untimed());
    let file = spool.path().join("file");
    fs::write(&file, "mine").unwrap();
    for dir in [file.clone(), file.join("below")] {
        assert_mentions(&assert_fails!(Queue::open(&dir, "q"), Io), &[&file.display()]);
    }
    assert_eq!(fs::read(file).unwrap(), b"mine");
}

#[cfg(unix)]
#[test]
fn a_directory_that_cannot_be_written_is_an_error_that_names_it() {
    use std::os::unix::fs::PermissionsExt;

    let spool = Spool::new(untimed());
    let set_mode = |mode| fs::set_permissions(spool.path(), fs::Permissions::from_mode(mode));
    set_mode(0o500).unwrap();
    let mut cause = "os error";
    if tempfile::tempfile_in(spool.path()).is_ok() {
        cause = "not a regular file";
        // No mode stops root, but a directory in the place of the first file does.
        fs::create_dir(spool.path().join("q.diskq.lock")).unwrap();
    }
    let before = spool.files();
    let error = assert_fails!(spool.try_open(), Io);
    set_mode(0o700).unwrap();
    assert_mentions(&error, &[&spool.path().display(), &cause]);
    assert_eq!(spool.files(), before);
}

#[test]
fn an_error_converts_into_an_io_error_of_a_fitting_kind() {
    let (spool, queue) = fresh(untimed().max_message_bytes(1));
    let kind = |error: Error| io::Error::from(error).kind();
    assert_eq!(kind(queue.put("long").unwrap_err()), io::ErrorKind::InvalidInput);
    assert_eq!(kind(spool.try_open().unwrap_err()), io::ErrorKind::ResourceBusy);
    assert_eq!(kind(Error::Full), io::ErrorKind::StorageFull);
    assert_eq!(io::Error::from(Error::Closed).to_string(), Error::Closed.to_string());
}
