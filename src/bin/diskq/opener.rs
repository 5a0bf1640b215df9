//! Opens the queue that a command names. Everything that can be checked first is checked first,
//! because an open may itself change the queue.

use std::io::ErrorKind;

use diskq::inspect::{self, Snapshot};
use diskq::{Durability, Error, Options, Queue};

use crate::failure::{Failure, Result};
use crate::flags::{OpenFlags, QueueFlags, WaitFlag};
use crate::target::Target;

pub const DEFAULT_CONSUMER: &str = "default";

pub struct Opener {
    target: Target,
    options: Options,
    wait: WaitFlag,
    may_create: bool,
}

impl Opener {
    /// For a command that puts, and so may create the queue.
    pub fn creating(target: &Target, options: Options, flags: &QueueFlags) -> Self {
        Self { target: target.clone(), options, wait: flags.open.wait, may_create: true }
    }

    /// Leaves the fsyncs of puts to the caller, whatever `--durability` says.
    pub fn flushed(self) -> Self {
        Self { options: self.options.durability(Durability::Flushed), ..self }
    }

    /// For a command that needs the queue to exist. Also returns the queue's consumers.
    pub fn existing(
        target: &Target,
        options: Options,
        flags: &OpenFlags,
    ) -> Result<(Self, Consumers)> {
        let snapshot = target.snapshot(&inspect::Options::new())?;
        // Storing another key could leave a queue that its service can no longer open.
        let options = flags.apply(options)?.keep_encryption(true).create(false);
        let opener = Self { target: target.clone(), options, wait: flags.wait, may_create: false };
        Ok((opener, Consumers::of(&snapshot)))
    }

    pub fn open(&self) -> Result<Queue> {
        let Target { dir, name } = &self.target;
        let opened = self.options.open(dir, name);
        if !self.may_create && opened.as_ref().is_err_and(is_not_found) {
            // The owner has deleted the queue while this waited for the lock.
            self.target.check_exists()?;
        }
        opened.map_err(|error| self.wait.explain(error))
    }
}

fn is_not_found(error: &Error) -> bool {
    matches!(error, Error::Io { source, .. } if source.kind() == ErrorKind::NotFound)
}

/// The names of a queue's consumers.
pub struct Consumers(Vec<String>);

impl Consumers {
    fn of(snapshot: &Snapshot) -> Self {
        Self(snapshot.consumers.iter().map(|consumer| consumer.name.clone()).collect())
    }

    /// The consumers that the queue will have once it is opened with `flags`.
    pub fn after_open(target: &Target, flags: &QueueFlags) -> Result<Self> {
        let Self(stored) = match inspect::snapshot(&target.dir, &target.name) {
            Ok(snapshot) => Self::of(&snapshot),
            Err(error) if is_not_found(&error) => Self(vec![DEFAULT_CONSUMER.to_owned()]),
            Err(error) => return Err(error.into()),
        };
        let mut names = match flags.consumers() {
            Some(given) if stored == [DEFAULT_CONSUMER] => given.to_vec(),
            given => [&stored, given.unwrap_or_default()].concat(),
        };
        names.sort();
        names.dedup();
        Ok(Self(names))
    }

    pub fn are_several(&self) -> bool {
        self.0.len() > 1
    }

    /// Returns `wanted` if it exists. Without it, returns the only consumer, or else `default`.
    pub fn choose(&self, wanted: Option<&str>) -> Result<String> {
        let name = match (wanted, &self.0[..]) {
            (Some(name), _) => name,
            (None, [only]) => only,
            (None, _) => DEFAULT_CONSUMER,
        };
        if self.0.iter().any(|stored| stored == name) {
            return Ok(name.to_owned());
        }
        let problem = match wanted {
            Some(name) => format!("the queue has no consumer {name:?}"),
            None => "name a consumer with --consumer".to_owned(),
        };
        Err(Failure::new(format!("{problem}; the queue's consumers are {:?}", self.0)))
    }
}
