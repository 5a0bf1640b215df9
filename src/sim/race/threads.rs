//! Real threads that run one at a time, in an order and on a clock that a seed decides.
//!
//! When a run fails, its threads are left parked for good. Unwinding them would run the engine's
//! destructors on a state that is known to be broken.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Once, PoisonError};
use std::task::{Wake, Waker};
use std::time::Duration;
use std::{io, panic, thread};

use super::logger::Logger;
use super::strategy::{Priority, Site, Strategy};
use crate::sys::scheduler::{self, Scheduler};
use crate::sys::{FOREVER, Host, Rank};

// No run needs so much, so the engine is in a loop, or polls for something that never comes.
const MAX_STEPS: u64 = 5_000_000;
const MAX_UPTIME: Duration = Duration::from_secs(3600);
/// How much of the history a failure shows.
const SHOWN_EVENTS: usize = 200;
const NOBODY: ThreadId = usize::MAX;

pub(super) type ThreadId = usize;

pub(super) struct Threads {
    state: Mutex<State>,
    running: AtomicUsize,
    has_ended: Condvar,
    pub logger: Logger,
    /// Moves the machine's clocks forward.
    pass_time: Box<dyn Fn(Duration) + Send + Sync>,
}

struct State {
    threads: BTreeMap<ThreadId, Thread>,
    next_id: ThreadId,
    strategy: Strategy,
    now: Duration,
    are_slow: bool,
    steps: u64,
    history: Vec<String>,
    fingerprint: DefaultHasher,
    outcome: Option<Result<(), String>>,
}

struct Thread {
    name: String,
    handle: thread::Thread,
    status: Status,
    priority: Priority,
    site: Site,
    is_unparked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    Runnable,
    WaitsForLock(usize),
    ParkedUntil(Duration),
    /// It could run, but has no processor. Sleeping threads and timers overtake it.
    StalledUntil(Duration),
    /// It runs once no other thread can.
    WaitsForIdle,
}

impl Status {
    fn timeout(self) -> Option<Duration> {
        match self {
            Self::ParkedUntil(until) | Self::StalledUntil(until) if until < FOREVER => Some(until),
            _ => None,
        }
    }
}

thread_local! {
    static OWNER: RefCell<Option<Arc<Threads>>> = const { RefCell::new(None) };
}

impl Threads {
    pub fn new(seed: u64, pass_time: impl Fn(Duration) + Send + Sync + 'static) -> Arc<Self> {
        let state = State {
            threads: BTreeMap::new(),
            next_id: 0,
            strategy: Strategy::new(seed),
            now: Duration::ZERO,
            are_slow: false,
            steps: 0,
            history: Vec::new(),
            fingerprint: DefaultHasher::new(),
            outcome: None,
        };
        Arc::new(Self {
            state: Mutex::new(state),
            running: AtomicUsize::new(NOBODY),
            has_ended: Condvar::new(),
            logger: Logger::default(),
            pass_time: Box::new(pass_time),
        })
    }

    /// Runs `main` and every thread that it starts to their end, and returns a hash of the schedule
    /// and the history. It fails on a deadlock, and if any of them panics.
    pub fn run(self: &Arc<Self>, main: impl FnOnce() + Send + 'static) -> Result<u64, String> {
        report_panics();
        self.spawn("main", main);
        self.hand_over(self.state());
        let state = self.has_ended.wait_while(self.state(), |state| state.outcome.is_none());
        let state = state.unwrap_or_else(PoisonError::into_inner);
        state.outcome.clone().unwrap().map(|()| state.fingerprint.finish())
    }

    pub fn spawn(self: &Arc<Self>, name: &str, work: impl FnOnce() + Send + 'static) -> ThreadId {
        let (mut state, threads) = (self.state(), self.clone());
        let id = state.next_id;
        let handle = thread::spawn(move || {
            threads.wait_for_turn(id);
            OWNER.set(Some(threads.clone()));
            scheduler::install(Some(threads.clone()));
            work();
            scheduler::install(None);
            let mut state = threads.state();
            state.threads.remove(&id);
            threads.hand_over(state);
        });
        let thread = Thread {
            name: format!("{name} {id}"),
            handle: handle.thread().clone(),
            status: Status::Runnable,
            priority: state.strategy.new_priority(),
            site: Site::default(),
            is_unparked: false,
        };
        state.threads.insert(id, thread);
        state.next_id += 1;
        id
    }

    /// The run that the calling thread belongs to.
    pub fn current() -> Option<Arc<Self>> {
        OWNER.try_with(|owner| owner.borrow().clone()).ok().flatten()
    }

    pub fn is_alive(&self, id: ThreadId) -> bool {
        self.state().threads.contains_key(&id)
    }

    pub fn count(&self) -> usize {
        self.state().threads.len()
    }

    pub fn now(&self) -> Duration {
        self.state().now
    }

    /// Whether threads stall at arbitrary points while time passes, as on a loaded machine.
    pub fn set_slow(&self, are_slow: bool) {
        self.state().are_slow = are_slow;
    }

    /// Returns once every other thread is blocked. No time passes meanwhile.
    pub fn wait_for_idle(&self) {
        self.switch(self.state(), Status::WaitsForIdle);
    }

    /// How long until the first timeout of a parked thread.
    pub fn time_to_next_timeout(&self) -> Duration {
        let state = self.state();
        state.next_timeout().map_or(FOREVER, |until| until - state.now)
    }

    /// Lets time pass until a thread wakes. Call it only when the others are idle.
    pub fn wait_for_timeout(&self) {
        let mut state = self.state();
        if !self.advance(&mut state) {
            self.fail(&mut state, "P10: deadlock");
        }
        self.switch(state, Status::Runnable);
    }

    /// Runs `work` with no switch, for calls that take a lock which all runs in the process share.
    pub fn without_switches<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        self.wait_for_idle();
        scheduler::install(None);
        let result = work();
        scheduler::install(Some(self.clone()));
        result
    }

    /// Adds a line to the history that a failure shows.
    pub fn note(&self, event: fmt::Arguments) {
        let state = &mut *self.state();
        let name = state.threads.get(&self.running.load(SeqCst)).map_or("", |it| &it.name);
        let line = format!("{:9.4} s  {name:<12} {event}", state.now.as_secs_f64());
        line.hash(&mut state.fingerprint);
        state.history.push(line);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the calling thread a new status, and returns at its next turn.
    fn switch(&self, state: MutexGuard<State>, status: Status) {
        self.switch_at(None, state, status);
    }

    fn switch_at(&self, site: Option<Site>, mut state: MutexGuard<State>, status: Status) {
        let id = self.running.load(SeqCst);
        state.steps += 1;
        if state.steps > MAX_STEPS || state.now > MAX_UPTIME {
            self.fail(&mut state, "P10: the run does not end");
        }
        let State { threads, strategy, are_slow, now, .. } = &mut *state;
        let priorities = threads.iter_mut().map(|(&other, it)| (&mut it.priority, other == id));
        let may_stall = strategy.step(site, priorities) && *are_slow && status == Status::Runnable;
        let stall = may_stall.then(|| strategy.stall()).flatten();
        let status = stall.map_or(status, |time| Status::StalledUntil(*now + time));
        threads.entry(id).and_modify(|thread| thread.status = status);
        self.hand_over(state);
        self.wait_for_turn(id);
    }

    fn hand_over(&self, mut state: MutexGuard<State>) {
        let id = loop {
            match state.next_to_run() {
                _ if state.outcome.is_some() => return self.running.store(NOBODY, SeqCst),
                Some(id) => break id,
                None if state.threads.is_empty() => self.end(&mut state, Ok(())),
                None if self.advance(&mut state) => {}
                None => self.fail(&mut state, "P10: deadlock"),
            }
        };
        let State { threads, steps, fingerprint, .. } = &mut *state;
        let thread = threads.get_mut(&id).unwrap();
        thread.status = Status::Runnable;
        if self.running.load(SeqCst) != id {
            (*steps, id).hash(fingerprint);
            let handle = thread.handle.clone();
            drop(state);
            self.running.store(id, SeqCst);
            handle.unpark();
        }
    }

    fn wait_for_turn(&self, id: ThreadId) {
        while self.running.load(SeqCst) != id {
            thread::park();
        }
    }

    /// Moves the clock to the next timeout. `false` if there is none.
    fn advance(&self, state: &mut State) -> bool {
        let Some(timeout) = state.next_timeout() else { return false };
        // Waking late makes threads with different timeouts run together.
        let late = [0, 0, 0, 0, 10, 50][usize::from(state.strategy.rng.u8(..6))];
        let now = timeout + Duration::from_millis(late);
        (self.pass_time)(now - std::mem::replace(&mut state.now, now));
        state.release(|status| status.timeout().is_some_and(|until| until <= now));
        true
    }

    fn fail(&self, state: &mut State, reason: &str) {
        let shown = state.history.len().saturating_sub(SHOWN_EVENTS);
        let mut report = state.history[shown..].join("\n");
        for Thread { name, status, .. } in state.threads.values() {
            _ = write!(report, "\n{name}: {status:?}");
        }
        self.end(state, Err(format!("{report}\n{reason}")));
    }

    fn end(&self, state: &mut State, outcome: Result<(), String>) {
        state.outcome.get_or_insert(outcome);
        self.has_ended.notify_all();
    }
}

impl State {
    fn next_to_run(&self) -> Option<ThreadId> {
        let with = |status| self.threads.iter().filter(move |(_, it)| it.status == status);
        let runnable = with(Status::Runnable).max_by_key(|(_, thread)| thread.priority);
        runnable.or_else(|| with(Status::WaitsForIdle).next()).map(|(&id, _)| id)
    }

    fn next_timeout(&self) -> Option<Duration> {
        self.threads.values().filter_map(|thread| thread.status.timeout()).min()
    }

    fn release(&mut self, is_over: impl Fn(Status) -> bool) {
        let released = self.threads.values_mut().filter(|thread| is_over(thread.status));
        released.for_each(|thread| thread.status = Status::Runnable);
    }
}

/// The engine's pool survives a panic, so only the panic hook sees every one.
fn report_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            previous(panic);
            if let Some(threads) = Threads::current() {
                threads.fail(&mut threads.state(), &panic.to_string());
            }
        }));
    });
}

impl Scheduler for Threads {
    fn switch_point(&self, lock: Option<Rank>) {
        let mut state = self.state();
        let site = state.threads.get_mut(&self.running.load(SeqCst)).map(|thread| {
            thread.site = [thread.site[1], thread.site[2], lock];
            thread.site
        });
        self.switch_at(site, state, Status::Runnable);
    }

    fn wait_for_unlock(&self, lock: usize) {
        self.switch(self.state(), Status::WaitsForLock(lock));
    }

    fn unlocked(&self, lock: usize) {
        let mut state = self.state();
        state.release(|status| status == Status::WaitsForLock(lock));
        self.switch(state, Status::Runnable);
    }
}

impl Host for Arc<Threads> {
    fn uptime(&self) -> Duration {
        self.now()
    }

    fn spawn(&self, work: Box<dyn FnOnce() + Send>) -> io::Result<()> {
        Threads::spawn(self, "pool", work);
        Ok(())
    }

    fn park(&self, timeout: Duration) {
        let (mut state, id) = (self.state(), self.running.load(SeqCst));
        let until = state.now.saturating_add(timeout);
        let is_unparked = state.threads.get_mut(&id).map(|it| std::mem::take(&mut it.is_unparked));
        let is_over = is_unparked == Some(true) || timeout.is_zero();
        self.switch(state, if is_over { Status::Runnable } else { Status::ParkedUntil(until) });
    }

    fn unparker(&self) -> Waker {
        Arc::new(Unparker(self.clone(), self.running.load(SeqCst))).into()
    }
}

struct Unparker(Arc<Threads>, ThreadId);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.0.state().threads.entry(self.1).and_modify(|thread| match thread.status {
            Status::ParkedUntil(_) => thread.status = Status::Runnable,
            _ => thread.is_unparked = true,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::Mutex;

    fn run(seed: u64, main: fn(&Arc<Threads>)) -> Result<u64, String> {
        let threads = Threads::new(seed, |_| ());
        threads.clone().run(move || main(&threads))
    }

    #[test]
    fn a_deadlock_fails_the_run_under_some_seeds_and_the_same_ones_each_time() {
        let wait_under_a_lock = |threads: &Arc<Threads>| {
            let is_done = Arc::new(Mutex::new(Rank::Files, false));
            let shared = is_done.clone();
            threads.spawn("locker", move || *shared.lock() = true);
            let is_done = is_done.lock();
            if !*is_done {
                threads.park(FOREVER);
            }
        };
        let deadlocks = || {
            let fails = |&seed: &u64| {
                run(seed, wait_under_a_lock).is_err_and(|report| report.ends_with("deadlock"))
            };
            Vec::from_iter((0..200).filter(fails))
        };
        let seeds = deadlocks();
        assert!((1..200).contains(&seeds.len()));
        assert_eq!(deadlocks(), seeds);
    }

    #[test]
    fn endless_polling_fails_the_run() {
        let poll = |threads: &Arc<Threads>| loop {
            threads.park(Duration::from_secs(1));
        };
        assert!(run(0, poll).unwrap_err().ends_with("does not end"));
    }

    #[test]
    fn a_panic_fails_the_run_even_if_it_is_caught() {
        let report = run(0, |_| _ = panic::catch_unwind(|| panic!("in a job"))).unwrap_err();
        assert!(report.ends_with("in a job"));
    }
}
