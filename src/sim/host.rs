//! The clock and the threads of a machine that a test steps from one thread.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::task::{Wake, Waker};
use std::time::Duration;

use super::disk::Machine;
use crate::sync::{Host, Runtime};

/// Time passes, and background work is done, only while the test's thread waits.
pub(super) struct SteppedHost {
    machine: Arc<Mutex<Machine>>,
    runtime: Arc<OnceLock<Weak<Runtime>>>,
    is_woken: Arc<Flag>,
}

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

impl SteppedHost {
    pub fn runtime(machine: &Arc<Mutex<Machine>>) -> Arc<Runtime> {
        let slot = Arc::new(OnceLock::new());
        let host =
            Self { machine: machine.clone(), runtime: slot.clone(), is_woken: Arc::default() };
        let runtime = Runtime::new(host);
        slot.get_or_init(|| Arc::downgrade(&runtime));
        runtime
    }
}

impl Host for SteppedHost {
    fn uptime(&self) -> Duration {
        self.machine.lock().unwrap_or_else(PoisonError::into_inner).uptime
    }

    fn spawn(&self, _: Box<dyn FnOnce() + Send>) -> io::Result<()> {
        Ok(())
    }

    fn park(&self, timeout: Duration) {
        let due = self.runtime.get().and_then(Weak::upgrade).and_then(|runtime| runtime.step());
        if self.is_woken.0.swap(false, SeqCst) {
            return;
        }
        let pause = due.map_or(timeout, |due| timeout.min(due.saturating_sub(self.uptime())));
        super::watchdog::note_wait(pause);
        let mut machine = self.machine.lock().unwrap_or_else(PoisonError::into_inner);
        machine.uptime += pause;
        machine.wall_clock += pause;
    }

    fn unparker(&self) -> Waker {
        self.is_woken.clone().into()
    }

    fn is_stepped(&self) -> bool {
        true
    }
}
