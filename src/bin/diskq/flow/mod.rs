//! Moves messages between the standard streams and a queue, and closes the queue however that
//! ends.
//!
//! Each direction has a thread, since a read or a write may block for good. The main thread
//! blocks on neither, so it can always answer a signal.

mod intake;
mod outlet;
mod signals;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use diskq::Queue;

pub use self::intake::Intake;
use self::intake::Tally;
pub use self::outlet::Outlet;
pub use self::signals::Signals;
pub use self::worker::End;
use self::worker::Worker;
use crate::failure::{Failure, Result};

/// For a read or write under way to return. One that takes longer is taken to be blocked.
const IO_GRACE: Duration = Duration::from_millis(300);
/// For lines that have been read to find room, and for a line that is begun to end.
const HELD_LINES_GRACE: Duration = Duration::from_secs(2);

/// Queues all input. The result is how many lines that were.
pub fn put(queue: &Queue, intake: Intake, signals: &Signals) -> Result<(End, u64)> {
    let (mut intake, tally) = start_intake(queue, intake, signals)?;
    signals.wait(|tick| intake.wait(tick));
    stop_intake(&mut intake, &tally);
    let closed = queue.close();
    let end = intake_end(intake, &tally);
    Ok((both(end, closed.map_err(Failure::from))?, tally.queued()))
}

/// Writes out the messages that the queue holds.
pub fn get(queue: &Queue, outlet: Outlet, signals: &Signals) -> Result<End> {
    queue.finish();
    let mut outlet = start_outlet(queue, outlet)?;
    signals.wait(|tick| outlet.wait(tick));
    outlet.stop(IO_GRACE);
    both(outlet.end(), queue.close().map_err(Failure::from))
}

/// Does both at once, until all input is written out or either side fails.
pub fn pipe(queue: &Queue, intake: Intake, outlet: Outlet, signals: &Signals) -> Result<()> {
    let (mut intake, tally) = start_intake(queue, intake, signals)?;
    let mut outlet = start_outlet(queue, outlet)?;
    signals.wait(|tick| outlet.wait(tick) || intake.has_failed());
    // The outlet runs on meanwhile, since its acks make room in a full queue.
    stop_intake(&mut intake, &tally);
    queue.finish();
    outlet.stop(IO_GRACE);
    let closed = queue.close();
    let intake_end = intake_end(intake, &tally);
    let outlet_end = outlet.end().and_then(|end| match end {
        // Ctrl-C goes to the consumer too.
        End::Hangup if !signals.have_come() => Err(Failure::new("the consumer has gone")),
        _ => Ok(()),
    });
    both(both(outlet_end, intake_end), closed.map_err(Failure::from))
}

fn start_intake(queue: &Queue, intake: Intake, signals: &Signals) -> Result<(Worker, Arc<Tally>)> {
    let (queue, signals, tally) = (queue.clone(), signals.clone(), intake.tally());
    Ok((Worker::start(move |stop| intake.run(&queue, stop, &signals))?, tally))
}

fn start_outlet(queue: &Queue, outlet: Outlet) -> Result<Worker> {
    let queue = queue.clone();
    Worker::start(move |stop| outlet.run(&queue, stop))
}

/// Waits for the lines that it holds for as long as they keep going in, as on a slow disk.
fn stop_intake(intake: &mut Worker, tally: &Tally) {
    let mut has_ended = intake.stop(IO_GRACE);
    let mut last_queued = None;
    while !has_ended && tally.holds_lines() && last_queued != Some(tally.queued()) {
        last_queued = Some(tally.queued());
        has_ended = intake.wait(HELD_LINES_GRACE);
    }
}

/// Called once the queue is closed, so that no put is still waiting.
fn intake_end(mut intake: Worker, tally: &Tally) -> Result<End> {
    if tally.holds_lines() {
        intake.wait(IO_GRACE);
    }
    match intake.end()? {
        End::Stopped if tally.holds_lines() => Err(tally.loss()),
        end => Ok(end),
    }
}

/// The first result, unless only the second is a failure. No failure goes untold.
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
