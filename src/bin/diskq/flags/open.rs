//! The flags of every command that opens a queue, and those about compaction.

use std::time::Duration;

use diskq::{Compression, Options};

use super::{KeyFlags, Limits, WaitFlag, set};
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
    #[command(flatten)]
    pub limits: Limits,
}

impl OpenFlags {
    /// Reads the key files.
    pub fn apply(&self, mut options: Options) -> Result<Options> {
        options = options.lock_wait(self.wait.time());
        options = set(options, self.skip_unreadable_after, Options::skip_unreadable_after);
        self.keys.apply(set(options, self.file_mode, Options::file_mode))
    }
}

#[derive(Clone, Copy, Default, clap::Args)]
#[command(next_help_heading = "Saving space")]
pub struct CompactionFlags {
    /// Rewrite segments that hold mostly acked messages. Default: on
    #[arg(long, overrides_with = "no_compaction")]
    compaction: bool,
    /// Do not compact, so that a cap holds an eighth more. Default: off
    #[arg(long, overrides_with = "compaction")]
    no_compaction: bool,
    /// Compress full segments, which turns compaction on. Default: none, or zstd if a compressed
    /// queue drops its oldest messages
    #[arg(long, value_enum, value_name = "METHOD")]
    compression: Option<CompressionFlag>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum CompressionFlag {
    None,
    Zstd,
}

impl CompactionFlags {
    /// Without a flag that says otherwise, it compresses if `should_compress`.
    pub fn apply(self, options: Options, should_compress: bool) -> Options {
        options.compaction(!self.no_compaction).compression(match self.compression {
            Some(CompressionFlag::Zstd) => Compression::Zstd,
            None if should_compress && !self.no_compaction => Compression::Zstd,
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
