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
It asks for confirmation if standard input is a terminal. While a service puts, a dump and then a clear
lose what arrives between the two, so use redrive to set its backlog aside.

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
        // The lock is taken before the question, so that only a running owner can change the count.
        let queue = Opener::existing(&self.target, &self.flags)?.0.reach()?;
        let depth = queue.client.depths()?.into_iter().map(|(_, depth)| depth).max().unwrap_or(0);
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
        let removed = queue.client.clear()?;
        queue.close()?;
        output.line(&format!("{name}: removed {}", human::count(removed, "message")))?;
        Ok(Outcome::Success)
    }
}
