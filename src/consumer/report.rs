//! What a backlog reports to a checkpoint, and to `stats`.

use super::backlog::{Backlog, Counters};
use crate::format::position::Timestamp;
use crate::format::records::Progress;
use crate::format::segment::Summary;
use crate::stats::Stats;

impl Backlog {
    /// What a checkpoint with the write position `write` records. Under `Flushed` the consumer may
    /// be ahead of that position, and what it did there is left out.
    pub fn begin_checkpoint(&mut self, write: &Summary) -> Progress {
        self.catch_up();
        let table = self.log.table();
        self.cursor.catch_up(&table, Timestamp::default());
        let sealed_unread = self.cursor.unread_before(&table, write.segment);
        drop(table);
        let end = write.end_position();
        let first_unread = self.cursor.first_unread().filter(|(first, _)| first.id() < end.id());
        let (read, read_time) = first_unread.unwrap_or((end, write.last_time));
        let mut pending = Vec::with_capacity(self.states.len());
        pending.extend(self.states.stored().take_while(|it| it.id < read.id()));
        let oldest = self.oldest().filter(|_| !pending.is_empty());
        let pending_time = oldest.map(|(_, time)| time).unwrap_or_default();
        let removed = self.removed.range(..end.id()).copied().collect();

        let progress = Progress { read, read_time, sealed_unread, removed, pending, pending_time };

        debug_assert!(self.records() <= self.room.records, "a checkpoint always fits");
        self.room.peak_held = self.states.held();
        if let Some(dead_letters) = &mut self.dead_letters {
            dead_letters.begin_checkpoint(progress.oldest());
        }
        progress
    }

    /// The consumer's part of the statistics.
    pub fn stats(&self) -> Stats {
        let (Self { states, counters, .. }, Counters { losses, .. }) = (self, &self.counters);
        Stats {
            depth: self.depth(),
            in_flight: states.held() as u64,
            retrying: states.waiting() as u64,
            scheduled: (states.waiting() + states.dead().len()) as u64,
            pending: states.len() as u64,
            stalled: self.is_stalled(),
            paused: self.is_paused(),
            oldest: self.oldest().map(|(_, time)| time.into()),
            puts: self.cursor.published(),
            acks: counters.acks,
            redeliveries: counters.redeliveries,
            dead_lettered: counters.dead_lettered,
            skipped: counters.skipped,
            rewound: counters.rewound,
            dropped: losses.dropped,
            expired: losses.expired,
            damaged: losses.damaged,
            cleared: losses.cleared,
            ..Stats::default()
        }
    }
}
