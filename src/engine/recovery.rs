//! Startup: lock, survey, rotate, and record what was salvaged.
//!
//! Nothing is written until the survey is complete, and then only by an ordinary checkpoint. So a
//! crash during startup is one more crash.

use std::sync::{Arc, Mutex};

use super::gate::Gate;
use super::monitor::Monitor;
use super::worker::Worker;
use super::{Engine, Ownership};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::files::metadata_file::MetadataFile;
use crate::files::quarantine::Quarantine;
use crate::files::survey::Survey;
use crate::format::names::FileName;
use crate::state::budget::Budget;
use crate::state::{Goal, State};
use crate::stats::Recovery;
use crate::storage::{Access, Directory, LockMode};

impl Engine {
    /// Opens or creates a queue. `on_listing` sees the names of all files in the directory.
    pub fn open(
        directory: Directory,
        config: Config,
        on_listing: impl FnOnce(&[String]),
    ) -> Result<Arc<Self>> {
        config.check()?;
        directory.create()?;
        let lock = directory.lock(&directory.path_of(FileName::Lock), LockMode::Owner)?;

        // A killed owner leaves names that a power cut could still undo.
        directory.sync()?;
        let (metadata, stored) = MetadataFile::open(&directory, Access::Write)?;
        if stored.is_none() {
            directory.sync_parents()?;
        }
        let names = directory.list_all()?;
        on_listing(&names);
        let files = directory.own_files(&names);
        // The segments would not be listed either, and the metadata would record them as lost.
        if !files.contains(&FileName::Lock) {
            return Err(Error::invalid(format!(
                "{directory}: the file system lists its files under another name, perhaps in \
                 another case"
            )));
        }
        let survey = Survey::take(&directory, &files, stored, Access::Write)?;
        let quarantine = Quarantine::survey(&directory, &files)?;

        let uid = match survey.uid {
            Some(uid) => uid,
            None => new_uid(&directory)?,
        };
        let active = survey.active.is_created().then_some(FileName::Segment(survey.active.segment));
        let active = active.map(|name| directory.open(name, Access::Write)).transpose()?;
        let recovery = Recovery {
            rotated: survey.is_rotated,
            salvaged: survey.salvaged,
            torn_bytes: survey.torn_bytes,
            metadata_rebuilt: survey.is_rebuilt && (survey.is_rotated || metadata.len() > 0),
        };
        log_findings(&directory, &survey, &recovery);

        let budget = Budget::new(config.max_disk_bytes, metadata.len(), quarantine.bytes());
        let engine = Arc::new_cyclic(|this| Self {
            this: this.clone(),
            config,
            directory,
            uid,
            recovery,
            lock: Mutex::new(Ownership::Held(lock)),
            writer: Gate::default(),
            reader: Gate::default(),
            checkpointer: Gate::default(),
            metadata: Mutex::new(Some(metadata)),
            syncer: Gate::default(),
            quarantine: Mutex::new(quarantine),
            monitor: Monitor::new(State::new(config, &survey, active, budget)),
            worker: Worker::new(),
        });
        if let Err(error) = engine.record_findings(&survey) {
            engine.abandon();
            return Err(error);
        }
        Ok(engine)
    }

    /// After a clean close there is nothing to record, and nothing is written.
    fn record_findings(&self, survey: &Survey) -> Result<()> {
        let is_as_recorded =
            !survey.is_rotated && !survey.is_rebuilt && survey.missing.messages == 0;
        if is_as_recorded && !self.view(|state| state.can_free_space(Goal::Open, self.now())) {
            return Ok(());
        }
        let (writer, checkpointer) = (self.writer.pass(), self.checkpointer.pass());
        match self
            .checkpoint(Goal::Open, &checkpointer, Some(&writer))
            .and_then(|r| r.into_result())
        {
            // Draining is how space comes back, and it needs no checkpoint to begin.
            Err(error) if error.is_no_space() => {
                log::warn!("{}: opened without a checkpoint: {error}", self.directory);
                Ok(())
            }
            result => result,
        }
    }
}

fn new_uid(directory: &Directory) -> Result<u128> {
    let random = directory.storage().random();
    random
        .map_err(|cause| Error::io("draw a uid for", &directory.path_of(FileName::Metadata), cause))
}

fn log_findings(directory: &Directory, survey: &Survey, recovery: &Recovery) {
    let path_of = |segment| directory.path_of(FileName::Segment(segment));
    let Recovery { salvaged, torn_bytes, .. } = recovery;
    if recovery.metadata_rebuilt {
        log::warn!(
            "{directory}: the metadata is missing or unusable; rebuilt it from {salvaged} stored \
             messages, some of which may have been acked"
        );
    } else if recovery.rotated {
        let (segment, recorded) = (survey.write.segment, survey.write.place.offset);
        let found = survey.segments.iter().find(|found| found.summary.segment == segment);
        log::warn!(
            "{directory}: not closed cleanly: {} is {} bytes long and {recorded} are recorded; \
             salvaged {salvaged} messages, passed over {torn_bytes} torn bytes, and writes go to \
             a fresh file",
            path_of(segment).display(),
            found.map_or(0, |found| found.file_bytes),
        );
    }
    if survey.missing.messages > 0 {
        let known = survey.missing.segments.keys().map(|&segment| path_of(segment));
        log::error!(
            "{directory}: {} messages are lost with segments that are missing or emptied, among them {:?}",
            survey.missing.messages,
            known.take(10).collect::<Vec<_>>(),
        );
    }
    for &segment in &survey.strangers {
        let path = path_of(segment);
        log::warn!("{directory}: ignoring {}: its header is that of another file", path.display());
    }
}
