//! Tells a bad block from a disk that is only unavailable.
//!
//! On btrfs and ZFS, and with a bad sector, corruption arrives as a read error that never goes
//! away. A block that is given up reads as zeros, so the layers above treat it as any other
//! corruption.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::File;
use super::identity::Ownership;
use crate::error::{Error, Result};
use crate::sys::logger;
use crate::sys::{Mutex, Rank, Runtime};

pub(super) const BLOCK_BYTES: u64 = 4096;
const MAX_RUNS: usize = 1024;
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// What a read does at a block that fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unreadable {
    /// It returns the error.
    Fail,
    /// It logs the block and skips it. This is for readers that change nothing.
    Report,
    /// It returns the error until the block has failed for this long, and then skips it.
    FailFor(Duration),
    /// It waits until the block has failed for this long, and then skips it.
    WaitFor(Duration),
}

/// Consecutive blocks that have failed.
struct BadRange {
    path: PathBuf,
    bytes: Range<u64>,
    /// The uptime of the first failure.
    since: Duration,
}

/// The runs that one queue's reads have met.
pub(super) struct FailedRuns {
    runs: Mutex<Vec<BadRange>>,
    is_empty: AtomicBool,
}

impl Default for FailedRuns {
    fn default() -> Self {
        Self { runs: Mutex::new(Rank::Leaf, Vec::new()), is_empty: AtomicBool::new(true) }
    }
}

#[derive(Clone)]
pub(super) struct BadBlocks {
    pub policy: Unreadable,
    pub runs: Arc<FailedRuns>,
    pub runtime: Arc<Runtime>,
    pub ownership: Option<Arc<Ownership>>,
}

impl BadBlocks {
    /// Decides about the block at `wanted.start`, whose read has failed with `error`. Returns the
    /// offset up to which the bytes are given up; `wanted.start` means that the read is to be
    /// tried again.
    pub fn skip(&self, file: &File, wanted: Range<u64>, error: Error) -> Result<u64> {
        let timeout = match self.policy {
            Unreadable::Fail | Unreadable::WaitFor(Duration::MAX) => return Err(error),
            Unreadable::Report => Duration::ZERO,
            Unreadable::FailFor(timeout) | Unreadable::WaitFor(timeout) => timeout,
        };
        let (run_end, since) = self.run_at(file, wanted.start, &error)?;
        let wait = timeout.saturating_sub(self.runtime.uptime() - since);
        if !wait.is_zero() {
            let Unreadable::WaitFor(_) = self.policy else { return Err(error) };
            self.runtime.sleep(wait.min(RETRY_INTERVAL));
            return Ok(wanted.start);
        }
        // The blocks must fail between two proofs that the disk is there.
        let probe_disk = || match self.ownership.as_deref().map(Ownership::probe_disk) {
            Some(Err(cause)) => {
                logger::debug!("the disk seems to be unavailable, so nothing is skipped: {cause}");
                Err(error.duplicate())
            }
            _ => Ok(()),
        };
        probe_disk()?;
        let end = failing_until(file, wanted.start..wanted.end.min(run_end), |_| BLOCK_BYTES)?;
        probe_disk().map(|()| end)
    }

    /// Where the run that holds `offset` ends, and since when it has failed.
    fn run_at(&self, file: &File, offset: u64, error: &Error) -> Result<(u64, Duration)> {
        let holds = |run: &&BadRange| run.path == file.path() && run.bytes.contains(&offset);
        if let Some(run) = self.runs.runs.lock().iter().find(holds) {
            return Ok((run.bytes.end, run.since));
        }
        // On an unavailable disk every block fails, and slowly. So a long run is only sampled.
        let stride = |done: u64| (done / 16).next_multiple_of(BLOCK_BYTES).max(BLOCK_BYTES);
        let end = failing_until(file, offset..file.len()?, stride)?.max(offset + 1);
        logger::warn!("{error}; the bytes from offset {offset} to {end} are unreadable");
        let since = self.runtime.uptime();
        let mut runs = self.runs.runs.lock();
        if runs.len() == MAX_RUNS {
            runs.remove(0);
        }
        runs.push(BadRange {
            path: file.path().into(),
            bytes: offset - offset % BLOCK_BYTES..end,
            since,
        });
        self.runs.is_empty.store(false, Relaxed);
        Ok((end, since))
    }

    /// Forgets the runs that begin among bytes that have now been read.
    #[inline]
    pub fn succeeded(&self, file: &File, bytes: Range<u64>) {
        if !self.runs.is_empty.load(Relaxed) {
            let blocks = bytes.start - bytes.start % BLOCK_BYTES..bytes.end;
            let has_healed =
                |run: &BadRange| run.path == file.path() && blocks.contains(&run.bytes.start);
            self.runs.runs.lock().retain(|run| !has_healed(run));
        }
    }

    /// Whether a read of one of these bytes has failed.
    pub fn has_failed(&self, file: &File, bytes: &Range<u64>) -> bool {
        let overlaps = |run: &BadRange| run.bytes.start < bytes.end && bytes.start < run.bytes.end;
        self.runs.runs.lock().iter().any(|run| run.path == file.path() && overlaps(run))
    }
}

/// The offset in `range` of the first block that can be read. `stride` is told how far the search
/// has come, and says how far on to look next.
fn failing_until(file: &File, range: Range<u64>, stride: impl Fn(u64) -> u64) -> Result<u64> {
    let mut offset = range.start;
    while offset < range.end {
        match file.read_block(&mut [0], offset) {
            Err(error) if is_media_error(&error) => {}
            read => return read.map(|_| offset),
        }
        offset = offset - offset % BLOCK_BYTES + stride(offset - range.start);
    }
    Ok(range.end)
}

/// Whether the stored data may be what is wrong. A lack of descriptors, memory or permission says
/// nothing about the data.
pub(crate) fn is_media_error(error: &Error) -> bool {
    matches!(error, Error::Io { source, .. } if is_media_code(source))
}

#[cfg(unix)]
fn is_media_code(error: &io::Error) -> bool {
    use rustix::io::Errno;
    #[cfg(target_os = "linux")]
    const CODES: &[Errno] = &[Errno::IO, Errno::BADMSG, Errno::UCLEAN, Errno::NODATA, Errno::ILSEQ];
    #[cfg(target_os = "freebsd")]
    const CODES: &[Errno] = &[Errno::IO, Errno::BADMSG, EINTEGRITY];
    #[cfg(target_os = "freebsd")]
    const EINTEGRITY: Errno = Errno::from_raw_os_error(97);
    #[cfg(not(any(target_os = "linux", target_os = "freebsd")))]
    const CODES: &[Errno] = &[Errno::IO, Errno::BADMSG];
    Errno::from_io_error(error).is_some_and(|code| CODES.contains(&code))
}

#[cfg(windows)]
fn is_media_code(error: &io::Error) -> bool {
    const ERROR_CRC: i32 = 23;
    const ERROR_DATA_CHECKSUM_ERROR: i32 = 323;
    const ERROR_IO_DEVICE: i32 = 1117;
    matches!(error.raw_os_error(), Some(ERROR_CRC | ERROR_DATA_CHECKSUM_ERROR | ERROR_IO_DEVICE))
}
