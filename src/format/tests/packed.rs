//! Packed and encrypted frames.

use super::*;
use crate::format::encryption::Sealer;
use crate::format::packed::Packer;

fn pack(
    messages: &[(u32, u64, Vec<u8>)],
    compresses: bool,
    sealer: Option<Sealer>,
) -> (Position, Vec<u8>) {
    let mut packer = Packer::default();
    for (index, time, payload) in messages {
        packer.push(*index, Timestamp::from_millis(*time), payload.into());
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
        assert_eq!(list(at, &bytes, &Keys::default()), Ok(messages));
    }
    check(property as fn(_, _));
}

#[test]
fn a_full_frame_without_compression_has_at_most_4_kib() {
    for len in [0, 1, 100, 1300] {
        let (mut packer, mut messages) = (Packer::default(), Vec::new());
        for index in (0..).step_by(200) {
            if !packer.has_room_for(index, len, false) {
                break;
            }
            let time = TIME + (u64::from(index) << 20);
            packer.push(index, Timestamp::from_millis(time), vec![7; len].into());
            messages.push((index, time, vec![7; len]));
        }
        let (_, bytes) = pack(&messages, false, None);
        assert!(messages.len() > 1 && bytes.len() <= 4096, "{} bytes", bytes.len());
    }
}

#[cfg(feature = "encryption")]
#[test]
fn a_wrong_key_is_no_corruption_but_a_wrong_tag_is() {
    let (mut keys, mut others) = (Keys::default(), Keys::default());
    let (key, _) = (keys.add([1; 32]), others.add([2; 32]));
    let messages = [(0, TIME, b"secret".to_vec())];
    let (at, mut bytes) = pack(&messages, false, Some(Sealer { keys: &keys, key, nonce: [5; 24] }));
    assert!(!bytes.windows(6).any(|window| window == b"secret"));
    assert_eq!(list(at, &bytes, &keys).unwrap(), messages);
    assert_eq!(list(at, &bytes, &others), Err(Rejected::NoKey(key)));

    *bytes.last_mut().unwrap() ^= 1;
    let checksum = crc32fast::hash(&bytes[frame::HEADER_BYTES..]);
    bytes[24..28].copy_from_slice(&checksum.to_le_bytes());
    let checksum = frame::header_checksum(at.segment, at.place.offset, &bytes);
    bytes[28..32].copy_from_slice(&checksum.to_le_bytes());
    assert!(decode_frame(at, &bytes).is_ok());
    assert_eq!(list(at, &bytes, &keys), Err(Rejected::Unsound));
}
