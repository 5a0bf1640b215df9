//! The values of the options, as the rest of the library reads them.

use std::time::Duration;

use crate::error::{Error, Result};
use crate::format::encryption::{KeyId, Keys};
use crate::format::frame::MAX_BODY_BYTES;
use crate::format::position::whole_millis;
use crate::format::settings::{Limits, MAX_CONSUMER_BYTES, MAX_CONSUMERS, is_consumer_name};
use crate::text::Quoted;

const MIN_SEGMENT_BYTES: u64 = 1 << 10;
const MIN_DISK_BYTES: u64 = 16 << 10;

/// What a message survives once its put has returned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Durability {
    /// The message has been written to the operating system, so it survives a crash of the process.
    /// It is synced to the disk within the [`sync_interval`](crate::Options::sync_interval).
    Flushed,
    /// The message has been synced to the disk, so it survives a power cut. Concurrent puts share
    /// one fsync, and so do the messages of a batch.
    #[default]
    Synced,
}

/// What a put does at [`max_disk_bytes`](crate::Options::max_disk_bytes), or at
/// [`min_free_bytes`](crate::Options::min_free_bytes). First it waits until what is acked has been
/// removed and compacted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WhenFull {
    /// Wait until acks make room. Waiting puts are served in the order of their arrival.
    #[default]
    Block,
    /// Wait for acks for at most this long, and then fail with [`Error::Full`]. A compaction that is
    /// running by then is waited for too, since it may make the room.
    BlockFor(Duration),
    /// Fail with [`Error::Full`].
    Reject,
    /// Remove the oldest segment, even if some of its messages are in flight. Its unacked messages
    /// are counted in [`Stats::dropped`](crate::Stats::dropped). If removing every segment would not
    /// make the room, nothing is dropped, and the put fails with [`Error::Full`].
    DropOldest,
}

/// How [compaction](crate::Options::compaction) compresses a backlog.
#[cfg(feature = "compression")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// Messages are stored as they were put.
    #[default]
    None,
    /// Messages are packed into frames of up to 64 KiB, and each frame is compressed with zstd.
    Zstd,
}

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub segment_bytes: u64,
    pub min_message_bytes: usize,
    pub max_message_bytes: usize,
    pub durability: Durability,
    pub sync_interval: Duration,
    pub sync_every: Option<u64>,
    pub max_in_flight: usize,
    pub max_disk_bytes: Option<u64>,
    pub min_free_bytes: u64,
    pub when_full: WhenFull,
    pub never_blocks: bool,
    pub max_age: Option<Duration>,
    pub skip_unreadable_after: Duration,
    pub file_mode: Option<u32>,
    /// For this field and the next, `None` keeps the stored value.
    pub consumers: Option<Vec<String>>,
    pub retain_acked: Option<Duration>,
    pub max_scheduled: usize,
    pub compaction: bool,
    pub compresses: bool,
    pub mapped_appends: bool,
    pub keys: Keys,
    /// The one of `keys` that new frames are encrypted with.
    pub encryption_key: Option<KeyId>,
    /// `None` keeps the stored key unless `encryption_key` names another.
    pub keeps_encryption: Option<bool>,
    pub lock_wait: Duration,
    pub creates: bool,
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
            min_free_bytes: 0,
            when_full: WhenFull::default(),
            never_blocks: false,
            max_age: None,
            skip_unreadable_after: Duration::from_secs(10),
            file_mode: None,
            consumers: None,
            retain_acked: None,
            max_scheduled: 131_072,
            compaction: true,
            compresses: false,
            mapped_appends: false,
            keys: Keys::default(),
            encryption_key: None,
            keeps_encryption: None,
            lock_wait: Duration::ZERO,
            creates: true,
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
        } else if let Some(mode) = self.file_mode.filter(|mode| mode & !0o177 != 0o600) {
            format!(
                "file_mode is {mode:#o}, but must be at most 0o777 and let the owner read and write"
            )
        } else if let Some(reason) = self.consumers.as_deref().and_then(objection_to_consumers) {
            reason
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

    /// The limits as a checkpoint records them.
    pub fn limits(&self) -> Limits {
        let when_full = match self.when_full {
            WhenFull::BlockFor(time) => {
                WhenFull::BlockFor(Duration::from_millis(whole_millis(time)))
            }
            other => other,
        };
        Limits {
            max_disk_bytes: self.max_disk_bytes,
            min_free_bytes: self.min_free_bytes,
            when_full,
            segment_bytes: self.segment_bytes,
            max_message_bytes: self.max_message_bytes as u64,
            compaction: self.compaction,
            compression: self.compresses,
        }
    }

    /// Whether a put can lack room.
    #[inline]
    pub fn has_space_limit(&self) -> bool {
        self.max_disk_bytes.is_some() || self.min_free_bytes > 0
    }

    /// The options that can make a put lack room, for log lines.
    pub fn space_limits(&self) -> &'static str {
        match (self.max_disk_bytes, self.min_free_bytes) {
            (_, 0) => "max_disk_bytes",
            (None, _) => "min_free_bytes",
            _ => "max_disk_bytes and min_free_bytes",
        }
    }

    pub fn compacts(&self) -> bool {
        self.compaction || self.compresses
    }

    /// How long a put waits at the cap.
    #[inline]
    pub fn put_timeout(&self) -> Duration {
        match self.when_full {
            _ if self.never_blocks => Duration::ZERO,
            WhenFull::Block => Duration::MAX,
            WhenFull::BlockFor(timeout) => timeout,
            WhenFull::Reject | WhenFull::DropOldest => Duration::ZERO,
        }
    }

    /// The size at which a new segment is started. Space is freed one segment at a time, so several
    /// must fit under the cap.
    #[inline]
    pub fn roll_bytes(&self) -> u64 {
        self.segment_bytes.min(self.max_disk_bytes.map_or(u64::MAX, |cap| cap / 8))
    }
}

/// Returns why these names are invalid, if they are. They must be sorted.
fn objection_to_consumers(names: &[String]) -> Option<String> {
    if let Some(name) = names.iter().find(|name| !is_consumer_name(name)) {
        let rule = format!("must be 1 to {MAX_CONSUMER_BYTES} bytes, without control characters");
        Some(format!("consumers has the name {}, but a name {rule}", Quoted(name)))
    } else if !(1..=MAX_CONSUMERS).contains(&names.len()) {
        let count = if names.is_empty() { "no" } else { "too many" };
        Some(format!("consumers has {count} names, but must have 1 to {MAX_CONSUMERS}"))
    } else {
        let twice = names.windows(2).find(|pair| pair[0] == pair[1]);
        twice.map(|pair| format!("consumers has the name {:?} twice", pair[0]))
    }
}
