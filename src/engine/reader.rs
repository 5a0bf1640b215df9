//! The I/O of a get: read ahead, step over damage, and keep a copy of it.

use std::sync::Arc;

use super::gate::Pass;
use super::{Engine, lock};
use crate::error::Result;
use crate::files::quarantine;
use crate::files::scanner::Scanner;
use crate::format::names::FileName;
use crate::state::backlog::Fetch;
use crate::state::catalog::Damage;
use crate::storage::{Access, File};

impl Engine {
    /// An I/O error changes nothing, so the next get tries the same read.
    pub(super) fn read(&self, fetch: &Fetch, _reader: &Pass) -> Result<()> {
        let file = self.open_for_reading(fetch)?;
        let mut scanner = Scanner::new(fetch.segment, fetch.span.clone());
        if fetch.is_in_long_run {
            scanner.widen();
        }
        let frame = file.as_ref().map_or(Ok(None), |file| scanner.next(file))?;
        let damage = self.update_front(|state| {
            state.schedule.touch();
            state.backlog.fetched(fetch, frame, scanner).inspect(|_| state.schedule.change())
        });
        if let Some(damage) = damage {
            self.report(&damage, file.as_deref());
        }
        Ok(())
    }

    /// A sealed segment is open only while it is read: an idle queue then needs no descriptor for
    /// it, and removing it frees its space at once. `None` if the file is gone.
    fn open_for_reading(&self, fetch: &Fetch) -> Result<Option<Arc<File>>> {
        let active =
            self.view(|state| state.tail.file().filter(|_| state.tail.segment() == fetch.segment));
        if active.is_some() {
            return Ok(active);
        }
        let directory = &self.directory;
        match directory.open(FileName::Segment(fetch.segment), Access::Read) {
            // Without the lock file, it is the directory that is moved or unmounted. It may return.
            Err(error) if error.is_not_found() => {
                let files = directory.own_files(&directory.list_all()?);
                if files.contains(&FileName::Lock) { Ok(None) } else { Err(error) }
            }
            opened => Ok(Some(Arc::new(opened?))),
        }
    }

    fn report(&self, damage: &Damage, file: Option<&File>) {
        let Damage { segment, bytes, messages } = damage;
        let path = self.directory.path_of(FileName::Segment(*segment));
        let what = match file {
            Some(_) => format!("is damaged from offset {} to {}", bytes.start, bytes.end),
            None => "is missing".to_owned(),
        };
        log::error!("{}: {} {what}; {messages} messages are lost", self.directory, path.display());
        if let Some(Err(error)) = file.map(|file| self.keep_copy(damage, file)) {
            log::warn!("{}: no copy of the damaged bytes is kept: {error}", self.directory);
        }
    }

    fn keep_copy(&self, damage: &Damage, file: &File) -> Result<()> {
        let start = damage.bytes.start;
        let bytes = file.read(start..damage.bytes.end.min(start + quarantine::MAX_BYTES))?;
        let mut quarantine = lock(&self.quarantine);
        if bytes.is_empty() || !self.update(|state| state.reserve_quarantine(bytes.len() as u64)) {
            return Ok(());
        }
        let kept = quarantine.keep(&self.directory, damage.segment, &bytes);
        self.update(|state| state.budget.quarantine_bytes = quarantine.bytes());
        kept
    }
}
