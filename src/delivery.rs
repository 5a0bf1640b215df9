//! A message that has been handed out, and the duty to settle it.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::engine::{Engine, Taken};
use crate::error::Result;
use crate::format::position::Id;
use crate::message::Message;

/// A message in flight, which dereferences to its bytes. It stays in the queue until it is acked.
///
/// Dropping it is a [`nack`](Self::nack), so an early return or a panic loses nothing. It can go
/// to any thread, and never keeps the queue open.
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
    /// `None` once it is settled.
    engine: Option<Arc<Engine>>,
}

impl Delivery {
    pub(crate) fn new(engine: &Arc<Engine>, (message, attempts): Taken) -> Self {
        Self { message, attempts, engine: Some(engine.clone()) }
    }

    /// The id that its put returned. With [`Queue::uid`](crate::Queue::uid) it names this message
    /// for good, which lets a receiver drop duplicates.
    pub fn id(&self) -> u64 {
        self.message.id()
    }

    /// When it was put, by the wall clock, to the millisecond.
    pub fn enqueued_at(&self) -> SystemTime {
        self.message.enqueued_at()
    }

    /// How often it has been handed out, this time included. The count survives a restart as of
    /// the last checkpoint.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Removes the message from the queue. Acks may come in any order.
    ///
    /// It never waits for the disk: a crash before the next checkpoint brings the message back.
    /// It fails only with [`Closed`](crate::Error::Closed), and is `Ok` for a message that `clear`
    /// or retention has removed meanwhile.
    pub fn ack(self) -> Result<()> {
        self.ack_into_vec().map(drop)
    }

    /// Acks the message and returns its bytes, as a receive from go-diskqueue's `ReadChan` does.
    pub fn ack_into_vec(mut self) -> Result<Vec<u8>> {
        if let Some((engine, id)) = self.settle() {
            engine.ack([id])?;
        }
        Ok(std::mem::take(&mut self.message.payload))
    }

    /// Makes the message ready again at once, ahead of all later ones.
    pub fn nack(self) {}

    /// Makes the message ready again after `delay`. Later messages flow meanwhile.
    ///
    /// It holds no payload in memory while it waits. A restart ends the wait.
    pub fn retry_after(mut self, delay: Duration) {
        self.retry(delay);
    }

    fn retry(&mut self, delay: Duration) {
        if let Some((engine, id)) = self.settle() {
            engine.retry([id], delay);
        }
    }

    /// Passes the duty to ack or retry on to the caller.
    pub(crate) fn settle(&mut self) -> Option<(Arc<Engine>, Id)> {
        Some((self.engine.take()?, self.message.id))
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        self.retry(Duration::ZERO);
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
