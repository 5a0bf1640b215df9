//! Reads messages that have come back, for a redelivery or for the dead-letter queue.
//!
//! A message that is given back leaves its location and a checksum, so that only its payload has to
//! be read, and not its whole frame. Without those, its frame is found by its id. That read then
//! locates its neighbours too.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::LazyLock;

use super::ConsumerCore;
use super::backlog::Backlog;
use super::cursor::Corruption;
use super::reader::Reader;
use super::states::{Record, State};
use crate::engine::Engine;
use crate::error::Result;
use crate::format::chunk::{Chunk, Spot};
use crate::format::encryption::{self, PREFIX_BYTES};
use crate::format::frame::Entry;
use crate::format::position::{Id, Position};
use crate::format::scanner::{WIDE_WINDOW_BYTES, WINDOW_BYTES};
use crate::format::search;
use crate::sys::File;

/// Payloads that lie no further apart are read together.
const MAX_GAP_BYTES: u64 = 128;
const MAX_RUN_MESSAGES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Location {
    spot: Spot,
    checksum: u32,
}

impl Location {
    pub fn new(spot: Spot, payload: &[u8]) -> Self {
        /// A payload is decrypted without its frame's tag. Whoever can change the file could match
        /// a CRC, but not a hash with a secret key.
        static KEYED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let checksum = match spot.cipher_distance {
            0 => crc32fast::hash(payload),
            _ => KEYED.hash_one(payload) as u32,
        };
        Self { spot, checksum }
    }
}

/// A message to read, and where it was last seen.
pub(crate) type Wanted = (Record, Option<Location>);

fn bytes_of((record, location): &Wanted) -> Option<Range<u64>> {
    let start = location.as_ref()?.spot.offset.get();
    Some(start..start + u64::from(record.len?))
}

impl Backlog {
    /// The first of `ids`, and the next ones for as long as they are known to lie right behind it.
    pub fn run_of(&self, ids: impl Iterator<Item = Id>) -> Vec<Wanted> {
        let mut run: Vec<Wanted> = Vec::new();
        for next in ids.take(MAX_RUN_MESSAGES).map_while(|id| self.states.returned(id)) {
            let follows = |first: &Wanted, last: &Wanted| {
                let (start, bytes) = (bytes_of(first)?.start, bytes_of(&next)?);
                let gap = bytes.start.checked_sub(bytes_of(last)?.end)?;
                let is_near = gap <= MAX_GAP_BYTES && bytes.end - start <= WIDE_WINDOW_BYTES;
                Some(is_near && next.0.id.segment() == first.0.id.segment())
            };
            if run
                .first()
                .zip(run.last())
                .is_some_and(|(first, last)| follows(first, last) != Some(true))
            {
                break;
            }
            run.push(next);
        }
        run
    }

    /// Notes what a chunk shows of its messages. `locations` come from [`Location::of_each`].
    pub fn learn(&mut self, chunk: &Chunk, locations: &[Option<Location>]) {
        for (entry, &location) in chunk.entries.iter().zip(locations) {
            self.states.learn(entry.id, entry.time, entry.payload.len() as u32, location);
        }
    }
}

impl Location {
    pub fn of_each(chunk: &Chunk) -> Vec<Option<Self>> {
        let locate = |entry| Some(Self::new(chunk.spot(entry)?, chunk.payload(entry)));
        chunk.entries.iter().map(locate).collect()
    }
}

pub(super) fn first_ready(backlog: &Backlog) -> Vec<Wanted> {
    backlog.run_of(backlog.states.ready().iter().copied())
}

/// Returns a chunk with the first message of a [run](Backlog::run_of), and perhaps with more. `None`
/// if that message has been written off as corrupted, or if the caller should look at it again.
pub(crate) fn read_again(
    engine: &Engine,
    consumer: &ConsumerCore,
    run: &[Wanted],
) -> Result<Option<Chunk>> {
    let Some(id) = run.first().map(|(record, _)| record.id) else { return Ok(None) };
    let Some(reader) = Reader::open(engine, consumer, id.segment())? else {
        let is_pending = || consumer.lock().backlog.states.state(id).is_some();
        debug_assert!(!is_pending(), "a segment is removed only once its messages have left");
        return Ok(None);
    };
    let file = reader.file.as_deref();
    if let Some(chunk) = file.map(|file| read_located(&reader, file, run)).transpose()?.flatten() {
        return Ok(Some(chunk));
    }
    let hint = consumer.lock().backlog.cache.after_again.filter(|hint| hint.id() == id);
    match find(&reader, id, hint)? {
        Found::Chunk(chunk) => {
            let locations = Location::of_each(&chunk);
            Ok(reader.apply(|backlog| {
                backlog.learn(&chunk, &locations);
                backlog.cache.after_again =
                    Some(Position { segment: id.segment(), place: chunk.end });
                Some(chunk)
            }))
        }
        Found::Lost(end, bytes) => {
            let messages = reader.apply(|backlog| Some(write_off(backlog, id..end))).unwrap_or(0);
            if messages > 0 {
                reader.report(&Corruption { segment: id.segment(), bytes, messages });
            }
            Ok(None)
        }
    }
}

/// Reads a run up to its first payload that has changed. `None` if that leaves nothing.
fn read_located(reader: &Reader, file: &File, run: &[Wanted]) -> Result<Option<Chunk>> {
    let Some((first, last)) = run.first().and_then(bytes_of).zip(run.last().and_then(bytes_of))
    else {
        return Ok(None);
    };
    let (mut bytes, mut entries) = (Vec::new(), Vec::new());
    file.read_ahead(&mut bytes, first.start..last.end, first.end)?;
    let mut prefix = (0, Vec::new());
    for wanted @ &(Record { id, time, .. }, location) in run {
        let Some((location, stored)) = location.zip(bytes_of(wanted)) else { break };
        let Spot { cipher_distance, rewrites, .. } = location.spot;
        let payload = (stored.start - first.start) as usize..(stored.end - first.start) as usize;
        if rewrites != reader.segment.rewrites || payload.end > bytes.len() {
            break;
        }
        if cipher_distance > 0 {
            let offset = stored.start - u64::from(cipher_distance);
            if prefix.0 != offset {
                prefix = match offset.checked_sub(first.start) {
                    Some(at) => (offset, bytes[at as usize..][..PREFIX_BYTES].to_vec()),
                    None => (offset, file.read(offset..offset + PREFIX_BYTES as u64)?),
                };
            }
            let (keys, text) = (&reader.engine.log.config.keys, &mut bytes[payload.clone()]);
            if encryption::open_part(keys, &prefix.1, cipher_distance, text).is_err() {
                break;
            }
        }
        if Location::new(location.spot, &bytes[payload.clone()]) != location {
            break;
        }
        let payload = payload.start as u32..payload.end as u32;
        entries.push(Entry { id, time, frame_offset: 0, payload, cipher_distance });
    }
    let chunk = Chunk::of_payloads(bytes, first.start, entries, reader.segment.rewrites);
    Ok(reader.apply(|_| Some(chunk)).filter(|chunk| !chunk.entries.is_empty()))
}

enum Found {
    Chunk(Chunk),
    /// The messages from the one that was asked for up to this id are gone, with these bytes.
    Lost(Id, Range<u64>),
}

/// Reads the frame of a message: at `hint`, or else wherever its id leads.
fn find(reader: &Reader, id: Id, hint: Option<Position>) -> Result<Found> {
    let (number, mut whole) = (reader.segment.number(), reader.segment.whole_file());
    // The frames of a failed write may lie behind the summary's end, until they are cut off.
    if id.index() < reader.segment.summary.end.index {
        whole.end = reader.segment.summary.end;
    }
    let end_of_segment = number.next().id(0).max(id.next());
    let Some(file) = &reader.file else {
        return Ok(Found::Lost(end_of_segment, whole.start.offset..whole.end.offset));
    };
    let read = |from| reader.read_chunk(file, from..whole.end, WINDOW_BYTES);
    let has_message = |chunk: &Chunk| chunk.find(id).is_some();
    let hint = hint.map(|hint| hint.place).or((id.index() == 0).then_some(whole.start));
    if let Some(chunk) = hint.map(read).transpose()?.flatten().filter(has_message) {
        return Ok(Found::Chunk(chunk));
    }
    let from = search::by_index(file, number, whole.clone(), id.index())?;
    Ok(match read(from)? {
        Some(chunk) if has_message(&chunk) => Found::Chunk(chunk),
        Some(Chunk { start, .. }) => {
            Found::Lost(number.id(start.index).max(id.next()), from.offset..start.offset)
        }
        None => Found::Lost(end_of_segment, from.offset..whole.end.offset),
    })
}

/// Held messages are in memory, and waiting ones are looked at when their time comes.
fn write_off(backlog: &mut Backlog, ids: Range<Id>) -> u64 {
    let is_dead = backlog.states.state(ids.start) == Some(State::Dead);
    let candidates = if is_dead { backlog.states.dead() } else { backlog.states.ready() };
    let mut messages = 0;
    for id in Vec::from_iter(candidates.range(ids).copied()) {
        messages += u64::from(backlog.forget(id));
    }
    backlog.counters.losses.damaged += messages;
    messages
}
