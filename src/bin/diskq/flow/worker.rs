//! A thread that can be asked to stop, and left behind if it does not.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use crate::failure::{Failure, Result};

/// How a worker ended, if it did not fail.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Done,
    /// It was asked to stop before it was done.
    Stopped,
    /// The reader of standard output has gone.
    Hangup,
}

#[derive(Default)]
pub struct Stop(AtomicBool);

impl Stop {
    pub fn is_requested(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }
}

pub struct Worker {
    stop: Arc<Stop>,
    receiver: Receiver<Result<End>>,
    result: Option<Result<End>>,
}

impl Worker {
    pub fn start(work: impl FnOnce(&Stop) -> Result<End> + Send + 'static) -> Result<Self> {
        let (stop, (sender, receiver)) = (Arc::<Stop>::default(), mpsc::channel());
        let shared = Arc::clone(&stop);
        thread::Builder::new()
            .spawn(move || sender.send(work(&shared)))
            .map_err(|error| Failure::new(format!("cannot start a thread: {error}")))?;
        Ok(Self { stop, receiver, result: None })
    }

    /// Waits up to `timeout` for the thread to end, and returns whether it has.
    pub fn wait(&mut self, timeout: Duration) -> bool {
        if self.result.is_none() {
            self.result = match self.receiver.recv_timeout(timeout) {
                Ok(result) => Some(result),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => Some(Err(Failure::new("a thread panicked"))),
            };
        }
        self.result.is_some()
    }

    /// Asks the thread to stop, and then [waits](Self::wait).
    pub fn stop(&mut self, timeout: Duration) -> bool {
        self.stop.0.store(true, Ordering::SeqCst);
        self.wait(timeout)
    }

    pub fn has_failed(&mut self) -> bool {
        self.wait(Duration::ZERO) && matches!(self.result, Some(Err(_)))
    }

    /// A thread that is still blocked counts as stopped, and ends with the process.
    pub fn end(mut self) -> Result<End> {
        self.wait(Duration::ZERO);
        self.result.unwrap_or(Ok(End::Stopped))
    }
}
