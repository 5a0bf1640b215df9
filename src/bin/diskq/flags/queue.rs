//! The flags of the commands that put messages.

use std::time::Duration;

use diskq::{Durability, Options};

use super::{CompactionFlags, OpenFlags, Settings, first_that_holds, set};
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
    /// Refuse a message that is shorter than this. Default: 0. Maximum: --max-message-bytes
    #[arg(long, value_name = "SIZE", value_parser = units::size::<usize>)]
    #[arg(default_value = "0", hide_default_value = true)]
    pub min_message_bytes: usize,
    /// How many messages may be handed out and not yet acked. Default: 16384. Minimum: 1
    #[arg(long, value_name = "N")]
    max_in_flight: Option<usize>,
    /// Remove even unacked messages at this age, such as 7d. Default: no limit. Must be above zero
    #[arg(long, value_name = "TIME", value_parser = units::time)]
    pub max_age: Option<Duration>,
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
    pub compaction: CompactionFlags,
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

    /// Reads the key files. It leaves out the limits and compaction, which depend on the queue.
    pub fn options(&self) -> Result<(Options, Settings)> {
        let mut options =
            Options::new().min_message_bytes(self.min_message_bytes).durability(self.durability());
        if self.stop_encrypting {
            options = options.keep_encryption(false);
        }
        options = set(options, self.sync_interval, Options::sync_interval);
        options = set(options, self.sync_every, Options::sync_every);
        options = set(options, self.max_in_flight, Options::max_in_flight);
        options = set(options, self.max_age, Options::max_age);
        options = set(options, self.consumers(), Options::consumers);
        options = set(options, self.retain_acked, Options::retain_acked);
        let (options, Settings { unseen, key, .. }) = self.open.apply(options)?;
        let own_unseen = first_that_holds([
            ("--sync-interval", self.sync_interval.is_some()),
            ("--sync-every", self.sync_every.is_some()),
            ("--max-in-flight", self.max_in_flight.is_some()),
            ("--max-age", self.max_age.is_some()),
        ]);
        let settings = Settings {
            unseen: own_unseen.or(unseen),
            key,
            stops_encrypting: self.stop_encrypting,
            consumers: self.consumers.clone(),
            retain_acked: self.retain_acked,
        };
        Ok((options, settings))
    }

    /// The names from `--consumers`, if it was given.
    pub fn consumers(&self) -> Option<&[String]> {
        (!self.consumers.is_empty()).then_some(&self.consumers)
    }
}

fn trimmed(text: &str) -> Result<String, std::convert::Infallible> {
    Ok(text.trim().to_owned())
}
