//! The floor on the file system's available space. Other programs use that space too, so it is measured
//! again after every few writes, and estimated from the queue's own files in between.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::Log;
use super::cap::{Cap, Growth};
use crate::error::{Error, Result};
use crate::sys::{Directory, Space};

/// The log grows by no more than this on one measurement. Sixteen queues that all miss a neighbour's
/// write then pass the floor by 1 MiB.
const MEASURE_EVERY_BYTES: u64 = 64 << 10;
/// A segment is an eighth of the room above the floor, but no shorter than this.
const MIN_SEGMENT_BYTES: u64 = 16 << 10;

pub(crate) struct Floor {
    min_free_bytes: u64,
    total_bytes: u64,
    /// The available space and the queue's files together, at the last measurement.
    budget: u64,
    /// By how much the log has grown since then.
    unmeasured: u64,
}

impl Floor {
    /// `None` if no floor is asked for, or the file system reports no size.
    pub fn new(directory: &Directory, min_free_bytes: u64) -> Result<Option<Self>> {
        if min_free_bytes == 0 {
            return Ok(None);
        }
        let Space { total, available } = directory.space()?;
        if (1..=min_free_bytes).contains(&total) {
            return Err(Error::invalid(format!(
                "min_free_bytes is {min_free_bytes}, but the file system of {directory} has only {total} \
                 bytes in all"
            )));
        }
        let floor = Self { min_free_bytes, total_bytes: total, budget: available, unmeasured: 0 };
        Ok((total > 0).then_some(floor))
    }

    /// The most that the queue's files may take.
    fn limit(&self) -> u64 {
        self.budget.saturating_sub(self.min_free_bytes)
    }

    /// How far below the floor the file system would be if the queue's files took so many bytes.
    #[inline]
    pub(super) fn shortfall(&self, bytes: u64) -> u64 {
        bytes.saturating_add(self.min_free_bytes).saturating_sub(self.budget)
    }

    /// Counts growth of the log. `true` if the space has to be measured before it is written.
    #[inline]
    pub(super) fn must_measure_for(&mut self, bytes: u64) -> bool {
        self.unmeasured += bytes;
        self.unmeasured > MEASURE_EVERY_BYTES
    }

    /// Fails if a frame of `len` bytes would not fit even on an empty disk.
    #[inline]
    pub(super) fn check_can_ever_fit(&self, len: u64) -> Result<()> {
        if len <= self.total_bytes - self.min_free_bytes {
            Ok(())
        } else {
            Err(self.too_large(len))
        }
    }

    #[cold]
    fn too_large(&self, len: u64) -> Error {
        let Self { min_free_bytes, total_bytes, .. } = self;
        let limits =
            format!("the file system has {total_bytes}, and min_free_bytes is {min_free_bytes}");
        Error::MessageSize { reason: format!("a frame of {len} bytes: {limits}") }
    }
}

impl Cap {
    /// The part of a segment to allocate before it takes this `growth`. The space that a file system
    /// reports may be off by the segment's length. So where sixteen such errors would pass the floor, the
    /// space is asked for in steps.
    #[inline]
    pub(super) fn exact_allocation(
        &self,
        growth: Range<u64>,
        roll_bytes: u64,
    ) -> Option<Range<u64>> {
        let step_end = |len: u64| len.next_multiple_of(MEASURE_EVERY_BYTES);
        let is_due = self.floor.is_some()
            && step_end(growth.start) < growth.end
            && self.below_floor(Growth::bytes(growth.end.saturating_mul(16))) > 0;
        is_due.then(|| growth.start..step_end(growth.end).min(roll_bytes).max(growth.end))
    }
}

impl Log {
    /// Measures the available space, if there is a floor. After an error the estimate stays.
    pub fn measure_space(&self) -> Result<()> {
        let table = self.table();
        let Some(before) = table.cap.floor.as_ref().map(|_| table.cap.used()) else {
            return Ok(());
        };
        drop(table);
        let space = self.directory.space();
        let cap = &mut self.table().cap;
        // Files may have changed meanwhile, and the smaller figure is the safe one.
        let used = cap.used().min(before);
        let Some(floor) = &mut cap.floor else { return Ok(()) };
        floor.unmeasured = 0;
        floor.budget = space?.available.saturating_add(used);
        let share = (floor.limit() / 8).max(MIN_SEGMENT_BYTES);
        self.roll_bytes.store(self.config.roll_bytes().min(share), Relaxed);
        Ok(())
    }

    /// The size at which a new segment is started.
    #[inline]
    pub(super) fn roll_bytes(&self) -> u64 {
        self.roll_bytes.load(Relaxed)
    }
}
