//! The disk cap. Bytes are counted before they are written, so it holds at every instant.

use std::collections::BTreeMap;

/// What a metadata slot keeps free for each message that could be handed out. Most take half.
const PENDING_BYTES: u64 = 6;

/// What is about to be written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Growth {
    /// Bytes, to segments and `.bad` files.
    pub data: u64,
    /// Bytes, to the room for source marks.
    pub metadata: u64,
    pub messages: u64,
}

/// A put's place in the line for room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

/// The cap, and the bytes under it that the catalog does not count.
pub(crate) struct Budget {
    cap: Option<u64>,
    pub metadata_bytes: u64,
    pub quarantine_bytes: u64,
    /// The header of the segment that is being created. It stays booked if that fails.
    pub header_bytes: u64,
    /// The puts that wait for room, and how much each needs.
    line: BTreeMap<Ticket, Growth>,
}

impl Budget {
    pub fn new(cap: Option<u64>, metadata_bytes: u64, quarantine_bytes: u64) -> Self {
        Self { cap, metadata_bytes, quarantine_bytes, header_bytes: 0, line: BTreeMap::new() }
    }

    pub fn used(&self, segment_bytes: u64) -> u64 {
        [self.metadata_bytes, self.quarantine_bytes, self.header_bytes]
            .into_iter()
            .fold(segment_bytes, u64::saturating_add)
    }

    /// By how much the files would pass the cap if they grew by `bytes`.
    pub fn overrun(&self, segment_bytes: u64, bytes: u64) -> u64 {
        let total = self.used(segment_bytes).saturating_add(bytes);
        self.cap.map_or(0, |cap| total.saturating_sub(cap))
    }

    /// How much of a metadata slot to keep free for so many pending messages: a full queue must
    /// still be able to record its acks. The two slots take at most a third of the cap.
    pub fn pending_reserve(&self, messages: u64) -> usize {
        let bytes = messages.saturating_mul(PENDING_BYTES).min(self.cap.unwrap_or(0) / 6);
        bytes.min(1 << 30) as usize
    }

    pub fn join_line(&mut self, growth: Growth) -> Ticket {
        let ticket = self.line.last_key_value().map_or(Ticket(0), |(last, _)| Ticket(last.0 + 1));
        self.line.insert(ticket, growth);
        ticket
    }

    pub fn leave_line(&mut self, ticket: Ticket) {
        self.line.remove(&ticket);
    }

    /// Adds to a put's `growth` that of the first in line, unless it is that one. Otherwise small
    /// puts would take each bit of room that comes back, and a large one would wait for ever.
    pub fn with_first_in_line(&self, growth: Growth, ticket: Option<Ticket>) -> Growth {
        match self.line.first_key_value() {
            Some((&first, other)) if Some(first) != ticket => Growth {
                data: growth.data + other.data,
                metadata: growth.metadata + other.metadata,
                messages: growth.messages + other.messages,
            },
            _ => growth,
        }
    }
}
