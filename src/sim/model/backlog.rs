//! The model as one consumer sees it: which messages must, may and must not come out.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::SystemTime;

use super::{Entry, Harm, Model, Moment, Name, Serial, tally};
use crate::sim::delivery::{DeliveryState, Fate};

pub(in crate::sim) struct Backlog<'a> {
    pub(super) model: &'a mut Model,
    pub(super) name: Name,
}

/// What has found messages to be damaged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::sim) enum Finder {
    /// It meets them in order.
    Get,
    /// It also meets those that are held or wait.
    Seek,
    Other,
}

/// Whether the consumer may still hold a message, and may be unable to read it.
fn is_harmed(entry: &Entry, state: &DeliveryState) -> bool {
    entry.harm.is_some() && state.now != Fate::Never
}

impl Backlog<'_> {
    pub fn state(&mut self, serial: Serial) -> &mut DeliveryState {
        &mut self.model.entries[serial].states[self.name]
    }

    /// The states of the messages that `filter` picks, oldest first.
    pub fn states(
        &mut self,
        filter: impl Fn(&Entry, &DeliveryState) -> bool,
    ) -> impl Iterator<Item = &mut DeliveryState> {
        let (name, entries) = (self.name, self.model.entries.iter_mut());
        let picked = entries.filter(move |entry| filter(entry, &entry.states[name]));
        picked.map(move |entry| &mut entry.states[name])
    }

    fn iter(&self) -> impl Iterator<Item = (&Entry, &DeliveryState)> {
        self.model.entries.iter().map(|entry| (entry, &entry.states[self.name]))
    }

    /// The least and the most that it may hold of the messages that `filter` picks.
    pub fn count(&self, filter: impl Fn(&Entry, &DeliveryState) -> bool) -> Range<u64> {
        tally(self.iter().filter(|(entry, state)| filter(entry, state)).map(|(_, state)| state.now))
    }

    /// P7: the least and the most that the depth may be.
    pub fn depth(&self) -> Range<u64> {
        self.count(|_, _| true)
    }

    /// The time of the oldest message, unless it is harmed.
    pub fn oldest(&self) -> Option<SystemTime> {
        let (oldest, _) = self.iter().find(|(_, state)| state.now == Fate::Must)?;
        oldest.harm.is_none().then_some(oldest.time)
    }

    /// P3: so many of its oldest messages count as dropped or cleared.
    pub fn remove_oldest(&mut self, count: u64) {
        remove_first(self.states(|_, _| true), count);
    }

    /// An open may have dropped so many of the oldest messages, after it wrote off harmed ones.
    pub fn doubt_oldest(&mut self, mut count: u64) {
        for entry in &mut self.model.entries {
            let state = &mut entry.states[self.name];
            if count > 0 {
                count -= u64::from(state.now == Fate::Must && entry.harm.is_none());
                state.doubt();
            }
        }
    }

    /// P3: so many more messages count as damaged.
    pub fn count_damaged(&mut self, count: u64, finder: Finder, moment: &Moment) {
        let is_candidate = |entry: &Entry, state: &DeliveryState| {
            is_harmed(entry, state) && (finder == Finder::Seek || !state.tries.is_waiting(moment))
        };
        let most = self.count(is_candidate).end;
        assert!(count <= most, "P3: {count} messages count as damaged, but faults touched {most}");
        let may_be_passed = self.states(is_candidate).any(|state| state.tries.may_wait(moment));
        if (finder == Finder::Get && !may_be_passed) || count == most || count == 0 {
            remove_first(self.states(is_candidate), count);
        } else {
            self.states(is_candidate).for_each(DeliveryState::doubt);
        }
    }

    /// P7: the reader has reached `reached`, or else the end, so the damage before it is counted.
    pub fn check_damage_is_counted(&self, reached: Option<Serial>, moment: &Moment) {
        let mut passed = self.iter().take(reached.unwrap_or(usize::MAX));
        let uncounted = passed.position(|(entry, state)| {
            // Among gaps, a loss shows only when the segment ends short of its count.
            let may_come_later = entry.may_follow_gap && reached.is_some();
            entry.harm.is_some() && state.is_due(moment) && !may_come_later
        });
        assert_eq!(uncounted, None, "P7: the reader passed a damaged message without counting it");
    }

    /// P1: the oldest message that a get must not pass over.
    pub fn first_due(&self, moment: &Moment) -> Option<Serial> {
        self.iter().position(|(entry, state)| entry.harm.is_none() && state.is_due(moment))
    }

    /// P1, P2 and P5: this message is the next to come out.
    pub fn check_next(&mut self, serial: Serial, moment: &Moment) {
        let DeliveryState { now, tries, .. } = self.state(serial);
        assert_ne!(*now, Fate::Never, "P2, P5: message {serial} came out, but must not");
        assert!(!tries.is_waiting(moment), "message {serial} came out while it waits: {tries:?}");
        let due = self.first_due(moment);
        assert!(due.is_none_or(|due| due >= serial), "P1, P3: message {due:?} is passed over");
    }

    /// Settles the doubts about sound messages by what an `open` has found. Returns the messages
    /// lost with their puts.
    pub(super) fn settle(&mut self, present: &BTreeSet<Serial>) -> Vec<Serial> {
        let mut lost = Vec::new();
        for (serial, entry) in self.model.entries.iter_mut().enumerate() {
            let state = &mut entry.states[self.name];
            if entry.harm > Some(Harm::DroppedPages) {
                assert!(!present.contains(&serial), "P4: damaged message {serial} passes as sound");
                // Such damage cannot be told from what a power cut leaves.
                if !entry.is_recorded {
                    state.doubt();
                }
                continue;
            }
            if present.contains(&serial) {
                assert_ne!(state.now, Fate::Never, "P2, P5: message {serial} has come back");
                state.now = Fate::Must;
            } else if state.now != Fate::Never {
                let may_be_gone = state.now == Fate::May || entry.harm.is_some();
                assert!(may_be_gone, "P2, P3: message {serial} is lost");
                if !state.is_excused {
                    let is_whole = present.range(entry.batch.clone()).next().is_none();
                    assert!(is_whole, "P2: message {serial} is lost from its batch");
                    lost.push(serial);
                }
                state.leave();
            }
            state.sync();
        }
        lost
    }

    /// P3 and P7: an `open` has counted `damaged` messages, and its depth includes `unreadable` ones.
    pub fn settle_harmed(&mut self, damaged: u64, unreadable: u64) {
        let is_missing = |entry: &Entry, _: &DeliveryState| entry.harm == Some(Harm::Missing);
        let (harmed, missing) = (self.count(is_harmed), self.count(is_missing));
        assert!(
            damaged >= missing.start
                && (harmed.start..=harmed.end).contains(&(damaged + unreadable)),
            "P3, P7: open counts {damaged} as damaged and keeps {unreadable} unreadable, but \
             faults touched {harmed:?}, of which {missing:?} are missing",
        );
        self.states(is_missing).for_each(DeliveryState::leave);
        let corrupt = self.count(is_harmed);
        assert!(unreadable <= corrupt.end, "P7: the depth includes missing messages");
        for state in self.states(is_harmed) {
            if unreadable == 0 {
                state.leave();
            } else if unreadable == corrupt.end {
                state.now = Fate::Must;
            } else if damaged > missing.start {
                state.doubt();
            }
        }
    }
}

/// The first `count` that the consumer holds of these messages have left.
fn remove_first<'a>(states: impl Iterator<Item = &'a mut DeliveryState>, count: u64) {
    // So many are gone for certain. Where some were in doubt, the count may have reached further.
    let (mut certain, mut possible) = (count, count);
    for state in states.filter(|state| state.now != Fate::Never) {
        if possible == 0 {
            break;
        }
        possible -= u64::from(state.now == Fate::Must);
        if certain > 0 {
            state.leave()
        } else {
            state.doubt()
        }
        certain = certain.saturating_sub(1);
    }
}
