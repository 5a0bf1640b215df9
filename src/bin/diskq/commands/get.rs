//! `diskq get`.

use std::sync::atomic::Ordering::SeqCst;

use diskq::{Consumer, Stats};

use super::Outcome;
use crate::failure::{Failure, Result};
use crate::flags::{CompactionFlags, OpenFlags};
use crate::flow::{self, End, Outlet, Signals};
use crate::opener::Opener;
use crate::stderr::{self, Unit};
use crate::streams::Output;
use crate::target::Target;
use crate::text::framing::Format;
use crate::text::human;

const EXAMPLES: &str = "\
A message is acked once it has arrived: a file has been synced, or the reader of a pipe has taken
it. A reader that takes everything and then discards it cannot be detected, so to take only a few,
use -n. To look without removing, use dump. Messages that are scheduled for a later retry stay in
the queue. It stops at a message that holds the delimiter, which --format hex or -n 1 prints.

Examples:
  diskq get spool events > lines.txt
  diskq get spool events --consumer archive --key-file spool.key
  diskq get spool jobs --format nul | xargs -0 -n 1 resize";

/// Print the messages and remove them, until none is left
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Get {
    #[command(flatten)]
    target: Target,
    /// Stop after this many messages. Default: no limit
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u64>,
    /// How messages are delimited. Default: lines
    #[arg(long, value_enum, default_value = "lines", hide_default_value = true)]
    format: Format,
    /// The consumer to read as. Default: "default", or the queue's only consumer
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    #[command(flatten)]
    compaction: CompactionFlags,
    #[command(flatten)]
    flags: OpenFlags,
}

impl Get {
    pub fn run(self) -> Result<Outcome> {
        let output = Output::new()?;
        let (opener, consumers) = Opener::existing(&self.target, &self.flags)?;
        let opener = opener.with_compaction(self.compaction);
        let consumer = consumers.choose(self.consumer.as_deref())?;
        let (signals, stopped) = (Signals::catch()?, || Failure::new("stopped by a signal"));
        let queue = flow::open(opener, &signals)?.ok_or_else(stopped)?.queue;
        let consumer = queue.consumer(&consumer)?;

        let outlet = Outlet::new(output, self.format, self.count);
        // With a file, no pager shares the terminal with the bar.
        if outlet.is_to_file() {
            let total = consumer.depth().min(self.count.unwrap_or(u64::MAX));
            stderr::follow("getting", Unit::Messages, total, outlet.acks());
        }
        let acks = outlet.acks();
        let result = flow::get(&queue, &consumer, outlet, &signals);
        let left = format!("the queue still holds {}", human::count(consumer.depth(), "message"));
        match result {
            Ok(end @ (End::Done | End::Hangup)) => {
                let has_run_out = end == End::Done && self.count != Some(acks.load(SeqCst));
                warn_of_scheduled(&consumer, has_run_out);
                Ok(Outcome::Success)
            }
            Ok(End::Stopped) => Err(stopped().note(left)),
            Err(failure) => Err(failure.note(left)),
        }
    }
}

/// Explains why a consumer that has nothing more to deliver still has a depth. With `has_run_out`, the
/// command has ended because no message was ready.
pub fn warn_of_scheduled(consumer: &Consumer, has_run_out: bool) {
    let Stats { depth, scheduled, .. } = consumer.stats();
    let messages = human::count(depth, "message");
    if scheduled > 0 && scheduled == depth {
        log::warn!("the queue still holds {messages}, scheduled for a later retry");
    } else if scheduled > 0 && has_run_out {
        log::warn!(
            "the queue still holds {messages}: some are scheduled for a later retry, and the cap or \
             the disk has no room to record the delivery of the others"
        );
    }
}
