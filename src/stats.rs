//! What a queue reports about itself.

use std::time::SystemTime;

/// A snapshot of a queue, from [`Queue::stats`](crate::Queue::stats).
///
/// Counters start at zero at each open. Every message is accounted for:
/// `depth` at open + `puts` + `rewound` =
/// `acks` + `dropped` + `expired` + `damaged` + `cleared` + `skipped` + `depth`,
/// except that `damaged` also includes what `open` itself found missing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Messages that are not yet acked, those in flight included.
    pub depth: u64,
    /// Messages that a [`Delivery`](crate::Delivery) holds now.
    pub in_flight: u64,
    /// Messages that wait out a [`retry_after`](crate::Delivery::retry_after).
    pub retrying: u64,
    /// Messages that wait for the time of a [`retry_at`](crate::Delivery::retry_at), or for room
    /// in the dead-letter queue.
    pub scheduled: u64,
    /// Unread messages are waiting because of [`max_in_flight`](crate::Options::max_in_flight).
    pub stalled: bool,
    /// Messages that were handed out and are not acked: those three kinds, and those that are ready
    /// again. [`max_in_flight`](crate::Options::max_in_flight) limits this.
    pub pending: u64,
    /// The lengths of the queue's files, added up.
    pub disk_bytes: u64,
    /// Bytes that are written but not yet synced: what a power cut could take.
    pub unsynced_bytes: u64,
    /// When the oldest unacked message was put. Its age is the queue's lag.
    ///
    /// It is never later than the truth, and exact once the reader has seen that message.
    pub oldest: Option<SystemTime>,
    /// Messages put.
    pub puts: u64,
    /// Messages that left by an ack.
    pub acks: u64,
    /// Those of the acks that followed a move to the
    /// [dead-letter queue](crate::Consumer::dead_letters).
    pub dead_lettered: u64,
    /// Unacked messages that a [`seek`](crate::Consumer::seek) has passed over.
    pub skipped: u64,
    /// Acked messages that a [`seek`](crate::Consumer::seek) has brought back.
    pub rewound: u64,
    /// Calls of [`put_from`](crate::Queue::put_from) that queued nothing, because their mark was
    /// not above their source's.
    pub skipped_puts: u64,
    /// Deliveries that were not a message's first.
    pub redeliveries: u64,
    /// Messages removed by [`WhenFull::DropOldest`](crate::WhenFull::DropOldest).
    pub dropped: u64,
    /// Messages removed by [`max_age`](crate::Options::max_age).
    pub expired: u64,
    /// Messages lost to damage, or to a missing file.
    pub damaged: u64,
    /// Messages removed by [`clear`](crate::Queue::clear) or [`remove`](crate::Consumer::remove).
    pub cleared: u64,
    /// Syncs of written messages. Many puts may share one.
    pub syncs: u64,
    /// A sync has failed, and puts fail until the queue is opened again.
    pub sync_failed: bool,
    /// Checkpoints that failed, in the background or not. Until one succeeds, a crash brings
    /// acked messages back, and their segments may stay on the disk.
    pub checkpoint_errors: u64,
    /// Failures that do not stop the queue, such as a segment that could not be removed or a
    /// compaction that was abandoned. Each is logged, and tried again later.
    pub housekeeping_errors: u64,
    /// Segments that [compaction](crate::Options::compaction) has rewritten.
    pub compactions: u64,
    /// Whether puts go through a memory map. This needs the option `mapped_appends`, and a file
    /// system that supports it.
    pub mapped_appends: bool,
}

/// What `open` found, from [`Queue::recovery`](crate::Queue::recovery).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recovery {
    /// The last owner did not leave the files as the metadata records them, so writes go to a
    /// fresh segment and the old one is only read.
    pub rotated: bool,
    /// Whole messages found past the recorded write position. They are part of the depth.
    pub salvaged: u64,
    /// Bytes past that position that belong to no whole frame. They are normal after a crash.
    pub torn_bytes: u64,
    /// The metadata was missing or unusable. Every stored message counts as unacked, and the
    /// source marks are forgotten.
    pub metadata_rebuilt: bool,
}
