//! Moves messages between the standard streams and a queue, and always closes the queue.
//!
//! Each direction has threads of its own, since a read or a write may block for ever. The main
//! thread blocks on neither, so it can always answer a signal.

mod confirmer;
mod counts;
mod in_transit;
mod inflow;
mod intake;
mod outlet;
mod signals;
mod sink;
mod worker;

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use diskq::{Consumer, Queue};

pub use self::confirmer::Confirmer;
use self::inflow::Inflow;
pub use self::intake::Intake;
pub use self::outlet::Outlet;
pub use self::signals::Signals;
pub use self::worker::End;
use self::worker::Worker;
use crate::failure::{Failure, Result, both};
use crate::reach::Reached;

/// How long a read or write in progress gets to return, before it is assumed to be blocked.
const IO_GRACE: Duration = Duration::from_millis(300);
/// How long the last fsync of an output file gets, so that its messages are not repeated.
const FSYNC_GRACE: Duration = Duration::from_secs(10);
/// How long the reader gets to take what is written, after the input has failed.
const READER_GRACE: Duration = Duration::from_secs(2);
/// How long an open gets to finish after a signal, so that the queue can be closed cleanly.
const OPEN_GRACE: Duration = Duration::from_secs(1);

/// Opens the queue. Returns `None` if a signal arrives while it waits for the lock or for an
/// unreadable block. It is safe for the process to exit in the middle of an open.
pub fn open<T: Send + 'static>(
    open: impl FnOnce() -> Result<T> + Send + 'static,
    signals: &Signals,
) -> Result<Option<T>> {
    let (sender, receiver) = mpsc::channel();
    let mut worker = Worker::start(move |_| {
        _ = sender.send(open()?);
        Ok(End::Done)
    })?;
    signals.wait(|tick| worker.wait(tick));
    worker.wait(OPEN_GRACE);
    worker.end().map(|_| receiver.try_recv().ok())
}

/// Queues all input.
pub fn put(
    queue: &Reached,
    intake: Intake,
    confirmer: Confirmer,
    signals: &Signals,
) -> Result<End> {
    let mut inflow = Inflow::start(queue, intake, confirmer, signals)?;
    signals.wait(|tick| inflow.wait(tick));
    inflow.stop();
    inflow.close(queue, signals)
}

/// Writes out the messages that are ready for the consumer.
pub fn get(queue: &Queue, consumer: &Consumer, outlet: Outlet, signals: &Signals) -> Result<End> {
    queue.finish();
    outlet.has_input_ended.store(true, SeqCst);
    let grace = if outlet.is_to_file() { FSYNC_GRACE } else { IO_GRACE };
    let mut outlet = start_outlet(consumer, outlet, signals)?;
    signals.wait(|tick| outlet.wait(tick));
    outlet.stop(grace);
    let end = outlet.end();
    both(end, queue.close().map_err(Failure::from))
}

/// Puts and gets at the same time, until all input is written out or either side fails.
pub fn pipe(
    queue: &Reached,
    consumer: &Consumer,
    (intake, confirmer): (Intake, Confirmer),
    outlet: Outlet,
    signals: &Signals,
) -> Result<()> {
    let is_to_file = outlet.is_to_file();
    let has_input_ended = Arc::clone(&outlet.has_input_ended);
    let mut inflow = Inflow::start(queue, intake, confirmer, signals)?;
    let mut outlet = start_outlet(consumer, outlet, signals)?;
    signals.wait(|tick| {
        has_input_ended.store(inflow.wait(Duration::ZERO), SeqCst);
        outlet.wait(tick) || inflow.has_failed()
    });
    // The outlet keeps running meanwhile, because its acks make room in a full queue.
    inflow.stop();
    if let Some(own) = &queue.own {
        own.finish();
    }
    outlet.stop(match (is_to_file, signals.are_received()) {
        (true, _) => FSYNC_GRACE,
        (false, true) => IO_GRACE,
        (false, false) => READER_GRACE,
    });
    let outlet_end = outlet.end().and_then(|end| match end {
        // Ctrl-C goes to the consumer too.
        End::Hangup if !signals.are_received() => Err(Failure::new("the consumer has gone")),
        _ => Ok(()),
    });
    let inflow_end = inflow.close(queue, signals);
    both(outlet_end, inflow_end)
}

fn start_outlet(consumer: &Consumer, outlet: Outlet, signals: &Signals) -> Result<Worker> {
    let (consumer, signals) = (consumer.clone(), signals.clone());
    Worker::start(move |stop| outlet.run(&consumer, stop, &signals))
}
