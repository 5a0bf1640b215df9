//! The third step of recovery: reads what lies past the recorded write position, and finds a
//! summary for every segment.

use std::collections::{BTreeMap, BTreeSet};

use super::ConsumerBacklog;
use super::stat::Files;
use crate::error::Result;
use crate::format::frame::SourceMark;
use crate::format::metadata::MAX_SOURCES;
use crate::format::names::FileName;
use crate::format::position::{SegmentNumber, Timestamp};
use crate::format::scanner::{self, Scanner};
use crate::format::segment::{Header, Summary};
use crate::format::segment_file::{Head, Segment};
use crate::sys::{Access, Directory};

pub(super) struct Salvage {
    /// Oldest first.
    pub segments: Vec<Segment>,
    /// The final summaries that headers and the metadata hold, also of segments that are gone.
    pub summaries: BTreeMap<SegmentNumber, Summary>,
    pub messages: u64,
    pub torn_bytes: u64,
    /// Of the first message that was salvaged from the recorded segment.
    pub first_time: Option<Timestamp>,
    pub marks: BTreeMap<String, u64>,
    /// The segment that comes next in a tail with no gap so far. Marks advance only through such a
    /// tail, so that a producer's replay fills any gap.
    unbroken_into: Option<SegmentNumber>,
}

impl Salvage {
    pub fn run(directory: &Directory, files: &Files, access: Access) -> Result<Self> {
        let metadata = &files.metadata;
        let in_headers: BTreeMap<_, _> = files.described().map(|s| (s.segment, s)).collect();
        let mut salvage = Self {
            segments: Vec::new(),
            summaries: in_headers
                .values()
                .copied()
                .chain(metadata.sealed)
                .map(|s| (s.segment, s))
                .collect(),
            messages: 0,
            torn_bytes: 0,
            first_time: None,
            marks: metadata.marks.iter().map(|mark| (mark.source.clone(), mark.mark)).collect(),
            unbroken_into: Some(metadata.write.segment),
        };
        // Before this, only pending messages matter, and the metadata says where those are.
        let first_read = files.first_read();
        let retains = !metadata.settings.retain_acked.is_zero();

        for (&number, head) in &files.heads {
            let mut segment = Segment::empty(number, head.layout);
            (segment.file_bytes, segment.is_described) =
                (head.file_bytes, in_headers.contains_key(&number));
            segment.has_header = head.header.is_some();
            let known = match head.layout.is_compacted {
                true => head.own_summary(),
                false => salvage.summaries.get(&number).copied(),
            };
            match known {
                _ if !head.has_frames() => salvage.pass_empty(files, number, known),
                _ if number >= metadata.write.segment && !head.layout.is_compacted => {
                    segment.summary =
                        salvage.read_tail(directory, files, access, &segment, known)?;
                }
                Some(summary) => segment.summary = summary,
                None if number < first_read && !retains => segment.is_counted = false,
                // The header that described it is corrupted or gone.
                None => {
                    let file =
                        directory.open_if_present(FileName::Segment(number), Access::Read)?;
                    file.map(|file| segment.scan(&file)).transpose()?;
                }
            }
            salvage.count_compacted(files, head, &segment);
            salvage.segments.push(segment);
        }
        Ok(salvage)
    }

    pub fn segment(&self, number: SegmentNumber) -> Option<&Segment> {
        self.segments.get(self.segments.binary_search_by_key(&number, Segment::number).ok()?)
    }

    /// A spare segment that a crash left unused will be removed, and the summary in its header too.
    pub fn discount_unused_headers(&mut self, files: &Files) {
        let used = files.heads.values().filter(|head| head.has_frames());
        let described = used.filter_map(|head| Some(head.header.as_ref()?.predecessor?.segment));
        let described: BTreeSet<_> = described.collect();
        self.segments.iter_mut().for_each(|it| it.is_described = described.contains(&it.number()));
    }

    /// The newest segment is truncated after the checkpoint that moves the horizon past it. A power
    /// cut during that may leave its old length and any of its bytes, which are not damage.
    pub fn discount_truncated(
        &mut self,
        directory: &Directory,
        files: &Files,
        consumers: &[ConsumerBacklog],
    ) -> Result<()> {
        let (metadata, horizon) = (&files.metadata, files.metadata.horizon.id);
        // A retained segment may lie before the horizon without having been given up.
        let is_given_up = |summary: &Summary| {
            let (end, age) =
                (summary.end_position().id(), directory.now().since(summary.last_time));
            end == horizon || (end < horizon && age >= metadata.settings.retain_acked)
        };
        if let Some(newest) = self.segments.iter_mut().rfind(|it| it.has_frames())
            && newest.number() < metadata.write.segment
            && newest.summary.messages > 0
            && is_given_up(&newest.summary)
            && !newest.layout.is_compacted
            && !consumers.iter().any(|consumer| consumer.needs(newest))
        {
            // It may also be whole, and the newest only because the later ones have been deleted.
            let (name, mut found) = (FileName::Segment(newest.number()), *newest);
            let file = directory.open_if_present(name, Access::Read)?;
            let is_scanned = file.map(|file| found.scan(&file)).transpose()?.is_some();
            if !is_scanned || found.summary.messages < newest.summary.messages {
                newest.summary = Summary::empty(newest.number(), newest.layout.header_bytes);
            }
        }
        Ok(())
    }

    /// A change of the settings, or a bad block, can end a segment before its first frame. That leaves
    /// no gap in the tail, unless the segment is known to have had frames.
    fn pass_empty(&mut self, files: &Files, number: SegmentNumber, known: Option<Summary>) {
        let Some(head) = files.heads.get(&number) else { return };
        let has_lost_frames = known.is_some_and(|known| known.end.offset > head.file_bytes);
        let is_whole_header =
            head.header.is_some() || head.file_bytes == Header::len_with(&files.metadata.settings);
        if self.unbroken_into == Some(number) && is_whole_header && !has_lost_frames {
            self.unbroken_into = Some(number.next());
        }
    }

    /// A compacted segment lies past the write position only if the metadata is lost or outdated.
    fn count_compacted(&mut self, files: &Files, head: &Head, segment: &Segment) {
        if head.layout.is_compacted && segment.number() >= files.metadata.write.segment {
            self.messages += u64::from(segment.summary.messages);
        }
    }

    /// Reads the part of `segment` that lies past the recorded write position.
    fn read_tail(
        &mut self,
        directory: &Directory,
        files: &Files,
        access: Access,
        segment: &Segment,
        known: Option<Summary>,
    ) -> Result<Summary> {
        let (number, write) = (segment.number(), files.metadata.write);
        let is_recorded = write.segment == number && write.is_created();
        let mut summary = if is_recorded { write } else { segment.summary };
        let mut is_unbroken = self.unbroken_into == Some(number);
        // A running owner may have removed the segment since it was listed.
        if segment.file_bytes > summary.end.offset
            && let Some(file) = directory.open_if_present(FileName::Segment(number), access)?
        {
            if access == Access::Write {
                directory.sync_and_drop_cache(&file, summary.end.offset)?;
            }
            let (messages_before, mut torn_bytes) = (summary.messages, 0);
            let mut scanner = Scanner::new(number, summary.end..segment.whole_file().end);
            while let Some(frame) = scanner.next(&file)? {
                torn_bytes += frame.header.start.offset - summary.end.offset;
                is_unbroken &= frame.header.start == summary.end;
                if is_recorded && summary.end.index == write.end.index {
                    self.first_time = Some(frame.header.time);
                }
                summary.extend_to(&frame);
                if summary.unbroken == summary.end {
                    torn_bytes = 0;
                }
                if let Some(mark) = frame.mark.filter(|_| is_unbroken) {
                    self.advance(mark);
                }
            }
            self.messages += u64::from(summary.messages - messages_before);
            // A segment that a later header describes was synced whole, so its gaps are corruption.
            if known.is_none() {
                let torn = scanner::torn_tail(&file, summary.end.offset..segment.file_bytes)?;
                self.torn_bytes += torn_bytes + (torn.end - torn.start);
            }
        }
        is_unbroken &= known.is_none_or(|known| known.end == summary.end);
        self.unbroken_into = is_unbroken.then_some(number.next());
        Ok(known.unwrap_or(summary))
    }

    fn advance(&mut self, SourceMark { source, mark }: SourceMark) {
        if self.marks.len() < MAX_SOURCES || self.marks.contains_key(&source) {
            self.marks.insert(source, mark);
        }
    }
}
