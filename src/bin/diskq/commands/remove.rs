//! `diskq remove`.

use super::Outcome;
use crate::failure::{Failure, Result};
use crate::flags::OpenFlags;
use crate::opener::Opener;
use crate::streams::Output;
use crate::target::Target;

const EXAMPLES: &str = "\
The message may be unread, or waiting for a retry. Other consumers still get it.
`diskq dump --format json` shows the ids.

Examples:
  diskq dump spool events --id 1042 --format hex > poison.hex && diskq remove spool events --id 1042
  diskq remove spool events --consumer search --id 1042 --id 1043";

/// Remove a message from a consumer's backlog by its id
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Remove {
    #[command(flatten)]
    target: Target,
    /// The id of the message. Required, and may be repeated
    #[arg(long, required = true)]
    id: Vec<u64>,
    /// The consumer to remove it from. Default: "default", or the queue's only consumer
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    #[command(flatten)]
    flags: OpenFlags,
}

impl Remove {
    pub fn run(mut self) -> Result<Outcome> {
        let mut output = Output::new()?;
        let (opener, consumers) = Opener::existing(&self.target, &self.flags)?;
        let name = consumers.choose(self.consumer.as_deref())?;
        let queue = opener.open()?.queue;
        let (consumer, mut unknown) = (queue.consumer(&name)?, Vec::new());
        self.id.sort_unstable();
        self.id.dedup();
        for id in self.id {
            match consumer.remove(id)? {
                true => output.line(&format!("{}: removed message {id}", self.target.name))?,
                false => unknown.push(id.to_string()),
            }
        }
        queue.close()?;
        if unknown.is_empty() {
            return Ok(Outcome::Success);
        }
        let ids = unknown.join(" or ");
        Err(Failure::new(format!("the consumer {name:?} has no unacked message with the id {ids}"))
            .note("`diskq dump --format json` shows the ids"))
    }
}
