//! `diskq clear`.

use super::Outcome;
use crate::failure::{Failure, Result};
use crate::stderr;
use crate::streams::{Input, Output};
use crate::target::Target;
use crate::text::human;

const EXAMPLES: &str = "\
Examples:
  diskq clear spool events
  diskq dump spool events --format hex > saved.hex && diskq clear spool events --yes";

/// Remove every message; asks first on a terminal
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Clear {
    #[command(flatten)]
    target: Target,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

impl Clear {
    pub fn run(self) -> Result<Outcome> {
        let (mut input, mut output) = (Input::new()?, Output::new()?);
        // Before the question, so that the number in it is the number that goes.
        let queue = self.target.open()?;
        let Target { dir, name } = &self.target;
        if input.is_terminal() && !self.yes && queue.depth() > 0 {
            let (messages, dir) = (human::count(queue.depth(), "message"), dir.display());
            stderr::prompt(&format!("Remove {messages} from {name} in {dir} for good? [y/N]"));
            // A terminal hands over a line at a time.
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
