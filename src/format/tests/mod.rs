//! The codecs round-trip, reject what is not theirs, and keep the bytes of `worked-example.md`.

use std::time::Duration;

use fastrand::Rng;
use quickcheck::{Gen, QuickCheck, Testable};

use super::builder::Builder;
use super::encryption::{KeyId, Keys};
use super::envelope::{self, Version};
use super::frame::{self, Frame, SourceMark};
use super::metadata::{self, Metadata};
use super::names::{self, FileName};
use super::position::{Id, MAX_INDEX, Place, Position, SegmentNumber, Timestamp};
use super::records::{Pending, Progress};
use super::segment::{self, Compacted, Summary};
use super::settings::Settings;
use super::{Feature, Rejected};

mod checkpoints;
mod legacy;
mod packed;

/// Where the first frame starts under the default settings.
const START: Place = Place { offset: 123, index: 0 };
const UID: u128 = 0x0F0E_0D0C_0B0A_0908_0706_0504_0302_0100;

fn header(uid: u128, segment: SegmentNumber, predecessor: Option<Summary>) -> segment::Header {
    let (settings, version) = (Settings::default(), Version::Three);
    segment::Header { uid, segment, predecessor, settings, compacted: None, version }
}

fn settings() -> Settings {
    let consumers = vec!["a".into(), "b".repeat(64)];
    Settings { consumers, retain_acked: Duration::from_millis(1500), key: KeyId::new(9) }
}

fn check(property: impl Testable) {
    QuickCheck::new().rng(Gen::from_size_and_seed(40, 1)).tests(300).quickcheck(property);
}

fn number(number: u64) -> SegmentNumber {
    SegmentNumber::new(number).unwrap()
}

fn mark(source: &str, mark: u64) -> SourceMark {
    SourceMark { source: source.to_owned(), mark }
}

const TIME: u64 = 1_800_000_000_000;

fn encode_frame(at: Position, mark: Option<SourceMark>, messages: &[impl AsRef<[u8]>]) -> Vec<u8> {
    encode_frame_after(false, at, mark, messages)
}

fn encode_frame_after(
    follows_sync: bool,
    at: Position,
    mark: Option<SourceMark>,
    messages: &[impl AsRef<[u8]>],
) -> Vec<u8> {
    let mut builder = Builder::new(mark, None, messages.len());
    assert!(messages.iter().all(|message| builder.push(message.as_ref())));
    let mut frame = builder.finish().unwrap();
    frame.set_follows_sync(follows_sync);
    frame.stamp(at, Timestamp::from_millis(TIME)).to_vec()
}

fn decode_frame(at: Position, bytes: &[u8]) -> Result<Frame, Rejected> {
    let header = frame::Header::decode(at.segment, at.place.offset, bytes);
    Frame::decode(header.ok_or(Rejected::Unsound)?, &bytes[frame::HEADER_BYTES..])
}

/// The index, time and payload of each message in a frame.
fn list(at: Position, bytes: &[u8], keys: &Keys) -> Result<Vec<(u32, u64, Vec<u8>)>, Rejected> {
    let (frame, body) = (decode_frame(at, bytes)?, frame::HEADER_BYTES..bytes.len());
    let (mut bytes, mut unpacked, mut entries) = (bytes.to_vec(), Vec::new(), Vec::new());
    frame.list(&mut bytes, body, keys, &mut unpacked, &mut entries)?;
    let buffer = if frame.header.is_compressed() { unpacked } else { bytes };
    let describe = |entry: frame::Entry| {
        assert_eq!((entry.id.segment(), entry.frame_offset), (at.segment, at.place.offset));
        let payload = &buffer[entry.payload.start as usize..entry.payload.end as usize];
        (entry.id.index(), entry.time.millis(), payload.to_vec())
    };
    Ok(entries.into_iter().map(describe).collect())
}

/// A frame with one field or its body replaced, and checksums that pass.
fn forged_frame(at: Position, fields: &[(usize, u32)], body: &[u8]) -> Vec<u8> {
    let mut bytes = encode_frame(at, None, &[body]);
    for &(offset, value) in fields {
        let width = if offset == 2 { 2 } else { 4 };
        bytes[offset..offset + width].copy_from_slice(&value.to_le_bytes()[..width]);
    }
    let checksum = frame::header_checksum(at.segment, at.place.offset, &bytes);
    bytes[28..32].copy_from_slice(&checksum.to_le_bytes());
    bytes
}

/// Of a segment with frames of these lengths and counts.
fn summary(segment: u64, frames: &[(u64, u32)]) -> Summary {
    let mut summary = Summary::empty(number(segment), START.offset);
    for &(len, count) in frames {
        let start = summary.end;
        let end = Place { offset: start.offset + len, index: start.index + count };
        summary.extend(start, end, Timestamp::from_millis(TIME));
    }
    summary
}

fn assert_no_flip_or_cut_passes(bytes: &[u8], passes: impl Fn(&[u8]) -> bool) {
    assert!(passes(bytes));
    for bit in 0..8 * bytes.len() {
        let mut flipped = bytes.to_vec();
        flipped[bit / 8] ^= 1 << (bit % 8);
        assert!(!passes(&flipped) && !passes(&bytes[..bit / 8]), "bit {bit}");
    }
}

const HERE: Position = Position { segment: SegmentNumber::LAST, place: START };

#[test]
fn frames_round_trip() {
    fn property(messages: Vec<Vec<u8>>, source: Option<(String, u64)>, place: (u32, u16)) {
        let place = Place { offset: place.0.into(), index: place.1.into() };
        let (at, source) = (Position { place, ..HERE }, source.map(|(s, n)| mark(&s, n)));
        let bytes = encode_frame(at, source.clone(), &messages);
        let frame = decode_frame(at, &bytes).unwrap();
        assert_eq!((&frame.mark, frame.header.start), (&source, place));
        assert_eq!(frame.header.end.offset, place.offset + bytes.len() as u64);
        let expected = (place.index..).zip(messages).map(|(index, bytes)| (index, TIME, bytes));
        assert_eq!(list(at, &bytes, &Keys::default()), Ok(expected.collect()));
    }
    check(property as fn(_, _, _));
}

#[test]
fn segment_headers_round_trip() {
    fn property(uid: u128, segment: u32, frames: Option<Vec<(u16, u8)>>) {
        let widen = |frames: Vec<_>| {
            Vec::from_iter(frames.into_iter().map(|(len, n)| (u64::from(len), u32::from(n))))
        };
        let predecessor = frames.map(|frames| summary(segment.into(), &widen(frames)));
        let header = header(uid, number(segment.into()).next(), predecessor);
        assert_eq!(header.encode().len() as u64, START.offset);
        assert_eq!(segment::Header::decode(&header.encode()), Ok(header));
    }
    check(property as fn(_, _, _));
}

#[test]
fn headers_with_settings_round_trip_and_know_their_length() {
    let plain = segment::Header { settings: settings(), ..header(1, number(2), None) };
    assert_eq!(plain.encode().len() as u64, segment::Header::len_with(&settings()));
    let compacted =
        Compacted { summary: summary(2, &[(99, 3)]), original_bytes: 5, is_compressed: true };
    for header in [segment::Header { compacted: Some(compacted), ..plain.clone() }, plain] {
        assert_eq!(segment::Header::decode(&header.encode()), Ok(header));
    }
}

#[test]
fn a_header_cannot_describe_itself_as_its_predecessor() {
    let header = header(1, number(2), Some(summary(2, &[])));
    assert_eq!(segment::Header::decode(&header.encode()), Err(Rejected::Unsound));
}

#[test]
fn a_gap_counts_as_messages_only_before_a_frame_that_follows_a_sync() {
    let at = Position { place: Place { offset: 500, index: 3 }, ..HERE };
    for (follows_sync, messages) in [(false, 1), (true, 4)] {
        let frame = decode_frame(at, &encode_frame_after(follows_sync, at, None, &["a"])).unwrap();
        let mut summary = Summary::empty(at.segment, START.offset);
        summary.extend_to(&frame);
        let unbroken = if follows_sync { frame.header.end } else { START };
        assert_eq!((summary.messages, summary.unbroken), (messages, unbroken));
    }
}

#[test]
fn file_names_round_trip_and_lookalikes_are_not_ours() {
    let numbers = [0, 999_999, 1_000_000, SegmentNumber::LAST.get() - 1].map(number);
    let files = numbers.map(FileName::Segment).into_iter().chain(numbers.map(FileName::Bad));
    for file in
        files.chain([FileName::Metadata, FileName::Lock, FileName::Compacting, FileName::InFlight])
    {
        for queue in ["q", "q.a", "a:b%c", "q.diskq.meta", "é"] {
            assert_eq!(FileName::parse(&file.render(queue)), Some((queue, file)));
        }
    }
    let last = format!("{}.dat", SegmentNumber::LAST);
    for suffix in ["1.dat", "0000001.dat", "+00001.dat", "000001.dat.tmp", "meta.bak", "x", &last] {
        assert_eq!(FileName::parse(&format!("q.diskq.{suffix}")), None);
    }
    assert_eq!(FileName::parse(".diskq.meta"), None);
}

#[test]
fn no_flipped_bit_and_no_cut_passes() {
    let bytes = encode_frame(HERE, Some(mark("s", 1)), &["ab", "", "c"]);
    assert_no_flip_or_cut_passes(&bytes, |bytes| decode_frame(HERE, bytes).is_ok());
    let bytes = header(1, number(2), None).encode();
    assert_no_flip_or_cut_passes(&bytes, |b| segment::Header::decode(b) != Err(Rejected::Unsound));
}

#[test]
fn a_frame_is_one_only_where_it_was_written() {
    let bytes = encode_frame(HERE, None, &["a"]);
    assert!(frame::Header::decode(HERE.segment, START.offset + 1, &bytes).is_none());
    assert!(frame::Header::decode(number(7), START.offset, &bytes).is_none());
}

#[test]
fn a_frame_with_impossible_fields_is_unsound_though_its_checksums_pass() {
    let (len, index, count) = (4, 8, 12);
    let is_header = |fields: &[(usize, u32)]| {
        frame::Header::decode(HERE.segment, START.offset, &forged_frame(HERE, fields, b""))
            .is_some()
    };
    assert!(is_header(&[(len, 1 << 30), (index, MAX_INDEX - (1 << 20)), (count, 1 << 20)]));
    assert!(!is_header(&[(len, (1 << 30) + 1)]));
    assert!(!is_header(&[(count, (1 << 20) + 1)]));
    assert!(!is_header(&[(index, MAX_INDEX - 1), (count, 2)]));

    let verdict =
        |fields: &[_], body: &[u8]| decode_frame(HERE, &forged_frame(HERE, fields, body)).err();
    assert_eq!(verdict(&[(count, 2)], b"a\x01\0\0\0"), None);
    assert_eq!(verdict(&[(count, 2)], b"a\x02\0\0\0"), Some(Rejected::Unsound));
    assert_eq!(verdict(&[(count, 2)], b"\0\0\0"), Some(Rejected::Unsound));
    assert_eq!(verdict(&[(2, 1)], b"\x09a mark?"), Some(Rejected::Unsound));
    assert_eq!(verdict(&[(2, 33)], b""), Some(Rejected::Unknown(Feature::Flags(33))));
}

#[test]
fn a_builder_stops_at_the_limits_of_a_frame() {
    let mut builder = Builder::new(None, None, 0);
    assert!((0..frame::MAX_MESSAGES).all(|_| builder.push(b"")));
    assert!(!builder.push(b""));
    let mut builder = Builder::new(Some(mark("s", 1)), None, 0);
    assert!(builder.push(b"abc") && builder.push(b""));
    let room = frame::MAX_BODY_BYTES - (10 + 3 + 2 * 4);
    assert!(builder.has_room_for(room) && !builder.has_room_for(room + 1));
}

#[test]
fn names_that_windows_would_misread_are_known() {
    for name in
        ["c:x", "orders:billing", "aux", "AUX.old", "nul ", "com1", "LPT²", "q?", "a\tb", "a|b"]
    {
        assert!(names::windows_objection(name).is_some(), "{name:?}");
    }
    for name in ["q", "auxiliary", "com10", "x.aux", "trailing.", "é #1"] {
        assert_eq!(names::windows_objection(name), None);
    }
}

#[test]
fn the_last_segment_has_the_last_ids() {
    assert_eq!(SegmentNumber::LAST.id(MAX_INDEX).0, u64::MAX);
    assert_eq!(SegmentNumber::LAST.get(), (1 << 40) - 1);
}

/// The hex at the start of each line of the page's `text` blocks, a block at a time.
fn documented_bytes() -> Vec<String> {
    let blocks = include_str!("worked-example.md").split("```text\n").skip(1);
    let hex_of = |line: &str| line.split("  ").next().unwrap().replace(' ', "");
    blocks.map(|block| block.lines().take_while(|&l| l != "```").map(hex_of).collect()).collect()
}

#[test]
fn the_worked_example_is_what_is_written() {
    let (segment, write) = (number(0), summary(0, &[(37, 1), (51, 2)]));
    let second = Position { segment, place: Place { offset: 160, index: 1 } };
    let (time, due) = (write.last_time, Timestamp::from_millis(TIME + 60_000));
    let progress = Progress {
        read: Position { segment, place: Place { index: 2, ..second.place } },
        read_time: time,
        pending: vec![Pending { id: Id(0), attempts: 1, failures: 1, due, is_dead: false }],
        pending_time: time,
        ..Progress::default()
    };
    let (marks, consumers) = (vec![mark("log", 7)], vec![progress]);
    let metadata =
        Metadata { uid: UID, clean: true, write, marks, consumers, time, ..<_>::default() };
    let head_bytes = Metadata::fixed_bytes(&metadata.settings) + SourceMark::encoded_len("log") + 4;
    let written = [
        header(UID, segment, None).encode(),
        encode_frame_after(true, Position { segment, place: START }, None, &["hello"]),
        encode_frame_after(true, second, Some(mark("log", 7)), &["a", "bc"]),
        metadata.encode(2, head_bytes, &[]),
    ];
    assert_eq!(documented_bytes(), written.map(hex::encode));
}

#[test]
fn a_frame_without_messages_leaves_the_times_of_its_segment() {
    let (mut summary, time) =
        (Summary::empty(number(1), START.offset), Timestamp::from_millis(TIME));
    let end = Place { offset: 200, index: 1 };
    summary.extend(START, end, time);
    summary.extend(end, Place { offset: 300, ..end }, Timestamp::from_millis(TIME + 1));
    assert_eq!((summary.first_time, summary.last_time, summary.end.offset), (time, time, 300));
}
