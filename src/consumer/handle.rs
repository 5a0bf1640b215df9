//! The handle of one named consumer.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Receiver;

use super::epochs::Older;
use super::get::Getter;
use super::{ConsumerCore, Purpose, Seek, Sought, get, get_batch, seek};
use crate::adapters::{Batch, BatchLimits, BufferedChannel};
use crate::delivery::Delivery;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::format::position::Id;
use crate::message::Message;
use crate::queue::{Handle, Queue};
use crate::stats::Stats;
use crate::sys::{Caller, FOREVER, block_on};
use crate::upkeep::mover::{self, Form, Route};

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
    pub(crate) core: Arc<ConsumerCore>,
}

impl Consumer {
    pub(crate) fn new(handle: &Arc<Handle>, name: &str) -> Result<Self> {
        Ok(Self { core: handle.engine.consumer(name)?, handle: handle.clone() })
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.handle.engine
    }

    /// Returns the consumer's name.
    pub fn name(&self) -> &str {
        self.core.name()
    }

    /// Hands out this consumer's next message, and waits for one if need be. See [`Queue::get`].
    pub fn get(&self) -> Result<Delivery> {
        self.get_one(FOREVER)?.ok_or(Error::Closed)
    }

    /// Like [`get`](Self::get), but returns `None` if no message is ready.
    pub fn try_get(&self) -> Result<Option<Delivery>> {
        self.get_timeout(Duration::ZERO)
    }

    /// Like [`get`](Self::get), but returns `None` if no message is ready within `timeout`.
    pub fn get_timeout(&self, timeout: Duration) -> Result<Option<Delivery>> {
        self.get_one(timeout)
    }

    #[inline(always)]
    fn get_one(&self, timeout: Duration) -> Result<Option<Delivery>> {
        Getter::new(self.engine(), &self.core, Caller::Thread)
            .block(get::one(timeout, Purpose::Take))
    }

    /// Hands out messages until one of `limits` is reached. See [`Queue::get_batch`].
    pub fn get_batch(&self, limits: BatchLimits) -> Result<Batch> {
        let (engine, limits) = (self.engine(), limits.checked()?);
        block_on(get_batch(engine, &self.core, limits, Purpose::Take, Caller::Thread, None))
            .map(Batch)
    }

    /// Returns a copy of the message that [`try_get`](Self::try_get) would hand out.
    pub fn peek(&self) -> Result<Option<Message>> {
        get::peek(self.engine(), &self.core)
    }

    /// Returns this consumer's messages as a channel without a buffer. See [`Queue::read_chan`].
    pub fn read_chan(&self) -> Receiver<Result<Delivery>> {
        self.handle.channels.unbuffered(self.engine(), &self.core)
    }

    /// Returns a new channel that holds up to `capacity` messages, which makes it much faster than
    /// [`read_chan`](Self::read_chan). With a capacity of zero it is that channel, and one above
    /// [`max_in_flight`](crate::Options::max_in_flight) or 65,536 is lowered to that.
    ///
    /// The messages in the buffer are in flight, so other gets do not see them. Each call starts a
    /// thread, which ends when `get` would return [`Closed`](Error::Closed). Dropping the channel
    /// ends it too, and [releases](Delivery::release) the buffered messages.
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
    pub fn read_chan_buffered(&self, capacity: usize) -> BufferedChannel {
        match capacity.min(self.engine().log.config.max_in_flight) {
            0 => BufferedChannel::without_feeder(self.read_chan()),
            capacity => BufferedChannel::new(self.engine(), &self.core, capacity),
        }
    }

    /// Returns the number of messages that this consumer has not acked, including those in flight.
    pub fn depth(&self) -> u64 {
        self.core.view(|backlog| backlog.depth())
    }

    /// Returns this consumer's counters, together with those of the whole queue. It does no I/O.
    pub fn stats(&self) -> Stats {
        self.engine().stats(&self.core)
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
        seek::seek(self.engine(), &self.core, to, older)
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
        seek::seek(self.engine(), &self.core, to, Older::Discard)
    }

    /// Removes one message from this consumer's backlog durably, whether it is unread, in flight or
    /// waiting. Returns `false` if the consumer has no unacked message with this id.
    ///
    /// At most 1,024 removed messages can lie ahead of the consumer's read position. Beyond that, or
    /// if a full queue has no room to record another, it fails with
    /// [`InvalidOptions`](Error::InvalidOptions).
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
        seek::remove(self.engine(), &self.core, Id(id))
    }

    /// Ends the wait of every message that was given a [`retry_after`](Delivery::retry_after) or a
    /// [`retry_at`](Delivery::retry_at), and the pause of a [`back_off`](Delivery::back_off). The
    /// next checkpoint records that.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = diskq::Queue::open(&dir, "jobs")?;
    /// queue.put("call the customer's server")?;
    /// queue.get()?.retry_after(std::time::Duration::from_secs(3600));
    /// queue.consumer("default")?.retry_now()?;
    /// assert_eq!(queue.get()?.attempts(), 2);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn retry_now(&self) -> Result<()> {
        self.core.log.directory.check_process()?;
        self.core.change(|state| state.check_open().map(|()| state.backlog.retry_now()))
    }

    /// Moves each message to `queue` once it has failed `max_failures` times. The setting is not
    /// stored, so call this after every open, before the first get. `queue` stays open until this
    /// queue is closed. A second call replaces the first.
    ///
    /// A failure is a nack, a drop, a `retry_after` or a `retry_at`. With this setting, a dropped
    /// message waits 1 s, and twice as long with each further failure, up to a minute. A message on its
    /// last try is delivered alone, so with a limit of one failure every batch has one message.
    ///
    /// The move happens in the background: the payload is put and synced in `queue`, and only then
    /// acked here. While `queue` is full or closed, or if it can never take the message, the message
    /// stays dead, one line is logged, and later messages are still delivered. A consumer that has no
    /// dead-letter queue at its first get hands out such messages again.
    ///
    /// A message that kills the process is moved too. After a crash, the consumer hands out the
    /// messages that were in flight or had just failed one at a time, for at most a minute in all.
    /// Each further crash counts as a failure of the message that it held. That message is moved once
    /// it has reached `max_failures` and has caused at least three crashes. A consumer that was getting
    /// thousands of messages a second treats up to 32 of its next ones in the same way.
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
        let route = Route { queue: queue.clone(), form: Form::Payload };
        mover::set_route(self.engine(), &self.core, route, max_failures)
    }

    /// Like [`dead_letters`](Self::dead_letters), but it stores a record that says where the message
    /// came from and why it died. [`DeadLetter::parse`](crate::DeadLetter::parse) reads the record,
    /// and [`Queue::redrive`] unwraps it. If `queue` has a `max_message_bytes` that admits the payload
    /// but not its record, it gets the payload alone.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// let (jobs, dead) = (diskq::Queue::open(&dir, "jobs")?, diskq::Queue::open(&dir, "dead")?);
    /// jobs.consumer("default")?.dead_letter_records(&dead, 3)?;
    /// jobs.put("call the customer's server")?;
    /// jobs.get()?.with_reason("404 Not Found").reject()?;
    ///
    /// let message = dead.get()?;
    /// let letter = diskq::DeadLetter::parse(&message).expect("a record");
    /// assert_eq!((letter.queue, letter.reason), ("jobs", Some("404 Not Found")));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn dead_letter_records(&self, queue: &Queue, max_failures: u32) -> Result<()> {
        let route = Route { queue: queue.clone(), form: Form::Record };
        mover::set_route(self.engine(), &self.core, route, max_failures)
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Consumer");
        debug.field("queue", &self.engine().log.directory.queue()).field("name", &self.name());
        debug.field("depth", &self.depth()).finish_non_exhaustive()
    }
}
