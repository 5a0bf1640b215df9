//! Queue names that Windows would take for a drive, a stream or a device.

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
