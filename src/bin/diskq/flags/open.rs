//! The flags of every command that opens a queue, and those about compaction.

use std::time::Duration;

use diskq::{Compression, Options, inspect};

use super::{KeyFlags, Limits, Settings, WaitFlag, first_that_holds, set};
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
    pub fn apply(&self, mut options: Options) -> Result<(Options, Settings)> {
        options = set(options, self.skip_unreadable_after, Options::skip_unreadable_after);
        let (options, key) = self.keys.apply(set(options, self.file_mode, Options::file_mode))?;
        let unseen = first_that_holds([
            ("--skip-unreadable-after", self.skip_unreadable_after.is_some()),
            ("--file-mode", self.file_mode.is_some()),
        ]);
        Ok((options, Settings { unseen, key, ..Settings::default() }))
    }
}

/// For a command that opens two queues, where a setting would be ambiguous.
#[derive(clap::Args)]
#[command(next_help_heading = "Opening the queues")]
pub struct AccessFlags {
    #[command(flatten)]
    wait: WaitFlag,
    #[command(flatten)]
    keys: KeyFlags,
}

impl From<AccessFlags> for OpenFlags {
    fn from(AccessFlags { wait, keys }: AccessFlags) -> Self {
        Self { wait, keys, skip_unreadable_after: None, file_mode: None, limits: Limits::default() }
    }
}

#[derive(Clone, Copy, Default, clap::Args)]
#[command(next_help_heading = "Saving space")]
pub struct CompactionFlags {
    /// Rewrite segments that hold mostly acked messages. Default: as recorded, or on
    #[arg(long, overrides_with = "no_compaction")]
    compaction: bool,
    /// Do not compact, so that a cap holds up to an eighth more. Default: off
    #[arg(long, overrides_with = "compaction")]
    no_compaction: bool,
    /// Compress full segments, which turns compaction on. Default: as recorded, or none
    #[arg(long, value_enum, value_name = "METHOD")]
    compression: Option<CompressionFlag>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum CompressionFlag {
    None,
    Zstd,
}

impl CompactionFlags {
    /// Whether to compact, and whether to compress. Where no flag says, the recorded value applies.
    fn or(self, recorded: Option<inspect::Limits>) -> (bool, bool) {
        let compacts =
            self.compaction || (!self.no_compaction && recorded.is_none_or(|it| it.compaction));
        let compresses = match self.compression {
            Some(flag) => matches!(flag, CompressionFlag::Zstd),
            None => !self.no_compaction && recorded.is_some_and(|it| it.compression),
        };
        (compacts, compresses)
    }

    pub fn apply(self, options: Options, recorded: Option<inspect::Limits>) -> Options {
        let (compacts, compresses) = self.or(recorded);
        options.compaction(compacts).compression(if compresses {
            Compression::Zstd
        } else {
            Compression::None
        })
    }

    /// The first flag that gives another value than the recorded one.
    pub fn first_difference_from(self, recorded: Option<inspect::Limits>) -> Option<&'static str> {
        let (new, old) = (self.or(recorded), Self::default().or(recorded));
        first_that_holds([
            ("--no-compaction", self.no_compaction && new != old),
            ("--compaction", new.0 != old.0),
            ("--compression", new.1 != old.1),
        ])
    }
}

fn time_or_never(text: &str) -> Result<Duration, String> {
    if text == "never" { Ok(Duration::MAX) } else { units::time(text) }
}

fn octal(text: &str) -> Result<u32, &'static str> {
    u32::from_str_radix(text.strip_prefix("0o").unwrap_or(text), 8)
        .map_err(|_| "expected an octal mode such as 640")
}
