//! Syncing the log. Whoever makes an fsync answers the puts that waited for it.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use super::Log;
use super::writer::Writer;
use crate::config::Durability;
use crate::error::{Error, Result};
use crate::format::segment::Summary;
use crate::sys::{File, Guard, Whereabouts, logger};

impl Log {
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

        let start = self.clock.uptime();
        let previous = previous.map_or(Ok(()), |(open, summary)| {
            if open.segment.file_bytes > summary.end.offset {
                open.file.truncate(summary.end.offset)?;
                self.table().set_file_bytes(summary.segment, summary.end.offset);
            }
            open.file.sync()
        });
        // The kernel may have dropped the pages, and a second fsync would then succeed falsely.
        previous.and_then(|()| active.sync()).or_else(|error| self.fail(error))?;
        let took = self.clock.uptime() - start;

        let is_synced = self.config.durability == Durability::Synced;
        if is_synced && let Err(error) = self.check_identity_of(Some(&active)) {
            self.check()?;
            logger::debug!("{}: {error}", self.directory);
        }

        let mut writer = self.writer.lock();
        writer.end_sync(covered, took);
        self.gauges.unsynced_bytes.store(writer.written.bytes - covered.bytes, Relaxed);
        self.gauges.syncs.fetch_add(1, Relaxed);
        if is_synced {
            self.publish(&mut writer, covered.summary);
            self.announce_completion(&mut writer);
        }
        self.unlock(writer);
        Ok(())
    }

    /// Makes what `summary` covers readable.
    #[inline]
    pub(super) fn publish(&self, writer: &mut Writer, summary: Summary) {
        let since = writer.unpublished_since.unwrap_or(summary.last_time);
        let is_all = summary.messages == writer.written.summary.messages;
        writer.unpublished_since = (!is_all).then_some(since.max(summary.last_time));
        let file_bytes = writer.active.as_ref().map_or(0, |active| active.segment.file_bytes);
        self.table().publish(summary, file_bytes, since, &mut writer.readers);
    }

    /// Stops all writing for good, and returns the `SyncFailed` that puts get from now on.
    pub(super) fn fail<T>(&self, error: Error) -> Result<T> {
        let Error::Io { operation, path, source } = error else { return Err(error) };
        let mut writer = self.writer.lock();
        let failure = writer.failure.get_or_insert_with(|| {
            let failure = Error::SyncFailed { operation, path, source };
            logger::error!("{}: {failure}", self.directory);
            failure
        });
        let failure = failure.duplicate();
        self.gauges.has_failed.store(true, Relaxed);
        writer.line.fail_all(&failure);
        self.announce_completion(&mut writer);
        self.unlock(writer);
        Err(failure)
    }

    /// Ends all writing if the next open would not find what is written. It returns `SyncFailed`
    /// only if the queue must not touch its files any more.
    pub fn check_identity(&self) -> Result<Whereabouts> {
        let active = self.writer.lock().active.as_ref().map(|active| active.file.clone());
        match self.check_identity_of(active.as_deref()) {
            Ok(whereabouts) => Ok(whereabouts),
            // Only the active segment is gone, so acks can still be recorded.
            Err(Error::SyncFailed { .. })
                if self.directory.whereabouts()? == Whereabouts::InPlace =>
            {
                Ok(Whereabouts::InPlace)
            }
            Err(error) => Err(error),
        }
    }

    fn check_identity_of(&self, active: Option<&File>) -> Result<Whereabouts> {
        let directory = &self.directory;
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
