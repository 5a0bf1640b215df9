//! Callers that wait for a message or for room, in the order of their arrival.
//!
//! A change wakes only the first waiter. When that one has been served, it wakes the next if
//! there is more to be had. To miss no change, a caller joins the list, looks at the state once
//! more, and only then waits.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Poll, Wake, Waker};
use std::time::Duration;

use super::{Caller, Countdown, FOREVER, Mutex, Rank, Runtime};

/// A task that has been woken may never be polled again. After this long, it is passed over.
const TASK_GRACE: Duration = Duration::from_millis(10);

/// A waiter's place in its list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(pub u64);

pub(crate) struct WaitList {
    runtime: Arc<Runtime>,
    /// So that a change need not lock an empty list.
    len: AtomicUsize,
    waiters: Mutex<Waiters>,
}

#[derive(Default)]
struct Waiters {
    entries: BTreeMap<Ticket, Slot>,
    next_ticket: u64,
    has_watchdog: bool,
}

struct Slot {
    caller: Caller,
    state: WakeState,
    waker: Option<Waker>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum WakeState {
    Waiting,
    Woken,
    /// A task that was woken and has not been polled since.
    Unresponsive,
}

impl WaitList {
    pub fn new(runtime: &Arc<Runtime>) -> Arc<Self> {
        let waiters = Mutex::new(Rank::Leaf, Waiters::default());
        Arc::new(Self { runtime: runtime.clone(), len: AtomicUsize::new(0), waiters })
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len.load(SeqCst) == 0
    }

    pub fn join(self: &Arc<Self>, caller: Caller) -> Waiter {
        let mut waiters = self.waiters.lock();
        let ticket = Ticket(waiters.next_ticket);
        waiters.next_ticket += 1;
        waiters.entries.insert(ticket, Slot { caller, state: WakeState::Waiting, waker: None });
        self.len.fetch_add(1, SeqCst);
        Waiter { list: self.clone(), ticket, caller }
    }

    #[inline]
    pub fn wake_first(self: &Arc<Self>) {
        if !self.is_empty() {
            self.wake(None);
        }
    }

    pub fn wake_all(&self) {
        let mut waiters = self.waiters.lock();
        let wakers: Vec<_> = waiters.entries.values_mut().filter_map(Slot::wake).collect();
        drop(waiters);
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Wakes the waiter with this ticket, or else the first.
    fn wake(self: &Arc<Self>, ticket: Option<Ticket>) {
        let mut guard = self.waiters.lock();
        let Waiters { entries, has_watchdog, .. } = &mut *guard;
        let has_others = entries.len() > 1;
        // An unresponsive task may be keeping the time for all, so its timer wakes another waiter.
        let responds = |entry: &Slot| entry.state != WakeState::Unresponsive;
        let entry = match ticket.filter(|ticket| entries.get(ticket).is_none_or(responds)) {
            Some(ticket) => entries.get_mut(&ticket),
            None => entries.values_mut().find(|entry| responds(entry)),
        };
        let Some(entry) = entry else { return };
        let needs_watchdog = entry.caller == Caller::Task && has_others && !*has_watchdog;
        *has_watchdog |= needs_watchdog;
        let waker = entry.wake();
        drop(guard);

        waker.into_iter().for_each(Waker::wake);
        if needs_watchdog
            && self.runtime.set_alarm(TASK_GRACE, Arc::new(Watchdog(self.clone())).into()).is_err()
        {
            // With no thread for the watchdog, only this makes sure that somebody responds.
            self.waiters.lock().has_watchdog = false;
            self.wake_all();
        }
    }
}

impl Slot {
    fn wake(&mut self) -> Option<Waker> {
        if self.state == WakeState::Waiting {
            self.state = WakeState::Woken;
        }
        self.waker.take()
    }
}

/// A place in a [`WaitList`], which is kept from one wait to the next until this is dropped.
pub(crate) struct Waiter {
    list: Arc<WaitList>,
    ticket: Ticket,
    caller: Caller,
}

impl Waiter {
    pub fn ticket(&self) -> Ticket {
        self.ticket
    }

    pub fn is_first(&self) -> bool {
        let waiters = self.list.waiters.lock();
        let mut ahead = waiters.entries.range(..self.ticket);
        ahead.all(|(_, entry)| entry.state == WakeState::Unresponsive)
    }

    /// Returns when this waiter has been woken since its last wait, or after `timeout`. It fails
    /// if a task needs a timer and no thread can be started for it.
    pub async fn wait(&self, timeout: Duration) -> io::Result<()> {
        let runtime = &self.list.runtime;
        if self.caller == Caller::Thread {
            let (unparker, mut timeout) = (runtime.host().unparker(), Countdown::new(timeout));
            while self.poll(&unparker).is_pending()
                && let Some(remaining) = timeout.remaining(runtime)
            {
                runtime.host().park(remaining);
            }
            return Ok(());
        }
        let timer = || Arc::new(Timer(self.list.clone(), self.ticket)).into();
        let alarm =
            (timeout != FOREVER).then(|| runtime.set_alarm(timeout, timer())).transpose()?;
        let _cancel = alarm.map(|alarm| runtime.cancel_on_drop(alarm));
        poll_fn(|context| self.poll(context.waker())).await;
        Ok(())
    }

    fn poll(&self, waker: &Waker) -> Poll<()> {
        let mut waiters = self.list.waiters.lock();
        let Some(entry) = waiters.entries.get_mut(&self.ticket) else { return Poll::Ready(()) };
        if std::mem::replace(&mut entry.state, WakeState::Waiting) != WakeState::Waiting {
            return Poll::Ready(());
        }
        entry.waker = Some(waker.clone());
        Poll::Pending
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let _entry = self.list.waiters.lock().entries.remove(&self.ticket);
        self.list.len.fetch_sub(1, SeqCst);
    }
}

/// Ends a task's timed wait.
struct Timer(Arc<WaitList>, Ticket);

impl Wake for Timer {
    fn wake(self: Arc<Self>) {
        self.0.wake(Some(self.1));
    }
}

/// Passes a wake-up on from tasks that have not responded to it.
struct Watchdog(Arc<WaitList>);

impl Wake for Watchdog {
    fn wake(self: Arc<Self>) {
        let mut waiters = self.0.waiters.lock();
        waiters.has_watchdog = false;
        let mut has_passed_over = false;
        for entry in waiters.entries.values_mut() {
            if (entry.caller, entry.state) == (Caller::Task, WakeState::Woken) {
                (entry.state, has_passed_over) = (WakeState::Unresponsive, true);
            }
        }
        drop(waiters);
        if has_passed_over {
            self.0.wake_first();
        }
    }
}
