//! Plays a scenario to the engine and to the model: the lives of the queue, and what must hold
//! after every step.

mod calls;
mod cap;
mod checks;
mod damage;
mod open;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use self::checks::Request;
use self::damage::DamagedFiles;
use super::delivery::DeliveryState;
use super::disk::Disk;
use super::fault::{Crash, Fault};
use super::layout::{self, Segment};
use super::marks::Source;
use super::model::{Model, Serial};
use super::scenario::{SYNC_INTERVAL, Scenario, Setup, Step, len_of, tenths};
use crate::{Delivery, Queue, Stats};

const SOURCES: [&str; 2] = ["left", "right"];

/// Longer stories find nothing that shorter ones do not.
const MAX_STEPS: usize = 200;

/// Where the I/O calls of a run fell.
#[derive(Debug, Default)]
pub struct Trace {
    /// The calls up to the end of the scenario's own steps.
    pub calls: u64,
    /// Those of each `open`.
    pub opens: Vec<Range<u64>>,
}

impl Scenario {
    /// Plays the steps, then puts ten more messages and drains. Panics at a broken promise.
    pub fn run(&self) -> Trace {
        self.run_with(&[])
    }

    /// Like [`run`](Self::run), with further faults at the calls of these numbers.
    pub fn run_with(&self, faults: &[(u64, Fault)]) -> Trace {
        let mut run = Run::play(self, faults);
        run.trace.calls = run.disk.calls();
        run.finish();
        run.trace
    }

    /// The disk as a kill after the last step leaves it, with no fault still to come.
    pub(super) fn leavings(&self) -> Disk {
        let mut run = Run::play(self, &[]);
        run.disk.heal();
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
    /// No checkpoint is known to be stored: the queue is new, deleted, or has lost its metadata.
    may_lack_metadata: bool,
    trace: Trace,
}

/// From one `open` to its end.
struct Life {
    queue: Queue,
    held: Vec<(Serial, Delivery)>,
    is_finished: bool,
    at_open: Stats,
    last: Stats,
    /// `Stats::damaged`, as far as the model has accounted for it.
    damaged: u64,
    /// A call has failed or a file has shrunk, so the queue may count bytes that are not there.
    may_overcount_bytes: bool,
}

impl Run {
    fn play(scenario: &Scenario, faults: &[(u64, Fault)]) -> Self {
        let mut run = Self {
            disk: Disk::new(scenario.seed.into()),
            setup: scenario.setup,
            model: Model::default(),
            sources: Default::default(),
            life: None,
            uid: None,
            damaged_files: DamagedFiles::default(),
            may_lack_metadata: true,
            trace: Trace::default(),
        };
        faults.iter().for_each(|&(call, fault)| run.disk.inject(call, fault));
        scenario.steps.iter().take(MAX_STEPS).for_each(|&step| run.step(step));
        run
    }

    /// P8: whatever has happened, the queue works on with no manual step.
    fn finish(&mut self) {
        self.disk.heal();
        self.step(Step::Reopen(Some(Setup { cap: None, max_age: None, ..self.setup })));
        self.step(Step::PutBatch { messages: 3, size: 0 });
        (0..7).for_each(|_| self.step(Step::Put { size: 0 }));
        assert!(self.model.depth().start >= 10, "the last ten puts failed");
        while self.queue().depth() > 0 {
            let depth = self.queue().depth();
            self.step(Step::Consume(u8::MAX));
            assert!(self.queue().depth() < depth, "P7: {depth} messages are stranded");
        }
        self.step(Step::Reopen(None));
        assert_eq!(self.queue().depth(), 0);
        let segments = self.segments();
        assert!(segments.len() <= 1, "a drained queue keeps more than its newest segment");
    }

    fn step(&mut self, step: Step) {
        match step {
            Step::Inject { calls, fault } => self.disk.inject((calls % 64).into(), fault),
            Step::FillDisk { size } => self.disk.set_free_bytes(size.map(len_of)),
            Step::TurnClockBack(time) => self.disk.machine().wall_clock -= tenths(time),
            Step::Crash(crash) => self.restart(crash),
            Step::Damage(damage) => self.damage(damage),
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

    fn uptime(&self) -> Duration {
        self.disk.machine().uptime
    }

    fn wall_clock(&self) -> SystemTime {
        self.disk.machine().wall_clock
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
            }
            self.restart(self.disk.crashed().unwrap_or(Crash::Kill));
        }
    }

    fn restart(&mut self, crash: Crash) {
        self.disk.restart(self.life.take().map(|life| life.queue), crash);
        self.model.crash(crash);
        self.sources.iter_mut().for_each(|source| source.crash(crash));
    }

    fn synced(&mut self) {
        self.model.sync();
        self.sources.iter_mut().for_each(Source::sync);
        self.may_lack_metadata = false;
    }

    /// P5: the timer makes a checkpoint every interval. `outcome` checks that a fault explains each
    /// one that fails.
    fn wait(&mut self, time: Duration) {
        let before = self.queue().stats().checkpoint_errors;
        self.disk.wait(time);
        let has_returned = self.outcome(Request::Other, Ok(())).is_some();
        let Stats { checkpoint_errors, sync_failed, .. } = self.queue().stats();
        if has_returned && time >= SYNC_INTERVAL && checkpoint_errors == before && !sync_failed {
            self.synced();
        }
    }

    fn delete(&mut self) {
        let deleted = self.queue().delete();
        self.model.states(|_| true).for_each(DeliveryState::doubt);
        if self.outcome(Request::Other, deleted).is_some() {
            assert_eq!(self.disk.files().len(), 0, "delete left files");
            self.model.refuse(0..self.model.entries.len());
            self.model.ids.clear();
            (self.sources, self.damaged_files) = Default::default();
            self.may_lack_metadata = true;
        } else {
            self.note_early_removals();
            self.lose_metadata();
        }
        self.restart(self.disk.crashed().unwrap_or(Crash::Kill));
    }
}
