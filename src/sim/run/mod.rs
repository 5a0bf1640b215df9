//! Plays a scenario to the engine and to the model: the lives of the queue, and what must hold
//! after every step.

mod calls;
mod cap;
mod checks;
mod consumers;
mod damage;
mod dead_letters;
mod gets;
mod lasting;
mod open;
mod quiet;
mod redrive;
mod secrecy;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use self::checks::Request;
use self::damage::DamagedFiles;
use self::dead_letters::{DeadLetterQueue, Route};
use self::lasting::Imposed;
pub use self::lasting::{ClockJump, DirectoryChange, Lasting};
use self::quiet::Work;
use super::delivery::DeliveryState;
use super::disk::Disk;
use super::fault::{Crash, Fault};
use super::layout::{self, Segment};
use super::marks::Source;
use super::model::{Model, Moment, Name, Serial, StoredSettings};
use super::scenario::{Extras, FLOOR_BYTES, SYNC_INTERVAL, Scenario, Setup, Step, len_of, tenths};
use crate::{Consumer, Delivery, Queue, Stats};

const SOURCES: [&str; 2] = ["left", "right"];

/// Longer stories find nothing that shorter ones do not.
const MAX_STEPS: usize = 200;

/// What a run did, and where its I/O calls fell.
#[derive(Debug, Default)]
pub struct Trace {
    /// The calls up to the end of the scenario's own steps.
    pub calls: u64,
    /// Those of each `open`.
    pub opens: Vec<Range<u64>>,
    /// The rest is as of the end of the scenario's own steps.
    pub compactions: u64,
    pub compressed_bytes: u64,
    pub dead_lettered: u64,
}

impl Scenario {
    /// Plays the steps, then puts ten more messages and drains. Panics at a broken promise.
    pub fn run(&self) -> Trace {
        self.run_with(&[])
    }

    /// Like [`run`](Self::run), with further faults at the calls of these numbers.
    pub fn run_with(&self, faults: &[(u64, Fault)]) -> Trace {
        let mut run = Run::play(self, faults);
        let seen = run.disk.observe(|snapshot| Ok(snapshot.compressed_bytes));
        let (compressed_bytes, calls) = (seen.unwrap_or_default(), run.disk.calls());
        let Trace { compactions, dead_lettered, .. } = run.trace;
        run.finish();
        Trace { calls, compactions, compressed_bytes, dead_lettered, ..run.trace }
    }

    /// The disk as a kill after the last step leaves it, with no fault still to come.
    pub(super) fn leavings(&self) -> Disk {
        let mut run = Run::play(self, &[]);
        run.disk.heal();
        run.disk.machine().medium.repair_all_blocks();
        run.restart(Crash::Kill);
        run.disk
    }
}

struct Run {
    disk: Disk,
    setup: Setup,
    model: Model,
    sources: [Source; SOURCES.len()],
    /// `None` if the last `open` failed.
    life: Option<Life>,
    /// That of the ids in the model.
    uid: Option<u128>,
    damaged_files: DamagedFiles,
    imposed: Imposed,
    /// No checkpoint is known to be stored: the queue is new, deleted, or has lost its metadata.
    may_lack_metadata: bool,
    stored_settings: StoredSettings,
    dead_letter_queue: DeadLetterQueue,
    /// The size of the queue's files after the last call.
    bytes: u64,
    /// The room beyond the cap that a backlog from under a larger one may take, for one copy.
    copy_bytes: u64,
    /// What the puts have stored below the floor, since the queue can last have seen it passed.
    bytes_below_floor: u64,
    work: Work,
    trace: Trace,
}

/// From one `open` to its end.
struct Life {
    queue: Queue,
    readers: BTreeMap<Name, Reader>,
    /// The consumer that the steps use.
    current: Name,
    held: Vec<Held>,
    route: Option<Route>,
    is_finished: bool,
    /// The uptime up to which the retries hold up the end of the gets, after `finish`.
    last_due: Duration,
    /// Under a cap, it opened with the room that puts leave for compaction.
    has_reserve: bool,
    /// Whether new messages must be encrypted.
    encrypts: bool,
    last: Stats,
    has_failed: bool,
    /// Housekeeping has failed, and no checkpoint has tried it again with success.
    may_have_leftovers: bool,
    /// The uptime before which a compaction that has failed at a bad block may not be tried again.
    compaction_delayed_until: Duration,
    /// A call has failed or a file has shrunk, so the queue may count bytes that are not there.
    may_overcount_bytes: bool,
}

/// One consumer's part of a life.
struct Reader {
    consumer: Consumer,
    at_open: Stats,
    last: Stats,
    /// `Stats::damaged`, as far as the model has accounted for it.
    damaged: u64,
    /// The earliest and the latest uptime at which its `back_off` ends.
    pause: Range<Duration>,
}

struct Held {
    name: Name,
    serial: Serial,
    delivery: Delivery,
    /// Its consumer has sought or was removed since, so settling it has no effect.
    is_stale: bool,
}

impl Run {
    fn play(scenario: &Scenario, faults: &[(u64, Fault)]) -> Self {
        let disk = Disk::new(scenario.seed.into());
        let mut run = Self {
            dead_letter_queue: DeadLetterQueue::new(&disk),
            disk,
            setup: scenario.setup,
            model: Model::default(),
            sources: Default::default(),
            life: None,
            uid: None,
            damaged_files: DamagedFiles::default(),
            imposed: Imposed::default(),
            may_lack_metadata: true,
            stored_settings: StoredSettings::default(),
            bytes: 0,
            copy_bytes: 0,
            bytes_below_floor: 0,
            work: Work::default(),
            trace: Trace::default(),
        };
        faults.iter().for_each(|&(call, fault)| run.disk.inject(call, fault));
        scenario.steps.iter().take(MAX_STEPS).for_each(|&step| run.step(step));
        run
    }

    /// P8: whatever has happened, the queue works on with no manual step.
    fn finish(&mut self) {
        self.disk.heal();
        self.imposed = Imposed::default();
        self.check_quiet_queue();
        let extras = Extras { retain_acked: Some(0), dead_letters: None, ..self.setup.extras() };
        let setup = Setup { cap: None, max_age: None, extras: Some(extras), ..self.setup };
        self.step(Step::Reopen(Some(setup)));
        let last_end = self.model.states(|_| true).map(|state| state.tries.latest_end()).max();
        let rest = last_end.unwrap_or_default().saturating_sub(self.uptime());
        self.wait(rest);
        self.put_past_bad_blocks();
        self.step(Step::PutBatch { messages: 3, size: 0 });
        (0..7).for_each(|_| self.step(Step::Put { size: 0 }));
        for name in self.model.settings.consumers.clone() {
            assert!(self.model.of(name).depth().start >= 10, "the last ten puts failed");
            self.life().current = name;
            let consumer = self.consumer();
            while let depth @ 1.. = consumer.depth() {
                self.step(Step::Consume(u8::MAX));
                assert!(consumer.depth() < depth, "P7: {depth} messages are stranded");
            }
        }
        self.step(Step::Reopen(None));
        assert!(self.life().readers.values().all(|reader| reader.consumer.depth() == 0));
        let segments = self.segments();
        assert!(segments.len() <= 1, "a drained queue keeps more than its newest segment");
    }

    fn step(&mut self, step: Step) {
        self.end_faults_before(step);
        self.work.count_step();
        match step {
            Step::Inject { calls, fault } => self.disk.inject((calls % 64).into(), fault),
            Step::FillDisk { size } => self.disk.set_free_bytes(size.map(len_of)),
            Step::Neighbour(size) => {
                let free = FLOOR_BYTES as usize - (16 << 10) + 16 * len_of(size);
                self.disk.set_free_bytes(Some(free));
            }
            Step::TurnClockBack(time) => self.set_wall_clock(self.wall_clock() - tenths(time)),
            Step::Crash(crash) => self.restart(crash),
            Step::Damage(damage) => self.damage(damage),
            Step::Lasting(fault) => self.bring(fault),
            Step::Reopen(setup) => {
                self.close();
                self.setup = setup.unwrap_or(self.setup);
                self.open();
            }
            step => {
                self.open();
                if self.life.is_some() {
                    self.call(step);
                    self.disk.crashed().into_iter().for_each(|crash| self.restart(crash));
                }
            }
        }
    }

    fn queue(&self) -> Queue {
        self.life.as_ref().expect("P8: open fails with no fault").queue.clone()
    }

    fn life(&mut self) -> &mut Life {
        self.life.as_mut().unwrap()
    }

    fn reader(&mut self, name: Name) -> &mut Reader {
        self.life().readers.get_mut(&name).unwrap()
    }

    /// The consumer that the steps use.
    fn consumer(&mut self) -> Consumer {
        let current = self.life().current;
        self.reader(current).consumer.clone()
    }

    fn moment(&mut self, name: Name) -> Moment {
        let max_failures = self.route_of(name).map(|route| route.max_failures);
        Moment { uptime: self.uptime(), wall_clock: self.wall_clock(), max_failures }
    }

    fn uptime(&self) -> Duration {
        self.disk.machine().uptime
    }

    fn wall_clock(&self) -> SystemTime {
        self.disk.machine().wall_clock
    }

    fn set_wall_clock(&mut self, time: SystemTime) {
        let jump = time.duration_since(self.wall_clock()).unwrap_or_default();
        self.life.iter_mut().for_each(|life| life.last_due = life.last_due.saturating_sub(jump));
        self.model.set_clock(self.wall_clock(), time);
        self.disk.set_clock(time);
    }

    fn cutoff(&self) -> SystemTime {
        self.setup.max_age().map_or(SystemTime::UNIX_EPOCH, |age| self.wall_clock() - age)
    }

    /// The length of each segment on the disk.
    fn segments(&self) -> BTreeMap<Segment, u64> {
        let lens = self.disk.lens().into_iter();
        lens.filter_map(|(name, len)| Some((layout::segment_named(&name)?, len))).collect()
    }

    fn close(&mut self) {
        if self.life.is_some() {
            let closed = self.queue().close();
            if self.outcome(Request::Other, closed).is_some() {
                self.synced();
                self.model.states(|_| true).for_each(|state| state.tries.acquit());
            }
            self.restart(self.disk.crashed().unwrap_or(Crash::Kill));
        }
    }

    fn restart(&mut self, crash: Crash) {
        // The deliveries are dropped only once the queue is dead, or that would nack them.
        let life = self.life.take();
        self.dead_letter_queue.abandon();
        self.disk.restart(life.as_ref().map(|life| life.queue.clone()), crash);
        self.check_secrecy();
        self.model.crash(crash);
        self.sources.iter_mut().for_each(|source| source.crash(crash));
    }

    fn synced(&mut self) {
        self.model.sync();
        self.sources.iter_mut().for_each(Source::sync);
        self.stored_settings.sync(&self.model.settings);
        self.may_lack_metadata = false;
    }

    /// P5: the timer makes a checkpoint every interval. `outcome` checks that a fault explains each
    /// one that fails.
    fn wait(&mut self, time: Duration) {
        let before = self.queue().stats().checkpoint_errors;
        let (moved_before, had_failed) = (self.moved(), self.life().has_failed);
        self.life().has_failed = false;
        let has_timer = time >= SYNC_INTERVAL;
        self.disk.wait(time);
        let has_returned = self.outcome(Request::Other, Ok(())).is_some();
        if has_returned && has_timer && !self.life().has_failed {
            self.check_dead_letters_have_moved();
        }
        self.life().has_failed |= had_failed;
        let Stats { checkpoint_errors, sync_failed, .. } = self.queue().stats();
        // What the mover has done during the wait may have come after the checkpoint.
        let is_covered = has_timer && self.moved() == moved_before;
        if has_returned && is_covered && checkpoint_errors == before && !sync_failed {
            self.synced();
        }
    }

    fn delete(&mut self) {
        let deleted = self.queue().delete();
        self.model.states(|_| true).for_each(DeliveryState::doubt);
        if self.outcome(Request::Other, deleted).is_some() {
            assert_eq!(self.disk.files().len(), 0, "delete left files");
            self.forget_queue();
        } else {
            self.note_early_removals();
            self.stored_settings.lose_header();
            self.lose_metadata();
        }
        self.restart(self.disk.crashed().unwrap_or(Crash::Kill));
    }

    /// Its files are gone.
    fn forget_queue(&mut self) {
        self.model.refuse(0..self.model.entries.len());
        self.model.ids.clear();
        (self.sources, self.damaged_files, self.stored_settings) = Default::default();
        self.may_lack_metadata = true;
    }
}
