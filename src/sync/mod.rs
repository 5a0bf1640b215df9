//! Every lock, wait and thread of the library, so that a test can control the schedule.
//!
//! Each call that may wait is written once, as an `async fn` that is told its [`Caller`]. For a
//! thread, the waits in this module block and the I/O runs in place, so the future is ready at its
//! first poll. For a task, the waits return `Pending` and the I/O runs on the [`Runtime`]'s pool.
//! No lock is ever held across an `await`, so a future that is dropped or forgotten holds none.

mod latch;
mod mutex;
mod pool;
mod process;
mod runtime;
#[cfg(feature = "sim")]
pub(crate) mod scheduler;
mod wait_list;

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

pub(crate) use self::latch::Latch;
pub(crate) use self::mutex::{Guard, Mutex, Rank};
pub(crate) use self::process::Process;
pub(crate) use self::runtime::{Countdown, Host, Job, Runtime};
pub(crate) use self::wait_list::{Ticket, WaitList, Waiter};

/// The timeout of a wait that has none.
pub(crate) const FOREVER: Duration = Duration::MAX;

/// Who makes a call, which decides how it waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caller {
    Thread,
    #[cfg_attr(not(feature = "async"), allow(dead_code))]
    Task,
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
