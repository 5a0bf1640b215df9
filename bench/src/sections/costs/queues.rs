//! What many open queues cost one process, and each other.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use diskq::{Options, Queue};

use crate::contestants::flushed;
use crate::machine;
use crate::messages::{Check, Source};
use crate::report::{Target, Unit};
use crate::sections::Env;
use crate::sections::load::{self, NAME, SIZE};
use crate::threads::{Threads, joined};

const MAX_THREADS: f64 = 32.0;

/// A queue, and the messages that were put to it.
struct Fed {
    queue: Queue,
    source: Source,
    put: u64,
}

impl Fed {
    fn new(queue: Queue) -> Self {
        Self { queue, source: Source::new(0, SIZE, 1), put: 0 }
    }

    fn open_many(env: &Env, options: &Options, count: u32) -> Result<Vec<Self>> {
        let open = |number: u32| options.open(env.dir.join(number.to_string()), NAME);
        (0..count).map(|number| Ok(Self::new(open(number)?))).collect()
    }

    fn put(&mut self) -> Result<()> {
        self.queue.put(self.source.next())?;
        self.put += 1;
        Ok(())
    }

    fn read_back(self) -> Result<()> {
        load::read_back(&self.queue, Check::full(SIZE, 1), self.put)
    }
}

pub fn threads(env: &Env) -> Result<Vec<Target>> {
    let (count, period) = (env.pick(10, 1000), env.millis(30, 1500));
    machine::allow_many_files()?;
    let before = machine::thread_count()?;
    let mut queues = Fed::open_many(env, &flushed(), count)?;
    let (mut due, mut peak) = (Instant::now(), before);
    for _ in 0..3 {
        for queue in &mut queues {
            load::sleep_until(due);
            due += period / count;
            queue.put()?;
            peak = peak.max(machine::thread_count()?);
        }
    }
    queues.into_iter().try_for_each(Fed::read_back)?;
    let started = peak - before;
    Ok(vec![Target {
        work: format!("threads for {count} queues, with one message every {period:?} each"),
        goal: format!("at most {MAX_THREADS}"),
        measured: started.to_string(),
        is_met: started <= MAX_THREADS,
    }])
}

/// A checkpoint that had to queue behind one on a slow disk would be late by up to a slow fsync.
pub fn slow_neighbours(env: &Env) -> Result<Vec<Target>> {
    const SLOW_QUEUES: usize = 4;
    let (interval, fsync) = (env.millis(10, 100), env.millis(20, 1000));
    let options = flushed().sync_interval(interval);
    let mut healthy = Fed::open_many(env, &options, env.pick(2, 16))?;
    let open_slow = move |_| {
        let mut slow = Fed::new(load::on_slow_disk(&options, fsync)?);
        // The first put may create a segment.
        slow.put()?;
        Ok(slow)
    };
    let mut slow = Threads::spawn(SLOW_QUEUES, open_slow).join()?;

    let (deadline, mut longest) = (Instant::now() + fsync * 4, Duration::ZERO);
    while longest.is_zero() || Instant::now() < deadline {
        slow.iter_mut().chain(&mut healthy).try_for_each(Fed::put)?;
        let start = Instant::now();
        while healthy.iter().any(|fed| fed.queue.stats().unsynced_bytes > 0) {
            thread::sleep(Duration::from_millis(2));
        }
        longest = longest.max(start.elapsed());
    }
    thread::scope(|scope| {
        let readers: Vec<_> = slow.into_iter().map(|fed| scope.spawn(|| fed.read_back())).collect();
        readers.into_iter().try_for_each(|reader| joined(reader.join()))
    })?;
    healthy.into_iter().try_for_each(Fed::read_back)?;

    let work = format!(
        "the longest wait for a timed sync, while {SLOW_QUEUES} other queues' fsyncs take {fsync:?}"
    );
    let (why, bound) = (": the interval, and half a slow fsync", interval + fsync / 2);
    Ok(vec![Target::at_most(work, why, bound.as_secs_f64(), longest.as_secs_f64(), Unit::Time)])
}
