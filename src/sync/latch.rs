//! An event that happens once, such as the end of an fsync.

use std::future::poll_fn;
use std::sync::OnceLock;
use std::task::{Poll, Waker};

use super::{Caller, FOREVER, Mutex, Rank, Runtime};

pub(crate) struct Latch {
    /// Wakes all waiting threads with one system call, which matters to a group commit.
    is_open: OnceLock<()>,
    wakers: Mutex<Vec<Waker>>,
}

impl Default for Latch {
    fn default() -> Self {
        Self { is_open: OnceLock::new(), wakers: Mutex::new(Rank::Leaf, Vec::new()) }
    }
}

impl Latch {
    pub fn open(&self) {
        self.is_open.get_or_init(|| ());
        let wakers = std::mem::take(&mut *self.wakers.lock());
        wakers.into_iter().for_each(Waker::wake);
    }

    pub async fn wait(&self, runtime: &Runtime, caller: Caller) {
        match caller {
            Caller::Thread if is_scheduled() => {
                while self.poll(&runtime.host().unparker()).is_pending() {
                    runtime.host().park(FOREVER);
                }
            }
            Caller::Thread => _ = self.is_open.wait(),
            Caller::Task => poll_fn(|context| self.poll(context.waker())).await,
        }
    }

    fn poll(&self, waker: &Waker) -> Poll<()> {
        let mut wakers = self.wakers.lock();
        if self.is_open.get().is_some() {
            return Poll::Ready(());
        }
        if !wakers.last().is_some_and(|last| last.will_wake(waker)) {
            wakers.push(waker.clone());
        }
        Poll::Pending
    }
}

/// A thread under a test's scheduler must not block where the scheduler cannot see it.
fn is_scheduled() -> bool {
    #[cfg(feature = "sim")]
    return super::scheduler::current().is_some();
    #[cfg(not(feature = "sim"))]
    false
}
