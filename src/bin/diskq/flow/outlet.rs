//! From the queue to standard output. A message is acked once its last byte is written.

use std::collections::VecDeque;

use diskq::{Batch, BatchLimits, Delivery, Error, Queue};
use indicatif::ProgressBar;

use super::worker::{End, Stop};
use crate::failure::Result;
use crate::streams::{Hangup, Output, cannot_write};
use crate::text::framing::{Encoder, Format};

/// On Linux a pipe takes this much whole or not at all. So a write that is blocked when the
/// process ends leaves its reader neither half a message nor one that was not acked.
const WRITE_BYTES: usize = 4096;
const MAX_BATCH_MESSAGES: u64 = 256;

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
    pub(super) fn run(mut self, queue: &Queue, stop: &Stop) -> Result<End> {
        while self.limit > 0 {
            let messages = self.limit.min(MAX_BATCH_MESSAGES) as usize;
            let batch = match queue.get_batch(BatchLimits::new(messages).bytes(WRITE_BYTES)) {
                Err(Error::Closed) => break,
                batch => batch?,
            };
            self.limit -= batch.len() as u64;
            let end = match &batch[..] {
                _ if stop.is_asked() => End::Stopped,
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
            if stop.is_asked() {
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
