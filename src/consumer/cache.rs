//! The messages that a consumer has read and not yet handed out. They may be dropped at any time.

use crate::format::chunk::{Chunk, Spot};
use crate::format::frame::Entry;
use crate::format::position::{Id, Place, Position};
use crate::format::scanner::WINDOW_BYTES;

/// A payload, and where it can be read again.
pub(super) type Payload = (Vec<u8>, Option<Spot>);

#[derive(Default)]
pub(super) struct Cache {
    /// Holds the first unread message, at `next`.
    ahead: Option<Chunk>,
    next: usize,
    /// What was last read for redeliveries.
    again: Option<Chunk>,
    /// Where the frames that were last read for redeliveries end. The next often starts there.
    pub after_again: Option<Position>,
    /// Reads of unread messages since the consumer was last idle.
    pub reads: u64,
}

impl Cache {
    pub fn set_ahead(&mut self, chunk: Chunk, next: usize) {
        (self.ahead, self.next) = ((next < chunk.entries.len()).then_some(chunk), next);
    }

    pub fn drop_ahead(&mut self) {
        self.ahead = None;
    }

    /// Drops all but a large frame of which a part has been handed out. It would have to be read whole
    /// again for each further message.
    pub fn shrink(&mut self) {
        let is_inside_large_frame = |chunk: &mut Chunk| {
            let (read, unread) = chunk.entries.split_at(self.next.min(chunk.entries.len()));
            let Some(start) = unread.first().map(|entry| entry.frame_offset) else { return false };
            let mut later = unread.iter().map(|entry| entry.frame_offset).filter(|&it| it > start);
            read.last().is_some_and(|entry| entry.frame_offset == start)
                && later.next().unwrap_or(chunk.end.offset) - start > WINDOW_BYTES
        };
        let ahead = self.ahead.take_if(is_inside_large_frame);
        *self = Self { ahead, next: self.next, ..Self::default() };
    }

    pub fn set_again(&mut self, chunk: Chunk) {
        self.again = Some(chunk);
    }

    #[inline]
    pub fn first_unread(&self) -> Option<&Entry> {
        self.ahead.as_ref()?.entries.get(self.next)
    }

    /// Passes the first unread message. Returns its payload, and where the one after it starts.
    #[inline(always)]
    pub fn pop_unread(&mut self) -> Option<(Payload, Place)> {
        let chunk = self.ahead.as_ref()?;
        let (nth, after) =
            (self.next, chunk.entries.get(self.next + 1).map_or(chunk.end, Entry::place));
        self.next += 1;
        Some((take(&mut self.ahead, nth)?, after))
    }

    /// Any message that is cached.
    fn find(&self, id: Id) -> Option<(&Chunk, &Entry)> {
        let mut chunks = self.again.iter().chain(&self.ahead);
        chunks.find_map(|chunk| Some((chunk, &chunk.entries[chunk.find(id)?])))
    }

    pub fn entry(&self, id: Id) -> Option<&Entry> {
        self.find(id).map(|(_, entry)| entry)
    }

    pub fn payload(&self, id: Id) -> Option<&[u8]> {
        self.find(id).map(|(chunk, entry)| chunk.payload(entry))
    }

    pub fn take_again(&mut self, id: Id) -> Option<Payload> {
        match self.again.as_ref().and_then(|chunk| chunk.find(id)) {
            Some(nth) => take(&mut self.again, nth),
            None => self.ahead.as_ref().and_then(|chunk| Some(copy(chunk, chunk.find(id)?))),
        }
    }
}

/// A chunk is dropped with its last message.
#[inline(always)]
fn take(cached: &mut Option<Chunk>, nth: usize) -> Option<Payload> {
    let Some(mut chunk) = cached.take_if(|chunk| nth + 1 == chunk.entries.len()) else {
        return Some(copy(cached.as_ref()?, nth));
    };
    let entry = chunk.entries.pop()?;
    let spot = chunk.spot(&entry);
    Some((chunk.into_payload(&entry), spot))
}

#[inline(always)]
fn copy(chunk: &Chunk, nth: usize) -> Payload {
    let entry = &chunk.entries[nth];
    (chunk.payload(entry).to_vec(), chunk.spot(entry))
}
