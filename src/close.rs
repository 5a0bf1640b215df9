//! The ways in which a queue ends: `finish`, `close` and `delete`.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{OnceLock, Weak};

use crate::consumer::Status;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::format::names::{FileName, SocketName};
use crate::format::position::SegmentNumber;
use crate::format::segment_file::Segment;
use crate::log::put;
use crate::sys::{Caller, Critical, Latch, Whereabouts, block_on, logger};
use crate::upkeep::{Files, Goal, mover};

/// The first caller ends the queue, and any others wait for that.
#[derive(Default)]
pub(crate) struct Ending {
    has_begun: AtomicBool,
    ended: Latch,
    /// What went wrong on the way out.
    error: OnceLock<Error>,
    /// It is stopped first, while the queue still has its lock. Nothing is logged under this.
    guest: parking_lot::Mutex<Option<Weak<dyn Guest>>>,
}

/// Something outside the engine that must end when the queue does.
pub(crate) trait Guest: Send + Sync {
    fn stop(&self);
}

#[cfg(all(feature = "control", unix))]
impl Ending {
    /// Starts the queue's one guest, unless it has one or has begun to end.
    pub fn admit<G: Guest + 'static>(
        &self,
        start: impl FnOnce() -> Result<std::sync::Arc<G>>,
    ) -> Result<Option<std::sync::Arc<G>>> {
        let (_critical, mut guest) = (Critical::enter(), self.guest.lock());
        if self.has_begun.load(SeqCst) {
            return Err(Error::Closed);
        } else if guest.is_some() {
            return Ok(None);
        }
        let started = start()?;
        *guest = Some(std::sync::Arc::downgrade(&started) as _);
        Ok(Some(started))
    }
}

impl Ending {
    /// Stops the guest, if there is one.
    pub fn dismiss(&self) {
        let (_critical, mut guest) = (Critical::enter(), self.guest.lock());
        if let Some(guest) = guest.take().and_then(|guest| guest.upgrade()) {
            guest.stop();
        }
    }
}

pub(crate) fn finish(engine: &Engine) {
    if engine.log.directory.runtime().is_forked() {
        return;
    }
    engine.log.finish();
    for consumer in engine.consumers().iter() {
        consumer.getters.wake_all();
    }
}

pub(crate) fn close(engine: &Engine) -> Result<()> {
    engine.log.directory.check_process()?;
    shut_down(engine, mover::move_all, record_close);
    // An `Ok` promises that the acks are recorded, so a second call repeats a failure.
    outcome(engine)
}

fn record_close(files: &mut Files) -> Result<()> {
    let (engine, log) = (files.engine, &files.engine.log);
    files.pause_appends();
    let whereabouts = log.check_identity()?;
    put::undo_write(files);
    log.discard_spare();
    let trimmed = log.trim_and_sync();
    files.set_clean(trimmed.is_ok());
    let recorded = files.checkpoint(Goal::Requested);
    let is_found = match whereabouts {
        Whereabouts::InPlace => Ok(()),
        _ => Err(log.directory.moved_error()),
    };
    engine.notes.close(log, recorded.is_ok());

    let mut errors =
        [log.check().and(trimmed), recorded, is_found].into_iter().filter_map(Result::err);
    let first = errors.next();
    for error in errors {
        logger::warn!("{}: {error}", log.directory);
    }
    first.map_or(Ok(()), Err)
}

pub(crate) fn delete(engine: &Engine) -> Result<()> {
    let directory = &engine.log.directory;
    directory.check_process()?;
    let is_first = shut_down(
        engine,
        |_| {},
        |files| {
            // The queue is cleared first, so that a crash while its files are removed leaves an empty
            // queue. If that fails, it can still be deleted.
            if let Err(error) = files.clear() {
                let depth = engine.each_backlog(|backlog| backlog.depth()).max().unwrap_or(0);
                logger::warn!("{directory}: deleting it with {depth} unacked messages: {error}");
            }
            remove_all_files(files)
        },
    );
    if is_first { outcome(engine) } else { Err(Error::Closed) }
}

/// Lets go of everything without a checkpoint, as a crash would.
pub(crate) fn abandon(engine: &Engine) {
    shut_down(engine, |_| {}, |_| Ok(()));
}

fn outcome(engine: &Engine) -> Result<()> {
    engine.ending.error.get().map_or(Ok(()), |error| Err(error.duplicate()))
}

/// Turns everyone away, stops the jobs, runs `first` and `last`, and lets go of the files and the lock.
/// `false` if another caller has done that.
fn shut_down(
    engine: &Engine,
    first: fn(&Engine),
    last: impl FnOnce(&mut Files) -> Result<()>,
) -> bool {
    let (log, Ending { has_begun, ended, error, .. }) = (&engine.log, &engine.ending);
    if has_begun.swap(true, SeqCst) {
        block_on(ended.wait(log.directory.runtime(), Caller::Thread));
        return false;
    }
    // A logger or a waker that closed the queue too would wait for its own thread.
    let critical = Critical::enter();
    engine.ending.dismiss();
    log.stop_puts();
    for consumer in engine.consumers().iter() {
        consumer.end(Status::Closed);
    }
    log.upkeep.stop_and_wait();
    engine.files().cancel_compaction();
    engine.compaction.stop_and_wait();
    engine.mover.stop_and_wait();

    first(engine);
    let mut files = engine.files();
    if let Err(failure) = last(&mut files) {
        error.get_or_init(|| failure);
    }
    files.close();
    drop(files);
    for consumer in engine.consumers().iter() {
        consumer.go_idle(true);
    }
    ended.open();
    drop(critical);
    // This may close the dead-letter queues.
    engine.routes.take_all();
    true
}

fn remove_all_files(files: &mut Files) -> Result<()> {
    let (log, directory) = (&files.engine.log, &files.engine.log.directory);
    let unused = log.take_unused_segment().map(FileName::Segment);
    let mut segments =
        Vec::from_iter(log.table().range(..).map(Segment::number).map(FileName::Segment));
    let newest = segments.pop();
    for name in segments.into_iter().chain(unused).chain([FileName::Compacting, FileName::InFlight])
    {
        directory.remove(name)?;
    }
    directory.remove(SocketName)?;
    files.remove_copies(SegmentNumber::LAST)?;
    // The newest segment outlasts the metadata, so that the uid is never found without the highest
    // number that was used under it. The lock keeps others out until the end.
    for name in [Some(FileName::Metadata), newest].into_iter().flatten() {
        directory.sync()?;
        directory.remove(name)?;
    }
    directory.sync()?;
    directory.remove_lock()
}
