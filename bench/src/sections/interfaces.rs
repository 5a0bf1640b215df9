//! Each way to put and to get, with small and large messages.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use diskq::control::{self, Client};
use diskq::{BatchLimits, Consumer, Delivery, Queue};
use futures_lite::{future, stream};

use super::load::{self, NAME};
use super::{Case, Env, Section};
use crate::contestants::flushed;
use crate::machine;
use crate::messages::{Check, Source};
use crate::report::{Summary, Target, Unit};
use crate::work::rate;

pub const SECTION: Section = Section {
    method: |_| {
        Ok(format!(
            "Interfaces, under Flushed, with messages of 16 B, 1 KiB, 64 KiB and 1 MiB. A run has at \
             most {MAX_MESSAGES} messages and {MAX_MEBIBYTES} MiB. A figure is the median of three."
        ))
    },
    cases: &[Case::new("interfaces", run)],
};

const SIZES: [usize; 4] = [16, 1 << 10, 64 << 10, 1 << 20];
const MAX_MESSAGES: usize = 20_000;
const MAX_MEBIBYTES: usize = 32;
const BATCH: usize = 16;

#[derive(Clone, Copy)]
enum Way {
    Put(fn(&Run) -> Result<()>),
    /// From a backlog of single puts.
    Get(fn(&Run, &mut Check) -> Result<()>),
    /// From that backlog to the other queue.
    Move(fn(&Run) -> Result<()>),
}

const PUT: Way = Way::Put(|run| run.put_each(|message| run.queue.put(message)));
const GET: Way = Way::Get(|run, check| run.ack_each(check, || Ok(run.queue.get()?)));

/// Each with its name, and whether its queue is encrypted.
const WAYS: &[(&str, bool, Way)] = &[
    ("put", false, PUT),
    ("put, encrypted", true, PUT),
    (
        "put_async",
        false,
        Way::Put(|run| run.put_each(|it| future::block_on(run.queue.put_async(it)))),
    ),
    (
        "put_batch of 16",
        false,
        Way::Put(|run| load::put_batches(&run.queue, run.size, BATCH, run.messages / BATCH as u64)),
    ),
    (
        "Client::put",
        false,
        Way::Put(|run| {
            let (_server, client) = (control::serve(&run.queue)?, Client::connect(run.dir, NAME)?);
            run.put_each(|message| client.put(message))
        }),
    ),
    ("get", false, GET),
    ("get, encrypted", true, GET),
    (
        "get_batch of 16",
        false,
        Way::Get(|run, check| {
            while check.count() < run.messages {
                let batch = run.queue.get_batch(BatchLimits::new(BATCH))?;
                batch.iter().try_for_each(|message| check.message(message))?;
                batch.ack()?;
            }
            Ok(())
        }),
    ),
    (
        "stream",
        false,
        Way::Get(|run, check| {
            let mut messages = stream::block_on(run.queue.stream());
            run.ack_each(check, || Ok(messages.next().context("the stream has ended")??))
        }),
    ),
    (
        "read_chan_buffered(256)",
        false,
        Way::Get(|run, check| {
            let channel = run.consumer.read_chan_buffered(256);
            run.ack_each(check, || Ok(channel.recv()??))
        }),
    ),
    (
        "read_chan",
        false,
        Way::Get(|run, check| {
            let channel = run.queue.read_chan();
            run.ack_each(check, || Ok(channel.recv()??))
        }),
    ),
    (
        "get, with dead letters",
        false,
        Way::Get(|run, check| {
            run.consumer.dead_letters(&run.other, 5)?;
            run.ack_each(check, || Ok(run.queue.get()?))
        }),
    ),
    (
        "get, retry_after, and get again",
        false,
        Way::Get(|run, check| {
            for _ in 0..run.messages {
                run.queue.get()?.retry_after(load::HOUR);
            }
            run.consumer.retry_now()?;
            run.ack_each(check, || Ok(run.queue.get()?))
        }),
    ),
    (
        "get, reject, and the move",
        false,
        Way::Move(|run| {
            run.consumer.dead_letters(&run.other, 5)?;
            (0..run.messages).try_for_each(|_| run.queue.get()?.reject())?;
            // It moves the rest at once.
            Ok(run.queue.close()?)
        }),
    ),
    (
        "redrive",
        false,
        Way::Move(|run| {
            ensure!(
                run.queue.redrive(&run.other, |_| true)? == run.messages,
                "it has stopped early"
            );
            Ok(())
        }),
    ),
];

struct Run<'a> {
    dir: &'a Path,
    queue: Queue,
    consumer: Consumer,
    other: Queue,
    size: usize,
    messages: u64,
}

impl Run<'_> {
    fn put_each(&self, put: impl Fn(&[u8]) -> diskq::Result<u64>) -> Result<()> {
        let mut source = Source::new(0, self.size, 1);
        Ok((0..self.messages).try_for_each(|_| put(source.next()).map(drop))?)
    }

    fn ack_each(&self, check: &mut Check, mut get: impl FnMut() -> Result<Delivery>) -> Result<()> {
        for _ in 0..self.messages {
            let message = get()?;
            check.message(&message)?;
            message.ack()?;
        }
        Ok(())
    }
}

fn run(env: &Env) -> Result<Vec<Target>> {
    let mut figures = Vec::new();
    for &(name, is_encrypted, way) in WAYS {
        let mut rates = Vec::new();
        for size in SIZES {
            let messages = env.pick(BATCH, MAX_MESSAGES.min((MAX_MEBIBYTES << 20) / size)) as u64;
            let round = |_| {
                machine::with_scratch(&env.dir, |dir| {
                    measure(dir, is_encrypted, way, size, messages)
                })
            };
            let rounds = (0..env.pick(1, 3)).map(round).collect::<Result<_>>()?;
            rates.push(Unit::Rate.show(Summary::of(rounds).median));
        }
        figures.push(Target::figure(name.into(), rates.join("; ")));
    }
    Ok(figures)
}

/// Returns the messages a second, once all of them have come back.
fn measure(dir: &Path, is_encrypted: bool, way: Way, size: usize, messages: u64) -> Result<f64> {
    let options = if is_encrypted { flushed().encryption_key([7; 32]) } else { flushed() };
    let (queue, other) = (options.open(dir, NAME)?, options.open(dir, "other")?);
    let run = Run { dir, consumer: queue.consumer("default")?, queue, other, size, messages };
    machine::warm_memory(2 * messages * size as u64);
    if let Way::Put(_) = way {
        // The first put creates a file, and is not timed.
        run.queue.put([])?;
        run.queue.get()?.ack()?;
    } else {
        run.put_each(|message| run.queue.put(message))?;
        run.queue.sync()?;
    }

    let (mut check, start) = (Check::cheap(size), Instant::now());
    match way {
        Way::Put(work) | Way::Move(work) => work(&run)?,
        Way::Get(work) => work(&run, &mut check)?,
    }
    let rate = rate(messages, start);
    let holder = if let Way::Move(_) = way { &run.other } else { &run.queue };
    load::read_back(holder, check, messages).map(|()| rate)
}
