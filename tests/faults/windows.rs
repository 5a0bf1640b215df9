//! What is particular to Windows: names that it would take for a drive, a stream or a device, and
//! files that have no identity.

use std::fs;

use crate::support::*;

#[test]
fn an_unsafe_name_is_refused_before_any_file_is_created() {
    let spool = Spool::new(untimed());
    let characters = ["c:x", "orders:billing", "q?", "a*", "a|b", "<a>", "\"a\"", "tab\t"];
    let devices = ["aux", "NUL", "con.events", "prn ", "Com1", "lpt9.x", "conout$"];
    for name in characters.into_iter().chain(devices) {
        let error = assert_fails!(Queue::open(spool.path().join("new"), name), InvalidOptions);
        assert_mentions(&error, &[&format!("{name:?}"), &"Windows"]);
    }
    assert!(spool.files().is_empty(), "{:?}", spool.files());
}

#[test]
fn a_name_that_only_resembles_a_device_works() {
    let spool = Spool::new(untimed());
    for name in ["auxiliary", "com10", "events.con", "topic;channel"] {
        assert_drains(&Queue::open(spool.path(), name).unwrap(), []);
    }
}

#[test]
fn the_lock_file_of_an_open_queue_stays_until_the_queue_is_deleted() {
    let (spool, queue) = filled(untimed(), 1);
    assert!(fs::remove_file(spool.lock()).is_err());
    assert!(fs::rename(spool.lock(), spool.path().join("elsewhere")).is_err());
    assert_fails!(Queue::open(spool.path(), "q"), Locked);
    queue.delete().unwrap();
    assert!(spool.files().is_empty(), "{:?}", spool.files());
}

#[test]
fn a_missing_active_segment_fails_the_next_synced_put() {
    let (spool, queue) = filled(ten_per_segment().durability(Durability::Synced), 15);
    // Not removed, since older systems keep the name of a deleted file until it is closed.
    fs::rename(spool.segment(1), spool.path().join("elsewhere")).unwrap();
    assert_mentions(&assert_fails!(queue.put(message(15)), SyncFailed), &[&"deleted"]);
}
