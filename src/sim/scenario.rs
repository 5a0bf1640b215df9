//! A story that a queue lives through. Any value is a valid one, so a fuzzer can make them up.

use std::time::Duration;

use arbitrary::Arbitrary;

use super::fault::{Crash, Fault};
use crate::{Durability, Options, WhenFull};

pub(super) const SYNC_INTERVAL: Duration = Duration::from_secs(1);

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
}

/// What a put does at the cap.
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

    pub(super) fn max_age(&self) -> Option<Duration> {
        self.max_age.map(|age| tenths(age) + Duration::from_millis(1))
    }

    pub fn options(&self) -> Options {
        let mut options = Options::new()
            .durability(if self.is_synced { Durability::Synced } else { Durability::Flushed })
            .segment_bytes(1024 << (self.segment_scale % 4 * 2))
            .sync_interval(SYNC_INTERVAL)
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
/// files or sources is taken modulo their number.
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
    RetryAfter {
        held: u8,
        tenths: u8,
    },
    Sync,
    Clear,
    Finish,
    /// Tenths of a second pass, and the worker runs.
    Wait(u8),
    /// The wall clock steps back by tenths of a second.
    TurnClockBack(u8),
    /// Closes the queue and opens it again, perhaps with other options.
    Reopen(Option<Setup>),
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
    Damage(Damage),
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
