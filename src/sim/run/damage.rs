//! The steps that damage files, and what each may cost.

use std::collections::BTreeSet;

use super::Run;
use crate::Result;
use crate::inspect::{Finding, FindingKind};
use crate::sim::delivery::DeliveryState;
use crate::sim::fault::Crash;
use crate::sim::layout::{self, MIN_HEADER_BYTES, Segment, StoredFrame};
use crate::sim::marks::Source;
use crate::sim::model::{Entry, Harm, Serial};
use crate::sim::scenario::{Damage, Owner, inspect_options};

/// The segments in which `verify` may find damage.
#[derive(Default)]
pub(super) struct DamagedFiles {
    pub headers: BTreeSet<Segment>,
    pub frames: BTreeSet<Segment>,
    /// Those among the damaged ones that had been compacted.
    compacted: BTreeSet<Segment>,
    /// The highest segment that was removed while it was the newest.
    removed_newest: Option<Segment>,
}

impl Run {
    pub(super) fn damage(&mut self, damage: Damage) {
        match damage {
            Damage::Frame { message, bit } => self.flip_in_frame(message.into(), bit.into()),
            Damage::Header { segment, bit } => self.flip_in_header(segment.into(), bit.into()),
            Damage::Metadata(filler) => {
                self.restart(Crash::Kill);
                match filler {
                    Some(byte) => self.disk.corrupt(&layout::metadata_name(), |b| b.fill(byte)),
                    None => self.disk.remove(&layout::metadata_name()),
                }
                self.lose_metadata();
            }
            Damage::Missing { segment, owner } => self.shorten(segment.into(), None, owner),
            Damage::Truncated { segment, kept, owner } => {
                self.shorten(segment.into(), Some(kept), owner);
            }
        }
    }

    /// Learns the ids of the stored messages whose puts never returned, or whose uid was lost.
    pub(super) fn learn_ids(&mut self) {
        if self.model.ids.is_empty() || self.model.count(|entry| entry.id.is_none()).end > 0 {
            let read = |it: crate::inspect::Snapshot| it.messages().collect::<Result<Vec<_>>>();
            let messages = self.disk.observe_with(&inspect_options(), read);
            self.model.identify_all(&messages.unwrap_or_default());
        }
    }

    pub(super) fn serials_in(&self, frame: &StoredFrame) -> Vec<Serial> {
        frame.ids.iter().filter_map(|id| self.model.ids.get(id).copied()).collect()
    }

    /// Every message that was ever stored in `segment`.
    fn serials_of(&self, segment: Segment) -> Vec<Serial> {
        self.model.ids.range(segment << 24..(segment + 1) << 24).map(|(_, &it)| it).collect()
    }

    /// P3: it costs the messages of that frame, packed or not, and no others.
    fn flip_in_frame(&mut self, message: usize, bit: usize) {
        let Some(serial) = message.checked_rem(self.model.entries.len()) else { return };
        self.learn_ids();
        let Some(segment) = self.model.entries[serial].id.map(layout::segment_of) else { return };
        let name = layout::segment_name(segment);
        // Only sound frames are struck, since a second flip could undo the first.
        let frames = layout::frames(segment, &self.disk.files().remove(&name).unwrap_or_default());
        let Some(frame) = frames.iter().find(|it| self.serials_in(it).contains(&serial)) else {
            return;
        };
        self.note_if_compacted(segment);
        // The 65,536 choices reach every part of a long frame too.
        let bits = 8 * frame.bytes.len();
        let bit = bit * bits.div_ceil(1 << 16) % bits;
        self.disk.corrupt(&name, |bytes| flip(&mut bytes[frame.bytes.clone()], bit));
        self.model.harm(self.serials_in(frame), Harm::Corrupt);
        self.damaged_files.frames.insert(segment);
        if !self.model.entries[serial].is_recorded {
            self.damage_tail();
        }
    }

    /// It costs no message.
    fn flip_in_header(&mut self, nth: usize, bit: usize) {
        let sound = Vec::from_iter(self.disk.files().into_iter().filter_map(|(name, bytes)| {
            layout::segment_named(&name).zip(layout::header_bytes(&bytes))
        }));
        let Some(nth) = nth.checked_rem(sound.len()) else { return };
        let (segment, header_bytes) = sound[nth];
        let bit = bit % (8 * header_bytes);
        self.disk.corrupt(&layout::segment_name(segment), |bytes| flip(bytes, bit));
        self.note_damaged_header(segment);
    }

    pub(super) fn note_damaged_header(&mut self, segment: Segment) {
        self.damaged_files.headers.insert(segment);
        // The settings that a later header held may be gone.
        self.stored_settings.lose_header();
    }

    /// Call it before the damage.
    pub(super) fn note_if_compacted(&mut self, segment: Segment) {
        let bytes = self.disk.files().remove(&layout::segment_name(segment)).unwrap_or_default();
        if layout::frames(segment, &bytes).iter().any(|frame| frame.is_packed) {
            self.damaged_files.compacted.insert(segment);
        }
    }

    /// Keeps so many 256ths of a segment, or removes it. P3: that costs the frames which are no
    /// longer whole, and no others.
    fn shorten(&mut self, nth: usize, kept: Option<u8>, owner: Owner) {
        match owner {
            Owner::Running => {}
            Owner::Killed => self.restart(Crash::Kill),
            Owner::Closed => self.close(),
        }
        let segments = Vec::from_iter(self.segments());
        let Some(nth) = nth.checked_rem(segments.len()) else { return };
        let ((segment, len), is_newest) = (segments[nth], nth + 1 == segments.len());
        if is_newest {
            self.restart(Crash::Kill);
        }
        let name = layout::segment_name(segment);
        let bytes = self.disk.files().remove(&name).unwrap();
        let len = len * u64::from(kept.unwrap_or(0)) / 256;
        self.learn_ids();
        self.note_if_compacted(segment);
        if len <= layout::header_bytes(&bytes).map_or(MIN_HEADER_BYTES, |header| header as u64) {
            self.model.harm(self.serials_of(segment), Harm::Missing);
        }
        for frame in layout::frames(segment, &bytes).iter().filter(|it| it.bytes.end as u64 > len) {
            self.model.harm(self.serials_in(frame), Harm::Corrupt);
        }
        self.stored_settings.lose_header();
        if kept.is_some() {
            self.disk.corrupt(&name, |bytes| bytes.truncate(len as usize));
            self.damaged_files.frames.insert(segment);
            let is_header_cut = layout::header_bytes(&bytes) > Some(len as usize);
            self.damaged_files.headers.extend(is_header_cut.then_some(segment));
        } else {
            self.disk.remove(&name);
            let removed = &mut self.damaged_files.removed_newest;
            *removed = is_newest.then_some(segment).max(*removed);
        }
        // Frames that hold only a mark may be among those lost.
        self.damage_tail();
        self.life.iter_mut().for_each(|life| life.may_overcount_bytes = true);
    }

    pub(super) fn damage_tail(&mut self) {
        self.model.damage_tail();
        self.sources.iter_mut().for_each(Source::damage_tail);
    }

    pub(super) fn lose_metadata(&mut self) {
        self.may_lack_metadata = true;
        self.model.forget_acks();
        self.sources.iter_mut().for_each(Source::doubt);
    }

    /// On a disk that refuses a checkpoint, and in a `delete` that fails, the queue removes segments
    /// that its metadata still counts. After a crash their messages look missing.
    pub(super) fn note_early_removals(&mut self) {
        let has_frames = |bytes: &[u8]| {
            bytes.len() > layout::header_bytes(bytes).unwrap_or(MIN_HEADER_BYTES as usize)
        };
        let files = self.disk.files().into_iter().filter(|(_, bytes)| has_frames(bytes));
        let segments = BTreeSet::from_iter(files.filter_map(|(it, _)| layout::segment_named(&it)));
        for entry in &mut self.model.entries {
            if entry.id.is_some_and(|id| !segments.contains(&layout::segment_of(id))) {
                entry.harm = entry.harm.max(Some(Harm::RemovedEarly));
            }
        }
        self.damage_tail();
    }

    /// Allows for what the next open cannot know, because the files that told it are gone.
    pub(super) fn allow_for_lost_records(&mut self) {
        self.allow_for_forgotten_compactions();
        // Against a checkpoint that may be outdated, a missing segment is not counted.
        if !self.disk.is_file_sound(&layout::metadata_name(), layout::has_two_checkpoints) {
            self.model.doubt_harmed();
            self.model.has_guessed_horizon |= !self.model.entries.is_empty();
        }
        // Where neither a checkpoint nor a later segment tells of a number, it is used again.
        if let Some(removed) = self.damaged_files.removed_newest {
            let newest = self.segments().into_keys().next_back();
            let entries = &self.model.entries;
            self.model.ids.retain(|&id, &mut serial| {
                let segment = layout::segment_of(id);
                entries[serial].is_recorded || Some(segment) <= newest || segment > removed
            });
        }
    }

    /// Without its header and its frames, nothing tells that a segment was compacted. So once they are
    /// unacked again, the messages that the compaction left out count as damaged too.
    fn allow_for_forgotten_compactions(&mut self) {
        for &segment in self.damaged_files.headers.intersection(&self.damaged_files.compacted) {
            let bytes = self.disk.files().remove(&layout::segment_name(segment));
            let is_unrecognisable = |bytes: Vec<u8>| {
                layout::header_bytes(&bytes).is_none() && layout::frames(segment, &bytes).is_empty()
            };
            if bytes.is_some_and(is_unrecognisable) {
                self.model.harm(self.serials_of(segment), Harm::Corrupt);
                let is_in_it = |entry: &Entry| entry.id.map(layout::segment_of) == Some(segment);
                self.model.states(is_in_it).for_each(DeliveryState::forget_ack);
            }
        }
    }

    /// Checks that a fault explains each finding of damage after an open.
    pub(super) fn check_findings(&self, findings: &[Finding], is_recorded: bool) {
        let DamagedFiles { headers, frames, .. } = &self.damaged_files;
        let corrupt = self.model.count(|entry| entry.harm == Some(Harm::Corrupt)).end;
        for finding in findings {
            let segment = finding.path.file_name().and_then(|n| layout::segment_named(n.to_str()?));
            let is_among = |set: &BTreeSet<_>| segment.is_some_and(|number| set.contains(&number));
            let is_explained = match finding.kind {
                FindingKind::Torn => true,
                // Without the header, nothing tells where the first frame should have begun.
                FindingKind::DamagedFrames
                    if is_among(headers)
                        && finding.lost == 0
                        && finding.bytes.start == MIN_HEADER_BYTES =>
                {
                    true
                }
                FindingKind::DamagedFrames => is_among(frames),
                FindingKind::DamagedHeader => is_among(headers),
                // Frames lost from a segment whose summary is gone too show only as a short count,
                // which `verify` puts down to a missing segment.
                FindingKind::MissingSegment if corrupt >= finding.lost.max(1) => true,
                // The checkpoint of an open mends these two.
                FindingKind::DamagedMetadata => self.may_lack_metadata && !is_recorded,
                FindingKind::MissingSegment => !is_recorded,
                FindingKind::Unreadable => self.has_bad_block(&finding.path),
                FindingKind::ForeignSegment => false,
            };
            assert!(is_explained, "P3: a crash passes for damage: {finding:?}");
        }
        let lost: u64 = findings.iter().map(|finding| finding.lost).sum();
        let most = self.model.count(|entry| entry.harm.is_some()).end;
        assert!(lost <= most, "P3: faults touched {most} messages, but verify finds {findings:?}");
    }
}

fn flip(bytes: &mut [u8], bit: usize) {
    bytes[bit / 8] ^= 1 << (bit % 8);
}
