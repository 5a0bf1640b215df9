//! The clock and the threads of a simulated machine: stepped by a test, or real.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::task::{Wake, Waker};
use std::time::Duration;

use super::disk::Machine;
use super::fault::Call;
use crate::sys::{Host, Runtime};
use crate::sys::{Os, Storage};

/// Time passes, and background work is done, only while the test's thread waits.
pub(super) struct SteppedHost {
    machine: Arc<Mutex<Machine>>,
    runtime: Arc<OnceLock<Weak<Runtime>>>,
    wakes: Arc<Wakes>,
}

/// They are counted, because a job that waits does so inside its caller's wait, on the same thread. It
/// must not use up a wake-up that was meant for that caller.
#[derive(Default)]
struct Wakes {
    made: AtomicU64,
    seen: AtomicU64,
}

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.made.fetch_add(1, SeqCst);
    }
}

impl SteppedHost {
    pub fn runtime(machine: &Arc<Mutex<Machine>>) -> Arc<Runtime> {
        let slot = Arc::new(OnceLock::new());
        let host = Self { machine: machine.clone(), runtime: slot.clone(), wakes: Arc::default() };
        let runtime = Runtime::new(host);
        slot.get_or_init(|| Arc::downgrade(&runtime));
        runtime
    }
}

impl Host for SteppedHost {
    fn uptime(&self) -> Duration {
        lock(&self.machine).uptime
    }

    fn spawn(&self, _: Box<dyn FnOnce() + Send>) -> io::Result<()> {
        lock(&self.machine).check_conditions(Call::Spawn)
    }

    fn park(&self, timeout: Duration) {
        let seen = self.wakes.seen.load(SeqCst);
        // Jobs run on this thread, and could not wait for a lock that it holds.
        let runtime = self.runtime.get().filter(|_| !crate::sys::scheduler::holds_lock());
        let due = runtime.and_then(Weak::upgrade).and_then(|runtime| runtime.step());
        let made = self.wakes.made.load(SeqCst);
        self.wakes.seen.store(made, SeqCst);
        if made > seen {
            return;
        }
        let pause = due.map_or(timeout, |due| timeout.min(due.saturating_sub(self.uptime())));
        super::watchdog::note_wait(pause);
        lock(&self.machine).advance(pause);
    }

    fn unparker(&self) -> Waker {
        self.wakes.clone().into()
    }

    fn is_stepped(&self) -> bool {
        true
    }
}

/// The operating system's clock and threads, except that the machine may refuse a new thread.
pub(super) struct ThreadedHost {
    machine: Arc<Mutex<Machine>>,
    os: Arc<Runtime>,
}

impl ThreadedHost {
    pub fn runtime(machine: &Arc<Mutex<Machine>>) -> Arc<Runtime> {
        Runtime::new(Self { machine: machine.clone(), os: Os.runtime() })
    }
}

impl Host for ThreadedHost {
    fn uptime(&self) -> Duration {
        self.os.uptime()
    }

    fn spawn(&self, work: Box<dyn FnOnce() + Send>) -> io::Result<()> {
        lock(&self.machine).check_conditions(Call::Spawn)?;
        self.os.host().spawn(work)
    }

    fn park(&self, timeout: Duration) {
        self.os.host().park(timeout);
    }

    fn unparker(&self) -> Waker {
        self.os.host().unparker()
    }
}

fn lock(machine: &Mutex<Machine>) -> MutexGuard<'_, Machine> {
    machine.lock().unwrap_or_else(PoisonError::into_inner)
}
