//! The disk cap. Bytes are counted before they are written, so it holds at every instant.

use crate::files::metadata_file;

/// The most that is kept free for the metadata: about what the default `max_in_flight` can need.
const MAX_METADATA_RESERVE_BYTES: u64 = 256 << 10;

/// Bytes that are about to be written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Growth {
    /// To segments and `.bad` files.
    pub data: u64,
    pub metadata: u64,
}

/// The cap, and the bytes under it that the catalog does not count.
pub(crate) struct Budget {
    cap: Option<u64>,
    pub metadata_bytes: u64,
    pub quarantine_bytes: u64,
    /// The header of the segment that is being created. It stays booked if that fails.
    pub header_bytes: u64,
}

impl Budget {
    pub fn new(cap: Option<u64>, metadata_bytes: u64, quarantine_bytes: u64) -> Self {
        Self { cap, metadata_bytes, quarantine_bytes, header_bytes: 0 }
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

    /// Like [`overrun`](Self::overrun), but data may not take the metadata's reserve: a full
    /// queue must still be able to record its acks.
    pub fn excess(&self, segment_bytes: u64, growth: Growth) -> u64 {
        let unused_reserve = self.metadata_reserve().saturating_sub(self.metadata_bytes);
        self.overrun(segment_bytes, growth.data + growth.metadata.max(unused_reserve))
    }

    /// What an otherwise empty queue has for segments, if its metadata cannot go below
    /// `metadata_floor`.
    pub fn data_limit(&self, metadata_floor: u64) -> u64 {
        self.cap
            .map_or(u64::MAX, |cap| cap.saturating_sub(self.metadata_reserve().max(metadata_floor)))
    }

    fn metadata_reserve(&self) -> u64 {
        let smallest_file = metadata_file::len_for(1);
        self.cap.map_or(0, |cap| (cap / 5).clamp(smallest_file, MAX_METADATA_RESERVE_BYTES))
    }
}
