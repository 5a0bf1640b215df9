//! Messages on their way to standard output. Each is acked only once it has arrived.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use diskq::Delivery;

use crate::failure::Result;
use crate::streams::{Destination, Output};

/// A reader such as `head` takes a whole buffer, and may quit without using all of it.
const READER_BUFFER_BYTES: u64 = 64 << 10;
/// A file is synced at either of these, which bounds the memory that the messages take.
const MAX_UNSYNCED_BYTES: u64 = 8 << 20;
const MAX_UNSYNCED_MESSAGES: usize = 65_536;

/// What there is to write after the messages in transit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Next {
    Message,
    Nothing,
}

/// Dropping it gives the messages back, and counts no failure.
#[derive(Default)]
pub struct InTransit {
    /// Each with the offset in the output at which it ends.
    messages: VecDeque<(u64, Delivery)>,
    /// Where the last acked message ends.
    acked_offset: u64,
    pub acks: Arc<AtomicU64>,
}

impl InTransit {
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    /// Takes a message whose last byte has been written, before the offset `end`.
    pub fn push(&mut self, end: u64, message: Delivery) {
        self.messages.push_back((end, message));
    }

    pub fn ack_arrived(&mut self, output: &Output, next: Next) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let arrived = match output.destination {
            Destination::File if next == Next::Message && !self.is_full(output) => return Ok(()),
            Destination::File => {
                if let Err(failure) = output.sync() {
                    // The system may have dropped the pages, so a second fsync proves nothing.
                    self.release_all();
                    return Err(failure);
                }
                output.written()
            }
            Destination::Pipe | Destination::Socket => match (output.unread_bytes()?, next) {
                (0, Next::Nothing) => output.written(),
                (unread, _) => output.written().saturating_sub(unread + READER_BUFFER_BYTES),
            },
            Destination::Device => output.written(),
        };
        let count = self.messages.partition_point(|&(end, _)| end <= arrived);
        for (end, message) in self.messages.drain(..count) {
            message.ack()?;
            self.acked_offset = end;
        }
        self.acks.fetch_add(count as u64, SeqCst);
        Ok(())
    }

    fn is_full(&self, output: &Output) -> bool {
        output.written() - self.acked_offset >= MAX_UNSYNCED_BYTES
            || self.messages.len() >= MAX_UNSYNCED_MESSAGES
    }

    fn release_all(&mut self) {
        for (_, message) in self.messages.drain(..) {
            message.release();
        }
    }
}

impl Drop for InTransit {
    fn drop(&mut self) {
        self.release_all();
    }
}
