//! A temporary directory for the queue `q`, and what can be seen of it from outside.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use log::Level;
use tempfile::TempDir;

use super::*;

pub struct Spool {
    dir: TempDir,
    options: Options,
}

impl Spool {
    pub fn new(options: Options) -> Self {
        Self::within(&std::env::temp_dir(), options)
    }

    /// For long loops: in memory where the system allows it, so that a sync costs nothing.
    pub fn fast(options: Options) -> Self {
        match tempfile::tempfile_in("/dev/shm") {
            Ok(_) => Self::within(Path::new("/dev/shm"), options),
            Err(_) => Self::new(options),
        }
    }

    fn within(parent: &Path, options: Options) -> Self {
        log_capture::start();
        // On Windows this gives the spelling that the queue's errors and log lines use.
        let parent = std::path::absolute(parent).unwrap();
        Self { dir: TempDir::new_in(parent).unwrap(), options }
    }

    pub fn try_open(&self) -> diskq::Result<Queue> {
        self.options.open(self.path(), "q")
    }

    #[track_caller]
    pub fn open(&self) -> Queue {
        self.try_open().unwrap()
    }

    #[track_caller]
    pub fn open_with(&self, options: Options) -> Queue {
        options.open(self.path(), "q").unwrap()
    }

    /// Closes `queue`, and opens it again.
    #[track_caller]
    pub fn reopen(&self, queue: Queue) -> Queue {
        queue.close().unwrap();
        self.open()
    }

    /// A copy of the directory at one instant: what killing its owner now would leave.
    pub fn killed(&self) -> Self {
        let copy = Self::within(self.path().parent().unwrap(), self.options.clone());
        // The worker may be changing files, so read until two readings agree.
        let mut files = self.contents();
        wait_until("the files hold still", || {
            std::mem::replace(&mut files, self.contents()) == files
        });
        for (path, bytes) in files {
            fs::write(copy.path().join(path.file_name().unwrap()), bytes).unwrap();
        }
        copy
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    pub fn metadata(&self) -> PathBuf {
        self.path().join("q.diskq.meta")
    }

    pub fn lock(&self) -> PathBuf {
        self.path().join("q.diskq.lock")
    }

    pub fn segment(&self, number: u64) -> PathBuf {
        self.path().join(format!("q.diskq.{number:06}.dat"))
    }

    /// Everything in the directory, sorted.
    pub fn files(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path()).unwrap();
        let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        paths
    }

    pub fn files_ending(&self, extension: &str) -> Vec<PathBuf> {
        let matches = |path: &PathBuf| path.extension().is_some_and(|found| found == extension);
        self.files().into_iter().filter(matches).collect()
    }

    pub fn segments(&self) -> Vec<PathBuf> {
        self.files_ending("dat")
    }

    pub fn contents(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let read = |path: PathBuf| fs::read(&path).ok().map(|bytes| (path, bytes));
        self.files().into_iter().filter_map(read).collect()
    }

    /// The lengths of the files, added up. The newest is measured first, so that a running queue's
    /// bytes are not counted both before they are freed and after their room is used again.
    pub fn bytes(&self) -> u64 {
        self.files().iter().rev().map(|path| len(path)).sum()
    }

    /// The warnings and errors that were logged since the last look.
    pub fn warnings(&self) -> Vec<String> {
        self.log(Level::Warn)
    }

    pub fn log(&self, level: Level) -> Vec<String> {
        log_capture::take(self.path(), level)
    }

    #[track_caller]
    pub fn only_warning(&self) -> String {
        let [warning] = self.warnings().try_into().expect("exactly one warning");
        warning
    }

    /// Asserts that there is no `.bad` file and no new warning.
    #[track_caller]
    pub fn assert_quiet(&self) {
        assert_eq!((self.warnings(), self.files_ending("bad")), (vec![], vec![]));
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        let lines = self.log(Level::Info);
        if std::thread::panicking() {
            lines.iter().take(20).for_each(|line| eprintln!("log: {line}"));
        }
    }
}

/// A new queue on the real disk.
pub fn fresh(options: Options) -> (Spool, Queue) {
    filled(options, 0)
}

/// A new queue on the real disk, which holds the messages `0..count`.
pub fn filled(options: Options, count: u64) -> (Spool, Queue) {
    let spool = Spool::new(options);
    let queue = spool.open();
    put(&queue, 0..count);
    (spool, queue)
}

/// Zero for a file that is gone.
pub fn len(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |metadata| metadata.len())
}

/// A segment that may be active, without the zeros that a [mapped run](is_mapped_run) preallocates.
pub fn written_bytes(path: &Path) -> Vec<u8> {
    let mut bytes = fs::read(path).unwrap();
    while is_mapped_run() && bytes.pop_if(|last| *last == 0).is_some() {}
    bytes
}

pub fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// Adds up the counts in log lines such as "12 unacked messages dropped".
pub fn logged_total(lines: &[String], verb: &str) -> u64 {
    let phrase = format!(" unacked messages {verb}");
    let heads = lines.iter().filter_map(|line| Some(line.split_once(&phrase)?.0));
    heads.map(|head| head.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}
