//! The advisory locks of the simulated machine, one for each path.

use std::collections::BTreeMap;
use std::path::Path;

#[derive(Default)]
pub(super) struct Locks(BTreeMap<String, Holders>);

struct Holders {
    count: usize,
    is_shared: bool,
}

impl Locks {
    /// Takes the lock unless it is held in a mode that conflicts.
    pub fn try_take(&mut self, path: &Path, is_shared: bool) -> bool {
        let holders = self.0.entry(key(path)).or_insert(Holders { count: 0, is_shared });
        let is_granted = holders.count == 0 || (is_shared && holders.is_shared);
        if is_granted {
            *holders = Holders { count: holders.count + 1, is_shared };
        }
        is_granted
    }

    pub fn release(&mut self, path: &Path) {
        self.0.get_mut(&key(path)).unwrap().count -= 1;
    }
}

/// Case is ignored, as it is in the names of files.
fn key(path: &Path) -> String {
    path.to_string_lossy().to_ascii_lowercase()
}
