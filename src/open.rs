//! `open`: lock, recover, apply the stored options, and record what was found.
//!
//! No queue data changes until recovery is complete. After that, `open` does only what a running
//! queue does too. So it is safe to crash during `open`: the next one starts again.

use std::sync::Arc;
use std::time::Duration;

use crate::close;
use crate::config::Config;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::format::go_names::GoFile;
use crate::format::metadata_file::MetadataFile;
use crate::format::names::FileName;
use crate::format::position::whole_millis;
use crate::format::quarantine::Quarantine;
use crate::format::records::Pending;
use crate::format::settings::{DEFAULT_CONSUMER, Limits, MAX_CONSUMERS, Settings};
use crate::log::{Floor, Prepared};
use crate::recovery::{self, ConsumerBacklog, Recovered};
use crate::stats::Recovery;
use crate::sys::{Access, Countdown, Directory, File, Unreadable, logger};
use crate::text::Shown;
use crate::upkeep::{self, FileState, Goal};

/// How often `open` tries a lock that is taken. The system offers no wait with a timeout.
const LOCK_POLL: Duration = Duration::from_millis(10);

/// Opens or creates a queue. Once it has the lock, `revise` may replace the options in the light of
/// the recorded limits.
pub(crate) fn open(
    directory: Directory,
    mut config: Config,
    revise: impl FnOnce(Option<Limits>) -> Result<Option<Config>>,
) -> Result<Arc<Engine>> {
    config.check()?;
    let lease = directory.runtime().lease().map_err(|cause| directory.no_thread(cause))?;
    if config.creates {
        directory.create()?;
    }
    let mut floor = Floor::new(&directory, config.min_free_bytes)?;
    let (directory, metadata) = wait_for_ownership(&directory, &config)?;
    let waiting = directory.on_unreadable(Unreadable::WaitFor(config.skip_unreadable_after));
    let directory = directory.on_unreadable(Unreadable::FailFor(config.skip_unreadable_after));

    // A killed owner leaves names that a power cut could still undo.
    directory.sync()?;
    let (metadata_file, stored) = MetadataFile::read(&waiting, metadata, Access::Write)?;
    if stored.is_none() {
        directory.sync_parents()?;
    }
    let files = list_files(&directory)?;
    let mut found = recovery::recover(&waiting, &files, stored, Access::Write)?;
    if let Some(revised) = revise(found.limits)? {
        revised.check()?;
        floor = Floor::new(&directory, revised.min_free_bytes)?;
        config = revised;
    }
    found.check_readable(&directory, &config.keys, config.retain_acked)?;
    let stored_key = found.settings.key;
    config.encryption_key = match config.keeps_encryption {
        None => config.encryption_key.or(stored_key),
        Some(true) => stored_key,
        Some(false) => config.encryption_key,
    };

    let recovery = Recovery {
        rotated: found.is_rotated,
        salvaged: found.salvaged,
        torn_bytes: found.torn_bytes,
        metadata_rebuilt: found.is_rebuilt && (found.is_rotated || metadata_file.len() > 0),
    };
    let stored_settings = found.settings.clone();
    apply_stored_options(&directory, &config, &mut found)?;
    log_findings(&directory, &found, &recovery);

    let state =
        FileState::new(&found, metadata_file, Quarantine::measure(&directory, &files), lease);
    let log = Prepared::new(directory, config, floor, &mut found)?;
    let engine = Engine::new(log, &found, recovery, state);
    let recorded = record_findings(&engine, &found, &files, &stored_settings);
    if let Err(error) =
        recorded.and_then(|()| unless_disk_is_full(&engine, upkeep::get_below_cap(&engine)))
    {
        close::abandon(&engine);
        return Err(error);
    }
    engine.log.upkeep.wake();
    Ok(engine)
}

/// Takes the locks, and returns the directory with its metadata file, if it has one.
fn wait_for_ownership(directory: &Directory, config: &Config) -> Result<(Directory, Option<File>)> {
    let mut wait = Countdown::new(config.lock_wait);
    let mut had_data = false;
    loop {
        let attempt = take_ownership(directory.clone(), config, &mut had_data);
        match (&attempt, wait.remaining(directory.runtime())) {
            (Err(Error::Locked { .. }), Some(rest)) => {
                directory.runtime().sleep(rest.min(LOCK_POLL))
            }
            _ => return attempt,
        }
    }
}

/// `had_data` tells whether any attempt has seen more than a lock file.
fn take_ownership(
    mut directory: Directory,
    config: &Config,
    had_data: &mut bool,
) -> Result<(Directory, Option<File>)> {
    if !config.creates {
        let files = directory.own_files(&directory.list()?);
        if files.is_empty() {
            return Err(directory.no_such_queue("open"));
        }
        *had_data |= files != [FileName::Lock];
    }
    let had_lock_file = directory.take_ownership(config.file_mode)?;
    // The last owner may have deleted the queue meanwhile. On Windows, it has to let go of the lock
    // file before it can remove that too.
    let is_bare = || Ok::<_, Error>(directory.own_files(&directory.list()?) == [FileName::Lock]);
    if !config.creates && (*had_data || !had_lock_file) && is_bare()? {
        directory.remove_lock()?;
        return Err(directory.no_such_queue("open"));
    }
    // An owner whose lock file has been deleted still holds this lock.
    let waiting = directory.on_unreadable(Unreadable::WaitFor(config.skip_unreadable_after));
    let metadata = MetadataFile::open_locked(&waiting, Access::Write)?;
    Ok((directory, metadata))
}

fn list_files(directory: &Directory) -> Result<Vec<FileName>> {
    let names = directory.list()?;
    // A service that has been ported would otherwise start empty beside its backlog, in silence.
    let go_files = names.iter().filter_map(|name| GoFile::parse(name));
    let ours = go_files.filter_map(|(queue, file)| (queue == directory.queue()).then_some(file));
    if let Some(file) = ours.filter(|file| matches!(file, GoFile::Data(_) | GoFile::Metadata)).min()
    {
        logger::warn!(
            "{directory}: ignoring {} and any other go-diskqueue files of this name; import them \
             with diskq::go or `diskq import-go`, then move them away",
            Shown(&directory.path_of(file))
        );
    }
    let files = directory.own_files(&names);
    // The segments would not be listed either, and the metadata would record them as lost.
    if !files.contains(&FileName::Lock) {
        return Err(Error::invalid(format!(
            "{directory}: the file system lists its files under another name, perhaps in another case"
        )));
    }
    Ok(files)
}

/// Changes the settings and the consumers that were found to those that the options ask for.
fn apply_stored_options(
    directory: &Directory,
    config: &Config,
    found: &mut Recovered,
) -> Result<()> {
    if let Some(names) = &config.consumers {
        let stored = std::mem::take(&mut found.consumers);
        found.consumers = with_consumers(&stored, names);
        if found.consumers.len() > MAX_CONSUMERS {
            let stored: Vec<_> = stored.iter().map(|consumer| &consumer.name).collect();
            return Err(Error::invalid(format!(
                "consumers would give the queue more than {MAX_CONSUMERS}; it already has {stored:?}"
            )));
        }
        for left_out in found.consumers.iter().filter(|consumer| !names.contains(&consumer.name)) {
            logger::warn!(
                "{directory}: the options leave out the consumer {:?}, which keeps its {} unacked \
                 messages and all new ones until remove_consumer",
                left_out.name,
                left_out.depth(),
            );
        }
    }
    let retain_acked = config.retain_acked.unwrap_or(found.settings.retain_acked);
    found.settings = Settings {
        consumers: found.consumers.iter().map(|consumer| consumer.name.clone()).collect(),
        retain_acked: Duration::from_millis(whole_millis(retain_acked)),
        key: config.encryption_key,
    };
    Ok(())
}

fn with_consumers(stored: &[ConsumerBacklog], names: &[String]) -> Vec<ConsumerBacklog> {
    let is_replaced =
        matches!(stored, [only] if only.name == DEFAULT_CONSUMER && !names.contains(&only.name));
    let mut inherited = ConsumerBacklog::union(stored);
    if !is_replaced {
        let untried = |it: &Pending| Pending { id: it.id, ..Pending::default() };
        (inherited.pending, inherited.missing) =
            (inherited.pending.iter().map(untried).collect(), <_>::default());
    }
    let mut consumers = if is_replaced { Vec::new() } else { stored.to_vec() };
    let new = names.iter().filter(|&name| stored.iter().all(|consumer| consumer.name != *name));
    consumers.extend(new.map(|name| ConsumerBacklog { name: name.clone(), ..inherited.clone() }));
    consumers.sort_by(|a, b| a.name.cmp(&b.name));
    consumers
}

/// Counts the files and sizes the metadata. Then it makes a checkpoint, unless the queue is as a clean
/// close recorded it. `names` are its files, and `stored` its settings before this open.
fn record_findings(
    engine: &Engine,
    found: &Recovered,
    names: &[FileName],
    stored: &Settings,
) -> Result<()> {
    let (log, mut files) = (&engine.log, engine.files());
    files.pause_appends();
    files.count_other_files(names)?;
    if names.contains(&FileName::Compacting) {
        files.remove_compaction_output();
    }
    let mut consumers = engine.consumers().to_vec();
    consumers.sort_by_key(|consumer| !stored.consumers.iter().any(|name| name == consumer.name()));
    files.fit_records(&consumers)?;
    // If the metadata and the lock file were deleted, the last owner may still have the zeros mapped.
    if !found.is_rebuilt {
        files.trim_zeros();
    }
    files.find_oversized(found);
    files.expire();
    log.measure_space()?;

    let goal = Goal::Open { may_drop: false };
    let has_losses =
        engine.each_backlog(|backlog| backlog.counters.losses.total()).any(|lost| lost > 0)
            || found.consumers.iter().any(|consumer| !consumer.missing.segments.is_empty());
    let has_new_limits = found.limits != Some(log.config.limits());
    let recorded = if found.settings != *stored || !found.are_settings_stored {
        files.store_settings(found.settings.clone(), goal)
    } else if found.is_rotated {
        log.roll_if_undescribed().and_then(|()| files.checkpoint(goal))
    } else if found.is_rebuilt || has_losses || has_new_limits || files.can_free_space(goal) {
        files.checkpoint(goal)
    } else {
        Ok(())
    };
    log.table().cap.waive_missing_reserve();
    unless_disk_is_full(engine, recorded)
}

/// Draining is how space is freed, and it needs no checkpoint to begin.
fn unless_disk_is_full(engine: &Engine, recorded: Result<()>) -> Result<()> {
    match recorded {
        Err(error) if error.is_no_space() => {
            logger::warn!("{}: opened without a checkpoint: {error}", engine.log.directory);
            Ok(())
        }
        result => result,
    }
}

fn log_findings(directory: &Directory, found: &Recovered, recovery: &Recovery) {
    let path_of = |segment| directory.path_of(FileName::Segment(segment));
    let Recovery { salvaged, torn_bytes, .. } = recovery;
    if recovery.metadata_rebuilt {
        logger::warn!(
            "{directory}: the metadata is missing or unusable; rebuilt it from {salvaged} stored \
             messages, some of which may have been acked"
        );
    } else if recovery.rotated {
        let (segment, recorded) = (found.recorded.segment, found.recorded.place.offset);
        logger::warn!(
            "{directory}: not closed cleanly: {} is {} bytes long and {recorded} are recorded; \
             salvaged {salvaged} messages, passed over {torn_bytes} torn bytes, and writes go to \
             a fresh file",
            Shown(&path_of(segment)),
            found.heads.get(&segment).map_or(0, |head| head.file_bytes),
        );
    }
    let missing = found.consumers.iter().map(|consumer| &consumer.missing);
    if let Some(missing) =
        missing.max_by_key(|missing| missing.messages).filter(|it| it.messages > 0)
    {
        let known: Vec<_> =
            missing.segments.keys().take(10).map(|&segment| path_of(segment)).collect();
        let among =
            if known.is_empty() { String::new() } else { format!(", among them {known:?}") };
        logger::error!(
            "{directory}: {} messages are lost with segments that are missing or emptied{among}",
            missing.messages
        );
    }
    for &segment in &found.foreign {
        let path = path_of(segment);
        logger::warn!("{directory}: ignoring {}: its header is that of another file", Shown(&path));
    }
}
