//! Retention: which messages are discarded, and which segments are removed. Nothing else removes a
//! segment from an open queue.
//!
//! Messages are discarded only from the oldest on, by raising the log's floor. A segment is acked
//! once no consumer needs it. Consumers report the segments that they may have stopped needing, so
//! no decision walks the whole segment table.

mod plan;
mod removal;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::plan::Plan;
use self::plan::{Rules, Usage};
use crate::age::{Now, time_to_exceed};
use crate::consumer::{Consumers, Reason};
use crate::context::Context;
use crate::files::segment_file::Segment;
use crate::format::position::SegmentNumber;
use crate::format::segment::Summary;
use crate::log::{Log, Roller, SegmentTable};
use crate::quota::{Account, Growth};
use crate::sync::{Mutex, Rank};

/// A drained active segment up to this long stays in use, so that a trickle of messages does not
/// create a file each.
const KEEP_ACTIVE_BYTES: u64 = 48 << 10;
/// So does a longer one while puts keep coming, since the next put would have to wait for a roll.
const BUSY_WITHIN: Duration = Duration::from_millis(250);
/// The wall clock may be set while an idle queue waits for a message to expire.
const WALL_CLOCK_POLL: Duration = Duration::from_secs(10);

/// What a checkpoint is for, beyond recording the state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Goal {
    /// No caller waits for it, so it takes care not to hold up puts.
    Background,
    /// A caller has asked for it.
    Routine,
    /// Bring a backlog that was stored under other options below the cap.
    Open { may_drop: bool },
    /// Make room under the cap.
    Room { growth: Growth, may_drop: bool },
    /// Give back whatever can be spared.
    DiskFull,
}

pub(crate) struct Retention {
    context: Arc<Context>,
    log: Arc<Log>,
    consumers: Arc<Consumers>,
    retain_acked: Duration,
    state: Mutex<Removable>,
}

#[derive(Default)]
struct Removable {
    /// Every consumer has read all segments before this one.
    passed: SegmentNumber,
    /// The segments before this one have been checked for holding no message at all.
    checked: SegmentNumber,
    /// The segments that no consumer needs.
    acked: BTreeSet<SegmentNumber>,
    /// Fully read segments that unacked messages still keep, and that have changed since compaction
    /// last asked.
    pinned: BTreeSet<SegmentNumber>,
    /// The newest segment of which unacked messages were discarded.
    discarded_in: Option<SegmentNumber>,
    /// The `.bad` files up to this segment may hold text that has been discarded.
    discarded_through: Option<SegmentNumber>,

    // What could not be removed. A put does not wait for another try.
    failed: BTreeSet<SegmentNumber>,
    has_quarantine_failed: bool,
    /// Segments whose first removal has failed, since one last succeeded.
    new_failures: u32,
    /// The last segment that was checked for having been deleted by hand.
    probed: SegmentNumber,
    /// The uptime before which the log does not name the slowest consumer again.
    quiet_until: Duration,
}

impl Retention {
    pub fn new(context: &Arc<Context>, log: &Arc<Log>, consumers: &Arc<Consumers>) -> Self {
        Self {
            context: context.clone(),
            log: log.clone(),
            consumers: consumers.clone(),
            retain_acked: log.settings().unwrap_or_default().retain_acked,
            state: Mutex::new(Rank::Retention, Removable::default()),
        }
    }

    /// Whether a checkpoint for `goal` would remove a file.
    pub fn can_free_space(&self, goal: Goal) -> bool {
        // That checkpoint would first sync all that is written.
        let written = self.log.written();
        !self.decide(&mut self.state.lock(), goal, written, written).is_empty()
    }

    /// Drops the messages that `goal` calls for, and returns the files that may be
    /// [removed](Self::remove) once the next checkpoint is stored.
    pub fn prepare(&self, goal: Goal, roller: Option<&Roller>) -> Plan {
        let (written, synced) = (self.log.written(), self.log.synced());
        let mut state = self.state.lock();
        let mut plan = self.decide(&mut state, goal, written, synced);
        let last = plan.drop_through.and_then(|last| self.log.table().get(last).copied());
        if let Some(last) = last {
            self.discard_through(&mut state, last.number(), Reason::Dropped);
            plan = Plan { drop_through: None, ..self.decide(&mut state, goal, written, synced) };
        }
        drop(state);
        if plan.removals.last() == Some(&written.segment) && !self.log.seal_drained(written, roller)
        {
            plan.removals.pop();
        }
        plan.removals.iter().for_each(|&number| self.raise_horizon_past(number));
        plan
    }

    /// Notes that a segment is about to lose messages.
    pub fn raise_horizon_past(&self, number: SegmentNumber) {
        let (now, mut table) = (self.context.directory.now(), self.log.table());
        let horizon = table.get(number).map(|segment| segment.horizon(now));
        table.raise_horizon(horizon.unwrap_or_default());
    }

    fn decide(&self, state: &mut Removable, goal: Goal, written: Summary, synced: Summary) -> Plan {
        self.find_acked(state, written.segment);
        // In this order: under `Synced`, an fsync may publish messages at any moment, and no
        // consumer needs them before that.
        let published = self.log.table().get(written.segment).map(|active| active.summary);
        let is_active_drained = published == Some(written) && !self.consumers.need(written.segment);
        let (excess, may_drop) = match goal {
            Goal::Background | Goal::Routine => (0, false),
            Goal::Open { may_drop } => (self.log.overrun(), may_drop),
            Goal::Room { growth, may_drop } => (self.log.excess(growth), may_drop),
            // Nobody knows how much is missing, so the least is removed, and the put tries again.
            Goal::DiskFull => (1, false),
        };
        let is_retry = matches!(goal, Goal::Background | Goal::Routine | Goal::Open { .. });
        let quarantine_bytes = self.context.quota.lock().bytes_of(Account::Quarantine);
        let rules = Rules {
            excess,
            // Dropping frees nothing while no file can be removed.
            may_drop: may_drop && state.new_failures < 2,
            quarantine_bytes: if state.has_quarantine_failed { 0 } else { quarantine_bytes },
        };

        let (now, table) = (self.context.now(), self.log.table());
        let newest = table.newest().map(Segment::number);
        // The newest segment keeps its header, so that its number is never used again.
        let is_removable =
            |segment: &&Segment| Some(segment.number()) != newest || segment.has_frames();
        let usage = |segment: &Segment, is_kept| {
            let kept =
                if Some(segment.number()) == newest { segment.layout.header_bytes } else { 0 };
            Usage {
                segment: segment.number(),
                bytes: segment.file_bytes.saturating_sub(kept),
                is_kept,
            }
        };
        let is_retained = |segment: &Segment| !self.time_retained(&table, segment, &now).is_zero();

        let sealed =
            state.acked.range(..synced.segment).filter(|s| is_retry || !state.failed.contains(s));
        let sealed = sealed.filter_map(|&number| table.get(number)).filter(is_removable);
        let active = table.get(written.segment).filter(is_removable);
        let active =
            active.filter(|active| is_active_drained && active.summary == written).map(|active| {
                let is_busy =
                    goal == Goal::Background && now.wall.since(written.last_time) < BUSY_WITHIN;
                let is_large = active.file_bytes > KEEP_ACTIVE_BYTES;
                if is_large && is_busy {
                    self.context.timers.note_change();
                }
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

    /// Brings the set of acked segments up to date.
    fn find_acked(&self, state: &mut Removable, active: SegmentNumber) {
        let (mut passed, mut changed) = (active, BTreeSet::new());
        for consumer in self.consumers.all().iter() {
            consumer.view(|backlog| {
                passed = backlog.reading().map_or(passed, |reading| reading.min(passed));
                changed.append(&mut backlog.take_released());
            });
        }
        let passed = passed.max(state.passed);
        let table = self.log.table();
        changed.extend(table.range(state.passed..passed).map(Segment::number));
        changed.retain(|&number| number < passed && table.get(number).is_some());
        // A crash or a run of bare marks leaves segments that no cursor has to pass.
        let unchecked = table.range(state.checked.max(passed).min(active)..active);
        changed.extend(unchecked.filter(|it| it.summary.messages == 0).map(Segment::number));
        drop(table);
        (state.passed, state.checked) = (passed, state.checked.max(active));
        for number in changed {
            if !self.consumers.need(number) {
                state.acked.insert(number);
            } else if self.context.config.compacts() {
                state.pinned.insert(number);
            }
        }
    }

    /// Runs `change`, after which consumers may need other segments than before, from `from` on.
    /// No message is discarded meanwhile.
    pub fn reconsider<R>(&self, from: SegmentNumber, change: impl FnOnce() -> R) -> R {
        let mut state = self.state.lock();
        (state.passed, state.checked) = (state.passed.min(from), state.checked.min(from));
        state.acked.retain(|&number| number < from);
        state.pinned.retain(|&number| number < from);
        change()
    }

    /// The segments that every consumer has read, that some unacked message keeps, and that have
    /// changed since the last call. Also returns the first segment with an unread message.
    pub fn take_pinned(&self) -> (BTreeSet<SegmentNumber>, SegmentNumber) {
        let (active, mut state) = (self.log.written().segment, self.state.lock());
        self.find_acked(&mut state, active);
        (std::mem::take(&mut state.pinned), state.passed)
    }

    /// For how much longer `retain_acked` keeps a segment.
    pub fn time_retained(&self, table: &SegmentTable, segment: &Segment, now: &Now) -> Duration {
        if self.retain_acked.is_zero() || table.is_below_floor(segment) {
            return Duration::ZERO;
        }
        time_to_exceed(age_of(segment, now), self.retain_acked)
    }

    /// Discards every message, and returns how many the consumer with the most had.
    pub fn clear(&self) -> u64 {
        let mut state = self.state.lock();
        let newest = self.log.table().newest().map(Segment::number);
        let cleared =
            newest.map_or(0, |newest| self.discard_through(&mut state, newest, Reason::Cleared));
        state.discarded_in = newest;
        cleared
    }

    /// Discards the oldest segments, for as long as all their messages are older than `max_age`.
    #[inline]
    pub fn expire(&self, now: &Now) {
        let expired = || self.oldest_expiry(now).filter(|(_, time)| time.is_zero());
        if expired().is_some() {
            let (mut state, mut has_discarded) = (self.state.lock(), false);
            while let Some((oldest, _)) = expired() {
                let unacked = self.discard_up_to(&mut state, oldest, Reason::Expired);
                // Acked messages that were retained are discarded too, and so are `.bad` files.
                if unacked > 0 || self.retains_acked() || self.has_bad_files() {
                    (state.discarded_in, has_discarded) = (Some(oldest.0.segment), true);
                }
            }
            drop(state);
            if has_discarded {
                self.context.timers.checkpoint_now();
            }
        }
    }

    /// The end of the oldest segment above the floor, and how long until it has expired whole.
    fn oldest_expiry(&self, now: &Now) -> Option<(End, Duration)> {
        let (max_age, table) = (self.context.config.max_age?, self.log.table());
        let oldest = table.above_floor().next()?;
        Some((End::of(&table, oldest), time_to_exceed(age_of(oldest, now), max_age)))
    }

    /// How long until time alone gives retention something to do.
    pub fn time_to_next(&self) -> Option<Duration> {
        let (now, retains) = (self.context.now(), !self.retain_acked.is_zero());
        let expiry = self
            .oldest_expiry(&now)
            .filter(|_| retains || !self.consumers.are_empty() || self.has_bad_files());
        let release = retains.then(|| {
            let (active, state) = (self.log.written().segment, self.state.lock());
            let table = self.log.table();
            let first = state.acked.iter().chain([&active]).filter_map(|&number| table.get(number));
            first
                .map(|segment| self.time_retained(&table, segment, &now))
                .find(|time| !time.is_zero())
        });
        let next = expiry.map(|(_, time)| time).into_iter().chain(release.flatten()).min();
        next.map(|time| time.min(WALL_CLOCK_POLL))
    }

    fn has_bad_files(&self) -> bool {
        self.context.quota.lock().bytes_of(Account::Quarantine) > 0
    }

    pub fn retains_acked(&self) -> bool {
        !self.retain_acked.is_zero()
    }

    fn discard_through(&self, state: &mut Removable, last: SegmentNumber, reason: Reason) -> u64 {
        let table = self.log.table();
        let end = table.get(last).map(|segment| End::of(&table, segment));
        drop(table);
        end.map_or(0, |end| self.discard_up_to(state, end, reason))
    }

    /// Returns the most that a consumer has lost.
    fn discard_up_to(&self, state: &mut Removable, End(last, floor): End, reason: Reason) -> u64 {
        let discard = |consumer: &Arc<crate::consumer::ConsumerCore>| {
            consumer.change(|consumer| {
                consumer.recall_offer();
                consumer.backlog.discard_through(&last, floor, reason)
            })
        };
        let discarded = self.consumers.all().iter().map(discard).max().unwrap_or(0);
        // Only now, so that no checkpoint stores a floor above a message that is still unacked.
        self.log.table().raise_floor(floor);
        self.raise_horizon_past(last.segment);
        state.discarded_through = Some(last.segment);
        if discarded > 0 {
            state.discarded_in = Some(last.segment);
        }
        discarded
    }

    /// Tells the log, now and then, which consumer keeps the queue at its cap.
    pub fn name_slowest_consumer(&self) {
        let (now, mut state) = (self.context.directory.runtime().uptime(), self.state.lock());
        let consumers = self.consumers.all();
        if consumers.len() > 1 && now >= state.quiet_until {
            state.quiet_until = now + Duration::from_secs(10);
            drop(state);
            let oldest = |consumer: &Arc<crate::consumer::ConsumerCore>| {
                consumer
                    .view(|backlog| Some((backlog.oldest()?.0, std::cmp::Reverse(backlog.depth()))))
            };
            let holders =
                consumers.iter().filter_map(|consumer| Some((oldest(consumer)?, consumer)));
            if let Some(((_, depth), slowest)) = holders.min_by_key(|&(key, _)| key) {
                log::warn!(
                    "{slowest} holds the space under max_disk_bytes, with {} unacked messages",
                    depth.0
                );
            }
        }
    }
}

/// How far a segment reached when it was chosen, and the floor that lies right behind that.
#[derive(Clone, Copy)]
struct End(Summary, crate::format::position::Id);

impl End {
    fn of(table: &SegmentTable, segment: &Segment) -> Self {
        let may_grow =
            segment.is_counted && table.newest().map(Segment::number) == Some(segment.number());
        let end = segment.summary.end_position().id();
        Self(segment.summary, if may_grow { end } else { segment.number().next().id(0) })
    }
}

/// Of its newest message.
fn age_of(segment: &Segment, now: &Now) -> Duration {
    now.age_of(segment.summary.last_time, || segment.clock_origin)
}
