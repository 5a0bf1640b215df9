//! The last step of recovery: what each consumer has not acked, and what of that is missing.

use std::collections::BTreeMap;
use std::ops::Range;

use super::salvage::Salvage;
use super::stat::Files;
use crate::error::Result;
use crate::format::names::FileName;
use crate::format::position::{Id, Place, Position, SegmentNumber, Timestamp};
use crate::format::records::{Pending, Progress};
use crate::format::segment::Summary;
use crate::format::segment_file::{Remainder, Segment};
use crate::sys::{Access, Directory};

/// Unacked messages whose segments are gone, or truncated to no frame at all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Missing {
    pub messages: u64,
    /// How many are gone, and among which indexes, for the segments of which something is known.
    pub segments: BTreeMap<SegmentNumber, (u64, Range<u32>)>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ConsumerBacklog {
    /// Empty for the [union](Self::union) of several consumers.
    pub name: String,
    /// The segment of the first unread message, or else the one that takes writes.
    pub summary: Summary,
    /// What is unread in that segment. All later segments are unread too.
    pub rest: Remainder,
    /// Unread in all segments, with the removed messages.
    pub unread: u64,
    /// Both in order of id.
    pub removed: Vec<Id>,
    pub pending: Vec<Pending>,
    /// For each segment with pending messages, a time no later than any of theirs.
    pub pending_times: BTreeMap<SegmentNumber, Timestamp>,
    pub missing: Missing,
}

impl ConsumerBacklog {
    pub fn depth(&self) -> u64 {
        self.unread.saturating_sub(self.removed.len() as u64) + self.pending.len() as u64
    }

    /// No later than the time of a pending message.
    pub fn time_of(&self, pending: &Pending) -> Timestamp {
        self.pending_times.get(&pending.id.segment()).copied().unwrap_or_default()
    }

    pub fn first_unread(&self) -> Option<Position> {
        (self.unread > 0)
            .then_some(Position { segment: self.summary.segment, place: self.rest.next })
    }

    /// What is unread in `segment`.
    pub fn rest_in(&self, segment: &Segment) -> Remainder {
        match self.first_unread().map(|first| first.segment) {
            Some(reading) if reading == segment.number() => self.rest,
            Some(reading) if reading < segment.number() => segment.all(),
            _ => segment.none(),
        }
    }

    pub fn needs(&self, segment: &Segment) -> bool {
        self.rest_in(segment).messages > 0 || !self.pending_in(segment.number()).is_empty()
    }

    pub fn pending_in(&self, segment: SegmentNumber) -> &[Pending] {
        let start = self.pending.partition_point(|pending| pending.id.segment() < segment);
        &self.pending
            [start..self.pending.partition_point(|pending| pending.id.segment() <= segment)]
    }

    /// The pending messages of `segment` with these indexes.
    pub fn pending_among(&self, segment: SegmentNumber, indexes: Range<u32>) -> &[Pending] {
        let all = self.pending_in(segment);
        let nth = |index| all.partition_point(|pending| pending.id.index() < index);
        all.get(nth(indexes.start)..nth(indexes.end)).unwrap_or_default()
    }

    pub fn find_pending(&self, id: Id) -> Option<&Pending> {
        self.pending
            .binary_search_by_key(&id, |pending| pending.id)
            .ok()
            .map(|nth| &self.pending[nth])
    }

    /// Whether a message that is stored is unacked.
    pub fn is_unacked(&self, id: Id) -> bool {
        match self.first_unread() {
            Some(first) if first.id() <= id => self.removed.binary_search(&id).is_err(),
            _ => self.find_pending(id).is_some(),
        }
    }

    /// Every message that some consumer has not acked. A pending message is as the consumer has it
    /// that has tried it most often.
    pub fn union(consumers: &[Self]) -> Self {
        let by_position = consumers.iter().max_by_key(|consumer| consumer.unread);
        let mut union = by_position.cloned().unwrap_or_default();
        union.removed.retain(|&id| !consumers.iter().any(|consumer| consumer.is_unacked(id)));

        let first_unread = union.first_unread().map(Position::id);
        union.pending = consumers.iter().flat_map(|consumer| &consumer.pending).copied().collect();
        union.pending.retain(|pending| first_unread.is_none_or(|first| pending.id < first));
        union.pending.sort_by_key(|pending| (pending.id, std::cmp::Reverse(pending.attempts)));
        union.pending.dedup_by_key(|pending| pending.id);

        for (&segment, &time) in consumers.iter().flat_map(|consumer| &consumer.pending_times) {
            let earliest = union.pending_times.entry(segment).or_insert(time);
            *earliest = time.min(*earliest);
        }

        let by_loss = consumers.iter().max_by_key(|consumer| consumer.missing.messages);
        let missing = by_loss.map(|consumer| consumer.missing.clone()).unwrap_or_default();
        Self { name: String::new(), missing, ..union }
    }
}

pub(super) fn of_each_consumer(
    directory: &Directory,
    files: &Files,
    salvage: &Salvage,
    active: Summary,
) -> Result<Vec<ConsumerBacklog>> {
    let names = files.metadata.settings.consumers.clone();
    let mut backlogs = Vec::new();
    for (name, progress) in names.into_iter().zip(&files.metadata.consumers) {
        let mut backlog = ConsumerBacklog { name, summary: active, ..<_>::default() };
        let mut sealed_unread = 0;
        for segment in
            salvage.segments.iter().rev().take_while(|s| s.number() >= progress.read.segment)
        {
            let rest = unread_in(directory, files, salvage, progress, segment)?;
            if rest.messages > 0 {
                (backlog.summary, backlog.rest) = (segment.summary, rest);
            }
            backlog.unread += u64::from(rest.messages);
            let is_sealed = segment.number() < files.metadata.write.segment;
            sealed_unread += if is_sealed { u64::from(rest.messages) } else { 0 };
        }
        let is_stored = |id: &Id| files.has_frames(id.segment());
        for &id in progress.removed.iter().filter(|id| is_stored(id)) {
            backlog
                .removed
                .extend(is_counted(directory, salvage, progress.read, id)?.then_some(id));
        }
        backlog.pending = progress.pending.iter().filter(|it| is_stored(&it.id)).copied().collect();
        for segment in backlog.pending.iter().map(|pending| pending.id.segment()) {
            let bound = || earliest_time_in(segment, files, salvage, progress);
            backlog.pending_times.entry(segment).or_insert_with(bound);
        }
        // Against a checkpoint that may be outdated, files that were rightly removed look missing.
        if files.is_certain {
            let missing = find_missing(files, salvage, progress, sealed_unread);
            let removed = (progress.removed.len() - backlog.removed.len()) as u64;
            backlog.missing =
                Missing { messages: missing.messages.saturating_sub(removed), ..missing };
        }
        backlogs.push(backlog);
    }
    Ok(backlogs)
}

/// A checkpoint stores only the time of a consumer's first pending message.
fn earliest_time_in(
    number: SegmentNumber,
    files: &Files,
    salvage: &Salvage,
    progress: &Progress,
) -> Timestamp {
    if progress.pending.first().is_some_and(|first| first.id.segment() == number) {
        return progress.pending_time;
    }
    let in_summary = salvage.summaries.get(&number).map(|summary| summary.first_time);
    let in_file = files.heads.get(&number).and_then(|head| Some(head.first_frame?.time));
    let earliest = in_file.or(in_summary).unwrap_or_default();
    // The clock may have been set back behind a first frame that holds only a mark.
    let found = salvage.segment(number).filter(|segment| segment.summary.messages > 0);
    found.map_or(earliest, |segment| earliest.min(segment.summary.first_time))
}

/// Whether the count of what is unread from `read` on includes this message. A count that had to be
/// read from the frames has left out corrupted ones.
fn is_counted(directory: &Directory, salvage: &Salvage, read: Position, id: Id) -> Result<bool> {
    let Some(segment) = salvage.segment(id.segment()) else { return Ok(false) };
    if id.index() >= segment.summary.end.index {
        return Ok(false);
    }
    let is_described = segment.layout.is_compacted || salvage.summaries.contains_key(&id.segment());
    let is_recounted = read.segment == id.segment() && segment.has_gap_before(read.place.index);
    if !is_recounted && (is_described || !segment.has_gap_before(id.index() + 1)) {
        return Ok(true);
    }
    let file = directory.open_if_present(FileName::Segment(id.segment()), Access::Read)?;
    let Some(file) = file else { return Ok(false) };
    // In a compacted segment, the count has everything from the first sound frame on.
    let count_from = |index| segment.count_from(Place { index, ..segment.start() }, Some(&file));
    Ok(segment.holds(&file, id.index())?
        || (segment.layout.is_compacted && count_from(id.index())? < count_from(read.place.index)?))
}

fn unread_in(
    directory: &Directory,
    files: &Files,
    salvage: &Salvage,
    progress: &Progress,
    segment: &Segment,
) -> Result<Remainder> {
    let Progress { read, read_time, .. } = *progress;
    if segment.number() > read.segment || segment.summary.messages == 0 {
        return Ok(segment.all());
    }
    let next = Place { offset: read.place.offset.max(segment.start().offset), ..read.place };
    let open = || directory.open_if_present(FileName::Segment(segment.number()), Access::Read);
    let file = segment.has_gap_before(next.index).then(open).transpose()?.flatten();
    // A consumer that had read everything at the last checkpoint may have been idle for long.
    let was_drained = read.id() == files.metadata.write.end_position().id();
    let time = salvage.first_time.filter(|_| was_drained).unwrap_or(read_time);
    let messages = segment.count_from(next, file.as_ref())?;
    Ok(Remainder { next, time: time.max(segment.summary.first_time), messages })
}

/// `found` is how many unread messages the segments before the recorded active one still hold.
fn find_missing(files: &Files, salvage: &Salvage, progress: &Progress, found: u64) -> Missing {
    let (read, write) = (progress.read, files.metadata.write);
    let short_by = progress.sealed_unread.saturating_sub(found);
    let mut missing = Missing { messages: short_by, ..Missing::default() };

    let mut summaries = salvage.summaries.clone();
    summaries.entry(write.segment).or_insert(write);
    for (&segment, summary) in summaries.range(read.segment..) {
        let first = if segment == read.segment { read.place.index } else { 0 };
        let unread = summary.messages.saturating_sub(first);
        // After a rebuild the sealed segments have gaps where acked ones were removed, so for them
        // only the count tells of a loss.
        let is_counted = segment < write.segment;
        // One before the horizon may have been written off by an earlier open, so it is not named.
        let is_new_loss = short_by > 0 && summary.end_position().id() > files.metadata.horizon.id;
        if unread > 0 && !files.has_frames(segment) && (!is_counted || is_new_loss) {
            missing.messages += if is_counted { 0 } else { u64::from(unread) };
            missing.segments.insert(segment, (unread.into(), first..summary.end.index));
        }
    }
    for Pending { id, .. } in progress.pending.iter().filter(|p| !files.has_frames(p.id.segment()))
    {
        missing.messages += 1;
        let index = id.index();
        let (messages, indexes) = missing.segments.entry(id.segment()).or_insert((0, index..index));
        *messages += 1;
        *indexes = indexes.start.min(index)..indexes.end.max(index + 1);
    }
    missing
}
