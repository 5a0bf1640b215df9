//! The background thread that makes the timed checkpoints. It exists only while there is work.

use std::sync::Mutex;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};

use super::{Engine, lock};
use crate::state::schedule::Task;

pub(super) struct Worker {
    thread: Mutex<Option<JoinHandle<()>>>,
    alarm: (Sender<()>, Receiver<()>),
}

impl Worker {
    pub fn new() -> Self {
        Self { thread: Mutex::new(None), alarm: crossbeam_channel::bounded(1) }
    }

    pub fn wake(&self) {
        // If the channel is full, the worker is about to wake anyway.
        _ = self.alarm.0.try_send(());
    }
}

impl Engine {
    pub(super) fn start_worker(&self) {
        let Some(engine) = self.this.upgrade() else { return };
        let spawned = self.directory.storage().spawn(Box::new(move || {
            let mut is_failing = false;
            while let Some(pause) = engine.work(&mut is_failing) {
                // Woken or not, it is time to look again.
                _ = engine.worker.alarm.1.recv_timeout(pause);
            }
        }));
        match spawned {
            Ok(thread) => *lock(&self.worker.thread) = thread,
            Err(error) => {
                log::error!("{}: cannot start the thread that syncs: {error}", self.directory);
                self.update(|state| {
                    state.schedule.stop();
                    state.count_checkpoint_error();
                });
            }
        }
    }

    pub(super) fn join_worker(&self) {
        let thread = lock(&self.worker.thread).take();
        if thread.is_some_and(|thread| thread.join().is_err()) {
            log::error!("{}: the thread that syncs has panicked", self.directory);
        }
    }

    /// Does the task that is due, if any. Returns how long to sleep, or `None` to end the thread.
    pub fn work(&self, is_failing: &mut bool) -> Option<Duration> {
        let task = self.update(|state| {
            if state.is_closed() {
                return Task::Stop;
            }
            let task = state.schedule.next_task(self.uptime());
            state.sleepers.worker = matches!(task, Task::Sleep(_));
            task
        });
        let result = match task {
            Task::Checkpoint => self.routine_checkpoint(&self.checkpointer.pass()),
            Task::Sleep(pause) => return Some(pause),
            Task::Stop => {
                self.shed();
                return None;
            }
        };
        // `stats` counts each failure. The log gets only the first of a run.
        let error = result.err().filter(|_| !self.view(|state| state.is_closed()));
        if let Some(error) = &error {
            let level = if *is_failing { log::Level::Debug } else { log::Level::Error };
            log::log!(level, "{}: a background checkpoint failed: {error}", self.directory);
        }
        *is_failing = error.is_some();
        Some(Duration::ZERO)
    }
}
