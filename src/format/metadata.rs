//! What a checkpoint records.

use byteorder::{LE, ReadBytesExt};

use super::envelope::{self, Version};
use super::frame::SourceMark;
use super::position::{Id, Timestamp};
use super::records::{self, Progress};
use super::segment::Summary;
use super::settings::{Limits, Settings};
use super::{Feature, Rejected, legacy, require};
use crate::config::Config;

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
    pub settings: Settings,
    /// `None` in the older formats.
    pub limits: Option<Limits>,
    /// Messages below this id were cleared, dropped or expired.
    pub floor: Id,
    pub horizon: Horizon,
    /// One for each of the settings' consumers.
    pub consumers: Vec<Progress>,
    /// When it was made, on the clock of the waits. Zero if no message waits.
    pub time: Timestamp,
    /// The format that it was read in.
    pub version: Version,
}

impl Metadata {
    /// The envelope, the generation and the time. They differ even if nothing else has changed.
    pub const STAMP_BYTES: usize = envelope::PREFIX_BYTES + 16;

    /// The encoded length without the marks and the records.
    pub fn fixed_bytes(settings: &Settings) -> usize {
        let of_consumers = settings.consumers.len() * Progress::FIXED_BYTES;
        let of_queue = 48 + 2 * Summary::BYTES + Limits::BYTES;
        Self::STAMP_BYTES + of_queue + settings.encoded_len() + of_consumers
    }

    /// The records start at `head_bytes`, so that a new mark does not move them. `previous` are
    /// those of the last checkpoint.
    pub fn encode(&self, generation: u64, head_bytes: usize, previous: &[u8]) -> Vec<u8> {
        debug_assert_eq!(self.settings.consumers.len(), self.consumers.len());
        let mut bytes = vec![0; envelope::PREFIX_BYTES];
        bytes.extend([generation, self.time.millis()].map(u64::to_le_bytes).as_flattened());
        bytes.extend(self.uid.to_le_bytes());
        bytes.extend(if self.clean { CLEAN } else { 0 }.to_le_bytes());
        self.write.encode(&mut bytes);
        self.sealed.unwrap_or_default().encode(&mut bytes);
        let boundaries = [self.floor.0, self.horizon.id.0, self.horizon.time.millis()];
        bytes.extend(boundaries.map(u64::to_le_bytes).as_flattened());
        self.limits.unwrap_or(Config::default().limits()).encode(&mut bytes);
        self.settings.encode(&mut bytes);
        for progress in &self.consumers {
            progress.encode(&mut bytes);
        }
        bytes.extend((self.marks.len() as u16).to_le_bytes());
        for mark in &self.marks {
            mark.encode(&mut bytes);
        }
        let padding = head_bytes.saturating_sub(bytes.len() + 4);
        bytes.extend((padding as u32).to_le_bytes());
        bytes.resize(bytes.len() + padding, 0);
        records::encode(&self.consumers, previous, &mut bytes);
        envelope::seal(MAGIC, &mut bytes);
        bytes
    }

    /// The metadata in `bytes`, and its generation.
    pub fn decode(bytes: &[u8]) -> Result<(Self, u64), Rejected> {
        let (version, mut body) = envelope::unwrap(MAGIC, bytes)?;
        let generation = body.read_u64::<LE>()?;
        let metadata = match version {
            Version::One | Version::Two => legacy::decode_metadata(version, &mut body)?,
            Version::Three => Self::decode_body(&mut body)?,
        };
        require(metadata.is_consistent())?;
        Ok((metadata, generation))
    }

    fn decode_body(body: &mut &[u8]) -> Result<Self, Rejected> {
        let time = Timestamp::from_millis(body.read_u64::<LE>()?);
        let mut metadata = Self { time, ..Self::default() };
        metadata.decode_identity(body)?;
        metadata.decode_summaries(body)?;
        metadata.decode_boundaries(body)?;
        metadata.limits = Some(Limits::decode(body)?);
        metadata.settings = Settings::decode(body)?;
        for _ in &metadata.settings.consumers {
            metadata.consumers.push(Progress::decode(body)?);
        }
        metadata.decode_marks(body)?;
        let padding = body.read_u32::<LE>()? as usize;
        records::decode(&mut metadata.consumers, body.get(padding..).ok_or(Rejected::Unsound)?)?;
        Ok(metadata)
    }

    // Every format has the next four groups of fields, each in its own order.

    pub(super) fn decode_identity(&mut self, body: &mut &[u8]) -> Result<(), Rejected> {
        self.uid = body.read_u128::<LE>()?;
        let flags = body.read_u16::<LE>()?;
        if flags & !CLEAN != 0 {
            return Err(Rejected::Unknown(Feature::Flags(flags)));
        }
        self.clean = flags == CLEAN;
        Ok(())
    }

    pub(super) fn decode_summaries(&mut self, body: &mut &[u8]) -> Result<(), Rejected> {
        self.write = Summary::decode(body)?;
        self.sealed = Summary::decode_optional(body)?;
        Ok(())
    }

    pub(super) fn decode_boundaries(&mut self, body: &mut &[u8]) -> Result<(), Rejected> {
        self.floor = Id(body.read_u64::<LE>()?);
        self.horizon.id = Id(body.read_u64::<LE>()?);
        self.horizon.time = Timestamp::from_millis(body.read_u64::<LE>()?);
        Ok(())
    }

    pub(super) fn decode_marks(&mut self, body: &mut &[u8]) -> Result<(), Rejected> {
        for _ in 0..body.read_u16::<LE>()? {
            self.marks.push(SourceMark::decode(body)?);
        }
        Ok(())
    }

    fn is_consistent(&self) -> bool {
        let write = self.write.end_position();
        self.consumers.iter().all(|it| it.is_consistent(write) && it.oldest() >= self.floor)
            && self.write.unbroken == self.write.end
            && self.sealed.is_none_or(|sealed| sealed.segment < write.segment)
            && self.marks.len() <= MAX_SOURCES
    }
}
