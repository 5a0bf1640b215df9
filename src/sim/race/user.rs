//! The threads that use a queue. Each tells the model when its calls begin and end.
//!
//! A method returns `None` once its thread should end. After a crash, the calls in progress go on
//! against a disk that refuses everything, and the model ignores what they return.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fastrand::Rng;

use super::life::{Life, SOURCE};
use super::model::{Handout, LONGEST_WAIT, Settlement};
use super::{CONSUMERS, Operation, SYNC_INTERVAL};
use crate::sys::FOREVER;
use crate::{BatchLimits, Consumer, Delivery, Durability, Error, Result, Seek};

const MILLISECOND: Duration = Duration::from_millis(1);

pub(super) struct User {
    pub life: Arc<Life>,
    pub rng: Rng,
}

/// Makes a call that has a blocking and an async form. `None` if it was cancelled.
#[cfg(feature = "async")]
macro_rules! either {
    ($user:ident, $timeout:expr, $blocking:expr, $future:expr) => {
        if $user.life.world.race.has_tasks && $user.rng.bool() {
            $user.poll($timeout, $future)
        } else {
            Some($blocking)
        }
    };
}

#[cfg(not(feature = "async"))]
macro_rules! either {
    ($user:ident, $timeout:expr, $blocking:expr, $future:expr) => {
        Some($blocking)
    };
}

impl User {
    pub fn one_in(&mut self, chances: u32) -> bool {
        self.rng.u32(..chances) == 0
    }

    /// Unlike `Rng::choice`, it chooses the same whatever the width of `usize` is.
    pub fn choose<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.u32(..choices.len() as u32) as usize]
    }

    /// These are shorter than, equal to and longer than the engine's timers.
    fn delay(&mut self) -> Duration {
        self.choose(&[5, 20, 20, 100, 100, 100, 300, 1200]) * MILLISECOND
    }

    /// Sleeps until a round time, so that it often wakes together with other users and with timers.
    pub fn pause(&mut self) {
        let (delay, world) = (self.delay(), &self.life.world);
        let late = world.threads.now().as_micros() % delay.min(SYNC_INTERVAL).as_micros();
        world.disk.runtime.sleep(delay - Duration::from_micros(late as u64));
    }

    pub fn pause_now_and_then(&mut self, chances: u32) {
        if self.one_in(chances) {
            self.pause();
        }
    }

    pub fn run_putter(&mut self) -> Option<()> {
        let haste = self.choose(&[1, 2, 4, 16]);
        for _ in 0..self.life.world.race.puts {
            #[cfg(feature = "async")]
            if self.life.world.race.has_tasks && self.one_in(5) {
                self.put_behind_kept_futures()?;
                continue;
            }
            self.put()?;
            if self.one_in(self.life.world.race.calls_per_sync) {
                self.sync()?;
            }
            self.pause_now_and_then(haste);
        }
        Some(())
    }

    /// The lengths of a put's messages.
    pub fn choose_lens(&mut self) -> Vec<u32> {
        let (count, max) =
            (self.choose(&[1, 1, 1, 2, 3, 4]), self.life.world.race.max_message_bytes);
        Vec::from_iter((0..count).map(|_| self.rng.u32(..max)))
    }

    pub fn put_from_logger(&mut self) -> Option<()> {
        let (life, lens) = (self.life.clone(), self.choose_lens());
        let mut model = life.model().filter(|model| !model.session.is_probing)?;
        let (put, messages) = model.begin_put(&lens, None);
        model.note_logged(put);
        drop(model);
        self.end_put(put, &life.queue.put_batch(messages).map(Some))
    }

    fn put(&mut self) -> Option<()> {
        let (life, lens) = (self.life.clone(), self.choose_lens());
        let queue = &life.queue;
        let mut model = life.model()?;
        let mark = self.one_in(4).then(|| model.choose_mark(self.one_in(3)));
        let (put, messages) = model.begin_put(&lens, mark);
        drop(model);
        let result = match (mark, &messages[..]) {
            (Some(mark), _) => either!(
                self,
                FOREVER,
                queue.put_from(SOURCE, mark, &messages),
                queue.put_from_async(SOURCE, mark, &messages)
            ),
            (None, [one]) => either!(self, FOREVER, queue.put(one), queue.put_async(one))
                .map(|result| result.map(|id| Some(id..id + 1))),
            (None, all) => either!(self, FOREVER, queue.put_batch(all), queue.put_batch_async(all))
                .map(|result| result.map(Some)),
        };
        match result {
            Some(result) => self.end_put(put, &result),
            None => Some(()),
        }
    }

    pub fn end_put(&self, put: usize, result: &Result<Option<Range<u64>>>) -> Option<()> {
        self.life.model()?.end_put(put, result);
        if self.life.world.race.durability == Durability::Synced {
            self.life.note_promise();
        }
        (!matches!(result, Err(Error::Closed))).then_some(())
    }

    /// Gets and settles messages until the queue has no more.
    pub fn run_getter(&mut self, index: usize, consumer: &Consumer) -> Option<()> {
        let (haste, mut held) = (self.choose(&[2, 6, 24]), Vec::new());
        #[cfg(feature = "async")]
        let _kept = self.keep_a_get(index, consumer)?;
        while !self.life.is_stopping() || !held.is_empty() {
            self.pause_now_and_then(haste);
            // Waiting without end while it holds messages could keep the putters waiting too.
            let timeout = match self.rng.u8(..4) {
                0 => Duration::ZERO,
                2.. if held.is_empty() => FOREVER,
                _ => self.delay(),
            };
            let count = self.get(index, consumer, timeout, &mut held);
            let may_keep = count > Some(0) && !self.life.is_stopping();
            let keep = if may_keep { self.choose(&[0, 0, 0, 1, 3]) } else { 0 };
            while held.len() > keep {
                let (handout, delivery) =
                    held.swap_remove(self.rng.u32(..held.len() as u32) as usize);
                self.settle_somehow(index, handout, delivery)?;
            }
            if count? > 0 && self.one_in(self.life.world.race.calls_per_sync) {
                self.sync()?;
                if self.life.world.race.operations.contains(&Operation::Inspect) {
                    self.inspect(index)?;
                }
            }
        }
        Some(())
    }

    /// Returns how many messages it got. Those that it has not settled are added to `held`.
    fn get(
        &mut self,
        index: usize,
        consumer: &Consumer,
        timeout: Duration,
        held: &mut Vec<(Handout, Delivery)>,
    ) -> Option<usize> {
        let (life, limit) = (self.life.clone(), self.choose(&[1, 1, 1, 2, 4, 8]));
        let began = life.model()?.begin_get(index, limit);
        if limit == 1 {
            let result = either!(self, timeout, consumer.get_timeout(timeout), async {
                consumer.get_async().await.map(Some)
            });
            let seen = result.as_ref().map(|result| result.as_ref().map(Option::as_slice));
            let handouts = life.model()?.end_get(index, began, seen);
            let count = handouts.len();
            held.extend(handouts.into_iter().zip(unless_closed(result)?.flatten()));
            return Some(count);
        }

        let linger = if self.one_in(3) { self.delay() } else { Duration::ZERO };
        let limits = BatchLimits::new(limit).linger(linger).timeout(timeout);
        let result =
            either!(self, FOREVER, consumer.get_batch(limits), consumer.get_batch_async(limits));
        let handouts = life.model()?.end_get(index, began, result.as_ref().map(Result::as_deref));
        let (count, Some(batch)) = (handouts.len(), unless_closed(result)?) else {
            return Some(0);
        };
        match self.rng.u8(..8) {
            0..3 => self.settle(&handouts, Settlement::Ack, |_| batch.ack())?,
            3 => self.settle(&handouts, Settlement::Nack, |_| {
                batch.nack();
                Ok(())
            })?,
            _ => held.extend(handouts.into_iter().zip(batch)),
        }
        Some(count)
    }

    pub fn settle_somehow(
        &mut self,
        index: usize,
        handout: Handout,
        delivery: Delivery,
    ) -> Option<()> {
        let how = self.choose_settlement(index);
        self.settle(&[handout], how, |time| apply(how, delivery, time))
    }

    fn choose_settlement(&mut self, consumer: usize) -> Settlement {
        let race = &self.life.world.race;
        let has_dead_letters = consumer == 0 && race.max_failures.is_some();
        match self.rng.u8(..32) {
            _ if !race.has_retries => Settlement::Ack,
            0..3 => Settlement::Nack,
            12 => Settlement::Release,
            13..15 => Settlement::Drop,
            3..5 => Settlement::RetryAfter(self.delay()),
            // It pins its segment for long enough to be compacted.
            5..7 => Settlement::RetryAfter(LONGEST_WAIT),
            7 => Settlement::RetryAt(self.delay()),
            8 => Settlement::BackOff(self.delay()),
            9..12 if has_dead_letters => Settlement::Reject,
            _ => Settlement::Ack,
        }
    }

    /// `call` is given the time of the wall clock.
    fn settle(
        &self,
        handouts: &[Handout],
        how: Settlement,
        call: impl FnOnce(SystemTime) -> Result<()>,
    ) -> Option<()> {
        let mut model = self.life.model()?;
        model.begin_settling(handouts, how);
        let time = model.wall_clock();
        drop(model);
        let result = call(time);
        self.life.model()?.end_settling(handouts, how, &result);
        Some(())
    }

    /// Gets and acks every message of a consumer that nobody else uses.
    pub fn drain(&mut self, index: usize, consumer: &Consumer) -> Option<()> {
        loop {
            let began = self.life.model()?.begin_get(index, 16);
            let batch = consumer.get_batch(BatchLimits::new(16).timeout(2 * LONGEST_WAIT));
            let handouts = self.life.model()?.end_get(index, began, Some(batch.as_deref()));
            self.settle(&handouts, Settlement::Ack, |_| batch?.ack())?;
            if handouts.is_empty() || consumer.depth() == 0 {
                assert_eq!(consumer.depth(), 0, "P7: the depth counts messages that never come");
                return self.stats(index, consumer);
            }
        }
    }

    pub fn run_operator(&mut self, may_end_queue: bool) -> Option<()> {
        let life = self.life.clone();
        for _ in 0..self.rng.u32(2..8) {
            self.pause_now_and_then(2);
            let index = self.choose(&Vec::from_iter(life.consumers.keys().copied()));
            let consumer = &life.consumers[&index];
            match self.choose(life.world.race.operations) {
                Operation::Stats => self.stats(index, consumer),
                Operation::Sync => self.sync(),
                Operation::Inspect => self.inspect(index),
                Operation::Clear => self.clear(),
                Operation::Seek => self.seek(index, consumer),
                Operation::Remove => self.remove(index, consumer),
                Operation::RemoveConsumer => self.remove_consumer(index),
            }?;
        }
        match self.rng.u8(..10) {
            0 if may_end_queue => self.finish(),
            1 if may_end_queue => self.close(),
            _ => Some(()),
        }
    }

    pub fn stats(&self, index: usize, consumer: &Consumer) -> Option<()> {
        let began = self.life.model()?.record(format_args!("asks for stats"));
        let stats = consumer.stats();
        self.life.model()?.end_stats(index, began, &stats);
        Some(())
    }

    pub fn inspect(&self, index: usize) -> Option<()> {
        let began = self.life.model()?.record(format_args!("inspects {}", CONSUMERS[index]));
        let found = self.life.world.inspect(index);
        self.life.model()?.end_inspect(index, began, found);
        Some(())
    }

    fn sync(&mut self) -> Option<()> {
        let life = self.life.clone();
        let began = life.model()?.record(format_args!("syncs"));
        if let Some(result) = either!(self, FOREVER, life.queue.sync(), life.queue.sync_async()) {
            life.model()?.end_sync(began, result);
            life.note_promise();
        }
        Some(())
    }

    fn clear(&self) -> Option<()> {
        let began = self.life.model()?.begin_clear();
        let result = self.life.queue.clear();
        self.life.model()?.end_clear(began, result);
        self.life.note_promise();
        Some(())
    }

    fn seek(&mut self, index: usize, consumer: &Consumer) -> Option<()> {
        let life = self.life.clone();
        let mut model = life.model()?;
        if !model.reserve(index) {
            return Some(());
        }
        let to = match (self.rng.u8(..6), model.choose_id(&mut self.rng)) {
            (0, _) => Seek::End,
            (1, _) => Seek::Time(model.wall_clock() - self.delay()),
            (2, _) | (_, None) => Seek::Oldest,
            (_, Some(id)) => Seek::Id(id),
        };
        let resets = self.rng.bool();
        let discards = resets || to == Seek::End;
        let began = model.begin_seek(index, to, discards);
        drop(model);
        let result = if resets { consumer.reset_to(to) } else { consumer.seek(to) };
        life.model()?.end_seek(index, to, discards, began, result);
        life.note_promise();
        Some(())
    }

    fn remove(&mut self, index: usize, consumer: &Consumer) -> Option<()> {
        let mut model = self.life.model()?;
        let Some(id) = model.choose_id(&mut self.rng).filter(|_| model.reserve(index)) else {
            return Some(());
        };
        let began = model.begin_remove(index, id);
        drop(model);
        let result = consumer.remove(id);
        self.life.model()?.end_remove(index, id, began, result);
        self.life.note_promise();
        Some(())
    }

    fn remove_consumer(&self, index: usize) -> Option<()> {
        if index > 0 && self.life.model()?.begin_remove_consumer(index) {
            let result = self.life.queue.remove_consumer(CONSUMERS[index]);
            self.life.model()?.end_remove_consumer(index, result);
            self.life.note_promise();
        }
        Some(())
    }

    pub fn finish(&self) -> Option<()> {
        self.life.model()?.begin_finish();
        self.life.queue.finish();
        self.life.model()?.end_finish();
        Some(())
    }

    pub fn close(&mut self) -> Option<()> {
        let life = self.life.clone();
        life.model()?.begin_close();
        let result = either!(self, FOREVER, life.queue.close(), life.queue.close_async())?;
        life.model()?.end_close(result);
        Some(())
    }
}

/// What a get has returned, unless it was cancelled or has failed. `None` if there will be no more.
fn unless_closed<T>(result: Option<Result<T>>) -> Option<Option<T>> {
    (!matches!(result, Some(Err(Error::Closed)))).then(|| result?.ok())
}

fn apply(how: Settlement, delivery: Delivery, now: SystemTime) -> Result<()> {
    match how {
        Settlement::Ack => return delivery.ack(),
        Settlement::Reject => return delivery.reject(),
        Settlement::Nack => delivery.nack(),
        Settlement::Drop => drop(delivery),
        Settlement::Release => delivery.release(),
        Settlement::RetryAfter(delay) => delivery.retry_after(delay),
        Settlement::RetryAt(delay) => delivery.retry_at(now + delay),
        Settlement::BackOff(delay) => delivery.back_off(delay),
    }
    Ok(())
}
