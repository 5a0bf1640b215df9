//! The calls beside puts and gets: what each may remove or bring back, and what it makes durable.

use fastrand::Rng;

use super::{Entry, Fate, Key, Model, Moment};
use crate::sim::race::{CONSUMERS, Event, SYNC_INTERVAL};
use crate::{Error, Result, Seek, Sought};

impl Model {
    /// Notes that the puts, acks and attempts whose moments are `covered` survive a power cut.
    fn make_durable(&mut self, is_covered: impl Fn(Moment) -> bool) {
        let now = self.now();
        for put in &mut self.puts {
            if let Fate::Stored(moment) | Fate::Repeat(moment) = put.fate {
                put.is_durable |= is_covered(moment);
            }
        }
        for entry in self.consumers.iter_mut().flat_map(|consumer| &mut consumer.entries) {
            if entry.gone.is_some_and(&is_covered) {
                entry.durably_gone.get_or_insert(now);
            }
            if is_covered(entry.delivered) {
                entry.durable_attempts = entry.attempts;
            }
        }
    }

    /// Every thread is idle, and no timer has been late.
    pub fn note_idle(&mut self) {
        let now = self.threads.now();
        if !self.session.close.has_begun && !self.session.has_io_failed {
            self.make_durable(|moment| moment.uptime + SYNC_INTERVAL <= now);
        }
    }

    /// The queue has long been left alone on a sound disk.
    pub fn note_quiet(&mut self) {
        self.make_durable(|_| true);
    }

    /// Returns the value of a call that has ended, unless it has met a closed queue.
    fn end_call<T: std::fmt::Debug>(
        &mut self,
        name: &str,
        consumer: Option<usize>,
        result: Result<T>,
    ) -> Option<(T, Moment)> {
        let now = self.record(format_args!("{name} returns {result:?}"));
        result.inspect_err(|error| self.check_error(error, consumer)).ok().map(|value| (value, now))
    }

    pub fn end_sync(&mut self, began: Moment, result: Result<()>) {
        if self.end_call("sync", None, result).is_some() {
            self.make_durable(|moment| moment < began);
        }
    }

    pub fn begin_finish(&mut self) {
        self.record(format_args!("finishes"));
        self.session.finish.has_begun = true;
        self.session.may_finish_since.get_or_insert(self.threads.now());
    }

    pub fn end_finish(&mut self) {
        let now = self.record(format_args!("finish returns"));
        self.session.finish.ended.get_or_insert(now);
    }

    pub fn begin_close(&mut self) {
        self.record(format_args!("closes"));
        self.session.close.has_begun = true;
    }

    pub fn end_close(&mut self, result: Result<()>) {
        let now = self.record(format_args!("close returns {result:?}"));
        self.session.close.ended.get_or_insert(now);
        match result {
            Ok(()) => {
                self.session.is_closed_cleanly = true;
                self.make_durable(|_| true);
            }
            Err(Error::Closed) => panic!("P8: close finds the queue closed"),
            Err(error) => self.check_error(&error, None),
        }
    }

    pub fn begin_clear(&mut self) -> Moment {
        self.session.clears_in_progress += 1;
        self.puts.iter_mut().for_each(|put| put.may_be_cleared = true);
        self.record(format_args!("clears"))
    }

    pub fn end_clear(&mut self, began: Moment, result: Result<u64>) {
        self.session.clears_in_progress -= 1;
        let Some((_, now)) = self.end_call("clear", None, result) else { return };
        for put in &mut self.puts {
            if matches!(put.fate, Fate::Stored(stored) if stored < began) {
                put.cleared.get_or_insert(now);
            }
        }
    }

    /// The id of some message that has come out or been put, more often a recent one.
    pub fn choose_id(&self, rng: &mut Rng) -> Option<u64> {
        let ids = self.keys_by_id.keys().rev();
        let among = ids.len().min(if rng.bool() { 8 } else { 64 }) as u32;
        ids.copied().nth(rng.u32(..among.max(1)) as usize)
    }

    /// `false` if another `seek` or `remove` is in progress.
    pub fn reserve(&mut self, consumer: usize) -> bool {
        !std::mem::replace(&mut self.consumers[consumer].is_being_changed, true)
    }

    /// Whether a seek that began at `began` keeps a message. `None` if it may or may not.
    fn is_at_target(&self, key: Key, to: Seek, began: Moment) -> Option<bool> {
        match to {
            Seek::Oldest => Some(true),
            Seek::End => {
                matches!(self.put_of(key).fate, Fate::Stored(it) if it < began).then_some(false)
            }
            Seek::Id(target) => self.id_of(key).map(|id| id >= target),
            Seek::Time(time) => {
                let time = time.duration_since(self.boot_time).unwrap_or_default().as_millis();
                let range = self.time_range(key);
                let [first, last] = [range.start(), range.end()].map(|it| it.as_millis() >= time);
                (first == last).then_some(first)
            }
        }
    }

    pub fn begin_seek(&mut self, consumer: usize, to: Seek, discards: bool) -> Moment {
        let verb = if discards { "resets" } else { "seeks" };
        let began = self.record(format_args!("{verb} {} to {to:?}", CONSUMERS[consumer]));
        for key in self.keys() {
            let is_at_target = self.is_at_target(key, to, began);
            let may_be_skipped = discards && is_at_target != Some(true);
            let entry = &mut self.consumers[consumer].entries[key];
            let is_untouched = !discards && is_at_target == Some(false);
            *entry = Entry {
                doubted: may_be_skipped.then_some(began).or(entry.doubted),
                gone: entry.gone.filter(|_| is_untouched),
                durably_gone: entry.durably_gone.filter(|_| is_untouched),
                may_be_scheduled: entry.may_be_scheduled,
                failures: entry.failures,
                restarted: entry.restarted,
                ..Entry::default()
            };
        }
        let model = &mut self.consumers[consumer];
        (model.steady_since, model.is_drained) = (None, false);
        began
    }

    pub fn end_seek(
        &mut self,
        consumer: usize,
        to: Seek,
        discards: bool,
        began: Moment,
        result: Result<Sought>,
    ) {
        let Some((sought, now)) = self.end_call("seek", Some(consumer), result) else { return };
        // Without a gap, nothing behind the target had been removed when the seek took effect.
        let is_complete = !sought.has_gap && to != Seek::Oldest;
        let has_seen_all = self.consumers[consumer].channel_dropped < began;
        for key in self.keys() {
            let is_at_target = self.is_at_target(key, to, began);
            let is_kept_for = |it| self.is_steady(it, began) && self.must_be_there(it, key, began);
            let is_stored = is_complete || (0..self.consumers.len()).any(is_kept_for);
            let entry = &mut self.consumers[consumer].entries[key];
            if discards || is_at_target == Some(true) {
                entry.restarted = began;
            }
            if is_at_target == Some(false) && discards {
                (entry.gone, entry.durably_gone) = (Some(now), Some(now));
            } else if is_at_target == Some(true) && entry.delivered < began {
                entry.doubted.take_if(|doubted| is_stored && *doubted <= began);
                (entry.ready, entry.are_attempts_exact) = (Some(now), has_seen_all);
            }
        }
        let model = &mut self.consumers[consumer];
        (model.steady_since, model.is_being_changed) = (Some(now), false);
    }

    pub fn begin_remove(&mut self, consumer: usize, id: u64) -> Moment {
        let key = self.keys_by_id[&id];
        let began = self.record(format_args!("removes {key} from {}", CONSUMERS[consumer]));
        self.consumers[consumer].entries[key].doubted = Some(began);
        began
    }

    pub fn end_remove(&mut self, consumer: usize, id: u64, began: Moment, result: Result<bool>) {
        if matches!(result, Err(Error::InvalidOptions { .. })) && self.may_lack_records(began) {
            self.record(format_args!("remove finds no room for its record"));
            self.consumers[consumer].is_being_changed = false;
            return;
        }
        let Some((was_there, now)) = self.end_call("remove", Some(consumer), result) else {
            return;
        };
        let key = self.keys_by_id[&id];
        let may_be_there =
            self.may_be_there(key, self.consumers[consumer].entries[key].gone, began);
        assert!(may_be_there || !was_there, "P5: {} came back", self.describe(consumer, key));
        let model = &mut self.consumers[consumer];
        model.entries[key].gone.get_or_insert(now);
        if was_there {
            model.entries[key].durably_gone.get_or_insert(now);
        }
        model.is_being_changed = false;
    }

    /// `false` if its removal has begun before.
    pub fn begin_remove_consumer(&mut self, consumer: usize) -> bool {
        self.record(format_args!("removes the consumer {}", CONSUMERS[consumer]));
        !std::mem::replace(&mut self.consumers[consumer].removal.has_begun, true)
    }

    pub fn end_remove_consumer(&mut self, consumer: usize, result: Result<()>) {
        if let Some(((), now)) = self.end_call("remove_consumer", None, result) {
            self.consumers[consumer].removal.ended = Some(now);
            self.count(Event::RemovedConsumer, 1);
        }
    }
}
