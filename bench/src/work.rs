//! The timed loops. Every contestant runs the same ones.
//!
//! The first put or get is never timed, because some contestants open their files only then.

use std::sync::{Barrier, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use diskq::Durability;

use crate::contestants::{Contestant, Handle, Setup};
use crate::machine;
use crate::messages::{Check, Source};
use crate::threads::joined;

/// Whichever comes first ends a thread's loop, so a slow contestant does less.
#[derive(Clone, Copy)]
pub struct Limit {
    pub time: Duration,
    pub bytes: u64,
}

#[derive(Clone, Copy)]
pub enum Work {
    Put {
        threads: usize,
        batch: usize,
    },
    PutThenSync,
    /// From a backlog of single puts, which is synced and still in the page cache.
    Get,
    /// Timed until the getter has the last message.
    Both,
    /// One put each `gap`.
    Paced {
        gap: Duration,
    },
}

/// What [`Work::Paced`] returns, in seconds. The last is counted from when a put was due, so it
/// includes the puts that a stall holds up.
pub const LATENCIES: [&str; 5] = ["p50", "p99", "p99.9", "max", "p99.9 from due"];

impl Work {
    /// Returns the messages a second, or the [`LATENCIES`].
    pub fn run(self, contestant: Contestant, setup: &Setup, limit: Limit) -> Result<Vec<f64>> {
        // Reading queue-file back takes several calls for each message, so it is given fewer.
        let share = if contestant == Contestant::QueueFile { 8 } else { 1 };
        let limit = Limit { bytes: limit.bytes / share, ..limit };
        let run = Run { contestant, setup, limit };
        let rate = match self {
            Self::Put { threads, .. } if contestant == Contestant::DiskqTasks => {
                crate::tasks::put(setup, threads, limit.time)?
            }
            Self::Put { threads, batch } => run.put(threads, batch)?,
            Self::PutThenSync => run.put_then_sync()?,
            Self::Get => run.get()?,
            Self::Both if contestant == Contestant::DiskqAlone => run.put(1, 1)?,
            Self::Both => run.both()?,
            Self::Paced { gap } => return run.paced(gap),
        };
        Ok(vec![rate])
    }
}

pub fn rate(messages: u64, start: Instant) -> f64 {
    messages as f64 / start.elapsed().as_secs_f64()
}

struct Run<'a> {
    contestant: Contestant,
    setup: &'a Setup,
    limit: Limit,
}

impl Run<'_> {
    fn put(&self, threads: usize, batch: usize) -> Result<f64> {
        let queue = self.contestant.open(self.setup)?;
        let mut handles = (1..threads).map(|_| queue.share()).collect::<Result<Vec<_>>>()?;
        handles.insert(0, queue);
        let line = &Barrier::new(threads);
        let spans = thread::scope(|scope| {
            let putters = handles.iter_mut().enumerate().map(|(thread, handle)| {
                scope.spawn(move || {
                    let mut source = Source::new(thread, self.setup.size, batch);
                    let first = match batch {
                        1 => handle.put(source.next()),
                        _ => handle.put_batch(source.next()),
                    };
                    line.wait();
                    first?;
                    let start = Instant::now();
                    let put = self.fill(handle.as_mut(), &mut source, batch)?;
                    Ok((start, put))
                })
            });
            let putters: Vec<_> = putters.collect();
            putters.into_iter().map(|putter| joined(putter.join())).collect::<Result<Vec<_>>>()
        })?;
        let put = spans.iter().map(|&(_, put)| put).sum();
        let rate = spans.iter().map(|&(start, _)| start).min().map_or(0.0, |at| rate(put, at));
        handles.truncate(1);
        self.read_back(handles.remove(0), threads, put + (threads * batch) as u64)?;
        Ok(rate)
    }

    fn put_then_sync(&self) -> Result<f64> {
        let (mut queue, mut source) = self.open()?;
        queue.put(source.next())?;
        let start = Instant::now();
        let put = self.fill(queue.as_mut(), &mut source, 1)?;
        queue.sync()?;
        let rate = rate(put, start);
        self.read_back(queue, 1, put + 1)?;
        Ok(rate)
    }

    fn get(&self) -> Result<f64> {
        let (mut queue, mut source) = self.open()?;
        let put = self.fill(queue.as_mut(), &mut source, 1)?;
        drop(queue);
        machine::settle(&self.setup.dir)?;

        let mut queue = self.contestant.open(self.setup)?;
        let mut check = Check::cheap(self.setup.size);
        queue.get(&mut check)?;
        let start = Instant::now();
        let got = self.repeat(put - 1, || queue.get(&mut check))?;
        Ok(rate(got, start))
    }

    fn both(&self) -> Result<f64> {
        let (mut putter, mut source) = self.open()?;
        let mut getter = putter.share()?;
        let mut check = Check::cheap(self.setup.size);
        putter.put(source.next())?;
        getter.get(&mut check)?;

        let (announce, total) = mpsc::channel();
        let start = Instant::now();
        // Not a scoped thread: if a put fails, nobody may wait for the getter.
        let getter = thread::spawn(move || {
            let mut end = None;
            while end != Some(check.count()) {
                getter.get(&mut check)?;
                end = end.or_else(|| total.try_recv().ok());
            }
            Ok(rate(check.count() - 1, start))
        });
        let put = 1 + self.fill(putter.as_mut(), &mut source, 1)?;
        // The total goes ahead of the last message, so the getter never waits for one more. If
        // nobody takes it, the join tells why.
        _ = announce.send(put + 1);
        putter.put(source.next())?;
        joined(getter.join())
    }

    fn paced(&self, gap: Duration) -> Result<Vec<f64>> {
        let (mut queue, mut source) = self.open()?;
        let puts = self.limit.time.div_duration_f64(gap) as usize;
        // Not zeros, whose pages would be faulted in during the run.
        let (mut calls, mut waits) = (vec![gap; puts], vec![gap; puts]);
        queue.put(source.next())?;
        let mut due = Instant::now();
        for (call, wait) in calls.iter_mut().zip(&mut waits) {
            let message = source.next();
            // A sleep is far coarser than the gap.
            let mut start = Instant::now();
            while start < due {
                start = Instant::now();
            }
            queue.put(message)?;
            let end = Instant::now();
            (*call, *wait) = (end - start, end - due);
            due += gap;
        }
        self.read_back(queue, 1, puts as u64 + 1)?;

        calls.sort_unstable();
        waits.sort_unstable();
        let ranks = [(&calls, 500), (&calls, 990), (&calls, 999), (&calls, 1000), (&waits, 999)];
        Ok(ranks.map(|(times, rank)| times[(puts * rank).div_ceil(1000) - 1].as_secs_f64()).into())
    }

    fn open(&self) -> Result<(Box<dyn Handle>, Source)> {
        Ok((self.contestant.open(self.setup)?, Source::new(0, self.setup.size, 1)))
    }

    /// Puts until the limit, and returns how many messages that was.
    fn fill(&self, queue: &mut dyn Handle, source: &mut Source, batch: usize) -> Result<u64> {
        let calls = self.limit.bytes / (self.setup.size * batch) as u64;
        match batch {
            1 => self.repeat(calls, || queue.put(source.next())),
            _ => Ok(self.repeat(calls, || queue.put_batch(source.next()))? * batch as u64),
        }
    }

    /// Makes `calls` calls, or as many as the time allows, and returns how many that was.
    fn repeat(&self, calls: u64, mut call: impl FnMut() -> Result<()>) -> Result<u64> {
        // A look at the clock costs as much as the fastest calls do.
        let stride = if self.setup.durability == Durability::Synced { 1 } else { 256 };
        let deadline = Instant::now() + self.limit.time;
        let mut done = 0;
        loop {
            let next = calls.min(done + stride);
            (done..next).try_for_each(|_| call())?;
            done = next;
            if done == calls || Instant::now() >= deadline {
                return Ok(done);
            }
        }
    }

    fn read_back(&self, queue: Box<dyn Handle>, threads: usize, put: u64) -> Result<()> {
        let mut check = Check::full(self.setup.size, threads);
        queue.read_back(&mut check)?;
        check.finish(put)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_is_still_accounted_for_after_it_has_recycled_its_files() -> Result<()> {
        let dir = tempfile::tempdir()?;
        let setup = Setup { dir: dir.path().into(), size: 4 << 10, durability: Durability::Synced };
        // Each of okaywal's files takes 768 KiB.
        let limit = Limit { time: Duration::from_secs(600), bytes: 256 << 10 };
        let figures =
            Work::Put { threads: 16, batch: 1 }.run(Contestant::Okaywal, &setup, limit)?;
        assert!(figures[0] > 0.0);
        Ok(())
    }
}
