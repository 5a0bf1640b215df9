//! A consumer's note of its suspects. Each consumer has one slot of the in-flight file.

use std::collections::BTreeMap;

use byteorder::{LE, ReadBytesExt};

use super::envelope::{self, Version};
use super::position::Id;
use super::{Rejected, legacy, read_name, require, varint, write_name};

const MAGIC: &envelope::Magic = b"diskqFLY";
pub(crate) const SLOT_BYTES: u64 = 1024;
pub(crate) const MAX_CRASH_COUNTS: usize = 8;
/// Once a note's body is this long, one more range covers all the ids that are left.
const FULL_BYTES: usize = 960;

/// A set of ids, as the first and the last of each range.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct IdSet(BTreeMap<Id, Id>);

impl IdSet {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn ranges(&self) -> impl Iterator<Item = (Id, Id)> {
        self.0.iter().map(|(&first, &last)| (first, last))
    }

    pub fn contains(&self, id: Id) -> bool {
        self.0.range(..=id).next_back().is_some_and(|(_, &last)| id <= last)
    }

    pub fn insert_range(&mut self, mut first: Id, mut last: Id) {
        while let Some((&start, &end)) = self.0.range(..=last.next()).next_back()
            && first <= end.next()
        {
            self.0.remove(&start);
            (first, last) = (first.min(start), last.max(end));
        }
        self.0.insert(first, last);
    }

    /// Forgets the ranges that lie wholly below `id`.
    pub fn forget_below(&mut self, id: Id) {
        self.0.retain(|_, last| *last >= id);
    }

    /// `true` if the set held it.
    pub fn remove(&mut self, id: Id) -> bool {
        let found = self.0.range(..=id).next_back().filter(|(_, last)| id <= **last);
        let Some((&first, &last)) = found else { return false };
        if first < id {
            self.0.insert(first, Id(id.0 - 1));
        } else {
            self.0.remove(&first);
        }
        if id < last {
            self.0.insert(id.next(), last);
        }
        true
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Note {
    pub uid: u128,
    pub consumer: String,
    /// How often the process has died with each of these alone in flight.
    pub crashes: BTreeMap<Id, u32>,
    pub suspects: IdSet,
}

impl Note {
    /// `crashes` are at most [`MAX_CRASH_COUNTS`].
    pub fn encode(uid: u128, consumer: &str, crashes: &[(Id, u32)], suspects: &IdSet) -> Vec<u8> {
        let mut body = Vec::with_capacity(128);
        body.extend(uid.to_le_bytes());
        write_name(&mut body, consumer);
        body.push(crashes.len() as u8);
        for (id, crashes) in crashes {
            body.extend(id.0.to_le_bytes());
            body.extend(crashes.to_le_bytes());
        }
        let highest = suspects.0.values().next_back().copied().unwrap_or_default();
        let mut previous = Id(0);
        for (first, last) in suspects.ranges() {
            let last = if body.len() < FULL_BYTES { last } else { highest };
            varint::write(&mut body, first.0 - previous.0);
            varint::write(&mut body, last.0 - first.0);
            if last == highest {
                break;
            }
            previous = last;
        }
        envelope::wrap(MAGIC, &body)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Rejected> {
        let (version, mut body) = envelope::unwrap(MAGIC, bytes)?;
        let body = &mut body;
        let mut note =
            Self { uid: body.read_u128::<LE>()?, consumer: read_name(body)?, ..<_>::default() };
        let crash_counts = match version {
            Version::One | Version::Two => legacy::decode_suspects(body, &mut note.suspects)?,
            Version::Three => body.read_u8()?,
        };
        require(usize::from(crash_counts) <= MAX_CRASH_COUNTS)?;
        for _ in 0..crash_counts {
            note.crashes.insert(Id(body.read_u64::<LE>()?), body.read_u32::<LE>()?);
        }
        let mut previous = 0_u64;
        while !body.is_empty() {
            let first = previous.checked_add(varint::read(body)?).ok_or(Rejected::Unsound)?;
            previous = first.checked_add(varint::read(body)?).ok_or(Rejected::Unsound)?;
            note.suspects.insert_range(Id(first), Id(previous));
        }
        Ok(note)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn ranges_behave_as_a_set_of_ids() {
        let (mut set, mut model) = (IdSet::default(), BTreeSet::new());
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (first, len) = (rng.u64(..60), rng.u64(..4));
            if rng.u8(..4) == 0 {
                set.insert_range(Id(first), Id(first + len));
                model.extend(first..=first + len);
            } else {
                assert_eq!(set.remove(Id(first)), model.remove(&first));
            }
            assert!((0..70).all(|id| set.contains(Id(id)) == model.contains(&id)));
        }
    }

    #[test]
    fn the_largest_note_fits_its_slot_and_still_covers_every_suspect() {
        for (count, step) in [(300, 2), (5000, 2), (500, 1 << 54)] {
            let mut suspects = IdSet::default();
            for nth in 0..count {
                suspects.insert_range(Id(nth * step), Id(nth * step + step / 2 - 1));
            }
            let bytes =
                Note::encode(7, &"c".repeat(64), &[(Id(2), 3); MAX_CRASH_COUNTS], &suspects);
            assert!(bytes.len() as u64 <= SLOT_BYTES);
            let read = Note::decode(&bytes).unwrap().suspects;
            assert!(
                suspects.ranges().all(|(first, last)| read.contains(first) && read.contains(last))
            );
            assert_eq!(read == suspects, count == 300);
        }
    }
}
