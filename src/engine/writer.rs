//! The I/O on the active segment: write, sync, cut back, roll.

use std::io;

use event_listener::Listener;

use super::Engine;
use super::gate::Pass;
use crate::error::{Error, Result};
use crate::format::frame::Draft;
use crate::format::names::FileName;
use crate::format::position::{Position, SegmentNumber, Timestamp};
use crate::format::segment::Header;
use crate::state::admission::{Preparation, Slot};
use crate::state::{Goal, State};
use crate::storage::{Access, File};

impl Engine {
    /// Appends a frame, and returns what must be synced before its put may return.
    #[inline]
    pub(super) fn write(
        &self,
        draft: &mut Draft,
        slot: &Slot,
        time: Timestamp,
    ) -> Result<Option<Position>> {
        slot.file.write(draft.stamp(slot.position, time), slot.position.place.offset)?;
        // The zeros only make syncs cheaper, so the put stands without them.
        let zeros = slot.file.write_zeros(slot.zeros.clone());
        let zeros = zeros.inspect_err(|error| log::info!("{}: {error}", self.directory));
        Ok(self.update(|state| {
            state.tail.has_failed_zeros |= zeros.is_err();
            state.appended(draft, time);
            state.owed_sync().inspect(|_| state.group.join())
        }))
    }

    /// Makes sure that no part of a failed write is ever delivered, and returns its error.
    pub(super) fn cut_back(&self, error: Error, writer: &Pass) -> Result<()> {
        if let Err(cut_error) = self.trim_and_sync(writer) {
            log::error!("{}: {error}", self.directory);
            return self.fail(cut_error);
        }
        Err(error)
    }

    pub(super) fn prepare(&self, preparation: Preparation, writer: &Pass) -> Result<()> {
        // A put needs the checkpoint to be stored, but not to be complete.
        let checkpoint = |goal| self.checkpoint(goal, &self.checkpointer.pass(), Some(writer));
        match preparation {
            Preparation::MakeRoom(growth) => checkpoint(Goal::Room(growth)).map(drop),
            Preparation::UnsetCleanFlag => checkpoint(Goal::Routine).map(drop),
            Preparation::GrowMarks => self.grow_marks(&self.checkpointer.pass()),
            Preparation::Roll => self.roll(writer),
        }
    }

    /// Moves the writes to a new segment.
    fn roll(&self, writer: &Pass) -> Result<()> {
        // The new header vouches for the old segment, so that must be on the disk first.
        if self.view(|state| state.tail.file().is_some()) {
            self.trim_and_sync(writer)?;
            self.update(|state| state.tail.seal());
        }
        let header = self.view(|state| Header {
            uid: self.uid,
            segment: state.tail.segment(),
            predecessor: state.predecessor(),
        });
        let file = self.create_segment(&header)?;
        self.update(|state| state.created(file));
        Ok(())
    }

    /// The header and the name are synced before any id is given out, so that no power cut can
    /// make this number look unused.
    fn create_segment(&self, header: &Header) -> Result<File> {
        let name = FileName::Segment(header.segment);
        if header.segment == SegmentNumber::LAST {
            let cause = io::Error::other("the segment numbers are used up");
            return Err(Error::io("create", &self.directory.path_of(name), cause));
        }
        // An earlier attempt may have left a file. None of its ids was given out.
        if self.view(|state| state.tail.has_unfinished_file) {
            self.directory.remove(name)?;
        }
        let file = self.directory.open(name, Access::CreateNew)?;
        self.update(|state| state.tail.has_unfinished_file = true);
        file.write(&header.encode(), 0)?;
        file.sync()?;
        self.directory.sync()?;
        Ok(file)
    }

    /// Makes the active segment end with its last frame, on the disk too.
    pub(super) fn trim_and_sync(&self, _writer: &Pass) -> Result<()> {
        let (file, end, needs_trim) =
            self.view(|state| (state.tail.file(), state.tail.written().end, state.needs_trim()));
        if let Some(file) = file.filter(|_| needs_trim) {
            file.cut(end.offset)?;
            self.update(|state| state.trimmed());
            return self.sync_file(&file, &self.syncer.pass());
        }
        self.sync_written()
    }

    /// Returns once all that is written by now is synced, by this thread or by another. Busy
    /// putters could keep the gate from it for long.
    pub(super) fn sync_written(&self) -> Result<()> {
        let end =
            self.view(|state| state.tail.check().map(|()| state.tail.written().end_position()))?;
        while !self.view(|state| state.tail.is_synced(end))? {
            match self.syncer.try_pass() {
                Ok(syncer) => self.sync_data(&syncer)?,
                Err(comes_back) => comes_back.wait(),
            }
        }
        Ok(())
    }

    /// Syncs for a put, and for the others that are about to ask.
    pub(super) fn sync_group(&self, syncer: &Pass) -> Result<()> {
        let wait = |state: &mut State| {
            Some((state.group.patience()?, self.monitor.listen_as_syncer(state)))
        };
        if let Some((patience, listener)) = self.update(wait) {
            listener.wait_timeout(patience);
        }
        self.sync_data(syncer)
    }

    /// Syncs whatever has been written by now.
    fn sync_data(&self, syncer: &Pass) -> Result<()> {
        let unsynced = self.view(|state| {
            let tail = &state.tail;
            tail.check().map(|()| tail.file().filter(|_| tail.unsynced_bytes() > 0))
        })?;
        unsynced.map_or(Ok(()), |file| self.sync_file(&file, syncer))
    }

    /// One sync runs at a time, because the kernel reports a failure to only one caller.
    fn sync_file(&self, file: &File, _syncer: &Pass) -> Result<()> {
        let covered = self.update(|state| state.tail.check().map(|()| state.begin_sync()))?;
        let start = self.uptime();
        match file.sync() {
            Ok(()) => {
                let took = self.uptime() - start;
                self.update(|state| state.end_sync(covered, took));
                Ok(())
            }
            // The kernel may have dropped the pages, and then a second sync would succeed falsely.
            Err(error) => self.fail(error),
        }
    }

    /// Stops all writing, and returns the `SyncFailed` that puts get from now on.
    fn fail(&self, error: Error) -> Result<()> {
        log::error!("{}: no more puts until it is opened again: {error}", self.directory);
        self.update(|state| {
            state.tail.fail(error);
            state.announce();
            state.tail.check()
        })
    }
}
