//! A queue whose layout is known, and ways to harm it.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use diskq::inspect::{self, Finding, FindingKind, Snapshot};
use diskq::{Options, Queue};
use tempfile::TempDir;

use crate::flushed::flushed;

pub const NAME: &str = "q";
pub const HEADER_BYTES: u64 = 123;
/// Of a frame that holds one [`payload`].
pub const FRAME_BYTES: u64 = 100;
/// Such frames in a segment of 1 KiB.
pub const PER_SEGMENT: usize = 9;

pub fn payload(number: usize) -> Vec<u8> {
    format!("{number:068}").into_bytes()
}

/// Small segments, and no checkpoint but those that a test asks for.
pub fn options() -> Options {
    flushed().segment_bytes(1024).sync_interval(Duration::from_secs(3600))
}

/// Where the frame of a message lies that was put alone, like all before it.
pub fn frame_of(id: u64) -> Range<u64> {
    let start = HEADER_BYTES + (id & 0xFF_FFFF) * FRAME_BYTES;
    start..start + FRAME_BYTES
}

/// A finding's kind, path, bytes, number lost and ids lost.
pub type Flaw = (FindingKind, PathBuf, Range<u64>, u64, Range<u64>);

pub struct Fixture {
    pub dir: TempDir,
    /// `ids[n]` is that of `payload(n)`.
    pub ids: Vec<u64>,
}

impl Fixture {
    pub fn open(messages: usize) -> (Self, Queue) {
        let mut fixture = Self { dir: TempDir::new().unwrap(), ids: Vec::new() };
        let queue = fixture.reopen();
        fixture.put(&queue, messages);
        (fixture, queue)
    }

    pub fn closed(messages: usize) -> Self {
        let (fixture, queue) = Self::open(messages);
        queue.close().unwrap();
        fixture
    }

    /// Closed, with the first `handed_out` messages acked, but for those in `unacked`.
    pub fn partly_acked(messages: usize, handed_out: usize, unacked: &[usize]) -> Self {
        let (fixture, queue) = Self::open(messages);
        let deliveries: Vec<_> = (0..handed_out).map(|_| queue.get().unwrap()).collect();
        for (number, delivery) in deliveries.into_iter().enumerate().rev() {
            if !unacked.contains(&number) {
                delivery.ack().unwrap();
            }
        }
        queue.close().unwrap();
        fixture
    }

    /// Killed with `synced` messages in its checkpoint, and `unsynced` more in the same segment.
    pub fn killed(synced: usize, unsynced: usize) -> Self {
        let (mut fixture, queue) = Self::open(synced);
        queue.sync().unwrap();
        fixture.put(&queue, unsynced);
        fixture.copy()
    }

    pub fn reopen(&self) -> Queue {
        options().open(&self.dir, NAME).unwrap()
    }

    pub fn put(&mut self, queue: &Queue, messages: usize) {
        for _ in 0..messages {
            self.ids.push(queue.put(payload(self.ids.len())).unwrap());
        }
    }

    pub fn copy(&self) -> Self {
        let dir = TempDir::new().unwrap();
        for (name, bytes) in self.files() {
            fs::write(dir.path().join(name), bytes).unwrap();
        }
        Self { dir, ids: self.ids.clone() }
    }

    pub fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let entries = fs::read_dir(&self.dir).unwrap().map(Result::unwrap);
        entries.map(|entry| (entry.file_name().into(), fs::read(entry.path()).unwrap())).collect()
    }

    /// The segment that holds message `number`.
    pub fn segment(&self, number: usize) -> PathBuf {
        self.dir.path().join(format!("{NAME}.diskq.{:06}.dat", self.ids[number] >> 24))
    }

    pub fn metadata(&self) -> PathBuf {
        self.dir.path().join(format!("{NAME}.diskq.meta"))
    }

    pub fn frame(&self, number: usize) -> Range<u64> {
        frame_of(self.ids[number])
    }

    /// The ids of messages `numbers`, which share a segment.
    pub fn id_range(&self, numbers: Range<usize>) -> Range<u64> {
        self.ids[numbers.start]..self.ids[numbers.end - 1] + 1
    }

    /// Flips a bit in the payload of message `number`.
    pub fn spoil(&self, number: usize) {
        flip(&self.segment(number), self.frame(number).end - 1);
    }

    pub fn snapshot(&self) -> Snapshot {
        inspect::snapshot(&self.dir, NAME).unwrap()
    }

    pub fn flaws(&self) -> Vec<Flaw> {
        let findings = self.snapshot().verify(|_, _| ()).unwrap().into_iter();
        findings.map(|f: Finding| (f.kind, f.path, f.bytes, f.lost, f.lost_ids)).collect()
    }

    /// Opens and drains a copy, checks that inspection foretold all of it, and returns the numbers
    /// of the messages delivered.
    pub fn delivered(&self) -> Vec<usize> {
        let (snapshot, flaws, copy) = (self.snapshot(), self.flaws(), self.copy());
        let queue = copy.reopen();
        assert_eq!(snapshot.depth, queue.depth());

        let mut delivered = Vec::new();
        while let Some(delivery) = queue.try_get().unwrap() {
            delivered.push((delivery.id(), delivery.enqueued_at(), delivery.to_vec()));
            delivery.ack().unwrap();
        }
        let dumped = snapshot.messages().map(Result::unwrap);
        let dumped: Vec<_> = dumped.map(|m| (m.id(), m.enqueued_at(), m.into_vec())).collect();
        assert_eq!(dumped, delivered);
        let lost: u64 = flaws.iter().map(|flaw| flaw.3).sum();
        assert_eq!((lost, 0), (queue.stats().damaged, queue.depth()), "{flaws:?}");

        let number_of = |(id, _, bytes): (u64, _, Vec<u8>)| {
            let number = self.ids.binary_search(&id).unwrap();
            assert_eq!(bytes, payload(number));
            number
        };
        delivered.into_iter().map(number_of).collect()
    }
}

pub fn all_but(numbers: Range<usize>, gone: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let gone: Vec<_> = gone.into_iter().collect();
    numbers.filter(|number| !gone.contains(number)).collect()
}

pub fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

pub fn flip(path: &Path, offset: u64) {
    edit(path, |bytes| bytes[offset as usize] ^= 1);
}

pub fn cut(path: &Path, len: u64) {
    edit(path, |bytes| bytes.truncate(len as usize));
}
