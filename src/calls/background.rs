//! A queue's background work: timed checkpoints, expiry, the next segment, and compaction. It runs
//! on the pool that all queues share, and only while there is something to do.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use super::{Parts, maintain};
use crate::checkpoint::Recorded;
use crate::log::AppendLock;
use crate::retention::Goal;
use crate::sync::{Job, Runtime};

/// How jobs find their queue, which is assembled after them. They do not keep it alive.
#[derive(Default)]
pub(super) struct PartsRef(Arc<OnceLock<Weak<Parts>>>);

impl PartsRef {
    pub fn job(&self, runtime: &Arc<Runtime>, work: fn(&Parts)) -> Job {
        let parts_ref = self.0.clone();
        Job::new(runtime, move || {
            parts_ref.get().and_then(Weak::upgrade).into_iter().for_each(|it| work(&it))
        })
    }

    pub fn set(&self, parts: Parts) -> Arc<Parts> {
        let parts = Arc::new(parts);
        self.0.get_or_init(|| Arc::downgrade(&parts));
        parts
    }
}

/// The jobs beside [`tick`]. If no thread can be started for one, puts do its work when they need it.
pub(super) struct Jobs {
    spare: Job,
    compaction: Job,
    /// The last timed checkpoint has failed.
    is_failing: AtomicBool,
}

impl Jobs {
    pub fn new(parts_ref: &PartsRef, runtime: &Arc<Runtime>) -> Self {
        let (spare, compaction) =
            (parts_ref.job(runtime, prepare_spare), parts_ref.job(runtime, compact));
        Self { spare, compaction, is_failing: AtomicBool::new(false) }
    }

    pub fn prepare_spare(&self) {
        _ = self.spare.run_within(Duration::ZERO);
    }

    /// `false` if there is no thread for it.
    pub fn compact_within(&self, delay: Duration) -> bool {
        self.compaction.run_within(delay).is_ok()
    }

    pub fn cancel(&self) {
        self.spare.cancel();
        self.compaction.cancel();
    }
}

/// Schedules what a queue that has just been opened has to do even if it gets no call.
pub(super) fn start(parts: &Parts) {
    let Parts { context, retention, .. } = parts;
    match retention.retains_acked() {
        true => context.timers.arm(Some(Duration::ZERO)),
        false => context.timers.arm(retention.time_to_next()),
    }
    if context.config.compacts() {
        parts.jobs.compact_within(Duration::ZERO);
    }
}

/// Lets a call stand in for the thread that could not be started.
#[inline]
pub(super) fn tick_if_overdue(parts: &Parts) {
    if parts.context.directory.runtime().is_forked() {
        return;
    }
    parts.context.timers.retry_thread();
    if parts.context.timers.is_overdue() {
        tick(parts);
    }
}

/// Does what the queue's timers call for.
pub(super) fn tick(parts: &Parts) {
    let Parts { context, retention, .. } = parts;
    if parts.log.check_open().is_err() {
        return;
    }
    retention.expire(&context.now());
    let due = context.timers.take_due();
    // Before the look at what is due, so that nothing runs out unseen between the two.
    context.timers.arm(retention.time_to_next());
    if due.checkpoint || (retention.retains_acked() && retention.can_free_space(Goal::Background)) {
        checkpoint(parts);
    }
    if due.is_idle {
        parts.consumers.all().iter().for_each(|consumer| consumer.go_idle());
    }
    if context.config.compacts() && (due.checkpoint || due.is_idle) {
        parts.jobs.compact_within(Duration::ZERO);
    }
    context.timers.arm(retention.time_to_next());
}

fn checkpoint(parts: &Parts) {
    // The checkpoint returns any error of these two checks.
    if parts.log.check_identity().is_ok()
        && let Ok(AppendLock::Held(appender)) = parts.log.lock_for_append()
        && let Err(error) = appender.pad_last_page()
    {
        parts.context.directory.housekeeping_failed(&error, log::Level::Debug);
    }
    let upgraded = maintain::store_due_times(parts);
    let recorded =
        parts.checkpointer.lock().run(Goal::Background, None).and_then(Recorded::into_result);
    // `stats` counts each failure. The log gets only the first of a series.
    let error = recorded.and(upgraded).err().filter(|_| parts.log.check_open().is_ok());
    let was_failing = parts.jobs.is_failing.swap(error.is_some(), Relaxed);
    if let Some(error) = error {
        let level = if was_failing { log::Level::Debug } else { log::Level::Error };
        log::log!(level, "{}: a background checkpoint failed: {error}", parts.context.directory);
    }
}

fn prepare_spare(parts: &Parts) {
    // The put that needs the segment tries again, and returns the error.
    if let Err(error) = parts.log.prepare_spare() {
        log::debug!("{}: the next segment is not prepared: {error}", parts.context.directory);
    }
}

fn compact(parts: &Parts) {
    if let Some(delay) = parts.compactor.run_once().filter(|_| parts.log.check_open().is_ok()) {
        parts.jobs.compact_within(delay);
    }
}
