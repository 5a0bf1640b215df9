//! `seek` and `remove`: the calls that change a consumer's backlog by hand.

use std::time::SystemTime;

use super::{Parts, maintain};
use crate::consumer::{ConsumerCore, Older};
use crate::error::{Error, Result};
use crate::files::scanner::{NARROW_WINDOW_BYTES, Scanner};
use crate::files::search;
use crate::files::segment_file::{Remainder, Segment};
use crate::format::frame::Frame;
use crate::format::metadata::Horizon;
use crate::format::position::{Id, Place, Timestamp};
use crate::format::progress::MAX_REMOVED;
use crate::format::segment::Summary;
use crate::retention::Goal;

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
}

/// The first message that a seek keeps is the lowest id that meets both bounds.
#[derive(Clone, Copy, Default)]
struct Target {
    id: Id,
    time: Timestamp,
}

pub(crate) fn seek(
    parts: &Parts,
    consumer: &ConsumerCore,
    to: Seek,
    older: Older,
) -> Result<Sought> {
    parts.context.directory.check_process()?;
    // While these are held, no segment is rewritten, read by this consumer, or removed.
    let (_no_compaction, _reader) = (parts.compactor.cancel(), consumer.reader.lock());
    let mut checkpoint = parts.checkpointer.lock();
    consumer.lock().check_open()?;
    parts.log.sync()?;
    let target = match to {
        Seek::Oldest => Target::default(),
        Seek::End => Target { id: Id(u64::MAX), ..Target::default() },
        Seek::Id(id) => Target { id: Id(id), ..Target::default() },
        Seek::Time(time) => Target { time: time.into(), ..Target::default() },
    };
    let sought = loop {
        let floor = parts.log.table().floor();
        let (summary, rest) = locate(parts, Target { id: target.id.max(floor), ..target })?;
        let sought = parts.retention.reconsider(summary.segment, || {
            let table = parts.log.table();
            // Messages may have expired since the target was located.
            let first = (rest.messages > 0).then(|| summary.segment.id(rest.next.index));
            let has_gap = (table.floor() == floor).then(|| has_gap(table.horizon(), to, first))?;
            drop(table);
            Some(consumer.change(|state| {
                state.recall_offer();
                state.backlog.seek(summary, rest, older);
                Sought { depth: state.backlog.depth(), has_gap }
            }))
        });
        if let Some(sought) = sought {
            break sought;
        }
    };
    log::info!("{consumer}: a seek to {to:?} leaves {} unacked messages", sought.depth);
    checkpoint.run(Goal::Routine, None)?.into_result()?;
    parts.log.check().map(|()| sought)
}

/// The segment of the first message at the target, and what lies from there on in that segment.
fn locate(parts: &Parts, target: Target) -> Result<(Summary, Remainder)> {
    let mut from = target.id.segment();
    // Every segment from the target on will be unread, so each needs its count.
    let table = parts.log.table();
    let may_be_reached = |segment: &&Segment| !segment.is_counted && segment.number() >= from;
    let uncounted: Vec<_> = table.range(..).filter(may_be_reached).copied().collect();
    drop(table);
    let last_before = |time| {
        let table = parts.log.table();
        let counted =
            table.range(..).filter(|segment| segment.is_counted && segment.summary.messages > 0);
        counted.take_while(|segment| segment.summary.last_time < time).last().map(Segment::number)
    };
    from = from.max(last_before(target.time).unwrap_or_default());
    for mut segment in uncounted.into_iter().filter(|segment| segment.number() >= from) {
        if let Some(file) = parts.log.open_for_reading(segment.number())? {
            segment.scan(&file)?;
            parts.log.table().insert(segment);
        }
    }

    let table = parts.log.table();
    let reaches = |segment: &&Segment| {
        let Summary { messages, last_time, .. } = segment.summary;
        messages > 0 && segment.summary.end_position().id() > target.id && last_time >= target.time
    };
    let Some(segment) = table.range(from..).find(reaches).copied() else {
        // No message lies at or after the target, so the cursor goes to the end. If there is no
        // segment, it goes to segment 0, which no future segment precedes.
        return Ok(table
            .newest()
            .map_or_else(<_>::default, |newest| (newest.summary, newest.none())));
    };
    drop(table);
    Ok((segment.summary, locate_in(parts, &segment, target)?))
}

fn locate_in(parts: &Parts, segment: &Segment, target: Target) -> Result<Remainder> {
    let (number, summary) = (segment.number(), segment.summary);
    let index = if target.id.segment() == number { target.id.index() } else { 0 };
    if index == 0 && summary.first_time >= target.time {
        return Ok(segment.all());
    }
    let Some(file) = parts.log.open_for_reading(number)? else {
        // Somebody has deleted it. The reader will count its messages as lost.
        let next = Place { index, ..segment.start() };
        return Ok(Remainder {
            next,
            time: summary.first_time,
            messages: segment.count_from(next, None)?,
        });
    };
    let is_before =
        |frame: &Frame| frame.header.end.index <= index || frame.last_time() < target.time;
    let start = search::partition_point(&file, number, segment.start()..summary.end, is_before)?;
    let frame =
        Scanner::new(number, start..summary.end).with_window(NARROW_WINDOW_BYTES).next(&file)?;
    // If corruption comes first, the reader finds it there and counts it.
    let next = Place { index: start.index.max(index), ..start };
    let (next, time) = match frame.filter(|frame| frame.header.start.offset == start.offset) {
        Some(frame) => frame
            .first_from(index, target.time)
            .map_or((next, summary.first_time), |(index, time)| (Place { index, ..start }, time)),
        None => (next, summary.first_time),
    };
    Ok(Remainder { next, time, messages: segment.count_from(next, Some(&file))? })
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
pub(crate) fn remove(parts: &Parts, consumer: &ConsumerCore, id: Id) -> Result<bool> {
    parts.context.directory.check_process()?;
    let (_no_compaction, mut reader) = (parts.compactor.cancel(), consumer.reader.lock());
    consumer.lock().check_open()?;
    parts.log.sync()?;
    let is_stored_unread = consumer.view(|backlog| backlog.is_unread(id)) && is_stored(parts, id)?;
    if is_stored_unread {
        // The first unread message can then simply be passed. Any other has to be remembered.
        reader.read_unread(consumer)?;
    }
    let was_unacked = consumer.change(|state| {
        state.recall_offer();
        let backlog = &mut state.backlog;
        // A put since the first look can make any higher id look unread.
        if backlog.is_unread(id) && !is_stored_unread {
            return Ok(false);
        }
        if backlog.is_unread(id)
            && !backlog.is_first_unread(id)
            && backlog.removed().len() >= MAX_REMOVED
        {
            return Err(Error::invalid(format!(
                "cannot remove message {}: a consumer can have at most {MAX_REMOVED} unread \
                 messages removed; get the earlier messages first, or seek",
                id.0
            )));
        }
        Ok(backlog.remove(id))
    })?;
    if was_unacked {
        log::info!("{consumer}: message {} is removed", id.0);
    }
    if consumer.view(|backlog| !backlog.removed().is_empty()) {
        maintain::enter_format_2(parts)?;
    }
    parts.checkpointer.sync().map(|()| was_unacked)
}

fn is_stored(parts: &Parts, id: Id) -> Result<bool> {
    let Some(segment) = parts.log.table().get(id.segment()).copied() else { return Ok(false) };
    if !segment.has_gap_before(id.index() + 1) {
        return Ok(true);
    }
    let Some(file) = parts.log.open_for_reading(id.segment())? else { return Ok(false) };
    segment.holds(&file, id.index())
}
