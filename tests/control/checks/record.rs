//! Compares `DeadLetter::parse` with an encoder of its own.

use std::time::UNIX_EPOCH;

use diskq::DeadLetter;

/// The end of the year 9999. A later time is read as this one.
const LAST_MILLIS: u64 = 253_402_300_799_999;

/// Checks `bytes` as a message and as the body of a record. Returns whether they are a sound body.
pub fn check(bytes: &[u8]) -> bool {
    check_message(bytes);
    let mut record = wrap(bytes);
    let is_sound = check_message(&record);
    let bit = crc32fast::hash(bytes) as usize % (record.len() * 8);
    assert_eq!(DeadLetter::parse(&record[..bit / 8]), None);
    record[bit / 8] ^= 1 << (bit % 8);
    assert_eq!(DeadLetter::parse(&record), None);
    is_sound
}

/// Whatever is taken for a record must be the encoding of its fields, to the last byte.
fn check_message(bytes: &[u8]) -> bool {
    let Some(letter) = DeadLetter::parse(bytes) else { return false };
    let stored_millis = u64::from_le_bytes(bytes[28..36].try_into().unwrap());
    let millis = letter.enqueued_at.duration_since(UNIX_EPOCH).unwrap().as_millis();
    assert_eq!(millis, stored_millis.min(LAST_MILLIS).into());
    let DeadLetter { id, failures, queue, consumer, reason, payload, .. } = letter;
    assert_eq!(wrap(&body(id, stored_millis, failures, [queue, consumer], reason, payload)), bytes);
    true
}

pub fn body(
    id: u64,
    millis: u64,
    failures: u32,
    names: [&str; 2],
    reason: Option<&str>,
    payload: &[u8],
) -> Vec<u8> {
    let mut body = [&id.to_le_bytes()[..], &millis.to_le_bytes(), &failures.to_le_bytes()].concat();
    for name in names {
        body.push(name.len().try_into().unwrap());
        body.extend(name.bytes());
    }
    body.extend(reason.map_or(u16::MAX, |reason| reason.len().try_into().unwrap()).to_le_bytes());
    body.extend(reason.unwrap_or("").bytes());
    body.extend(payload);
    body
}

pub fn wrap(body: &[u8]) -> Vec<u8> {
    let prefix = [&b"diskqded\x03\0\0\0"[..], &(body.len() as u32).to_le_bytes()].concat();
    let checksum = crc32fast::hash(&[&prefix, body].concat());
    [&prefix[..], &checksum.to_le_bytes(), body].concat()
}
