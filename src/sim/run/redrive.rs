//! A redrive of the current consumer's messages, into memory. `Step::PutPipelined` stands for the
//! other end.

use super::Run;
use super::checks::Request;
use crate::redrive::{self, Outgoing, Target};
use crate::sim::model::{Finder, Return, Serial};
use crate::{Delivery, Error, Result};

#[derive(Default)]
struct Arrivals {
    written: Vec<Vec<u8>>,
    synced: usize,
}

impl Target for Arrivals {
    fn write(&mut self, payloads: &[&[u8]], written: &mut usize) -> Result<()> {
        self.written.extend(payloads.iter().map(|payload| payload.to_vec()));
        *written = payloads.len();
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        self.synced = self.written.len();
        Ok(())
    }
}

impl Run {
    pub(super) fn redrive(&mut self, bits: u8) {
        let (name, consumer, start) = (self.life().current, self.consumer(), self.uptime());
        let passes = |serial: Serial| bits >> (serial % 8) & 1 == 1;
        let (mut seen, mut target) = (Vec::new(), Arrivals::default());
        let filter = |delivery: &Delivery| {
            let serial = self.model.identify(delivery.id(), delivery.enqueued_at(), delivery);
            seen.push((serial, delivery.attempts(), delivery.failures()));
            passes(serial)
        };
        let result = Outgoing::new(&consumer, filter, u64::MAX)
            .and_then(|mut source| redrive::run(&mut source, &mut target));

        let moved = seen.iter().map(|&(serial, ..)| serial).filter(|&serial| passes(serial));
        let arrived = target.written[..target.synced].iter().flat_map(|it| self.model.find(it));
        assert!(moved.eq(arrived), "P2: what a redrive has taken is not synced in its target");
        if self.route_of(name).is_none() {
            self.model.of(name).states(|_, _| true).for_each(|state| state.tries.revive());
        }
        let moment = self.moment(name);
        let mut backlog = self.model.of(name);
        for &(serial, attempts, failures) in &seen {
            backlog.state(serial).tries.hand_out(attempts, failures, &moment);
        }
        // What it has read is not among the damaged, even if its frame is.
        let has_stopped = matches!(result, Err(Error::InvalidOptions { .. }));
        self.count_damaged(name, if has_stopped { Finder::Other } else { Finder::Get });
        let mut backlog = self.model.of(name);
        for &(serial, ..) in &seen {
            let state = backlog.state(serial);
            state.tries.give_back(Return::Release, &moment);
            if passes(serial) {
                state.leave();
            }
        }
        if has_stopped {
            backlog.states(|_, _| true).for_each(|state| state.tries.may_have_been_released());
            let others = seen.iter().filter(|&&(serial, ..)| !passes(serial)).count();
            let has_reason = others > self.setup.max_scheduled() || self.may_be_held_up(name);
            assert!(has_reason || self.uptime() > start, "a redrive stops for no reason");
        }
        // Unlike a get, a redrive ends with a sync.
        let is_sync_error = matches!(result, Err(Error::SyncFailed { .. }));
        let request = if is_sync_error { Request::Other } else { Request::Get };
        let has_ended = self.outcome(request, if has_stopped { Ok(()) } else { result }).is_some();

        if has_ended && !has_stopped && self.uptime() == start {
            let first = self.model.of(name).first_due(&moment);
            let is_seen = |serial| seen.iter().any(|&(other, ..)| other == serial);
            assert!(first.is_none_or(is_seen), "P3: a redrive has missed message {first:?}");
        }
        if has_ended && !has_stopped && target.synced > 0 {
            self.synced();
        }
    }
}
