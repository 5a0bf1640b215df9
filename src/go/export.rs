//! Writes a queue's backlog as go-diskqueue's files.
//!
//! Files are staged under temporary names. The metadata is created first and renamed last. Until
//! then go-diskqueue sees no messages, an import refuses the files, and the next export recognises
//! them as its own.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use super::format::{GoFile, LENGTH_BYTES, Metadata, Position};
use super::report::Exported;
use super::{files_of, read_metadata, refusal};
use crate::error::Result;
use crate::format::metadata_file::MetadataFile;
use crate::format::names::FileName;
use crate::inspect::{Options, Snapshot};
use crate::sys::logger;
use crate::sys::{Access, Directory, File, LockMode, Os, Storage};

/// nsqd's default.
const FILE_BYTES: u64 = 100 << 20;
const BUFFER_BYTES: usize = 256 << 10;
/// Without metadata, go-diskqueue writes to file 0. Starting at 1 keeps its messages from being
/// mistaken for the leftovers of an export.
const FIRST_FILE: u64 = 1;

/// Writes the unacked messages of the queue `name` in `dir` as the Go queue `name` in `go_dir`,
/// which is created if it does not exist. The new files are synced before it returns, and the
/// source is left unchanged. A message is exported if any consumer has not acked it.
///
/// It fails with [`Locked`](crate::Error::Locked) while the queue is open, or while nsqd runs in
/// `go_dir`. If `go_dir` already has a file of that Go queue, it fails with
/// [`Io`](crate::Error::Io), of the kind `AlreadyExists`. An export that was interrupted can be run
/// again. On Windows nsqd takes no lock and cannot be detected, so stop it first.
///
/// `progress` is called after each message, with the number of messages done and their total.
pub fn export(
    dir: impl AsRef<Path>,
    name: &str,
    go_dir: impl AsRef<Path>,
    progress: impl FnMut(u64, u64),
) -> Result<Exported> {
    export_with(&Options::new(), dir, name, go_dir, progress)
}

/// Like [`export`], for the messages of one consumer or of an encrypted queue. The Go queue is never
/// encrypted. A missing key is [`Error::Key`](crate::Error::Key), and nothing is written.
pub fn export_with(
    options: &Options,
    dir: impl AsRef<Path>,
    name: &str,
    go_dir: impl AsRef<Path>,
    progress: impl FnMut(u64, u64),
) -> Result<Exported> {
    export_on(Arc::new(Os), options, dir.as_ref(), name, go_dir.as_ref(), progress)
}

pub(crate) fn export_on(
    storage: Arc<dyn Storage>,
    options: &Options,
    dir: &Path,
    name: &str,
    go_dir: &Path,
    progress: impl FnMut(u64, u64),
) -> Result<Exported> {
    let source = Directory::new(storage.clone(), dir, name)?;
    let _source_lock = match source.lock(&source.path_of(FileName::Lock), LockMode::Reader) {
        // A copied queue may have no lock file.
        Err(error) if error.is_not_found() => None,
        lock => Some(lock?),
    };
    // An owner whose lock file has been deleted still holds this lock.
    let _metadata_lock = MetadataFile::open_locked(&source, Access::Read)?;
    let snapshot = Snapshot::take(&source, options, None)?;
    snapshot.check_readable()?;

    let target = Directory::new(storage, go_dir, name)?;
    target.create()?;
    let _target_lock = target.lock(target.path(), LockMode::ExclusiveDirectory)?;
    target.sync_parents()?;
    remove_unfinished(&target)?;
    let exported = write(&snapshot, &target, progress).inspect_err(|_| {
        // The disk may be full, and this gives its space back.
        if let Err(error) = remove_unfinished(&target) {
            logger::warn!("{source}: leaving the files of a failed export: {error}");
        }
    })?;
    if snapshot.is_metadata_lost() {
        logger::warn!("{source}: the metadata is lost, so the export may hold acked messages");
    }
    if exported.damaged > 0 {
        logger::error!("{source}: damage kept {} messages out of the export", exported.damaged);
    }
    Ok(exported)
}

/// Removes what an unfinished export left. If any other file of the Go queue is there, it fails
/// and removes nothing.
fn remove_unfinished(target: &Directory) -> Result<()> {
    // The decisions below must not depend on renames that a power cut could still undo.
    target.sync()?;
    let files = files_of(target, &target.list_all()?);
    // Data files are renamed only after the staged metadata is synced, and it gives their numbers.
    let staged = match files.contains(&GoFile::StagedMetadata) {
        true => read_metadata(target, GoFile::StagedMetadata)?,
        false => None,
    };
    let numbers = staged.map_or(0..0, |staged| staged.read.file.max(FIRST_FILE)..staged.write.file);
    let is_ours = |file: &GoFile| match *file {
        GoFile::StagedData(_) | GoFile::StagedMetadata => true,
        GoFile::Data(number) => {
            numbers.contains(&number) && !files.contains(&GoFile::StagedData(number))
        }
        GoFile::Bad(_) | GoFile::Metadata => false,
    };
    if let Some(&file) = files.iter().find(|file| !is_ours(file)) {
        let cause = "a go-diskqueue queue of this name is there; move its files away first";
        return Err(refusal("export over", &target.path_of(file), ErrorKind::AlreadyExists, cause));
    }
    for &file in files.iter().filter(|&&file| file != GoFile::StagedMetadata) {
        target.remove(file)?;
    }
    target.sync()?;
    target.remove(GoFile::StagedMetadata)
}

fn write(
    snapshot: &Snapshot,
    target: &Directory,
    mut progress: impl FnMut(u64, u64),
) -> Result<Exported> {
    let staged_metadata = target.create_file(GoFile::StagedMetadata)?;
    target.sync()?;

    let mut exported = Exported::default();
    let mut writer = Writer { target, next_file: FIRST_FILE, file: None, len: 0, buffer: vec![] };
    for message in snapshot.messages() {
        let message = message?;
        writer.append(&message)?;
        count(&mut exported, message.len());
        progress(exported.messages, snapshot.depth);
    }
    writer.close_file()?;
    exported.damaged = snapshot.depth.saturating_sub(exported.messages) + snapshot.missing();

    // With the write position in a file of its own, go-diskqueue takes the end of each of ours from
    // its length, whatever `maxBytesPerFile` it is opened with.
    let (read, write) = (Position::start_of(FIRST_FILE), Position::start_of(writer.next_file));
    let metadata = Metadata { depth: exported.messages, read, write };
    staged_metadata.write(metadata.encode().as_bytes(), 0)?;
    staged_metadata.sync()?;
    for number in read.file..write.file {
        target.rename(GoFile::StagedData(number), GoFile::Data(number))?;
    }
    target.sync()?;
    target.rename(GoFile::StagedMetadata, GoFile::Metadata)?;
    target.sync().inspect_err(|_| {
        // The export has failed, so it must not look finished: the next one would refuse to run.
        if let Err(error) = target.rename(GoFile::Metadata, GoFile::StagedMetadata) {
            logger::warn!("{target}: the export is complete, but may not be on the disk: {error}");
        }
    })?;
    Ok(exported)
}

fn count(exported: &mut Exported, len: usize) {
    let (shortest, longest) = exported.message_bytes.take().unwrap_or(len..=len).into_inner();
    exported.message_bytes = Some(shortest.min(len)..=longest.max(len));
    exported.messages += 1;
    exported.bytes += len as u64;
}

/// Fills staged data files, one after another.
struct Writer<'a> {
    target: &'a Directory,
    next_file: u64,
    file: Option<File>,
    /// The length of the open file, including what is still in the buffer.
    len: u64,
    buffer: Vec<u8>,
}

impl Writer<'_> {
    fn append(&mut self, message: &[u8]) -> Result<()> {
        let record_bytes = LENGTH_BYTES + message.len() as u64;
        if self.len + record_bytes > FILE_BYTES {
            self.close_file()?;
        }
        if self.file.is_none() {
            let name = GoFile::StagedData(self.next_file);
            self.file = Some(self.target.create_file(name)?);
            self.next_file += 1;
        }
        // A message has at most 1 GiB.
        self.buffer.extend((message.len() as i32).to_be_bytes());
        self.buffer.extend_from_slice(message);
        self.len += record_bytes;
        if self.buffer.len() >= BUFFER_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        if let Some(file) = &self.file {
            file.write(&self.buffer, self.len - self.buffer.len() as u64)?;
        }
        self.buffer.clear();
        Ok(())
    }

    fn close_file(&mut self) -> Result<()> {
        self.flush()?;
        self.len = 0;
        self.file.take().map_or(Ok(()), |file| file.sync())
    }
}
