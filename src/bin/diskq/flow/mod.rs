//! Moves messages between the standard streams and a queue, and always closes the queue.
//!
//! Each direction has a thread, since a read or a write may block for ever. The main thread
//! blocks on neither, so it can always answer a signal.

mod intake;
mod outlet;
mod signals;
mod worker;

use std::sync::{Arc, mpsc};
use std::time::Duration;

use diskq::{Consumer, Queue};

pub use self::intake::Intake;
use self::intake::LineCounts;
pub use self::outlet::Outlet;
pub use self::signals::Signals;
pub use self::worker::End;
use self::worker::Worker;
use crate::failure::{Failure, Result};
use crate::opener::Opener;

/// How long a read or write in progress gets to return, before it is assumed to be blocked.
const IO_GRACE: Duration = Duration::from_millis(300);
/// How long to wait for lines that were read to be queued, or for an incomplete line to end.
const UNQUEUED_LINES_GRACE: Duration = Duration::from_secs(2);
/// How long an open gets to finish after a signal, so that the queue can be closed cleanly.
const OPEN_GRACE: Duration = Duration::from_secs(1);

/// Opens the queue. Returns `None` if a signal arrives while it waits for the lock or for an
/// unreadable block. It is safe for the process to exit in the middle of an open.
pub fn open(opener: Opener, signals: &Signals) -> Result<Option<Queue>> {
    let (sender, receiver) = mpsc::channel();
    let mut worker = Worker::start(move |_| {
        _ = sender.send(opener.open()?);
        Ok(End::Done)
    })?;
    signals.wait(|tick| worker.wait(tick));
    worker.wait(OPEN_GRACE);
    worker.end().map(|_| receiver.try_recv().ok())
}

/// Queues all input, and returns the number of lines that were queued.
pub fn put(queue: &Queue, intake: Intake, signals: &Signals) -> Result<(End, u64)> {
    let (mut intake, counts) = start_intake(queue, intake, signals)?;
    signals.wait(|tick| intake.wait(tick));
    stop_intake(&mut intake, &counts);
    let closed = queue.close();
    let end = intake_end(intake, &counts);
    Ok((both(end, closed.map_err(Failure::from))?, counts.queued()))
}

/// Writes out the messages that are ready for the consumer.
pub fn get(queue: &Queue, consumer: &Consumer, outlet: Outlet, signals: &Signals) -> Result<End> {
    queue.finish();
    let mut outlet = start_outlet(consumer, outlet)?;
    signals.wait(|tick| outlet.wait(tick));
    outlet.stop(IO_GRACE);
    both(outlet.end(), queue.close().map_err(Failure::from))
}

/// Puts and gets at the same time, until all input is written out or either side fails.
pub fn pipe(
    queue: &Queue,
    consumer: &Consumer,
    intake: Intake,
    outlet: Outlet,
    signals: &Signals,
) -> Result<()> {
    let (mut intake, counts) = start_intake(queue, intake, signals)?;
    let mut outlet = start_outlet(consumer, outlet)?;
    signals.wait(|tick| outlet.wait(tick) || intake.has_failed());
    // The outlet keeps running meanwhile, because its acks make room in a full queue.
    stop_intake(&mut intake, &counts);
    queue.finish();
    outlet.stop(IO_GRACE);
    let closed = queue.close();
    let intake_end = intake_end(intake, &counts);
    let outlet_end = outlet.end().and_then(|end| match end {
        // Ctrl-C goes to the consumer too.
        End::Hangup if !signals.are_received() => Err(Failure::new("the consumer has gone")),
        _ => Ok(()),
    });
    both(both(outlet_end, intake_end), closed.map_err(Failure::from))
}

fn start_intake(
    queue: &Queue,
    intake: Intake,
    signals: &Signals,
) -> Result<(Worker, Arc<LineCounts>)> {
    let (queue, signals, counts) = (queue.clone(), signals.clone(), intake.counts());
    Ok((Worker::start(move |stop| intake.run(&queue, stop, &signals))?, counts))
}

fn start_outlet(consumer: &Consumer, outlet: Outlet) -> Result<Worker> {
    let consumer = consumer.clone();
    Worker::start(move |stop| outlet.run(&consumer, stop))
}

/// Stops the intake. Lines that it has read get more time for as long as puts keep succeeding.
fn stop_intake(intake: &mut Worker, counts: &LineCounts) {
    let mut has_ended = intake.stop(IO_GRACE);
    let mut last_queued = None;
    while !has_ended && counts.has_unqueued_lines() && last_queued != Some(counts.queued()) {
        last_queued = Some(counts.queued());
        has_ended = intake.wait(UNQUEUED_LINES_GRACE);
    }
}

/// Called once the queue is closed, so that no put is still waiting.
fn intake_end(mut intake: Worker, counts: &LineCounts) -> Result<End> {
    if counts.has_unqueued_lines() {
        intake.wait(IO_GRACE);
    }
    match intake.end()? {
        End::Stopped if counts.has_unqueued_lines() => Err(counts.loss()),
        end => Ok(end),
    }
}

/// Returns the first value if both succeeded, and otherwise a failure that reports every error.
fn both<T, U>(first: Result<T>, second: Result<U>) -> Result<T> {
    match (first, second) {
        (Err(mut first), Err(second)) => {
            first.notes.push(second.message);
            first.notes.extend(second.notes);
            Err(first)
        }
        (first, second) => second.and(first),
    }
}
