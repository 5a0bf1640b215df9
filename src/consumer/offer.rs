//! Holds a consumer's next message for a channel that has no buffer.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Sender;

use super::get::{Action, Found, Getter, Locked, Purpose, Step, one};
use super::{ConsumerCore, Offer, Record, Taken};
use crate::delivery::Delivery;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::sys::{Caller, FOREVER};

/// A promise that no other get takes the next message, so that a channel can wait for a receiver
/// before it takes the message itself. A get that needs it signals a recall, and waits until this
/// is dropped. Nothing else waits for it.
pub(crate) struct Offered<'a> {
    engine: &'a Arc<Engine>,
    consumer: &'a Arc<ConsumerCore>,
    copy: Option<Taken>,
    /// After this the message has expired.
    pub valid_for: Duration,
}

/// Waits until there is a message to offer.
pub(crate) fn offer<'a>(
    engine: &'a Arc<Engine>,
    consumer: &'a Arc<ConsumerCore>,
    recall: &Sender<()>,
) -> Result<Offered<'a>> {
    let step = |locked: &mut Locked| {
        Ok(match locked.next(Purpose::Take)? {
            Found::Message(next) => {
                locked.state.offer = Some(Offer { recall: recall.clone(), ended: Arc::default() });
                let (backlog, Record { id, time, attempts, failures, .. }) =
                    (&locked.state.backlog, next.record);
                let attempts = attempts.saturating_add(1);
                let copy = backlog.copy(next).map(|message| Taken {
                    message,
                    spot: None,
                    attempts,
                    failures,
                });
                let valid_for =
                    backlog.time_to_expiry(id, time, locked.now.as_ref()).unwrap_or(FOREVER);
                Step::Done(Offered { engine, consumer, copy, valid_for })
            }
            Found::After(action) => Step::Do(action),
            Found::BehindSuspect | Found::Nothing => Step::Do(Action::Wait(FOREVER)),
        })
    };
    Getter::new(engine, consumer, Caller::Thread).block(step)
}

impl Offered<'_> {
    /// Takes whatever is next by now. If everything has been discarded since the receiver came, it
    /// gets the message that it was offered, as if that had been in flight by then.
    pub fn accept(mut self) -> Result<Delivery> {
        let Self { engine, consumer, .. } = self;
        let held = Getter::new(engine, consumer, Caller::Thread)
            .block(one(Duration::ZERO, Purpose::Accept))?;
        // In that epoch, settling it has no effect.
        let copy = || Some(Delivery::new(consumer, u64::MAX, self.copy.take()?));
        held.or_else(copy).ok_or(Error::Closed)
    }
}

impl Drop for Offered<'_> {
    fn drop(&mut self) {
        let offer = self.consumer.change(|state| state.offer.take());
        if let Some(offer) = offer {
            offer.ended.open();
        }
    }
}
