//! Messages that have been read and decoded together, so that handing one out is only a copy.

use super::scanner::{Scanner, WIDE_WINDOW_BYTES};
use crate::error::Result;
use crate::format::encryption::Keys;
use crate::format::frame::{Entry, Frame, Header};
use crate::format::position::{Id, Place};
use crate::storage::File;

/// The messages of some frames that lie back to back, in order of id.
#[derive(Default)]
pub(crate) struct Chunk {
    bytes: Vec<u8>,
    pub entries: Vec<Entry>,
    /// The offset of `bytes` in the file, unless they were decrypted or unpacked.
    file_offset: Option<u64>,
    /// Where the first frame starts and the last one ends.
    pub start: Place,
    pub end: Place,
    /// For packed frames, how many messages the segment stores before the first.
    pub stored_before: Option<u32>,
}

impl Chunk {
    /// Reads the next valid frame, and those right behind it that the scanner's window holds.
    pub fn read(scanner: &mut Scanner, file: &File, keys: &Keys) -> Result<Option<Self>> {
        while let Some(first) = scanner.next(file)? {
            let stored_before = first.table.as_ref().map(|table| table.stored_before);
            let Header { start, end, .. } = first.header;
            let mut chunk = Self { start, end, stored_before, ..Self::default() };
            if first.header.is_plain() {
                chunk.list_plain(scanner, first);
            } else if file.accept(chunk.unwrap(scanner, &first, keys))?.is_some() {
                chunk.unwrap_more(scanner, keys);
            } else {
                continue;
            }
            return Ok(Some(chunk));
        }
        Ok(None)
    }

    /// The window itself becomes the chunk's bytes.
    fn list_plain(&mut self, scanner: &mut Scanner, first: Frame) {
        let frame_bytes = (first.header.end.offset - first.header.start.offset) as usize;
        self.entries.reserve(scanner.window().len() / frame_bytes);
        let mut next = Some(first);
        while let Some(frame) = next {
            frame.list_plain(scanner.window(), scanner.body(&frame.header), &mut self.entries);
            self.end = frame.header.end;
            next = scanner.next_in_window(Header::is_plain);
        }
        let (bytes, offset) = scanner.take_window();
        (self.bytes, self.file_offset) = (bytes, Some(offset));
    }

    fn unwrap(
        &mut self,
        scanner: &Scanner,
        frame: &Frame,
        keys: &Keys,
    ) -> Result<(), crate::format::Rejected> {
        let body = &scanner.window()[scanner.body(&frame.header)];
        frame.unwrap(body, keys, &mut self.bytes, &mut self.entries)?;
        self.end = frame.header.end;
        Ok(())
    }

    fn unwrap_more(&mut self, scanner: &mut Scanner, keys: &Keys) {
        while (self.bytes.len() as u64) < WIDE_WINDOW_BYTES
            && let Some(frame) = scanner.next_in_window(|header| !header.is_plain())
        {
            if self.unwrap(scanner, &frame, keys).is_err() {
                // The next read starts with this frame, and deals with it.
                return scanner.seek(self.end);
            }
        }
    }

    /// A chunk of payloads that were read without their frames.
    pub fn of_payloads(bytes: Vec<u8>, file_offset: u64, entries: Vec<Entry>) -> Self {
        Self { bytes, entries, file_offset: Some(file_offset), ..Self::default() }
    }

    /// The place of a message among the entries.
    pub fn find(&self, id: Id) -> Option<usize> {
        self.entries.binary_search_by_key(&id, |entry| entry.id).ok()
    }

    #[inline]
    pub fn payload(&self, entry: &Entry) -> &[u8] {
        &self.bytes[entry.payload.start as usize..entry.payload.end as usize]
    }

    /// Where a payload can be read from the file as it is.
    #[inline]
    pub fn payload_offset(&self, entry: &Entry) -> Option<u64> {
        Some(self.file_offset? + u64::from(entry.payload.start))
    }

    /// Like [`payload`](Self::payload), but one that fills most of the chunk is not copied.
    pub fn into_payload(mut self, entry: &Entry) -> Vec<u8> {
        if entry.payload.len() < self.bytes.len() / 2 {
            return self.payload(entry).to_vec();
        }
        self.bytes.truncate(entry.payload.end as usize);
        self.bytes.drain(..entry.payload.start as usize);
        self.bytes
    }
}
