//! Opens the queue, and holds what it finds against the model.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::time::Duration;

use super::checks::{COMPACTION_DELAY, Request};
use super::{Life, Reader, Run, SOURCES};
use crate::sim::delivery::DeliveryState;
use crate::sim::layout::{self, Frame, METADATA_BYTES};
use crate::sim::model::{NAMES, Name, Serial, Settings};
use crate::sim::scenario::{AtCap, inspect_options, tenths};
use crate::{Error, Queue, Result};

impl Run {
    /// Opens the queue if it is not open, and again after each crash in the middle of that.
    pub(super) fn open(&mut self) {
        while self.life.is_none() {
            let bytes = self.disk.bytes() + METADATA_BYTES;
            let is_over_cap = self.setup.cap().is_some_and(|cap| bytes > cap);
            self.copy_bytes = self.room_for_copy(is_over_cap);
            if self.model.has_clock_gone_back {
                let uptime = self.uptime();
                self.model.states(|_| true).for_each(|state| state.tries.resume_wait(uptime));
            }
            let stored = self.check_files();
            self.allow_for_lost_records();
            let is_short_of_space = self.may_be_short_of_space(Frame::EMPTY);
            self.change_settings(&stored);
            let is_short_of_space = is_short_of_space || self.may_be_short_of_space(Frame::EMPTY);
            // Records that a new consumer inherits may not fit, and it then starts further back.
            let may_go_back =
                self.model.settings.consumers != stored.consumers && self.may_lack_records();
            if may_go_back {
                for name in self.model.settings.consumers.clone() {
                    self.forget_acks_of(name);
                }
            }
            let encrypts = self.must_encrypt();
            let first_call = self.disk.calls();
            let opened = self.disk.open(&self.setup.options());
            self.trace.opens.push(first_call..self.disk.calls());
            let has_failed = self.take_events();
            if self.setup.at_cap == AtCap::DropOldest && is_over_cap {
                // How many it dropped is known only if it returned.
                for (name, text) in NAMES.iter().enumerate() {
                    let consumer = opened.as_ref().ok().and_then(|queue| queue.consumer(text).ok());
                    let dropped = consumer.map_or(u64::MAX, |it| it.stats().dropped);
                    self.model.of(name).doubt_oldest(dropped);
                }
            }
            self.release(is_short_of_space || has_failed);
            // It may have recorded a loss, and the count is gone with it.
            if opened.is_err() || self.disk.crashed().is_some() {
                self.model.doubt_harmed();
            }
            match (opened, self.disk.crashed()) {
                (opened, Some(crash)) => {
                    self.disk.restart(opened.ok(), crash);
                    self.restart(crash);
                }
                (Ok(queue), None) => {
                    if !has_failed && !is_short_of_space {
                        self.stored_settings.sync_header(&self.model.settings);
                    }
                    self.begin_life(queue, has_failed, encrypts, may_go_back);
                    self.route_dead_letters();
                }
                // A full disk is no excuse, unless it fails a sync.
                (Err(Error::Io { operation, source, .. }), None) if has_failed => {
                    let is_full = source.kind() == ErrorKind::StorageFull;
                    return assert!(!is_full || operation == "sync", "P8: cannot {operation}");
                }
                (Err(error), None) => panic!("P8: {error}"),
            }
        }
    }

    /// Only `keep_encryption(false)` ends the encryption of a queue that has a stored key.
    fn must_encrypt(&self) -> bool {
        let has_stored_key = self.disk.observe(|it| Ok(it.has_stored_key())).unwrap_or(false);
        match self.setup.keep_encryption() {
            None => self.setup.key().is_some() || has_stored_key,
            Some(true) => has_stored_key,
            Some(false) => self.setup.key().is_some(),
        }
    }

    /// Neither a second owner nor an open that may not create its queue changes a file.
    pub(super) fn open_in_vain(&mut self) {
        let (start, wait) = (self.uptime(), tenths(self.setup.extras().lock_wait % 4));
        let second = self.disk.open(&self.setup.options());
        let has_waited = self.uptime() - start >= wait;
        let elsewhere = self.disk.at("elsewhere");
        let missing = elsewhere.open(&self.setup.options().create(false));
        assert!(elsewhere.files().is_empty(), "a queue is created against its options");
        let is_refused = |result: &Result<Queue>| match result {
            Err(Error::Locked { .. }) => has_waited,
            Err(Error::Io { source, .. }) if source.kind() == ErrorKind::NotFound => true,
            other => other.is_err() && self.disk.machine().events.has_failed,
        };
        let has_crashed = self.disk.crashed().is_some();
        assert!(has_crashed || is_refused(&second), "a second open returns {second:?}");
        assert!(has_crashed || is_refused(&missing), "a missing queue opens as {missing:?}");
        self.outcome(Request::Other, Ok(()));
    }

    /// Checks what the files say of the queue as a whole, and returns its settings.
    fn check_files(&mut self) -> Settings {
        let (uid, format, settings) = match self.disk.observe(|snapshot| {
            let names = snapshot.consumers.iter().map(|consumer| name_of(&consumer.name));
            let settings =
                Settings { consumers: names.collect(), retain_acked: snapshot.retain_acked };
            Ok((snapshot.uid, snapshot.format, settings))
        }) {
            Ok(found) => found,
            Err(Error::Io { source, .. })
                if source.kind() == ErrorKind::NotFound && self.disk.lens().is_empty() =>
            {
                (None, 3, Settings::default())
            }
            Err(error) => panic!("P8: inspection fails with no fault: {error}"),
        };
        // P6: the uid, and with it the history of ids, ends only when no file can tell it.
        if uid.is_none() {
            let mut names = self.segments().into_keys().map(layout::segment_name);
            let has_header =
                names.any(|name| self.disk.is_file_sound(&name, layout::has_sound_header));
            assert!(self.may_lack_metadata && !has_header, "P6: the uid is lost");
            self.model.ids.clear();
            self.uid = None;
        }
        assert_eq!(format, 3, "an older format is written");
        self.stored_settings.check(&settings, self.may_lack_metadata);
        settings
    }

    fn change_settings(&mut self, stored: &Settings) {
        let settings = stored.opened_with(self.setup.consumers(), self.setup.retain_acked());
        self.stored_settings.propose(&settings);
        self.model.change_settings(stored, settings);
    }

    /// The sound messages that the files hold for a consumer. If they do not have its name yet,
    /// those that it would start with.
    pub(super) fn read_backlog(&mut self, name: Name) -> BTreeSet<Serial> {
        let read = |options| {
            self.disk.observe_with(&options, |it| it.messages().collect::<Result<Vec<_>>>())
        };
        let messages = read(inspect_options().consumer(NAMES[name])).or_else(|error| match error {
            Error::InvalidOptions { .. } => read(inspect_options()),
            error => Err(error),
        });
        self.model.identify_all(&messages.unwrap())
    }

    fn forget_acks_of(&mut self, name: Name) {
        let mut backlog = self.model.of(name);
        backlog.states(|entry, _| entry.id.is_some()).for_each(DeliveryState::forget_ack);
    }

    fn begin_life(&mut self, queue: Queue, has_failed: bool, encrypts: bool, may_go_back: bool) {
        let is_same = self.uid.replace(queue.uid()).is_none_or(|uid| uid == queue.uid());
        assert!(is_same || self.model.ids.is_empty(), "P6: the uid has changed");
        let at_open = queue.stats();
        let is_recorded = at_open.checkpoint_errors == 0;
        assert!(
            is_recorded || has_failed || self.has_protected_file(),
            "P5: a checkpoint failed with no fault"
        );
        let verified =
            self.disk.observe_with(&inspect_options(), |it| Ok((it.limits, it.verify(|_, _| ())?)));
        let (limits, findings) = verified.unwrap();
        let limits = limits.map(|limits| (limits.max_disk_bytes, limits.min_free_bytes));
        let are_recorded = limits == Some((self.setup.cap(), self.setup.floor()));
        assert!(are_recorded || has_failed, "the limits are recorded as {limits:?}");
        let names = self.model.settings.consumers.clone();
        let backlogs = BTreeMap::from_iter(names.iter().map(|&it| (it, self.read_backlog(it))));
        let lost = self.model.settle(&backlogs);
        self.check_findings(&findings, is_recorded);
        let mut readers = BTreeMap::new();
        for (&name, present) in &backlogs {
            let consumer = queue.consumer(NAMES[name]).unwrap();
            let at_open = consumer.stats();
            // The files still list what has expired, if no checkpoint says so.
            let unrecorded = if is_recorded { 0 } else { at_open.expired };
            assert!(at_open.depth + unrecorded >= present.len() as u64, "P7: the depth is too low");
            let unreadable = at_open.depth.saturating_sub(present.len() as u64);
            if may_go_back && !is_recorded && unreadable > 0 {
                // The files do not show how far back it has gone.
                self.forget_acks_of(name);
                self.model.doubt_harmed();
            } else {
                self.model.of(name).settle_harmed(at_open.damaged, unreadable);
            }
            let (last, damaged, pause) = (at_open.clone(), at_open.damaged, Default::default());
            readers.insert(name, Reader { consumer, at_open, last, damaged, pause });
        }
        let present = backlogs.into_values().flatten().collect();
        for (source, name) in self.sources.iter_mut().zip(SOURCES) {
            source.settle(queue.source_mark(name).unwrap_or(0), &present, &lost);
        }
        if is_recorded {
            self.synced();
        }

        self.trace.compactions += at_open.compactions;
        self.bytes_below_floor = 0;
        let has_bad_block = self.disk.has_file(|_, file| !file.bad_blocks.is_empty());
        let compaction_delayed_until = match has_bad_block && at_open.housekeeping_errors > 0 {
            true => self.uptime() + COMPACTION_DELAY,
            false => Duration::ZERO,
        };
        self.life = Some(Life {
            queue,
            readers,
            current: names[0],
            held: Vec::new(),
            route: None,
            is_finished: false,
            last_due: Duration::ZERO,
            has_reserve: !self.may_be_short_of_space(Frame::EMPTY),
            encrypts,
            may_have_leftovers: at_open.housekeeping_errors > 0,
            compaction_delayed_until,
            last: at_open,
            has_failed,
            may_overcount_bytes: has_failed,
        });
        self.pass_time();
        self.check();
    }
}

fn name_of(text: &str) -> Name {
    NAMES.iter().position(|name| *name == text).expect("P8: an unknown consumer has appeared")
}
