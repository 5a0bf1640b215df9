//! Several messages that are handed out together.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use crate::delivery::Delivery;
use crate::engine::operation::FOREVER;
use crate::engine::{Engine, Limits, Taken};
use crate::error::{Error, Result};
use crate::format::position::Id;

/// When [`Queue::get_batch`](crate::Queue::get_batch) stops gathering.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct BatchLimits(Limits);

impl BatchLimits {
    /// At most this many messages, which must be above zero. Without further limits, a get waits
    /// for the first message and then takes only what is ready.
    pub const fn new(messages: usize) -> Self {
        Self(Limits { messages, bytes: usize::MAX, linger: Duration::ZERO, timeout: FOREVER })
    }

    /// At most this many bytes of payload. A message that is longer comes alone.
    pub const fn bytes(self, bytes: usize) -> Self {
        Self(Limits { bytes, ..self.0 })
    }

    /// How long to wait for the batch to fill, from its first message.
    pub const fn linger(self, linger: Duration) -> Self {
        Self(Limits { linger, ..self.0 })
    }

    /// How long to wait for the first message. After that, the batch is empty.
    pub const fn timeout(self, timeout: Duration) -> Self {
        Self(Limits { timeout, ..self.0 })
    }

    pub(crate) fn checked(self) -> Result<Limits> {
        match self.0.messages {
            0 => Err(Error::invalid("a batch's limit of messages must be above zero")),
            _ => Ok(self.0),
        }
    }
}

/// Messages in flight, in the order in which they were handed out.
///
/// Settle them all at once, or iterate by value to settle each on its own. Dropping the batch is a
/// [`nack`](Self::nack).
#[derive(Debug)]
#[must_use = "a batch that is not acked is handed out again"]
pub struct Batch(Vec<Delivery>);

impl Batch {
    pub(crate) fn new(engine: &Arc<Engine>, taken: Vec<Taken>) -> Self {
        Self(taken.into_iter().map(|taken| Delivery::new(engine, taken)).collect())
    }

    /// [Acks](Delivery::ack) every message.
    pub fn ack(mut self) -> Result<()> {
        self.settle().map_or(Ok(()), |(engine, ids)| engine.ack(ids))
    }

    /// [Nacks](Delivery::nack) every message.
    pub fn nack(self) {}

    /// [Retries](Delivery::retry_after) every message after `delay`.
    pub fn retry_after(mut self, delay: Duration) {
        self.retry(delay);
    }

    fn retry(&mut self, delay: Duration) {
        if let Some((engine, ids)) = self.settle() {
            engine.retry(ids, delay);
        }
    }

    /// All in one step, so that no other getter sees half of the batch.
    fn settle(&mut self) -> Option<(Arc<Engine>, Vec<Id>)> {
        let mut unsettled = self.0.iter_mut().filter_map(Delivery::settle);
        let (engine, first) = unsettled.next()?;
        Some((engine, [first].into_iter().chain(unsettled.map(|(_, id)| id)).collect()))
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.retry(Duration::ZERO);
    }
}

impl Deref for Batch {
    type Target = [Delivery];

    fn deref(&self) -> &[Delivery] {
        &self.0
    }
}

impl IntoIterator for Batch {
    type Item = Delivery;
    type IntoIter = std::vec::IntoIter<Delivery>;

    fn into_iter(mut self) -> Self::IntoIter {
        std::mem::take(&mut self.0).into_iter()
    }
}

impl<'a> IntoIterator for &'a Batch {
    type Item = &'a Delivery;
    type IntoIter = std::slice::Iter<'a, Delivery>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
