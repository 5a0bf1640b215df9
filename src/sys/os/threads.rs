//! The real threads and monotonic clock.

use std::cell::OnceCell;
use std::sync::{Arc, OnceLock};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::sys::{FOREVER, Host, Runtime};

/// Timeouts overflow somewhere short of `Duration::MAX`, and waking early does no harm.
const LONGEST_PARK: Duration = Duration::from_secs(3600);

/// The runtime of one process, and that of its forked child, which has none of the threads.
struct Generation {
    runtime: Arc<Runtime>,
    child: OnceLock<Box<Generation>>,
}

/// The runtime of this process. It takes no lock, because a fork may have copied one that is held.
pub(super) fn runtime() -> Arc<Runtime> {
    static FIRST: OnceLock<Box<Generation>> = OnceLock::new();
    let new = || {
        let runtime = Runtime::new(Threads { start: Instant::now() });
        Box::new(Generation { runtime, child: OnceLock::new() })
    };
    let mut generation = FIRST.get_or_init(new);
    while generation.runtime.is_forked() {
        generation = generation.child.get_or_init(new);
    }
    generation.runtime.clone()
}

struct Threads {
    start: Instant,
}

impl Host for Threads {
    fn uptime(&self) -> Duration {
        self.start.elapsed()
    }

    fn spawn(&self, work: Box<dyn FnOnce() + Send>) -> io::Result<()> {
        thread::Builder::new().name("diskq".into()).spawn(work).map(drop)
    }

    fn park(&self, timeout: Duration) {
        if timeout == FOREVER {
            thread::park()
        } else {
            thread::park_timeout(timeout.min(LONGEST_PARK))
        }
    }

    fn unparker(&self) -> Waker {
        let new = || Waker::from(Arc::new(Unparker(thread::current())));
        thread_local!(static UNPARKER: OnceCell<Waker> = const { OnceCell::new() });
        // This fails only while the thread is ending.
        UNPARKER.try_with(|cached| cached.get_or_init(new).clone()).unwrap_or_else(|_| new())
    }
}

struct Unparker(thread::Thread);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
