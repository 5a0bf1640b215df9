//! The queue that a command names, and help when it is not there or is locked.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use diskq::inspect::{self, Snapshot};
use diskq::{Error, Options, Queue, go};

use crate::failure::{Failure, Result};
use crate::text::human;

/// The note for a Go directory that is locked.
pub const GO_DIR_IN_USE: &str =
    "nsqd, or another import or export, is using that directory; stop it or let it finish";

const MAX_NAMES_LISTED: usize = 50;
const MAX_NEIGHBOURS_SEARCHED: usize = 200;

#[derive(clap::Args)]
pub struct Target {
    /// The directory that holds the queue's files
    pub dir: PathBuf,
    /// The queue's name: what comes before ".diskq." in its files' names
    pub name: String,
}

impl Target {
    pub fn open_or_create(&self, options: &Options) -> Result<Queue> {
        options.open(&self.dir, &self.name).map_err(explain_lock)
    }

    pub fn open(&self) -> Result<Queue> {
        self.check_exists()?;
        self.open_or_create(&Options::new())
    }

    pub fn snapshot(&self) -> Result<Snapshot> {
        self.check_exists()?;
        Ok(inspect::snapshot(&self.dir, &self.name)?)
    }

    pub fn check_exists(&self) -> Result<()> {
        let Self { dir, name } = self;
        let names = queues_in(dir)?;
        if names.contains(name) {
            return Ok(());
        }
        let failure = Failure::new(format!("there is no queue {name:?} in {}", dir.display()));
        let failure = match names.is_empty() {
            true => with_queues_near(failure.note("that directory holds no queues"), dir),
            false => failure.note(listing(dir, &names)),
        };
        Err(go_hint(dir).into_iter().fold(failure, Failure::note))
    }
}

/// Lists the Go queues in `dir`, if it has any.
pub fn go_hint(dir: &Path) -> Option<String> {
    let names = go::queues(dir).ok().filter(|names| !names.is_empty())?;
    Some(format!("Go {} (see `diskq import-go`)", listing(dir, &names)))
}

/// Tells of the damage that makes a snapshot's depth and messages misleading.
pub fn warn_of_losses(name: &str, snapshot: &Snapshot) {
    if snapshot.is_metadata_lost() {
        log::warn!("{name}: the metadata is lost, so acked messages may count as unacked");
    }
    if snapshot.missing() > 0 {
        let messages = human::count(snapshot.missing(), "message");
        log::warn!("{name}: {messages} went with missing segments; `diskq verify` names them");
    }
}

pub fn explain_lock(error: Error) -> Failure {
    match error {
        Error::Locked { .. } => Failure::from(error)
            .note("stat, dump and verify still work; other commands need the owner to stop"),
        error => error.into(),
    }
}

/// The names of the queues in `dir`, which must exist.
pub fn queues_in(dir: &Path) -> Result<Vec<String>> {
    inspect::queues(dir).map_err(|error| match error {
        Error::Io { source, .. }
            if matches!(source.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
        {
            let failure = Failure::new(format!("there is no directory {}", dir.display()));
            let parent = dir.ancestors().skip(1).find(|parent| parent.is_dir());
            with_queues_near(failure, parent.unwrap_or(Path::new(".")))
        }
        error => error.into(),
    })
}

/// Lists the queues in `dir` and one level below it. It is only a hint, so what cannot be read is
/// left out.
fn with_queues_near(mut failure: Failure, dir: &Path) -> Failure {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let mut dirs: Vec<_> = below.map(|entry| entry.path()).take(MAX_NEIGHBOURS_SEARCHED).collect();
    dirs.push(dir.to_owned());
    dirs.sort();
    for dir in dirs {
        if let Some(names) = inspect::queues(&dir).ok().filter(|names| !names.is_empty()) {
            failure = failure.note(listing(&dir, &names));
        }
    }
    failure
}

pub fn listing(dir: &Path, names: &[String]) -> String {
    let (shown, rest) = names.split_at(names.len().min(MAX_NAMES_LISTED));
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    format!("queues in {}: {}{more}", dir.display(), shown.join(", "))
}
