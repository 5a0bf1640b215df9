//! Moves a backlog in from [go-diskqueue](https://github.com/nsqio/go-diskqueue), and back.
//!
//! Both directions make a copy, one message at a time, and leave their source unchanged.
//!
//! ```
//! # let root = tempfile::tempdir()?;
//! # let (dir, go_dir) = (root.path().join("spool"), root.path().join("nsqd"));
//! # let back_dir = root.path().join("back");
//! # std::fs::create_dir(&go_dir)?;
//! # std::fs::write(go_dir.join("events.diskqueue.000000.dat"), b"\0\0\0\x05hello")?;
//! // The source first, so that a mistyped name creates nothing.
//! let source = diskq::go::Source::open(&go_dir, "events")?;
//! let queue = diskq::Queue::open(&dir, "events")?;
//! let imported = source.import(&queue, |_, _| ())?;
//! assert_eq!((imported.messages, imported.passed_over.len()), (1, 0));
//! queue.close()?;
//!
//! let exported = diskq::go::export(&dir, "events", &back_dir, |_, _| ())?;
//! assert_eq!((exported.messages, exported.damaged), (1, 0));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod export;
mod format;
mod import;
mod load;
mod plan;
mod records;
mod report;

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::Arc;

#[cfg(feature = "sim")]
pub(crate) use self::export::export_on;
pub use self::export::{export, export_with};
use self::format::{GoFile, Metadata};
pub use self::import::Source;
pub use self::report::{Exported, Imported, PassedOver, Reason};
use crate::error::{Error, Result};
use crate::sys::{Access, Directory, Os};

/// Returns the names of the go-diskqueue queues in `dir`, sorted.
pub fn queues(dir: impl AsRef<Path>) -> Result<Vec<String>> {
    let names = Directory::new(Arc::new(Os), dir.as_ref(), "any")?.list_all()?;
    let queues: BTreeSet<_> =
        names.iter().filter_map(|name| Some(GoFile::parse(name)?.0)).collect();
    Ok(queues.into_iter().map(str::to_owned).collect())
}

/// The go-diskqueue files among `names` that belong to the directory's queue, in order.
fn files_of(directory: &Directory, names: &[String]) -> BTreeSet<GoFile> {
    let files = names.iter().filter_map(|name| GoFile::parse(name));
    files.filter_map(|(queue, file)| (queue == directory.queue()).then_some(file)).collect()
}

/// Returns `None` if the metadata cannot be parsed.
fn read_metadata(directory: &Directory, file: GoFile) -> Result<Option<Metadata>> {
    Ok(Metadata::decode(&directory.open(file, Access::Read)?.read(0..Metadata::MAX_BYTES)?))
}

/// An error whose cause is the state of the files, not a failed call.
fn refusal(operation: &'static str, path: &Path, kind: io::ErrorKind, cause: &str) -> Error {
    Error::io(operation, path, io::Error::new(kind, cause))
}
