//! Numbered messages that check themselves.

use super::*;

const NUMBER_BYTES: usize = 8;

pub const SEGMENT_HEADER_BYTES: usize = 123;
pub const FRAME_HEADER_BYTES: usize = 32;
/// Of the frame that holds one [`message`].
pub const FRAME_BYTES: usize = 100;
const MESSAGE_BYTES: u64 = (FRAME_BYTES - FRAME_HEADER_BYTES) as u64;

/// Where the frame of the `nth` [`message`] in a segment starts.
pub fn frame_at(nth: usize) -> usize {
    SEGMENT_HEADER_BYTES + nth * FRAME_BYTES
}

pub fn message(number: u64) -> Vec<u8> {
    sized(number, MESSAGE_BYTES)
}

/// A message of `len` bytes, which must be at least eight.
pub fn sized(number: u64, len: u64) -> Vec<u8> {
    let mut bytes = vec![b'a' + (number % 26) as u8; len as usize];
    bytes[..NUMBER_BYTES].copy_from_slice(format!("{number:08}").as_bytes());
    bytes
}

/// The number of a message, all of whose bytes must be right.
#[track_caller]
pub fn number(bytes: &[u8]) -> u64 {
    let digits = bytes.get(..NUMBER_BYTES).and_then(|digits| str::from_utf8(digits).ok());
    let number = digits.and_then(|digits| digits.parse().ok());
    let sound = number.filter(|&number| bytes == sized(number, bytes.len() as u64));
    sound.expect("bytes that were never put are delivered")
}

pub fn numbers(deliveries: &[Delivery]) -> Vec<u64> {
    deliveries.iter().map(|delivery| number(delivery)).collect()
}

/// Puts each [`message`] on its own, and returns the ids.
pub fn put(queue: &Queue, numbers: impl IntoIterator<Item = u64>) -> Vec<u64> {
    put_sized(queue, numbers, MESSAGE_BYTES)
}

/// Puts messages of `size` bytes, each on its own.
pub fn put_sized(queue: &Queue, numbers: impl IntoIterator<Item = u64>, size: u64) -> Vec<u64> {
    numbers.into_iter().map(|number| queue.put(sized(number, size)).unwrap()).collect()
}

/// The next message, which must be ready.
#[track_caller]
pub fn next(queue: &Queue) -> Delivery {
    queue.try_get().unwrap().expect("no message is ready")
}

pub fn take(queue: &Queue, count: usize) -> Vec<Delivery> {
    (0..count).map(|_| next(queue)).collect()
}

/// Acks a delivery, and returns its number.
#[track_caller]
pub fn ack(delivery: Delivery) -> u64 {
    number(&delivery.ack_into_vec().unwrap())
}

pub fn ack_all(deliveries: impl IntoIterator<Item = Delivery>) -> Vec<u64> {
    deliveries.into_iter().map(ack).collect()
}

/// Acks all that is ready, and returns the ids and the numbers.
pub fn drain_with_ids(queue: &Queue) -> (Vec<u64>, Vec<u64>) {
    let ready = std::iter::from_fn(|| queue.try_get().unwrap());
    ready.map(|delivery| (delivery.id(), ack(delivery))).unzip()
}

pub fn drain(queue: &Queue) -> Vec<u64> {
    drain_with_ids(queue).1
}

/// Asserts that the queue holds just `expected`, and that ten more messages then pass through it.
#[track_caller]
pub fn assert_drains(queue: &Queue, expected: impl IntoIterator<Item = u64>) {
    assert_eq!(drain(queue), Vec::from_iter(expected));
    assert_eq!(queue.depth(), 0, "the depth once drained");
    let ids = put(queue, TEN_MORE);
    assert_eq!(drain_with_ids(queue), (ids, TEN_MORE.collect()), "ten more messages");
    assert_eq!(queue.depth(), 0, "the depth after ten more messages");
}

pub const TEN_MORE: std::ops::Range<u64> = 99_000_000..99_000_010;
