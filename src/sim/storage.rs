//! The simulated machine, as the engine sees it.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, SystemTime};

use super::descriptor::Descriptor;
use super::disk::{DISK_BYTES, Disk, Machine};
use super::fault::{Call, Fault};
use super::medium::{DirPath, DirectoryEntry, Folder};
use crate::sys::Runtime;
use crate::sys::{
    Access, Dir, FileId, Lock, LockMode, Os, Permissions, RawFile, RawLock, Space, Stat, Storage,
};

/// No run needs so many, so the engine is in a loop.
const MAX_CALLS: u64 = 20_000_000;

impl Machine {
    /// Counts a call, and returns the fault that strikes it. After a crash nothing happens at all.
    pub(super) fn draw(&mut self, call: Call) -> io::Result<Option<Fault>> {
        if self.is_observed {
            return Ok(None);
        }
        if let Some(crash) = self.crashed {
            return Err(Fault::Crash(crash).error());
        }
        let (number, is_possible) = (self.calls, self.check_conditions(call));
        self.calls += 1;
        assert!(number < MAX_CALLS, "the engine does I/O without end");
        is_possible?;
        let strikes = |&(from, fault): &(u64, Fault)| from <= number && fault.can_strike(call);
        Ok(self.planned.iter().position(strikes).map(|nth| self.planned.remove(nth).1))
    }

    pub(super) fn fail<T>(&mut self, fault: Fault) -> io::Result<T> {
        self.events.has_failed |= fault.is_error();
        if let Fault::Crash(crash) = fault {
            self.crashed = Some(crash);
        }
        Err(fault.error())
    }

    /// Counts a call that either happens whole or fails.
    pub(super) fn begin(&mut self, call: Call) -> io::Result<()> {
        self.draw(call)?.map_or(Ok(()), |fault| self.fail(fault))
    }

    fn folder(&mut self, dir: &Path) -> io::Result<&mut Folder> {
        self.medium.folders.get_mut(&DirPath::new(dir)).ok_or(ErrorKind::NotFound.into())
    }

    /// Returns a file's stored name and its inode.
    fn find(&mut self, path: &Path) -> io::Result<(String, usize)> {
        self.folder(dir_of(path))?.find(name_of(path)).ok_or(ErrorKind::NotFound.into())
    }

    /// Fails if there is a file at `path` that must not be changed.
    fn check_mutable(&mut self, path: &Path) -> io::Result<()> {
        let is_immutable = self.find(path).is_ok_and(|(_, it)| self.medium.inodes[it].is_immutable);
        if is_immutable { Err(ErrorKind::PermissionDenied.into()) } else { Ok(()) }
    }

    fn id_at(&mut self, path: &Path) -> io::Result<FileId> {
        match self.folder(path) {
            Ok(folder) => Ok(FileId { device: 1, inode: folder.number }),
            Err(_) => Ok(FileId { device: 0, inode: self.find(path)?.1 as u64 }),
        }
    }

    /// Counts a call in `dir`, and refuses it if that is no longer its owner's directory.
    fn begin_in(&mut self, call: Call, dir: Dir, access: Access) -> io::Result<()> {
        self.begin(call)?;
        dir.owner.map_or(Ok(()), |owner| {
            owner.admit(
                self.id_at(dir.path).ok(),
                self.id_at(&dir.path.join(&owner.lock_name)).ok(),
                access,
            )
        })
    }

    fn create(&mut self, path: &Path) -> io::Result<usize> {
        self.folder(dir_of(path))?;
        Ok(self.medium.create(&DirPath::new(dir_of(path)), name_of(path)))
    }
}

fn dir_of(path: &Path) -> &Path {
    path.parent().unwrap()
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap()
}

impl Disk {
    /// Stands for the time in which a thread waits for the device.
    pub(super) fn take_time(&self, call: Call) {
        if call == Call::Sync {
            let meanwhile = self.machine().during_fsync.clone();
            meanwhile.inspect(|meanwhile| meanwhile());
        }
        if let Some(sync_time) = self.sync_time {
            self.machine().waiters.insert(thread::current().id());
            let read_time = sync_time.min(Duration::from_millis(5));
            thread::sleep(if call == Call::Sync { sync_time } else { read_time });
        }
    }
}

impl Storage for Disk {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        let mut machine = self.machine();
        machine.begin(Call::Other)?;
        machine.medium.create_dir(&DirPath::new(dir), false);
        Ok(())
    }

    fn list(&self, dir: Dir, prefix: &str) -> io::Result<Vec<String>> {
        let mut machine = self.machine();
        machine.begin_in(Call::Open, dir, Access::Read)?;
        Ok(machine
            .folder(dir.path)?
            .names
            .keys()
            .filter(|name| name.starts_with(prefix))
            .cloned()
            .collect())
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        let mut machine = self.machine();
        machine.check_conditions(Call::Stat)?;
        Ok(Space { total: DISK_BYTES, available: machine.free_bytes() })
    }

    fn sync_dir(&self, dir: Dir) -> io::Result<()> {
        self.take_time(Call::Sync);
        let mut machine = self.machine();
        machine.begin_in(Call::Open, dir, Access::Write)?;
        machine.folder(dir.path)?;
        machine.check_conditions(Call::Sync)?;
        machine.medium.sync_dir(&DirPath::new(dir.path));
        machine.check_conditions(Call::SyncDirectory)
    }

    fn open(&self, dir: Dir, name: &str, access: Access) -> io::Result<Box<dyn RawFile>> {
        let mut machine = self.machine();
        match machine.interlude.take() {
            Some((0, interlude)) => {
                drop(machine);
                interlude();
                machine = self.machine();
            }
            later => machine.interlude = later.map(|(opens, interlude)| (opens - 1, interlude)),
        }
        machine.begin_in(Call::Open, dir, access)?;
        let (_, inode) = machine.find(&dir.path.join(name))?;
        if access == Access::Write {
            let is_mutable = machine.check_mutable(&dir.path.join(name));
            // A removal that is refused is only housekeeping, but this may fail a call.
            machine.events.has_failed |= is_mutable.is_err();
            is_mutable?;
        }
        Ok(Box::new(Descriptor::new(self, &mut machine, inode, name, access)))
    }

    fn create(&self, dir: Dir, name: &str, _: Permissions) -> io::Result<Box<dyn RawFile>> {
        let (mut machine, path) = (self.machine(), dir.path.join(name));
        machine.begin_in(Call::Create, dir, Access::Write)?;
        if machine.find(&path).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let inode = machine.create(&path)?;
        Ok(Box::new(Descriptor::new(self, &mut machine, inode, name, Access::Write)))
    }

    fn rename(&self, dir: Dir, from: &str, to: &str) -> io::Result<()> {
        let mut machine = self.machine();
        machine.begin_in(Call::Link, dir, Access::Write)?;
        [from, to].into_iter().try_for_each(|name| machine.check_mutable(&dir.path.join(name)))?;
        let (name, inode) = machine.find(&dir.path.join(from))?;
        machine.folder(dir.path)?.link(vec![(name, None), (to.to_owned(), Some(inode))]);
        machine.medium.inodes[inode].entry = DirectoryEntry::Incomplete;
        Ok(())
    }

    fn remove(&self, dir: Dir, name: &str) -> io::Result<()> {
        let mut machine = self.machine();
        machine.begin_in(Call::Link, dir, Access::Write)?;
        machine.check_mutable(&dir.path.join(name))?;
        let (name, inode) = machine.find(&dir.path.join(name))?;
        machine.folder(dir.path)?.link(vec![(name, None)]);
        if !machine.free_delay.is_zero() {
            let bytes = machine.medium.inodes[inode].cached.len();
            let until = machine.uptime + machine.free_delay;
            machine.being_freed.push((bytes, until));
        }
        Ok(())
    }

    /// It is answered from the kernel's caches, so it is not counted and no planned fault strikes it.
    fn stat(&self, path: &Path) -> io::Result<Stat> {
        let mut machine = self.machine();
        machine.check_conditions(Call::Stat)?;
        machine.id_at(path)?;
        let len =
            machine.find(path).map_or(0, |(_, inode)| machine.medium.inodes[inode].cached.len());
        Ok(Stat { len: len as u64, permissions: Permissions::default() })
    }

    fn id_of(&self, path: &Path) -> io::Result<FileId> {
        let mut machine = self.machine();
        machine.check_conditions(Call::Stat)?;
        machine.id_at(path)
    }

    fn try_lock(&self, path: &Path, mode: LockMode) -> io::Result<Option<Lock>> {
        let mut machine = self.machine();
        machine.begin(Call::Open)?;
        let is_new = machine.id_at(path).is_err() && matches!(mode, LockMode::Owner(_));
        if is_new {
            machine.create(path)?;
        }
        let id = machine.id_at(path)?;
        if !machine.locks.try_take(id, matches!(mode, LockMode::Reader | LockMode::SharedDirectory))
        {
            return Ok(None);
        }
        let inode = machine.find(path).ok().map(|(_, inode)| inode);
        let file = inode
            .map(|inode| Descriptor::new(self, &mut machine, inode, name_of(path), Access::Write));
        Ok(Some(Box::new(HeldLock { disk: self.clone(), id, is_new, file })))
    }

    fn check_can_map(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn wall_clock(&self) -> SystemTime {
        if self.sync_time.is_some() { Os.wall_clock() } else { self.machine().wall_clock }
    }

    fn random(&self, bytes: &mut [u8]) -> io::Result<()> {
        self.machine().rng.fill(bytes);
        Ok(())
    }

    fn runtime(&self) -> Arc<Runtime> {
        self.runtime.clone()
    }
}

struct HeldLock {
    disk: Disk,
    id: FileId,
    is_new: bool,
    /// `None` for a directory.
    file: Option<Descriptor>,
}

impl RawLock for HeldLock {
    fn id(&self) -> FileId {
        self.id
    }

    fn is_new(&self) -> bool {
        self.is_new
    }

    fn file(&self) -> &dyn RawFile {
        self.file.as_ref().expect("only an owner's lock is used as a file")
    }
}

impl Drop for HeldLock {
    fn drop(&mut self) {
        self.disk.machine().locks.release(self.id);
    }
}
