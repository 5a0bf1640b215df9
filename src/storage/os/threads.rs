//! The real threads and monotonic clock.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};
use std::{io, process, thread};

use crate::sync::{Host, Mutex, Rank, Runtime};

/// Timeouts overflow somewhere short of `Duration::MAX`, and waking early does no harm.
const LONGEST_PARK: Duration = Duration::from_secs(3600);

/// The runtime of this process. A forked child gets a new one, since it has none of the threads.
pub(super) fn runtime() -> Arc<Runtime> {
    static SHARED: Mutex<Option<(u32, Arc<Runtime>)>> = Mutex::new(Rank::Leaf, None);
    let (mut shared, pid) = (SHARED.lock(), process::id());
    shared.take_if(|(owner, _)| *owner != pid);
    shared.get_or_insert_with(|| (pid, Runtime::new(Threads { start: Instant::now() }))).1.clone()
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
        thread::park_timeout(timeout.min(LONGEST_PARK));
    }

    fn unparker(&self) -> Waker {
        Arc::new(Unparker(thread::current())).into()
    }
}

struct Unparker(thread::Thread);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
