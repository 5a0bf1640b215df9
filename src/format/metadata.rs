//! What a checkpoint records.

use std::collections::BTreeMap;

use byteorder::{LE, ReadBytesExt};

use super::envelope::{self, Version};
use super::frame::SourceMark;
use super::position::{Id, Timestamp};
use super::progress::{MAX_REMOVED, Pending, Progress};
use super::segment::Summary;
use super::settings::Settings;
use super::{Feature, Rejected, require};

pub(crate) const MAGIC: &envelope::Magic = b"diskqMET";
pub(crate) const MAX_SOURCES: usize = 1024;

const CLEAN: u16 = 1;

/// How far removals have reached. Every message that is no longer stored has a lower id, and no
/// later time. This tells a seek whether its replay is complete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Horizon {
    pub id: Id,
    pub time: Timestamp,
}

impl Horizon {
    /// For a segment that loses some or all of its messages.
    pub fn behind(summary: &Summary) -> Self {
        let behind = Self { id: summary.end_position().id(), time: summary.last_time };
        if summary.messages > 0 { behind } else { Self::default() }
    }

    pub fn max(self, other: Self) -> Self {
        Self { id: self.id.max(other.id), time: self.time.max(other.time) }
    }
}

/// The queue as of one checkpoint. It describes only data that was synced by then.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Metadata {
    pub uid: u128,
    /// Nothing has been written past `write`, nor will be until a checkpoint unsets this.
    pub clean: bool,
    /// The active segment. Its end is the write position.
    pub write: Summary,
    /// The newest earlier segment with messages, which perhaps no header describes yet.
    pub sealed: Option<Summary>,
    pub marks: Vec<SourceMark>,
    /// `None` in format 1.
    pub settings: Option<Settings>,
    /// Messages below this id were cleared, dropped or expired. Stored only in format 2.
    pub floor: Id,
    /// Stored only in format 2.
    pub horizon: Horizon,
    /// One for each of the settings' consumers. Format 1 has exactly one.
    pub consumers: Vec<Progress>,
}

impl Metadata {
    /// The encoded length without marks, removed messages and pending messages.
    pub fn fixed_bytes(settings: Option<&Settings>) -> usize {
        let of_consumers =
            |s: &Settings| s.encoded_len() + s.consumers.len() * Progress::FIXED_BYTES;
        envelope::PREFIX_BYTES
            + 28
            + 2 * Summary::BYTES
            + settings.map_or(36, |s| 24 + of_consumers(s))
    }

    /// The encoded length without the removed and the pending messages.
    pub fn bytes_before_lists(&self) -> usize {
        let marks = self.marks.iter().map(|mark| SourceMark::encoded_len(&mark.source));
        Self::fixed_bytes(self.settings.as_ref()) + marks.sum::<usize>()
    }

    /// Each consumer's progress, without its pending messages.
    pub fn progress_by_name(&self) -> BTreeMap<String, Progress> {
        let names = self.settings.clone().unwrap_or_default().consumers;
        let brief = |all: &Progress| Progress {
            removed: all.removed.clone(),
            pending: <_>::default(),
            ..*all
        };
        names.into_iter().zip(self.consumers.iter().map(brief)).collect()
    }

    fn version(&self) -> Version {
        if self.settings.is_some() { Version::Two } else { Version::One }
    }

    pub fn encode(&self, generation: u64) -> Vec<u8> {
        let mut body = Vec::new();
        body.extend(generation.to_le_bytes());
        body.extend(self.uid.to_le_bytes());
        body.extend(if self.clean { CLEAN } else { 0 }.to_le_bytes());
        let only = self.consumers.first().filter(|_| self.settings.is_none());
        only.inspect(|only| only.encode_read(&mut body));
        self.write.encode(&mut body);
        self.sealed.unwrap_or_default().encode(&mut body);
        only.inspect(|only| body.extend(only.sealed_unread.to_le_bytes()));
        body.extend((self.marks.len() as u16).to_le_bytes());
        self.marks.iter().for_each(|mark| mark.encode(&mut body));
        only.inspect(|only| _ = only.encode_pending(Version::One, usize::MAX, &mut body));
        if let Some(settings) = &self.settings {
            debug_assert_eq!(settings.consumers.len(), self.consumers.len());
            settings.encode(&mut body);
            let numbers = [self.floor.0, self.horizon.id.0, self.horizon.time.millis()];
            body.extend(numbers.map(u64::to_le_bytes).as_flattened());
            self.consumers.iter().for_each(|progress| progress.encode(&mut body));
        }
        envelope::wrap(MAGIC, self.version(), &body)
    }

    /// The metadata in `bytes`, and its generation.
    pub fn decode(bytes: &[u8]) -> Result<(Self, u64), Rejected> {
        let (version, mut body) = envelope::unwrap(MAGIC, bytes)?;
        let body = &mut body;
        let (generation, uid) = (body.read_u64::<LE>()?, body.read_u128::<LE>()?);
        let flags = body.read_u16::<LE>()?;
        if flags & !CLEAN != 0 {
            return Err(Rejected::Unknown(Feature::Flags(flags)));
        }
        let mut only =
            (version == Version::One).then(|| Progress::decode_read(body)).transpose()?;
        let (write, sealed) = (Summary::decode(body)?, Summary::decode_optional(body)?);
        let mut metadata = Self { uid, clean: flags == CLEAN, write, sealed, ..Self::default() };
        if let Some(only) = &mut only {
            only.sealed_unread = body.read_u64::<LE>()?;
        }
        for _ in 0..body.read_u16::<LE>()? {
            metadata.marks.push(SourceMark::decode(body)?);
        }
        if let Some(mut only) = only {
            while !body.is_empty() {
                only.decode_one_pending(version, body)?;
            }
            metadata.consumers.push(only);
        } else {
            let settings = metadata.settings.insert(Settings::decode(body)?);
            metadata.floor = Id(body.read_u64::<LE>()?);
            metadata.horizon.id = Id(body.read_u64::<LE>()?);
            metadata.horizon.time = Timestamp::from_millis(body.read_u64::<LE>()?);
            for _ in &settings.consumers {
                metadata.consumers.push(Progress::decode(body)?);
            }
        }
        require(metadata.is_consistent())?;
        Ok((metadata, generation))
    }

    fn is_consistent(&self) -> bool {
        let write = self.write.end_position();
        let is_above_floor = |progress: &Progress| {
            progress.pending.iter().next().map_or(progress.read.id(), |first| first.id)
                >= self.floor
        };
        self.consumers.iter().all(|p| p.is_consistent(write) && is_above_floor(p))
            && self.write.unbroken == self.write.end
            && self.sealed.is_none_or(|sealed| sealed.segment < write.segment)
            && self.marks.len() <= MAX_SOURCES
    }

    /// The encoded length of the removed and the pending messages.
    pub fn list_bytes(&self) -> usize {
        let of = |p: &Progress| size_of_val(&p.removed[..]) + p.pending_bytes(self.version());
        self.consumers.iter().map(of).sum()
    }

    /// Makes the lists fit in `room` bytes, for a metadata file that cannot grow. It forgets
    /// attempts, failures and due times, and moves each consumer's read position back to its first
    /// pending message that still does not fit. After a crash, messages are then repeated.
    ///
    /// No stored ack or removal is undone. `stored` is the last checkpoint. The pending messages
    /// below its read positions were in it, so they fit again, and they are given room first.
    pub fn abridge(&mut self, room: usize, stored: &[Progress]) {
        let (version, nothing) = (self.version(), Progress::default());
        let mut full = Vec::new();
        for (nth, progress) in self.consumers.iter_mut().enumerate() {
            let stored = stored.get(nth).unwrap_or(&nothing);
            let plain = |it| Pending { attempts: 1, failures: 0, due: Timestamp::default(), ..it };
            progress.pending = progress.pending.iter().map(plain).collect();
            let passed = stored.removed.iter().take_while(|&&id| id < progress.read.id());
            progress.removed.splice(..0, passed.copied());
            progress.removed.truncate(MAX_REMOVED);
            full.push(progress.clone());
            progress.keep_pending(
                progress.pending.iter().take_while(|p| p.id < stored.read.id()).count(),
            );
        }
        for (nth, mut progress) in full.into_iter().enumerate() {
            let others = self.list_bytes() - self.consumers[nth].pending_bytes(version);
            let share = room.saturating_sub(others);
            progress.keep_pending(progress.encode_pending(version, share, &mut Vec::new()));
            progress.removed.retain(|&id| id >= progress.read.id());
            self.consumers[nth] = progress;
        }
    }
}
