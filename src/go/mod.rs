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
//!
//! # How an import handles crashes and corruption
//!
//! The last column names a field of [`Imported`], or a [`Reason`].
//!
//! | What it finds | What it does | What it reports |
//! |---|---|---|
//! | Records past the write position | Imports them. | `salvaged` |
//! | Missing or corrupted metadata, or a read position that does not match the files | Imports every file from its start, so messages that were already consumed may be delivered again. | `read_position_ignored` |
//! | The file at the read position is already removed | Starts at the next file. | |
//! | Files before the read position, which go-diskqueue would have removed | Imports every file from its start. | `read_position_ignored` |
//! | The last file ends inside a record, past the write position | Imports the records before that one. | `Torn` |
//! | Any other record length that is negative or runs past the end of its file | Continues with the next file. | `ImpossibleLength` |
//! | Zeros at the end of a file that are not empty messages | Skips them as left by a power cut. | `Zeros` |
//! | A whole file of such zeros, before the write position or before another file | Continues with the next file. | `Wiped` |
//! | A gap in the file numbers after the read position, an empty file before the newest one, or a write position beyond the files | Imports what is there. | `Missing` |
//! | `.bad` files | Ignores them. | `bad_files` |
//!
//! # Zeros and empty messages
//!
//! In Go's format an empty message is four zero bytes, but a power cut can leave zeros in a file too. The
//! import decides for each run of zeros:
//!
//! | The run of zeros | Is it imported as empty messages? |
//! |---|---|
//! | Is followed by a complete record | Yes. |
//! | Is followed by other bytes | Only if it is shorter than 512 bytes. |
//! | Ends its file, and `min_message_bytes` is above 0 | No. |
//! | Ends its file, past the write position | No. |
//! | Ends its file, before the write position | Only if the recorded depth, minus all other messages, leaves room for that many. If the other messages alone exceed the depth, only if it is shorter than 512 bytes. |
//!
//! The last case makes the import read the files one more time, to count the messages. If your service never
//! puts empty messages, set `min_message_bytes`; nsqd's minimum is 26. Once an import has queued a message,
//! later runs of it treat zeros in the same way, whatever their `min_message_bytes` is.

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
