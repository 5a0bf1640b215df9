//! Writes a compacted copy of a segment, a chunk at a time. It holds no lock.

use std::borrow::Cow;
use std::sync::atomic::Ordering::SeqCst;

use super::candidates::{self, Keep, Running};
use crate::consumer::Location;
use crate::engine::Engine;
use crate::error::Result;
use crate::format::chunk::Chunk;
use crate::format::encryption::KeyId;
use crate::format::envelope::Version;
use crate::format::frame::Entry;
use crate::format::names::FileName;
use crate::format::packed::{Packed, Packer};
use crate::format::position::{Place, Position, Timestamp};
use crate::format::scanner::{Scanner, WIDE_WINDOW_BYTES};
use crate::format::segment::{Compacted, Header, Summary};
use crate::format::segment_file::{Head, Layout, Segment};
use crate::format::settings::Settings;
use crate::log::{Account, Growth};
use crate::sys::{Access, File, Unreadable};

/// If this much has not shrunk, the rest is not tried.
const SAMPLE_BYTES: u64 = 1 << 20;
/// A rewrite that would free less than this is not worth its fsyncs.
const MIN_SAVING_BYTES: u64 = 256;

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
    engine: &'a Engine,
    running: &'a Running,
    segment: &'a Segment,
    /// A longer copy is not worthwhile.
    max_bytes: u64,
    /// The queue holds a backlog from under a larger cap, and has to copy to get below this one.
    may_exceed_cap: bool,
    compresses: bool,
}

struct Output {
    file: File,
    key: Option<KeyId>,
    packer: Packer,
    last_time: Timestamp,
    compacted: Compacted,
}

impl<'a> Rewrite<'a> {
    pub fn new(engine: &'a Engine, running: &'a Running) -> Self {
        let segment = &running.segment;
        let is_for_new_cap = running.keep.is_for_new_cap();
        let saving = MIN_SAVING_BYTES.max(segment.file_bytes / 8);
        let max_bytes =
            if is_for_new_cap { u64::MAX } else { segment.file_bytes.saturating_sub(saving) };
        let may_exceed_cap =
            is_for_new_cap || engine.log.table().cap.overrun(Growth::default()) > 0;
        let compresses = engine.log.config.compresses || segment.layout.is_compressed;
        Self { engine, running, segment, max_bytes, may_exceed_cap, compresses }
    }

    pub fn run(&self) -> Result<Outcome> {
        let (log, segment, number) = (&self.engine.log, self.segment, self.segment.number());
        // Only gets give up an unreadable block, unless puts depend on this copy.
        let directory = match self.running.keep.is_for_new_cap() {
            true => log.directory.clone(),
            false => log.directory.on_unreadable(Unreadable::Fail),
        };
        let Some(source) = directory.open_if_present(FileName::Segment(number), Access::Read)?
        else {
            return Ok(Outcome::NotWorthwhile);
        };
        if let Keep::Unacked { must_measure: true, .. } = self.running.keep
            && let Some(abandoned) = self.measure(&source)?
        {
            return Ok(abandoned);
        }
        let old = Head::read(&source, number)?.header;
        // What was encrypted is never written in the clear.
        let key = log.config.encryption_key.or(segment.layout.key);
        let mut header = Header {
            uid: log.uid,
            segment: number,
            predecessor: old.as_ref().and_then(|old| old.predecessor),
            settings: Settings { key, ..log.settings() },
            compacted: Some(Compacted::default()),
            version: Version::Three,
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
        Ok(Outcome::Written(Segment {
            summary,
            layout: Layout { header_bytes, key, is_compacted: true, is_compressed },
            file_bytes: summary.end.offset,
            is_counted: true,
            has_header: true,
            rewrites: segment.rewrites + 1,
            is_oversized: segment.is_oversized
                && log.config.max_disk_bytes.is_some_and(|cap| summary.end.offset > cap / 4),
            ..*segment
        }))
    }

    fn scanner(&self) -> Scanner {
        let segment = self.segment;
        let end = if segment.is_counted { segment.summary.end } else { segment.whole_file().end };
        Scanner::new(segment.number(), segment.start()..end).with_window(WIDE_WINDOW_BYTES)
    }

    fn is_kept(&self, entry: &Entry) -> bool {
        match &self.running.keep {
            Keep::All => true,
            Keep::Unacked { ids, .. } => ids.binary_search(&entry.id).is_ok(),
            Keep::Needed { ids, first_unread } => {
                entry.id >= *first_unread || ids.binary_search(&entry.id).is_ok()
            }
            Keep::From { first, .. } => entry.id >= *first,
        }
    }

    fn is_cancelled(&self) -> bool {
        self.running.is_cancelled.load(SeqCst)
    }

    /// Finds the lengths of the needed messages, and tells the consumers, so that this is done once.
    /// Returns why there will be no copy, if there will not.
    fn measure(&self, source: &File) -> Result<Option<Outcome>> {
        let (mut scanner, mut messages, mut bytes) = (self.scanner(), 0, 0);
        while let Some(mut chunk) = Chunk::read(&mut scanner, source, &self.engine.log.config.keys)?
        {
            if self.is_cancelled() {
                return Ok(Some(Outcome::Cancelled));
            }
            chunk.entries.retain(|entry| self.is_kept(entry));
            chunk.rewrites = self.segment.rewrites;
            messages += chunk.entries.len();
            bytes += chunk.entries.iter().map(|entry| entry.payload.len() as u64).sum::<u64>();
            let locations = Location::of_each(&chunk);
            for consumer in self.engine.consumers().iter() {
                consumer.lock().backlog.learn(&chunk, &locations);
            }
        }
        Ok((!candidates::is_sparse(self.segment, messages, bytes))
            .then_some(Outcome::NotWorthwhile))
    }

    /// Returns why the copy is abandoned, if it is.
    fn copy(&self, source: &File, output: &mut Output) -> Result<Option<Outcome>> {
        let (segment, config, keep) = (self.segment, &self.engine.log.config, &self.running.keep);
        let (mut scanner, mut found, mut kept) = (self.scanner(), 0, 0);
        while let Some(mut chunk) = Chunk::read(&mut scanner, source, &config.keys)? {
            if self.is_cancelled() {
                return Ok(Some(Outcome::Cancelled));
            }
            // An index tells how many messages come before it only in the unbroken part.
            let is_unbroken = chunk.start.index <= segment.summary.unbroken.index;
            let before = chunk.stored_before.or(is_unbroken.then_some(chunk.start.index));
            if let Some(before) = before.filter(|&before| before as usize > found)
                && let Some(abandoned) = self.count_corrupted(output, before)?
            {
                return Ok(Some(abandoned));
            }
            found += chunk.entries.len();
            let (read, mut entries) = (chunk.end.offset, std::mem::take(&mut chunk.entries));
            entries.retain(|entry| self.is_kept(entry));
            kept += entries.len();
            for (nth, entry) in entries.iter().enumerate() {
                let (index, len) = (entry.id.index(), entry.payload.len());
                if !output.packer.has_room_for(index, len, self.compresses)
                    && let Some(abandoned) = self.flush(output)?
                {
                    return Ok(Some(abandoned));
                }
                // A long message is moved, so that it takes its size in memory only once.
                let payload = match nth + 1 == entries.len() {
                    true => Cow::Owned(std::mem::take(&mut chunk).into_payload(entry)),
                    false => Cow::Borrowed(chunk.payload(entry)),
                };
                output.packer.push(index, entry.time, payload);
                output.compacted.original_bytes += len as u64;
                output.last_time = entry.time;
            }
            // It is written before the next one is read, for the same reason.
            if output.packer.is_full()
                && let Some(abandoned) = self.flush(output)?
            {
                return Ok(Some(abandoned));
            }
            let written = output.compacted.summary.end.offset;
            if matches!(keep, Keep::All) && read >= SAMPLE_BYTES && written > read - read / 8 {
                return Ok(Some(Outcome::NotWorthwhile));
            }
        }
        let is_whole = !segment.is_counted || found == segment.summary.messages as usize;
        let abandoned = match keep {
            Keep::From { .. } => self.count_corrupted(output, segment.summary.messages)?,
            Keep::Unacked { ids, .. } if ids.len() != kept => Some(Outcome::Corrupted),
            _ if !is_whole => Some(Outcome::Corrupted),
            _ => self.flush(output)?,
        };
        if let Keep::From { .. } = keep {
            output.compacted.summary.end.index = segment.summary.end.index;
        }
        Ok(abandoned.or((kept == 0).then_some(Outcome::NotWorthwhile)))
    }

    /// The segment has `before` messages before the next frame, and some may have been corrupted. The
    /// alternative to a drop's copy is the loss of them all, so it goes on. It counts the corrupted ones,
    /// and a reader then reports them as damaged. Returns why the copy is abandoned, if it is.
    fn count_corrupted(&self, output: &mut Output, before: u32) -> Result<Option<Outcome>> {
        let Keep::From { messages, .. } = self.running.keep else {
            return Ok(Some(Outcome::Corrupted));
        };
        let abandoned = self.flush(output)?;
        let (old, new) = (&self.segment.summary, &mut output.compacted.summary);
        if new.messages == 0 {
            new.first_time = old.first_time;
        }
        new.messages = new.messages.max(before.saturating_sub(old.messages - messages));
        Ok(abandoned)
    }

    /// Writes the messages that have been packed. Returns why the copy is abandoned, if it is.
    fn flush(&self, output: &mut Output) -> Result<Option<Outcome>> {
        let (log, Compacted { summary, is_compressed, .. }) =
            (&self.engine.log, &mut output.compacted);
        let (packer, sealer) = (std::mem::take(&mut output.packer), log.sealer(output.key)?);
        let packed = packer.finish(summary.messages, self.compresses, sealer);
        let Some(packed) = output.file.accept(packed)? else {
            return Ok(Some(Outcome::NotWorthwhile));
        };
        let Some(Packed { mut frame, first_index, first_time, messages, is_compressed: shrank }) =
            packed
        else {
            return Ok(None);
        };
        let place = Place { offset: summary.end.offset, index: first_index };
        let end = frame.end(place);
        if end.offset > self.max_bytes {
            return Ok(Some(Outcome::NotWorthwhile));
        }
        if self.may_exceed_cap {
            log.table().cap.set(Account::Compacting, end.offset);
        } else if !log.table().cap.reserve(Account::Compacting, end.offset) {
            return Ok(Some(Outcome::NoRoom));
        }
        let position = Position { segment: summary.segment, place };
        output.file.write(frame.stamp(position, first_time), place.offset)?;
        summary.extend_packed(end, messages, [first_time, output.last_time]);
        *is_compressed |= shrank;
        Ok(None)
    }
}
