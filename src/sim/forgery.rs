//! Files that no crash leaves: mutated, made up, or forged with checksums that pass.

use arbitrary::Arbitrary;
use byteorder::{ByteOrder, LE};

use super::disk::{Disk, QUEUE};
use super::scenario::{Scenario, Setup};
use crate::format::names::FileName;
use crate::format::position::SegmentNumber;
use crate::format::{envelope, frame, metadata, segment};
use crate::{Error, Queue, Result};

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
    /// Changes a field of the `nth` header, slot or frame in a file, and mends its checksums.
    Forge {
        file: u8,
        nth: u8,
        at: u8,
        number: Number,
        is_wide: bool,
    },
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
    /// P8 and P10: the queue opens, drains and works on, unless it is of a later format.
    pub fn run(&self) {
        let disk = self.history.leavings();
        self.mutations.iter().take(16).for_each(|mutation| mutation.apply(&disk));
        let files = disk.files();
        let inspected = disk.observe(|snapshot| {
            snapshot.messages().try_for_each(|message| message.map(drop))?;
            snapshot.verify(|_, _| ()).map(drop)
        });
        assert_eq!(files, disk.files(), "inspection wrote");
        let inspected = inspected.or_else(|e| if files.is_empty() { Ok(()) } else { Err(e) });
        for result in [inspected, self.use_queue(&disk)] {
            match result {
                Ok(()) | Err(Error::UnsupportedFormat { .. }) => {}
                Err(error) if error.to_string().contains("numbers are used up") => {}
                Err(error) => panic!("{error}"),
            }
        }
    }

    fn use_queue(&self, disk: &Disk) -> Result<()> {
        let queue = disk.open(&self.setup.options())?;
        drain(&queue)?;
        let payloads = Vec::from_iter((0..10).map(|nth| vec![nth; 10]));
        payloads.iter().try_for_each(|payload| queue.put(payload).map(drop))?;
        queue.close()?;

        let queue = disk.open(&self.setup.options())?;
        assert_eq!(queue.depth(), 10);
        assert_eq!(drain(&queue)?, payloads);
        queue.close()
    }
}

fn drain(queue: &Queue) -> Result<Vec<Vec<u8>>> {
    let (mut payloads, mut last_id) = (Vec::new(), None);
    while let Some(message) = queue.try_get()? {
        assert!(last_id.replace(message.id()) < Some(message.id()), "P1: ids do not rise");
        payloads.push(message.ack_into_vec()?);
    }
    assert_eq!(queue.depth(), 0, "P7: messages are stranded");
    Ok(payloads)
}

impl Mutation {
    fn apply(&self, disk: &Disk) {
        let mut files = Vec::from_iter(disk.files());
        files.retain(|(name, _)| !name.ends_with(".lock"));
        let (Self::Overwrite { file, .. }
        | Self::Cut { file, .. }
        | Self::Append { file, .. }
        | Self::Remove { file }
        | Self::Copy { file, .. }
        | Self::Forge { file, .. }) = *self;
        let Some(nth) = usize::from(file).checked_rem(files.len()) else { return };
        let (mut name, mut content) = files.swap_remove(nth);
        let mut segment = match FileName::parse(&name) {
            Some((_, FileName::Segment(segment))) => segment,
            _ => SegmentNumber::default(),
        };
        let (len, records) = (content.len(), records(segment, &content));
        match *self {
            Self::Overwrite { at, ref bytes, .. } => {
                let rest = &mut content[usize::from(at) % (len + 1)..];
                rest.iter_mut().zip(bytes).for_each(|(old, new)| *old = *new);
            }
            Self::Cut { at, .. } => content.truncate(usize::from(at) % (len + 1)),
            Self::Append { ref bytes, .. } => content.extend(bytes),
            Self::Remove { .. } => return disk.remove(&name),
            Self::Copy { segment: number, is_sealed, .. } => {
                let number = number.replace(segment.get()) % SegmentNumber::LAST.get();
                segment = SegmentNumber::new(number).unwrap();
                name = FileName::Segment(segment).render(QUEUE);
                if is_sealed && content.starts_with(segment::MAGIC) {
                    forge(&mut content, envelope::PREFIX_BYTES + 16, Number::Any(number), 8);
                    records.into_iter().for_each(|start| seal(segment, &mut content, start));
                }
            }
            Self::Forge { nth, at, number, is_wide, .. } => {
                let Some(nth) = usize::from(nth).checked_rem(records.len()) else { return };
                let at = records[nth] + usize::from(at);
                forge(&mut content, at, number, if is_wide { 8 } else { 4 });
                records.into_iter().for_each(|start| seal(segment, &mut content, start));
            }
        }
        disk.corrupt(&name, |bytes| *bytes = content);
    }
}

/// Where the sound headers, slots and frames of a file start.
fn records(segment: SegmentNumber, file: &[u8]) -> Vec<usize> {
    let is_record = |&at: &usize| {
        let bytes = &file[at..];
        [segment::MAGIC, metadata::MAGIC].iter().any(|magic| bytes.starts_with(*magic))
            || frame::Header::decode(segment, at as u64, bytes).is_some()
    };
    (0..file.len()).filter(|&at| matches!(file[at], b'd' | 0xF7)).filter(is_record).collect()
}

fn forge(file: &mut [u8], at: usize, number: Number, width: usize) {
    if let Some(field) = file.get_mut(at..at + width) {
        let value = number.replace(LE::read_uint(field, width));
        field.copy_from_slice(&value.to_le_bytes()[..width]);
    }
}

/// Mends the checksums of the record at `start`, by the tables in `docs/format.md`.
fn seal(segment: SegmentNumber, file: &mut [u8], start: usize) {
    let record = &mut file[start..];
    let body = |record: &[u8], len_at: usize, body_at: usize| {
        let len = LE::read_u32(&record[len_at..]) as usize;
        record[body_at..].iter().take(len).copied().collect::<Vec<u8>>()
    };
    if record.len() < frame::HEADER_BYTES {
    } else if record.starts_with(&frame::MAGIC) {
        let checksum = crc32fast::hash(&body(record, 4, frame::HEADER_BYTES));
        LE::write_u32(&mut record[24..], checksum);
        let checksum = frame::header_checksum(segment, start as u64, record);
        LE::write_u32(&mut record[28..], checksum);
    } else {
        let covered = [&record[..16], &body(record, 12, envelope::PREFIX_BYTES)].concat();
        LE::write_u32(&mut record[16..], crc32fast::hash(&covered));
    }
}
