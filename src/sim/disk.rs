//! The simulated machine, as a test controls it.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::ThreadId;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fastrand::Rng;

use super::fault::{Crash, Fault};
use super::host::{SteppedHost, ThreadedHost};
use super::lasting::Period;
use super::locks::Locks;
use super::medium::{DirPath, Medium};
use crate::close;
use crate::go::{self, Exported};
use crate::inspect::{self, Snapshot};
use crate::sys::Runtime;
use crate::sys::{Directory, LockMode};
use crate::{Options, Queue, Result};

const DIR: &str = "/simulated";
/// What the disk reports as its size. All that is neither free nor in a file is a neighbour's.
pub const DISK_BYTES: u64 = 1 << 30;
/// Since the epoch.
pub(super) const BOOT_TIME: Duration = Duration::from_secs(1_800_000_000);
pub(super) const QUEUE: &str = "q";

/// A file system, two clocks and a source of randomness, all from a seed.
///
/// Each handle has a directory, in which its methods find queues and files. The queue is `q`
/// unless a method takes a name.
#[derive(Clone)]
pub struct Disk {
    pub(super) machine: Arc<Mutex<Machine>>,
    pub(super) runtime: Arc<Runtime>,
    pub(super) dir: PathBuf,
    /// With this, time is real, the worker is a thread, and every sync takes so long.
    pub(super) sync_time: Option<Duration>,
}

pub(super) struct Machine {
    pub rng: Rng,
    pub medium: Medium,
    pub locks: Locks,
    pub capacity: Option<usize>,
    /// How long a removed file keeps its space.
    pub free_delay: Duration,
    /// The bytes of such files, each with the uptime at which they are free.
    pub being_freed: Vec<(usize, Duration)>,
    pub uptime: Duration,
    pub wall_clock: SystemTime,

    pub calls: u64,
    pub mapped_writes: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
    /// Each strikes the first call that it can, from the one with its number on.
    pub planned: Vec<(u64, Fault)>,
    pub periods: Vec<Period>,
    pub during_fsync: Option<Arc<dyn Fn() + Send + Sync>>,
    /// What to run after so many more files have been opened.
    pub interlude: Option<(u32, Box<dyn FnOnce() + Send>)>,
    /// Calls are neither counted nor struck while a test looks at the files.
    pub is_observed: bool,
    pub crashed: Option<Crash>,
    pub events: Events,
    /// The threads that have read or synced.
    pub waiters: HashSet<ThreadId>,
}

impl Machine {
    pub fn free_bytes(&self) -> u64 {
        let capacity = self.capacity.map_or(DISK_BYTES, |capacity| capacity as u64);
        let kept = self.being_freed.iter().filter(|&&(_, until)| self.uptime < until);
        let used = self.medium.used_bytes() + kept.map(|(bytes, _)| bytes).sum::<usize>();
        capacity.saturating_sub(used as u64)
    }

    pub fn advance(&mut self, time: Duration) {
        self.uptime += time;
        self.wall_clock += time;
    }
}

/// What has happened since a test last asked.
#[derive(Clone, Copy, Default)]
pub(super) struct Events {
    /// A call has failed in a way that the engine may pass on.
    pub has_failed: bool,
    pub has_dropped_segment_pages: bool,
    pub has_read_bad_block: bool,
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
            medium: Medium::new(),
            locks: Locks::default(),
            capacity: None,
            free_delay: Duration::ZERO,
            being_freed: Vec::new(),
            uptime: Duration::ZERO,
            wall_clock: UNIX_EPOCH + BOOT_TIME,
            calls: 0,
            mapped_writes: 0,
            bytes_read: 0,
            bytes_written: 0,
            planned: Vec::new(),
            periods: Vec::new(),
            during_fsync: None,
            interlude: None,
            is_observed: false,
            crashed: None,
            events: Events::default(),
            waiters: HashSet::new(),
        };
        let machine = Arc::new(Mutex::new(machine));
        Self { runtime: SteppedHost::runtime(&machine), machine, dir: DIR.into(), sync_time: None }
    }

    /// For tests with threads or tasks: time is real, and the worker runs by itself.
    pub fn with_threads(seed: u64, sync_time: Duration) -> Self {
        let disk = Self::new(seed);
        Self { sync_time: Some(sync_time), runtime: ThreadedHost::runtime(&disk.machine), ..disk }
    }

    /// A handle to another directory of the same machine. The directory need not exist.
    pub fn at(&self, dir: &str) -> Self {
        Self { dir: Path::new("/").join(dir), ..self.clone() }
    }

    pub(super) fn machine(&self) -> MutexGuard<'_, Machine> {
        crate::sys::scheduler::switch_point();
        self.machine.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn open(&self, options: &Options) -> Result<Queue> {
        self.open_named(options, QUEUE)
    }

    pub fn open_named(&self, options: &Options, name: &str) -> Result<Queue> {
        options.open_on(Arc::new(self.clone()), &self.dir, name)
    }

    /// As [`go::Source::open`].
    pub fn open_go(&self) -> Result<go::Source> {
        go::Source::open_on(Arc::new(self.clone()), &self.dir, QUEUE)
    }

    /// As [`go::export()`], into the directory of `target`.
    pub fn export_go(&self, target: &Self) -> Result<Exported> {
        go::export_on(
            Arc::new(self.clone()),
            &inspect::Options::new(),
            &self.dir,
            QUEUE,
            &target.dir,
            |_, _| (),
        )
    }

    /// Locks the directory as nsqd does, until the result is dropped.
    pub fn lock_directory(&self) -> Result<impl Sized + use<>> {
        self.directory()?.lock(&self.dir, LockMode::ExclusiveDirectory)
    }

    fn directory(&self) -> Result<Directory> {
        Directory::new(Arc::new(self.clone()), &self.dir, QUEUE)
    }

    /// Inspects the queue, out of the reach of faults.
    pub fn observe<T>(&self, look: impl FnOnce(Snapshot) -> Result<T>) -> Result<T> {
        self.observe_with(&inspect::Options::new(), look)
    }

    pub fn observe_with<T>(
        &self,
        options: &inspect::Options,
        look: impl FnOnce(Snapshot) -> Result<T>,
    ) -> Result<T> {
        self.machine().is_observed = true;
        let seen =
            self.directory().and_then(|it| Snapshot::take(&it, options, None)).and_then(look);
        self.machine().is_observed = false;
        seen
    }

    /// Lets time pass, and does the background work that falls due.
    pub fn wait(&self, time: Duration) {
        self.runtime.step();
        self.runtime.sleep(time);
        self.runtime.step();
    }

    /// Lets stepped time pass, and leaves the background work undone.
    pub fn advance(&self, time: Duration) {
        self.machine().advance(time);
    }

    /// The time of the monotonic clock.
    pub fn uptime(&self) -> Duration {
        self.runtime.uptime()
    }

    /// Runs `meanwhile` in every fsync, on the thread that makes it, until the result is dropped.
    /// The fsync does not cover what is written by then.
    pub fn during_fsync<F: Fn() + Send + Sync + 'static>(
        &self,
        meanwhile: F,
    ) -> impl Sized + use<F> {
        struct Uninstall(Disk);
        impl Drop for Uninstall {
            fn drop(&mut self) {
                // It may hold files of this machine, so it is dropped without the machine's lock.
                let _meanwhile = self.0.machine().during_fsync.take();
            }
        }
        self.machine().during_fsync = Some(Arc::new(meanwhile));
        Uninstall(self.clone())
    }

    /// Lets so many files be opened, and runs `interlude` before the next one is.
    pub fn after_opens(&self, opens: u32, interlude: impl FnOnce() + Send + 'static) {
        self.machine().interlude = Some((opens, Box::new(interlude)));
    }

    /// The number of I/O calls so far.
    pub fn calls(&self) -> u64 {
        self.machine().calls
    }

    /// How many bytes those calls have read, and how many they have written.
    pub fn io_bytes(&self) -> (u64, u64) {
        let machine = self.machine();
        (machine.bytes_read, machine.bytes_written)
    }

    /// Whether no background work is scheduled, for any time.
    pub fn is_quiet(&self) -> bool {
        self.runtime.is_quiet()
    }

    /// How many of those calls were writes through a mapping.
    pub fn mapped_writes(&self) -> u64 {
        self.machine().mapped_writes
    }

    /// Plans a fault for the first call that it can strike, after `calls` more.
    pub fn inject(&self, calls: u64, fault: Fault) {
        let mut machine = self.machine();
        let call = machine.calls + calls;
        machine.planned.push((call, fault));
    }

    /// Ends every fault but the bad blocks, and makes room on the disk.
    pub fn heal(&self) {
        let mut machine = self.machine();
        machine.planned.clear();
        machine.periods.clear();
        machine.medium.make_all_mutable();
        machine.capacity = None;
    }

    /// Leaves only this many bytes free; `None` for no limit.
    pub fn set_free_bytes(&self, free: Option<usize>) {
        let mut machine = self.machine();
        machine.capacity = free.map(|free| machine.medium.used_bytes() + free);
    }

    /// From now on, the space of a removed file is free only after `delay`, as on XFS.
    pub fn free_after(&self, delay: Duration) {
        self.machine().free_delay = delay;
    }

    pub fn free_bytes(&self) -> u64 {
        self.machine().free_bytes()
    }

    /// The crash that has struck, if any. Every call fails until the [`restart`](Self::restart).
    pub fn crashed(&self) -> Option<Crash> {
        self.machine().crashed
    }

    /// Ends the owner's life, if there is one, as `crash` does.
    pub fn restart(&self, owner: Option<Queue>, crash: Crash) {
        self.machine().crashed = Some(crash);
        if let Some(queue) = owner {
            close::abandon(queue.engine());
        }
        let Machine { medium, rng, crashed, .. } = &mut *self.machine();
        if crashed.take() == Some(Crash::PowerCut) {
            medium.cut_power(rng);
        }
        medium.complete_all_entries();
    }

    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let (machine, dir) = (self.machine(), DirPath::new(&self.dir));
        machine.medium.files(&dir).map(|(name, file)| (name.clone(), file.cached.clone())).collect()
    }

    /// The length of each file.
    pub(super) fn lens(&self) -> BTreeMap<String, u64> {
        let (machine, dir) = (self.machine(), DirPath::new(&self.dir));
        let files = machine.medium.files(&dir);
        files.map(|(name, file)| (name.clone(), file.cached.len() as u64)).collect()
    }

    /// Whether the file exists, and `test` holds for its content both in the cache and on the disk.
    pub(super) fn is_file_sound(&self, name: &str, test: impl Fn(&[u8]) -> bool) -> bool {
        let (machine, dir) = (self.machine(), DirPath::new(&self.dir));
        let mut files = machine.medium.files(&dir);
        files.any(|(found, file)| found == name && test(&file.cached) && test(&file.durable))
    }

    /// The lengths of the files other than the lock, added up.
    pub fn bytes(&self) -> u64 {
        self.machine().medium.bytes_in(&DirPath::new(&self.dir)) as u64
    }

    /// Changes a file behind the queue's back. Creates the file and its directory if need be.
    pub fn corrupt(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let (medium, dir) = (&mut self.machine().medium, DirPath::new(&self.dir));
        let found = medium.create_dir(&dir, true).names.get(name).copied();
        let index = found.unwrap_or_else(|| medium.create(&dir, name));
        medium.create_dir(&dir, true).link_durably(name, Some(index));
        medium.inodes[index].corrupt(change);
    }

    /// Removes a file behind the queue's back.
    pub fn remove(&self, name: &str) {
        if let Some(folder) = self.machine().medium.folders.get_mut(&DirPath::new(&self.dir)) {
            folder.link_durably(name, None);
        }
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
