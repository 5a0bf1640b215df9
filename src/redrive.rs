//! Moves messages from one queue to another, and unwraps dead-letter records on the way.
//!
//! A batch is written and synced in the target, and only then acked in the source. So a crash in
//! between may repeat it, but cannot lose it. Either end may be in another process.

use std::time::Duration;

use crate::adapters::Batch;
use crate::consumer::{self, Consumer, Limits, Purpose, Return};
use crate::delivery::Delivery;
use crate::error::{Error, Result};
use crate::format::dead_letter::DeadLetter;
use crate::format::position::Id;
use crate::log::put::{self, Syncing};
use crate::queue::Queue;
use crate::sys::{Caller, Directory, block_on};

/// So many messages share an fsync. The timeout is for other holders to settle theirs.
const BATCH: Limits = Limits {
    messages: 4096,
    bytes: 4 << 20,
    linger: Duration::ZERO,
    timeout: Duration::from_secs(1),
};

impl Queue {
    /// Moves the messages that this queue holds now, and that pass `filter`, to the end of `target`.
    /// Returns their number. They keep their order, and a [record](DeadLetter) is unwrapped. Messages
    /// that are in flight or wait for a retry are left alone, and so are those that arrive meanwhile.
    ///
    /// Messages are synced in `target` before they are acked here, so a crash or an error may repeat
    /// some, but loses none. A full `target` is treated as by [`put`](Self::put).
    ///
    /// The messages that `filter` refuses are held back until the call ends, which counts as no
    /// failure. Beyond [`max_scheduled`](crate::Options::max_scheduled) of them, it stops with
    /// [`InvalidOptions`](Error::InvalidOptions). That is also the error if `target` is this queue, or
    /// if this queue is encrypted and `target` is not.
    ///
    /// ```
    /// # use diskq::{DeadLetter, Queue};
    /// # let dir = tempfile::tempdir()?;
    /// # let (jobs, dead) = (Queue::open(&dir, "jobs")?, Queue::open(&dir, "dead")?);
    /// # jobs.consumer("default")?.dead_letter_records(&dead, 1)?;
    /// # jobs.put("job")?;
    /// # jobs.get()?.with_reason("timeout").nack();
    /// # dead.get()?.release();
    /// let moved = dead.redrive(&jobs, |message| {
    ///     DeadLetter::parse(message).is_some_and(|letter| letter.reason == Some("timeout"))
    /// })?;
    /// assert_eq!((moved, &jobs.get()?[..]), (1, &b"job"[..]));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn redrive(&self, target: &Queue, filter: impl FnMut(&Delivery) -> bool) -> Result<u64> {
        let (from, to) = (&self.engine().log, &target.engine().log);
        let is_same = std::sync::Arc::ptr_eq(from, to);
        let exposes_secrets = from.has_secrets() && to.config.encryption_key.is_none();
        check_route(&from.directory, &to.directory, is_same, exposes_secrets)?;
        let mut source = Outgoing::new(self.default_consumer()?, filter, u64::MAX)?;
        run(&mut source, &mut &*target)?;
        Ok(source.moved)
    }
}

pub(crate) fn check_route(
    from: &Directory,
    to: &Directory,
    is_same: bool,
    exposes_secrets: bool,
) -> Result<()> {
    let reason = match (is_same, exposes_secrets) {
        (true, _) => "they are the same queue",
        (_, true) => "its messages are encrypted, and that queue is not",
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("cannot redrive {from} to {to}: {reason}")))
}

/// Where the messages come from.
pub(crate) trait Source {
    /// Returns the payloads of the next batch. At the end there are none, and the acks are durable.
    fn take(&mut self) -> Result<Vec<&[u8]>>;
    /// Acks so many messages from the start of the batch.
    fn ack(&mut self, count: usize) -> Result<()>;
}

/// Where the messages go.
pub(crate) trait Target {
    /// Writes each payload as a put of its own, until one fails. It counts them in `written`.
    fn write(&mut self, payloads: &[&[u8]], written: &mut usize) -> Result<()>;
    fn sync(&mut self) -> Result<()>;
}

pub(crate) fn run(source: &mut impl Source, target: &mut impl Target) -> Result<()> {
    loop {
        let (payloads, mut written) = (source.take()?, 0);
        if payloads.is_empty() {
            return Ok(());
        }
        let result = target.write(&payloads, &mut written);
        if written > 0 {
            target.sync()?;
            source.ack(written)?;
        }
        result?;
    }
}

impl Target for &Queue {
    fn write(&mut self, payloads: &[&[u8]], written: &mut usize) -> Result<()> {
        let (engine, timeout) = (self.engine(), self.engine().log.config.put_timeout());
        for payload in payloads {
            put::put(engine, None, [payload], timeout, Syncing::ByCaller)?;
            *written += 1;
        }
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        Queue::sync(self)
    }
}

/// A source in this process. Whatever it has not acked comes back when it is dropped.
pub(crate) struct Outgoing<F> {
    consumer: Consumer,
    filter: F,
    /// Messages from here on have arrived since the start, perhaps by dying again.
    end: Id,
    limit: u64,
    moved: u64,
    pub batch: Batch,
    aside: Vec<Id>,
    is_overflowing: bool,
}

impl<F: FnMut(&Delivery) -> bool> Outgoing<F> {
    /// It gives at most `limit` messages.
    pub fn new(consumer: &Consumer, filter: F, limit: u64) -> Result<Self> {
        let log = &consumer.core.log;
        log.directory.check_process()?;
        let (consumer, end) = (consumer.clone(), log.written().end_position().id());
        let (batch, aside) = (Batch(Vec::new()), Vec::new());
        Ok(Self { consumer, filter, end, limit, moved: 0, batch, aside, is_overflowing: false })
    }

    /// Stops after the message with this id.
    #[cfg(feature = "control")]
    pub fn up_to(mut self, last: u64) -> Self {
        self.end = self.end.min(Id(last.saturating_add(1)));
        self
    }

    fn has_more(&self) -> Result<bool> {
        let core = &self.consumer.core;
        core.lock().check_open()?;
        Ok(self.moved < self.limit && core.view(|backlog| backlog.has_any_to_take_before(self.end)))
    }

    fn get_batch(&mut self) -> Result<()> {
        let (engine, core) = (self.consumer.engine(), &self.consumer.core);
        if self.is_overflowing {
            let limit = core.log.config.max_scheduled;
            return Err(
                self.stop(&format!("it has passed over max_scheduled, {limit}, other messages"))
            );
        }
        // The target or a client may hold the batch up, and the other getters must then go on.
        let share = (core.log.config.max_in_flight / 2).clamp(1, BATCH.messages);
        let messages = (self.limit - self.moved).min(share as u64) as usize;
        let (limits, purpose) = (Limits { messages, ..BATCH }, Purpose::TakeBefore(self.end));
        match block_on(consumer::get_batch(engine, core, limits, purpose, Caller::Thread, None)) {
            Ok(deliveries) => self.batch = Batch(deliveries),
            // After `finish` this is the end of the messages, which is looked at below.
            Err(Error::Closed) => {}
            Err(error) => return Err(error),
        }
        match self.batch.is_empty() && self.has_more()? {
            true => Err(self.stop("the queue hands out no more until other messages are acked")),
            false => Ok(()),
        }
    }

    /// Leaves those messages in the batch that pass the filter.
    fn apply_filter(&mut self) {
        let mut room = self.consumer.core.log.config.max_scheduled - self.aside.len();
        let mut verdicts = Vec::new();
        for delivery in &self.batch {
            let passes = (self.filter)(delivery);
            self.is_overflowing = !passes && room == 0;
            if self.is_overflowing {
                break;
            }
            room -= usize::from(!passes);
            verdicts.push(passes);
        }
        Batch(self.batch.0.split_off(verdicts.len())).release();

        let mut verdicts = verdicts.into_iter();
        let mut others =
            Batch(self.batch.0.extract_if(.., |_| verdicts.next() == Some(false)).collect());
        self.aside.extend(others.iter().map(|delivery| Id(delivery.id())));
        _ = others.give_back(|_| Return::Aside);
    }

    fn stop(&self, reason: &str) -> Error {
        let (core, moved) = (&self.consumer.core, self.moved);
        Error::invalid(format!("the redrive of {core} has stopped with {moved} moved: {reason}"))
    }
}

impl<F: FnMut(&Delivery) -> bool> Source for Outgoing<F> {
    fn take(&mut self) -> Result<Vec<&[u8]>> {
        while self.batch.is_empty() && self.has_more()? {
            self.get_batch()?;
            self.apply_filter();
        }
        if self.batch.is_empty() && self.moved > 0 {
            self.consumer.engine().sync()?;
        }
        let unwrap = |message| DeadLetter::parse(message).map_or(message, |letter| letter.payload);
        Ok(self.batch.iter().map(|delivery| unwrap(&delivery[..])).collect())
    }

    fn ack(&mut self, count: usize) -> Result<()> {
        let moved = Batch(self.batch.0.drain(..count.min(self.batch.len())).collect());
        self.moved += moved.len() as u64;
        moved.ack()
    }
}

impl<F> Drop for Outgoing<F> {
    fn drop(&mut self) {
        _ = self.batch.give_back(|_| Return::Untried);
        self.consumer.core.change(|state| state.backlog.end_aside(&self.aside));
    }
}
