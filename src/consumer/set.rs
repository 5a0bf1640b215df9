//! All consumers of a queue.

use std::sync::Arc;

use super::ConsumerCore;
use crate::error::{Error, Result};
use crate::format::position::SegmentNumber;
use crate::sync::{Mutex, Rank};

/// Sorted by name, and never empty. Each method locks one consumer at a time.
pub(crate) struct Consumers(Mutex<Arc<[Arc<ConsumerCore>]>>);

impl Consumers {
    pub fn new(consumers: Vec<Arc<ConsumerCore>>) -> Self {
        debug_assert!(!consumers.is_empty() && consumers.is_sorted_by_key(|one| one.name()));
        Self(Mutex::new(Rank::Leaf, consumers.into()))
    }

    pub fn all(&self) -> Arc<[Arc<ConsumerCore>]> {
        self.0.lock().clone()
    }

    pub fn names(&self) -> Vec<String> {
        self.all().iter().map(|consumer| consumer.name().to_owned()).collect()
    }

    pub fn get(&self, name: &str) -> Result<Arc<ConsumerCore>> {
        let found = self.all().iter().find(|consumer| consumer.name() == name).cloned();
        found.ok_or_else(|| Error::unknown_consumer(name, &self.names()))
    }

    pub fn remove(&self, name: &str) {
        let mut all = self.0.lock();
        *all = all.iter().filter(|consumer| consumer.name() != name).cloned().collect();
    }

    pub fn need(&self, segment: SegmentNumber) -> bool {
        self.all().iter().any(|consumer| consumer.view(|backlog| backlog.needs(segment)))
    }

    /// The consumer with the most unacked messages, and their number.
    pub fn furthest_behind(&self) -> Option<(Arc<ConsumerCore>, u64)> {
        let with_depth =
            |consumer: &Arc<ConsumerCore>| (consumer.clone(), consumer.view(|b| b.depth()));
        self.all().iter().rev().map(with_depth).max_by_key(|&(_, depth)| depth)
    }

    pub fn are_empty(&self) -> bool {
        self.furthest_behind().is_none_or(|(_, depth)| depth == 0)
    }

    pub fn in_flight(&self) -> usize {
        self.all().iter().map(|consumer| consumer.lock().backlog.unacked().in_flight()).sum()
    }
}
