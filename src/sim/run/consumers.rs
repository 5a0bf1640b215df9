//! The steps that change a consumer by hand: `seek`, `remove` and `remove_consumer`.

use std::time::Duration;

use super::Run;
use super::checks::Request;
use crate::sim::delivery::Fate;
use crate::sim::layout::Frame;
use crate::sim::model::{Finder, NAMES, Name, Return, Serial};
use crate::sim::scenario::Target;
use crate::{Error, Seek};

impl Run {
    pub(super) fn nth_consumer(&self, nth: u8) -> Name {
        let names = &self.model.settings.consumers;
        names[usize::from(nth) % names.len()]
    }

    /// A message that has an id under the present uid, and that id.
    fn nth_message(&self, nth: u8) -> Option<(u64, Serial)> {
        let nth = usize::from(nth).checked_rem(self.model.ids.len())?;
        self.model.ids.iter().nth(nth).map(|(&id, &serial)| (id, serial))
    }

    fn resolve(&self, target: Target) -> Option<Seek> {
        Some(match target {
            Target::Oldest => Seek::Oldest,
            Target::End => Seek::End,
            Target::Id { message, is_past } => {
                Seek::Id(self.nth_message(message)?.0 + u64::from(is_past))
            }
            Target::Time { message, is_past } => {
                let time = self.model.entries[self.nth_message(message)?.1].time;
                Seek::Time(time + Duration::from_millis(is_past.into()))
            }
        })
    }

    pub(super) fn seek(&mut self, target: Target, resets: bool) {
        let Some(to) = self.resolve(target) else { return };
        let (name, consumer) = (self.life().current, self.consumer());
        let skipped = consumer.stats().skipped;
        let result = if resets { consumer.reset_to(to) } else { consumer.seek(to) };
        let discards = resets || to == Seek::End;
        assert!(discards || consumer.stats().skipped == skipped, "P3: a seek skips messages");
        // It counts the corrupted messages that only their records told of.
        self.count_damaged(name, Finder::Seek);
        let Some(sought) = self.outcome(Request::Other, result) else {
            self.model.of(name).doubt_seek(to, discards);
            self.reader(name).pause.start = Duration::ZERO;
            self.release(true);
            // Whether its deliveries are stale is unknown, and a nack has the same result either way.
            // A process that has died in the seek makes no further call.
            while self.disk.crashed().is_none()
                && let Some(nth) = self.life().held.iter().position(|held| held.name == name)
            {
                self.settle(nth, Some(Return::Nack));
            }
            return self.model.of(name).states(|_, _| true).for_each(|it| it.tries.may_restart());
        };
        self.synced();
        assert_eq!(sought.depth, consumer.depth(), "a seek reports the wrong depth");
        let present = self.read_backlog(name);
        let (kept, restarted) = self.model.of(name).seek(to, discards, &sought, &present);
        self.reader(name).pause = Default::default();
        // Between the two it is unknown whether a delivery is stale, and a release has the same
        // result either way.
        for held in self
            .life()
            .held
            .extract_if(.., |it| it.name == name && (kept..restarted).contains(&it.serial))
        {
            held.delivery.release();
        }
        self.make_stale(name, restarted);
        let has_failed = self.life().has_failed;
        self.release(has_failed);
        // It may have found messages that are too old already, if the clock has just been set.
        self.take_events();
    }

    fn make_stale(&mut self, name: Name, first: Serial) {
        for held in &mut self.life().held {
            held.is_stale |= held.name == name && held.serial >= first;
        }
    }

    pub(super) fn remove(&mut self, message: u8) {
        let Some((id, serial)) = self.nth_message(message) else { return };
        let (name, is_harmed) = (self.life().current, self.model.entries[serial].harm.is_some());
        let fate = self.model.of(name).state(serial).now;
        let result = self.consumer().remove(id);
        let Some(was_unacked) = self.outcome(Request::Remove(serial), result) else { return };
        let may_have_expired = self.model.of(name).state(serial).now == Fate::May;
        if was_unacked {
            assert_ne!(fate, Fate::Never, "message {serial} is removed twice");
            assert_eq!(self.model.of(name).state(serial).now, Fate::Never, "it is not counted");
            self.model.of(name).state(serial).sync();
        } else if !is_harmed {
            assert!(fate != Fate::Must || may_have_expired, "message {serial} cannot be removed");
            self.model.of(name).state(serial).leave();
        }
    }

    pub(super) fn remove_consumer(&mut self, name: Name) {
        let (queue, mut settings) = (self.queue(), self.model.settings.clone());
        settings.consumers.retain(|&other| other != name);
        if settings.consumers.is_empty() {
            let refused = queue.remove_consumer(NAMES[name]);
            return assert!(matches!(refused, Err(Error::InvalidOptions { .. })), "{refused:?}");
        }
        self.stored_settings.propose(&settings);
        let is_short_of_space = self.may_be_short_of_space(Frame::EMPTY);
        let result = queue.remove_consumer(NAMES[name]);
        let had_failed = std::mem::take(&mut self.life().has_failed);
        if self.outcome(Request::Other, result).is_some() {
            assert!(queue.consumer(NAMES[name]).is_err(), "a removed consumer is still there");
            self.stored_settings.sync(&settings);
            if !self.life().has_failed && !is_short_of_space {
                self.stored_settings.sync_header(&settings);
            }
        }
        self.life().has_failed |= had_failed;
        if queue.consumer(NAMES[name]).is_ok() {
            return;
        }
        self.make_stale(name, 0);
        let life = self.life();
        life.readers.remove(&name);
        life.route.take_if(|route| route.name == name);
        life.current = settings.consumers[0];
        self.model.settings = settings;
        // A crash before the removal is stored leaves the consumer every message.
        let is_stored = |it: crate::inspect::Snapshot| {
            Ok(it.consumers.iter().all(|consumer| consumer.name != NAMES[name]))
        };
        if self.disk.crashed().is_none() || self.disk.observe(is_stored).unwrap() {
            self.release(had_failed);
        }
    }
}
