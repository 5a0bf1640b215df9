//! The end of every story: once the calls stop and the clock has moved on, everything that was due has
//! happened, the upkeep has stopped, and the story's I/O is in proportion to what it put.

use std::time::Duration;

use super::Run;
use crate::sim::layout::{self, Frame, MAX_HEADER_BYTES, Segment};

/// Longer than any wait, age limit or retention of a story, and than a failed compaction's next delay.
const QUIET_AFTER: Duration = Duration::from_secs(150);

/// A story writes at most so many times the bytes that it puts: the frames, zeros ahead of them, their
/// copies as dead letters, and compactions that each at least halve a segment.
const WRITTEN_PER_BYTE: u64 = 8;
/// Beside that, any step may make some checkpoints and start a segment.
const WRITTEN_PER_STEP: u64 = 48 << 10;
/// Any step may read what is stored a few times: an open after a crash, a seek's search, a get.
const READ_PER_BYTE_AND_STEP: u64 = 4;
const READ_PER_STEP: u64 = 32 << 10;

/// What a story has asked for.
#[derive(Default)]
pub(super) struct Work {
    steps: u64,
    bytes_put: u64,
    may_read: u64,
}

impl Work {
    pub fn count_step(&mut self) {
        self.steps += 1;
        self.may_read += READ_PER_STEP + READ_PER_BYTE_AND_STEP * self.bytes_put;
    }

    pub fn count_put(&mut self, frame: Frame) {
        self.bytes_put += frame.bytes;
    }
}

impl Run {
    /// The faults must have ended, but for the damage that they have done.
    pub(super) fn check_quiet_queue(&mut self) {
        self.open();
        self.work.count_step();
        // The first wait lets failed work be tried again, and the second has nothing left to do.
        self.wait(QUIET_AFTER);
        let (calls, before) = (self.disk.calls(), self.queue().stats());
        self.wait(QUIET_AFTER);
        self.check();

        let has_bad_block = self.disk.has_file(|_, file| !file.bad_blocks.is_empty());
        let is_route_full = self.life().route.is_some_and(|route| route.is_capped);
        let may_retry = has_bad_block || is_route_full || self.may_lack_room_to_compact();
        if !may_retry {
            assert!(self.disk.is_quiet(), "the upkeep of a quiet queue goes on: {before:?}");
            assert_eq!(self.disk.calls(), calls, "a quiet queue does I/O");
        }
        if !has_bad_block && !before.sync_failed {
            self.check_nothing_is_due();
        }

        let (Work { steps, bytes_put, may_read }, (read, written)) =
            (&self.work, self.disk.io_bytes());
        let may_write = WRITTEN_PER_BYTE * bytes_put + WRITTEN_PER_STEP * (steps + 1);
        assert!(may_retry || written <= may_write, "{written} bytes are written for {bytes_put}");
        assert!(may_retry || read <= *may_read, "{read} bytes are read for {bytes_put}");
    }

    fn may_lack_room_to_compact(&self) -> bool {
        let is_short =
            |cap| self.disk.bytes() + self.segments().into_values().max().unwrap_or(0) > cap;
        self.setup.compacts() && self.setup.cap().is_some_and(is_short)
    }

    /// [`wait`](Self::wait) has checked the checkpoint and the dead letters.
    fn check_nothing_is_due(&mut self) {
        assert_eq!(self.queue().stats().unsynced_bytes, 0, "a quiet queue is not synced");
        let depths =
            Vec::from_iter(self.life().readers.values().map(|reader| reader.consumer.depth()));
        let has_expired = self.setup.max_age.is_none() || depths.iter().all(|&depth| depth == 0);
        assert!(has_expired, "{depths:?} messages have not expired");

        let (needed, segments) = (self.needed_bytes(), self.segments());
        for (segment, len) in segments.into_iter().filter(|_| !needed.contains_key(&None)) {
            match needed.get(&Some(segment)) {
                Some(&needed) => {
                    let is_compacted = len <= self.compacted_len(segment, len, needed);
                    assert!(is_compacted, "segment {segment} has {len} bytes for {needed:?}");
                }
                None => {
                    // The one before the newest takes writes if the newest is a spare, or was never finished.
                    // Its header also stays behind two unfinished ones.
                    let later = self.segments().split_off(&(segment + 1));
                    // A roll can also fail with its header whole.
                    let may_have_failed_roll = self.life().has_failed
                        && later.values().next_back() <= Some(&MAX_HEADER_BYTES);
                    let is_unfinished = |&it: &Segment| {
                        !self
                            .disk
                            .is_file_sound(&layout::segment_name(it), layout::has_sound_header)
                    };
                    // That of a compacted segment is longer.
                    let is_bare_header = self
                        .disk
                        .is_file_sound(&layout::segment_name(segment), layout::is_bare_header);
                    let is_in_use = (later.len() <= 1
                        && later.values().all(|&len| len <= MAX_HEADER_BYTES))
                        || ((len <= MAX_HEADER_BYTES || is_bare_header)
                            && later.len() <= 2
                            && later
                                .keys()
                                .rev()
                                .skip(usize::from(may_have_failed_roll))
                                .all(is_unfinished));
                    assert!(
                        is_in_use,
                        "segment {segment} is acked, but stays: {:?}",
                        self.segments()
                    );
                }
            }
        }
    }
}
