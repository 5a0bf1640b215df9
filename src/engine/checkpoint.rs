//! A checkpoint: sync the data, store the metadata, remove the files that it no longer needs.

use std::io;

use super::gate::Pass;
use super::operation::{Chore, Operation, Step};
use super::{Engine, lock};
use crate::error::{Error, Result};
use crate::files::metadata_file::{self, MetadataFile};
use crate::format::metadata::{FIXED_BYTES, Metadata};
use crate::format::names::FileName;
use crate::format::segment::HEADER_BYTES;
use crate::state::Goal;
use crate::state::admission::MARKS_STEP_BYTES;
use crate::state::retention::{Plan, Removal};
use crate::state::tail::CleanFlag;
use crate::storage::Access;

/// How much of the state a stored checkpoint holds.
#[must_use]
pub(super) enum Recorded {
    Everything,
    /// The metadata file could not grow, so a crash would bring back some acked messages.
    Abridged(Error),
}

impl Recorded {
    pub fn into_result(self) -> Result<()> {
        match self {
            Self::Everything => Ok(()),
            Self::Abridged(error) => Err(error),
        }
    }
}

impl Engine {
    pub(super) fn routine_checkpoint(&self, checkpointer: &Pass) -> Result<()> {
        self.checkpoint(Goal::Routine, checkpointer, None)?.into_result()
    }

    /// Puts and gets go on meanwhile, unless the caller keeps the putters out with `writer`.
    pub(super) fn checkpoint(
        &self,
        goal: Goal,
        _checkpointer: &Pass,
        writer: Option<&Pass>,
    ) -> Result<Recorded> {
        let mut file = lock(&self.metadata);
        let file = file.as_mut().ok_or(Error::Closed)?;
        let changes = self.view(|state| state.schedule.changes());
        let synced = self.sync_written();
        // The failure stays in the state, for puts, `sync` and `close` to return. Acks are still
        // recorded, but no message is given up for a put that cannot happen.
        if goal != Goal::Routine {
            synced?;
        }
        let hold = writer.is_none().then(|| self.writer.hold().ok()).flatten();
        let (plan, metadata) = self.update_front(|state| {
            let plan = state.retire(goal, self.now(), writer.is_some() || hold.is_some());
            (plan, state.snapshot(self.uid))
        });
        drop(hold);

        let recorded = self.store_and_remove(file, &metadata, &plan);
        self.update(|state| {
            if let Ok(Recorded::Everything) = recorded {
                state.schedule.record(changes);
            } else {
                state.count_checkpoint_error();
                state.schedule.change();
            }
            state.announce();
        });
        recorded
    }

    fn store_and_remove(
        &self,
        file: &mut MetadataFile,
        metadata: &Metadata,
        plan: &Plan,
    ) -> Result<Recorded> {
        match self.store(file, metadata) {
            Ok(Recorded::Everything) => {
                self.remove_files(plan)?;
                self.shrink_metadata(file, metadata)?;
                Ok(Recorded::Everything)
            }
            // No message in these files is wanted, so if they stand in the way they go first.
            Ok(Recorded::Abridged(error)) | Err(error)
                if error.is_no_space() && !plan.is_empty() =>
            {
                self.remove_files(plan)?;
                self.store(file, metadata)
            }
            other => other,
        }
    }

    fn store(&self, file: &mut MetadataFile, metadata: &Metadata) -> Result<Recorded> {
        let set_aside = FIXED_BYTES + self.view(|state| state.marks.room_bytes());
        let len = metadata_file::len_for(set_aside + metadata.pending_bytes());
        let grown = self.grow_metadata(file, len).and_then(|is_within_cap| {
            let cause = || io::Error::new(io::ErrorKind::StorageFull, "max_disk_bytes is reached");
            let error = || Error::io("grow", &self.directory.path_of(FileName::Metadata), cause());
            is_within_cap.then_some(()).ok_or_else(error)
        });
        let recorded = match grown {
            Ok(()) => {
                file.store(&self.directory, metadata)?;
                Recorded::Everything
            }
            Err(error) if error.is_no_space() && file.slot_bytes() >= set_aside => {
                file.store(&self.directory, &metadata.abridged(file.slot_bytes() - set_aside))?;
                Recorded::Abridged(error)
            }
            Err(error) => return Err(error),
        };
        if !metadata.clean {
            self.update(|state| state.tail.clean_flag = CleanFlag::Unset);
        }
        Ok(recorded)
    }

    /// Makes the file at least `len` long. `false` if the cap has no room for that.
    fn grow_metadata(&self, file: &mut MetadataFile, len: u64) -> Result<bool> {
        if len <= file.len() {
            return Ok(true);
        }
        if !self.update(|state| state.reserve_metadata(len)) {
            return Ok(false);
        }
        let grown = file.grow(&self.directory, len);
        self.update(|state| state.budget.metadata_bytes = file.len());
        grown.map(|()| true)
    }

    /// Gives back the space that a long list of pending messages took, once there is none.
    fn shrink_metadata(&self, file: &mut MetadataFile, metadata: &Metadata) -> Result<()> {
        let floor = self.view(|state| state.metadata_floor());
        if !metadata.pending.is_empty() || file.len() <= floor {
            return Ok(());
        }
        // Into the other slot too, so that both survive the cut.
        file.store(&self.directory, metadata)?;
        let shrunk = file.shrink(&self.directory, floor);
        self.update(|state| state.budget.metadata_bytes = file.len());
        shrunk
    }

    /// Sets more of the metadata file aside for marks, without taking from the pending messages.
    pub(super) fn grow_marks(&self, _checkpointer: &Pass) -> Result<()> {
        let mut file = lock(&self.metadata);
        let file = file.as_mut().ok_or(Error::Closed)?;
        if self.grow_metadata(file, metadata_file::len_for(file.slot_bytes() + MARKS_STEP_BYTES))? {
            self.update(|state| state.marks.add_room(MARKS_STEP_BYTES));
        }
        Ok(())
    }

    /// One file that will not go does not keep the others.
    fn remove_files(&self, plan: &Plan) -> Result<()> {
        if plan.is_empty() {
            return Ok(());
        }
        let mut results: Vec<_> = plan.removals.iter().map(|&r| self.remove_segment(r)).collect();
        if plan.quarantine {
            let mut quarantine = lock(&self.quarantine);
            results.push(quarantine.remove_all(&self.directory));
            self.update(|state| state.budget.quarantine_bytes = quarantine.bytes());
        }
        results.push(self.directory.sync());
        self.first_error(results)
    }

    fn remove_segment(&self, removal: Removal) -> Result<()> {
        let name = FileName::Segment(removal.segment);
        if !removal.keeps_header {
            self.directory.remove(name)?;
        } else if let Some(file) = self.directory.open_if_present(name, Access::Write)? {
            file.cut(HEADER_BYTES)?;
            file.sync()?;
        }
        self.update(|state| state.removed(removal));
        Ok(())
    }

    /// Removes every message, and returns how many there were.
    pub fn clear(&self) -> Result<u64> {
        let writer = self.writer.pass();
        self.view(|state| state.check_open())?;
        self.clear_with(&self.checkpointer.pass(), &writer)
    }

    pub(super) fn clear_with(&self, checkpointer: &Pass, writer: &Pass) -> Result<u64> {
        let before = self.view(|state| state.losses().cleared);
        let recorded = self.checkpoint(Goal::Clear, checkpointer, Some(writer));
        let cleared = self.view(|state| state.losses().cleared) - before;
        log::info!("{}: {cleared} unacked messages cleared", self.directory);
        recorded?.into_result().map(|()| cleared)
    }

    pub fn forget_source(&self, source: &str) -> Result<()> {
        // With putters kept out, the checkpoint passes every frame that could bring the mark back.
        let (writer, checkpointer) = (self.writer.pass(), self.checkpointer.pass());
        self.view(|state| state.check_open())?;
        self.sync_written()?;
        self.update(|state| state.marks.forget(source));
        self.checkpoint(Goal::Routine, &checkpointer, Some(&writer)).map(drop)
    }
}

/// Waits for a checkpoint that covers everything up to its first step. Many can share one.
pub(crate) struct SyncAll<'a> {
    engine: &'a Engine,
    changes: Option<u64>,
}

impl<'a> SyncAll<'a> {
    pub fn new(engine: &'a Engine) -> Self {
        Self { engine, changes: None }
    }
}

impl Operation for SyncAll<'_> {
    type Output = ();

    fn step(&mut self, chore: Result<()>) -> Result<Step<()>> {
        let is_recorded = self.engine.view(|state| {
            let outcome = chore.and_then(|()| match self.changes {
                Some(changes) => Ok(changes),
                None => state.check_open().map(|()| *self.changes.insert(state.schedule.changes())),
            });
            match outcome.map(|changes| state.schedule.is_recorded(changes)) {
                Ok(false) => Ok(false),
                // Acks are recorded even after a failed sync, but that failure is the answer.
                ended => state.tail.check().and(ended),
            }
        })?;
        Ok(if is_recorded {
            Step::Done(())
        } else {
            Step::through(&self.engine.checkpointer, Chore::Checkpoint)
        })
    }
}
