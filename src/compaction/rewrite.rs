//! Writes a compacted copy of a segment, a chunk at a time.

use crate::context::Context;
use crate::error::Result;
use crate::files::chunk::Chunk;
use crate::files::scanner::{Scanner, WIDE_WINDOW_BYTES};
use crate::files::segment_file::{Head, Layout, Segment};
use crate::format::encryption::KeyId;
use crate::format::names::FileName;
use crate::format::packed::{Packed, Packer};
use crate::format::position::{Id, Place, Position, Timestamp};
use crate::format::segment::{Compacted, Header, Summary};
use crate::format::settings::Settings;
use crate::log::Log;
use crate::quota::Account;
use crate::storage::{Access, File, Unreadable};

/// If this much has not shrunk, the rest is not tried.
const SAMPLE_BYTES: u64 = 1 << 20;

pub(super) enum Outcome {
    /// The copy is synced under its temporary name.
    Written(Segment),
    /// It does not shrink enough, or the segment has gone.
    NotWorthwhile,
    /// The cap has no room for the copy.
    NoRoom,
    Corrupted,
    Cancelled,
}

pub(super) struct Rewrite<'a> {
    pub context: &'a Context,
    pub log: &'a Log,
    pub segment: &'a Segment,
    /// The messages to keep, in order. `None` for all.
    pub keep: Option<&'a [Id]>,
    pub max_bytes: u64,
    pub is_cancelled: &'a dyn Fn() -> bool,
}

struct Output {
    file: File,
    key: Option<KeyId>,
    packer: Packer,
    last_time: Timestamp,
    compacted: Compacted,
}

impl Rewrite<'_> {
    pub fn run(&self) -> Result<Outcome> {
        let (context, segment, number) = (self.context, self.segment, self.segment.number());
        // Whether an unreadable block is given up is for the gets to decide.
        let directory = context.directory.on_unreadable(Unreadable::Fail);
        let Some(source) = directory.open_if_present(FileName::Segment(number), Access::Read)?
        else {
            return Ok(Outcome::NotWorthwhile);
        };
        let old = Head::read(&source, number)?.header;
        // What was encrypted is never written in the clear.
        let key = context.config.encryption_key.or(segment.layout.key);
        let mut header = Header {
            uid: context.uid,
            segment: number,
            predecessor: old.as_ref().and_then(|old| old.predecessor),
            settings: Some(Settings { key, ..self.log.settings().unwrap_or_default() }),
            compacted: Some(Compacted::default()),
        };
        let header_bytes = header.encode().len() as u64;

        directory.remove(FileName::Compacting)?;
        let compacted =
            Compacted { summary: Summary::empty(number, header_bytes), ..<_>::default() };
        let (file, last_time) =
            (directory.create_file(FileName::Compacting)?, Timestamp::default());
        let mut output = Output { file, key, packer: Packer::default(), last_time, compacted };
        if let Some(abandoned) = self.copy(&source, &mut output)? {
            return Ok(abandoned);
        }

        let Compacted { summary, is_compressed, .. } = output.compacted;
        header.compacted = Some(output.compacted);
        output.file.write(&header.encode(), 0)?;
        output.file.sync()?;
        let layout = Layout { header_bytes, key, is_compacted: true, is_compressed };
        let file_bytes = summary.end.offset;
        Ok(Outcome::Written(Segment { summary, layout, file_bytes, is_counted: true, ..*segment }))
    }

    /// Returns why the copy is abandoned, if it is.
    fn copy(&self, source: &File, output: &mut Output) -> Result<Option<Outcome>> {
        let segment = self.segment;
        let end = if segment.is_counted { segment.summary.end } else { segment.whole_file().end };
        let mut scanner =
            Scanner::new(segment.number(), segment.start()..end).with_window(WIDE_WINDOW_BYTES);
        let (mut found, mut kept) = (0, 0);
        while let Some(chunk) = Chunk::read(&mut scanner, source, &self.context.config.keys)? {
            if (self.is_cancelled)() {
                return Ok(Some(Outcome::Cancelled));
            }
            found += chunk.entries.len();
            for entry in &chunk.entries {
                if self.keep.is_some_and(|keep| keep.binary_search(&entry.id).is_err()) {
                    continue;
                }
                let (index, payload) = (entry.id.index(), chunk.payload(entry));
                if !output.packer.has_room_for(index, payload.len())
                    && let Some(abandoned) = self.flush(output)?
                {
                    return Ok(Some(abandoned));
                }
                output.packer.push(index, entry.time, payload);
                output.compacted.original_bytes += payload.len() as u64;
                (output.last_time, kept) = (entry.time, kept + 1);
            }
            let (read, written) = (chunk.end.offset, output.compacted.summary.end.offset);
            if self.keep.is_none() && read >= SAMPLE_BYTES && written > read - read / 8 {
                return Ok(Some(Outcome::NotWorthwhile));
            }
        }
        let is_whole = !segment.is_counted || found == segment.summary.messages as usize;
        if !is_whole || self.keep.is_some_and(|keep| keep.len() != kept) {
            return Ok(Some(Outcome::Corrupted));
        }
        self.flush(output)
    }

    /// Writes the messages that have been packed. Returns why the copy is abandoned, if it is.
    fn flush(&self, output: &mut Output) -> Result<Option<Outcome>> {
        let Compacted { summary, is_compressed, .. } = &mut output.compacted;
        let (packer, sealer) =
            (std::mem::take(&mut output.packer), self.context.sealer(output.key)?);
        let packed = packer.finish(summary.messages, self.context.config.compresses, sealer);
        let Some(Packed { mut frame, first_index, first_time, messages, is_compressed: shrank }) =
            output.file.accept(packed)?.flatten()
        else {
            return Ok(Some(Outcome::NotWorthwhile));
        };
        let place = Place { offset: summary.end.offset, index: first_index };
        let end = frame.end(place);
        if end.offset > self.max_bytes {
            return Ok(Some(Outcome::NotWorthwhile));
        }
        if !self.log.reserve(Account::Compacting, end.offset) {
            return Ok(Some(Outcome::NoRoom));
        }
        let position = Position { segment: summary.segment, place };
        output.file.write(frame.stamp(position, first_time), place.offset)?;
        summary.extend_packed(end, messages, [first_time, output.last_time]);
        *is_compressed |= shrank;
        Ok(None)
    }
}
