//! Removes the files that retention has chosen. A failure here never stops the queue: it is logged
//! and counted, and tried again at later checkpoints.

use std::ops::Bound::{Excluded, Unbounded};

use super::Files;
use super::plan::Plan;
use crate::error::Result;
use crate::format::names::FileName;
use crate::format::position::SegmentNumber;
use crate::format::segment_file::Segment;
use crate::sys::{Access, is_media_error};

impl Files<'_> {
    /// Carries out a plan whose checkpoint is stored. `false` if a file is still there.
    pub(super) fn remove(&mut self, plan: &Plan) -> bool {
        let log = &self.engine.log;
        if plan.is_empty() {
            return true;
        }
        let mut is_complete = true;
        for &number in &plan.removals {
            let removed = self.remove_segment(number);
            let state = &mut self.state.retention;
            let is_new_failure = removed.is_err() && state.failed.insert(number);
            state.new_failures += u32::from(is_new_failure);
            if removed.is_ok() {
                state.failed.remove(&number);
                state.new_failures = 0;
            }
            if log.table().get(number).is_none() {
                state.acked.remove(&number);
            }
            is_complete &= self.report(removed, is_new_failure);
        }
        let last_copy = if plan.quarantine { Some(SegmentNumber::LAST) } else { plan.discarded };
        if let Some(last) = last_copy {
            let removed = self.remove_copies(last);
            let state = &mut self.state.retention;
            state.has_quarantine_failed = removed.is_err();
            if removed.is_ok() {
                state.discarded_through = None;
            }
            is_complete &= self.report(removed, true);
        }
        // A segment that a power cut brought back could lie behind a cursor that a seek has moved since.
        let synced = self.sync_directory();
        self.report(synced, true) && is_complete
    }

    fn report(&self, result: Result<()>, is_new: bool) -> bool {
        if let Err(error) = &result {
            let level = if is_new { log::Level::Warn } else { log::Level::Debug };
            self.engine.log.directory.housekeeping_failed(error, level);
        }
        result.is_ok()
    }

    fn remove_segment(&self, number: SegmentNumber) -> Result<()> {
        let (log, name) = (&self.engine.log, FileName::Segment(number));
        let table = log.table();
        let kept = table.get(number).filter(|segment| table.keeps_header(segment)).copied();
        drop(table);
        let Some(Segment { layout, has_header, .. }) = kept else {
            log.directory.remove(name)?;
            log.table().remove(number);
            return Ok(());
        };
        let file = log.directory.open_if_present(name, Access::Write)?;
        if let Some(file) = &file {
            match file.truncate(layout.header_bytes) {
                // A bad block cannot be cut in two. The name alone keeps the number from being reused.
                Err(error) if is_media_error(&error) => file.truncate(0)?,
                truncated => truncated?,
            }
        }
        log.table().insert(Segment { has_header, ..Segment::empty(number, layout) });
        file.map_or(Ok(()), |file| file.sync())
    }

    /// Notices segments that somebody has deleted to make room, and stops counting their bytes.
    /// Their messages are counted as lost when a reader reaches them. `true` if there were any.
    ///
    /// It looks at the oldest segment and at one other, a different one each time, and lists the
    /// directory only if one of those is gone.
    pub(super) fn find_deleted_segments(&mut self) -> Result<bool> {
        let (log, probed) = (&self.engine.log, &mut self.state.retention.probed);
        let (directory, active) = (&log.directory, log.written().segment);
        let takes_up_space =
            |segment: &&Segment| segment.file_bytes > 0 && segment.number() < active;
        let table = log.table();
        let oldest = table.range(..).find(takes_up_space).map(Segment::number);
        let other =
            table.range((Excluded(*probed), Unbounded)).find(takes_up_space).map(Segment::number);
        drop(table);
        *probed = other.unwrap_or_default();

        let mut is_any_gone = false;
        for number in oldest.into_iter().chain(other) {
            is_any_gone |= directory.stat(FileName::Segment(number))?.is_none();
        }
        if !is_any_gone {
            return Ok(false);
        }
        let files = directory.own_files(&directory.list()?);
        let mut table = log.table();
        let mut gone = Vec::from_iter(table.range(..).filter(takes_up_space).map(Segment::number));
        gone.retain(|&number| files.binary_search(&FileName::Segment(number)).is_err());
        for &number in &gone {
            table.set_file_bytes(number, 0);
        }
        Ok(!gone.is_empty())
    }
}
