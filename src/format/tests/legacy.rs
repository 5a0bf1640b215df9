//! Formats 1 and 2, from bytes that earlier releases stored.

use super::*;
use crate::format::in_flight::Note;

// A queue of format 1 took "hello", and then "a" and "bc" with a mark. Only "a" was acked.
const HEADER_1: &str = "6469736b71444154010000004c000000df830d37000102030405060708090a0b0c0d0e0f0000000000000000\
    0000000000000000000000000000000000000000000000000000000000000000000000000000000000000000\
    0000000000000000";
const FRAME_1: &str = "f7d1010013000000010000000200000000505c18a3010000576361666de02673036c6f670700000000000000\
    61626301000000";
const CHECKPOINT_1: &str = "6469736b714d455401000000bd00000002db5e060200000000000000000102030405060708090a0b0c0d0e0f\
    0100000000000000000085000000000000000200000000505c18a30100000000000000000000b80000000000\
    000003000000b800000000000000030000000300000000505c18a301000000505c18a3010000000000000000\
    0000000000000000000000000000000000000000000000000000000000000000000000000000000000000000\
    000000000000000000000100036c6f67070000000000000002c00180c0e285e368";

macro_rules! golden {
    ($path:literal) => {
        include_bytes!(concat!("../../../tests/golden/", $path))
    };
}

/// The later checkpoint in a metadata file of two pages.
fn newest(file: &[u8]) -> Metadata {
    let slots = file.chunks(4096).map(|slot| Metadata::decode(slot).unwrap());
    slots.max_by_key(|&(_, generation)| generation).unwrap().0
}

#[test]
fn a_segment_of_format_1_has_the_default_settings() {
    let expected = segment::Header { version: Version::One, ..header(UID, number(0), None) };
    assert_eq!(segment::Header::decode(&hex::decode(HEADER_1).unwrap()), Ok(expected));

    let at = Position { segment: number(0), place: Place { offset: 133, index: 1 } };
    let messages = list(at, &hex::decode(FRAME_1).unwrap(), &Keys::default());
    assert_eq!(messages, Ok(vec![(1, TIME, b"a".to_vec()), (2, TIME, b"bc".to_vec())]));
}

#[test]
fn a_checkpoint_of_format_1_has_one_consumer_and_no_limits() {
    let time = Timestamp::from_millis(TIME);
    let mut write = Summary::empty(number(0), segment::MIN_HEADER_BYTES);
    write.extend(write.end, Place { offset: 184, index: 3 }, time);
    let progress = Progress {
        read: Position { segment: number(0), place: Place { offset: 133, index: 2 } },
        read_time: time,
        pending: vec![Pending { id: Id(0), attempts: 1, ..Pending::default() }],
        pending_time: time,
        ..Progress::default()
    };
    let (marks, consumers, version) = (vec![mark("log", 7)], vec![progress], Version::One);
    let expected =
        Metadata { uid: UID, clean: true, write, marks, consumers, version, ..<_>::default() };
    assert_eq!(Metadata::decode(&hex::decode(CHECKPOINT_1).unwrap()), Ok((expected, 2)));
}

#[test]
fn a_checkpoint_of_format_2_has_its_retries_and_removed_ids() {
    let metadata = newest(golden!("format-2/consumers/q.diskq.meta"));
    assert_eq!((metadata.version, metadata.limits), (Version::Two, None));
    assert_eq!(metadata.settings.consumers, ["a", "é"]);
    let tried = |id, tries, due| {
        let due = Timestamp::from_millis(due);
        Pending { id: Id(id), attempts: tries, failures: tries, due, is_dead: false }
    };
    let [first, second] = &metadata.consumers[..] else { panic!("{metadata:?}") };
    let waiting = |id| tried(id, 2, 7_300_000_000_000 - id);
    assert_eq!(first.pending, [waiting(9), waiting(10), tried(17, 1, 0)]);
    assert_eq!(second.pending, [tried(10, 1, 0)]);
    assert_eq!(second.removed, [Id(13), Id(14), number(1).id(4)]);
}

#[test]
fn a_note_of_format_2_has_its_suspects() {
    let note = Note::decode(golden!("format-2/killed/q.diskq.inflight")).unwrap();
    assert_eq!((note.consumer.as_str(), note.crashes.len()), ("default", 0));
    assert_eq!(Vec::from_iter(note.suspects.ranges()), [(Id(3), Id(4))]);
}

#[test]
fn an_older_checkpoint_loses_nothing_in_format_3() {
    let files: [&[u8]; 3] = [
        golden!("format-1/acks-and-marks/q.diskq.meta"),
        golden!("format-2/consumers/q.diskq.meta"),
        golden!("format-2/encrypted/q.diskq.meta"),
    ];
    for old in files.map(newest) {
        let (new, _) = Metadata::decode(&old.encode(0, 0, &[])).unwrap();
        assert_eq!(Metadata { version: old.version, limits: None, ..new }, old);
    }
}

#[test]
fn no_flipped_bit_and_no_cut_of_an_older_checkpoint_passes() {
    let second = golden!("format-2/consumers/q.diskq.meta");
    let second = &second[..envelope::claimed_len(metadata::MAGIC, second).unwrap()];
    for bytes in [&hex::decode(CHECKPOINT_1).unwrap(), second] {
        assert_no_flip_or_cut_passes(bytes, |b| Metadata::decode(b) != Err(Rejected::Unsound));
    }
}
