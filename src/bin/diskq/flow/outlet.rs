//! From the queue to standard output. A message is acked once its last byte is written.

use std::collections::VecDeque;

use diskq::{Batch, BatchLimits, Delivery, Error, Queue};
use indicatif::ProgressBar;

use super::worker::{End, Stop};
use crate::failure::Result;
use crate::streams::Output;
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
            match self.write(batch, stop)? {
                End::Done => {}
                end => return Ok(end),
            }
        }
        Ok(End::Done)
    }

    fn write(&mut self, batch: Batch, stop: &Stop) -> Result<End> {
        // Each delivery with the offset in `bytes` at which it ends.
        let (mut bytes, mut unacked) = (Vec::new(), VecDeque::<(usize, Delivery)>::new());
        for delivery in batch {
            self.encoder.encode(delivery.id(), &delivery, &mut bytes);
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
            for (_, delivery) in unacked.drain(..whole) {
                match delivery.ack() {
                    Err(Error::Closed) => return Ok(End::Stopped),
                    acked => acked?,
                }
            }
            self.progress.inc(whole as u64);
        }
        Ok(End::Done)
    }
}
