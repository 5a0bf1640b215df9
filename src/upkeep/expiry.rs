//! Discards the messages that are older than `max_age`, by raising the log's floor. The floor may lie
//! inside a segment, so `depth`, the lag and a listing agree with what a get would find.

use std::time::Duration;

use super::Files;
use super::retention::{Boundary, WALL_CLOCK_POLL};
use crate::consumer::Reason;
use crate::error::Result;
use crate::format::position::{Id, SegmentNumber, Timestamp};
use crate::format::segment::Summary;
use crate::format::segment_file::Segment;
use crate::log::Target;

/// Moving the floor within a segment takes a few reads. So it is moved every twentieth of `max_age`,
/// within these limits. A get never hands out an expired message, wherever the floor is.
const MIN_STEP: Duration = Duration::from_millis(10);
const MAX_STEP: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Expiry {
    /// A segment and the floor in it, and the time of the first message from there on.
    last_step: ((SegmentNumber, Id), Timestamp),
    /// The uptime before which the floor moves only past whole segments.
    next_step: Duration,
    /// Text that has expired waits for a checkpoint to leave the disk.
    pub has_freed_files: bool,
}

impl Files<'_> {
    /// Returns how long until there is more to do.
    pub fn expire(&mut self) -> Option<Duration> {
        let next = self.raise_floor(false).unwrap_or_else(|error| {
            // A get or a put meets the same error, and returns it.
            self.engine.log.directory.housekeeping_failed(&error, log::Level::Debug);
            Some(MAX_STEP)
        });
        next.map(|time| time.min(WALL_CLOCK_POLL))
    }

    /// Leaves no expired message above the floor, whether it is acked or not.
    pub fn expire_all(&mut self) -> Result<()> {
        self.raise_floor(true).map(drop)
    }

    fn raise_floor(&mut self, is_exact: bool) -> Result<Option<Duration>> {
        let log = &self.engine.log;
        let Some(max_age) = log.config.max_age else { return Ok(None) };
        let (now, retains) = (log.clock.now(), self.state.retention.retains_acked());
        let has_copies = self.state.quarantine.bytes() > 0;
        loop {
            let unacked =
                Vec::from_iter(self.engine.each_backlog(|backlog| backlog.oldest()).flatten());
            let first_unacked = unacked.iter().map(|(id, _)| id.segment()).min();
            let (active, table) = (log.written().segment, log.table());
            // If no frame is left in a segment, the records of its messages age from the open.
            let has_messages = |it: &&Segment| {
                !table.is_below_floor(it)
                    || (Some(it.number()) == first_unacked && it.number() < active)
            };
            let floor = table.floor();
            let Some(&oldest) = table.range(floor.segment()..).find(has_messages) else {
                return Ok(None);
            };
            drop(table);
            if !oldest.is_counted {
                log.count(oldest)?;
                continue;
            }
            let time_left = |time| now.time_to_age(max_age, time, || oldest.clock_origin);
            let Summary { segment: number, first_time, last_time, .. } = oldest.summary;
            if time_left(last_time).is_zero() {
                let expired =
                    self.discard(Boundary::behind(&oldest, active, &now), Reason::Expired);
                let state = &mut self.state.retention;
                state.discarded_through = Some(number);
                if expired > 0 || retains || has_copies {
                    (state.discarded_in, state.expiry.has_freed_files) = (Some(number), true);
                }
                continue;
            }

            // Acked messages matter only if a seek can get them.
            let in_segment = unacked.iter().filter(|(id, _)| id.segment() == number);
            let earliest = in_segment.map(|&(_, time)| time).min();
            let Some(earliest) = (retains || is_exact).then_some(first_time).or(earliest) else {
                return Ok((!unacked.is_empty() || has_copies).then(|| time_left(last_time)));
            };
            let expiry = &mut self.state.retention.expiry;
            let (step_floor, step_time) = expiry.last_step;
            let has_stepped = step_floor == (number, floor);
            let earliest =
                earliest.max(if has_stepped { step_time } else { first_time }).min(last_time);
            let next_step = if is_exact { now.uptime } else { expiry.next_step };
            let wait = time_left(earliest).max(next_step.saturating_sub(now.uptime));
            if !wait.is_zero() {
                return Ok(Some(wait.min(time_left(last_time))));
            }
            expiry.next_step = now.uptime + (max_age / 20).clamp(MIN_STEP, MAX_STEP);
            let time = first_where(earliest, last_time, |time| !time_left(time).is_zero());
            self.discard_before(&oldest, Target { id: floor, time })?;
        }
    }

    fn discard_before(&mut self, segment: &Segment, target: Target) -> Result<()> {
        let log = &self.engine.log;
        let rest = log.locate_in(segment, target)?;
        if segment.number().id(rest.next.index) > target.id
            && rest.messages < segment.summary.messages
        {
            let time = Timestamp::from_millis(target.time.millis().saturating_sub(1));
            self.discard(Boundary::before(segment, rest, time), Reason::Expired);
            log.upkeep.note_change();
        }
        let mut next_time = rest.time;
        if next_time < target.time {
            // The floor stands before corruption, until the next valid frame expires.
            let next = log.frame_from(segment, rest.next)?;
            next_time = next.map_or(segment.summary.last_time, |frame| frame.header.time);
        }
        let step_floor = (segment.number(), log.table().floor());
        self.state.retention.expiry.last_step = (step_floor, next_time.max(target.time));
        Ok(())
    }
}

/// The first time after `low` that passes `test`, as `high` does.
fn first_where(low: Timestamp, high: Timestamp, test: impl Fn(Timestamp) -> bool) -> Timestamp {
    let (mut low, mut high) = (low.millis(), high.millis());
    while low + 1 < high {
        let middle = low.midpoint(high);
        if test(Timestamp::from_millis(middle)) { high = middle } else { low = middle }
    }
    Timestamp::from_millis(high)
}
