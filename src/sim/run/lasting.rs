//! The steps that bring faults which persist, and what each may cost.

use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use arbitrary::Arbitrary;

use super::Run;
use super::checks::Request;
use crate::sim::disk::QUEUE;
use crate::sim::fault::Crash;
use crate::sim::lasting::{BLOCK_BYTES, BadBlock, Condition};
use crate::sim::layout::{self, METADATA_BYTES, MIN_HEADER_BYTES};
use crate::sim::model::{Entry, Harm};
use crate::sim::scenario::Step;
use crate::{Error, Queue, Result};

const DAY: Duration = Duration::from_secs(86_400);

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Lasting {
    /// The condition begins after so many I/O calls, and holds for some steps.
    Impose {
        condition: Condition,
        calls: u8,
        steps: u8,
    },
    /// A block of a segment fails its checksum.
    BreakBlock {
        segment: u8,
        block: u8,
    },
    /// Kills the owner, and both slots of the metadata fail their checksums.
    BreakMetadata,
    /// A sealed segment cannot be removed or replaced. This is left out under a cap.
    Protect {
        segment: u8,
    },
    /// The owner has to notice, and is then killed.
    Change(DirectoryChange),
    SetClock(ClockJump),
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum DirectoryChange {
    Deleted,
    LockDeleted,
    /// A copy takes its path while the owner is closed or deleted. Then the original comes back.
    Hidden {
        deletes: bool,
    },
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum ClockJump {
    To1970,
    ToTomorrow,
    /// To the time that it would show if it had never been set.
    ToTrueTime,
}

/// The conditions that are imposed, and how many more steps each holds for.
#[derive(Default)]
pub(super) struct Imposed(Vec<(Condition, u8)>);

impl Run {
    pub(super) fn bring(&mut self, fault: Lasting) {
        match fault {
            Lasting::Impose { condition, calls, steps } => {
                self.disk.impose_after((calls % 16).into(), condition, Duration::MAX);
                // Little else happens during an outage.
                let most = if Condition::OUTAGES.contains(&condition) { 6 } else { 60 };
                self.imposed.0.push((condition, 1 + steps % most));
            }
            Lasting::BreakBlock { segment, block } => {
                self.break_block(segment.into(), block.into())
            }
            Lasting::BreakMetadata => self.break_metadata(),
            Lasting::Protect { segment } => self.protect(segment.into()),
            Lasting::Change(change) => self.change_directory(change),
            Lasting::SetClock(jump) => self.set_clock(jump),
        }
    }

    /// Ends the faults that do not last into `step`.
    pub(super) fn end_faults_before(&mut self, step: Step) {
        for (condition, _) in self.imposed.0.extract_if(.., |(_, steps)| *steps == 0) {
            self.disk.lift(condition);
        }
        self.imposed.0.iter_mut().for_each(|(_, steps)| *steps -= 1);
        let sets_cap = matches!(step, Step::Reopen(Some(setup)) if setup.cap.is_some());
        if sets_cap || matches!(step, Step::Delete) {
            self.disk.machine().medium.make_all_mutable();
        }
    }

    /// P3: it costs the frames that zeros in its place would cost, and no others.
    fn break_block(&mut self, nth: usize, block: usize) {
        let segments = self.segments();
        let Some(nth) = nth.checked_rem(segments.len()) else { return };
        // A live mapping would go on writing into the block, which a real one keeps in memory.
        if nth + 1 == segments.len() && self.setup.extras().mapped_appends {
            self.restart(Crash::Kill);
        }
        let segment = segments.into_keys().nth(nth).unwrap();
        let name = layout::segment_name(segment);
        let before = self.disk.files().remove(&name).unwrap();
        let Some(block) = block.checked_rem(before.len().div_ceil(BLOCK_BYTES)) else { return };
        // The zeros are for the model's own reading of the file.
        let mut after = before.clone();
        after.chunks_mut(BLOCK_BYTES).nth(block).unwrap().fill(0);
        let (sound, spared) = (layout::frames(segment, &before), layout::frames(segment, &after));
        // They could undo an earlier flip in a payload of zeros.
        if spared.iter().any(|frame| sound.iter().all(|other| other.bytes != frame.bytes)) {
            return;
        }
        self.learn_ids();
        self.note_if_compacted(segment);
        self.disk.corrupt(&name, |file| *file = after);
        self.disk.break_block(&name, block, BadBlock::Checksum);

        for frame in sound {
            if spared.iter().all(|other| other.bytes != frame.bytes) {
                let serials = self.serials_in(&frame);
                // A frame that holds only a mark may be in the tail too.
                if serials.first().is_none_or(|&serial| !self.model.entries[serial].is_recorded) {
                    self.damage_tail();
                }
                self.model.harm(serials, Harm::Corrupt);
            }
        }
        self.damaged_files.frames.insert(segment);
        if block == 0 {
            // What is left of a long header can no longer be told from frames.
            let is_cut_off = |entry: &&mut Entry| {
                entry.harm == Some(Harm::Missing)
                    && entry.id.map(layout::segment_of) == Some(segment)
            };
            if before.len() as u64 > MIN_HEADER_BYTES {
                let entries = self.model.entries.iter_mut().filter(is_cut_off);
                entries.for_each(|entry| entry.harm = Some(Harm::Corrupt));
            }
            self.note_damaged_header(segment);
        }
    }

    fn break_metadata(&mut self) {
        let name = layout::metadata_name();
        if self.disk.lens().remove(&name) >= Some(METADATA_BYTES) {
            self.restart(Crash::Kill);
            self.disk.corrupt(&name, |file| file[..METADATA_BYTES as usize].fill(0));
            (0..2).for_each(|slot| self.disk.break_block(&name, slot, BadBlock::Checksum));
            self.lose_metadata();
        }
    }

    pub(super) fn has_bad_block(&self, path: &Path) -> bool {
        self.disk.has_file(|name, file| path.ends_with(name) && !file.bad_blocks.is_empty())
    }

    /// A put that meets a bad block fails, and the next one starts a new segment.
    pub(super) fn put_past_bad_blocks(&mut self) {
        if self.disk.has_file(|_, file| !file.bad_blocks.is_empty()) {
            self.step(Step::Put { size: u8::MAX });
        }
    }

    fn protect(&mut self, nth: usize) {
        let sealed = Vec::from_iter(self.segments().into_keys().rev().skip(1));
        if let Some(nth) = nth.checked_rem(sealed.len()).filter(|_| self.setup.cap.is_none()) {
            self.disk.set_immutable(&layout::segment_name(sealed[nth]), true);
        }
    }

    /// It explains errors that are only counted, and none that a call returns.
    pub(super) fn has_protected_file(&self) -> bool {
        self.disk.has_file(|_, file| file.is_immutable)
    }

    fn change_directory(&mut self, change: DirectoryChange) {
        self.open();
        let Some(queue) = self.life.as_ref().map(|life| life.queue.clone()) else { return };
        match change {
            DirectoryChange::Deleted => {
                self.disk.delete_directory();
                self.check_is_noticed(queue.sync());
            }
            DirectoryChange::LockDeleted => {
                self.disk.remove(&format!("{QUEUE}.diskq.lock"));
                self.check_is_noticed(queue.sync());
            }
            DirectoryChange::Hidden { deletes } => self.hide_directory(queue, deletes),
        }
        self.disk.machine().events.has_failed = true;
        self.outcome(Request::Other, Ok(()));
        if let DirectoryChange::Deleted = change {
            self.forget_queue();
        }
        self.restart(self.disk.crashed().unwrap_or(Crash::Kill));
    }

    fn check_is_noticed(&self, result: Result<()>) {
        let has_failed = self.disk.machine().events.has_failed || self.disk.crashed().is_some();
        let is_noticed = match &result {
            Err(Error::SyncFailed { .. }) => true,
            other => other.is_err() && has_failed,
        };
        assert!(is_noticed, "a changed directory is not noticed: {result:?}");
    }

    /// The model is told nothing, so the original must keep every message.
    fn hide_directory(&mut self, queue: Queue, deletes: bool) {
        let (files, hidden) = (self.disk.files(), self.disk.at("hidden"));
        let peak_bytes = self.disk.machine().events.peak_bytes;
        self.disk.move_directory(&hidden);
        files.iter().for_each(|(name, bytes)| self.disk.corrupt(name, |it| it.clone_from(bytes)));
        if deletes {
            assert!(queue.delete().is_err(), "a queue that is not at its path is deleted");
        } else {
            self.check_is_noticed(queue.close());
        }
        assert!(self.disk.files() == files, "another queue's files are changed");
        hidden.move_directory(&self.disk);
        // The copy does not count against the cap.
        self.disk.machine().events.peak_bytes = peak_bytes;
    }

    fn set_clock(&mut self, jump: ClockJump) {
        let true_time = self.disk.true_time();
        self.set_wall_clock(match jump {
            // It stays after the epoch however often the story turns it back.
            ClockJump::To1970 => UNIX_EPOCH + DAY,
            ClockJump::ToTomorrow => true_time + DAY,
            ClockJump::ToTrueTime => true_time,
        });
        if self.life.is_some() {
            self.outcome(Request::Other, Ok(()));
        }
    }
}
