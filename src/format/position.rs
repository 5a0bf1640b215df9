//! Small types for the numbers that must not be confused.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use byteorder::{LE, ReadBytesExt};

use super::{Rejected, require};

const INDEX_BITS: u32 = 24;

/// The most messages that one segment holds.
pub(crate) const MAX_INDEX: u32 = (1 << INDEX_BITS) - 1;

/// Beyond any real file, and far enough from `u64::MAX` that sums of offsets cannot overflow.
pub(crate) const MAX_OFFSET: u64 = 1 << 60;

/// The number in a segment's file name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SegmentNumber(u64);

impl SegmentNumber {
    /// The last number. No segment is made with it, so every segment has a successor.
    pub const LAST: Self = Self(u64::MAX >> INDEX_BITS);

    pub fn new(number: u64) -> Option<Self> {
        (number <= Self::LAST.0).then_some(Self(number))
    }

    pub fn get(self) -> u64 {
        self.0
    }

    pub fn next(self) -> Self {
        Self(self.0 + 1).min(Self::LAST)
    }

    pub fn id(self, index: u32) -> Id {
        Id(self.0 << INDEX_BITS | u64::from(index))
    }

    pub(super) fn decode(bytes: &mut &[u8]) -> Result<Self, Rejected> {
        Self::new(bytes.read_u64::<LE>()?).ok_or(Rejected::Unsound)
    }
}

impl fmt::Display for SegmentNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:06}", self.0)
    }
}

/// A message's id: its segment's number and its index in that segment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Id(pub u64);

impl Id {
    pub fn segment(self) -> SegmentNumber {
        SegmentNumber(self.0 >> INDEX_BITS)
    }

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    pub fn index(self) -> u32 {
        self.0 as u32 & MAX_INDEX
    }
}

/// A place in a segment: the index of a message, and the offset of the frame that holds it or
/// would hold it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub offset: u64,
    pub index: u32,
}

impl Place {
    /// Past everything in any segment.
    pub const UNBOUNDED: Self = Self { offset: MAX_OFFSET, index: MAX_INDEX };

    /// Whether neither the offset nor the index is past `limit`'s.
    pub fn is_within(self, limit: Self) -> bool {
        self.offset <= limit.offset && self.index <= limit.index
    }

    pub(super) fn encode(self, out: &mut Vec<u8>) {
        out.extend(self.offset.to_le_bytes());
        out.extend(self.index.to_le_bytes());
    }

    pub(super) fn decode(bytes: &mut &[u8]) -> Result<Self, Rejected> {
        let place = Self { offset: bytes.read_u64::<LE>()?, index: bytes.read_u32::<LE>()? };
        require(place.is_within(Self::UNBOUNDED))?;
        Ok(place)
    }
}

/// A place in the queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub segment: SegmentNumber,
    pub place: Place,
}

impl Position {
    pub fn id(self) -> Id {
        self.segment.id(self.place.index)
    }
}

/// Wall-clock time, in milliseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Timestamp(u64);

impl Timestamp {
    /// The end of the year 9999, which every platform's `SystemTime` can hold.
    const LAST_MILLIS: u64 = 253_402_300_799_999;

    pub const fn from_millis(millis: u64) -> Self {
        Self(if millis < Self::LAST_MILLIS { millis } else { Self::LAST_MILLIS })
    }

    pub fn millis(self) -> u64 {
        self.0
    }

    /// Zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

pub(crate) fn whole_millis(duration: Duration) -> u64 {
    let seconds = duration.as_secs().saturating_mul(1000);
    seconds.saturating_add(duration.subsec_millis().into())
}

impl From<SystemTime> for Timestamp {
    #[inline]
    fn from(time: SystemTime) -> Self {
        Self::from_millis(time.duration_since(UNIX_EPOCH).map_or(0, whole_millis))
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        UNIX_EPOCH + Duration::from_millis(time.0)
    }
}
