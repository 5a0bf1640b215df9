//! When the background worker runs, and what it does next.

use std::time::Duration;

/// The worker looks this often whether it is still needed, however long the sync interval is.
const IDLE_AFTER: Duration = Duration::from_secs(1);

/// So many new bytes start a checkpoint ahead of the timer. Then a roll finds little left to sync,
/// and an open after a crash little to scan.
const EARLY_CHECKPOINT_BYTES: u64 = 8 << 20;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Task {
    Checkpoint,
    Sleep(Duration),
    Stop,
}

pub(crate) struct Schedule {
    interval: Duration,
    /// Counts everything that a checkpoint would record.
    changes: u64,
    /// How many of them the last complete checkpoint covered.
    recorded: u64,
    /// Something has happened since the worker last looked.
    is_active: bool,
    /// The next checkpoint should not wait for the timer.
    is_urgent: bool,
    /// Written since the worker last began a checkpoint.
    new_bytes: u64,
    /// `None` while there is no worker.
    timers: Option<Timers>,
}

/// Uptimes.
struct Timers {
    checkpoint: Duration,
    idle: Duration,
}

impl Schedule {
    pub fn new(interval: Duration) -> Self {
        Self {
            interval,
            changes: 0,
            recorded: 0,
            is_active: false,
            is_urgent: false,
            new_bytes: 0,
            timers: None,
        }
    }

    /// Notes something that a checkpoint must record.
    pub fn change(&mut self) {
        self.changes += 1;
        self.is_active = true;
    }

    /// Notes something that leaves only memory to give back.
    pub fn touch(&mut self) {
        self.is_active = true;
    }

    pub fn hurry(&mut self) {
        self.change();
        self.is_urgent = true;
    }

    pub fn wrote(&mut self, bytes: u64) {
        self.change();
        self.new_bytes += bytes;
        self.is_urgent |= self.new_bytes >= EARLY_CHECKPOINT_BYTES;
    }

    pub fn is_urgent(&self) -> bool {
        self.is_urgent
    }

    pub fn changes(&self) -> u64 {
        self.changes
    }

    pub fn is_recorded(&self, changes: u64) -> bool {
        self.recorded >= changes
    }

    pub fn record(&mut self, changes: u64) {
        self.recorded = changes;
    }

    pub fn has_worker(&self) -> bool {
        self.timers.is_some()
    }

    pub fn needs_worker(&self) -> bool {
        self.is_active && !self.has_worker()
    }

    pub fn start(&mut self, now: Duration) {
        let checkpoint = now.saturating_add(self.interval);
        self.timers = Some(Timers { checkpoint, idle: now + IDLE_AFTER });
    }

    /// The next change starts a worker again.
    pub fn stop(&mut self) {
        (self.timers, self.is_active) = (None, false);
    }

    pub fn next_task(&mut self, now: Duration) -> Task {
        let is_dirty = !self.is_recorded(self.changes);
        let Some(timers) = &mut self.timers else { return Task::Stop };
        if std::mem::take(&mut self.is_urgent) || now >= timers.checkpoint {
            (timers.checkpoint, self.new_bytes) = (now.saturating_add(self.interval), 0);
            if is_dirty {
                return Task::Checkpoint;
            }
        }
        if now >= timers.idle {
            if !std::mem::take(&mut self.is_active) && !is_dirty {
                self.stop();
                return Task::Stop;
            }
            timers.idle = now + IDLE_AFTER;
        }
        Task::Sleep(timers.checkpoint.min(timers.idle) - now)
    }
}
