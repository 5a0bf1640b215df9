//! The machine: files, clocks, locks and threads. All of it lies behind traits, so that a test can
//! run the real engine on a simulated disk and under its own scheduler.
//!
//! Each call that may wait is written once, as an `async fn` that is told its [`Caller`]. For a
//! thread, the waits in this module block and the I/O runs in place, so the future is ready at its
//! first poll. For a task, the waits return `Pending` and the I/O runs on the [`Runtime`]'s pool.
//! No lock is ever held across an `await`, so a future that is dropped or forgotten holds none.

mod callbacks;
mod clock;
mod directory;
mod file;
mod identity;
mod mutex;
mod os;
mod pool;
mod process;
mod runtime;
#[cfg(feature = "sim")]
pub(crate) mod scheduler;
mod storage;
mod unreadable;
mod wait;
mod wait_list;

pub(crate) use self::callbacks::{Critical, is_logging, logger};
pub(crate) use self::clock::{Clock, Due, Now};
pub(crate) use self::directory::Directory;
pub(crate) use self::file::File;
pub(crate) use self::identity::Whereabouts;
pub(crate) use self::mutex::{Guard, Mutex, Rank};
pub(crate) use self::os::Os;
use self::process::Process;
pub(crate) use self::runtime::{Host, Job, Lane, Lease, Runtime};
pub(crate) use self::storage::{
    Access, Dir, FileId, Lock, LockMode, Mapping, Owner, Permissions, RawFile, RawLock, Space,
    Stat, Storage,
};
pub(crate) use self::unreadable::{Unreadable, is_media_error};
pub(crate) use self::wait::{Caller, Countdown, FOREVER, Latch, Reply, block_on};
pub(crate) use self::wait_list::{WaitList, Waiter, sleep};
