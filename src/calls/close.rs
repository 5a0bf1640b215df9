//! The ways in which a queue ends: `finish`, `close` and `delete`.

use super::{Parts, maintain};
use crate::checkpoint::{CheckpointGuard, Recorded};
use crate::consumer::Status;
use crate::error::{Error, Result};
use crate::files::segment_file::Segment;
use crate::format::names::FileName;
use crate::format::position::SegmentNumber;
use crate::log::{Phase, Roller};
use crate::retention::Goal;
use crate::storage::Whereabouts;

pub(super) enum Lifecycle {
    Open,
    /// With what went wrong on the way out.
    Closed(Option<Error>),
}

pub(crate) fn finish(parts: &Parts) {
    if parts.context.directory.runtime().is_forked() {
        return;
    }
    parts.log.enter(Phase::Finished);
    parts.consumers.all().iter().for_each(|consumer| consumer.getters.wake_all());
}

pub(crate) fn close(parts: &Parts) -> Result<()> {
    parts.context.directory.check_process()?;
    parts.movers.run_all();
    let closed = shut_down(parts, |roller, checkpoint| {
        let whereabouts = parts.log.check_identity()?;
        let upgraded = match maintain::has_due_times(parts) {
            true => maintain::enter_format_2_with(parts, roller, checkpoint),
            false => Ok(()),
        };
        roller.discard_spare();
        let trimmed = roller.trim_and_sync();
        checkpoint.set_clean(trimmed.is_ok());
        let recorded = checkpoint.run(Goal::Routine, Some(roller)).and_then(Recorded::into_result);
        let is_found = match whereabouts {
            Whereabouts::InPlace => Ok(()),
            _ => Err(parts.context.directory.moved_error()),
        };
        parts.isolation.close(recorded.is_ok());

        let results = [parts.log.check().and(trimmed), recorded, upgraded, is_found];
        let mut errors = results.into_iter().filter_map(Result::err);
        let first = errors.next();
        errors.for_each(|error| log::warn!("{}: {error}", parts.context.directory));
        first.map_or(Ok(()), Err)
    });
    // An `Ok` promises that the acks are recorded, so a second call repeats a failure.
    closed.unwrap_or_else(|| match &*parts.lifecycle.lock() {
        Lifecycle::Closed(Some(error)) => Err(error.duplicate()),
        _ => Ok(()),
    })
}

pub(crate) fn delete(parts: &Parts) -> Result<()> {
    parts.context.directory.check_process()?;
    let deleted = shut_down(parts, |roller, checkpoint| {
        // The queue is cleared first, so that a crash while its files are removed leaves an empty
        // queue. If that fails, it can still be deleted.
        if let Err(error) = maintain::clear_with(parts, roller, checkpoint) {
            let depth = parts.consumers.furthest_behind().map_or(0, |(_, depth)| depth);
            log::warn!(
                "{}: deleting it with {depth} unacked messages: {error}",
                parts.context.directory
            );
        }
        remove_all_files(parts, roller.take_unused_segment().map(FileName::Segment))
    });
    deleted.unwrap_or(Err(Error::Closed))
}

/// Lets go of everything without a checkpoint, as a crash would.
pub(crate) fn abandon(parts: &Parts) {
    shut_down(parts, |_, _| Ok(()));
}

/// Turns everyone away, waits for the I/O in progress, runs `last`, and lets go of the files and
/// the lock. `None` if that has been done before.
fn shut_down(
    parts: &Parts,
    last: impl FnOnce(&mut Roller, &mut CheckpointGuard) -> Result<()>,
) -> Option<Result<()>> {
    parts.log.enter(Phase::Closed);
    let consumers = parts.consumers.all();
    consumers.iter().for_each(|consumer| consumer.end(Status::Closed));
    // Dropping these may close dead-letter queues, which has to wait until no lock is held.
    let _routes = parts.movers.take_all();

    let mut lifecycle = parts.lifecycle.lock();
    let Lifecycle::Open = *lifecycle else { return None };
    let _no_compaction = parts.compactor.cancel();
    let _readers: Vec<_> = consumers.iter().map(|consumer| consumer.reader.lock()).collect();
    let pause = parts.log.pause();
    let (mut roller, mut checkpoint) = (pause.roller(), parts.checkpointer.lock());
    parts.context.timers.close();
    parts.jobs.cancel();

    let result = last(&mut roller, &mut checkpoint);
    checkpoint.close_file();
    roller.close_files();
    parts.isolation.close(false);
    consumers.iter().for_each(|consumer| consumer.go_idle());
    parts.context.directory.release_ownership();
    *lifecycle = Lifecycle::Closed(result.as_ref().err().map(Error::duplicate));
    Some(result)
}

/// `unused` is a segment that was created, or half created, and never written.
fn remove_all_files(parts: &Parts, unused: Option<FileName>) -> Result<()> {
    let directory = &parts.context.directory;
    let mut segments: Vec<_> =
        parts.log.table().range(..).map(Segment::number).map(FileName::Segment).collect();
    let newest = segments.pop();
    let others = [FileName::Compacting, FileName::InFlight].into_iter();
    for name in segments.into_iter().chain(unused).chain(others) {
        directory.remove(name)?;
    }
    parts.context.quarantine.lock().remove_through(directory, SegmentNumber::LAST)?;
    // The newest segment outlasts the metadata, so that the uid is never found without the highest
    // number that was used under it. The lock keeps others out until the end.
    for name in [Some(FileName::Metadata), newest].into_iter().flatten() {
        directory.sync()?;
        directory.remove(name)?;
    }
    directory.sync()?;
    directory.remove_lock()
}
