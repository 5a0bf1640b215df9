//! `diskq import-go`.

use std::io::ErrorKind;
use std::path::PathBuf;

use diskq::Error;
use diskq::go::{self, Imported, Source};

use super::Outcome;
use crate::failure::{Failure, Result};
use crate::options::QueueFlags;
use crate::stderr::{self, Unit};
use crate::streams::Output;
use crate::target::{self, Target};
use crate::text::human;

const EXAMPLES: &str = "\
Stop the Go service first. Its files are left as they are. An import that is interrupted, or run
again, ends with each message once.

Examples:
  diskq import-go /var/lib/nsqd orders spool
  diskq import-go /var/lib/nsqd orders:billing spool --max-message-bytes 64MiB";

/// Copy the backlog of a go-diskqueue queue into a queue of the same name
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct ImportGo {
    /// The directory that holds the Go queue's files
    go_dir: PathBuf,
    /// The queue's name: what comes before ".diskqueue." in its files' names
    name: String,
    /// The directory to import into
    dir: PathBuf,
    /// Forget earlier imports of this name, and add all that the Go queue holds now
    #[arg(long)]
    afresh: bool,
    #[command(flatten)]
    flags: QueueFlags,
}

impl ImportGo {
    pub fn run(self) -> Result<Outcome> {
        let mut output = Output::new()?;
        // The source first, so that a mistyped name creates nothing.
        let source = Source::open(&self.go_dir, &self.name).map_err(|error| self.explain(error))?;
        let target = Target { dir: self.dir, name: self.name };
        let queue = target.open_or_create(&self.flags.options_without_getters())?;
        if self.afresh {
            queue.forget_source(source.source_name())?;
        }
        let progress = stderr::progress("importing", Unit::Bytes);
        let imported = source.import(&queue, stderr::updater(&progress)).map_err(|error| {
            let note = match &error {
                Error::Io { source, .. } if source.kind() == ErrorKind::InvalidData => {
                    "--afresh does that; messages that were imported before may then come twice"
                }
                _ => "mend the cause and run it again: it goes on where it stopped",
            };
            Failure::from(error).note(note)
        })?;
        drop(progress);
        queue.close()?;
        report(&target.name, &imported).iter().try_for_each(|line| output.line(line))?;
        Ok(Outcome::Success)
    }

    fn explain(&self, error: Error) -> Failure {
        let note = match (&error, go::queues(&self.go_dir)) {
            (Error::Locked { .. }, _) => "stop nsqd first".to_owned(),
            (_, Ok(names)) if names.is_empty() => "that directory holds no Go queues".to_owned(),
            (_, Ok(names)) if !names.contains(&self.name) => {
                format!("Go {}", target::listing(&self.go_dir, &names))
            }
            _ => return error.into(),
        };
        Failure::from(error).note(note)
    }
}

/// The library has logged each stretch and file that it left out.
fn report(name: &str, imported: &Imported) -> Vec<String> {
    let (messages, size) =
        (human::count(imported.messages, "message"), human::size(imported.bytes));
    let damaged = imported.passed_over.iter().filter(|stretch| stretch.reason.is_damage()).count();
    let details = [
        (imported.salvaged, "message", "salvaged from past the recorded write position"),
        (imported.already_imported, "message", "imported before, and not again"),
        (damaged as u64, "place", "with damage, where messages are lost"),
        (imported.bad_files.len() as u64, ".bad file", "left out"),
    ];
    let details = details.into_iter().filter(|&(number, ..)| number > 0);
    let details = details.map(|(n, noun, what)| format!("  {} {what}", human::count(n, noun)));
    [format!("{name}: imported {messages}, {size}")].into_iter().chain(details).collect()
}
