//! The one kind of lock, and the order in which locks are taken.

use std::ops::{Deref, DerefMut};

/// The lock order: a thread takes a lock only if it comes after every lock that the thread holds.
/// Test builds check this at each acquisition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rank {
    // These are held across I/O.
    /// Moving dead letters, which calls into another queue.
    DeadLetters,
    /// Closing a queue.
    Lifecycle,
    Compaction,
    /// A consumer's reads. Several may be held, in the order of the consumers' names.
    Reader,
    /// Creating and truncating the active segment.
    Roll,
    Checkpoint,
    Fsync,
    Quarantine,
    InFlightFile,
    /// Held across one write to the page cache. Ordinary gets do not take it. Slower work stops puts with a
    /// [`Pause`](crate::log::Pause), which is a counter and no lock.
    Append,

    // These guard memory only.
    Retention,
    Consumer,
    Quota,
    SegmentTable,
    /// Only the pool's lock is taken under one of these.
    Leaf,
    Pool,
}

/// A mutex that owns the data that it guards.
///
/// It is fair over time: a lock that was held for a millisecond goes to the thread that has waited
/// longest, and busy short locks do so every half millisecond. So no thread starves.
pub(crate) struct Mutex<T> {
    inner: parking_lot::Mutex<T>,
    #[cfg_attr(not(feature = "sim"), allow(dead_code))]
    rank: Rank,
}

pub(crate) struct Guard<'a, T> {
    inner: parking_lot::MutexGuard<'a, T>,
    /// Dropped after the unlock.
    #[cfg(feature = "sim")]
    _held: super::scheduler::Held,
}

impl<T> Mutex<T> {
    pub const fn new(rank: Rank, value: T) -> Self {
        Self { inner: parking_lot::Mutex::new(value), rank }
    }

    #[cfg(not(feature = "sim"))]
    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        Guard { inner: self.inner.lock() }
    }

    #[cfg(feature = "sim")]
    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        let (inner, _held) = super::scheduler::lock(&self.inner, self.rank);
        Guard { inner, _held }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.inner
    }
}
