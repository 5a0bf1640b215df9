//! The simulated machine, as the engine sees it.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, SystemTime};

use super::disk::{Disk, Machine};
use super::fault::{Call, Fault};
use super::layout::METADATA_BYTES;
use super::medium::{DirPath, Folder};
use crate::storage::{
    Access, Dir, FileId, Lock, LockMode, Os, Permissions, RawFile, RawLock, Stat, Storage,
};
use crate::sync::Runtime;

/// No run needs so many, so the engine is in a loop.
const MAX_CALLS: u64 = 20_000_000;

impl Machine {
    /// Counts a call, and returns the fault that strikes it. After a crash nothing happens at all.
    fn draw(&mut self, call: Call) -> io::Result<Option<Fault>> {
        if self.is_observed {
            return Ok(None);
        }
        if let Some(crash) = self.crashed {
            return Err(Fault::Crash(crash).error());
        }
        let number = self.calls;
        self.calls += 1;
        assert!(number < MAX_CALLS, "the engine does I/O without end");
        let strikes = |&(from, fault): &(u64, Fault)| from <= number && fault.can_strike(call);
        Ok(self.planned.iter().position(strikes).map(|nth| self.planned.remove(nth).1))
    }

    fn fail<T>(&mut self, fault: Fault) -> io::Result<T> {
        self.events.has_failed |= fault.is_error();
        if let Fault::Crash(crash) = fault {
            self.crashed = Some(crash);
        }
        Err(fault.error())
    }

    /// Counts a call that either happens whole or fails.
    fn begin(&mut self, call: Call) -> io::Result<()> {
        self.draw(call)?.map_or(Ok(()), |fault| self.fail(fault))
    }

    fn folder(&mut self, dir: &Path) -> io::Result<&mut Folder> {
        self.medium.folders.get_mut(&DirPath::new(dir)).ok_or(ErrorKind::NotFound.into())
    }

    /// Returns a file's stored name and its inode.
    fn find(&mut self, path: &Path) -> io::Result<(String, usize)> {
        self.folder(dir_of(path))?.find(name_of(path)).ok_or(ErrorKind::NotFound.into())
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
    fn take_time(&self, call: Call) {
        if let Some(sync_time) = self.sync_time {
            self.machine().waiters.insert(thread::current().id());
            let read_time = sync_time.min(Duration::from_millis(5));
            thread::sleep(if call == Call::Sync { sync_time } else { read_time });
        }
    }

    fn descriptor(
        &self,
        machine: &mut Machine,
        inode: usize,
        name: &str,
        access: Access,
    ) -> Descriptor {
        machine.medium.inodes[inode].descriptors += 1;
        Descriptor { disk: self.clone(), inode, access, is_metadata: name.ends_with(".meta") }
    }
}

impl Storage for Disk {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        let mut machine = self.machine();
        machine.begin(Call::Other)?;
        machine.medium.create_dir(&DirPath::new(dir), false);
        Ok(())
    }

    fn list(&self, dir: Dir) -> io::Result<Vec<String>> {
        let mut machine = self.machine();
        machine.begin_in(Call::Open, dir, Access::Read)?;
        Ok(machine.folder(dir.path)?.names.keys().cloned().collect())
    }

    fn sync_dir(&self, dir: Dir) -> io::Result<()> {
        self.take_time(Call::Sync);
        let mut machine = self.machine();
        machine.begin_in(Call::Open, dir, Access::Write)?;
        machine.folder(dir.path)?;
        machine.medium.sync_dir(&DirPath::new(dir.path));
        Ok(())
    }

    fn open(&self, dir: Dir, name: &str, access: Access) -> io::Result<Box<dyn RawFile>> {
        let mut machine = self.machine();
        machine.begin_in(Call::Open, dir, access)?;
        let (_, inode) = machine.find(&dir.path.join(name))?;
        Ok(Box::new(self.descriptor(&mut machine, inode, name, access)))
    }

    fn create(&self, dir: Dir, name: &str, _: Permissions) -> io::Result<Box<dyn RawFile>> {
        let (mut machine, path) = (self.machine(), dir.path.join(name));
        machine.begin_in(Call::Create, dir, Access::Write)?;
        if machine.find(&path).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let inode = machine.create(&path)?;
        Ok(Box::new(self.descriptor(&mut machine, inode, name, Access::Write)))
    }

    fn rename(&self, dir: Dir, from: &str, to: &str) -> io::Result<()> {
        let mut machine = self.machine();
        machine.begin_in(Call::Other, dir, Access::Write)?;
        let (name, inode) = machine.find(&dir.path.join(from))?;
        machine.folder(dir.path)?.link(vec![(name, None), (to.to_owned(), Some(inode))]);
        Ok(())
    }

    fn remove(&self, dir: Dir, name: &str) -> io::Result<()> {
        let mut machine = self.machine();
        machine.begin_in(Call::Other, dir, Access::Write)?;
        let (name, _) = machine.find(&dir.path.join(name))?;
        machine.folder(dir.path)?.link(vec![(name, None)]);
        Ok(())
    }

    /// It is answered from the kernel's caches, so it is not counted and no fault strikes it.
    fn stat(&self, path: &Path) -> io::Result<Stat> {
        let mut machine = self.machine();
        let id = machine.id_at(path)?;
        let len =
            machine.find(path).map_or(0, |(_, inode)| machine.medium.inodes[inode].cached.len());
        Ok(Stat { id, len: len as u64, permissions: Permissions::default() })
    }

    fn try_lock(&self, path: &Path, mode: LockMode) -> io::Result<Option<Lock>> {
        let mut machine = self.machine();
        machine.begin(Call::Open)?;
        if machine.id_at(path).is_err() && matches!(mode, LockMode::Owner(_)) {
            machine.create(path)?;
        }
        let id = machine.id_at(path)?;
        if !machine.locks.try_take(id, mode == LockMode::Shared) {
            return Ok(None);
        }
        let inode = machine.find(path).ok().map(|(_, inode)| inode);
        let file =
            inode.map(|inode| self.descriptor(&mut machine, inode, name_of(path), Access::Write));
        Ok(Some(Box::new(HeldLock { disk: self.clone(), id, file })))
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
    /// `None` for a directory.
    file: Option<Descriptor>,
}

impl RawLock for HeldLock {
    fn id(&self) -> FileId {
        self.id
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

struct Descriptor {
    disk: Disk,
    inode: usize,
    access: Access,
    is_metadata: bool,
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        self.disk.machine().medium.inodes[self.inode].descriptors -= 1;
    }
}

impl RawFile for Descriptor {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.disk.take_time(Call::Read);
        let mut machine = self.disk.machine();
        let wanted = match machine.draw(Call::Read)? {
            None => buffer.len(),
            Some(Fault::Short) => machine.rng.usize(1..=buffer.len()),
            Some(fault) => return machine.fail(fault),
        };
        let rest = machine.medium.inodes[self.inode].cached.get(offset as usize..).unwrap_or(&[]);
        let len = wanted.min(rest.len());
        buffer[..len].copy_from_slice(&rest[..len]);
        Ok(len)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<usize> {
        assert_ne!(self.access, Access::Read);
        let (machine, offset) = (&mut *self.disk.machine(), offset as usize);
        let mut len = match machine.draw(Call::Write)? {
            None => bytes.len(),
            Some(Fault::Short) => machine.rng.usize(1..=bytes.len()),
            // Part of the bytes first, and the fault at the call for the rest.
            Some(fault) if bytes.len() > 1 && machine.rng.bool() => {
                machine.planned.insert(0, (0, fault));
                machine.rng.usize(1..bytes.len())
            }
            Some(fault) => {
                machine.events.has_refused_metadata |= fault == Fault::NoSpace && self.is_metadata;
                return machine.fail(fault);
            }
        };
        let file_len = machine.medium.inodes[self.inode].cached.len();
        if let Some(capacity) = machine.capacity {
            let free = capacity.saturating_sub(machine.medium.used_bytes());
            len = len.min((file_len + free).saturating_sub(offset));
        }
        if len == 0 {
            return machine.fail(Fault::NoSpace);
        }
        machine.medium.inodes[self.inode].write(offset, &bytes[..len]);
        // Even a backlog that is over the cap gets its smallest metadata, or it could not drain.
        let is_exempt = self.is_metadata && (offset + len) as u64 <= METADATA_BYTES;
        if offset + len > file_len && !is_exempt {
            let peak_bytes = &mut machine.events.peak_bytes;
            *peak_bytes = (machine.medium.named_bytes() as u64).max(*peak_bytes);
        }
        Ok(len)
    }

    fn len(&self) -> io::Result<u64> {
        let mut machine = self.disk.machine();
        machine.begin(Call::Other)?;
        Ok(machine.medium.inodes[self.inode].cached.len() as u64)
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        assert_ne!(self.access, Access::Read);
        let mut machine = self.disk.machine();
        machine.begin(Call::Other)?;
        machine.medium.inodes[self.inode].set_len(len as usize);
        Ok(())
    }

    /// It covers only what was written before it began.
    fn sync(&self) -> io::Result<()> {
        let covered = self.disk.machine().medium.inodes[self.inode].pending();
        self.disk.take_time(Call::Sync);
        let machine = &mut *self.disk.machine();
        let fault = machine.draw(Call::Sync)?;
        let inode = &mut machine.medium.inodes[self.inode];
        match fault {
            None => inode.sync(covered),
            Some(Fault::Io | Fault::NoSpace) => {
                inode.drop_pending(&mut machine.rng);
                if machine.rng.bool() {
                    inode.drop_cache(0);
                }
                machine.events.has_dropped_segment_pages |= !self.is_metadata;
                machine.events.has_refused_metadata |=
                    fault == Some(Fault::NoSpace) && self.is_metadata;
            }
            Some(_) => {}
        }
        fault.map_or(Ok(()), |fault| machine.fail(fault))
    }

    fn drop_cache(&self, offset: u64) -> io::Result<()> {
        let mut machine = self.disk.machine();
        machine.begin(Call::Other)?;
        machine.medium.inodes[self.inode].drop_cache(offset as usize);
        Ok(())
    }

    /// Like `stat`, it is not counted.
    fn is_deleted(&self) -> io::Result<bool> {
        Ok(!self.disk.machine().medium.named_inodes().any(|inode| inode == self.inode))
    }
}
