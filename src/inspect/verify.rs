//! Checks every frame of a snapshot, and reports how many messages each problem loses.

use std::ops::Range;
use std::path::PathBuf;

use super::Snapshot;
use crate::error::Result;
use crate::format::Rejected;
use crate::format::frame::Frame;
use crate::format::names::FileName;
use crate::format::position::{Id, Place, SegmentNumber};
use crate::format::scanner::{self, Scanner};
use crate::format::segment_file::Segment;
use crate::recovery::Recovered;
use crate::sys::{Access, File};

/// A problem in a queue's files. None needs a manual step.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The kind of problem, which tells how the queue deals with it.
    pub kind: FindingKind,
    /// The file. For missing segments whose numbers are unknown, it is the directory.
    pub path: PathBuf,
    /// The affected bytes. The range is empty if the problem concerns the whole file.
    pub bytes: Range<u64>,
    /// How many unacked messages are lost.
    pub lost: u64,
    /// A range that contains the ids of those messages. It is empty if there are none, or their ids
    /// are unknown.
    pub lost_ids: Range<u64>,
}

/// The kind of a [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FindingKind {
    /// The remains of writes that were not yet synced at a crash. The reader skips them.
    ///
    /// A gap that loses no message also gets this kind, once no file records that it held frames.
    Torn,
    /// Frames that were once valid are now corrupted or truncated. The reader skips them.
    DamagedFrames,
    /// A segment's header is corrupted. Its messages are still delivered.
    DamagedHeader,
    /// The metadata is missing or unusable. The next open counts every stored message as unacked.
    DamagedMetadata,
    /// A segment is missing or has been emptied. The next open subtracts its messages from the
    /// depth.
    MissingSegment,
    /// A file has the name of a segment, but the header of another queue or segment. It is neither
    /// read nor removed.
    ForeignSegment,
    /// The disk returns an error for some of these bytes. If that lasts for
    /// [`skip_unreadable_after`](crate::Options::skip_unreadable_after), the reader skips them.
    Unreadable,
}

impl FindingKind {
    /// Returns whether a crash cannot explain this.
    pub fn is_damage(self) -> bool {
        self != Self::Torn
    }
}

impl Snapshot {
    /// Reads every frame, acked or not, and returns what is wrong. The list is empty for an intact
    /// queue. It needs no key, but also authenticates the frames for which it has one.
    ///
    /// `progress` is called after each frame, with the number of bytes done and their total.
    pub fn verify(&self, mut progress: impl FnMut(u64, u64)) -> Result<Vec<Finding>> {
        let segments = &self.found.segments;
        let total = segments.iter().map(|segment| segment.file_bytes).fold(0, u64::saturating_add);
        let (mut findings, mut done) = (self.whole_file_findings(), 0_u64);
        // One slot is enough for the metadata, but each open waits for the other.
        if let Some(file) = self.directory.open_if_present(FileName::Metadata, Access::Read)?
            && file.is_unreadable(&(0..u64::MAX))
        {
            findings.push(self.finding(FindingKind::Unreadable, FileName::Metadata));
        }
        for segment in segments {
            let report = |offset| progress(done.saturating_add(offset), total);
            findings.extend(self.verify_segment(segment, report)?);
            done = done.saturating_add(segment.file_bytes);
            progress(done, total);
        }
        self.place_shortfall(&mut findings);
        Ok(findings)
    }

    /// The metadata may count more unread messages than the segments hold. If no segment is gone,
    /// they were in one that had to be counted by its frames, since it has gaps or its summary is lost.
    fn place_shortfall(&self, findings: &mut Vec<Finding>) {
        let Recovered { segments, recorded, .. } = &self.found;
        let sealed = || segments.iter().filter(|segment| segment.number() < recorded.segment);
        let first = self.found.first_read.get();
        let are_all_there =
            sealed().filter(|it| it.number().get() >= first && it.has_frames()).count() as u64
                == recorded.segment.get() - first;
        let is_recounted = |finding: &Finding| {
            let is_its = |it: &Segment| {
                finding.path == self.directory.path_of(FileName::Segment(it.number()))
            };
            // Other findings concern the header or the whole file.
            finding.bytes.start > 0
                && sealed().any(|it| {
                    is_its(it) && (!it.is_described || it.has_gap_before(it.summary.end.index))
                })
        };
        let unplaced = findings.iter().position(|finding| finding.path == self.directory.path());
        let (Some(unplaced), Some(torn)) = (unplaced, findings.iter().position(is_recounted))
        else {
            return;
        };
        // What is unread for one consumer may be among the pending messages of another.
        let may_overlap = self.backlog.name.is_empty() && self.consumers.len() > 1;
        let counted_twice = if may_overlap { findings[torn].lost } else { 0 };
        let unread = findings[unplaced].lost.saturating_sub(counted_twice);
        if are_all_there || unread == 0 {
            if findings[torn].kind == FindingKind::Torn {
                findings[torn].kind = FindingKind::DamagedFrames;
            }
            findings[torn].lost += unread;
            findings.remove(unplaced);
        } else {
            findings[unplaced].lost = unread;
        }
    }

    fn whole_file_findings(&self) -> Vec<Finding> {
        let (missing, mut findings) = (&self.backlog.missing, Vec::new());
        if self.is_metadata_lost() {
            findings.push(self.finding(FindingKind::DamagedMetadata, FileName::Metadata));
        }
        let mut unplaced = missing.messages;
        for (&segment, (messages, indexes)) in &missing.segments {
            let lost = unplaced.min(*messages);
            unplaced -= lost;
            let finding = self.finding(FindingKind::MissingSegment, FileName::Segment(segment));
            findings.push(Finding { lost, lost_ids: ids(segment, indexes.clone()), ..finding });
        }
        if unplaced > 0 {
            let finding = self.finding(FindingKind::MissingSegment, FileName::Metadata);
            findings.push(Finding {
                path: self.directory.path().into(),
                lost: unplaced,
                ..finding
            });
        }
        let foreign = |&n| self.finding(FindingKind::ForeignSegment, FileName::Segment(n));
        findings.extend(self.found.foreign.iter().map(foreign));
        findings
    }

    fn finding(&self, kind: FindingKind, file: FileName) -> Finding {
        Finding { kind, path: self.directory.path_of(file), bytes: 0..0, lost: 0, lost_ids: 0..0 }
    }

    fn verify_segment(&self, seen: &Segment, progress: impl FnMut(u64)) -> Result<Vec<Finding>> {
        let (number, name) = (seen.number(), FileName::Segment(seen.number()));
        let Some((file, segment)) = self.open(seen)?.filter(|_| seen.has_frames()) else {
            return Ok(Vec::new());
        };
        let mut findings = Vec::new();
        // A header that was never finished may be longer than the shortest whole one.
        let is_used = !seen.is_counted || seen.summary.end != seen.start();
        if is_used && self.found.heads.get(&number).is_some_and(|head| head.header.is_none()) {
            let finding = self.finding(FindingKind::DamagedHeader, name);
            findings.push(Finding { bytes: 0..seen.layout.header_bytes, ..finding });
        }
        let (mut gaps, intact, end) = self.find_gaps(&segment, &file, progress)?;

        // Among the gaps that a power cut left, a later loss shows only in the count.
        let removed = self.backlog.removed.iter().filter(|id| id.segment() == number).count();
        let unacked =
            self.backlog.rest_in(seen).messages as usize + self.backlog.pending_in(number).len();
        let accounted = intact + removed as u64 + gaps.iter().map(|gap| gap.lost).sum::<u64>();
        let short_by = (unacked as u64).saturating_sub(accounted);
        if let Some(gap) =
            gaps.last_mut().filter(|_| short_by > 0 && segment.summary == seen.summary)
        {
            (gap.kind, gap.lost, gap.lost_ids) =
                (FindingKind::DamagedFrames, gap.lost + short_by, 0..0);
        }
        findings.extend(gaps);

        let tail = end.offset..segment.file_bytes;
        let torn = scanner::torn_tail(&file, tail.clone())?;
        if file.is_unreadable(&tail) && !tail.is_empty() {
            findings.push(Finding { bytes: tail, ..self.finding(FindingKind::Torn, name) });
        // A running owner may have been in the middle of that write.
        } else if !torn.is_empty()
            && Scanner::new(number, end..Place::UNBOUNDED).next(&file)?.is_none()
        {
            findings.push(Finding { bytes: torn, ..self.finding(FindingKind::Torn, name) });
        }
        for finding in findings.iter_mut().filter(|finding| file.is_unreadable(&finding.bytes)) {
            finding.kind = FindingKind::Unreadable;
        }
        // A running owner may also have drained the segment meanwhile, and truncated or removed it.
        let len = self
            .directory
            .open_if_present(name, Access::Read)?
            .map(|file| file.len())
            .transpose()?;
        Ok(if len > Some(segment.layout.header_bytes) { findings } else { Vec::new() })
    }

    /// Returns the gaps between a segment's frames, the number of unacked messages in those frames,
    /// and where the frames should end.
    fn find_gaps(
        &self,
        segment: &Segment,
        file: &File,
        mut progress: impl FnMut(u64),
    ) -> Result<(Vec<Finding>, u64, Place)> {
        let (number, summary) = (segment.number(), segment.summary);
        // An empty summary means that the segment was not counted, so its whole file is scanned.
        let limit =
            if summary.end == segment.start() { segment.whole_file().end } else { summary.end };
        let mut scanner = Scanner::new(number, segment.start()..limit);
        let (mut end, mut gaps, mut stored, mut intact) = (segment.start(), Vec::new(), 0, 0);
        while let Some(frame) = scanner.next(file)? {
            if !self.is_authentic(&mut scanner, &frame) {
                continue;
            }
            let (start, table) = (frame.header.start, frame.table.as_deref());
            if start.offset > end.offset {
                gaps.push(self.gap(
                    segment,
                    end..start,
                    stored..table.map_or(0, |it| it.stored_before),
                ));
            }
            intact +=
                frame.indexes().filter(|&index| self.backlog.is_unacked(number.id(index))).count();
            (end, stored) =
                (frame.header.end, table.map_or(0, |it| it.stored_before + it.messages));
            progress(end.offset);
        }
        let lacks_pending = !self.backlog.pending_among(number, end.index..limit.index).is_empty();
        if end.offset < summary.end.offset || lacks_pending {
            gaps.push(self.gap(segment, end..limit, stored..summary.messages));
            end = limit;
        }
        Ok((gaps, intact as u64, end))
    }

    /// `false` if a get would find that the frame does not decrypt or decompress.
    fn is_authentic(&self, scanner: &mut Scanner, frame: &Frame) -> bool {
        if frame.key.is_none() && frame.table.is_none() {
            return true;
        }
        let body = scanner.body(&frame.header);
        let listed =
            frame.list(scanner.window(), body, &self.keys, &mut Vec::new(), &mut Vec::new());
        listed != Err(Rejected::Unsound)
    }

    /// Returns the finding for a `span` that has no valid frame. In a compacted segment, `stored`
    /// says which of the segment's messages it held.
    fn gap(&self, segment: &Segment, span: Range<Place>, stored: Range<u32>) -> Finding {
        let (number, summary, rest) =
            (segment.number(), segment.summary, self.backlog.rest_in(segment));
        let bytes = span.start.offset..span.end.offset;
        let pending = self.backlog.pending_among(number, span.start.index..span.end.index);
        let first_unread = span.start.index.max(rest.next.index);
        let (unread, unread_count) = if rest.messages == 0 {
            (0..0, 0)
        } else if segment.layout.is_compacted {
            let passed = summary.messages.saturating_sub(rest.messages);
            (first_unread..span.end.index, (stored.start.max(passed)..stored.end).len())
        } else {
            let unread = first_unread..span.end.index.min(summary.unbroken.index);
            (unread.clone(), unread.len())
        };
        let is_removed_here = |id: &&Id| id.segment() == number && unread.contains(&id.index());
        let removed = self.backlog.removed.iter().filter(is_removed_here).count();

        let lost = (pending.len() + unread_count.saturating_sub(removed)) as u64;
        let mut indexes = pending.iter().map(|pending| pending.id.index()).chain(unread).peekable();
        let first_and_last = indexes.peek().copied().zip(indexes.next_back()).filter(|_| lost > 0);
        let lost_ids = first_and_last.map_or(0..0, |(first, last)| ids(number, first..last + 1));
        let is_damage = lost > 0 || bytes.start < summary.unbroken.offset;
        let kind = if is_damage { FindingKind::DamagedFrames } else { FindingKind::Torn };
        Finding { bytes, lost, lost_ids, ..self.finding(kind, FileName::Segment(number)) }
    }
}

fn ids(segment: SegmentNumber, indexes: Range<u32>) -> Range<u64> {
    let first = segment.id(0).0;
    first + u64::from(indexes.start)..first.saturating_add(indexes.end.into())
}
