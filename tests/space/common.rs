//! Messages that carry their number, and ways to fill, drain and look at a queue.

use std::ops::Range;
pub use std::time::Duration;

pub use diskq::sim::{Crash, Disk};
pub use diskq::{Delivery, Durability, Error, Options, Queue, WhenFull};

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const DAY: Duration = Duration::from_secs(86_400);
/// Long enough for a checkpoint, and for any compaction that waits for a segment to be quiet.
pub const A_WHILE: Duration = Duration::from_secs(5);

pub const FRAME_HEADER_BYTES: u64 = 32;
pub const SMALLEST_METADATA_BYTES: u64 = 8 * KIB;

pub fn flushed() -> Options {
    Options::new().durability(Durability::Flushed)
}

pub fn capped(cap: u64, when_full: WhenFull) -> Options {
    flushed().max_disk_bytes(cap).when_full(when_full)
}

/// It starts with its number, and does not compress.
pub fn message(number: u64, len: u64) -> Vec<u8> {
    let mut bytes = vec![0; len as usize];
    fastrand::Rng::with_seed(number).fill(&mut bytes);
    bytes[..8].copy_from_slice(&number.to_le_bytes());
    bytes
}

/// Also checks the rest of the message.
#[track_caller]
pub fn number(bytes: &[u8]) -> u64 {
    let number = u64::from_le_bytes(bytes[..8].try_into().unwrap());
    assert!(bytes == message(number, bytes.len() as u64), "message {number} has changed");
    number
}

#[track_caller]
pub fn put_each(queue: &Queue, numbers: Range<u64>, len: u64) {
    for number in numbers {
        if let Err(error) = queue.put(message(number, len)) {
            panic!("message {number}: {error}, with {:?}", queue.stats());
        }
    }
}

/// Puts messages from `first` on until one is refused, and returns its number.
#[track_caller]
pub fn fill(queue: &Queue, first: u64, len: u64) -> u64 {
    for number in first..first + 1_000_000 {
        match queue.put(message(number, len)) {
            Ok(_) => {}
            Err(Error::Full) => return number,
            Err(error) => panic!("message {number}: {error}"),
        }
    }
    panic!("the queue never fills");
}

#[track_caller]
pub fn next(queue: &Queue) -> Delivery {
    let message = queue.try_get().unwrap();
    message.unwrap_or_else(|| panic!("no message is ready: {:?}", queue.stats()))
}

/// Ends the waits for retries, acks every message, and returns their numbers in rising order.
#[track_caller]
pub fn drain(queue: &Queue) -> Vec<u64> {
    queue.consumer("default").unwrap().retry_now().unwrap();
    let ready = std::iter::from_fn(|| queue.try_get().unwrap());
    let numbers = Vec::from_iter(ready.map(|message| number(&message.ack_into_vec().unwrap())));
    assert!(numbers.is_sorted());
    assert_eq!((queue.depth(), queue.stats().damaged), (0, 0));
    numbers
}

#[track_caller]
pub fn assert_drains(queue: &Queue, expected: impl IntoIterator<Item = u64>) {
    let (found, expected) = (drain(queue), Vec::from_iter(expected));
    let ends = |numbers: &[u64]| (numbers.len(), numbers.first().copied(), numbers.last().copied());
    assert!(found == expected, "{:?} came instead of {:?}", ends(&found), ends(&expected));
}

/// The content of each segment, oldest first.
pub fn segments(disk: &Disk) -> Vec<Vec<u8>> {
    let files = disk.files().into_iter();
    files.filter(|(name, _)| name.ends_with(".dat")).map(|(_, bytes)| bytes).collect()
}

pub fn metadata_bytes(disk: &Disk) -> u64 {
    disk.files()["q.diskq.meta"].len() as u64
}

/// Plays another program, which takes or frees space until so much is left.
pub fn leave_free(disk: &Disk, bytes: u64) {
    disk.set_free_bytes(Some(bytes as usize));
}
