//! What a snapshot tells of each consumer, and of each message's retries.

use std::time::SystemTime;

use super::Snapshot;
use crate::format::position::Id;
use crate::recovery::ConsumerBacklog;

/// One consumer, as of the last checkpoint.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumerState {
    /// Its name.
    pub name: String,
    /// The number of messages that it has not acked.
    pub depth: u64,
    /// How many of them have been handed out before.
    pub pending: u64,
    /// How many of them wait for a retry, or for their move to the dead-letter queue.
    pub scheduled: u64,
    /// How many of those are dead letters that have not been moved.
    pub dead: u64,
    /// When the first of the retries is due.
    pub next_due: Option<SystemTime>,
    /// How many of its unacked messages have failed at least once. Format 1 does not record this.
    pub failing: u64,
    /// When its oldest unacked message was put, or an earlier time.
    pub oldest: Option<SystemTime>,
}

impl ConsumerState {
    pub(super) fn of(backlog: &ConsumerBacklog) -> Self {
        let due_times = backlog.pending.iter().filter_map(|pending| pending.due());
        let dead = backlog.pending.iter().filter(|pending| pending.is_dead).count() as u64;
        let oldest = backlog.pending.first().map(|pending| backlog.time_of(pending));
        Self {
            name: backlog.name.clone(),
            depth: backlog.depth(),
            pending: backlog.pending.len() as u64,
            scheduled: due_times.clone().count() as u64 + dead,
            dead,
            next_due: due_times.min().map(SystemTime::from),
            failing: backlog.pending.iter().filter(|pending| pending.failures > 0).count() as u64,
            oldest: oldest
                .or((backlog.depth() > 0).then_some(backlog.rest.time))
                .map(SystemTime::from),
        }
    }
}

/// What has happened to an unacked message, as of the last checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct History {
    /// How often it has been handed out.
    pub attempts: u32,
    /// How often it has [failed](crate::Consumer::dead_letters). Format 1 does not record this.
    pub failures: u32,
    /// When its retry is due, if it is waiting for one.
    pub due: Option<SystemTime>,
}

impl Snapshot {
    /// Returns the history of the unacked message with this id. In a snapshot of several consumers,
    /// it is that of the consumer with the most attempts. It is all zeros for a message that was
    /// never handed out, and for any other id.
    pub fn history(&self, id: u64) -> History {
        let consumers = self.found.consumers.iter().filter(|it| self.covers(it));
        let tried = consumers.filter_map(|consumer| consumer.find_pending(Id(id)));
        tried.max_by_key(|pending| pending.attempts).map_or_else(History::default, |pending| {
            History {
                attempts: pending.attempts,
                failures: pending.failures,
                due: pending.due().map(SystemTime::from),
            }
        })
    }

    fn covers(&self, consumer: &ConsumerBacklog) -> bool {
        self.backlog.name.is_empty() || self.backlog.name == consumer.name
    }
}
