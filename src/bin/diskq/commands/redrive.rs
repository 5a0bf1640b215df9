//! `diskq redrive`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use diskq::control::Selection;

use super::Outcome;
use crate::failure::{Failure, Result, both};
use crate::flags::AccessFlags;
use crate::opener::Opener;
use crate::streams::Output;
use crate::target::Target;
use crate::text::human;

const EXAMPLES: &str = "\
Both queues must exist. It moves the messages that FROM holds at the start, in order, and unwraps
dead-letter records. Messages that are in flight or wait for a retry stay. Each message is synced in TO
before it leaves FROM, so an interruption may repeat some, but loses none.

Examples:
  diskq dump spool jobs.dead --format json | jq -c '[.id, .dead_letter.reason]'
  diskq redrive spool jobs.dead jobs -n 1
  diskq redrive spool jobs.dead jobs --id 1042 --id 1043
  diskq redrive spool jobs.dead jobs";

/// Move dead letters, or any messages, to another queue
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Redrive {
    /// The directory that holds both queues
    dir: PathBuf,
    /// The name of the queue that the messages leave
    from: String,
    /// The name of the queue that they go to
    to: String,
    /// Move only the message with this id in FROM. May be repeated. Default: all messages
    #[arg(long)]
    id: Vec<u64>,
    /// Stop after this many messages. Default: no limit
    #[arg(short = 'n', long, value_name = "N", conflicts_with = "id")]
    count: Option<u64>,
    /// The consumer of FROM whose messages move. Default: "default", or its only consumer
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    #[command(flatten)]
    flags: AccessFlags,
}

impl Redrive {
    pub fn run(self) -> Result<Outcome> {
        let mut output = Output::new()?;
        let (dir, from, to) = (&self.dir, &self.from, &self.to);
        if from == to {
            return Err(Failure::new(format!("cannot redrive {from:?} to itself")));
        }
        let flags = self.flags.into();
        let existing = |name: &String| {
            Opener::existing(&Target { dir: dir.clone(), name: name.clone() }, &flags)
        };
        let ((source, consumers), (target, _)) = (existing(from)?, existing(to)?);
        let consumer = consumers.choose(self.consumer.as_deref())?;
        let (source, target) = (source.reach()?, target.reach()?);

        let selection = match self.count {
            Some(count) => Selection::Oldest(count),
            None if self.id.is_empty() => Selection::All,
            None => Selection::Ids(&self.id),
        };
        let (mut moved, mut missing) = (0, BTreeSet::from_iter(self.id.iter().copied()));
        let result = source.client.redrive(&consumer, &target.client, selection, |id| {
            moved += 1;
            missing.remove(&id);
        });
        let report = format!("{from}: moved {} to {to}", human::count(moved, "message"));
        let mut result = result.map_err(Failure::from);
        if result.is_err() && moved > 0 && source.own.is_none() {
            // No close records these acks, and until they are recorded `dump` shows the messages.
            result = both(result, source.client.sync().map_err(Failure::from));
        }
        let closed = both(target.close(), source.close());
        both(result, closed).map_err(|failure| failure.note(&report))?;
        output.line(&report)?;
        if missing.is_empty() {
            return Ok(Outcome::Success);
        }
        let ids = Vec::from_iter(missing.iter().map(u64::to_string)).join(" or ");
        Err(Failure::new(format!("{from:?} has no message ready with the id {ids}"))
            .note("`diskq dump --format json` shows the ids"))
    }
}
