//! `put`: encode with no lock held, append under the append lock, and wait for an fsync if the
//! durability asks for one. Anything slow that must come first is done with appends paused, and
//! then the put starts again.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::room::{self, Line};
use super::{Parts, background};
use crate::config::Config;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::files::metadata_file;
use crate::format::builder::{Builder, EncodedFrame};
use crate::format::frame::{self, SourceMark};
use crate::format::metadata::MAX_SOURCES;
use crate::log::{AppendLock, Appended, Appender, Pause, Prerequisite};
use crate::quota::{Growth, MARKS_STEP_BYTES};
use crate::retention::Goal;
use crate::sync::{Caller, Latch, block_on};

/// The ids that a put gave out; `None` if it repeats an earlier put of its source.
pub(crate) type Ids = Option<Range<u64>>;

/// How far one attempt to append has come.
enum Attempt {
    Done(Appended),
    Blocked(Box<Obstacle>),
}

/// What a put has to deal with before its next attempt.
enum Obstacle {
    Paused(Arc<Latch>),
    Prepare(Preparation, Pause),
    NoRoom(Growth),
}

enum Preparation {
    Log(Prerequisite),
    GrowMarks,
    UndoWrite(Error),
}

/// Checks and encodes the messages. Nothing is queued yet.
#[inline]
pub(crate) fn encode(
    context: &Context,
    source: Option<(&str, u64)>,
    messages: impl IntoIterator<Item: AsRef<[u8]>>,
) -> Result<EncodedFrame> {
    let Config { min_message_bytes: min, max_message_bytes: max, encryption_key, .. } =
        context.config;
    context.directory.check_process()?;
    let mark = source.map(|(source, mark)| checked_mark(source, mark)).transpose()?;
    let messages = messages.into_iter();
    let mut builder = Builder::new(mark, context.sealer(encryption_key)?, messages.size_hint().0);
    let (mut bytes, cap) = (0, context.config.max_disk_bytes.unwrap_or(u64::MAX));
    let is_too_long = messages.size_hint().0 > frame::MAX_MESSAGES as usize;
    for message in messages {
        let message = message.as_ref();
        let len = message.len();
        let reason = if len < min {
            format!("a message of {len} bytes: min_message_bytes is {min}")
        } else if len > max {
            format!("a message of {len} bytes: max_message_bytes is {max}")
        } else if bytes + len as u64 > cap {
            format!("a frame of {} bytes or more: max_disk_bytes is {cap}", bytes + len as u64)
        } else if is_too_long || !builder.push(message) {
            let (messages, bytes) = (frame::MAX_MESSAGES, frame::MAX_BODY_BYTES);
            format!("a batch of more than {messages} messages or {bytes} bytes")
        } else {
            bytes += (len + frame::END_BYTES) as u64;
            continue;
        };
        return Err(Error::MessageSize { reason });
    }
    builder
        .finish()
        .map_err(|rejected| rejected.into_error(context.directory.path()).unwrap_or(Error::Closed))
}

fn checked_mark(source: &str, mark: u64) -> Result<SourceMark> {
    let (len, limit) = (source.len(), frame::MAX_SOURCE_BYTES);
    if (1..=limit).contains(&len) {
        return Ok(SourceMark { source: source.to_owned(), mark });
    }
    Err(Error::invalid(format!("a source name has {len} bytes, but must have 1 to {limit}")))
}

/// [`put`] for a thread, with the timeout of the options.
pub(crate) fn put_blocking(parts: &Arc<Parts>, frame: &mut EncodedFrame) -> Result<Ids> {
    block_on(put(parts, frame, parts.context.config.put_timeout(), Caller::Thread))
}

/// Queues a frame. At the cap it waits for `timeout`. It may be cancelled at any `await`: the frame
/// is then queued whole or not at all.
#[inline]
pub(crate) async fn put(
    parts: &Arc<Parts>,
    frame: &mut EncodedFrame,
    timeout: Duration,
    caller: Caller,
) -> Result<Ids> {
    parts.context.directory.check_process()?;
    let (context, mut line) = (&parts.context, Line::new(parts, timeout, caller));
    let Appended { ids, commit_to, wants_spare } = loop {
        if context.config.max_age.is_some() {
            parts.retention.expire(&context.now());
        }
        // What waits is boxed, so that the future of an ordinary put is small and quick.
        let wait = match try_append(parts, frame, &line)? {
            Attempt::Done(appended) => break appended,
            Attempt::Blocked(obstacle) => Box::pin(overcome(parts, *obstacle, &mut line, caller)),
        };
        wait.await?;
    };
    drop(line);

    if wants_spare {
        parts.jobs.prepare_spare();
    }
    if let Some(sequence) = commit_to {
        Box::pin(parts.log.commit(sequence, caller)).await?;
    }
    background::tick_if_overdue(parts);
    if context.timers.must_puts_sync() {
        parts.log.sync()?;
    }
    Ok(ids)
}

async fn overcome(
    parts: &Arc<Parts>,
    obstacle: Obstacle,
    line: &mut Line<'_>,
    caller: Caller,
) -> Result<()> {
    let runtime = parts.context.directory.runtime();
    match obstacle {
        Obstacle::Paused(resumed) => resumed.wait(runtime, caller).await,
        Obstacle::Prepare(preparation, pause) => {
            let parts = parts.clone();
            runtime.run(caller, move || prepare(&parts, preparation, &pause)).await?;
        }
        Obstacle::NoRoom(growth) => line.find_room(growth).await?,
    }
    Ok(())
}

#[inline]
fn try_append(parts: &Parts, frame: &mut EncodedFrame, line: &Line) -> Result<Attempt> {
    let mut appender = match parts.log.lock_for_append()? {
        AppendLock::Held(appender) => appender,
        AppendLock::Paused(resumed) => return blocked(Obstacle::Paused(resumed)),
    };
    let mut needs_marks_room = false;
    match frame.mark() {
        Some(SourceMark { source, mark }) => match appender.marks().written(source) {
            Some(last) if *mark <= last => return Ok(Attempt::Done(appender.skip(true))),
            Some(_) => {}
            None => needs_marks_room = !has_room_for_source(&parts.context, &appender, source)?,
        },
        None if frame.count() == 0 => return Ok(Attempt::Done(appender.skip(false))),
        None => {}
    }

    let log_bytes = appender.place(frame);
    let preparation = match appender.prerequisite(frame) {
        Some(prerequisite) => Some(Preparation::Log(prerequisite)),
        None => needs_marks_room.then_some(Preparation::GrowMarks),
    };
    if parts.context.config.max_disk_bytes.is_some() {
        let marks_bytes =
            if needs_marks_room { metadata_file::len_for(MARKS_STEP_BYTES) } else { 0 };
        let growth = Growth { bytes: marks_bytes, messages: frame.count().into() };
        let quota = parts.context.quota.lock();
        room::check_can_ever_fit(&quota, frame, growth)?;
        let (size, ahead) = (parts.log.table().size(), line.needed_ahead(&quota));
        let has_room = |bytes| quota.excess(size, growth + ahead + Growth::bytes(bytes)) == 0;
        if !has_room(log_bytes) {
            return blocked(Obstacle::NoRoom(growth + Growth::bytes(log_bytes)));
        }
        if matches!(preparation, None | Some(Preparation::Log(Prerequisite::Roll))) {
            appender.preallocate(frame, has_room);
            appender.reserve();
        }
    } else {
        appender.preallocate(frame, |_| true);
    }

    if let Some(preparation) = preparation {
        return blocked(Obstacle::Prepare(preparation, appender.pause()));
    }
    match appender.write(frame) {
        Ok(appended) => Ok(Attempt::Done(appended)),
        Err((error, pause)) => blocked(Obstacle::Prepare(Preparation::UndoWrite(error), pause)),
    }
}

#[cold]
fn blocked(obstacle: Obstacle) -> Result<Attempt> {
    Ok(Attempt::Blocked(Box::new(obstacle)))
}

/// Whether the metadata has room set aside for the mark of a new source.
fn has_room_for_source(context: &Context, appender: &Appender, source: &str) -> Result<bool> {
    if appender.marks().len() >= MAX_SOURCES {
        let reason =
            format!("cannot add the source {source:?}: a queue keeps at most {MAX_SOURCES}");
        return Err(Error::invalid(reason));
    }
    let bytes = appender.marks().encoded_bytes() + SourceMark::encoded_len(source);
    Ok(context.quota.lock().has_room_for_marks(bytes))
}

/// `Ok` means that the put should try again.
fn prepare(parts: &Parts, preparation: Preparation, pause: &Pause) -> Result<()> {
    let mut roller = pause.roller();
    // A put needs these checkpoints to be stored, but not to be complete.
    let prepared = match preparation {
        Preparation::Log(Prerequisite::UnsetCleanFlag) => parts.log.check_open().and_then(|()| {
            let mut checkpoint = parts.checkpointer.lock();
            checkpoint.set_clean(false);
            checkpoint.run(Goal::Routine, Some(&roller)).map(drop)
        }),
        Preparation::Log(Prerequisite::SyncBeforeMark) => parts.log.sync(),
        Preparation::Log(Prerequisite::Roll) => parts.log.check_open().and_then(|()| roller.roll()),
        Preparation::GrowMarks => parts.checkpointer.lock().grow_marks(),
        Preparation::UndoWrite(error) => roller.undo_write(error),
    };
    match prepared {
        // On a full disk, what acked messages still take up is given back before the put fails.
        Err(error) if error.is_no_space() && parts.checkpointer.can_free_space(Goal::DiskFull) => {
            parts.checkpointer.lock().run(Goal::DiskFull, Some(&roller)).map(drop)
        }
        other => other,
    }
}
