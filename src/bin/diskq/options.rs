//! The queue's options as flags.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytesize::ByteSize;
use diskq::{Durability, Options, WhenFull};

#[derive(clap::Args)]
#[command(next_help_heading = "Queue options (none is stored with the queue)")]
pub struct QueueFlags {
    /// What a queued message survives
    #[arg(long, value_enum, default_value = "flushed")]
    durability: DurabilityFlag,
    /// How often puts are synced and acks recorded [default: 1s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    sync_interval: Option<Duration>,
    /// Also sync whenever this many messages are unsynced
    #[arg(long, value_name = "N")]
    sync_every: Option<u64>,
    /// Start a new segment at this length [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = size::<u64>)]
    segment_bytes: Option<u64>,
    /// Refuse a shorter message
    #[arg(long, value_name = "SIZE", value_parser = size::<usize>, default_value = "0")]
    min_message_bytes: usize,
    /// Refuse a longer message
    #[arg(long, value_name = "SIZE", value_parser = size::<usize>, default_value = "16MiB")]
    max_message_bytes: usize,
    /// How many messages may be handed out and not yet acked [default: 16384]
    #[arg(long, value_name = "N")]
    max_in_flight: Option<usize>,
    /// A cap on the queue's files together, such as 50mb or 2GiB
    #[arg(long, value_name = "SIZE", value_parser = size::<u64>)]
    max_disk_bytes: Option<u64>,
    /// At the cap: block, reject, drop-oldest, or a time to block for, such as 5s [default: block]
    #[arg(long, value_name = "ACTION", value_parser = when_full, requires = "max_disk_bytes")]
    when_full: Option<WhenFull>,
    /// Remove messages undelivered at this age, such as 90m or 7d; the backlog too
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    max_age: Option<Duration>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum DurabilityFlag {
    /// The death of the process
    Flushed,
    /// A power cut
    Synced,
}

impl QueueFlags {
    pub fn options(&self) -> Options {
        fn set<T>(options: Options, flag: Option<T>, with: fn(Options, T) -> Options) -> Options {
            flag.into_iter().fold(options, with)
        }
        let mut options = Options::new()
            .min_message_bytes(self.min_message_bytes)
            .max_message_bytes(self.max_message_bytes)
            .durability(match self.durability {
                DurabilityFlag::Flushed => Durability::Flushed,
                DurabilityFlag::Synced => Durability::Synced,
            });
        options = set(options, self.sync_interval, Options::sync_interval);
        options = set(options, self.sync_every, Options::sync_every);
        options = set(options, self.segment_bytes, Options::segment_bytes);
        options = set(options, self.max_in_flight, Options::max_in_flight);
        options = set(options, self.max_disk_bytes, Options::max_disk_bytes);
        options = set(options, self.when_full, Options::when_full);
        set(options, self.max_age, Options::max_age)
    }

    /// Nobody else can ack while this process has the lock, so only `max_age` could end a wait
    /// for room.
    pub fn options_without_getters(&self) -> Options {
        match (self.when_full.unwrap_or_default(), self.max_age) {
            (WhenFull::Block, None) => self.options().when_full(WhenFull::Reject),
            _ => self.options(),
        }
    }

    pub fn message_bytes(&self) -> RangeInclusive<usize> {
        self.min_message_bytes..=self.max_message_bytes
    }

    /// How long a batch may be and still leave a segment for others to share. Under a cap, a
    /// segment is an eighth of it.
    pub fn room_for_batch(&self) -> u64 {
        let limits = [self.segment_bytes, self.max_disk_bytes.map(|cap| cap / 8)];
        limits.into_iter().flatten().min().map_or(u64::MAX, |segment_bytes| segment_bytes / 4)
    }
}

fn size<T: TryFrom<u64>>(text: &str) -> Result<T, &'static str> {
    let size: ByteSize = text.parse().map_err(|_| "expected a size such as 4096, 50mb or 64MiB")?;
    size.as_u64().try_into().map_err(|_| "that is too large for this machine")
}

fn when_full(text: &str) -> Result<WhenFull, &'static str> {
    match text {
        "block" => Ok(WhenFull::Block),
        "reject" => Ok(WhenFull::Reject),
        "drop-oldest" => Ok(WhenFull::DropOldest),
        time => humantime::parse_duration(time)
            .map(WhenFull::BlockFor)
            .map_err(|_| "expected block, reject, drop-oldest, or a time such as 5s"),
    }
}
