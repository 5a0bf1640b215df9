//! The golden queues of format 1.

use diskq::Recovery;

use crate::assert_opens_whole;
use crate::flushed::flushed;

#[test]
fn a_closed_queue_opens_whole() {
    assert_eq!(assert_opens_whole("format-1/closed", flushed()), Recovery::default());
}

#[test]
fn a_killed_queue_opens_whole() {
    let found = assert_opens_whole("format-1/killed", flushed());
    assert_eq!((found.rotated, found.salvaged, found.metadata_rebuilt), (true, 16, false));
}

#[test]
fn acks_out_of_order_and_source_marks_are_kept() {
    assert_eq!(assert_opens_whole("format-1/acks-and-marks", flushed()), Recovery::default());
}

#[test]
fn more_records_than_the_metadata_holds_in_format_3_are_kept() {
    assert_eq!(assert_opens_whole("format-1/many-unacked", flushed()), Recovery::default());
}
