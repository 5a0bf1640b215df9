//! A consumer's note of what is in flight. Each consumer has one slot of the in-flight file.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use byteorder::{LE, ReadBytesExt};

use super::envelope::{self, Version};
use super::position::Id;
use super::{Rejected, read_name, require, write_name};

const MAGIC: &envelope::Magic = b"diskqFLY";
pub(crate) const SLOT_BYTES: u64 = 1024;
pub(crate) const MAX_RANGES: usize = 48;
pub(crate) const MAX_CRASH_COUNTS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Note {
    pub uid: u128,
    pub consumer: String,
    /// They cover every message that is a suspect if the process dies now.
    pub ranges: Vec<RangeInclusive<Id>>,
    /// How often the process has died, or by then will have, with each of these alone in flight.
    pub crashes: BTreeMap<Id, u32>,
}

impl Note {
    /// The ranges must have been [merged](Self::merge_ranges).
    pub fn encode(&self) -> Vec<u8> {
        let mut body = Vec::with_capacity(128);
        body.extend(self.uid.to_le_bytes());
        write_name(&mut body, &self.consumer);
        body.extend([self.ranges.len() as u8, self.crashes.len() as u8]);
        for range in &self.ranges {
            body.extend([range.start().0, range.end().0].map(u64::to_le_bytes).as_flattened());
        }
        for (id, crashes) in &self.crashes {
            body.extend(id.0.to_le_bytes());
            body.extend(crashes.to_le_bytes());
        }
        envelope::wrap(MAGIC, Version::Two, &body)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Rejected> {
        let body = &mut envelope::unwrap(MAGIC, bytes)?.1;
        let mut note =
            Self { uid: body.read_u128::<LE>()?, consumer: read_name(body)?, ..<_>::default() };
        let (ranges, crashes) = (body.read_u8()?, body.read_u8()?);
        require(usize::from(ranges) <= MAX_RANGES && usize::from(crashes) <= MAX_CRASH_COUNTS)?;
        for _ in 0..ranges {
            note.ranges.push(Id(body.read_u64::<LE>()?)..=Id(body.read_u64::<LE>()?));
        }
        for _ in 0..crashes {
            note.crashes
                .insert(Id(body.read_u64::<LE>()?), body.read_u32::<LE>()?.min(u32::MAX - 1));
        }
        require(note.ranges.iter().all(|range| !range.is_empty()))?;
        Ok(note)
    }

    pub fn remove(&mut self, id: Id) {
        let without = |range: &RangeInclusive<Id>| {
            let (start, end) = range.clone().into_inner();
            let before = (start < id).then(|| start..=end.min(Id(id.0 - 1)));
            before.into_iter().chain((id < end).then(|| start.max(id.next())..=end))
        };
        self.ranges = self.ranges.iter().flat_map(without).collect();
        self.crashes.remove(&id);
    }

    /// Sorts and joins the ranges. If they are too many, the last one covers the rest.
    pub fn merge_ranges(&mut self) {
        self.ranges.sort_by_key(|range| *range.start());
        let mut kept = 1;
        self.ranges.dedup_by(|later, earlier| {
            let is_joined = *later.start() <= earlier.end().next() || kept == MAX_RANGES;
            match is_joined {
                true => *earlier = *earlier.start()..=*earlier.end().max(later.end()),
                false => kept += 1,
            }
            is_joined
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_note_fits_its_slot_and_still_covers_every_suspect() {
        let ranges = (0..100).rev().map(|nth| Id(10 * nth)..=Id(10 * nth + 2)).collect();
        let crashes = (0..MAX_CRASH_COUNTS as u64).map(|id| (Id(id), 2)).collect();
        let mut note = Note { uid: 7, consumer: "c".repeat(64), ranges, crashes };
        note.remove(Id(11));
        note.merge_ranges();
        assert_eq!(note.ranges[..3], [Id(0)..=Id(2), Id(10)..=Id(10), Id(12)..=Id(12)]);
        assert_eq!(
            (note.ranges.len(), note.ranges.last()),
            (MAX_RANGES, Some(&(Id(460)..=Id(992))))
        );
        assert!(note.encode().len() as u64 <= SLOT_BYTES);
        assert_eq!(Note::decode(&note.encode()), Ok(note));
    }
}
