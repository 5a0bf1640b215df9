//! The messages that a consumer has read and not yet handed out. They may be dropped at any time.

use crate::files::chunk::Chunk;
use crate::format::frame::Entry;
use crate::format::position::Id;

/// A payload, and where it can be read from its file as it is.
pub(super) type Payload = (Vec<u8>, Option<u64>);

#[derive(Default)]
pub(super) struct Cache {
    /// Holds the first unread message, at `next`.
    ahead: Option<Chunk>,
    next: usize,
    /// What was last read for redeliveries.
    again: Option<Chunk>,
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

    pub fn set_again(&mut self, chunk: Chunk) {
        self.again = Some(chunk);
    }

    #[inline]
    pub fn first_unread(&self) -> Option<&Entry> {
        self.ahead.as_ref()?.entries.get(self.next)
    }

    /// Passes the first unread message. Returns its payload, and where the one after it starts.
    #[inline(always)]
    pub fn pop_unread(&mut self) -> Option<(Payload, crate::format::position::Place)> {
        let chunk = self.ahead.as_ref()?;
        let (nth, after) =
            (self.next, chunk.entries.get(self.next + 1).map_or(chunk.end, Entry::place));
        self.next += 1;
        Some((take(&mut self.ahead, nth)?, after))
    }

    /// Any message that is cached.
    pub fn payload(&self, id: Id) -> Option<&[u8]> {
        let mut chunks = self.again.iter().chain(&self.ahead);
        chunks.find_map(|chunk| Some(chunk.payload(&chunk.entries[chunk.find(id)?])))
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
    let offset = chunk.payload_offset(&entry);
    Some((chunk.into_payload(&entry), offset))
}

#[inline(always)]
fn copy(chunk: &Chunk, nth: usize) -> Payload {
    let entry = &chunk.entries[nth];
    (chunk.payload(entry).to_vec(), chunk.payload_offset(entry))
}
