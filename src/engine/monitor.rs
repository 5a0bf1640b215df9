//! The lock around the state, and the waking of whoever a change concerns.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use crossbeam_channel::Sender;
use event_listener::{Event, EventListener};

use super::{Engine, lock};
use crate::state::State;

pub(super) struct Monitor {
    guarded: Mutex<Guarded>,
    offer_changed: Condvar,
    getters: Event,
    putters: Event,
    syncer: Event,
}

struct Guarded {
    state: State,
    /// Present while the front message is on offer to a channel. A signal recalls it.
    offer: Option<Sender<()>>,
    /// How many callers wait for that. No new offer is made before they have had their turn.
    recalls: usize,
}

impl Monitor {
    pub fn new(state: State) -> Self {
        Self {
            guarded: Mutex::new(Guarded { state, offer: None, recalls: 0 }),
            offer_changed: Condvar::new(),
            getters: Event::new(),
            putters: Event::new(),
            syncer: Event::new(),
        }
    }

    /// Fires when a getter may have something new to see. Having `state` proves that the lock is
    /// held, so no change can fall between the caller's look and its wait.
    pub fn listen_as_getter(&self, state: &mut State) -> EventListener {
        state.sleepers.getters = true;
        self.getters.listen()
    }

    /// Fires when there may be room under the cap.
    pub fn listen_as_putter(&self, state: &mut State) -> EventListener {
        state.sleepers.putters = true;
        self.putters.listen()
    }

    /// Fires when the puts that a sync waits for have been written.
    pub fn listen_as_syncer(&self, state: &mut State) -> EventListener {
        state.sleepers.syncer = true;
        self.syncer.listen()
    }

    fn wait_while<'a>(
        &self,
        guarded: MutexGuard<'a, Guarded>,
        condition: impl FnMut(&mut Guarded) -> bool,
    ) -> MutexGuard<'a, Guarded> {
        self.offer_changed.wait_while(guarded, condition).unwrap_or_else(PoisonError::into_inner)
    }
}

impl Engine {
    pub(super) fn view<R>(&self, view: impl FnOnce(&State) -> R) -> R {
        view(&lock(&self.monitor.guarded).state)
    }

    /// Makes a change that leaves the front message where it is.
    #[inline]
    pub(super) fn update<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        self.apply(lock(&self.monitor.guarded), |guarded| change(&mut guarded.state))
    }

    /// Makes a change that may move the front message, after taking back any offer of it. That
    /// waits for the offering thread to wake, but never for I/O.
    #[inline]
    pub(super) fn update_front<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut guarded = lock(&self.monitor.guarded);
        if let Some(recall) = &guarded.offer {
            // If the channel is full, the offer has been recalled already.
            _ = recall.try_send(());
            guarded.recalls += 1;
            guarded = self.monitor.wait_while(guarded, |guarded| guarded.offer.is_some());
            guarded.recalls -= 1;
            self.monitor.offer_changed.notify_all();
        }
        self.apply(guarded, |guarded| change(&mut guarded.state))
    }

    /// Gives back the memory of the caches, unless an offer depends on them.
    pub(super) fn shed(&self) {
        let mut guarded = lock(&self.monitor.guarded);
        if guarded.offer.is_none() {
            guarded.state.backlog.shed();
        }
    }

    /// Freezes the front until [`end_offer`](Self::end_offer), if `check` returns something.
    pub(super) fn begin_offer<R>(
        &self,
        recall: &Sender<()>,
        check: impl FnOnce(&mut State) -> Option<R>,
    ) -> Option<R> {
        let guarded = lock(&self.monitor.guarded);
        self.apply(self.monitor.wait_while(guarded, |guarded| guarded.recalls > 0), |guarded| {
            check(&mut guarded.state).inspect(|_| guarded.offer = Some(recall.clone()))
        })
    }

    pub(super) fn end_offer<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        self.apply(lock(&self.monitor.guarded), |guarded| {
            guarded.offer = None;
            if guarded.recalls > 0 {
                self.monitor.offer_changed.notify_all();
            }
            change(&mut guarded.state)
        })
    }

    /// Every change ends here, so that nobody has to remember whom to wake.
    #[inline]
    fn apply<R>(
        &self,
        mut guarded: MutexGuard<Guarded>,
        change: impl FnOnce(&mut Guarded) -> R,
    ) -> R {
        let result = change(&mut guarded);
        if guarded.state.needs_attention() {
            self.attend(guarded);
        }
        result
    }

    /// Wakes sleepers, starts the worker and logs, after letting go of the lock.
    #[cold]
    fn attend(&self, mut guarded: MutexGuard<Guarded>) {
        let state = &mut guarded.state;
        let wake = state.take_wakeups();
        let needs_worker = state.schedule.needs_worker() && !state.is_closed();
        if needs_worker {
            state.schedule.start(self.uptime());
        }
        let removals = state.take_unlogged_removals(|| self.uptime());
        drop(guarded);

        if wake.getters {
            self.monitor.getters.notify(usize::MAX);
        }
        if wake.putters {
            self.monitor.putters.notify(usize::MAX);
        }
        if wake.syncer {
            self.monitor.syncer.notify(usize::MAX);
        }
        if wake.worker {
            self.worker.wake();
        }
        if needs_worker {
            self.start_worker();
        }
        if let Some(removals) = removals {
            log::warn!("{}: {removals}", self.directory);
        }
    }
}
