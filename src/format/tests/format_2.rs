//! What format 2 adds: settings, several consumers, and packed and encrypted frames.

use std::time::Duration;

use super::*;
use crate::format::encryption::{KeyId, Keys, Sealer};
use crate::format::metadata::Horizon;
use crate::format::packed::Packer;
use crate::format::position::Id;
use crate::format::segment::Compacted;
use crate::format::settings::Settings;

fn settings() -> Settings {
    let consumers = vec!["a".into(), "b".repeat(64)];
    Settings { consumers, retain_acked: Duration::from_millis(1500), key: KeyId::new(9) }
}

fn random_format_2(seed: u64) -> Metadata {
    let (mut metadata, rng) = (random_metadata(seed), &mut Rng::with_seed(seed));
    metadata.consumers.extend(random_metadata(!seed).consumers);
    for progress in &mut metadata.consumers {
        progress.removed = (0..rng.u32(..4)).map(|index| number(101).id(index)).collect();
        let with_retry = |pending| Pending {
            failures: [0, rng.u32(..)][rng.usize(..2)],
            due: Timestamp::from_millis([0, TIME + rng.u64(..9999)][rng.usize(..2)]),
            ..pending
        };
        progress.pending = progress.pending.iter().map(with_retry).collect();
    }
    let horizon = Horizon { id: Id(rng.u64(..)), time: Timestamp::from_millis(TIME) };
    Metadata { settings: Some(settings()), floor: Id(1), horizon, ..metadata }
}

#[test]
fn metadata_round_trips_and_knows_its_length() {
    fn property(seed: u64) {
        let metadata = random_format_2(seed);
        let bytes = metadata.encode(7);
        assert_eq!(bytes.len(), metadata.bytes_before_lists() + metadata.list_bytes());
        assert_eq!(Metadata::decode(&bytes), Ok((metadata, 7)));
    }
    check(property as fn(_));
}

#[test]
fn headers_round_trip_and_know_their_length() {
    let plain = segment::Header { settings: Some(settings()), ..header(1, number(2), None) };
    assert_eq!(plain.encode().len() as u64, segment::Header::len_with(Some(&settings())));
    let compacted =
        Compacted { summary: summary(2, &[(99, 3)]), original_bytes: 5, is_compressed: true };
    for header in [segment::Header { compacted: Some(compacted), ..plain.clone() }, plain] {
        assert_eq!(segment::Header::decode(&header.encode()), Ok(header));
    }
}

/// The index, time and payload of each message in a frame that is not plain.
fn unwrap(at: Position, bytes: &[u8], keys: &Keys) -> Result<Vec<(u32, u64, Vec<u8>)>, Rejected> {
    let (mut out, mut entries) = (Vec::new(), Vec::new());
    decode_frame(at, bytes)?.unwrap(&bytes[frame::HEADER_BYTES..], keys, &mut out, &mut entries)?;
    let payload =
        |range: std::ops::Range<u32>| out[range.start as usize..range.end as usize].to_vec();
    Ok(entries
        .into_iter()
        .map(|it| (it.id.index(), it.time.millis(), payload(it.payload)))
        .collect())
}

fn pack(
    messages: &[(u32, u64, Vec<u8>)],
    compresses: bool,
    sealer: Option<Sealer>,
) -> (Position, Vec<u8>) {
    let mut packer = Packer::default();
    for (index, time, payload) in messages {
        packer.push(*index, Timestamp::from_millis(*time), payload);
    }
    let mut packed = packer.finish(0, compresses, sealer).unwrap().unwrap();
    let at = Position { place: Place { index: packed.first_index, ..START }, ..HERE };
    (at, packed.frame.stamp(at, packed.first_time).to_vec())
}

#[test]
fn packed_frames_keep_their_ids_and_times() {
    fn property(steps: Vec<(u8, u8, Vec<u8>)>, compresses: bool) {
        let mut messages = vec![(3, TIME, vec![7; 500])];
        for (gap, delay, payload) in steps {
            let &(index, time, _) = messages.last().unwrap();
            messages.push((index + 1 + u32::from(gap % 3), time + u64::from(delay % 2), payload));
        }
        let (at, bytes) = pack(&messages, compresses, None);
        assert_eq!(unwrap(at, &bytes, &Keys::default()), Ok(messages));
    }
    check(property as fn(_, _));
}

#[cfg(feature = "encryption")]
#[test]
fn a_wrong_key_is_no_corruption_but_a_wrong_tag_is() {
    let (mut keys, mut others) = (Keys::default(), Keys::default());
    let (key, _) = (keys.add([1; 32]), others.add([2; 32]));
    let messages = [(0, TIME, b"secret".to_vec())];
    let (at, mut bytes) = pack(&messages, false, Some(Sealer { keys: &keys, key, nonce: [5; 24] }));
    assert!(!bytes.windows(6).any(|window| window == b"secret"));
    assert_eq!(unwrap(at, &bytes, &keys).unwrap(), messages);
    assert_eq!(unwrap(at, &bytes, &others), Err(Rejected::NoKey(key)));

    *bytes.last_mut().unwrap() ^= 1;
    let checksum = crc32fast::hash(&bytes[frame::HEADER_BYTES..]);
    bytes[24..28].copy_from_slice(&checksum.to_le_bytes());
    let checksum = frame::header_checksum(at.segment, at.place.offset, &bytes);
    bytes[28..32].copy_from_slice(&checksum.to_le_bytes());
    assert!(decode_frame(at, &bytes).is_ok());
    assert_eq!(unwrap(at, &bytes, &keys), Err(Rejected::Unsound));
}
