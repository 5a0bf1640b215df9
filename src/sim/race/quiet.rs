//! The check of a quiet queue. Once the calls stop and the clock has moved on, everything that was due
//! has happened, the upkeep has stopped running, and the I/O has been in proportion to the puts.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::CONSUMERS;
use super::life::{Life, World};
use super::threads::ThreadId;
use crate::format::position::Id;
use crate::format::segment_file::Segment;
use crate::log::Growth;
use crate::sys::FOREVER;

/// Every retry, age limit and pause after an error is over by then.
const ALL_DONE_AFTER: Duration = Duration::from_secs(15);
/// A timer for the suspects of a crash may ring once more, after a minute.
const AT_REST_AFTER: Duration = Duration::from_secs(75);

/// A put counts as at least a page, because it may cost a checkpoint. So does an open.
pub(super) const LEAST_PUT_BYTES: u64 = 4 << 10;
/// A whole run writes, and reads, at most these multiples of the bytes put. The reads include those
/// of replays and of every consumer.
const WRITTEN_PER_BYTE_PUT: u64 = 6;
const READ_PER_BYTE_PUT: u64 = 32;

/// A generous guess at what a message takes beside its payload.
const MESSAGE_OVERHEAD_BYTES: u64 = 96;
/// A compaction has to pay for its header, and to save a little beyond that.
const LEAST_SAVING_BYTES: u64 = 512;

impl Life {
    /// No call may be in progress, except for `getters` that wait, each with its consumer.
    pub fn check_quiet(&self, getters: &[(usize, ThreadId)]) {
        let World { disk, threads, .. } = &*self.world;
        self.wait_without_calls(ALL_DONE_AFTER);
        let mut unacked = BTreeMap::new();
        for &index in self.consumers.keys() {
            let is_waiting = |&(of, getter): &(_, _)| of == index && threads.is_alive(getter);
            if !self.world.model().is_removed(index) {
                unacked.extend(self.check_consumer(index, getters.iter().any(is_waiting)));
            }
        }
        // After a failed fsync, only acks are still recorded.
        if !self.queue.stats().sync_failed {
            self.check_segments(&unacked);
            self.world.model().note_quiet();
        }

        self.wait_without_calls(AT_REST_AFTER);
        let next = threads.time_to_next_timeout();
        assert!(next == FOREVER, "P10: the upkeep of a quiet queue runs again in {next:?}");
        let (_, written) = disk.io_bytes();
        self.probe();
        assert_eq!(disk.io_bytes().1, written, "P10: the upkeep had work, and was not woken");
        self.check_io();
    }

    fn wait_without_calls(&self, time: Duration) {
        let World { disk, threads, .. } = &*self.world;
        loop {
            threads.wait_for_idle();
            let end = self.world.model().session.last_call + time;
            match end.saturating_sub(threads.now()) {
                Duration::ZERO => return,
                remaining => disk.runtime.sleep(remaining),
            }
        }
    }

    /// Returns the length of each of its unacked messages.
    fn check_consumer(&self, index: usize, has_waiter: bool) -> BTreeMap<Id, u64> {
        let (stats, name) = (self.consumers[&index].stats(), CONSUMERS[index]);
        let fail = |what| panic!("{what}, for {name} of a quiet queue: {stats:?}");
        let can_move = self.dead_letters.as_ref().is_none_or(|it| !it.stats().sync_failed);
        if stats.in_flight > 0 {
            fail("P3: messages are in flight that nobody holds");
        } else if stats.retrying > 0 {
            fail("P3: a wait has not ended");
        } else if stats.scheduled > 0 && can_move && self.has_route.load(SeqCst) {
            fail("P3: dead letters have not been moved");
        } else if stats.depth > stats.scheduled && has_waiter {
            fail("P10: a getter waits beside a message");
        } else if stats.depth > 0 && self.world.race.max_age.is_some() {
            fail("P3: old messages have not expired");
        } else if stats.sync_failed {
            return BTreeMap::new();
        }
        let (depth, messages) = self.world.inspect(index).unwrap();
        if stats.unsynced_bytes > 0 || depth != stats.depth {
            fail("P5: the last checkpoint is missing");
        }
        messages.iter().map(|message| (Id(message.id()), message.len() as u64)).collect()
    }

    /// What is acked is removed, what is mostly acked is compacted, and what is unread is compressed.
    fn check_segments(&self, unacked: &BTreeMap<Id, u64>) {
        let engine = self.queue.engine();
        let mut sealed = Vec::from_iter(engine.log.table().range(..).copied());
        sealed.pop();
        let first_unread = engine.each_backlog(|backlog| backlog.reading()).flatten().min();
        for segment in sealed {
            let Segment { file_bytes, layout, summary, .. } = segment;
            let number = segment.number();
            let fail = |what| panic!("P9: a quiet queue keeps {what}: {segment:?}");
            let lens = unacked.range(number.id(0)..number.next().id(0)).map(|(_, len)| len);
            let messages = lens.clone().count() as u64;
            let needed = lens.sum::<u64>() + messages * MESSAGE_OVERHEAD_BYTES;
            // A copy has a longer header. If it is longer than the reserve, the cap may refuse it.
            let copy_bytes = needed + 2 * layout.header_bytes;
            let has_room_for_copy = copy_bytes <= engine.log.config.roll_bytes()
                || engine.log.table().cap.overrun(Growth::bytes(copy_bytes)) == 0;
            if first_unread.is_some_and(|first| first <= number) {
                let is_begun = engine.each_backlog(|it| it.is_inside(number)).any(|it| it);
                let is_plain = !layout.is_compacted && !segment.is_incompressible;
                if engine.log.config.compresses && is_plain && messages > 0 && !is_begun {
                    fail("an unread segment uncompressed");
                }
            } else if messages == 0 {
                fail("a segment that nobody needs");
            } else if self.world.race.compacts
                && messages < summary.messages.into()
                && needed < file_bytes / 2
                && needed + LEAST_SAVING_BYTES < file_bytes
                && has_room_for_copy
            {
                fail("a segment that is mostly acked");
            }
        }
    }

    fn check_io(&self) {
        let (read, written) = self.world.disk.io_bytes();
        let put = self.world.model().counted_put_bytes;
        let may_read = READ_PER_BYTE_PUT * put + self.world.model().inspected_bytes;
        let is_modest = written <= WRITTEN_PER_BYTE_PUT * put && read <= may_read;
        assert!(is_modest, "P9: puts of {put} bytes cost {written} bytes written and {read} read");
    }
}
