//! What the pool's threads have to do, and which of it comes next. No clock, lock or thread.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

// Each kind of work has its own limit, so that slow disks under one kind do not hold up the other.
// One more thread is always free for the alarms.
const MAX_RUNNING_JOBS: usize = 16;
const MAX_RUNNING_CALLS: usize = 12;
const MAX_THREADS: usize = MAX_RUNNING_JOBS + MAX_RUNNING_CALLS + 1;

/// The uptime at which something is due, and a number that is its own.
pub(super) type Key = (Duration, u64);
pub(super) type Call = Box<dyn FnOnce() + Send>;
pub(super) type JobFn = Arc<dyn Fn() + Send + Sync>;

pub(super) enum Work {
    Alarm(Waker),
    /// The I/O of an async call.
    Call(Call),
    /// A queue's background work, by its number.
    Job(u64, JobFn),
}

#[derive(Default)]
pub(super) struct Pool {
    pub alarms: BTreeMap<Key, Waker>,
    pub calls: VecDeque<Call>,
    running_calls: usize,
    jobs: BTreeMap<Key, JobFn>,
    /// When each of `jobs` is due.
    due: BTreeMap<u64, Duration>,
    /// The jobs that are running, and when each is wanted again.
    running_jobs: BTreeMap<u64, Option<Duration>>,
    pub threads: usize,
    /// Threads that have been started or woken, and have not yet looked for work.
    pub searching: usize,
    /// The parked threads, and until when each sleeps.
    pub idle: Vec<(u64, Duration, Waker)>,
    last_number: u64,
}

impl Pool {
    pub fn new_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// Makes a job run no later than `due`, but never twice at once.
    pub fn schedule(&mut self, number: u64, job: &JobFn, due: Duration) {
        if let Some(again) = self.running_jobs.get_mut(&number) {
            *again = Some(again.map_or(due, |again| again.min(due)));
        } else if self.due.get(&number).is_none_or(|&scheduled| due < scheduled) {
            self.cancel(number);
            self.due.insert(number, due);
            self.jobs.insert((due, number), job.clone());
        }
    }

    pub fn cancel(&mut self, number: u64) {
        if let Some(due) = self.due.remove(&number) {
            self.jobs.remove(&(due, number));
        }
        self.running_jobs.entry(number).and_modify(|again| *again = None);
    }

    /// When a free thread would next have work.
    pub fn next_due(&self) -> Option<Duration> {
        let has_call = !self.calls.is_empty() && self.running_calls < MAX_RUNNING_CALLS;
        let job = self.jobs.keys().next().filter(|_| self.running_jobs.len() < MAX_RUNNING_JOBS);
        let timed = self.alarms.keys().next().into_iter().chain(job).map(|&(due, _)| due);
        timed.chain(has_call.then_some(Duration::ZERO)).min()
    }

    /// Whether a parked thread wakes in time for work that is due then.
    pub fn has_sleeper_for(&self, due: Duration) -> bool {
        self.idle.iter().any(|&(_, until, _)| until <= due)
    }

    pub fn may_grow(&self) -> bool {
        self.threads < MAX_THREADS
    }

    pub fn start(&mut self, now: Duration) -> Option<Work> {
        if let Some(alarm) = self.alarms.first_entry().filter(|alarm| alarm.key().0 <= now) {
            return Some(Work::Alarm(alarm.remove()));
        }
        if self.running_calls < MAX_RUNNING_CALLS
            && let Some(call) = self.calls.pop_front()
        {
            self.running_calls += 1;
            return Some(Work::Call(call));
        }
        let has_room = self.running_jobs.len() < MAX_RUNNING_JOBS;
        let job = self.jobs.first_entry().filter(|job| has_room && job.key().0 <= now)?;
        let ((_, number), job) = job.remove_entry();
        self.due.remove(&number);
        self.running_jobs.insert(number, None);
        Some(Work::Job(number, job))
    }

    pub fn end_call(&mut self) {
        self.running_calls -= 1;
    }

    pub fn end_job(&mut self, number: u64, job: &JobFn) {
        if let Some(Some(due)) = self.running_jobs.remove(&number) {
            self.schedule(number, job, due);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_job_runs_at_its_earliest_time_and_never_twice_at_once() {
        let (mut pool, job) = (Pool::default(), Arc::new(|| ()) as JobFn);
        [3, 2, 5].into_iter().for_each(|due| pool.schedule(1, &job, due * SECOND));
        assert!(pool.start(SECOND).is_none());
        assert!(matches!(pool.start(2 * SECOND), Some(Work::Job(1, _))));
        pool.schedule(1, &job, SECOND);
        assert_eq!(pool.next_due(), None);
        pool.end_job(1, &job);
        assert_eq!(pool.next_due(), Some(SECOND));
    }

    #[test]
    fn slow_jobs_hold_up_neither_calls_nor_alarms() {
        let (mut pool, job) = (Pool::default(), Arc::new(|| ()) as JobFn);
        (0..100).for_each(|number| pool.schedule(number, &job, SECOND));
        assert_eq!(std::iter::from_fn(|| pool.start(SECOND)).count(), MAX_RUNNING_JOBS);
        pool.calls.push_back(Box::new(|| ()));
        pool.alarms.insert((SECOND, 0), Waker::noop().clone());
        assert!(matches!(pool.start(SECOND), Some(Work::Alarm(_))));
        assert!(matches!(pool.start(SECOND), Some(Work::Call(_))));
    }
}
