//! A consumer's channels, and the threads that feed them.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use crossbeam_channel::{Receiver, Select, Sender, bounded};

use super::ERROR_PAUSE;
use crate::consumer::{self, ConsumerCore, Limits, Purpose};
use crate::delivery::Delivery;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::sys::{Caller, FOREVER, Latch, Mutex, Rank, block_on};

/// After another get has recalled an offer, that get has this long to take the message.
const RECALL_PAUSE: Duration = Duration::from_millis(1);
/// How often a feeder that waits for its receivers looks whether the queue has been closed.
const CLOSE_POLL: Duration = Duration::from_millis(100);
/// A channel allocates its whole buffer at once.
const MAX_CAPACITY: usize = 1 << 16;

/// About a microsecond.
const SPINS_FOR_A_RECEIVE: u32 = 64;

type Item = Result<Delivery>;

/// Each consumer's unbuffered channel, which is made at the first call.
pub(crate) struct Channels(Mutex<BTreeMap<String, Receiver<Item>>>);

impl Default for Channels {
    fn default() -> Self {
        Self(Mutex::new(Rank::Leaf, BTreeMap::new()))
    }
}

impl Channels {
    pub fn unbuffered(&self, engine: &Arc<Engine>, consumer: &Arc<ConsumerCore>) -> Receiver<Item> {
        if let Err(error) = engine.log.directory.check_process() {
            return with_error(error);
        }
        let mut channels = self.0.lock();
        if let Some(receiver) = channels.get(consumer.name()) {
            return receiver.clone();
        }
        match Feeder::start(engine, consumer, 0, Feeder::offer_next) {
            Ok((receiver, _)) => channels.entry(consumer.name().into()).or_insert(receiver).clone(),
            // The next call tries again.
            Err(error) => with_error(error),
        }
    }
}

/// A channel that yields one error, and then disconnects.
pub(crate) fn with_error(error: Error) -> Receiver<Item> {
    let (sender, receiver) = bounded(1);
    // It cannot fail, since the channel has room and a receiver.
    _ = sender.send(Err(error));
    receiver
}

/// The channel from [`Consumer::read_chan_buffered`](crate::Consumer::read_chan_buffered). It
/// dereferences to its [`Receiver`], and iterates like that.
///
/// Clones share the buffer. Dropping the last one ends the channel's thread, and
/// [releases](Delivery::release) the messages that were not received. It does not keep the queue open.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let queue = diskq::Queue::open(&dir, "events")?;
/// queue.put_batch(["a", "b"])?;
/// let channel = queue.consumer("default")?.read_chan_buffered(256);
/// channel.recv()??.ack()?;
/// drop(channel);
/// assert_eq!(&queue.get()?[..], b"b");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use = "dropping the channel gives its messages back"]
pub struct BufferedChannel(Arc<Buffer>);

struct Buffer {
    receiver: Receiver<Item>,
    feeder: Option<Arc<Feeder>>,
}

impl BufferedChannel {
    pub(crate) fn new(engine: &Arc<Engine>, consumer: &Arc<ConsumerCore>, capacity: usize) -> Self {
        match Feeder::start(engine, consumer, capacity.min(MAX_CAPACITY), Feeder::fill) {
            Ok((receiver, feeder)) => Self(Arc::new(Buffer { receiver, feeder: Some(feeder) })),
            Err(error) => Self::without_feeder(with_error(error)),
        }
    }

    pub(crate) fn without_feeder(receiver: Receiver<Item>) -> Self {
        Self(Arc::new(Buffer { receiver, feeder: None }))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let Some(feeder) = &self.feeder else { return };
        let runtime = feeder.engine.log.directory.runtime();
        if runtime.is_forked() {
            return;
        }
        // Under the lock, so that the feeder takes nothing that is released here.
        feeder.consumer.change(|_| feeder.is_unwanted.store(true, SeqCst));
        feeder.consumer.getters.wake_all();
        let release_all = || self.receiver.try_iter().flatten().for_each(Delivery::release);
        // The feeder may be waiting for room, and may fill it once more.
        release_all();
        block_on(feeder.ended.wait(runtime, Caller::Thread));
        release_all();
    }
}

impl Deref for BufferedChannel {
    type Target = Receiver<Result<Delivery>>;

    fn deref(&self) -> &Self::Target {
        &self.0.receiver
    }
}

impl fmt::Debug for BufferedChannel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BufferedChannel").field("len", &self.len()).finish_non_exhaustive()
    }
}

/// The messages of a [`BufferedChannel`]. It waits for each, and ends when the channel disconnects.
#[derive(Debug)]
pub struct BufferedIter(BufferedChannel);

impl Iterator for BufferedIter {
    type Item = Result<Delivery>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.recv().ok()
    }
}

impl IntoIterator for BufferedChannel {
    type Item = Result<Delivery>;
    type IntoIter = BufferedIter;

    fn into_iter(self) -> BufferedIter {
        BufferedIter(self)
    }
}

impl<'a> IntoIterator for &'a BufferedChannel {
    type Item = Result<Delivery>;
    type IntoIter = crossbeam_channel::Iter<'a, Result<Delivery>>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

struct Feeder {
    engine: Arc<Engine>,
    consumer: Arc<ConsumerCore>,
    /// The buffered channel has been dropped.
    is_unwanted: AtomicBool,
    ended: Latch,
}

impl Feeder {
    /// The thread repeats `feed` until that returns `Closed`, which disconnects the channel.
    fn start(
        engine: &Arc<Engine>,
        consumer: &Arc<ConsumerCore>,
        capacity: usize,
        feed: fn(&Self, &Sender<Item>) -> Result<()>,
    ) -> Result<(Receiver<Item>, Arc<Self>)> {
        let directory = &engine.log.directory;
        directory.check_process()?;
        let (sender, receiver) = bounded(capacity);
        let (engine, consumer) = (engine.clone(), consumer.clone());
        let feeder =
            Arc::new(Self { engine, consumer, is_unwanted: false.into(), ended: Latch::default() });
        let own = feeder.clone();
        let run = move || {
            while feed(&own, &sender).or_else(|error| own.report(&sender, error)).is_ok() {}
            own.ended.open();
        };
        directory
            .runtime()
            .host()
            .spawn(Box::new(run))
            .map_err(|cause| directory.no_thread(cause))?;
        Ok((receiver, feeder))
    }

    /// Waits for a receiver, and only then takes the message. So a message on offer is still in the
    /// queue, and withdrawing the offer has nothing to undo.
    fn offer_next(&self, sender: &Sender<Item>) -> Result<()> {
        let (recall, recalled) = bounded(1);
        let offer = consumer::offer(&self.engine, &self.consumer, &recall)?;
        let mut select = Select::new_biased();
        let is_recalled = select.recv(&recalled);
        select.send(sender);
        match select.select_timeout(offer.valid_for) {
            Ok(selected) if selected.index() == is_recalled => {
                _ = selected.recv(&recalled);
                drop(offer);
                self.engine.log.directory.runtime().sleep(RECALL_PAUSE);
            }
            Ok(selected) => {
                selected.send(sender, offer.accept()).map_err(|_| Error::Closed)?;
            }
            Err(_expired) => {}
        }
        Ok(())
    }

    /// Waits until the buffer has room, and fills that with the messages that are ready.
    fn fill(&self, sender: &Sender<Item>) -> Result<()> {
        let mut select = Select::new();
        select.send(sender);
        while select.ready_timeout(CLOSE_POLL).is_err() {
            self.check_wanted()?;
        }
        let messages = wait_for_half(sender).max(1);
        let limits =
            Limits { messages, bytes: usize::MAX, linger: Duration::ZERO, timeout: FOREVER };
        let Self { engine, consumer, is_unwanted, .. } = self;
        let batch = consumer::get_batch(
            engine,
            consumer,
            limits,
            Purpose::Take,
            Caller::Thread,
            Some(is_unwanted),
        );
        for delivery in block_on(batch)? {
            // The receiver outlives this thread.
            _ = sender.send(Ok(delivery));
        }
        Ok(())
    }

    fn check_wanted(&self) -> Result<()> {
        self.consumer.lock().check_open()?;
        if self.is_unwanted.load(SeqCst) { Err(Error::Closed) } else { Ok(()) }
    }

    /// Sends a get's error, and pauses. If nobody takes it in time, the next get meets it again.
    fn report(&self, sender: &Sender<Item>, error: Error) -> Result<()> {
        if matches!(error, Error::Closed) {
            return Err(error);
        }
        match sender.send_timeout(Err(error), CLOSE_POLL) {
            Ok(()) => self.engine.log.directory.runtime().sleep(ERROR_PAUSE),
            Err(unsent) if unsent.is_timeout() => {}
            Err(_) => return Err(Error::Closed),
        }
        Ok(())
    }
}

/// Returns how much room the buffer has. While it is drained very quickly, this first waits until half of
/// it is free. Refills of a few messages each would keep the acks waiting for the consumer's lock.
fn wait_for_half(sender: &Sender<Item>) -> usize {
    let (capacity, mut len) = (sender.capacity().unwrap_or(0), sender.len());
    while len > capacity / 2 {
        (0..SPINS_FOR_A_RECEIVE).for_each(|_| std::hint::spin_loop());
        if std::mem::replace(&mut len, sender.len()) == len {
            break;
        }
    }
    capacity - len
}
