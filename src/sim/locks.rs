//! The advisory locks of the simulated machine, one for each file or directory.

use std::collections::BTreeMap;

use crate::sys::FileId;

#[derive(Default)]
pub(super) struct Locks(BTreeMap<FileId, Holders>);

struct Holders {
    count: usize,
    is_shared: bool,
}

impl Locks {
    /// Takes the lock unless it is held in a mode that conflicts.
    pub fn try_take(&mut self, id: FileId, is_shared: bool) -> bool {
        let holders = self.0.entry(id).or_insert(Holders { count: 0, is_shared });
        let is_granted = holders.count == 0 || (is_shared && holders.is_shared);
        if is_granted {
            *holders = Holders { count: holders.count + 1, is_shared };
        }
        is_granted
    }

    pub fn release(&mut self, id: FileId) {
        self.0.get_mut(&id).unwrap().count -= 1;
    }
}
