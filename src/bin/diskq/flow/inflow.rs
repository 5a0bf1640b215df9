//! Starts and stops the two threads that queue the input: the intake and the confirmer.

use std::sync::Arc;
use std::time::Duration;

use super::confirmer::{Confirmer, MAX_WAITING_PUTS};
use super::counts::LineCounts;
use super::sink::Sink;
use super::worker::{End, Worker};
use super::{IO_GRACE, Intake, Signals};
use crate::failure::{Result, both};
use crate::reach::Reached;

/// How long to wait for lines that were read to be queued, or for an incomplete line to end.
const UNWRITTEN_LINES_GRACE: Duration = Duration::from_secs(2);

pub struct Inflow {
    intake: Worker,
    confirmer: Worker,
    counts: Arc<LineCounts>,
}

impl Inflow {
    pub fn start(
        queue: &Reached,
        intake: Intake,
        confirmer: Confirmer,
        signals: &Signals,
    ) -> Result<Self> {
        let (sender, puts) = crossbeam_channel::bounded(MAX_WAITING_PUTS);
        let counts = intake.counts();
        let confirmer = {
            // It connects first, so an owner that answers its sync is the one that got the puts.
            let (sink, counts) = (Sink::new(queue)?, Arc::clone(&counts));
            Worker::start(move |stop| confirmer.run(sink, &puts, &counts, stop))?
        };
        let (sink, signals) = (Sink::new(queue)?, signals.clone());
        let intake = Worker::start(move |stop| intake.run(sink, sender, stop, &signals))?;
        Ok(Self { intake, confirmer, counts })
    }

    /// Waits up to `timeout`, and returns whether no more lines will be queued.
    pub fn wait(&mut self, timeout: Duration) -> bool {
        self.intake.wait(timeout) || self.confirmer.has_failed()
    }

    pub fn has_failed(&mut self) -> bool {
        self.intake.has_failed() || self.confirmer.has_failed()
    }

    /// Stops the intake. Lines that it has read get more time for as long as puts keep succeeding.
    pub fn stop(&mut self) {
        let mut has_ended = self.intake.stop(IO_GRACE);
        let mut last_written = None;
        while !has_ended
            && self.counts.has_unwritten_lines()
            && last_written != Some(self.counts.written())
        {
            last_written = Some(self.counts.written());
            has_ended = self.intake.wait(UNWRITTEN_LINES_GRACE);
        }
    }

    /// Closes the queue, which ends a put that still waits, and lets the last ids be printed.
    pub fn close(self, queue: &Reached, signals: &Signals) -> Result<End> {
        let Self { mut intake, mut confirmer, counts } = self;
        let closed = queue.close();
        if counts.has_unwritten_lines() {
            intake.wait(IO_GRACE);
        }
        confirmer.stop(Duration::ZERO);
        signals.wait(|tick| confirmer.wait(tick));
        confirmer.wait(IO_GRACE);

        let end = match (intake.end(), confirmer.end()) {
            (Ok(End::Stopped), Ok(_)) if counts.has_unwritten_lines() => Err(counts.loss()),
            (Ok(End::Done), Ok(End::Stopped)) => Ok(End::Stopped),
            (intake, confirmer) => both(intake, confirmer),
        };
        let stats = queue.own.as_ref().map(diskq::Queue::stats);
        let is_all_synced =
            stats.is_some_and(|stats| !stats.sync_failed && stats.unsynced_bytes == 0);
        both(end, closed).map_err(|failure| failure.note(counts.resume_hint(is_all_synced)))
    }
}
