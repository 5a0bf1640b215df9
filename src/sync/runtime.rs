//! The monotonic clock, and the pool of threads that all queues of a process share.
//!
//! Threads are started when there is work that no free thread will see in time, and end when
//! there is none. So idle queues cost no thread.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::pool::{Call, JobFn, Key, Pool, Work};
use super::{Caller, FOREVER, Guard, Latch, Mutex, Process, Rank, WaitList};
use crate::error::{Error, Result};

/// How long a thread with nothing to do waits for more work before it ends.
const LINGER: Duration = Duration::from_millis(200);

/// The operating system's clock and threads, or a test's.
pub(crate) trait Host: Send + Sync {
    /// Time that never steps, from an arbitrary start.
    fn uptime(&self) -> Duration;
    fn spawn(&self, work: Box<dyn FnOnce() + Send>) -> io::Result<()>;
    /// Blocks the calling thread until its unparker is woken, or has been since the last call, or
    /// until `timeout` is over. It may return early.
    fn park(&self, timeout: Duration);
    fn unparker(&self) -> Waker;
    /// Whether `spawn` only pretends, and a test runs the pool's work on its own thread.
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
        let pool = Mutex::new(Rank::Pool, Pool::default());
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

    /// Waits for `time`. A task for which no thread can keep the time blocks its own.
    pub async fn pause(self: &Arc<Self>, caller: Caller, time: Duration) {
        let is_task = caller == Caller::Task && !self.host.is_stepped();
        if !is_task || WaitList::new(self).join(caller).wait(time).await.is_err() {
            self.sleep(time);
        }
    }

    /// Runs `work`, which waits for the disk, where it holds up nobody but its caller. It runs to
    /// its end even if the future is dropped. If no thread can be started, a task does it in place.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        caller: Caller,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run_by(caller, work, Self::submit).await
    }

    /// Like [`run`](Self::run) for a task, but on a thread of its own. This is for work that waits
    /// for other async calls, which must not find the pool full of such work.
    #[cfg(feature = "async")]
    pub async fn run_apart<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let spawn = |runtime: &Arc<Self>, call: Call| {
            let call = Arc::new(Mutex::new(Rank::Leaf, Some(call)));
            let run_once = move || {
                let call = call.lock().take();
                call.into_iter().for_each(|call| call());
            };
            if runtime.host.spawn(Box::new(run_once.clone())).is_err() {
                run_once();
            }
        };
        self.run_by(Caller::Task, work, spawn).await
    }

    async fn run_by<T: Send + 'static>(
        self: &Arc<Self>,
        caller: Caller,
        work: impl FnOnce() -> Result<T> + Send + 'static,
        start: fn(&Arc<Self>, Call),
    ) -> Result<T> {
        if caller == Caller::Thread || self.host.is_stepped() {
            return work();
        }
        let outcome =
            Arc::new(Outcome { result: Mutex::new(Rank::Leaf, None), done: <_>::default() });
        let shared = outcome.clone();
        start(
            self,
            Box::new(move || {
                let result = catch_unwind(AssertUnwindSafe(work));
                *shared.result.lock() = Some(result);
                shared.done.open();
            }),
        );
        outcome.done.wait(self, caller).await;
        let result = outcome.result.lock().take();
        // A panic, in the user's logger for example, belongs to the caller as it would on a thread.
        result.map_or(Err(Error::Closed), |r| r.unwrap_or_else(|p| std::panic::resume_unwind(p)))
    }

    fn submit(self: &Arc<Self>, call: Call) {
        let mut pool = self.pool.lock();
        pool.calls.push_back(call);
        if let Err(error) = self.find_thread(pool) {
            log::debug!("cannot start a thread, so an async call does its own I/O: {error}");
            let calls = std::mem::take(&mut self.pool.lock().calls);
            calls.into_iter().for_each(|call| call());
        }
    }

    /// Wakes `waker` after `delay`.
    pub(super) fn set_alarm(self: &Arc<Self>, delay: Duration, waker: Waker) -> io::Result<Key> {
        let due = self.uptime().saturating_add(delay);
        let mut pool = self.pool.lock();
        let key = (due, pool.new_number());
        pool.alarms.insert(key, waker);
        self.find_thread(pool).inspect_err(|_| drop(self.cancel_on_drop(key))).map(|()| key)
    }

    pub(super) fn cancel_on_drop(&self, alarm: Key) -> impl Sized + Send {
        struct Cancel<'a>(&'a Runtime, Key);
        impl Drop for Cancel<'_> {
            fn drop(&mut self) {
                let _waker = self.0.pool.lock().alarms.remove(&self.1);
            }
        }
        Cancel(self, alarm)
    }

    /// Makes sure that a thread will look at the pool when its next work is due. It fails only if
    /// the pool has no thread at all and cannot get one.
    fn find_thread(self: &Arc<Self>, mut pool: Guard<Pool>) -> io::Result<()> {
        let Some(due) = pool.next_due() else { return Ok(()) };
        // In a forked child, the work belongs to the parent's queues.
        if self.is_forked() || pool.searching > 0 || pool.has_sleeper_for(due) {
            return Ok(());
        }
        if let Some((_, _, unparker)) = pool.idle.pop() {
            pool.searching += 1;
            drop(pool);
            unparker.wake();
        } else if pool.may_grow() {
            let runtime = self.clone();
            match self.host.spawn(Box::new(move || runtime.serve())) {
                Ok(()) => (pool.threads, pool.searching) = (pool.threads + 1, pool.searching + 1),
                Err(error) if pool.threads == 0 => return Err(error),
                // A thread that is busy now will get to it.
                Err(_) => {}
            }
        }
        Ok(())
    }

    /// The life of one of the pool's threads.
    fn serve(self: Arc<Self>) {
        let (unparker, mut last_work) = (self.host.unparker(), self.uptime());
        let mut pool = self.pool.lock();
        let number = pool.new_number();
        pool.searching -= 1;
        loop {
            let now = self.uptime();
            if let Some(work) = pool.start(now) {
                // This thread is counted, so the call cannot fail.
                _ = self.find_thread(pool);
                pool = self.perform(work);
                last_work = self.uptime();
                continue;
            }
            // One thread stays to wait for what is scheduled. It looks now and then whether that
            // has been cancelled.
            let is_needed = pool.next_due().is_some_and(|due| !pool.has_sleeper_for(due));
            if !is_needed && now >= last_work + LINGER {
                pool.threads -= 1;
                _ = self.find_thread(pool);
                return;
            }
            let latest = now + if is_needed { 5 * LINGER } else { LINGER };
            let until = pool.next_due().filter(|_| is_needed).unwrap_or(FOREVER).min(latest);
            pool.idle.push((number, until, unparker.clone()));
            drop(pool);
            self.host.park(until.saturating_sub(now));
            pool = self.pool.lock();
            match pool.idle.iter().position(|&(idle, ..)| idle == number) {
                Some(nth) => drop(pool.idle.remove(nth)),
                None => pool.searching -= 1,
            }
        }
    }

    fn perform(&self, work: Work) -> Guard<'_, Pool> {
        // Other queues depend on this thread. The panic hook has reported any panic.
        let survive = |work: Box<dyn FnOnce() + '_>| _ = catch_unwind(AssertUnwindSafe(work));
        match work {
            Work::Alarm(waker) => {
                survive(Box::new(|| waker.wake()));
                self.pool.lock()
            }
            Work::Call(call) => {
                call();
                let mut pool = self.pool.lock();
                pool.end_call();
                pool
            }
            Work::Job(number, job) => {
                if self.host.is_stepped() {
                    job()
                } else {
                    survive(Box::new(|| job()))
                }
                let mut pool = self.pool.lock();
                pool.end_job(number, &job);
                pool
            }
        }
    }

    /// Stands in for the threads of a stepped host: does the work that is due, and returns the
    /// uptime at which there is more.
    #[cfg(feature = "sim")]
    pub fn step(&self) -> Option<Duration> {
        let mut pool = self.pool.lock();
        while pool.threads > 0
            && let Some(work) = pool.start(self.uptime())
        {
            drop(pool);
            pool = self.perform(work);
        }
        let due = pool.next_due().filter(|_| pool.threads > 0);
        if due.is_none() {
            (pool.threads, pool.searching) = (0, 0);
        }
        due
    }
}

/// The result of [`Runtime::run`]. An error is logged if its caller has gone.
struct Outcome<T> {
    result: Mutex<Option<std::thread::Result<Result<T>>>>,
    done: Latch,
}

impl<T> Drop for Outcome<T> {
    fn drop(&mut self) {
        let result = self.result.lock().take();
        if let Some(Ok(Err(error))) = result {
            log::warn!("a cancelled call failed: {error}");
        }
    }
}

/// Background work that runs on the pool whenever it is scheduled.
pub(crate) struct Job {
    runtime: Arc<Runtime>,
    number: u64,
    work: JobFn,
}

impl Job {
    pub fn new(runtime: &Arc<Runtime>, work: impl Fn() + Send + Sync + 'static) -> Self {
        let number = runtime.pool.lock().new_number();
        Self { runtime: runtime.clone(), number, work: Arc::new(work) }
    }

    /// Makes it run within `delay`. If no thread can be started, the job stays scheduled, and runs
    /// once a later call has started one.
    pub fn run_within(&self, delay: Duration) -> io::Result<()> {
        let due = self.runtime.uptime().saturating_add(delay);
        let mut pool = self.runtime.pool.lock();
        pool.schedule(self.number, &self.work, due);
        self.runtime.find_thread(pool)
    }

    pub fn cancel(&self) {
        self.runtime.pool.lock().cancel(self.number);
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
