//! The flags of the commands that put messages.

use std::ops::RangeInclusive;
use std::time::Duration;

use diskq::{Durability, Options, WhenFull};

use super::{CompactionFlags, OpenFlags, set};
use crate::failure::Result;
use crate::text::units;

#[derive(clap::Args)]
#[command(next_help_heading = "Queue options")]
pub struct QueueFlags {
    /// What a queued message survives. Default: synced
    #[arg(long, value_enum, default_value = "synced", hide_default_value = true)]
    durability: DurabilityFlag,
    /// How often acks are recorded, and flushed puts are synced. Default: 1s. Must be above zero
    #[arg(long, value_name = "TIME", value_parser = units::time)]
    sync_interval: Option<Duration>,
    /// Also sync whenever this many messages are unsynced. Default: off. Minimum: 1
    #[arg(long, value_name = "N")]
    sync_every: Option<u64>,
    /// Start a new segment at this size. Default: 64MiB. Minimum: 1KiB
    #[arg(long, value_name = "SIZE", value_parser = units::size::<u64>)]
    segment_bytes: Option<u64>,
    /// Refuse a message that is shorter than this. Default: 0. Maximum: --max-message-bytes
    #[arg(long, value_name = "SIZE", value_parser = units::size::<usize>)]
    #[arg(default_value = "0", hide_default_value = true)]
    min_message_bytes: usize,
    /// Refuse a message that is longer than this. Default: 16MiB. Maximum: 1GiB
    #[arg(long, value_name = "SIZE", value_parser = units::size::<usize>)]
    #[arg(default_value = "16MiB", hide_default_value = true)]
    max_message_bytes: usize,
    /// How many messages may be handed out and not yet acked. Default: 16384. Minimum: 1
    #[arg(long, value_name = "N")]
    max_in_flight: Option<usize>,
    /// Cap the total size of the queue's files, such as 50mb. Default: no cap. Minimum: 16KiB
    #[arg(long, value_name = "SIZE", value_parser = units::size::<u64>)]
    max_disk_bytes: Option<u64>,
    /// What to do at the cap: block, reject, drop-oldest, or a time to block for. Default: block
    #[arg(long, value_name = "ACTION", value_parser = when_full, requires = "max_disk_bytes")]
    when_full: Option<WhenFull>,
    /// Remove even unacked messages at this age, such as 7d. Default: no limit. Must be above zero
    #[arg(long, value_name = "TIME", value_parser = units::time)]
    max_age: Option<Duration>,
    /// Name 1 to 32 consumers, separated by commas. Default: the stored names, or else "default"
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = trimmed)]
    consumers: Vec<String>,
    /// Keep acked messages this long after their put, for seek. Default: the stored time, or 0s
    #[arg(long, value_name = "TIME", value_parser = units::time)]
    retain_acked: Option<Duration>,
    /// Store new messages unencrypted. Give the queue's key as --old-key-file. Default: off
    #[arg(long, conflicts_with = "key_file")]
    stop_encrypting: bool,
    #[command(flatten)]
    compaction: CompactionFlags,
    #[command(flatten)]
    pub open: OpenFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum DurabilityFlag {
    /// A crash of the process
    Flushed,
    /// A power cut
    Synced,
}

impl QueueFlags {
    pub fn durability(&self) -> Durability {
        match self.durability {
            DurabilityFlag::Flushed => Durability::Flushed,
            DurabilityFlag::Synced => Durability::Synced,
        }
    }

    /// Reads the key files.
    pub fn options(&self) -> Result<Options> {
        let mut options = Options::new()
            .min_message_bytes(self.min_message_bytes)
            .max_message_bytes(self.max_message_bytes)
            .durability(self.durability());
        if self.stop_encrypting {
            options = options.keep_encryption(false);
        }
        options = set(options, self.sync_interval, Options::sync_interval);
        options = set(options, self.sync_every, Options::sync_every);
        options = set(options, self.segment_bytes, Options::segment_bytes);
        options = set(options, self.max_in_flight, Options::max_in_flight);
        options = set(options, self.max_disk_bytes, Options::max_disk_bytes);
        options = set(options, self.when_full, Options::when_full);
        options = set(options, self.max_age, Options::max_age);
        options = set(options, self.consumers(), Options::consumers);
        options = set(options, self.retain_acked, Options::retain_acked);
        self.open.apply(self.compaction.apply(options))
    }

    /// No other process can ack while this one has the lock. So a put that only an ack could
    /// unblock is rejected instead.
    pub fn options_without_blocking(&self) -> Result<Options> {
        let when_full = self.blocks_until_acked().then_some(WhenFull::Reject);
        Ok(set(self.options()?, when_full, Options::when_full))
    }

    /// Whether only an ack can end a put's wait at the cap.
    pub fn blocks_until_acked(&self) -> bool {
        self.when_full.unwrap_or_default() == WhenFull::Block && self.max_age.is_none()
    }

    /// The names from `--consumers`, if it was given.
    pub fn consumers(&self) -> Option<&[String]> {
        (!self.consumers.is_empty()).then_some(&self.consumers)
    }

    /// The sizes that a message may have, and the flag that sets the largest.
    pub fn message_bytes(&self) -> (RangeInclusive<usize>, &'static str) {
        let (min, max) = (self.min_message_bytes, self.max_message_bytes);
        match self.max_disk_bytes.and_then(|cap| usize::try_from(cap).ok()) {
            Some(cap) if cap < max => (min..=cap, "--max-disk-bytes"),
            _ => (min..=max, "--max-message-bytes"),
        }
    }

    /// A quarter of a segment, so that several batches fit in one. Under a cap, a segment is at
    /// most an eighth of the cap.
    pub fn room_for_batch(&self) -> u64 {
        let limits = [self.segment_bytes, self.max_disk_bytes.map(|cap| cap / 8)];
        limits.into_iter().flatten().min().map_or(u64::MAX, |segment_bytes| segment_bytes / 4)
    }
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

fn trimmed(text: &str) -> Result<String, std::convert::Infallible> {
    Ok(text.trim().to_owned())
}
