//! Checks every frame of a snapshot, and says what each flaw costs.

use std::ops::Range;
use std::path::PathBuf;

use super::Snapshot;
use crate::error::Result;
use crate::files::scanner::{self, Scanner};
use crate::files::survey::Found;
use crate::format::names::FileName;
use crate::format::position::{Place, SegmentNumber};
use crate::format::segment::{HEADER_BYTES, START};
use crate::storage::{Access, File};

/// A flaw in a queue's files. None needs a manual step.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// What it is, and so what happens next.
    pub kind: FindingKind,
    /// The file; or the directory, for missing segments whose numbers are unknown.
    pub path: PathBuf,
    /// Where in the file; empty if it concerns the whole file.
    pub bytes: Range<u64>,
    /// How many unacked messages are lost.
    pub lost: u64,
    /// Their ids lie in this range; empty if there are none, or they are unknown.
    pub lost_ids: Range<u64>,
}

/// What a [`Finding`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FindingKind {
    /// What a crash left of writes that were not yet synced. The reader passes over it.
    ///
    /// A gap that costs no message is also called this once no file records that it held frames.
    Torn,
    /// Frames that were once sound are not, or are cut off. The reader steps over them.
    DamagedFrames,
    /// A segment's header is damaged. Its messages are delivered all the same.
    DamagedHeader,
    /// The metadata is missing or unusable. The next open counts every stored message as unacked.
    DamagedMetadata,
    /// A segment is gone or emptied. The next open takes its messages off the depth.
    MissingSegment,
    /// A file has a segment's name and another file's header. It is neither read nor removed.
    ForeignSegment,
}

impl FindingKind {
    /// Whether it is more than a crash explains.
    pub fn is_damage(self) -> bool {
        self != Self::Torn
    }
}

impl Snapshot {
    /// Reads every frame, acked or not, and returns the flaws: none for a sound queue.
    ///
    /// `progress` is told the bytes done and the bytes in all, after each frame.
    pub fn verify(&self, mut progress: impl FnMut(u64, u64)) -> Result<Vec<Finding>> {
        let segments = &self.survey.segments;
        let total = segments.iter().map(|found| found.file_bytes).fold(0, u64::saturating_add);
        let (mut findings, mut done) = (self.whole_file_findings(), 0_u64);
        for found in segments {
            let report = |offset| progress(done.saturating_add(offset), total);
            findings.extend(self.verify_segment(found, report)?);
            done = done.saturating_add(found.file_bytes);
            progress(done, total);
        }
        Ok(findings)
    }

    fn whole_file_findings(&self) -> Vec<Finding> {
        let (survey, mut findings) = (&self.survey, Vec::new());
        if self.is_metadata_lost() {
            findings.push(self.finding(FindingKind::DamagedMetadata, FileName::Metadata));
        }
        let mut unplaced = survey.missing.messages;
        for (&segment, (messages, indexes)) in &survey.missing.segments {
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
        findings.extend(survey.strangers.iter().map(foreign));
        findings
    }

    fn finding(&self, kind: FindingKind, file: FileName) -> Finding {
        Finding { kind, path: self.directory.path_of(file), bytes: 0..0, lost: 0, lost_ids: 0..0 }
    }

    fn verify_segment(&self, found: &Found, progress: impl FnMut(u64)) -> Result<Vec<Finding>> {
        let name = FileName::Segment(found.summary.segment);
        let open = || self.directory.open_if_present(name, Access::Read);
        let Some(file) = open()?.filter(|_| found.file_bytes > HEADER_BYTES) else {
            return Ok(Vec::new());
        };
        let mut findings = Vec::new();
        if !found.has_header {
            let finding = self.finding(FindingKind::DamagedHeader, name);
            findings.push(Finding { bytes: 0..HEADER_BYTES, ..finding });
        }
        let end = self.verify_frames(found, &file, &mut findings, progress)?;

        let torn = scanner::torn_tail(&file, end.offset..found.file_bytes)?;
        // A running owner may have been in the middle of that write.
        let mut rest = Scanner::new(found.summary.segment, end..Place::UNBOUNDED);
        if !torn.is_empty() && rest.next(&file)?.is_none() {
            findings.push(Finding { bytes: torn, ..self.finding(FindingKind::Torn, name) });
        }
        // It may also have drained the segment, and cut or removed it under our eyes.
        let len = open()?.map(|file| file.len()).transpose()?;
        Ok(if len > Some(HEADER_BYTES) { findings } else { Vec::new() })
    }

    /// Finds the gaps between a segment's frames, and returns where the frames should end.
    fn verify_frames(
        &self,
        found: &Found,
        file: &File,
        findings: &mut Vec<Finding>,
        mut progress: impl FnMut(u64),
    ) -> Result<Place> {
        let segment = found.summary.segment;
        // An empty summary is that of a segment which the reader has left behind, if of any.
        let limit = match found.summary.end {
            START => Place { offset: found.file_bytes, ..Place::UNBOUNDED },
            end => end,
        };
        let mut scanner = Scanner::new(segment, START..limit);
        let (mut end, mut gaps, mut sound) = (START, Vec::new(), 0);
        while let Some(frame) = scanner.next(file)? {
            let (start, indexes) =
                (frame.header.start, frame.header.start.index..frame.header.end.index);
            gaps.extend((start.offset > end.offset).then(|| self.gap(found, end..start)));
            sound += indexes.filter(|&index| self.is_unacked(found, segment.id(index))).count();
            end = frame.header.end;
            progress(end.offset);
        }
        let pending = self.pending_in(segment);
        if end.offset < found.summary.end.offset {
            gaps.push(self.gap(found, end..found.summary.end));
            end = found.summary.end;
        } else if pending.last().is_some_and(|last| last.offset >= end.offset) {
            gaps.push(self.gap(found, end..limit));
            end = limit;
        }

        // Among the gaps that a power cut left, a later loss shows only in the count.
        let accounted = sound as u64 + gaps.iter().map(|gap| gap.lost).sum::<u64>();
        let short_by = (u64::from(found.unread) + pending.len() as u64).saturating_sub(accounted);
        if let Some(gap) = gaps.last_mut().filter(|_| short_by > 0) {
            (gap.kind, gap.lost, gap.lost_ids) =
                (FindingKind::DamagedFrames, gap.lost + short_by, 0..0);
        }
        findings.extend(gaps);
        Ok(end)
    }

    /// What it means that `span` holds no frame.
    fn gap(&self, found: &Found, span: Range<Place>) -> Finding {
        let (segment, unbroken) = (found.summary.segment, found.summary.unbroken);
        let bytes = span.start.offset..span.end.offset;
        let pending = self.pending_in(segment);
        let position_of = |offset| pending.partition_point(|pending| pending.offset < offset);
        let pending = pending.get(position_of(bytes.start)..position_of(bytes.end));
        let pending = pending.unwrap_or_default();
        let unread = match found.unread {
            0 => 0..0,
            _ => span.start.index.max(found.next.index)..span.end.index.min(unbroken.index),
        };

        let lost = (pending.len() + unread.len()) as u64;
        let pending = pending.iter().map(|pending| pending.id.index());
        let mut indexes = pending.chain(unread).peekable();
        let first_and_last = indexes.peek().copied().zip(indexes.next_back());
        let lost_ids = first_and_last.map_or(0..0, |(first, last)| ids(segment, first..last + 1));
        let is_damage = lost > 0 || bytes.start < unbroken.offset;
        let kind = if is_damage { FindingKind::DamagedFrames } else { FindingKind::Torn };
        Finding { bytes, lost, lost_ids, ..self.finding(kind, FileName::Segment(segment)) }
    }
}

fn ids(segment: SegmentNumber, indexes: Range<u32>) -> Range<u64> {
    let first = segment.id(0).0;
    first + u64::from(indexes.start)..first.saturating_add(indexes.end.into())
}
