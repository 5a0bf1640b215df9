//! Removes the files that retention has chosen. A failure here never stops the queue: it is logged
//! and counted, and tried again at later checkpoints.

use std::ops::Bound::{Excluded, Unbounded};

use super::{Plan, Retention};
use crate::error::Result;
use crate::files::segment_file::Segment;
use crate::format::names::FileName;
use crate::format::position::SegmentNumber;
use crate::quota::Account;
use crate::storage::{Access, is_media_error};

impl Retention {
    /// Carries out a plan whose checkpoint is stored. `false` if a file is still there.
    pub fn remove(&self, plan: &Plan) -> bool {
        if plan.is_empty() {
            return true;
        }
        let mut is_complete = true;
        for &number in &plan.removals {
            let removed = self.remove_segment(number);
            let mut state = self.state.lock();
            let is_new_failure = removed.is_err() && state.failed.insert(number);
            state.new_failures += u32::from(is_new_failure);
            if removed.is_ok() {
                (_, state.new_failures) = (state.failed.remove(&number), 0);
            }
            if self.log.table().get(number).is_none() {
                state.acked.remove(&number);
            }
            drop(state);
            is_complete &= self.report(removed, is_new_failure);
        }
        let last_bad = if plan.quarantine { Some(SegmentNumber::LAST) } else { plan.discarded };
        if let Some(last) = last_bad {
            let mut quarantine = self.context.quarantine.lock();
            let removed = quarantine.remove_through(&self.context.directory, last);
            let mut state = self.state.lock();
            state.has_quarantine_failed = removed.is_err();
            if removed.is_ok() && state.discarded_through <= Some(last) {
                state.discarded_through = None;
            }
            drop(state);
            self.context.quota.lock().set(Account::Quarantine, quarantine.bytes());
            is_complete &= self.report(removed, true);
        }
        // If a power cut brings an acked segment back, the next open removes it again.
        is_complete && self.report(self.context.directory.sync(), true)
    }

    /// Lets the next plan try the `.bad` files again.
    pub fn retry_quarantine(&self) {
        self.state.lock().has_quarantine_failed = false;
    }

    fn report(&self, result: Result<()>, is_new: bool) -> bool {
        let level = if is_new { log::Level::Warn } else { log::Level::Debug };
        result.inspect_err(|error| self.context.directory.housekeeping_failed(error, level)).is_ok()
    }

    fn remove_segment(&self, number: SegmentNumber) -> Result<()> {
        let (directory, name) = (&self.context.directory, FileName::Segment(number));
        let newest = self.log.table().newest().copied();
        let Some(Segment { layout, .. }) = newest.filter(|newest| newest.number() == number) else {
            return directory.remove(name).map(|()| self.log.table().remove(number));
        };
        let file = directory.open_if_present(name, Access::Write)?;
        file.iter().try_for_each(|file| match file.truncate(layout.header_bytes) {
            // A bad block cannot be cut in two. The name alone keeps the number from being reused.
            Err(error) if is_media_error(&error) => file.truncate(0),
            truncated => truncated,
        })?;
        self.log.table().insert(Segment::empty(number, layout));
        file.iter().try_for_each(|file| file.sync())
    }

    /// Notices segments that somebody has deleted to make room, and stops counting their bytes.
    /// Their messages are counted as lost when a reader reaches them. `true` if there were any.
    ///
    /// It looks at the oldest segment and at one other, a different one each time, and lists the
    /// directory only if one of those is gone.
    pub fn find_deleted_segments(&self) -> Result<bool> {
        let (directory, active) = (&self.context.directory, self.log.written().segment);
        let takes_up_space =
            |segment: &&Segment| segment.file_bytes > 0 && segment.number() != active;
        let mut state = self.state.lock();
        let table = self.log.table();
        let oldest = table.range(..).find(takes_up_space).map(Segment::number);
        let other = table
            .range((Excluded(state.probed), Unbounded))
            .find(takes_up_space)
            .map(Segment::number);
        state.probed = other.unwrap_or_default();
        drop((table, state));

        let mut is_any_gone = false;
        for number in oldest.into_iter().chain(other) {
            is_any_gone |= directory.stat(FileName::Segment(number))?.is_none();
        }
        if !is_any_gone {
            return Ok(false);
        }
        let mut gone: Vec<_> =
            self.log.table().range(..).filter(takes_up_space).map(Segment::number).collect();
        let files = directory.own_files(&directory.list_all()?);
        gone.retain(|&number| files.binary_search(&FileName::Segment(number)).is_err());
        gone.iter().for_each(|&number| self.log.table().set_file_bytes(number, 0));
        Ok(!gone.is_empty())
    }
}
