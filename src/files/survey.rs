//! Works out what a queue holds from its files, without changing them. `open` and `inspect` both
//! start here, so they cannot disagree.

use std::collections::BTreeMap;
use std::ops::Range;

use super::metadata_file::Stored;
use super::scanner::{self, Scanner};
use crate::error::Result;
use crate::format::envelope;
use crate::format::frame::SourceMark;
use crate::format::metadata::{MAX_SOURCES, Metadata, Pending};
use crate::format::names::FileName;
use crate::format::position::{Place, Position, SegmentNumber, Timestamp};
use crate::format::segment::{self, HEADER_BYTES, Header, START, Summary};
use crate::storage::{Access, Directory, File};

/// A segment that is on the disk.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Found {
    pub summary: Summary,
    pub file_bytes: u64,
    pub has_header: bool,
    /// The first message that was never handed out, and no later than its time.
    pub next: Place,
    pub next_time: Timestamp,
    pub unread: u32,
}

/// Unacked messages whose segments are gone, or cut down to no frame at all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Missing {
    pub messages: u64,
    /// How many are gone, and among which indexes, for the segments of which something is known.
    pub segments: BTreeMap<SegmentNumber, (u64, Range<u32>)>,
}

#[derive(Default)]
pub(crate) struct Survey {
    /// `None` if no file tells it.
    pub uid: Option<u128>,
    /// The metadata was of no use, so every stored message counts as unacked.
    pub is_rebuilt: bool,
    /// The positions that the metadata records.
    pub read: Position,
    pub write: Position,
    pub segments: Vec<Found>,
    pub pending: Vec<Pending>,
    pub marks: BTreeMap<String, u64>,
    /// Where writes go: the recorded position, or a segment that is not yet created.
    pub active: Summary,
    pub is_rotated: bool,
    pub salvaged: u64,
    pub torn_bytes: u64,
    pub missing: Missing,
    /// Files with our name whose header says that they are another queue's, or another segment.
    pub strangers: Vec<SegmentNumber>,
}

impl Survey {
    /// Surveys the segments among `files`, which were listed after `stored` was read. With
    /// [`Access::Write`], syncs what lies past the recorded write position before reading it.
    pub fn take(
        directory: &Directory,
        files: &[FileName],
        stored: Option<Stored>,
        access: Access,
    ) -> Result<Self> {
        let mut heads = read_heads(directory, files)?;
        let newest = heads.last_key_value().map(|(&segment, _)| segment);
        let stored = stored.filter(|stored| belongs(&stored.metadata, &heads));
        let uid = match &stored {
            Some(stored) => Some(stored.metadata.uid),
            None => heads.values().rev().find_map(|head| Some(head.header?.uid)),
        };
        let mut survey = Self { uid, is_rebuilt: stored.is_none(), ..Self::default() };
        heads.retain(|&segment, head| {
            let is_ours = head.header.is_none_or(|h| Some(h.uid) == uid && h.segment == segment);
            survey.strangers.extend((!is_ours).then_some(segment));
            is_ours
        });

        // Blank metadata puts both positions before every file, so a rebuild is one long salvage.
        let is_certain = stored.as_ref().is_some_and(|stored| stored.is_certain);
        let metadata = stored.map(|stored| stored.metadata).unwrap_or_default();
        (survey.read, survey.write) = (metadata.read, metadata.write.end_position());
        let mut walk = Walk::new(directory, access, &metadata, &heads);
        for (&segment, head) in &heads {
            let found = walk.visit(segment, head, &mut survey)?;
            survey.segments.push(found);
        }
        survey.pending = metadata.pending.clone();
        survey.pending.retain(|pending| has_frames(&heads, pending.id.segment()));
        // Against a checkpoint that may be outdated, files that were rightly removed look missing.
        if is_certain {
            survey.missing = walk.find_missing(&survey);
        }
        if !survey.is_rebuilt {
            survey.marks = walk.marks;
        }

        let write = metadata.write;
        let is_as_recorded = match heads.get(&write.segment) {
            Some(head) => {
                let is_last = newest == Some(write.segment);
                is_last && head.header.is_some() && head.file_bytes == write.end.offset
            }
            None => !write.is_created() && newest < Some(write.segment),
        };
        let is_new = survey.is_rebuilt && newest.is_none();
        // Without the clean flag, a power cut that erased the whole tail would pass for a close,
        // and the ids in that tail would be given out again.
        let may_resume = is_as_recorded && metadata.clean && is_certain;
        survey.is_rotated = !may_resume && !is_new;
        survey.active = if survey.is_rotated {
            Summary::uncreated(newest.unwrap_or_default().max(write.segment).next())
        } else {
            write
        };
        Ok(survey)
    }

    pub fn depth(&self) -> u64 {
        let unread: u64 = self.segments.iter().map(|found| u64::from(found.unread)).sum();
        unread + self.pending.len() as u64
    }
}

/// What a segment's length and first bytes tell.
struct Head {
    file_bytes: u64,
    header: Option<Header>,
}

type Heads = BTreeMap<SegmentNumber, Head>;

fn read_heads(directory: &Directory, files: &[FileName]) -> Result<Heads> {
    let mut heads = Heads::new();
    // Newest first: beside a running owner, no file is then shorter than its successor says.
    for &name in files.iter().rev() {
        if let FileName::Segment(segment) = name
            && let Some(file) = directory.open_if_present(name, Access::Read)?
        {
            let file_bytes = file.len()?;
            let header = read_header(&file)?;
            heads.insert(segment, Head { file_bytes, header });
        }
    }
    Ok(heads)
}

/// A later version's header may be longer, and must not pass for a damaged one.
fn read_header(file: &File) -> Result<Option<Header>> {
    let mut bytes = file.read(0..HEADER_BYTES)?;
    let claimed = envelope::claimed_len(segment::MAGIC, &bytes).map_or(0, |len| len as u64);
    if claimed <= segment::MAX_HEADER_BYTES {
        bytes.extend(file.read(HEADER_BYTES..claimed)?);
    }
    file.accept(Header::decode(&bytes))
}

fn has_frames(heads: &Heads, segment: SegmentNumber) -> bool {
    heads.get(&segment).is_some_and(|head| head.file_bytes > HEADER_BYTES)
}

/// Whether `metadata` can be that of these segments.
fn belongs(metadata: &Metadata, heads: &Heads) -> bool {
    /// A number is skipped only by a crash, so real metadata is never this far ahead.
    const MAX_LEAD: u64 = 1 << 32;
    let newest = heads.last_key_value().map_or(0, |(segment, _)| segment.get());
    let mut uids = heads.values().filter_map(|head| Some(head.header?.uid)).peekable();
    metadata.write.segment.get() < newest + MAX_LEAD
        && (uids.peek().is_none() || uids.any(|uid| uid == metadata.uid))
}

/// The pass over the segments, oldest first.
struct Walk<'a> {
    directory: &'a Directory,
    access: Access,
    metadata: &'a Metadata,
    heads: &'a Heads,
    /// The final summaries that headers and the metadata hold.
    summaries: BTreeMap<SegmentNumber, Summary>,
    marks: BTreeMap<String, u64>,
    /// The segment that comes next in a tail with no gap so far. Marks advance only through
    /// such a tail, so that a replay fills any gap.
    unbroken_into: Option<SegmentNumber>,
    /// No later than the time of the message at the read position.
    read_time: Timestamp,
}

impl<'a> Walk<'a> {
    fn new(
        directory: &'a Directory,
        access: Access,
        metadata: &'a Metadata,
        heads: &'a Heads,
    ) -> Self {
        let in_headers = heads.values().filter_map(|head| head.header?.predecessor);
        let summaries = in_headers.chain(metadata.sealed).map(|s| (s.segment, s)).collect();
        let marks = metadata.marks.iter().map(|mark| (mark.source.clone(), mark.mark)).collect();
        let unbroken_into = Some(metadata.write.segment);
        let read_time = metadata.read_time;
        Self { directory, access, metadata, heads, summaries, marks, unbroken_into, read_time }
    }

    fn visit(&mut self, segment: SegmentNumber, head: &Head, survey: &mut Survey) -> Result<Found> {
        let Metadata { read, write, .. } = *self.metadata;
        let known = self.summaries.get(&segment).copied();
        let summary = match known {
            _ if head.file_bytes <= HEADER_BYTES => Summary::empty(segment),
            _ if segment >= write.segment => self.salvage(segment, head, known, survey)?,
            Some(summary) => summary,
            // Only its pending messages matter, and the metadata says where they are.
            None if segment < read.segment => Summary::empty(segment),
            // The header that described it is damaged or gone.
            None => self.scan(Summary::empty(segment), Place::UNBOUNDED)?,
        };

        let (next, next_time) = if segment == read.segment {
            let next = Place { offset: read.place.offset.max(START.offset), ..read.place };
            (next, self.read_time.max(summary.first_time))
        } else {
            (START, summary.first_time)
        };
        let unread = if segment < read.segment {
            0
        } else if next.index <= summary.unbroken.index {
            summary.messages - next.index
        } else {
            // Among the gaps that a power cut left, an index does not tell how many follow it.
            self.scan(Summary { end: next, ..Summary::empty(segment) }, summary.end)?.messages
        };
        let (file_bytes, has_header) = (head.file_bytes, head.header.is_some());
        Ok(Found { summary, file_bytes, has_header, next, next_time, unread })
    }

    /// Reads the part of `segment` that lies past the recorded write position.
    fn salvage(
        &mut self,
        segment: SegmentNumber,
        head: &Head,
        known: Option<Summary>,
        survey: &mut Survey,
    ) -> Result<Summary> {
        let recorded = Some(self.metadata.write).filter(|w| w.segment == segment && w.is_created());
        let mut summary = recorded.unwrap_or(Summary::empty(segment));
        let mut is_unbroken = self.unbroken_into == Some(segment);
        if head.file_bytes > summary.end.offset
            && let Some(file) = self.open(segment, self.access)?
        {
            if self.access == Access::Write {
                file.settle(summary.end.offset)?;
            }
            let (messages_before, mut torn_bytes) = (summary.messages, 0);
            let limit = Place { offset: head.file_bytes, ..Place::UNBOUNDED };
            let mut scanner = Scanner::new(segment, summary.end..limit);
            while let Some(frame) = scanner.next(&file)? {
                torn_bytes += frame.header.start.offset - summary.end.offset;
                is_unbroken &= frame.header.start == summary.end;
                // A queue that was drained at its last checkpoint may have been idle for long.
                if summary.end_position().id() == self.metadata.read.id() {
                    self.read_time = frame.header.time;
                }
                summary.extend_to(&frame.header);
                if is_unbroken && let Some(mark) = frame.mark() {
                    self.advance(mark);
                }
            }
            survey.salvaged += u64::from(summary.messages - messages_before);
            // A segment that a later header describes was synced whole: its gaps are damage.
            if known.is_none() {
                let torn = scanner::torn_tail(&file, summary.end.offset..head.file_bytes)?;
                survey.torn_bytes += torn_bytes + (torn.end - torn.start);
            }
        }
        is_unbroken &= known.is_none_or(|known| known.end == summary.end);
        self.unbroken_into = is_unbroken.then_some(segment.next());
        Ok(known.unwrap_or(summary))
    }

    fn advance(&mut self, SourceMark { source, mark }: SourceMark) {
        if self.marks.len() < MAX_SOURCES || self.marks.contains_key(&source) {
            self.marks.insert(source, mark);
        }
    }

    /// Extends `summary` by the frames from its end to `limit`.
    fn scan(&self, mut summary: Summary, limit: Place) -> Result<Summary> {
        if let Some(file) = self.open(summary.segment, Access::Read)? {
            let mut scanner = Scanner::new(summary.segment, summary.end..limit);
            while let Some(frame) = scanner.next(&file)? {
                summary.extend_to(&frame.header);
            }
        }
        Ok(summary)
    }

    /// `None` if a running owner has removed the segment since it was listed.
    fn open(&self, segment: SegmentNumber, access: Access) -> Result<Option<File>> {
        self.directory.open_if_present(FileName::Segment(segment), access)
    }

    fn find_missing(&self, survey: &Survey) -> Missing {
        let Metadata { read, write, sealed_unread, .. } = *self.metadata;
        let sealed = survey.segments.iter().filter(|found| found.summary.segment < write.segment);
        let short_by = sealed_unread.saturating_sub(sealed.map(|f| u64::from(f.unread)).sum());
        let mut missing = Missing { messages: short_by, ..Missing::default() };

        let mut summaries = self.summaries.clone();
        summaries.entry(write.segment).or_insert(write);
        for (&segment, summary) in summaries.range(read.segment..) {
            let first = if segment == read.segment { read.place.index } else { 0 };
            let unread = summary.messages.saturating_sub(first);
            // After a rebuild the sealed segments have gaps where acked ones were removed, so for
            // them only the count tells of a loss.
            let is_counted = segment < write.segment;
            if unread > 0 && !has_frames(self.heads, segment) && (!is_counted || short_by > 0) {
                missing.messages += if is_counted { 0 } else { u64::from(unread) };
                missing.segments.insert(segment, (unread.into(), first..summary.end.index));
            }
        }
        for Pending { id, .. } in &self.metadata.pending {
            if !has_frames(self.heads, id.segment()) {
                missing.messages += 1;
                let index = id.index();
                let (messages, indexes) =
                    missing.segments.entry(id.segment()).or_insert((0, index..index));
                *messages += 1;
                *indexes = indexes.start.min(index)..indexes.end.max(index + 1);
            }
        }
        missing
    }
}
