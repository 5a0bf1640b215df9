//! What Unix tells about a standard stream.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fstat};
use rustix::io::{ioctl_fionread, retry_on_intr};

use super::Destination;

pub fn duplicate(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

pub fn destination(file: &File) -> io::Result<Destination> {
    Ok(match FileType::from_raw_mode(fstat(file)?.st_mode) {
        FileType::RegularFile | FileType::BlockDevice => Destination::File,
        FileType::Fifo => Destination::Pipe,
        FileType::Socket => Destination::Socket,
        _ => Destination::Device,
    })
}

/// Linux answers for either end of a pipe. Other systems may always answer zero for this end.
pub fn unread_bytes(pipe: &File) -> io::Result<u64> {
    Ok(ioctl_fionread(pipe)?)
}

pub fn is_reader_gone(pipe: &File) -> io::Result<bool> {
    let mut polled = [PollFd::new(pipe, PollFlags::OUT)];
    retry_on_intr(|| poll(&mut polled, Some(&Timespec::default())))?;
    Ok(polled[0].revents().intersects(PollFlags::ERR | PollFlags::HUP))
}

pub fn is_readable(input: &File) -> bool {
    let mut polled = [PollFd::new(input, PollFlags::IN)];
    poll(&mut polled, Some(&Timespec::default())).is_ok()
        && polled[0].revents().contains(PollFlags::IN)
}
