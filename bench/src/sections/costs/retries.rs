//! What messages cost that were handed out and not acked.

use std::path::Path;

use anyhow::{Result, ensure};
use diskq::{Delivery, Queue};

use super::linear;
use crate::contestants::flushed;
use crate::machine;
use crate::messages::{Check, Source, Unordered};
use crate::report::{Summary, Target, Unit};
use crate::sections::Env;
use crate::sections::load::{self, HOUR, NAME, SIZE, timed};

pub fn in_order(env: &Env) -> Result<Vec<Target>> {
    let messages = env.pick(256, 16_384);
    let queue = flushed().open(&env.dir, NAME)?;
    load::put_each(&queue, &mut Source::new(0, SIZE, 1), messages)?;
    take_all(&queue, SIZE, messages)?.into_iter().for_each(Delivery::nack);

    let before = machine::read_bytes()?;
    load::read_back(&queue, Check::full(SIZE, 1), messages)?;
    let read = machine::read_bytes()? - before;
    let work = format!("read to redeliver {messages} single puts of {SIZE} B, in order");
    Ok(vec![read_at_most(work, 2.0, read, messages * SIZE as u64)])
}

pub fn at_random(env: &Env) -> Result<Vec<Target>> {
    const SIZE: usize = 1000;
    let (batches, batch) = env.pick((4, 50), (16, 1000));
    let messages = batches * batch as u64;
    let queue = flushed().open(&env.dir, NAME)?;
    load::put_batches(&queue, SIZE, batch, batches)?;

    let (before, mut random) = (machine::read_bytes()?, fastrand::Rng::with_seed(1));
    for message in take_all(&queue, SIZE, messages)? {
        message.retry_after(env.millis(50, 5000).mul_f64(random.f64()));
    }
    let mut check = Unordered::new(SIZE);
    for _ in 0..messages {
        let message = queue.get()?;
        check.message(&message)?;
        message.ack()?;
    }
    let read = machine::read_bytes()? - before;
    check.finish(messages, 0)?;
    queue.close()?;
    let work = format!("read to retry each message of {batches} batches of {batch} at random");
    Ok(vec![read_at_most(work, 10.0, read, messages * SIZE as u64)])
}

pub fn clear(env: &Env) -> Result<Vec<Target>> {
    let sizes = env.pick([500, 2000], [100_000, 400_000]);
    let median = |messages| {
        let time = |_| machine::with_scratch(&env.dir, |dir| time_clear(dir, messages));
        anyhow::Ok(Summary::of((0..env.pick(1, 3)).map(time).collect::<Result<_>>()?).median)
    };
    let [small, large] = sizes;
    let work = format!("clear, with {small} and {large} retries waiting");
    Ok(vec![linear(work, sizes, [median(small)?, median(large)?])])
}

fn time_clear(dir: &Path, messages: u64) -> Result<f64> {
    const SIZE: usize = 16;
    // Small segments show a cost that grows with the segments times the retries.
    let options = flushed().segment_bytes(32 << 10).max_in_flight(messages as usize);
    let queue = options.open(dir, NAME)?;
    load::put_batches(&queue, SIZE, 100, messages / 100)?;
    take_all(&queue, SIZE, messages)?.into_iter().for_each(|message| message.retry_after(HOUR));
    queue.sync()?;

    let (time, cleared) = timed(|| queue.clear())?;
    ensure!(cleared == messages, "{messages} messages were waiting, but {cleared} were cleared");
    queue.put(Source::new(0, SIZE, 1).next())?;
    load::read_back(&queue, Check::full(SIZE, 1), 1)?;
    Ok(time.as_secs_f64())
}

fn take_all(queue: &Queue, size: usize, messages: u64) -> Result<Vec<Delivery>> {
    let mut check = Check::full(size, 1);
    (0..messages).map(|_| load::take(queue, &mut check)).collect()
}

fn read_at_most(work: String, bound: f64, read: f64, backlog: u64) -> Target {
    let backlog = backlog as f64;
    let detail = format!("{} for {}", Unit::Bytes.show(read), Unit::Bytes.show(backlog));
    Target::at_most(work, " their bytes", bound, read / backlog, Unit::Ratio).with_detail(detail)
}
