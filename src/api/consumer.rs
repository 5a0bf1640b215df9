//! The handle of one named consumer.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Receiver;

use super::{Batch, BatchLimits, Delivery, Handle, Queue, channel};
use crate::calls::get::{self, Handed, Limits};
use crate::calls::seek::{self, Seek, Sought};
use crate::calls::{Parts, dead_letters};
use crate::consumer::{ConsumerCore, Older};
use crate::error::{Error, Result};
use crate::format::position::Id;
use crate::message::Message;
use crate::stats::Stats;
use crate::sync::{Caller, FOREVER, block_on};

/// One reader of a queue, from [`Queue::consumer`].
///
/// Each consumer gets every message, and has its own position, acks and retries. A message is
/// stored once, and stays until every consumer has acked it. Clones share one consumer and divide
/// its messages between them. Like a clone of the [`Queue`], a consumer keeps the queue open.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// let queue = diskq::Options::new().consumers(["archive", "search"]).open(&dir, "logs")?;
/// queue.put("disk is 91 % full")?;
///
/// let (archive, search) = (queue.consumer("archive")?, queue.consumer("search")?);
/// archive.get()?.ack()?;
/// assert_eq!((archive.depth(), search.depth()), (0, 1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Consumer {
    handle: Arc<Handle>,
    pub(super) core: Arc<ConsumerCore>,
}

impl Consumer {
    pub(super) fn new(handle: &Arc<Handle>, name: &str) -> Result<Self> {
        Ok(Self { core: handle.parts.consumers.get(name)?, handle: handle.clone() })
    }

    #[inline]
    pub(super) fn parts(&self) -> &Arc<Parts> {
        &self.handle.parts
    }

    fn hand_out(&self, limits: Limits, handed: &mut Handed) -> Result<()> {
        block_on(get::get(self.parts(), &self.core, limits, Caller::Thread, handed))
    }

    /// Returns the consumer's name.
    pub fn name(&self) -> &str {
        self.core.name()
    }

    /// Hands out this consumer's next message, and waits for one if need be. See [`Queue::get`].
    #[inline]
    pub fn get(&self) -> Result<Delivery> {
        self.get_timeout(FOREVER)?.ok_or(Error::Closed)
    }

    /// Like [`get`](Self::get), but returns `None` if no message is ready.
    pub fn try_get(&self) -> Result<Option<Delivery>> {
        self.get_timeout(Duration::ZERO)
    }

    /// Like [`get`](Self::get), but returns `None` if no message is ready within `timeout`.
    #[inline]
    pub fn get_timeout(&self, timeout: Duration) -> Result<Option<Delivery>> {
        let mut handed = Handed::default();
        self.hand_out(Limits::one(timeout), &mut handed)?;
        Ok(Delivery::only(&self.core, &mut handed))
    }

    /// Hands out messages until one of `limits` is reached. See [`Queue::get_batch`].
    pub fn get_batch(&self, limits: BatchLimits) -> Result<Batch> {
        let mut handed = Handed::default();
        self.hand_out(limits.checked()?, &mut handed)?;
        Ok(Batch::new(&self.core, handed))
    }

    /// Returns a copy of the message that [`try_get`](Self::try_get) would hand out.
    pub fn peek(&self) -> Result<Option<Message>> {
        block_on(get::peek(self.parts(), &self.core))
    }

    /// Returns this consumer's messages as a channel without a buffer. See [`Queue::read_chan`].
    pub fn read_chan(&self) -> Receiver<Result<Delivery>> {
        self.handle.channels.unbuffered(self.parts(), &self.core)
    }

    /// Returns a new channel that holds up to `capacity` messages, which makes it much faster than
    /// [`read_chan`](Self::read_chan). A capacity of zero returns that channel instead, and one
    /// above [`max_in_flight`](crate::Options::max_in_flight) or 65,536 is lowered to that.
    ///
    /// The messages in the buffer are in flight, so other gets do not see them. Each call starts a
    /// thread, which ends when `get` would return [`Closed`](Error::Closed).
    ///
    /// Drain the channel before you drop it, unless the queue is about to close. The thread learns
    /// that the last receiver is gone only when it has another message to send. It then gives the
    /// buffered messages back, which does not count as a failure.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = diskq::Queue::open(&dir, "events")?;
    /// queue.put_batch(["a", "b"])?;
    /// queue.finish();
    /// for message in queue.consumer("default")?.read_chan_buffered(256) {
    ///     message?.ack()?;
    /// }
    /// assert_eq!(queue.depth(), 0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn read_chan_buffered(&self, capacity: usize) -> Receiver<Result<Delivery>> {
        match capacity.min(self.parts().context.config.max_in_flight) {
            0 => self.read_chan(),
            capacity => channel::buffered(self.parts(), &self.core, capacity),
        }
    }

    /// Returns the number of messages that this consumer has not acked, including those in flight.
    pub fn depth(&self) -> u64 {
        self.core.view(|backlog| backlog.depth())
    }

    /// Returns this consumer's counters, together with those of the whole queue. It does no I/O.
    pub fn stats(&self) -> Stats {
        self.parts().stats(&self.core)
    }

    /// Replays messages: durably adds the stored messages from `to` on to the backlog, with their
    /// original ids and times. Acked messages are stored for as long as
    /// [`retain_acked`](crate::Options::retain_acked) says.
    ///
    /// It removes nothing. Older messages keep their state, and their deliveries can still be acked.
    /// The exception is [`Seek::End`], which discards the backlog as [`reset_to`](Self::reset_to) does.
    ///
    /// The messages from the target on start afresh: their attempts and retry delays are reset, and
    /// settling an earlier delivery of one has no effect. After an error the seek may have taken
    /// effect without being durable; call it again.
    ///
    /// ```
    /// use std::time::{Duration, SystemTime};
    ///
    /// # let dir = tempfile::tempdir()?;
    /// let ten_minutes = Duration::from_secs(600);
    /// let queue = diskq::Options::new().retain_acked(ten_minutes).open(&dir, "logs")?;
    /// let id = queue.put("sent twice")?;
    /// queue.get()?.ack()?;
    ///
    /// let consumer = queue.consumer("default")?;
    /// let sought = consumer.seek(diskq::Seek::Time(SystemTime::now() - ten_minutes))?;
    /// assert_eq!((sought.depth, sought.has_gap), (1, false));
    /// assert_eq!(consumer.get()?.id(), id);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn seek(&self, to: Seek) -> Result<Sought> {
        let older = if to == Seek::End { Older::Discard } else { Older::Keep };
        seek::seek(self.parts(), &self.core, to, older)
    }

    /// Like [`seek`](Self::seek), but it also discards the unacked messages before the target, and
    /// counts them in [`Stats::skipped`]. The backlog is then exactly the stored messages from `to` on.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = diskq::Queue::open(&dir, "logs")?;
    /// let ids = queue.put_batch(["outdated", "wanted"])?;
    /// let consumer = queue.consumer("default")?;
    /// assert_eq!(consumer.reset_to(diskq::Seek::Id(ids.start + 1))?.depth, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn reset_to(&self, to: Seek) -> Result<Sought> {
        seek::seek(self.parts(), &self.core, to, Older::Discard)
    }

    /// Removes one message from this consumer's backlog durably, whether it is unread, in flight or
    /// waiting. Returns `false` if the consumer has no unacked message with this id.
    ///
    /// At most 1,024 removed messages can lie ahead of the consumer's read position. Beyond that it
    /// fails with [`InvalidOptions`](Error::InvalidOptions). Removing an unread message other than
    /// the first moves the queue to [format 2](crate#upgrading-and-rolling-back).
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = diskq::Queue::open(&dir, "jobs")?;
    /// let ids = queue.put_batch(["good", "bad"])?;
    /// assert!(queue.consumer("default")?.remove(ids.end - 1)?);
    /// assert_eq!(queue.depth(), 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn remove(&self, id: u64) -> Result<bool> {
        seek::remove(self.parts(), &self.core, Id(id))
    }

    /// Moves each message to `queue` once it has failed `max_failures` times. The setting is not
    /// stored, so call this after every open, before the first get. `queue` stays open until this
    /// queue is closed. It moves this queue to [format 2](crate#upgrading-and-rolling-back).
    ///
    /// A failure is a nack, a drop, a `retry_after` or a `retry_at`. The move happens in the
    /// background: the payload is put and synced in `queue`, and only then acked here. While `queue`
    /// is full, the message waits and later ones are still delivered. If `queue` is closed or can
    /// never take it, the message is handed out again and an error is logged.
    ///
    /// A message that kills the process is moved too. After a crash, the messages that were in
    /// flight are handed out one at a time. Each further crash counts as a failure of the message
    /// that was in flight. It is moved once it has reached `max_failures` and has caused at least
    /// three crashes.
    ///
    /// It fails with [`InvalidOptions`](Error::InvalidOptions) if `max_failures` is zero, if the
    /// dead letters would come back to this queue, or if this queue is encrypted and `queue` is not.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// let (jobs, dead) = (diskq::Queue::open(&dir, "jobs")?, diskq::Queue::open(&dir, "dead")?);
    /// jobs.consumer("default")?.dead_letters(&dead, 3)?;
    /// jobs.put("never works")?;
    /// for _ in 0..3 {
    ///     jobs.get()?.nack();
    /// }
    /// assert_eq!(&dead.get()?[..], b"never works");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn dead_letters(&self, queue: &Queue, max_failures: u32) -> Result<()> {
        let target = (queue.parts(), Box::new(queue.clone()) as _);
        dead_letters::set((self.parts(), &self.core), target, max_failures)
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Consumer");
        debug.field("queue", &self.parts().context.directory.queue()).field("name", &self.name());
        debug.field("depth", &self.depth()).finish_non_exhaustive()
    }
}
