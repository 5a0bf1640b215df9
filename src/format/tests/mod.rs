//! The codecs round-trip, reject what is not theirs, and keep the bytes of `docs/format.md`.

use fastrand::Rng;
use quickcheck::{Gen, QuickCheck, Testable};

use super::builder::Builder;
use super::envelope::{self, Version};
use super::frame::{self, Frame, SourceMark};
use super::metadata::{self, MAX_SOURCES, Metadata};
use super::names::{self, FileName};
use super::position::{MAX_INDEX, MAX_OFFSET, Place, Position, SegmentNumber, Timestamp};
use super::progress::{Pending, PendingList, Progress};
use super::segment::{self, MIN_HEADER_BYTES, Summary};
use super::{Feature, Rejected};

mod format_2;

const START: Place = Place { offset: MIN_HEADER_BYTES, index: 0 };

fn header(uid: u128, segment: SegmentNumber, predecessor: Option<Summary>) -> segment::Header {
    segment::Header { uid, segment, predecessor, settings: None, compacted: None }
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
    let mut builder = Builder::new(mark, None, messages.len());
    assert!(messages.iter().all(|message| builder.push(message.as_ref())));
    builder.finish().unwrap().stamp(at, Timestamp::from_millis(TIME)).to_vec()
}

fn decode_frame(at: Position, bytes: &[u8]) -> Result<Frame, Rejected> {
    let header = frame::Header::decode(at.segment, at.place.offset, bytes);
    Frame::decode(header.ok_or(Rejected::Unsound)?, &bytes[frame::HEADER_BYTES..])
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

fn random_metadata(seed: u64) -> Metadata {
    let rng = &mut Rng::with_seed(seed);
    let mut pending = Vec::<Pending>::new();
    for _ in 0..rng.usize(..60) {
        let mut next = pending.last().copied().unwrap_or_default();
        next.id.0 += [1, 1, 7, 1 << 24][rng.usize(..4)];
        next.offset = [next.offset, next.offset, rng.u64(..=MAX_OFFSET)][rng.usize(..3)];
        next.time = [next.time, Timestamp::from_millis(rng.u64(..))][rng.usize(..2)];
        next.attempts = [next.attempts.max(1), 1, rng.u32(1..)][rng.usize(..3)];
        pending.push(next);
    }
    let progress = Progress {
        read: Position { segment: number(100), place: Place { offset: 1 << 20, index: 0 } },
        read_time: Timestamp::from_millis(rng.u64(..)),
        sealed_unread: rng.u64(..=2 << 24),
        removed: Vec::new(),
        pending: pending.into_iter().collect(),
    };
    Metadata {
        uid: rng.u128(..),
        clean: rng.bool(),
        write: summary(102, &[(rng.u64(32..9999), rng.u32(..99))]),
        sealed: rng.bool().then(|| summary(101, &[(40, 1), (50, 3)])),
        marks: (0..rng.usize(..4)).map(|nth| mark(&"é".repeat(nth + 1), rng.u64(..))).collect(),
        consumers: vec![progress],
        ..Metadata::default()
    }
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
        let mut entries = Vec::new();
        frame.list_plain(&bytes, frame::HEADER_BYTES..bytes.len(), &mut entries);
        assert_eq!((entries.len(), frame.header.time.millis()), (messages.len(), TIME));
        for ((index, message), entry) in (place.index..).zip(&messages).zip(entries) {
            let payload = &bytes[entry.payload.start as usize..entry.payload.end as usize];
            assert_eq!((entry.id, payload), (at.segment.id(index), &message[..]));
        }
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
        assert_eq!(header.encode().len() as u64, MIN_HEADER_BYTES);
        assert_eq!(segment::Header::decode(&header.encode()), Ok(header));
    }
    check(property as fn(_, _, _));
}

#[test]
fn metadata_round_trips_and_knows_its_length() {
    fn property(seed: u64, generation: u64) {
        let metadata = random_metadata(seed);
        let bytes = metadata.encode(generation);
        assert_eq!(bytes.len(), metadata.bytes_before_lists() + metadata.list_bytes());
        assert_eq!(Metadata::decode(&bytes), Ok((metadata, generation)));
    }
    check(property as fn(_, _));
}

#[test]
fn abridged_metadata_keeps_all_that_fits_and_reads_again_from_the_rest() {
    fn property(seed: u64, room: u8) {
        let (metadata, room) = (random_metadata(seed), usize::from(room));
        let abridged = |room| {
            let mut short = metadata.clone();
            short.abridge(room, &[]);
            short
        };
        let short = abridged(room);
        assert!(short.list_bytes() <= room);
        assert_eq!(abridged(short.list_bytes()), short);
        let (all, short) = (&metadata.consumers[0], &short.consumers[0]);
        let next = all.pending.iter().nth(short.pending.iter().count());
        assert_eq!(short.read, next.map_or(all.read, |next| next.position()));
        assert!(short.pending.iter().zip(all.pending.iter()).all(|(a, b)| a.id == b.id));
    }
    check(property as fn(_, _));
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
    let bytes = random_metadata(1).encode(1);
    assert_no_flip_or_cut_passes(&bytes, |b| Metadata::decode(b) != Err(Rejected::Unsound));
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
    assert_eq!(verdict(&[(2, 17)], b""), Some(Rejected::Unknown(Feature::Flags(17))));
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

#[test]
fn a_pending_offset_counts_from_zero_in_each_segment() {
    let pending = |id, offset, attempts| Pending { id, offset, attempts, ..Pending::default() };
    let (first, second) = (number(0), number(1));
    let pending = PendingList::from_iter([
        pending(first.id(1), 50, 1),
        pending(first.id(2), 50, 3),
        pending(first.id(4), 60, 3),
        pending(second.id(4), 40, 3),
    ]);
    let bytes =
        Metadata { consumers: vec![Progress { pending, ..<_>::default() }], ..<_>::default() }
            .encode(0);
    assert_eq!(hex::encode(&bytes[Metadata::fixed_bytes(None)..]), "06640005030a1400828080205000");
}

#[test]
fn metadata_that_contradicts_itself_is_unsound() {
    let forgeries: [fn(&mut Metadata); 11] = [
        |m| m.consumers[0].read.segment = number(103),
        |m| {
            (m.consumers[0].read, m.consumers[0].sealed_unread) =
                (Position { place: Place::UNBOUNDED, ..m.write.end_position() }, 0)
        },
        |m| m.consumers[0].read.place.index = MAX_INDEX + 1,
        |m| {
            m.consumers[0].pending =
                PendingList::from_iter([Pending { id: m.consumers[0].read.id(), ..<_>::default() }])
        },
        |m| {
            // Only format 2 stores a list without decoding it first.
            m.settings = Some(<_>::default());
            m.consumers[0].pending =
                PendingList::from_iter([Pending { offset: MAX_OFFSET + 1, ..Pending::default() }])
        },
        |m| m.write = Summary { unbroken: START, ..summary(102, &[(40, 1)]) },
        |m| m.write.messages += 1,
        |m| m.sealed = Some(summary(102, &[])),
        |m| m.sealed = Some(Summary { unbroken: Place::default(), ..summary(101, &[]) }),
        |m| m.consumers[0].sealed_unread = (2 << 24) + 1,
        |m| m.marks = vec![mark("s", 0); MAX_SOURCES + 1],
    ];
    for (nth, forge) in forgeries.into_iter().enumerate() {
        let mut metadata = random_metadata(1);
        forge(&mut metadata);
        assert_eq!(Metadata::decode(&metadata.encode(0)), Err(Rejected::Unsound), "forgery {nth}");
    }
    let header = header(1, number(2), Some(summary(2, &[])));
    assert_eq!(segment::Header::decode(&header.encode()), Err(Rejected::Unsound));
}

#[test]
fn a_later_version_or_flag_is_unknown_and_not_unsound() {
    let mut bytes = random_metadata(1).encode(0);
    let mut body = bytes[envelope::PREFIX_BYTES..].to_vec();
    body[24] = 2;
    let flagged = envelope::wrap(metadata::MAGIC, Version::One, &body);
    assert_eq!(Metadata::decode(&flagged), Err(Rejected::Unknown(Feature::Flags(2))));

    bytes[8] = 3;
    let checksum = crc32fast::hash(&[&bytes[..16], &bytes[20..]].concat());
    bytes[16..20].copy_from_slice(&checksum.to_le_bytes());
    assert_eq!(Metadata::decode(&bytes), Err(Rejected::Unknown(Feature::Version(3))));
}

/// The hex at the start of each line of the page's `text` blocks, a block at a time.
fn documented_bytes() -> Vec<String> {
    let blocks = include_str!("../../../docs/format.md").split("```text\n").skip(1);
    let hex_of = |line: &str| line.split("  ").next().unwrap().replace(' ', "");
    blocks.map(|block| block.lines().take_while(|&l| l != "```").map(hex_of).collect()).collect()
}

#[test]
fn the_worked_example_is_what_is_written() {
    let (uid, segment) = (0x0F0E_0D0C_0B0A_0908_0706_0504_0302_0100, number(0));
    let write = summary(0, &[(37, 1), (51, 2)]);
    let second = Position { segment, place: Place { offset: 133, index: 1 } };
    let time = write.last_time;
    let progress = Progress {
        read: Position { segment, place: Place { index: 2, ..second.place } },
        read_time: time,
        pending: PendingList::from_iter([Pending {
            id: segment.id(0),
            offset: 96,
            time,
            attempts: 1,
            ..<_>::default()
        }]),
        ..Progress::default()
    };
    let (marks, consumers) = (vec![mark("log", 7)], vec![progress]);
    let metadata = Metadata { uid, clean: true, write, marks, consumers, ..Metadata::default() };
    let written = [
        header(uid, segment, None).encode(),
        encode_frame(Position { segment, place: START }, None, &["hello"]),
        encode_frame(second, Some(mark("log", 7)), &["a", "bc"]),
        metadata.encode(2),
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
