//! Bytes and names, each twice: as a process sees them, and as a power cut would leave them.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use fastrand::Rng;

use super::lasting::BadBlocks;

/// A file's content.
#[derive(Default)]
pub(super) struct Inode {
    pub cached: Vec<u8>,
    pub durable: Vec<u8>,
    pending: Vec<Change>,
    /// While it is open, a removed file still takes its space.
    pub descriptors: usize,
    pub mappings: usize,
    pub bad_blocks: BadBlocks,
    pub is_immutable: bool,
    pub entry: DirectoryEntry,
}

/// As on FAT, a rename leaves a file's new entry incomplete until the file itself is synced.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum DirectoryEntry {
    #[default]
    Complete,
    Incomplete,
    /// The directory has been synced like that, so a power cut takes the file's content.
    IncompleteOnDisk,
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
        self.bad_blocks.overwrite(offset..offset + bytes.len());
        self.pending.push(Change::Write { offset, bytes: bytes.to_vec() });
    }

    pub fn set_len(&mut self, len: usize) {
        self.cached.resize(len, 0);
        self.bad_blocks.truncate(len);
        self.pending.push(Change::SetLen(len));
    }

    /// How many changes are not synced.
    pub fn pending(&self) -> usize {
        self.pending.len()
    }

    /// Makes the first so many of them durable.
    pub fn sync(&mut self, changes: usize) {
        self.entry = DirectoryEntry::Complete;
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

/// A directory's path below the root, with a slash after each name. It is the same on any platform.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct DirPath(String);

impl DirPath {
    pub fn new(path: &Path) -> Self {
        let mut text = String::new();
        for component in path.components() {
            if let Component::Normal(name) = component {
                text.extend([name.to_str().unwrap(), "/"]);
            }
        }
        Self(text)
    }

    /// `None` for the root.
    fn parent(&self) -> Option<Self> {
        let end = self.0.strip_suffix('/')?.rfind('/').map_or(0, |slash| slash + 1);
        Some(Self(self.0[..end].to_owned()))
    }
}

/// The index of each file's inode.
type Names = BTreeMap<String, usize>;

/// Gives a name to an inode, or removes the name.
type Link = (String, Option<usize>);

/// The files in one directory.
#[derive(Default)]
pub(super) struct Folder {
    /// Tells it from any other directory that has had its path.
    pub number: u64,
    pub names: Names,
    durable_names: Names,
    /// A power cut keeps or undoes each group as a whole.
    pending: Vec<Vec<Link>>,
    /// Whether the directory's own name is synced.
    is_rooted: bool,
}

impl Folder {
    /// Returns the stored name and the inode. Case is ignored, as it is on macOS and Windows.
    pub fn find(&self, name: &str) -> Option<(String, usize)> {
        let found = self.names.iter().find(|(stored, _)| stored.eq_ignore_ascii_case(name));
        found.map(|(stored, &inode)| (stored.clone(), inode))
    }

    /// Makes the changes in one atomic step.
    pub fn link(&mut self, links: Vec<Link>) {
        links.iter().for_each(|(name, inode)| relink(&mut self.names, name, *inode));
        self.pending.push(links);
    }

    /// Damage: it needs no sync.
    pub fn link_durably(&mut self, name: &str, inode: Option<usize>) {
        self.pending.iter_mut().for_each(|links| links.retain(|(pending, _)| pending != name));
        relink(&mut self.names, name, inode);
        relink(&mut self.durable_names, name, inode);
    }
}

/// One file system.
pub(super) struct Medium {
    pub inodes: Vec<Inode>,
    pub folders: BTreeMap<DirPath, Folder>,
    last_folder: u64,
}

impl Medium {
    pub fn new() -> Self {
        let root = Folder { is_rooted: true, ..Folder::default() };
        Self {
            inodes: Vec::new(),
            folders: BTreeMap::from([(DirPath::default(), root)]),
            last_folder: 0,
        }
    }

    /// Creates a directory and its missing parents. With `is_durable`, they need no sync.
    pub fn create_dir(&mut self, dir: &DirPath, is_durable: bool) -> &mut Folder {
        if let Some(parent) = dir.parent() {
            self.create_dir(&parent, is_durable);
        }
        self.last_folder += 1;
        let new = Folder { number: self.last_folder, ..Folder::default() };
        let folder = self.folders.entry(dir.clone()).or_insert(new);
        folder.is_rooted |= is_durable;
        folder
    }

    /// Creates a file in a directory that exists, and returns its inode.
    pub fn create(&mut self, dir: &DirPath, name: &str) -> usize {
        let inode = self.inodes.len();
        self.inodes.push(Inode::default());
        self.folders.get_mut(dir).unwrap().link(vec![(name.to_owned(), Some(inode))]);
        inode
    }

    /// Makes the names of the files and directories in `dir` durable.
    pub fn sync_dir(&mut self, dir: &DirPath) {
        for (path, folder) in &mut self.folders {
            if path == dir {
                folder.pending.clear();
                folder.durable_names = folder.names.clone();
                for &index in folder.names.values() {
                    let entry = &mut self.inodes[index].entry;
                    if *entry == DirectoryEntry::Incomplete {
                        *entry = DirectoryEntry::IncompleteOnDisk;
                    }
                }
            }
            folder.is_rooted = folder.is_rooted || path.parent().as_ref() == Some(dir);
        }
    }

    pub fn cut_power(&mut self, rng: &mut Rng) {
        // A parent sorts before its children, so they go with it.
        for (path, mut folder) in std::mem::take(&mut self.folders) {
            let has_parent = path.parent().is_none_or(|parent| self.folders.contains_key(&parent));
            if !has_parent || (!folder.is_rooted && rng.bool()) {
                continue;
            }
            for (name, inode) in folder.pending.drain(..).filter(|_| rng.bool()).flatten() {
                relink(&mut folder.durable_names, &name, inode);
            }
            folder.names = folder.durable_names.clone();
            for &index in folder.names.values() {
                let inode = &mut self.inodes[index];
                inode.drop_pending(rng);
                if inode.entry == DirectoryEntry::IncompleteOnDisk {
                    inode.durable.clear();
                }
                inode.cached = inode.durable.clone();
            }
            self.folders.insert(path, folder);
        }
    }

    /// The files in `dir`, in the order of their names. There are none if it does not exist.
    pub fn files<'a>(&'a self, dir: &DirPath) -> impl Iterator<Item = (&'a String, &'a Inode)> {
        let names = self.folders.get(dir).into_iter().flat_map(|folder| &folder.names);
        names.map(|(name, &index)| (name, &self.inodes[index]))
    }

    /// The system does this by itself, in the time that a restart takes.
    pub fn complete_all_entries(&mut self) {
        self.inodes.iter_mut().for_each(|inode| inode.entry = DirectoryEntry::Complete);
    }

    pub fn make_all_mutable(&mut self) {
        self.inodes.iter_mut().for_each(|inode| inode.is_immutable = false);
    }

    pub fn repair_all_blocks(&mut self) {
        self.inodes.iter_mut().for_each(|inode| inode.bad_blocks = BadBlocks::default());
    }

    pub fn named_inodes(&self) -> impl Iterator<Item = usize> {
        self.folders.values().flat_map(|folder| folder.names.values().copied())
    }

    /// The lengths of the files in `dir`, added up. Lock files are left out: they are empty but for
    /// the one byte with which a queue tests the disk, and the cap does not count that.
    pub fn bytes_in(&self, dir: &DirPath) -> usize {
        let counted = self.files(dir).filter(|(name, _)| !name.ends_with(".lock"));
        counted.map(|(_, file)| file.cached.len()).sum()
    }

    /// The same for all directories.
    pub fn named_bytes(&self) -> usize {
        self.folders.keys().map(|dir| self.bytes_in(dir)).sum()
    }

    pub fn used_bytes(&self) -> usize {
        let is_held = |&(index, inode): &(usize, &Inode)| {
            inode.descriptors > 0 && !self.named_inodes().any(|named| named == index)
        };
        let held = self.inodes.iter().enumerate().filter(is_held);
        self.named_bytes() + held.map(|(_, inode)| inode.cached.len()).sum::<usize>()
    }
}

fn relink(names: &mut Names, name: &str, inode: Option<usize>) {
    match inode {
        Some(inode) => names.insert(name.to_owned(), inode),
        None => names.remove(name),
    };
}
