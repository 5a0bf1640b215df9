//! What test builds add to each lock: a check of the lock order, and a point at which a
//! deterministic scheduler can switch threads.

use std::cell::RefCell;
use std::sync::Arc;

use super::Rank;

/// Lets one of its threads run at a time. A lock is known by its address.
pub(crate) trait Scheduler: Send + Sync {
    /// The calling thread is about to take a lock of this rank, or else to do I/O. Others may run
    /// first.
    fn switch_point(&self, lock: Option<Rank>);
    /// Returns once `lock` has been released, and it is the calling thread's turn.
    fn wait_for_unlock(&self, lock: usize);
    /// The calling thread has released `lock`. Others may run before this returns.
    fn unlocked(&self, lock: usize);
}

thread_local! {
    static SCHEDULER: RefCell<Option<Arc<dyn Scheduler>>> = const { RefCell::new(None) };
    static HELD: RefCell<Vec<Rank>> = const { RefCell::new(Vec::new()) };
}

/// Puts the calling thread under `scheduler`, or releases it.
pub(crate) fn install(scheduler: Option<Arc<dyn Scheduler>>) {
    SCHEDULER.set(scheduler);
}

/// Lets other threads run first, if the calling thread is under a scheduler.
pub(crate) fn switch_point() {
    current().inspect(|scheduler| scheduler.switch_point(None));
}

pub(crate) fn holds_lock() -> bool {
    HELD.try_with(|held| !held.borrow().is_empty()).unwrap_or(false)
}

fn current() -> Option<Arc<dyn Scheduler>> {
    SCHEDULER.try_with(|scheduler| scheduler.borrow().clone()).ok().flatten()
}

pub(super) struct Held {
    rank: Rank,
    scheduled: Option<(Arc<dyn Scheduler>, usize)>,
}

#[inline]
pub(super) fn lock<T>(
    mutex: &parking_lot::Mutex<T>,
    rank: Rank,
) -> (parking_lot::MutexGuard<'_, T>, Held) {
    with_held_ranks(|held| {
        let may_follow = |&last: &Rank| last < rank;
        assert!(held.iter().all(may_follow), "lock order: {rank:?} is taken under {held:?}");
        held.push(rank);
    });
    let Some(scheduler) = current() else { return (mutex.lock(), Held { rank, scheduled: None }) };
    let address = std::ptr::from_ref(mutex).addr();
    scheduler.switch_point(Some(rank));
    loop {
        match mutex.try_lock() {
            Some(guard) => return (guard, Held { rank, scheduled: Some((scheduler, address)) }),
            None => scheduler.wait_for_unlock(address),
        }
    }
}

impl Drop for Held {
    #[inline]
    fn drop(&mut self) {
        with_held_ranks(|held| {
            held.iter().rposition(|&rank| rank == self.rank).map(|nth| held.remove(nth));
        });
        if let Some((scheduler, address)) = &self.scheduled {
            scheduler.unlocked(*address);
        }
    }
}

#[inline]
fn with_held_ranks(update: impl FnOnce(&mut Vec<Rank>)) {
    if cfg!(debug_assertions) {
        // This fails only while the thread is ending.
        _ = HELD.try_with(|held| update(&mut held.borrow_mut()));
    }
}
