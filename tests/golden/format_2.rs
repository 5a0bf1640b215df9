//! The golden queues of format 2. A build that lacks the Cargo feature for one must refuse it.

use diskq::{Queue, Recovery, Seek};

use crate::flushed::flushed;
#[cfg(feature = "encryption")]
use crate::with_keys;
use crate::{assert_has_two_suspects, assert_opens_whole, copy_of};

#[test]
fn consumers_keep_their_retained_removed_and_scheduled_messages() {
    assert_eq!(assert_opens_whole("format-2/consumers", flushed()), Recovery::default());
}

#[test]
fn a_killed_queue_opens_whole_and_knows_what_was_in_flight() {
    let found = assert_opens_whole("format-2/killed", flushed());
    assert_eq!((found.rotated, found.salvaged, found.metadata_rebuilt), (true, 8, false));

    let dir = copy_of("format-2/killed");
    let (queue, dead) = (Queue::open(&dir, "q").unwrap(), Queue::open(&dir, "dead").unwrap());
    assert_has_two_suspects(&queue, &dead);
}

#[test]
fn more_records_than_the_metadata_holds_in_format_3_are_kept() {
    let found = assert_opens_whole("format-2/killed-with-many-records", flushed());
    assert_eq!((found.rotated, found.salvaged, found.metadata_rebuilt), (true, 8, false));
}

#[test]
fn a_message_that_has_killed_its_owners_becomes_a_dead_letter() {
    assert!(assert_opens_whole("format-2/killed-four-times", flushed()).rotated);

    let dir = copy_of("format-2/killed-four-times");
    let (queue, dead) = (Queue::open(&dir, "q").unwrap(), Queue::open(&dir, "dead").unwrap());
    queue.consumer("default").unwrap().dead_letters(&dead, 3).unwrap();
    assert_eq!(queue.get().unwrap().id(), 3);
    queue.close().unwrap();
    assert_eq!((dead.depth(), dead.get().unwrap().to_vec()), (1, vec![1]));
}

#[test]
fn a_compacted_queue_opens_whole_and_knows_of_its_gaps() {
    assert_eq!(assert_opens_whole("format-2/compacted", flushed()), Recovery::default());

    let dir = copy_of("format-2/compacted");
    let consumer = Queue::open(&dir, "q").unwrap().consumer("default").unwrap();
    assert!(consumer.seek(Seek::Oldest).unwrap().has_gap);
}

#[cfg(feature = "compression")]
#[test]
fn a_compressed_queue_opens_whole() {
    assert_eq!(assert_opens_whole("format-2/compressed", flushed()), Recovery::default());
}

#[cfg(feature = "encryption")]
#[test]
fn a_queue_with_two_keys_opens_whole() {
    assert_eq!(assert_opens_whole("format-2/encrypted", with_keys()), Recovery::default());
}

#[cfg(all(feature = "compression", feature = "encryption"))]
#[test]
fn a_compressed_and_encrypted_queue_opens_whole() {
    let found = assert_opens_whole("format-2/compressed-and-encrypted", with_keys());
    assert_eq!(found, Recovery::default());
}

/// Asserts that `open` names the feature and changes no file, with the metadata and without it.
#[cfg(not(all(feature = "compression", feature = "encryption")))]
fn assert_needs_feature(name: &str, feature: &str) {
    use std::collections::BTreeMap;
    use std::fs;

    let dir = copy_of(name);
    let contents = || -> BTreeMap<_, _> {
        let paths = fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
    };
    let assert_refused = || {
        let (before, error) = (contents(), Queue::open(&dir, "q").unwrap_err());
        assert!(matches!(error, diskq::Error::UnsupportedFormat { .. }), "{error}");
        assert!(error.to_string().contains(&format!("Cargo feature {feature:?}")), "{error}");
        assert!(contents() == before, "the files have changed");
    };
    assert_refused();
    fs::remove_file(dir.path().join("q.diskq.meta")).unwrap();
    assert_refused();
}

#[cfg(not(feature = "compression"))]
#[test]
fn a_build_without_compression_refuses_a_compressed_queue() {
    assert_needs_feature("format-2/compressed", "compression");
}

#[cfg(not(feature = "encryption"))]
#[test]
fn a_build_without_encryption_refuses_an_encrypted_queue() {
    assert_needs_feature("format-2/encrypted", "encryption");
}
