//! `seek` and `remove`: the calls that change a consumer's backlog by hand.

use std::time::SystemTime;

use super::epochs::Older;
use super::{ConsumerCore, reader};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::format::metadata::Horizon;
use crate::format::position::{Id, Timestamp};
use crate::format::records::MAX_REMOVED;
use crate::log::Target;
use crate::sys::{Caller, block_on, logger};
use crate::upkeep::{Files, Goal};

/// One for the removed message, and one that is left for a get.
const RECORDS_TO_REMOVE: usize = 2;

/// Where [`Consumer::seek`](crate::Consumer::seek) goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Seek {
    /// The oldest message that is still stored, acked or not.
    Oldest,
    /// Past the newest message. It discards the backlog, so that only later puts are delivered.
    End,
    /// The message with this id, or else the next one that is stored.
    Id(u64),
    /// The message with the lowest id that was put at or after this time, to the millisecond.
    Time(SystemTime),
}

/// What [`Consumer::seek`](crate::Consumer::seek) did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sought {
    /// The consumer's depth right after the seek.
    pub depth: u64,
    /// Messages at or after the target may already have been removed, so the replay may lack some.
    pub has_gap: bool,
    /// Acked messages that it has brought back.
    pub rewound: u64,
    /// Unacked messages that it has discarded.
    pub skipped: u64,
}

pub(super) fn seek(
    engine: &Engine,
    consumer: &ConsumerCore,
    to: Seek,
    older: Older,
) -> Result<Sought> {
    let log = &engine.log;
    log.directory.check_process()?;
    // While this is held, no segment is replaced or removed.
    let mut files = engine.files();
    consumer.lock().check_open()?;
    log.sync()?;
    files.expire_all()?;
    let target = match to {
        Seek::Oldest => Target::default(),
        Seek::End => Target { id: Id(u64::MAX), ..Target::default() },
        Seek::Id(id) => Target { id: Id(id), ..Target::default() },
        Seek::Time(time) => Target { time: time.into(), ..Target::default() },
    };
    let counts = || consumer.view(|backlog| (backlog.counters.rewound, backlog.counters.skipped));
    let before = counts();
    let (first, depth) = move_cursor(&mut files, consumer, target, older)?;
    let after = counts();
    let (rewound, skipped) = (after.0 - before.0, after.1 - before.1);
    let has_gap = has_gap(log.table().horizon(), to, first);
    logger::info!("{consumer}: a seek to {to:?} leaves {depth} unacked messages");
    files.checkpoint(Goal::Requested)?;
    log.check().map(|()| Sought { depth, has_gap, rewound, skipped })
}

/// Returns the first message at the target, and the consumer's new depth.
fn move_cursor(
    files: &mut Files,
    consumer: &ConsumerCore,
    target: Target,
    older: Older,
) -> Result<(Option<Id>, u64)> {
    let log = &consumer.log;
    let floor = log.table().floor();
    let (summary, rest) = log.locate(Target { id: target.id.max(floor), ..target })?;
    files.reconsider_from(summary.segment);
    let depth = consumer.change(|state| {
        state.recall_offer();
        state.backlog.seek(summary, rest, older);
        state.backlog.depth()
    });
    Ok(((rest.messages > 0).then(|| summary.segment.id(rest.next.index)), depth))
}

/// At `open`, makes a consumer do without the records from `id` on, for which there is no room.
pub(crate) fn move_cursor_back(files: &mut Files, consumer: &ConsumerCore, id: Id) -> Result<()> {
    move_cursor(files, consumer, Target { id, ..Target::default() }, Older::Keep)?;
    let repeated = consumer.view(|backlog| {
        backlog.write_off_from(id);
        std::mem::take(&mut backlog.counters.rewound)
    });
    logger::warn!(
        "{consumer}: the metadata has no room for the records from message {} on, so those messages \
         start afresh, and {repeated} acked messages will repeat",
        id.0
    );
    Ok(())
}

/// Whether messages may be missing from the target on. `first` is the first message that is kept.
fn has_gap(horizon: Horizon, to: Seek, first: Option<Id>) -> bool {
    let lacks_later = first.is_some_and(|first| first < horizon.id);
    match to {
        Seek::End => false,
        Seek::Oldest => lacks_later,
        Seek::Id(id) => Id(id) < horizon.id,
        Seek::Time(time) => {
            lacks_later || (horizon.id > Id(0) && Timestamp::from(time) <= horizon.time)
        }
    }
}

/// Removes one unacked message from a consumer's backlog. `false` if there is none with this id.
pub(super) fn remove(engine: &Engine, consumer: &ConsumerCore, id: Id) -> Result<bool> {
    let log = &engine.log;
    log.directory.check_process()?;
    consumer.lock().check_open()?;
    log.sync()?;
    if consumer.view(|backlog| backlog.is_unread(id)) {
        // The first unread message can then simply be passed. Any other needs a record.
        reader::read_unread(engine, consumer)?;
    }
    loop {
        let mut files = engine.files();
        consumer.lock().check_open()?;
        let is_stored_unread = consumer.view(|backlog| backlog.is_unread(id)) && log.holds(id)?;
        let refuse = |why: &str| {
            let advice = "get the earlier messages first, or seek";
            Err(Error::invalid(format!("cannot remove message {}: {why}; {advice}", id.0)))
        };
        let removed = consumer.change(|state| {
            state.recall_offer();
            let backlog = &mut state.backlog;
            // A put since the first look can make any higher id look unread.
            if backlog.is_unread(id) && !is_stored_unread {
                Ok(Some(false))
            } else if !backlog.needs_record_to_remove(id) {
                Ok(Some(backlog.remove(id)))
            } else if backlog.removed.len() >= MAX_REMOVED {
                refuse(&format!(
                    "a consumer can have at most {MAX_REMOVED} unread messages removed"
                ))
            } else if backlog.records() + RECORDS_TO_REMOVE <= backlog.room.records {
                Ok(Some(backlog.remove(id)))
            } else if backlog.room.is_growth_pointless {
                refuse("the metadata has no room to record that")
            } else {
                Ok(None)
            }
        })?;
        if let Some(was_unacked) = removed {
            if was_unacked {
                logger::info!("{consumer}: message {} is removed", id.0);
            }
            files.checkpoint(Goal::Requested)?;
            return log.check().map(|()| was_unacked);
        }
        let compaction = files.grow_room(consumer, RECORDS_TO_REMOVE)?;
        drop(files);
        if let Some(compaction) = compaction {
            block_on(compaction.wait(log.directory.runtime(), Caller::Thread));
        }
    }
}
