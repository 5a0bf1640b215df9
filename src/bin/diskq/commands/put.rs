//! `diskq put`.

use std::sync::Arc;

use super::Outcome;
use crate::failure::{Failure, Result};
use crate::flags::QueueFlags;
use crate::flow::{self, Confirmer, End, Intake, Signals};
use crate::opener::Opener;
use crate::stderr::{self, Unit};
use crate::streams::{Input, Output};
use crate::target::Target;
use crate::text::framing::Format;
use crate::text::human;

const EXAMPLES: &str = "\
By default a line counts as queued once it is synced to the disk. Lines that arrive during an fsync
share the next one, so a large input stays fast.

Examples:
  diskq put spool events < lines.txt
  echo 'resize 17.png' | diskq put spool jobs --print-ids
  find . -name '*.png' -print0 | diskq put spool jobs --format nul
  diskq put spool logs --max-disk-bytes 50mb --when-full drop-oldest < app.log
  diskq put spool logs --min-free-bytes 2GiB --when-full reject < app.log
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
        let shows_progress = !input.is_terminal() && !self.print_ids;
        let id_output = if self.print_ids { Some(Output::new()?) } else { None };
        let confirmer = Confirmer { durability: self.flags.durability(), id_output };
        let opener = Opener::creating(&self.target, &self.flags)?.flushed();

        let signals = Signals::catch()?;
        let Some(opened) = flow::open(opener, &signals)? else { return Err(stopped(0)) };
        let intake = Intake::new(input, self.format, &self.flags, &self.target, &opened);
        let counts = intake.counts();
        if shows_progress {
            stderr::follow("queued", Unit::Lines, 0, Arc::clone(&counts.confirmed));
        }
        match flow::put(&opened.queue, intake, confirmer, &signals)? {
            End::Done => Ok(Outcome::Success),
            End::Stopped | End::Hangup => Err(stopped(counts.written())),
        }
    }
}

fn stopped(lines: u64) -> Failure {
    Failure::new(format!("stopped by a signal, with {} queued", human::count(lines, "line")))
}
