//! When the cap or the floor may refuse a put or drop a message, by the sizes that the documentation
//! gives.

use std::collections::BTreeMap;

use super::{Life, Run};
use crate::sim::delivery::Fate;
use crate::sim::layout::{self, Frame, MAX_HEADER_BYTES, METADATA_BYTES, Segment};
use crate::sim::model::Entry;
use crate::sim::scenario::AtCap;

/// What the two slots together take for one record.
const RECORD_BYTES: u64 = 40;
/// More than the fixed fields and the room for marks take in the two slots.
const FIXED_BYTES: u64 = METADATA_BYTES / 2;
/// The slot of the in-flight file for each consumer that has had dead letters.
const NOTE_BYTES: u64 = 1024;
/// What compaction may leave of a segment beside twice its unacked messages.
const SLACK_BYTES: u64 = 1024;
/// A queue may write so much before it sees that a neighbour has taken the space above the floor.
const UNMEASURED_BYTES: u64 = 64 << 10;

impl Run {
    fn len_of(&self, name: &str) -> u64 {
        self.disk.lens().remove(name).unwrap_or(0)
    }

    fn compaction_bytes(&self, cap: u64) -> u64 {
        if self.setup.compacts() { self.setup.segment_bytes().min(cap / 8) } else { 0 }
    }

    /// The most that the metadata and its reserve claim of `cap` in a queue with so many messages.
    fn metadata_bytes(&self, cap: u64, messages: u64) -> u64 {
        let records = RECORD_BYTES * messages * self.model.settings.consumers.len() as u64;
        let len = (FIXED_BYTES + records).next_multiple_of(METADATA_BYTES);
        len.min(METADATA_BYTES + cap / 6 - self.compaction_bytes(cap))
    }

    /// What even an empty queue takes or keeps free, apart from the metadata.
    fn overhead_bytes(&self, cap: u64) -> u64 {
        // A slot is booked before its first note is written.
        let has_route = self.setup.extras().dead_letters.is_some();
        let notes = self.len_of(&layout::in_flight_name()).next_multiple_of(NOTE_BYTES)
            + if has_route { NOTE_BYTES } else { 0 };
        let compaction = self.compaction_bytes(cap).max(self.len_of(&layout::compacting_name()));
        // The newest segment's header stays until its successor exists.
        2 * MAX_HEADER_BYTES + compaction + notes
    }

    /// Whether `frame` may be too large for the cap even in an empty queue.
    pub(super) fn may_never_fit(&self, frame: Frame) -> bool {
        self.setup.cap().is_some_and(|cap| {
            frame.bytes + self.metadata_bytes(cap, frame.messages) + self.overhead_bytes(cap) > cap
        })
    }

    /// For each segment that some consumer may need: what its unacked messages take, or `None` if some of
    /// it may be unread. `None` stands for a message whose put never returned. It may lie in any segment.
    pub(super) fn needed_bytes(&self) -> BTreeMap<Option<Segment>, Option<u64>> {
        let (consumers, mut needed) = (&self.model.settings.consumers, BTreeMap::new());
        let is_needed =
            |entry: &&Entry| entry.fate(consumers) != Fate::Never || entry.may_be_removed_unread;
        for entry in self.model.entries.iter().filter(is_needed) {
            let mut states = consumers.iter().map(|&name| &entry.states[name]);
            let is_read = states.all(|state| state.now == Fate::Never || state.tries.is_read());
            let frame = Frame::new(
                None,
                &[entry.payload.len()],
                entry.is_encrypted || self.is_encrypting(),
            );
            let bytes = (is_read && !entry.may_be_removed_unread).then_some(frame.bytes);
            let total = needed.entry(entry.id.map(layout::segment_of)).or_insert(Some(0));
            *total = total.zip(bytes).map(|(total, bytes)| total + bytes);
        }
        needed
    }

    fn is_encrypting(&self) -> bool {
        self.life.as_ref().is_some_and(|life| life.encrypts)
    }

    /// The most that compaction leaves of a segment whose unacked messages take so many bytes.
    pub(super) fn compacted_len(&self, segment: Segment, len: u64, needed: Option<u64>) -> u64 {
        let is_newest = self.segments().into_keys().next_back() == Some(segment);
        let is_sound = !self.damaged_files.frames.contains(&segment) && !self.has_protected_file();
        let has_room = self.setup.cap().is_none_or(|cap| {
            let has_reserve = self.life.as_ref().is_some_and(|life| life.has_reserve);
            let is_taken = self.len_of(&layout::metadata_name()) > METADATA_BYTES
                || self.setup.extras().dead_letters.is_some();
            has_reserve && !is_taken && len / 2 + SLACK_BYTES / 2 <= self.compaction_bytes(cap)
        });
        // After a rebuild, the zeros that a crash left stay until the next open.
        let is_working = |life: &Life| !life.has_failed && !life.queue.recovery().metadata_rebuilt;
        let is_working = self.life.as_ref().is_some_and(is_working);
        let can_compact = self.setup.compacts() && !is_newest && is_sound && has_room && is_working;
        needed.filter(|_| can_compact).map_or(len, |needed| len.min(2 * needed + SLACK_BYTES))
    }

    /// The most that the segments take once those that hold nothing are removed, and with
    /// `is_compacted` once the others have been compacted too. `None` if none is needed.
    fn kept_bytes(&self, is_compacted: bool) -> Option<u64> {
        let needed = self.needed_bytes();
        let kept = |(segment, len)| match needed.get(&Some(segment)) {
            _ if needed.contains_key(&None) => len,
            Some(&needed) if is_compacted => self.compacted_len(segment, len, needed),
            Some(_) => len,
            None => 0,
        };
        (!needed.is_empty()).then(|| self.segments().into_iter().map(kept).sum())
    }

    /// P3: whether the bytes that are still needed come so near a limit that `frame` may not fit.
    pub(super) fn may_be_full(&self, frame: Frame, is_compacted: bool) -> bool {
        let kept = self.kept_bytes(is_compacted);
        let is_at_cap = |(cap, kept)| kept + self.other_bytes(cap, frame) > cap;
        let freed = self.segments().into_values().sum::<u64>() - kept.unwrap_or(0);
        self.setup.cap().zip(kept).is_some_and(is_at_cap) || self.may_pass_floor(frame, freed)
    }

    /// Whether `frame` may not fit above the floor although so many bytes are freed.
    fn may_pass_floor(&self, frame: Frame, freed: u64) -> bool {
        // A first put may have to create the metadata, and a queue cannot tell a neighbour's bytes from
        // those that it has only booked.
        let others = 2 * MAX_HEADER_BYTES + METADATA_BYTES + NOTE_BYTES + self.overcounted_bytes();
        self.setup.floor() > 0
            && self.disk.free_bytes() + freed < self.setup.floor() + frame.bytes + others
    }

    pub(super) fn may_be_refused_at_floor(&self, frame: Frame) -> bool {
        let stored = self.segments().into_values().sum::<u64>();
        let kept =
            if self.setup.at_cap == AtCap::DropOldest { None } else { self.kept_bytes(true) };
        self.may_pass_floor(frame, stored - kept.unwrap_or(0))
    }

    /// Whether the floor would be passed even if the queue had no files.
    pub(super) fn is_dropping_in_vain(&self, frame: Frame) -> bool {
        let most_free = self.disk.free_bytes() + self.disk.bytes() + self.overcounted_bytes();
        self.setup.cap.is_none() && most_free < self.setup.floor() + frame.bytes
    }

    /// Call it after a put, with the size that the files had before.
    pub(super) fn check_floor(&mut self, bytes_before: u64) {
        let below = self.setup.floor().saturating_sub(self.disk.free_bytes());
        let grown = self.disk.bytes().saturating_sub(bytes_before);
        self.bytes_below_floor =
            if below == 0 { 0 } else { self.bytes_below_floor + grown.min(below) };
        let allowed = UNMEASURED_BYTES + 2 * METADATA_BYTES;
        assert!(self.bytes_below_floor <= allowed || self.life().has_failed, "puts pass the floor");
    }

    /// Whether files that could not be removed or rewritten may leave no room for `frame`.
    pub(super) fn may_be_full_of_leftovers(&self, frame: Frame) -> bool {
        let is_delayed = |until| self.uptime() < until && self.setup.at_cap == AtCap::DropOldest;
        self.life.as_ref().is_some_and(|life| {
            life.may_have_leftovers || is_delayed(life.compaction_delayed_until)
        }) && self.may_be_short_of_space(frame)
    }

    /// Whether `frame` may fit only if files are removed.
    pub(super) fn may_be_short_of_space(&self, frame: Frame) -> bool {
        let segments = || self.disk.bytes() - self.len_of(&layout::metadata_name());
        self.setup.cap().is_some_and(|cap| segments() + self.other_bytes(cap, frame) > cap)
            || self.may_pass_floor(frame, 0)
    }

    /// What the cap may count beside the stored segments when `frame` is put.
    fn other_bytes(&self, cap: u64, frame: Frame) -> u64 {
        let metadata = self.metadata_bytes(cap, self.stored() + frame.messages);
        let metadata = metadata.max(self.len_of(&layout::metadata_name()));
        metadata + self.overhead_bytes(cap) + self.overcounted_bytes() + frame.bytes
    }

    /// The most messages that the segments hold, acked or not. The reserve may count them all.
    fn stored(&self) -> u64 {
        let (segments, ids) = (self.segments(), self.model.entries.iter().filter_map(|it| it.id));
        let placed = ids.filter(|&id| segments.contains_key(&layout::segment_of(id))).count();
        // Those of a deleted segment count until a reader has found that out.
        let is_unplaced = |entry: &Entry| {
            entry.id.is_none_or(|id| !segments.contains_key(&layout::segment_of(id)))
        };
        placed as u64 + self.model.count(is_unplaced).end
    }

    /// Whether the records may fill the smallest metadata file, while it may be unable to grow.
    pub(super) fn may_lack_records(&self) -> bool {
        let records_of = |&name: &usize| {
            let has_record =
                |entry: &&Entry| entry.states[name].may_be_pending() || entry.may_be_removed_unread;
            self.model.entries.iter().filter(has_record).count() as u64
        };
        let records: u64 = self.model.settings.consumers.iter().map(records_of).sum();
        let has_failed = self.life.as_ref().is_none_or(|life| life.has_failed);
        FIXED_BYTES + RECORD_BYTES * records > METADATA_BYTES
            && (has_failed || self.setup.cap.is_some())
    }

    /// What a queue that is about to be opened may take beyond its cap: a copy of its longest segment,
    /// if it is over the cap or that segment holds several puts and over a quarter of the cap.
    pub(super) fn room_for_copy(&self, is_over_cap: bool) -> u64 {
        let Some(cap) = self.setup.cap() else { return 0 };
        let is_oversized = |&(segment, len): &(Segment, u64)| {
            let frames =
                || layout::frames(segment, &self.disk.files()[&layout::segment_name(segment)]);
            let is_damaged = self.damaged_files.frames.contains(&segment);
            self.setup.at_cap == AtCap::DropOldest
                && len > cap / 4
                && (is_damaged || frames().len() > 1)
        };
        let segments = self.segments().into_iter();
        let longest =
            segments.filter(|it| is_over_cap || is_oversized(it)).map(|(_, len)| len).max();
        longest.map_or(0, |len| len + len / 8 + SLACK_BYTES)
    }

    fn overcounted_bytes(&self) -> u64 {
        let life = self.life.as_ref().filter(|life| life.may_overcount_bytes);
        life.map_or(0, |life| life.queue.stats().disk_bytes.saturating_sub(self.disk.bytes()))
    }
}
