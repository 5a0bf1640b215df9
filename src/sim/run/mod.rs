//! Plays a scenario to the engine and to the model: the lives of the queue, and what must hold
//! after every step.

mod calls;
mod damage;

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use super::disk::Disk;
use super::fault::{Crash, Fault};
use super::marks::Source;
use super::model::{Entry, Model, Serial};
use super::scenario::{SYNC_INTERVAL, Scenario, Setup, Step, len_of, tenths};
use crate::{Delivery, Error, Queue, Result, Stats};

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
        run.heal();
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
    /// The queue may count messages as damaged, and count them in its depth until then.
    is_damaged: bool,
    /// By their first messages.
    damaged_puts: BTreeSet<Serial>,
    trace: Trace,
}

/// From one `open` to its end.
struct Life {
    queue: Queue,
    held: Vec<(Serial, Delivery)>,
    is_finished: bool,
    at_open: Stats,
    last: Stats,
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
            is_damaged: false,
            damaged_puts: BTreeSet::new(),
            trace: Trace::default(),
        };
        faults.iter().for_each(|&(call, fault)| run.disk.inject(call, fault));
        scenario.steps.iter().take(MAX_STEPS).for_each(|&step| run.step(step));
        run
    }

    /// P8: whatever has happened, the queue works on with no manual step.
    fn finish(&mut self) {
        self.heal();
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
        let segments = self.disk.files().into_keys().filter(|name| name.ends_with(".dat"));
        assert!(segments.count() <= 1, "a drained queue keeps more than its newest segment");
    }

    fn heal(&mut self) {
        self.disk.machine().planned.clear();
        self.disk.set_free_bytes(None);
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

    /// Opens the queue if it is not open, and again after each crash in the middle of that.
    fn open(&mut self) {
        while self.life.is_none() {
            let is_over_cap = self.setup.cap().is_some_and(|cap| self.disk.bytes() + 8192 > cap);
            if !self.disk.observe(|files| Ok(files.uid.is_some())).unwrap_or(false) {
                self.model.ids.clear();
            }
            let first_call = self.disk.calls();
            let opened = self.disk.open(&self.setup.options());
            self.trace.opens.push(first_call..self.disk.calls());
            let has_failed = self.take_events();
            if self.setup.drops && is_over_cap {
                // How many it dropped is known only if it returned.
                let dropped = opened.as_ref().map_or(u64::MAX, |queue| queue.stats().dropped);
                self.model.doubt_oldest(dropped as usize);
            }
            match (opened, self.disk.crashed()) {
                (opened, Some(crash)) => {
                    self.disk.restart(opened.ok(), crash);
                    self.restart(crash);
                }
                (Ok(queue), None) => self.begin_life(queue),
                // A full disk is no excuse, unless it fails a sync.
                (Err(Error::Io { operation, source, .. }), None) if has_failed => {
                    let is_full = source.kind() == ErrorKind::StorageFull;
                    return assert!(!is_full || operation == "sync", "P8: cannot {operation}");
                }
                (Err(error), None) => panic!("P8: {error}"),
            }
        }
    }

    fn begin_life(&mut self, queue: Queue) {
        let is_same = self.uid.replace(queue.uid()) == Some(queue.uid());
        assert!(is_same || self.model.ids.is_empty(), "P6: the uid has changed");
        let (messages, findings) = self
            .disk
            .observe(|snapshot| {
                Ok((snapshot.messages().collect::<Result<Vec<_>>>()?, snapshot.verify(|_, _| ())?))
            })
            .unwrap();
        let is_sound = findings.iter().all(|finding| !finding.kind.is_damage());
        assert!(is_sound || self.is_damaged, "a crash passes for damage: {findings:?}");
        let identify = |m: &crate::Message| self.model.identify(m.id(), m.enqueued_at(), m);
        let present: BTreeSet<_> = messages.iter().map(identify).collect();
        let lost = self.model.settle(&present);
        for (source, name) in self.sources.iter_mut().zip(SOURCES) {
            source.settle(queue.source_mark(name).unwrap_or(0), &present, &lost);
        }

        let at_open = queue.stats();
        self.life = Some(Life {
            queue,
            held: Vec::new(),
            is_finished: false,
            last: at_open.clone(),
            at_open,
        });
        self.check();
    }

    fn close(&mut self) {
        if self.life.is_some() {
            let closed = self.queue().close();
            if self.outcome(closed).is_some() {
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
    }

    /// Tells the model what the disk and the clock have done. `true` if a call has failed.
    fn take_events(&mut self) -> bool {
        let events = std::mem::take(&mut self.disk.machine().events);
        let peak_bytes = events.peak_bytes;
        assert!(peak_bytes <= self.setup.cap().unwrap_or(u64::MAX), "grew to {peak_bytes} bytes");
        if events.has_dropped_segment_pages {
            self.is_damaged = true;
            self.model.drop_pages();
            self.sources.iter_mut().for_each(Source::drop_pages);
        }
        // Segments then go before their checkpoint, and after a crash they look missing.
        if events.has_refused_metadata {
            self.is_damaged = true;
            self.sources.iter_mut().for_each(Source::damage);
        }
        self.model.expire(self.cutoff());
        events.has_failed
    }

    /// Checks that an error has a reason. `None` for an error, or if the process died in the call.
    fn outcome<T>(&mut self, result: Result<T>) -> Option<T> {
        let (has_failed, has_cap) = (self.take_events(), self.setup.cap.is_some());
        let life = self.life.as_mut().unwrap();
        let (stats, last) = (life.queue.stats(), &life.last);
        let removed = stats.dropped + stats.cleared - last.dropped - last.cleared;
        if self.is_damaged {
            // The count may include messages that the model has written off.
            self.model.doubt_oldest(removed as usize);
        } else {
            self.model.remove_oldest(removed as usize);
        }
        let is_excused = match &result {
            Ok(_) => true,
            Err(Error::SyncFailed { .. }) => stats.sync_failed && (has_failed || last.sync_failed),
            // A backlog from before the cap may leave the metadata no room to grow.
            Err(error @ Error::Io { .. }) => has_failed || (has_cap && error.is_no_space()),
            Err(Error::Full) => has_cap && !self.setup.drops && stats.depth > 0,
            Err(Error::MessageSize { .. }) => has_cap,
            Err(Error::Closed) => life.is_finished,
            Err(_) => false,
        };
        assert!(is_excused, "an error with no reason: {:?}", result.err());
        life.last = stats;
        result.ok().filter(|_| self.disk.crashed().is_none())
    }

    /// What holds between any two calls.
    fn check(&self) {
        let Some(Life { queue, at_open, .. }) = &self.life else { return };
        let (stats, depth) = (queue.stats(), self.model.depth());
        assert!(stats.depth >= depth.start, "P7: {stats:?} for a depth of {depth:?}");
        assert!(stats.depth <= depth.end || self.is_damaged, "P7: {stats:?} for {depth:?}");
        assert!(stats.damaged == 0 || self.is_damaged, "a crash passes for damage");
        assert!(stats.dropped == 0 || self.setup.drops, "P3: messages were dropped");
        let out = |s: &Stats| s.acks + s.dropped + s.expired + s.damaged + s.cleared + s.depth;
        assert_eq!(out(at_open) + stats.puts, out(&stats), "P3: {at_open:?} became {stats:?}");
        assert!(stats.disk_bytes >= self.disk.bytes(), "bytes are not counted");
        assert_eq!(stats.oldest.is_some(), stats.depth > 0);
        if depth.start == stats.depth {
            assert!(stats.oldest <= self.model.oldest(), "the lag is too short");
        }
    }

    /// P5: the timer makes a checkpoint every interval.
    fn wait(&mut self, time: Duration) {
        let before = self.queue().stats().checkpoint_errors;
        self.disk.wait(&self.queue(), time);
        let has_returned = self.outcome(Ok(())).is_some();
        let Stats { checkpoint_errors, sync_failed, .. } = self.queue().stats();
        if has_returned && time >= SYNC_INTERVAL && checkpoint_errors == before && !sync_failed {
            self.synced();
        }
    }

    fn delete(&mut self) {
        let deleted = self.queue().delete();
        self.model.entries.iter_mut().for_each(Entry::doubt);
        if self.outcome(deleted).is_some() {
            assert_eq!(self.disk.files().len(), 0, "delete left files");
            self.model.entries.iter_mut().for_each(Entry::leave);
            self.model.sync();
            self.sources = Default::default();
        } else {
            self.lose_metadata();
        }
        self.restart(self.disk.crashed().unwrap_or(Crash::Kill));
    }
}
