//! The lives of a queue: each runs from an open to a close or a crash. The main thread starts the
//! users, and then runs only when all of them are blocked.

use std::collections::BTreeMap;
use std::iter;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use fastrand::Rng;

use super::model::{Model, Reopened};
use super::threads::{ThreadId, Threads};
use super::user::User;
use super::{CONSUMERS, Event, Operation, Race, SYNC_INTERVAL};
use crate::close;
use crate::format::names::FileName;
use crate::inspect::{self, Snapshot};
use crate::log::Account;
use crate::sim::{Crash, Disk, Fault};
use crate::sys::Directory;
use crate::{Consumer, Message, Options, Queue, Result};

pub(super) const SOURCE: &str = "source";
const QUEUE_DIR: &str = "/queue";
const DEAD_LETTER_DIR: &str = "/dead";
const NAME: &str = "q";

/// The engine waits for less than this on purpose, as the leader of a group commit does.
const SHORT_WAIT: Duration = Duration::from_millis(2);
/// The same, while it may have to pass over a task that does not respond.
const LONGER_WAIT: Duration = Duration::from_millis(12);

/// What outlasts a crash.
pub(super) struct World {
    pub race: Race,
    pub disk: Disk,
    pub threads: Arc<Threads>,
    pub model: Mutex<Model>,
}

pub(super) struct Life {
    pub world: Arc<World>,
    pub queue: Queue,
    pub consumers: BTreeMap<usize, Consumer>,
    pub dead_letters: Option<Queue>,
    /// The first consumer has been told of that queue.
    pub has_route: AtomicBool,
    crash: Crash,
    /// Each getter ends once it holds nothing, unless it is waiting.
    is_stopping: AtomicBool,
    is_over: AtomicBool,
    /// The crash strikes once so many calls have promised that something is durable.
    promises_until_crash: AtomicI32,
    pub neglected_futures: AtomicU32,
}

/// How a life with races ends.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    /// By a crash or a close, perhaps in the midst of other calls.
    Abrupt,
    /// The calls stop, and the queue is left alone before the crash.
    Quiet,
}

/// Runs a few lives with races, and then one that drains the queue.
pub(super) fn run_all(world: &Arc<World>, mut rng: Rng) -> BTreeMap<Event, u64> {
    let first_options = world.race.options().consumers(&CONSUMERS[..world.race.consumers]);
    let mut main = User { life: Life::open(world, &first_options, &mut rng), rng: rng.fork() };
    for ending in iter::repeat_n(Ending::Abrupt, rng.u8(1..3).into()).chain([Ending::Quiet]) {
        main.race(ending);
        main.life.end();
        main.life = Life::open(world, &world.race.options(), &mut rng);
    }
    for (&index, consumer) in &main.life.clone().consumers {
        main.drain(index, consumer);
    }
    main.life.check_quiet(&[]);
    main.close();
    main.life.end();
    world.model().events.clone()
}

impl World {
    /// No thread switch may happen while this is held.
    pub fn model(&self) -> MutexGuard<'_, Model> {
        self.model.lock().unwrap()
    }

    /// Unlike [`Disk::observe`], this leaves the other threads within the reach of a crash.
    fn snapshot(&self, dir: &str, consumer: usize) -> Result<Snapshot> {
        let directory = Directory::new(Arc::new(self.disk.clone()), Path::new(dir), NAME)?;
        let options = inspect::Options::new().consumer(CONSUMERS[consumer]);
        #[cfg(feature = "encryption")]
        let options = options.decryption_key(super::KEY);
        Snapshot::take(&directory, &options, None)
    }

    /// Returns a consumer's depth and messages, as `inspect` finds them.
    pub fn inspect(&self, consumer: usize) -> Result<(u64, Vec<Message>)> {
        let snapshot = self.snapshot(QUEUE_DIR, consumer)?;
        let messages = snapshot.messages().collect::<Result<_>>()?;
        let mut findings = snapshot.verify(|_, _| ())?;
        findings.retain(|finding| finding.kind.is_damage());
        let is_sound = findings.is_empty() || self.disk.crashed().is_some();
        assert!(is_sound, "P3: verify reports damage on a sound disk: {findings:?}");
        self.model().count(Event::CompressedSegment, u64::from(snapshot.compressed_bytes > 0));
        Ok((snapshot.depth, messages))
    }

    /// Most payloads are long runs of one byte, which neither a cipher nor the format produces.
    #[cfg(feature = "encryption")]
    fn check_secrecy(&self) {
        for dir in [QUEUE_DIR, DEAD_LETTER_DIR] {
            for (name, bytes) in self.disk.at(dir).files() {
                let is_text = |run: &[u8]| run.len() >= 32 && !matches!(run[0], 0 | u8::MAX);
                assert!(!bytes.chunk_by(u8::eq).any(is_text), "P4: {name} holds plaintext");
            }
        }
    }
}

impl Life {
    /// Opens the queue, and checks what has survived.
    fn open(world: &Arc<World>, options: &Options, rng: &mut Rng) -> Arc<Self> {
        let open = |dir, options| {
            let opened = world.disk.at(dir).open_named(options, NAME);
            opened.unwrap_or_else(|error| panic!("P8: open fails with: {error}"))
        };
        let defaults = world.race.dead_letter_options();
        let dead_letters = world.race.max_failures.map(|_| open(DEAD_LETTER_DIR, &defaults));
        let queue = open(QUEUE_DIR, options);
        world.threads.wait_for_idle();

        let consumer = |index: usize| Some((index, queue.consumer(CONSUMERS[index]).ok()?));
        let consumers = BTreeMap::from_iter((0..world.race.consumers).filter_map(consumer));
        let backlog = |index| {
            let stats = consumers.get(&index)?.stats();
            let (depth, messages) = world.inspect(index).unwrap();
            assert_eq!(stats.depth, depth, "P7: inspect and the queue disagree on the depth");
            Some((stats, messages))
        };
        let list = |_| world.snapshot(DEAD_LETTER_DIR, 0)?.messages().collect::<Result<_>>();
        let found = Reopened {
            backlogs: (0..world.race.consumers).map(backlog).collect(),
            dead_letters: dead_letters.as_ref().map_or(Ok(Vec::new()), list).unwrap(),
            mark: queue.source_mark(SOURCE),
        };
        world.model().reopen(found);
        Arc::new(Self {
            world: world.clone(),
            queue,
            consumers,
            dead_letters,
            crash: if rng.u8(..3) == 0 { Crash::Kill } else { Crash::PowerCut },
            has_route: AtomicBool::new(false),
            is_stopping: AtomicBool::new(false),
            is_over: AtomicBool::new(false),
            promises_until_crash: AtomicI32::new(-1),
            neglected_futures: AtomicU32::new(0),
        })
    }

    /// `None` once the process has crashed.
    pub fn model(&self) -> Option<MutexGuard<'_, Model>> {
        let machine = self.world.disk.machine();
        if machine.crashed.is_some() || self.is_over.load(SeqCst) {
            return None;
        }
        let mut model = self.world.model();
        model.note_faults(&machine.events);
        Some(model)
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }

    /// A false promise shows only if the crash comes before the next checkpoint mends it.
    pub fn note_promise(&self) {
        if self.promises_until_crash.fetch_sub(1, SeqCst) == 0 {
            self.world.disk.inject(0, Fault::Crash(self.crash));
        }
    }

    /// Ends the process, whether or not the queue is closed, and restarts the machine.
    fn end(&self) {
        let World { disk, threads, race, .. } = &*self.world;
        threads.set_slow(false);
        threads.logger.stop_putting();
        disk.inject(0, Fault::Crash(self.crash));
        self.is_over.store(true, SeqCst);
        self.dead_letters.iter().chain([&self.queue]).for_each(|it| close::abandon(it.engine()));
        threads.wait_for_idle();
        while threads.count() > 1 {
            threads.wait_for_timeout();
            threads.wait_for_idle();
        }
        disk.heal();
        #[cfg(feature = "encryption")]
        if race.encrypts {
            self.world.check_secrecy();
        }
        disk.restart(None, self.crash);

        // The disk keeps one peak for all its directories.
        let events = std::mem::take(&mut disk.machine().events);
        let (peak, cap) = (events.peak_bytes, race.cap.filter(|_| self.dead_letters.is_none()));
        assert!(cap.is_none_or(|cap| peak <= cap), "P9: the files took {peak} bytes, over the cap");
        let stats = self.consumers[&0].stats();
        let mut model = self.world.model();
        model.count(Event::Dropped, stats.dropped);
        model.count(Event::Expired, stats.expired);
        model.count(Event::Rewound, stats.rewound);
        model.count(Event::Compaction, stats.compactions);
        model.count(Event::DeadLetter, stats.dead_lettered);
        model.note_faults(&events);
        model.crash(self.crash);
    }

    /// Wakes every waiting put and get for no reason. If one of them then returns, it has missed a
    /// wake-up, which a timeout or a later call would have hidden.
    pub fn probe(&self) -> Option<()> {
        let engine = self.queue.engine();
        self.model()?.session.is_probing = true;
        // Acks that only make a compaction worthwhile are acted on at the next checkpoint.
        let is_checkpointed =
            self.model()?.session.last_call + SYNC_INTERVAL <= self.world.threads.now();
        if is_checkpointed || !self.world.race.compacts {
            engine.log.upkeep.wake();
        }
        engine.consumers().iter().for_each(|consumer| consumer.getters.wake_all());
        self.world.threads.wait_for_idle();
        self.model()?.session.is_probing = false;
        Some(())
    }

    fn count_idle_events(&self) -> Option<()> {
        let engine = self.queue.engine();
        let next = FileName::Segment(engine.log.written().segment.next());
        let has_spare = engine.log.directory.stat(next).is_ok_and(|stat| stat.is_some());
        let table = engine.log.table();
        let has_grown = table.cap.bytes_of(Account::Metadata) > table.cap.min_metadata_len();
        drop(table);
        let is_stalled = engine.each_backlog(|backlog| backlog.is_stalled()).any(|it| it);
        let mut model = self.model()?;
        model.count(Event::GrownMetadata, has_grown.into());
        model.count(Event::Stalled, is_stalled.into());
        model.count(Event::SpareSegment, has_spare.into());
        model.count(Event::BlockedPut, engine.log.lacks_room().into());
        Some(())
    }
}

/// The main thread's part.
impl User {
    fn race(&mut self, ending: Ending) -> Option<()> {
        let life = self.life.clone();
        let World { race, disk, threads, .. } = &*life.world;
        if let Some((target, max_failures)) = life.dead_letters.as_ref().zip(race.max_failures) {
            threads
                .without_switches(|| life.consumers[&0].dead_letters(target, max_failures))
                .unwrap();
            life.has_route.store(true, SeqCst);
        }
        if race.logger_puts {
            threads
                .logger
                .start_putting(Self { life: life.clone(), rng: self.rng.fork() }, race.puts);
        }
        let calls = u64::from(race.puts) * 40;
        for _ in 0..self.rng.u32(..=race.io_errors) {
            disk.inject(self.rng.u64(..calls), self.choose(&Fault::ERRORS));
        }
        match self.rng.u8(..4) {
            _ if ending == Ending::Quiet => {}
            0 => disk.inject(self.rng.u64(..calls), Fault::Crash(life.crash)),
            1 => life.promises_until_crash.store(self.rng.i32(0..race.puts as i32), SeqCst),
            _ => {}
        }
        let is_punctual = self.rng.bool();
        threads.set_slow(!is_punctual);

        let (mut workers, mut getters) = (Vec::new(), Vec::new());
        for _ in 0..self.rng.u8(2..4) {
            workers.push(self.start("putter", Self::run_putter));
        }
        for _ in 0..2 {
            let may_end_queue = ending == Ending::Abrupt;
            workers.push(self.start("operator", move |user| user.run_operator(may_end_queue)));
        }
        for (&index, consumer) in &life.consumers {
            for _ in 0..self.rng.u8(1..if index == 0 { 4 } else { 2 }) {
                let consumer = consumer.clone();
                let getter = if race.has_channels && self.rng.bool() {
                    self.start("receiver", move |user| user.run_receiver(index, &consumer))
                } else {
                    self.start("getter", move |user| user.run_getter(index, &consumer))
                };
                getters.push((index, getter));
            }
        }

        self.watch(&workers, is_punctual)?;
        if ending == Ending::Quiet {
            life.is_stopping.store(true, SeqCst);
            threads.logger.stop_putting();
            threads.set_slow(false);
            disk.heal();
            life.check_quiet(&getters);
            return Some(());
        }
        let getters = Vec::from_iter(getters.iter().map(|&(_, getter)| getter));
        if self.one_in(3) {
            self.finish()?;
            self.watch(&getters, is_punctual)?;
        }
        if self.rng.bool() {
            self.close()?;
            self.watch(&getters, is_punctual)?;
        }
        life.consumers.iter().try_for_each(|(&index, consumer)| self.stats(index, consumer))
    }

    fn start(
        &mut self,
        name: &str,
        work: impl FnOnce(&mut Self) -> Option<()> + Send + 'static,
    ) -> ThreadId {
        let mut user = Self { life: self.life.clone(), rng: self.rng.fork() };
        self.life.world.threads.spawn(name, move || _ = work(&mut user))
    }

    /// Lets time pass until these threads have ended. If none of them stalls, then whenever all
    /// are idle, everything that was due has to be done.
    fn watch(&mut self, users: &[ThreadId], is_punctual: bool) -> Option<()> {
        let life = self.life.clone();
        let World { race, threads, .. } = &*life.world;
        loop {
            threads.wait_for_idle();
            let may_poll = life.neglected_futures.load(SeqCst) > 0;
            let wait = if may_poll { LONGER_WAIT } else { SHORT_WAIT };
            if is_punctual && threads.time_to_next_timeout() > wait {
                life.model()?.note_idle();
                match self.rng.u8(..8) {
                    0 if race.operations.contains(&Operation::Inspect) => self.inspect(0)?,
                    1 => life.count_idle_events()?,
                    2..5 => life.probe()?,
                    _ => {}
                }
            }
            drop(life.model()?);
            threads.wait_for_idle();
            if !users.iter().any(|&user| threads.is_alive(user)) {
                return Some(());
            }
            threads.wait_for_timeout();
        }
    }
}
