//! Copies a Go queue's backlog into a queue.

use std::collections::BTreeSet;
use std::fmt;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::format::GoFile;
use super::load::Loader;
use super::plan::{Plan, Step};
use super::records::Records;
use super::report::Imported;
use super::{files_of, refusal};
use crate::Queue;
use crate::error::Result;
use crate::sys::logger;
use crate::sys::{Directory, Lock, LockMode, Os, Storage};
use crate::text::Shown;

/// A go-diskqueue queue to import from. On Unix, nsqd cannot start in its directory until this is
/// dropped.
pub struct Source {
    directory: Directory,
    source_name: String,
    _lock: Lock,
}

impl Source {
    /// Opens the Go queue `name` in `dir`. Nothing is ever written to that directory.
    ///
    /// It fails with [`Locked`](crate::Error::Locked) while nsqd runs in `dir`. go-diskqueue itself
    /// takes no lock, so any other program that uses it must be stopped first. So must nsqd on
    /// Windows, where it takes no lock either.
    ///
    /// If there is no such queue, it fails with [`Io`](crate::Error::Io), of the kind `NotFound`.
    /// For the files of an interrupted [`export`](super::export()), the kind is `InvalidData`.
    pub fn open(dir: impl AsRef<Path>, name: &str) -> Result<Self> {
        Self::open_on(Arc::new(Os), dir.as_ref(), name)
    }

    pub(crate) fn open_on(storage: Arc<dyn Storage>, dir: &Path, name: &str) -> Result<Self> {
        let directory = Directory::new(storage, dir, name)?;
        // Its error says best what is wrong with a path that is no directory.
        directory.list_all()?;
        let _lock = directory.lock(directory.path(), LockMode::SharedDirectory)?;
        let source = Self { directory, source_name: format!("go-diskqueue:{name}"), _lock };
        source.files()?;
        Ok(source)
    }

    /// Returns the source name under which a queue records the progress of this import:
    /// `go-diskqueue:NAME`. Pass it to [`Queue::forget_source`] to make the next import start from
    /// the beginning.
    pub fn source_name(&self) -> &str {
        &self.source_name
    }

    /// Puts every unread message into `queue`, in order, and syncs them before it returns.
    ///
    /// It is safe to run again after an error, a crash or success: it adds only what is not yet
    /// imported. If the Go queue has changed other than by growing, nothing is added, and it fails
    /// with [`Io`](crate::Error::Io), of the kind `InvalidData`. See
    /// [`source_name`](Self::source_name).
    ///
    /// Corruption in the Go queue is not an error. It is logged, and reported in the result. A
    /// message that `queue` refuses is an error. At the cap, the import does what
    /// [`when_full`](crate::Options::when_full) says.
    ///
    /// `progress` is called after each message, with the number of bytes done and their total.
    pub fn import(&self, queue: &Queue, progress: impl FnMut(u64, u64)) -> Result<Imported> {
        let files = self.files()?;
        let plan = Plan::make(&self.directory, &files)?;
        let bad_files = files.into_iter().filter(|file| matches!(file, GoFile::Bad(_)));
        let imported = Imported {
            recorded_depth: plan.metadata.map(|metadata| metadata.depth),
            read_position_ignored: plan.read_position_ignored,
            bad_files: bad_files.map(|file| self.directory.path_of(file)).collect(),
            ..self.copy(plan, queue, progress)?
        };
        self.log(&imported);
        Ok(imported)
    }

    fn copy(
        &self,
        plan: Plan,
        queue: &Queue,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<Imported> {
        let mut loader = Loader::new(&self.directory, &self.source_name, queue);
        let mut imported = Imported::default();
        let (mut done, total) = (0_u64, plan.bytes());
        let mut evidence = plan.evidence(&self.directory, loader.skips_zero_tails())?;
        for step in plan.steps {
            let (start, bytes) = match step {
                Step::Read { start, bytes } => (start, bytes),
                Step::Report(stretch) => {
                    imported.passed_over.push(stretch);
                    continue;
                }
            };
            let mut records = Records::open(&self.directory, start, evidence)?;
            while let Some(record) = records.next()? {
                loader.admit(record)?;
                let message = records.message(record)?;
                if loader.is_catching_up() {
                    loader.compare(record, message)?;
                    imported.already_imported += 1;
                } else {
                    loader.put(record, message)?;
                    imported.messages += 1;
                    imported.bytes += record.message_bytes();
                    imported.salvaged += u64::from(record.start >= evidence.write);
                }
                progress(done.saturating_add(bytes.min(record.end - start.offset)), total);
            }
            evidence = records.evidence;
            imported.passed_over.extend(records.rest()?);
            done = done.saturating_add(bytes);
            progress(done, total);
        }
        loader.finish()?;
        Ok(imported)
    }

    fn files(&self) -> Result<BTreeSet<GoFile>> {
        let files = files_of(&self.directory, &self.directory.list_all()?);
        if files.is_empty() {
            let cause = "there is no such go-diskqueue queue";
            return Err(refusal("import", &self.path(), ErrorKind::NotFound, cause));
        }
        let is_staged = |file: &&_| matches!(file, GoFile::StagedData(_) | GoFile::StagedMetadata);
        if let Some(&staged) = files.iter().rfind(is_staged) {
            let cause = "it belongs to an export that did not finish; run that export again, or, \
                         if the .export files lie beside a real queue, remove them";
            let path = self.directory.path_of(staged);
            return Err(refusal("import", &path, ErrorKind::InvalidData, cause));
        }
        Ok(files)
    }

    /// Names the Go queue in errors.
    fn path(&self) -> PathBuf {
        self.directory.path_of(GoFile::Metadata)
    }

    fn log(&self, imported: &Imported) {
        if imported.read_position_ignored {
            logger::warn!(
                "{}: it gives no read position that fits the files; imported all that they hold, \
                 some of which may have been consumed",
                Shown(&self.path())
            );
        }
        for stretch in &imported.passed_over {
            logger::warn!("{stretch}");
        }
        for path in &imported.bad_files {
            logger::warn!("{}: left out, because go-diskqueue set it aside", Shown(path));
        }
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (dir, name) = (self.directory.path(), self.directory.queue());
        f.debug_struct("Source").field("dir", &dir).field("name", &name).finish_non_exhaustive()
    }
}
