//! Checkpoints and their records.

use super::*;
use crate::config::WhenFull;
use crate::format::metadata::{Horizon, MAX_SOURCES};
use crate::format::records::{MAX_REMOVED, RECORD_BYTES};
use crate::format::settings::{Limits, MAX_CONSUMERS};

const HEAD_BYTES: usize = 1000;
const MAX_COUNT: u32 = (1 << 20) - 1;

fn random_progress(rng: &mut Rng) -> Progress {
    let (mut pending, mut id) = (Vec::new(), 0);
    for _ in 0..rng.usize(1..60) {
        id += [1, 1, 7, 1 << 24][rng.usize(..4)];
        pending.push(Pending {
            id: Id(id),
            attempts: rng.u32(..=MAX_COUNT),
            failures: rng.u32(..=MAX_COUNT),
            due: Timestamp::from_millis([0, TIME + rng.u64(..9999), u64::MAX][rng.usize(..3)]),
            is_dead: rng.bool(),
        });
    }
    Progress {
        read: Position { segment: number(100), place: Place { offset: 1 << 20, index: 0 } },
        read_time: Timestamp::from_millis(rng.u64(..TIME)),
        sealed_unread: rng.u64(..=2 << 24),
        removed: (0..rng.u32(..4)).map(|index| number(101).id(index)).collect(),
        pending,
        pending_time: Timestamp::from_millis(rng.u64(..TIME)),
    }
}

fn random_metadata(seed: u64) -> Metadata {
    let rng = &mut Rng::with_seed(seed);
    let block_for = WhenFull::BlockFor(Duration::from_millis(rng.u64(..)));
    let limits = Limits {
        compaction: true,
        compression: false,
        max_disk_bytes: rng.bool().then(|| rng.u64(1..)),
        min_free_bytes: rng.u64(..),
        when_full: [WhenFull::Block, block_for, WhenFull::Reject, WhenFull::DropOldest]
            [rng.usize(..4)],
        segment_bytes: rng.u64(..),
        max_message_bytes: rng.u64(..),
    };
    Metadata {
        uid: rng.u128(..),
        clean: rng.bool(),
        write: summary(102, &[(rng.u64(32..9999), rng.u32(..99))]),
        sealed: rng.bool().then(|| summary(101, &[(40, 1), (50, 3)])),
        marks: (0..rng.usize(..4)).map(|nth| mark(&"é".repeat(nth + 1), rng.u64(..))).collect(),
        settings: settings(),
        limits: Some(limits),
        floor: Id(1),
        horizon: Horizon { id: Id(rng.u64(..)), time: Timestamp::from_millis(TIME) },
        consumers: vec![random_progress(rng), random_progress(rng)],
        time: Timestamp::from_millis(rng.u64(..TIME)),
        version: Version::Three,
    }
}

fn encode(metadata: &Metadata) -> Vec<u8> {
    metadata.encode(0, HEAD_BYTES, &[])
}

fn round_trip(metadata: &Metadata) -> Result<Metadata, Rejected> {
    Metadata::decode(&encode(metadata)).map(|(metadata, _)| metadata)
}

/// Decodes a checkpoint whose body is changed, with a checksum that passes.
fn decode_forged(change: impl FnOnce(&mut Vec<u8>)) -> Result<(Metadata, u64), Rejected> {
    let mut body = encode(&random_metadata(1)).split_off(envelope::PREFIX_BYTES);
    change(&mut body);
    Metadata::decode(&envelope::wrap(metadata::MAGIC, &body))
}

#[test]
fn metadata_round_trips_and_knows_its_length() {
    fn property(seed: u64, generation: u64) {
        let metadata = random_metadata(seed);
        let records = metadata.consumers.iter().map(|it| it.pending.len() + it.removed.len());
        let record_bytes = records.sum::<usize>() * RECORD_BYTES;
        let marks = metadata.marks.iter().map(|mark| SourceMark::encoded_len(&mark.source));
        let unpadded = Metadata::fixed_bytes(&metadata.settings) + marks.sum::<usize>();
        for head_bytes in [unpadded, HEAD_BYTES] {
            let bytes = metadata.encode(generation, head_bytes, &[]);
            assert_eq!(bytes.len(), head_bytes + record_bytes);
            assert_eq!(Metadata::decode(&bytes), Ok((metadata.clone(), generation)));
        }
    }
    check(property as fn(_, _));
}

#[test]
fn the_previous_records_change_only_the_order() {
    fn property(seed: u64, previous_seed: u64) {
        let (metadata, previous) = (random_metadata(seed), encode(&random_metadata(previous_seed)));
        let bytes = metadata.encode(0, HEAD_BYTES, &previous[HEAD_BYTES..]);
        assert_eq!(Metadata::decode(&bytes), Ok((metadata, 0)));
    }
    check(property as fn(_, _));
}

#[test]
fn an_ack_moves_at_most_one_other_record() {
    fn property(seed: u64) {
        let mut metadata = random_metadata(seed);
        let before = encode(&metadata).split_off(HEAD_BYTES);
        metadata.consumers[0].pending.remove(0);
        let after = metadata.encode(0, HEAD_BYTES, &before).split_off(HEAD_BYTES);
        assert_eq!(after[RECORD_BYTES..], before[RECORD_BYTES..after.len()]);
    }
    check(property as fn(_));
}

#[test]
fn every_consumer_keeps_its_own_records() {
    let (mut metadata, rng) = (random_metadata(1), &mut Rng::with_seed(2));
    metadata.settings.consumers = (0..MAX_CONSUMERS).map(|nth| format!("{nth:02}")).collect();
    metadata.consumers = (0..MAX_CONSUMERS).map(|_| random_progress(rng)).collect();
    assert_eq!(round_trip(&metadata), Ok(metadata));
}

#[test]
fn counts_that_are_too_large_for_a_record_stop_at_its_limit() {
    let mut metadata = random_metadata(1);
    for (attempts, failures) in [(MAX_COUNT + 1, 2), (2, u32::MAX)] {
        let pending = &mut metadata.consumers[0].pending[0];
        (pending.attempts, pending.failures) = (attempts, failures);
        let read = round_trip(&metadata).unwrap().consumers[0].pending[0];
        assert_eq!(
            (read.attempts, read.failures),
            (attempts.min(MAX_COUNT), failures.min(MAX_COUNT))
        );
    }
}

#[test]
fn no_flipped_bit_and_no_cut_passes() {
    let bytes = random_metadata(1).encode(1, 0, &[]);
    assert_no_flip_or_cut_passes(&bytes, |b| Metadata::decode(b) != Err(Rejected::Unsound));
}

#[test]
fn metadata_that_contradicts_itself_is_unsound() {
    let forgeries: [fn(&mut Metadata); 16] = [
        |m| m.consumers[0].read.segment = number(103),
        |m| {
            let read = Position { place: Place::UNBOUNDED, ..m.write.end_position() };
            m.consumers[0] = Progress { read, ..Progress::default() };
        },
        |m| m.consumers[0].read.place.index = MAX_INDEX + 1,
        |m| m.consumers[0].pending[0].id = m.consumers[0].read.id(),
        |m| m.consumers[0].pending = vec![m.consumers[0].pending[0]; 2],
        |m| m.consumers[0].removed = vec![number(99).id(0)],
        |m| m.consumers[0].removed = vec![m.write.end_position().id()],
        |m| m.consumers[0].removed = vec![number(101).id(0); 2],
        |m| m.consumers[0].removed = (0..=MAX_REMOVED as u32).map(|i| number(101).id(i)).collect(),
        |m| m.floor = m.consumers[1].oldest().next(),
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
        assert_eq!(round_trip(&metadata), Err(Rejected::Unsound), "forgery {nth}");
    }
}

#[test]
fn impossible_records_and_limits_are_unsound() {
    const POLICY_AT: usize = 34 + 2 * Summary::BYTES + 24 + 40;
    let forgeries: [fn(&mut Vec<u8>); 5] = [
        // The last byte of a record has its consumer and its state.
        |body| *body.last_mut().unwrap() |= 2,
        |body| *body.last_mut().unwrap() |= 3 << 5,
        |body| body.push(0),
        |body| body.truncate(HEAD_BYTES - envelope::PREFIX_BYTES - 1),
        |body| body[POLICY_AT] = 4,
    ];
    for (nth, forge) in forgeries.into_iter().enumerate() {
        assert_eq!(decode_forged(forge), Err(Rejected::Unsound), "forgery {nth}");
    }
    let (metadata, _) = decode_forged(|body| body[POLICY_AT] = 3).unwrap();
    assert_eq!(metadata.limits.unwrap().when_full, WhenFull::DropOldest);
}

#[test]
fn a_later_version_or_flag_is_unknown_and_not_unsound() {
    assert_eq!(decode_forged(|body| body[32] = 2), Err(Rejected::Unknown(Feature::Flags(2))));

    let mut bytes = encode(&random_metadata(1));
    bytes[8] = 4;
    let checksum = crc32fast::hash(&[&bytes[..16], &bytes[20..]].concat());
    bytes[16..20].copy_from_slice(&checksum.to_le_bytes());
    assert_eq!(Metadata::decode(&bytes), Err(Rejected::Unknown(Feature::Version(4))));
}
