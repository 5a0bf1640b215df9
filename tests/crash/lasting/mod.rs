//! Faults that persist: bad blocks, outages, directories that change, clocks that jump, failed
//! housekeeping, and a lack of threads.

mod blocks;
mod clocks;
mod housekeeping;
mod identity;
mod outages;
mod stories;
mod threads;

use std::ops::Range;

use diskq::sim::Disk;
use diskq::{Error, Options, Queue};

use crate::flushed::flushed;
use crate::{SECOND, idle, segment};

const METADATA: &str = "q.diskq.meta";
const LOCK: &str = "q.diskq.lock";
const CAP: u64 = 256 << 10;

/// A segment has four blocks, and holds 15 messages.
fn options() -> Options {
    flushed().segment_bytes(16 << 10)
}

/// Its frame takes 1 KiB.
fn payload(nth: usize) -> Vec<u8> {
    format!("<{nth:06}>").repeat(124).into_bytes()
}

fn number(bytes: &[u8]) -> usize {
    let nth = std::str::from_utf8(&bytes[1..7]).unwrap().parse().unwrap();
    assert!(bytes == payload(nth));
    nth
}

fn numbers(range: Range<usize>) -> Vec<usize> {
    range.collect()
}

/// Returns the ids.
fn put(queue: &Queue, numbers: Range<usize>) -> Vec<u64> {
    numbers.map(|nth| queue.put(payload(nth)).unwrap()).collect()
}

/// A disk with a closed queue of so many messages.
fn backlog(options: &Options, messages: usize) -> Disk {
    let disk = Disk::new(1);
    put(&disk.open(options).unwrap(), 0..messages);
    disk
}

/// Gets and acks whatever is ready.
fn drain(queue: &Queue) -> Vec<usize> {
    crate::drain(queue).iter().map(|payload| number(payload)).collect()
}

/// Gets and acks until nothing is ready, or until a get fails.
fn drain_to_error(queue: &Queue) -> (Vec<usize>, Option<Error>) {
    let mut delivered = Vec::new();
    loop {
        match queue.try_get() {
            Ok(Some(message)) => delivered.push(number(&message.ack_into_vec().unwrap())),
            end => return (delivered, end.err()),
        }
    }
}

/// Gets and acks until nothing is ready, and waits for a second after each error.
fn drain_through_errors(disk: &Disk, queue: &Queue) -> Vec<usize> {
    let mut delivered = Vec::new();
    for _ in 0..100 {
        let (more, error) = drain_to_error(queue);
        delivered.extend(more);
        match error {
            None => return delivered,
            Some(error) => assert!(matches!(error, Error::Io { .. }), "{error}"),
        }
        disk.wait(SECOND);
    }
    panic!("gets still fail after {delivered:?}: {:?}", queue.try_get());
}

/// The names of the segments that hold more than a header.
fn stored_segments(disk: &Disk) -> Vec<String> {
    let files = disk.files().into_iter();
    files
        .filter(|(name, bytes)| name.ends_with(".dat") && bytes.len() > 512)
        .map(|it| it.0)
        .collect()
}

/// A disk on which a compaction has left segment 0 with the returned messages, which are unacked.
/// Messages 63 to 69 follow in segment 1.
fn compacted(options: &Options) -> (Disk, Vec<usize>) {
    let disk = Disk::new(1);
    let queue = disk.open(&options.clone().segment_bytes(64 << 10)).unwrap();
    put(&queue, 0..70);
    let mut held = Vec::from_iter((0..63).map(|_| queue.get().unwrap()));
    held.extract_if(.., |message| !number(message).is_multiple_of(4))
        .for_each(|it| it.ack().unwrap());
    idle(&disk, 5);
    assert_eq!(queue.stats().compactions, 1);
    (disk, held.iter().map(|message| number(message)).collect())
}
