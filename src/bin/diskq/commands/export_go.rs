//! `diskq export-go`.

use std::path::PathBuf;

use diskq::go;

use super::Outcome;
use crate::failure::Result;
use crate::flags::{KeyFlags, WaitFlag};
use crate::stderr::{self, Unit};
use crate::streams::Output;
use crate::target::Target;
use crate::text::human;

const EXAMPLES: &str = "\
Stop the service first. The queue keeps its messages, and no Go queue is ever overwritten.
The export is not encrypted, even if the queue is.

Exit status: 0 for success, 1 if damage kept messages out of the export, 2 for an error.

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
    /// Export only what this consumer has not acked. Default: what any consumer has not acked
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    #[command(flatten)]
    wait: WaitFlag,
    #[command(flatten)]
    keys: KeyFlags,
}

impl ExportGo {
    pub fn run(self) -> Result<Outcome> {
        let mut output = Output::new()?;
        self.target.check_exists()?;
        let Target { dir, name } = &self.target;
        let options = self.keys.inspect_options(self.consumer.as_deref())?;
        let progress = stderr::progress("exporting", Unit::Messages);
        let exported = self.wait.retry(|| {
            go::export_with(&options, dir, name, &self.go_dir, stderr::updater(&progress))
        });
        drop(progress);
        let exported = exported.map_err(|error| self.wait.explain(error))?;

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
        Ok(if exported.damaged > 0 { Outcome::Damage } else { Outcome::Success })
    }
}
