//! Copies standard input to the queue. In every format, a line is the bytes between two delimiters.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use crossbeam_channel::Sender;
use diskq::{Consumer, DeadLetter, Error, Queue};

use super::counts::LineCounts;
use super::signals::Signals;
use super::sink::Sink;
use super::worker::{End, Stop};
use crate::failure::{Failure, Result};
use crate::flags::QueueFlags;
use crate::reach::Reached;
use crate::streams::Input;
use crate::target::Target;
use crate::text::framing::{self, Format};

const READ_BYTES: usize = 64 << 10;

// Corruption in a frame loses all its messages, so batches are kept small.
const MAX_BATCH_MESSAGES: usize = 256;
const MAX_BATCH_BYTES: u64 = 16 << 10;
/// The bytes that a batch adds to each message.
const OVERHEAD_BYTES: usize = 4;
const FULL_PAUSE: Duration = Duration::from_millis(10);
/// A put may be refused this far above the floor, since the queue only estimates the free space.
const FLOOR_MARGIN_BYTES: u64 = 1 << 20;

pub struct Intake {
    input: Input,
    format: Format,
    message_bytes: RangeInclusive<usize>,
    /// The flag that sets the upper end of `message_bytes`.
    limiting_flag: &'static str,
    max_batch_bytes: usize,
    /// A put that is rejected at the cap is repeated for as long as this consumer has acks to
    /// come.
    pub draining: Option<Consumer>,
    /// It is also repeated while the file system of this directory is down to this floor.
    floor: Option<(PathBuf, u64)>,
    counts: Arc<LineCounts>,
    /// The part of the current line that has been read.
    line: Vec<u8>,
    batch: Batch,
    /// The number of lines in each batch that is on its way.
    unanswered: VecDeque<u64>,
}

/// Where the lines go, and then their ids.
struct Onward {
    sink: Sink,
    puts: Sender<Range<u64>>,
}

/// The messages for the next put, stored in one buffer.
#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    spans: Vec<Range<usize>>,
}

impl Intake {
    pub fn new(
        input: Input,
        format: Format,
        flags: &QueueFlags,
        target: &Target,
        reached: &Reached,
    ) -> Self {
        let Reached { limits, fails_instead_of_blocking, .. } = *reached;
        let (longest, limiting_flag) = limits.longest_message();
        let waits_at_floor = fails_instead_of_blocking && limits.floor() > 0;
        Self {
            input,
            format,
            message_bytes: flags.min_message_bytes..=longest,
            limiting_flag,
            max_batch_bytes: limits.room_for_batch().min(MAX_BATCH_BYTES) as usize,
            draining: None,
            floor: waits_at_floor.then(|| (target.dir.clone(), limits.floor())),
            counts: Arc::default(),
            line: Vec::new(),
            batch: Batch::default(),
            unanswered: VecDeque::new(),
        }
    }

    pub fn counts(&self) -> Arc<LineCounts> {
        Arc::clone(&self.counts)
    }

    /// Sends the ids of each put to `puts`, for the confirmer.
    pub(super) fn run(
        mut self,
        sink: Sink,
        puts: Sender<Range<u64>>,
        stop: &Stop,
        signals: &Signals,
    ) -> Result<End> {
        let mut onward = Onward { sink, puts };
        let end = self.read_all(&mut onward, stop, signals)?;
        if let (End::Done, Sink::Own { queue, .. }) = (&end, onward.sink) {
            queue.finish();
        }
        Ok(end)
    }

    /// What has arrived is queued before any read that may wait, so no line waits for another.
    fn read_all(&mut self, onward: &mut Onward, stop: &Stop, signals: &Signals) -> Result<End> {
        let mut buffer = vec![0; READ_BYTES];
        let halt = loop {
            if let Err(halt) = self.read_some(&mut buffer, onward, stop, signals) {
                break halt;
            }
        };
        // The lines before a bad one are queued too.
        match self.flush(onward).and_then(|()| self.await_answers(0, onward)).err().unwrap_or(halt)
        {
            Halt::Done => Ok(End::Done),
            Halt::Stopped => Ok(End::Stopped),
            Halt::Failed(failure) => Err(failure),
        }
    }

    fn read_some(
        &mut self,
        buffer: &mut [u8],
        onward: &mut Onward,
        stop: &Stop,
        signals: &Signals,
    ) -> Result<(), Halt> {
        let wanted = match (stop.is_requested(), self.line.is_empty()) {
            (false, _) => READ_BYTES,
            // Finish this line, and leave the input at the start of the next.
            (true, false) => 1,
            (true, true) => return Err(Halt::Stopped),
        };
        match self.input.read(&mut buffer[..wanted]).map_err(Halt::Failed)? {
            // Ctrl-C ends the producer too, perhaps in the middle of a line.
            [] if signals.are_received() => return Err(Halt::Stopped),
            [] if self.line.is_empty() => return Err(Halt::Done),
            [] => return self.end_line(onward).and(Err(Halt::Done)),
            chunk => self.take(chunk, onward)?,
        }
        self.flush(onward)?;
        if self.unanswered.is_empty() || self.input.is_ready() {
            Ok(())
        } else {
            self.await_answers(0, onward)
        }
    }

    fn take(&mut self, chunk: &[u8], onward: &mut Onward) -> Result<(), Halt> {
        let is_start = self.counts.begun.load(SeqCst) == 0;
        if is_start && self.format != Format::Hex && framing::is_utf16(chunk) {
            log::warn!(
                "the input looks like UTF-16, but is split and queued as bytes; convert it to UTF-8"
            );
        }
        let delimiter = self.format.delimiter();
        let pieces = chunk.split_inclusive(|&byte| byte == delimiter);
        self.counts.begun.store(self.lines_sent() + pieces.clone().count() as u64, SeqCst);
        for piece in pieces {
            let whole = piece.strip_suffix(&[delimiter]);
            if self.line.try_reserve(piece.len()).is_err() {
                return Err(self.refuse("there is not enough memory for it"));
            }
            self.line.extend(whole.unwrap_or(piece));
            if self.line.len() > self.format.max_line_bytes(*self.message_bytes.end()) {
                return Err(self.too_long());
            }
            if whole.is_some() {
                self.end_line(onward)?;
            }
        }
        Ok(())
    }

    fn end_line(&mut self, onward: &mut Onward) -> Result<(), Halt> {
        let mut message = std::mem::take(&mut self.line);
        self.format.decode(&mut message).map_err(|reason| self.refuse(&reason))?;
        let (min, max) = self.message_bytes.clone().into_inner();
        if message.len() > max {
            return Err(self.too_long());
        } else if message.len() < min {
            return Err(self.refuse(&format!("it is shorter than --min-message-bytes, {min}")));
        }
        if self.batch.spans.is_empty()
            && self.lines_sent() == 0
            && DeadLetter::parse(&message).is_some()
        {
            log::warn!(
                "the input begins with a dead-letter record, which is queued as it is; \
                 `diskq dump --payloads` and `diskq redrive` unwrap records"
            );
        }
        let Batch { bytes, spans } = &self.batch;
        if spans.len() == MAX_BATCH_MESSAGES
            || bytes.len() + spans.len() * OVERHEAD_BYTES + message.len() > self.max_batch_bytes
        {
            self.flush(onward)?;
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

    /// Sends the batch. It is empty afterwards, even if a put fails.
    fn flush(&mut self, onward: &mut Onward) -> Result<(), Halt> {
        let Batch { bytes, spans } = std::mem::take(&mut self.batch);
        if spans.is_empty() {
            return Ok(());
        }
        let messages = spans.iter().map(|span| &bytes[span.clone()]);
        self.unanswered.push_back(spans.len() as u64);
        match &mut onward.sink {
            Sink::Own { queue, results } => results.push_back(self.put(queue, messages)),
            Sink::Served(pipeline) => {
                self.counts.tried.store(self.lines_sent(), SeqCst);
                pipeline.send(messages);
            }
        }
        self.await_answers(onward.sink.window(), onward)
    }

    fn await_answers(&mut self, may_remain: usize, onward: &mut Onward) -> Result<(), Halt> {
        while self.unanswered.len() > may_remain {
            let put = onward.sink.receive();
            let may_be_queued =
                matches!(put, Ok(_) | Err(Error::SyncFailed { .. } | Error::Disconnected { .. }));
            let tried = if may_be_queued { self.lines_sent() } else { self.counts.written() };
            self.counts.tried.store(tried, SeqCst);
            let ids = put.map_err(|error| {
                self.unanswered.clear();
                match (error, &onward.sink) {
                    (Error::Closed, Sink::Own { .. }) => Halt::Stopped,
                    (error, _) => self.refuse(&error.to_string()),
                }
            })?;
            self.counts.written.fetch_add(self.unanswered.pop_front().unwrap_or(0), SeqCst);
            // The confirmer has gone only if it has failed, and it reports why.
            onward.puts.send(ids.unwrap_or_default()).map_err(|_| Halt::Stopped)?;
        }
        Ok(())
    }

    fn lines_sent(&self) -> u64 {
        self.counts.written() + self.unanswered.iter().sum::<u64>()
    }

    fn put<'a>(
        &self,
        queue: &Queue,
        messages: impl Iterator<Item = &'a [u8]> + Clone,
    ) -> diskq::Result<Range<u64>> {
        let bytes = messages.clone().map(|message| message.len() as u64).sum();
        loop {
            // This is checked first, so that the last attempt comes after the last ack.
            let may_get_room = self.has_acks_to_come() || self.is_at_floor(bytes);
            match queue.put_batch(messages.clone()) {
                Err(Error::Full) if may_get_room || self.is_at_floor(bytes) => {
                    thread::sleep(FULL_PAUSE)
                }
                result => return result,
            }
        }
    }

    fn has_acks_to_come(&self) -> bool {
        let stats = self.draining.as_ref().map(Consumer::stats);
        stats.is_some_and(|stats| stats.depth > stats.scheduled)
    }

    /// If the space cannot be measured, the put's own error is the one to report.
    fn is_at_floor(&self, bytes: u64) -> bool {
        self.floor.as_ref().is_some_and(|(dir, floor)| {
            let needed = floor.saturating_add(bytes + FLOOR_MARGIN_BYTES);
            available_space(dir).is_ok_and(|available| available < needed)
        })
    }

    fn too_long(&self) -> Halt {
        let (flag, limit) = (self.limiting_flag, self.message_bytes.end());
        self.refuse(&format!("it is longer than {flag}, {limit}"))
    }

    /// Fails at the first line that is neither sent nor in the batch.
    fn refuse(&self, reason: &str) -> Halt {
        let number = self.lines_sent() + self.batch.spans.len() as u64 + 1;
        Halt::Failed(Failure::new(format!("line {number}: {reason}")))
    }
}

/// A full XFS can report a negative number of blocks, at which `fs2` overflows.
#[cfg(unix)]
fn available_space(dir: &Path) -> std::io::Result<u64> {
    let stats = rustix::fs::statvfs(dir)?;
    Ok(stats.f_bavail.cast_signed().max(0).cast_unsigned().saturating_mul(stats.f_frsize))
}

#[cfg(not(unix))]
fn available_space(dir: &Path) -> std::io::Result<u64> {
    fs2::available_space(dir)
}

/// Why no more lines are queued.
enum Halt {
    Done,
    Stopped,
    Failed(Failure),
}
