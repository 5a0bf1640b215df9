//! Retention: which messages are discarded, and which segments are removed. Nothing else removes a
//! segment from an open queue.
//!
//! Messages are discarded only from the oldest on, by raising the log's floor. A segment is acked
//! once no consumer needs it. Consumers report the segments that they may have stopped needing, so
//! no decision walks the whole segment table.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Files;
use super::expiry::Expiry;
use super::plan::{self, Plan, Rules, Usage};
use crate::consumer::Reason;
use crate::engine::Engine;
use crate::error::Result;
use crate::format::metadata::Horizon;
use crate::format::position::{Id, SegmentNumber, Timestamp};
use crate::format::segment::Summary;
use crate::format::segment_file::{Remainder, Segment};
use crate::log::{Growth, SegmentTable};
use crate::sys::{Caller, Now, block_on, logger};

/// A drained active segment up to this long stays in use, so that a trickle of messages does not
/// create a file each.
const KEEP_ACTIVE_BYTES: u64 = 48 << 10;
/// So does a longer one while puts keep coming, since the next put would have to wait for a roll.
const BUSY_WITHIN: Duration = Duration::from_millis(250);
/// The wall clock may be set while an idle queue waits for a message to reach some age.
pub(super) const WALL_CLOCK_POLL: Duration = Duration::from_secs(10);

/// What a checkpoint is for, beyond recording the state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Goal {
    /// No caller waits for it, so it takes care not to hold up puts.
    Background,
    /// A caller has asked for it.
    Requested,
    /// Bring a backlog that was stored under other options below the cap.
    Open { may_drop: bool },
    /// Make room under the cap.
    Room { growth: Growth, may_drop: bool },
    /// Give back whatever can be spared.
    DiskFull,
}

impl Goal {
    /// A call that waits for room does not wait for a removal that has failed before.
    pub(super) fn retries_removals(self) -> bool {
        !matches!(self, Self::Room { .. } | Self::DiskFull)
    }
}

#[derive(Default)]
pub(super) struct Retention {
    pub retain_acked: Duration,
    /// Every consumer has read all segments before this one.
    pub passed: SegmentNumber,
    /// The segments before this one have been checked for holding no message at all.
    checked: SegmentNumber,
    /// The segments that no consumer needs.
    pub acked: BTreeSet<SegmentNumber>,
    /// The newest segment of which unacked messages were discarded.
    pub discarded_in: Option<SegmentNumber>,
    /// The `.bad` files up to this segment may hold text that has been discarded.
    pub discarded_through: Option<SegmentNumber>,
    pub expiry: Expiry,

    // What could not be removed.
    pub failed: BTreeSet<SegmentNumber>,
    pub has_quarantine_failed: bool,
    /// Segments whose first removal has failed, since one last succeeded.
    pub new_failures: u32,
    /// The last segment that was checked for having been deleted by hand.
    pub probed: SegmentNumber,
    /// The uptime before which the log does not name the slowest consumer again.
    pub quiet_until: Duration,
}

impl Retention {
    pub fn new(retain_acked: Duration) -> Self {
        Self { retain_acked, ..Self::default() }
    }

    pub fn retains_acked(&self) -> bool {
        !self.retain_acked.is_zero()
    }

    /// For how much longer `retain_acked` keeps a segment.
    pub fn time_retained(&self, table: &SegmentTable, segment: &Segment, now: &Now) -> Duration {
        if !self.retains_acked() || table.is_below_floor(segment) {
            return Duration::ZERO;
        }
        now.time_to_age(self.retain_acked, segment.summary.last_time, || segment.clock_origin)
    }

    /// Lets the next plan try the `.bad` files again.
    pub fn retry_quarantine(&mut self) {
        self.has_quarantine_failed = false;
    }
}

/// Where a discard ends.
#[derive(Clone, Copy)]
pub(super) struct Boundary {
    /// The part of the last segment that is discarded.
    pub last: Summary,
    pub floor: Id,
    pub horizon: Horizon,
}

impl Boundary {
    /// Right behind what a segment holds now. `active` must have been read before the segment.
    pub fn behind(segment: &Segment, active: SegmentNumber, now: &Now) -> Self {
        let (last, may_grow) = (segment.summary, segment.number() >= active);
        let floor = if may_grow { last.end_position().id() } else { last.segment.next().id(0) };
        Self { last, floor, horizon: segment.horizon(now.wall) }
    }

    /// Inside a segment, right before `rest`. No earlier message was put after `time`.
    pub fn before(segment: &Segment, rest: Remainder, time: Timestamp) -> Self {
        let (floor, messages) =
            (segment.number().id(rest.next.index), segment.summary.messages - rest.messages);
        let last = Summary { end: rest.next, messages, last_time: rest.time, ..segment.summary };
        Self { last, floor, horizon: Horizon { id: floor, time } }
    }
}

impl Engine {
    /// Removes every message, and returns how many there were.
    pub fn clear(&self) -> Result<u64> {
        self.log.directory.check_process()?;
        let mut files = self.files();
        self.log.check_open()?;
        let (compaction, cleared) = (files.cancel_compaction(), files.clear());
        drop(files);
        // Its output holds some of the cleared text.
        if let Some(compaction) = compaction {
            block_on(compaction.wait(self.log.directory.runtime(), Caller::Thread));
        }
        cleared
    }
}

impl Files<'_> {
    /// Returns how many messages the consumer with the most had.
    pub fn clear(&mut self) -> Result<u64> {
        let log = &self.engine.log;
        self.pause_appends();
        // Under `Synced`, this also publishes the puts that still wait for their fsync.
        log.sync()?;
        log.check_identity()?;
        let newest = log.table().newest().map(Segment::number);
        let cleared = newest.map_or(0, |newest| self.discard_through(newest, Reason::Cleared));
        self.state.retention.discarded_in = newest;
        logger::info!("{}: {cleared} unacked messages cleared", log.directory);
        self.checkpoint(Goal::Requested).map(|()| cleared)
    }

    /// Whether a checkpoint for `goal` would remove a file.
    pub(super) fn can_remove(&mut self, goal: Goal) -> bool {
        !self.preview(goal).is_empty()
    }

    /// What a checkpoint for `goal` would do.
    pub(super) fn preview(&mut self, goal: Goal) -> Plan {
        // It would first sync all that is written.
        let written = self.engine.log.written();
        self.decide(goal, written, written)
    }

    /// Drops the messages that `goal` calls for, and returns the files that may be
    /// [removed](Self::remove) once the next checkpoint is stored.
    pub(super) fn plan_removals(&mut self, goal: Goal) -> Plan {
        let log = &self.engine.log;
        let (written, synced) = (log.written(), log.synced());
        let mut plan = self.decide(goal, written, synced);
        if let Some(last) = plan.drop_through {
            self.discard_through(last, Reason::Dropped);
            plan = Plan { drop_through: None, ..self.decide(goal, written, synced) };
        }
        if plan.removals.last() == Some(&written.segment) && !log.seal_drained(written) {
            plan.removals.pop();
        }
        for &number in &plan.removals {
            self.raise_horizon_past(number);
        }
        plan
    }

    /// Notes that a segment is about to lose messages.
    pub(super) fn raise_horizon_past(&self, number: SegmentNumber) {
        let log = &self.engine.log;
        let Some(segment) = log.table().get(number).copied() else { return };
        let mut latest = log.directory.now();
        if !segment.is_counted && !self.state.retention.failed.contains(&number) {
            // The clock may have been set back since its last put.
            match log.last_time_in(&segment) {
                Ok(time) => latest = latest.max(time),
                Err(error) => logger::warn!("{}: {error}", log.directory),
            }
        }
        log.table().raise_horizon(segment.horizon(latest));
    }

    fn is_needed(&self, segment: SegmentNumber) -> bool {
        self.engine.each_backlog(|backlog| backlog.needs(segment)).any(|needs| needs)
    }

    /// It first brings the acked segments up to date. If it spares the active segment only because puts
    /// are still coming, it asks for another checkpoint.
    fn decide(&mut self, goal: Goal, written: Summary, synced: Summary) -> Plan {
        let log = &self.engine.log;
        self.find_acked(written.segment);
        // In this order: under `Synced`, an fsync may publish messages at any moment, and no
        // consumer needs them before that.
        let published = log.table().get(written.segment).map(|active| active.summary);
        let is_active_drained = published == Some(written) && !self.is_needed(written.segment);

        let (state, now, table) = (&self.state.retention, log.clock.now(), log.table());
        let (excess, may_drop) = match goal {
            Goal::Background | Goal::Requested => (0, false),
            Goal::Open { may_drop } => (table.cap.overrun(Growth::default()), may_drop),
            Goal::Room { growth, may_drop } => {
                (table.cap.excess(growth), may_drop && !table.cap.is_dropping_in_vain(growth))
            }
            // Nobody knows how much is missing, so the least is removed, and the put tries again.
            Goal::DiskFull => (1, false),
        };
        let rules = Rules {
            excess,
            // Dropping frees nothing while no file can be removed.
            may_drop: may_drop && state.new_failures < 2,
            quarantine_bytes: if state.has_quarantine_failed {
                0
            } else {
                self.state.quarantine.bytes()
            },
        };

        let is_removable =
            |segment: &&Segment| !table.keeps_header(segment) || segment.has_frames();
        let usage = |segment: &Segment, is_kept| {
            let kept = if table.keeps_header(segment) { segment.layout.header_bytes } else { 0 };
            let (bytes, is_oversized) =
                (segment.file_bytes.saturating_sub(kept), segment.is_oversized);
            Usage { segment: segment.number(), bytes, is_kept, is_oversized }
        };
        // One that has been given up for room stays so if its removal fails, or nothing would try again.
        let is_retained = |segment: &Segment| {
            !state.failed.contains(&segment.number())
                && !state.time_retained(&table, segment, &now).is_zero()
        };

        let sealed = state.acked.range(..synced.segment);
        let sealed = sealed.filter(|it| goal.retries_removals() || !state.failed.contains(it));
        let sealed = sealed.filter_map(|&number| table.get(number)).filter(is_removable);

        let active = table.get(written.segment).filter(is_removable);
        let active = active.filter(|active| is_active_drained && active.summary == written);
        let is_large = active.is_some_and(|active| active.file_bytes > KEEP_ACTIVE_BYTES);
        // After the clock was set back, the last put may seem to lie far ahead.
        let gap = now.wall.since(written.last_time).max(written.last_time.since(now.wall));
        let is_busy = goal == Goal::Background && gap < BUSY_WITHIN;
        if is_large && is_busy {
            log.upkeep.note_change();
        }
        let active = active.map(|active| {
            let was_discarded =
                state.discarded_in == Some(written.segment) && table.is_below_floor(active);
            usage(active, !was_discarded && (is_retained(active) || !is_large || is_busy))
        });
        let acked = sealed.map(|segment| usage(segment, is_retained(segment))).chain(active);

        let unacked =
            table.above_floor().filter(|segment| !state.acked.contains(&segment.number()));
        let unacked =
            unacked.filter(|segment| segment.number() != written.segment || active.is_none());
        let discarded = state.discarded_through.filter(|_| rules.quarantine_bytes > 0);
        Plan { discarded, ..plan::plan(acked, unacked.map(|segment| usage(segment, false)), rules) }
    }

    /// Brings the acked segments, and the candidates for compaction, up to date.
    pub(super) fn find_acked(&mut self, active: SegmentNumber) {
        let (log, mut passed, mut changed) = (&self.engine.log, active, BTreeSet::new());
        for (reading, mut released) in
            self.engine.each_backlog(|it| (it.reading(), it.take_released()))
        {
            passed = passed.min(reading.unwrap_or(active));
            changed.append(&mut released);
        }
        let (state, table) = (&mut self.state.retention, log.table());
        let passed = passed.max(state.passed);
        changed.extend(table.range(state.passed..passed).map(Segment::number));
        changed.extend(
            table.range(state.checked.max(passed).min(active)..active).map(Segment::number),
        );
        // A crash or a run of bare marks leaves segments that no cursor has to pass.
        let is_passed = |it: &Segment| it.number() < passed || it.summary.messages == 0;
        changed.retain(|&number| number < active && table.get(number).is_some_and(is_passed));
        drop(table);
        (state.passed, state.checked) = (passed, state.checked.max(active));
        for number in changed {
            if !self.is_needed(number) {
                self.state.retention.acked.insert(number);
                self.state.candidates.forget(number);
            } else if log.config.compacts() {
                self.state.candidates.note_change(number, log.clock.uptime());
            }
        }
    }

    /// Consumers are about to need other segments than before, from this one on.
    pub fn reconsider_from(&mut self, from: SegmentNumber) {
        self.cancel_compaction();
        self.state.candidates.reconsider_from(from);
        let state = &mut self.state.retention;
        (state.passed, state.checked) = (state.passed.min(from), state.checked.min(from));
        state.acked.split_off(&from);
        state.failed.split_off(&from);
    }

    /// Whether files have come to wait for their removal, because of their age, since the last call.
    pub(super) fn take_has_aged_out(&mut self) -> bool {
        let has_expired = std::mem::take(&mut self.state.retention.expiry.has_freed_files);
        let retains = self.state.retention.retains_acked();
        let removals = if retains { self.preview(Goal::Background).removals } else { Vec::new() };
        // What could not be removed waits for the timer, or a put that lacks room would retry it without end.
        has_expired || removals.iter().any(|it| !self.state.retention.failed.contains(it))
    }

    /// How long until `retain_acked` lets the next segment go.
    pub(super) fn time_to_next_release(&self) -> Option<Duration> {
        let (log, state) = (&self.engine.log, &self.state.retention);
        let active = state.retains_acked().then(|| log.written().segment)?;
        let (now, table) = (log.clock.now(), log.table());
        let segments = state.acked.iter().chain([&active]).filter_map(|&number| table.get(number));
        let mut times = segments.map(|segment| state.time_retained(&table, segment, &now));
        times.find(|time| !time.is_zero()).map(|time| time.min(WALL_CLOCK_POLL))
    }

    fn discard_through(&mut self, last: SegmentNumber, reason: Reason) -> u64 {
        let log = &self.engine.log;
        let (now, active) = (log.clock.now(), log.written().segment);
        let boundary = log.table().get(last).map(|segment| Boundary::behind(segment, active, &now));
        self.state.retention.discarded_through = Some(last);
        boundary.map_or(0, |boundary| self.discard(boundary, reason))
    }

    /// Returns the most that a consumer has lost.
    pub(super) fn discard(
        &mut self,
        Boundary { last, floor, horizon }: Boundary,
        reason: Reason,
    ) -> u64 {
        let mut most = 0;
        for consumer in self.engine.consumers().iter() {
            let discarded = consumer.change(|state| {
                state.recall_offer();
                state.backlog.discard_through(&last, floor, reason)
            });
            most = most.max(discarded);
        }
        let mut table = self.engine.log.table();
        table.raise_floor(floor);
        table.raise_horizon(horizon);
        if most > 0 {
            self.state.retention.discarded_in = Some(last.segment);
        }
        most
    }
}
