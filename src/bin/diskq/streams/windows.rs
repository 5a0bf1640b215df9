//! What Windows tells about a standard stream. The writer of a pipe learns nothing of its reader
//! until a write fails.

use std::fs::File;
use std::io;
use std::os::windows::io::AsHandle;

use super::Destination;

pub fn duplicate(stream: impl AsHandle) -> io::Result<File> {
    stream.as_handle().try_clone_to_owned().map(File::from)
}

pub fn destination(file: &File) -> io::Result<Destination> {
    Ok(match winapi_util::file::typ(file)? {
        kind if kind.is_disk() => Destination::File,
        kind if kind.is_pipe() => Destination::Pipe,
        _ => Destination::Device,
    })
}

pub fn unread_bytes(_: &File) -> io::Result<u64> {
    Ok(0)
}

pub fn is_reader_gone(_: &File) -> io::Result<bool> {
    Ok(false)
}

/// Only puts through a socket would gain from knowing, and Windows has none.
pub fn is_readable(_: &File) -> bool {
    false
}
