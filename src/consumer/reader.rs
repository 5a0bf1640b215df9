//! The I/O of a get: read ahead, skip corruption, and keep a copy of it.
//!
//! A read is planned under the consumer's lock, runs without it, and is applied under it again. An
//! I/O error changes nothing, so the next get tries the same read.

use std::ops::Range;
use std::sync::Arc;

use super::ConsumerCore;
use super::backlog::Backlog;
use super::cursor::Corruption;
use super::unacked::Location;
use crate::context::Context;
use crate::error::Result;
use crate::files::chunk::Chunk;
use crate::files::quarantine::{self, Quarantine};
use crate::files::scanner::{NARROW_WINDOW_BYTES, Scanner, WIDE_WINDOW_BYTES, WINDOW_BYTES};
use crate::files::search;
use crate::files::segment_file::Segment;
use crate::format::frame::Entry;
use crate::format::names::FileName;
use crate::format::position::{Id, Place};
use crate::format::progress::Pending;
use crate::log::Log;
use crate::quota::Account;
use crate::storage::File;
use crate::text::Shown;

/// After so many reads, reading further ahead is worth its memory: it saves a sixth of a get's time.
const LONG_RUN_READS: u64 = 32;
/// Payloads that lie no further apart are read together.
const MAX_GAP_BYTES: u64 = 64;

/// A consumer's access to the segments. Its lock lets one read run at a time, and keeps a
/// compaction from replacing a file during one.
pub(crate) struct Reader {
    context: Arc<Context>,
    log: Arc<Log>,
}

/// What a read for an unacked message has found.
pub(super) enum Reread {
    Chunk(Chunk),
    /// The messages from the one that was asked for up to this id are gone.
    Lost(Id, Range<u64>),
}

impl Reader {
    pub(super) fn new(context: &Arc<Context>, log: &Arc<Log>) -> Self {
        Self { context: context.clone(), log: log.clone() }
    }

    /// Brings the consumer's next message into memory, or writes off what stands in its place.
    pub fn read_next(&mut self, consumer: &ConsumerCore) -> Result<()> {
        let mut state = consumer.lock();
        state.check_open()?;
        let backlog = &mut state.backlog;
        match backlog.first_ready() {
            Some((message, _)) => {
                let run = located_run(backlog);
                drop(state);
                self.read_again(consumer, message, &run)
            }
            None => {
                drop(state);
                self.read_unread(consumer)
            }
        }
    }

    /// Brings the first unread message into memory.
    pub fn read_unread(&mut self, consumer: &ConsumerCore) -> Result<()> {
        let mut state = consumer.lock();
        state.backlog.catch_up();
        let Backlog { cursor, cache, .. } = &state.backlog;
        let Some((first, _)) = cursor.first_unread().filter(|_| cache.first_unread().is_none())
        else {
            return Ok(());
        };
        let (limit, unread) = (cursor.limit(), cursor.rest().messages);
        let window = if cache.reads < LONG_RUN_READS { WINDOW_BYTES } else { WIDE_WINDOW_BYTES };
        drop(state);

        let Some(segment) = self.log.table().get(first.segment).copied() else { return Ok(()) };
        let file = self.log.open_for_reading(first.segment)?;
        let (mut from, mut chunk) = (first.place, None);
        if let Some(file) = &file {
            chunk = self.read_chunk(file, &segment, from..limit, window)?;
            // In a compacted segment the offset is only a hint, and may have led too far.
            let passed = segment.summary.messages.saturating_sub(unread);
            let is_right = |chunk: &Chunk| chunk.stored_before <= Some(passed);
            if segment.layout.is_compacted && !chunk.as_ref().is_some_and(is_right) {
                from.offset = segment.find(file, from.index)?.offset;
                chunk = self.read_chunk(file, &segment, from..limit, window)?;
            } else if segment.layout.is_compacted {
                from.offset = chunk.as_ref().map_or(from.offset, |chunk| chunk.start.offset);
            }
        }

        let corruption = consumer.change(|state| {
            let backlog = &mut state.backlog;
            // A discard may have moved the cursor meanwhile.
            backlog.cursor.first_unread().filter(|(now, _)| *now == first)?;
            apply_unread(backlog, &segment, from..limit, chunk)
        });
        corruption.inspect(|corruption| self.report(consumer, corruption, file.as_deref()));
        Ok(())
    }

    fn read_again(
        &self,
        consumer: &ConsumerCore,
        first: Pending,
        run: &[(Pending, Location)],
    ) -> Result<()> {
        let number = first.id.segment();
        let Some(segment) = self.log.table().get(number).copied() else { return Ok(()) };
        let file = self.log.open_for_reading(number)?;
        let located = file.as_deref().filter(|_| !segment.layout.is_compacted);
        if let Some(chunk) = located.map(|file| read_located(file, run)).transpose()?.flatten() {
            consumer.change(|state| cache_again(&mut state.backlog, chunk, &[]));
            return Ok(());
        }
        match self.find(file.as_deref(), &segment, first)? {
            // Noting where its neighbours lie saves reading this frame again for each of them.
            Reread::Chunk(chunk) => {
                let locate =
                    |entry| Location::new(chunk.payload_offset(entry)?, chunk.payload(entry));
                let locations: Vec<_> = chunk.entries.iter().map(locate).collect();
                consumer.change(|state| cache_again(&mut state.backlog, chunk, &locations));
            }
            Reread::Lost(end, bytes) => {
                let messages = consumer.change(|state| {
                    let lost: Vec<_> =
                        state.backlog.unacked.ready().range(first.id..end).copied().collect();
                    write_off(&mut state.backlog, &lost)
                });
                if messages > 0 {
                    self.report(
                        consumer,
                        &Corruption { segment: number, bytes, messages },
                        file.as_deref(),
                    );
                }
            }
        }
        Ok(())
    }

    /// The payload of an unacked message. If it is corrupted, the message is written off.
    pub fn read_payload(
        &mut self,
        consumer: &ConsumerCore,
        message: Pending,
    ) -> Result<Option<Vec<u8>>> {
        consumer.lock().check_open()?;
        let number = message.id.segment();
        let Some(segment) = self.log.table().get(number).copied() else { return Ok(None) };
        let file = self.log.open_for_reading(number)?;
        match self.find(file.as_deref(), &segment, message)? {
            Reread::Chunk(chunk) => {
                let entry = chunk.find(message.id).map(|nth| chunk.entries[nth].clone());
                Ok(entry.map(|entry| chunk.into_payload(&entry)))
            }
            Reread::Lost(_, bytes) => {
                let messages =
                    consumer.change(|state| write_off(&mut state.backlog, &[message.id]));
                self.report(
                    consumer,
                    &Corruption { segment: number, bytes, messages },
                    file.as_deref(),
                );
                Ok(None)
            }
        }
    }

    /// Reads the frame of `message`: at its offset, or else wherever its id leads.
    fn find(&self, file: Option<&File>, segment: &Segment, message: Pending) -> Result<Reread> {
        let (hint, end) = (message.position().place, segment.whole_file().end);
        let end_of_segment = segment.number().next().id(0).max(message.id.next());
        let Some(file) = file else {
            return Ok(Reread::Lost(end_of_segment, hint.offset..end.offset));
        };
        let read = |from| self.read_chunk(file, segment, from..end, NARROW_WINDOW_BYTES);
        let has_message = |chunk: &Chunk| chunk.find(message.id).is_some();
        if !segment.layout.is_compacted
            && let Some(chunk) = read(hint)?.filter(has_message)
        {
            return Ok(Reread::Chunk(chunk));
        }
        let from = search::by_index(file, segment.number(), segment.whole_file(), hint.index)?;
        Ok(match read(from)? {
            Some(chunk) if has_message(&chunk) => Reread::Chunk(chunk),
            Some(Chunk { start, .. }) => {
                let next = segment.number().id(start.index).max(message.id.next());
                Reread::Lost(next, from.offset..start.offset)
            }
            None => Reread::Lost(end_of_segment, from.offset..end.offset),
        })
    }

    fn read_chunk(
        &self,
        file: &File,
        segment: &Segment,
        span: Range<Place>,
        window: u64,
    ) -> Result<Option<Chunk>> {
        let mut scanner = Scanner::new(segment.number(), span).with_window(window);
        Chunk::read(&mut scanner, file, &self.context.config.keys)
    }

    fn report(&self, consumer: &ConsumerCore, corruption: &Corruption, file: Option<&File>) {
        let Corruption { segment, bytes, messages } = corruption;
        let directory = &self.context.directory;
        let path = directory.path_of(FileName::Segment(*segment));
        let what = match file {
            Some(_) => format!("is damaged from offset {} to {}", bytes.start, bytes.end),
            None => "is missing".to_owned(),
        };
        log::error!("{consumer}: {} {what}; {messages} messages are lost", Shown(&path));
        if file.is_some_and(|file| file.is_unreadable(bytes)) {
            self.log.stop_appending_to(*segment);
        }
        if let Some(Err(error)) = file.map(|file| self.keep_copy(corruption, file)) {
            directory.housekeeping_failed(&error, log::Level::Warn);
        }
    }

    fn keep_copy(&self, corruption: &Corruption, file: &File) -> Result<()> {
        let (context, Range { start, end }) = (&self.context, corruption.bytes.clone());
        let bytes = file.read(start..end.min(start + quarantine::MAX_BYTES))?;
        let quarantine: &mut Quarantine = &mut context.quarantine.lock();
        let wanted = quarantine.bytes() + bytes.len() as u64;
        // Text that was cleared during the read must not stay on the disk.
        let table = self.log.table();
        let is_discarded = table.get(corruption.segment).is_none_or(|it| table.is_below_floor(it));
        drop(table);
        if bytes.is_empty() || is_discarded || !self.log.reserve(Account::Quarantine, wanted) {
            return Ok(());
        }
        let kept = quarantine.keep(&context.directory, corruption.segment, &bytes);
        context.quota.lock().set(Account::Quarantine, quarantine.bytes());
        kept
    }
}

/// Moves the cursor to the first frame that a read has found. Anything before it is corruption.
fn apply_unread(
    backlog: &mut Backlog,
    segment: &Segment,
    span: Range<Place>,
    chunk: Option<Chunk>,
) -> Option<Corruption> {
    let passed = |chunk: &Chunk| chunk.entries.partition_point(|e| e.id.index() < span.start.index);
    let nth = chunk.as_ref().map_or(0, passed);
    let mut corruption =
        backlog.cursor.skip_to(segment, span, chunk.as_ref().map(|chunk| (chunk, nth)));
    if let Some(chunk) = chunk {
        match chunk.entries.get(nth) {
            Some(entry) => backlog.cursor.look_at(entry.place(), entry.time),
            // Its frames hold only marks.
            None => backlog.cursor.look_at(chunk.end, backlog.cursor.rest().time),
        }
        backlog.cache.set_ahead(chunk, nth);
    }
    backlog.cache.reads += 1;
    let removed = backlog.cursor_moved();
    if let Some(corruption) = &mut corruption {
        corruption.messages = corruption.messages.saturating_sub(removed);
        backlog.counters.losses.damaged += corruption.messages;
    }
    corruption
}

fn cache_again(backlog: &mut Backlog, chunk: Chunk, locations: &[Option<Location>]) {
    for (entry, &location) in chunk.entries.iter().zip(locations) {
        backlog.unacked.set_location(entry.id, location);
    }
    backlog.cache.set_again(chunk);
    backlog.has_changed = true;
}

fn write_off(backlog: &mut Backlog, ids: &[Id]) -> u64 {
    let messages = ids.iter().map(|&id| u64::from(backlog.forget(id))).sum();
    backlog.counters.losses.damaged += messages;
    messages
}

/// The first ready messages, for as long as their payloads are known to lie next to each other.
fn located_run(backlog: &Backlog) -> Vec<(Pending, Location)> {
    let mut run: Vec<(Pending, Location)> = Vec::new();
    for &id in backlog.unacked.ready().iter().take(1024) {
        let Some((message, Some(location))) = backlog.unacked.returned(id) else { break };
        if let Some(((first, start), (_, last))) = run.first().zip(run.last()) {
            let gap = location.offset.get().checked_sub(end_of(last));
            let is_next =
                id.segment() == first.id.segment() && gap.is_some_and(|gap| gap <= MAX_GAP_BYTES);
            if !is_next || end_of(&location) - start.offset.get() > WIDE_WINDOW_BYTES {
                break;
            }
        }
        run.push((message, location));
    }
    run
}

fn end_of(location: &Location) -> u64 {
    location.offset.get() + u64::from(location.len)
}

/// Reads a run up to its first payload that has changed. `None` if that leaves nothing.
fn read_located(file: &File, run: &[(Pending, Location)]) -> Result<Option<Chunk>> {
    let Some(((_, first), (_, last))) = run.first().zip(run.last()) else { return Ok(None) };
    let (start, mut bytes) = (first.offset.get(), Vec::new());
    file.read_ahead(&mut bytes, start..end_of(last), end_of(first))?;
    let verified = run.iter().map_while(|(message, location)| {
        let payload = (location.offset.get() - start) as u32..(end_of(location) - start) as u32;
        let stored = bytes.get(payload.start as usize..payload.end as usize)?;
        let entry =
            Entry { id: message.id, time: message.time, frame_offset: message.offset, payload };
        (crc32fast::hash(stored) == location.checksum).then_some(entry)
    });
    let entries: Vec<_> = verified.collect();
    Ok((!entries.is_empty()).then(|| Chunk::of_payloads(bytes, start, entries)))
}
