//! Whether a put can be kept waiting by other threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use diskq::{Error, WhenFull};

use super::within;
use crate::contestants::flushed;
use crate::messages::{Check, Source, Unordered};
use crate::report::{Target, Unit};
use crate::sections::Env;
use crate::sections::load::{self, NAME, SIZE, timed};
use crate::threads::{Threads, joined};

const CAP: u64 = 1 << 20;

/// Served in arrival order, no putter waits for more than two of the consumer's rounds.
pub fn arrival_order(env: &Env) -> Result<Vec<Target>> {
    const SIZE: usize = 4 << 10;
    let (threads, period) = (env.pick(8, 100), env.millis(30, 300));
    let when_full = WhenFull::BlockFor(Duration::from_secs(2));
    let options = flushed().max_disk_bytes(CAP).when_full(when_full);
    let queue = options.open(&env.dir, NAME)?;
    let shared = queue.clone();
    let putters = Threads::spawn(threads, move |thread| {
        let (mut source, mut put, mut timeouts) = (Source::new(thread, SIZE, 1), 0, 0);
        let mut message = source.next();
        loop {
            match shared.put(message) {
                Ok(_) => (message, put) = (source.next(), put + 1),
                Err(Error::Full) => timeouts += 1,
                Err(Error::Closed) => return Ok((put, timeouts)),
                Err(error) => return Err(error.into()),
            }
        }
    });

    // Room comes back a segment at a time, and a segment is an eighth of the cap.
    let acks = threads + CAP as usize / 8 / SIZE;
    let mut check = Check::full(SIZE, threads);
    for _ in 0..env.pick(2, 25) {
        thread::sleep(period);
        for _ in 0..acks {
            let message = queue.get()?;
            check.message(&message)?;
            message.ack()?;
        }
        queue.sync()?;
    }
    queue.close()?;
    let counts = putters.join()?;
    let put = counts.iter().map(|(put, _)| put).sum();
    let timeouts: u64 = counts.iter().map(|(_, timeouts)| timeouts).sum();
    load::read_back(&options.open(&env.dir, NAME)?, check, put)?;
    Ok(vec![Target {
        work: format!(
            "{threads} putters at a cap with BlockFor(2s), and room for all every {period:?}"
        ),
        goal: "none times out".into(),
        measured: format!("{timeouts} timed out, and {put} went through"),
        is_met: timeouts == 0,
    }])
}

/// A put that drops a segment needs a checkpoint, and the consumer makes one after another.
pub fn starvation(env: &Env) -> Result<Vec<Target>> {
    /// A put may wait for a checkpoint, make its own and roll, at up to four fsyncs each. This is
    /// twice as many.
    const MAX_FSYNCS: f64 = 24.0;
    let fsync = env.millis(1, 20);
    let options = flushed().max_disk_bytes(env.pick(64 << 10, CAP));
    let queue = load::on_slow_disk(&options.when_full(WhenFull::DropOldest), fsync)?;
    let (mut source, mut put) = (Source::new(0, SIZE, 1), 0);
    while queue.stats().dropped == 0 {
        queue.put(source.next())?;
        put += 1;
    }

    let (deadline, shared) = (Instant::now() + env.millis(100, 5000), queue.clone());
    let consumer = thread::spawn(move || {
        let mut check = Unordered::new(SIZE);
        while let Some(message) = load::next(&shared)? {
            check.message(&message)?;
            if Instant::now() < deadline {
                shared.sync()?;
            }
            message.ack()?;
        }
        Ok(check)
    });
    let mut longest = Duration::ZERO;
    while longest.is_zero() || Instant::now() < deadline {
        longest = longest.max(timed(|| queue.put(source.next()))?.0);
        put += 1;
    }
    queue.finish();
    joined(consumer.join())?.finish(put, queue.stats().dropped)?;
    queue.close()?;

    let work = "the longest put at a cap, while a consumer loops over get, sync and ack".into();
    let why = format!(", which is {MAX_FSYNCS} fsyncs");
    let bound = MAX_FSYNCS * fsync.as_secs_f64();
    Ok(vec![Target::at_most(work, &why, bound, longest.as_secs_f64(), Unit::Time)])
}

/// The channel's thread gets the lowest priority on busy cores, so that it is slow to wake. A put
/// that waits for it then stands out, unless the whole benchmark runs at a low priority.
pub fn channel(env: &Env) -> Result<Vec<Target>> {
    let is_done = Arc::new(AtomicBool::new(false));
    let shared = is_done.clone();
    let spinners = Threads::spawn(thread::available_parallelism()?.get(), move |_| {
        while !shared.load(Ordering::Relaxed) {
            std::hint::spin_loop();
        }
        Ok(())
    });
    let times = [mean_put(env, false)?, mean_put(env, true)?];
    is_done.store(true, Ordering::Relaxed);
    spinners.join()?;
    let work = "the mean put among checkpoints, without and with an idle read_chan".into();
    Ok(vec![within(work, 3.0, times)])
}

fn mean_put(env: &Env, has_channel: bool) -> Result<f64> {
    let options = flushed().sync_interval(Duration::from_millis(2));
    let queue = options.open(&env.dir, &format!("{NAME}-{has_channel}"))?;
    let (mut source, mut check) = (Source::new(0, SIZE, 1), Check::full(SIZE, 1));
    load::put_each(&queue, &mut source, 2)?;
    let mut receiver = None;
    if has_channel {
        let shared = queue.clone();
        let opener = thread::spawn(move || {
            // On Linux a priority belongs to one thread, and those that it starts inherit it.
            rustix::process::setpriority_process(None, 19)?;
            Ok(shared.read_chan())
        });
        let message = receiver.insert(joined(opener.join())?).recv()??;
        check.message(&message)?;
        message.ack()?;
    }

    let puts = env.pick(100, 6000);
    let times = load::paced_puts(&queue, &mut source, Duration::from_micros(500), puts)?;
    ensure!(env.is_quick || queue.stats().syncs > 0, "no checkpoint ran during the puts");
    load::read_back(&queue, check, puts + 2)?;
    Ok(times.iter().sum::<Duration>().as_secs_f64() / puts as f64)
}
