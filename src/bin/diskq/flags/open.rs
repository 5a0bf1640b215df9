//! The flags of every command that opens a queue, and those that turn compaction on.

use std::time::Duration;

use diskq::{Compression, Options};

use super::{KeyFlags, WaitFlag, set};
use crate::failure::Result;
use crate::text::units;

#[derive(clap::Args)]
#[command(next_help_heading = "Opening the queue")]
pub struct OpenFlags {
    #[command(flatten)]
    pub wait: WaitFlag,
    #[command(flatten)]
    keys: KeyFlags,
    /// Skip a block that has failed to read for this long, or "never". Default: 10s
    #[arg(long, value_name = "TIME", value_parser = time_or_never)]
    skip_unreadable_after: Option<Duration>,
    /// The Unix permissions of new files, in octal. Default: those of the queue's files, or 600.
    /// Must include 600. Maximum: 777
    #[arg(long, value_name = "MODE", value_parser = octal)]
    file_mode: Option<u32>,
}

impl OpenFlags {
    /// Reads the key files.
    pub fn apply(&self, mut options: Options) -> Result<Options> {
        // A service may have scheduled more messages than the default allows. The excess would
        // count against `max_in_flight`, and stall the tool until it is due.
        options = options.max_scheduled(usize::MAX).lock_wait(self.wait.time());
        options = set(options, self.skip_unreadable_after, Options::skip_unreadable_after);
        self.keys.apply(set(options, self.file_mode, Options::file_mode))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Saving space")]
pub struct CompactionFlags {
    /// Rewrite segments that hold mostly acked messages. Default: off
    #[arg(long)]
    compaction: bool,
    /// Compress full segments, which implies --compaction. Default: none
    #[arg(long, value_enum, value_name = "METHOD")]
    compression: Option<CompressionFlag>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum CompressionFlag {
    None,
    Zstd,
}

impl CompactionFlags {
    pub fn apply(&self, options: Options) -> Options {
        options.compaction(self.compaction).compression(match self.compression {
            Some(CompressionFlag::Zstd) => Compression::Zstd,
            Some(CompressionFlag::None) | None => Compression::None,
        })
    }
}

fn time_or_never(text: &str) -> Result<Duration, String> {
    if text == "never" { Ok(Duration::MAX) } else { units::time(text) }
}

fn octal(text: &str) -> Result<u32, &'static str> {
    u32::from_str_radix(text.strip_prefix("0o").unwrap_or(text), 8)
        .map_err(|_| "expected an octal mode such as 640")
}
