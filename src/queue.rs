//! The handle that users hold.

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Receiver;

use crate::adapters::{Batch, BatchLimits, Channels, channel_with_error};
use crate::close;
use crate::consumer::{Consumer, ConsumerCore};
use crate::delivery::Delivery;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::format::settings::DEFAULT_CONSUMER;
use crate::log::put::{self, Syncing};
use crate::message::Message;
use crate::options::Options;
use crate::stats::{Recovery, Stats};
use crate::sys::logger;

/// Keeps a queue open. Each `Queue` and `Consumer` holds it. Deliveries, channels and background
/// jobs do not.
pub(crate) struct Handle {
    pub engine: Arc<Engine>,
    pub channels: Channels,
    /// Whether the queue closes when this is dropped.
    is_owner: bool,
}

impl Drop for Handle {
    fn drop(&mut self) {
        let directory = &self.engine.log.directory;
        // After a fork, the files and the lock still belong to the parent.
        if self.is_owner
            && !directory.runtime().is_forked()
            && let Err(error) = close::close(&self.engine)
        {
            logger::error!("{directory}: closing it failed: {error}");
        }
    }
}

/// A persistent FIFO queue.
///
/// Clones share one queue, and any number of threads may put and get at once. Dropping the last
/// clone [closes](Self::close) the queue, and logs the error if that fails.
///
/// A queue belongs to the process that opened it. In a forked child, dropping it does nothing, and
/// puts, gets and acks fail with [`Io`](Error::Io). The child can open queues of its own.
///
/// The gets, `depth` and `stats` are those of the [consumer](Consumer) called `default`. If the
/// queue has only other consumers, the gets fail with [`InvalidOptions`](Error::InvalidOptions).
#[derive(Clone)]
pub struct Queue {
    handle: Arc<Handle>,
    default: Option<Consumer>,
}

impl Queue {
    pub(crate) fn new(engine: Arc<Engine>) -> Self {
        Self::with_handle(engine, true)
    }

    /// Returns a handle that does not keep the queue open.
    #[cfg(all(feature = "control", unix))]
    pub(crate) fn weak(&self) -> Self {
        Self::with_handle(self.engine().clone(), false)
    }

    fn with_handle(engine: Arc<Engine>, is_owner: bool) -> Self {
        let handle = Arc::new(Handle { engine, channels: <_>::default(), is_owner });
        Self { default: Consumer::new(&handle, DEFAULT_CONSUMER).ok(), handle }
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.handle.engine
    }

    #[inline]
    pub(crate) fn default_consumer(&self) -> Result<&Consumer> {
        self.default.as_ref().filter(|default| !default.core.is_removed()).ok_or_else(|| {
            let names = self.consumers();
            Error::invalid(format!(
                "the queue has no consumer {DEFAULT_CONSUMER:?}, so its own gets cannot be used; \
                 call Queue::consumer with one of {names:?}"
            ))
        })
    }

    #[inline]
    fn append(
        &self,
        source: Option<(&str, u64)>,
        messages: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Result<put::Ids> {
        let engine = self.engine();
        put::put(engine, source, messages, engine.log.config.put_timeout(), Syncing::ByOptions)
    }

    /// Opens the queue `name` in `dir` with the default [`Options`], and creates either if it does
    /// not exist. See [`Options::open`].
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// let queue = diskq::Queue::open(&dir, "events")?;
    ///
    /// let second_owner = diskq::Queue::open(&dir, "events");
    /// assert!(matches!(second_owner, Err(diskq::Error::Locked { .. })));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn open(dir: impl AsRef<Path>, name: &str) -> Result<Self> {
        Options::new().open(dir, name)
    }

    /// Appends a message, and returns its id.
    ///
    /// After `Ok`, the message has the queue's [`Durability`](crate::Durability). After `Err` it is
    /// never delivered, except that [`SyncFailed`](Error::SyncFailed) leaves the outcome unknown.
    /// At the cap, the put does what [`Options::when_full`] says.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = diskq::Queue::open(&dir, "events")?;
    /// let first = queue.put("text")?;
    /// let second = queue.put([0xFF, 0x00])?;
    /// assert!(first < second);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn put(&self, message: impl AsRef<[u8]>) -> Result<u64> {
        Ok(self.put_batch([message])?.start)
    }

    /// Appends messages with one write, and returns their ids. Either all of them are queued, or
    /// none.
    ///
    /// A batch holds at most 2²⁰ messages and 1 GiB, counting 4 bytes between messages. It is read
    /// back into memory whole, and corruption of any part loses all of it.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = diskq::Queue::open(&dir, "events")?;
    /// let ids = queue.put_batch(["a", "b", "c"])?;
    /// assert_eq!(ids.count(), 3);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn put_batch(&self, messages: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Range<u64>> {
        Ok(self.append(None, messages)?.unwrap_or_default())
    }

    /// Like [`put_batch`](Self::put_batch), for a producer that may repeat itself after a restart.
    ///
    /// `mark` is the producer's own position after these messages, such as a file offset. It is
    /// stored in the same write as the messages, and an empty batch advances it too.
    ///
    /// If `mark` is not above the last mark of `source`, nothing is queued, [`Stats::skipped_puts`]
    /// rises, and the result is `None`. The earlier put then has the same durability as after `Ok`.
    ///
    /// So put each source's marks in increasing order. If a put fails or is cancelled before it is
    /// written, the later puts of its source that are already waiting fail too. A producer that repeats
    /// itself must end its batches at the same marks as before. If its position can go back, as when a
    /// log file is truncated, follow the [recipe in the guide](crate#following-a-log-file).
    ///
    /// A source's name has 1 to 255 bytes, and a queue keeps at most 1,024 sources.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = diskq::Queue::open(&dir, "lines")?;
    /// assert!(queue.put_from("app.log", 12, ["first line"])?.is_some());
    /// assert!(queue.put_from("app.log", 12, ["first line"])?.is_none());
    /// assert_eq!((queue.depth(), queue.source_mark("app.log")), (1, Some(12)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn put_from(
        &self,
        source: &str,
        mark: u64,
        messages: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Result<Option<Range<u64>>> {
        self.append(Some((source, mark)), messages)
    }

    /// Returns the last mark that [`put_from`](Self::put_from) stored for `source`. That is where
    /// its producer should resume.
    pub fn source_mark(&self, source: &str) -> Option<u64> {
        self.engine().log.source_mark(source)
    }

    /// Forgets the mark of `source` durably, so that any mark is accepted again. The messages that
    /// it has put stay in the queue.
    pub fn forget_source(&self, source: &str) -> Result<()> {
        self.engine().forget_source(source)
    }

    /// Hands out the next message, and waits if there is none.
    ///
    /// Redeliveries come first, lowest id first. New messages follow in the order of their puts.
    /// After an I/O error nothing has been skipped, and the next call tries again.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = diskq::Queue::open(&dir, "events")?;
    /// queue.put("hello")?;
    /// let message = queue.get()?;
    /// assert_eq!(&message[..], b"hello");
    /// message.ack()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn get(&self) -> Result<Delivery> {
        self.default_consumer()?.get()
    }

    /// Like [`get`](Self::get), but returns `None` if no message is ready.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = diskq::Queue::open(&dir, "events")?;
    /// queue.put_batch(["a", "b"])?;
    /// while let Some(message) = queue.try_get()? {
    ///     message.ack()?;
    /// }
    /// assert_eq!(queue.depth(), 0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn try_get(&self) -> Result<Option<Delivery>> {
        self.get_timeout(Duration::ZERO)
    }

    /// Like [`get`](Self::get), but returns `None` if no message is ready within `timeout`.
    pub fn get_timeout(&self, timeout: Duration) -> Result<Option<Delivery>> {
        self.default_consumer()?.get_timeout(timeout)
    }

    /// Hands out messages until one of `limits` is reached. The batch is empty only if its
    /// [`timeout`](BatchLimits::timeout) has passed.
    ///
    /// After [`finish`](Self::finish), it does not linger for messages that cannot come. A message
    /// on its last try before it becomes a [dead letter](Consumer::dead_letters) is returned alone.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = diskq::Queue::open(&dir, "events")?;
    /// queue.put_batch(["a", "b", "c"])?;
    /// let limits = diskq::BatchLimits::new(500).bytes(1 << 20).linger(Duration::from_millis(20));
    /// let batch = queue.get_batch(limits)?;
    /// assert_eq!(batch.len(), 3);
    /// batch.ack()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn get_batch(&self, limits: BatchLimits) -> Result<Batch> {
        self.default_consumer()?.get_batch(limits)
    }

    /// Returns a copy of the message that [`try_get`](Self::try_get) would hand out. This does not
    /// count as an attempt.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = diskq::Queue::open(&dir, "events")?;
    /// let id = queue.put("hello")?;
    /// assert_eq!(queue.peek()?.map(|message| message.id()), Some(id));
    /// assert_eq!(queue.get()?.attempts(), 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn peek(&self) -> Result<Option<Message>> {
        self.default_consumer()?.peek()
    }

    /// Returns the messages as a channel, for use with [`select!`](crossbeam_channel::select).
    /// Receiving a message does not ack it.
    ///
    /// Every call returns the same channel. It has no buffer, so a message is handed out only when
    /// it is received. The first call starts a thread to feed it, and it disconnects when
    /// [`get`](Self::get) would return [`Closed`](Error::Closed). [`Consumer::read_chan_buffered`]
    /// is much faster.
    ///
    /// ```
    /// use diskq::crossbeam_channel::{after, select};
    ///
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = diskq::Queue::open(&dir, "events")?;
    /// queue.put("hello")?;
    /// select! {
    ///     recv(queue.read_chan()) -> message => message??.ack()?,
    ///     recv(after(std::time::Duration::from_secs(60))) -> _ => println!("a quiet minute"),
    /// }
    /// assert_eq!(queue.depth(), 0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn read_chan(&self) -> Receiver<Result<Delivery>> {
        self.default_consumer().map_or_else(channel_with_error, Consumer::read_chan)
    }

    /// Returns the consumer with this name. The error for an unknown name lists those that exist.
    pub fn consumer(&self, name: &str) -> Result<Consumer> {
        Consumer::new(&self.handle, name)
    }

    /// Returns the names of the queue's consumers, sorted.
    pub fn consumers(&self) -> Vec<String> {
        self.engine().consumer_names()
    }

    /// Removes a consumer durably, so that messages are no longer kept for it. Its gets fail with
    /// [`Closed`](Error::Closed) from then on. The last consumer cannot be removed.
    ///
    /// Take its name out of [`Options::consumers`] too, or the next open adds it again.
    pub fn remove_consumer(&self, name: &str) -> Result<()> {
        self.engine().remove_consumer(name)
    }

    /// Returns the number of unacked messages, including those in flight. Without a consumer called
    /// `default`, it is the largest among the consumers.
    pub fn depth(&self) -> u64 {
        let depth = |consumer: &Arc<ConsumerCore>| consumer.view(|backlog| backlog.depth());
        self.described().iter().map(depth).max().unwrap_or(0)
    }

    /// Returns the queue's state and counters. It does no I/O, and also works after `close`.
    ///
    /// Without a consumer called `default`, each figure is the largest among the consumers, and
    /// [`oldest`](Stats::oldest) is the oldest.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = diskq::Queue::open(&dir, "events")?;
    /// queue.put("hello")?;
    /// let stats = queue.stats();
    /// let lag = stats.oldest.and_then(|time| time.elapsed().ok()).unwrap_or_default();
    /// println!("{} messages, {} bytes, {lag:?} behind", stats.depth, stats.disk_bytes);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn stats(&self) -> Stats {
        let each = self.described().into_iter().map(|consumer| self.engine().stats(&consumer));
        each.reduce(Stats::worst).unwrap_or_default()
    }

    /// The consumers that `depth` and `stats` describe.
    fn described(&self) -> Vec<Arc<ConsumerCore>> {
        match &self.default {
            Some(default) if !default.core.is_removed() => vec![default.core.clone()],
            _ => self.engine().consumers().to_vec(),
        }
    }

    /// Returns what `open` found: whether it rotated to a fresh segment, and what it salvaged.
    pub fn recovery(&self) -> Recovery {
        self.engine().recovery.clone()
    }

    /// Returns a random number that identifies this queue for as long as its files exist. Under one
    /// uid no two messages get the same id, unless the metadata and the newest segment are lost
    /// together.
    pub fn uid(&self) -> u128 {
        self.engine().log.uid
    }

    /// Waits until all earlier puts, acks, attempts and retry times are synced to the disk.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = diskq::Queue::open(&dir, "events")?;
    /// queue.put("must survive a power cut")?;
    /// queue.sync()?;
    /// assert_eq!(queue.stats().unsynced_bytes, 0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn sync(&self) -> Result<()> {
        self.engine().sync()
    }

    /// Removes every message durably, for all consumers, and returns how many were unacked. With
    /// several consumers, that is the largest of their depths.
    ///
    /// Messages that are in flight or kept by [`retain_acked`](Options::retain_acked) are removed
    /// too. The source marks stay. After an error, the messages may be gone or may come back.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = diskq::Queue::open(&dir, "events")?;
    /// queue.put_batch(["a", "b"])?;
    /// assert_eq!(queue.clear()?, 2);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn clear(&self) -> Result<u64> {
        self.engine().clear()
    }

    /// Begins a graceful drain. Puts fail with [`Closed`](Error::Closed) from now on, and a
    /// consumer's gets do so once it has acked every message. They wait for the retries that are due
    /// within a minute of this call, and for no other [scheduled](Stats::scheduled) message. Nor do
    /// they wait for unread messages that those [hold up](Stats::stalled). The effect lasts until the
    /// queue is opened again.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = diskq::Queue::open(&dir, "events")?;
    /// queue.put("the last one")?;
    /// queue.finish();
    /// queue.get()?.ack()?;
    /// assert!(matches!(queue.get(), Err(diskq::Error::Closed)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn finish(&self) {
        close::finish(self.engine());
    }

    /// Wakes all waiting calls, syncs, and releases the lock. The lock is released even after an
    /// error. Calling it again does nothing, and returns the same result.
    ///
    /// From then on, acks and calls on any clone fail with [`Closed`](Error::Closed). Messages that
    /// were in flight come back at the next open.
    pub fn close(&self) -> Result<()> {
        close::close(self.engine())
    }

    /// Closes the queue and removes its files. Other files in the directory are left alone. After
    /// `close` it fails with [`Closed`](Error::Closed), because the files may have a new owner.
    pub fn delete(self) -> Result<()> {
        close::delete(self.engine())
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let directory = &self.engine().log.directory;
        let mut debug = f.debug_struct("Queue");
        debug.field("dir", &directory.path()).field("name", &directory.queue());
        debug.field("depth", &self.depth()).finish_non_exhaustive()
    }
}
