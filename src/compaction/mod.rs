//! Compaction: rewrites a sealed segment without the messages that nobody needs, and compresses it.
//!
//! The new file is written under a temporary name, synced, and renamed over the old one. Ids and
//! times stay. Corruption or any error abandons the work, and leaves the segment as it was.

mod backoff;
mod rewrite;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use self::backoff::Backoff;
use self::rewrite::{Outcome, Rewrite};
use crate::checkpoint::Checkpointer;
use crate::consumer::Consumers;
use crate::context::Context;
use crate::error::Result;
use crate::files::segment_file::Segment;
use crate::format::names::FileName;
use crate::format::position::{Id, SegmentNumber};
use crate::log::Log;
use crate::quota::Account;
use crate::retention::{Goal, Retention};
use crate::sync::{Guard, Mutex, Rank};
use crate::text::Shown;

/// A pinned segment is compacted once it has had no ack for about this long.
const INTERVAL: Duration = Duration::from_secs(1);
/// A rewrite that would free less than this is not worth its fsyncs.
const MIN_SAVING_BYTES: u64 = 256;

pub(crate) struct Compactor {
    context: Arc<Context>,
    log: Arc<Log>,
    consumers: Arc<Consumers>,
    retention: Arc<Retention>,
    checkpointer: Arc<Checkpointer>,
    /// How many callers want the compaction in progress to stop.
    cancellations: AtomicUsize,
    compactions: AtomicU64,
    /// Held for the whole of a compaction.
    candidates: Mutex<Candidates>,
}

#[derive(Default)]
pub(crate) struct Candidates {
    /// Read by every consumer, and kept by some unacked messages.
    pinned: BTreeSet<SegmentNumber>,
    /// The same, but with recent acks. What is left of them is probably just in flight.
    recent: BTreeSet<SegmentNumber>,
    /// The same, but `retain_acked` still keeps their acked messages.
    retained: BTreeSet<SegmentNumber>,
    /// The same, but the cap had no room for their copy. They are tried again with `recent`.
    too_large: BTreeSet<SegmentNumber>,
    /// The uptime at which `recent` last became `pinned`.
    aged_at: Duration,
    /// Unread by some consumer.
    uncompressed: BTreeSet<SegmentNumber>,
    /// The segments before this one have been considered for compression.
    considered: SegmentNumber,
    backoff: Backoff,
}

/// One segment to rewrite.
struct Choice {
    segment: Segment,
    /// The messages to keep, in order. `None` for all.
    keep: Option<Vec<Id>>,
}

impl Compactor {
    pub fn new(
        (context, log, consumers): (&Arc<Context>, &Arc<Log>, &Arc<Consumers>),
        retention: &Arc<Retention>,
        checkpointer: &Arc<Checkpointer>,
    ) -> Self {
        Self {
            context: context.clone(),
            log: log.clone(),
            consumers: consumers.clone(),
            retention: retention.clone(),
            checkpointer: checkpointer.clone(),
            cancellations: AtomicUsize::new(0),
            compactions: AtomicU64::new(0),
            candidates: Mutex::new(Rank::Compaction, Candidates::default()),
        }
    }

    pub fn compactions(&self) -> u64 {
        self.compactions.load(SeqCst)
    }

    /// Cancels the compaction in progress before its rename. None starts while the guard is held.
    pub fn cancel(&self) -> Guard<'_, Candidates> {
        self.cancellations.fetch_add(1, SeqCst);
        let mut candidates = self.candidates.lock();
        self.cancellations.fetch_sub(1, SeqCst);
        // A seek may make any segment unread again.
        candidates.considered = SegmentNumber::default();
        candidates
    }

    fn is_cancelled(&self) -> bool {
        self.cancellations.load(SeqCst) > 0
    }

    /// Compacts one segment, so that other queues' background work gets its turn in between. Returns
    /// how soon there may be another, even without a further call on the queue.
    pub fn run_once(&self) -> Option<Duration> {
        if self.compact_one(|| Some(!self.context.putters.is_empty())) {
            return Some(Duration::ZERO);
        }
        let Candidates { recent, retained, backoff, .. } = &*self.candidates.lock();
        (!recent.is_empty() || !retained.is_empty() || !backoff.is_empty()).then_some(INTERVAL)
    }

    /// Compacts one segment for a put that lacks room. `true` if there may be room now.
    pub fn make_room(&self, lacks_room: impl Fn() -> bool) -> bool {
        // A compaction that was in progress may have made it.
        self.compact_one(|| lacks_room().then_some(true)) || !lacks_room()
    }

    /// Returns whether it has rewritten a segment. `is_urgent` is called under the compaction lock,
    /// and returns `None` to skip the compaction, or else whether a put lacks room.
    fn compact_one(&self, is_urgent: impl FnOnce() -> Option<bool>) -> bool {
        let (directory, mut candidates) = (&self.context.directory, self.candidates.lock());
        let Some(is_urgent) = is_urgent().filter(|_| self.log.check_open().is_ok()) else {
            return false;
        };
        while let Some(choice) = self.choose(&mut candidates, is_urgent) {
            let outcome = self.compact(&choice);
            if !matches!(outcome, Ok(Outcome::Written(_))) {
                self.remove_output();
            }
            match outcome {
                Ok(Outcome::Written(_)) => {
                    self.compactions.fetch_add(1, SeqCst);
                    self.context.putters.wake_first();
                    return true;
                }
                Ok(Outcome::NotWorthwhile) => continue,
                Ok(Outcome::NoRoom) => {
                    candidates.too_large.extend(choice.keep.map(|_| choice.segment.number()));
                    continue;
                }
                Ok(Outcome::Corrupted) => {
                    let path = directory.path_of(FileName::Segment(choice.segment.number()));
                    log::warn!("{directory}: not compacting {}, which is damaged", Shown(&path));
                    continue;
                }
                Ok(Outcome::Cancelled) => {}
                Err(error) => {
                    let is_first = candidates.backoff.is_empty();
                    let level = if is_first { log::Level::Warn } else { log::Level::Debug };
                    directory.housekeeping_failed(&error, level);
                    candidates
                        .backoff
                        .failed(choice.segment.number(), directory.runtime().uptime());
                }
            }
            let Candidates { recent, uncompressed, .. } = &mut *candidates;
            if choice.keep.is_some() { recent } else { uncompressed }
                .insert(choice.segment.number());
            return false;
        }
        false
    }

    fn choose(&self, candidates: &mut Candidates, is_urgent: bool) -> Option<Choice> {
        let Candidates {
            pinned,
            recent,
            retained,
            too_large,
            aged_at,
            uncompressed,
            considered,
            backoff,
        } = candidates;
        let now = self.context.now();
        backoff.retain(|it| [&*pinned, recent, uncompressed].iter().any(|set| set.contains(&it)));
        let is_delayed = |number| backoff.is_delayed(number, now.uptime, is_urgent);
        if now.uptime >= *aged_at + INTERVAL {
            pinned.append(recent);
            pinned.append(too_large);
            *aged_at = now.uptime;
        }
        let (mut changed, first_unread) = self.retention.take_pinned();
        pinned.retain(|number| !changed.contains(number));
        recent.append(&mut changed);
        if is_urgent {
            pinned.append(recent);
        }
        let must_keep_acked = |number| {
            let table = self.log.table();
            let time = table
                .get(number)
                .map(|segment| self.retention.time_retained(&table, segment, &now));
            !is_urgent && time > Some(Duration::ZERO)
        };
        while retained.first().is_some_and(|&number| !must_keep_acked(number)) {
            pinned.extend(retained.pop_first());
        }
        // The newest segment is never rewritten: its header stands for the queue's settings.
        let newest = self.log.table().newest()?.number();
        while let Some(&number) = pinned.first().filter(|&&number| number < newest) {
            pinned.remove(&number);
            if must_keep_acked(number) {
                retained.insert(number);
            } else if is_delayed(number) {
                recent.insert(number);
            } else if let Some(choice) = self.sparse(number).filter(|_| number < first_unread) {
                return Some(choice);
            }
        }

        if !self.context.config.compresses {
            return None;
        }
        let table = self.log.table();
        let sealed = table.range(newest.min(*considered)..newest);
        uncompressed.extend(
            sealed
                .filter(|s| !s.layout.is_compacted && s.summary.messages > 0)
                .map(Segment::number),
        );
        drop(table);
        (*uncompressed, *considered) = (uncompressed.split_off(&first_unread), newest);
        let consumers = self.consumers.all();
        let is_being_read =
            |number| consumers.iter().any(|one| one.view(|backlog| backlog.is_inside(number)));
        let number =
            uncompressed.iter().copied().find(|&it| !is_delayed(it) && !is_being_read(it))?;
        uncompressed.remove(&number);
        Some(Choice { segment: *self.log.table().get(number)?, keep: None })
    }

    /// Chooses a pinned segment if dropping its acked messages frees about half of it.
    fn sparse(&self, number: SegmentNumber) -> Option<Choice> {
        let segment = *self.log.table().get(number)?;
        let mut keep = Vec::new();
        for consumer in self.consumers.all().iter() {
            keep.extend(consumer.lock().backlog.unacked().ids_in(number));
        }
        keep.sort_unstable();
        keep.dedup();
        let is_sparse = !segment.is_counted || keep.len() <= segment.summary.messages as usize / 2;
        (is_sparse && !keep.is_empty()).then_some(Choice { segment, keep: Some(keep) })
    }

    fn compact(&self, Choice { segment, keep }: &Choice) -> Result<Outcome> {
        let (directory, number) = (&self.context.directory, segment.number());
        let share = if keep.is_some() { 2 } else { 8 };
        let rewrite = Rewrite {
            context: &self.context,
            log: &self.log,
            segment,
            keep: keep.as_deref(),
            max_bytes: segment
                .file_bytes
                .saturating_sub(MIN_SAVING_BYTES.max(segment.file_bytes / share)),
            is_cancelled: &|| self.is_cancelled(),
        };
        let compacted = match rewrite.run()? {
            Outcome::Written(compacted) => compacted,
            other => return Ok(other),
        };

        if keep.is_some() {
            self.retention.raise_horizon_past(number);
        }
        // What is needed was judged by the consumers' state. Both slots must say the same, or the
        // loss of one would bring back a message that is no longer stored. They then also hold the
        // source marks, which packed frames do not.
        self.checkpointer.lock().run_in_both_slots(Goal::Background, None)?.into_result()?;

        let consumers = self.consumers.all();
        let readers: Vec<_> = consumers.iter().map(|consumer| consumer.reader.lock()).collect();
        let mut checkpoint = self.checkpointer.lock();
        if self.is_cancelled() {
            return Ok(Outcome::Cancelled);
        }
        let table = self.log.table();
        // It may have been acked, discarded or deleted by hand meanwhile.
        if table.get(number).is_none_or(|now| table.is_below_floor(now) || !now.has_frames()) {
            return Ok(Outcome::NotWorthwhile);
        }
        drop(table);
        directory.rename(FileName::Compacting, FileName::Segment(number))?;
        self.log.table().insert(compacted);
        self.context.quota.lock().set(Account::Compacting, 0);
        drop(readers);
        if let Err(error) = checkpoint.sync_directory() {
            directory.housekeeping_failed(&error, log::Level::Warn);
        }
        Ok(Outcome::Written(compacted))
    }

    /// Removes the output of a compaction that did not finish.
    pub fn remove_output(&self) {
        let directory = &self.context.directory;
        match directory.remove(FileName::Compacting) {
            Ok(()) => self.context.quota.lock().set(Account::Compacting, 0),
            Err(error) => directory.housekeeping_failed(&error, log::Level::Warn),
        }
    }
}
