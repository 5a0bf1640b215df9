//! `diskq export-go`.

use std::path::PathBuf;

use diskq::{Error, go};

use super::Outcome;
use crate::failure::{Failure, Result};
use crate::stderr::{self, Unit};
use crate::streams::Output;
use crate::target::{self, Target};
use crate::text::human;

const EXAMPLES: &str = "\
Stop the service first. The queue keeps its messages, and no Go queue is ever overwritten.

Examples:
  diskq export-go spool orders /var/lib/nsqd";

/// Copy the backlog into a new go-diskqueue queue of the same name
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct ExportGo {
    #[command(flatten)]
    target: Target,
    /// The directory to export into
    go_dir: PathBuf,
}

impl ExportGo {
    pub fn run(self) -> Result<Outcome> {
        let mut output = Output::new()?;
        self.target.check_exists()?;
        let Target { dir, name } = &self.target;
        let progress = stderr::progress("exporting", Unit::Messages);
        let exported = go::export(dir, name, &self.go_dir, stderr::updater(&progress));
        drop(progress);
        let exported = exported.map_err(|error| match &error {
            Error::Locked { path, .. } if path.is_dir() => {
                Failure::from(error).note(target::GO_DIR_IN_USE)
            }
            _ => target::explain_lock(error),
        })?;

        let (messages, size) = (exported.messages, human::size(exported.bytes));
        output.line(&format!("{name}: exported {}, {size}", human::count(messages, "message")))?;
        if exported.damaged > 0 {
            output
                .line(&format!("  {} lost to damage", human::count(exported.damaged, "message")))?;
        }
        if let Some((min, max)) = exported.message_bytes.map(|bytes| bytes.into_inner()) {
            output.line(&format!(
                "  Go must open it with minMsgSize at most {min} and maxMsgSize at least {max}"
            ))?;
        }
        Ok(Outcome::Success)
    }
}
