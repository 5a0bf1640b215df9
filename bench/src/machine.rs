//! What the benchmark asks of Linux.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::fs::{Advice, fadvise, major, minor, stat, syncfs};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

/// Lends out a fresh directory, and leaves nothing of it for the next run to pay for.
pub fn with_scratch<T>(parent: &Path, run: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    let scratch = tempfile::Builder::new().prefix("diskq-bench-").tempdir_in(parent)?;
    let result = run(scratch.path())?;
    scratch.close()?;
    settle(parent)?;
    Ok(result)
}

/// Writes out the dirty pages and the journal of the file system that holds `dir`.
pub fn settle(dir: &Path) -> Result<()> {
    let sync = || anyhow::Ok(syncfs(File::open(dir)?)?);
    sync().with_context(|| format!("cannot sync {}", dir.display()))
}

/// Touches and frees `bytes` of memory. A virtual machine hands idle memory back to its host, and
/// then pays for its first use, which would fall on whoever runs first.
pub fn warm_memory(bytes: u64) {
    std::hint::black_box(vec![1_u8; bytes as usize]);
}

/// Drops the files of `dir` from the page cache. It needs no privilege.
pub fn evict(dir: &Path) -> Result<()> {
    // Dirty pages would stay.
    settle(dir)?;
    for entry in fs::read_dir(dir)? {
        fadvise(File::open(entry?.path())?, 0, None, Advice::DontNeed)?;
    }
    Ok(())
}

pub fn resident_bytes() -> Result<f64> {
    Ok(number("/proc/self/status", "VmRSS")? * 1024.0)
}

pub fn peak_resident_bytes() -> Result<f64> {
    Ok(number("/proc/self/status", "VmHWM")? * 1024.0)
}

/// What this process's read calls have returned, from the cache or from the disk.
pub fn read_bytes() -> Result<f64> {
    number("/proc/self/io", "rchar")
}

/// What this process has passed to write calls.
pub fn written_bytes() -> Result<f64> {
    number("/proc/self/io", "wchar")
}

pub fn thread_write_calls() -> Result<f64> {
    number("/proc/thread-self/io", "syscw")
}

/// The closest count there is of the bytes that reach the device under a directory.
pub enum WriteCounter {
    /// The statistics of a block device.
    Device(PathBuf),
    /// On tmpfs, overlayfs and btrfs, a file's device number names no block device.
    Process,
}

impl WriteCounter {
    pub fn of(dir: &Path) -> Result<Self> {
        let device = stat(dir).with_context(|| format!("cannot stat {}", dir.display()))?.st_dev;
        let path =
            PathBuf::from(format!("/sys/dev/block/{}:{}/stat", major(device), minor(device)));
        Ok(if path.exists() { Self::Device(path) } else { Self::Process })
    }

    pub fn bytes(&self) -> Result<f64> {
        let Self::Device(path) = self else { return number("/proc/self/io", "write_bytes") };
        let text = read(&path.to_string_lossy())?;
        // The seventh field counts sectors of 512 bytes, whatever the device's own size is.
        let sectors = text.split_whitespace().nth(6);
        let sectors = sectors.with_context(|| format!("{} is too short", path.display()))?;
        Ok(sectors.parse::<f64>()? * 512.0)
    }
}

/// The processor time of all of this process's threads.
pub fn cpu_time() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}

pub fn thread_count() -> Result<f64> {
    number("/proc/self/status", "Threads")
}

/// Raises this process's soft limit on open files to the hard one.
pub fn allow_many_files() -> Result<()> {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let raised = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    raised.context("cannot raise the limit on open files")
}

pub fn describe(dir: &Path) -> Result<String> {
    // Not every architecture names its model there.
    let cpu = field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into());
    let cores = std::thread::available_parallelism()?;
    let memory = number("/proc/meminfo", "MemTotal")? / f64::from(1 << 20);
    let kernel = read("/proc/sys/kernel/osrelease")?;
    let (kernel, disk) = (kernel.trim(), file_system(&dir.canonicalize()?)?);
    Ok(format!("{cpu}, {cores} cores, {memory:.0} GiB of memory, Linux {kernel}, {disk}"))
}

fn file_system(dir: &Path) -> Result<String> {
    let mounts = read("/proc/self/mounts")?;
    let above = mounts.lines().filter_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
        [device, point, kind, ..] if dir.starts_with(point) => Some((point.len(), kind, device)),
        _ => None,
    });
    let (_, kind, device) = above.max_by_key(|mount| mount.0).context("no mount holds the data")?;
    Ok(format!("{kind} on {device}"))
}

fn read(path: &str) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {path}"))
}

fn field(path: &str, name: &str) -> Result<String> {
    let text = read(path)?;
    let found = text.lines().filter_map(|line| line.split_once(':')).find(|f| f.0.trim() == name);
    Ok(found.with_context(|| format!("{path} has no {name}"))?.1.trim().into())
}

fn number(path: &str, name: &str) -> Result<f64> {
    Ok(field(path, name)?.trim_end_matches(" kB").parse()?)
}
