//! Files that no crash leaves: mutated, made up, or forged with checksums that pass.

use arbitrary::Arbitrary;
use byteorder::{ByteOrder, LE};

use super::disk::{Disk, QUEUE};
use super::layout;
use super::scenario::{SYNC_INTERVAL, Scenario, Setup, inspect_options};
use crate::format::names::FileName;
use crate::format::position::SegmentNumber;
use crate::format::records::RECORD_BYTES;
use crate::format::{envelope, frame, metadata, segment};
use crate::{Consumer, Error, Queue, Result, Seek};

/// A queue's history, what is then done to its files, and the options of its next owner.
#[derive(Arbitrary, Clone, Debug)]
pub struct Forgery {
    pub setup: Setup,
    pub mutations: Vec<Mutation>,
    pub history: Scenario,
}

/// `file` picks among the files, and `at` among a file's bytes, modulo their number.
#[derive(Arbitrary, Clone, Debug)]
pub enum Mutation {
    Overwrite {
        file: u8,
        at: u16,
        bytes: Vec<u8>,
    },
    Cut {
        file: u8,
        at: u16,
    },
    Append {
        file: u8,
        bytes: Vec<u8>,
    },
    Remove {
        file: u8,
    },
    /// Copies a file to the name of a segment, with or without mending its checksums.
    Copy {
        file: u8,
        segment: Number,
        is_sealed: bool,
    },
    /// Changes a field of the `nth` header, slot, note or frame in a file, and mends its checksums.
    Forge {
        file: u8,
        nth: u8,
        at: Offset,
        number: Number,
        width: Width,
    },
    /// Changes a field in the plaintext of a segment's `nth` encrypted frame, and encrypts it again.
    ForgeSecret {
        file: u8,
        nth: u8,
        at: Offset,
        number: Number,
        width: Width,
    },
    /// Replaces all the files with those of a queue in format 1 or 2, which no history writes.
    Older {
        nth: u8,
    },
}

macro_rules! golden {
    ($queue:literal: $($file:literal),*) => {
        &[$((
            concat!("q.diskq.", $file),
            include_bytes!(concat!("../../tests/golden/", $queue, "/q.diskq.", $file)),
        )),*]
    };
}

const OLDER_QUEUES: [&[(&str, &[u8])]; 3] = [
    golden!("format-1/many-unacked": "meta", "000000.dat", "000001.dat", "000002.dat"),
    golden!("format-2/killed-with-many-records": "meta", "000000.dat", "000001.dat", "000002.dat"),
    golden!("format-2/killed-four-times": "meta", "inflight", "000000.dat", "000001.dat"),
];

const PAGE_BYTES: usize = 4096;

/// A place in a record, modulo its length. Lengths and counts lie near its ends.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Offset {
    /// One of its first sixteen words of four bytes.
    Word(u8),
    FromStart(u8),
    FromEnd(u8),
    /// Where a checkpoint has its settings, its cursors, its marks and the length of its padding.
    Middle(u8),
    /// A field in one of a checkpoint's last records.
    Record {
        nth: u8,
        field: u8,
    },
}

impl Offset {
    fn within(self, len: usize) -> usize {
        let len = len.max(1);
        match self {
            Self::Word(nth) => usize::from(nth % 16) * 4 % len,
            Self::FromStart(at) => usize::from(at) % len,
            Self::FromEnd(at) => len - 1 - usize::from(at) % len,
            Self::Middle(at) => (224 + usize::from(at)) % len,
            Self::Record { nth, field } => {
                // The id, the due time, the attempts, the failures, and the consumer and state.
                let field_at = [0, 8, 14, 16, 19][usize::from(field % 5)];
                let start = len.saturating_sub((1 + usize::from(nth % 8)) * RECORD_BYTES);
                (start + field_at) % len
            }
        }
    }
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Width {
    Byte = 1,
    Word = 4,
    Long = 8,
}

/// Mostly numbers at which something is likely to give way.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Number {
    Small(u8),
    NearOld(i8),
    NearPowerOfTwo(u8, i8),
    Any(u64),
}

impl Number {
    fn replace(self, old: u64) -> u64 {
        match self {
            Self::Small(number) => number.into(),
            Self::NearOld(step) => old.wrapping_add_signed(step.into()),
            Self::NearPowerOfTwo(power, step) => {
                1_u64.unbounded_shl((power % 65).into()).wrapping_add_signed((step % 4).into())
            }
            Self::Any(number) => number,
        }
    }
}

impl Forgery {
    /// P8 and P10: the queue opens, drains and works on, unless it is of a later format or names an
    /// unknown key.
    pub fn run(&self) {
        let disk = self.history.leavings();
        self.mutations.iter().take(16).for_each(|mutation| mutation.apply(&disk));
        let files = disk.files();
        let inspected = disk.observe_with(&inspect_options(), |snapshot| {
            snapshot.messages().try_for_each(|message| message.map(drop))?;
            snapshot.verify(|_, _| ()).map(drop)
        });
        assert_eq!(files, disk.files(), "inspection wrote");
        let inspected = inspected.or_else(|e| if files.is_empty() { Ok(()) } else { Err(e) });
        for result in [inspected, self.use_queue(&disk)] {
            match result {
                Ok(()) | Err(Error::UnsupportedFormat { .. }) => {}
                Err(Error::Key { .. }) if self.mutations.iter().any(Mutation::is_forgery) => {}
                Err(error) if error.to_string().contains("numbers are used up") => {}
                Err(error) => panic!("{error}"),
            }
        }
    }

    fn use_queue(&self, disk: &Disk) -> Result<()> {
        let queue = disk.open(&self.setup.options())?;
        // This reads the notes of what was in flight.
        if let Some(setup) = self.setup.extras().dead_letters {
            let dead_letters = disk.at("dead").open(&setup.options(true))?;
            consumers(&queue)?[0].dead_letters(&dead_letters, u32::MAX)?;
        }
        if self.setup.compacts() {
            disk.wait(2 * SYNC_INTERVAL);
        }
        for consumer in consumers(&queue)? {
            drain(&consumer)?;
            consumer.seek(Seek::Id(1 << 24))?;
            consumer.reset_to(Seek::Oldest)?;
            drain(&consumer)?;
            // Only messages that wait for their time are left.
            if consumer.depth() > 0 {
                consumer.seek(Seek::End)?;
            }
        }
        let payloads = Vec::from_iter((0..10).map(|nth| vec![nth; 10]));
        payloads.iter().try_for_each(|payload| queue.put(payload).map(drop))?;
        queue.close()?;

        let queue = disk.open(&self.setup.options())?;
        for consumer in consumers(&queue)? {
            assert_eq!(consumer.depth(), 10);
            assert_eq!(drain(&consumer)?, payloads);
        }
        queue.close()
    }
}

fn consumers(queue: &Queue) -> Result<Vec<Consumer>> {
    queue.consumers().iter().map(|name| queue.consumer(name)).collect()
}

fn drain(consumer: &Consumer) -> Result<Vec<Vec<u8>>> {
    let has_waiting = consumer.stats().scheduled > 0;
    let (mut payloads, mut last_id) = (Vec::new(), None);
    while let Some(message) = consumer.try_get()? {
        let is_in_order = last_id.replace(message.id()) < Some(message.id());
        // Those that come due together are handed out by their times, `max_in_flight` at once.
        assert!(is_in_order || has_waiting, "P1: ids do not rise");
        payloads.push(message.ack_into_vec()?);
    }
    let stats = consumer.stats();
    let is_waiting = stats.scheduled > 0 && (stats.stalled || stats.depth == stats.scheduled);
    assert!(stats.depth == 0 || is_waiting, "P7: messages are stranded: {stats:?}");
    Ok(payloads)
}

impl Mutation {
    /// Whether it can make other content pass the checksums.
    fn is_forgery(&self) -> bool {
        matches!(
            self,
            Self::Forge { .. } | Self::ForgeSecret { .. } | Self::Copy { is_sealed: true, .. }
        )
    }

    fn apply(&self, disk: &Disk) {
        let mut files = Vec::from_iter(disk.files());
        files.retain(|(name, _)| !name.ends_with(".lock"));
        let file = match *self {
            Self::Older { nth } => {
                files.iter().for_each(|(name, _)| disk.remove(name));
                for (name, content) in OLDER_QUEUES[usize::from(nth) % OLDER_QUEUES.len()] {
                    disk.corrupt(name, |bytes| *bytes = content.to_vec());
                }
                return;
            }
            Self::Overwrite { file, .. }
            | Self::Cut { file, .. }
            | Self::Append { file, .. }
            | Self::Remove { file }
            | Self::Copy { file, .. }
            | Self::Forge { file, .. }
            | Self::ForgeSecret { file, .. } => file,
        };
        let Some(nth) = usize::from(file).checked_rem(files.len()) else { return };
        let (mut name, mut content) = files.swap_remove(nth);
        let mut segment = match FileName::parse(&name) {
            Some((_, FileName::Segment(segment))) => segment,
            _ => SegmentNumber::default(),
        };
        // A checkpoint may lie on several pages, with those of the other slot between them.
        let joins_slots = name.ends_with(".meta")
            && content.len().is_multiple_of(2 * PAGE_BYTES)
            && matches!(self, Self::Forge { .. });
        if joins_slots {
            content = transpose_pages(&content, 2);
        }
        let (len, records) = (content.len(), records(segment, &content));
        match *self {
            Self::Overwrite { at, ref bytes, .. } => {
                let rest = &mut content[usize::from(at) % (len + 1)..];
                rest.iter_mut().zip(bytes).for_each(|(old, new)| *old = *new);
            }
            Self::Cut { at, .. } => content.truncate(usize::from(at) % (len + 1)),
            Self::Append { ref bytes, .. } => content.extend(bytes),
            Self::Remove { .. } => return disk.remove(&name),
            Self::Older { .. } => unreachable!(),
            Self::Copy { segment: number, is_sealed, .. } => {
                let number = number.replace(segment.get()) % SegmentNumber::LAST.get();
                segment = SegmentNumber::new(number).unwrap();
                name = FileName::Segment(segment).render(QUEUE);
                if is_sealed && content.starts_with(segment::MAGIC) {
                    forge(
                        &mut content,
                        envelope::PREFIX_BYTES + 16,
                        Number::Any(number),
                        Width::Long,
                    );
                    records.into_iter().for_each(|start| seal(segment, &mut content, start));
                }
            }
            Self::Forge { nth, at, number, width, .. } => {
                let Some(nth) = usize::from(nth).checked_rem(records.len()) else { return };
                let at = records[nth] + at.within(record_bytes(&content[records[nth]..]));
                forge(&mut content, at, number, width);
                records.into_iter().for_each(|start| seal(segment, &mut content, start));
            }
            Self::ForgeSecret { nth, at, number, width, .. } => {
                let frames = layout::frames(segment.get(), &content).into_iter();
                let secrets =
                    Vec::from_iter(frames.filter_map(|it| Some(it.cipher_at?..it.bytes.end)));
                let Some(nth) = usize::from(nth).checked_rem(secrets.len()) else { return };
                change_plaintext(&mut content[secrets[nth].clone()], |plaintext| {
                    forge(plaintext, at.within(plaintext.len()), number, width);
                });
                records.into_iter().for_each(|start| seal(segment, &mut content, start));
            }
        }
        if joins_slots {
            content = transpose_pages(&content, len / PAGE_BYTES / 2);
        }
        disk.corrupt(&name, |bytes| *bytes = content);
    }
}

/// Takes the pages as rows of so many columns, and returns them column by column.
fn transpose_pages(file: &[u8], columns: usize) -> Vec<u8> {
    let column = |nth| file.chunks(PAGE_BYTES).skip(nth).step_by(columns);
    Vec::from_iter((0..columns).flat_map(column)).concat()
}

/// Where the sound headers, slots, notes and frames of a file start.
fn records(segment: SegmentNumber, file: &[u8]) -> Vec<usize> {
    let is_record = |&at: &usize| {
        let bytes = &file[at..];
        [segment::MAGIC, metadata::MAGIC, b"diskqFLY"].iter().any(|magic| bytes.starts_with(*magic))
            || frame::Header::decode(segment, at as u64, bytes).is_some()
    };
    (0..file.len()).filter(|&at| matches!(file[at], b'd' | 0xF7)).filter(is_record).collect()
}

/// The length that the record at the start of `bytes` claims, as far as the file reaches.
fn record_bytes(bytes: &[u8]) -> usize {
    let (len_at, prefix_bytes) = match bytes.starts_with(&frame::MAGIC) {
        true => (4, frame::HEADER_BYTES),
        false => (12, envelope::PREFIX_BYTES),
    };
    let len = bytes.get(len_at..len_at + 4).map_or(0, LE::read_u32);
    (len as usize).saturating_add(prefix_bytes).min(bytes.len())
}

/// Decrypts a frame's content, changes it, and encrypts it again under the same key and nonce.
#[cfg(feature = "encryption")]
fn change_plaintext(content: &mut [u8], change: impl FnOnce(&mut [u8])) {
    use chacha20poly1305::{AeadInOut, KeyInit, XChaCha20Poly1305};

    let Some((prefix, rest)) = content.split_first_chunk_mut::<{ layout::CIPHER_PREFIX_BYTES }>()
    else {
        return;
    };
    let Some((text, tag)) = rest.split_last_chunk_mut::<{ layout::CIPHER_TAG_BYTES }>() else {
        return;
    };
    let nonce: &[u8; 24] = prefix.last_chunk().unwrap();
    let mut ciphers = super::scenario::KEYS.iter().map(|key| XChaCha20Poly1305::new(key.into()));
    // A wrong key leaves the ciphertext as it is.
    let Some(cipher) = ciphers.find(|cipher| {
        cipher.decrypt_inout_detached(nonce.into(), &[], text.into(), (&*tag).into()).is_ok()
    }) else {
        return;
    };
    change(text);
    *tag = cipher.encrypt_inout_detached(nonce.into(), &[], text.into()).unwrap().into();
}

/// Without the Cargo feature, no key is known.
#[cfg(not(feature = "encryption"))]
fn change_plaintext(_: &mut [u8], _: impl FnOnce(&mut [u8])) {}

fn forge(file: &mut [u8], at: usize, number: Number, width: Width) {
    let width = width as usize;
    if let Some(field) = file.get_mut(at..at + width) {
        let value = number.replace(LE::read_uint(field, width));
        field.copy_from_slice(&value.to_le_bytes()[..width]);
    }
}

/// Mends the checksums of the record at `start`, by the tables in `docs/format.md`.
fn seal(segment: SegmentNumber, file: &mut [u8], start: usize) {
    let record = &mut file[start..];
    let len = record_bytes(record);
    if len < envelope::PREFIX_BYTES || record.len() < frame::HEADER_BYTES {
    } else if record.starts_with(&frame::MAGIC) {
        let checksum = crc32fast::hash(&record[frame::HEADER_BYTES..len]);
        LE::write_u32(&mut record[24..], checksum);
        let checksum = layout::frame_header_checksum(segment.get(), start, record);
        LE::write_u32(&mut record[28..], checksum);
    } else {
        let covered = [&record[..16], &record[envelope::PREFIX_BYTES..len]].concat();
        LE::write_u32(&mut record[16..], crc32fast::hash(&covered));
    }
}
