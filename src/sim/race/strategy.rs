//! Chooses the thread that runs next. It is always the runnable one with the highest priority, so
//! a strategy is a way of changing priorities.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use crate::sys::Rank;

/// About one step in so many ends in a stall, unless the strategy looks for rare sites.
const STEPS_PER_STALL: u32 = 60;

pub(super) type Priority = i64;

/// A thread's last three locks, with `None` for I/O. That tells roughly where in the code it is.
pub(super) type Site = [Option<Rank>; 3];

enum Change {
    /// Once in so many steps every thread gets a new priority, which makes the choice uniform.
    Shuffle(u32),
    /// Once in so many steps the running thread gets the lowest priority, as in probabilistic
    /// concurrency testing (PCT). It then stays where it is until all the others have blocked,
    /// which finds races with a narrow window.
    Demote(u32),
    /// The same, but the less often a site has been visited, the likelier it is there. This reaches
    /// code that runs only once or twice in a run.
    DemoteAtRareSites(BTreeMap<Site, u32>),
}

pub(super) struct Strategy {
    pub rng: Rng,
    change: Change,
    lowest: Priority,
}

impl Strategy {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let change = match rng.u8(..16) {
            0 => Change::Shuffle(4),
            1 => Change::Shuffle(20),
            2 => Change::Shuffle(200),
            3..6 => Change::Demote(20),
            6..8 => Change::Demote(80),
            8 => Change::Demote(400),
            _ => Change::DemoteAtRareSites(BTreeMap::new()),
        };
        Self { rng, change, lowest: 0 }
    }

    pub fn new_priority(&mut self) -> Priority {
        self.lowest + self.rng.i64(1..32)
    }

    /// Called at each step, with the priorities of all threads and whether each is the running one.
    /// `site` is `None` at an unlock or a wait. Returns whether it has changed any priority.
    pub fn step<'a>(
        &mut self,
        site: Option<Site>,
        threads: impl Iterator<Item = (&'a mut Priority, bool)>,
    ) -> bool {
        let period = match (&mut self.change, site) {
            (Change::Shuffle(period) | Change::Demote(period), _) => *period,
            (Change::DemoteAtRareSites(visits), Some(site)) => {
                *visits.entry(site).and_modify(|visits| *visits += 1).or_insert(1) + 2
            }
            (Change::DemoteAtRareSites(_), None) => 400,
        };
        if self.rng.u32(..period) > 0 {
            return false;
        }
        for (priority, is_running) in threads {
            if let Change::Shuffle(_) = self.change {
                *priority = self.new_priority();
            } else if is_running {
                self.lowest -= 1;
                *priority = self.lowest;
            }
        }
        true
    }

    /// For how long a thread whose priority has changed loses its processor, if it does.
    pub fn stall(&mut self) -> Option<Duration> {
        let is_stalled = match self.change {
            Change::Shuffle(period) | Change::Demote(period) => {
                self.rng.u32(..STEPS_PER_STALL) < period
            }
            Change::DemoteAtRareSites(_) => true,
        };
        is_stalled.then(|| Duration::from_millis([1, 5, 20, 100][usize::from(self.rng.u8(..4))]))
    }
}
