//! What a snapshot covers, and which keys it has.

use std::path::Path;
use std::sync::Arc;

use super::Snapshot;
use crate::error::{Error, Result};
use crate::format::encryption::Keys;
use crate::recovery::ConsumerBacklog;
use crate::sys::{Directory, Os};

/// The settings of a [`Snapshot`], or of a [Go export](crate::go::export_with).
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// let queue = diskq::Options::new().consumers(["archive", "search"]).open(&dir, "logs")?;
/// queue.put("hello")?;
/// queue.consumer("search")?.get()?.ack()?;
/// queue.close()?;
///
/// let options = diskq::inspect::Options::new();
/// assert_eq!(options.snapshot(&dir, "logs")?.depth, 1);
/// assert_eq!(options.consumer("search").snapshot(&dir, "logs")?.depth, 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    consumer: Option<String>,
    pub(super) keys: Keys,
}

impl Options {
    /// Returns the default options. Each method states its default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Covers only the messages that this consumer has not acked. Default: those that any consumer
    /// has not acked.
    pub fn consumer(mut self, name: &str) -> Self {
        self.consumer = Some(name.to_owned());
        self
    }

    /// Adds a key with which encrypted messages can be read. Default: none. It can be called any
    /// number of times.
    ///
    /// It needs the Cargo feature `encryption`.
    #[cfg(feature = "encryption")]
    pub fn decryption_key(mut self, key: [u8; 32]) -> Self {
        self.keys.add(key);
        self
    }

    /// Takes a [`snapshot`](super::snapshot) with these options. An unknown consumer is
    /// [`InvalidOptions`](Error::InvalidOptions).
    pub fn snapshot(&self, dir: impl AsRef<Path>, name: &str) -> Result<Snapshot> {
        Snapshot::take(&Directory::new(Arc::new(Os), dir.as_ref(), name)?, self, None)
    }

    pub(super) fn backlog_of(&self, consumers: &[ConsumerBacklog]) -> Result<ConsumerBacklog> {
        let Some(name) = &self.consumer else { return Ok(ConsumerBacklog::union(consumers)) };
        consumers.iter().find(|consumer| consumer.name == *name).cloned().ok_or_else(|| {
            Error::unknown_consumer(
                name,
                &Vec::from_iter(consumers.iter().map(|it| it.name.clone())),
            )
        })
    }
}
