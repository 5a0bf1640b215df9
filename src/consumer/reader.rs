//! The I/O of a get: read ahead, skip corruption, and keep a copy of it.
//!
//! A read is planned under the consumer's lock, runs without it, and is applied under it again. An
//! I/O error changes nothing, so the next get tries the same read.

use std::ops::Range;
use std::sync::Arc;

use super::backlog::Backlog;
use super::cursor::Corruption;
use super::{ConsumerCore, Status, reread};
use crate::engine::Engine;
use crate::error::Result;
use crate::format::chunk::Chunk;
use crate::format::names::FileName;
use crate::format::position::{Place, SegmentNumber};
use crate::format::scanner::{Scanner, WIDE_WINDOW_BYTES, WINDOW_BYTES};
use crate::format::segment_file::Segment;
use crate::sys::{File, logger};
use crate::text::Shown;

/// After so many reads, reading further ahead is worth its memory: it saves a sixth of a get's time.
const LONG_RUN_READS: u64 = 32;
/// With more, the list of a read's messages grows so large that each read gets it from the kernel anew.
const MESSAGES_PER_READ: u64 = 1024;

/// One read of one segment, for one consumer.
pub(super) struct Reader<'a> {
    pub engine: &'a Engine,
    consumer: &'a ConsumerCore,
    pub segment: Segment,
    /// `None` if it is gone.
    pub file: Option<Arc<File>>,
    /// [`SegmentTable::swaps`](crate::log::SegmentTable::swaps) when the file was opened.
    swaps: u64,
}

impl<'a> Reader<'a> {
    /// `None` if the segment has been removed since the read was planned.
    pub fn open(
        engine: &'a Engine,
        consumer: &'a ConsumerCore,
        number: SegmentNumber,
    ) -> Result<Option<Self>> {
        let look = || {
            let table = engine.log.table();
            (table.get(number).copied(), table.swaps)
        };
        let (mut segment, mut swaps) = look();
        if swaps % 2 == 1 {
            let _no_swap = engine.files();
            (segment, swaps) = look();
        }
        let Some(segment) = segment else { return Ok(None) };
        let file = engine.log.open_for_reading(number)?;
        Ok(Some(Self { engine, consumer, segment, file, swaps }))
    }

    pub fn read_chunk(
        &self,
        file: &File,
        span: Range<Place>,
        window: u64,
    ) -> Result<Option<Chunk>> {
        let mut scanner = Scanner::new(self.segment.number(), span).with_window(window);
        let mut chunk = Chunk::read(&mut scanner, file, &self.engine.log.config.keys)?;
        if let Some(chunk) = &mut chunk {
            chunk.rewrites = self.segment.rewrites;
        }
        Ok(chunk)
    }

    /// Applies the result. `None` if the file may not have been the one that `segment` describes.
    pub fn apply<R>(&self, apply: impl FnOnce(&mut Backlog) -> Option<R>) -> Option<R> {
        self.consumer.change(|state| {
            let is_current = self.engine.log.table().swaps == self.swaps;
            (is_current && state.status != Status::Removed).then(|| apply(&mut state.backlog))?
        })
    }

    pub fn report(&self, corruption: &Corruption) {
        let (Corruption { segment, bytes, messages }, log) = (corruption, &self.engine.log);
        let path = log.directory.path_of(FileName::Segment(*segment));
        let what = match self.file {
            Some(_) => format!("is damaged from offset {} to {}", bytes.start, bytes.end),
            None => "is missing".to_owned(),
        };
        logger::error!("{}: {} {what}; {messages} messages are lost", self.consumer, Shown(&path));
        let Some(file) = &self.file else { return };
        if file.is_unreadable(bytes) {
            log.stop_appending_to(*segment);
        }
        if let Err(error) = self.engine.files().keep_copy(*segment, file, bytes.clone()) {
            log.directory.housekeeping_failed(&error, log::Level::Warn);
        }
    }
}

/// Brings the consumer's next message into memory, or writes off what stands in its place.
pub(super) fn read_next(engine: &Engine, consumer: &ConsumerCore) -> Result<()> {
    let state = consumer.lock();
    state.check_open()?;
    let ready = reread::first_ready(&state.backlog);
    drop(state);
    if ready.is_empty() {
        return read_unread(engine, consumer);
    }
    if let Some(chunk) = reread::read_again(engine, consumer, &ready)? {
        consumer.change(|state| {
            state.backlog.cache.set_again(chunk);
            state.backlog.has_changed = true;
        });
    }
    Ok(())
}

/// Brings the first unread message into memory.
pub(super) fn read_unread(engine: &Engine, consumer: &ConsumerCore) -> Result<()> {
    let mut state = consumer.lock();
    state.backlog.catch_up();
    let Backlog { cursor, cache, .. } = &state.backlog;
    let Some((first, _)) = cursor.first_unread().filter(|_| cache.first_unread().is_none()) else {
        return Ok(());
    };
    let (limit, unread) = (cursor.limit(), cursor.rest().messages);
    let mean_bytes = limit.offset.saturating_sub(first.place.offset) / u64::from(unread);
    let widest = if cache.reads < LONG_RUN_READS { WINDOW_BYTES } else { WIDE_WINDOW_BYTES };
    let window = mean_bytes.saturating_mul(MESSAGES_PER_READ).clamp(WINDOW_BYTES, widest);
    drop(state);

    let Some(reader) = Reader::open(engine, consumer, first.segment)? else { return Ok(()) };
    let (segment, mut from, mut chunk) = (&reader.segment, first.place, None);
    if let Some(file) = &reader.file {
        chunk = reader.read_chunk(file, from..limit, window)?;
        // In a compacted segment the offset is only a hint, and may have led too far.
        let passed = segment.summary.messages.saturating_sub(unread);
        let is_right = |chunk: &Chunk| chunk.stored_before <= Some(passed);
        if segment.layout.is_compacted && !chunk.as_ref().is_some_and(is_right) {
            from.offset = segment.find(file, from.index)?.offset;
            chunk = reader.read_chunk(file, from..limit, window)?;
        } else if segment.layout.is_compacted {
            from.offset = chunk.as_ref().map_or(from.offset, |chunk| chunk.start.offset);
        }
    }

    let corruption = reader.apply(|backlog| {
        // A discard or a seek may have moved the cursor meanwhile, and a compaction its limit.
        backlog.catch_up();
        backlog.cursor.first_unread().filter(|(now, _)| *now == first)?;
        if segment.layout.is_compacted && backlog.cursor.limit() != limit {
            return None;
        }
        apply_unread(backlog, segment, from..limit, chunk)
    });
    if let Some(corruption) = corruption {
        reader.report(&corruption);
    }
    Ok(())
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
