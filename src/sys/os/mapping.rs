//! Writes to a file through a shared memory map. This is the library's only unsafe code.

use std::ops::Range;
use std::path::Path;
use std::ptr::{self, NonNull};
use std::{fs, io};

use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, ProtFlags};

use super::platform::XFS;
use crate::sys::Mapping;
use crate::sys::logger;

/// These overwrite a block in place. A copy-on-write file system would need new space for each
/// page, and could report a full disk only with SIGBUS.
pub(super) fn check_file_system(dir: &Path) -> io::Result<()> {
    const EXT4: u32 = 0xEF53;
    const TMPFS: u32 = 0x0102_1994;
    if [EXT4, XFS, TMPFS].contains(&(rustix::fs::statfs(dir)?.f_type as u32)) {
        return Ok(());
    }
    Err(io::Error::new(io::ErrorKind::Unsupported, "mapped appends need ext4, XFS or tmpfs"))
}

/// Mapped pages, which are released when this is dropped.
pub(super) struct Pages {
    start: NonNull<u8>,
    len: usize,
    file_offset: u64,
}

// SAFETY: the mapping belongs to this value alone, and to no particular thread.
unsafe impl Send for Pages {}

impl Pages {
    pub fn map(file: &fs::File, bytes: Range<u64>) -> io::Result<Self> {
        let file_offset = bytes.start - bytes.start % rustix::param::page_size() as u64;
        let len = usize::try_from(bytes.end - file_offset).map_err(io::Error::other)?;
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so no existing memory is affected.
        let start = unsafe {
            rustix::mm::mmap(ptr::null_mut(), len, protection, MapFlags::SHARED, file, file_offset)?
        };
        let pages =
            Self { start: NonNull::new(start.cast()).ok_or(Errno::NOMEM)?, len, file_offset };
        // One call is much cheaper than a fault for each page, and it reports a failure as an
        // error. Kernels before 5.14 do not know the advice, and take the faults.
        // SAFETY: the range is exactly that of the mapping, and the advice changes no byte.
        match unsafe { rustix::mm::madvise(start, len, Advice::LinuxPopulateWrite) } {
            Ok(()) | Err(Errno::INVAL) => Ok(pages),
            Err(error) => Err(error.into()),
        }
    }
}

impl Mapping for Pages {
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> bool {
        let at = offset.checked_sub(self.file_offset).and_then(|at| usize::try_from(at).ok());
        let Some(at) = at.filter(|&at| at <= self.len && bytes.len() <= self.len - at) else {
            return false;
        };
        // SAFETY: the destination lies within the mapping, as has just been checked. No reference
        // into the mapping is ever made, so `bytes` cannot overlap it.
        unsafe {
            self.start.add(at).as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
        };
        true
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and nothing uses it afterwards.
        if let Err(error) = unsafe { rustix::mm::munmap(self.start.as_ptr().cast(), self.len) } {
            logger::warn!("cannot release a memory map: {error}");
        }
    }
}
