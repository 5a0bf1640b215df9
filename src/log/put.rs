//! A put, from its call to its answer.
//!
//! 1. The caller [`encode`]s its frame, with no lock held.
//! 2. It [`start`]s: a `Flushed` put with nobody ahead writes in place, and any other joins the line.
//! 3. The leader, in [`lead`], writes the line with one call and syncs it once. The leader is one of
//!    the blocked threads, or else a job on the pool.
//! 4. What stands in the way of a write is dealt with in [`prepare`]. A lack of room is left to the
//!    upkeep.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::Log;
use super::append::{Obstacle, Preparation};
use super::line::{Answer, Shortage, Torn};
use super::writer::Writer;
use crate::config::{Config, Durability};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::format::builder::{Builder, EncodedFrame};
use crate::format::frame::{self, SourceMark};
use crate::sys::{self, Caller, Critical, FOREVER, Guard, Reply, block_on, logger};
use crate::upkeep::{Files, Goal};

/// The leader waits no longer than this for the rest of its group, nor longer than an fsync takes.
const MAX_GROUP_WAIT: Duration = Duration::from_millis(1);
/// How often a put that waits for room looks whether it is still wanted.
const ABANDON_POLL: Duration = Duration::from_millis(250);

/// Says whether nobody waits for a put's answer any more.
pub(crate) type IsAbandoned = dyn Fn() -> bool + Send + Sync;

/// The ids that a put gave out; `None` if it repeats an earlier put of its source.
pub(crate) type Ids = Option<Range<u64>>;

/// Who sees to a put's fsync.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Syncing {
    ByOptions,
    /// The put may return once it is written, because its caller syncs many puts together.
    ByCaller,
}

/// A put on a thread, from its messages to its answer.
#[inline]
pub(crate) fn put(
    engine: &Engine,
    source: Option<(&str, u64)>,
    messages: impl IntoIterator<Item: AsRef<[u8]>>,
    timeout: Duration,
    syncing: Syncing,
) -> Result<Ids> {
    let frame = encode(&engine.log, source, messages)?;
    match start(engine, frame, timeout, Caller::Thread, syncing)? {
        Started::Done(ids) => Ok(ids),
        in_line => block_on(in_line.finish()),
    }
}

/// Checks and encodes the messages. Nothing is queued yet.
#[inline(always)]
pub(crate) fn encode(
    log: &Log,
    source: Option<(&str, u64)>,
    messages: impl IntoIterator<Item: AsRef<[u8]>>,
) -> Result<EncodedFrame> {
    let Config { min_message_bytes: min, max_message_bytes: max, encryption_key, .. } = log.config;
    log.directory.check_process()?;
    let mark = source.map(|(source, mark)| checked_mark(source, mark)).transpose()?;
    let messages = messages.into_iter();
    let mut builder = Builder::new(mark, log.sealer(encryption_key)?, messages.size_hint().0);
    let (mut bytes, cap) = (0, log.config.max_disk_bytes.unwrap_or(u64::MAX));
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
        .map_err(|rejected| rejected.into_error(log.directory.path()).unwrap_or(Error::Closed))
}

fn checked_mark(source: &str, mark: u64) -> Result<SourceMark> {
    let (len, limit) = (source.len(), frame::MAX_SOURCE_BYTES);
    if (1..=limit).contains(&len) {
        return Ok(SourceMark { source: source.to_owned(), mark });
    }
    Err(Error::invalid(format!("a source name has {len} bytes, but must have 1 to {limit}")))
}

/// A put that has its place in the order of puts.
pub(crate) enum Started<'a> {
    Done(Ids),
    InLine(InLine<'a>),
}

/// If this is dropped before its frame is written, the put leaves the line.
pub(crate) struct InLine<'a> {
    engine: &'a Engine,
    /// `None` once it has its answer.
    ticket: Option<u64>,
    reply: Arc<Reply<Answer>>,
}

/// Gives a frame its place. At the cap, it will wait for `timeout`.
#[inline(always)]
pub(crate) fn start(
    engine: &Engine,
    mut frame: EncodedFrame,
    timeout: Duration,
    caller: Caller,
    syncing: Syncing,
) -> Result<Started<'_>> {
    let log = &*engine.log;
    log.directory.check_process()?;
    let mut writer = log.writer.lock();
    writer.check_takes_puts()?;
    match log.write_in_place(&mut writer, &mut frame, syncing) {
        Ok(Some(ids)) => {
            if !writer.readers.is_empty() {
                let readers = std::mem::take(&mut writer.readers);
                drop(writer);
                readers.wake();
            }
            Ok(Started::Done(Some(ids)))
        }
        not_written => {
            Ok(Started::InLine(join(engine, writer, (frame, not_written.err()), timeout, caller)))
        }
    }
}

/// `failure` is that of a write in place.
fn join<'a>(
    engine: &'a Engine,
    mut writer: Guard<Writer>,
    (frame, failure): (EncodedFrame, Option<Error>),
    timeout: Duration,
    caller: Caller,
) -> InLine<'a> {
    let log = &engine.log;
    // The caller that would make room may be the one that is logging.
    let timeout = if sys::is_logging() { Duration::ZERO } else { timeout };
    let deadline = match timeout {
        Duration::ZERO | FOREVER => timeout,
        _ => log.clock.uptime().saturating_add(timeout),
    };
    let had_work = writer.has_work();
    let put = writer.line.new_put(frame, deadline, caller);
    let in_line = InLine { engine, ticket: Some(put.ticket), reply: put.reply.clone() };
    match failure {
        Some(error) => writer.line.torn = Some(Torn { puts: vec![put], error }),
        None => writer.line.waiting.push_back(put),
    }
    if writer.line.shortage.is_some() && timeout != FOREVER {
        log.upkeep.wake_within(timeout);
    }
    if caller == Caller::Task && !had_work {
        log.unlock(writer);
    } else if caller == Caller::Task
        && writer.line.is_group_complete()
        && let Some(leader) = writer.line.sleeping_leader.take()
    {
        drop(writer);
        leader.wake();
    }
    in_line
}

impl Started<'_> {
    /// Waits until the put has the durability that the options ask for.
    #[inline]
    pub async fn finish(self) -> Result<Ids> {
        match self {
            Self::Done(ids) => Ok(ids),
            Self::InLine(in_line) => in_line.answer(None).await,
        }
    }

    /// Like [`finish`](Self::finish), on a thread. An abandoned put stops waiting for room.
    #[cfg(feature = "control")]
    pub fn finish_unless(self, is_abandoned: &IsAbandoned) -> Result<Ids> {
        match self {
            Self::Done(ids) => Ok(ids),
            Self::InLine(in_line) => block_on(in_line.answer(Some(is_abandoned))),
        }
    }
}

impl InLine<'_> {
    async fn answer(mut self, is_abandoned: Option<&IsAbandoned>) -> Result<Ids> {
        let log = &self.engine.log;
        let runtime = log.directory.runtime();
        loop {
            if self.reply.caller == Caller::Thread {
                self.reply.set_listening(true);
                if !self.reply.is_ready() {
                    lead(self.engine, Some(&self.reply));
                    self.reply.set_listening(true);
                }
            }
            while let (Some(is_abandoned), Some(ticket)) = (is_abandoned, self.ticket)
                && !self.reply.wait_ready(runtime, ABANDON_POLL)
            {
                if log.lacks_room() && is_abandoned() {
                    log.fail_put(ticket, &Error::Full);
                }
            }
            if let Answer::Done(result) = self.reply.receive(runtime).await {
                self.ticket = None;
                return result;
            }
        }
    }
}

impl Drop for InLine<'_> {
    fn drop(&mut self) {
        let log = &self.engine.log;
        if let Some(ticket) = self.ticket.filter(|_| !log.directory.runtime().is_forked()) {
            let cause = io::Error::other("an earlier put of the same source was cancelled");
            log.fail_put(ticket, &Error::io("put into", log.directory.path(), cause));
        }
    }
}

/// The job that leads while no blocked thread can.
pub(crate) fn lead_on_pool(engine: &Engine) -> Option<Duration> {
    lead(engine, None);
    None
}

/// One round of group commit, unless the line has a leader or no work. `own` is the leader's put.
fn lead(engine: &Engine, own: Option<&Reply<Answer>>) {
    let (log, critical) = (&*engine.log, Critical::enter());
    let Some(mut writer) = begin_round(log, own) else { return };
    let obstacle = log.write_line(&mut writer);
    // An obstacle waits for the next round, so that it holds up no put that is written.
    // Nor may messages stay unreadable, for lack of an fsync, while a put waits for their acks.
    let hides_messages = log.config.durability == Durability::Synced
        && writer.written.sequence > writer.synced.sequence;
    let needs_fsync = writer.line.needs_fsync()
        || (hides_messages && matches!(obstacle, Some(Obstacle::NoRoom(_))));
    if let (false, Some(Obstacle::NoRoom(shortage))) = (needs_fsync, &obstacle) {
        writer.line.shortage = Some(*shortage);
        log.gauges.lacks_room.store(true, SeqCst);
        log.upkeep.wake();
    }
    log.unlock(writer);
    if needs_fsync {
        // The puts get their answers there, and so any error.
        _ = log.sync();
    } else if let Some(Obstacle::Torn | Obstacle::Prepare(..)) = obstacle {
        prepare(&mut engine.files());
    }

    // A waker or a logger is about to run on this thread, and may wait for a put of its own.
    if let Some(own) = own.filter(|_| critical.has_callbacks()) {
        own.set_listening(false);
    }
    let mut writer = log.writer.lock();
    writer.line.has_leader = false;
    log.unlock(writer);
}

/// Makes the caller the leader of the next group. `None` if there is no work, or another caller does it.
///
/// The first to come sleeps until its group is complete, and the thread that completes it takes over. If
/// it yielded instead, any busy thread on the machine would take a whole time slice from each group.
fn begin_round<'a>(log: &'a Log, own: Option<&Reply<Answer>>) -> Option<Guard<'a, Writer>> {
    let (runtime, mut writer) = (log.directory.runtime(), log.writer.lock());
    let takes_over = writer.line.is_group_complete() && writer.line.sleeping_leader.is_some();
    if !takes_over && (writer.line.has_leader || !writer.has_work()) {
        return None;
    }
    writer.line.has_leader = true;
    let (round, patience) = (writer.line.rounds, writer.line.last_fsync.min(MAX_GROUP_WAIT));
    if !writer.line.is_group_complete() && !patience.is_zero() {
        writer.line.sleeping_leader = Some(runtime.host().unparker());
        drop(writer);
        match own {
            Some(own) => _ = own.wait_ready(runtime, patience),
            None => runtime.host().park(patience),
        }
        writer = Some(log.writer.lock()).filter(|writer| writer.line.rounds == round)?;
    }
    let line = &mut writer.line;
    (line.rounds, line.expected, line.sleeping_leader) = (round + 1, 0, None);
    Some(writer)
}

/// Does the slow work that must come before the next write.
pub(crate) fn prepare(files: &mut Files) {
    let log = &*files.engine.log;
    files.pause_appends();
    if log.writer.lock().line.torn.is_some() {
        return undo_write(files);
    }
    // Whoever held the lock before may have changed what is needed.
    let Some(Obstacle::Prepare(ticket, preparation)) = log.first_obstacle() else { return };
    let prepared = match preparation {
        Preparation::UnsetCleanFlag => files.unset_clean_flag(),
        Preparation::Roll => log.roll_for_put(),
        Preparation::SyncBeforeMark => log.sync(),
        Preparation::GrowMarks => files.grow_marks(),
    };
    if let Err(error) = prepared.or_else(|error| free_space_after(files, error)) {
        log.fail_put(ticket, &error);
    }
}

/// Makes sure that no part of a failed write is ever delivered. Its puts then fail, or try again.
pub(crate) fn undo_write(files: &mut Files) {
    let log = &*files.engine.log;
    let torn = log.writer.lock().line.torn.as_ref().map(|torn| torn.error.duplicate());
    let Some(error) = torn else { return };
    let is_file_too_long = log.leave_segment_after(&error);
    if log.trim_and_sync().or_else(|cause| log.fail(cause)).is_err() {
        return logger::error!("{}: {error}", log.directory);
    }

    // Appends are paused, so nothing is written until the outcome is known.
    let mut writer = log.writer.lock();
    let puts = writer.line.torn.take().map(|torn| torn.puts).unwrap_or_default();
    let tickets = Vec::from_iter(puts.iter().map(|put| put.ticket));
    for put in puts.into_iter().rev() {
        writer.line.waiting.push_front(put);
    }
    let takes_puts = writer.check_takes_puts();
    drop(writer);
    let retry = if is_file_too_long { Ok(()) } else { free_space_after(files, error) };
    if let Err(error) = retry.and(takes_puts) {
        let mut writer = log.writer.lock();
        for ticket in tickets {
            writer.line.fail(ticket, &error);
        }
        log.unlock(writer);
    }
}

/// On a full disk, what acked messages still take up is given back before a put fails. `Ok` means
/// that it should try again.
fn free_space_after(files: &mut Files, error: Error) -> Result<()> {
    if error.is_no_space() && files.can_free_space(Goal::DiskFull) {
        files.checkpoint(Goal::DiskFull)
    } else {
        Err(error)
    }
}

impl Log {
    /// Every change to the line ends here, so that nobody has to remember whom to wake.
    pub(super) fn unlock(&self, mut writer: Guard<Writer>) {
        if !writer.line.has_leader && writer.has_work() {
            match writer.line.first_thread() {
                // Under the lock, so that it cannot replace that put's answer.
                Some(thread) => thread.send(Answer::Lead),
                None => self.leader.run_within(Duration::ZERO),
            }
        }
        self.gauges.lacks_room.store(writer.line.shortage.is_some(), Relaxed);
        let answers = std::mem::take(&mut writer.line.answers);
        let readers = std::mem::take(&mut writer.readers);
        drop(writer);
        readers.wake();
        for (reply, result) in answers {
            reply.send(Answer::Done(result));
        }
    }

    fn fail_put(&self, ticket: u64, error: &Error) {
        let mut writer = self.writer.lock();
        writer.line.fail(ticket, error);
        self.unlock(writer);
    }

    /// Whether a put waits for room.
    #[inline]
    pub fn lacks_room(&self) -> bool {
        self.gauges.lacks_room.load(Relaxed)
    }

    pub fn shortage(&self) -> Option<Shortage> {
        self.writer.lock().line.shortage
    }

    /// There may be room now, or else the attempt to make it has failed.
    pub fn end_shortage(&self, shortage: Shortage, result: Result<()>) {
        let mut writer = self.writer.lock();
        writer.line.shortage = None;
        if let Err(error) = result
            && !writer.line.fail(shortage.ticket, &error)
        {
            logger::warn!("{}: {error}", self.directory);
        }
        self.unlock(writer);
    }

    /// The upkeep could not end a shortage. Refuses the puts that may wait no longer, and returns how
    /// long the next one may.
    pub fn time_out_puts(&self, shortage: Shortage) -> Option<Duration> {
        let (now, mut writer) = (self.clock.uptime(), self.writer.lock());
        let next = writer.line.time_out(shortage.ticket, now);
        self.unlock(writer);
        next.map(|deadline| deadline - now)
    }
}
