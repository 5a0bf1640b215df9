//! The steps that are calls on an open queue.

use std::time::Duration;

use super::{Run, SOURCES};
use crate::sim::marks::Source;
use crate::sim::model::Fate;
use crate::sim::scenario::{Step, len_of, tenths};
use crate::{BatchLimits, Error};

impl Run {
    pub(super) fn call(&mut self, step: Step) {
        let queue = self.queue();
        match step {
            Step::Put { size } => self.put(None, &[len_of(size)]),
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
                if self.outcome(queue.forget_source(SOURCES[source])).is_some() {
                    self.sources[source] = Source::default();
                }
            }
            Step::Get => _ = self.get(1, usize::MAX),
            Step::GetBatch { messages, size } => {
                _ = self.get(1 + usize::from(messages), len_of(size))
            }
            Step::Peek => self.peek(),
            Step::Consume(messages) => {
                for _ in 0..messages {
                    if self.get(1, usize::MAX) == 0 {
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
            Step::Sync => self.outcome(queue.sync()).into_iter().for_each(|()| self.synced()),
            Step::Clear => {
                let depth = queue.depth();
                if let Some(cleared) = self.outcome(queue.clear()) {
                    assert_eq!((cleared, queue.depth()), (depth, 0));
                    self.model.remove_oldest(usize::MAX);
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
        let batch = self.model.begin_put(lens, self.wall_clock());
        let payloads = self.model.entries[batch.clone()].iter().map(|entry| &entry.payload);
        let result = match source {
            Some((source, mark)) => queue.put_from(SOURCES[source], mark, payloads),
            None => queue.put_batch(payloads).map(Some),
        };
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

        let Some(ids) = self.outcome(result) else { return };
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
    fn get(&mut self, messages: usize, bytes: usize) -> usize {
        let limits = BatchLimits::new(messages).bytes(bytes).timeout(Duration::ZERO);
        let Some(deliveries) = self.outcome(self.queue().get_batch(limits)) else { return 0 };
        if deliveries.is_empty() {
            self.check_nothing_is_due();
        }
        let (count, total) = (deliveries.len(), deliveries.iter().map(|d| d.len()).sum::<usize>());
        assert!(count <= messages && (count <= 1 || total <= bytes), "a batch is over its limits");
        for delivery in deliveries {
            assert!(delivery.enqueued_at() >= self.cutoff(), "an expired message was delivered");
            let serial = self.model.identify(delivery.id(), delivery.enqueued_at(), &delivery);
            self.model.hand_out(serial, delivery.attempts(), self.uptime());
            self.life().held.push((serial, delivery));
        }
        count
    }

    fn peek(&mut self) {
        match self.outcome(self.queue().peek()) {
            Some(Some(message)) => {
                let serial = self.model.identify(message.id(), message.enqueued_at(), &message);
                let due = self.model.first_due(self.uptime());
                assert!(due.is_none_or(|due| due >= serial), "P1: peek passes over {due:?}");
            }
            Some(None) => self.check_nothing_is_due(),
            None => {}
        }
    }

    fn check_nothing_is_due(&self) {
        let (entries, uptime) = (self.model.entries.iter(), self.uptime());
        let busy = entries.filter(|entry| entry.now != Fate::Never && entry.busy_until > uptime);
        let due = self.model.first_due(uptime);
        let is_at_limit = busy.count() >= self.setup.max_in_flight();
        assert!(due.is_none() || is_at_limit, "P3: message {due:?} does not come");
    }

    /// Acks a held message, or retries it after `delay`.
    fn settle(&mut self, nth: usize, delay: Option<Duration>) {
        let held = &mut self.life().held;
        let Some(nth) = nth.checked_rem(held.len()) else { return };
        let (serial, delivery) = held.remove(nth);
        if let Some(delay) = delay {
            delivery.retry_after(delay);
            self.model.entries[serial].busy_until = self.uptime() + delay;
        } else {
            delivery.ack().unwrap();
            self.model.entries[serial].leave();
        }
    }
}

/// Up to seven lengths, each shorter than the last.
fn lens(messages: u8, size: u8) -> Vec<usize> {
    (1..=usize::from(messages % 8)).map(|nth| len_of(size) / nth).collect()
}
