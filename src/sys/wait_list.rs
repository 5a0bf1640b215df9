//! Getters that wait for a message, in the order of their arrival.
//!
//! A change wakes only the first waiter. When that one has been served, it wakes the next if
//! there is more to be had. To miss no change, a caller joins the list, looks at the state once
//! more, and only then waits.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};
use std::time::Duration;

use super::{Caller, Countdown, FOREVER, Job, Mutex, Rank, Runtime};

/// A task that has been woken may never be polled again. After this long, it is passed over.
const TASK_GRACE: Duration = Duration::from_millis(10);

/// Waits for so long, on a thread or in a task.
pub(crate) async fn sleep(runtime: &Arc<Runtime>, caller: Caller, time: Duration) {
    match caller {
        Caller::Task if !runtime.host().is_stepped() => {
            WaitList::new(runtime).join(caller).wait(time).await
        }
        _ => runtime.sleep(time),
    }
}

pub(crate) struct WaitList {
    runtime: Arc<Runtime>,
    /// So that a change need not lock an empty list.
    len: AtomicUsize,
    waiters: Mutex<Waiters>,
    watchdog: Job,
}

#[derive(Default)]
struct Waiters {
    entries: BTreeMap<u64, Entry>,
    next_ticket: u64,
}

struct Entry {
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
        Arc::new_cyclic(|list: &Weak<Self>| Self {
            runtime: runtime.clone(),
            len: AtomicUsize::new(0),
            waiters: Mutex::new(Rank::Leaf, Waiters::default()),
            watchdog: Job::on(runtime, list, |list| list.pass_over_unresponsive()),
        })
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len.load(SeqCst) == 0
    }

    pub fn join(self: &Arc<Self>, caller: Caller) -> Waiter {
        let mut waiters = self.waiters.lock();
        let ticket = waiters.next_ticket;
        waiters.next_ticket += 1;
        waiters.entries.insert(ticket, Entry { caller, state: WakeState::Waiting, waker: None });
        self.len.fetch_add(1, SeqCst);
        Waiter { list: self.clone(), ticket, caller }
    }

    pub fn wake_first(&self) {
        if self.is_empty() {
            return;
        }
        let mut waiters = self.waiters.lock();
        let has_others = waiters.entries.len() > 1;
        let mut entries = waiters.entries.values_mut();
        let Some(first) = entries.find(|entry| entry.state != WakeState::Unresponsive) else {
            return;
        };
        let (caller, waker) = (first.caller, first.wake());
        drop(waiters);
        if caller == Caller::Task && has_others {
            self.watchdog.run_within(TASK_GRACE);
        }
        if let Some(waker) = waker {
            caller.wake(waker);
        }
    }

    pub fn wake_all(&self) {
        for entry in self.waiters.lock().entries.values_mut() {
            if let Some(waker) = entry.wake() {
                entry.caller.wake(waker);
            }
        }
    }

    /// Passes a wake-up on from the tasks that have not responded to it.
    fn pass_over_unresponsive(&self) -> Option<Duration> {
        let mut has_passed_over = false;
        for entry in self.waiters.lock().entries.values_mut() {
            if (entry.caller, entry.state) == (Caller::Task, WakeState::Woken) {
                entry.state = WakeState::Unresponsive;
                has_passed_over = true;
            }
        }
        if has_passed_over {
            self.wake_first();
        }
        None
    }
}

impl Entry {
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
    ticket: u64,
    caller: Caller,
}

impl Waiter {
    /// Returns when this waiter has been woken since its last wait, or after `timeout`.
    pub async fn wait(&self, timeout: Duration) {
        let runtime = &self.list.runtime;
        if self.caller == Caller::Thread {
            let (unparker, mut timeout) = (runtime.host().unparker(), Countdown::new(timeout));
            while self.poll(&unparker).is_pending()
                && let Some(remaining) = timeout.remaining(runtime)
            {
                runtime.host().park(remaining);
            }
            return;
        }
        let _alarm = (timeout != FOREVER).then(|| self.set_alarm(timeout));
        poll_fn(|context| self.poll(context.waker())).await;
    }

    fn set_alarm(&self, timeout: Duration) -> Job {
        let ticket = self.ticket;
        let alarm = Job::on(&self.list.runtime, &Arc::downgrade(&self.list), move |list| {
            let waker = list.waiters.lock().entries.get_mut(&ticket)?.wake()?;
            Caller::Task.wake(waker);
            None
        });
        alarm.run_within(timeout);
        alarm
    }

    fn poll(&self, waker: &Waker) -> Poll<()> {
        let mut waiters = self.list.waiters.lock();
        let Some(entry) = waiters.entries.get_mut(&self.ticket) else { return Poll::Ready(()) };
        if std::mem::replace(&mut entry.state, WakeState::Waiting) != WakeState::Waiting {
            return Poll::Ready(());
        }
        let _replaced = entry.waker.replace(waker.clone());
        drop(waiters);
        Poll::Pending
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let _entry = self.list.waiters.lock().entries.remove(&self.ticket);
        self.list.len.fetch_sub(1, SeqCst);
    }
}
