//! What this process uses, according to `/proc`.

use std::fs;

use crate::support::*;

pub fn proc_number(file: &str, key: &str) -> u64 {
    number_after(key, &fs::read_to_string(format!("/proc/self/{file}")).unwrap())
}

pub fn number_after(key: &str, text: &str) -> u64 {
    let value = text.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    value.split_whitespace().next().unwrap().parse().unwrap()
}

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub threads: u64,
    pub descriptors: u64,
    pub memory: u64,
    pub peak_memory: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
}

impl Usage {
    pub fn now() -> Self {
        Self {
            threads: proc_number("status", "Threads:"),
            descriptors: fs::read_dir("/proc/self/fd").unwrap().count() as u64,
            memory: proc_number("status", "RssAnon:") * KIB,
            peak_memory: proc_number("status", "VmHWM:") * KIB,
            bytes_read: proc_number("io", "rchar:"),
            bytes_written: proc_number("io", "wchar:"),
        }
    }

    /// Like [`now`](Self::now), but the peak of memory starts again from the present use.
    #[cfg(feature = "encryption")]
    pub fn with_new_peak() -> Self {
        fs::write("/proc/self/clear_refs", "5").unwrap();
        Self::now()
    }

    /// How much more is in use now.
    pub fn growth(self) -> Self {
        let now = Self::now();
        Self {
            threads: now.threads.saturating_sub(self.threads),
            descriptors: now.descriptors.saturating_sub(self.descriptors),
            memory: now.memory.saturating_sub(self.memory),
            peak_memory: now.peak_memory.saturating_sub(self.peak_memory),
            bytes_read: now.bytes_read - self.bytes_read,
            bytes_written: now.bytes_written - self.bytes_written,
        }
    }

    /// Waits until the growth is `small`.
    #[track_caller]
    pub fn settle(self, patience: Duration, small: impl Fn(Self) -> bool) {
        let start = Instant::now();
        while !small(self.growth()) {
            assert!(start.elapsed() < patience, "after {patience:?}: {:?}", self.growth());
            std::thread::sleep(MOMENT);
        }
    }
}
