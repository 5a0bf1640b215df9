//! A map from id to pending message, for ids that come in rising order and mostly leave in it.
//!
//! A `BTreeMap` would do, but takes a seventh of the time of a get and its ack.

use std::collections::VecDeque;

use crate::format::metadata::Pending;
use crate::format::position::Id;

#[derive(Default)]
pub(super) struct PendingMap {
    /// In order of id. The first is no gap; closing every gap at once would take quadratic time.
    slots: VecDeque<(Id, Option<Pending>)>,
    len: usize,
}

impl PendingMap {
    pub fn len(&self) -> usize {
        self.len
    }

    /// In order of id.
    pub fn iter(&self) -> impl Iterator<Item = &Pending> {
        self.slots.iter().filter_map(|(_, message)| message.as_ref())
    }

    pub fn get(&self, id: Id) -> Option<Pending> {
        self.slots[self.find(id).ok()?].1
    }

    #[inline]
    pub fn get_mut(&mut self, id: Id) -> Option<&mut Pending> {
        let nth = self.find(id).ok()?;
        self.slots[nth].1.as_mut()
    }

    #[inline]
    pub fn insert(&mut self, message: Pending) {
        let slot = (message.id, Some(message));
        match self.find(message.id) {
            Ok(nth) => {
                self.len -= usize::from(std::mem::replace(&mut self.slots[nth], slot).1.is_some())
            }
            Err(nth) if nth == self.slots.len() => self.slots.push_back(slot),
            Err(nth) => self.slots.insert(nth, slot),
        }
        self.len += 1;
    }

    /// `false` if it was not there.
    #[inline]
    pub fn remove(&mut self, id: Id) -> bool {
        let was_there = self.find(id).is_ok_and(|nth| self.slots[nth].1.take().is_some());
        self.len -= usize::from(was_there);
        while let Some((_, None)) = self.slots.front() {
            self.slots.pop_front();
        }
        if self.slots.len() > 2 * self.len {
            self.slots.retain(|(_, message)| message.is_some());
        }
        was_there
    }

    pub fn shrink_to_fit(&mut self) {
        self.slots.shrink_to_fit();
    }

    #[inline]
    fn find(&self, id: Id) -> Result<usize, usize> {
        match self.slots.back() {
            Some(&(last, _)) if id < last => self.slots.binary_search_by_key(&id, |&(id, _)| id),
            Some(&(last, _)) if id == last => Ok(self.slots.len() - 1),
            _ => Err(self.slots.len()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_behaves_as_a_map_and_at_most_half_of_it_is_gaps() {
        let (mut map, mut model) = (PendingMap::default(), BTreeMap::new());
        let mut rng = fastrand::Rng::with_seed(1);
        for attempts in 0..5000 {
            let id = Id(rng.u64(..40));
            if rng.u32(..500) < attempts % 500 {
                assert_eq!(map.remove(id), model.remove(&id).is_some());
            } else {
                let message = Pending { id, attempts, ..Pending::default() };
                map.insert(message);
                model.insert(id, message);
            }
            assert!(map.iter().eq(model.values()) && map.slots.len() <= 2 * model.len());
            assert!(map.slots.front().is_none_or(|(_, message)| message.is_some()));
            assert_eq!((map.len(), map.get(id)), (model.len(), model.get(&id).copied()));
        }
    }
}
