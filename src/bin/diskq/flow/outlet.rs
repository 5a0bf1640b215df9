//! Copies messages from a consumer to standard output.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use diskq::{BatchLimits, Consumer, Delivery, Error};

use super::in_transit::{InTransit, Next};
use super::signals::Signals;
use super::worker::{End, Stop};
use crate::failure::{Failure, Result, both};
use crate::streams::{Destination, Hangup, Output, cannot_write};
use crate::text::framing::{Encoder, Format};

/// On Linux a write of this size to a pipe is atomic. So if the process exits while a write is
/// blocked, the reader does not get half a message.
const WRITE_BYTES: usize = 4096;
const MAX_BATCH_MESSAGES: u64 = 256;
const READ_ERROR_PAUSE: Duration = Duration::from_millis(100);
/// No event tells that a pipe has become empty, so it is checked at intervals that double.
const FIRST_PAUSE: Duration = Duration::from_micros(20);
const LAST_PAUSE: Duration = Duration::from_millis(50);

pub struct Outlet {
    output: Output,
    encoder: Encoder,
    /// How many more messages to get.
    limit: u64,
    /// A message that is printed alone cannot be confused with its neighbours.
    allows_delimiter: bool,
    /// Messages that were handed out and are not written yet.
    unwritten: VecDeque<Delivery>,
    in_transit: InTransit,
    /// Set once no more messages will be put.
    pub(super) has_input_ended: Arc<AtomicBool>,
}

impl Outlet {
    /// It writes at most `count` messages.
    pub fn new(output: Output, format: Format, count: Option<u64>) -> Self {
        Self {
            encoder: Encoder::new(format, output.is_terminal),
            output,
            limit: count.unwrap_or(u64::MAX),
            allows_delimiter: count == Some(1),
            unwritten: VecDeque::new(),
            in_transit: InTransit::default(),
            has_input_ended: Arc::default(),
        }
    }

    pub fn is_to_file(&self) -> bool {
        self.output.destination == Destination::File
    }

    /// The number of messages that it has acked so far.
    pub fn acks(&self) -> Arc<AtomicU64> {
        Arc::clone(&self.in_transit.acks)
    }

    /// Runs until the limit, or until the input has ended and no message is ready. Whatever has not arrived
    /// by its end stays in the queue, with no failure counted.
    pub(super) fn run(
        mut self,
        consumer: &Consumer,
        stop: &Stop,
        signals: &Signals,
    ) -> Result<End> {
        let end = self.copy(consumer, stop);
        for message in self.unwritten.drain(..) {
            message.release();
        }
        // Ctrl-C ends the reader too, with whatever it has buffered.
        let is_cut_off = matches!(end, Ok(End::Hangup))
            || (matches!(end, Ok(End::Stopped)) && signals.are_received());
        if is_cut_off && !self.is_to_file() {
            return both(end, self.in_transit.ack_arrived(&self.output, Next::Message));
        }
        let arrival = self.wait_for_arrival(signals);
        match end {
            Ok(End::Done) => arrival,
            end => both(end, arrival),
        }
    }

    fn copy(&mut self, consumer: &Consumer, stop: &Stop) -> Result<End> {
        let (mut patience, mut is_failing) = (Duration::ZERO, false);
        // The gets of a finished queue would wait for the retries that are due soon.
        let has_retries = consumer.stats().scheduled > 0;
        while self.limit > 0 {
            // No put and no ack can make another message ready after this get.
            let is_last_get = self.has_input_ended.load(SeqCst) && self.in_transit.is_empty();
            let messages = self.limit.min(MAX_BATCH_MESSAGES) as usize;
            let mut limits = BatchLimits::new(messages).bytes(WRITE_BYTES);
            // The next message may depend on an ack, at `max_in_flight` or at the cap.
            if !self.in_transit.is_empty() || has_retries {
                limits = limits.timeout(patience);
            }
            match consumer.get_batch(limits) {
                Ok(batch) if batch.is_empty() && is_last_get => break,
                Ok(batch) => {
                    self.unwritten.extend(batch);
                    is_failing = false;
                }
                Err(Error::Closed) => break,
                Err(error) if is_read_error(&error) => {
                    if !is_failing {
                        log::warn!("{error}; waiting until the data can be read or is skipped");
                    }
                    is_failing = true;
                    thread::sleep(READ_ERROR_PAUSE);
                }
                Err(error) => return Err(error.into()),
            }
            self.limit -= self.unwritten.len() as u64;

            let end = if self.unwritten.is_empty() {
                patience = doubled(patience);
                let end = self.check_arrival()?;
                if stop.is_requested() { End::Stopped } else { end }
            } else {
                patience = Duration::ZERO;
                self.write_unwritten(stop)?
            };
            if end != End::Done {
                return Ok(end);
            }
        }
        Ok(End::Done)
    }

    fn write_unwritten(&mut self, stop: &Stop) -> Result<End> {
        while let Some(first) = self.unwritten.front() {
            self.in_transit.ack_arrived(&self.output, Next::Message)?;
            if stop.is_requested() {
                return Ok(End::Stopped);
            }
            if !self.may_write(first) {
                return Err(self.refuse(first));
            }
            let written = match first.len() > WRITE_BYTES {
                true => self.write_long()?,
                false => self.write_short()?,
            };
            if let Err(Hangup) = written {
                return Ok(End::Hangup);
            }
        }
        Ok(End::Done)
    }

    /// Encodes the first message straight to the output.
    fn write_long(&mut self) -> Result<Result<(), Hangup>> {
        let written = self.output.buffered(|out| self.encoder.encode(&self.unwritten[0], out))?;
        if written.is_ok() {
            self.mark_written(self.output.written());
        }
        Ok(written)
    }

    /// Encodes the first messages into memory, so that the write ends at the end of a message.
    fn write_short(&mut self) -> Result<Result<(), Hangup>> {
        let (mut bytes, mut ends) = (Vec::with_capacity(2 * WRITE_BYTES), Vec::new());
        let start = self.output.written();
        for message in self.unwritten.iter().take_while(|message| self.may_write(message)) {
            let previous_len = bytes.len();
            self.encoder.encode(message, &mut bytes).map_err(cannot_write)?;
            if previous_len > 0 && bytes.len() > WRITE_BYTES {
                bytes.truncate(previous_len);
                break;
            }
            ends.push(start + bytes.len() as u64);
        }
        // A write that fails may still have written some of them.
        let written = self.output.write_all(&bytes);
        ends.retain(|&end| end <= self.output.written());
        for end in ends {
            self.mark_written(end);
        }
        written
    }

    /// Records that the first unwritten message is written, and ends at this offset.
    fn mark_written(&mut self, end: u64) {
        if let Some(message) = self.unwritten.pop_front() {
            self.in_transit.push(end, message);
        }
    }

    fn may_write(&self, message: &[u8]) -> bool {
        self.allows_delimiter || !self.encoder.would_split(message)
    }

    fn refuse(&self, message: &Delivery) -> Failure {
        Failure::new(self.encoder.describe_split(message.id()))
            .note("it is still queued; use --format hex, or print it alone with `diskq get -n 1`")
    }

    /// Acks what has arrived, while there is nothing more to write.
    fn check_arrival(&mut self) -> Result<End> {
        // This comes first, because a reader may take the last bytes just before it leaves.
        let is_reader_gone = self.output.is_reader_gone()?;
        self.in_transit.ack_arrived(&self.output, Next::Nothing)?;
        Ok(if is_reader_gone && !self.in_transit.is_empty() { End::Hangup } else { End::Done })
    }

    fn wait_for_arrival(&mut self, signals: &Signals) -> Result<End> {
        let mut pause = FIRST_PAUSE;
        loop {
            match self.check_arrival()? {
                End::Done if self.in_transit.is_empty() => return Ok(End::Done),
                End::Done if signals.are_received() => return Ok(End::Stopped),
                End::Done => thread::sleep(pause),
                end => return Ok(end),
            }
            pause = doubled(pause);
        }
    }
}

fn doubled(pause: Duration) -> Duration {
    (pause * 2).clamp(FIRST_PAUSE, LAST_PAUSE)
}

/// Whether a get has failed to read a segment. Only the disk's own errors are worth waiting for,
/// and not a missing permission, a link in place of the file, or a lack of memory.
fn is_read_error(error: &Error) -> bool {
    matches!(error, Error::Io { operation: "open" | "read" | "stat", source, .. }
        if source.raw_os_error().is_some()
            && !matches!(source.kind(), ErrorKind::PermissionDenied | ErrorKind::OutOfMemory))
}
