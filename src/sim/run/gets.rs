//! The gets of the current consumer, and the ways in which a delivery is settled.

use std::time::Duration;

use super::checks::Request;
use super::{Held, Run};
use crate::sim::model::{Finder, Name, Return, Serial, Tries, is_unset};
use crate::sim::watchdog::without_waiting;
use crate::{BatchLimits, Delivery, Error, Result};

impl Run {
    /// Returns how many messages came.
    pub(super) fn get(&mut self) -> usize {
        let (consumer, name) = (self.consumer(), self.life().current);
        let is_drained = self.life().is_finished && self.model.of(name).depth().end == 0;
        if self.owed(name).is_none() && !is_drained {
            return self.try_get();
        }
        self.receive(without_waiting(|| consumer.get()).map(|delivery| vec![delivery]))
    }

    pub(super) fn try_get(&mut self) -> usize {
        let result = self.consumer().try_get();
        self.receive(result.map(Vec::from_iter))
    }

    pub(super) fn get_batch(&mut self, messages: usize, bytes: usize) {
        let limits = BatchLimits::new(messages).bytes(bytes).timeout(Duration::ZERO);
        let result = self.consumer().get_batch(limits).map(Vec::from_iter);
        if let Ok(batch) = &result {
            let (count, total) = (batch.len(), batch.iter().map(|d| d.len()).sum::<usize>());
            assert!(count <= messages && (count <= 1 || total <= bytes), "a batch is too large");
        }
        self.receive(result);
    }

    /// Checks and holds what a get has returned. Returns how many messages that is.
    fn receive(&mut self, result: Result<Vec<Delivery>>) -> usize {
        let Some(deliveries) = self.outcome_of_get(result) else { return 0 };
        let (name, count, mut last) = (self.life().current, deliveries.len(), None);
        for delivery in deliveries {
            let time = delivery.enqueued_at();
            assert!(time >= self.cutoff() || is_unset(time), "an expired message was delivered");
            let serial = self.model.identify(delivery.id(), delivery.enqueued_at(), &delivery);
            self.check_next(name, serial);
            let (moment, is_at_limit) = (self.moment(name), self.is_at_limit(name));
            let mut backlog = self.model.of(name);
            let tries = &mut backlog.state(serial).tries;
            assert!(tries.may_be_pending || !is_at_limit, "{serial} is past max_in_flight");
            assert!(count == 1 || !tries.is_on_last_try(&moment), "a last try is in a batch");
            tries.hand_out(delivery.attempts(), delivery.failures(), &moment);
            self.life().held.push(Held { name, serial, delivery, is_stale: false });
            last = Some(serial);
        }
        self.check_reader(name, last);
        count
    }

    pub(super) fn peek(&mut self) {
        let (name, result) = (self.life().current, self.consumer().peek());
        let Some(message) = self.outcome_of_get(result) else { return };
        let serial = message.map(|m| self.model.identify(m.id(), m.enqueued_at(), &m));
        serial.into_iter().for_each(|serial| self.check_next(name, serial));
        self.check_reader(name, serial);
    }

    fn outcome_of_get<T>(&mut self, result: Result<T>) -> Option<T> {
        let (name, has_ended) = (self.life().current, matches!(result, Err(Error::Closed)));
        let outcome = self.outcome(Request::Get, result);
        if self.route_of(name).is_none() {
            self.model.of(name).states(|_, _| true).for_each(|state| state.tries.revive());
        }
        let (moment, last_due) = (self.moment(name), self.life().last_due);
        let soon = self.model.of(name).count(|_, state| {
            state.tries.is_retrying(&moment) && state.tries.latest_end() <= last_due
        });
        let may_end = soon.start == 0 || self.model.has_clock_gone_back;
        assert!(!has_ended || may_end, "gets end before a retry that is due within a minute");
        if outcome.is_none() {
            self.count_damaged(name, Finder::Get);
        }
        assert!(!has_ended || self.owed(name).is_none(), "P3: gets end before a due message");
        outcome
    }

    fn check_next(&mut self, name: Name, serial: Serial) {
        let moment = self.moment(name);
        assert!(self.reader(name).pause.start <= moment.uptime, "{serial} comes during a back-off");
        assert!(!self.model.of(name).state(serial).tries.is_dead(&moment), "{serial} is dead");
        self.model.of(name).check_next(serial, &moment);
    }

    /// Checks a reader that has stopped at the message `reached`, or has found none.
    fn check_reader(&mut self, name: Name, reached: Option<Serial>) {
        self.count_damaged(name, Finder::Get);
        if reached.is_none() {
            let is_drained = self.life().is_finished && self.consumer().depth() == 0;
            assert!(!is_drained, "a finished queue with no message left does not say Closed");
            if self.may_be_held_up(name) {
                return;
            }
            assert_eq!(self.owed(name), None, "P3: a message does not come");
        }
        let moment = self.moment(name);
        self.model.of(name).check_damage_is_counted(reached, &moment);
    }

    /// A message that is due, unless the consumer may have to wait all the same.
    fn owed(&mut self, name: Name) -> Option<Serial> {
        let moment = self.moment(name);
        self.model.of(name).first_due(&moment).filter(|_| !self.may_be_held_up(name))
    }

    pub(super) fn may_be_held_up(&mut self, name: Name) -> bool {
        let uptime = self.uptime();
        self.reader(name).pause.end > uptime
            || self.may_wait_for_suspect(name)
            || self.may_be_at_limit(name)
            || self.may_lack_records()
    }

    /// Whether `max_in_flight` may keep a message back that is due.
    fn may_be_at_limit(&mut self, name: Name) -> bool {
        if self.setup.max_in_flight.is_none() {
            return false;
        }
        let (exempt, moment) = (self.setup.max_scheduled() as u64, self.moment(name));
        let backlog = self.model.of(name);
        let busy = backlog.count(|_, state| state.tries.is_held).end;
        let is_parked = |tries: &Tries| !tries.is_held && tries.may_wait(&moment);
        let scheduled = backlog.count(|_, state| is_parked(&state.tries)).end;
        busy + scheduled.saturating_sub(exempt) >= self.setup.max_in_flight() as u64
    }

    /// Whether `max_in_flight` must keep unread messages back.
    fn is_at_limit(&mut self, name: Name) -> bool {
        let moment = self.moment(name);
        let backlog = self.model.of(name);
        let busy = backlog.count(|_, state| state.tries.is_held).start;
        let scheduled = backlog
            .count(|_, state| state.tries.is_retrying(&moment) || state.tries.is_dead(&moment))
            .start;
        let counted = busy + scheduled.saturating_sub(self.setup.max_scheduled() as u64);
        counted >= self.setup.max_in_flight() as u64
    }

    /// Acks a held message, or gives it back.
    pub(super) fn settle(&mut self, nth: usize, why: Option<Return>) {
        let held = &mut self.life().held;
        let Some(nth) = nth.checked_rem(held.len()) else { return };
        let Held { name, serial, delivery, is_stale } = held.remove(nth);
        let (moment, delivery) = (self.moment(name), delivery.with_reason(serial));
        match why {
            None => delivery.ack().unwrap(),
            Some(Return::RetryAfter(delay)) => delivery.retry_after(delay),
            Some(Return::RetryAt(delay)) => delivery.retry_at(moment.wall_clock + delay),
            Some(Return::Nack) => delivery.nack(),
            Some(Return::Drop) => drop(delivery),
            Some(Return::BackOff(delay)) => delivery.back_off(delay),
            Some(Return::Release) => delivery.release(),
            Some(Return::Reject) => match delivery.reject() {
                Err(Error::InvalidOptions { .. }) if moment.max_failures.is_none() => {}
                result => assert!(result.is_ok() && moment.max_failures.is_some(), "{result:?}"),
            },
        }
        match why {
            _ if is_stale => {}
            None => {
                let mut backlog = self.model.of(name);
                backlog.state(serial).leave();
                backlog.state(serial).tries.is_held = false;
            }
            Some(why) => self.model.of(name).state(serial).tries.give_back(why, &moment),
        }
        if let (Some(Return::BackOff(delay)), false) = (why, is_stale) {
            let (end, pause) = (moment.uptime + delay, &mut self.reader(name).pause);
            *pause = pause.start.max(end)..pause.end.max(end);
        }
        // Settling a suspect writes a note.
        self.outcome(Request::Other, Ok(()));
    }
}
