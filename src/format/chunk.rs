//! Messages that have been read and decoded together, so that handing one out is only a copy.

use std::num::NonZeroU64;

use super::Rejected;
use super::encryption::Keys;
use super::frame::{Entry, Frame};
use super::position::{Id, Place};
use super::scanner::{Scanner, WIDE_WINDOW_BYTES};
use crate::error::Result;
use crate::sys::File;

/// Where a payload can be read from its file without the rest of its frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Spot {
    pub offset: NonZeroU64,
    /// See [`Entry::cipher_distance`].
    pub cipher_distance: u32,
    /// It holds only while its segment has had this many [rewrites](super::segment_file::Segment::rewrites).
    pub rewrites: u32,
}

/// The messages of some frames that lie back to back, in order of id.
#[derive(Default)]
pub(crate) struct Chunk {
    bytes: Vec<u8>,
    pub entries: Vec<Entry>,
    /// The offset of `bytes` in the file, unless the frames are compressed.
    file_offset: Option<u64>,
    pub rewrites: u32,
    /// Where the first frame starts and the last one ends.
    pub start: Place,
    pub end: Place,
    /// For packed frames, how many messages the segment stores before the first.
    pub stored_before: Option<u32>,
}

impl Chunk {
    /// Reads the next valid frame, and those right behind it that the scanner's window holds.
    /// Unless they are compressed, the window itself becomes the chunk's bytes.
    pub fn read(scanner: &mut Scanner, file: &File, keys: &Keys) -> Result<Option<Self>> {
        while let Some(first) = scanner.next(file)? {
            let (start, is_compressed) = (first.header.start, first.header.is_compressed());
            let stored_before = first.table.as_ref().map(|table| table.stored_before);
            let mut chunk = Self { start, stored_before, ..Self::default() };
            let frame_bytes = (first.header.end.offset - start.offset) as usize;
            chunk.entries.reserve(scanner.window().len() / frame_bytes);
            if file.accept(chunk.add(scanner, &first, keys))?.is_none() {
                continue;
            }
            while (chunk.bytes.len() as u64) < WIDE_WINDOW_BYTES
                && let Some(frame) =
                    scanner.next_in_window(|it| it.is_compressed() == is_compressed)
                && chunk.add(scanner, &frame, keys).is_ok()
            {}
            // The next read starts with a frame that has failed, and deals with it.
            let (window, offset) = scanner.take_window(chunk.end);
            if !is_compressed {
                chunk.bytes = window;
                chunk.file_offset = Some(offset);
            }
            return Ok(Some(chunk));
        }
        Ok(None)
    }

    #[inline(always)]
    fn add(&mut self, scanner: &mut Scanner, frame: &Frame, keys: &Keys) -> Result<(), Rejected> {
        let body = scanner.body(&frame.header);
        frame.list(scanner.window(), body, keys, &mut self.bytes, &mut self.entries)?;
        self.end = frame.header.end;
        Ok(())
    }

    /// A chunk of payloads that were read without their frames.
    pub fn of_payloads(
        bytes: Vec<u8>,
        file_offset: u64,
        entries: Vec<Entry>,
        rewrites: u32,
    ) -> Self {
        Self { bytes, entries, file_offset: Some(file_offset), rewrites, ..Self::default() }
    }

    /// The place of a message among the entries.
    pub fn find(&self, id: Id) -> Option<usize> {
        self.entries.binary_search_by_key(&id, |entry| entry.id).ok()
    }

    #[inline]
    pub fn payload(&self, entry: &Entry) -> &[u8] {
        &self.bytes[entry.payload.start as usize..entry.payload.end as usize]
    }

    #[inline]
    pub fn spot(&self, entry: &Entry) -> Option<Spot> {
        let offset = NonZeroU64::new(self.file_offset? + u64::from(entry.payload.start))?;
        Some(Spot { offset, cipher_distance: entry.cipher_distance, rewrites: self.rewrites })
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
