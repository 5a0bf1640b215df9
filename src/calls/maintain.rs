//! The calls that end in a checkpoint: `sync`, `clear`, `forget_source`, and changes to the stored
//! settings.

use super::Parts;
use crate::checkpoint::{CheckpointGuard, Recorded};
use crate::consumer::Status;
use crate::error::{Error, Result};
use crate::format::position::SegmentNumber;
use crate::format::settings::Settings;
use crate::log::Roller;
use crate::retention::Goal;

pub(crate) fn sync(parts: &Parts) -> Result<()> {
    parts.context.directory.check_process()?;
    parts.log.check_open().or_else(|closed| parts.log.check().and(Err(closed)))?;
    let upgraded = store_due_times(parts);
    let synced = parts.checkpointer.sync();
    if parts.context.config.compacts() {
        parts.jobs.compact_within(std::time::Duration::ZERO);
    }
    synced.and(upgraded)
}

/// Removes every message, and returns how many there were.
pub(crate) fn clear(parts: &Parts) -> Result<u64> {
    parts.context.directory.check_process()?;
    let (_no_compaction, pause) = (parts.compactor.cancel(), parts.log.pause());
    let roller = pause.roller();
    parts.log.check_open()?;
    clear_with(parts, &roller, &mut parts.checkpointer.lock())
}

pub(super) fn clear_with(
    parts: &Parts,
    roller: &Roller,
    checkpoint: &mut CheckpointGuard,
) -> Result<u64> {
    // Under `Synced`, this also publishes the puts that still wait for their fsync.
    parts.log.sync()?;
    parts.log.check_identity()?;
    let cleared = parts.retention.clear();
    log::info!("{}: {cleared} unacked messages cleared", parts.context.directory);
    checkpoint.run(Goal::Routine, Some(roller))?.into_result().map(|()| cleared)
}

pub(crate) fn forget_source(parts: &Parts, source: &str) -> Result<()> {
    parts.context.directory.check_process()?;
    // With appends paused, the checkpoint passes every frame that could bring the mark back.
    let pause = parts.log.pause();
    let (mut roller, mut checkpoint) = (pause.roller(), parts.checkpointer.lock());
    parts.log.check_open()?;
    parts.log.sync()?;
    roller.forget_source(source);
    checkpoint.run(Goal::Routine, Some(&roller)).map(drop)
}

pub(crate) fn remove_consumer(parts: &Parts, name: &str) -> Result<()> {
    parts.context.directory.check_process()?;
    let (no_compaction, pause) = (parts.compactor.cancel(), parts.log.pause());
    let (mut roller, mut checkpoint) = (pause.roller(), parts.checkpointer.lock());
    parts.log.check_open()?;
    let consumer = parts.consumers.get(name)?;
    if parts.consumers.all().len() == 1 {
        return Err(Error::invalid(format!(
            "cannot remove the consumer {name:?}: it is the last one"
        )));
    }
    parts.log.sync()?;
    let depth = consumer.view(|backlog| backlog.depth());
    parts.retention.reconsider(SegmentNumber::default(), || {
        parts.consumers.remove(name);
        consumer.end(Status::Removed);
    });
    log::info!("{consumer} is removed, with {depth} unacked messages");

    let settings =
        Settings { consumers: parts.consumers.names(), ..parts.log.settings().unwrap_or_default() };
    // If storing the change fails now, a later checkpoint does it.
    parts.context.timers.note_change();
    let recorded = store_settings(settings, Goal::Routine, &mut roller, &mut checkpoint);
    drop((checkpoint, roller, no_compaction));
    drop(pause);
    // This may close a dead-letter queue, so no lock is held.
    parts.movers.remove(name);
    recorded.map(drop)
}

/// Writes `settings` to a new segment header and to both slots of the metadata. If there is no room
/// for the header, the next put creates it.
pub(super) fn store_settings(
    settings: Settings,
    goal: Goal,
    roller: &mut Roller,
    checkpoint: &mut CheckpointGuard,
) -> Result<Recorded> {
    roller.set_settings(settings);
    let has_header = roller.try_roll()?;
    let recorded = checkpoint.run_in_both_slots(goal, Some(roller))?;
    // The checkpoint may have made the room.
    if !has_header && roller.try_roll()? {
        checkpoint.run(goal, Some(roller))
    } else {
        Ok(recorded)
    }
}

/// Moves a queue of format 1 to format 2, which it never leaves.
pub(super) fn enter_format_2(parts: &Parts) -> Result<()> {
    if parts.log.settings().is_some() {
        return Ok(());
    }
    let pause = parts.log.pause();
    let (mut roller, mut checkpoint) = (pause.roller(), parts.checkpointer.lock());
    parts.log.check_open()?;
    enter_format_2_with(parts, &mut roller, &mut checkpoint)
}

pub(super) fn enter_format_2_with(
    parts: &Parts,
    roller: &mut Roller,
    checkpoint: &mut CheckpointGuard,
) -> Result<()> {
    parts.log.check()?;
    match parts.log.settings() {
        None => store_settings(Settings::default(), Goal::Routine, roller, checkpoint).map(drop),
        Some(_) => Ok(()),
    }
}

/// The first `retry_at` needs format 2.
pub(super) fn store_due_times(parts: &Parts) -> Result<()> {
    if has_due_times(parts) { enter_format_2(parts) } else { Ok(()) }
}

pub(super) fn has_due_times(parts: &Parts) -> bool {
    parts.consumers.all().iter().any(|consumer| consumer.lock().backlog.unacked().scheduled() > 0)
}
