//! `diskq put`.

use indicatif::ProgressBar;

use super::Outcome;
use crate::failure::{Failure, Result};
use crate::flow::{self, End, Intake, Signals};
use crate::options::QueueFlags;
use crate::stderr::{self, Unit};
use crate::streams::{Input, Output};
use crate::target::Target;
use crate::text::framing::Format;
use crate::text::human;

const EXAMPLES: &str = "\
Examples:
  diskq put spool events < lines.txt
  echo 'resize 17.png' | diskq put spool jobs --durability synced --print-ids
  find . -name '*.png' -print0 | diskq put spool jobs --format nul
  diskq put spool logs --max-disk-bytes 50mb --when-full drop-oldest < app.log";

/// Queue standard input, a message a line
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Put {
    #[command(flatten)]
    target: Target,
    /// How messages are told apart
    #[arg(long, value_enum, default_value = "lines")]
    format: Format,
    /// Print each message's id once it is queued
    #[arg(long)]
    print_ids: bool,
    #[command(flatten)]
    flags: QueueFlags,
}

impl Put {
    pub fn run(self) -> Result<Outcome> {
        let input = Input::new()?;
        let progress = match input.is_terminal() || self.print_ids {
            true => ProgressBar::hidden(),
            false => stderr::progress("queued", Unit::Lines),
        };
        let mut intake = Intake::new(input, self.format, &self.flags);
        intake.id_output = self.print_ids.then(Output::new).transpose()?;
        intake.progress = progress.clone();

        let signals = Signals::catch()?;
        let queue = self.target.open_or_create(&self.flags.options_without_getters())?;
        let result = flow::put(&queue, intake, &signals);
        progress.finish_and_clear();
        match result? {
            (End::Done, _) => Ok(Outcome::Success),
            (_, lines) => {
                let lines = human::count(lines, "line");
                Err(Failure::new(format!("stopped by a signal, with {lines} queued")))
            }
        }
    }
}
