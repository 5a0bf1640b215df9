//! The simulated machine, as the engine sees it.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use super::disk::{Disk, Machine};
use super::fault::{Call, Fault};
use super::layout::METADATA_BYTES;
use super::medium::{DirPath, Folder};
use crate::storage::{Access, Lock, LockMode, Os, RawFile, Storage};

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
}

impl Storage for Disk {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        let mut machine = self.machine();
        machine.begin(Call::Other)?;
        machine.medium.create_dir(&DirPath::new(dir), false);
        Ok(())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let mut machine = self.machine();
        machine.begin(Call::Open)?;
        Ok(machine.folder(dir)?.names.keys().cloned().collect())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.take_time(Call::Sync);
        let mut machine = self.machine();
        machine.begin(Call::Open)?;
        machine.folder(dir)?;
        machine.medium.sync_dir(&DirPath::new(dir));
        Ok(())
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn RawFile>> {
        let mut machine = self.machine();
        let is_new = access == Access::CreateNew;
        machine.begin(if is_new { Call::Create } else { Call::Open })?;
        let inode = match machine.find(path) {
            Ok(_) if is_new => return Err(ErrorKind::AlreadyExists.into()),
            Err(_) if is_new => machine.create(path)?,
            found => found?.1,
        };
        machine.medium.inodes[inode].descriptors += 1;
        let is_metadata = name_of(path).ends_with(".meta");
        Ok(Box::new(Descriptor { disk: self.clone(), inode, access, is_metadata }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut machine = self.machine();
        machine.begin(Call::Other)?;
        assert_eq!(dir_of(from), dir_of(to), "a rename between directories is not simulated");
        let (name, inode) = machine.find(from)?;
        let links = vec![(name, None), (name_of(to).to_owned(), Some(inode))];
        machine.folder(dir_of(to))?.link(links);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut machine = self.machine();
        machine.begin(Call::Other)?;
        let (name, _) = machine.find(path)?;
        machine.folder(dir_of(path))?.link(vec![(name, None)]);
        Ok(())
    }

    fn try_lock(&self, path: &Path, mode: LockMode) -> io::Result<Option<Lock>> {
        let mut machine = self.machine();
        machine.begin(Call::Open)?;
        if machine.folder(path).is_err() && machine.find(path).is_err() {
            if mode != LockMode::Owner {
                return Err(ErrorKind::NotFound.into());
            }
            machine.create(path)?;
        }
        let is_granted = machine.locks.try_take(path, mode == LockMode::Shared);
        Ok(is_granted.then(|| Box::new(HeldLock { disk: self.clone(), path: path.into() }) as Lock))
    }

    fn wall_clock(&self) -> SystemTime {
        if self.sync_time.is_some() { Os.wall_clock() } else { self.machine().wall_clock }
    }

    fn uptime(&self) -> Duration {
        if self.sync_time.is_some() { Os.uptime() } else { self.machine().uptime }
    }

    fn random(&self) -> io::Result<u128> {
        Ok(self.machine().rng.u128(..))
    }

    fn spawn(&self, worker: Box<dyn FnOnce() + Send>) -> io::Result<Option<JoinHandle<()>>> {
        if self.sync_time.is_some() { Os.spawn(worker) } else { Ok(None) }
    }
}

struct HeldLock {
    disk: Disk,
    path: PathBuf,
}

impl Drop for HeldLock {
    fn drop(&mut self) {
        self.disk.machine().locks.release(&self.path);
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
}
