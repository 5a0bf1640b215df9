//! How a queue is opened.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::config::{Config, Durability, WhenFull};
use crate::engine::Engine;
use crate::error::Result;
use crate::queue::Queue;
use crate::storage::{Directory, Os, Storage};

/// The settings with which to open a queue.
///
/// None of them is stored. Sizes and syncs govern new writes only, so a backlog opens and drains
/// under any others; the cap and the age limit apply to the backlog too. A value outside its
/// limits makes [`open`](Self::open) fail with [`InvalidOptions`](crate::Error::InvalidOptions).
///
/// ```
/// use diskq::{Durability, Options, WhenFull};
///
/// # let dir = tempfile::tempdir()?;
/// let queue = Options::new()
///     .durability(Durability::Synced)
///     .max_disk_bytes(500 << 20)
///     .when_full(WhenFull::Reject)
///     .open(&dir, "webhooks")?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    config: Config,
}

impl Options {
    /// The defaults, which each method states.
    pub fn new() -> Self {
        Self::default()
    }

    /// The length at which writes move on to a new segment: 64 MiB, and at least 1 KiB.
    ///
    /// Space comes back a segment at a time. A message or batch that is longer gets a segment of
    /// its own. Under a cap, segments are at most an eighth of it.
    pub fn segment_bytes(mut self, bytes: u64) -> Self {
        self.config.segment_bytes = bytes;
        self
    }

    /// The shortest message that a put accepts: 0.
    pub fn min_message_bytes(mut self, bytes: usize) -> Self {
        self.config.min_message_bytes = bytes;
        self
    }

    /// The longest message that a put accepts: 16 MiB, and at most 1 GiB.
    pub fn max_message_bytes(mut self, bytes: usize) -> Self {
        self.config.max_message_bytes = bytes;
        self
    }

    /// What a put has survived by the time it returns: [`Durability::Flushed`].
    pub fn durability(mut self, durability: Durability) -> Self {
        self.config.durability = durability;
        self
    }

    /// How often a timer syncs the puts and records the acks: 1 s, and above zero.
    ///
    /// It bounds what a power cut takes under `Flushed`, and the acks that any crash forgets.
    pub fn sync_interval(mut self, interval: Duration) -> Self {
        self.config.sync_interval = interval;
        self
    }

    /// Makes a put wait for a sync when it brings the unsynced messages to this many: off, and
    /// above zero.
    pub fn sync_every(mut self, messages: u64) -> Self {
        self.config.sync_every = Some(messages);
        self
    }

    /// How many messages may have been handed out and not yet acked: 16,384, and above zero.
    ///
    /// Nacked and retrying messages count too, as in [`Stats::pending`](crate::Stats::pending). At
    /// the limit, gets only redeliver until an ack.
    pub fn max_in_flight(mut self, messages: usize) -> Self {
        self.config.max_in_flight = messages;
        self
    }

    /// A cap that the lengths of the queue's files together never grow past: off, and at least
    /// 16 KiB.
    ///
    /// The metadata takes 8 KiB of it. Room to record acks is kept free too: 12 bytes for each
    /// message up to [`max_in_flight`](Self::max_in_flight), and at most a third of the cap.
    pub fn max_disk_bytes(mut self, bytes: u64) -> Self {
        self.config.max_disk_bytes = Some(bytes);
        self
    }

    /// What a put does at the cap: [`WhenFull::Block`].
    pub fn when_full(mut self, when_full: WhenFull) -> Self {
        self.config.when_full = when_full;
        self
    }

    /// The age, by the wall clock, past which a message is removed undelivered: off, and above
    /// zero.
    ///
    /// It is checked on each message as it is handed out. A segment whose messages are all too old
    /// goes whole at the next put, get, checkpoint or open, with those in flight.
    pub fn max_age(mut self, age: Duration) -> Self {
        self.config.max_age = Some(age);
        self
    }

    /// Opens the queue `name` in `dir`, and creates either if need be.
    ///
    /// Many queues can share a directory. A name has 1 to 200 bytes, and no `/`, `\` or NUL. After
    /// a crash or damage there is nothing else to do; [`Queue::recovery`] tells what was found.
    pub fn open(&self, dir: impl AsRef<Path>, name: &str) -> Result<Queue> {
        self.open_on(Arc::new(Os), dir.as_ref(), name)
    }

    pub(crate) fn open_on(
        &self,
        storage: Arc<dyn Storage>,
        dir: &Path,
        name: &str,
    ) -> Result<Queue> {
        let directory = Directory::new(storage, dir, name)?;
        let on_listing = |names: &[String]| crate::go::warn_of_files(&directory, names);
        Engine::open(directory.clone(), self.config, on_listing).map(Queue::new)
    }
}
