//! `diskq get`.

use indicatif::ProgressBar;

use super::Outcome;
use crate::failure::{Failure, Result};
use crate::flow::{self, End, Outlet, Signals};
use crate::stderr::{self, Unit};
use crate::streams::Output;
use crate::target::Target;
use crate::text::framing::Format;
use crate::text::human;

const EXAMPLES: &str = "\
A message is removed once it is written out, even if the reader of a pipe never uses it. To take
a few, use -n rather than head. To look without removing, use dump.

Examples:
  diskq get spool events > lines.txt
  diskq get spool events -n 1 --format hex > poison.hex
  diskq get spool jobs --format nul | xargs -0 -n 1 resize";

/// Print the messages and remove them, until none is left
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Get {
    #[command(flatten)]
    target: Target,
    /// Stop after this many messages
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u64>,
    /// How messages are told apart
    #[arg(long, value_enum, default_value = "lines")]
    format: Format,
}

impl Get {
    pub fn run(self) -> Result<Outcome> {
        let (output, signals) = (Output::new()?, Signals::catch()?);
        let queue = self.target.open()?;
        let progress = match output.is_file() {
            true => stderr::progress("getting", Unit::Messages),
            false => ProgressBar::hidden(),
        };
        let mut outlet = Outlet::new(output, self.format);
        outlet.limit = self.count.unwrap_or(u64::MAX);
        progress.set_length(queue.depth().min(outlet.limit));
        outlet.progress = progress.clone();

        let result = flow::get(&queue, outlet, &signals);
        progress.finish_and_clear();
        let left = format!("the queue still holds {}", human::count(queue.depth(), "message"));
        match result {
            Ok(End::Done | End::Hangup) => Ok(Outcome::Success),
            Ok(End::Stopped) => Err(Failure::new("stopped by a signal").note(left)),
            Err(failure) => Err(failure.note(left)),
        }
    }
}
