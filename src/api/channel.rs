//! The threads that feed a consumer's channels.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use crossbeam_channel::{Receiver, Select, Sender, bounded};

use super::Delivery;
use crate::calls::Parts;
use crate::calls::get::{self, ERROR_PAUSE, Handed, Limits};
use crate::consumer::ConsumerCore;
use crate::error::{Error, Result};
use crate::sync::{Caller, FOREVER, Mutex, Rank, block_on};

/// After another get has recalled an offer, that get has this long to take the message.
const RECALL_PAUSE: Duration = Duration::from_millis(1);
/// How often a feeder that waits for its receivers looks whether the queue has been closed.
const CLOSE_POLL: Duration = Duration::from_millis(100);

/// A channel allocates its whole buffer at once.
const MAX_CAPACITY: usize = 1 << 16;

type Item = Result<Delivery>;

/// A delivery's place among those that a buffered channel has been given.
pub(super) struct Buffered {
    number: u64,
    first_unreceived: Arc<AtomicU64>,
}

impl Buffered {
    /// Whether it is being dropped with its channel. That is no failure of its message.
    pub fn is_unreceived(&self) -> bool {
        self.number >= self.first_unreceived.load(SeqCst)
    }
}

/// Each consumer's unbuffered channel, which is made at the first call.
pub(super) struct Channels(Mutex<BTreeMap<String, Receiver<Item>>>);

impl Default for Channels {
    fn default() -> Self {
        Self(Mutex::new(Rank::Leaf, BTreeMap::new()))
    }
}

impl Channels {
    pub fn unbuffered(&self, parts: &Arc<Parts>, consumer: &Arc<ConsumerCore>) -> Receiver<Item> {
        if let Err(error) = parts.context.directory.check_process() {
            return with_error(error);
        }
        let mut channels = self.0.lock();
        if let Some(receiver) = channels.get(consumer.name()) {
            return receiver.clone();
        }
        // If no thread can be started, the next call tries again.
        let started = Feeder::start(parts, consumer, 0, Feeder::offer_next);
        started.map_or_else(with_error, |it| {
            channels.entry(consumer.name().into()).or_insert(it).clone()
        })
    }
}

pub(super) fn buffered(
    parts: &Arc<Parts>,
    consumer: &Arc<ConsumerCore>,
    capacity: usize,
) -> Receiver<Item> {
    Feeder::start(parts, consumer, capacity.min(MAX_CAPACITY), Feeder::fill)
        .unwrap_or_else(with_error)
}

/// A channel that yields one error, and then disconnects.
pub(super) fn with_error(error: Error) -> Receiver<Item> {
    let (sender, receiver) = bounded(1);
    // It cannot fail, since the channel has room and a receiver.
    _ = sender.send(Err(error));
    receiver
}

struct Feeder {
    parts: Arc<Parts>,
    consumer: Arc<ConsumerCore>,
    sender: Sender<Item>,
    /// How many items have been sent. It numbers them.
    sent: Cell<u64>,
    first_unreceived: Arc<AtomicU64>,
}

impl Feeder {
    /// The thread repeats `feed` until that returns `Closed`, which disconnects the channel.
    fn start(
        parts: &Arc<Parts>,
        consumer: &Arc<ConsumerCore>,
        capacity: usize,
        feed: fn(&Self) -> Result<()>,
    ) -> Result<Receiver<Item>> {
        parts.context.directory.check_process()?;
        let (sender, receiver) = bounded(capacity);
        let feeder = Self {
            parts: parts.clone(),
            consumer: consumer.clone(),
            sender,
            sent: Cell::new(0),
            first_unreceived: Arc::new(AtomicU64::new(u64::MAX)),
        };
        let run = move || {
            while feed(&feeder).or_else(|error| feeder.report(error)).is_ok() {}
        };
        let started = parts.context.directory.runtime().host().spawn(Box::new(run));
        started.map(|()| receiver).map_err(|cause| parts.context.no_thread(cause))
    }

    /// Waits for a receiver, and only then takes the message. So a message on offer is still in the
    /// queue, and withdrawing the offer has nothing to undo.
    fn offer_next(&self) -> Result<()> {
        let (recall, recalled) = bounded(1);
        let offer = block_on(get::offer(&self.parts, &self.consumer, &recall))?;
        let mut select = Select::new_biased();
        let is_recalled = select.recv(&recalled);
        select.send(&self.sender);
        match select.select_timeout(offer.valid_for) {
            Ok(selected) if selected.index() == is_recalled => {
                _ = selected.recv(&recalled);
                drop(offer);
                self.parts.context.directory.runtime().sleep(RECALL_PAUSE);
            }
            Ok(selected) => {
                let handed = block_on(offer.accept());
                let item = handed.and_then(|mut it| {
                    Delivery::only(&self.consumer, &mut it).ok_or(Error::Closed)
                });
                selected.send(&self.sender, item).map_err(|_| Error::Closed)?;
            }
            Err(_expired) => {}
        }
        Ok(())
    }

    /// Waits until the buffer has room, and fills that with the messages that are ready.
    fn fill(&self) -> Result<()> {
        self.wait_for_room()?;
        let room = self.sender.capacity().unwrap_or(0).saturating_sub(self.sender.len());
        let limits = Limits { messages: room.max(1), ..Limits::one(FOREVER) };
        let mut handed = Handed::default();
        block_on(get::get(&self.parts, &self.consumer, limits, Caller::Thread, &mut handed))?;
        // All are made first, so that those which cannot be sent are given back too.
        let place = |number| Buffered { number, first_unreceived: self.first_unreceived.clone() };
        let deliveries = Delivery::all(&self.consumer, handed).zip(self.sent.get()..);
        let deliveries =
            Vec::from_iter(deliveries.map(|(one, number)| one.in_buffer(place(number))));
        deliveries.into_iter().try_for_each(|one| self.count_sent(self.sender.send(Ok(one))))
    }

    /// The buffer is freed only after the sender, so its deliveries learn their fate in time.
    fn count_sent<E>(&self, result: Result<(), E>) -> Result<()> {
        if result.is_err() {
            self.first_unreceived
                .store(self.sent.get().saturating_sub(self.sender.len() as u64), SeqCst);
            return Err(Error::Closed);
        }
        self.sent.set(self.sent.get() + 1);
        Ok(())
    }

    /// It also returns once every receiver is gone.
    fn wait_for_room(&self) -> Result<()> {
        let mut select = Select::new();
        select.send(&self.sender);
        while select.ready_timeout(CLOSE_POLL).is_err() {
            self.consumer.lock().check_open()?;
        }
        Ok(())
    }

    /// Sends a get's error, and pauses. If nobody takes it in time, the next get meets it again.
    fn report(&self, error: Error) -> Result<()> {
        if matches!(error, Error::Closed) {
            return Err(error);
        }
        let result = self.sender.send_timeout(Err(error), CLOSE_POLL);
        if !result.as_ref().is_err_and(|unsent| unsent.is_timeout()) {
            self.count_sent(result)?;
            self.parts.context.directory.runtime().sleep(ERROR_PAUSE);
        }
        Ok(())
    }
}
