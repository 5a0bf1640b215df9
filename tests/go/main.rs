//! Moving in from go-diskqueue, and back.

mod damage;
mod export;
#[path = "../flushed/mod.rs"]
mod flushed;
mod import;
mod rerun;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io, panic};

use diskq::go::{Imported, Reason, Source};
use diskq::{Error, Options, Queue, Result};
use tempfile::TempDir;

type Messages = Vec<Vec<u8>>;

/// A directory for a Go queue named `q`, and one for ours.
struct Site {
    go: TempDir,
    ours: TempDir,
}

impl Site {
    fn new() -> Self {
        Self { go: TempDir::new().unwrap(), ours: TempDir::new().unwrap() }
    }

    /// With these data files, numbered from 0, and no metadata.
    fn with_files(files: &[&[u8]]) -> Self {
        let site = Self::new();
        (0..).zip(files).for_each(|(number, bytes)| site.write(number, bytes));
        site
    }

    /// With a copy of a directory that the real go-diskqueue wrote.
    fn with_sample(sample: &str) -> Self {
        let site = Self::new();
        for (name, bytes) in contents(&samples().join(sample)) {
            fs::write(site.go.path().join(name), bytes).unwrap();
        }
        site
    }

    fn path(&self, suffix: &str) -> PathBuf {
        self.go.path().join(format!("q.diskqueue.{suffix}"))
    }

    fn data(&self, number: u64) -> PathBuf {
        self.path(&format!("{number:06}.dat"))
    }

    fn write(&self, number: u64, bytes: &[u8]) {
        fs::write(self.data(number), bytes).unwrap();
    }

    fn set_metadata(&self, text: impl AsRef<[u8]>) {
        fs::write(self.path("meta.dat"), text).unwrap();
    }

    fn queue(&self, options: Options) -> Queue {
        options.open(&self.ours, "q").unwrap()
    }

    fn import(&self, queue: &Queue) -> Result<Imported> {
        let before = contents(self.go.path());
        let result = Source::open(&self.go, "q").and_then(|source| source.import(queue, |_, _| ()));
        assert!(contents(self.go.path()) == before, "the import changed its source");
        result
    }

    /// Imports into a new queue, and drains that.
    fn outcome(&self) -> (Messages, Imported) {
        let dir = TempDir::new().unwrap();
        let queue = Queue::open(&dir, "q").unwrap();
        let imported = self.import(&queue).unwrap();
        let messages = drain(&queue);
        assert_eq!(imported.messages, messages.len() as u64);
        assert_eq!(imported.bytes, messages.concat().len() as u64);
        (messages, imported)
    }

    /// Takes the lock that a running nsqd holds.
    #[cfg(unix)]
    fn start_nsqd(&self) -> io::Result<fs::File> {
        let dir = fs::File::open(&self.go)?;
        fs2::FileExt::try_lock_exclusive(&dir).map(|()| dir)
    }
}

fn samples() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/go/queues")
}

fn expected(sample: &str, name: &str) -> Messages {
    let text = fs::read_to_string(samples().join(sample).join(format!("{name}.expected.hex")));
    text.unwrap().lines().map(|line| hex::decode(line).unwrap()).collect()
}

fn contents(dir: &Path) -> BTreeMap<String, Vec<u8>> {
    let entries = fs::read_dir(dir).unwrap().map(Result::unwrap);
    let read = |entry: fs::DirEntry| {
        (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap())
    };
    entries.map(read).collect()
}

fn messages(texts: &[&str]) -> Messages {
    texts.iter().map(|text| text.as_bytes().to_vec()).collect()
}

/// `count` different messages of `len` bytes.
fn numbered(count: usize, len: usize) -> Messages {
    (0..count).map(|number| format!("{number:0len$}").into_bytes()).collect()
}

/// The bytes of a data file.
fn records(messages: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let record = |message: &[u8]| [&(message.len() as i32).to_be_bytes(), message].concat();
    messages.iter().flat_map(|message| record(message.as_ref())).collect()
}

fn drain(queue: &Queue) -> Messages {
    std::iter::from_fn(|| queue.try_get().unwrap()).map(|got| got.ack_into_vec().unwrap()).collect()
}

/// What was passed over: the file's number, the offset, the bytes and the reason.
fn stretches(imported: &Imported) -> Vec<(u64, u64, u64, Reason)> {
    let number = |path: &Path| path.to_str().unwrap().rsplit('.').nth(1).unwrap().parse().unwrap();
    imported.passed_over.iter().map(|s| (number(&s.path), s.offset, s.bytes, s.reason)).collect()
}

fn kind(error: Error) -> io::ErrorKind {
    io::Error::from(error).kind()
}

/// Runs `work` with a progress callback that stops it dead, with no chance to tidy up, once
/// `limit` is done.
fn interrupt<T>(limit: u64, work: impl FnOnce(&dyn Fn(u64, u64)) -> T) {
    let progress = |done, _| {
        if done >= limit {
            panic::resume_unwind(Box::new("interrupted"));
        }
    };
    let stopped = panic::catch_unwind(panic::AssertUnwindSafe(|| drop(work(&progress))));
    assert_eq!(stopped.unwrap_err().downcast_ref(), Some(&"interrupted"));
}
