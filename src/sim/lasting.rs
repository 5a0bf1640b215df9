//! Faults that persist: conditions of the whole machine, bad blocks, protected files, directories
//! that move, and a wall clock that is set.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use arbitrary::Arbitrary;

use super::disk::{BOOT_TIME, Disk, Machine};
use super::fault::Call;
use super::medium::{DirPath, Inode};

pub const BLOCK_BYTES: usize = 4096;
/// The cache reads this much at a time, unless it is advised otherwise.
const LARGE_PAGE_BYTES: usize = 16 * BLOCK_BYTES;

/// A state of the machine in which every call of some kind fails.
#[derive(Arbitrary, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// Every call fails with the same EIO as a bad block.
    Unavailable,
    /// Reads and fsyncs fail with that EIO, while the kernel's caches still take the other calls.
    NoDevice,
    /// EMFILE for every call that needs a new descriptor.
    NoDescriptors,
    /// EACCES for every call that takes a path.
    NoPermission,
    /// EINVAL from the fsync of a directory, on a file system that has no need of one.
    NoDirectorySync,
    /// ENOSYS from `fadvise`, on a file system that keeps no stale pages.
    NoCacheAdvice,
    /// EAGAIN for every new thread.
    NoThreads,
}

impl Condition {
    /// Those that make calls of the queue fail while they last.
    pub const OUTAGES: [Self; 4] =
        [Self::Unavailable, Self::NoDevice, Self::NoDescriptors, Self::NoPermission];

    fn strikes(self, call: Call) -> bool {
        match self {
            Self::Unavailable => !matches!(call, Call::MappedWrite | Call::Spawn),
            Self::NoDevice => matches!(call, Call::Read | Call::Sync),
            Self::NoDescriptors => matches!(call, Call::Open | Call::Create),
            Self::NoPermission => {
                matches!(call, Call::Open | Call::Create | Call::Link | Call::Stat)
            }
            Self::NoDirectorySync => call == Call::SyncDirectory,
            Self::NoCacheAdvice => call == Call::Advise,
            Self::NoThreads => call == Call::Spawn,
        }
    }

    fn error(self) -> io::Error {
        match self {
            Self::Unavailable | Self::NoDevice => media_error(),
            Self::NoDescriptors => io::Error::from_raw_os_error(if cfg!(windows) { 4 } else { 24 }),
            Self::NoPermission => ErrorKind::PermissionDenied.into(),
            Self::NoDirectorySync => ErrorKind::InvalidInput.into(),
            Self::NoCacheAdvice => ErrorKind::Unsupported.into(),
            Self::NoThreads => ErrorKind::WouldBlock.into(),
        }
    }
}

/// EIO, or ERROR_IO_DEVICE on Windows.
pub(super) fn media_error() -> io::Error {
    io::Error::from_raw_os_error(if cfg!(windows) { 1117 } else { 5 })
}

/// A condition, and when it holds.
pub(super) struct Period {
    condition: Condition,
    /// It begins once so many calls have been counted.
    from_call: u64,
    length: Duration,
    /// The uptime at which it began.
    start: Option<Duration>,
}

impl Machine {
    /// Fails if a condition strikes this kind of call now.
    pub(super) fn check_conditions(&mut self, call: Call) -> io::Result<()> {
        let (calls, now) = (self.calls, self.uptime);
        let mut begun = self.periods.iter_mut().filter(|period| period.from_call <= calls);
        let striking = begun.find_map(|Period { condition, length, start, .. }| {
            let holds = now - *start.get_or_insert(now) < *length;
            (holds && condition.strikes(call)).then_some(*condition)
        });
        let Some(condition) = striking.filter(|_| !self.is_observed) else { return Ok(()) };
        self.events.has_failed |= Condition::OUTAGES.contains(&condition) || call == Call::Spawn;
        Err(condition.error())
    }

    pub(super) fn is_imposed(&self, condition: Condition) -> bool {
        self.periods.iter().any(|period| period.condition == condition)
    }

    /// Refuses to change a bad block. A failed read is no such event: the queue has to skip it.
    pub(super) fn fail_at_bad_block<T>(&mut self) -> io::Result<T> {
        self.events.has_failed = true;
        Err(media_error())
    }
}

/// Why a block cannot be read.
#[derive(Arbitrary, Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadBlock {
    /// As on btrfs and ZFS. Overwriting all of it repairs it. Changing a part of it fails, because
    /// the rest would have to be read.
    Checksum,
    /// Writes to it succeed, and never repair it.
    Dead,
}

/// The unreadable blocks of one file, by their numbers.
#[derive(Default)]
pub(super) struct BadBlocks(BTreeMap<usize, BadBlock>);

impl BadBlocks {
    fn among(&self, bytes: Range<usize>) -> impl Iterator<Item = (Range<usize>, BadBlock)> {
        let blocks =
            self.0.iter().map(|(nth, &kind)| (nth * BLOCK_BYTES..(nth + 1) * BLOCK_BYTES, kind));
        blocks.filter(move |(block, _)| block.start.max(bytes.start) < block.end.min(bytes.end))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many of these bytes come before the first page of the cache that has a bad block.
    pub fn readable_len(&self, bytes: Range<usize>, reads_singly: bool) -> usize {
        let page = if reads_singly { BLOCK_BYTES } else { LARGE_PAGE_BYTES };
        let page_of = |offset| offset - offset % page;
        let first = self.among(page_of(bytes.start)..bytes.end.next_multiple_of(page)).next();
        first.map_or(bytes.len(), |(block, _)| page_of(block.start).saturating_sub(bytes.start))
    }

    /// How many of these bytes come before the first block that refuses the write.
    pub fn writable_len(&self, bytes: Range<usize>) -> usize {
        let refusing = self.among(bytes.clone()).find(|(block, kind)| {
            *kind == BadBlock::Checksum && (block.start < bytes.start || bytes.end < block.end)
        });
        refusing.map_or(bytes.len(), |(block, _)| block.start.saturating_sub(bytes.start))
    }

    pub fn overwrite(&mut self, bytes: Range<usize>) {
        let whole = bytes.start.div_ceil(BLOCK_BYTES)..bytes.end / BLOCK_BYTES;
        self.0.retain(|nth, kind| *kind == BadBlock::Dead || !whole.contains(nth));
    }

    /// A truncation zeroes the rest of the block in which the file then ends.
    pub fn can_truncate(&self, len: usize) -> bool {
        let rest = len..len.next_multiple_of(BLOCK_BYTES);
        self.writable_len(rest.clone()) == rest.len()
    }

    pub fn truncate(&mut self, len: usize) {
        self.0.retain(|nth, _| nth * BLOCK_BYTES < len);
    }
}

impl Disk {
    /// Makes a condition hold until it is [lifted](Self::lift).
    pub fn impose(&self, condition: Condition) {
        self.impose_after(0, condition, Duration::MAX);
    }

    /// Makes a condition hold for `length` of stepped time, after `calls` more calls.
    pub fn impose_after(&self, calls: u64, condition: Condition, length: Duration) {
        let mut machine = self.machine();
        let (from_call, start) = (machine.calls + calls, (calls == 0).then_some(machine.uptime));
        machine.periods.push(Period { condition, from_call, length, start });
    }

    pub fn lift(&self, condition: Condition) {
        self.machine().periods.retain(|period| period.condition != condition);
    }

    /// Makes the `nth` block of a file unreadable, for inspection too.
    pub fn break_block(&self, name: &str, nth: usize, kind: BadBlock) {
        self.change_inode(name, |inode| {
            assert!(nth * BLOCK_BYTES < inode.cached.len(), "{name} has no block {nth}");
            inode.bad_blocks.0.insert(nth, kind);
        });
    }

    /// Makes all blocks of a file readable again, with the bytes that they had.
    pub fn repair_blocks(&self, name: &str) {
        self.change_inode(name, |inode| inode.bad_blocks.0.clear());
    }

    /// As `chattr +i`: the file cannot be removed, renamed, replaced or opened for writing.
    pub fn set_immutable(&self, name: &str, is_immutable: bool) {
        self.change_inode(name, |inode| inode.is_immutable = is_immutable);
    }

    pub(super) fn has_file(&self, test: impl Fn(&str, &Inode) -> bool) -> bool {
        self.machine().medium.files(&DirPath::new(&self.dir)).any(|(name, file)| test(name, file))
    }

    fn change_inode(&self, name: &str, change: impl FnOnce(&mut Inode)) {
        let medium = &mut self.machine().medium;
        let found = medium.folders[&DirPath::new(&self.dir)].find(name);
        change(&mut medium.inodes[found.unwrap_or_else(|| panic!("there is no {name}")).1]);
    }

    /// Deletes the directory and its files. Those that are open can still be used.
    pub fn delete_directory(&self) {
        self.machine().medium.folders.remove(&DirPath::new(&self.dir));
    }

    /// Moves the directory and its files to the path of `target`. One that is there is deleted.
    pub fn move_directory(&self, target: &Self) {
        let (medium, to) = (&mut self.machine().medium, DirPath::new(&target.dir));
        let folder = medium.folders.remove(&DirPath::new(&self.dir)).expect("a directory to move");
        *medium.create_dir(&to, true) = folder;
        // The move needs no sync.
        medium.create_dir(&to, true);
    }

    /// The time of the stepped wall clock.
    pub fn clock(&self) -> SystemTime {
        self.machine().wall_clock
    }

    /// What it would show if it had never been set.
    pub fn true_time(&self) -> SystemTime {
        UNIX_EPOCH + BOOT_TIME + self.machine().uptime
    }

    /// Sets the stepped wall clock. The monotonic clock goes on as it was.
    pub fn set_clock(&self, time: SystemTime) {
        self.machine().wall_clock = time;
    }
}
