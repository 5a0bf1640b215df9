//! `diskq retry-now`.

use super::Outcome;
use crate::failure::Result;
use crate::flags::OpenFlags;
use crate::opener::Opener;
use crate::streams::Output;
use crate::target::Target;
use crate::text::human;

const EXAMPLES: &str = "\
Use it when a sink is back sooner than the retries expect. It also ends the pause of a consumer that
is backing off. The messages keep their counts of failures.

Examples:
  diskq retry-now spool jobs
  diskq retry-now spool events --consumer search";

/// Make the messages that wait for a retry ready now
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct RetryNow {
    #[command(flatten)]
    target: Target,
    /// The consumer whose waits end. Default: "default", or the queue's only consumer
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    #[command(flatten)]
    flags: OpenFlags,
}

impl RetryNow {
    pub fn run(self) -> Result<Outcome> {
        let mut output = Output::new()?;
        let (opener, consumers) = Opener::existing(&self.target, &self.flags)?;
        let name = consumers.choose(self.consumer.as_deref())?;
        let queue = opener.reach()?;
        let messages = human::count(queue.client.retry_now(&name)?, "message");
        queue.close()?;
        output.line(&format!(
            "{}: ended the wait of {messages} for consumer {name}",
            self.target.name
        ))?;
        Ok(Outcome::Success)
    }
}
