//! `diskq seek`.

use diskq::inspect;

use super::Outcome;
use crate::failure::{Failure, Result};
use crate::flags::OpenFlags;
use crate::opener::Opener;
use crate::streams::Output;
use crate::target::Target;
use crate::text::{human, seek_target};

/// The low bits of an id are an index, and the others are the number of its segment.
const INDEX_BITS: u32 = 24;

const EXAMPLES: &str = "\
It adds the stored messages from TO on to the consumer's backlog, and discards nothing unless TO is
end or --discard is given. Acked messages are stored for the time that --retain-acked has set.
A warning tells you if some of the messages to replay may already have been removed.

Examples:
  diskq seek spool events '10m ago' --consumer search
  diskq seek spool events 2026-03-01T02:14:07+01:00
  diskq seek spool events 1042 --discard
  diskq seek spool events oldest";

/// Replay stored messages for a consumer, or skip them with --discard
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Seek {
    #[command(flatten)]
    target: Target,
    /// Where to go: oldest, end, an id, an RFC 3339 time, or an age such as '10m ago'
    #[arg(value_parser = seek_target::parse)]
    to: diskq::Seek,
    /// Also discard the unacked messages before TO. Default: keep them
    #[arg(long)]
    discard: bool,
    /// The consumer to move. Default: "default", or the queue's only consumer
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    #[command(flatten)]
    flags: OpenFlags,
}

impl Seek {
    pub fn run(self) -> Result<Outcome> {
        let mut output = Output::new()?;
        let (opener, consumers) = Opener::existing(&self.target, &self.flags)?;
        let name = consumers.choose(self.consumer.as_deref())?;
        self.refuse_unix_time()?;
        let queue = opener.open()?.queue;
        let consumer = queue.consumer(&name)?;
        let sought = match self.discard {
            true => consumer.reset_to(self.to)?,
            false => consumer.seek(self.to)?,
        };
        let stats = consumer.stats();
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

    /// Taken for an id, a Unix time would replay nothing, or discard everything.
    fn refuse_unix_time(&self) -> Result<()> {
        let diskq::Seek::Id(id) = self.to else { return Ok(()) };
        let Some(time) = seek_target::as_unix_time(id) else { return Ok(()) };
        let newest_segment = self.target.snapshot(&inspect::Options::new())?.write.segment;
        if id >> INDEX_BITS <= newest_segment {
            return Ok(());
        }
        let time = human::time(time);
        Err(Failure::new(format!("{id} looks like a Unix time, and no message has had that id"))
            .note(format!("a plain number is an id; for that time, write {time}")))
    }
}
