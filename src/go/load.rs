//! Puts a Go queue's messages so that each arrives once, however often the import is run.
//!
//! Every batch has a source mark that holds the count and a checksum of all messages so far. A
//! later run reads that many messages again, and continues only if it computes the same mark.

use std::io::ErrorKind;
use std::ops::Range;

use super::format::{GoFile, LENGTH_BYTES, Position};
use super::records::Record;
use super::refusal;
use crate::Queue;
use crate::error::{Error, Result};
use crate::sys::Directory;
use crate::text::Shown;

const BATCH_BYTES: u64 = 128 << 10;

/// The checksum takes a mark's low bits. The count takes the high ones, so that marks increase, and
/// has room for 68 billion messages.
const CHECKSUM_BITS: u32 = 28;
/// The lowest bit is not part of the checksum. It stores [`Loader::skips_zero_tails`] for later
/// runs.
const SKIPS_ZERO_TAILS: u64 = 1;
const MAX_MESSAGES: u64 = u64::MAX >> CHECKSUM_BITS;

/// The count and the checksum of the messages that have been read so far.
#[derive(Default)]
struct Digest {
    count: u64,
    checksum: crc32fast::Hasher,
    skips_zero_tails: bool,
}

impl Digest {
    /// The position is included, so that a queue of identical messages gets another checksum once
    /// its read position has moved.
    fn add(&mut self, position: Position, message: &[u8]) {
        let numbers = [position.file, position.offset, message.len() as u64];
        self.checksum.update(numbers.map(u64::to_le_bytes).as_flattened());
        self.checksum.update(message);
        self.count += 1;
    }

    fn mark(&self) -> u64 {
        let checksum = self.checksum.clone().finalize() >> (u32::BITS - CHECKSUM_BITS);
        let low_bits = u64::from(checksum) & !SKIPS_ZERO_TAILS | u64::from(self.skips_zero_tails);
        self.count << CHECKSUM_BITS | low_bits
    }
}

pub(super) struct Loader<'a> {
    source: &'a Directory,
    source_name: &'a str,
    queue: &'a Queue,
    /// Where earlier runs stopped, until this one has caught up with them.
    earlier_mark: Option<u64>,
    digest: Digest,
    batch: Vec<u8>,
    messages: Vec<Range<usize>>,
}

impl<'a> Loader<'a> {
    pub fn new(source: &'a Directory, source_name: &'a str, queue: &'a Queue) -> Self {
        let earlier_mark = queue.source_mark(source_name);
        let skips_zero_tails = match earlier_mark {
            Some(mark) => mark & SKIPS_ZERO_TAILS != 0,
            None => queue.engine().log.config.min_message_bytes > 0,
        };
        let digest = Digest { skips_zero_tails, ..Digest::default() };
        let (batch, messages) = Default::default();
        Self { source, source_name, queue, earlier_mark, digest, batch, messages }
    }

    /// Whether zeros at the end of a file are never taken for empty messages. That is so if the
    /// target queue refuses empty messages. The first run decides, because all runs must find the
    /// same messages.
    pub fn skips_zero_tails(&self) -> bool {
        self.digest.skips_zero_tails
    }

    /// Whether the next message is one that an earlier run has queued.
    pub fn is_catching_up(&self) -> bool {
        self.earlier_mark.is_some()
    }

    /// Checks the next message against what an earlier run has queued.
    pub fn compare(&mut self, record: Record, message: &[u8]) -> Result<()> {
        self.digest.add(record.start, message);
        match self.earlier_mark.take_if(|mark| *mark >> CHECKSUM_BITS <= self.digest.count) {
            Some(mark) if mark != self.digest.mark() => Err(self.changed(mark)),
            _ => Ok(()),
        }
    }

    /// Refuses a message by its length alone, before any memory is spent on it.
    pub fn admit(&mut self, record: Record) -> Result<()> {
        let config = &self.queue.engine().log.config;
        let (min, max) = (config.min_message_bytes as u64, config.max_message_bytes as u64);
        let (len, Position { file, offset }) = (record.message_bytes(), record.start);
        let limit = if len > max {
            format!("max_message_bytes is {max}")
        } else if len < min && !self.is_catching_up() {
            format!("min_message_bytes is {min}")
        } else if self.digest.count == MAX_MESSAGES {
            format!("an import counts at most {MAX_MESSAGES} messages")
        } else {
            return Ok(());
        };
        self.flush()?;
        let path = self.source.path_of(GoFile::Data(file));
        let place = format!("offset {offset} of {}", Shown(&path));
        Err(Error::MessageSize {
            reason: format!("the message of {len} bytes at {place}: {limit}"),
        })
    }

    pub fn put(&mut self, record: Record, message: &[u8]) -> Result<()> {
        // A batch is at most one segment, so that it fits a small cap wherever its messages would.
        let limit = BATCH_BYTES.min(self.queue.engine().log.config.roll_bytes());
        let span = self.batch.len() + message.len();
        if span as u64 + self.messages.len() as u64 * LENGTH_BYTES > limit {
            self.flush()?;
        }
        self.digest.add(record.start, message);
        self.messages.push(self.batch.len()..self.batch.len() + message.len());
        self.batch.extend_from_slice(message);
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        match self.earlier_mark {
            Some(mark) => Err(self.changed(mark)),
            None => self.flush().and_then(|()| self.queue.sync()),
        }
    }

    fn flush(&mut self) -> Result<()> {
        if self.messages.is_empty() {
            return Ok(());
        }
        let messages = self.messages.drain(..).map(|range| &self.batch[range]);
        if self.queue.put_from(self.source_name, self.digest.mark(), messages)?.is_none() {
            let cause = "another import of this name is filling the same queue";
            return Err(self.refusal(ErrorKind::ResourceBusy, cause));
        }
        self.batch.clear();
        // If two batches were unsynced, a power cut could keep only the second, which the next run
        // would then import again. A `Synced` put has made this fsync already.
        self.queue.engine().log.sync()
    }

    fn refusal(&self, kind: ErrorKind, cause: &str) -> Error {
        refusal("import", &self.source.path_of(GoFile::Metadata), kind, cause)
    }

    fn changed(&self, mark: u64) -> Error {
        let cause = format!(
            "it no longer begins with the {} messages that were imported under this name; to \
             import all that it holds now, first make the queue forget the source {:?}",
            mark >> CHECKSUM_BITS,
            self.source_name,
        );
        self.refusal(ErrorKind::InvalidData, &cause)
    }
}
