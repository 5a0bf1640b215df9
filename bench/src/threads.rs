//! Threads that return a `Result`.

use std::thread::{self, JoinHandle};

use anyhow::{Result, anyhow};

pub fn joined<T>(result: thread::Result<Result<T>>) -> Result<T> {
    result.map_err(|_| anyhow!("a thread panicked"))?
}

/// Threads that each run the same job. They are not scoped, so that an error in their owner is
/// reported at once, even while they are blocked on a queue.
pub struct Threads<T>(Vec<JoinHandle<Result<T>>>);

impl<T: Send + 'static> Threads<T> {
    /// Each thread is given its number.
    pub fn spawn(
        count: usize,
        job: impl FnOnce(usize) -> Result<T> + Clone + Send + 'static,
    ) -> Self {
        let spawn = |number| {
            let job = job.clone();
            thread::spawn(move || job(number))
        };
        Self((0..count).map(spawn).collect())
    }

    pub fn join(self) -> Result<Vec<T>> {
        self.0.into_iter().map(|thread| joined(thread.join())).collect()
    }
}
