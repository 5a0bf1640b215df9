//! `diskq remove-consumer`.

use super::Outcome;
use crate::failure::{Failure, Result};
use crate::flags::OpenFlags;
use crate::opener::Opener;
use crate::streams::Output;
use crate::target::Target;
use crate::text::human;

const EXAMPLES: &str = "\
Messages that only this consumer had not acked are no longer kept for it. The last consumer cannot
be removed. Take the name out of the service's options too, or its next open adds it again.

Examples:
  diskq remove-consumer spool events search";

/// Remove a consumer and its backlog
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct RemoveConsumer {
    #[command(flatten)]
    target: Target,
    /// The consumer's name, as stat shows it
    consumer: String,
    #[command(flatten)]
    flags: OpenFlags,
}

impl RemoveConsumer {
    pub fn run(self) -> Result<Outcome> {
        let mut output = Output::new()?;
        let (opener, consumers) = Opener::existing(&self.target, &self.flags)?;
        let name = consumers.choose(Some(&self.consumer))?;
        if !consumers.are_several() {
            let message = format!("cannot remove the consumer {name:?}: it is the last one");
            return Err(Failure::new(message).note("`diskq clear` removes its messages"));
        }
        let queue = opener.open()?.queue;
        let unacked = human::count(queue.consumer(&name)?.depth(), "unacked message");
        queue.remove_consumer(&name)?;
        queue.close()?;
        output
            .line(&format!("{}: removed consumer {name}, which had {unacked}", self.target.name))?;
        Ok(Outcome::Success)
    }
}
