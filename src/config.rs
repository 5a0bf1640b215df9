//! The values of the options, as the engine reads them.

use std::time::Duration;

use crate::error::{Error, Result};
use crate::format::frame::MAX_BODY_BYTES;

const MIN_SEGMENT_BYTES: u64 = 1 << 10;
const MIN_DISK_BYTES: u64 = 16 << 10;

/// What a put has survived by the time it returns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Durability {
    /// The message is with the operating system, so it survives the death of the process. It is
    /// on the disk after the next [`sync_interval`](crate::Options::sync_interval).
    #[default]
    Flushed,
    /// The message is on the disk, so it survives a power cut. Concurrent puts share one sync.
    Synced,
}

/// What a put does at [`max_disk_bytes`](crate::Options::max_disk_bytes).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WhenFull {
    /// Wait until acks make room. The put that has waited longest gets it first.
    #[default]
    Block,
    /// Wait this long, then fail with [`Error::Full`].
    BlockFor(Duration),
    /// Fail with [`Error::Full`] at once.
    Reject,
    /// Remove the oldest segment, with its messages in flight too. They are counted in
    /// [`Stats::dropped`](crate::Stats::dropped).
    DropOldest,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Config {
    pub segment_bytes: u64,
    pub min_message_bytes: usize,
    pub max_message_bytes: usize,
    pub durability: Durability,
    pub sync_interval: Duration,
    pub sync_every: Option<u64>,
    pub max_in_flight: usize,
    pub max_disk_bytes: Option<u64>,
    pub when_full: WhenFull,
    pub max_age: Option<Duration>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            segment_bytes: 64 << 20,
            min_message_bytes: 0,
            max_message_bytes: 16 << 20,
            durability: Durability::default(),
            sync_interval: Duration::from_secs(1),
            sync_every: None,
            max_in_flight: 16_384,
            max_disk_bytes: None,
            when_full: WhenFull::default(),
            max_age: None,
        }
    }
}

impl Config {
    pub fn check(&self) -> Result<()> {
        let Self { segment_bytes, min_message_bytes: min, max_message_bytes: max, .. } = *self;
        let reason = if segment_bytes < MIN_SEGMENT_BYTES {
            format!("segment_bytes is {segment_bytes}, but must be at least {MIN_SEGMENT_BYTES}")
        } else if max > MAX_BODY_BYTES {
            format!("max_message_bytes is {max}, but must be at most {MAX_BODY_BYTES}")
        } else if min > max {
            format!("min_message_bytes is {min}, which is above max_message_bytes of {max}")
        } else if let Some(cap) = self.max_disk_bytes.filter(|&cap| cap < MIN_DISK_BYTES) {
            format!("max_disk_bytes is {cap}, but must be at least {MIN_DISK_BYTES}")
        } else {
            let zeros = [
                ("sync_interval", self.sync_interval.is_zero()),
                ("sync_every", self.sync_every == Some(0)),
                ("max_in_flight", self.max_in_flight == 0),
                ("max_age", self.max_age == Some(Duration::ZERO)),
            ];
            match zeros.iter().find(|(_, is_zero)| *is_zero) {
                Some((option, _)) => format!("{option} must be above zero"),
                None => return Ok(()),
            }
        };
        Err(Error::invalid(reason))
    }

    /// The length at which a segment rolls. Room comes back a segment at a time, so under a cap
    /// there must be several.
    pub fn roll_bytes(&self) -> u64 {
        self.segment_bytes.min(self.max_disk_bytes.map_or(u64::MAX, |cap| cap / 8))
    }
}
