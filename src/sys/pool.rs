//! Which jobs are due or running, and which threads there are. No clock, lock or thread.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::{FOREVER, Latch};

/// It returns how soon it wants to run again, if at all.
pub(super) type Work = Arc<dyn Fn() -> Option<Duration> + Send + Sync>;

#[derive(Default)]
pub(super) struct Pool {
    /// By the uptime at which each is due, and then by its number.
    scheduled: BTreeMap<(Duration, u64), Work>,
    due: BTreeMap<u64, Duration>,
    running: BTreeMap<u64, Running>,
    last_number: u64,
    /// The uptime at which a job or a worker last started.
    pub last_start: Duration,

    /// The open queues and the async calls in progress. They keep the timer and one worker.
    pub leases: usize,
    pub timer: Option<Timer>,
    /// A worker logs it after its job. The timer thread must not call the logger.
    pub spawn_error: Option<std::io::Error>,
    pub workers: usize,
    /// Workers that have been started or woken, and have not yet looked for a job.
    pub searching: usize,
    /// The parked workers, by their numbers.
    pub idle: Vec<(u64, Waker)>,
}

#[derive(Default)]
pub(super) struct Timer {
    /// Present while it is parked, with the uptime at which it wakes.
    pub parked: Option<(Duration, Waker)>,
}

struct Running {
    /// When it is wanted again.
    again: Duration,
    /// Present if it has been cancelled. It opens when the run ends.
    cancelled: Option<Arc<Latch>>,
}

impl Pool {
    pub fn new_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// Makes a job run no later than `due`, but never twice at once.
    pub fn schedule(&mut self, number: u64, work: &Work, due: Duration) {
        if let Some(running) = self.running.get_mut(&number) {
            running.again = running.again.min(due);
        } else if due < self.due.get(&number).copied().unwrap_or(FOREVER) {
            self.cancel(number);
            self.due.insert(number, due);
            self.scheduled.insert((due, number), work.clone());
        }
    }

    /// If the job is running, returns a latch that opens when it has ended.
    pub fn cancel(&mut self, number: u64) -> Option<Arc<Latch>> {
        if let Some(due) = self.due.remove(&number) {
            self.scheduled.remove(&(due, number));
        }
        Some(self.running.get_mut(&number)?.cancelled.get_or_insert_default().clone())
    }

    pub fn next_due(&self) -> Option<Duration> {
        self.scheduled.keys().next().map(|&(due, _)| due)
    }

    /// Whether the threads may end.
    pub fn is_unused(&self) -> bool {
        self.leases == 0 && self.scheduled.is_empty()
    }

    pub fn start(&mut self, now: Duration) -> Option<(u64, Work)> {
        let first = self.scheduled.first_entry().filter(|first| first.key().0 <= now)?;
        let ((_, number), work) = first.remove_entry();
        self.due.remove(&number);
        self.running.insert(number, Running { again: FOREVER, cancelled: None });
        self.last_start = now;
        Some((number, work))
    }

    /// `next` is when the job itself wants to run again. Returns a latch to open.
    pub fn end(&mut self, number: u64, work: &Work, next: Duration) -> Option<Arc<Latch>> {
        let Running { again, cancelled } = self.running.remove(&number)?;
        if cancelled.is_none() {
            self.schedule(number, work, again.min(next));
        }
        cancelled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_job_runs_at_its_earliest_time_and_never_twice_at_once() {
        let (mut pool, work) = (Pool::default(), Arc::new(|| None) as Work);
        for due in [3, 2, 5] {
            pool.schedule(1, &work, due * SECOND);
        }
        assert!(pool.start(SECOND).is_none());
        assert!(matches!(pool.start(2 * SECOND), Some((1, _))));
        pool.schedule(1, &work, 4 * SECOND);
        assert_eq!(pool.next_due(), None);
        pool.end(1, &work, 9 * SECOND);
        assert_eq!(pool.next_due(), Some(4 * SECOND));
    }

    #[test]
    fn a_job_that_is_cancelled_while_it_runs_does_not_run_again() {
        let (mut pool, work) = (Pool::default(), Arc::new(|| None) as Work);
        pool.schedule(1, &work, SECOND);
        assert!(pool.start(SECOND).is_some() && pool.cancel(1).is_some());
        assert!(pool.end(1, &work, SECOND).is_some() && pool.is_unused());
    }
}
