//! Waits that end in a failed test, not in a hang.

use std::thread::{self, JoinHandle};

use super::*;

/// Longer than any test.
pub const HOUR: Duration = Duration::from_secs(3600);
/// Long enough for anything that is going to happen, even on a crowded machine.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// Long enough for a thread to start waiting, as a rule. No test fails if it is not.
pub const MOMENT: Duration = Duration::from_millis(50);

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Asserts that `call` takes at least a [`MOMENT`].
#[track_caller]
pub fn assert_takes_a_moment<T>(call: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = call();
    assert!(start.elapsed() >= MOMENT, "it returned after only {:?}", start.elapsed());
    result
}

/// A thread with a clone of a queue.
pub struct Task<T>(JoinHandle<T>);

pub fn spawn<T: Send + 'static>(
    queue: &Queue,
    work: impl FnOnce(Queue) -> T + Send + 'static,
) -> Task<T> {
    let queue = queue.clone();
    Task(thread::spawn(move || work(queue)))
}

/// Starts `count` threads, and tells each its number.
pub fn spawn_many<T: Send + 'static>(
    queue: &Queue,
    count: u64,
    work: impl FnOnce(Queue, u64) -> T + Clone + Send + 'static,
) -> Vec<Task<T>> {
    let copies = std::iter::repeat(work).zip(0..count);
    copies.map(|(work, nth)| spawn(queue, move |queue| work(queue, nth))).collect()
}

/// Starts a call that must wait.
#[track_caller]
pub fn park<T: Send + 'static>(
    queue: &Queue,
    call: impl FnOnce(Queue) -> T + Send + 'static,
) -> Task<T> {
    let task = spawn(queue, call);
    thread::sleep(MOMENT);
    assert!(!task.is_finished(), "the call did not wait");
    task
}

impl<T> Task<T> {
    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }

    #[track_caller]
    pub fn join(self) -> T {
        wait_until("a thread ends", || self.is_finished());
        self.0.join().unwrap()
    }
}

/// What the threads have returned, together and sorted.
pub fn gather<T: Ord>(tasks: Vec<Task<Vec<T>>>) -> Vec<T> {
    let mut all: Vec<_> = tasks.into_iter().flat_map(Task::join).collect();
    all.sort();
    all
}
