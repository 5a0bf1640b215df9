//! A map from id to record, for ids that come in rising order and mostly leave in it.
//!
//! A `BTreeMap` would do, but takes a seventh of the time of a get and its ack.

use std::collections::VecDeque;

use super::states::Record;
use crate::format::position::Id;

#[derive(Default)]
pub(super) struct InOrderMap {
    /// In order of id. The first slot is never a gap. Closing every gap at once would take quadratic time.
    slots: VecDeque<(Id, Option<Record>)>,
    len: usize,
}

impl InOrderMap {
    pub fn len(&self) -> usize {
        self.len
    }

    /// In order of id.
    pub fn iter(&self) -> impl Iterator<Item = &Record> {
        self.slots.iter().filter_map(|(_, message)| message.as_ref())
    }

    /// The first message from `id` on.
    pub fn first_from(&self, id: Id) -> Option<&Record> {
        let nth = self.find(id).unwrap_or_else(|nth| nth);
        self.slots.range(nth..).find_map(|(_, message)| message.as_ref())
    }

    /// No message has a higher id.
    fn last_id(&self) -> Option<Id> {
        self.slots.back().map(|&(id, _)| id)
    }

    #[inline]
    pub fn get_mut(&mut self, id: Id) -> Option<&mut Record> {
        let nth = self.find(id).ok()?;
        self.slots[nth].1.as_mut()
    }

    #[inline]
    pub fn push(&mut self, message: Record) {
        debug_assert!(self.last_id() < Some(message.id), "messages are first handed out in order");
        self.slots.push_back((message.id, Some(message)));
        self.len += 1;
    }

    #[inline(always)]
    pub fn remove(&mut self, id: Id) -> Option<Record> {
        let nth = self.find(id).ok()?;
        let message = self.slots[nth].1.take()?;
        self.len -= 1;
        while let Some((_, None)) = self.slots.front() {
            self.slots.pop_front();
        }
        // After a seek back, these ids come again.
        while let Some((_, None)) = self.slots.back() {
            self.slots.pop_back();
        }
        if self.slots.len() > 2 * self.len {
            self.slots.retain(|(_, message)| message.is_some());
        }
        Some(message)
    }

    pub fn shrink_to_fit(&mut self) {
        self.slots.shrink_to_fit();
    }

    #[inline]
    fn find(&self, id: Id) -> Result<usize, usize> {
        let (Some(&(first, _)), Some(last)) = (self.slots.front(), self.last_id()) else {
            return Err(0);
        };
        // The ids are mostly consecutive.
        let guess = id.0.wrapping_sub(first.0) as usize;
        match self.slots.get(guess) {
            Some(&(found, _)) if found == id => Ok(guess),
            _ if id == last => Ok(self.slots.len() - 1),
            _ => self.slots.binary_search_by_key(&id, |&(id, _)| id),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_behaves_as_a_map_and_at_most_half_of_it_is_gaps() {
        let (mut map, mut model) = (InOrderMap::default(), BTreeMap::new());
        let mut rng = fastrand::Rng::with_seed(1);
        for attempts in 0..5000 {
            let id = Id(rng.u64(..40) + u64::from(attempts).saturating_sub(40));
            if rng.u32(..500) < attempts % 500 {
                assert_eq!(map.remove(id), model.remove(&id));
            } else {
                let message = Record { id: Id(attempts.into()), attempts, ..Record::default() };
                map.push(message);
                model.insert(message.id, message);
            }
            assert!(map.iter().eq(model.values()) && map.slots.len() <= 2 * model.len());
            assert!(map.slots.front().is_none_or(|(_, message)| message.is_some()));
            assert_eq!(
                (map.len(), map.first_from(id)),
                (model.len(), model.range(id..).next().map(|(_, m)| m))
            );
        }
    }
}
