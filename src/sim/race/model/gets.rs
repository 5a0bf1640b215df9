//! What gets may hand out, and what settling a delivery does.

use std::ops::Range;
use std::time::Duration;

use super::{ConsumerModel, Key, LONGEST_WAIT, Model, Moment};
use crate::sim::race::{CONSUMERS, Event};
use crate::{Delivery, Error, Result};

/// `finish` waits for the retries that are due within this time.
const FINISH_WAITS_FOR: Duration = Duration::from_secs(60);
/// With dead letters, a delivery that is dropped for the first time waits so long.
const WAIT_AFTER_DROP: Duration = Duration::from_secs(1);
/// Even the smallest metadata file has room for so many records.
const LEAST_RECORDS: usize = 100;
/// A wait ends on a whole millisecond.
const ROUNDING: Duration = Duration::from_millis(1);

/// The model's side of a [`Delivery`].
#[derive(Clone, Copy)]
pub(in crate::sim::race) struct Handout {
    consumer: usize,
    key: Key,
    /// When its get began, and when it ended.
    asked: Moment,
    delivered: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::sim::race) enum Settlement {
    Ack,
    Nack,
    Release,
    Drop,
    RetryAfter(Duration),
    /// At so long from now.
    RetryAt(Duration),
    BackOff(Duration),
    Reject,
}

impl Model {
    pub fn begin_get(&mut self, consumer: usize, limit: usize) -> Moment {
        let began = self.record(format_args!("gets up to {limit} of {}", CONSUMERS[consumer]));
        let gets = &mut self.consumers[consumer].gets;
        gets.values_mut().for_each(|(_, overlapped)| *overlapped += limit);
        let overlapped = gets.values().map(|&(limit, _)| limit).sum();
        gets.insert(began, (limit, overlapped));
        began
    }

    /// `result` is `None` if the get was cancelled.
    pub fn end_get(
        &mut self,
        consumer: usize,
        began: Moment,
        result: Option<Result<&[Delivery], &Error>>,
    ) -> Vec<Handout> {
        let (limit, overlapped) = self.consumers[consumer].gets.remove(&began).unwrap();
        let deliveries = match result {
            Some(Ok(deliveries)) => deliveries,
            Some(Err(error)) => {
                self.fail_get(consumer, began, error);
                return Vec::new();
            }
            None => return Vec::new(),
        };
        assert!(deliveries.len() <= limit, "P1: a batch is over its limit");
        let handouts = self.receive(consumer, began, deliveries);
        self.check_order(consumer, began, deliveries.iter().map(Delivery::id).max(), overlapped);
        handouts
    }

    /// A get or a channel that began at `began` yields these messages.
    pub fn receive(
        &mut self,
        consumer: usize,
        began: Moment,
        deliveries: &[Delivery],
    ) -> Vec<Handout> {
        let keys = Vec::from_iter(
            deliveries.iter().map(|it| self.identify(it.id(), it.enqueued_at(), it)),
        );
        // A batch that has lost its messages to `clear` or a seek lingers on, and ends empty.
        self.session.is_probing &= !keys.is_empty();
        let delivered = self.record(format_args!("the get returns {keys:?}"));
        self.count(Event::Delivery, keys.len() as u64);
        let ends = [self.session.close, self.consumers[consumer].removal];
        assert!(!ends.iter().any(|end| end.ended_before(began)), "P3: a get follows the end");

        let handout = |&key| Handout { consumer, key, asked: began, delivered };
        let handouts = Vec::from_iter(keys.iter().map(handout));
        for (&handout, delivery) in handouts.iter().zip(deliveries) {
            self.deliver(handout, delivery.attempts());
        }
        handouts
    }

    /// A channel is one get that lasts until it is dropped.
    pub fn begin_channel(&mut self, consumer: usize, capacity: usize) -> Moment {
        self.begin_get(consumer, capacity)
    }

    /// Whether first attempts must have come in order of id. A channel that is dropped during a refill
    /// gives back messages that have had none.
    pub fn is_in_order(&self, consumer: usize, since: Moment) -> bool {
        let ConsumerModel { channels_being_dropped, channel_dropped, .. } =
            self.consumers[consumer];
        self.is_steady(consumer, since) && channels_being_dropped == 0 && channel_dropped < since
    }

    /// Each message in its buffer has had an attempt that nobody has seen.
    pub fn begin_dropping_channel(&mut self, consumer: usize) {
        self.record(format_args!("drops its channel"));
        self.consumers[consumer].channels_being_dropped += 1;
    }

    pub fn end_dropping_channel(&mut self, consumer: usize, began: Moment) {
        let now = self.record(format_args!("the channel is dropped"));
        let model = &mut self.consumers[consumer];
        model.gets.remove(&began);
        model.channels_being_dropped -= 1;
        model.channel_dropped = now;
        for entry in model.entries.iter_mut().filter(|entry| !entry.is_held) {
            entry.are_attempts_exact = false;
        }
    }

    pub fn fail_get(&mut self, consumer: usize, began: Moment, error: &Error) {
        self.record(format_args!("the get fails: {error}"));
        let Self { session, consumers, .. } = self;
        let has_ended = session.close.has_begun || consumers[consumer].removal.has_begun;
        // A failed fsync ends the puts, as `finish` does.
        let may_be_finished = session.finish.has_begun || session.has_io_failed;
        if has_ended || !may_be_finished || !matches!(error, Error::Closed) {
            self.check_error(error, Some(consumer));
        } else if self.is_steady(consumer, began) {
            self.consumers[consumer].is_drained = true;
            self.check_drained(consumer, self.keys());
        }
    }

    pub(super) fn check_drained(&mut self, consumer: usize, keys: Range<Key>) {
        let now = self.now();
        let is_late = |since| now.uptime + LONGEST_WAIT + ROUNDING > since + FINISH_WAITS_FOR;
        let has_late_retries = self.session.may_finish_since.is_some_and(is_late);
        for key in keys.filter(|&key| self.must_be_there(consumer, key, now)) {
            let may_wait =
                has_late_retries && self.consumers[consumer].entries[key].may_be_scheduled;
            assert!(may_wait, "P3: gets end before {}", self.describe(consumer, key));
        }
    }

    fn deliver(&mut self, Handout { consumer, key, asked, delivered }: Handout, attempts: u32) {
        self.learn_stored(self.messages[key].0, delivered);
        let (entry, name) =
            (&self.consumers[consumer].entries[key], || self.describe(consumer, key));
        let age = asked.uptime.saturating_sub(*self.time_range(key).end());
        let is_expired = |max_age| age > max_age + Duration::from_millis(1);
        assert!(!self.race.max_age.is_some_and(is_expired), "P3: {} has expired", name());

        // Beside a seek, it is unknown whether this delivery is from before it or after it.
        let is_steady = self.is_steady(consumer, asked);
        let gone = entry.gone.filter(|_| is_steady);
        assert!(self.may_be_there(key, gone, asked), "P5: {} comes back", name());
        if is_steady {
            assert!(!entry.is_held, "P1: {} is handed out while it is in flight", name());
            assert!(!entry.is_rejected, "P1: {} is handed out after its rejection", name());
            assert!(delivered.uptime >= entry.not_before, "P1: {} comes too early", name());
            let is_next = attempts == entry.attempts + 1;
            let is_exact =
                entry.are_attempts_exact && self.consumers[consumer].channels_being_dropped == 0;
            let is_counted = is_next || (!is_exact && attempts > entry.attempts);
            assert!(is_counted, "P5: {} has {attempts} attempts after {}", name(), entry.attempts);
        }
        let entry = &mut self.consumers[consumer].entries[key];
        (entry.ready, entry.are_attempts_exact) = (None, is_steady);
        (entry.is_held, entry.delivered) = (entry.is_held || is_steady, delivered);
        if is_steady {
            entry.attempts = attempts;
        }
    }

    /// A get passes over a message that was ready only if a get that it overlapped has taken that.
    fn check_order(&self, consumer: usize, began: Moment, last: Option<u64>, overlapped: usize) {
        let model = &self.consumers[consumer];
        let may_find_nothing = self.race.max_in_flight.is_some()
            || self.race.max_failures.is_some()
            || self.may_lack_records(began)
            || model.back_offs_in_progress > 0
            || model.paused_until > began.uptime;
        if !self.is_steady(consumer, began) || (last.is_none() && may_find_nothing) {
            return;
        }
        let is_passed_over = |&key: &Key| {
            let ready = model.entries[key].ready;
            ready.is_some_and(|ready| ready < began && ready.uptime <= began.uptime)
                && self.must_be_there(consumer, key, began)
                && (last.is_none() || self.id_of(key).is_some_and(|id| Some(id) < last))
        };
        let passed = Vec::from_iter(self.keys().filter(is_passed_over));
        assert!(passed.len() <= overlapped, "P1: a get passes over the messages {passed:?}");
    }

    /// Whether the metadata may have been full at some time from `since` on, and unable to grow.
    pub(super) fn may_lack_records(&self, since: Moment) -> bool {
        let entries =
            self.consumers.iter().flat_map(|consumer| consumer.entries.iter().enumerate());
        let unacked = entries.filter(|(key, entry)| self.may_be_there(*key, entry.gone, since));
        (self.race.cap.is_some() || self.session.has_io_failed) && unacked.count() >= LEAST_RECORDS
    }

    pub fn begin_settling(&mut self, handouts: &[Handout], how: Settlement) {
        let keys = Vec::from_iter(handouts.iter().map(|handout| handout.key));
        let now = self.record(format_args!("settles {keys:?}: {how:?}"));
        for &Handout { consumer, key, asked, delivered } in handouts {
            let (is_current, delay) = (self.is_steady(consumer, asked), self.delay(consumer, how));
            let model = &mut self.consumers[consumer];
            model.back_offs_in_progress += u32::from(matches!(how, Settlement::BackOff(_)));
            let entry = &mut model.entries[key];
            // Settling it has no effect if a seek has started the message afresh.
            if delivered < entry.restarted {
                continue;
            }
            entry.is_held &= !is_current;
            entry.may_be_scheduled |= !delay.is_zero() && !matches!(how, Settlement::BackOff(_));
            match how {
                Settlement::Ack => {
                    (entry.doubted, model.acks_begun) = (Some(now), model.acks_begun + 1)
                }
                Settlement::BackOff(_) | Settlement::Release => {}
                Settlement::Reject => (entry.failures, entry.is_rejected) = (u32::MAX, is_current),
                _ => entry.failures = entry.failures.saturating_add(1),
            }
            if is_current {
                entry.not_before = now.uptime + delay;
                entry.is_wait_stored = false;
            }
        }
    }

    pub fn end_settling(&mut self, handouts: &[Handout], how: Settlement, result: &Result<()>) {
        let now = self.record(format_args!("settling returns {result:?}"));
        if let Err(error) = result {
            self.check_error(error, None);
        }
        for &Handout { consumer, key, asked, delivered } in handouts {
            let is_current = self.is_steady(consumer, asked) && result.is_ok();
            let delay = self.delay(consumer, how);
            let (model, due) = (&mut self.consumers[consumer], now.uptime + delay);
            if let Settlement::BackOff(_) = how {
                model.back_offs_in_progress -= 1;
                model.paused_until = model.paused_until.max(due);
            }
            let entry = &mut model.entries[key];
            // A retry reports no error if it comes too late.
            let is_stored = !self.session.close.has_begun && !matches!(how, Settlement::BackOff(_));
            entry.is_wait_stored |= is_stored && is_current && entry.delivered == delivered;
            match how {
                // Another get may have it by now.
                _ if !is_current || entry.delivered != delivered => {}
                Settlement::Ack => _ = entry.gone.get_or_insert(now),
                Settlement::Reject => {}
                _ if delay.is_zero() => entry.ready = Some(now),
                _ => entry.ready = Some(Moment { uptime: due + ROUNDING, ..now }),
            }
        }
    }

    /// A drop waits longer with each failure, but no race allows a message more than two.
    fn delay(&self, consumer: usize, how: Settlement) -> Duration {
        match how {
            Settlement::RetryAfter(it) | Settlement::RetryAt(it) | Settlement::BackOff(it) => it,
            Settlement::Drop if consumer == 0 && self.race.max_failures.is_some() => {
                WAIT_AFTER_DROP
            }
            _ => Duration::ZERO,
        }
    }
}
