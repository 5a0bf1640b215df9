//! The steps that are calls on an open queue.

use std::time::Duration;

use super::checks::Request;
use super::{Run, SOURCES};
use crate::sim::layout;
use crate::sim::marks::Source;
use crate::sim::model::{MIN_PAYLOAD_BYTES, Serial};
use crate::sim::scenario::{AtCap, Step, large_len_of, len_of, tenths};
use crate::sim::watchdog::without_waiting;
use crate::{BatchLimits, Delivery, Error, Result};

impl Run {
    pub(super) fn call(&mut self, step: Step) {
        let queue = self.queue();
        match step {
            Step::Put { size } => self.put(None, &[len_of(size)]),
            Step::PutLarge { size } => self.put(None, &[large_len_of(size)]),
            Step::PutBatch { messages, size } => self.put(None, &lens(messages, size)),
            Step::PutFrom { source, is_replay, messages, size } => {
                let source = usize::from(source) % SOURCES.len();
                let Source { lowest, highest, .. } = self.sources[source];
                let mark = if is_replay && lowest > 0 { lowest } else { highest + 1 };
                self.put(Some((source, mark)), &lens(messages, size));
            }
            Step::ForgetSource(source) => {
                let source = usize::from(source) % SOURCES.len();
                self.sources[source].doubt();
                if self.outcome(Request::Other, queue.forget_source(SOURCES[source])).is_some() {
                    self.sources[source] = Source::default();
                }
            }
            Step::Get => _ = self.get(),
            Step::TryGet => _ = self.receive(queue.try_get().map(Vec::from_iter)),
            Step::GetBatch { messages, size } => {
                self.get_batch(1 + usize::from(messages), len_of(size))
            }
            Step::Peek => self.peek(),
            Step::Consume(messages) => {
                for _ in 0..messages {
                    if self.get() == 0 {
                        break;
                    }
                    let newest = self.life().held.len() - 1;
                    self.settle(newest, None);
                }
            }
            Step::Ack(held) => self.settle(held.into(), None),
            Step::Nack(held) => self.settle(held.into(), Some(Duration::ZERO)),
            Step::RetryAfter { held, tenths: delay } => {
                self.settle(held.into(), Some(tenths(delay)))
            }
            Step::Sync => {
                if self.outcome(Request::Other, queue.sync()).is_some() {
                    self.synced();
                }
            }
            Step::Clear => {
                let depth = queue.depth();
                if let Some(cleared) = self.outcome(Request::Other, queue.clear()) {
                    assert_eq!((cleared, queue.depth()), (depth, 0));
                    self.model.remove_oldest(u64::MAX);
                    self.synced();
                }
            }
            Step::Finish => {
                queue.finish();
                self.life().is_finished = true;
            }
            Step::Wait(time) => self.wait(tenths(time % 32)),
            Step::Delete => self.delete(),
            other => unreachable!("{other:?} is no call"),
        }
        self.check();
    }

    fn put(&mut self, source: Option<(usize, u64)>, lens: &[usize]) {
        let queue = self.queue();
        let lens = &Vec::from_iter(lens.iter().map(|&len| len.max(MIN_PAYLOAD_BYTES)));
        let frame = layout::Frame::new(source.map(|(source, _)| SOURCES[source]), lens);
        if self.setup.at_cap == AtCap::Block && self.may_be_full(frame) {
            return;
        }
        let batch = self.model.begin_put(lens, self.wall_clock(), self.uptime());
        let payloads = self.model.entries[batch.clone()].iter().map(|entry| &entry.payload);
        let result = without_waiting(|| match source {
            Some((source, mark)) => queue.put_from(SOURCES[source], mark, payloads),
            None => queue.put_batch(payloads).map(Some),
        });
        let is_unknown =
            self.disk.crashed().is_some() || matches!(result, Err(Error::SyncFailed { .. }));
        let source =
            source.map(|(source, mark)| (source, mark, mark > self.sources[source].lowest));
        let is_new = source.is_none_or(|(_, _, is_new)| is_new);
        if !is_new || (result.is_err() && !is_unknown) {
            self.model.refuse(batch.clone());
        } else if let Some((source, mark, _)) = source {
            self.sources[source].begin_put(mark, batch.clone());
        }

        let Some(ids) = self.outcome(Request::Put(frame), result) else { return };
        assert!(!self.life().is_finished, "a finished queue took a put");
        assert_eq!(ids.is_some(), is_new, "a replay was queued, or a new put was not");
        let Some(ids) = ids else { return };
        self.model.accept(batch, ids);
        if let Some(unsynced) = self.setup.is_synced.then_some(0).or(self.setup.sync_every()) {
            self.model.sync_puts(unsynced);
        }
        if let Some((source, mark, _)) = source {
            assert_eq!(queue.source_mark(SOURCES[source]), Some(mark));
            self.sources[source].accept(mark, self.setup.is_synced);
        }
    }

    /// Returns how many messages came.
    fn get(&mut self) -> usize {
        let queue = self.queue();
        let is_due = self.model.first_due(self.uptime()).is_some() && !self.may_be_at_limit();
        let is_drained = self.life().is_finished && self.model.depth().end == 0;
        self.receive(if is_due || is_drained {
            without_waiting(|| queue.get()).map(|delivery| vec![delivery])
        } else {
            queue.try_get().map(Vec::from_iter)
        })
    }

    fn get_batch(&mut self, messages: usize, bytes: usize) {
        let limits = BatchLimits::new(messages).bytes(bytes).timeout(Duration::ZERO);
        let result = self.queue().get_batch(limits).map(Vec::from_iter);
        if let Ok(batch) = &result {
            let (count, total) = (batch.len(), batch.iter().map(|d| d.len()).sum::<usize>());
            assert!(count <= messages && (count <= 1 || total <= bytes), "a batch is too large");
        }
        self.receive(result);
    }

    /// Checks and holds what a get has returned. Returns how many messages that is.
    fn receive(&mut self, result: Result<Vec<Delivery>>) -> usize {
        let Some(deliveries) = self.outcome(Request::Get, result) else {
            self.count_damaged();
            return 0;
        };
        let (count, mut last) = (deliveries.len(), None);
        for delivery in deliveries {
            assert!(delivery.enqueued_at() >= self.cutoff(), "an expired message was delivered");
            let serial = self.model.identify(delivery.id(), delivery.enqueued_at(), &delivery);
            self.model.hand_out(serial, delivery.attempts(), self.uptime());
            self.life().held.push((serial, delivery));
            last = Some(serial);
        }
        self.check_reader(last);
        count
    }

    fn peek(&mut self) {
        let Some(message) = self.outcome(Request::Get, self.queue().peek()) else {
            return self.count_damaged();
        };
        let serial = message.map(|m| self.model.identify(m.id(), m.enqueued_at(), &m));
        let due = self.model.first_due(self.uptime());
        assert!(
            due.zip(serial).is_none_or(|(due, serial)| due >= serial),
            "P1: peek passes over {due:?}"
        );
        self.check_reader(serial);
    }

    /// Checks a reader that has stopped at the message `reached`, or has found none.
    fn check_reader(&mut self, reached: Option<Serial>) {
        self.count_damaged();
        if reached.is_none() {
            let is_drained = self.life().is_finished && self.queue().depth() == 0;
            assert!(!is_drained, "a finished queue with no message left does not say Closed");
            if self.may_be_at_limit() {
                return;
            }
            let due = self.model.first_due(self.uptime());
            assert!(due.is_none(), "P3: message {due:?} does not come");
        }
        self.model.check_damage_is_counted(reached, self.uptime());
    }

    /// Only a get or a peek finds damage, so `check` allows no other call to raise the count.
    fn count_damaged(&mut self) {
        let damaged = self.queue().stats().damaged;
        let count = damaged - std::mem::replace(&mut self.life().damaged, damaged);
        self.model.count_damaged(count, self.uptime());
    }

    /// Whether `max_in_flight` may keep a message back that is due.
    fn may_be_at_limit(&self) -> bool {
        let uptime = self.uptime();
        let busy = self.model.count(|entry| entry.state.busy_until > uptime).end;
        busy >= self.setup.max_in_flight() as u64
    }

    /// Acks a held message, or retries it after `delay`.
    fn settle(&mut self, nth: usize, delay: Option<Duration>) {
        let held = &mut self.life().held;
        let Some(nth) = nth.checked_rem(held.len()) else { return };
        let (serial, delivery) = held.remove(nth);
        if let Some(delay) = delay {
            delivery.retry_after(delay);
            self.model.entries[serial].state.busy_until = self.uptime() + delay;
        } else {
            delivery.ack().unwrap();
            self.model.entries[serial].state.leave();
        }
    }
}

/// Up to seven lengths, each shorter than the last.
fn lens(messages: u8, size: u8) -> Vec<usize> {
    (1..=usize::from(messages % 8)).map(|nth| len_of(size) / nth).collect()
}
