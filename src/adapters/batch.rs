//! Several messages that are handed out together.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::consumer::{Limits, Return};
use crate::delivery::{Claim, Delivery};
use crate::error::{Error, Result};
use crate::format::dead_letter;
use crate::format::position::Id;
use crate::sys::{Clock, FOREVER};

/// The limits at which [`Queue::get_batch`](crate::Queue::get_batch) stops collecting messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct BatchLimits(Limits);

impl BatchLimits {
    /// Limits a batch to this many messages. Minimum: 1. A number above
    /// [`max_in_flight`](crate::Options::max_in_flight) is lowered to that.
    ///
    /// With no other limit, a get waits for the first message, and then takes only those that are
    /// ready.
    pub const fn new(messages: usize) -> Self {
        Self(Limits { messages, bytes: usize::MAX, linger: Duration::ZERO, timeout: FOREVER })
    }

    /// Limits the total size of the payloads. Default: no limit. A message that is larger is
    /// returned in a batch of its own.
    pub const fn bytes(self, bytes: usize) -> Self {
        Self(Limits { bytes, ..self.0 })
    }

    /// Sets how long to wait for more messages after the first. Default: zero.
    pub const fn linger(self, linger: Duration) -> Self {
        Self(Limits { linger, ..self.0 })
    }

    /// Sets how long to wait for the first message. Default: no limit. When the time is over, the
    /// get returns an empty batch.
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
/// Ack or retry them all with one call, or iterate by value to decide for each one. Dropping the
/// batch drops each [`Delivery`].
#[derive(Debug)]
#[must_use = "a batch that is not acked is handed out again"]
pub struct Batch(pub(crate) Vec<Delivery>);

impl Batch {
    /// Gives every message this [reason](Delivery::with_reason).
    pub fn with_reason(mut self, reason: impl fmt::Display) -> Self {
        let reason = Arc::new(dead_letter::cut_reason(&reason));
        self.0.iter_mut().for_each(|delivery| delivery.reason = Some(reason.clone()));
        self
    }

    /// [Acks](Delivery::ack) every message.
    pub fn ack(mut self) -> Result<()> {
        self.take_claim().map_or(Ok(()), |claim| claim.ack(self.iter().map(|one| Id(one.id()))))
    }

    /// [Nacks](Delivery::nack) every message.
    pub fn nack(mut self) {
        _ = self.give_back(|_| Return::Nack);
    }

    /// [Releases](Delivery::release) every message.
    pub fn release(mut self) {
        _ = self.give_back(|_| Return::Untried);
    }

    /// [Retries](Delivery::retry_after) every message after `delay`.
    pub fn retry_after(mut self, delay: Duration) {
        _ = self.give_back(|clock| Return::RetryAt(clock.due_now().after(delay)));
    }

    /// [Retries](Delivery::retry_at) every message at `time`.
    pub fn retry_at(mut self, time: SystemTime) {
        _ = self.give_back(|clock| Return::RetryAt(clock.due_at(time)));
    }

    /// [Pauses](Delivery::back_off) the consumer for `delay`, after which these messages come first.
    pub fn back_off(mut self, delay: Duration) {
        _ = self.give_back(|_| Return::BackOff(delay));
    }

    /// [Rejects](Delivery::reject) every message.
    pub fn reject(mut self) -> Result<()> {
        self.give_back(|_| Return::Reject)
    }

    pub(crate) fn give_back(&mut self, why: impl FnOnce(&Clock) -> Return) -> Result<()> {
        self.take_claim().map_or(Ok(()), |claim| claim.give_back(self, why))
    }

    /// Takes the claims of all the messages, and returns one. Settling them in one step means that
    /// no getter sees half of the batch come back.
    fn take_claim(&mut self) -> Option<Claim> {
        self.0.iter_mut().map(Delivery::take_claim).reduce(Option::or)?
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        _ = self.give_back(|_| Return::Dropped);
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
