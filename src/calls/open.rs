//! `open`: lock, recover, apply the stored options, and record what was found.
//!
//! No queue data changes until recovery is complete. After that, `open` only makes checkpoints,
//! may create a segment, and removes a leftover compaction file. So it is safe to
//! crash during `open`: the next one starts again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::background::{self, Jobs, PartsRef};
use super::{Parts, close, maintain};
use crate::checkpoint::{Checkpointer, Recorded};
use crate::compaction::Compactor;
use crate::config::{Config, WhenFull};
use crate::consumer::suspects::Isolation;
use crate::consumer::{ConsumerCore, Consumers};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::files::metadata_file::MetadataFile;
use crate::files::quarantine::Quarantine;
use crate::format::frame::SourceMark;
use crate::format::go_names::GoFile;
use crate::format::names::FileName;
use crate::format::position::{Timestamp, whole_millis};
use crate::format::progress::{Pending, Progress};
use crate::format::settings::{DEFAULT_CONSUMER, MAX_CONSUMERS, Settings};
use crate::log::{Log, SegmentTable};
use crate::quota::{Account, Quota};
use crate::recovery::{self, ConsumerBacklog, Recovered};
use crate::retention::{Goal, Retention};
use crate::stats::Recovery;
use crate::storage::{Access, Directory, File, Unreadable};
use crate::sync::{Countdown, Mutex, Rank, WaitList};
use crate::text::Shown;
use crate::timers::Timers;

/// How often `open` tries a lock that is taken. The system offers no wait with a timeout.
const LOCK_POLL: Duration = Duration::from_millis(10);

/// Opens or creates a queue.
pub(crate) fn open(directory: Directory, mut config: Config) -> Result<Arc<Parts>> {
    config.check()?;
    let (directory, metadata) = wait_for_ownership(&directory, &config)?;
    let waiting = directory.on_unreadable(Unreadable::WaitFor(config.skip_unreadable_after));
    let directory = directory.on_unreadable(Unreadable::FailFor(config.skip_unreadable_after));

    // A killed owner leaves names that a power cut could still undo.
    directory.sync()?;
    let (metadata_file, stored) = MetadataFile::read(&waiting, metadata, Access::Write)?;
    if stored.is_none() {
        directory.sync_parents()?;
    }
    let stored_progress = stored.as_ref().map(|stored| stored.metadata.progress_by_name());
    let files = list_files(&directory)?;
    let mut found = recovery::recover(&waiting, &files, stored, Access::Write)?;
    found.check_readable(&directory, &config.keys)?;
    let stored_key = found.settings.as_ref().and_then(|settings| settings.key);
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

    let stored_progress = stored_progress.filter(|_| !found.is_rebuilt).unwrap_or_default();
    let parts =
        assemble(directory, config, &files, &found, recovery, metadata_file, stored_progress)?;
    let must_store_settings = found.settings != stored_settings || !found.are_settings_stored;
    if let Err(error) = record_findings(&parts, &found, must_store_settings) {
        close::abandon(&parts);
        return Err(error);
    }
    background::start(&parts);
    Ok(parts)
}

/// Takes the locks, and returns the directory with its metadata file, if it has one.
fn wait_for_ownership(directory: &Directory, config: &Config) -> Result<(Directory, Option<File>)> {
    let mut wait = Countdown::new(config.lock_wait);
    loop {
        let attempt = take_ownership(directory.clone(), config);
        match (&attempt, wait.remaining(directory.runtime())) {
            (Err(Error::Locked { .. }), Some(rest)) => {
                directory.runtime().sleep(rest.min(LOCK_POLL))
            }
            _ => return attempt,
        }
    }
}

fn take_ownership(mut directory: Directory, config: &Config) -> Result<(Directory, Option<File>)> {
    if config.creates {
        directory.create()?;
    } else if directory.own_files(&directory.list_all()?).is_empty() {
        return Err(directory.no_such_queue("open"));
    }
    let had_lock_file = directory.take_ownership(config.file_mode)?;
    // The last owner may have deleted the queue since the look above.
    let is_new = || Ok::<_, Error>(directory.own_files(&directory.list_all()?) == [FileName::Lock]);
    if !config.creates && !had_lock_file && is_new()? {
        directory.remove_lock()?;
        return Err(directory.no_such_queue("open"));
    }
    // An owner whose lock file has been deleted still holds this lock.
    let waiting = directory.on_unreadable(Unreadable::WaitFor(config.skip_unreadable_after));
    let metadata = MetadataFile::open_locked(&waiting, Access::Write)?;
    Ok((directory, metadata))
}

fn list_files(directory: &Directory) -> Result<Vec<FileName>> {
    let names = directory.list_all()?;
    // A service that has been ported would otherwise start empty beside its backlog, in silence.
    let go_files = names.iter().filter_map(|name| GoFile::parse(name));
    let ours = go_files.filter_map(|(queue, file)| (queue == directory.queue()).then_some(file));
    if let Some(file) = ours.filter(|file| matches!(file, GoFile::Data(_) | GoFile::Metadata)).min()
    {
        log::warn!(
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
            log::warn!(
                "{directory}: the options leave out the consumer {:?}, which keeps its {} unacked \
                 messages and all new ones until remove_consumer",
                left_out.name,
                left_out.depth(),
            );
        }
    }
    let retain_acked =
        config.retain_acked.or(found.settings.as_ref().map(|stored| stored.retain_acked));
    let settings = Settings {
        consumers: found.consumers.iter().map(|consumer| consumer.name.clone()).collect(),
        retain_acked: Duration::from_millis(whole_millis(retain_acked.unwrap_or_default())),
        key: config.encryption_key,
    };
    if found.settings.is_some() || settings != Settings::default() || config.compacts() {
        found.settings = Some(settings);
    }
    Ok(())
}

fn with_consumers(stored: &[ConsumerBacklog], names: &[String]) -> Vec<ConsumerBacklog> {
    let is_replaced =
        matches!(stored, [only] if only.name == DEFAULT_CONSUMER && !names.contains(&only.name));
    let mut inherited = ConsumerBacklog::union(stored);
    if !is_replaced {
        let untried =
            |it: &Pending| Pending { attempts: 0, failures: 0, due: Timestamp::default(), ..*it };
        (inherited.pending, inherited.missing) =
            (inherited.pending.iter().map(untried).collect(), <_>::default());
    }
    let mut consumers = if is_replaced { Vec::new() } else { stored.to_vec() };
    let new = names.iter().filter(|&name| stored.iter().all(|consumer| consumer.name != *name));
    consumers.extend(new.map(|name| ConsumerBacklog { name: name.clone(), ..inherited.clone() }));
    consumers.sort_by(|a, b| a.name.cmp(&b.name));
    consumers
}

fn assemble(
    directory: Directory,
    config: Config,
    files: &[FileName],
    found: &Recovered,
    recovery: Recovery,
    metadata_file: MetadataFile,
    stored_progress: BTreeMap<String, Progress>,
) -> Result<Arc<Parts>> {
    let (parts_ref, runtime) = (PartsRef::default(), directory.runtime().clone());
    let quarantine = Quarantine::measure(&directory, files);
    let marks_bytes = found.marks.keys().map(|source| SourceMark::encoded_len(source)).sum();
    let mut quota = Quota::new(&config, found.settings.as_ref(), marks_bytes);
    quota.set(Account::Quarantine, quarantine.bytes());
    for (name, account) in
        [(FileName::Compacting, Account::Compacting), (FileName::InFlight, Account::InFlight)]
    {
        let stat = files.contains(&name).then(|| directory.stat(name)).transpose()?.flatten();
        quota.set(account, stat.map_or(0, |stat| stat.len));
    }
    let context = Arc::new(Context {
        uid: found.uid.map_or_else(|| directory.random().map(u128::from_le_bytes), Ok)?,
        timers: Timers::new(
            &directory,
            config.sync_interval,
            parts_ref.job(&runtime, background::tick),
        ),
        putters: WaitList::new(&runtime),
        quota: Mutex::new(Rank::Quota, quota),
        quarantine: Mutex::new(Rank::Quarantine, quarantine),
        opened_at: runtime.uptime(),
        directory,
        config,
    });

    let mut table = SegmentTable::new(found.segments.iter().copied(), found.floor);
    table.raise_horizon(found.horizon);
    let log = Arc::new(Log::open(
        context.clone(),
        table,
        found.active,
        &found.marks,
        found.settings.clone(),
    )?);
    let consumers =
        found.consumers.iter().map(|backlog| ConsumerCore::new(&context, &log, backlog));
    let consumers = Arc::new(Consumers::new(consumers.collect()));
    let shared = (&context, &log, &consumers);
    let retention = Arc::new(Retention::new(&context, &log, &consumers));
    // After a crash the flag stays unset until a close, so that `inspect` tells the truth.
    let clean = !found.is_rotated;
    let checkpointer =
        Arc::new(Checkpointer::new(shared, &retention, metadata_file, clean, stored_progress));
    let compactor = Compactor::new(shared, &retention, &checkpointer);
    if files.contains(&FileName::Compacting) {
        compactor.remove_output();
    }
    Ok(parts_ref.set(Parts {
        isolation: Isolation::new(&context),
        jobs: Jobs::new(&parts_ref, &runtime),
        movers: <_>::default(),
        lifecycle: Mutex::new(Rank::Lifecycle, close::Lifecycle::Open),
        context,
        recovery,
        log,
        consumers,
        retention,
        checkpointer,
        compactor,
    }))
}

/// After a clean close there is nothing to record, and nothing is written.
fn record_findings(parts: &Parts, found: &Recovered, must_store_settings: bool) -> Result<()> {
    let config = &parts.context.config;
    // With compaction there may be a better way to get below the cap, which the first put tries.
    let goal =
        Goal::Open { may_drop: config.when_full == WhenFull::DropOldest && !config.compacts() };
    parts.retention.expire(&parts.context.now());
    let has_losses = parts
        .consumers
        .all()
        .iter()
        .any(|one| one.lock().backlog.counters.losses != <_>::default());
    let is_as_recorded =
        !(found.is_rotated || found.is_rebuilt || has_losses || must_store_settings);
    if is_as_recorded && !parts.checkpointer.can_free_space(goal) {
        return Ok(());
    }
    let pause = parts.log.pause();
    let (mut roller, mut checkpoint) = (pause.roller(), parts.checkpointer.lock());
    let recorded = match found.settings.clone().filter(|_| must_store_settings) {
        Some(settings) => maintain::store_settings(settings, goal, &mut roller, &mut checkpoint),
        None if found.is_rotated => {
            roller.roll_if_undescribed().and_then(|()| checkpoint.run(goal, Some(&roller)))
        }
        None => checkpoint.run(goal, Some(&roller)),
    };
    match recorded.and_then(Recorded::into_result) {
        // Draining is how space is freed, and it needs no checkpoint to begin.
        Err(error) if error.is_no_space() => {
            log::warn!("{}: opened without a checkpoint: {error}", parts.context.directory);
            Ok(())
        }
        result => result,
    }
}

fn log_findings(directory: &Directory, found: &Recovered, recovery: &Recovery) {
    let path_of = |segment| directory.path_of(FileName::Segment(segment));
    let Recovery { salvaged, torn_bytes, .. } = recovery;
    if recovery.metadata_rebuilt {
        log::warn!(
            "{directory}: the metadata is missing or unusable; rebuilt it from {salvaged} stored \
             messages, some of which may have been acked"
        );
    } else if recovery.rotated {
        let (segment, recorded) = (found.recorded.segment, found.recorded.place.offset);
        log::warn!(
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
        let messages = missing.messages;
        log::error!(
            "{directory}: {messages} messages are lost with segments that are missing or emptied, \
             among them {known:?}"
        );
    }
    for &segment in &found.foreign {
        let path = path_of(segment);
        log::warn!("{directory}: ignoring {}: its header is that of another file", Shown(&path));
    }
}
