//! The steps that are calls on an open queue, and the puts among them.

use std::time::Duration;

use super::checks::Request;
use super::{Run, SOURCES};
use crate::Error;
use crate::log::put::{self, Syncing};
use crate::sim::delivery::DeliveryState;
use crate::sim::lasting::Condition;
use crate::sim::layout;
use crate::sim::marks::Source;
use crate::sim::model::{MIN_PAYLOAD_BYTES, Put, Return};
use crate::sim::scenario::{AtCap, Step, large_len_of, len_of, tenths};
use crate::sim::watchdog::without_waiting;
use crate::sys::Job;

/// The call that a put goes through.
#[derive(Clone, Copy)]
enum Way {
    Plain,
    /// With a source and a mark.
    From(usize, u64),
    Pipelined,
}

impl Run {
    pub(super) fn call(&mut self, step: Step) {
        let queue = self.queue();
        match step {
            Step::Put { size } => self.put(Way::Plain, &[len_of(size)]),
            Step::PutLarge { size } => self.put(Way::Plain, &[large_len_of(size)]),
            Step::PutBatch { messages, size } => self.put(Way::Plain, &lens(messages, size)),
            Step::PutPipelined { messages, size } => {
                self.put(Way::Pipelined, &lens(messages, size))
            }
            Step::Redrive(bits) => self.redrive(bits),
            Step::PutFrom { source, is_replay, messages, size } => {
                let source = usize::from(source) % SOURCES.len();
                let Source { lowest, highest, .. } = self.sources[source];
                let mark = if is_replay && lowest > 0 { lowest } else { highest + 1 };
                self.put(Way::From(source, mark), &lens(messages, size));
            }
            Step::ForgetSource(source) => {
                let source = usize::from(source) % SOURCES.len();
                self.sources[source].doubt();
                if self.outcome(Request::Other, queue.forget_source(SOURCES[source])).is_some() {
                    self.sources[source] = Source::default();
                }
            }
            Step::Get => _ = self.get(),
            Step::TryGet => _ = self.try_get(),
            Step::GetBatch { messages, size } => {
                self.get_batch(1 + usize::from(messages), len_of(size))
            }
            Step::Peek => self.peek(),
            Step::Consume(messages) => {
                for _ in 0..messages {
                    if self.get() == 0 {
                        break;
                    }
                    let newest = self.life().held.len() - 1;
                    self.settle(newest, None);
                    if self.disk.crashed().is_some() {
                        break;
                    }
                }
            }
            Step::Ack(held) => self.settle(held.into(), None),
            Step::Nack(held) => self.settle(held.into(), Some(Return::Nack)),
            Step::Drop(held) => self.settle(held.into(), Some(Return::Drop)),
            Step::RetryNow => {
                let (name, result) = (self.life().current, self.consumer().retry_now());
                self.model.of(name).states(|_, _| true).for_each(|state| state.tries.end_wait());
                self.reader(name).pause = Default::default();
                self.outcome(Request::Other, result);
            }
            Step::Release(held) => self.settle(held.into(), Some(Return::Release)),
            Step::RetryAfter { held, tenths: delay } => {
                self.settle(held.into(), Some(Return::RetryAfter(tenths(delay))))
            }
            Step::RetryAt { held, tenths: delay } => {
                self.settle(held.into(), Some(Return::RetryAt(tenths(delay))))
            }
            Step::BackOff { held, tenths: delay } => {
                self.settle(held.into(), Some(Return::BackOff(tenths(delay % 32))))
            }
            Step::Reject(held) => self.settle(held.into(), Some(Return::Reject)),
            Step::Switch(nth) => self.life().current = self.nth_consumer(nth),
            Step::Seek(target) => self.seek(target, false),
            Step::ResetTo(target) => self.seek(target, true),
            Step::OpenInVain => self.open_in_vain(),
            Step::Remove(message) => self.remove(message),
            Step::RemoveConsumer(nth) => self.remove_consumer(self.nth_consumer(nth)),
            Step::Sync => {
                let had_leftovers = std::mem::take(&mut self.life().may_have_leftovers);
                match self.outcome(Request::Other, queue.sync()) {
                    Some(()) => self.synced(),
                    None => self.life().may_have_leftovers |= had_leftovers,
                }
            }
            Step::Clear => self.clear(),
            Step::Finish => {
                queue.finish();
                if !std::mem::replace(&mut self.life().is_finished, true) {
                    self.life().last_due = self.uptime() + Duration::from_secs(60);
                }
            }
            Step::Wait(time) => self.wait(tenths(time % 32)),
            Step::Delete => self.delete(),
            other => unreachable!("{other:?} is no call"),
        }
        self.check();
    }

    fn clear(&mut self) {
        let depths = |run: &mut Self| run.life().readers.values().map(|r| r.consumer.depth()).max();
        let (depth, cleared) = (depths(self), self.queue().clear());
        self.model.entries.iter_mut().for_each(|entry| entry.stored.doubt());
        let Some(cleared) = self.outcome(Request::Other, cleared) else { return };
        assert_eq!((Some(cleared), depths(self)), (depth, Some(0)));
        for name in self.model.settings.consumers.clone() {
            self.model.of(name).states(|_, _| true).for_each(DeliveryState::leave);
        }
        self.model.entries.iter_mut().for_each(|entry| entry.stored.leave());
        self.synced();
    }

    /// After a crash and in an outage no file can be removed, so a put that needs their room would wait
    /// for ever.
    fn end_stuck_puts(&self) -> Job {
        let (disk, queue) = (self.disk.clone(), self.queue());
        let job = Job::new(&self.disk.runtime, move || {
            if disk.crashed().is_some() {
                queue.finish();
            }
            Condition::OUTAGES.into_iter().for_each(|outage| disk.lift(outage));
            None
        });
        job.run_within(Duration::from_secs(10));
        job
    }

    fn put(&mut self, way: Way, lens: &[usize]) {
        let source = if let Way::From(source, mark) = way { Some((source, mark)) } else { None };
        let queue = self.queue();
        let lens = &Vec::from_iter(lens.iter().map(|&len| len.max(MIN_PAYLOAD_BYTES)));
        let is_encrypted = self.life().encrypts;
        let frame = layout::Frame::new(source.map(|(it, _)| SOURCES[it]), lens, is_encrypted);
        let is_short_of_space = self.may_be_short_of_space(frame);
        let had_leftovers = self.may_be_full_of_leftovers(frame);
        let may_be_stuck = had_leftovers || (is_short_of_space && self.has_protected_file());
        if self.setup.at_cap == AtCap::Block && (may_be_stuck || self.may_be_full(frame, false)) {
            return;
        }
        let may_drop = may_be_stuck || self.may_be_full(frame, true);
        let is_in_vain = self.is_dropping_in_vain(frame);
        let dropped =
            |run: &mut Self| run.life().readers.values().map(|it| it.last.dropped).sum::<u64>();
        let (dropped_before, bytes_before) = (dropped(self), self.disk.bytes());
        self.work.count_put(frame);
        let (time, uptime) = (self.wall_clock(), self.uptime());
        let is_compressible = self.setup.extras().is_compressible;
        let rescue = is_short_of_space.then(|| self.end_stuck_puts());
        let batch = self.model.begin_put(lens, Put { time, uptime, is_compressible, is_encrypted });
        let payloads = self.model.entries[batch.clone()].iter().map(|entry| &entry.payload);
        let result = without_waiting(|| match way {
            Way::Plain => queue.put_batch(payloads).map(Some),
            Way::From(source, mark) => queue.put_from(SOURCES[source], mark, payloads),
            Way::Pipelined => {
                let (engine, log) = (queue.engine(), &queue.engine().log);
                let ids =
                    put::put(engine, None, payloads, log.config.put_timeout(), Syncing::ByCaller)?;
                log.sync().map(|()| ids)
            }
        });
        drop(rescue);
        // If it fails to remove a file, it waits for the checkpoint that tries again.
        let waited = self.uptime() - uptime;
        self.model.delay_put(batch.clone(), waited);
        let is_unknown =
            self.disk.crashed().is_some() || matches!(result, Err(Error::SyncFailed { .. }));
        let source =
            source.map(|(source, mark)| (source, mark, mark > self.sources[source].lowest));
        let is_new = source.is_none_or(|(_, _, is_new)| is_new);
        if !is_new || (result.is_err() && !is_unknown) {
            self.model.refuse(batch.clone());
        } else if let Some((source, mark, _)) = source {
            self.sources[source].begin_put(mark, batch.clone());
        }

        let ids = self.outcome(Request::Put(frame, had_leftovers), result);
        // At the floor it waits for space that a removal should have freed, but a truncation took before.
        let may_await_space =
            self.setup.floor() > 0 && is_short_of_space && self.life().may_overcount_bytes;
        assert!(
            waited.is_zero() || self.life().may_have_leftovers || may_await_space,
            "P10: a put with room waits"
        );
        if dropped(self) > dropped_before {
            assert!(
                may_drop || self.life().has_failed,
                "P3: messages are dropped far from the limit"
            );
            assert!(!is_in_vain, "P3: messages are dropped although that cannot restore the floor");
        }
        self.check_floor(bytes_before);
        self.release(is_short_of_space);
        let Some(ids) = ids else { return };
        assert!(!self.life().is_finished, "a finished queue took a put");
        assert_eq!(ids.is_some(), is_new, "a replay was queued, or a new put was not");
        let Some(ids) = ids else { return };
        self.model.accept(batch, ids);
        if let Some(unsynced) = self.setup.is_synced.then_some(0).or(self.setup.sync_every()) {
            self.model.sync_puts(unsynced);
        }
        if let Some((source, mark, _)) = source {
            assert_eq!(queue.source_mark(SOURCES[source]), Some(mark));
            self.sources[source].accept(mark, self.setup.is_synced);
        }
    }
}

/// Up to seven lengths, each shorter than the last.
fn lens(messages: u8, size: u8) -> Vec<usize> {
    (1..=usize::from(messages % 8)).map(|nth| len_of(size) / nth).collect()
}
