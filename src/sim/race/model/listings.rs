//! Checks whole backlogs: as `stats` counts them, as `inspect` lists them, and after an open.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{ConsumerModel, Entry, Fate, Key, LONGEST_WAIT, Model, Moment, Put, Session};
use crate::sim::Crash;
use crate::sim::race::quiet::LEAST_PUT_BYTES;
use crate::sim::race::{CONSUMERS, Event};
use crate::{Error, Message, Result, Stats};

/// What an open has found.
pub(in crate::sim::race) struct Reopened {
    /// Each consumer's stats and messages, unless it has been removed.
    pub backlogs: Vec<Option<(Stats, Vec<Message>)>>,
    pub dead_letters: Vec<Message>,
    pub mark: Option<u64>,
}

impl Model {
    fn check_depth(
        &self,
        consumer: usize,
        began: Moment,
        depth: u64,
        gone: fn(&Entry) -> Option<Moment>,
    ) {
        let entries = &self.consumers[consumer].entries;
        let least = self.keys().filter(|&key| self.must_be_there(consumer, key, began)).count();
        let most = self.keys().filter(|&key| self.may_be_there(key, gone(&entries[key]), began));
        let (range, name) = (least as u64..=most.count() as u64, CONSUMERS[consumer]);
        assert!(range.contains(&depth), "P7: the depth of {name} is {depth}, not in {range:?}");
    }

    pub fn end_stats(&mut self, consumer: usize, began: Moment, stats: &Stats) {
        self.record(format_args!("the depth of {} is {}", CONSUMERS[consumer], stats.depth));
        let model = &self.consumers[consumer];
        assert!(stats.damaged == 0 || self.session.has_lost_pages, "P3: messages count as damaged");
        let errors = stats.checkpoint_errors + stats.housekeeping_errors;
        assert!(errors == 0 || self.session.has_io_failed, "P8: errors on a sound disk: {stats:?}");
        assert!(self.race.cap.is_none_or(|cap| stats.disk_bytes <= cap), "P9: over the cap");
        if model.removal.has_begun {
            return;
        }
        let left = stats.acks
            + stats.dropped
            + stats.expired
            + stats.cleared
            + stats.skipped
            + stats.damaged;
        let entered = model.depth_at_open + stats.puts + stats.rewound;
        assert_eq!(entered, left + stats.depth, "P3: the counters do not add up: {stats:?}");
        assert!(stats.acks - stats.dead_lettered <= model.acks_begun, "P3: acks that nobody made");
        if self.is_steady(consumer, began) {
            self.check_depth(consumer, began, stats.depth, |entry| entry.gone);
        }
    }

    /// Checks a consumer's stored backlog, and returns its keys.
    fn identify_all(
        &mut self,
        consumer: usize,
        began: Moment,
        listed: &[Message],
    ) -> BTreeSet<Key> {
        assert!(listed.is_sorted_by(|a, b| a.id() < b.id()), "P1: a backlog is out of order");
        let identify = |it: &Message| self.identify(it.id(), it.enqueued_at(), it);
        let keys = BTreeSet::from_iter(listed.iter().map(identify));
        self.record(format_args!("{} has {keys:?}", CONSUMERS[consumer]));
        for &key in &keys {
            let gone = self.consumers[consumer].entries[key].durably_gone;
            let gone = gone.filter(|_| self.is_steady(consumer, began));
            let may_be_there = self.may_be_there(key, gone, began);
            assert!(may_be_there, "P5: {} comes back", self.describe(consumer, key));
        }
        keys
    }

    /// A snapshot has every put so far, and the acks up to the last checkpoint.
    pub fn end_inspect(
        &mut self,
        consumer: usize,
        began: Moment,
        result: Result<(u64, Vec<Message>)>,
    ) {
        // It lists the messages, and then verifies them.
        self.inspected_bytes += 2 * self.put_bytes;
        let is_removed = self.consumers[consumer].removal.has_begun;
        let (depth, listed) = match result {
            Ok(found) => found,
            Err(Error::InvalidOptions { .. }) if is_removed => return,
            Err(error) => panic!("P8: inspect fails with: {error}"),
        };
        let keys = self.identify_all(consumer, began, &listed);
        if self.is_steady(consumer, began) {
            for key in self.keys().filter(|&key| self.must_be_there(consumer, key, began)) {
                assert!(keys.contains(&key), "P3: inspect misses {}", self.describe(consumer, key));
            }
            self.check_depth(consumer, began, depth, |entry| entry.durably_gone);
        }
    }

    /// Forgets what a crash may undo. After a clean close that is nothing.
    pub fn crash(&mut self, crash: Crash) {
        self.session.is_probing = false;
        self.record(format_args!("{crash:?}"));
        let is_closed = self.session.is_closed_cleanly;
        let loses_pages = crash == Crash::PowerCut || self.session.has_lost_pages;
        for put in self.puts.iter_mut().filter(|put| loses_pages && !put.is_durable) {
            put.fate = match put.fate {
                Fate::Stored(_) | Fate::Unknown => Fate::Unknown,
                Fate::Repeat(_) | Fate::Absent => Fate::Absent,
            };
        }
        for consumer in &mut self.consumers {
            // A get or a channel that has not ended may have made attempts that nobody has seen.
            let has_seen_all = consumer.gets.is_empty();
            for entry in &mut consumer.entries {
                entry.are_attempts_exact &= is_closed && has_seen_all;
                if !is_closed {
                    entry.attempts = entry.durable_attempts;
                }
                if !is_closed || !entry.is_wait_stored {
                    entry.not_before = Duration::ZERO;
                }
            }
        }
        self.count(Event::Crash, u64::from(!is_closed));
    }

    /// Checks what has survived, and goes on from exactly that.
    pub fn reopen(&mut self, Reopened { backlogs, dead_letters, mark }: Reopened) {
        let began = self.record(format_args!("opens, and finds the mark {mark:?}"));
        self.counted_put_bytes += LEAST_PUT_BYTES;
        // A seek that the crash has cut short is over.
        self.consumers.iter_mut().for_each(|it| it.steady_since = Some(Moment::default()));
        let mut listings = Vec::new();
        for (consumer, backlog) in backlogs.iter().enumerate() {
            let (removal, name) = (self.consumers[consumer].removal, CONSUMERS[consumer]);
            let Some((stats, listed)) = backlog else {
                assert!(removal.has_begun, "P3: the consumer {name} is lost");
                self.consumers[consumer].removal.ended = Some(began);
                continue;
            };
            assert!(removal.ended.is_none(), "P5: the consumer {name} comes back");
            assert_eq!(stats.depth, listed.len() as u64, "P7: the depth of {name} is wrong");
            self.consumers[consumer].removal.has_begun = false;
            listings.push((consumer, self.identify_all(consumer, began, listed)));
        }

        // One message of a put, or its mark, shows that all of it was stored.
        for number in 0..self.puts.len() {
            let put = &self.puts[number];
            let is_listed =
                listings.iter().any(|(_, keys)| keys.range(put.keys.clone()).count() > 0);
            if is_listed || (put.mark.is_some() && put.mark == mark && self.is_only_with_mark(put))
            {
                self.learn_stored(number, began);
            }
        }
        let is_confirmed =
            |put: &&Put| matches!(put.fate, Fate::Stored(it) | Fate::Repeat(it) if it < began);
        let least_mark = self.puts[self.session.first_put..]
            .iter()
            .filter(is_confirmed)
            .map(|put| put.mark)
            .max();
        let least_mark = least_mark.flatten();
        assert!(mark >= least_mark, "P2: the mark {least_mark:?} is lost");

        let dead = BTreeSet::from_iter(dead_letters.iter().map(|message| self.key_of(message)));
        for &key in &dead {
            assert!(self.may_be_dead(0, key), "P3: message {key} is a dead letter too early");
        }
        let now = self.now();
        for (consumer, keys) in &listings {
            for key in self.keys().filter(|&key| self.is_owed(*consumer, key, now)) {
                let is_there = keys.contains(&key) || (*consumer == 0 && dead.contains(&key));
                assert!(is_there, "P2: {} is lost", self.describe(*consumer, key));
            }
        }
        listings.iter().for_each(|(consumer, keys)| self.restart_consumer(*consumer, keys, now));
        for (model, backlog) in self.consumers.iter_mut().zip(&backlogs) {
            // The counters include what the open itself has removed.
            let counted = |(it, _): &(Stats, _)| it.depth + it.expired + it.dropped;
            model.depth_at_open = backlog.as_ref().map_or(0, counted);
        }
        self.puts.iter_mut().for_each(|put| put.is_durable = true);
        self.session = Session { first_put: self.puts.len(), ..Session::default() };
    }

    fn is_only_with_mark(&self, put: &Put) -> bool {
        self.puts.iter().filter(|other| other.mark == put.mark).count() == 1
    }

    fn restart_consumer(&mut self, consumer: usize, keys: &BTreeSet<Key>, now: Moment) {
        keys.iter().for_each(|&key| self.puts[self.messages[key].0].may_be_cleared = false);
        let restart = |(key, old): (Key, &Entry)| {
            let gone = (!keys.contains(&key)).then_some(now);
            let wait = if old.may_be_scheduled { 2 * LONGEST_WAIT } else { Duration::ZERO };
            Entry {
                doubted: gone,
                gone,
                durably_gone: gone,
                ready: Some(Moment { uptime: now.uptime + wait, ..now }),
                is_held: false,
                is_rejected: false,
                ..old.clone()
            }
        };
        let model = &mut self.consumers[consumer];
        *model = ConsumerModel {
            entries: model.entries.iter().enumerate().map(restart).collect(),
            steady_since: Some(now),
            ..ConsumerModel::default()
        };
    }
}
