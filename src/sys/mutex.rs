//! The one kind of lock, and the order in which locks are taken.

use std::ops::{Deref, DerefMut};

use super::Critical;

/// The lock order: a thread takes a lock only if it comes after every lock that the thread holds.
/// Test builds check this at each acquisition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rank {
    /// Every change to a queue's files other than an append. It is held across I/O.
    Files,
    /// One fsync of the log, or of the directory.
    Fsync,
    /// The end of the log, or the in-flight file. It is held across a write to the page cache.
    Append,

    // These guard memory only.
    Consumer,
    Segments,
    Leaf,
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
    _critical: Critical,
}

impl<T> Mutex<T> {
    pub const fn new(rank: Rank, value: T) -> Self {
        Self { inner: parking_lot::Mutex::new(value), rank }
    }

    #[cfg(not(feature = "sim"))]
    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        Guard { inner: self.inner.lock(), _critical: Critical::enter() }
    }

    #[cfg(feature = "sim")]
    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        let (inner, _held) = super::scheduler::lock(&self.inner, self.rank);
        Guard { inner, _held, _critical: Critical::enter() }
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
