//! How messages leave a backlog without an ack: they are dropped, skipped by a seek, or removed.

use super::backlog::Backlog;
use super::cache::Cache;
use super::cursor::Cursor;
use super::epochs::Older;
use super::losses::Reason;
use crate::format::position::{Id, Timestamp};
use crate::format::segment::Summary;
use crate::format::segment_file::Remainder;

impl Backlog {
    /// Takes the records from `first` up to `end` away, and returns their number.
    fn forget_range(&mut self, first: Id, end: Id) -> u64 {
        let mut forgotten = 0;
        while let Some(record) = self.states.first_from(first).filter(|record| record.id < end) {
            forgotten += u64::from(self.forget(record.id));
        }
        forgotten
    }

    /// Writes off the messages below `floor`. `last` describes the part of a segment that ends there.
    /// Returns their number.
    pub fn discard_through(&mut self, last: &Summary, floor: Id, reason: Reason) -> u64 {
        self.catch_up();
        let unread = self.cursor.discard_through(&self.log.table(), last);
        let mut discarded = self.forget_range(Id(0), floor);
        if unread > 0 {
            self.cache.drop_ahead();
            discarded += unread.saturating_sub(self.cursor_moved());
        }
        self.counters.losses.count(reason, discarded);
        self.has_changed |= discarded > 0;
        discarded
    }

    /// Starts the messages from `rest` in the segment of `summary` on afresh.
    pub fn seek(&mut self, summary: Summary, rest: Remainder, older: Older) {
        let table = self.log.table();
        self.cursor.catch_up(&table, Timestamp::default());
        let target = Cursor::new(&table, summary, rest);
        drop(table);
        let first = target.first_unread().map_or(Id(u64::MAX), |(position, _)| position.id());
        self.write_off_uncounted(first);
        let mut kept = self.depth();
        let is_forward = target.unread() <= self.cursor.unread();
        let restarted = if older == Older::Keep { first } else { Id(0) };

        if older == Older::Discard {
            let removed = self.removed.range(..first).count() as u64;
            let unread = self.cursor.unread().saturating_sub(target.unread());
            let skipped = self.forget_range(Id(0), first) + unread.saturating_sub(removed);
            self.counters.skipped += skipped;
            kept = kept.saturating_sub(skipped);
        }
        self.forget_range(restarted, Id(u64::MAX));
        self.removed.retain(|&id| id < restarted);
        if older == Older::Discard || !is_forward {
            (self.cursor, self.cache) = (target, Cache::default());
        }
        self.epochs.begin(restarted);
        self.paused_until = None;
        self.counters.rewound += self.depth().saturating_sub(kept);
        self.cursor_moved();
    }

    /// A segment that had to be scanned ends with its last sound frame. Only their records tell of the
    /// messages behind that, so they are counted before a seek to `first` replaces those records.
    fn write_off_uncounted(&mut self, first: Id) {
        let records = std::iter::successors(self.states.first_from(first), |it| {
            self.states.first_from(it.id.next())
        });
        let table = self.log.table();
        let is_counted =
            |id: &Id| table.get(id.segment()).is_none_or(|it| id.index() < it.summary.end.index);
        let lost = Vec::from_iter(records.map(|record| record.id).filter(|id| !is_counted(id)));
        drop(table);
        for id in lost {
            self.counters.losses.damaged += u64::from(self.forget(id));
        }
    }

    /// A seek to `id` has not found the messages that still have records from there on.
    pub(super) fn write_off_from(&mut self, id: Id) {
        self.counters.losses.damaged += self.forget_range(id, Id(u64::MAX));
        self.removed.retain(|&removed| removed < id);
    }

    /// Whether a message with this id, if it is stored, is unread and not removed.
    pub fn is_unread(&self, id: Id) -> bool {
        self.cursor.first_unread().is_some_and(|(first, _)| first.id() <= id)
            && !self.removed.contains(&id)
    }

    /// Whether removing this message would add a record. The first unread one is simply passed.
    pub fn needs_record_to_remove(&self, id: Id) -> bool {
        self.is_unread(id) && self.cache.first_unread().is_none_or(|entry| entry.id != id)
    }

    /// Removes a message that is stored. `false` if it is acked.
    pub fn remove(&mut self, id: Id) -> bool {
        let was_unacked = self.forget(id) || (self.is_unread(id) && self.removed.insert(id));
        self.counters.losses.cleared += u64::from(was_unacked);
        self.has_changed = true;
        while self.cache.first_unread().is_some_and(|entry| self.removed.first() == Some(&entry.id))
        {
            self.pass_unread();
        }
        self.pass_removed();
        was_unacked
    }
}
