//! The thread that feeds [`Queue::read_chan`](crate::Queue::read_chan).

use std::sync::{Arc, Mutex};
use std::thread;

use crossbeam_channel::{Receiver, Select, Sender, bounded};

use crate::delivery::Delivery;
use crate::engine::operation::LONGEST_WAIT;
use crate::engine::{Engine, Offer, lock};
use crate::error::{Error, Result};

/// A queue's one channel, made at the first call.
#[derive(Default)]
pub(crate) struct Channel(Mutex<Option<Receiver<Result<Delivery>>>>);

impl Channel {
    pub fn receiver(&self, engine: &Arc<Engine>) -> Receiver<Result<Delivery>> {
        let mut shared = lock(&self.0);
        if let Some(receiver) = &*shared {
            return receiver.clone();
        }
        let (sender, receiver) = bounded(0);
        let feeder = Feeder { engine: engine.clone(), sender, recall: bounded(1) };
        match thread::Builder::new().name("diskq-channel".into()).spawn(move || feeder.run()) {
            Ok(_) => shared.insert(receiver).clone(),
            // This caller gets the error on a channel of its own, and the next one tries again.
            Err(cause) => {
                let error = Error::io("start a thread to read", engine.directory().path(), cause);
                let (sender, receiver) = bounded(1);
                _ = sender.send(Err(error));
                receiver
            }
        }
    }
}

struct Feeder {
    engine: Arc<Engine>,
    sender: Sender<Result<Delivery>>,
    recall: (Sender<()>, Receiver<()>),
}

impl Feeder {
    /// Ends with the queue, which disconnects the channel.
    fn run(self) {
        let (engine, recall) = (&self.engine, &self.recall.0);
        loop {
            match engine.offer_message(recall) {
                Ok(offer) => self.hold_out(offer, |offer| {
                    offer.accept().map(|taken| Delivery::new(engine, taken)).ok_or(Error::Closed)
                }),
                Err(Error::Closed) => return,
                // If it is recalled, the next round meets the same error.
                Err(error) => match engine.offer_nothing(recall) {
                    Some(offer) => self.hold_out(offer, |_| Err(error)),
                    None => return,
                },
            }
        }
    }

    /// Waits for a receiver, and only then makes the item. So a message on offer is still in the
    /// queue, and withdrawing it has nothing to undo.
    fn hold_out(&self, offer: Offer, item: impl FnOnce(Offer) -> Result<Delivery>) {
        let mut select = Select::new_biased();
        let recalled = select.recv(&self.recall.1);
        select.send(&self.sender);
        match select.select_timeout(offer.valid_for.min(LONGEST_WAIT)) {
            Ok(selected) if selected.index() == recalled => _ = selected.recv(&self.recall.1),
            // It fails only if every receiver is gone, and then dropping the item nacks it.
            Ok(selected) => _ = selected.send(&self.sender, item(offer)),
            Err(_timeout) => {}
        }
    }
}
