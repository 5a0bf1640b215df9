//! Chooses the thread that runs next. It is always the runnable one with the highest priority, so
//! a strategy is a way of changing priorities.

use std::time::Duration;

use fastrand::Rng;

/// At most one step in so many ends in a stall.
const STEPS_PER_STALL: u32 = 60;

pub(super) type Priority = i64;

#[derive(Clone, Copy)]
enum Change {
    /// Every thread gets a new priority, which makes the choice uniform.
    Shuffle,
    /// The running thread gets the lowest, as in probabilistic concurrency testing (PCT). It then
    /// stays where it is until all the others have blocked, which finds races with a narrow window.
    Demote,
}

pub(super) struct Strategy {
    pub rng: Rng,
    change: Change,
    /// The mean number of steps between two changes.
    period: u32,
    lowest: Priority,
}

impl Strategy {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (change, period) = match rng.u8(..16) {
            0 => (Change::Shuffle, 3),
            1..3 => (Change::Shuffle, 20),
            3..5 => (Change::Shuffle, 200),
            5..9 => (Change::Demote, 20),
            9..14 => (Change::Demote, 80),
            _ => (Change::Demote, 400),
        };
        Self { rng, change, period, lowest: 0 }
    }

    pub fn new_priority(&mut self) -> Priority {
        self.lowest + self.rng.i64(1..32)
    }

    /// Called at each step, with the priorities of all threads and whether each is the running one.
    /// Returns whether it has changed any.
    pub fn step<'a>(&mut self, threads: impl Iterator<Item = (&'a mut Priority, bool)>) -> bool {
        if self.rng.u32(..self.period) > 0 {
            return false;
        }
        for (priority, is_running) in threads {
            match self.change {
                Change::Shuffle => *priority = self.new_priority(),
                Change::Demote if is_running => {
                    self.lowest -= 1;
                    *priority = self.lowest;
                }
                Change::Demote => {}
            }
        }
        true
    }

    /// For how long a thread whose priority has changed loses its processor, if it does.
    pub fn stall(&mut self) -> Option<Duration> {
        let is_stalled = self.rng.u32(..STEPS_PER_STALL) < self.period;
        is_stalled.then(|| Duration::from_millis([1, 1, 5, 20, 100][usize::from(self.rng.u8(..5))]))
    }
}
