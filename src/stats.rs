//! What a queue reports about itself.

use std::time::SystemTime;

/// The state and the counters of a queue, from [`Queue::stats`](crate::Queue::stats) or
/// [`Consumer::stats`](crate::Consumer::stats).
///
/// The counts of messages describe one consumer. The fields about puts, files, syncs and errors
/// describe the whole queue.
///
/// Counters start at zero at each open. Every message is accounted for:
/// `depth` at open + `puts` + `rewound` =
/// `acks` + `dropped` + `expired` + `damaged` + `cleared` + `skipped` + `depth`,
/// except that `damaged` also includes what `open` itself found missing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Messages that are not yet acked, including those in flight.
    pub depth: u64,
    /// Messages that are currently held by a [`Delivery`](crate::Delivery).
    pub in_flight: u64,
    /// Messages that wait for the time of a [`retry_after`](crate::Delivery::retry_after) or a
    /// [`retry_at`](crate::Delivery::retry_at). With dead letters, a dropped delivery waits too.
    pub retrying: u64,
    /// The retrying messages, and the dead letters that have not yet been moved.
    pub scheduled: u64,
    /// Whether unread messages have to wait for an ack: because of
    /// [`max_in_flight`](crate::Options::max_in_flight), or because the metadata cannot grow.
    pub stalled: bool,
    /// Whether the consumer hands out nothing, because of a [`back_off`](crate::Delivery::back_off).
    pub paused: bool,
    /// Messages that have been handed out and are not acked: those that are in flight, scheduled, or
    /// ready to be delivered again.
    pub pending: u64,
    /// The total size of the queue's files.
    pub disk_bytes: u64,
    /// Bytes that are written but not yet synced. A power cut could lose them.
    pub unsynced_bytes: u64,
    /// When the oldest unacked message was put. The age of that message is the consumer's lag.
    ///
    /// Until the message has been read from the disk this may be too early, but it is never too
    /// late.
    pub oldest: Option<SystemTime>,
    /// Messages that were put.
    pub puts: u64,
    /// Messages that were acked, or moved to a dead-letter queue.
    pub acks: u64,
    /// Messages that were moved to the [dead-letter queue](crate::Consumer::dead_letters). They are
    /// counted in `acks` too.
    pub dead_lettered: u64,
    /// Unacked messages that [`reset_to`](crate::Consumer::reset_to), or a seek to the end, has
    /// discarded.
    pub skipped: u64,
    /// Acked messages that a [`seek`](crate::Consumer::seek) has brought back.
    pub rewound: u64,
    /// Calls of [`put_from`](crate::Queue::put_from) that queued nothing, because their mark was
    /// not above the stored one.
    pub skipped_puts: u64,
    /// Deliveries of a message that had been delivered before.
    pub redeliveries: u64,
    /// Messages removed by [`WhenFull::DropOldest`](crate::WhenFull::DropOldest).
    pub dropped: u64,
    /// Messages removed by [`max_age`](crate::Options::max_age).
    pub expired: u64,
    /// Messages lost to corruption, an unreadable block or a missing file.
    pub damaged: u64,
    /// Messages removed by [`clear`](crate::Queue::clear) or [`remove`](crate::Consumer::remove).
    pub cleared: u64,
    /// The number of fsyncs of written messages. Many puts may share one.
    pub syncs: u64,
    /// Whether an fsync has failed, or the queue's files were deleted or replaced. If so, puts fail
    /// with [`SyncFailed`](crate::Error::SyncFailed) until the queue is opened again.
    pub sync_failed: bool,
    /// Checkpoints that failed, in the background or in a call. Until one succeeds, a crash may
    /// bring acked messages back, and their segments may stay on the disk.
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

impl Stats {
    /// Combines the figures of two consumers. Those of the whole queue come from `other`.
    pub(crate) fn worst(self, other: Self) -> Self {
        Self {
            depth: self.depth.max(other.depth),
            in_flight: self.in_flight.max(other.in_flight),
            retrying: self.retrying.max(other.retrying),
            scheduled: self.scheduled.max(other.scheduled),
            stalled: self.stalled || other.stalled,
            paused: self.paused || other.paused,
            pending: self.pending.max(other.pending),
            oldest: self.oldest.into_iter().chain(other.oldest).min(),
            puts: self.puts.max(other.puts),
            acks: self.acks.max(other.acks),
            dead_lettered: self.dead_lettered.max(other.dead_lettered),
            skipped: self.skipped.max(other.skipped),
            rewound: self.rewound.max(other.rewound),
            redeliveries: self.redeliveries.max(other.redeliveries),
            dropped: self.dropped.max(other.dropped),
            expired: self.expired.max(other.expired),
            damaged: self.damaged.max(other.damaged),
            cleared: self.cleared.max(other.cleared),
            ..other
        }
    }
}

/// What `open` found, from [`Queue::recovery`](crate::Queue::recovery).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recovery {
    /// Whether writes were rotated to a fresh segment, because the queue was not closed cleanly or
    /// its files differ from what the metadata records. The old segment is then only read.
    pub rotated: bool,
    /// Complete messages that were found past the recorded write position. They are part of the
    /// depth.
    pub salvaged: u64,
    /// Bytes past that position that belong to no complete frame. They are normal after a crash.
    pub torn_bytes: u64,
    /// Whether the metadata was missing or unusable. If so, every stored message counts as unacked,
    /// and the source marks are forgotten.
    pub metadata_rebuilt: bool,
}
