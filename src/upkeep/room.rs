//! Makes room for the put at the head of the line. What is acked is removed first, then a segment is
//! compacted, and only then is anything dropped, or the put left to wait or refused.

use std::cmp::Reverse;
use std::time::Duration;

use super::candidates::Urgency;
use super::{Files, Goal};
use crate::config::WhenFull;
use crate::error::Result;
use crate::log::Shortage;
use crate::sys::logger;

/// How often to look for room that nobody has announced, such as deleted files.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const NAME_SLOWEST_EVERY: Duration = Duration::from_secs(10);

enum Room {
    /// Something has changed, so that the put should try again.
    Freed,
    /// A compaction is running, and wakes the upkeep when it ends.
    Coming,
    None,
}

impl Files<'_> {
    /// Returns when to look again.
    pub(super) fn make_room(&mut self) -> Option<Duration> {
        let log = &self.engine.log;
        let shortage = log.shortage()?;
        let next_deadline = match self.find_room(shortage) {
            Ok(Room::Coming) => log.time_out_puts(None),
            Ok(Room::None) => {
                self.name_slowest_consumer();
                log.time_out_puts(Some(shortage))
            }
            freed => {
                log.end_shortage(shortage, freed.map(drop));
                None
            }
        };
        next_deadline.map(|time| time.min(POLL_INTERVAL))
    }

    fn find_room(&mut self, Shortage { growth, may_wait, .. }: Shortage) -> Result<Room> {
        let log = &self.engine.log;
        let has_room = log.table().cap.excess(growth) == 0;
        if has_room || self.checkpoint_for_room(Goal::Room { growth, may_drop: false })? {
            return Ok(Room::Freed);
        }
        if self.find_deleted_segments()? {
            return Ok(Room::Freed);
        }
        let urgency = if may_wait { Urgency::PutWaits } else { Urgency::LastChance };
        if self.start_compaction(urgency).is_some() {
            return Ok(Room::Coming);
        }
        let may_drop = log.config.when_full == WhenFull::DropOldest;
        let has_dropped = may_drop && self.checkpoint_for_room(Goal::Room { growth, may_drop })?;
        Ok(if has_dropped { Room::Freed } else { Room::None })
    }

    /// `false` if a checkpoint would free nothing.
    fn checkpoint_for_room(&mut self, goal: Goal) -> Result<bool> {
        if self.can_free_space(goal) { self.checkpoint(goal).map(|()| true) } else { Ok(false) }
    }

    /// Tells the log, now and then, which consumer keeps the queue at its cap.
    fn name_slowest_consumer(&mut self) {
        let (now, consumers) = (self.engine.log.clock.uptime(), self.engine.consumers());
        if consumers.len() == 1 || now < self.state.retention.quiet_until {
            return;
        }
        self.state.retention.quiet_until = now + NAME_SLOWEST_EVERY;
        let lags = self.engine.each_backlog(|it| Some((it.oldest()?.0, Reverse(it.depth()))));
        let holders = lags.zip(consumers.iter()).filter_map(|(lag, consumer)| Some((lag?, consumer)));
        if let Some(((_, Reverse(depth)), slowest)) = holders.min_by_key(|&(lag, _)| lag) {
            logger::warn!("{slowest} holds the space under max_disk_bytes, with {depth} unacked messages");
        }
    }
}
