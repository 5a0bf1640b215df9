//! The queue that a command names, and hints for when it does not exist.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use diskq::inspect::{self, Snapshot};
use diskq::{Error, go};

use crate::failure::{Failure, Result};
use crate::text::human;

const MAX_NAMES_LISTED: usize = 50;
const MAX_NEIGHBOURS_SEARCHED: usize = 200;

#[derive(Clone, clap::Args)]
pub struct Target {
    /// The directory that holds the queue's files
    pub dir: PathBuf,
    /// The queue's name, which is the part of its file names before ".diskq."
    pub name: String,
}

impl Target {
    pub fn snapshot(&self, options: &inspect::Options) -> Result<Snapshot> {
        self.check_exists()?;
        Ok(options.snapshot(&self.dir, &self.name)?)
    }

    pub fn snapshot_if_present(&self) -> Result<Option<Snapshot>> {
        match inspect::snapshot(&self.dir, &self.name) {
            Err(error) if is_not_found(&error) => Ok(None),
            snapshot => Ok(Some(snapshot?)),
        }
    }

    pub fn check_exists(&self) -> Result<()> {
        let Self { dir, name } = self;
        let names = inspect::queues(dir).map_err(|error| explain_directory(error, dir))?;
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

pub fn is_not_found(error: &Error) -> bool {
    matches!(error, Error::Io { source, .. } if source.kind() == ErrorKind::NotFound)
}

/// Lists the Go queues in `dir`, if it has any.
pub fn go_hint(dir: &Path) -> Option<String> {
    let names = go::queues(dir).ok().filter(|names| !names.is_empty())?;
    Some(format!("Go {} (see `diskq import-go`)", listing(dir, &names)))
}

/// Warns about damage that makes a snapshot's depth and messages misleading.
pub fn warn_of_losses(name: &str, snapshot: &Snapshot) {
    if snapshot.is_metadata_lost() {
        log::warn!("{name}: the metadata is lost, so acked messages may count as unacked");
    }
    if snapshot.missing() > 0 {
        let messages = human::count(snapshot.missing(), "message");
        log::warn!("{name}: missing segments held {messages}; `diskq verify` names them");
    }
}

/// Explains an error from listing `dir`. If it does not exist, the queues near it are listed.
pub fn explain_directory(error: Error, dir: &Path) -> Failure {
    match error {
        Error::Io { source, .. }
            if matches!(source.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
        {
            let failure = Failure::new(format!("there is no directory {}", dir.display()));
            let parent = dir.ancestors().skip(1).find(|parent| parent.is_dir());
            with_queues_near(failure, parent.unwrap_or(Path::new(".")))
        }
        error => error.into(),
    }
}

/// Lists the queues in `dir` and one level below it. This is only a hint, so errors are ignored.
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
