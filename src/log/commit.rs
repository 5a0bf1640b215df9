//! Syncing the log. Puts that wait for an fsync share one: the first becomes the leader and syncs
//! for all that have written by then, and the others follow.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::Log;
use super::table::Subscribers;
use crate::config::Durability;
use crate::error::{Error, Result};
use crate::storage::{File, Whereabouts};
use crate::sync::{self, Caller, Guard, Latch};
use crate::timers::Timers;

enum Role {
    Leader(Leader),
    Follower(Arc<Latch>),
}

/// The duty to sync for a group. Dropping it releases the followers.
struct Leader(Arc<Log>);

impl Drop for Leader {
    fn drop(&mut self) {
        let followers = self.0.writer.lock().leader.take();
        followers.inspect(|followers| followers.open());
    }
}

/// Readers see a `Synced` put only after its fsync. If the put is cancelled, somebody else has to
/// make that fsync.
struct SyncIfCancelled<'a>(&'a Timers);

impl Drop for SyncIfCancelled<'_> {
    fn drop(&mut self) {
        self.0.checkpoint_now();
    }
}

impl Log {
    /// Returns once the log is synced up to `sequence`.
    pub async fn commit(self: &Arc<Self>, sequence: u64, caller: Caller) -> Result<()> {
        let runtime = self.context.directory.runtime();
        let guard = SyncIfCancelled(&self.context.timers);
        while let Some(role) = self.role_for(sequence)? {
            match role {
                Role::Follower(done) => done.wait(runtime, caller).await,
                Role::Leader(leader) => runtime.run(caller, move || leader.0.lead()).await?,
            }
        }
        std::mem::forget(guard);
        Ok(())
    }

    /// `None` if the log is synced up to `sequence`, and an error if it never will be.
    fn role_for(self: &Arc<Self>, sequence: u64) -> Result<Option<Role>> {
        if self.synced_sequence.load(Acquire) >= sequence {
            return Ok(None);
        }
        let mut writer = self.writer.lock();
        if writer.synced.sequence >= sequence {
            return Ok(None);
        }
        writer.check()?;
        if writer.active.is_none() {
            let path = self.context.directory.path().into();
            let source = io::Error::other("the queue was closed without an fsync");
            return Err(Error::SyncFailed { operation: "sync", path, source });
        }
        Ok(Some(match &writer.leader {
            Some(done) => Role::Follower(done.clone()),
            None => {
                writer.leader = Some(Arc::default());
                Role::Leader(Leader(self.clone()))
            }
        }))
    }

    fn lead(&self) -> Result<()> {
        let timeout = || self.writer.lock().group.timeout();
        if timeout().is_some() {
            let waiter = self.leaders.join(Caller::Thread);
            // A thread's wait cannot fail.
            _ = timeout().map(|timeout| sync::block_on(waiter.wait(timeout)));
        }
        // A failure also stays in the writer, where the followers find it.
        self.sync()
    }

    /// Returns once all that is written by now is synced.
    pub fn sync(&self) -> Result<()> {
        let wanted = self.writer.lock().written.sequence;
        let fsync = self.fsync.lock();
        let writer = self.writer.lock();
        if writer.synced.sequence >= wanted && writer.unsynced_previous.is_none() {
            return writer.check();
        }
        drop(writer);
        self.fsync(&fsync)
    }

    /// Syncs the files that are open for writing, even if no frame is new.
    pub(super) fn fsync(&self, _: &Guard<()>) -> Result<()> {
        let mut writer = self.writer.lock();
        writer.check()?;
        let Some(active) = writer.active.as_ref().map(|active| active.file.clone()) else {
            return Ok(());
        };
        let (previous, covered) = (writer.unsynced_previous.clone(), writer.begin_sync());
        drop(writer);

        let runtime = self.context.directory.runtime();
        let start = runtime.uptime();
        let previous = previous.map_or(Ok(()), |(open, summary)| {
            if open.segment.file_bytes > summary.end.offset {
                open.file.truncate(summary.end.offset)?;
                self.table().set_file_bytes(summary.segment, summary.end.offset);
            }
            open.file.sync()
        });
        // The kernel may have dropped the pages, and a second fsync would then succeed falsely.
        previous.and_then(|()| active.sync()).or_else(|error| self.fail(error))?;
        let took = runtime.uptime() - start;

        let is_synced = self.context.config.durability == Durability::Synced;
        if is_synced && let Err(error) = self.check_identity_of(Some(&active)) {
            self.check()?;
            log::debug!("{}: {error}", self.context.directory);
        }

        let mut writer = self.writer.lock();
        writer.end_sync(covered, took);
        let readers = is_synced.then(|| self.publish(&mut writer, covered.summary));
        self.synced_sequence.store(covered.sequence, Release);
        drop(writer);
        readers.into_iter().for_each(Subscribers::wake);
        Ok(())
    }

    /// Ends all writing if the next open would not find what is written. It returns `SyncFailed`
    /// only if the queue must not touch its files any more.
    pub fn check_identity(&self) -> Result<Whereabouts> {
        let active = self.writer.lock().active.as_ref().map(|active| active.file.clone());
        match self.check_identity_of(active.as_deref()) {
            Ok(whereabouts) => Ok(whereabouts),
            // Only the active segment is gone, so acks can still be recorded.
            Err(Error::SyncFailed { .. })
                if self.context.directory.whereabouts()? == Whereabouts::InPlace =>
            {
                Ok(Whereabouts::InPlace)
            }
            Err(error) => Err(error),
        }
    }

    fn check_identity_of(&self, active: Option<&File>) -> Result<Whereabouts> {
        let directory = &self.context.directory;
        let lost = |path, cause| self.fail(Error::io("sync", path, io::Error::other(cause)));
        match (directory.whereabouts()?, active) {
            (Whereabouts::DeletedOrReplaced, _) => {
                lost(directory.path(), "the directory or its lock file was deleted or replaced")
            }
            (_, Some(active)) if directory.has_lost(active)? && self.is_active(active) => {
                lost(active.path(), "the file was deleted or replaced")
            }
            (whereabouts, _) => Ok(whereabouts),
        }
    }

    fn is_active(&self, file: &File) -> bool {
        self.writer.lock().active.as_ref().is_some_and(|active| std::ptr::eq(&*active.file, file))
    }
}
