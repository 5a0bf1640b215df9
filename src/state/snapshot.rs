//! Applies retention to the state, and takes the snapshot that a checkpoint stores.

use std::time::Duration;

use super::State;
use super::budget::Growth;
use super::retention::{self, Plan, Removal, Rules};
use super::tail::CleanFlag;
use crate::config::WhenFull;
use crate::format::metadata::Metadata;
use crate::format::position::{SegmentNumber, Timestamp};
use crate::format::segment::Summary;

/// What a checkpoint is for, beyond recording the state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Goal {
    Routine,
    /// Bring a backlog that was stored under other options below the cap.
    Open,
    /// Make room under the cap for these bytes; or on the disk, for none.
    Room(Growth),
    Clear,
}

impl State {
    /// Messages older than this have expired.
    pub fn cutoff(&self, now: Timestamp) -> Timestamp {
        self.config.max_age.map_or(Timestamp::default(), |age| now.before(age))
    }

    /// How long until the oldest segment with an unacked message has expired whole.
    pub fn time_to_expiry(&self, now: Timestamp) -> Option<Duration> {
        self.config.max_age?;
        let (oldest, _) = self.backlog.oldest()?;
        let summary = self.backlog.catalog.summary(oldest.segment())?;
        Some(summary.last_time.time_to_pass(self.cutoff(now)))
    }

    /// Writes off the segments that have expired whole. The worker removes their files.
    pub fn expire_segments(&mut self, now: Timestamp) {
        if self.time_to_expiry(now) == Some(Duration::ZERO) {
            self.discard(&self.plan(Goal::Routine, now));
            self.schedule.hurry();
        }
    }

    fn discard(&mut self, plan: &Plan) {
        let before = self.losses();
        plan.removals.iter().for_each(|&removal| self.backlog.discard(removal));
        if self.losses() != before {
            self.schedule.change();
        }
    }

    /// Whether a checkpoint for `goal` would give any space back.
    pub fn can_free_space(&self, goal: Goal, now: Timestamp) -> bool {
        let can_shrink_metadata =
            self.backlog.ledger.len() == 0 && self.budget.metadata_bytes > self.metadata_floor();
        can_shrink_metadata || !self.plan(goal, now).is_empty()
    }

    fn plan(&self, goal: Goal, now: Timestamp) -> Plan {
        let mut usage = self.backlog.catalog.usage();
        if let Some(active) = usage.last_mut().filter(|_| self.unpublished_since.is_some()) {
            // Getters cannot see its latest messages yet, but those count.
            (active.has_unacked, active.last_time) = (true, self.tail.written().last_time);
        }
        let excess = match goal {
            Goal::Routine | Goal::Clear => 0,
            Goal::Open => self.budget.overrun(self.backlog.catalog.file_bytes(), 0),
            Goal::Room(growth) => self.excess(growth),
        };
        let rules = Rules {
            active: self.tail.segment(),
            clear: goal == Goal::Clear,
            cutoff: self.cutoff(now),
            is_tight: excess > 0 || matches!(goal, Goal::Room(_)),
            excess,
            may_drop: self.config.when_full == WhenFull::DropOldest,
            quarantine_bytes: self.budget.quarantine_bytes,
        };
        retention::plan(&usage, rules)
    }

    /// Writes off the messages that retention chooses, and returns the files that may go once the
    /// next snapshot is stored. The active segment goes only if `no_put_is_under_way`.
    pub fn retire(&mut self, goal: Goal, now: Timestamp, no_put_is_under_way: bool) -> Plan {
        let mut plan = self.plan(goal, now);
        self.discard(&plan);
        let active = self.tail.segment();
        if let Some(nth) = plan.removals.iter().position(|removal| removal.segment == active) {
            if no_put_is_under_way && self.tail.unsynced_bytes() == 0 && !self.tail.has_failed() {
                self.tail.seal();
            } else {
                plan.removals.remove(nth);
            }
        }
        plan
    }

    /// A file that [`retire`](Self::retire) chose is gone, or cut to its header.
    pub fn removed(&mut self, removal: Removal) {
        if removal.keeps_header {
            self.backlog.catalog.insert_empty(removal.segment);
        } else {
            self.backlog.catalog.remove(removal.segment);
        }
    }

    /// The numbers of all segments, in order.
    pub fn segments(&self) -> Vec<SegmentNumber> {
        self.backlog.catalog.usage().iter().map(|usage| usage.segment).collect()
    }

    /// What the next segment's header says of those before it.
    pub fn predecessor(&self) -> Option<Summary> {
        self.backlog.catalog.predecessor(self.tail.segment())
    }

    /// The state, as far as it rests on synced data.
    pub fn snapshot(&self, uid: u128) -> Metadata {
        let (catalog, write) = (&self.backlog.catalog, self.tail.synced());
        // Under `Flushed` getters may be ahead of the sync. What they did there is left out.
        let (read, read_time) = catalog
            .read_position()
            .filter(|(position, _)| position.id() < write.end_position().id())
            .unwrap_or((write.end_position(), write.last_time));
        let pending = self.backlog.ledger.iter().take_while(|message| message.id < read.id());
        Metadata {
            uid,
            clean: self.tail.clean_flag == CleanFlag::Set && !self.tail.has_failed(),
            read,
            read_time,
            write,
            sealed: self.predecessor(),
            sealed_unread: catalog.unread_before(write.segment),
            marks: self.marks.all_synced(),
            pending: pending.copied().collect(),
        }
    }
}
