//! Copies messages from a consumer to standard output.
//! A message is acked once its last byte is written.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::thread;
use std::time::Duration;

use diskq::{Batch, BatchLimits, Consumer, Delivery, Error};
use indicatif::ProgressBar;

use super::worker::{End, Stop};
use crate::failure::Result;
use crate::streams::{Hangup, Output, cannot_write};
use crate::text::framing::{Encoder, Format};

/// On Linux a write of this size to a pipe is atomic. So if the process exits while a write is
/// blocked, the reader gets neither half a message nor one that was not acked.
const WRITE_BYTES: usize = 4096;
const MAX_BATCH_MESSAGES: u64 = 256;
const READ_ERROR_PAUSE: Duration = Duration::from_millis(100);

pub struct Outlet {
    output: Output,
    encoder: Encoder,
    /// How many more messages to write.
    pub limit: u64,
    pub progress: ProgressBar,
}

impl Outlet {
    pub fn new(output: Output, format: Format) -> Self {
        let encoder = Encoder::new(format, output.is_terminal);
        Self { output, encoder, limit: u64::MAX, progress: ProgressBar::hidden() }
    }

    /// Runs until the limit, or until the queue is finished and drained.
    pub(super) fn run(mut self, consumer: &Consumer, stop: &Stop) -> Result<End> {
        let mut is_failing = false;
        while self.limit > 0 {
            let messages = self.limit.min(MAX_BATCH_MESSAGES) as usize;
            let batch = match consumer.get_batch(BatchLimits::new(messages).bytes(WRITE_BYTES)) {
                Err(Error::Closed) => break,
                Err(error) if is_read_error(&error) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        log::warn!("{error}; waiting until the data can be read or is skipped");
                    }
                    thread::sleep(READ_ERROR_PAUSE);
                    if stop.is_requested() {
                        return Ok(End::Stopped);
                    }
                    continue;
                }
                batch => batch?,
            };
            is_failing = false;
            self.limit -= batch.len() as u64;
            let end = match &batch[..] {
                _ if stop.is_requested() => End::Stopped,
                // A message above the batch's byte limit comes alone.
                [message] if message.len() > WRITE_BYTES => self.write_long(batch)?,
                _ => self.write_short(batch, stop)?,
            };
            match end {
                End::Done => {}
                end => return Ok(end),
            }
        }
        Ok(End::Done)
    }

    /// Encodes straight to the output. It ignores a request to stop, so as to finish the message.
    fn write_long(&mut self, batch: Batch) -> Result<End> {
        let message = &batch[0];
        match self.output.buffered(|out| self.encoder.encode(message.id(), message, out))? {
            Ok(()) => self.ack(batch),
            Err(Hangup) => Ok(End::Hangup),
        }
    }

    /// Encodes into memory, so that each write can end at the end of a message.
    fn write_short(&mut self, batch: Batch, stop: &Stop) -> Result<End> {
        // Each delivery with the offset in `bytes` at which it ends.
        let (mut bytes, mut unacked) = (Vec::new(), VecDeque::<(usize, Delivery)>::new());
        for delivery in batch {
            self.encoder.encode(delivery.id(), &delivery, &mut bytes).map_err(cannot_write)?;
            unacked.push_back((bytes.len(), delivery));
        }
        let mut written = 0;
        while !unacked.is_empty() {
            if stop.is_requested() {
                return Ok(End::Stopped);
            }
            let fitting = unacked.partition_point(|(end, _)| end - written <= WRITE_BYTES);
            let (end, _) = unacked[fitting.saturating_sub(1)];
            let Ok(len) = self.output.write(&bytes[written..end])? else { return Ok(End::Hangup) };
            written += len;
            let whole = unacked.partition_point(|&(end, _)| end <= written);
            if self.ack(unacked.drain(..whole).map(|(_, delivery)| delivery))? == End::Stopped {
                return Ok(End::Stopped);
            }
        }
        Ok(End::Done)
    }

    fn ack(&self, written: impl IntoIterator<Item = Delivery>) -> Result<End> {
        let mut count = 0;
        for delivery in written {
            match delivery.ack() {
                Err(Error::Closed) => return Ok(End::Stopped),
                acked => acked?,
            }
            count += 1;
        }
        self.progress.inc(count);
        Ok(End::Done)
    }
}

/// Whether a get has failed to read a segment. A missing permission is not worth waiting for.
fn is_read_error(error: &Error) -> bool {
    matches!(error, Error::Io { operation: "open" | "read" | "stat", source, .. }
        if source.kind() != ErrorKind::PermissionDenied)
}
