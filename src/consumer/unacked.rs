//! The unacked set: the messages that a consumer has handed out, and that are not acked. It holds
//! no payloads.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::in_order::InOrderMap;
use crate::format::position::{Id, SegmentNumber, Timestamp};
use crate::format::progress::Pending;

/// Where a payload lies in its file, and its checksum. With this, a redelivery reads only the
/// payload and not its whole frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Location {
    pub offset: NonZeroU64,
    pub len: u32,
    pub checksum: u32,
}

impl Location {
    pub fn new(offset: u64, payload: &[u8]) -> Option<Self> {
        let (len, checksum) = (payload.len() as u32, crc32fast::hash(payload));
        Some(Self { offset: NonZeroU64::new(offset)?, len, checksum })
    }
}

/// What a message that has come back at least once is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MessageState {
    InFlight,
    Ready,
    /// Until this uptime, in nanoseconds.
    Retrying(u64),
    /// Until this time on the wall clock.
    Scheduled(Timestamp),
    /// It waits to be moved to the dead-letter queue.
    Dead,
}

impl MessageState {
    pub fn retrying_until(uptime: Duration) -> Self {
        Self::Retrying(uptime.as_nanos().try_into().unwrap_or(u64::MAX))
    }
}

#[derive(Clone, Copy)]
struct Returned {
    offset: u64,
    time: Timestamp,
    attempts: u32,
    failures: u32,
    location: Option<Location>,
    state: MessageState,
}

impl Returned {
    fn pending(&self, id: Id) -> Pending {
        let Self { offset, time, attempts, failures, state, .. } = *self;
        let due = if let MessageState::Scheduled(due) = state { due } else { Timestamp::default() };
        Pending { id, offset, time, attempts, failures, due }
    }
}

#[derive(Default)]
pub(crate) struct Unacked {
    /// In flight for the first time. Most messages are never anywhere else.
    first_deliveries: InOrderMap,
    returned: BTreeMap<Id, Returned>,
    // Each of `returned` is in the one set that its state names.
    in_flight: BTreeSet<Id>,
    ready: BTreeSet<Id>,
    retrying: BTreeSet<(u64, Id)>,
    scheduled: BTreeSet<(Timestamp, Id)>,
    dead: BTreeSet<Id>,
}

impl Unacked {
    /// After a restart nothing is in flight, and only the waits of `retry_at` are remembered.
    pub fn new(pending: &[Pending]) -> Self {
        let mut unacked = Self::default();
        for message in pending {
            unacked.insert(
                *message,
                None,
                message.due().map_or(MessageState::Ready, MessageState::Scheduled),
            );
        }
        unacked
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.first_deliveries.len() + self.returned.len()
    }

    pub fn in_flight(&self) -> usize {
        self.first_deliveries.len() + self.in_flight.len()
    }

    pub fn retrying(&self) -> usize {
        self.retrying.len()
    }

    pub fn scheduled(&self) -> usize {
        self.scheduled.len()
    }

    pub fn dead(&self) -> &BTreeSet<Id> {
        &self.dead
    }

    pub fn ready(&self) -> &BTreeSet<Id> {
        &self.ready
    }

    /// Ranges of ids that cover all that is in flight, lowest first. There are at most `limit` + 1.
    pub fn in_flight_ranges(&self, limit: usize) -> Vec<RangeInclusive<Id>> {
        let mut ranges: Vec<_> = self.in_flight.iter().take(limit).map(|&id| id..=id).collect();
        if let Some((range, &last)) = ranges.last_mut().zip(self.in_flight.last()) {
            *range = *range.start()..=last;
        }
        let first = self.first_deliveries.iter().next().map(|message| message.id);
        ranges.extend(first.zip(self.first_deliveries.last_id()).map(|(first, last)| first..=last));
        ranges
    }

    /// A message that has come back at least once.
    #[inline]
    pub fn returned(&self, id: Id) -> Option<(Pending, Option<Location>)> {
        self.returned.get(&id).map(|returned| (returned.pending(id), returned.location))
    }

    /// The first message from `id` on.
    pub fn first_from(&self, id: Id) -> Option<Pending> {
        let returned = self.returned.range(id..).next().map(|(&id, returned)| returned.pending(id));
        let first = self.first_deliveries.first_from(id).copied();
        returned.into_iter().chain(first).min_by_key(|message| message.id)
    }

    pub fn contains(&self, id: Id) -> bool {
        self.first_from(id).is_some_and(|message| message.id == id)
    }

    pub fn has_any_in(&self, segment: SegmentNumber) -> bool {
        self.first_from(segment.id(0)).is_some_and(|message| message.id.segment() == segment)
    }

    pub fn ids_in(&self, segment: SegmentNumber) -> impl Iterator<Item = Id> {
        let next = |id: Id| self.first_from(id).map(|message| message.id);
        let ids = std::iter::successors(next(segment.id(0)), move |id| next(id.next()));
        ids.take_while(move |id| id.segment() == segment)
    }

    /// In order of id.
    pub fn iter(&self) -> impl Iterator<Item = Pending> {
        let mut first = self.first_deliveries.iter().copied().peekable();
        let mut returned = self.returned.iter().map(|(&id, it)| it.pending(id)).peekable();
        std::iter::from_fn(move || {
            let is_lower = |it: &Pending| returned.peek().is_none_or(|other| it.id < other.id);
            first.next_if(is_lower).or_else(|| returned.next())
        })
    }

    #[inline]
    pub fn push_first_delivery(&mut self, message: Pending) {
        self.first_deliveries.push(message);
    }

    /// Returns the message's attempts, this one included. `None` if it has left.
    #[inline]
    pub fn count_attempt(&mut self, id: Id) -> Option<u32> {
        let attempts = match self.first_deliveries.get_mut(id) {
            Some(message) => &mut message.attempts,
            None => &mut self.returned.get_mut(&id)?.attempts,
        };
        *attempts = attempts.saturating_add(1);
        Some(*attempts)
    }

    /// Adds a message that is not in the set.
    pub fn insert(&mut self, message: Pending, location: Option<Location>, state: MessageState) {
        let Pending { id, offset, time, attempts, failures, .. } = message;
        let old = self
            .returned
            .insert(id, Returned { offset, time, attempts, failures, location, state });
        debug_assert!(old.is_none());
        self.index(id, state, true);
    }

    pub fn set_state(&mut self, id: Id, state: MessageState) {
        if let Some(returned) = self.returned.get_mut(&id) {
            let old = std::mem::replace(&mut returned.state, state);
            self.index(id, old, false);
            self.index(id, state, true);
        }
    }

    pub fn set_location(&mut self, id: Id, location: Option<Location>) {
        self.returned.entry(id).and_modify(|returned| returned.location = location);
    }

    /// `None` if it has left already.
    #[inline]
    pub fn remove(&mut self, id: Id) -> Option<Pending> {
        self.first_deliveries.remove(id).or_else(|| {
            let returned = self.returned.remove(&id)?;
            self.index(id, returned.state, false);
            Some(returned.pending(id))
        })
    }

    fn index(&mut self, id: Id, state: MessageState, is_added: bool) {
        fn update<T: Ord>(set: &mut BTreeSet<T>, key: T, is_added: bool) -> bool {
            if is_added { set.insert(key) } else { set.remove(&key) }
        }
        let has_changed = match state {
            MessageState::InFlight => update(&mut self.in_flight, id, is_added),
            MessageState::Ready => update(&mut self.ready, id, is_added),
            MessageState::Retrying(due) => update(&mut self.retrying, (due, id), is_added),
            MessageState::Scheduled(due) => update(&mut self.scheduled, (due, id), is_added),
            MessageState::Dead => update(&mut self.dead, id, is_added),
        };
        debug_assert!(has_changed, "each returned message is in the set of its state");
    }

    /// The uptime at which the next retry is ready, and its message.
    #[inline]
    pub fn next_retry(&self) -> Option<(Duration, Id)> {
        self.retrying.first().map(|&(due, id)| (Duration::from_nanos(due), id))
    }

    #[inline]
    pub fn next_scheduled(&self) -> Option<(Timestamp, Id)> {
        self.scheduled.first().copied()
    }

    /// Marks the waiting messages that have failed so often as dead.
    pub fn mark_dead_from(&mut self, failures: u32) {
        let is_due = |returned: &Returned| {
            returned.failures >= failures && returned.state != MessageState::InFlight
        };
        let ids: Vec<_> =
            self.returned.iter().filter(|(_, r)| is_due(r)).map(|(&id, _)| id).collect();
        ids.into_iter().for_each(|id| self.set_state(id, MessageState::Dead));
    }

    pub fn shrink_to_fit(&mut self) {
        self.first_deliveries.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(id: u64) -> Pending {
        Pending { id: Id(id), attempts: 1, ..Pending::default() }
    }

    /// 1 and 4 are in flight for the first time, 2 retries, 3 is scheduled and 5 is ready.
    fn mixed() -> Unacked {
        let mut unacked = Unacked::default();
        (1..=5).for_each(|id| unacked.push_first_delivery(message(id)));
        let due = Timestamp::from_millis(9);
        for (id, state) in [
            (2, MessageState::Retrying(7)),
            (3, MessageState::Scheduled(due)),
            (5, MessageState::Ready),
        ] {
            let message = unacked.remove(Id(id)).unwrap();
            unacked.insert(message, None, state);
        }
        unacked
    }

    #[test]
    fn a_restart_keeps_every_message_in_order_and_only_the_scheduled_wait() {
        let stored = Vec::from_iter(mixed().iter());
        assert_eq!(Vec::from_iter(stored.iter().map(|message| message.id.0)), [1, 2, 3, 4, 5]);
        let unacked = Unacked::new(&stored);
        assert_eq!((unacked.ready().len(), unacked.in_flight(), unacked.retrying()), (4, 0, 0));
        assert_eq!(unacked.next_scheduled(), Some((Timestamp::from_millis(9), Id(3))));
    }

    #[test]
    fn a_message_can_be_removed_in_any_state() {
        let mut unacked = mixed();
        assert_eq!((1..4).filter_map(|id| unacked.remove(Id(id))).count(), 3);
        assert_eq!((unacked.next_retry(), unacked.next_scheduled()), (None, None));
        assert_eq!(Vec::from_iter(unacked.ids_in(SegmentNumber::default())), [Id(4), Id(5)]);
    }

    #[test]
    fn the_ranges_cover_what_is_in_flight_however_few_they_may_be() {
        let mut unacked = mixed();
        [2, 3, 5].into_iter().for_each(|id| unacked.set_state(Id(id), MessageState::InFlight));
        assert_eq!(unacked.in_flight_ranges(2), [Id(2)..=Id(2), Id(3)..=Id(5), Id(1)..=Id(4)]);
    }
}
