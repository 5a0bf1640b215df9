//! Makes room for the put at the head of the line. What is acked is removed first, then a segment is
//! compacted, and only then is anything dropped, or the put left to wait or refused.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use super::candidates::Urgency;
use super::{Files, Goal};
use crate::config::WhenFull;
use crate::engine::Engine;
use crate::error::Result;
use crate::format::position::SegmentNumber;
use crate::log::{Growth, Shortage};
use crate::sys::{Caller, Latch, block_on, logger};

/// How often to look for room that nobody has announced, such as deleted files.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const NAME_SLOWEST_EVERY: Duration = Duration::from_secs(10);
/// Some file systems free a removed file's blocks in the background. Until they have, it looks as if
/// more had to be dropped. So the space is measured so often, and so far apart, before that is believed.
const SETTLE_LOOKS: u32 = 200;
const SETTLE_PAUSE: Duration = Duration::from_millis(5);

enum Room {
    /// Something has changed, so that there may be room now.
    Freed,
    /// A compaction is running. When it ends, it opens this latch and wakes the upkeep.
    Coming(Arc<Latch>),
    None,
}

/// At `open`, brings a backlog from under a larger cap below this one, if messages may be dropped.
pub(crate) fn get_below_cap(engine: &Engine) -> Result<()> {
    let log = &engine.log;
    let must_drop = || {
        log.config.when_full == WhenFull::DropOldest
            && log.table().cap.overrun(Growth::default()) > 0
    };
    while must_drop() {
        let room =
            engine.files().find_room(|may_drop| Goal::Open { may_drop }, Urgency::LastChance)?;
        match room {
            Room::Freed => {}
            Room::Coming(compaction) => {
                block_on(compaction.wait(log.directory.runtime(), Caller::Thread))
            }
            // A copy that has failed leaves its drops unrecorded.
            Room::None => {
                engine.files().checkpoint(Goal::Open { may_drop: false })?;
                break;
            }
        }
    }
    engine.files().settle_oversized();
    Ok(())
}

impl Files<'_> {
    /// Returns when to look again.
    pub(super) fn make_room(&mut self) -> Option<Duration> {
        let log = &self.engine.log;
        let shortage = log.shortage()?;
        let next_deadline = match self.find_room_for(shortage) {
            Ok(Room::Coming(_)) => None,
            Ok(Room::None) => {
                self.name_slowest_consumer();
                log.time_out_puts(shortage)
            }
            freed => {
                log.end_shortage(shortage, freed.map(drop));
                None
            }
        };
        next_deadline.map(|time| time.min(POLL_INTERVAL))
    }

    fn find_room_for(&mut self, Shortage { growth, waits_for_ever, .. }: Shortage) -> Result<Room> {
        let log = &self.engine.log;
        log.measure_space()?;
        if log.table().cap.excess(growth) == 0 {
            return Ok(Room::Freed);
        }
        let urgency = if waits_for_ever { Urgency::PutWaits } else { Urgency::LastChance };
        let room = self.find_room(|may_drop| Goal::Room { growth, may_drop }, urgency)?;
        if matches!(room, Room::Freed) && log.config.min_free_bytes > 0 {
            self.wait_for_freed_space(growth)?;
        }
        Ok(room)
    }

    /// Takes the first step that helps. `goal` is told whether that step may drop messages.
    fn find_room(&mut self, goal: impl Fn(bool) -> Goal, urgency: Urgency) -> Result<Room> {
        if self.can_free_space(goal(false)) {
            return self.checkpoint(goal(false)).map(|()| Room::Freed);
        }
        if self.find_deleted_segments()? {
            return Ok(Room::Freed);
        }
        if let Some(compaction) = self.start_compaction(urgency) {
            return Ok(Room::Coming(compaction));
        }
        if self.engine.log.config.when_full != WhenFull::DropOldest {
            return Ok(Room::None);
        }
        let plan = self.preview(goal(true));
        if (!plan.is_empty() || plan.drop_start_of.is_some())
            && let Some(compaction) = self.shrink_oversized(plan.drop_start_of.map(|it| it.0))?
        {
            return Ok(Room::Coming(compaction));
        }
        match plan.drop_start_of {
            _ if !plan.is_empty() => self.checkpoint(goal(true)).map(|()| Room::Freed),
            Some((segment, excess)) => self.drop_from_oversized(segment, excess),
            None => Ok(Room::None),
        }
    }

    fn drop_from_oversized(&mut self, number: SegmentNumber, excess: u64) -> Result<Room> {
        let log = &self.engine.log;
        let segment = log.table().get(number).copied();
        let Some(segment) = segment.filter(|_| !self.is_compaction_delayed(number)) else {
            return Ok(Room::None);
        };
        // Each time costs a copy, so a put drops as much as it would with an ordinary segment.
        let is_over_cap = log.table().cap.overrun(Growth::default()) > 0;
        let more = log.config.max_disk_bytes.unwrap_or(0) / if is_over_cap { 64 } else { 8 };
        match self.drop_start_of(&segment, excess + more) {
            Ok(Some(compaction)) => return Ok(Room::Coming(compaction)),
            Err(error) if !error.is_no_space() => return Err(error),
            Err(error) => logger::warn!("{}: dropping a whole segment: {error}", log.directory),
            Ok(None) => {}
        }
        log.table().update(number, |segment| segment.is_oversized = false);
        Ok(Room::Freed)
    }

    fn wait_for_freed_space(&self, growth: Growth) -> Result<()> {
        let log = &self.engine.log;
        let is_expected = log.table().cap.below_floor(growth) == 0;
        for _ in 0..if is_expected { SETTLE_LOOKS } else { 0 } {
            log.measure_space()?;
            if log.table().cap.below_floor(growth) == 0 {
                break;
            }
            log.directory.runtime().sleep(SETTLE_PAUSE);
        }
        Ok(())
    }

    /// Tells the log, now and then, which consumer keeps the queue at its cap.
    fn name_slowest_consumer(&mut self) {
        let (now, consumers) = (self.engine.log.clock.uptime(), self.engine.consumers());
        if consumers.len() == 1 || now < self.state.retention.quiet_until {
            return;
        }
        self.state.retention.quiet_until = now + NAME_SLOWEST_EVERY;
        let lags = self.engine.each_backlog(|it| Some((it.oldest()?.0, Reverse(it.depth()))));
        let holders =
            lags.zip(consumers.iter()).filter_map(|(lag, consumer)| Some((lag?, consumer)));
        if let Some(((_, Reverse(depth)), slowest)) = holders.min_by_key(|&(lag, _)| lag) {
            logger::warn!(
                "{slowest} holds the space under {}, with {depth} unacked messages",
                self.engine.log.config.space_limits()
            );
        }
    }
}
