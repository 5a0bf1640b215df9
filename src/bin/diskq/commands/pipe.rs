//! `diskq pipe`.

use super::Outcome;
use crate::failure::Result;
use crate::flags::QueueFlags;
use crate::flow::{self, Confirmer, Intake, Outlet, Signals};
use crate::opener::{Consumers, Opener};
use crate::streams::{Input, Output};
use crate::target::Target;
use crate::text::framing::Format;
use crate::text::human;

const EXAMPLES: &str = "\
It first delivers what the queue already holds, and ends when the input has ended and all of it has
arrived: a file has been synced, or the reader of a pipe has taken it. On SIGINT or SIGTERM it closes
the queue, and the next run delivers whatever had not arrived.

Examples:
  producer | diskq pipe spool events | consumer
  tail -F app.log | diskq pipe spool logs --max-disk-bytes 2GiB --when-full drop-oldest | ship
  sensor | diskq pipe spool readings --max-age 7d | upload
  app | diskq pipe spool logs --consumers live,archive --consumer live | ship";

/// Buffer on disk between a fast producer and a slow consumer
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Pipe {
    #[command(flatten)]
    target: Target,
    /// How messages are delimited in the input and the output. Default: lines
    #[arg(long, value_enum, default_value = "lines", hide_default_value = true)]
    format: Format,
    /// The consumer to read as. Default: "default", or the queue's only consumer
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    #[command(flatten)]
    flags: QueueFlags,
}

impl Pipe {
    pub fn run(self) -> Result<Outcome> {
        let input = Input::new()?;
        let outlet = Outlet::new(Output::new()?, self.format, None);
        let confirmer = Confirmer { durability: self.flags.durability(), id_output: None };
        let consumers = Consumers::after_open(&self.target, &self.flags)?;
        let consumer = consumers.choose(self.consumer.as_deref())?;
        let opener = Opener::creating(&self.target, &self.flags)?.flushed().acking(&consumers);

        let signals = Signals::catch()?;
        let Some(opened) = flow::open(opener, &signals)? else { return Ok(Outcome::Success) };
        let consumer = opened.queue.consumer(&consumer)?;
        let mut intake = Intake::new(input, self.format, &self.flags, &self.target, &opened);
        intake.draining = opened.fails_instead_of_blocking.then(|| consumer.clone());
        flow::pipe(&opened.queue, &consumer, (intake, confirmer), outlet, &signals).map_err(
            |failure| {
                let left = human::count(consumer.depth(), "message");
                failure.note(format!("the queue holds {left} for the next run"))
            },
        )?;
        super::get::warn_of_scheduled(&consumer, !signals.are_received());
        Ok(Outcome::Success)
    }
}
