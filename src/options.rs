//! How a queue is opened.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "compression")]
use crate::config::Compression;
use crate::config::{Config, Durability, WhenFull};
use crate::error::Result;
use crate::format::settings::MAX_CONSUMERS;
use crate::open;
use crate::queue::Queue;
use crate::sys::{Directory, Os, Storage};

/// The settings with which to open a queue.
///
/// The queue keeps only its [consumers](Self::consumers), [`retain_acked`](Self::retain_acked) and
/// the fingerprint of its key, and [records its limits](crate::inspect::Limits) for the tool. Any other
/// option can differ from one open to the next: sizes and
/// durability apply to new puts, and the cap and the age limit apply to the backlog too. A value
/// outside its limits makes [`open`](Self::open) fail with
/// [`InvalidOptions`](crate::Error::InvalidOptions).
///
/// ```
/// use diskq::{Options, WhenFull};
///
/// # let dir = tempfile::tempdir()?;
/// let queue = Options::new()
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
    /// Returns the default options. Each method states its default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the size at which a new segment is started. Default: 64 MiB. Minimum: 1 KiB.
    ///
    /// Disk space is freed one segment at a time. A message or batch that is larger gets a segment
    /// of its own. A segment is at most an eighth of the room that a cap or a floor leaves.
    pub fn segment_bytes(mut self, bytes: u64) -> Self {
        self.config.segment_bytes = bytes;
        self
    }

    /// Sets the shortest message that a put accepts. Default: 0. Maximum: `max_message_bytes`.
    pub fn min_message_bytes(mut self, bytes: usize) -> Self {
        self.config.min_message_bytes = bytes;
        self
    }

    /// Sets the longest message that a put accepts. Default: 16 MiB. Maximum: 1 GiB.
    pub fn max_message_bytes(mut self, bytes: usize) -> Self {
        self.config.max_message_bytes = bytes;
        self
    }

    /// Sets what a message survives once its put has returned. Default: [`Durability::Synced`].
    pub fn durability(mut self, durability: Durability) -> Self {
        self.config.durability = durability;
        self
    }

    /// Sets how often puts are synced and acks are recorded. Default: 1 s. It must be above zero.
    ///
    /// It limits the puts that a power cut can lose under `Flushed`, and the acks that any crash
    /// can forget.
    pub fn sync_interval(mut self, interval: Duration) -> Self {
        self.config.sync_interval = interval;
        self
    }

    /// Makes a put wait for an fsync when it brings the unsynced messages to this number.
    /// Default: off. Minimum: 1.
    pub fn sync_every(mut self, messages: u64) -> Self {
        self.config.sync_every = Some(messages);
        self
    }

    /// Sets how many messages each consumer may have handed out and not acked. Default: 16,384.
    /// Minimum: 1.
    ///
    /// Messages that were nacked count too. At the limit, gets only redeliver those, and
    /// [`Stats::stalled`](crate::Stats::stalled) is set.
    pub fn max_in_flight(mut self, messages: usize) -> Self {
        self.config.max_in_flight = messages;
        self
    }

    /// Sets how many messages of each consumer may wait for a retry, or for the dead-letter queue,
    /// without counting against [`max_in_flight`](Self::max_in_flight). Default: 131,072. Any number
    /// is allowed.
    ///
    /// Each takes about 160 bytes of memory and 40 bytes of the metadata file. If the cap or the disk
    /// has no room for another, gets only redeliver until an ack frees some.
    pub fn max_scheduled(mut self, messages: usize) -> Self {
        self.config.max_scheduled = messages;
        self
    }

    /// Sets a cap on the total size of the queue's files. Default: no cap. Minimum: 16 KiB.
    ///
    /// The metadata takes 8 KiB of it. Puts leave up to a sixth of the cap free, for the metadata to
    /// grow into and for [compaction](Self::compaction).
    ///
    /// Only a backlog that was stored under a larger cap can take more. Its files are compacted, or
    /// rewritten without their oldest messages, and that needs room for one copy beyond the cap.
    pub fn max_disk_bytes(mut self, bytes: u64) -> Self {
        self.config.max_disk_bytes = Some(bytes);
        self
    }

    /// Sets a floor on the available space of the queue's file system. Default: zero, which is no floor.
    /// It must be below the size of the file system.
    ///
    /// Puts keep that much space free, to within 1 MiB, or about 2 MiB on btrfs, whoever else uses the
    /// disk. At the floor they do what [`when_full`](Self::when_full) says, and one that waits goes on
    /// within two seconds of another program freeing space. Checkpoints and compaction may go below it.
    /// A file system that reports no size has no floor, and quotas that it does not report are not seen.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// let queue = diskq::Options::new().min_free_bytes(1 << 20).open(&dir, "logs")?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn min_free_bytes(mut self, bytes: u64) -> Self {
        self.config.min_free_bytes = bytes;
        self
    }

    /// Sets what a put does at the cap or the floor. Default: [`WhenFull::Block`].
    pub fn when_full(mut self, when_full: WhenFull) -> Self {
        self.config.when_full = when_full;
        self
    }

    /// Sets the age at which a message is removed even though it is unacked. Default: no limit. It
    /// must be above zero.
    ///
    /// An expired message is never handed out. It leaves the depth within a second, even if it is in
    /// flight, and its segment is removed once it and all earlier ones have expired.
    ///
    /// Age follows the wall clock. If a message's time is before 2020 or in the future, the clock
    /// was wrong, and its age is counted from when the open queue first saw it.
    pub fn max_age(mut self, age: Duration) -> Self {
        self.config.max_age = Some(age);
        self
    }

    /// Sets how long a block must fail to read before its messages count as corrupted and are
    /// skipped. Default: 10 s. `Duration::MAX` never skips.
    ///
    /// Until then gets return the read error, and `open` waits. Nothing is skipped unless a write
    /// and an fsync show that the rest of the disk works.
    pub fn skip_unreadable_after(mut self, time: Duration) -> Self {
        self.config.skip_unreadable_after = time;
        self
    }

    /// Sets the Unix permissions of new files, whatever the umask is. Default: those of the queue's
    /// existing files, or else `0o600`. It must include `0o600`, and be at most `0o777`.
    ///
    /// New files also get the owner of the existing ones, if this user may give files away. It has no
    /// effect on Windows.
    pub fn file_mode(mut self, mode: u32) -> Self {
        self.config.file_mode = Some(mode);
        self
    }

    /// Names the queue's [consumers](crate::Consumer), each of which gets every message. Default:
    /// the stored names, or else one consumer called `default`. There can be 1 to 32 names, each of
    /// 1 to 64 bytes and without control characters.
    ///
    /// A new consumer starts with every message that some consumer has not acked. If the queue has
    /// only `default` and these names leave it out, they take over its backlog and replace it. Any
    /// other stored consumer that is left out keeps its messages until
    /// [`remove_consumer`](Queue::remove_consumer), and `open` logs a warning.
    pub fn consumers(mut self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        // One more than the limit is enough for `open` to refuse them.
        let names = names.into_iter().take(MAX_CONSUMERS + 1).map(|name| name.as_ref().to_owned());
        self.config.consumers.insert(names.collect()).sort();
        self
    }

    /// Keeps acked messages for this long after their put, so that a consumer can
    /// [`seek`](crate::Consumer::seek) back to them. Default: the stored value, or else zero, which
    /// turns it off. Any duration is allowed.
    ///
    /// They are removed earlier when a put needs their space, and by `clear` and `max_age`.
    pub fn retain_acked(mut self, time: Duration) -> Self {
        self.config.retain_acked = Some(time);
        self
    }

    /// Turns compaction on or off. Default: on. With compression it is always on.
    ///
    /// Compaction rewrites a segment in the background once acked messages take up at least half of
    /// it, so that a few stuck messages do not keep many segments on the disk. At the cap it is
    /// tried before a put waits, drops or fails, so a cap holds about an eighth less with it. Corruption
    /// of a compacted segment can cost 4 KiB of messages at a time.
    pub fn compaction(mut self, is_on: bool) -> Self {
        self.config.compaction = is_on;
        self
    }

    /// Sets how a backlog is compressed. Default: [`Compression::None`].
    ///
    /// Full segments that some consumer has not yet reached are compressed in the background, so
    /// puts do no extra work. Acked segments that `retain_acked` keeps are left as they are.
    /// Any compression turns [compaction](Self::compaction) on.
    ///
    /// It needs the Cargo feature `compression`.
    #[cfg(feature = "compression")]
    pub fn compression(mut self, compression: Compression) -> Self {
        self.config.compresses = compression != Compression::None;
        self
    }

    /// Encrypts all new payloads with this key, which must be 32 random bytes. Default: the queue's
    /// stored key, or else no encryption.
    ///
    /// From then on `open` fails with [`Error::Key`](crate::Error::Key) unless it is given the key,
    /// here or as a [`decryption_key`](Self::decryption_key).
    ///
    /// It needs the Cargo feature `encryption`.
    #[cfg(feature = "encryption")]
    pub fn encryption_key(mut self, key: [u8; 32]) -> Self {
        self.config.encryption_key = Some(self.config.keys.add(key));
        self
    }

    /// Adds an earlier key, with which stored messages can be read. Default: none. It can be called
    /// any number of times.
    ///
    /// Without an [`encryption_key`](Self::encryption_key), an encrypted queue stays encrypted with
    /// its stored key, which must be among those given.
    ///
    /// It needs the Cargo feature `encryption`.
    #[cfg(feature = "encryption")]
    pub fn decryption_key(mut self, key: [u8; 32]) -> Self {
        self.config.keys.add(key);
        self
    }

    /// Decides which key new messages are encrypted with. Default: the
    /// [`encryption_key`](Self::encryption_key), or else the queue's stored key.
    ///
    /// With `true` it is always the stored key, or none if the queue has none, whichever keys are
    /// given. That is for tools that work on another program's queue. With `false` it is always the
    /// `encryption_key`, so without one the queue stops encrypting.
    ///
    /// It needs the Cargo feature `encryption`.
    #[cfg(feature = "encryption")]
    pub fn keep_encryption(mut self, is_on: bool) -> Self {
        self.config.keeps_encryption = Some(is_on);
        self
    }

    /// Makes puts copy their bytes into a memory map instead of calling `write`. Default: off.
    ///
    /// **If the disk fails or turns read-only, or another program truncates the active segment, a
    /// put kills the process with SIGBUS** instead of returning an error. So can a full disk on
    /// XFS, after a reflink copy of the active segment; otherwise a full disk is still an error. The
    /// files and the durability are the same as without it.
    ///
    /// If the file system shuts down, puts may also return `Ok` for up to 256 KiB before they fail with
    /// `SyncFailed`. Those puts are lost, like any unsynced ones in a power cut.
    ///
    /// It works on Linux with ext4, XFS or tmpfs. Elsewhere the queue logs one line and uses
    /// `write`; [`Stats::mapped_appends`](crate::Stats::mapped_appends) tells which.
    ///
    /// It needs the Cargo feature `mmap`.
    #[cfg(feature = "mmap")]
    pub fn mapped_appends(mut self, is_on: bool) -> Self {
        self.config.mapped_appends = is_on;
        self
    }

    /// Sets how long `open` waits for another owner to let go of the queue, before it fails with
    /// [`Locked`](crate::Error::Locked). Default: zero. Any duration is allowed.
    ///
    /// Several callers that wait get their turns in no particular order.
    pub fn lock_wait(mut self, time: Duration) -> Self {
        self.config.lock_wait = time;
        self
    }

    /// Sets whether `open` creates a queue that does not exist. Default: on.
    ///
    /// If it is off, `open` fails with [`Io`](crate::Error::Io), of the kind `NotFound`. That
    /// includes a queue that its owner deletes during the [`lock_wait`](Self::lock_wait).
    pub fn create(mut self, is_on: bool) -> Self {
        self.config.creates = is_on;
        self
    }

    /// Opens the queue `name` in `dir`, and creates either if it does not exist.
    ///
    /// Many queues can share a directory. A name has 1 to 200 bytes, and no `/`, `\` or NUL. On
    /// Windows it must also be a valid file name there. Recovery from a crash or from corruption is
    /// automatic, and [`Queue::recovery`] tells what was found.
    ///
    /// `dir` may be a symbolic link. A link in place of one of the queue's files is an error.
    ///
    /// All queues of a process share a timer thread and a pool of workers. The timer and one worker
    /// stay while any queue is open, and `open` fails with [`Io`](crate::Error::Io) if it cannot start
    /// them. A queue of an older release is [moved to the present format](crate#upgrading-and-rolling-back).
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
        open::open(directory, self.config.clone(), |_| Ok(None)).map(Queue::new)
    }
}

/// What the tool needs to work within another program's limits, and to leave them as they are
/// recorded. It is outside the compatibility promise.
#[cfg(feature = "cli")]
#[doc(hidden)]
impl Options {
    /// Takes the lock with these options, and then opens the queue with those that `revise` makes of
    /// the recorded limits. No other owner can change the limits in between.
    pub fn open_revised(
        &self,
        dir: &Path,
        name: &str,
        revise: impl FnOnce(Option<crate::inspect::Limits>) -> std::result::Result<Self, String>,
    ) -> Result<Queue> {
        let revise = |limits| Ok(Some(revise(limits).map_err(crate::Error::invalid)?.config));
        let directory = Directory::new(Arc::new(Os), dir, name)?;
        open::open(directory, self.config.clone(), revise).map(Queue::new)
    }

    /// Makes a put fail where `when_full` would have it wait. The recorded policy does not change.
    pub fn never_block(mut self, is_on: bool) -> Self {
        self.config.never_blocks = is_on;
        self
    }
}
