//! Waiting for one thing, on a thread or in a task.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::{Mutex, Rank, Runtime, callbacks};

/// The timeout of a wait that has none.
pub(crate) const FOREVER: Duration = Duration::MAX;

/// Who makes a call, which decides how it waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caller {
    Thread,
    #[cfg_attr(not(feature = "async"), allow(dead_code))]
    Task,
}

impl Caller {
    /// A thread's waker is the library's own. A task's is user code.
    pub(super) fn wake(self, waker: Waker) {
        match self {
            Self::Thread => waker.wake(),
            Self::Task => callbacks::wake_task(waker),
        }
    }

    /// Waits until `poll` is ready. It is given the waker that makes it look again.
    pub(super) async fn wait<T>(self, runtime: &Runtime, poll: impl Fn(&Waker) -> Poll<T>) -> T {
        if self == Self::Task {
            return poll_fn(|context| poll(context.waker())).await;
        }
        let unparker = runtime.host().unparker();
        loop {
            if let Poll::Ready(value) = poll(&unparker) {
                return value;
            }
            runtime.host().park(FOREVER);
        }
    }
}

/// Runs a call that was made for [`Caller::Thread`].
#[inline]
pub(crate) fn block_on<T>(call: impl Future<Output = T>) -> T {
    let mut call = pin!(call);
    loop {
        if let Poll::Ready(output) = call.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return output;
        }
    }
}

/// An event that happens once, such as the end of a read. Any number of callers can wait for it.
pub(crate) struct Latch(Mutex<Option<Vec<(Caller, Waker)>>>);

impl Default for Latch {
    fn default() -> Self {
        Self(Mutex::new(Rank::Leaf, Some(Vec::new())))
    }
}

impl Latch {
    pub fn open(&self) {
        let waiters = self.0.lock().take();
        for (caller, waker) in waiters.unwrap_or_default() {
            caller.wake(waker);
        }
    }

    pub async fn wait(&self, runtime: &Runtime, caller: Caller) {
        let poll = |waker: &Waker| {
            let Some(waiters) = &mut *self.0.lock() else { return Poll::Ready(()) };
            if !waiters.last().is_some_and(|(_, last)| last.will_wake(waker)) {
                waiters.push((caller, waker.clone()));
            }
            Poll::Pending
        };
        caller.wait(runtime, poll).await
    }
}

/// Where one caller gets its answers from other threads. A later answer replaces an earlier one.
pub(crate) struct Reply<T> {
    pub caller: Caller,
    is_listening: AtomicBool,
    state: Mutex<(Option<T>, Option<Waker>)>,
}

impl<T> Reply<T> {
    pub fn new(caller: Caller) -> Self {
        Self { caller, is_listening: false.into(), state: Mutex::new(Rank::Leaf, (None, None)) }
    }

    pub fn send(&self, value: T) {
        let (_replaced, waker) = std::mem::replace(&mut *self.state.lock(), (Some(value), None));
        if let Some(waker) = waker {
            self.caller.wake(waker);
        }
    }

    /// Whether the caller is sure to act on an answer, with no user code to run first.
    pub fn is_listening(&self) -> bool {
        self.is_listening.load(SeqCst)
    }

    pub fn set_listening(&self, is_listening: bool) {
        self.is_listening.store(is_listening, SeqCst);
    }

    pub fn is_ready(&self) -> bool {
        self.state.lock().0.is_some()
    }

    pub fn take(&self) -> Option<T> {
        self.state.lock().0.take()
    }

    /// Blocks this thread until there is an answer, or for at most `timeout`. `false` if there is none.
    pub fn wait_ready(&self, runtime: &Runtime, timeout: Duration) -> bool {
        let unparker = runtime.host().unparker();
        let _replaced = self.state.lock().1.replace(unparker);
        if !self.is_ready() {
            runtime.host().park(timeout);
        }
        // A later answer must not leave a wake-up that would cut this thread's next wait short.
        let _unparker = self.state.lock().1.take();
        self.is_ready()
    }

    pub async fn receive(&self, runtime: &Runtime) -> T {
        let poll = |waker: &Waker| {
            let mut state = self.state.lock();
            if let Some(value) = state.0.take() {
                return Poll::Ready(value);
            }
            let _replaced = state.1.replace(waker.clone());
            drop(state);
            Poll::Pending
        };
        self.caller.wait(runtime, poll).await
    }
}

/// A timeout that starts when it is first asked, so that a call that never waits reads no clock.
pub(crate) struct Countdown {
    length: Duration,
    start: Option<Duration>,
}

impl Countdown {
    pub fn new(length: Duration) -> Self {
        Self { length, start: None }
    }

    /// `None` once the time is over.
    pub fn remaining(&mut self, runtime: &Runtime) -> Option<Duration> {
        let remaining = match self.length {
            Duration::ZERO | FOREVER => self.length,
            length => {
                let now = runtime.uptime();
                length.saturating_sub(now - *self.start.get_or_insert(now))
            }
        };
        Some(remaining).filter(|remaining| !remaining.is_zero())
    }
}
