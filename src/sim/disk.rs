//! The simulated machine, as a test controls it.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::ThreadId;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fastrand::Rng;

use super::fault::{Crash, Fault};
use super::medium::Medium;
use crate::engine::lock;
use crate::inspect::Snapshot;
use crate::storage::Directory;
use crate::{Options, Queue, Result};

pub(super) const DIR: &str = "/simulated";
pub(super) const QUEUE: &str = "q";

/// One directory with the queue `q` in it, two clocks and a source of randomness, all from a seed.
#[derive(Clone)]
pub struct Disk {
    machine: Arc<Mutex<Machine>>,
    /// With this, time is real, the worker is a thread, and every sync takes so long.
    pub(super) sync_time: Option<Duration>,
}

pub(super) struct Machine {
    pub rng: Rng,
    pub medium: Medium,
    pub is_locked: bool,
    pub capacity: Option<usize>,
    pub uptime: Duration,
    pub wall_clock: SystemTime,

    pub calls: u64,
    /// Each strikes the first call that it can, from the one with its number on.
    pub planned: Vec<(u64, Fault)>,
    /// Calls are neither counted nor struck while a test looks at the files.
    pub is_observed: bool,
    pub crashed: Option<Crash>,
    pub events: Events,
    /// The threads that have read or synced.
    pub waiters: HashSet<ThreadId>,
}

/// What has happened since a test last asked.
#[derive(Clone, Copy, Default)]
pub(super) struct Events {
    /// A call has failed in a way that the engine may pass on.
    pub has_failed: bool,
    pub has_dropped_segment_pages: bool,
    /// There was no space even to overwrite the metadata, as on a copy-on-write file system.
    pub has_refused_metadata: bool,
    /// The most that the files together have grown to.
    pub peak_bytes: u64,
}

impl Disk {
    /// The test steps the clock and the worker, so that the seed replays everything.
    pub fn new(seed: u64) -> Self {
        let machine = Machine {
            rng: Rng::with_seed(seed),
            medium: Medium::default(),
            is_locked: false,
            capacity: None,
            uptime: Duration::ZERO,
            wall_clock: UNIX_EPOCH + Duration::from_secs(1_800_000_000),
            calls: 0,
            planned: Vec::new(),
            is_observed: false,
            crashed: None,
            events: Events::default(),
            waiters: HashSet::new(),
        };
        Self { machine: Arc::new(Mutex::new(machine)), sync_time: None }
    }

    /// For tests with threads or tasks: time is real, and the worker runs by itself.
    pub fn with_threads(seed: u64, sync_time: Duration) -> Self {
        Self { sync_time: Some(sync_time), ..Self::new(seed) }
    }

    pub(super) fn machine(&self) -> MutexGuard<'_, Machine> {
        lock(&self.machine)
    }

    pub fn open(&self, options: &Options) -> Result<Queue> {
        self.open_named(options, QUEUE)
    }

    pub fn open_named(&self, options: &Options, name: &str) -> Result<Queue> {
        options.open_on(Arc::new(self.clone()), Path::new(DIR), name)
    }

    /// Inspects the queue, out of the reach of faults.
    pub fn observe<T>(&self, look: impl FnOnce(Snapshot) -> Result<T>) -> Result<T> {
        self.machine().is_observed = true;
        let directory = Directory::new(Arc::new(self.clone()), Path::new(DIR), QUEUE);
        let seen = directory.and_then(Snapshot::take).and_then(look);
        self.machine().is_observed = false;
        seen
    }

    /// Lets time pass, and the worker do what falls due.
    pub fn wait(&self, queue: &Queue, mut time: Duration) {
        loop {
            let pause = queue.engine().work(&mut false).unwrap_or(Duration::MAX);
            let mut machine = self.machine();
            machine.uptime += pause.min(time);
            machine.wall_clock += pause.min(time);
            let Some(rest) = time.checked_sub(pause) else { return };
            time = rest;
        }
    }

    /// The number of I/O calls so far.
    pub fn calls(&self) -> u64 {
        self.machine().calls
    }

    /// Plans a fault for the first call that it can strike, after `calls` more.
    pub fn inject(&self, calls: u64, fault: Fault) {
        let mut machine = self.machine();
        let call = machine.calls + calls;
        machine.planned.push((call, fault));
    }

    /// Leaves only this many bytes free; `None` for no limit.
    pub fn set_free_bytes(&self, free: Option<usize>) {
        let mut machine = self.machine();
        machine.capacity = free.map(|free| machine.medium.used_bytes() + free);
    }

    /// The crash that has struck, if any. Every call fails until the [`restart`](Self::restart).
    pub fn crashed(&self) -> Option<Crash> {
        self.machine().crashed
    }

    /// Ends the owner's life, if there is one, as `crash` does.
    pub fn restart(&self, owner: Option<Queue>, crash: Crash) {
        self.machine().crashed = Some(crash);
        if let Some(queue) = owner {
            queue.engine().abandon();
        }
        let Machine { medium, rng, crashed, .. } = &mut *self.machine();
        if crashed.take() == Some(Crash::PowerCut) {
            medium.cut_power(rng);
        }
    }

    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let Medium { names, inodes, .. } = &self.machine().medium;
        names.iter().map(|(name, &index)| (name.clone(), inodes[index].cached.clone())).collect()
    }

    /// The lengths of the files, added up.
    pub fn bytes(&self) -> u64 {
        self.machine().medium.named_bytes() as u64
    }

    /// Changes a file behind the queue's back, and makes it if need be.
    pub fn corrupt(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let medium = &mut self.machine().medium;
        let index = medium.names.get(name).copied().unwrap_or_else(|| medium.create(name));
        medium.link_durably(name, Some(index));
        medium.inodes[index].corrupt(change);
    }

    /// Removes a file behind the queue's back.
    pub fn remove(&self, name: &str) {
        self.machine().medium.link_durably(name, None);
    }

    /// How many threads have read or synced.
    pub fn waiters(&self) -> usize {
        self.machine().waiters.len()
    }

    /// Whether this thread has read or synced since it last asked.
    pub fn has_waited(&self) -> bool {
        self.machine().waiters.remove(&std::thread::current().id())
    }
}
