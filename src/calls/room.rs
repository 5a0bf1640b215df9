//! What a put does at the cap: it removes what is acked, then compacts, and only then drops, waits
//! or fails. Puts that wait are served in the order of their arrival.

use std::sync::Arc;
use std::time::Duration;

use super::Parts;
use crate::config::WhenFull;
use crate::error::{Error, Result};
use crate::format::builder::EncodedFrame;
use crate::quota::{Growth, Quota};
use crate::retention::Goal;
use crate::sync::{Caller, Countdown, FOREVER, Waiter};

/// The first in line looks this often for room that nobody has announced, such as deleted files.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// One put's dealings with the line for room.
pub(super) struct Line<'a> {
    parts: &'a Arc<Parts>,
    caller: Caller,
    timeout: Countdown,
    may_wait: bool,
    /// Its place, once it has had to wait.
    waiter: Option<Waiter>,
    /// While the queue is empty, this put leaves no room for the puts ahead of it. Otherwise a task
    /// that nobody polls could keep an empty queue full.
    is_queue_empty: bool,
}

impl<'a> Line<'a> {
    #[inline]
    pub fn new(parts: &'a Arc<Parts>, timeout: Duration, caller: Caller) -> Self {
        let (may_wait, timeout) = (!timeout.is_zero(), Countdown::new(timeout));
        Self { parts, caller, timeout, may_wait, waiter: None, is_queue_empty: false }
    }

    /// The room that this put has to leave to those that have waited longer.
    pub fn needed_ahead(&self, quota: &Quota) -> Growth {
        let ticket = self.waiter.as_ref().map(Waiter::ticket);
        if self.is_queue_empty { Growth::default() } else { quota.needed_ahead_of(ticket) }
    }

    /// Returns when it is worth trying again to append.
    pub async fn find_room(&mut self, growth: Growth) -> Result<()> {
        let (parts, context, caller) = (self.parts, &self.parts.context, self.caller);
        let runtime = context.directory.runtime();
        let remaining = self.timeout.remaining(runtime);
        if self.may_wait && self.waiter.is_none() {
            // It joins before it looks, so that it misses no ack.
            let waiter = self.waiter.insert(context.putters.join(caller));
            context.quota.lock().join_line(waiter.ticket(), growth);
            return Ok(());
        }
        let ahead = self.needed_ahead(&context.quota.lock());
        let is_first = self.waiter.as_ref().is_none_or(Waiter::is_first);
        if is_first {
            let (parts, may_wait) = (parts.clone(), self.may_wait);
            if runtime.run(caller, move || make_room(&parts, growth + ahead, may_wait)).await? {
                return Ok(());
            }
            let is_empty = ahead != Growth::default() && self.parts.consumers.are_empty();
            let was_empty = std::mem::replace(&mut self.is_queue_empty, is_empty);
            if is_empty && !was_empty {
                return Ok(());
            }
            self.parts.retention.name_slowest_consumer();
        }

        let (Some(waiter), Some(remaining)) = (&self.waiter, remaining) else {
            return Err(Error::Full);
        };
        let poll = if is_first { POLL_INTERVAL } else { FOREVER };
        waiter.wait(remaining.min(poll)).await.map_err(|cause| context.no_thread(cause))
    }
}

impl Drop for Line<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(waiter) = self.waiter.take() {
            self.parts.context.quota.lock().leave_line(waiter.ticket());
            drop(waiter);
            self.parts.context.putters.wake_first();
        }
    }
}

/// `true` if something has changed, so that there may be room for `growth` now.
fn make_room(parts: &Parts, growth: Growth, may_wait: bool) -> Result<bool> {
    let (config, lacks_room) = (&parts.context.config, || parts.log.excess(growth) > 0);
    let checkpoint = |may_drop| {
        let goal = Goal::Room { growth, may_drop };
        // Other puts free and fill room all the time, so only a look with appends paused may
        // conclude that there is nothing to drop.
        if !may_drop && !parts.checkpointer.can_free_space(goal) {
            return Ok(false);
        }
        let pause = parts.log.pause();
        let (roller, mut checkpoint) = (pause.roller(), parts.checkpointer.lock());
        // Another put may have made the room meanwhile.
        if lacks_room() && parts.checkpointer.can_free_space(goal) {
            return checkpoint.run(goal, Some(&roller)).map(|_| true);
        }
        Ok(!lacks_room())
    };
    // A put that may wait leaves the compaction to the pool, and so keeps its deadline.
    let compact = || {
        let is_left_to_pool = may_wait && parts.jobs.compact_within(Duration::ZERO);
        !is_left_to_pool && parts.compactor.make_room(lacks_room)
    };
    let find_deleted_segments = || {
        // On Windows a stat opens the file, which can make the rename of a compaction fail.
        let _no_rename = cfg!(windows).then(|| parts.checkpointer.lock());
        parts.retention.find_deleted_segments()
    };
    if !lacks_room() || checkpoint(false)? || find_deleted_segments()? {
        return Ok(true);
    }
    if config.compacts() && compact() {
        return Ok(true);
    }
    let has_dropped = config.when_full == WhenFull::DropOldest && checkpoint(true)?;
    // A checkpoint in the background may have removed files since the first look.
    Ok(has_dropped || !lacks_room())
}

/// `growth` is what the put adds apart from the frame.
#[inline]
pub(super) fn check_can_ever_fit(
    quota: &Quota,
    frame: &EncodedFrame,
    growth: Growth,
) -> Result<()> {
    let len = frame.len();
    let Some(limit) = quota.max_frame_bytes(growth).filter(|&limit| len > limit) else {
        return Ok(());
    };
    let reason = format!("a frame of {len} bytes: max_disk_bytes has room for {limit} at most");
    Err(Error::MessageSize { reason })
}
