//! What must hold after every call, and which errors the model can explain.

use std::io::ErrorKind;
use std::time::Duration;

use super::{Life, Run};
use crate::sim::layout::Frame;
use crate::sim::marks::Source;
use crate::sim::scenario::AtCap;
use crate::{Error, Result, Stats};

/// The kind of a call, as far as it decides which errors are possible.
#[derive(Clone, Copy, Debug)]
pub(super) enum Request {
    Put(Frame),
    /// A get of any kind, or a peek.
    Get,
    Other,
}

impl Run {
    /// Tells the model what the disk and the clock have done. `true` if a call has failed.
    pub(super) fn take_events(&mut self) -> bool {
        let events = std::mem::take(&mut self.disk.machine().events);
        let peak_bytes = events.peak_bytes;
        assert!(peak_bytes <= self.setup.cap().unwrap_or(u64::MAX), "grew to {peak_bytes} bytes");
        if events.has_dropped_segment_pages {
            self.model.drop_pages();
            self.sources.iter_mut().for_each(Source::drop_pages);
        }
        if events.has_refused_metadata {
            self.note_early_removals();
        }
        let max_age = self.setup.max_age().unwrap_or(Duration::MAX);
        self.model.expire(self.cutoff(), self.uptime().saturating_sub(max_age));
        events.has_failed
    }

    /// Checks that an error has a reason. `None` for an error, or if the process died in the call.
    pub(super) fn outcome<T>(&mut self, request: Request, result: Result<T>) -> Option<T> {
        let has_failed = self.take_events();
        let life = self.life();
        life.may_overcount_bytes |= has_failed;
        let (stats, is_finished) = (life.queue.stats(), life.is_finished);
        let last = std::mem::replace(&mut life.last, stats.clone());
        self.model.remove_oldest(stats.dropped + stats.cleared - last.dropped - last.cleared);

        let may_fail_checkpoint = || has_failed || self.may_outgrow_metadata();
        assert!(
            stats.checkpoint_errors == last.checkpoint_errors || may_fail_checkpoint(),
            "P5: a checkpoint failed with no fault"
        );
        assert!(stats.sync_failed == last.sync_failed || has_failed, "P2: no sync has failed");
        let is_excused = match (&result, request) {
            (Ok(_), _) => true,
            (Err(Error::Io { .. }), _) if has_failed => true,
            (Err(Error::Io { source, .. }), Request::Put(_) | Request::Other) => {
                source.kind() == ErrorKind::StorageFull && self.may_outgrow_metadata()
            }
            (Err(Error::SyncFailed { .. }), Request::Put(_) | Request::Other) => stats.sync_failed,
            (Err(Error::Full), Request::Put(frame)) => {
                self.setup.at_cap == AtCap::Reject && stats.depth > 0 && self.may_be_full(frame)
            }
            (Err(Error::MessageSize { .. }), Request::Put(frame)) => self.may_never_fit(frame),
            (Err(Error::Closed), Request::Put(_)) => is_finished,
            // `check` goes on to hold this depth against the model.
            (Err(Error::Closed), Request::Get) => is_finished && stats.depth == 0,
            (Err(_), _) => false,
        };
        assert!(is_excused, "an error with no reason: {:?} for {request:?}", result.err());
        result.ok().filter(|_| self.disk.crashed().is_none())
    }

    /// What holds between any two calls.
    pub(super) fn check(&self) {
        let Some(Life { queue, at_open, damaged, .. }) = &self.life else { return };
        let (stats, depth) = (queue.stats(), self.model.depth());
        let is_within = (depth.start..=depth.end).contains(&stats.depth);
        assert!(is_within, "P7: {stats:?} for a depth of {depth:?}");
        assert_eq!(stats.damaged, *damaged, "P3: a call that reads no message counts damage");
        let may_drop = self.setup.at_cap == AtCap::DropOldest && self.setup.cap.is_some();
        assert!(stats.dropped == 0 || may_drop, "P3: messages were dropped");
        let out = |s: &Stats| s.acks + s.dropped + s.expired + s.damaged + s.cleared + s.depth;
        assert_eq!(out(at_open) + stats.puts, out(&stats), "P3: {at_open:?} became {stats:?}");
        assert!(stats.disk_bytes >= self.disk.bytes(), "bytes are not counted");
        assert_eq!(stats.oldest.is_some(), stats.depth > 0);
        if let Some(oldest) = self.model.oldest().filter(|_| depth.start == stats.depth) {
            assert!(stats.oldest <= Some(oldest), "the lag is too short");
        }
    }
}
