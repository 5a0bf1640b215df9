//! The messages that a consumer has handed out, and that are not acked. Each is in exactly one state,
//! and every change of state is a method here. It holds no payloads.
//!
//! ```text
//!           hold_first           give_back
//! unread ───────────────▶ Held ─────────────▶ Ready, Waiting or Dead
//!                          ▲ hold               │      │ release_due  │ revive_dead
//!                          └────────────────────┘◀─────┘◀─────────────┘
//! ```
//!
//! `remove` ends any state, and `bury` leads from `Ready` or `Waiting` to `Dead`. A redrive gives back
//! what it passes over as `Aside`, and `end_aside` makes that `Ready`.

use std::collections::{BTreeMap, BTreeSet};

use super::in_order::InOrderMap;
use super::reread::Location;
use crate::format::position::{Id, SegmentNumber, Timestamp};
use crate::format::records::Pending;
use crate::sys::Due;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// By a delivery, or by a batch that is being gathered.
    Held,
    Ready,
    Waiting(Due),
    /// It waits to be moved to the dead-letter queue.
    Dead,
    /// A redrive has passed over it, and keeps it out of its way until it ends.
    Aside,
}

/// What is known of an unacked message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Record {
    pub id: Id,
    /// After a restart, it may be too early until the message has been read.
    pub time: Timestamp,
    /// Of the payload. After a restart, it is `None` until the message has been read.
    pub len: Option<u32>,
    pub attempts: u32,
    pub failures: u32,
}

/// A message that has come back at least once.
#[derive(Clone, Copy)]
struct Returned {
    time: Timestamp,
    len: Option<u32>,
    attempts: u32,
    failures: u32,
    location: Option<Location>,
    state: State,
}

impl Returned {
    fn record(&self, id: Id) -> Record {
        let Self { time, len, attempts, failures, .. } = *self;
        Record { id, time, len, attempts, failures }
    }
}

#[derive(Default)]
pub(crate) struct States {
    /// Held for the first time. Most messages are never anywhere else.
    first_held: InOrderMap,
    returned: BTreeMap<Id, Returned>,
    // Each of `returned` is in the one set that its state names.
    held: BTreeSet<Id>,
    ready: BTreeSet<Id>,
    waiting: BTreeSet<(Due, Id)>,
    dead: BTreeSet<Id>,
    aside: BTreeSet<Id>,
}

impl States {
    /// Adds a message from a checkpoint. After a restart nothing is held.
    pub fn restore(&mut self, pending: &Pending, time: Timestamp) {
        let Pending { id, attempts, failures, is_dead, .. } = *pending;
        let state = match pending.due() {
            _ if is_dead => State::Dead,
            Some(due) => State::Waiting(due.into()),
            None => State::Ready,
        };
        self.insert(Record { id, time, len: None, attempts, failures }, None, state);
    }

    /// As a checkpoint stores them, in order of id.
    pub fn stored(&self) -> impl Iterator<Item = Pending> {
        let pending = |Record { id, attempts, failures, .. }, state| {
            let due = if let State::Waiting(due) = state { due.stored() } else { <_>::default() };
            Pending { id, attempts, failures, due, is_dead: state == State::Dead }
        };
        let mut first = self.first_held.iter().map(move |&it| pending(it, State::Held)).peekable();
        let returned = self.returned.iter().map(move |(&id, it)| pending(it.record(id), it.state));
        let mut returned = returned.peekable();
        std::iter::from_fn(move || {
            let is_lower = |it: &Pending| returned.peek().is_none_or(|other| it.id < other.id);
            first.next_if(is_lower).or_else(|| returned.next())
        })
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.first_held.len() + self.returned.len()
    }

    #[inline]
    pub fn held(&self) -> usize {
        self.first_held.len() + self.held.len()
    }

    pub fn ready(&self) -> &BTreeSet<Id> {
        &self.ready
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub fn dead(&self) -> &BTreeSet<Id> {
        &self.dead
    }

    pub fn aside(&self) -> usize {
        self.aside.len()
    }

    #[inline]
    pub fn next_due(&self) -> Option<Due> {
        self.waiting.first().map(|&(due, _)| due)
    }

    pub fn state(&self, id: Id) -> Option<State> {
        let is_first_held = self.first_held.first_from(id).is_some_and(|record| record.id == id);
        if is_first_held { Some(State::Held) } else { Some(self.returned.get(&id)?.state) }
    }

    /// A message that has come back at least once.
    #[inline]
    pub fn returned(&self, id: Id) -> Option<(Record, Option<Location>)> {
        self.returned.get(&id).map(|returned| (returned.record(id), returned.location))
    }

    /// The first message from `id` on.
    pub fn first_from(&self, id: Id) -> Option<Record> {
        let returned = self.returned.range(id..).next().map(|(&id, returned)| returned.record(id));
        let first_held = self.first_held.first_from(id).copied();
        returned.into_iter().chain(first_held).min_by_key(|record| record.id)
    }

    pub fn in_segment(&self, segment: SegmentNumber) -> impl Iterator<Item = Record> {
        let first = self.first_from(segment.id(0));
        let records = std::iter::successors(first, |record| self.first_from(record.id.next()));
        records.take_while(move |record| record.id.segment() == segment)
    }

    pub fn holds_any_in(&self, segment: SegmentNumber) -> bool {
        let first_held = self.first_held.first_from(segment.id(0)).map(|record| record.id);
        let held_again = self.held.range(segment.id(0)..).next().copied();
        first_held.into_iter().chain(held_again).any(|id| id.segment() == segment)
    }

    /// An unread message is handed out.
    #[inline]
    pub fn hold_first(&mut self, record: Record) {
        debug_assert!(!self.returned.contains_key(&record.id));
        self.first_held.push(record);
    }

    /// A ready message is handed out.
    pub fn hold(&mut self, id: Id) {
        let old = self.set(id, State::Held);
        debug_assert_eq!(old, Some(State::Ready));
    }

    /// Returns a held message's attempts, this one included. `None` if it has left.
    #[inline]
    pub fn count_attempt(&mut self, id: Id) -> Option<u32> {
        let attempts = match self.first_held.get_mut(id) {
            Some(record) => &mut record.attempts,
            None => &mut self.returned.get_mut(&id)?.attempts,
        };
        *attempts = attempts.saturating_add(1);
        Some(*attempts)
    }

    /// A held message comes back, with so many new failures. `next` is given their total. Returns its
    /// new state, or `None` if it has left.
    pub fn give_back(
        &mut self,
        id: Id,
        location: Option<Location>,
        new_failures: u32,
        next: impl FnOnce(u32) -> State,
    ) -> Option<State> {
        debug_assert!(matches!(self.state(id), None | Some(State::Held)));
        let mut record = self.remove(id)?;
        record.failures = record.failures.saturating_add(new_failures);
        let state = next(record.failures);
        debug_assert_ne!(state, State::Held);
        self.insert(record, location, state);
        Some(state)
    }

    /// The waits that are over by `now` end.
    pub fn release_due(&mut self, now: Due) {
        while let Some(&(_, id)) = self.waiting.first().filter(|&&(due, _)| due <= now) {
            self.set(id, State::Ready);
        }
    }

    /// Every wait ends.
    pub fn release_all(&mut self) {
        while let Some(&(_, id)) = self.waiting.first() {
            self.set(id, State::Ready);
        }
    }

    /// There is no dead-letter queue, so the dead messages are handed out again.
    pub fn revive_dead(&mut self) {
        while let Some(&id) = self.dead.first() {
            self.set(id, State::Ready);
        }
    }

    /// It may have left, or been sought past, since it was set aside.
    pub fn end_aside(&mut self, id: Id) {
        if self.aside.contains(&id) {
            self.set(id, State::Ready);
        }
    }

    /// The messages that have failed so often, and are not held, are dead.
    pub fn bury(&mut self, max_failures: u32) {
        let must_go = |it: &Returned| it.failures >= max_failures && it.state != State::Held;
        let ids = self.returned.iter().filter(|(_, returned)| must_go(returned));
        for id in Vec::from_iter(ids.map(|(&id, _)| id)) {
            self.set(id, State::Dead);
        }
    }

    /// Notes what a read has shown of a message. Its state stays.
    pub fn learn(&mut self, id: Id, time: Timestamp, len: u32, location: Option<Location>) {
        if let Some(returned) = self.returned.get_mut(&id) {
            (returned.time, returned.len, returned.location) = (time, Some(len), location);
        }
    }

    /// `None` if it has left already.
    #[inline(always)]
    pub fn remove(&mut self, id: Id) -> Option<Record> {
        self.first_held.remove(id).or_else(|| self.remove_returned(id))
    }

    fn remove_returned(&mut self, id: Id) -> Option<Record> {
        let returned = self.returned.remove(&id)?;
        self.index(id, returned.state, false);
        Some(returned.record(id))
    }

    pub fn shrink_to_fit(&mut self) {
        self.first_held.shrink_to_fit();
    }

    fn insert(&mut self, record: Record, location: Option<Location>, state: State) {
        let Record { id, time, len, attempts, failures } = record;
        let old =
            self.returned.insert(id, Returned { time, len, attempts, failures, location, state });
        debug_assert!(old.is_none());
        self.index(id, state, true);
    }

    /// Returns the old state.
    fn set(&mut self, id: Id, state: State) -> Option<State> {
        let old = std::mem::replace(&mut self.returned.get_mut(&id)?.state, state);
        self.index(id, old, false);
        self.index(id, state, true);
        Some(old)
    }

    fn index(&mut self, id: Id, state: State, is_added: bool) {
        fn update<T: Ord>(set: &mut BTreeSet<T>, key: T, is_added: bool) -> bool {
            if is_added { set.insert(key) } else { set.remove(&key) }
        }
        let has_changed = match state {
            State::Held => update(&mut self.held, id, is_added),
            State::Ready => update(&mut self.ready, id, is_added),
            State::Waiting(due) => update(&mut self.waiting, (due, id), is_added),
            State::Dead => update(&mut self.dead, id, is_added),
            State::Aside => update(&mut self.aside, id, is_added),
        };
        debug_assert!(has_changed, "each returned message is in the set of its state");
        debug_assert!(
            !is_added
                || self.held.len()
                    + self.ready.len()
                    + self.waiting.len()
                    + self.dead.len()
                    + self.aside.len()
                    == self.returned.len(),
            "each message is in exactly one state"
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn due(millis: u64) -> Due {
        Timestamp::from_millis(millis).into()
    }

    /// 1 is held, 2 and 3 wait, 4 is dead and 5 is ready. Each has failed once less than its id.
    fn mixed() -> States {
        let mut states = States::default();
        for id in 1..=5 {
            states.hold_first(Record { id: Id(id), ..Record::default() });
        }
        let later = [State::Waiting(due(9)), State::Waiting(due(7)), State::Dead, State::Ready];
        for (id, state) in (2..).zip(later) {
            assert_eq!(states.give_back(Id(id), None, id as u32 - 1, |_| state), Some(state));
        }
        states
    }

    fn all(states: &States) -> Vec<State> {
        (1..=5).filter_map(|id| states.state(Id(id))).collect()
    }

    #[test]
    fn a_restart_changes_only_what_was_held() {
        let (before, mut after) = (mixed(), States::default());
        for pending in before.stored() {
            after.restore(&pending, Timestamp::default());
        }
        assert_eq!((all(&after)[0], &all(&after)[1..]), (State::Ready, &all(&before)[1..]));
        assert!(after.stored().eq(before.stored()));
    }

    #[test]
    fn waits_end_in_the_order_of_their_times() {
        let mut states = mixed();
        states.release_due(due(8));
        assert_eq!((states.ready(), states.next_due()), (&[Id(3), Id(5)].into(), Some(due(9))));
        states.release_all();
        assert_eq!((states.ready().len(), states.waiting(), states.dead().len()), (3, 0, 1));
    }

    #[test]
    fn a_limit_on_failures_spares_what_is_held() {
        let mut states = mixed();
        states.hold(Id(5));
        states.bury(2);
        let waiting = State::Waiting(due(9));
        assert_eq!(all(&states), [State::Held, waiting, State::Dead, State::Dead, State::Held]);
        states.revive_dead();
        assert_eq!(states.ready(), &[Id(3), Id(4)].into());
    }

    #[test]
    fn a_message_can_be_removed_in_any_state() {
        let mut states = mixed();
        assert_eq!((1..=6).filter_map(|id| states.remove(Id(id))).count(), 5);
        assert_eq!((states.len(), states.next_due(), states.dead().len()), (0, None, 0));
    }

    #[test]
    fn only_a_held_message_counts_as_held_in_its_segment() {
        let (mut states, segment) = (mixed(), Id(1).segment());
        assert!(states.holds_any_in(segment));
        states.remove(Id(1));
        states.hold_first(Record { id: segment.next().id(0), ..Record::default() });
        assert!(!states.holds_any_in(segment));
        states.hold(Id(5));
        assert!(states.holds_any_in(segment));
    }

    #[test]
    fn a_read_tells_the_time_and_the_length_of_a_returned_message() {
        let (mut states, time) = (mixed(), Timestamp::from_millis(3));
        states.learn(Id(5), time, 7, None);
        let record = Record { id: Id(5), time, len: Some(7), attempts: 0, failures: 4 };
        assert_eq!((states.returned(Id(5)), all(&states)), (Some((record, None)), all(&mixed())));
    }
}
