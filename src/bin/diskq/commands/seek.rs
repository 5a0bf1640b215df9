//! `diskq seek`.

use diskq::Options;

use super::Outcome;
use crate::failure::Result;
use crate::flags::OpenFlags;
use crate::opener::Opener;
use crate::streams::Output;
use crate::target::Target;
use crate::text::{human, seek_target};

const EXAMPLES: &str = "\
Afterwards the consumer's backlog is exactly the stored messages from TO on. Unacked messages
before TO are skipped. Acked messages are stored for the time that --retain-acked has set.
A warning tells you if some of the messages to replay may already have been removed.

Examples:
  diskq seek spool events '10m ago' --consumer search
  diskq seek spool events 2026-03-01T02:14:07+01:00
  diskq seek spool events 1042
  diskq seek spool events oldest";

/// Move a consumer back to replay messages, or forward to skip them
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Seek {
    #[command(flatten)]
    target: Target,
    /// Where to go: oldest, end, an id, an RFC 3339 time, or an age such as '10m ago'
    #[arg(value_parser = seek_target::parse)]
    to: diskq::Seek,
    /// The consumer to move. Default: "default", or the queue's only consumer
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    #[command(flatten)]
    flags: OpenFlags,
}

impl Seek {
    pub fn run(self) -> Result<Outcome> {
        let mut output = Output::new()?;
        let (opener, consumers) = Opener::existing(&self.target, Options::new(), &self.flags)?;
        let name = consumers.choose(self.consumer.as_deref())?;
        let queue = opener.open()?;
        let consumer = queue.consumer(&name)?;
        let (sought, stats) = (consumer.seek(self.to)?, consumer.stats());
        queue.close()?;

        if sought.has_gap {
            log::warn!(
                "the replay may have a gap, because messages at or after the target may already \
                 have been removed; --retain-acked on put or pipe keeps acked messages for longer"
            );
        }
        let [depth, rewound, skipped] =
            [sought.depth, stats.rewound, stats.skipped].map(|n| human::count(n, "message"));
        output.line(&format!(
            "{}: consumer {name} now has {depth}; rewound {rewound}, skipped {skipped}",
            self.target.name
        ))?;
        Ok(Outcome::Success)
    }
}
