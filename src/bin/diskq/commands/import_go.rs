//! `diskq import-go`.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;

use diskq::Error;
use diskq::go::{self, Imported, Reason, Source};
use indicatif::HumanCount;

use super::Outcome;
use crate::failure::{Failure, Result};
use crate::flags::QueueFlags;
use crate::opener::Opener;
use crate::stderr::{self, Unit};
use crate::streams::Output;
use crate::target::{self, Target};
use crate::text::human;

const EXAMPLES: &str = "\
Stop the Go service first. Its files are not changed. It is safe to interrupt an import or to run
it again: each message is imported once.

Examples:
  diskq import-go /var/lib/nsqd orders spool
  diskq import-go /var/lib/nsqd orders:billing spool --max-message-bytes 64MiB";

/// Copy the backlog of a go-diskqueue queue into a queue of the same name
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct ImportGo {
    /// The directory that holds the Go queue's files
    go_dir: PathBuf,
    /// The queue's name, which is the part of its file names before ".diskqueue."
    name: String,
    /// The directory to import into
    dir: PathBuf,
    /// Import everything again if the Go queue has changed since an import. Default: refuse
    #[arg(long)]
    afresh: bool,
    #[command(flatten)]
    flags: QueueFlags,
}

impl ImportGo {
    pub fn run(self) -> Result<Outcome> {
        let mut output = Output::new()?;
        let target = Target { dir: self.dir.clone(), name: self.name.clone() };
        let opener = Opener::creating(&target, &self.flags)?;
        // The source is opened first, so that a mistyped name creates nothing.
        let source = self.flags.open.wait.retry(|| Source::open(&self.go_dir, &self.name));
        let source = source.map_err(|error| self.explain(error))?;
        let queue = opener.open()?.queue;
        let progress = stderr::progress("importing", Unit::Bytes);
        let import = || source.import(&queue, stderr::updater(&progress));
        let imported = match import() {
            // The mark is kept otherwise, so that repeating the command resumes the import.
            Err(error) if self.afresh && has_changed(&error) => {
                queue.forget_source(source.source_name()).and_then(|()| import())
            }
            imported => imported,
        };
        let imported = imported.map_err(|error| {
            let note = match has_changed(&error) {
                true => {
                    "--afresh does that; messages that were imported before may then come twice"
                }
                false => "fix the cause and run it again; it resumes where it stopped",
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
            (Error::Locked { .. }, _) => return self.flags.open.wait.explain(error),
            (_, Ok(names)) if names.is_empty() => "that directory holds no Go queues".to_owned(),
            (_, Ok(names)) if !names.contains(&self.name) => {
                format!("Go {}", target::listing(&self.go_dir, &names))
            }
            _ => return error.into(),
        };
        Failure::from(error).note(note)
    }
}

/// Whether an import was refused because the Go queue is not the one that was imported before.
fn has_changed(error: &Error) -> bool {
    matches!(error, Error::Io { operation: "import", source, .. } if source.kind() == ErrorKind::InvalidData)
}

/// Returns the summary. The library has already logged each byte range and file that it skipped.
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
    let mut lines = vec![format!("{name}: imported {messages}, {size}")];
    lines.extend(details.chain(bytes_passed_over(imported)));
    if imported.read_position_ignored {
        lines.push("  no read position fits the files, so consumed messages may come again".into());
    }
    let found = imported.messages + imported.already_imported;
    if let Some(depth) = imported.recorded_depth.filter(|&depth| depth > found) {
        lines.push(format!(
            "  Go recorded {}, and {} came; a crash can leave that record too high",
            human::count(depth, "message"),
            HumanCount(found),
        ));
    }
    lines
}

/// Returns one line for each reason why bytes were skipped.
fn bytes_passed_over(imported: &Imported) -> impl Iterator<Item = String> {
    let mut totals = BTreeMap::<_, u64>::new();
    for stretch in imported.passed_over.iter().filter(|stretch| stretch.bytes > 0) {
        let why = match stretch.reason {
            Reason::Torn => "in a torn record",
            Reason::Zeros => "as zeros at the end of a file",
            Reason::Wiped => "in files that are all zeros",
            Reason::ImpossibleLength => "from an impossible length on",
            Reason::Missing => "as cut off",
            _ => "for other reasons",
        };
        let total = totals.entry(why).or_default();
        *total = total.saturating_add(stretch.bytes);
    }
    totals
        .into_iter()
        .map(|(why, bytes)| format!("  {} passed over {why}", human::count(bytes, "byte")))
}
