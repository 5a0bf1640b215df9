//! The puts and gets that several cases share.

use std::path::Path;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use diskq::{Consumer, Delivery, Error, Options, Queue};

use crate::contestants::drain;
use crate::messages::{Check, Source};
use crate::threads::joined;
use crate::work::rate;

pub const NAME: &str = "bench";
/// The size of a message, unless a case needs another.
pub const SIZE: usize = 256;
/// A delay that no case outlasts.
pub const HOUR: Duration = Duration::from_secs(3600);

/// Opens a queue on a simulated disk, where each fsync takes so long.
#[cfg(feature = "sim")]
pub fn on_slow_disk(options: &Options, fsync: Duration) -> Result<Queue> {
    Ok(diskq::sim::Disk::with_threads(1, fsync).open(options)?)
}

#[cfg(not(feature = "sim"))]
pub fn on_slow_disk(_: &Options, _: Duration) -> Result<Queue> {
    anyhow::bail!("it needs the feature `sim`")
}

pub fn put_each(queue: &Queue, source: &mut Source, messages: u64) -> Result<()> {
    Ok((0..messages).try_for_each(|_| queue.put(source.next()).map(drop))?)
}

/// Puts `batches` batches of `batch` messages each.
pub fn put_batches(queue: &Queue, size: usize, batch: usize, batches: u64) -> Result<()> {
    let mut source = Source::new(0, size, batch);
    Ok((0..batches)
        .try_for_each(|_| queue.put_batch(source.next().chunks_exact(size)).map(drop))?)
}

/// Returns the messages a second, once they have come back from the reopened queue.
pub fn time_puts(
    dir: &Path,
    options: &Options,
    messages: u64,
    put: impl FnOnce(&Queue) -> Result<()>,
) -> Result<f64> {
    let queue = options.open(dir, NAME)?;
    let start = Instant::now();
    put(&queue)?;
    let rate = rate(messages, start);
    queue.close()?;
    read_back(&options.open(dir, NAME)?, Check::full(SIZE, 1), messages)?;
    Ok(rate)
}

/// Gets a message that must be ready, and checks it.
pub fn take(queue: &Queue, check: &mut Check) -> Result<Delivery> {
    let message = queue.try_get()?.context("a message did not come back")?;
    check.message(&message)?;
    Ok(message)
}

/// Waits for a message. Returns `None` once the queue is closed, or finished and empty.
pub fn next(queue: &Queue) -> Result<Option<Delivery>> {
    match queue.get() {
        Err(Error::Closed) => Ok(None),
        message => Ok(Some(message?)),
    }
}

/// Drains and closes the queue. With those that `check` has seen, `put` messages must come back.
pub fn read_back(queue: &Queue, mut check: Check, put: u64) -> Result<()> {
    drain(queue, &mut check)?;
    check.finish(put)?;
    Ok(queue.close()?)
}

/// Gets and acks the consumer's backlog, which must be `put` messages.
pub fn drain_consumer(consumer: &Consumer, put: u64) -> Result<()> {
    let mut check = Check::cheap(SIZE);
    while let Some(message) = consumer.try_get()? {
        check.message(&message)?;
        message.ack()?;
    }
    check.finish(put)
}

/// A consumer that acks each message at once, or none. Either way, all messages are checked.
pub struct Follower {
    queue: Queue,
    thread: JoinHandle<Result<Check>>,
}

impl Follower {
    pub fn start(queue: &Queue, mut check: Check, is_running: bool) -> Self {
        let shared = queue.clone();
        let thread = thread::spawn(move || {
            if is_running {
                follow(&shared, |message| check.message(message))?;
            }
            Ok(check)
        });
        Self { queue: queue.clone(), thread }
    }

    /// Ends the puts, checks that `put` messages come back, and closes the queue.
    pub fn finish(self, put: u64) -> Result<()> {
        self.queue.finish();
        let mut check = joined(self.thread.join())?;
        follow(&self.queue, |message| check.message(message))?;
        check.finish(put)?;
        Ok(self.queue.close()?)
    }
}

/// Gets, checks and acks until the queue is finished and empty.
pub fn follow(queue: &Queue, mut check: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    while let Some(message) = next(queue)? {
        check(&message)?;
        message.ack()?;
    }
    Ok(())
}

/// Makes one put each `gap`, and returns how long each took. After a stall, the puts that are
/// overdue follow at once.
pub fn paced_puts(
    queue: &Queue,
    source: &mut Source,
    gap: Duration,
    puts: u64,
) -> Result<Vec<Duration>> {
    let start = Instant::now();
    let put = |number| {
        sleep_until(start + gap * number as u32);
        let message = source.next();
        Ok(timed(|| queue.put(message))?.0)
    };
    (0..puts).map(put).collect()
}

pub fn sleep_until(time: Instant) {
    thread::sleep(time.saturating_duration_since(Instant::now()));
}

pub fn timed<T, E>(call: impl FnOnce() -> Result<T, E>) -> Result<(Duration, T), E> {
    let start = Instant::now();
    let value = call()?;
    Ok((start.elapsed(), value))
}
