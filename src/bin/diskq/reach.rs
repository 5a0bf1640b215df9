//! Reaches the queue that a command names: through the socket of the process that has it open, or else
//! by opening it.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use diskq::control::Client;
use diskq::{Error, Queue, inspect};

use crate::failure::{Failure, Result};
use crate::flags::Limits;
use crate::opener::{Opened, Opener};

/// While it waits for the lock, it looks this often whether the lock's holder has begun to serve.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Reached {
    pub client: Client,
    /// The queue, if this process has opened it.
    pub own: Option<Queue>,
    /// Those in force.
    pub limits: Limits,
    /// See [`Opened`].
    pub fails_instead_of_blocking: bool,
}

impl From<Opened> for Reached {
    fn from(Opened { queue, limits, fails_instead_of_blocking }: Opened) -> Self {
        Self { client: Client::from(&queue), own: Some(queue), limits, fails_instead_of_blocking }
    }
}

impl Reached {
    /// Closes the queue if this process has opened it.
    pub fn close(&self) -> Result<()> {
        Ok(self.own.as_ref().map_or(Ok(()), Queue::close)?)
    }
}

impl Opener {
    pub fn reach(&self) -> Result<Reached> {
        let (start, mut slice) = (Instant::now(), Duration::ZERO);
        loop {
            let locked = match self.try_open(slice) {
                Err(error @ Error::Locked { .. }) => error,
                opened => return Ok(self.explain(opened)?.into()),
            };
            match Client::connect(&self.target.dir, &self.target.name) {
                Err(error) if is_unserved(&error) => {}
                client => return self.accept(client?),
            }
            slice = self.wait.time().saturating_sub(start.elapsed()).min(LOOK_INTERVAL);
            if slice.is_zero() {
                let failure = self.wait.explain(locked);
                return Err(if cfg!(unix) { failure.note(HOW_TO_SERVE) } else { failure });
            }
        }
    }

    /// Refuses the flags that ask for something other than what the queue's owner has set.
    fn accept(&self, client: Client) -> Result<Reached> {
        let snapshot = self.target.snapshot(&inspect::Options::new())?;
        let limits = snapshot.limits.map(Limits::from).unwrap_or_default();
        let flag = self.limits.first_difference_from(limits);
        let flag = flag.or(self.compaction.first_difference_from(snapshot.limits));
        match flag.or(self.settings.first_difference_from(&snapshot, &client)) {
            None => Ok(Reached { client, own: None, limits, fails_instead_of_blocking: false }),
            Some(flag) => Err(Failure::new(format!(
                "{flag} would change a setting of the process that has the queue open"
            ))
            .note("leave the flag out to use that process's settings")),
        }
    }
}

const HOW_TO_SERVE: &str = "to let this command through, the owner calls diskq::control::serve, \
                            which needs the Cargo feature \"control\"";

/// An owner that is closing breaks the connection before its first answer.
fn is_unserved(error: &Error) -> bool {
    use ErrorKind::{
        BrokenPipe, ConnectionRefused, ConnectionReset, NotFound, UnexpectedEof, Unsupported,
    };
    let kinds =
        [NotFound, ConnectionRefused, ConnectionReset, UnexpectedEof, BrokenPipe, Unsupported];
    matches!(error, Error::Io { source, .. } if kinds.contains(&source.kind()))
}
