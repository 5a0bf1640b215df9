//! What one message costs while many threads are blocked.

use std::sync::mpsc;
use std::thread;

use anyhow::{Result, ensure};
use diskq::{Error, Queue};

use super::within;
use crate::contestants::flushed;
use crate::machine;
use crate::messages::{Check, Source};
use crate::report::Target;
use crate::sections::Env;
use crate::sections::load::{self, HOUR, NAME, SIZE};
use crate::threads::Threads;

pub fn getters(env: &Env) -> Result<Vec<Target>> {
    compare(env, "get", with_getters)
}

pub fn putters(env: &Env) -> Result<Vec<Target>> {
    compare(env, "put", with_putters)
}

fn compare(env: &Env, call: &str, cost: fn(&Env, usize) -> Result<f64>) -> Result<Vec<Target>> {
    let many = env.pick(8, 1000);
    let work =
        format!("processor time for one message, with 1 and {many} threads blocked in {call}");
    Ok(vec![within(work, 3.0, [cost(env, 1)?, cost(env, many)?])])
}

fn with_getters(env: &Env, threads: usize) -> Result<f64> {
    let queue = flushed().sync_interval(HOUR).open(&env.dir, &format!("{NAME}-{threads}"))?;
    let ((sender, received), shared) = (mpsc::channel(), queue.clone());
    let getters = Threads::spawn(threads, move |_| {
        while let Some(message) = load::next(&shared)? {
            sender.send(message.ack_into_vec()?)?;
        }
        Ok(())
    });
    let (mut source, mut check) = (Source::new(0, SIZE, 1), Check::full(SIZE, 1));
    let cost = cpu_per_put(env, &queue, || {
        queue.put(source.next())?;
        check.message(&received.recv()?)
    })?;
    check.finish(queue.stats().puts)?;
    queue.finish();
    getters.join()?;
    queue.close()?;
    Ok(cost)
}

fn with_putters(env: &Env, threads: usize) -> Result<f64> {
    // Each message fills a segment, so each ack makes room for one put.
    const SIZE: usize = 6 << 10;
    let options = flushed().sync_interval(HOUR).max_disk_bytes(64 << 10);
    let open = || options.open(&env.dir, &format!("{NAME}-{threads}"));
    let queue = open()?;
    let shared = queue.clone();
    let putters = Threads::spawn(threads, move |thread| {
        let (mut source, mut put) = (Source::new(thread, SIZE, 1), 0);
        loop {
            match shared.put(source.next()) {
                Err(Error::Closed) => return Ok(put),
                result => result.map(|_| put += 1)?,
            }
        }
    });
    let mut check = Check::full(SIZE, threads);
    let cost = cpu_per_put(env, &queue, || {
        let message = queue.get()?;
        check.message(&message)?;
        message.ack()?;
        Ok(queue.sync()?)
    })?;
    queue.close()?;
    let put = putters.join()?.iter().sum();
    load::read_back(&open()?, check, put)?;
    Ok(cost)
}

/// Repeats `step`, with pauses in which every thread that it woke can block again.
fn cpu_per_put(env: &Env, queue: &Queue, mut step: impl FnMut() -> Result<()>) -> Result<f64> {
    // The threads start and block.
    thread::sleep(env.millis(30, 1000));
    let (cpu_before, puts_before) = (machine::cpu_time()?, queue.stats().puts);
    // A step at the cap may end before the put that it made room for.
    let mut steps = 0;
    while steps < env.pick(3, 60) || queue.stats().puts == puts_before {
        ensure!(steps < 1000, "no blocked put went through");
        step()?;
        thread::sleep(env.millis(5, 30));
        steps += 1;
    }
    let cpu = machine::cpu_time()? - cpu_before;
    Ok(cpu.as_secs_f64() / (queue.stats().puts - puts_before) as f64)
}
