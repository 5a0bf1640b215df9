//! A message that has been handed out. It is settled by an ack, or by giving it back.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use smallvec::SmallVec;

use crate::consumer::{ConsumerCore, FailureReason, Location, Remarks, Return, Taken};
use crate::error::{Error, Result};
use crate::format::chunk::Spot;
use crate::format::dead_letter;
use crate::format::position::Id;
use crate::message::Message;
use crate::sys::Clock;

/// A message in flight, which dereferences to its bytes. It stays in the queue until it is acked.
///
/// Dropping it is a [`nack`](Self::nack), so an early return or a panic loses nothing. With
/// [dead letters](crate::Consumer::dead_letters), the message then also waits a little. It can be
/// sent to any thread, and does not keep the queue open. The [guide](crate#retries) compares the
/// ways to retry it.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let queue = diskq::Queue::open(&dir, "jobs")?;
/// queue.put("resize 17.png")?;
///
/// let job = queue.get()?;
/// assert_eq!(job.attempts(), 1);
/// drop(job);
///
/// let job = queue.get()?;
/// assert_eq!((&job[..], job.attempts()), (&b"resize 17.png"[..], 2));
/// job.ack()?;
/// assert_eq!(queue.depth(), 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a delivery that is not acked is handed out again"]
pub struct Delivery {
    message: Message,
    attempts: u32,
    failures: u32,
    spot: Option<Spot>,
    pub(crate) reason: Option<FailureReason>,
    /// `None` once it is settled.
    claim: Option<Claim>,
}

/// The right to settle messages.
pub(crate) struct Claim {
    consumer: Arc<ConsumerCore>,
    epoch: u64,
}

impl Claim {
    #[inline]
    pub fn ack(&self, ids: impl IntoIterator<Item = Id>) -> Result<()> {
        self.consumer.ack(self.epoch, ids)
    }

    /// Only a rejection can fail. After `close`, the messages come back at the next open.
    pub fn give_back(
        &self,
        deliveries: &[Delivery],
        why: impl FnOnce(&Clock) -> Return,
    ) -> Result<()> {
        let why = why(&self.consumer.log.clock);
        let locate = |delivery: &Delivery| {
            let location = delivery.spot.map(|spot| Location::new(spot, delivery));
            (delivery.message.id, Remarks { location, reason: delivery.reason.clone() })
        };
        // The checksums are computed before the consumer is locked.
        let messages: SmallVec<[_; 1]> = deliveries.iter().map(locate).collect();
        match (self.consumer.take_back(self.epoch, messages, why), why) {
            (Ok(false), Return::Reject) => Err(Error::invalid(format!(
                "cannot reject a message of {}, which has no dead-letter queue; it was nacked instead",
                self.consumer
            ))),
            (Err(error), Return::Reject) => Err(error),
            _ => Ok(()),
        }
    }
}

impl Delivery {
    #[inline]
    pub(crate) fn new(
        consumer: &Arc<ConsumerCore>,
        epoch: u64,
        Taken { message, spot, attempts, failures }: Taken,
    ) -> Self {
        let claim = Some(Claim { consumer: consumer.clone(), epoch });
        Self { message, attempts, failures, spot, reason: None, claim }
    }

    /// Returns the id that the message's put returned. Together with
    /// [`Queue::uid`](crate::Queue::uid) it is unique, which lets a receiver drop duplicates.
    pub fn id(&self) -> u64 {
        self.message.id()
    }

    /// Returns when the message was put, by the wall clock, to the millisecond.
    pub fn enqueued_at(&self) -> SystemTime {
        self.message.enqueued_at()
    }

    /// Returns how often the message has been handed out, including this time. After a crash the
    /// count continues from the last checkpoint. It includes deliveries that ended in a
    /// [`back_off`](Self::back_off), so it can be higher than the number of [failures](Self::failures).
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Returns how often the message has failed before this delivery. This is the count that the
    /// [dead-letter limit](crate::Consumer::dead_letters) applies to.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// Says why this delivery is about to fail. If that failure makes the message a dead letter, its
    /// [record](crate::Consumer::dead_letter_records) has the reason.
    ///
    /// The text is cut at 1 KiB. It is kept only in memory, so a message that is moved after a restart
    /// has none.
    pub fn with_reason(mut self, reason: impl fmt::Display) -> Self {
        self.reason = Some(Arc::new(dead_letter::cut_reason(&reason)));
        self
    }

    /// Removes the message from its consumer's backlog. Acks may come in any order.
    ///
    /// It never waits for the disk, so a crash before the next checkpoint brings the message back.
    /// It fails only with [`Closed`](Error::Closed), or after a fork. It returns `Ok` for a message
    /// that `clear`, `remove`, a seek, `max_age` or `DropOldest` has taken from it meanwhile.
    #[inline]
    pub fn ack(mut self) -> Result<()> {
        self.ack_in_place()
    }

    /// Acks the message and returns its bytes, as a receive from go-diskqueue's `ReadChan` does.
    pub fn ack_into_vec(mut self) -> Result<Vec<u8>> {
        self.ack_in_place().map(|()| std::mem::take(&mut self.message.payload))
    }

    fn ack_in_place(&mut self) -> Result<()> {
        self.claim.take().map_or(Ok(()), |claim| claim.ack([self.message.id]))
    }

    /// Makes the message ready again at once, ahead of all later ones. This counts as a failure
    /// toward the [dead-letter limit](crate::Consumer::dead_letters).
    pub fn nack(mut self) {
        _ = self.give_back(|_| Return::Nack);
    }

    /// Like [`nack`](Self::nack), but it counts as no failure. Use it for a message that was not
    /// tried, as in a shutdown.
    pub fn release(mut self) {
        _ = self.give_back(|_| Return::Untried);
    }

    /// Makes the message ready again after `delay`. It is a [`retry_at`](Self::retry_at) of that time.
    pub fn retry_after(mut self, delay: Duration) {
        _ = self.give_back(|clock| Return::RetryAt(clock.due_now().after(delay)));
    }

    /// Makes the message ready again at `time`. Later messages are delivered meanwhile. This counts
    /// as a failure.
    ///
    /// The next checkpoint stores the time, so the wait survives restarts. A clock that is set back
    /// does not lengthen it. Up to [`max_scheduled`](crate::Options::max_scheduled) messages can wait
    /// without holding up others, and their payloads are not in memory meanwhile.
    ///
    /// ```
    /// # use std::time::{Duration, SystemTime};
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = diskq::Queue::open(&dir, "jobs")?;
    /// queue.put("call the customer's server")?;
    /// queue.get()?.retry_at(SystemTime::now() + Duration::from_secs(1200));
    /// drop(queue);
    ///
    /// let queue = diskq::Queue::open(&dir, "jobs")?;
    /// assert!(queue.try_get()?.is_none());
    /// assert_eq!(queue.stats().scheduled, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn retry_at(mut self, time: SystemTime) {
        _ = self.give_back(|clock| Return::RetryAt(clock.due_at(time)));
    }

    /// Pauses the whole consumer for `delay`, after which this message comes first again. Use it
    /// when the sink is down. This does not count as a failure.
    ///
    /// A restart or a seek ends the pause. Messages that are already in flight are not affected,
    /// and that includes those in a [buffered channel](crate::Consumer::read_chan_buffered).
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = diskq::Queue::open(&dir, "logs")?;
    /// queue.put_batch(["first", "second"])?;
    /// queue.get()?.back_off(std::time::Duration::from_millis(20));
    /// assert_eq!(&queue.get()?[..], b"first");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn back_off(mut self, delay: Duration) {
        _ = self.give_back(|_| Return::BackOff(delay));
    }

    /// Makes the message a [dead letter](crate::Consumer::dead_letters) at once. If its consumer has
    /// no dead-letter queue, this is a nack, and fails with [`InvalidOptions`](Error::InvalidOptions).
    pub fn reject(mut self) -> Result<()> {
        self.give_back(|_| Return::Reject)
    }

    fn give_back(&mut self, why: impl FnOnce(&Clock) -> Return) -> Result<()> {
        self.claim.take().map_or(Ok(()), |claim| claim.give_back(std::slice::from_ref(self), why))
    }

    /// Takes the claim, so that the caller must settle the message.
    pub(crate) fn take_claim(&mut self) -> Option<Claim> {
        self.claim.take()
    }
}

impl Drop for Delivery {
    #[inline]
    fn drop(&mut self) {
        if self.claim.is_some() {
            _ = self.give_back(|_| Return::Dropped);
        }
    }
}

impl Deref for Delivery {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.message
    }
}

impl AsRef<[u8]> for Delivery {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

/// Leaves the payload out, which may be large or private.
impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Delivery");
        debug.field("id", &self.id()).field("len", &self.len());
        debug.field("attempts", &self.attempts).finish()
    }
}
