//! What a backlog reports to a checkpoint, and to `stats`.

use super::backlog::{Backlog, Counters};
use crate::format::position::Timestamp;
use crate::format::progress::Progress;
use crate::format::segment::Summary;
use crate::stats::Stats;

impl Backlog {
    /// What a checkpoint with the write position `write` records. Under `Flushed` the consumer may
    /// be ahead of that position, and what it did there is left out.
    pub fn progress(&mut self, write: &Summary) -> Progress {
        self.catch_up();
        let table = self.log.table();
        self.cursor.catch_up(&table, Timestamp::default());
        let sealed_unread = self.cursor.unread_before(&table, write.segment);
        drop(table);
        let end = write.end_position();
        let first_unread = self.cursor.first_unread().filter(|(first, _)| first.id() < end.id());
        let (read, read_time) = first_unread.unwrap_or((end, write.last_time));
        let pending = self.unacked.iter().take_while(|message| message.id < read.id()).collect();
        let removed = self.removed().range(..end.id()).copied().collect();
        Progress { read, read_time, sealed_unread, removed, pending }
    }

    /// The consumer's part of the statistics.
    pub fn stats(&mut self) -> Stats {
        self.catch_up();
        let (Self { unacked, flow, .. }, Counters { losses, .. }) = (&*self, &self.counters);
        let is_held_up =
            !flow.may_hand_out_unread(unacked) && flow.wants_secured(unacked).is_none();
        Stats {
            depth: self.depth(),
            in_flight: unacked.in_flight() as u64,
            retrying: unacked.retrying() as u64,
            scheduled: flow.parked(unacked) as u64,
            pending: unacked.len() as u64,
            stalled: self.unread() > 0 && is_held_up,
            oldest: self.oldest().map(|(_, time)| time.into()),
            puts: self.cursor.published(),
            acks: self.counters.acks,
            redeliveries: self.counters.redeliveries,
            dead_lettered: self.counters.dead_lettered,
            skipped: self.counters.skipped,
            rewound: self.counters.rewound,
            dropped: losses.dropped,
            expired: losses.expired,
            damaged: losses.damaged,
            cleared: losses.cleared,
            ..Stats::default()
        }
    }
}
