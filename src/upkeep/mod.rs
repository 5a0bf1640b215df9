//! What a queue does by itself, and every change to its files other than an append.
//!
//! One function, [`run`], decides the upkeep. It looks at the queue's state, does what is due, and
//! returns when to run next. Other code changes state and [wakes](Wakeup) it, and never says what to do.
//!
//! | File | Job |
//! |---|---|
//! | `wakeup` | When `run` runs. |
//! | `files` | The lock that all of the following work under. |
//! | `checkpoint`, `records` | Store the metadata, and size its file. |
//! | `settings` | The calls that change what is stored of the queue itself. |
//! | `retention`, `plan`, `removal` | Choose the segments that go, and remove them. |
//! | `expiry` | Discards what is older than `max_age`. |
//! | `room` | Makes room for a put at the cap or the floor. |
//! | `trim` | Shortens a segment that has zeros, or that is too large for a new cap. |
//! | `candidates`, `backoff` | Choose a segment to compact. |
//! | `compaction`, `rewrite` | The job that compacts it. |
//! | `mover` | The job that moves dead letters. |

mod backoff;
mod candidates;
mod checkpoint;
pub(crate) mod compaction;
mod expiry;
mod files;
pub(crate) mod mover;
mod plan;
mod records;
mod removal;
mod retention;
mod rewrite;
mod room;
mod settings;
mod trim;
mod wakeup;

use std::time::Duration;

use self::candidates::Urgency;
pub(crate) use self::files::{FileState, Files};
pub(crate) use self::retention::Goal;
pub(crate) use self::room::get_below_cap;
pub(crate) use self::wakeup::Wakeup;
use crate::engine::Engine;

/// Does what is due, and returns how soon something else will be, even without a call on the queue.
pub(crate) fn run(engine: &Engine) -> Option<Duration> {
    let (log, due) = (&engine.log, engine.log.upkeep.begin_run());
    if let Some(delay) = mover::time_to_next(engine) {
        engine.mover.run_within(delay);
    }
    if due.is_idle {
        for consumer in engine.consumers().iter() {
            let has_kept_batch = consumer.go_idle(due.is_long_idle);
            if has_kept_batch {
                log.upkeep.await_long_idle();
            }
        }
    }

    let mut files = engine.files();
    log.check_open().ok()?;
    log.prepare_spare(false);
    let next_expiry = files.expire();
    let next_look_for_room = files.make_room();

    // Before the look at what can be removed, so that no time runs out unseen between the two.
    let next_release = files.time_to_next_release();
    let has_urgent_acks = engine
        .each_backlog(|backlog| backlog.dead_letters.as_ref().is_some_and(|it| it.needs_checkpoint))
        .any(|needs_checkpoint| needs_checkpoint);
    let has_written_much = log.take_has_written_much();
    if log.upkeep.is_checkpoint_due()
        || has_urgent_acks
        || has_written_much
        || files.take_has_aged_out()
    {
        files.checkpoint_in_background();
    }

    files.start_compaction(Urgency::None);
    let timers = [
        next_expiry,
        next_look_for_room,
        next_release.into_iter().chain(files.time_to_next_release()).min(),
        files.time_to_next_compaction(),
        log.upkeep.time_to_next(),
    ];
    timers.into_iter().flatten().min()
}
