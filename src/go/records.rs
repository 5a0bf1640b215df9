//! Reads one data file. It has no checksums, so only impossible lengths and runs of zeros reveal
//! corruption.

use std::io::ErrorKind;
use std::ops::Range;

use byteorder::{BE, ByteOrder};

use super::format::{GoFile, LENGTH_BYTES, Position};
use super::refusal;
use super::report::{PassedOver, Reason};
use crate::error::Result;
use crate::sys::{Access, Directory, File};

const READ_AHEAD_BYTES: u64 = 256 << 10;
/// The smallest unit that a disk loses.
const SECTOR_BYTES: u64 = 512;

/// Where a message lies.
#[derive(Clone, Copy)]
pub(super) struct Record {
    pub start: Position,
    pub end: u64,
}

impl Record {
    pub fn message_bytes(self) -> u64 {
        self.end - self.start.offset - LENGTH_BYTES
    }
}

/// What the metadata and the other files say, which helps to interpret the end of a file.
#[derive(Clone, Copy, Default)]
pub(super) struct Evidence {
    /// The recorded write position.
    pub write: Position,
    /// The recorded depth, less the messages that are not part of a trailing run of zeros. `None`
    /// if that would be negative.
    pub spare_depth: Option<u64>,
    pub last_file: u64,
    /// Zeros that end a file are never messages.
    pub skips_zero_tails: bool,
}

pub(super) struct Records {
    file: File,
    len: u64,
    /// Updated while reading, and then passed on to the next file.
    pub evidence: Evidence,
    next: Position,
    /// The zeros before this offset have been judged to be empty messages.
    empty_until: u64,
    buffer: Vec<u8>,
    buffer_offset: u64,
}

impl Records {
    pub fn open(directory: &Directory, next: Position, evidence: Evidence) -> Result<Self> {
        let file = directory.open(GoFile::Data(next.file), Access::Read)?;
        let len = file.len()?;
        Ok(Self { file, len, evidence, next, empty_until: 0, buffer: Vec::new(), buffer_offset: 0 })
    }

    /// Whether the offset at which the file was opened is the start of a record, or the end of the
    /// last one.
    pub fn is_at_boundary(&mut self) -> Result<bool> {
        let offset = self.next.offset;
        let reached = self.follow(0, offset)?;
        if reached == offset {
            return Ok(true);
        }
        // The corruption may be in the part that was already consumed. Following the records from
        // the offset then gets further than following them from the start.
        let from_start = self.follow(reached, self.len)?;
        let from_offset = self.follow(offset, self.len)?;
        Ok(from_offset > from_start && (from_offset > offset || offset == self.len))
    }

    pub fn ends_with_zeros(&mut self) -> Result<bool> {
        Ok(self.zeros_end(self.len.saturating_sub(LENGTH_BYTES))? == self.len)
    }

    /// The next record, whose message is not yet read.
    pub fn next(&mut self) -> Result<Option<Record>> {
        let start = self.next;
        let Some(end) = self.record_end(start.offset)? else { return Ok(None) };
        let record = Record { start, end };
        if record.message_bytes() == 0 && end > self.empty_until {
            self.empty_until = self.empty_messages_end(start.offset)?;
            if end > self.empty_until {
                return Ok(None);
            }
        }
        self.next.offset = end;
        Ok(Some(record))
    }

    pub fn message(&mut self, record: Record) -> Result<&[u8]> {
        self.read(record.start.offset + LENGTH_BYTES..record.end)
    }

    /// What is left once [`next`](Self::next) finds no record.
    pub fn rest(mut self) -> Result<Option<PassedOver>> {
        let (offset, len) = (self.next.offset, self.len);
        if offset >= len {
            return Ok(None);
        }
        let zeros_end = self.zeros_end(offset)?;
        let is_negative = self.read(offset..offset + 1)? >= &[0x80][..];
        // A file is synced before the next is begun, and before the write position is recorded.
        let Evidence { write, last_file, .. } = self.evidence;
        let was_synced = self.next < write || self.next.file < last_file;
        let reason = if zeros_end == len && len - offset >= LENGTH_BYTES {
            if was_synced && self.zeros_end(0)? == len { Reason::Wiped } else { Reason::Zeros }
        } else if !was_synced && !is_negative {
            Reason::Torn
        } else {
            Reason::ImpossibleLength
        };
        Ok(Some(PassedOver { path: self.file.path().into(), offset, bytes: len - offset, reason }))
    }

    /// Returns how far the zeros from `start` on are empty messages. Four zero bytes are an empty
    /// message, but a power cut can leave zeros in place of any other message.
    fn empty_messages_end(&mut self, start: u64) -> Result<u64> {
        let zeros_end = self.zeros_end(start)?;
        let Evidence { write, spare_depth, skips_zero_tails, .. } = self.evidence;
        let is_tail = zeros_end == self.len;
        let is_write_file = write.file == self.next.file;
        let limit = if is_tail && is_write_file { write.offset.min(zeros_end) } else { zeros_end };
        let count = limit.saturating_sub(start) / LENGTH_BYTES;
        let end = start + count * LENGTH_BYTES;
        let is_short = end - start < SECTOR_BYTES;
        let are_messages = if !is_tail {
            // A lost sector seldom ends just where a record starts.
            is_short || self.record_end(end)?.is_some()
        } else if skips_zero_tails || write <= self.next {
            false
        } else {
            // The write position proves nothing: each restart after a crash moves it past any tail.
            spare_depth.map_or(is_short, |spare| count <= spare)
        };
        if is_tail && are_messages {
            self.evidence.spare_depth = spare_depth.map(|spare| spare - count);
        }
        Ok(if are_messages { end } else { start })
    }

    fn zeros_end(&mut self, mut offset: u64) -> Result<u64> {
        while offset < self.len {
            let bytes = self.read(offset..self.len.min(offset + SECTOR_BYTES))?;
            match bytes.iter().position(|&byte| byte != 0) {
                Some(zeros) => return Ok(offset + zeros as u64),
                None => offset += bytes.len() as u64,
            }
        }
        Ok(offset)
    }

    /// Steps from record to record, until `limit` is reached or a length is impossible.
    fn follow(&mut self, mut offset: u64, limit: u64) -> Result<u64> {
        while offset < limit
            && let Some(end) = self.record_end(offset)?
        {
            offset = end;
        }
        Ok(offset)
    }

    /// `None` unless a whole record lies at `offset`.
    fn record_end(&mut self, offset: u64) -> Result<Option<u64>> {
        let body = offset + LENGTH_BYTES;
        if body > self.len {
            return Ok(None);
        }
        let length = u64::try_from(BE::read_i32(self.read(offset..body)?)).ok();
        Ok(length.map(|length| body + length).filter(|&end| end <= self.len))
    }

    fn read(&mut self, range: Range<u64>) -> Result<&[u8]> {
        let buffer_end = self.buffer_offset + self.buffer.len() as u64;
        if range.start < self.buffer_offset || range.end > buffer_end {
            let end = self.len.min(range.start + READ_AHEAD_BYTES).max(range.end);
            (self.buffer, self.buffer_offset) = (self.file.read(range.start..end)?, range.start);
        }
        let index = |offset| (offset - self.buffer_offset) as usize;
        self.buffer.get(index(range.start)..index(range.end)).ok_or_else(|| {
            refusal("read", self.file.path(), ErrorKind::UnexpectedEof, "it was cut meanwhile")
        })
    }
}
