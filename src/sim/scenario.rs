//! A story that a queue lives through. Any value is a valid one, so a fuzzer can make them up.

use std::sync::LazyLock;
use std::time::Duration;

use arbitrary::Arbitrary;

use super::fault::{Crash, Fault};
use super::model::{NAMES, Name};
use super::run::Lasting;
use crate::{Durability, Options, WhenFull, inspect};

pub(super) const SYNC_INTERVAL: Duration = Duration::from_secs(1);

pub(super) const FLOOR_BYTES: u64 = 1 << 20;

#[derive(Arbitrary, Clone, Debug)]
pub struct Scenario {
    /// Decides what each power cut and each short call leaves.
    pub seed: u16,
    pub setup: Setup,
    pub steps: Vec<Step>,
}

/// The options, in ranges where a few steps reach their limits.
#[derive(Arbitrary, Clone, Copy, Debug, Default)]
pub struct Setup {
    pub is_synced: bool,
    /// Segments have 1 KiB, times 4 to the power of this, modulo 4.
    pub segment_scale: u8,
    pub sync_every: Option<u8>,
    pub max_in_flight: Option<u8>,
    /// Above the smallest cap, in units of 64 bytes.
    pub cap: Option<u8>,
    pub at_cap: AtCap,
    /// In tenths of a second.
    pub max_age: Option<u8>,
    /// They are set apart so that half of all setups have their defaults.
    pub extras: Option<Extras>,
}

/// The options of the optional features. Those whose Cargo feature is off are ignored.
#[derive(Arbitrary, Clone, Copy, Debug, Default)]
pub struct Extras {
    /// Modulo 7 and plus one, its bits pick among `a`, `b` and `default`.
    pub consumers: Option<u8>,
    /// In tenths of a second. Below 32 it turns the option off.
    pub retain_acked: Option<u8>,
    pub max_scheduled: Option<u8>,
    pub dead_letters: Option<DeadLetters>,
    pub compaction: bool,
    pub compression: bool,
    /// Whether the payloads that are put would shrink.
    pub is_compressible: bool,
    /// Picks the key for new puts. The other keys are always given as earlier ones.
    pub key: Option<u8>,
    pub keep_encryption: Option<bool>,
    pub mapped_appends: bool,
    /// In tenths of a second. A second owner waits this long, and then fails.
    pub lock_wait: u8,
    /// Keeps 1 MiB free on the disk.
    pub has_floor: bool,
}

/// A second queue, in another directory of the same disk, for one consumer's dead letters.
#[derive(Arbitrary, Clone, Copy, Debug, Default)]
pub struct DeadLetters {
    pub consumer: u8,
    /// Modulo 4, and plus one.
    pub max_failures: u8,
    /// With the smallest cap that queue fills up, and can never take a large message.
    pub is_capped: bool,
    pub stores_records: bool,
}

/// The keys that a story can use.
pub(super) const KEYS: [[u8; 32]; 3] = [[1; 32], [2; 32], [3; 32]];

impl DeadLetters {
    pub(super) fn max_failures(&self) -> u32 {
        1 + u32::from(self.max_failures % 4)
    }

    pub(super) fn options(&self, is_encrypted: bool) -> Options {
        let extras = Extras { key: is_encrypted.then_some(0), ..Extras::default() };
        let (cap, extras) = (self.is_capped.then_some(0), Some(extras));
        // Segments this small are never padded with zeros, so the queue only grows.
        Setup { cap, segment_scale: 0, extras, ..Setup::default() }.options()
    }
}

/// Options for a queue and for a snapshot that have every key. Adding a key is slow, so it is done
/// only once.
static WITH_KEYS: LazyLock<(Options, inspect::Options)> = LazyLock::new(|| {
    let options = (Options::new(), inspect::Options::new());
    #[cfg(feature = "encryption")]
    let options = KEYS.into_iter().fold(options, |(of_queue, of_snapshot), key| {
        (of_queue.decryption_key(key), of_snapshot.decryption_key(key))
    });
    options
});

pub(super) fn inspect_options() -> inspect::Options {
    WITH_KEYS.1.clone()
}

/// What a put does at the cap or the floor.
#[derive(Arbitrary, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AtCap {
    /// The queue's default. A put that might have to wait is left out of the run.
    #[default]
    Block,
    Reject,
    DropOldest,
}

impl Setup {
    pub(super) fn sync_every(&self) -> Option<usize> {
        self.sync_every.map(|messages| 1 + usize::from(messages % 8))
    }

    pub(super) fn max_in_flight(&self) -> usize {
        self.max_in_flight.map_or(usize::MAX, |messages| 1 + usize::from(messages % 32))
    }

    pub(super) fn cap(&self) -> Option<u64> {
        self.cap.map(|units| (16 << 10) + 64 * u64::from(units))
    }

    pub(super) fn floor(&self) -> u64 {
        if self.extras().has_floor { FLOOR_BYTES } else { 0 }
    }

    pub(super) fn max_age(&self) -> Option<Duration> {
        self.max_age.map(|age| tenths(age) + Duration::from_millis(1))
    }

    pub(super) fn segment_bytes(&self) -> u64 {
        1024 << (self.segment_scale % 4 * 2)
    }

    pub(super) fn extras(&self) -> Extras {
        self.extras.unwrap_or(Extras { compaction: true, ..Extras::default() })
    }

    pub(super) fn consumers(&self) -> Option<Vec<Name>> {
        let bits = 1 + self.extras().consumers? % 7;
        Some((0..NAMES.len()).filter(|name| bits >> name & 1 == 1).collect())
    }

    pub(super) fn retain_acked(&self) -> Option<Duration> {
        self.extras().retain_acked.map(|time| if time < 32 { Duration::ZERO } else { tenths(time) })
    }

    pub(super) fn max_scheduled(&self) -> usize {
        self.extras().max_scheduled.map_or(1 << 17, |messages| usize::from(messages % 8))
    }

    pub(super) fn compacts(&self) -> bool {
        self.extras().compaction || (self.extras().compression && cfg!(feature = "compression"))
    }

    pub(super) fn key(&self) -> Option<[u8; 32]> {
        let key = self.extras().key.filter(|_| cfg!(feature = "encryption"))?;
        Some(KEYS[usize::from(key) % KEYS.len()])
    }

    pub(super) fn keep_encryption(&self) -> Option<bool> {
        self.extras().keep_encryption
    }

    fn extra_options(&self) -> Options {
        let mut options = WITH_KEYS.0.clone().max_scheduled(self.max_scheduled());
        options = options.compaction(self.extras().compaction).min_free_bytes(self.floor());
        options = options.lock_wait(tenths(self.extras().lock_wait % 4));
        if let Some(names) = self.consumers() {
            options = options.consumers(names.into_iter().map(|name| NAMES[name]));
        }
        #[cfg(feature = "compression")]
        if self.extras().compression {
            options = options.compression(crate::Compression::Zstd);
        }
        #[cfg(feature = "encryption")]
        {
            options = self.key().into_iter().fold(options, Options::encryption_key);
            options = self.keep_encryption().into_iter().fold(options, Options::keep_encryption);
        }
        #[cfg(feature = "mmap")]
        {
            options = options.mapped_appends(self.extras().mapped_appends);
        }
        self.retain_acked().into_iter().fold(options, Options::retain_acked)
    }

    pub fn options(&self) -> Options {
        let mut options = self
            .extra_options()
            .durability(if self.is_synced { Durability::Synced } else { Durability::Flushed })
            .segment_bytes(self.segment_bytes())
            .sync_interval(SYNC_INTERVAL)
            .skip_unreadable_after(Duration::ZERO)
            .max_in_flight(self.max_in_flight());
        match self.at_cap {
            AtCap::Block => {}
            AtCap::Reject => options = options.when_full(WhenFull::Reject),
            AtCap::DropOldest => options = options.when_full(WhenFull::DropOldest),
        }
        if let Some(messages) = self.sync_every() {
            options = options.sync_every(messages as u64);
        }
        if let Some(cap) = self.cap() {
            options = options.max_disk_bytes(cap);
        }
        self.max_age().into_iter().fold(options, Options::max_age)
    }
}

/// A `size` is a length, on a scale that grows as its square. A `u8` that picks among messages,
/// files, sources or consumers is taken modulo their number.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Step {
    Put {
        size: u8,
    },
    /// Puts a message of 4 to 68 KiB. From a size of 170 on, it is over 32 KiB.
    PutLarge {
        size: u8,
    },
    PutBatch {
        messages: u8,
        size: u8,
    },
    /// With a mark that is new, or else with the source's last one.
    PutFrom {
        source: u8,
        is_replay: bool,
        messages: u8,
        size: u8,
    },
    ForgetSource(u8),
    /// Calls `get` if the model knows that it will not wait, and `try_get` otherwise.
    Get,
    TryGet,
    GetBatch {
        messages: u8,
        size: u8,
    },
    Peek,
    /// Gets and acks so many.
    Consume(u8),
    Ack(u8),
    Nack(u8),
    Drop(u8),
    Release(u8),
    RetryAfter {
        held: u8,
        tenths: u8,
    },
    RetryAt {
        held: u8,
        tenths: u8,
    },
    BackOff {
        held: u8,
        tenths: u8,
    },
    Reject(u8),
    RetryNow,
    /// A batch that is written first and synced afterwards, as in a pipeline.
    PutPipelined {
        messages: u8,
        size: u8,
    },
    /// Moves the current consumer's messages whose numbers, modulo 8, pick a set bit.
    Redrive(u8),
    /// Picks the consumer for the gets, seeks and removals that follow.
    Switch(u8),
    Seek(Target),
    ResetTo(Target),
    /// Removes a message from the consumer's backlog.
    Remove(u8),
    RemoveConsumer(u8),
    Sync,
    Clear,
    Finish,
    /// Tenths of a second pass, and the worker runs.
    Wait(u8),
    /// The wall clock steps back by tenths of a second.
    TurnClockBack(u8),
    /// Closes the queue and opens it again, perhaps with other options.
    Reopen(Option<Setup>),
    /// Tries to open the queue while it is open, and then a queue that does not exist.
    OpenInVain,
    Delete,
    Crash(Crash),
    /// Plans a fault for a later I/O call.
    Inject {
        calls: u8,
        fault: Fault,
    },
    /// Leaves so much free on the disk; `None` makes room again.
    FillDisk {
        size: Option<u8>,
    },
    /// A neighbour takes or frees space, and leaves from 16 KiB below the floor to 48 KiB above it.
    Neighbour(u8),
    Damage(Damage),
    Lasting(Lasting),
}

/// Where a seek goes.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Target {
    Oldest,
    End,
    /// A message's id, or with `is_past` the next higher number.
    Id {
        message: u8,
        is_past: bool,
    },
    /// A message's time, or with `is_past` a millisecond later.
    Time {
        message: u8,
        is_past: bool,
    },
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Damage {
    /// Flips a bit in a message's frame.
    Frame { message: u8, bit: u16 },
    /// Flips a bit in a segment's header.
    Header { segment: u8, bit: u16 },
    /// Kills the owner, and removes the metadata or fills it with this byte.
    Metadata(Option<u8>),
    /// Removes a segment.
    Missing { segment: u8, owner: Owner },
    /// Truncates a segment to so many 256ths of its length.
    Truncated { segment: u8, kept: u8, owner: Owner },
}

/// What has become of the queue's owner when a segment is removed or truncated.
#[derive(Arbitrary, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// It is killed all the same if the segment is the newest, which it may be writing to.
    Running,
    Killed,
    Closed,
}

pub(super) fn tenths(tenths: u8) -> Duration {
    Duration::from_millis(100) * tenths.into()
}

/// Up to 4 KiB, and mostly far less.
pub(super) fn len_of(size: u8) -> usize {
    usize::from(size).pow(2) / 16
}

pub(super) fn large_len_of(size: u8) -> usize {
    4097 + usize::from(size).pow(2)
}
