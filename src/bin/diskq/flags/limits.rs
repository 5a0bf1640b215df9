//! The limits that a queue records. Where a flag is not given, the recorded value applies.

use diskq::{Options, WhenFull, inspect};

use super::set;
use crate::text::units;

/// No disk is as large as this.
const NO_CAP: u64 = u64::MAX;
const DEFAULT_MAX_MESSAGE_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Default, clap::Args)]
#[command(next_help_heading = "Limits, which the queue records")]
pub struct Limits {
    /// Cap the total size of the queue's files, such as 50mb, or "none". Default: as recorded, or
    /// none. Minimum: 16KiB
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| size_or(text, NO_CAP))]
    max_disk_bytes: Option<u64>,
    /// Keep this much of the file system free, such as 2GiB, or "none". Default: as recorded, or none
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| size_or(text, 0))]
    min_free_bytes: Option<u64>,
    /// What a put does at either limit: block, reject, drop-oldest, or a time to block for.
    /// Default: as recorded, or block
    #[arg(long, value_name = "ACTION", value_parser = when_full)]
    when_full: Option<WhenFull>,
    /// Start a new segment at this size. Default: as recorded, or 64MiB. Minimum: 1KiB
    #[arg(long, value_name = "SIZE", value_parser = units::size::<u64>)]
    segment_bytes: Option<u64>,
    /// Refuse a message that is longer than this. Default: as recorded, or 16MiB. Maximum: 1GiB
    #[arg(long, value_name = "SIZE", value_parser = units::size::<usize>)]
    max_message_bytes: Option<usize>,
}

impl From<inspect::Limits> for Limits {
    fn from(recorded: inspect::Limits) -> Self {
        Self {
            max_disk_bytes: recorded.max_disk_bytes,
            min_free_bytes: Some(recorded.min_free_bytes),
            when_full: Some(recorded.when_full),
            segment_bytes: Some(recorded.segment_bytes),
            max_message_bytes: Some(recorded.max_message_bytes.try_into().unwrap_or(usize::MAX)),
        }
    }
}

impl Limits {
    pub fn or(self, recorded: Self) -> Self {
        Self {
            max_disk_bytes: self.max_disk_bytes.or(recorded.max_disk_bytes),
            min_free_bytes: self.min_free_bytes.or(recorded.min_free_bytes),
            when_full: self.when_full.or(recorded.when_full),
            segment_bytes: self.segment_bytes.or(recorded.segment_bytes),
            max_message_bytes: self.max_message_bytes.or(recorded.max_message_bytes),
        }
    }

    pub fn apply(self, mut options: Options) -> Options {
        options = set(options, self.cap(), Options::max_disk_bytes);
        options = set(options, self.segment_bytes, Options::segment_bytes);
        options
            .min_free_bytes(self.floor())
            .when_full(self.when_full())
            .max_message_bytes(self.max_message_bytes())
    }

    pub fn cap(self) -> Option<u64> {
        self.max_disk_bytes.filter(|&cap| cap != NO_CAP)
    }

    /// Zero if there is none.
    pub fn floor(self) -> u64 {
        self.min_free_bytes.unwrap_or(0)
    }

    pub fn when_full(self) -> WhenFull {
        self.when_full.unwrap_or_default()
    }

    fn max_message_bytes(self) -> usize {
        self.max_message_bytes.unwrap_or(DEFAULT_MAX_MESSAGE_BYTES)
    }

    pub fn limits_space(self) -> bool {
        self.cap().is_some() || self.floor() > 0
    }

    pub fn drops(self) -> bool {
        self.limits_space() && self.when_full() == WhenFull::DropOldest
    }

    pub fn has_policy(self) -> bool {
        self.when_full.is_some()
    }

    /// Whether `--when-full` is given, and neither of the limits at which it acts.
    pub fn has_only_policy(self) -> bool {
        self.has_policy() && self.max_disk_bytes.is_none() && self.min_free_bytes.is_none()
    }

    pub fn has_smaller_cap_than(self, other: Self) -> bool {
        self.cap().unwrap_or(NO_CAP) < other.cap().unwrap_or(NO_CAP)
    }

    /// The longest message that could be stored, and the flag that says so.
    pub fn longest_message(self) -> (usize, &'static str) {
        match self.cap().and_then(|cap| usize::try_from(cap).ok()) {
            Some(cap) if cap < self.max_message_bytes() => (cap, "--max-disk-bytes"),
            _ => (self.max_message_bytes(), "--max-message-bytes"),
        }
    }

    /// A quarter of a segment, so that several batches fit in one. Under a cap, a segment is at
    /// most an eighth of the cap.
    pub fn room_for_batch(self) -> u64 {
        let limits = [self.segment_bytes, self.cap().map(|cap| cap / 8)];
        limits.into_iter().flatten().min().map_or(u64::MAX, |segment_bytes| segment_bytes / 4)
    }
}

fn size_or(text: &str, none: u64) -> Result<u64, String> {
    if text == "none" { Ok(none) } else { units::size(text) }
}

fn when_full(text: &str) -> Result<WhenFull, String> {
    match text {
        "block" => Ok(WhenFull::Block),
        "reject" => Ok(WhenFull::Reject),
        "drop-oldest" => Ok(WhenFull::DropOldest),
        time if time.starts_with(|c: char| c.is_ascii_digit()) => {
            units::time(time).map(WhenFull::BlockFor)
        }
        _ => Err("expected block, reject, drop-oldest, or a time such as 5s".into()),
    }
}
