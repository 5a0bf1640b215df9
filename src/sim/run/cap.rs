//! When the cap may refuse a put or a checkpoint, by the sizes that the documentation gives.

use std::collections::BTreeSet;

use super::Run;
use crate::sim::delivery::Fate;
use crate::sim::layout::{self, Frame, METADATA_BYTES, SEGMENT_HEADER_BYTES};

/// What the two slots together keep free to record one message's ack.
const RESERVE_BYTES: u64 = 12;
/// More than one pending message of a run takes in the two slots.
const PENDING_BYTES: u64 = 24;
/// More than the fixed fields and the room for marks take in the two slots.
const FIXED_BYTES: u64 = METADATA_BYTES / 2;

/// The most that the metadata may claim of `cap` in a queue that stores so many messages.
fn metadata_bytes(cap: u64, messages: u64) -> u64 {
    (FIXED_BYTES + (RESERVE_BYTES * messages).min(cap / 3)).next_multiple_of(METADATA_BYTES)
}

impl Run {
    /// Whether `frame` may be too large for the cap even in an empty queue.
    pub(super) fn may_never_fit(&self, frame: Frame) -> bool {
        // The newest segment's header stays until its successor exists.
        self.setup.cap().is_some_and(|cap| {
            frame.bytes + metadata_bytes(cap, frame.messages) + 2 * SEGMENT_HEADER_BYTES > cap
        })
    }

    /// Whether the cap may leave no room for `frame` once the files that hold nothing are removed.
    pub(super) fn may_be_full(&self, frame: Frame) -> bool {
        let Some(cap) = self.setup.cap() else { return false };
        let (segments, entries) = (self.segments(), &self.model.entries);
        let unacked = entries.iter().filter(|entry| entry.state.now != Fate::Never);
        // `None` stands for a message whose put never returned. It may lie in any segment.
        let needed = BTreeSet::from_iter(unacked.map(|entry| entry.id.map(layout::segment_of)));
        let bytes_kept = |(&segment, &len): (_, &u64)| {
            if needed.contains(&Some(segment)) || needed.contains(&None) { len } else { 0 }
        };
        let segment_bytes: u64 = segments.iter().map(bytes_kept).sum();

        // The reserve may count every stored message, acked or not.
        let ids = entries.iter().filter_map(|entry| entry.id);
        let stored = ids.filter(|&id| segments.contains_key(&layout::segment_of(id))).count();
        let unplaced = self.model.count(|entry| entry.id.is_none()).end;
        let reserved = metadata_bytes(cap, stored as u64 + unplaced + frame.messages);
        let metadata = self.disk.lens().remove(&layout::metadata_name()).unwrap_or(0).max(reserved);

        let taken = segment_bytes + 2 * SEGMENT_HEADER_BYTES + metadata + self.overcounted_bytes();
        !needed.is_empty() && taken + frame.bytes > cap
    }

    /// Whether the pending messages may need a longer metadata file than the cap has room for.
    pub(super) fn may_outgrow_metadata(&self) -> bool {
        let Some(cap) = self.setup.cap() else { return false };
        let pending = self.model.count(|entry| entry.state.may_be_pending()).end;
        let wanted = (FIXED_BYTES + PENDING_BYTES * pending).next_multiple_of(METADATA_BYTES);
        let growth = wanted - METADATA_BYTES;
        growth > 0 && self.disk.bytes() + self.overcounted_bytes() + growth > cap
    }

    fn overcounted_bytes(&self) -> u64 {
        let life = self.life.as_ref().filter(|life| life.may_overcount_bytes);
        life.map_or(0, |life| life.queue.stats().disk_bytes.saturating_sub(self.disk.bytes()))
    }
}
