//! When the cap may refuse a put or a checkpoint, by the sizes that the documentation gives.

use std::collections::BTreeSet;

use super::Run;
use crate::sim::delivery::Fate;
use crate::sim::layout::{self, Frame, METADATA_BYTES, SEGMENT_HEADER_BYTES, SETTINGS_BYTES};

/// What the two slots together keep free to record one message's ack by one consumer.
const RESERVE_BYTES: u64 = 12;
/// What they set aside for a scheduled message, and for as many again.
const SCHEDULED_BYTES: u64 = 64;
/// More than one pending message of a run takes in the two slots.
const PENDING_BYTES: u64 = 24;
/// More than the fixed fields and the room for marks take in the two slots.
const FIXED_BYTES: u64 = METADATA_BYTES / 2;
/// The slot of the in-flight file for each consumer that has had dead letters.
const NOTE_BYTES: u64 = 1024;

impl Run {
    /// The most that the metadata may claim of `cap` in a queue that stores so many messages.
    fn metadata_bytes(&self, cap: u64, messages: u64) -> u64 {
        let acks = RESERVE_BYTES * messages * self.model.settings.consumers.len() as u64;
        let readers = self.life.iter().flat_map(|life| life.readers.values());
        let scheduled: u64 = readers.map(|reader| SCHEDULED_BYTES * reader.most_scheduled).sum();
        (FIXED_BYTES + acks.min(cap / 3) + scheduled).next_multiple_of(METADATA_BYTES)
    }

    /// What even an empty queue takes or keeps free, apart from the metadata.
    fn overhead_bytes(&self, cap: u64) -> u64 {
        let header = SEGMENT_HEADER_BYTES + if self.may_be_format_2 { SETTINGS_BYTES } else { 0 };
        let len_of = |name| self.disk.lens().remove(&name).unwrap_or(0);
        let room = if self.setup.compacts() { self.setup.segment_bytes().min(cap / 8) } else { 0 };
        // A slot is booked before its first note is written.
        let has_route = self.setup.extras().dead_letters.is_some();
        let notes = len_of(layout::in_flight_name()).next_multiple_of(NOTE_BYTES)
            + if has_route { NOTE_BYTES } else { 0 };
        // The newest segment's header stays until its successor exists.
        2 * header + room.max(len_of(layout::compacting_name())) + notes
    }

    /// Whether `frame` may be too large for the cap even in an empty queue.
    pub(super) fn may_never_fit(&self, frame: Frame) -> bool {
        self.setup.cap().is_some_and(|cap| {
            frame.bytes + self.metadata_bytes(cap, frame.messages) + self.overhead_bytes(cap) > cap
        })
    }

    /// Whether the cap may leave no room for `frame` once the files that hold nothing are removed.
    pub(super) fn may_be_full(&self, frame: Frame) -> bool {
        let Some(cap) = self.setup.cap() else { return false };
        let (entries, consumers) = (&self.model.entries, &self.model.settings.consumers);
        let unacked = entries
            .iter()
            .filter(|entry| entry.fate(consumers) != Fate::Never || entry.may_be_removed_unread);
        // `None` stands for a message whose put never returned. It may lie in any segment.
        let needed = BTreeSet::from_iter(unacked.map(|entry| entry.id.map(layout::segment_of)));
        let bytes_kept = |(segment, len)| {
            if needed.contains(&Some(segment)) || needed.contains(&None) { len } else { 0 }
        };
        let segment_bytes: u64 = self.segments().into_iter().map(bytes_kept).sum();
        !needed.is_empty() && segment_bytes + self.other_bytes(cap, frame) > cap
    }

    /// Whether files that could not be removed may leave no room for `frame`.
    pub(super) fn may_be_full_of_leftovers(&self, frame: Frame) -> bool {
        self.life.as_ref().is_some_and(|life| life.may_have_leftovers)
            && self.may_be_short_of_space(frame)
    }

    /// Whether `frame` may fit only if files are removed.
    pub(super) fn may_be_short_of_space(&self, frame: Frame) -> bool {
        let metadata_bytes = || self.disk.lens().remove(&layout::metadata_name()).unwrap_or(0);
        let needed = |cap| self.disk.bytes() - metadata_bytes() + self.other_bytes(cap, frame);
        self.setup.cap().is_some_and(|cap| needed(cap) > cap)
    }

    /// What the cap may count beside the stored segments when `frame` is put.
    fn other_bytes(&self, cap: u64, frame: Frame) -> u64 {
        let metadata = self.disk.lens().remove(&layout::metadata_name()).unwrap_or(0);
        let metadata = metadata.max(self.metadata_bytes(cap, self.stored() + frame.messages));
        metadata + self.overhead_bytes(cap) + self.overcounted_bytes() + frame.bytes
    }

    /// The most messages that the segments hold, acked or not. The reserve may count them all.
    fn stored(&self) -> u64 {
        let (segments, ids) = (self.segments(), self.model.entries.iter().filter_map(|it| it.id));
        let placed = ids.filter(|&id| segments.contains_key(&layout::segment_of(id))).count();
        placed as u64 + self.model.count(|entry| entry.id.is_none()).end
    }

    /// Whether the cap may refuse the metadata the room for scheduled messages.
    pub(super) fn may_lack_room_to_schedule(&self) -> bool {
        self.setup.cap().is_some_and(|cap| self.metadata_bytes(cap, self.stored()) > METADATA_BYTES)
    }

    /// Whether the pending messages may need a longer metadata file than the cap has room for.
    pub(super) fn may_outgrow_metadata(&self) -> bool {
        let Some(cap) = self.setup.cap() else { return false };
        let pending_with = |&name: &usize| {
            self.model.entries.iter().filter(|entry| entry.states[name].may_be_pending()).count()
        };
        let pending = self.model.settings.consumers.iter().map(pending_with).sum::<usize>() as u64;
        let wanted = (FIXED_BYTES + PENDING_BYTES * pending).next_multiple_of(METADATA_BYTES);
        let growth = wanted - METADATA_BYTES;
        growth > 0 && self.disk.bytes() + self.overcounted_bytes() + growth > cap
    }

    fn overcounted_bytes(&self) -> u64 {
        let life = self.life.as_ref().filter(|life| life.may_overcount_bytes);
        life.map_or(0, |life| life.queue.stats().disk_bytes.saturating_sub(self.disk.bytes()))
    }
}
