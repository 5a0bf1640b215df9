//! Races: the engine on many threads, under a seeded scheduler, held against a concurrent model.
//!
//! | File | Job |
//! |---|---|
//! | `threads`, `strategy` | Run one thread at a time, on a virtual clock. |
//! | `life` | Opens the queue, starts its users, looks for lost wake-ups, and ends it. |
//! | `user` | Makes random calls, and tells the model when each begins and ends. |
//! | `task` | Polls an async call, and may cancel it, or keep it and poll it no more. |
//! | `channel` | Gets messages through a buffered channel, and drops it. |
//! | `logger` | Puts from inside the engine's log calls. |
//! | `quiet` | Checks that a queue which is left alone does all that is due, and then rests. |
//! | `model` | Says what a call may return, given the calls that it overlapped. |

mod channel;
mod life;
mod logger;
mod model;
mod quiet;
mod strategy;
#[cfg(feature = "async")]
mod task;
mod threads;
mod user;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

use fastrand::Rng;

use self::life::World;
use self::model::Model;
use self::threads::Threads;
use super::Disk;
use crate::sys::Runtime;
use crate::{Durability, Options, WhenFull};

/// The first one is never removed, and is the one with dead letters.
const CONSUMERS: [&str; 3] = ["default", "archive", "search"];
const SYNC_INTERVAL: Duration = Duration::from_millis(100);
#[cfg(feature = "encryption")]
const KEY: [u8; 32] = [7; 32];

/// A queue's options, and what its users do.
#[derive(Clone, Debug)]
pub struct Race {
    pub durability: Durability,
    pub segment_bytes: u64,
    pub cap: Option<u64>,
    pub when_full: WhenFull,
    pub max_in_flight: Option<usize>,
    pub max_age: Option<Duration>,
    pub retain_acked: Duration,
    pub compacts: bool,
    #[cfg(feature = "compression")]
    pub compression: crate::Compression,
    #[cfg(feature = "encryption")]
    pub encrypts: bool,
    /// From 1 to 3.
    pub consumers: usize,
    /// With this, the first consumer has a dead-letter queue.
    pub max_failures: Option<u32>,

    /// How many puts each putter makes between an open and the next.
    pub puts: u32,
    pub max_message_bytes: u32,
    /// Without retries, getters ack everything, so that the queue is often drained.
    pub has_retries: bool,
    /// A putter or a getter calls `sync` after about one call in so many.
    pub calls_per_sync: u32,
    /// Whether about half of the calls are async, and some of those are cancelled.
    #[cfg(feature = "async")]
    pub has_tasks: bool,
    /// Whether about half of the getters read from buffered channels.
    pub has_channels: bool,
    /// Whether the logger puts into the queue.
    pub logger_puts: bool,
    /// Up to so many I/O calls fail between an open and the next.
    pub io_errors: u32,
    /// What two more threads choose from, beside the putters and the getters.
    pub operations: &'static [Operation],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Stats,
    Sync,
    Inspect,
    Clear,
    Seek,
    Remove,
    RemoveConsumer,
}

/// Something that a test may want its runs to have reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Delivery,
    Crash,
    /// A put waited for room while the other threads were idle.
    BlockedPut,
    RefusedPut,
    CancelledCall,
    /// A future was polled once and kept, while its thread made other calls.
    KeptFuture,
    /// A buffered channel was dropped with messages inside.
    DroppedChannel,
    LoggedPut,
    /// A call has returned an I/O error.
    FailedCall,
    FailedSync,
    Dropped,
    Expired,
    Rewound,
    Compaction,
    CompressedSegment,
    DeadLetter,
    RemovedConsumer,
    /// The next segment existed before a put needed it.
    SpareSegment,
    /// The smallest metadata file was too short for the records.
    GrownMetadata,
    /// Unread messages had to wait for an ack.
    Stalled,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// A hash of every thread switch, and of every call and its result.
    pub fingerprint: u64,
    pub events: BTreeMap<Event, u64>,
}

impl Default for Race {
    fn default() -> Self {
        Self {
            durability: Durability::Flushed,
            segment_bytes: 1 << 10,
            cap: None,
            when_full: WhenFull::Block,
            max_in_flight: None,
            max_age: None,
            retain_acked: Duration::ZERO,
            compacts: true,
            #[cfg(feature = "compression")]
            compression: crate::Compression::None,
            #[cfg(feature = "encryption")]
            encrypts: false,
            consumers: 1,
            max_failures: None,
            puts: 8,
            max_message_bytes: 200,
            has_retries: true,
            calls_per_sync: 10,
            #[cfg(feature = "async")]
            has_tasks: false,
            has_channels: false,
            logger_puts: false,
            io_errors: 0,
            operations: &[Operation::Stats, Operation::Sync, Operation::Inspect],
        }
    }
}

impl Race {
    /// The same seed gives the same run. An error holds the last calls, and the broken promise.
    pub fn run(&self, seed: u64) -> Result<Outcome, String> {
        let may_fill_buffer = self.has_channels && self.max_in_flight.is_some();
        assert!(
            !may_fill_buffer,
            "the scheduler cannot see a thread that waits for a full channel"
        );
        logger::install();
        let mut rng = Rng::with_seed(seed);
        let mut disk = Disk::new(rng.u64(..));
        let (machine, boot_time) = (disk.machine.clone(), disk.machine().wall_clock);
        let threads = Threads::new(rng.u64(..), move |time| {
            let mut machine = machine.lock().unwrap_or_else(PoisonError::into_inner);
            machine.uptime += time;
            machine.wall_clock += time;
        });
        disk.runtime = Runtime::new(threads.clone());
        let model = Mutex::new(Model::new(self, &threads, boot_time));
        let world = Arc::new(World { race: self.clone(), disk, threads: threads.clone(), model });

        let (sender, events) = mpsc::channel();
        let fingerprint = threads.run(move || sender.send(life::run_all(&world, rng)).unwrap())?;
        Ok(Outcome { fingerprint, events: events.recv().unwrap() })
    }

    fn dead_letter_options(&self) -> Options {
        let options = Options::new().durability(self.durability);
        #[cfg(feature = "encryption")]
        if self.encrypts {
            return options.encryption_key(KEY);
        }
        options
    }

    /// These leave out the consumers, so that a removed one is not added again.
    fn options(&self) -> Options {
        let mut options = self
            .dead_letter_options()
            .segment_bytes(self.segment_bytes)
            .sync_interval(SYNC_INTERVAL)
            .when_full(self.when_full)
            .retain_acked(self.retain_acked)
            .compaction(self.compacts);
        #[cfg(feature = "compression")]
        {
            options = options.compression(self.compression);
        }
        options = self.cap.into_iter().fold(options, Options::max_disk_bytes);
        options = self.max_age.into_iter().fold(options, Options::max_age);
        self.max_in_flight.into_iter().fold(options, Options::max_in_flight)
    }
}
