//! Chooses the next segment to compact: one that every consumer has read and that is mostly acked, or
//! else one to compress. It does no I/O, and looks only at segments that have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use super::Files;
use super::backoff::{Backoff, Cause};
use super::retention::WALL_CLOCK_POLL;
use crate::format::frame::{END_BYTES, HEADER_BYTES};
use crate::format::position::{Id, SegmentNumber};
use crate::format::segment_file::Segment;
use crate::sys::Latch;

/// A segment is compacted once it has had no ack for this long. Until then, what is left of it is
/// probably just in flight.
const QUIET_FOR: Duration = Duration::from_secs(1);

/// How badly the space is needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Urgency {
    None,
    PutWaits,
    /// Otherwise something is dropped, refused or stalled.
    LastChance,
}

#[derive(Default)]
pub(super) struct Candidates {
    /// Read by every consumer and kept by some unacked messages, with the uptime of the last ack.
    pinned: BTreeMap<SegmentNumber, Duration>,
    /// The same, and quiet. They are judged as soon as `retain_acked` lets their acked messages go.
    quiet: BTreeSet<SegmentNumber>,
    /// Unread by some consumer.
    uncompressed: BTreeSet<SegmentNumber>,
    /// The segments before this one have been considered for compression.
    considered: SegmentNumber,
    /// Oversized, and only a drop can make them shorter.
    pub unshrinkable: BTreeSet<SegmentNumber>,
    backoff: Backoff,
    running: Option<Arc<Running>>,
}

/// Which messages a compaction keeps.
pub(super) enum Keep {
    /// It only compresses.
    All,
    /// These, in order. If their lengths are not known, the segment has to be read to tell whether it
    /// is sparse.
    Unacked { ids: Vec<Id>, must_measure: bool },
    /// These, in order, and all from the first unread one on. The segment is oversized.
    Needed { ids: Vec<Id>, first_unread: Id },
    /// So many, from this one on. The earlier ones have been dropped.
    From { first: Id, messages: u32 },
}

impl Keep {
    /// Whether it shortens an oversized segment.
    pub fn is_for_new_cap(&self) -> bool {
        matches!(self, Self::Needed { .. } | Self::From { .. })
    }
}

/// One compaction, from its choice to its end.
pub(super) struct Running {
    pub segment: Segment,
    pub keep: Keep,
    pub is_cancelled: AtomicBool,
    ended: Arc<Latch>,
}

impl Running {
    pub fn new(segment: Segment, keep: Keep) -> Self {
        Self { segment, keep, is_cancelled: false.into(), ended: Arc::default() }
    }
}

/// Whether a segment is at least twice as long as the messages that are needed of it would make it.
pub(super) fn is_sparse(segment: &Segment, messages: usize, payload_bytes: u64) -> bool {
    let fits_in_half =
        |overhead: usize| payload_bytes + (messages * overhead) as u64 <= segment.file_bytes / 2;
    let are_most_acked = messages <= segment.summary.messages as usize / 2;
    // A message has a frame's header to itself, or else shares one with a batch.
    fits_in_half(HEADER_BYTES)
        || (are_most_acked && (segment.layout.is_compressed || fits_in_half(END_BYTES)))
}

impl Candidates {
    pub fn note_change(&mut self, segment: SegmentNumber, now: Duration) {
        self.quiet.remove(&segment);
        self.pinned.insert(segment, now);
        self.backoff.note_ack(segment);
    }

    pub fn forget(&mut self, segment: SegmentNumber) {
        self.pinned.remove(&segment);
        self.quiet.remove(&segment);
        self.uncompressed.remove(&segment);
        self.unshrinkable.remove(&segment);
        self.backoff.forget(segment);
    }

    /// A seek may make any segment from this one on unread again.
    pub fn reconsider_from(&mut self, from: SegmentNumber) {
        self.pinned.split_off(&from);
        self.quiet.split_off(&from);
        self.considered = self.considered.min(from);
    }

    pub fn running(&self) -> Option<Arc<Running>> {
        self.running.clone()
    }

    pub fn end_running(&mut self) {
        if let Some(running) = self.running.take() {
            running.ended.open();
        }
    }

    /// Whether some compaction has failed, and not succeeded since.
    pub fn is_failing(&self) -> bool {
        !self.backoff.is_empty()
    }

    /// The segment of a compaction that did not finish is a candidate again.
    pub fn try_again(&mut self, running: &Running, failure: Option<(Cause, Duration)>) {
        let number = running.segment.number();
        match running.keep {
            Keep::Unacked { .. } => _ = self.pinned.entry(number).or_default(),
            Keep::All => _ = self.uncompressed.insert(number),
            // The next put that lacks room chooses it again.
            Keep::Needed { .. } | Keep::From { .. } => {}
        }
        if let Some((cause, now)) = failure {
            self.backoff.failed(number, cause, now);
        }
    }

    pub fn done_with(&mut self, segment: SegmentNumber) {
        self.backoff.forget(segment);
    }
}

impl Files<'_> {
    /// Starts a compaction, if one is worthwhile and none is running. Returns a latch that opens when
    /// the running one ends.
    pub(super) fn start_compaction(&mut self, urgency: Urgency) -> Option<Arc<Latch>> {
        let log = &self.engine.log;
        let is_possible = log.config.compacts() && log.check().and(log.check_open()).is_ok();
        if is_possible && self.state.candidates.running.is_none() {
            self.find_acked(log.written().segment);
            self.state.candidates.backoff.note_use(log.table().cap.used());
            // The newest segment is never rewritten: its header stands for the queue's settings.
            let newest = log.table().newest()?.number();
            let choice = self.choose_sparse(newest, urgency);
            let choice = choice.or_else(|| self.choose_uncompressed(newest, urgency))?;
            return Some(self.start(choice));
        }
        Some(self.state.candidates.running.as_ref()?.ended.clone())
    }

    /// None may be running.
    pub(super) fn start(&mut self, compaction: Running) -> Arc<Latch> {
        debug_assert!(self.state.candidates.running.is_none());
        let ended = compaction.ended.clone();
        self.state.candidates.running = Some(Arc::new(compaction));
        self.engine.compaction.run_within(Duration::ZERO);
        ended
    }

    /// Whether an oversized segment has to wait after a failure, although a put lacks room. Its copy may
    /// exceed the cap, so it does not matter that the cap has refused an ordinary one.
    pub(super) fn is_compaction_delayed(&self, number: SegmentNumber) -> bool {
        let backoff = &self.state.candidates.backoff;
        backoff.cause(number) == Some(Cause::Error)
            && self.engine.log.clock.uptime() < backoff.delayed_until(number, true)
    }

    /// The running compaction will not replace its segment. Returns a latch that opens when it ends.
    pub fn cancel_compaction(&self) -> Option<Arc<Latch>> {
        let running = self.state.candidates.running.as_ref()?;
        running.is_cancelled.store(true, SeqCst);
        Some(running.ended.clone())
    }

    fn time_retained(&self, number: SegmentNumber) -> Duration {
        let (now, table) = (self.engine.log.clock.now(), self.engine.log.table());
        let time = table.get(number).map(|it| self.state.retention.time_retained(&table, it, &now));
        time.unwrap_or_default()
    }

    fn choose_sparse(&mut self, newest: SegmentNumber, urgency: Urgency) -> Option<Running> {
        let (now, is_urgent) = (self.engine.log.clock.uptime(), urgency > Urgency::None);
        let mut from = SegmentNumber::default();
        while let Some((&number, &changed_at)) =
            self.state.candidates.pinned.range(from..newest).next()
        {
            from = number.next();
            let is_held =
                || self.engine.each_backlog(|it| it.states().holds_any_in(number)).any(|held| held);
            let is_time = match urgency {
                _ if now < self.state.candidates.backoff.delayed_until(number, is_urgent) => false,
                Urgency::None => now >= changed_at + QUIET_FOR,
                Urgency::PutWaits => now >= changed_at + QUIET_FOR || !is_held(),
                Urgency::LastChance => true,
            };
            if is_time {
                self.state.candidates.pinned.remove(&number);
                self.state.candidates.quiet.insert(number);
            }
        }
        while let Some(&number) = self.state.candidates.quiet.first()
            && (is_urgent || self.time_retained(number).is_zero())
        {
            self.state.candidates.quiet.remove(&number);
            match self.judge(number) {
                Some(choice) => return Some(choice),
                None => self.state.candidates.done_with(number),
            }
        }
        None
    }

    fn judge(&self, number: SegmentNumber) -> Option<Running> {
        let segment = *self
            .engine
            .log
            .table()
            .get(number)
            .filter(|_| number < self.state.retention.passed)?;
        let mut lens = BTreeMap::new();
        for consumer in self.engine.consumers().iter() {
            for record in consumer.lock().backlog.states().in_segment(number) {
                let len = lens.entry(record.id).or_insert(record.len);
                *len = record.len.or(*len);
            }
        }
        let known_bytes = lens.values().flatten().map(|&len| u64::from(len)).sum();
        let has_acked = !segment.is_counted || lens.len() < segment.summary.messages as usize;
        let has_torn_bytes = segment.summary.unbroken.offset < segment.file_bytes;
        let is_worthwhile = !lens.is_empty()
            && (has_acked || has_torn_bytes)
            && is_sparse(&segment, lens.len(), known_bytes);
        let are_few = lens.len() <= segment.summary.messages as usize / 8;
        let must_measure = !are_few && lens.values().any(Option::is_none);
        is_worthwhile.then(|| {
            Running::new(segment, Keep::Unacked { ids: lens.into_keys().collect(), must_measure })
        })
    }

    fn choose_uncompressed(&mut self, newest: SegmentNumber, urgency: Urgency) -> Option<Running> {
        let (engine, first_unread) = (self.engine, self.state.retention.passed);
        if !engine.log.config.compresses {
            return None;
        }
        let Candidates { uncompressed, considered, backoff, pinned, .. } =
            &mut self.state.candidates;
        let may_shrink = |it: &&Segment| {
            !it.layout.is_compacted && !it.is_incompressible && it.summary.messages > 0
        };
        let table = engine.log.table();
        uncompressed.extend(
            table.range(newest.min(*considered)..newest).filter(may_shrink).map(Segment::number),
        );
        drop(table);
        *considered = newest;
        while let Some(&read) = uncompressed.first().filter(|&&number| number < first_unread) {
            uncompressed.remove(&read);
            if !pinned.contains_key(&read) {
                backoff.forget(read);
            }
        }
        let now = engine.log.clock.uptime();
        let is_free = |&number: &SegmentNumber| {
            now >= backoff.delayed_until(number, urgency > Urgency::None)
                && !engine
                    .each_backlog(|backlog| backlog.is_inside(number))
                    .any(|is_inside| is_inside)
        };
        let number = uncompressed.iter().copied().find(is_free)?;
        uncompressed.remove(&number);
        Some(Running::new(*engine.log.table().get(number)?, Keep::All))
    }

    /// How long until time alone makes a segment worth a look.
    pub(super) fn time_to_next_compaction(&self) -> Option<Duration> {
        let (log, Candidates { pinned, quiet, backoff, running, .. }) =
            (&self.engine.log, &self.state.candidates);
        let (now, newest) = (log.clock.uptime(), log.table().newest()?.number());
        if running.is_some() || log.check().is_err() {
            return None;
        }
        let quiet_at = |(&number, &changed_at)| {
            backoff.delayed_until(number, false).max(changed_at + QUIET_FOR)
        };
        let delays = backoff.segments().flat_map(|number| {
            [false, log.lacks_room()].map(|is_urgent| backoff.delayed_until(number, is_urgent))
        });
        let uptimes =
            pinned.range(..newest).map(quiet_at).chain(delays.filter(|&until| until > now));
        let uptimes = uptimes.filter(|&uptime| uptime < Duration::MAX);
        let release = quiet.first().map(|&number| self.time_retained(number).min(WALL_CLOCK_POLL));
        uptimes.map(|uptime| uptime.saturating_sub(now)).chain(release).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::segment::Summary;
    use crate::format::segment_file::Layout;

    #[test]
    fn a_segment_is_sparse_if_what_is_needed_would_take_half_of_it() {
        let summary = Summary { messages: 100, ..Summary::default() };
        let plain = Segment::new(summary, Layout::default(), 10_000);
        let compressed =
            Segment::new(summary, Layout { is_compressed: true, ..plain.layout }, 10_000);
        for (messages, most_bytes) in [(50, 5000 - 50 * 4), (51, 5000 - 51 * 32)] {
            assert!(is_sparse(&plain, messages, most_bytes));
            assert!(!is_sparse(&plain, messages, most_bytes + 1));
        }
        assert!(is_sparse(&compressed, 50, 99_999) && !is_sparse(&compressed, 51, 99_999));
    }
}
