//! Copies standard input to the queue. In every format, a line is the bytes between two delimiters.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use diskq::{Consumer, Error, Queue};
use indicatif::ProgressBar;

use super::signals::Signals;
use super::worker::{End, Stop};
use crate::failure::{Failure, Result};
use crate::flags::QueueFlags;
use crate::streams::{Input, Output};
use crate::text::framing::{self, Format};

const READ_BYTES: usize = 64 << 10;

// Corruption in a frame loses all its messages, so batches are kept small.
const MAX_BATCH_MESSAGES: usize = 256;
const MAX_BATCH_BYTES: u64 = 16 << 10;
/// The bytes that a batch adds to each message.
const OVERHEAD_BYTES: usize = 4;
const FULL_PAUSE: Duration = Duration::from_millis(10);

/// The intake's progress. The main thread can read it while the intake is blocked.
#[derive(Default)]
pub struct LineCounts {
    /// Lines of which a byte or more has been read.
    begun: AtomicU64,
    queued: AtomicU64,
}

impl LineCounts {
    pub fn queued(&self) -> u64 {
        self.queued.load(SeqCst)
    }

    pub fn has_unqueued_lines(&self) -> bool {
        self.begun.load(SeqCst) > self.queued()
    }

    /// The error for stopping with lines that were read but not queued.
    pub fn loss(&self) -> Failure {
        let lines = match (self.queued() + 1, self.begun.load(SeqCst)) {
            (first, last) if first >= last => format!("line {first}"),
            (first, last) => format!("lines {first} to {last}"),
        };
        Failure::new(format!("stopped with {lines} read but not queued"))
            .note("the queue was full, or the line had no end yet; all earlier lines are queued")
    }
}

pub struct Intake {
    input: Input,
    format: Format,
    message_bytes: RangeInclusive<usize>,
    max_batch_bytes: usize,
    /// Where each id goes once its put has returned.
    pub id_output: Option<Output>,
    pub progress: ProgressBar,
    /// A put that is rejected at the cap is repeated for as long as this consumer has a backlog.
    pub draining: Option<Consumer>,
    counts: Arc<LineCounts>,
    /// The part of the current line that has been read.
    line: Vec<u8>,
    batch: Batch,
    /// The number of lines in a put whose fsync failed. They may still be in the queue.
    uncertain: u64,
}

/// The messages for the next put, stored in one buffer.
#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    spans: Vec<Range<usize>>,
}

impl Intake {
    pub fn new(input: Input, format: Format, flags: &QueueFlags) -> Self {
        Self {
            input,
            format,
            message_bytes: flags.message_bytes(),
            max_batch_bytes: flags.room_for_batch().min(MAX_BATCH_BYTES) as usize,
            id_output: None,
            progress: ProgressBar::hidden(),
            draining: None,
            counts: Arc::default(),
            line: Vec::new(),
            batch: Batch::default(),
            uncertain: 0,
        }
    }

    pub(super) fn counts(&self) -> Arc<LineCounts> {
        Arc::clone(&self.counts)
    }

    pub(super) fn run(mut self, queue: &Queue, stop: &Stop, signals: &Signals) -> Result<End> {
        let end = self.read_all(queue, stop, signals);
        let end =
            end.map_err(|failure| failure.note(resume_hint(self.counts.queued(), self.uncertain)))?;
        if end == End::Done {
            queue.finish();
        }
        Ok(end)
    }

    /// What has arrived is queued before the next read, so no line waits for another.
    fn read_all(&mut self, queue: &Queue, stop: &Stop, signals: &Signals) -> Result<End> {
        let mut buffer = vec![0; READ_BYTES];
        loop {
            let wanted = match (stop.is_requested(), self.line.is_empty()) {
                (false, _) => READ_BYTES,
                // Finish this line, and leave the input at the start of the next.
                (true, false) => 1,
                (true, true) => return Ok(End::Stopped),
            };
            let chunk = self.input.read(&mut buffer[..wanted])?;
            let taken = match chunk {
                // Ctrl-C ends the producer too, perhaps in the middle of a line.
                [] if signals.are_received() => Err(Halt::Stopped),
                [] if self.line.is_empty() => Ok(()),
                [] => self.end_line(queue),
                _ => self.take(chunk, queue),
            };
            // The lines before a bad one are queued too.
            match self.flush(queue).and(taken) {
                Ok(()) if chunk.is_empty() => return Ok(End::Done),
                Ok(()) => {}
                Err(Halt::Stopped) => return Ok(End::Stopped),
                Err(Halt::Failed(failure)) => return Err(failure),
            }
        }
    }

    fn take(&mut self, chunk: &[u8], queue: &Queue) -> Result<(), Halt> {
        let is_start = self.counts.begun.load(SeqCst) == 0;
        if is_start && self.format != Format::Hex && framing::is_utf16(chunk) {
            log::warn!(
                "the input looks like UTF-16, but is split and queued as bytes; convert it to UTF-8"
            );
        }
        let delimiter = self.format.delimiter();
        let pieces = chunk.split_inclusive(|&byte| byte == delimiter);
        self.counts.begun.store(self.counts.queued() + pieces.clone().count() as u64, SeqCst);
        for piece in pieces {
            let whole = piece.strip_suffix(&[delimiter]);
            self.line.extend(whole.unwrap_or(piece));
            if self.line.len() > self.format.max_line_bytes(*self.message_bytes.end()) {
                return Err(self.too_long());
            }
            if whole.is_some() {
                self.end_line(queue)?;
            }
        }
        Ok(())
    }

    fn end_line(&mut self, queue: &Queue) -> Result<(), Halt> {
        let mut message = std::mem::take(&mut self.line);
        self.format.decode(&mut message).map_err(|reason| self.refuse(&reason))?;
        let (min, max) = self.message_bytes.clone().into_inner();
        if message.len() > max {
            return Err(self.too_long());
        } else if message.len() < min {
            return Err(self.refuse(&format!("it is shorter than --min-message-bytes, {min}")));
        }
        let Batch { bytes, spans } = &self.batch;
        if spans.len() == MAX_BATCH_MESSAGES
            || bytes.len() + spans.len() * OVERHEAD_BYTES + message.len() > self.max_batch_bytes
        {
            self.flush(queue)?;
        }
        let Batch { bytes, spans } = &mut self.batch;
        spans.push(bytes.len()..bytes.len() + message.len());
        if bytes.is_empty() && message.len() > READ_BYTES {
            // A long line becomes the batch. That saves a copy, and frees its memory after the put.
            message.shrink_to_fit();
            *bytes = message;
        } else {
            bytes.append(&mut message);
            self.line = message;
        }
        Ok(())
    }

    /// Puts the batch. It is empty afterwards, even if the put fails.
    fn flush(&mut self, queue: &Queue) -> Result<(), Halt> {
        let Batch { bytes, spans } = std::mem::take(&mut self.batch);
        if spans.is_empty() {
            return Ok(());
        }
        let ids = match self.put(queue, spans.iter().map(|span| &bytes[span.clone()])) {
            Ok(ids) => ids,
            Err(Error::Closed) => return Err(Halt::Stopped),
            Err(error) => {
                if matches!(error, Error::SyncFailed { .. }) {
                    self.uncertain = spans.len() as u64;
                }
                return Err(self.refuse(&error.to_string()));
            }
        };
        self.counts.queued.fetch_add(ids.end - ids.start, SeqCst);
        self.progress.set_position(self.counts.queued());
        let Some(output) = &mut self.id_output else { return Ok(()) };
        let lines: String = ids.map(|id| format!("{id}\n")).collect();
        let written = output.write_all(lines.as_bytes()).map_err(Halt::Failed)?;
        written.map_err(|_| Halt::Failed(Failure::new("the reader of the ids has gone")))
    }

    fn put<'a>(
        &self,
        queue: &Queue,
        messages: impl Iterator<Item = &'a [u8]> + Clone,
    ) -> diskq::Result<Range<u64>> {
        loop {
            // This is checked first, so that the last attempt comes after the last ack.
            let may_get_room = self.draining.as_ref().is_some_and(|consumer| consumer.depth() > 0);
            match queue.put_batch(messages.clone()) {
                Err(Error::Full) if may_get_room => thread::sleep(FULL_PAUSE),
                result => return result,
            }
        }
    }

    fn too_long(&self) -> Halt {
        self.refuse(&format!("it is longer than --max-message-bytes, {}", self.message_bytes.end()))
    }

    /// Fails at the first line that is neither queued nor in the batch.
    fn refuse(&self, reason: &str) -> Halt {
        let number = self.counts.queued() + self.batch.spans.len() as u64 + 1;
        Halt::Failed(Failure::new(format!("line {number}: {reason}")))
    }
}

/// Tells the user where to resume the input after a failure.
fn resume_hint(queued: u64, uncertain: u64) -> String {
    match (queued, uncertain) {
        (0, 0) => "no line is queued".to_owned(),
        (_, 0) => format!("the input is queued up to and including line {queued}"),
        _ => format!(
            "no line after line {} is queued, and those since the last good sync may or may not \
             be; `diskq dump` shows what is there",
            queued + uncertain
        ),
    }
}

/// Why no more lines are queued.
enum Halt {
    Stopped,
    Failed(Failure),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_sync_promises_nothing_of_the_latest_lines() {
        assert!(resume_hint(7, 3).starts_with("no line after line 10 is queued"));
        assert!(resume_hint(0, 3).contains("may or may not"));
    }
}
