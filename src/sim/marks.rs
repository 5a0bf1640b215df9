//! The model of one source: its mark may neither fall behind what is safe, nor pass what is lost.

use std::collections::BTreeSet;
use std::ops::Range;

use super::fault::Crash;
use super::model::Serial;

/// Marks count from 1, and 0 stands for none.
#[derive(Default)]
pub(super) struct Source {
    /// The highest mark that may be stored.
    pub highest: u64,
    /// The lowest that may be.
    pub lowest: u64,
    lowest_after_power_cut: u64,
    /// The lowest that the metadata may hold. No damage to a segment takes the mark below it.
    recorded: u64,
    /// The puts since the last open, by their marks.
    puts: Vec<(u64, Range<Serial>)>,
    /// Frames may be missing from the middle of the tail, and the mark stops there.
    may_have_gaps: bool,
    /// Frames that no checkpoint covers may be damaged, so the mark may fall back to `recorded`.
    has_damaged_tail: bool,
}

impl Source {
    pub fn begin_put(&mut self, mark: u64, batch: Range<Serial>) {
        self.highest = self.highest.max(mark);
        self.puts.push((mark, batch));
    }

    pub fn accept(&mut self, mark: u64, is_synced: bool) {
        self.lowest = mark;
        if is_synced {
            self.lowest_after_power_cut = mark;
        }
    }

    pub fn sync(&mut self) {
        (self.lowest_after_power_cut, self.recorded) = (self.lowest, self.lowest);
        self.has_damaged_tail = false;
    }

    pub fn crash(&mut self, crash: Crash) {
        if crash == Crash::PowerCut {
            self.drop_pages();
        }
    }

    pub fn drop_pages(&mut self) {
        (self.lowest, self.may_have_gaps) = (self.lowest_after_power_cut, true);
    }

    pub fn damage_tail(&mut self) {
        self.has_damaged_tail = true;
    }

    /// The mark may be forgotten.
    pub fn doubt(&mut self) {
        *self = Self { highest: self.highest, ..Self::default() };
    }

    /// Checks the mark that an `open` has found against the messages that it has found.
    pub fn settle(&mut self, mark: u64, present: &BTreeSet<Serial>, lost: &[Serial]) {
        assert!(mark <= self.highest, "mark {mark} was forgotten or never put");
        assert!(mark >= self.recorded, "the recorded mark {} fell to {mark}", self.recorded);
        if !self.has_damaged_tail {
            assert!(mark >= self.lowest, "the mark fell from {} to {mark}", self.lowest);
            for (put_mark, batch) in &self.puts {
                let is_lost = lost.iter().any(|serial| batch.contains(serial));
                assert!(!is_lost || mark < *put_mark, "a replay would skip lost {batch:?}");
                let is_present = present.range(batch.clone()).next().is_some();
                let is_covered = mark >= *put_mark || self.may_have_gaps;
                assert!(!is_present || is_covered, "a replay would repeat {batch:?}");
            }
        }
        *self = Self {
            highest: mark,
            lowest: mark,
            lowest_after_power_cut: mark,
            recorded: self.recorded,
            // An open on a full disk records nothing, so these last until a checkpoint.
            has_damaged_tail: self.has_damaged_tail,
            ..Self::default()
        };
    }
}
