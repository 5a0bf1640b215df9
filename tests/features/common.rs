//! What these tests share, beyond the support of tests/queue.

use std::fs;
use std::path::{Path, PathBuf};
pub use std::time::SystemTime;

pub use diskq::{Consumer, Seek, Stats, inspect};

pub use crate::support::*;

/// Segments that hold about ten of [`message`]. A header has no fixed length.
pub fn small_segments() -> Options {
    untimed().segment_bytes(1200)
}

pub fn consumers<const N: usize>(queue: &Queue, names: [&str; N]) -> [Consumer; N] {
    names.map(|name| queue.consumer(name).unwrap())
}

pub fn default(queue: &Queue) -> Consumer {
    queue.consumer("default").unwrap()
}

pub fn range(numbers: std::ops::Range<u64>) -> Vec<u64> {
    numbers.collect()
}

/// A whole number of seconds, so that storing it does not round it.
pub fn in_an_hour() -> SystemTime {
    let seconds = (SystemTime::UNIX_EPOCH.elapsed().unwrap() + HOUR).as_secs();
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
}

/// Gets and checks that panic where a test expects no error.
pub trait Reading {
    /// The next message, which must be ready.
    fn ready(&self) -> Delivery;
    /// The next message, which must become ready.
    fn awaited(&self) -> Delivery;
    fn hold(&self, count: usize) -> Vec<Delivery>;
    /// Acks all that is ready, and returns the numbers.
    fn drain(&self) -> Vec<u64>;
    /// Acks all that is ready, and returns each message's id, time and bytes.
    fn drain_records(&self) -> Vec<Record>;
    fn assert_nothing_is_ready(&self);
    /// Asserts the sum that [`Stats`] documents.
    fn assert_accounted(&self, depth_at_open: u64);
}

pub type Record = (u64, SystemTime, Vec<u8>);

impl Reading for Consumer {
    #[track_caller]
    fn ready(&self) -> Delivery {
        self.try_get().unwrap().expect("no message is ready")
    }

    #[track_caller]
    fn awaited(&self) -> Delivery {
        self.get_timeout(PATIENCE).unwrap().expect("no message became ready")
    }

    fn hold(&self, count: usize) -> Vec<Delivery> {
        (0..count).map(|_| self.ready()).collect()
    }

    fn drain(&self) -> Vec<u64> {
        self.drain_records().iter().map(|(_, _, bytes)| number(bytes)).collect()
    }

    fn drain_records(&self) -> Vec<Record> {
        let ready = std::iter::from_fn(|| self.try_get().unwrap());
        ready.map(|it| (it.id(), it.enqueued_at(), it.ack_into_vec().unwrap())).collect()
    }

    #[track_caller]
    fn assert_nothing_is_ready(&self) {
        assert_eq!(self.try_get().unwrap().map(|delivery| delivery.id()), None);
    }

    #[track_caller]
    fn assert_accounted(&self, depth_at_open: u64) {
        let stats = self.stats();
        let removed = stats.dropped + stats.expired + stats.damaged + stats.cleared + stats.skipped;
        let came = depth_at_open + stats.puts + stats.rewound;
        assert_eq!(came, stats.acks + removed + stats.depth, "{stats:?}");
    }
}

#[track_caller]
pub fn snapshot(spool: &Spool) -> inspect::Snapshot {
    inspect::snapshot(spool.path(), "q").unwrap()
}

/// The files and their lengths, newest first. It opens none of them, since Windows may refuse to
/// replace a file that is open.
pub fn listing(spool: &Spool) -> impl Iterator<Item = (PathBuf, u64)> {
    let mut entries = Vec::from_iter(fs::read_dir(spool.path()).unwrap().map(Result::unwrap));
    entries.sort_by_key(fs::DirEntry::path);
    entries.into_iter().rev().filter_map(|it| Some((it.path(), it.metadata().ok()?.len())))
}

pub fn listed_bytes(spool: &Spool) -> u64 {
    listing(spool).map(|(_, len)| len).sum()
}

/// The lengths of the segments in the [`listing`].
pub fn segment_lens(spool: &Spool) -> impl Iterator<Item = u64> {
    listing(spool).filter(|(path, _)| path.extension() == Some("dat".as_ref())).map(|(_, len)| len)
}

/// The unacked messages of a snapshot.
#[track_caller]
pub fn records(snapshot: &inspect::Snapshot) -> Vec<Record> {
    let messages = snapshot.messages().map(Result::unwrap);
    messages.map(|it| (it.id(), it.enqueued_at(), it.into_vec())).collect()
}

/// Asserts that some warning or error since the last look mentions all of `facts`.
#[track_caller]
pub fn assert_warned(spool: &Spool, facts: &[&str]) {
    let lines = spool.warnings();
    let is_found = lines.iter().any(|line| facts.iter().all(|fact| line.contains(fact)));
    assert!(is_found, "none of {lines:?} mentions {facts:?}");
}

/// Runs `call`, and asserts that it leaves every file as it was.
#[track_caller]
pub fn assert_changes_nothing<T>(spool: &Spool, call: impl FnOnce() -> T) -> T {
    let before = spool.contents();
    let result = call();
    assert!(spool.contents() == before, "the files have changed");
    result
}

/// What can be lost of the metadata file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetadataLoss {
    Nothing,
    Slot(usize),
    File,
}

impl MetadataLoss {
    pub const ALL: [Self; 4] = [Self::Nothing, Self::Slot(0), Self::Slot(1), Self::File];

    /// A copy of the files, after this loss.
    pub fn strike(self, spool: &Spool) -> Spool {
        let copy = spool.killed();
        match self {
            Self::Nothing => {}
            Self::Slot(slot) => {
                edit(&copy.metadata(), |bytes| bytes[slot * 4096..][..4096].fill(0))
            }
            Self::File => fs::remove_file(copy.metadata()).unwrap(),
        }
        copy
    }
}

/// Flips a bit in the middle of a file.
pub fn corrupt(path: &Path) {
    edit(path, |bytes| {
        let middle = bytes.len() / 2;
        bytes[middle] ^= 0x10;
    });
}

/// The `number`th line of a web server's log.
#[cfg(feature = "compression")]
pub fn log_line(number: u64) -> Vec<u8> {
    const REQUESTS: [&str; 4] =
        ["GET /api/v2/orders", "POST /api/v2/carts", "GET /static/images", "PUT /api/v2/users"];
    const AGENTS: [&str; 3] = [
        "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
        "Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) AppleWebKit/605.1.15",
        "curl/8.7.1",
    ];
    let mut rng = fastrand::Rng::with_seed(number);
    let (client, minute, second) = (rng.u8(..), number / 6000 % 60, number / 100 % 60);
    let (request, item) = (rng.choice(REQUESTS).unwrap(), rng.u32(..5000));
    let (status, bytes) = (rng.choice([200, 200, 200, 304, 404]).unwrap(), rng.u32(..9000));
    let agent = rng.choice(AGENTS).unwrap();
    let time = format!("[03/Mar/2026:10:{minute:02}:{second:02} +0000]");
    format!(r#"192.0.2.{client} - - {time} "{request}/{item} HTTP/1.1" {status} {bytes} "{agent}""#)
        .into_bytes()
}

#[cfg(feature = "encryption")]
pub fn key(seed: u64) -> [u8; 32] {
    let mut rng = fastrand::Rng::with_seed(seed);
    std::array::from_fn(|_| rng.u8(..))
}
