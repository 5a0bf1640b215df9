//! An open file of the simulated machine, and a mapping of one.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::disk::{Disk, Machine};
use super::fault::{Call, Fault};
use super::lasting::{Condition, media_error};
use super::layout::METADATA_BYTES;
use crate::sys::{Access, FileId, Mapping, RawFile};

pub(super) struct Descriptor {
    disk: Disk,
    inode: usize,
    access: Access,
    is_metadata: bool,
    is_lock: bool,
    /// It has asked for each block to be read by itself.
    reads_singly: AtomicBool,
}

impl Descriptor {
    pub fn new(
        disk: &Disk,
        machine: &mut Machine,
        inode: usize,
        name: &str,
        access: Access,
    ) -> Self {
        machine.medium.inodes[inode].descriptors += 1;
        let [is_metadata, is_lock] = [".meta", ".lock"].map(|suffix| name.ends_with(suffix));
        Self { disk: disk.clone(), inode, access, is_metadata, is_lock, reads_singly: false.into() }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        self.disk.machine().medium.inodes[self.inode].descriptors -= 1;
    }
}

impl RawFile for Descriptor {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.disk.take_time(Call::Read);
        let machine = &mut *self.disk.machine();
        let wanted = match machine.draw(Call::Read)? {
            None => buffer.len(),
            Some(Fault::Short) => machine.rng.usize(1..=buffer.len()),
            Some(fault) => return machine.fail(fault),
        };
        let has_large_pages = !machine.is_imposed(Condition::NoCacheAdvice);
        let (inode, offset) = (&machine.medium.inodes[self.inode], offset as usize);
        let wanted = wanted.min(inode.cached.len().saturating_sub(offset));
        let reads_singly = self.reads_singly.load(SeqCst) || !has_large_pages;
        let len = inode.bad_blocks.readable_len(offset..offset + wanted, reads_singly);
        let rest = inode.cached.get(offset..).unwrap_or(&[]);
        // Linux returns the bytes before a bad block, and other systems fail the whole read.
        if len < wanted && (len == 0 || machine.rng.bool()) {
            machine.events.has_read_bad_block |= !machine.is_observed;
            return Err(media_error());
        }
        buffer[..len].copy_from_slice(&rest[..len]);
        machine.bytes_read += if machine.is_observed { 0 } else { len as u64 };
        Ok(len)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<usize> {
        assert_ne!(self.access, Access::Read);
        let (machine, offset) = (&mut *self.disk.machine(), offset as usize);
        let mut len = match machine.draw(Call::Write)? {
            None => bytes.len(),
            Some(Fault::Short) => machine.rng.usize(1..=bytes.len()),
            Some(Fault::TooLarge) if self.is_metadata || self.is_lock => bytes.len(),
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
        len = machine.medium.inodes[self.inode].bad_blocks.writable_len(offset..offset + len);
        if len == 0 {
            return machine.fail_at_bad_block();
        }
        machine.medium.inodes[self.inode].write(offset, &bytes[..len]);
        machine.bytes_written += len as u64;
        // Even a backlog that is over the cap gets its smallest metadata, or it could not drain.
        let is_exempt = self.is_metadata && (offset + len) as u64 <= METADATA_BYTES;
        assert!(!self.is_lock || offset + len == 1, "a lock file grows past one byte");
        if offset + len > file_len && !is_exempt && !self.is_lock {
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
        let inode = &mut machine.medium.inodes[self.inode];
        assert!(
            inode.mappings == 0 || len >= inode.cached.len() as u64,
            "a file is truncated while it is mapped"
        );
        if !inode.bad_blocks.can_truncate(len as usize) {
            return machine.fail_at_bad_block();
        }
        inode.set_len(len as usize);
        Ok(())
    }

    /// It covers only what was written before it began.
    fn sync(&self) -> io::Result<()> {
        let covered = self.disk.machine().medium.inodes[self.inode].pending();
        self.disk.take_time(Call::Sync);
        let machine = &mut *self.disk.machine();
        let drawn = machine.draw(Call::Sync);
        let inode = &mut machine.medium.inodes[self.inode];
        match drawn {
            Ok(None) => inode.sync(covered),
            Ok(Some(Fault::Io | Fault::NoSpace)) | Err(_) if machine.crashed.is_none() => {
                inode.drop_pending(&mut machine.rng);
                if machine.rng.bool() {
                    inode.drop_cache(0);
                }
                machine.events.has_dropped_segment_pages |= !self.is_metadata && !self.is_lock;
                machine.events.has_refused_metadata |=
                    matches!(drawn, Ok(Some(Fault::NoSpace))) && self.is_metadata;
            }
            _ => {}
        }
        drawn?.map_or(Ok(()), |fault| machine.fail(fault))
    }

    fn drop_cache(&self, offset: u64) -> io::Result<()> {
        let mut machine = self.disk.machine();
        machine.begin(Call::Other)?;
        machine.medium.inodes[self.inode].drop_cache(offset as usize);
        machine.check_conditions(Call::Advise)
    }

    // Like `stat`, the next few are not counted.

    fn read_blocks_singly(&self, _: u64) -> io::Result<()> {
        let mut machine = self.disk.machine();
        machine.check_conditions(Call::Advise).or_else(|error| match error.kind() {
            io::ErrorKind::Unsupported => Err(error),
            // Advice does not reach the device, so an outage does not fail it.
            _ => Ok(()),
        })?;
        self.reads_singly.store(true, SeqCst);
        Ok(())
    }

    fn id(&self) -> io::Result<FileId> {
        Ok(FileId { device: 0, inode: self.inode as u64 })
    }

    fn try_lock(&self, access: Access) -> io::Result<bool> {
        Ok(self.disk.machine().locks.try_take(self.id()?, access == Access::Read))
    }

    fn unlock(&self) -> io::Result<()> {
        self.disk.machine().locks.release(self.id()?);
        Ok(())
    }

    fn is_deleted(&self) -> io::Result<bool> {
        let mut machine = self.disk.machine();
        machine.check_conditions(Call::Other)?;
        Ok(!machine.medium.named_inodes().any(|inode| inode == self.inode))
    }

    fn map(&self, bytes: Range<u64>) -> io::Result<Box<dyn Mapping>> {
        assert_ne!(self.access, Access::Read);
        let mut machine = self.disk.machine();
        machine.begin(Call::Other)?;
        let inode = &mut machine.medium.inodes[self.inode];
        assert!(
            bytes.end <= inode.cached.len() as u64,
            "a mapping reaches past the end of its file"
        );
        inode.descriptors += 1;
        inode.mappings += 1;
        Ok(Box::new(Pages {
            file: Self { disk: self.disk.clone(), reads_singly: false.into(), ..*self },
            bytes,
        }))
    }
}

/// A mapped part of a file. Like a descriptor, it keeps a removed file's space in use.
struct Pages {
    file: Descriptor,
    bytes: Range<u64>,
}

impl Mapping for Pages {
    /// Only a crash can strike it. The answer is then `false`, so that the dead process goes on to
    /// a system call and fails there, instead of reporting a put that it never finished.
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> bool {
        if offset < self.bytes.start || offset + bytes.len() as u64 > self.bytes.end {
            return false;
        }
        let machine = &mut *self.file.disk.machine();
        let Ok(crash) = machine.draw(Call::MappedWrite) else { return false };
        let len = if crash.is_some() { machine.rng.usize(..=bytes.len()) } else { bytes.len() };
        machine.medium.inodes[self.file.inode].write(offset as usize, &bytes[..len]);
        machine.mapped_writes += 1;
        machine.bytes_written += len as u64;
        crash.map_or(Ok(()), |crash| machine.fail(crash)).is_ok()
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        self.file.disk.machine().medium.inodes[self.file.inode].mappings -= 1;
    }
}
