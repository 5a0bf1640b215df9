//! The pending messages: handed out at least once, and not acked. It holds no payloads.

use std::collections::BTreeSet;
use std::time::Duration;

use super::pending::PendingMap;
use crate::format::metadata::Pending;
use crate::format::position::{Id, SegmentNumber};

/// A pending message is ready, retrying, or else held by a delivery.
#[derive(Default)]
pub(crate) struct Ledger {
    pending: PendingMap,
    ready: BTreeSet<Id>,
    /// By the uptime at which each is ready again.
    retrying: BTreeSet<(Duration, Id)>,
}

impl Ledger {
    /// After a restart nobody holds anything, and no delay is remembered.
    pub fn new(pending: &[Pending]) -> Self {
        let mut ledger = Self::default();
        for &message in pending {
            ledger.pending.insert(message);
            ledger.ready.insert(message.id);
        }
        ledger
    }

    pub fn len(&self) -> usize {
        self.pending.len()
    }

    pub fn held(&self) -> usize {
        self.pending.len() - self.ready.len() - self.retrying.len()
    }

    pub fn retrying(&self) -> usize {
        self.retrying.len()
    }

    pub fn contains(&self, id: Id) -> bool {
        self.pending.get(id).is_some()
    }

    /// In order of id.
    pub fn iter(&self) -> impl Iterator<Item = &Pending> {
        self.pending.iter()
    }

    pub fn first_ready(&self) -> Option<Pending> {
        self.pending.get(*self.ready.first()?)
    }

    pub fn next_retry(&self) -> Option<Duration> {
        self.retrying.first().map(|&(due, _)| due)
    }

    /// Holds a message that is unread or ready.
    #[inline]
    pub fn hold(&mut self, message: Pending) {
        self.ready.remove(&message.id);
        self.pending.insert(message);
    }

    /// Returns the message's attempts, this one included. `None` if it has left.
    #[inline]
    pub fn count_attempt(&mut self, id: Id) -> Option<u32> {
        let message = self.pending.get_mut(id)?;
        message.attempts = message.attempts.saturating_add(1);
        Some(message.attempts)
    }

    /// Takes a held message back, to be ready at once or at the uptime `due`.
    pub fn take_back(&mut self, id: Id, due: Option<Duration>) {
        if self.contains(id) {
            match due {
                Some(due) => self.retrying.insert((due, id)),
                None => self.ready.insert(id),
            };
        }
    }

    pub fn ready_retries(&mut self, now: Duration) {
        while self.next_retry().is_some_and(|due| due <= now) {
            self.ready.extend(self.retrying.pop_first().map(|(_, id)| id));
        }
    }

    /// Removes a message that is held or ready. `false` if it had left already.
    #[inline]
    pub fn remove(&mut self, id: Id) -> bool {
        self.ready.remove(&id);
        self.pending.remove(id)
    }

    /// The ready messages from `first` on that share its frame.
    pub fn ready_in_frame(&self, first: Pending) -> Vec<Id> {
        let shares_frame = |id: &&Id| {
            id.segment() == first.id.segment()
                && self.pending.get(**id).is_some_and(|message| message.offset == first.offset)
        };
        self.ready.range(first.id..).take_while(shares_frame).copied().collect()
    }

    pub fn remove_segment(&mut self, segment: SegmentNumber) {
        let ids = self.iter().map(|message| message.id).take_while(|id| id.segment() <= segment);
        let ids: Vec<_> = ids.filter(|id| id.segment() == segment).collect();
        if !ids.is_empty() {
            ids.into_iter().for_each(|id| _ = self.remove(id));
            self.retrying.retain(|(_, id)| id.segment() != segment);
        }
    }

    /// Gives back the memory that a long list took.
    pub fn shed(&mut self) {
        self.pending.shrink_to_fit();
    }
}
