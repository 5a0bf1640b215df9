//! What must hold after every call, and which errors the model can explain.

use std::time::Duration;

use super::{Reader, Run};
use crate::sim::layout::Frame;
use crate::sim::marks::Source;
use crate::sim::model::{Finder, NAMES, Name, Serial};
use crate::sim::scenario::AtCap;
use crate::{Error, Result, Stats};

/// The longest that a put waits for a failed compaction to be tried again.
pub(super) const COMPACTION_DELAY: Duration = Duration::from_secs(4);

/// The kind of a call, as far as it decides which errors are possible.
#[derive(Clone, Copy, Debug)]
pub(super) enum Request {
    /// With whether files that could not be removed stood in its way when it began.
    Put(Frame, bool),
    /// A get of any kind, or a peek, by the current consumer.
    Get,
    /// The current consumer's `remove` of this message.
    Remove(Serial),
    Other,
}

impl Run {
    /// Tells the model what the disk and the clock have done. `true` if a call has failed.
    pub(super) fn take_events(&mut self) -> bool {
        let events = std::mem::take(&mut self.disk.machine().events);
        self.check_cap(events.peak_bytes, events.has_failed);
        if events.has_dropped_segment_pages {
            self.model.drop_pages();
            self.sources.iter_mut().for_each(Source::drop_pages);
        }
        if events.has_refused_metadata {
            self.note_early_removals();
        }
        self.pass_time();
        events.has_failed
    }

    /// Waits may have ended by now, and messages may have expired.
    pub(super) fn pass_time(&mut self) {
        for name in 0..NAMES.len() {
            let moment = self.moment(name);
            self.model.of(name).states(|_, _| true).for_each(|it| it.tries.pass_time(&moment));
            self.setup.max_age().into_iter().for_each(|age| self.model.expire(age, &moment));
        }
    }

    /// Tells the model that what nobody needs may be gone.
    pub(super) fn release(&mut self, is_short_of_space: bool) {
        let moment = self.moment(0);
        self.model.release(is_short_of_space, &moment);
    }

    /// `peak_bytes` covers the whole disk.
    fn check_cap(&mut self, peak_bytes: u64, has_failed: bool) {
        let (bytes, before) = (self.disk.bytes(), self.bytes);
        self.bytes = bytes;
        let Some(cap) = self.setup.cap() else { return };
        let allowed = match self.most_dead_letter_bytes(has_failed) {
            0 if self.copy_bytes == 0 => cap,
            // The other queue may grow while a backlog from under another cap is above this one.
            others => {
                others
                    + cap.max(before)
                    + self.first_metadata_bytes(before, bytes)
                    + self.copy_bytes
            }
        };
        assert!(peak_bytes <= allowed, "grew to {peak_bytes} bytes");
    }

    /// Even a backlog that is over the cap gets its smallest metadata.
    fn first_metadata_bytes(&self, before: u64, now: u64) -> u64 {
        let is_over_cap = self.setup.cap().is_some_and(|cap| now > cap);
        if self.may_lack_metadata && is_over_cap { now.saturating_sub(before) } else { 0 }
    }

    /// Tells the model of the messages that have left a consumer without its asking.
    fn take_losses(&mut self, name: Name, request: Request) {
        let is_current = self.life().current == name;
        let (moment, reader) = (self.moment(name), self.reader(name));
        let stats = reader.consumer.stats();
        let last = std::mem::replace(&mut reader.last, stats.clone());
        // First, because a drop in the same call has spared what was moved before it.
        self.take_dead_letters(name, stats.dead_lettered - last.dead_lettered);
        let discarded = stats.dropped + stats.cleared - last.dropped - last.cleared;
        match request {
            Request::Remove(serial) if is_current && discarded == 1 => {
                self.model.entries[serial].may_be_removed_unread = true;
                self.model.of(name).state(serial).leave();
            }
            _ => self.model.of(name).remove_oldest(discarded),
        }
        // A get reads messages too, but its caller counts their damage after what it has returned.
        let has_read = match request {
            Request::Get => !is_current && moment.max_failures.is_some(),
            Request::Remove(_) if is_current => true,
            _ => moment.max_failures.is_some(),
        };
        if has_read {
            self.count_damaged(name, Finder::Other);
        }
    }

    /// Only a read finds damage, so `check` allows no other call to raise the count.
    pub(super) fn count_damaged(&mut self, name: Name, finder: Finder) {
        let (moment, reader) = (self.moment(name), self.reader(name));
        let damaged = reader.consumer.stats().damaged;
        let count = damaged - std::mem::replace(&mut reader.damaged, damaged);
        if count > 0 {
            self.model.of(name).count_damaged(count, finder, &moment);
        }
    }

    /// Checks that an error has a reason. `None` for an error, or if the process died in the call.
    pub(super) fn outcome<T>(&mut self, request: Request, result: Result<T>) -> Option<T> {
        let may_fail_compaction =
            self.setup.compacts() && self.disk.machine().events.has_read_bad_block;
        let (has_failed, moved) = (self.take_events(), self.moved());
        for name in self.model.settings.consumers.clone() {
            self.take_losses(name, request);
        }
        self.release(has_failed);
        // While a put waits for its answer, dead letters may move, and leave it the room too late.
        let has_moved = self.moved() > moved;
        let (uptime, life) = (self.uptime(), self.life());
        life.may_overcount_bytes |= has_failed;
        life.has_failed |= has_failed;
        let (stats, is_finished) = (life.queue.stats(), life.is_finished);
        let last = std::mem::replace(&mut life.last, stats.clone());
        life.may_have_leftovers |= stats.housekeeping_errors > last.housekeeping_errors;
        if may_fail_compaction && stats.housekeeping_errors > last.housekeeping_errors {
            life.compaction_delayed_until = uptime + COMPACTION_DELAY;
        }
        let Stats { depth, scheduled, .. } = life.readers[&life.current].last;
        let is_empty = life.readers.values().all(|reader| reader.last.depth == 0);
        self.trace.compactions += stats.compactions - last.compactions;

        assert!(
            stats.housekeeping_errors == last.housekeeping_errors
                || has_failed
                || self.has_protected_file()
                || may_fail_compaction
                || stats.sync_failed,
            "housekeeping failed with no fault"
        );
        let may_fail_checkpoint = || has_failed || self.has_protected_file();
        assert!(
            stats.checkpoint_errors == last.checkpoint_errors || may_fail_checkpoint(),
            "P5: a checkpoint failed with no fault"
        );
        assert!(stats.sync_failed == last.sync_failed || has_failed, "P2: no sync has failed");
        let is_excused = match (&result, request) {
            (Ok(_), _) => true,
            (Err(Error::Io { .. }), _) if has_failed => true,
            // `check` goes on to hold these counts against the model.
            (Err(Error::Closed), Request::Get) => is_finished && depth == scheduled,
            (Err(_), Request::Get) => false,
            (Err(Error::InvalidOptions { .. }), Request::Remove(_)) => self.may_lack_records(),
            (Err(Error::SyncFailed { .. }), _) => stats.sync_failed,
            (Err(Error::Full), Request::Put(frame, had_leftovers)) => {
                (self.setup.at_cap == AtCap::Reject && !is_empty && self.may_be_full(frame, true))
                    || (self.setup.at_cap == AtCap::Reject && has_moved)
                    || self.may_be_refused_at_floor(frame)
                    || had_leftovers
                    || self.may_be_full_of_leftovers(frame)
            }
            (Err(Error::MessageSize { .. }), Request::Put(frame, _)) => self.may_never_fit(frame),
            (Err(Error::Closed), Request::Put(..)) => is_finished || self.disk.crashed().is_some(),
            (Err(_), _) => false,
        };
        assert!(is_excused, "an error with no reason: {:?} for {request:?}", result.err());
        result.ok().filter(|_| self.disk.crashed().is_none())
    }

    /// What holds between any two calls.
    pub(super) fn check(&mut self) {
        let Some(life) = &self.life else { return };
        let (stats, names) = (life.queue.stats(), self.model.settings.consumers.clone());
        assert!(stats.disk_bytes >= self.disk.bytes(), "bytes are not counted");
        assert_eq!(life.queue.consumers(), Vec::from_iter(names.iter().map(|&name| NAMES[name])));
        let deepest = life.readers.values().map(|reader| reader.consumer.depth()).max();
        let depth = life.queue.consumer("default").map(|default| default.depth()).ok().or(deepest);
        assert_eq!(Some(stats.depth), depth, "the queue describes the wrong consumer");
        names.into_iter().for_each(|name| self.check_consumer(name));
    }

    fn check_consumer(&mut self, name: Name) {
        let moment = self.moment(name);
        let Reader { consumer, at_open, damaged, .. } = &self.life.as_ref().unwrap().readers[&name];
        let (stats, backlog) = (consumer.stats(), self.model.of(name));
        let depth = backlog.depth();
        let is_within = (depth.start..=depth.end).contains(&stats.depth);
        assert!(is_within, "P7: {consumer:?} has {stats:?} for a depth of {depth:?}");
        assert_eq!(stats.damaged, *damaged, "P3: a call that reads no message counts damage");
        let may_drop = self.setup.at_cap == AtCap::DropOldest
            && (self.setup.cap.is_some() || self.setup.floor() > 0);
        assert!(stats.dropped == 0 || may_drop, "P3: messages were dropped");
        let out = |s: &Stats| {
            s.acks + s.dropped + s.expired + s.damaged + s.cleared + s.skipped + s.depth
        };
        let entered = out(at_open) + stats.puts + stats.rewound;
        assert_eq!(entered, out(&stats), "P3: {at_open:?} became {stats:?}");
        assert_eq!(stats.oldest.is_some(), stats.depth > 0);
        if let Some(oldest) = backlog.oldest().filter(|_| depth.start == stats.depth) {
            assert!(stats.oldest <= Some(oldest), "the lag is too short: {stats:?} for {oldest:?}");
        }
        // What a get has returned to a process that died in it was dropped unseen.
        if self.disk.crashed().is_some() {
            return;
        }
        let least = backlog.count(|_, state| state.tries.is_retrying(&moment)).start;
        let most = backlog.count(|_, state| state.tries.may_be_retrying(&moment)).end;
        assert!((least..=most).contains(&stats.retrying), "{least} to {most} wait, but {stats:?}");
        let dead = backlog.count(|_, state| state.tries.is_dead(&moment)).start;
        let most = backlog.count(|_, state| state.tries.may_be_scheduled(&moment)).end;
        let is_within = (stats.retrying + dead..=most).contains(&stats.scheduled);
        assert!(is_within, "{dead} are dead and at most {most} are scheduled, but {stats:?}");
    }
}
