//! The monotonic clock, and the threads that all queues of a process share.
//!
//! Workers run the jobs. One timer thread, which does no I/O, wakes a worker when a job is due, and
//! starts another when all are stuck. So a frozen disk holds up only its own queues. The timer and
//! one worker stay while any queue is open, and spare workers end when they are idle.

use std::collections::VecDeque;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;

use super::pool::{Pool, Timer, Work};
use super::{Caller, Countdown, Critical, FOREVER, Guard, Mutex, Process, Rank, Reply};
use super::{block_on, logger};
use crate::error::{Error, Result};

/// How long a spare worker waits for another job before it ends.
const LINGER: Duration = Duration::from_millis(200);
/// Up to so many workers are started as soon as a job has to wait.
const EAGER_WORKERS: usize = 16;
/// Beyond those, one more is started whenever no job has started for this long.
const STUCK_AFTER: Duration = Duration::from_millis(20);

/// The operating system's clock and threads, or a test's.
pub(crate) trait Host: Send + Sync {
    /// Time that never steps, from an arbitrary start.
    fn uptime(&self) -> Duration;
    fn spawn(&self, work: Box<dyn FnOnce() + Send>) -> io::Result<()>;
    /// Blocks the calling thread until its unparker is woken, or has been since the last call, or
    /// until `timeout` is over. It may return early.
    fn park(&self, timeout: Duration);
    fn unparker(&self) -> Waker;
    /// Whether `spawn` only pretends, and a test runs the jobs on its own thread.
    fn is_stepped(&self) -> bool {
        false
    }
}

pub(crate) struct Runtime {
    host: Box<dyn Host>,
    pool: Mutex<Pool>,
    process: Process,
}

impl Runtime {
    pub fn new(host: impl Host + 'static) -> Arc<Self> {
        let pool = Mutex::new(Rank::Leaf, Pool::default());
        Arc::new(Self { host: Box::new(host), pool, process: Process::current() })
    }

    /// Whether this is a copy in a forked child.
    #[inline]
    pub fn is_forked(&self) -> bool {
        self.process.is_forked()
    }

    pub fn host(&self) -> &dyn Host {
        &*self.host
    }

    pub fn uptime(&self) -> Duration {
        self.host.uptime()
    }

    /// Blocks the calling thread.
    pub fn sleep(&self, time: Duration) {
        let mut time = Countdown::new(time);
        while let Some(remaining) = time.remaining(self) {
            self.host.park(remaining);
        }
    }

    /// Makes sure that there are threads to run jobs, until the result is dropped.
    pub fn lease(self: &Arc<Self>) -> io::Result<Lease> {
        let mut pool = self.pool.lock();
        pool.leases += 1;
        let started = self.start_timer(&mut pool);
        let started = started.and_then(|()| match pool.workers {
            0 => self.start_worker(&mut pool),
            _ => Ok(()),
        });
        drop(pool);
        let lease = Lease(self.clone());
        started.map(|()| lease)
    }

    fn start_timer(self: &Arc<Self>, pool: &mut Pool) -> io::Result<()> {
        if pool.timer.is_none() {
            let runtime = self.clone();
            self.host.spawn(Box::new(move || runtime.keep_time()))?;
            pool.timer = Some(Timer::default());
        }
        Ok(())
    }

    fn start_worker(self: &Arc<Self>, pool: &mut Pool) -> io::Result<()> {
        let runtime = self.clone();
        pool.last_start = self.uptime();
        self.host.spawn(Box::new(move || runtime.work()))?;
        pool.workers += 1;
        pool.searching += 1;
        Ok(())
    }

    /// Finds a worker if a job is due. Returns that worker's unparker if it has to be woken, and the
    /// uptime at which the timer has to look again.
    fn find_worker(self: &Arc<Self>, pool: &mut Pool) -> (Option<Waker>, Duration) {
        let (due, now) = (pool.next_due().unwrap_or(FOREVER), self.uptime());
        if due > now {
            return (None, due);
        }
        // A worker that finds a job calls this again for the next one.
        if pool.searching > 0 {
            return (None, FOREVER);
        }
        if let Some((_, unparker)) = pool.idle.pop() {
            pool.searching += 1;
            return (Some(unparker), FOREVER);
        }
        if pool.workers < EAGER_WORKERS || now >= pool.last_start + STUCK_AFTER {
            match self.start_worker(pool) {
                Ok(()) => return (None, FOREVER),
                Err(error) => pool.spawn_error = Some(error),
            }
        }
        (None, pool.last_start + STUCK_AFTER)
    }

    /// Makes sure that a thread will look at the pool when its next job is due.
    fn dispatch(self: &Arc<Self>, mut pool: Guard<Pool>) {
        if self.host.is_stepped() {
            return;
        }
        let (worker, look_at) = self.find_worker(&mut pool);
        // Without a lease, only an alarm of a queue that has been closed can get here.
        if look_at < FOREVER
            && let Err(error) = self.start_timer(&mut pool)
        {
            pool.spawn_error = Some(error);
        }
        let is_unused = pool.is_unused();
        let is_too_late = |(wakes_at, _): &mut (Duration, Waker)| look_at < *wakes_at || is_unused;
        let timer = pool.timer.as_mut().and_then(|timer| timer.parked.take_if(is_too_late));
        drop(pool);
        for unparker in worker.into_iter().chain(timer.map(|(_, unparker)| unparker)) {
            unparker.wake();
        }
    }

    /// The life of the timer thread.
    fn keep_time(self: Arc<Self>) {
        let unparker = self.host.unparker();
        loop {
            let mut pool = self.pool.lock();
            if pool.is_unused() {
                pool.timer = None;
                // The last worker waits without a timeout.
                for (_, worker) in &pool.idle {
                    worker.wake_by_ref();
                }
                return;
            }
            let (worker, look_at) = self.find_worker(&mut pool);
            pool.timer = Some(Timer { parked: Some((look_at, unparker.clone())) });
            drop(pool);
            if let Some(worker) = worker {
                worker.wake();
            }
            let timeout = look_at.saturating_sub(self.uptime());
            self.host.park(if look_at == FOREVER { FOREVER } else { timeout });
        }
    }

    /// The life of a worker.
    fn work(self: Arc<Self>) {
        let (unparker, mut last_job) = (self.host.unparker(), self.uptime());
        let mut pool = self.pool.lock();
        let number = pool.new_number();
        pool.searching -= 1;
        loop {
            let now = self.uptime();
            if let Some((job, work)) = pool.start(now) {
                self.dispatch(pool);
                self.perform(job, work);
                last_job = self.uptime();
                pool = self.pool.lock();
                continue;
            }
            let is_spare = pool.workers > 1;
            if pool.is_unused() || (is_spare && now >= last_job + LINGER) {
                pool.workers -= 1;
                return self.dispatch(pool);
            }
            pool.idle.push((number, unparker.clone()));
            self.dispatch(pool);
            self.host.park(if is_spare { LINGER } else { FOREVER });
            pool = self.pool.lock();
            match pool.idle.iter().position(|&(idle, _)| idle == number) {
                Some(nth) => drop(pool.idle.remove(nth)),
                None => pool.searching -= 1,
            }
        }
    }

    fn perform(self: &Arc<Self>, job: u64, work: Work) {
        let critical = Critical::enter();
        // Other queues depend on this thread. The panic hook has reported any panic.
        let delay = match self.host.is_stepped() {
            true => work(),
            false => catch_unwind(AssertUnwindSafe(&*work)).unwrap_or(None),
        };
        let next = self.uptime().saturating_add(delay.unwrap_or(FOREVER));
        let mut pool = self.pool.lock();
        let cancelled = pool.end(job, &work, next);
        if let Some(error) = pool.spawn_error.take() {
            logger::debug!("a job has had to wait, because no thread started: {error}");
        }
        // User code may block this worker, even on the next run of the same job.
        if critical.has_callbacks() {
            self.dispatch(pool);
        } else {
            drop(pool);
        }
        if let Some(cancelled) = cancelled {
            cancelled.open();
        }
    }

    /// Whether no job is scheduled, for any time.
    #[cfg(feature = "sim")]
    pub fn is_quiet(&self) -> bool {
        self.pool.lock().next_due().is_none()
    }

    /// Stands in for the threads of a stepped host: runs the jobs that are due, and returns the
    /// uptime at which there are more.
    #[cfg(feature = "sim")]
    pub fn step(self: &Arc<Self>) -> Option<Duration> {
        loop {
            let mut pool = self.pool.lock();
            let Some((job, work)) = pool.start(self.uptime()) else { return pool.next_due() };
            drop(pool);
            self.perform(job, work);
        }
    }
}

/// Keeps the timer and one worker.
pub(crate) struct Lease(Arc<Runtime>);

impl Drop for Lease {
    fn drop(&mut self) {
        let Self(runtime) = self;
        if runtime.is_forked() {
            return;
        }
        let mut pool = runtime.pool.lock();
        pool.leases -= 1;
        if runtime.host.is_stepped() && pool.leases == 0 {
            (pool.timer, pool.workers, pool.searching) = (None, 0, 0);
        }
        runtime.dispatch(pool);
    }
}

/// Work that runs on the pool whenever it is scheduled, and never twice at once. Dropping the job
/// cancels it.
pub(crate) struct Job {
    runtime: Arc<Runtime>,
    number: u64,
    work: Work,
    is_stopped: AtomicBool,
}

impl Job {
    /// `work` returns how soon it wants to run again, if at all.
    pub fn new(
        runtime: &Arc<Runtime>,
        work: impl Fn() -> Option<Duration> + Send + Sync + 'static,
    ) -> Self {
        let number = runtime.pool.lock().new_number();
        Self { runtime: runtime.clone(), number, work: Arc::new(work), is_stopped: false.into() }
    }

    /// A job that works on `owner`, and does not keep it alive.
    pub fn on<T: Send + Sync + 'static>(
        runtime: &Arc<Runtime>,
        owner: &Weak<T>,
        work: impl Fn(&T) -> Option<Duration> + Send + Sync + 'static,
    ) -> Self {
        let owner = owner.clone();
        Self::new(runtime, move || work(&*owner.upgrade()?))
    }

    pub fn run_within(&self, delay: Duration) {
        // In a forked child, the work belongs to the parent.
        if self.runtime.is_forked() {
            return;
        }
        let due = self.runtime.uptime().saturating_add(delay);
        let mut pool = self.runtime.pool.lock();
        if !self.is_stopped.load(Relaxed) {
            pool.schedule(self.number, &self.work, due);
            self.runtime.dispatch(pool);
        }
    }

    /// It never starts again.
    pub fn stop(&self) {
        self.cancel();
    }

    /// Like [`stop`](Self::stop), and waits for a run that is in progress.
    pub fn stop_and_wait(&self) {
        if let Some(ended) = self.cancel() {
            block_on(ended.wait(&self.runtime, Caller::Thread));
        }
    }

    fn cancel(&self) -> Option<Arc<super::Latch>> {
        let mut pool = self.runtime.pool.lock();
        self.is_stopped.store(true, Relaxed);
        let running = pool.cancel(self.number);
        self.runtime.dispatch(pool);
        running
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if !self.runtime.is_forked() {
            self.stop();
        }
    }
}

type Call = Box<dyn FnOnce() + Send>;

/// Does the slow I/O of tasks, one call at a time. However many calls hang on a frozen disk, they
/// take only one worker.
pub(crate) struct Lane {
    calls: Arc<Mutex<VecDeque<Call>>>,
    job: Job,
}

impl Lane {
    pub fn new(runtime: &Arc<Runtime>) -> Self {
        let calls = Arc::new(Mutex::new(Rank::Leaf, VecDeque::<Call>::new()));
        let job = Job::on(runtime, &Arc::downgrade(&calls), |calls| {
            let call = calls.lock().pop_front()?;
            call();
            (!calls.lock().is_empty()).then_some(Duration::ZERO)
        });
        Self { calls, job }
    }

    /// Runs `work` where it holds up nobody but its caller: in place for a thread, and on the pool
    /// for a task. It runs to its end even if the future is dropped. `work` must own this lane.
    pub async fn run<T: Send + 'static>(
        &self,
        caller: Caller,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let runtime = &self.job.runtime;
        if caller == Caller::Thread || runtime.host.is_stepped() {
            return work();
        }
        // An open queue has a lease of its own, so this fails only for one that is closed.
        let lease = runtime.lease().map_err(|_| Error::Closed)?;
        let outcome = Arc::new(Outcome(Reply::new(caller)));
        let shared = outcome.clone();
        self.calls.lock().push_back(Box::new(move || {
            shared.0.send(catch_unwind(AssertUnwindSafe(work)));
            drop(lease);
        }));
        self.job.run_within(Duration::ZERO);
        outcome.0.receive(runtime).await.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

/// The result of [`Lane::run`]. An error is logged if its caller has gone.
struct Outcome<T>(Reply<std::thread::Result<Result<T>>>);

impl<T> Drop for Outcome<T> {
    fn drop(&mut self) {
        if let Some(Ok(Err(error))) = self.0.take() {
            logger::warn!("a cancelled call failed: {error}");
        }
    }
}
