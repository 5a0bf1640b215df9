//! `diskq pipe`.

use super::Outcome;
use crate::failure::Result;
use crate::flow::{self, Intake, Outlet, Signals};
use crate::options::QueueFlags;
use crate::streams::{Input, Output};
use crate::target::Target;
use crate::text::framing::Format;
use crate::text::human;

const EXAMPLES: &str = "\
It first delivers what the queue already holds, and ends when the input has ended and the queue is
empty. On SIGINT or SIGTERM it closes the queue, and the next run delivers the rest.

Examples:
  producer | diskq pipe spool events | consumer
  tail -F app.log | diskq pipe spool logs --max-disk-bytes 2GiB --when-full drop-oldest | ship
  sensor | diskq pipe spool readings --durability synced --max-age 7d | upload";

/// Buffer on disk between a fast producer and a slow consumer
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Pipe {
    #[command(flatten)]
    target: Target,
    /// How messages are told apart, on both sides
    #[arg(long, value_enum, default_value = "lines")]
    format: Format,
    #[command(flatten)]
    flags: QueueFlags,
}

impl Pipe {
    pub fn run(self) -> Result<Outcome> {
        let intake = Intake::new(Input::new()?, self.format, &self.flags);
        let outlet = Outlet::new(Output::new()?, self.format);
        let signals = Signals::catch()?;
        let queue = self.target.open_or_create(&self.flags.options())?;

        flow::pipe(&queue, intake, outlet, &signals).map_err(|failure| {
            let left = human::count(queue.depth(), "message");
            failure.note(format!("the queue holds {left} for the next run"))
        })?;
        Ok(Outcome::Success)
    }
}
