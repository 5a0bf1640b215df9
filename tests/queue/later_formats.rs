//! What a later version has written is refused, and left untouched.

use std::path::Path;

use crate::support::*;

const VERSION_AT: usize = 8;
const METADATA_FLAGS_AT: usize = 52;

/// Sets the top bit of a byte in the segment header or metadata slot at `start`, and mends the
/// checksum.
fn forge_envelope(path: &Path, start: usize, at: usize) {
    edit(path, |bytes| {
        let bytes = &mut bytes[start..];
        bytes[at] |= 0x80;
        let len = u32::from_le_bytes(bytes[12..16].try_into().unwrap()) as usize;
        let checksum = crc32fast::hash(&[&bytes[..16], &bytes[20..20 + len]].concat());
        bytes[16..20].copy_from_slice(&checksum.to_le_bytes());
    });
}

/// Sets an unknown flag in a frame of the first segment, and mends the checksum.
fn forge_frame(spool: &Spool, nth: usize) {
    edit(&spool.segment(0), |bytes| {
        let header = &mut bytes[frame_at(nth)..][..FRAME_HEADER_BYTES];
        header[3] |= 0x80;
        let location = [0, frame_at(nth) as u64].map(u64::to_le_bytes).concat();
        let checksum = crc32fast::hash(&[&location, &header[..28]].concat());
        header[28..].copy_from_slice(&checksum.to_le_bytes());
    });
}

#[track_caller]
fn assert_refused_at_open(spool: &Spool, file: &Path, feature: &str) {
    let before = spool.contents();
    for _ in 0..2 {
        let error = assert_fails!(spool.try_open(), UnsupportedFormat);
        assert_mentions(&error, &[&file.display(), &feature]);
    }
    assert!(spool.contents() == before, "a file has changed");
}

#[test]
fn metadata_of_an_unknown_version_or_flag_is_refused() {
    let wreck = Wreck::new(untimed(), 5, Ending::Closed);
    for slot in [0, 4096] {
        for (at, feature) in [(VERSION_AT, "version 131"), (METADATA_FLAGS_AT, "flags")] {
            let spool = wreck.damaged(|spool| forge_envelope(&spool.metadata(), slot, at));
            assert_refused_at_open(&spool, &spool.metadata(), feature);
        }
    }
}

#[test]
fn a_segment_of_an_unknown_version_is_refused() {
    for ending in Ending::ALL {
        let wreck = Wreck::new(ten_per_segment(), 25, ending);
        for segment in 0..3 {
            let spool =
                wreck.damaged(|spool| forge_envelope(&spool.segment(segment), 0, VERSION_AT));
            assert_refused_at_open(&spool, &spool.segment(segment), "version 131");
            std::fs::remove_file(spool.metadata()).unwrap();
            assert_refused_at_open(&spool, &spool.segment(segment), "version 131");
        }
    }
}

#[test]
fn a_later_header_that_is_longer_does_not_pass_for_damage() {
    for body_bytes in [77_u32, 65_536 - 20] {
        let spool = Wreck::new(untimed(), 5, Ending::Closed).damaged(|spool| {
            edit(&spool.segment(0), |bytes| {
                bytes.resize(70_000, 1);
                bytes[12..16].copy_from_slice(&body_bytes.to_le_bytes());
            });
            forge_envelope(&spool.segment(0), 0, VERSION_AT);
        });
        assert_refused_at_open(&spool, &spool.segment(0), "version 131");
    }
}

#[test]
fn a_frame_with_an_unknown_flag_in_the_tail_is_refused_at_open() {
    let spool = Wreck::new(untimed(), 5, Ending::Killed).damaged(|spool| forge_frame(spool, 3));
    assert_refused_at_open(&spool, &spool.segment(0), "flags");
}

#[test]
fn a_frame_with_an_unknown_flag_stops_the_reader_and_is_not_skipped() {
    let spool = Wreck::new(untimed(), 5, Ending::Closed).damaged(|spool| forge_frame(spool, 3));
    let before = std::fs::read(spool.segment(0)).unwrap();
    let queue = spool.open();
    let batch = queue.get_batch(BatchLimits::new(5)).unwrap();
    assert_eq!(ack_all(batch), [0, 1, 2]);
    assert_fails!(queue.try_get(), UnsupportedFormat);
    assert_fails!(queue.peek(), UnsupportedFormat);
    assert_fails!(queue.read_chan().recv_timeout(PATIENCE).unwrap(), UnsupportedFormat);

    let queue = spool.reopen(queue);
    assert_fails!(queue.try_get(), UnsupportedFormat);
    assert_eq!((queue.depth(), queue.stats().damaged), (2, 0));
    assert_eq!(std::fs::read(spool.segment(0)).unwrap(), before);
    assert!(spool.files_ending("bad").is_empty());
}
