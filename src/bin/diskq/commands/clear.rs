//! `diskq clear`.

use super::Outcome;
use crate::failure::{Failure, Result};
use crate::flags::OpenFlags;
use crate::opener::Opener;
use crate::stderr;
use crate::streams::{Input, Output};
use crate::target::Target;
use crate::text::human;

const EXAMPLES: &str = "\
It asks for confirmation if standard input is a terminal.

Examples:
  diskq clear spool events
  diskq dump spool events --format hex > saved.hex && diskq clear spool events --yes";

/// Remove every message, for all consumers
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Clear {
    #[command(flatten)]
    target: Target,
    /// Do not ask for confirmation. Default: ask on a terminal
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    flags: OpenFlags,
}

impl Clear {
    pub fn run(self) -> Result<Outcome> {
        let (mut input, mut output) = (Input::new()?, Output::new()?);
        // The lock is taken before the question, so that the count cannot change meanwhile.
        let queue = Opener::existing(&self.target, &self.flags)?.0.open()?.queue;
        let consumers = queue.consumers().into_iter().flat_map(|name| queue.consumer(&name));
        let depth = consumers.map(|consumer| consumer.depth()).max().unwrap_or(0);
        let Target { dir, name } = &self.target;
        if input.is_terminal() && !self.yes && depth > 0 {
            let (messages, dir) = (human::count(depth, "message"), dir.display());
            stderr::prompt(&format!("Remove {messages} from {name} in {dir} for good? [y/N]"));
            // A read from a terminal returns one line.
            let answer = input.read(&mut [0; 4096])?.trim_ascii().to_ascii_lowercase();
            if answer != b"y" && answer != b"yes" {
                queue.close()?;
                return Err(Failure::new("not confirmed, so nothing is removed"));
            }
        }
        let removed = queue.clear()?;
        queue.close()?;
        output.line(&format!("{name}: removed {}", human::count(removed, "message")))?;
        Ok(Outcome::Success)
    }
}
