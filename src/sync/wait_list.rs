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
    line: Mutex<Line>,
}

#[derive(Default)]
struct Line {
    entries: BTreeMap<Ticket, Entry>,
    next_ticket: u64,
    has_watchdog: bool,
}

struct Entry {
    caller: Caller,
    state: State,
    waker: Option<Waker>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Waiting,
    Woken,
    /// A task that was woken and has not been polled since.
    Unresponsive,
}

impl WaitList {
    pub fn new(runtime: &Arc<Runtime>) -> Arc<Self> {
        let line = Mutex::new(Rank::Leaf, Line::default());
        Arc::new(Self { runtime: runtime.clone(), len: AtomicUsize::new(0), line })
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len.load(SeqCst) == 0
    }

    pub fn join(self: &Arc<Self>, caller: Caller) -> Waiter {
        let mut line = self.line.lock();
        let ticket = Ticket(line.next_ticket);
        line.next_ticket += 1;
        line.entries.insert(ticket, Entry { caller, state: State::Waiting, waker: None });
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
        let mut line = self.line.lock();
        let wakers: Vec<_> = line.entries.values_mut().filter_map(Entry::wake).collect();
        drop(line);
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Wakes the waiter with this ticket, or else the first.
    fn wake(self: &Arc<Self>, ticket: Option<Ticket>) {
        let mut guard = self.line.lock();
        let Line { entries, has_watchdog, .. } = &mut *guard;
        let has_others = entries.len() > 1;
        let entry = match ticket {
            Some(ticket) => entries.get_mut(&ticket),
            None => entries.values_mut().find(|entry| entry.state != State::Unresponsive),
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
            self.line.lock().has_watchdog = false;
            self.wake_all();
        }
    }
}

impl Entry {
    fn wake(&mut self) -> Option<Waker> {
        if self.state == State::Waiting {
            self.state = State::Woken;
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
        let line = self.list.line.lock();
        let mut ahead = line.entries.range(..self.ticket);
        ahead.all(|(_, entry)| entry.state == State::Unresponsive)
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
        let mut line = self.list.line.lock();
        let Some(entry) = line.entries.get_mut(&self.ticket) else { return Poll::Ready(()) };
        if std::mem::replace(&mut entry.state, State::Waiting) != State::Waiting {
            return Poll::Ready(());
        }
        entry.waker = Some(waker.clone());
        Poll::Pending
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let _entry = self.list.line.lock().entries.remove(&self.ticket);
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
        let mut line = self.0.line.lock();
        line.has_watchdog = false;
        let mut has_passed_over = false;
        for entry in line.entries.values_mut() {
            if (entry.caller, entry.state) == (Caller::Task, State::Woken) {
                (entry.state, has_passed_over) = (State::Unresponsive, true);
            }
        }
        drop(line);
        if has_passed_over {
            self.0.wake_first();
        }
    }
}
