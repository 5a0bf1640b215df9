//! Sizes the metadata file. Each consumer has room in it for a known number of records, and the file
//! grows before that number is passed. So a checkpoint needs no new space, and is never partial.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::candidates::Urgency;
use super::{Files, Goal};
use crate::consumer::{self, Backlog, ConsumerCore};
use crate::error::{Error, Result};
use crate::format::metadata_file::{len_for, slot_bytes};
use crate::format::names::FileName;
use crate::log::{Account, Growth, MARKS_STEP_BYTES, MIN_RECORDS};
use crate::sys::{Latch, logger};

/// A `sync` gives back the room of a batch that has just been acked. A caller who syncs after every
/// batch needs that room again, so this happens no more often than this.
const PROMPT_SHRINK_EVERY: Duration = Duration::from_secs(10);

/// How much room each consumer keeps when the file shrinks.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Margin {
    /// Twice the most that it has held since the last checkpoint.
    ForPeak,
    /// Twice its records.
    ForRecords,
    /// The space is needed.
    None,
}

impl Files<'_> {
    fn total_room(&self) -> usize {
        self.engine.each_backlog(|backlog| backlog.room.records).sum()
    }

    fn len_for_records(&self, records: usize) -> u64 {
        self.engine.log.table().cap.metadata_len(records)
    }

    /// The length that holds every consumer's room.
    pub(super) fn needed_len(&self) -> u64 {
        self.len_for_records(self.total_room())
    }

    /// Makes the file at least `len` long. A lack of room under the cap counts as a lack of space.
    pub(super) fn grow_metadata(&mut self, len: u64) -> Result<()> {
        let log = &self.engine.log;
        let file = self.metadata_file()?;
        if len <= file.len() {
            return Ok(());
        }
        if !log.table().cap.reserve(Account::Metadata, len) {
            let cause = io::Error::new(io::ErrorKind::StorageFull, "max_disk_bytes is reached");
            return Err(Error::io("grow", &log.directory.path_of(FileName::Metadata), cause));
        }
        let grown = file.grow(&log.directory, len);
        log.table().cap.set(Account::Metadata, file.len());
        grown
    }

    pub(super) fn shrink_metadata(&mut self, len: u64) -> Result<()> {
        let log = &self.engine.log;
        let file = self.metadata_file()?;
        let shrunk = if len < file.len() { file.shrink(&log.directory, len) } else { Ok(()) };
        log.table().cap.set(Account::Metadata, file.len());
        shrunk
    }

    /// Sets more of the file aside for marks, without taking from the records.
    pub fn grow_marks(&mut self) -> Result<()> {
        self.grow_metadata(self.needed_len() + len_for(MARKS_STEP_BYTES))?;
        self.engine.log.table().cap.add_marks_room();
        Ok(())
    }

    /// Divides the room that a file of this length has to spare among the consumers.
    fn share_spare_room(&self, len: u64) {
        let consumers = self.engine.consumers();
        let records = self.engine.log.table().cap.records_in(len);
        let share = records.saturating_sub(self.total_room()) / consumers.len();
        for consumer in consumers.iter() {
            consumer.change(|state| state.backlog.room.records += share);
        }
    }

    /// At `open`, gives each consumer room for the records that it has. Those of an older format, or
    /// of a new consumer, may need a longer file. If that cannot be had, the last of `consumers` are the
    /// first to move their cursors back.
    pub fn fit_records(&mut self, consumers: &[Arc<ConsumerCore>]) -> Result<()> {
        let least = |consumer: &ConsumerCore| consumer.view(|backlog| backlog.least_room());
        let wanted = self.len_for_records(consumers.iter().map(|consumer| least(consumer)).sum());
        // The first checkpoint creates the smallest file, and may remove segments to make room for it.
        if wanted > self.needed_len() {
            match self.grow_metadata(wanted) {
                Err(error) if error.is_no_space() => {
                    logger::warn!("{}: {error}", self.engine.log.directory)
                }
                grown => grown?,
            }
        }
        let len = self.metadata_file()?.len();
        let mut spare = self.engine.log.table().cap.records_in(len) - consumers.len() * MIN_RECORDS;
        for consumer in consumers {
            let more = spare.min(least(consumer) - MIN_RECORDS);
            spare -= more;
            consumer.lock().backlog.room.records += more;
            if let Some(id) = consumer.view(|backlog| backlog.first_without_room()) {
                consumer::move_cursor_back(self, consumer, id)?;
            }
        }
        self.share_spare_room(len);
        Ok(())
    }

    /// Tries to give a consumer room for `more` records than it has. The caller then looks at its room
    /// again. If a compaction may make the space, it first waits for the latch.
    pub fn grow_room(
        &mut self,
        consumer: &ConsumerCore,
        more: usize,
    ) -> Result<Option<Arc<Latch>>> {
        let (log, old_len) = (&self.engine.log, self.metadata_file()?.len());
        consumer.lock().check_open()?;
        let (records, room) =
            consumer.view(|backlog| (backlog.records() + more, backlog.room.records));
        if records <= room {
            return Ok(None);
        }
        let others = self.total_room() - room;
        let needed = self.len_for_records(others + records);
        let affordable = |takes_compaction_reserve| {
            len_for(slot_bytes(log.table().cap.max_metadata_len(takes_compaction_reserve)))
        };

        let mut len = self.len_for_records(others + 2 * records).min(affordable(false));
        if len < needed {
            if self.take_spare_room_for(consumer) {
                return Ok(None);
            }
            let growth = Growth::bytes(needed.saturating_sub(old_len));
            if self.free_space(Goal::Room { growth, may_drop: false }) {
                return Ok(None);
            }
            // The metadata takes compaction's room only while no segment is worth compacting.
            if let Some(compaction) = self.start_compaction(Urgency::LastChance) {
                return Ok(Some(compaction));
            }
            len = self.len_for_records(others + records + records / 8).min(affordable(true));
        }
        let grown =
            self.grow_metadata(len.max(needed)).map(|()| len.max(needed)).or_else(|error| {
                let is_worth_less = error.is_no_space() && len > needed;
                if is_worth_less { self.grow_metadata(needed).map(|()| needed) } else { Err(error) }
            });
        match grown {
            Ok(len) => {
                let room = log.table().cap.records_in(len) - others;
                consumer.change(|state| state.backlog.room.records = room);
            }
            Err(_) if self.take_spare_room_for(consumer) => {}
            Err(error) if error.is_no_space() && self.free_space(Goal::DiskFull) => {}
            Err(error) => {
                match error.is_no_space() {
                    true => logger::debug!("{consumer}: new messages wait for an ack: {error}"),
                    false => log.directory.housekeeping_failed(&error, log::Level::Warn),
                }
                consumer.change(|state| {
                    let room = &mut state.backlog.room;
                    (room.stuck_at, room.is_growth_pointless) = (Some(room.records), true);
                });
                log.upkeep.note_change();
            }
        }
        Ok(None)
    }

    /// Gives a consumer half of the room that the others do not use. `false` if there is none.
    fn take_spare_room_for(&self, consumer: &ConsumerCore) -> bool {
        let mut taken = 0;
        for other in self.engine.consumers().iter().filter(|other| other.name() != consumer.name())
        {
            let backlog = &mut other.lock().backlog;
            let half = backlog.room.records.saturating_sub(backlog.least_room()) / 2;
            backlog.room.records -= half;
            taken += half;
        }
        consumer.change(|state| state.backlog.room.records += taken);
        taken > 0
    }

    /// Makes a checkpoint if it would remove a file. `true` if it has.
    fn free_space(&mut self, goal: Goal) -> bool {
        let directory = &self.engine.log.directory;
        let log_failure = |error: &Error| directory.housekeeping_failed(error, log::Level::Debug);
        self.can_remove(goal) && self.checkpoint(goal).inspect_err(log_failure).is_ok()
    }

    fn margin(&self, goal: Goal) -> Margin {
        let (log, next_prompt_shrink) =
            (&self.engine.log, self.state.checkpoints.next_prompt_shrink);
        match goal {
            Goal::Requested if log.clock.uptime() >= next_prompt_shrink => Margin::ForRecords,
            Goal::Room { .. } if log.table().cap.is_metadata_over_its_reserve() => Margin::None,
            Goal::Open { .. } if log.table().cap.overrun(Growth::default()) > 0 => Margin::None,
            Goal::DiskFull => Margin::None,
            _ => Margin::ForPeak,
        }
    }

    /// The file shrinks when most of its records are gone.
    pub(super) fn can_shrink(&mut self, goal: Goal) -> bool {
        let Ok(len) = self.metadata_file().map(|file| file.len()) else { return false };
        let (len, margin) = (len.max(self.needed_len()), self.margin(goal));
        let records = self.engine.each_backlog(|backlog| room_to_keep(backlog, margin)).sum();
        let cap = &self.engine.log.table().cap;
        let shorter = cap.metadata_len(records);
        shorter < len
            && (margin == Margin::None || shorter <= len / 2 || shorter == cap.min_metadata_len())
    }

    /// Takes back the room that the consumers do not need. Returns the length that the file may be cut
    /// to, once both slots hold a later checkpoint.
    pub(super) fn give_back_room(&mut self, goal: Goal) -> Option<u64> {
        if !self.can_shrink(goal) {
            return None;
        }
        let margin = self.margin(goal);
        if margin == Margin::ForRecords {
            self.state.checkpoints.next_prompt_shrink =
                self.engine.log.clock.uptime() + PROMPT_SHRINK_EVERY;
        }
        for consumer in self.engine.consumers().iter() {
            consumer.view(|backlog| backlog.room.records = room_to_keep(backlog, margin));
        }
        let len = self.needed_len();
        self.share_spare_room(len);
        Some(len)
    }
}

fn room_to_keep(backlog: &Backlog, margin: Margin) -> usize {
    let wanted = match margin {
        Margin::ForPeak => 2 * backlog.records().max(backlog.room.peak_held),
        Margin::ForRecords => 2 * backlog.records(),
        Margin::None => 0,
    };
    wanted.min(backlog.room.records).max(backlog.least_room())
}
