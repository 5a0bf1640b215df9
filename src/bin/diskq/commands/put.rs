//! `diskq put`.

use indicatif::ProgressBar;

use super::Outcome;
use crate::failure::{Failure, Result};
use crate::flags::QueueFlags;
use crate::flow::{self, End, Intake, Signals};
use crate::opener::Opener;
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
  diskq put spool logs --max-disk-bytes 50mb --when-full drop-oldest < app.log
  diskq put spool logs --consumers archive,search --retain-acked 1h --wait 30s < app.log
  diskq put spool logs --compression zstd --key-file spool.key < app.log";

/// Queue each line of standard input as a message
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Put {
    #[command(flatten)]
    target: Target,
    /// How messages are delimited. Default: lines
    #[arg(long, value_enum, default_value = "lines", hide_default_value = true)]
    format: Format,
    /// Print each message's id once it is queued. Default: off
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

        let opener =
            Opener::creating(&self.target, self.flags.options_without_blocking()?, &self.flags);
        let signals = Signals::catch()?;
        let result = match flow::open(opener, &signals)? {
            Some(queue) => flow::put(&queue, intake, &signals),
            None => Ok((End::Stopped, 0)),
        };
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
