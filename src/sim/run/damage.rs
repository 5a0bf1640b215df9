//! The steps that damage files, and what each may cost.

use std::collections::BTreeSet;

use super::Run;
use crate::inspect::{Finding, FindingKind};
use crate::sim::fault::Crash;
use crate::sim::layout::{self, FRAME_HEADER_BYTES, SEGMENT_HEADER_BYTES, Segment};
use crate::sim::marks::Source;
use crate::sim::model::{Entry, Harm};
use crate::sim::scenario::{Damage, Owner};

/// The segments in which `verify` may find damage.
#[derive(Default)]
pub(super) struct DamagedFiles {
    headers: BTreeSet<Segment>,
    frames: BTreeSet<Segment>,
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

    /// P3: it costs the messages of that frame, and no others.
    fn flip_in_frame(&mut self, message: usize, bit: usize) {
        let Some(serial) = message.checked_rem(self.model.entries.len()) else { return };
        let Entry { payload, batch, harm, is_recorded, .. } = &self.model.entries[serial];
        // A second flip could undo the first.
        if *harm > Some(Harm::DroppedPages) {
            return;
        }
        let found = self.disk.files().into_iter().find_map(|(name, bytes)| {
            Some((layout::segment_named(&name)?, find(payload, &bytes)?))
        });
        let Some((segment, start)) = found else { return };
        // Before a frame's first payload lies at least its header.
        let header_bytes = if serial == batch.start { FRAME_HEADER_BYTES } else { 0 };
        // The 65,536 choices reach every part of a long payload too.
        let bits = 8 * (header_bytes + payload.len());
        let bit = bit * bits.div_ceil(1 << 16) % bits;
        let name = layout::segment_name(segment);
        self.disk.corrupt(&name, |bytes| flip(&mut bytes[start - header_bytes..], bit));
        let (batch, is_recorded) = (batch.clone(), *is_recorded);
        self.model.harm(batch, Harm::Corrupt);
        self.damaged_files.frames.insert(segment);
        if !is_recorded {
            self.damage_tail();
        }
    }

    /// It costs no message.
    fn flip_in_header(&mut self, nth: usize, bit: usize) {
        let sound = Vec::from_iter(self.disk.files().into_iter().filter_map(|(name, bytes)| {
            layout::segment_named(&name).filter(|_| layout::has_sound_header(&bytes))
        }));
        let Some(nth) = nth.checked_rem(sound.len()) else { return };
        let bit = bit % (8 * SEGMENT_HEADER_BYTES as usize);
        self.disk.corrupt(&layout::segment_name(sound[nth]), |bytes| flip(bytes, bit));
        self.damaged_files.headers.insert(sound[nth]);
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
        let harm = if len > SEGMENT_HEADER_BYTES { Harm::Corrupt } else { Harm::Missing };
        for serial in 0..self.model.entries.len() {
            let Entry { payload, batch, id, .. } = &self.model.entries[serial];
            let is_here = id.map(|id| layout::segment_of(id) == segment);
            if serial + 1 != batch.end || is_here == Some(false) {
                continue;
            }
            let is_cut = match find(payload, &bytes) {
                Some(at) => (at + payload.len() + layout::table_bytes(batch.len())) as u64 > len,
                // An earlier fault has damaged it.
                None => is_here == Some(true) && harm == Harm::Missing,
            };
            if is_cut {
                self.model.harm(batch.clone(), harm);
            }
        }
        if kept.is_some() {
            self.disk.corrupt(&name, |bytes| bytes.truncate(len as usize));
            self.damaged_files.frames.insert(segment);
        } else {
            self.disk.remove(&name);
            let removed = &mut self.damaged_files.removed_newest;
            *removed = is_newest.then_some(segment).max(*removed);
        }
        // Frames that hold only a mark may be among those lost.
        self.damage_tail();
        self.life.iter_mut().for_each(|life| life.may_overcount_bytes = true);
    }

    fn damage_tail(&mut self) {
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
        let mut segments = self.segments();
        segments.retain(|_, len| *len > SEGMENT_HEADER_BYTES);
        for entry in &mut self.model.entries {
            if entry.id.is_some_and(|id| !segments.contains_key(&layout::segment_of(id))) {
                entry.harm = entry.harm.max(Some(Harm::RemovedEarly));
            }
        }
        self.damage_tail();
    }

    /// Allows for what the next open cannot know, because the files that told it are gone.
    pub(super) fn allow_for_lost_records(&mut self) {
        // Against a checkpoint that may be outdated, a missing segment is not counted.
        if !self.disk.is_file_sound(&layout::metadata_name(), layout::has_two_checkpoints) {
            self.model.doubt_harmed();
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

    /// Checks that a fault explains each finding of damage after an open.
    pub(super) fn check_findings(&self, findings: &[Finding], is_recorded: bool) {
        let DamagedFiles { headers, frames, .. } = &self.damaged_files;
        let corrupt = self.model.count(|entry| entry.harm == Some(Harm::Corrupt)).end;
        for finding in findings {
            let segment = finding.path.file_name().and_then(|n| layout::segment_named(n.to_str()?));
            let is_among = |set: &BTreeSet<_>| segment.is_some_and(|number| set.contains(&number));
            let is_explained = match finding.kind {
                FindingKind::Torn => true,
                FindingKind::DamagedFrames => is_among(frames),
                FindingKind::DamagedHeader => is_among(headers),
                // Frames lost from a segment whose summary is gone too show only as a short count,
                // which `verify` puts down to a missing segment.
                FindingKind::MissingSegment if corrupt >= finding.lost.max(1) => true,
                // The checkpoint of an open mends these two.
                FindingKind::DamagedMetadata => self.may_lack_metadata && !is_recorded,
                FindingKind::MissingSegment => !is_recorded,
                FindingKind::ForeignSegment | FindingKind::Unreadable => false,
            };
            assert!(is_explained, "P3: a crash passes for damage: {finding:?}");
        }
        let lost: u64 = findings.iter().map(|finding| finding.lost).sum();
        let most = self.model.count(|entry| entry.harm.is_some()).end;
        assert!(lost <= most, "P3: faults touched {most} messages, but verify finds {findings:?}");
    }
}

fn find(payload: &[u8], file: &[u8]) -> Option<usize> {
    file.windows(payload.len()).position(|bytes| bytes[0] == payload[0] && bytes == payload)
}

fn flip(bytes: &mut [u8], bit: usize) {
    bytes[bit / 8] ^= 1 << (bit % 8);
}
