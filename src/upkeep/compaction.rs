//! The job that rewrites a sealed segment without the messages that nobody needs, and compresses it.
//!
//! The new file is written under a temporary name, synced, and renamed over the old one. Ids and
//! times stay. Corruption or any error abandons the work, and leaves the segment as it was.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::backoff::Cause;
use super::candidates::{Keep, Running};
use super::rewrite::{Outcome, Rewrite};
use super::{Files, Goal};
use crate::engine::Engine;
use crate::error::Result;
use crate::format::names::FileName;
use crate::format::segment_file::Segment;
use crate::log::Account;
use crate::sys::logger;
use crate::text::Shown;

/// Carries out the compaction that the upkeep has chosen.
pub(crate) fn run(engine: &Engine) -> Option<Duration> {
    let (log, directory) = (&engine.log, &engine.log.directory);
    let running = engine.files().state.candidates.running()?;
    let number = running.segment.number();
    let written = Rewrite::new(engine, &running).run();

    let mut files = engine.files();
    let outcome = match written {
        Ok(Outcome::Written(compacted)) => files.replace_segment(&running, compacted),
        other => other,
    };
    if !matches!(outcome, Ok(Outcome::Written(_))) {
        files.remove_compaction_output();
    }
    let is_hopeless = match &outcome {
        Ok(outcome) => matches!(outcome, Outcome::NotWorthwhile | Outcome::Corrupted),
        Err(error) => error.is_no_space(),
    };
    if is_hopeless && matches!(running.keep, Keep::From { .. }) {
        log.table().update(number, |segment| segment.is_oversized = false);
    }
    let (now, candidates) = (log.clock.uptime(), &mut files.state.candidates);
    let is_needed_only = matches!(running.keep, Keep::Needed { .. });
    let has_kept_all = matches!(&outcome, Ok(Outcome::Written(copy))
        if copy.summary.messages >= running.segment.summary.messages);
    if is_needed_only && (is_hopeless || has_kept_all) {
        candidates.unshrinkable.insert(number);
    }
    match outcome {
        Ok(Outcome::Written(_)) => {
            engine.compactions.fetch_add(1, SeqCst);
            candidates.done_with(number);
        }
        Ok(Outcome::NotWorthwhile) => {
            log.table().update(number, |segment| {
                segment.is_incompressible |= matches!(running.keep, Keep::All)
            });
            candidates.done_with(number);
        }
        Ok(Outcome::Corrupted) => {
            let path = directory.path_of(FileName::Segment(number));
            logger::warn!("{directory}: not compacting {}, which is damaged", Shown(&path));
            candidates.done_with(number);
        }
        Ok(Outcome::Cancelled) => candidates.try_again(&running, None),
        Ok(Outcome::NoRoom) => {
            let cause = Cause::Cap { used: log.table().cap.used() };
            candidates.try_again(&running, Some((cause, now)));
        }
        Err(error) => {
            let level = if candidates.is_failing() { log::Level::Debug } else { log::Level::Warn };
            directory.housekeeping_failed(&error, level);
            // The disk may still have room for a copy without the oldest messages, which is next.
            let is_delayed = !(is_needed_only && is_hopeless);
            candidates.try_again(&running, is_delayed.then_some((Cause::Error, now)));
        }
    }
    candidates.end_running();
    log.upkeep.wake();
    None
}

impl Files<'_> {
    fn replace_segment(&mut self, running: &Running, compacted: Segment) -> Result<Outcome> {
        let (log, number) = (&self.engine.log, compacted.number());
        if running.is_cancelled.load(SeqCst) {
            return Ok(Outcome::Cancelled);
        }
        if let Keep::Unacked { .. } | Keep::Needed { .. } = running.keep {
            self.raise_horizon_past(number);
        }
        // What is needed was judged by the consumers' state. Both slots must say the same, or the
        // loss of one would bring back a message that is no longer stored. They then also hold the
        // source marks, which packed frames do not.
        self.checkpoint_in_both_slots(Goal::Background)?;

        let mut table = log.table();
        // It may have been acked, discarded or deleted by hand meanwhile.
        if table.get(number).is_none_or(|now| table.is_below_floor(now) || !now.has_frames()) {
            return Ok(Outcome::NotWorthwhile);
        }
        table.swaps += 1;
        drop(table);
        let renamed = log.directory.rename(FileName::Compacting, FileName::Segment(number));
        let mut table = log.table();
        table.swaps += 1;
        renamed?;
        table.insert(compacted);
        table.cap.set(Account::Compacting, 0);
        table.cap.obtain_reserve();
        drop(table);
        if let Err(error) = self.sync_directory() {
            log.directory.housekeeping_failed(&error, log::Level::Warn);
        }
        Ok(Outcome::Written(compacted))
    }

    /// Removes the output of a compaction that did not finish.
    pub fn remove_compaction_output(&self) {
        let log = &self.engine.log;
        match log.directory.remove(FileName::Compacting) {
            Ok(()) => log.table().cap.set(Account::Compacting, 0),
            Err(error) => log.directory.housekeeping_failed(&error, log::Level::Warn),
        }
    }
}
