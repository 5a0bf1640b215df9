//! Bytes and names, each twice: as a process sees them, and as a power cut would leave them.

use std::collections::BTreeMap;

use fastrand::Rng;

/// A file's content.
#[derive(Default)]
pub(super) struct Inode {
    pub cached: Vec<u8>,
    durable: Vec<u8>,
    pending: Vec<Change>,
    /// While it is open, a removed file still takes its space.
    pub descriptors: usize,
}

enum Change {
    Write { offset: usize, bytes: Vec<u8> },
    SetLen(usize),
}

impl Change {
    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Self::Write { offset, bytes } => overwrite(file, *offset, bytes),
            Self::SetLen(len) => file.resize(*len, 0),
        }
    }
}

impl Inode {
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        overwrite(&mut self.cached, offset, bytes);
        self.pending.push(Change::Write { offset, bytes: bytes.to_vec() });
    }

    pub fn set_len(&mut self, len: usize) {
        self.cached.resize(len, 0);
        self.pending.push(Change::SetLen(len));
    }

    /// How many changes are not synced.
    pub fn pending(&self) -> usize {
        self.pending.len()
    }

    /// Makes the first so many of them durable.
    pub fn sync(&mut self, changes: usize) {
        let changes = changes.min(self.pending.len());
        self.pending.drain(..changes).for_each(|change| change.apply(&mut self.durable));
        if self.pending.is_empty() {
            self.durable.resize(self.cached.len(), 0);
        }
    }

    /// Forgets the pending changes, after any subset of their sectors has reached the disk. The
    /// cache still shows them, as Linux does after a failed sync.
    pub fn drop_pending(&mut self, rng: &mut Rng) {
        // Small sectors tear small frames too.
        let sector_bytes = if rng.bool() { 512 } else { 32 };
        let kept_percent = [0, 50, 90, 100][rng.usize(..4)];
        let old_len = self.durable.len();
        for change in self.pending.drain(..) {
            match change {
                Change::Write { mut offset, bytes } => {
                    let mut rest = &bytes[..];
                    while !rest.is_empty() {
                        let len = rest.len().min(sector_bytes - offset % sector_bytes);
                        let mut sector = rest.split_off(..len).unwrap().to_vec();
                        match (rng.u8(..100) < kept_percent, rng.u8(..3)) {
                            (true, _) => {}
                            (false, 0) => sector.fill(0),
                            (false, 1) => rng.fill(&mut sector),
                            (false, _) => sector.clear(),
                        }
                        overwrite(&mut self.durable, offset, &sector);
                        offset += len;
                    }
                }
                Change::SetLen(len) if rng.bool() => self.durable.resize(len, 0),
                Change::SetLen(_) => {}
            }
        }
        // A file's length reaches the disk apart from its bytes.
        let len = self.durable.len();
        let lens = [old_len.min(len), rng.usize(old_len.min(len)..=len), len, len];
        self.durable.truncate(lens[rng.usize(..4)]);
    }

    /// Makes reads from `offset` on show the disk, and over it the changes that are still pending.
    pub fn drop_cache(&mut self, offset: usize) {
        let mut fresh = self.durable.clone();
        self.pending.iter().for_each(|change| change.apply(&mut fresh));
        fresh.resize(self.cached.len(), 0);
        let offset = offset.min(fresh.len());
        self.cached[offset..].copy_from_slice(&fresh[offset..]);
    }

    /// Damage: it needs no sync, and no pending write mends it.
    pub fn corrupt(&mut self, change: impl FnOnce(&mut Vec<u8>)) {
        change(&mut self.cached);
        (self.durable, self.pending) = (self.cached.clone(), Vec::new());
    }
}

fn overwrite(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    let end = offset + bytes.len();
    file.resize(file.len().max(end), 0);
    file[offset..end].copy_from_slice(bytes);
}

/// One directory.
#[derive(Default)]
pub(super) struct Medium {
    pub inodes: Vec<Inode>,
    /// The index of each file's inode.
    pub names: BTreeMap<String, usize>,
    durable_names: BTreeMap<String, usize>,
    /// `None` removes the name.
    pending_names: Vec<(String, Option<usize>)>,
    /// Whether the directory's own name is synced.
    pub is_rooted: bool,
}

impl Medium {
    pub fn create(&mut self, name: &str) -> usize {
        self.inodes.push(Inode::default());
        self.link(name, Some(self.inodes.len() - 1));
        self.inodes.len() - 1
    }

    pub fn link(&mut self, name: &str, inode: Option<usize>) {
        relink(&mut self.names, name, inode);
        self.pending_names.push((name.to_owned(), inode));
    }

    /// Damage: it needs no sync.
    pub fn link_durably(&mut self, name: &str, inode: Option<usize>) {
        self.pending_names.retain(|(pending, _)| pending != name);
        relink(&mut self.names, name, inode);
        relink(&mut self.durable_names, name, inode);
    }

    pub fn sync_names(&mut self) {
        self.pending_names.clear();
        self.durable_names = self.names.clone();
    }

    pub fn cut_power(&mut self, rng: &mut Rng) {
        for (name, inode) in self.pending_names.drain(..).filter(|_| rng.bool()) {
            relink(&mut self.durable_names, &name, inode);
        }
        if !self.is_rooted && rng.bool() {
            self.durable_names.clear();
        }
        self.names = self.durable_names.clone();
        for &index in self.names.values() {
            let inode = &mut self.inodes[index];
            inode.drop_pending(rng);
            inode.cached = inode.durable.clone();
        }
    }

    /// The lengths of the files, added up.
    pub fn named_bytes(&self) -> usize {
        self.names.values().map(|&index| self.inodes[index].cached.len()).sum()
    }

    pub fn used_bytes(&self) -> usize {
        let is_held = |&(index, inode): &(usize, &Inode)| {
            inode.descriptors > 0 && !self.names.values().any(|&named| named == index)
        };
        let held = self.inodes.iter().enumerate().filter(is_held);
        self.named_bytes() + held.map(|(_, inode)| inode.cached.len()).sum::<usize>()
    }
}

fn relink(names: &mut BTreeMap<String, usize>, name: &str, inode: Option<usize>) {
    match inode {
        Some(inode) => names.insert(name.to_owned(), inode),
        None => names.remove(name),
    };
}
