//! What a seek must and may leave in a consumer's backlog.

use std::collections::BTreeSet;

use super::{Backlog, Entry, Harm, Serial};
use crate::sim::delivery::Fate;
use crate::{Seek, Sought};

/// Whether the message is at or after the target. One whose put never returned may have any id.
fn reaches(entry: &Entry, to: Seek) -> bool {
    match to {
        Seek::Oldest => true,
        Seek::End => false,
        Seek::Id(target) => entry.id.is_none_or(|id| id >= target),
        Seek::Time(target) => entry.time >= target,
    }
}

fn must_be_stored(entry: &Entry) -> bool {
    entry.stored.now == Fate::Must && entry.harm.is_none()
}

impl Backlog<'_> {
    /// The earliest and the latest message at which a seek may start.
    fn starts(&self, to: Seek) -> [Serial; 2] {
        let entries = &self.model.entries;
        // A seek cannot tell the ids and times in damaged frames, so it may start at such a frame.
        let is_damaged = |entry: &Entry| entry.harm.is_some() && to != Seek::End;
        let earliest = entries.iter().position(|entry| {
            entry.stored.now != Fate::Never && (reaches(entry, to) || is_damaged(entry))
        });
        let latest = entries.iter().position(|entry| must_be_stored(entry) && reaches(entry, to));
        [earliest, latest].map(|start| start.unwrap_or(entries.len()))
    }

    /// The seek has failed, and may have happened or not.
    pub fn doubt_seek(&mut self, to: Seek, discards: bool) {
        let [earliest, latest] = self.starts(to);
        for (serial, entry) in self.model.entries.iter_mut().enumerate() {
            let is_certain = !discards || (serial >= latest && must_be_stored(entry));
            let state = &mut entry.states[self.name];
            state.tries.may_restart();
            if serial >= earliest && entry.stored.now != Fate::Never {
                state.forget_ack();
            }
            if !is_certain {
                state.doubt();
            }
        }
    }

    /// The seek has succeeded, and the files show the sound messages `present` as its backlog.
    ///
    /// Returns two bounds. The messages before the first are untouched, and those from the second
    /// on have started afresh.
    pub fn seek(
        &mut self,
        to: Seek,
        discards: bool,
        sought: &Sought,
        present: &BTreeSet<Serial>,
    ) -> (Serial, Serial) {
        self.model.note_returned(present);
        if discards {
            self.reset(to, sought, present);
            return (0, 0);
        }
        let [earliest, latest] = self.starts(to);
        let entries = &self.model.entries;
        let mut wanted = present.range(earliest..).copied();
        let first = wanted.find(|&it| reaches(&entries[it], to)).unwrap_or(entries.len());
        assert!(first <= latest, "a seek to {to:?} leaves out stored message {latest}");
        if !sought.has_gap {
            self.check_nothing_is_missing(to, first, present);
        }
        let unreadable = sought.depth.checked_sub(present.len() as u64);
        let unreadable = unreadable.expect("P7: the depth after a seek is too low");
        for (serial, entry) in self.model.entries.iter_mut().enumerate() {
            let (is_present, old) = (present.contains(&serial), entry.states[self.name].now);
            let is_owed = (old == Fate::Must && entry.harm.is_none())
                || (serial >= first && must_be_stored(entry));
            assert!(is_present || !is_owed, "P3: a seek to {to:?} leaves out message {serial}");
            if serial < earliest {
                assert!(!is_present || old != Fate::Never, "a seek goes back to message {serial}");
                continue;
            }
            let may_be_unreadable =
                entry.harm.is_some() && entry.stored.now != Fate::Never && unreadable > 0;
            let fate = match old {
                _ if is_present => Fate::Must,
                Fate::Must => Fate::Must,
                Fate::May if entry.harm.is_some() => Fate::May,
                _ if may_be_unreadable => Fate::May,
                _ => Fate::Never,
            };
            if is_present {
                assert!(entry.harm.is_none(), "P4: damaged message {serial} passes as sound");
                entry.note_found();
            }
            let state = &mut entry.states[self.name];
            let mut tries = state.tries.clone();
            state.restart_as(fate);
            if serial < first {
                tries.may_restart();
                tries.is_held = false;
                state.tries = tries;
            }
        }
        (earliest, first)
    }

    fn reset(&mut self, to: Seek, sought: &Sought, present: &BTreeSet<Serial>) {
        let [earliest, latest] = self.starts(to);
        let entries = &self.model.entries;
        let first = present.first().copied().unwrap_or(entries.len());
        // After a step of the clock, a message that follows the target may be older than it.
        let is_wanted = |serial: Serial| {
            let mut before = entries[earliest..=serial].iter();
            before.any(|entry| reaches(entry, to)) && (serial > first || to != Seek::End)
        };
        if let Some(entry) = entries.get(first) {
            let may_follow_damage = || {
                matches!(to, Seek::Time(_))
                    && is_wanted(first)
                    && entries[earliest..first].iter().any(|entry| entry.harm.is_some())
            };
            assert!(
                first >= earliest && (reaches(entry, to) || may_follow_damage()),
                "a seek to {to:?} starts too early, at message {first}"
            );
        }
        if !sought.has_gap {
            self.check_nothing_is_missing(to, first, present);
        }

        let unreadable = sought.depth.checked_sub(present.len() as u64);
        let unreadable = unreadable.expect("P7: the depth after a seek is too low");
        for (serial, entry) in self.model.entries.iter_mut().enumerate() {
            let may_be_unreadable =
                entry.harm.is_some() && entry.stored.now != Fate::Never && unreadable > 0;
            let was_unacked = entry.states[self.name].now == Fate::Must;
            let fate = if present.contains(&serial) {
                assert!(entry.harm.is_none(), "P4: damaged message {serial} passes as sound");
                entry.note_found();
                Fate::Must
            } else if serial >= first && entry.harm.is_some() && was_unacked {
                Fate::Must
            } else if serial >= earliest && may_be_unreadable {
                Fate::May
            } else {
                let is_lost = serial >= latest.min(first) && must_be_stored(entry);
                assert!(!is_lost, "a seek to {to:?} leaves out stored message {serial}");
                Fate::Never
            };
            entry.states[self.name].restart_as(fate);
        }
        let harmed = self.count(|entry, _| entry.harm.is_some());
        assert!(
            (harmed.start..=harmed.end).contains(&unreadable),
            "P7: a seek keeps {unreadable} unreadable messages, but faults touched {harmed:?}"
        );
    }

    /// Only damage, or a crash that took a put, may leave out a message without `has_gap`.
    fn check_nothing_is_missing(&self, to: Seek, first: Serial, present: &BTreeSet<Serial>) {
        for &serial in self.model.ids.values().filter(|serial| !present.contains(serial)) {
            let entry = &self.model.entries[serial];
            // That guess goes by the wall clock, and is too early if the clock has stepped back.
            let may_be_misjudged = self.model.has_guessed_horizon && entry.may_age_by_uptime;
            let is_wanted = match to {
                Seek::Oldest => serial > first,
                Seek::Time(_) if may_be_misjudged => serial > first,
                _ => serial > first || reaches(entry, to),
            };
            let is_damaged = entry.harm.is_some_and(|harm| harm != Harm::RemovedEarly);
            assert!(
                !is_wanted || is_damaged || entry.may_be_lost,
                "a seek to {to:?} reports no gap, but message {serial} is missing"
            );
        }
    }
}
