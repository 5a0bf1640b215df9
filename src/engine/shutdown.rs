//! The ways in which a queue ends: finish, close, delete.

use super::gate::Pass;
use super::{Engine, Ownership, lock};
use crate::error::{Error, Result};
use crate::format::names::FileName;
use crate::state::tail::CleanFlag;
use crate::state::{Goal, Phase};

impl Engine {
    pub fn finish(&self) {
        // A put that is in the middle of its write lands before getters hear of the end. One that
        // has the pass is not writing, and will ask again.
        let _hold = self.writer.hold();
        self.update(|state| state.enter(Phase::Finished));
    }

    pub fn close(&self) -> Result<()> {
        let closed = self.shut_down(|writer, checkpointer| {
            let trimmed = self.trim_and_sync(writer);
            if trimmed.is_ok() {
                self.update(|state| state.tail.clean_flag = CleanFlag::Set);
            }
            let recorded = self.checkpoint(Goal::Routine, checkpointer, Some(writer));
            let synced = self.view(|state| state.tail.check());
            self.first_error([synced.and(trimmed), recorded.and_then(|r| r.into_result())])
        });
        // An `Ok` promises that the acks are recorded, so a second call repeats a failure.
        closed.unwrap_or_else(|| match &*lock(&self.lock) {
            Ownership::Released(Some(error)) => Err(error.duplicate()),
            _ => Ok(()),
        })
    }

    pub fn delete(&self) -> Result<()> {
        let deleted = self.shut_down(|writer, checkpointer| {
            // If this is cut short, what remains is then an empty queue. A queue whose disk fails
            // can still be deleted.
            if let Err(error) = self.clear_with(checkpointer, writer) {
                let depth = self.view(|state| state.backlog.depth());
                log::warn!(
                    "{}: deleting it with {depth} unacked messages: {error}",
                    self.directory
                );
            }
            self.remove_all_files()
        });
        deleted.unwrap_or(Err(Error::Closed))
    }

    /// Lets go of everything without a checkpoint, as a crash would.
    pub fn abandon(&self) {
        self.shut_down(|_, _| Ok(()));
    }

    /// Turns everyone away, waits for the I/O under way, runs `last`, and lets go of the files and
    /// the lock. `None` if that has been done before.
    fn shut_down(&self, last: impl FnOnce(&Pass, &Pass) -> Result<()>) -> Option<Result<()>> {
        self.update_front(|state| state.enter(Phase::Closed));
        let mut owner = lock(&self.lock);
        let Ownership::Held(_file_lock) = &*owner else { return None };
        let (writer, reader, checkpointer) =
            (self.writer.pass(), self.reader.pass(), self.checkpointer.pass());
        let result = last(&writer, &checkpointer);
        *lock(&self.metadata) = None;
        self.update(|state| {
            state.tail.close_file();
            state.backlog.shed();
        });
        drop((writer, reader, checkpointer));
        *owner = Ownership::Released(result.as_ref().err().map(Error::duplicate));
        self.join_worker();
        Some(result)
    }

    fn remove_all_files(&self) -> Result<()> {
        let directory = &self.directory;
        let (mut segments, unfinished) = self.view(|state| {
            (state.segments(), state.tail.has_unfinished_file.then(|| state.tail.segment()))
        });
        let newest = segments.pop();
        for segment in segments.into_iter().chain(unfinished) {
            directory.remove(FileName::Segment(segment))?;
        }
        lock(&self.quarantine).remove_all(directory)?;
        // The newest segment outlasts the metadata, so that the uid is never found without the
        // highest number that was used under it. The lock keeps others out until the end.
        let in_order =
            [Some(FileName::Metadata), newest.map(FileName::Segment), Some(FileName::Lock)];
        for name in in_order.into_iter().flatten() {
            directory.sync()?;
            directory.remove(name)?;
        }
        directory.sync()
    }
}
