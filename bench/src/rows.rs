//! What is measured, among whom, and against which target.

use std::time::Duration;

use diskq::Durability;

use crate::contestants::Contestant::{self, *};
use crate::work::{Limit, Work};

pub struct Row {
    /// What the command line calls it.
    pub name: &'static str,
    pub title: &'static str,
    pub work: Work,
    pub size: usize,
    pub durability: Durability,
    pub limit: Limit,
    /// The first is the one that the others are compared with.
    pub contestants: &'static [Contestant],
    /// diskq should reach this many times the rate of that contestant.
    pub targets: &'static [(f64, Contestant)],
}

const fn limit(millis: u64, mebibytes: u64) -> Limit {
    Limit { time: Duration::from_millis(millis), bytes: mebibytes << 20 }
}

/// Long enough to meet an interval sync or several rolls.
const LONG: Limit = limit(1100, 512);
/// For the rows that have no target.
const SHORT: Limit = limit(200, 256);

const PUT: Row = Row {
    name: "put-256",
    title: "put, Flushed, 256 B",
    work: Work::Put { threads: 1, batch: 1 },
    size: 256,
    durability: Durability::Flushed,
    limit: SHORT,
    contestants: &[Diskq, Bare, Yaque, QueueFile, Fjall, Walrus, Sqlite],
    targets: &[],
};

const GET: Row = Row {
    work: Work::Get,
    contestants: &[Diskq, Bare, Yaque, YaqueTimed, QueueFile, Fjall, Walrus, Sqlite],
    ..PUT
};

const fn synced(threads: usize) -> Row {
    Row {
        work: Work::Put { threads, batch: 1 },
        durability: Durability::Synced,
        limit: limit(500, 32),
        // queue-file, fjall, walrus-rust and SQLite sync under a lock, one thread at a time, so
        // more threads would show nothing new.
        contestants: match threads {
            1 => &[Diskq, Okaywal, RaftEngine, Bare, QueueFile, Fjall, Walrus, Sqlite],
            _ => &[Diskq, Okaywal, RaftEngine, Bare],
        },
        ..PUT
    }
}

/// The rows of the default durability, `Synced`, come first.
pub const ROWS: &[Row] = &[
    Row {
        name: "synced-01",
        title: "put, Synced, 1 thread",
        targets: &[(0.95, Okaywal)],
        ..synced(1)
    },
    Row {
        name: "synced-16",
        title: "put, Synced, 16 threads",
        targets: &[(1.4, Okaywal)],
        ..synced(16)
    },
    Row {
        name: "synced-64",
        title: "put, Synced, 64 threads",
        targets: &[(2.0, Okaywal)],
        ..synced(64)
    },
    Row {
        name: "synced-256",
        title: "put, Synced, 256 threads",
        targets: &[(2.8, Okaywal)],
        ..synced(256)
    },
    Row {
        name: "tasks-01",
        title: "put_async, Synced, 1 task beside 1 thread",
        contestants: &[DiskqTasks, Okaywal],
        targets: &[(0.65, Okaywal)],
        ..synced(1)
    },
    Row {
        name: "tasks-64",
        title: "put_async, Synced, 64 tasks beside 64 threads",
        contestants: &[DiskqTasks, Okaywal],
        targets: &[(3.0, Okaywal)],
        ..synced(64)
    },
    Row {
        name: "synced-batch",
        title: "put_batch of 100, Synced, 256 B",
        work: Work::Put { threads: 1, batch: 100 },
        limit: limit(500, 256),
        contestants: &[Diskq, RaftEngine, Bare, QueueFile, Fjall, Sqlite],
        ..synced(1)
    },
    Row { limit: LONG, targets: &[(0.85, Yaque)], ..PUT },
    Row {
        name: "put-mapped",
        title: "put, Flushed, mapped_appends, 256 B",
        limit: LONG,
        contestants: &[DiskqMapped, Diskq, Bare, Yaque],
        targets: &[(3.0, Yaque)],
        ..PUT
    },
    Row {
        name: "batch",
        title: "put_batch of 100, Flushed, within one segment",
        work: Work::Put { threads: 1, batch: 100 },
        // Beyond that diskq waits for the disk, while yaque and queue-file only fill the page cache.
        limit: limit(1100, 56),
        targets: &[(1.3, Yaque)],
        ..PUT
    },
    Row {
        name: "get-256",
        title: "get and ack from a backlog, 256 B",
        limit: limit(800, 256),
        targets: &[(2.0, YaqueTimed)],
        ..GET
    },
    Row {
        name: "get-buffered",
        title: "read_chan_buffered and ack, 256 B",
        limit: limit(800, 256),
        contestants: &[DiskqBuffered, Diskq],
        targets: &[(0.5, Diskq)],
        ..GET
    },
    Row {
        name: "both",
        title: "one putter and one getter at once, Flushed",
        work: Work::Both,
        limit: LONG,
        contestants: &[Diskq, DiskqAlone, YaqueTimed],
        targets: &[(0.7, DiskqAlone)],
        ..PUT
    },
    Row {
        name: "bulk",
        title: "2 GiB in 64 KiB messages, Flushed, with the final sync",
        work: Work::PutThenSync,
        size: 64 << 10,
        limit: limit(20_000, 2048),
        contestants: &[Diskq, Bare],
        targets: &[(0.8, Bare)],
        ..PUT
    },
    Row { name: "put-16b", title: "put, Flushed, 16 B", size: 16, ..PUT },
    Row { name: "put-4k", title: "put, Flushed, 4 KiB", size: 4 << 10, ..PUT },
    Row {
        name: "get-16b",
        title: "get and ack, 16 B",
        size: 16,
        targets: &[(1.2, YaqueTimed)],
        ..GET
    },
    Row { name: "get-4k", title: "get and ack, 4 KiB", size: 4 << 10, ..GET },
    Row {
        name: "put-async",
        title: "ways to put, Flushed, 256 B",
        contestants: &[Diskq, DiskqAsync],
        ..PUT
    },
    Row {
        name: "get-ways",
        title: "ways to get and ack, 256 B",
        contestants: &[Diskq, DiskqAsync, DiskqChannel],
        ..GET
    },
    Row {
        name: "latency",
        title: "put latency at 100 k puts/s, Flushed, 256 B",
        work: Work::Paced { gap: Duration::from_micros(10) },
        // Past the first roll, at 64 MiB, and two interval syncs.
        limit: limit(2700, 128),
        contestants: &[Diskq, Bare],
        ..PUT
    },
];
